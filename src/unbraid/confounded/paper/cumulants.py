"""Fourth cumulants: from rows, in whitened coordinates, and their rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unbraid import limits
from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.numerics.fourth import by_context, pairs, product_scatter, unpacked

FLAT = 1e-11  # a direction with less than this share of the top variance is clamped
EXACT_RANK = 1e-7  # an excess kurtosis below this is rounding error
# Heavy tails push sampling noise past the edges that it has for Gaussian rows.
NOISE_MARGINS = (1.35, 1.8)


@dataclass(frozen=True, eq=False)
class Whitened:
    """One context's cumulant, in the `r` coordinates `whiten @ x` whose covariance is `I`."""

    whiten: Floats  # (r, n)
    restore: Floats  # (n, r)
    unfolded: Floats  # (r (r + 1) / 2,) * 2: the cumulant as a map on symmetric matrices

    def tensor(self) -> Floats:
        return unpacked(self.unfolded, len(self.whiten))

    def contract(self, columns: Floats) -> Floats:
        """The cumulant times each of the columns (r, m) along three of its modes."""
        first, second, weight, place = pairs(len(columns))
        images = self.unfolded @ (weight[:, None] * columns[first] * columns[second])
        return np.einsum("abj,bj->aj", (images / weight[:, None])[place], columns)


def check_size(n_features: int, n_contexts: int) -> None:
    """Refuse an experiment whose cumulants will not fit. Call it before reading any rows."""
    if (size := 8 * n_contexts * n_features**4) > limits.MAX_TENSOR_BYTES:
        raise InputError(
            f"The tensor method needs a {n_features}^4 cumulant for each of {n_contexts} contexts, "
            f"{size / 1e9:,.2f} GB in all, and its limit is {limits.MAX_TENSOR_BYTES / 1e9:g} GB. "
            "Choose fewer features, or use the likelihood method, which forms no such array."
        )


def fourth_moment_sums(rows: Floats, contexts: Ints, *, n_contexts: int) -> tuple[Floats]:
    """A block function for `Experiment.summarize`: each context's packed sum of fourth powers."""
    width = len(pairs(rows.shape[1])[0])
    sums = np.zeros((n_contexts, width, width))
    for k, own in by_context(rows, contexts):
        sums[k] = product_scatter(own)
    return (sums,)


def fourth_cumulants(sums: Floats, counts: Floats, covariances: Floats) -> Floats:
    """`E[x_a x_b x_c x_d] - S_ab S_cd - S_ac S_bd - S_ad S_bc` by context, (K, n, n, n, n)."""
    n = covariances.shape[1]
    cumulants = np.empty((len(sums), n, n, n, n))
    for k, covariance in enumerate(covariances):
        product = np.multiply.outer(covariance, covariance)
        cumulants[k] = unpacked(sums[k] / counts[k], n) - product
        cumulants[k] -= product.transpose(0, 2, 1, 3) + product.transpose(0, 2, 3, 1)
    return cumulants


def whitened(cumulant: Floats, covariance: Floats, sd: Floats) -> Whitened:
    """Whiten one context. `whiten` and `restore` refer to the features divided by `sd`."""
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    kept = values > FLAT * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    first, second, weight, _ = pairs(len(roots))
    tensor = along_each_mode(cumulant, vectors / roots / sd[:, None])
    unfolded = tensor[first, second][:, first, second] * np.outer(weight, weight)
    return Whitened((vectors / roots).T, vectors * roots, unfolded)


def along_each_mode(tensor: Floats, basis: Floats) -> Floats:
    """The cumulant of `x @ basis`."""
    for _ in range(4):
        tensor = np.tensordot(tensor, basis, axes=(0, 0))
    return tensor


def cumulant_rank(contexts: Sequence[Whitened], counts: Floats) -> int:
    """The number of non-Gaussian confounders: the rank of the unfolded cumulant, control first.

    For Gaussian rows, its eigenvalues plus 2 follow twice the Marchenko-Pastur law. The rank
    counts those beyond each of that law's edges, in the median context.
    """
    if np.isinf(counts[0]):
        return int(np.sum(np.abs(np.linalg.eigvalsh(contexts[0].unfolded)) > EXACT_RANK))
    ranks = []
    for context, count in zip(contexts, counts, strict=True):
        values = np.linalg.eigvalsh(context.unfolded)
        # The half allows for the spread of the extreme eigenvalues of a small matrix.
        ratio = (np.sqrt(len(values)) + 0.5) / np.sqrt(count)
        low = NOISE_MARGINS[0] * (2 * max(1 - ratio, 0) ** 2 - 2)
        high = NOISE_MARGINS[1] * (2 * (1 + ratio) ** 2 - 2)
        ranks.append([np.sum(values < low), np.sum(values > high)])
    return int(np.median(ranks, axis=0).astype(int).sum())
