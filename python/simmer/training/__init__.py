"""The training loop that every task uses, with its batches, optimizer and checkpoints."""
