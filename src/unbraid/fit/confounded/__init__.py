"""`fit_confounded`, from an experiment to a `ConfoundedModel`."""
