"""Array kernels of the latent model. docs/latent-method.md has the notation."""
