"""Inference of what each file and column is, and of how the files join."""
