"""The papers' results on what interventions can and cannot identify. See docs/theory.md."""

from unbraid.theory.ranks import (
    deviation_scores,
    difference_ranks,
    latent_dimension,
    partial_order_rq,
    same_target_groups,
)
from unbraid.theory.twins import (
    few_interventions_twins,
    missing_intervention_twins,
    motivating_twins,
    soft_graph_twins,
    soft_parameter_twins,
    variance_only_twins,
)

__all__ = [
    "deviation_scores",
    "difference_ranks",
    "few_interventions_twins",
    "latent_dimension",
    "missing_intervention_twins",
    "motivating_twins",
    "partial_order_rq",
    "same_target_groups",
    "soft_graph_twins",
    "soft_parameter_twins",
    "variance_only_twins",
]
