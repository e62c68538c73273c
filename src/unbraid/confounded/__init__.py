"""Array kernels of the confounded model. docs/confounded-method.md has the notation."""
