"""Whether a model's hidden variables, scored in a cohort of patients, go with survival."""

from unbraid.survival.analysis import analyze
from unbraid.survival.result import Survival

__all__ = ["Survival", "analyze"]
