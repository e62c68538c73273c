"""Array kernels of the confounded model."""
