"""Checks of generated firmware: parity, agreement, accuracy and budget."""
