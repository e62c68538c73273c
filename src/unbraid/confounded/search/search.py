"""The search among local minima for the best graph and number of confounders."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.base.progress import tracked
from unbraid.confounded.likelihood.objective import Parameters, evaluate
from unbraid.confounded.likelihood.optimum import ROUGH, NetworkFit, refine, unrestricted
from unbraid.confounded.likelihood.standardised import Standardised
from unbraid.confounded.search.descent import GAIN, descend
from unbraid.confounded.start.confounders import dominant_count, factored, most_confounders
from unbraid.numerics.closure import closes_cycle

# In `explore`, up to TYPICAL_SIZE features; with more, as many as take the same work.
DESCENTS = 100
TYPICAL_SIZE = 10
TURNS = 3  # in `settle`; data that the model fits need one or two
FEW_MORE = 5  # so many confounders too many are soon dropped, one at a time
FIRST_ROUNDS = 4  # enough to find most edges; with too few confounders they would never end
CLOSING = 50  # a step that promises less than one part in so many of a gap will not close it
SLACK = 30.0  # minima this close to the best in the criterion, about two edges, are explored too


def without_confounders(starts: Sequence[Floats], data: Standardised, cycles: bool) -> NetworkFit:
    """The graph that the interventions alone show, with `Psi` unrestricted.

    It comes first, since errors in a graph look like confounders.
    """
    fits = (descend(refine(unrestricted(B, data), B != 0, data), cycles) for B in starts)
    return min(fits, key=lambda fit: fit.criterion)


def with_confounders(fit: NetworkFit, count: int | None) -> NetworkFit:
    """The same graph with `count` confounders, or as many as clearly show."""
    return refine(factor_start(fit, count), fit.graph, fit.data)


def factor_start(fit: NetworkFit, count: int | None) -> Parameters:
    A, noise = factored(fit.imputed, count, fit.data.rows)
    return replace(fit.at, A=A, d=noise)


def first_minimum(free: NetworkFit, count: int | None, cycles: bool) -> NetworkFit:
    """From the graph that the interventions alone show, to a minimum with confounders."""
    start = with_confounders(free, count)
    shown, strong = start.at.A.shape[1], dominant_count(free.imputed, free.data.rows)
    if count is None and strong < shown - FEW_MORE and not free.data.hit.any(axis=0).all():
        # That graph lacks the edges which no intervention reaches, and each looks like a weak
        # confounder. So edges get a chance to explain all but the strong ones.
        sparing = descend(with_confounders(free, strong), cycles, rounds=FIRST_ROUNDS)
        start = min(start, sparing, key=lambda fit: fit.criterion)
    return settle(start, count is None, cycles)


def settle(fit: NetworkFit, recount: bool, cycles: bool) -> NetworkFit:
    """Descend, and if `recount`, choose the number of confounders in turn, until neither helps."""
    for _ in range(TURNS):
        counted = _recounted(fit) if recount else fit
        fit = descend(counted, cycles)
        if fit is counted or not recount:
            break
    return fit


def explore(starts: Sequence[NetworkFit], recount: bool, cycles: bool) -> NetworkFit:
    """Best-first search: descend from the next neighbour of the best minimum that has one left.

    `recount` lets the number of confounders change.
    """
    seen: set[tuple[bytes, int]] = set()
    untried: list[tuple[float, Iterator[NetworkFit]]] = []
    best = starts[0]

    def trials() -> Iterator[NetworkFit]:
        while untried and untried[0][0] < best.criterion + SLACK:
            if (start := next(untried[0][1], None)) is None:
                untried.pop(0)
            else:
                yield start

    budget = int(DESCENTS * min(TYPICAL_SIZE / best.data.real.sum(), 1) ** 2)
    for _, start in zip(tracked(range(budget), "Searching"), chain(starts, trials()), strict=False):
        fit = descend(start, cycles)
        key = fit.graph.tobytes(), fit.at.A.shape[1]
        if key not in seen:
            seen.add(key)
            untried.append((fit.criterion, _neighbours(fit, recount, cycles)))
            untried.sort(key=lambda pair: pair[0])
        best = min(best, fit, key=lambda found: found.criterion)
    return best


def _recounted(fit: NetworkFit) -> NetworkFit:
    for step in (1, -1):
        before = fit
        while (start := _stepped(fit, step)) and (trial := _better(start, fit)):
            fit = trial
        if fit is not before:
            break
    return fit


def _better(start: Parameters, fit: NetworkFit) -> NetworkFit | None:
    """The optimum from `start`, if it beats `fit`. One that stays far behind is not finished."""
    trial, gap = NetworkFit(fit.data, start, fit.graph, evaluate(start, fit.data)), np.inf
    while 0 < (left := trial.criterion - fit.criterion) < gap / 2:
        trial, gap = (
            refine(trial.at, fit.graph, fit.data, (max(left / CLOSING, ROUGH[0]), ROUGH[1])),
            left,
        )
    if trial.criterion >= fit.criterion - GAIN:
        return None
    return refine(trial.at, fit.graph, fit.data)


def _stepped(fit: NetworkFit, step: int) -> Parameters | None:
    count = fit.at.A.shape[1] + step
    possible = 0 <= count <= most_confounders(int(fit.data.real.sum()))
    return factor_start(fit, count) if possible else None


def _neighbours(fit: NetworkFit, recount: bool, cycles: bool) -> Iterator[NetworkFit]:
    """One confounder fewer or more, and each edge turned round that no intervention orients."""
    data = fit.data
    if recount:
        starts = filter(None, (_stepped(fit, step) for step in (-1, 1)))
        yield from (refine(start, fit.graph, data) for start in starts)
    loose = fit.graph & ~data.hit.any(axis=0)
    for effect, cause in np.argwhere(loose)[np.argsort(-np.abs(fit.at.B[loose]))]:
        graph = fit.graph.copy()
        graph[effect, cause] = False
        if cycles or not closes_cycle(graph.T, effect, cause):
            # With their parents shared, the two can trade places at no cost to the control's fit.
            graph[[effect, cause]] = graph[effect] | graph[cause]
            graph[cause, effect], graph[effect, effect] = True, False
            at = _turned(fit.at, effect, cause)
            yield refine(Parameters(at.B * graph, at.mu, at.A, at.d), graph, data)


def _turned(at: Parameters, effect: int, cause: int) -> Parameters:
    """Substitute the cause's equation into the effect's, then regress the cause on the effect."""
    weight, d = at.B[effect, cause], at.d.copy()
    d[effect] += weight**2 * at.d[cause]
    d[cause] *= at.d[effect] / d[effect]
    mix = np.eye(len(d))
    mix[effect, cause] = weight
    mix[cause] -= weight * at.d[cause] / d[effect] * mix[effect]
    return Parameters(np.eye(len(d)) - mix @ at.W, mix @ at.mu, mix @ at.A, d)
