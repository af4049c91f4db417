"""Verification on a real board, through the agent on its serial port."""
