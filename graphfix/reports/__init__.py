"""Renders records for the terminal, as HTML and as JSON."""
