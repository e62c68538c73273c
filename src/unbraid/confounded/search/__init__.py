"""The search for the graph, the number of confounders and their rotation."""
