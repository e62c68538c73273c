"""Groups of contexts, a first causal order, and first values of the parameters."""
