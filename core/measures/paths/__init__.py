"""The path measures: formulas, passes and kernels."""
