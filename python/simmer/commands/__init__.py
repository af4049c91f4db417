"""One module for each command, from validated options to the result."""
