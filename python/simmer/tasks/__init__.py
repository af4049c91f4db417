"""The tasks that Simmer solves, one package each."""
