"""The classifier that chooses its own settings."""
