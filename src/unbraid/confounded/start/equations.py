"""Each feature's equation, from the contexts' mean effects alone.

Every context `k` that does not target feature `j` gives

    effect[k, j] = baseline[j] + sum_p B[j, p] effect[k, p] + off_target[k, j] + error

Most of a cause's effects are noise, which would weaken its weight. So only its plain moves choose
the weight, as instruments, and its other effects pass through at the weight last found.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats, Ints, runs
from unbraid.confounded.detect.shifts import Shifts
from unbraid.numerics.inverses import positive_inverse
from unbraid.numerics.stepwise import stepwise

NEW_TERMS = 20  # weighed in one equation at once; later rounds bring more
PROMISING = 0.5  # share of its charge that a term must earn alone, to be weighed with the others
NEARLY = 0.9  # the same, to be the first in its equation
# A cause whose own contexts move the effect by fewer standard errors pays this many charges. Paths
# may cancel, but more often it only moves along with the true cause.
SEEN, UNSEEN = 2.0, 3.0
EXCHANGES = 3
EQUATIONS_AT_ONCE = 256  # so that their candidates are ranked in little memory
DENSE = 10_000_000  # multiplications that take less time than setting up a sparse product


@dataclass(frozen=True)
class Equations:
    """Square arrays are laid out as `B`."""

    B: Floats  # (n, n)
    baseline: Floats  # (n,)
    off_target: Floats  # (K, n) what one context does and its siblings do not
    scores: Floats  # (n, n) each edge's squared z-score

    @classmethod
    def empty(cls, shifts: Shifts) -> "Equations":
        (B, scores), off_target = (
            np.zeros((2, shifts.size, shifts.size)),
            np.zeros_like(shifts.estimate),
        )
        return cls(B, off_target[0].copy(), off_target, scores)

    @property
    def count(self) -> int:
        """Of the edges."""
        return int(np.count_nonzero(self.B))


def as_factor(matrix: Floats, columns: int) -> Floats | sparse.csr_array:
    """A `matrix` that is mostly 0, in the form that multiplies so many `columns` fastest."""
    if matrix.size * columns < DENSE:
        return matrix
    at = np.divmod(np.flatnonzero(matrix != 0), matrix.shape[1])
    return sparse.csr_array((matrix[at], at), matrix.shape)


def through(effects: Floats, B: Floats) -> Floats:
    """`effects @ B.T`, for a sparse `B`."""
    return (as_factor(B, len(effects)).astype(effects.dtype) @ effects.T).T


def selected(
    shifts: Shifts, moves: Floats, weights: Floats, last: Equations, charge: float, guides: bool
) -> Equations:
    """Choose each equation's terms stepwise, from those of `last`.

    `moves` (K, n) are the plain ones among the causes' effects, and 0 elsewhere. `weights` are the
    errors' inverse variances, and 0 where a context targets the feature. If `guides`, up to half of
    the contexts that share their targets may have an effect on a feature that the others lack.
    """
    spare = np.bincount(shifts.aims) // 2 * guides
    causes, effects = shifts.causes, shifts.estimate
    instruments = as_factor(moves[:, causes].T, shifts.size)
    own = as_factor((moves * shifts.hit)[:, causes].T, shifts.size)
    unseen = _promise(own, effects - last.baseline, weights) < SEEN**2
    outcomes = effects - through(effects - moves, last.B)
    left = outcomes - through(moves, last.B) - last.off_target
    left -= np.einsum("kj,kj->j", weights, left) / weights.sum(axis=0)
    promise = _promise(instruments, left, weights)
    promise[np.arange(len(causes)), causes] = 0.0
    strays = np.square(left, out=left)
    strays *= weights
    strays *= (spare[shifts.aims] > 0)[:, None]
    found = Equations.empty(shifts)
    found.baseline[:] = np.einsum("kj,kj->j", weights, outcomes) / weights.sum(axis=0)
    busy = last.B.any(axis=1) | last.off_target.any(axis=0)
    busy |= np.maximum(promise.max(axis=0, initial=0), strays.max(axis=0)) > NEARLY * charge
    for j in np.flatnonzero(busy):
        parents, had = _candidates(promise[:, j], last.B[j, causes] != 0, charge)
        strayed, had_strayed = _candidates(strays[:, j], last.off_target[:, j] != 0, charge)
        terms = _terms(moves.T[causes[parents]], strayed)
        weighted = terms * weights[:, j]
        curvature, pull = weighted @ terms.T, weighted @ outcomes[:, j]
        chosen = np.concatenate([had, had_strayed, [True]])
        charges = charge * np.r_[np.where(unseen[parents, j], UNSEEN, 1), np.ones(len(strayed))]
        allowed = partial(
            _is_spare, np.r_[np.full(len(parents), -1), shifts.aims[strayed], -1], spare
        )
        for step, _ in stepwise(curvature, pull, chosen, charges, allowed, exchanges=EXCHANGES):
            chosen = step
        inverse = positive_inverse(curvature[chosen][:, chosen])
        values, scores = np.zeros((2, len(chosen)))
        values[chosen] = inverse @ pull[chosen]
        scores[chosen] = values[chosen] ** 2 / inverse.diagonal()
        count = len(parents)
        found.B[j, causes[parents]], found.scores[j, causes[parents]] = (
            values[:count],
            scores[:count],
        )
        found.off_target[strayed, j], found.baseline[j] = values[count:-1], values[-1]
    return found


def standard_errors(found: Equations, moves: Floats, weights: Floats, variances: Floats) -> Floats:
    """Of `B`, if the errors have these `variances` and were given those `weights`."""
    errors = np.zeros(found.B.shape)
    for j in np.flatnonzero(found.B.any(axis=1)):
        parents = np.flatnonzero(found.B[j])
        terms = _terms(moves[:, parents].T, np.flatnonzero(found.off_target[:, j]))
        weighted = terms * weights[:, j]
        influence = positive_inverse(weighted @ terms.T)[: len(parents)] @ weighted
        errors[j, parents] = np.sqrt(influence**2 @ variances[:, j])
    return errors


def _promise(instruments: Floats | sparse.csr_array, left: Floats, weights: Floats) -> Floats:
    """(causes, n): what each cause alone would take off each equation's sum of squares."""
    squared, found = instruments**2, np.empty((instruments.shape[0], left.shape[1]), left.dtype)
    for run in runs(left.shape[1], EQUATIONS_AT_ONCE):
        some = np.s_[:, run]
        own = np.ascontiguousarray(weights[some])
        squares = squared @ own - (instruments @ own) ** 2 / own.sum(axis=0)
        pulls = instruments @ (own * left[some])
        found[some] = pulls**2 / np.where(squares > 0, squares, np.inf)
    return found


def _candidates(promise: Floats, present: Bools, charge: float) -> tuple[Ints, Bools]:
    new = np.flatnonzero((promise > PROMISING * charge) & ~present)
    best = new[np.argsort(-promise[new], kind="stable")[:NEW_TERMS]]
    both = np.concatenate([np.flatnonzero(present), best])
    return both, present[both]


def _is_spare(aims: Ints, spare: Ints, term: int, chosen: Bools) -> bool:
    """`aims` are those of each term that is an effect off target, and -1 for the others."""
    return bool(aims[term] < 0 or np.sum(chosen & (aims == aims[term])) < spare[aims[term]])


def _terms(parents: Floats, guides: Ints) -> Floats:
    """A row for each parent, each guide's effect off target, and the baseline."""
    terms = np.zeros((len(parents) + len(guides) + 1, parents.shape[1]))
    terms[: len(parents)], terms[-1] = parents, 1.0
    terms[len(parents) + np.arange(len(guides)), guides] = 1.0
    return terms
