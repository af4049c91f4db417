"""The measured costs of the C runtime on each core."""
