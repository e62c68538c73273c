"""Adding and dropping edges, to a local minimum of `NetworkFit.criterion`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.likelihood.optimum import (
    NetworkFit,
    as_table,
    edge_charges,
    free_entries,
    moved,
    refine,
)
from unbraid.numerics.closure import closes_cycle
from unbraid.numerics.stepwise import stepwise

NEW_EDGES = 600  # absent ones weighed jointly in one round: those with the largest scores
MAX_ROUNDS = 30
GAIN = 0.1  # a change in the criterion that the optimiser's tolerance cannot account for
# A round that changes this many edges, and gains less than this for each, only trades them for
# others that fit as well. On wide data that can go on for long.
SHUFFLE = (10, 3.0)
# A round that gains less than this share of what is still unexplained is on its way to no fit.
PROGRESS = 0.2


def descend(fit: NetworkFit, cycles: bool, rounds: int = MAX_ROUNDS) -> NetworkFit:
    """Add and drop edges until that no longer helps."""
    real = fit.data.real
    among = np.outer(real, real) & ~np.eye(len(real), dtype=bool)
    # With no intervention at all, any graph would be a guess.
    for _ in range(rounds if fit.data.groups else 0):
        trials = (_refit(fit, *proposal) for proposal in _proposals(fit, cycles, among))
        better = next((t for t in trials if t.criterion < fit.criterion - GAIN), None)
        if better is None:
            break
        changes, gain = np.sum(better.graph != fit.graph), fit.criterion - better.criterion
        fit = better
        if changes >= SHUFFLE[0] and gain < SHUFFLE[1] * changes:
            break
        if not fit.at.restricted and gain < PROGRESS * fit.unexplained:
            break
    return fit


def _proposals(fit: NetworkFit, cycles: bool, among: Bools) -> Iterator[tuple[Bools, Floats]]:
    """Graphs, each with a step in the table, from stepwise selection on the likelihood's quadratic
    approximation: first all of its changes, then ever fewer, in case it does not reach that far.
    """
    data, size, score = fit.data, fit.data.size, fit.score()
    if not (pool := _candidates(fit, score, among)).any():
        return
    entries, (effect, cause) = free_entries(pool, fit.at), np.nonzero(pool)
    nuisance = len(entries) - len(effect)
    now = np.concatenate([fit.at.B[pool], np.zeros(nuisance)])
    curvature = data.rows * fit.information.matrix(entries)

    def graph_of(chosen: Bools) -> Bools:
        graph = np.zeros_like(pool)
        graph[effect, cause] = chosen[: len(effect)]
        return graph

    def allowed(index: int, chosen: Bools) -> bool:
        return cycles or not closes_cycle(graph_of(chosen).T, cause[index], effect[index])

    chosen = np.concatenate([fit.graph[pool], np.ones(nuisance, dtype=bool)])
    pull = curvature @ now - data.rows * score.flat[entries]
    path = list(stepwise(curvature, pull, chosen, edge_charges(data)[cause], allowed))
    while path:
        chosen, weights = path[-1]
        yield graph_of(chosen), as_table(weights - now, entries, size)
        path = path[: max(len(path) // 4, min(len(path) - 1, 1))]


def _candidates(fit: NetworkFit, score: Floats, among: Bools) -> Bools:
    promise = (score**2 / fit.information.diagonal())[:, : len(among)]
    absent: Ints = np.flatnonzero(among & ~fit.graph)
    pool = fit.graph.copy()
    pool.flat[absent[np.argsort(-promise.flat[absent], kind="stable")[:NEW_EDGES]]] = True
    return pool


def _refit(fit: NetworkFit, graph: Bools, step: Floats) -> NetworkFit:
    at = moved(fit.at, step, fit.information.absorbed(step))
    try:
        return refine(replace(at, B=at.B * graph), graph, fit.data)
    except np.linalg.LinAlgError:  # the step went too far
        return fit
