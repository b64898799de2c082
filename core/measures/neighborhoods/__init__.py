"""The neighborhood measures, and the passes that only they use."""
