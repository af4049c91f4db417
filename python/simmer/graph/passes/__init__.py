"""Transformations from one float graph to another."""
