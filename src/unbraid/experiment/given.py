"""Moments that the user supplies, checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from unbraid import limits
from unbraid.arrays import Floats
from unbraid.errors import InputError, listing
from unbraid.experiment.matching import positions
from unbraid.experiment.moments import Moments
from unbraid.experiment.selection import require_distinct
from unbraid.sources.names import text, unnamed_features

# Asymmetry or negative eigenvalues, in correlations, that rounding or printing can explain.
SLACK = 1e-4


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
    by_label = {text(label): value for label, value in given.items()}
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


def symmetric(stack: Floats, labels: tuple[str, ...], what: str) -> Floats:
    """The matrices made exactly symmetric, if they could be covariances or their inverses."""
    for label, matrix in zip(labels, stack, strict=True):
        scale = np.sqrt(np.abs(np.diag(matrix)))
        scale = np.where(scale > SLACK**3 * scale.max(), scale, scale.max() or 1.0)
        unit = matrix / np.outer(scale, scale)
        if np.abs(unit - unit.T).max() > SLACK:
            raise InputError(f"The {what} of {label!r} is not symmetric.")
        try:
            np.linalg.cholesky((unit + unit.T) / 2 + SLACK * np.eye(len(unit)))
        except np.linalg.LinAlgError:
            raise InputError(f"The {what} of {label!r} is not positive semidefinite.") from None
    return (stack + stack.mT) / 2


def moments_of(covariances: Floats, counts: Floats | None, means: Floats | None) -> Moments:
    if counts is not None and (counts < 1).any():
        raise InputError("Each of `counts` must be at least 1. Leave it out for exact moments.")
    return Moments(
        counts=np.full(len(covariances), np.inf) if counts is None else counts,
        means=np.zeros(covariances.shape[:2]) if means is None else means,
        variances=np.einsum("kii->ki", covariances),
        pooled=np.average(covariances, axis=0, weights=counts),
        covariances=covariances,
    )


def inverses(precisions: Mapping[Any, Any]) -> dict[str, pd.DataFrame]:
    """Covariances from precisions. With fewer latents than features these are pseudo-inverses."""
    labels, features = labels_and_features(precisions)
    stack = symmetric(stacked(precisions, "precisions", labels, features, 2), labels, "precision")
    return {
        label: pd.DataFrame(_inverse(matrix), index=features, columns=features)
        for label, matrix in zip(labels, stack, strict=True)
    }


def _inverse(matrix: Floats) -> Floats:
    # Rank is judged on a unit diagonal, so that it does not depend on the features' units.
    scale = np.sqrt(np.diag(matrix).clip(0))
    scale = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    kept = values > len(values) * np.finfo(float).eps * values[-1]
    if kept.all():
        root = vectors / np.sqrt(values) / scale[:, None]
    else:
        root = np.linalg.pinv(scale[:, None] * vectors[:, kept] * np.sqrt(values[kept])).T
    return root @ root.T
