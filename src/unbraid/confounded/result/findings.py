"""Which edges are findings and which are leads, and why."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.detect.shifts import rescaled
from unbraid.confounded.result.identification import (
    CHANGED,
    MOST_OPEN,
    Moves,
    Settled,
    moves_of,
    next_interventions,
    settled,
)
from unbraid.confounded.result.solution import NetworkSolution
from unbraid.confounded.start.network import Network
from unbraid.numerics.fdr import q_values
from unbraid.numerics.inverses import positive_inverse

FINDING_LEVEL = 0.001  # the false discovery rate among findings, if the errors are as stated
OFTEN = 0.25  # share of the contexts; one or two that seem to move confounders may be chance
LITTLE = 0.25  # share of an effect that rivals may carry, for the rest to be surely direct
SURE_SIGN = 2.0  # standard errors, misfit included, that a finding's weight must be from 0


class Standing(IntEnum):
    """Why an edge is what it is. The first that applies is given."""

    NO_INTERVENTION = 1  # no context moves its cause
    RIVAL = 2  # another feature that moves with its cause could carry it
    TARGET_IN_DOUBT = 3  # its cause is an inferred target that has rivals
    PAST_KNOCKOUT = 4  # a path through a knockout, whose weights have no scale, could carry it
    AMONG_MOVES = 5  # the confounders often move, and features are too few to tell that from edges
    NOT_BORNE_OUT = 6  # the interventions alone do not show it
    FLEETING = 7  # only the last round of the effects' fit has it
    WEAK = 8  # it does not stand out among the edges that could be findings
    FINDING = 9


@dataclass(frozen=True, kw_only=True)
class EdgeStandings:
    identified: Bools  # like `B`, for every pair, edge or not
    standings: Ints  # a `Standing` for each edge, in the order of `np.nonzero(edges)`
    rivals: Ints  # in that order: the feature that could carry it, or -1
    advice: tuple[Ints, Ints]  # features to intervene on next, and how many edges each would settle


def judged(
    solution: NetworkSolution, network: Network, cycles: bool, doubted: Bools, strays: bool
) -> EdgeStandings:
    """`doubted` (n,) are targets that have rivals. `strays` says that some context misfits."""
    edges, size = solution.edges, len(solution.edges)
    heads, tails = np.nonzero(edges)
    # An edge that was left out for closing a loop still moves its effect.
    looped = (network.equations.B - network.B) * (solution.fit is None)
    B = solution.B * edges + rescaled(looped, network.direct.scale, solution.scale)
    cycles = cycles or bool(looped.any())
    hit, scores = _by_targets(network, solution)
    # An edge shows a move that the noise of the effect's other causes hides in its plain mean.
    shown = sparse.csr_array(hit, dtype=float) @ network.equations.scores.T > CHANGED**2
    known = moves_of(B, hit, np.where(shown, np.inf, scores))
    now = settled(known, cycles, np.arange(size))
    if solution.fit is None and (cleared := _cleared(network, known, now)).any():
        now = settled(known, cycles, np.arange(size), cleared)
    determined = now.determined[heads, tails]

    strengths = np.abs(known.changes) * ~known.hit
    rivals = np.full(len(heads), -1)
    for cause in np.unique(tails[~determined]):
        own = np.flatnonzero((tails == cause) & ~determined)
        moved = strengths[known.changes[:, cause] != 0].max(axis=0, initial=0)
        moved[cause] = 0.0
        if len(others := np.flatnonzero(moved)):
            sizes = now.open[np.ix_(heads[own], others)] * moved[others]
            rivals[own] = np.where(sizes.any(axis=1), others[sizes.argmax(axis=1)], -1)
    passed = np.zeros(len(heads), dtype=bool)
    for middle in np.flatnonzero(network.knocked):
        reaching = known.hit[known.changes[:, middle] != 0].any(axis=0)
        through = reaching[tails] & (tails != middle) & edges[heads, middle] & determined
        passed, rivals = passed | through, np.where(through, middle, rivals)

    p_values = np.where(determined, solution.p_values, np.nan)
    weak = q_values(p_values, len(network.direct.causes) * (size - 1)) > FINDING_LEVEL
    weak |= np.abs(solution.B[heads, tails]) < SURE_SIGN * solution.errors[heads, tails]
    faults = [
        ~determined & (rivals < 0),
        ~determined,
        doubted[tails],
        passed,
        np.full(len(heads), network.has_few_features and network.drift.moved.mean() > OFTEN),
        # The likelihood spreads a context's misfit over other edges, so the means must then agree.
        ~solution.borne_out[heads, tails] | strays & (network.B[heads, tails] == 0),
        ~network.recurring[heads, tails] & (solution.fit is None),
        weak,
    ]
    standings = np.select(faults, list(Standing)[:-1], Standing.FINDING)
    identified = now.either & (looped == 0)
    identified[heads, tails] = standings == Standing.FINDING
    advice = next_interventions(B, known, cycles, now, edges & ~identified)
    return EdgeStandings(identified=identified, standings=standings, rivals=rivals, advice=advice)


def _cleared(network: Network, known: Moves, now: Settled) -> Bools:
    """Laid out as `B`: rivals that no context targets, but that the rows show to carry little.

    A feature that passes on an intervention also passes on its own noise, unless confounding
    happens to cancel that. So the residuals' covariance and its confounded part must both be small.
    """
    shifts, B, A = network.direct, network.B, network.residuals.A
    cleared, rivals = np.zeros_like(now.open), now.open & ~shifts.hit.any(axis=0)
    if shifts.counting.any():
        return cleared
    doubted = (B != 0) & now.open
    for j in np.flatnonzero(
        doubted.any(axis=1) & rivals.any(axis=1) & (rivals.sum(axis=1) <= MOST_OPEN)
    ):
        both = np.append(np.flatnonzero(rivals[j]), j)
        W = -B[both]
        W[np.arange(len(both)), both] += 1
        Psi, others = W @ shifts.covariance @ W.T, both[:-1]
        changes = known.changes[known.hit[:, doubted[j]].any(axis=1)]
        readers = changes[:, others] @ positive_inverse(Psi[:-1, :-1])
        carried = np.abs(readers @ np.c_[Psi[:-1, -1], A[others] @ A[j]]).max(axis=1)
        errors = np.sqrt(np.vecdot(readers, changes[:, others]).clip(0) * Psi[-1, -1] / shifts.rows)
        cleared[j, others] = (carried + SURE_SIGN * errors < LITTLE * np.abs(changes[:, j])).all()
    return cleared


def _by_targets(network: Network, solution: NetworkSolution) -> tuple[Bools, Floats]:
    """Each set of targets, and how surely its contexts together move each feature."""
    shifts = network.direct
    telling = np.abs(shifts.z_scores) > CHANGED
    if solution.fit is not None:
        # A clamp at its target's mean shows its effects only through a quadratic, with two roots.
        telling |= ~solution.fit.data.clamped
    used = np.flatnonzero((telling & shifts.hit).any(axis=1))
    _, first, aims = np.unique(shifts.aims[used], return_index=True, return_inverse=True)
    shares = sparse.csr_array(
        (shifts.like_effects(1 / shifts.by_chance[used]), (aims, used)), (len(first), len(telling))
    )
    variances = shares.power(2) @ (
        shifts.variance + shifts.like_effects(network.misfit**2) * ~shifts.hit
    )
    variances += np.outer(shares.sum(axis=1) ** 2, shifts.variance[shifts.control])
    return shifts.hit[used[first]], shares @ shifts.estimate / np.sqrt(variances)
