"""The likelihood of all contexts' means and covariances, and its optimum for one graph."""
