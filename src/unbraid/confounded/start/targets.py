"""The target of a context that names none, as for a drug or an enhancer.

It is the feature that the context moves most, among those that could explain its other moves.
"""

import numpy as np
from scipy.special import chdtrc

from unbraid.base.arrays import Ints
from unbraid.confounded.detect.shifts import PLAIN, Shifts
from unbraid.confounded.start.rounds import without_drift
from unbraid.numerics.fdr import q_values

POSSIBLE_TARGETS = 6  # a context's largest moves, of which one is its target and the others rivals
SURELY = 2.0  # standard errors taken off each move, so that a rare gene's noise does not win


def candidate_targets(shifts: Shifts, fdr: float) -> dict[int, Ints]:
    """For each context that has no target and moves something: its target, and then the rivals."""
    unnamed = ~shifts.hit.any(axis=1) & (np.arange(len(shifts.hit)) != shifts.control)
    if not unnamed.any():
        return {}
    shifts = without_drift(shifts)
    effects, errors = shifts.estimate, np.sqrt(shifts.total_variance)
    p_values = np.minimum(shifts.size * chdtrc(1, (effects / errors) ** 2), 1)
    acting = q_values(np.where(unnamed, p_values.min(axis=1), np.nan)) < fdr
    sizes = np.where(p_values < fdr, np.abs(effects) - SURELY * errors, 0.0)
    ranked = {}
    for k in np.flatnonzero(acting).tolist():
        best = np.argsort(-sizes[k], kind="stable")[:POSSIBLE_TARGETS]
        ranked[k] = best[sizes[k, best] > 0]
    aimed = shifts.alone.copy()
    aimed[list(ranked), [best[0] for best in ranked.values()]] = True

    def is_refuted(k: int, candidate: int) -> bool:
        """Whether a context on `candidate` leaves alone something that context `k` moves."""
        others, moved = np.flatnonzero(aimed[:, candidate]), ranked[k]
        others = others[others != k]
        expected = np.outer(effects[others, candidate], effects[k, moved] / effects[k, candidate])
        seen, error = (table[np.ix_(others, moved)] for table in (effects, errors))
        missing = (np.abs(expected - seen) > PLAIN * error) & (np.abs(seen) < np.abs(expected) / 2)
        return bool(missing.any())

    standing = {k: [c for c in best if not is_refuted(k, c)] for k, best in ranked.items()}
    return {k: np.array(best) if best else ranked[k] for k, best in standing.items()}
