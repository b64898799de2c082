"""Dash pages: layouts, and callbacks that pass stored results to figure functions."""
