"""Builds firmware for a core, runs it on the host, an emulator or a board, and measures its cost."""
