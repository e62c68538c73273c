"""Which entries of `B` the interventions settle, with no help from sparsity.

A context that moves `k` and leaves `j` alone rules out `k -> j`. Over the parents that remain,
each context that does not target `j` gives one equation, `change_j = sum_k B_jk change_k`. An entry
is settled if it is ruled out, or if those equations determine it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.numerics.closure import total_effects, transitive_closure

CHANGED = 3.0  # standard errors by which a mean must move to count as evidence
RANK = 1e-9  # singular values below this share of the largest are rounding error
DETERMINED = 1 - 1e-6  # the share of an entry's own direction that the equations must span
CONSIDERED = 10  # features weighed for the next intervention: those on most unsettled edges
# An equation with more unsettled terms than this needs more than one further intervention, unless
# that is on one of its own causes.
MOST_OPEN = 20


@dataclass(frozen=True)
class Moves:
    """A row for each set of targets, and a column a feature."""

    hit: Bools
    changes: Floats  # what the fitted graph makes of a push on the targets
    moved: Bools  # surely
    still: Bools  # by the fitted graph and by the data

    def plus(self, other: "Moves", row: int) -> "Moves":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Moves(*(np.vstack([own, more[row]]) for own, more in pairs))


@dataclass(frozen=True)
class Settled:
    """Some rows of arrays like `B`."""

    ruled_out: Bools
    determined: Bools  # and not ruled out
    open: Bools  # neither, though some context moves the cause

    @property
    def either(self) -> Bools:
        return self.ruled_out | self.determined


def moves_of(B: Floats, hit: Bools, scores: Floats | None = None) -> Moves:
    """`scores` are the mean changes in standard errors; without them the graph is believed."""
    reach = hit | _any(hit, transitive_closure(B.T != 0))
    # Any unequal pushes serve, since only the rank of the equations matters.
    pushes = np.zeros(hit.shape)
    pushes[hit] = 1 + np.sqrt(np.arange(1, hit.sum() + 1)) % 1
    changes = sparse.csr_array(pushes) @ total_effects(B).T * reach
    if scores is None:
        return Moves(hit, changes, reach, ~reach)
    changed = np.abs(scores) > CHANGED
    # Means say nothing about a context that did not shift its target.
    silent = ~(changed & hit).any(axis=1, keepdims=True)
    return Moves(hit, changes, hit | reach & (changed | silent), ~reach & ~changed)


def settled(known: Moves, cycles: bool, effects: Ints, cleared: Bools | bool = False) -> Settled:
    """The rows `effects`, of which the entries `cleared` are ruled out on other grounds."""
    refuting = known.still
    if not cycles:  # what a context on `j` moves cannot cause `j`
        refuting = refuting | known.hit & (known.hit.sum(axis=1) == 1)[:, None]
    ruled_out = _any(known.moved.T, refuting[:, effects]).T | cleared
    ruled_out[np.arange(len(effects)), effects] = True
    columns = np.ascontiguousarray(known.changes.T)
    standing = ~ruled_out & columns.any(axis=1)
    determined = np.zeros_like(ruled_out)
    for row in np.flatnonzero(standing.any(axis=1)):
        causes = np.flatnonzero(standing[row])
        equations = columns[causes]
        equations = equations[:, equations.any(axis=0) & ~known.hit[:, effects[row]]]
        if equations.size:
            directions, values, _ = np.linalg.svd(equations, full_matrices=False)
            spanned = np.sum(directions[:, values > RANK * values[0]] ** 2, axis=1)
            determined[row, causes] = spanned > DETERMINED
    return Settled(ruled_out, determined, standing & ~determined)


def next_interventions(
    B: Floats, known: Moves, cycles: bool, now: Settled, unsettled: Bools
) -> tuple[Ints, Ints]:
    """Features to intervene on, and how many `unsettled` edges each would settle if `B` holds."""
    unsettled = unsettled & ~now.either
    touching = unsettled.sum(axis=0) + unsettled.sum(axis=1)
    touching[known.hit[known.hit.sum(axis=1) == 1].any(axis=0)] = 0
    features = np.argsort(-touching, kind="stable")[: min(CONSIDERED, np.count_nonzero(touching))]
    counts = np.zeros(len(features), dtype=int)
    if not len(features):
        return features, counts
    more, within_reach = (
        moves_of(B, features[:, None] == np.arange(len(B))),
        now.open.sum(axis=1) <= MOST_OPEN,
    )
    for row in range(len(features)):
        effects = np.flatnonzero(unsettled.any(axis=1) & (within_reach | more.moved[row]))
        then = settled(known.plus(more, row), cycles, effects)
        counts[row] = np.sum(unsettled[effects] & then.either)
    return features, counts


def _any(few: Bools, many: Bools) -> Bools:
    """`few @ many`, for a `few` that is mostly False."""
    return np.asarray(sparse.csr_array(few, dtype=np.float32) @ many.astype(np.float32)) > 0
