"""The search for layer widths and depths that fit a budget."""
