"""Passes over rows, and the choice of which rows and columns count."""
