"""What the contexts show without any graph."""
