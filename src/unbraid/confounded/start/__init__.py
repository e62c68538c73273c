"""The graph that the mean effects show, and the confounders of its residuals."""
