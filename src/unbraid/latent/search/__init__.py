"""The search over graphs, and what noise and misfit do to it."""
