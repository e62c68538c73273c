"""Array kernels that both models use."""
