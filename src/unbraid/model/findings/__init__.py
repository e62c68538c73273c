"""Each model's results, put on the common scales and in the order that a reader needs."""
