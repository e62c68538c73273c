"""Which latents and edges the interventions settle, and for each edge why."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.result.solution import Edge, Mechanism, Solution
from unbraid.numerics.closure import transitive_closure

EXISTENCE_LEVEL = 0.01  # the chance that noise gives a finding, among all the pairs
ANCHORING = 0.5  # a mean shift, in its target's noise, that tells the target from its parent

FINDING = "Hitting {effect} loosens its tie to {cause}, and no other path or direction explains it."
ANCESTRY = "Hitting {effect} changes its tie to {cause}, which is upstream, directly or not."
BY_NOISE = "Among so many pairs, noise could give one an edge this strong."
NOT_ISOLATED = "No context with a detectable effect hits {other} alone."
THROUGH_UNSETTLED = "It may run through {other}, which no context hits alone."
REVERSIBLE = "The reverse, from {effect} to {cause}, fits almost as well."
SHORTCUT = "It may only be the longer path through {other}, if cuts along that path are partial."
THROUGH_UNCUT = "It may run through {other}, whose contexts shift it and may not cut it at all."


def identified(
    solution: Solution, detected: Ints, doubtful: Bools, interventions: str, uncut: Bools
) -> Solution:
    """Give each edge its verdict and reason, and each latent its verdict.

    `detected` lists the contexts that passed the test for an effect, `doubtful` (d, d) marks the
    edges that fit almost as well reversed, and `uncut` (d,) the nodes that may not have been cut.
    """
    sound, anchored = _sound(solution, set(detected.tolist())), np.zeros(len(doubtful), bool)
    for new in solution.mechanisms:
        anchored[new.node] |= anchors(solution, new)
    signs = np.zeros(doubtful.shape)
    for edge in solution.edges:
        signs[edge.effect, edge.cause] = np.sign(edge.weight)
    linked, partial = signs != 0, interventions == "auto"
    upstream, paths = transitive_closure(linked), _signed_paths(signs * partial)
    nodes = np.arange(len(linked))
    sure = -ndtri(EXISTENCE_LEVEL / 2 / max(linked.size - len(linked), 1))

    def judged(edge: Edge) -> Edge:
        j, i = edge.cause, edge.effect
        cause = nodes == j
        others = linked[i] & ~cause
        # A parent that is unsettled or uncut may stand between its child and any other parent.
        hiding = others & uncut & ~upstream[j] & partial
        doubts = [
            (cause & (abs(edge.z_score) < sure), BY_NOISE),
            (~sound & (cause | (nodes == i)), NOT_ISOLATED),
            (others & ~sound, THROUGH_UNSETTLED),
            (doubtful[i] & cause, REVERSIBLE),
            (others & np.where(signs[i] == signs[i, j], paths[1, :, j], paths[0, :, j]), SHORTCUT),
            (hiding, THROUGH_UNCUT),
        ]
        ends = {"cause": f"{{{j}}}", "effect": f"{{{i}}}"}
        for culprits, reason in doubts:
            if culprits.any():
                return replace(edge, reason=reason.format(other=f"{{{culprits.argmax()}}}", **ends))
        reason = ANCESTRY if interventions == "soft" else FINDING
        return replace(edge, identified=True, reason=reason.format(**ends))

    exposed = linked[:, ~sound].any(axis=1) & ~anchored
    unsettled = linked.any(axis=1) if interventions == "soft" else exposed
    return replace(solution, edges=list(map(judged, solution.edges)), identified=sound & ~unsettled)


def anchors(solution: Solution, mechanism: Mechanism) -> bool:
    """Whether its shift tells its target from a parent, even one that is not in the graph."""
    return bool(mechanism.intercept**2 > ANCHORING**2 * solution.variances[mechanism.node])


def _signed_paths(signs: Floats) -> Bools:
    """(2, d, d): whether a path from the column to the row has an even, or an odd, number of
    positive edges.

    If the contexts on each node `m` keep a share `g` of its parents, the true weight of an edge is
    in proportion to a sum over all paths between its ends: of the product of the fitted weights,
    times `-g / (1 - g)` for each node on the way. Some shares make that sum 0 if and only if its
    terms differ in sign: if the path and the edge differ in the parity of their positive edges.
    """
    even, odd = signs < 0, signs > 0
    reach = transitive_closure(np.block([[even, odd], [odd, even]]))
    return reach[:, : len(signs)].reshape(2, *signs.shape)


def _sound(solution: Solution, detected: set[int]) -> Bools:
    """(d,) the latents that some detected context hits alone."""
    sizes = Counter(new.context for new in solution.mechanisms)
    isolated = np.zeros(len(solution.weights), bool)
    for new in solution.mechanisms:
        isolated[new.node] |= new.context in detected and sizes[new.context] == 1
    # A latent that is only hit along with others was fitted as if alone, which blurs them too.
    blurred = {new.context for new in solution.mechanisms if not isolated[new.node]}
    isolated[[new.node for new in solution.mechanisms if new.context in blurred]] = False
    return isolated
