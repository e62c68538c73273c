"""Labelled rows to per-context moments."""
