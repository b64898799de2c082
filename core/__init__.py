"""All computation. Imports neither Dash nor Plotly."""

__version__ = "0.3.0"
