"""The likelihood of one graph: its value, curvature and maximum."""
