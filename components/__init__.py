"""Building blocks of the dashboard, the report and notebook output: figures, widgets, layouts and HTTP routes."""
