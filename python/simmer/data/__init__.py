"""Datasets: reading, resizing and splitting images."""
