"""SEM-ICA (Liu et al., 2021): causal effects from the fourth cumulants of each context.

docs/paper-methods.md describes the steps, and says which are reconstructed.
"""
