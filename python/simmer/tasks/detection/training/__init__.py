"""The parts of detection that need torch: the trainer, the search space and the paper's method."""
