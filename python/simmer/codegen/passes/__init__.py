"""Graph passes that run before planning."""
