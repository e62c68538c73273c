"""Moments that the user supplies, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from unbraid import limits
from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError, listing
from unbraid.base.names import text, unnamed_features
from unbraid.measure.matching import positions
from unbraid.measure.shifts import shift_p_values
from unbraid.measure.units import BetweenUnits
from unbraid.numerics.contrasts import Contrasts, of_means
from unbraid.numerics.moments import EXACT_ROWS
from unbraid.rows.selection import require_distinct

# Asymmetry or negative eigenvalues, in correlations, that rounding or printing can explain.
SLACK = 1e-4
# Rounding scatters zero eigenvalues to both sides, so the negative ones measure it.
SCATTER = 10.0
DOUBLE = float(np.finfo(float).eps)
HARMLESS = 1e-12  # a negative eigenvalue that the fits already take for zero


@dataclass(frozen=True, eq=False)
class GivenMoments:
    counts: Floats
    means: Floats
    stack: Floats  # (K, p, p)

    @property
    def counting_variance(self) -> Floats:
        return np.zeros(self.means.shape[1])

    @property
    def variances(self) -> Floats:
        return np.einsum("kii->ki", self.stack)

    @cached_property
    def pooled(self) -> Floats:
        weights = None if np.isinf(self.counts).all() else self.counts
        return np.average(self.stack, axis=0, weights=weights)

    def covariances(self, basis: Floats | None, contexts: Ints) -> Floats:
        return self.stack[contexts] if basis is None else basis.T @ self.stack[contexts] @ basis

    def contrasts(self, control: int) -> Contrasts:
        variance = self.variances / np.maximum(self.counts - 1, 1)[:, None]
        return of_means(self.means, variance, control)

    def shift_p_values(self, contrasts: Contrasts) -> Floats:
        rows, units = (
            min(float(self.counts.sum()), EXACT_ROWS),
            BetweenUnits.none(*self.means.shape),
        )
        return shift_p_values(contrasts, self.pooled, rows, 1 / self.counts, units)

    def subset(self, kept: Ints) -> "GivenMoments":
        return GivenMoments(self.counts[kept], self.means[kept], self.stack[kept])

    def of_features(self, at: Ints) -> "GivenMoments":
        return GivenMoments(self.counts, self.means[:, at], self.stack[:, at[:, None], at])


def labels_and_features(matrices: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if not isinstance(matrices, Mapping) or not matrices:
        raise InputError("Give the matrices as a mapping from each context's label to its matrix.")
    limits.check_contexts(len(matrices))
    labels = tuple(sorted(map(text, matrices)))
    if len(set(labels)) < len(labels):
        raise InputError(f"The labels {listing(labels)} are not all different.")
    frames = [m for m in matrices.values() if isinstance(m, pd.DataFrame)]
    shape = np.shape(next(iter(matrices.values())))
    if len(shape) != 2 or not shape[0]:
        raise InputError(f"Each matrix must be square, but the first has shape {shape}.")
    features = tuple(map(text, frames[0].columns)) if frames else unnamed_features(shape[0])
    require_distinct(features, "the matrices")
    limits.check_features(len(features))
    return labels, features


def stacked(
    given: Mapping[Any, Any],
    what: str,
    labels: tuple[str, ...],
    features: tuple[str, ...],
    axes: int,
) -> Floats:
    """An array of `axes` feature axes for each label. Labelled ones are aligned by name."""
    by_label = _by_label(given, what, labels)
    if absent := [label for label in labels if label not in by_label]:
        raise InputError(f"`{what}` has nothing for {listing(absent)}. Give it for every context.")
    shape, arrays = (len(features),) * axes, []
    for label in labels:
        value, origin = by_label[label], f"`{what}` for {label!r}"
        try:
            array = np.asarray(value, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{origin} is not numeric: {error}.") from error
        if array.shape != shape:
            raise InputError(f"{origin} has shape {array.shape}; it must have shape {shape}.")
        if not np.isfinite(array).all():
            raise InputError(f"{origin} holds NaN or infinity.")
        names = value.axes[-1] if isinstance(value, pd.DataFrame | pd.Series) else None
        if names is not None and not isinstance(names, pd.RangeIndex):
            order = positions(features, tuple(map(text, names)), origin)
            array = array[np.ix_(*[order] * axes)]
        arrays.append(array)
    return np.array(arrays)


def _by_label(given: Any, what: str, labels: tuple[str, ...]) -> dict[str, Any]:
    if what == "counts" and isinstance(given, Real):
        return dict.fromkeys(labels, given)
    if isinstance(given, pd.DataFrame) and set(labels) <= set(map(text, given.index)):
        given = given.T
    if not isinstance(given, Mapping | pd.Series | pd.DataFrame):
        raise InputError(
            f"Give `{what}` as a mapping from each context's label to its value, "
            f"not as a {type(given).__name__}."
        )
    return {text(label): value for label, value in given.items()}


def symmetric(stack: Floats, labels: tuple[str, ...], what: str) -> Floats:
    """The matrices made exactly symmetric, if they could be covariances or their inverses."""
    for label, matrix in zip(labels, stack, strict=True):
        unit = _unit_diagonal(matrix)[0]
        if np.abs(unit - unit.T).max() > SLACK:
            raise InputError(f"The {what} of {label!r} is not symmetric.")
        if not _semidefinite((unit + unit.T) / 2, SLACK):
            raise InputError(f"The {what} of {label!r} is not positive semidefinite.")
    return (stack + stack.mT) / 2


def covariances_of(
    given: Mapping[Any, Any], labels: tuple[str, ...], features: tuple[str, ...]
) -> Floats:
    """Singular ones that were stored with few digits get back the rank that rounding hid."""
    stack = symmetric(stacked(given, "covariances", labels, features, 2), labels, "covariance")
    epsilon = _epsilon(given)
    for matrix in stack:
        unit, scale = _unit_diagonal(matrix)
        if not _semidefinite(unit, HARMLESS if epsilon == DOUBLE else -epsilon * len(unit)):
            values, vectors = _beyond_rounding(unit, epsilon)
            root = scale[:, None] * vectors * np.sqrt(values)
            matrix[:] = root @ root.T
    return stack


def moments_of(covariances: Floats, counts: Floats | None, means: Floats | None) -> GivenMoments:
    if counts is not None and (counts < 1).any():
        raise InputError("Each of `counts` must be at least 1. Leave it out for exact moments.")
    return GivenMoments(
        np.full(len(covariances), np.inf) if counts is None else counts,
        np.zeros(covariances.shape[:2]) if means is None else means,
        covariances,
    )


def inverses(precisions: Mapping[Any, Any]) -> dict[str, pd.DataFrame]:
    """Covariances from precisions. With fewer latents than features these are pseudo-inverses."""
    labels, features = labels_and_features(precisions)
    stack = symmetric(stacked(precisions, "precisions", labels, features, 2), labels, "precision")
    epsilon = _epsilon(precisions)
    return {
        label: pd.DataFrame(_inverse(matrix, epsilon), index=features, columns=features)
        for label, matrix in zip(labels, stack, strict=True)
    }


def _inverse(matrix: Floats, epsilon: float) -> Floats:
    unit, scale = _unit_diagonal(matrix, least=0.0)
    values, vectors = _beyond_rounding(unit, epsilon)
    if len(values) == len(unit):
        root: Floats = vectors / np.sqrt(values) / scale[:, None]
    else:
        root = np.asarray(np.linalg.pinv(scale[:, None] * vectors * np.sqrt(values)).T, float)
    return root @ root.T


def _unit_diagonal(matrix: Floats, least: float = SLACK**3) -> tuple[Floats, Floats]:
    """And the scale taken out. Judged so, a matrix does not depend on the features' units."""
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.where(scale > least * scale.max(), scale, scale.max() or 1.0)
    return matrix / np.outer(scale, scale), scale


def _semidefinite(matrix: Floats, slack: float) -> bool:
    try:
        np.linalg.cholesky(matrix + slack * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return True


def _epsilon(matrices: Mapping[Any, Any]) -> float:
    single = any(np.asarray(matrix).dtype == np.float32 for matrix in matrices.values())
    return float(np.finfo(np.float32).eps) if single else DOUBLE


def _beyond_rounding(unit: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """The eigenvalues that rounding cannot explain, and their vectors."""
    values, vectors = np.linalg.eigh(unit)
    rounding = max(len(values) * DOUBLE, epsilon) * values[-1]
    kept = values > max(rounding, min(-SCATTER * values[0], SLACK))
    return values[kept], vectors[:, kept]
