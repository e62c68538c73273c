"""Each edge's evidence, and whether it is a finding or a lead."""

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.programmes.cuts import Cuts
from unbraid.latent.programmes.search import Graph
from unbraid.latent.result.solution import Edge

SURE = float(np.log(9))  # log odds: a finding is at least nine times as likely as its rivals
SHOWN = 3.0  # standard errors from which covariances add to the odds


def judged_edges(graph: Graph, cuts: Cuts, variance: Floats, single: Bools) -> list[Edge]:
    """`variance` is each latent's in the control, and `single` marks those that are no sums."""
    edges = []
    for effect, cause in np.argwhere(graph.weights).tolist():
        weight, error = float(graph.weights[effect, cause]), float(graph.errors[effect, cause])
        scaled = error * float(np.sqrt(variance[cause] / variance[effect]))
        verdict = _verdict(graph, cuts, single, (effect, cause))
        edges.append(Edge(cause, effect, weight, scaled, weight / error, *verdict))
    return edges


def _verdict(graph: Graph, cuts: Cuts, single: Bools, at: tuple[int, int]) -> tuple[bool, str, str]:
    """Whether the edge is identified, its evidence, and the reason."""
    child, parent = (f"{{{node}}}" for node in at)
    # A cut shows both that the edge exists and which way it points. One may well be absent, so
    # covariances count for an edge and never against it.
    shown = cuts.taken[at] * np.sign(graph.weights[at]) / cuts.errors[at]
    support = max(max(shown, 0) ** 2 - SHOWN**2, 0) / 2
    evidence = "both" if support else "gene sets"
    if not single[list(at)].all():
        reason = (
            f"{child if single[at[1]] else parent} is seen only in combinations of parts that were "
            "never run alone. It may be several latents, of which the two share one."
        )
    elif abs(graph.weights[at]) < graph.misfit:
        reason = (
            f"What hits {parent} moves the features of {child} by a smaller share than that by "
            "which these effects stray from the model."
        )
    elif graph.nested[at] + support < SURE:
        reason = (
            f"What hits {parent} moves most of the features of {child}, but too few of them, or in "
            "too uneven a proportion, to rule out that the two only share features."
        )
    elif graph.direction[at] + support < SURE:
        reason = f"{parent} and {child} share features, and the reverse edge fits almost as well."
    else:
        cut = ", and covariances show the cut" if support else ""
        reason = f"What hits {parent} moves the features of {child} in one proportion, and not"
        return True, evidence, f"{reason} the other way round{cut}."
    return False, evidence, reason
