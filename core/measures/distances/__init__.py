"""The distance measures, and the passes that only they use."""
