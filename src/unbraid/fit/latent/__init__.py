"""`fit_latent`, from an experiment to a `LatentModel`."""
