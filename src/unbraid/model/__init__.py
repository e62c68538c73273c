"""Fitted models: where names and tables are attached to arrays."""
