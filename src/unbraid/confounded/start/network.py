"""The network that the mean effects show, and the errors of its equations."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, stdtr

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.detect.shifts import Shifts
from unbraid.confounded.start.confounders import Confounding
from unbraid.confounded.start.drift import Drift
from unbraid.confounded.start.equations import Equations, standard_errors, through

EDGE_LEVEL = 0.01  # the false discovery rate of edges, and of the moves that serve as instruments
MISFIT_DEGREES = 6.0  # misfit has heavy tails: those of Student's t with so many degrees
FEATURES_A_MOVE = 5  # for each confounder; with fewer, a few edges could mimic any move
UNEQUAL = 1.25  # of what the edges pass on: a guide that falls short by all of it merely failed
KNOCKOUT_DOUBT = 0.5  # relative error in how far a knockout moved its gene's activity


@dataclass(frozen=True, kw_only=True)
class Network:
    """In the units of `Shifts`. Square arrays are laid out as `B`."""

    direct: Shifts  # without what the confounders carry, and as the equations take them
    knocked: Bools  # (n,) targets whose own move is assumed, not measured
    driven: Bools  # (K,) contexts whose seeming move of a confounder is an effect of a target
    moves: Floats  # (K, n) the plain ones among the causes' effects, and 0 elsewhere
    residuals: Confounding
    drift: Drift
    reach: Floats  # (n, m) the total effects of what `drift` moves
    levels: Floats  # (K,) by how much all of a context's effects were off
    equations: Equations
    B: Floats  # that of `equations`, less the edges that would close a cycle if none may
    recurring: Bools  # the edges that the round before had too
    misfit: float  # the standard deviation by which an effect strays from its equation
    bend: float  # the same, as a share of the effects that edges pass on
    unsteadiness: Floats  # (n,) the variance by which one feature's effects stray besides

    @classmethod
    def empty(cls, shifts: Shifts, bend: float) -> "Network":
        equations, residuals = Equations.empty(shifts), Confounding.independent(shifts.spread)
        return cls(
            direct=shifts,
            knocked=np.zeros(shifts.size, dtype=bool),
            driven=np.zeros(len(shifts.hit), dtype=bool),
            moves=np.zeros_like(shifts.estimate),
            residuals=residuals,
            drift=Drift.none(len(shifts.hit)),
            reach=residuals.A,
            levels=np.zeros(len(shifts.hit), shifts.estimate.dtype),
            equations=equations,
            B=equations.B,
            recurring=equations.B != 0,
            misfit=0.0,
            bend=bend,
            unsteadiness=np.zeros(shifts.size),
        )

    @property
    def pairs(self) -> int:
        """How many edges could be found."""
        return len(self.direct.causes) * (self.direct.size - 1)

    @property
    def is_exact(self) -> bool:
        """Whether the edges alone explain the means, as well as those are known."""
        if self.drift.moved.any() or self.off_target().any():
            return False
        return bool(self.misfit**2 < np.median(self.direct.by_chance))

    @property
    def has_few_features(self) -> bool:
        """Whether a context's moves of confounders and its edges can stand in for each other."""
        return self.direct.size < FEATURES_A_MOVE * self.residuals.A.shape[1]

    def carried(self) -> Floats:
        """(K, n) the part of the effects that the confounders carry, or that is a wrong level."""
        carried = self._product(self.drift.means, self.reach)
        carried += self.levels[:, None]
        return carried

    def left(self) -> Floats:
        """(K, n) what the equations leave of the effects."""
        effects, found = self.direct.estimate, self.equations
        return effects - through(effects, found.B) - found.off_target - found.baseline

    def off_target(self) -> Bools:
        """(K, n) the effects that one context surely has and its siblings lack. A guide that is
        only stronger or weaker than they are along an edge is not off target."""
        found, variances = self.equations.off_target, self.direct.total_variance + self.misfit**2
        sure = found**2 > charge_for(1, found.size) * variances
        return sure & (np.abs(found) > UNEQUAL * np.abs(through(self.moves, self.equations.B)))

    def noise(self) -> Floats:
        """(K, n) the variances of `left` by sampling, if the confounders' means were known."""
        shifts = self.direct
        own = shifts.variance * shifts.like_effects(self.residuals.noise / shifts.spread)
        return own + through(shifts.counted * ~shifts.hit, self.equations.B**2)

    def sampling(self) -> Floats:
        """The same, with the errors of those means and of the loadings."""
        drift, residuals, count = self.drift, self.residuals, self.residuals.A.shape[1]
        by_context = np.hstack([drift.variances[:, :count], drift.means[:, :count] ** 2])
        by_feature = np.hstack([residuals.A**2, residuals.doubt])
        return self.noise() + self._product(by_context, by_feature)

    def doubt(self) -> Floats:
        """(K, n) the variances that misfit adds. A context on a cause defines that cause's weight,
        so only other contexts can show that it bends."""
        shares = self.direct.like_effects(self.bend**2 + KNOCKOUT_DOUBT**2 * self.knocked)
        squares = self.direct.like_effects(self.equations.B) ** 2
        passed = through(np.where(self.direct.hit, 0, self.moves) ** 2 * shares, squares)
        passed += self.direct.like_effects(self.misfit**2 + self.unsteadiness)
        return passed

    def weights(self) -> Floats:
        return ~self.direct.hit / (self.sampling() + self.doubt())

    def p_values(self, heads: Ints, tails: Ints) -> Floats:
        """Of these edges. The misfit was sized by the bulk of the residuals, so this allows for
        what a typical context has beyond it, and for heavier tails the more of the error it is."""
        squares = np.mean(self.left() ** 2 * self.weights(), axis=1)
        excess, misfit = max(float(np.median(squares)), 1.0), self.misfit**2 + self.unsteadiness
        sampling = self.residuals.noise * np.median(self.direct.by_chance)
        shares = 1 - sampling / (sampling + misfit) / excess
        degrees = MISFIT_DEGREES / np.maximum(shares[heads] ** 2, np.finfo(float).eps)
        return 2 * stdtr(degrees, -np.sqrt(self.equations.scores[heads, tails] / excess))

    def errors(self) -> Floats:
        """Of the edges' weights, which also answer for the bend and the noise of a cause's move."""
        shifts, variances = self.direct, self.sampling() + self.doubt()
        weights = ~shifts.hit / variances
        own = (self.moves**2 * self.bend**2 + shifts.counted * ~self.knocked) * shifts.hit
        variances += through(own, self.equations.B**2)
        return standard_errors(self.equations, self.moves, weights, variances)

    def _product(self, by_context: Floats, by_feature: Floats) -> Floats:
        return (self.direct.like_effects(by_feature) @ self.direct.like_effects(by_context).T).T


def charge_for(found: int, tests: int) -> float:
    """The squared z-score at which Benjamini and Hochberg stop, with so many `found`."""
    return float(chdtri(1, EDGE_LEVEL * min(max(found, 1) / max(tests, 1), 1)))
