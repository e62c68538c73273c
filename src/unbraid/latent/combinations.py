"""Contexts that combine others. Each part brings its own mechanism, so none needs a new latent.

A part that was never run alone is seen by undoing the other parts. Without measurement noise that
is exact, since a density is then a product with one factor for each mechanism.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import STRUCTURE_LEVEL, dots, power, unit
from unbraid.latent.detect.screening import Lot, Screening
from unbraid.latent.directions import changes, shrunk
from unbraid.latent.result.goodness import goodness
from unbraid.latent.result.identification import anchors
from unbraid.latent.result.solution import Mechanism, Solution
from unbraid.numerics.moments import Moments

# By context: its parts, as contexts, or as negative numbers for those that were not run alone.
Parts = Mapping[int, tuple[int, ...]]
# The share of a combination's change that must outlast the undoing. Its errors leave less.
OUTLASTING = 0.02
LEAST_WORTH = 0.1  # of its rows, that a stand-in keeps: its mean is known whatever the variances
BLENDED = "{other} is hit only in combinations, which do not tell it from their other parts."


@dataclass(frozen=True)
class Fitted:
    solution: Solution  # in the workspace
    # The equations that a context with these moments gives these nodes.
    measure: Callable[[int, Moments, list[int]], list[Mechanism]]
    overlaps: int = 0
    converged: bool = True


def with_combinations(
    screening: Screening, active: Bools, parts: Parts, fit: Callable[[Screening, Bools], Fitted]
) -> Fitted:
    """`fit` the active contexts that are no combinations, and stand-ins for the parts they lack."""
    held = screening.held
    combined = {
        int(k): place for place, k in enumerate(held.contexts) if active[place] and k in parts
    }
    singles = active & ~np.isin(held.contexts, list(combined))
    stand_ins: dict[int, Lot] = {}
    blends: list[int] = []  # stand-ins that may hold more than one part
    # The context whose mechanisms are each part's.
    known = {part: part for k in combined for part in parts[k] if part >= 0}
    waiting = [k for k in combined if min(parts[k]) < 0 and held.moments.width]
    while True:
        shown = sum(stand_ins.values(), held[singles | ~active]) if combined else held
        used = np.isin(shown.contexts, [*held.contexts[singles], *stand_ins])
        found = fit(replace(screening, held=shown), used)
        unknown = {k: [part for part in parts[k] if part not in known] for k in waiting}
        # Parts that always come together share one stand-in, when nothing else can be learnt.
        ready = [k for k in waiting if len(unknown[k]) == 1] or [k for k in waiting if unknown[k]]
        if not ready:
            break
        for k in ready:
            undo = _mechanisms(found.solution, [known[part] for part in parts[k] if part in known])
            if (rest := _stand_in(found.solution, held[[combined[k]]], shown, undo)) is not None:
                stand_ins[k] = rest
                if len(unknown[k]) > 1 or not all(anchors(found.solution, new) for new in undo):
                    blends.append(k)
        for k in ready:
            if len(unknown[k]) == 1 and (k in stand_ins or unknown[k][0] not in known):
                known[unknown[k][0]] = k
        waiting = [k for k in waiting if k not in ready]

    mechanisms = [new for new in found.solution.mechanisms if new.context not in combined]
    for k, place in combined.items():
        sources = [known[part] for part in parts[k] if part in known]
        own = [new.node for new in _mechanisms(found.solution, [k])]
        others = [new.node for new in _mechanisms(found.solution, sources)]
        if nodes := list(dict.fromkeys(own + others)):
            mechanisms += found.measure(k, held.moments[[place]], nodes)
    blended = [new.node for new in _mechanisms(found.solution, blends)]
    return replace(
        found, solution=_doubting(replace(found.solution, mechanisms=mechanisms), blended)
    )


def _mechanisms(solution: Solution, contexts: list[int]) -> list[Mechanism]:
    """Those of `contexts`, one for each node."""
    return list({new.node: new for new in solution.mechanisms if new.context in contexts}.values())


def _stand_in(
    solution: Solution, combination: Lot, singles: Lot, undo: list[Mechanism]
) -> Lot | None:
    """The combination without the mechanisms in `undo`, or None if that leaves no effect."""
    whitening = power(solution.covariance(), -0.5)
    total = np.linalg.inv(np.eye(len(solution.weights)) - solution.weights)
    moments = combination.moments.mapped(whitening, solution.mean)
    for new in undo:
        single = singles.moments[singles.contexts == new.context].mapped(whitening, solution.mean)
        moments = undone(
            moments, shrunk(single), unit(whitening @ solution.mixing @ total[:, new.node])
        )
    back = np.linalg.inv(whitening)
    rest = replace(combination, moments=moments.mapped(back, -whitening @ solution.mean))
    unchanged = replace(solution, mechanisms=[])
    before, after = (goodness(unchanged, one).left for one in (combination, rest))
    outlasts = after.p_values[0] < STRUCTURE_LEVEL and after.size[0] > OUTLASTING * before.size[0]
    return rest if outlasts or not undo else None


def undone(both: Moments, single: Moments, q: Floats) -> Moments:
    """A combination without one part, which alone has the moments `single` and the direction `q`.

    The control is standard normal. The part's target gets back its parents, mean and variance.
    """
    # Not the graph's readout, which lacks any parent that is yet to be found.
    b = np.linalg.solve(single.covariances[0], q)
    variance = float(1 / (b @ q))
    b *= variance
    scale = 1 / math.sqrt(max(variance, 1.0))
    # A target that hardly varies says little of how others follow it.
    rows = np.clip(variance, LEAST_WORTH, 1) / (1 / both.counts + 1 / single.counts)

    def restored(along: Floats) -> Moments:
        moved = both.mapped(np.eye(len(q)) + np.outer(along, scale * b - q), 0 * q)
        return Moments(
            rows,
            moved.means - along * scale * (b @ single.means[0]),
            moved.covariances + (1 - scale**2 * variance) * np.outer(along, along),
        )

    # If the other target was cut from this one, its noise term must follow the change.
    others = changes(shrunk(restored(q))).candidates[0]
    cosines = others @ q
    change, duals = both.covariances[0] - single.covariances[0], others - np.outer(cosines, q)
    follows = dots(duals @ change, b - cosines[:, None] * duals) / variance
    best = np.abs(follows).argmax()
    return restored(q + follows[best] * others[best])


def _doubting(solution: Solution, blended: list[int]) -> Solution:
    """With these nodes not identified, nor any edge at them or into their children."""
    children = {edge.effect: edge.cause for edge in solution.edges if edge.cause in blended}
    doubts = children | {node: node for node in blended}
    edges = [
        replace(edge, identified=False, reason=BLENDED.format(other=f"{{{doubts[edge.effect]}}}"))
        if edge.effect in doubts
        else edge
        for edge in solution.edges
    ]
    kept = ~np.isin(np.arange(len(solution.weights)), blended)
    return replace(solution, edges=edges, identified=solution.identified & kept)
