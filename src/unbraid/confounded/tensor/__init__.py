"""SEM-ICA (Liu et al., 2021): causal effects from the fourth cumulants of each context.

docs/paper-methods.md describes the steps, and says which are reconstructed.
"""

from unbraid.confounded.tensor.cumulants import check_size, fourth_cumulants, fourth_moment_sums
from unbraid.confounded.tensor.fit import TensorFit, fit_tensor

__all__ = ["TensorFit", "check_size", "fit_tensor", "fourth_cumulants", "fourth_moment_sums"]
