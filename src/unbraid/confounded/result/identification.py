"""Which entries of `B` the interventions settle, with no help from sparsity.

A context that moves `k` and leaves `j` alone rules out `k -> j`. Over the parents that remain,
each context that does not target `j` gives one equation, `change_j = sum_k B_jk change_k`. An entry
is settled if it is ruled out, or if those equations determine it.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.numerics.closure import transitive_closure

CHANGED = 3.0  # standard errors by which a mean must move to count as evidence
RANK = 1e-9  # singular values below this share of the largest are rounding error
DETERMINED = 1 - 1e-6  # the share of an entry's own direction that the equations must span
CONSIDERED = 10  # features weighed for the next intervention: those on most unsettled edges


@dataclass(frozen=True)
class Moves:
    """A row for each context that has targets, and a column a feature."""

    hit: Bools
    changes: Floats  # what the fitted graph makes of a push on the targets
    moved: Bools  # surely
    still: Bools  # by the fitted graph and by the data

    def plus(self, other: "Moves") -> "Moves":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Moves(*(np.vstack(pair) for pair in pairs))


def evidence(B: Floats, hit: Bools, scores: Floats | None = None) -> Moves:
    """`scores` are the mean changes in standard errors; without them the graph is believed."""
    reach = hit | hit @ transitive_closure(B.T != 0)
    # Any unequal pushes serve, since only the rank of the equations matters.
    pushes = hit * (1 + np.sqrt(np.cumsum(hit).reshape(hit.shape)) % 1)
    changes = np.linalg.solve(np.eye(len(B)) - B, pushes.T).T * reach
    if scores is None:
        return Moves(hit, changes, reach, ~reach)
    changed = np.abs(scores) > CHANGED
    # Means say nothing about a context that did not shift its target.
    silent = ~(changed & hit).any(axis=1, keepdims=True)
    return Moves(hit, changes, hit | reach & (changed | silent), ~reach & ~changed)


def settled(known: Moves, cycles: bool, effects: Ints) -> tuple[Bools, Bools]:
    """The rows `effects` of two arrays like `B`: what is ruled out, and what else is determined."""
    size = known.hit.shape[1]
    ruled_out = known.still.T[effects].astype(float) @ known.moved > 0
    if not cycles:
        alone = known.hit & (known.hit.sum(axis=1) == 1)[:, None]
        ruled_out |= alone.T[effects].astype(float) @ known.moved > 0
    ruled_out |= effects[:, None] == np.arange(size)
    determined = np.zeros_like(ruled_out)
    for row, effect in enumerate(effects):
        equations = known.changes[:, ~ruled_out[row]][~known.hit[:, effect]]
        equations = equations[equations.any(axis=1)]
        if equations.size:
            _, values, directions = np.linalg.svd(equations, full_matrices=False)
            spanned = np.sum(directions[values > RANK * values[0]] ** 2, axis=0)
            determined[row, ~ruled_out[row]] = spanned > DETERMINED
    return ruled_out, determined


def next_interventions(
    B: Floats, known: Moves, cycles: bool, unsettled: Bools
) -> tuple[Ints, Ints]:
    """Features to intervene on, and how many `unsettled` edges each would settle if `B` holds."""
    effects = np.flatnonzero(unsettled.any(axis=1))
    touching = unsettled.sum(axis=0) + unsettled.sum(axis=1)
    touching[known.hit[known.hit.sum(axis=1) == 1].any(axis=0)] = 0
    # Features that tie at the cut are weighed or passed over together, whatever their order.
    weighed = touching > np.sort(np.append(touching, [0] * (CONSIDERED + 1)))[-CONSIDERED - 1]
    features = np.flatnonzero(weighed | (touching == max(touching.max(), 1)))
    open_edges = unsettled[effects] & ~np.logical_or(*settled(known, cycles, effects))
    counts = np.zeros(len(features), dtype=int)
    for i, feature in enumerate(features):
        more = known.plus(evidence(B, np.arange(len(B))[None] == feature))
        counts[i] = np.sum(open_edges & np.logical_or(*settled(more, cycles, effects)))
    return features, counts
