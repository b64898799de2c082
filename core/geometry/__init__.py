"""Proximity graphs, shortest paths and hulls of point sets."""
