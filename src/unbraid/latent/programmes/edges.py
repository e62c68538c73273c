"""Each edge's evidence, and whether it is a finding or a lead."""

from collections.abc import Sequence

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.programmes.cuts import Cuts
from unbraid.latent.programmes.search import Graph
from unbraid.latent.result.solution import Edge
from unbraid.numerics.closure import transitive_closure

SURE = float(np.log(9))  # log odds: a finding is at least nine times as likely as its rivals
SHOWN = 3.0  # standard errors from which covariances add to the odds
Pair = tuple[int, int]  # child and parent
Verdict = tuple[bool, str, str]  # whether an edge is identified, its evidence, and the reason


def judged_edges(
    graph: Graph, cuts: Cuts, variance: Floats, doubts: Sequence[str], *, ancestry: bool
) -> list[Edge]:
    """`variance` is each latent's in the control, and `doubts` has what stands against it, if
    anything. With `ancestry`, each latent is linked to all above it, by their total effects."""
    weights, errors, linked = graph.weights, graph.errors, graph.weights != 0
    verdicts = {(i, j): _verdict(graph, cuts, doubts, (i, j)) for i, j in _pairs(linked)}
    if ancestry:
        weights = np.linalg.inv(np.eye(len(weights)) - weights)
        errors = np.sqrt(weights**2 @ (errors * linked) ** 2 @ weights**2)
        verdicts = _along_paths(linked, verdicts)
    else:
        verdicts = _unless_indirect(linked, ~graph.sparse, verdicts)
    edges = []
    for (effect, cause), verdict in verdicts.items():
        weight, error = float(weights[effect, cause]), float(errors[effect, cause])
        scaled = error * float(np.sqrt(variance[cause] / variance[effect]))
        edges.append(Edge(cause, effect, weight, scaled, weight / error, *verdict))
    return edges


def _pairs(marked: Bools) -> list[Pair]:
    return [(child, parent) for child, parent in np.argwhere(marked).tolist()]


def _verdict(graph: Graph, cuts: Cuts, doubts: Sequence[str], at: Pair) -> Verdict:
    """Of the edge's existence and direction."""
    judge = _by_gene_sets if graph.sparse[at[0]] else _by_cut
    identified, evidence, reason = judge(graph, cuts, at)
    doubt = doubts[at[0]] or doubts[at[1]]
    return identified and not doubt, evidence, doubt or reason


def _by_gene_sets(graph: Graph, cuts: Cuts, at: Pair) -> Verdict:
    child, parent = (f"{{{node}}}" for node in at)
    # A cut shows both that the edge exists and which way it points. One may well be absent, so
    # covariances count for an edge and never against it.
    shown = cuts.taken[at] * np.sign(graph.weights[at]) / cuts.errors[at]
    support = max(max(shown, 0) ** 2 - SHOWN**2, 0) / 2
    evidence = "both" if support else "gene sets"
    if abs(graph.weights[at]) < graph.misfit:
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


def _by_cut(graph: Graph, _: Cuts, at: Pair) -> Verdict:
    child, parent = (f"{{{node}}}" for node in at)
    sure = bool(graph.direction[at] >= SURE)
    rival = "and not the other way round" if sure else "but so could chance or a common cause"
    return sure, "covariance", f"Hitting {child} loosens its tie to {parent}, {rival}."


def _surely_upstream(size: int, verdicts: dict[Pair, Verdict]) -> Bools:
    """Whether a path of findings leads to the row from the column."""
    sure = np.zeros((size, size), bool)
    for at, (identified, *_) in verdicts.items():
        sure[at] = identified
    return transitive_closure(sure)


def _unless_indirect(
    linked: Bools, dense: Bools, verdicts: dict[Pair, Verdict]
) -> dict[Pair, Verdict]:
    """Only a cut shows the causes of a `dense` programme, and only as far as it goes. What it
    leaves of a path looks like an edge beside that path."""
    upstream, verdicts = transitive_closure(linked), dict(verdicts)
    surely_upstream = _surely_upstream(len(linked), verdicts)
    uncut = dense & ~surely_upstream.any(axis=1)
    for (child, parent), (identified, evidence, _) in list(verdicts.items()):
        between = upstream[:, parent] & (dense | dense[child]) | uncut & ~surely_upstream[parent]
        between[parent] = False
        if identified and (between := between & linked[child]).any():
            reason = (
                f"It may run through {{{between.argmax()}}}, as contexts may cut that path only "
                "in part, and gene sets cannot follow it."
            )
            verdicts[child, parent] = False, evidence, reason
    return verdicts


def _along_paths(linked: Bools, verdicts: dict[Pair, Verdict]) -> dict[Pair, Verdict]:
    upstream, sure, found = transitive_closure(linked), _surely_upstream(len(linked), verdicts), {}
    reach = upstream | np.eye(len(linked), dtype=bool)
    for child, parent in _pairs(upstream):
        steps = _pairs(linked & reach[child][:, None] & reach[:, parent])
        kinds = {verdicts[at][1] for at in steps}
        if sure[child, parent] and len(steps) > 1:
            reason = f"{{{parent}}} is upstream of {{{child}}}, directly or not."
        else:
            reason = min(verdicts[at] for at in steps)[2]  # of a lead, if there is one
        evidence = kinds.pop() if len(kinds) == 1 else "both"
        found[child, parent] = bool(sure[child, parent]), evidence, reason
    return found
