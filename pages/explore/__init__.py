"""The Explore page, with one module for each tab."""
