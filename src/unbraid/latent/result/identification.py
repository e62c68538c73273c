"""Which latents and edges the interventions settle."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools
from unbraid.latent.result.solution import Solution

ANCHORING = 0.5  # a mean shift, in its target's noise, that tells the target from its parent


@dataclass(frozen=True)
class Identification:
    hit: Bools  # (d,) by some context
    shown: Bools  # (d,) by one that has a detectable effect
    isolated: Bools  # (d,) by such a one that hits nothing else
    latents: Bools  # (d,)
    edges: Bools  # (d, d), the row being the effect


def identification(solution: Solution, detected: Bools, *, soft: bool) -> Identification:
    """`detected` (K,) says which contexts passed the test for an effect."""
    linked, sizes = solution.edges != 0, Counter(new.context for new in solution.mechanisms)
    hit, shown, isolated, anchored = np.zeros((4, len(linked)), bool)
    for new in solution.mechanisms:
        hit[new.node] = True
        shown[new.node] |= detected[new.context]
        isolated[new.node] |= detected[new.context] and sizes[new.context] == 1
        anchored[new.node] |= new.intercept**2 > ANCHORING**2 * solution.variances[new.node]
    # A latent that is only hit along with others was fitted as if alone, which blurs them too.
    blurred = {new.context for new in solution.mechanisms if not isolated[new.node]}
    sound = isolated.copy()
    sound[[new.node for new in solution.mechanisms if new.context in blurred]] = False
    # An unsettled parent may stand between its child and any of that child's other parents.
    exposed = linked[:, ~sound].any(axis=1)
    latents = sound & ~(linked.any(axis=1) if soft else exposed & ~anchored)
    edges = np.outer(sound & ~exposed, sound)
    return Identification(hit, shown, isolated, latents, edges)
