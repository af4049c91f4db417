"""Reduction layers, heads and channel pruning."""
