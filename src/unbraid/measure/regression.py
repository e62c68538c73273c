"""The joint regression of the features on contexts and covariates, and what it can tell apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import chdtrc

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.omission import Omission
from unbraid.measure.terms import Csr, GroupSums, Layout, Patterns, present
from unbraid.rows.design import Design

COLLINEAR = 1e-10  # share of a covariate's sum of squares below which what is left is rounding
TANGLED = 1e-4  # of a contrast along such a direction, in standard deviations of the covariates
RIDGE = 1e-9  # guides that always come together then get huge errors, and no failure
INSEPARABLE = 1e5  # times the variance that a guide would have alone
UNBALANCED = 0.01
LEAST_DEGREES = 0.5  # of freedom between replicates; they are fractional if covariates take some


@dataclass(frozen=True, eq=False)
class Regression:
    """Coefficients are (K + Q, p): contexts, then covariates. Rows weigh by their depth.

    The contexts are eliminated first, which for one context a row is a division.
    """

    layout: Layout
    patterns: Patterns
    blocked: bool = False  # whether each replicate's own shift is among the covariates

    @cached_property
    def covariates(self) -> Csr:
        every = self.patterns.terms.covariates
        return (
            every
            if self.blocked or not self.layout.n_replicates
            else every[:, : self.layout.n_covariates]
        )

    @cached_property
    def matrix(self) -> Csr:
        return sparse.hstack([self.patterns.terms.members, self.covariates], format="csr")

    @property
    def weights(self) -> Floats:
        return self.patterns.totals[:, 1]

    @cached_property
    def totals(self) -> Floats:
        """(K, 3) each context's rows, depth and sum of squared depths."""
        return self.patterns.terms.members.T @ self.patterns.totals

    @property
    def factors(self) -> list[slice]:
        """The coefficients of each categorical covariate."""
        bounds = (self.layout.n_contexts + np.cumsum([0, *self.layout.levels])).tolist()
        stop = self.numeric.stop
        replicates = [slice(stop, stop + self.layout.n_replicates)] * self.blocked
        return [*map(slice, bounds[:-1], bounds[1:]), *replicates]

    @property
    def common(self) -> slice:
        """The coefficients of which every row has exactly one."""
        baseline = self.layout.baseline
        return slice(self.layout.n_contexts) if baseline is None else slice(baseline, baseline + 1)

    def overall(self, sums: Floats) -> Floats:
        """(p,) the sum over all rows, from `matrix.T @ values`."""
        return sums[self.common].sum(axis=0)

    @property
    def numeric(self) -> slice:
        stop = self.layout.n_contexts + self.layout.n_covariates
        return slice(stop - self.layout.n_numeric, stop)

    @cached_property
    def gram(self) -> Csr:
        return sparse.csr_array(self.matrix.T @ (self.matrix * self.weights[:, None]))

    @cached_property
    def _guide_inverse(self) -> Floats:
        size = self.layout.n_contexts
        gram = self.gram[:size, :size].toarray()
        gram[np.diag_indices(size)] += RIDGE * np.maximum(gram.diagonal(), RIDGE)
        return linalg.inv(gram, overwrite_a=True, check_finite=False)

    def solve_contexts(self, sums: Floats) -> Floats:
        """Least squares on the contexts alone, from their (K, p) sums."""
        if self.layout.baseline is not None:
            return self._guide_inverse @ sums
        return sums / np.where(self.totals[:, 1:2] > 0, self.totals[:, 1:2], np.inf)

    @cached_property
    def _typical(self) -> Floats:
        """(K, Q) the covariates that go with each context."""
        size = self.layout.n_contexts
        if not self.covariates.shape[1]:
            return np.zeros((size, 0))
        return self.solve_contexts(self.gram[:size, size:].toarray())

    @cached_property
    def _scatter(self) -> Floats:
        """(Q, Q) of the covariates within contexts."""
        size = self.layout.n_contexts
        return self.gram[size:, size:].toarray() - self.gram[size:, :size] @ self._typical

    @cached_property
    def _directions(self) -> tuple[Floats, Floats]:
        """A root of the scatter's inverse, and the directions in which it has none."""
        if not self.covariates.shape[1]:
            return np.zeros((0, 0)), np.zeros((0, 0))
        squares = self.gram.diagonal()[self.layout.n_contexts :]
        scale = np.sqrt(np.where(squares > 0, squares, 1.0))[:, None]
        values, vectors = np.linalg.eigh(self._scatter / scale / scale.T)
        free = values > (COLLINEAR if self.layout.baseline is None else 100 * RIDGE)
        vectors /= scale
        stuck = vectors[:, ~free] * np.sqrt(self.weights.sum())
        return vectors[:, free] / np.sqrt(values[free]), stuck

    def stacked(self, by_context: GroupSums, by_covariate: GroupSums) -> Floats:
        """`matrix.T @ values`, from the sums of a pass."""
        sums, used = by_context.dense(), self.covariates.shape[1]
        if not used:
            return sums
        return np.vstack([sums, by_covariate.dense()[:used]])

    def solve(self, sums: Floats) -> Floats:
        """Least squares, from `matrix.T @ values`."""
        size, root = self.layout.n_contexts, self._directions[0]
        slopes = root @ (root.T @ (sums[size:] - self._typical.T @ sums[:size]))
        contexts = self.solve_contexts(sums[:size])
        return np.vstack([contexts - self._typical @ slopes, slopes]) if len(slopes) else contexts

    def means(self, coefficients: Floats) -> Floats:
        """(K, p) of rows that are in one context alone."""
        own, baseline = coefficients[: self.layout.n_contexts], self.layout.baseline
        if baseline is None:
            return own
        return own + np.outer(np.arange(len(own)) != baseline, own[baseline])

    def centre(self, coefficients: Floats, logs: bool) -> None:
        """Make each categorical covariate do nothing on average, leaving the fit as it is."""
        for factor in self.factors:
            shares = self.gram.diagonal()[factor] / self.weights.sum()
            shifts = np.exp(coefficients[factor]) if logs else coefficients[factor]
            mean = np.log(shares @ shifts) if logs else shares @ shifts
            coefficients[factor] -= mean
            coefficients[self.common] += mean

    def telling_rows(self, factor: slice) -> Floats:
        """For each level, how many rows would alone give its centred shift as well as the joint
        fit does. Rows of a context that lies in one level tell nothing."""
        size, rows = self.layout.n_contexts, self.gram.diagonal()[factor]
        root = self._directions[0][factor.start - size : factor.stop - size]
        variance = np.square(root - rows @ root / rows.sum()).sum(axis=1)
        return rows / np.maximum(rows * variance, 1)

    @property
    def spent(self) -> float:
        """The share of the rows' freedom that goes on covariates, and on guides that overlap."""
        guides = 0 if self.layout.baseline is None else self.layout.n_contexts
        return float((self._directions[0].shape[1] + guides) / self.patterns.totals[:, 0].sum())

    def leverage(self, control: int) -> Floats:
        """(K,) what covariates and other guides add to 1 / depth in the variance of a mean."""
        extra = np.square(self._from(control) @ self._directions[0]).sum(axis=1)
        if self.layout.baseline is None:
            return extra
        inverse, guides = self._guide_inverse, np.arange(len(extra)) != self.layout.baseline
        alone = 1 / np.maximum(self.totals[:, 1], RIDGE)
        # What the guides' errors have in common is the control's part: the median is its gauge.
        some = np.flatnonzero(guides)[:: 1 + len(extra) // 100]
        shared = np.median(
            inverse[np.ix_(some, some)][~np.eye(len(some), dtype=bool)].tolist() or 0
        )
        shared = max(float(shared), alone[self.layout.baseline])
        return extra + np.maximum(np.where(guides, inverse.diagonal() - shared, shared) - alone, 0)

    def is_balanced(self, control: int) -> bool:
        """Whether every context has the control's covariates, as nearly as random rows would."""
        root, depth = self._directions[0], np.maximum(self.totals[:, 1], RIDGE)
        if not root.size:
            return True
        distance = np.square(self._from(control) @ root).sum(axis=1) * self.weights.sum()
        p_values = chdtrc(root.shape[1], distance / (1 / depth + 1 / depth[control]))
        return bool(p_values.min() * len(p_values) > UNBALANCED)

    def _from(self, control: int) -> Floats:
        typical = self.means(self._typical)
        return typical - typical[control]

    def tangled(self, control: int) -> tuple[Bools, Bools]:
        """The contexts (K,) that cannot be told from covariates, and those covariates (Q,)."""
        stuck = self._directions[1]
        along = self._from(control) @ stuck
        blamed = np.sqrt(np.abs(np.vecdot(stuck @ (along.T @ along), stuck)))
        return np.linalg.norm(along, axis=1) > TANGLED, blamed > TANGLED * blamed.max(initial=0)

    @cached_property
    def units(self) -> tuple[Ints, Csr]:
        """The keys of the units that have rows, and their (N, U) membership."""
        return present(self.patterns.terms.units)

    def unit_contexts(self, control: int) -> Ints:
        keys, size = self.units[0], self.layout.n_replicates
        return keys // size if size else np.full(len(keys), control)

    def unit_degrees(self, control: int) -> float:
        """Of freedom between the units of a context, less what covariates take of it."""
        members, owners = self.units[1], self.unit_contexts(control)
        depth = np.maximum(members.T @ self.weights, np.finfo(float).tiny)
        degrees = float(np.sum(1 - depth / np.maximum(self.totals[owners, 1], depth)))
        root = self._directions[0]
        if not (root.size and self.layout.n_replicates):
            return degrees
        used = slice(None) if self.layout.baseline is None else owners == self.layout.baseline
        sums = (members.T @ (self.covariates * self.weights[:, None])).tocsr()[used]
        between = (sums.T @ (sums / depth[used, None])).toarray()
        contexts = np.unique(owners[used])
        whole = self.gram[contexts][:, self.layout.n_contexts :].toarray()
        between -= whole.T @ (whole / np.maximum(self.totals[contexts, 1:2], RIDGE))
        return degrees - float(np.vdot(root, between @ root))


def regression_of(
    design: Design, patterns: Patterns, control: int
) -> tuple[Regression, list[Omission]]:
    """Replicates that hold several contexts, such as donors, get shifts of their own."""
    plain = Regression(Layout.of(design), patterns)
    _refuse_tangled(design, plain, control)
    omissions = _inseparable_guides(design, plain, control)
    if not design.replicates:
        return plain, omissions
    blocked = Regression(plain.layout, patterns, blocked=True)
    if not blocked.tangled(control)[0].any() and blocked.unit_degrees(control) > LEAST_DEGREES:
        return blocked, omissions
    if plain.unit_degrees(control) < LEAST_DEGREES:
        raise InputError(
            "`replicate` leaves nothing to measure the variance between replicates on: no context "
            "has two, or covariates account for them. Check the column, or leave it out."
        )
    return plain, omissions


def _refuse_tangled(design: Design, regression: Regression, control: int) -> None:
    contexts, columns = regression.tangled(control)
    if not contexts.any():
        return
    names = [c.name for c in (*design.categorical, *design.numeric) for _ in c.levels or [None]]
    blamed = dict.fromkeys(names[j] for j in np.flatnonzero(columns))
    raise InputError(
        f"The covariate {listing(blamed)} cannot be told apart from the contexts "
        f"{listing(design.labels[k] for k in np.flatnonzero(contexts))}: they are confounded, so "
        "removing it would remove their effects. Leave it out of `covariates`, or those contexts "
        "out with `exclude`."
    )


def _inseparable_guides(design: Design, regression: Regression, control: int) -> list[Omission]:
    if not design.pooled:
        return []
    lost = regression.leverage(control) * regression.totals[:, 1] > INSEPARABLE
    if lost[control]:
        raise InputError(
            "Every row has the same number of targeting guides, so none can be compared with its "
            "absence. Name the non-targeting guides with `control`."
        )
    names = tuple(design.labels[k] for k in np.flatnonzero(lost))
    message = (
        f"The effects of {counted(len(names), 'guide')} cannot be told apart, as they come only "
        f"together: {listing(names)}. Give each such set one column."
    )
    return [Omission(message, names)] * bool(names)
