"""What covariances add: how far each programme's contexts cut it from its parents.

A context that takes away a share `cut` of its target's parents leaves `-cut * parents` in the
target's noise term `e`. So `e` then covaries with its ancestors' terms, as it does not otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints

UNHIT, SEVERAL = -1, -2  # in place of a context's programme
SPARE_PAIRS = 3  # of programmes, that it takes to judge how far covariances stray
TYPICAL_LESSER = 0.55  # between the median sizes of one normal score, 0.67, and the lesser of two
LEAK = 0.03  # in standard deviations
Summarize = Callable[..., tuple[Floats, ...]]


@dataclass(frozen=True)
class Change:
    """Row `t` has the covariances of `e_t` with each term, before and after contexts hit `t`."""

    before: Floats
    after: Floats
    sampling: Floats  # the variance of their difference
    seen: Bools  # (d, 1) the programmes that some rows hit alone

    @property
    def values(self) -> Floats:
        return (self.after - self.before) * self.seen

    def blur(self, variances: Floats) -> Floats:
        """The variance of `values`, with misfit. `variances` are the terms' in the control."""
        known = self.seen & (self.sampling > 0)
        sampling = np.where(known, self.sampling, np.outer(variances, variances))
        # Of two programmes at most one is cut from the other, so the lesser score shows the misfit.
        scores = np.abs(self.values) / np.sqrt(sampling)
        lesser = np.minimum(scores, scores.T)[np.triu(self.seen & self.seen.T, 1)]
        excess = float(np.median(lesser)) / TYPICAL_LESSER if len(lesser) >= SPARE_PAIRS else 1.0
        # Errors in the read-out leak a little of one term's change of variance into the others.
        leaked = LEAK**2 * np.outer(np.diag(self.values) ** 2 / variances, variances)
        return max(excess, 1) ** 2 * sampling + leaked


@dataclass(frozen=True)
class Cuts:
    """Square arrays are child by parent."""

    share: Floats  # (d,) of each programme's parents that its contexts take away
    added_variance: Floats  # (d,) to its noise term, by its contexts
    taken: Floats  # (d, d) the part of each weight that the child's contexts take away
    errors: Floats  # of that


def whole_cuts(size: int) -> Cuts:
    """The paper's assumption, for where there are no covariances to say otherwise."""
    none = np.zeros((size, size))
    return Cuts(np.ones(size), np.zeros(size), none, none + np.inf)


def measure_change(summarize: Summarize, unmixing: Floats, node_of: Ints) -> Change:
    """`unmixing` (d, p) reads the noise terms. It takes a pass over the rows."""
    rows, products, squares = summarize(partial(_product_sums, node_of=node_of), unmixing.T)
    seen, rows = rows.min(axis=0) > 1, np.maximum(rows, 1)
    means = products / rows
    return Change(means[1], means[0], np.sum((squares / rows - means**2) / rows, axis=0), seen)


def find_cuts(change: Change, variances: Floats, weights: Floats) -> Cuts:
    """`variances` are the noise terms' in the control."""
    size, off = len(variances), ~np.eye(len(variances), dtype=bool)
    # From the ancestors' noise terms to the parents themselves.
    system = (np.eye(size) - weights) / variances[:, None]
    taken = -(change.values * off) @ system
    errors = np.sqrt(change.blur(variances) * off @ system**2)
    errors = np.where(errors > 0, errors, np.inf)
    information = np.sum((weights / errors) ** 2, axis=1)
    seen_of = np.sum(weights * taken / errors**2, axis=1)
    share = np.divide(seen_of, information, np.ones(size), where=information > 0)
    return Cuts(np.clip(share, 0, 1), np.diag(change.values), taken, errors)


def _product_sums(scores: Floats, contexts: Ints, *, node_of: Ints) -> tuple[Floats, ...]:
    """Sums of 1, `e_t e` and its square: first in the rows that hit `t`, then in unhit rows."""
    nodes, size = node_of[contexts], scores.shape[1]
    hit, unhit = scores[nodes >= 0], scores[nodes == UNHIT]
    member = nodes[nodes >= 0, None] == np.arange(size)
    own = hit * member
    return (
        np.stack([member.sum(axis=0), np.full(size, len(unhit))])[..., None].astype(float),
        np.stack([own.T @ hit, unhit.T @ unhit]),
        np.stack([(own**2).T @ hit**2, (unhit**2).T @ unhit**2]),
    )
