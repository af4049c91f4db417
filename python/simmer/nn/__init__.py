"""Execution of a float graph as a torch module."""
