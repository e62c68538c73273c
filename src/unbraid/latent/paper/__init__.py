"""The algorithm of Squires et al. (2023)."""
