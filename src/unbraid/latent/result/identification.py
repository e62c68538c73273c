"""Which latents and edges the interventions settle, and for each edge why."""

from collections import Counter
from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Bools, Ints
from unbraid.latent.result.solution import Edge, Solution

ANCHORING = 0.5  # a mean shift, in its target's noise, that tells the target from its parent


def identified(solution: Solution, detected: Ints, doubtful: Bools, *, soft: bool) -> Solution:
    """`detected` lists the contexts that passed the test for an effect, and `doubtful` (d, d)
    marks the edges that fit almost as well reversed."""
    sound, anchored = _sound(solution, set(detected.tolist())), np.zeros(len(doubtful), bool)
    for new in solution.mechanisms:
        anchored[new.node] |= new.intercept**2 > ANCHORING**2 * solution.variances[new.node]
    linked = np.zeros_like(doubtful)
    for edge in solution.edges:
        linked[edge.effect, edge.cause] = True
    # An unsettled parent may stand between its child and any of that child's other parents.
    exposing = linked & ~sound

    def judged(edge: Edge) -> Edge:
        cause, effect = f"{{{edge.cause}}}", f"{{{edge.effect}}}"
        if unsound := [node for node in (edge.cause, edge.effect) if not sound[node]]:
            doubt = f"No context with a detectable effect hits {{{unsound[0]}}} alone."
        elif len(between := np.flatnonzero(exposing[edge.effect])):
            doubt = f"It may run through {{{between[0]}}}, which no context hits alone."
        elif doubtful[edge.effect, edge.cause]:
            doubt = f"The reverse, from {effect} to {cause}, fits almost as well."
        else:
            finding = f"How {effect} follows {cause} changes in the contexts that hit {effect}."
            return replace(edge, identified=True, reason=finding)
        return replace(edge, reason=doubt)

    unsettled = linked.any(axis=1) if soft else exposing.any(axis=1) & ~anchored
    return replace(solution, edges=list(map(judged, solution.edges)), identified=sound & ~unsettled)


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
