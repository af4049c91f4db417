"""Channel pruning: dependency groups, least-squares refitting and batch norm insertion."""
