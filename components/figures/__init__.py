"""Pure functions that convert results to Plotly figures."""
