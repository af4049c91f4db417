"""The parts of classification that need torch: the trainer, the search space and the paper's method."""
