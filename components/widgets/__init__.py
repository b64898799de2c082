"""Stateless Dash elements."""
