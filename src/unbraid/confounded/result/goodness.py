"""How far each context is from the model, and from the control, whatever the rows' tails."""

from dataclasses import dataclass
from functools import partial
from itertools import starmap

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.likelihood.optimum import NetworkFit
from unbraid.confounded.start.equations import through
from unbraid.confounded.start.network import Network
from unbraid.numerics.fdr import q_values
from unbraid.numerics.fourth import Summarize, form_sums
from unbraid.numerics.misfit import CLOSE, REJECTION_LEVEL, Departure


@dataclass(frozen=True)
class NetworkGoodness:
    """Of the features other than each context's targets."""

    left: Departure  # from the model
    change: Departure  # from the control
    bend: float = 0.0  # the relative error of the weights

    @property
    def explained(self) -> Floats:
        """Edges are fitted to the very means that they explain. So their bend is taken off, and
        where the covariances are far off, those alone are judged."""
        shares = self.left.explained(self.change) * max(1 - self.bend**2, 0.0)
        left, change = (
            Departure(*(part[-1:] for part in vars(one).values()))
            for one in (self.left, self.change)
        )
        return np.where(self.left.distortion > CLOSE[1], left.explained(change), shares)

    @property
    def rejected(self) -> Bools:
        return q_values(self.left.p_values) < REJECTION_LEVEL

    @property
    def misfit(self) -> float:
        """The size by which a typical entry of the moments strays, in standard deviations."""
        return float(np.sqrt(np.mean(self.left.misfit**2)))

    @property
    def is_within_sampling(self) -> bool:
        """Whether that is less than an entry's sampling error."""
        return bool(
            np.mean(self.left.misfit**2 * self.left.degrees / self.left.noise, axis=1).max() < 1
        )

    def of(self, contexts: Bools) -> tuple[Floats, Floats, Floats]:
        """What a grade or a verdict on these contexts rests on."""
        return (
            self.left.p_values[contexts],
            self.explained[contexts],
            self.left.distortion[contexts],
        )

    def with_covariances(self, other: "NetworkGoodness") -> "NetworkGoodness":
        """This for the means, and `other` for the covariances."""

        def joined(means: Departure, moments: Departure) -> Departure:
            parts = zip(vars(means).values(), vars(moments).values(), strict=True)
            return Departure(*(np.array([first[0], second[1]]) for first, second in parts))

        return NetworkGoodness(
            joined(self.left, other.left), joined(self.change, other.change), self.bend
        )


def of_effects(network: Network) -> NetworkGoodness:
    """Of the means alone."""
    shifts, looped = network.direct, network.equations.B - network.B
    free, unit = (
        ~shifts.hit,
        np.median(shifts.variance / shifts.like_effects(shifts.spread), axis=1),
    )
    left = (network.left() + through(network.moves, looped)) ** 2 / network.sampling()
    change = (shifts.estimate + network.carried()) ** 2 / shifts.total_variance
    degrees = np.maximum(free.sum(axis=1), 1)[None]
    left, change = (np.sum(part, axis=1, where=free) * unit for part in (left, change))
    both = [Departure(part[None], unit * degrees, degrees) for part in (left, change)]
    return NetworkGoodness(both[0], both[1], network.bend)


def of_moments(fit: NetworkFit, summarize: Summarize | None) -> NetworkGoodness:
    """Of the means and the covariances."""
    data, root = fit.data, np.linalg.cholesky(fit.found.P)
    whiten, counts = root.T @ fit.at.W, data.counts
    # Once whitened, leaving out a residual or a feature is leaving out a direction.
    residuals = [np.linalg.qr(root[hit].T)[0] for hit in data.hit]
    features = [np.linalg.qr(whiten[:, hit])[0] for hit in data.hit]
    means = data.means @ whiten.T - fit.at.mu @ root
    each = zip(means, data.covariances, zip(residuals, features, strict=True), strict=True)
    found = np.array(list(starmap(partial(_departures, whiten, whiten.T @ whiten), each)))
    left, (trace, square), change = found[:, 0, :2].T, found[:, 0, 2:].T, found[:, 1, :2].T
    # Each statistic's mean under the model, and its degrees of freedom as a scaled chi-squared.
    width = np.maximum(data.size - data.hit.sum(axis=1), 1)
    noise = np.maximum([trace, (trace**2 + square) / 2], 1)
    degrees = np.array([width, width * (width + 1) / 2])
    if summarize is not None:
        forms = partial(_lengths, (whiten / data.scale).T, residuals)
        fourth = form_sums(summarize, forms, len(counts))[1][:, 0]
        tails = (fourth / counts - square) / 2 - noise[1]
        # A small context may have missed the rare rows, and they may all lie in one direction.
        tails = np.maximum(tails, max(data.shares @ tails, 0))
        degrees[1] = (noise[1] + tails) ** 2 / (noise[1] ** 2 / degrees[1] + tails**2)
        noise[1] += tails
    noise /= counts
    return NetworkGoodness(Departure(left, noise, degrees), Departure(change, noise, degrees))


def _departures(
    whiten: Floats, metric: Floats, mean: Floats, covariance: Floats, omitted: tuple[Floats, ...]
) -> Floats:
    """Outside each set of `omitted` orthonormal directions: the squared distances of the mean from
    0 and of the covariance from `I`, and the traces of the covariance and of its square.

    The covariance is still to be whitened. For its traces, one product with `whiten' whiten` does.
    """
    found, similar = [], metric @ covariance
    whole_trace, whole_square = similar.trace(), np.einsum("ij,ji->", similar, similar)
    for without in omitted:
        side = whiten @ (covariance @ (whiten.T @ without))
        corner = without.T @ side
        trace = whole_trace - corner.trace()
        square = whole_square - 2 * np.vdot(side, side) + np.sum(corner**2)
        spread = (square - 2 * trace + len(mean) - without.shape[1]) / 2
        found.append([mean @ mean - np.sum((mean @ without) ** 2), spread, trace, square])
    return np.maximum(found, 0)


def _lengths(basis: Floats, without: list[Floats], context: int, rows: Floats) -> Floats:
    own = rows @ basis
    return (np.vecdot(own, own) - np.sum((own @ without[context]) ** 2, axis=1))[:, None]
