"""Passes: intermediate statistics that several measures share, with their sampling, cost model and execution."""
