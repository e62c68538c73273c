"""Latents as programmes: sets of features that contexts move together. docs/gene-sets.md has the
method, and `estimate.py` runs it from top to bottom."""
