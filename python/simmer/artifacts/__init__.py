"""Reading and atomic writing of output directories."""
