"""How often each edge and each grouping comes back when the fit is repeated on resampled rows."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from threadpoolctl import threadpool_limits

from unbraid.base.arrays import Bools
from unbraid.base.errors import InputError, counted
from unbraid.base.progress import tracked
from unbraid.experiment.experiment import Experiment
from unbraid.model.base import CONTROL, FITTED, SEVERAL_TARGETS, TOO_FEW_ROWS, Model
from unbraid.model.latent import LatentModel
from unbraid.sources.source import is_dask

Fitted = TypeVar("Fitted", bound=Model)
# From a model and a refit to the model's name for each of the refit's nodes that has one.
Matching = Callable[[Fitted, Fitted], dict[str, str]]

WORTH_PROCESSES = 5.0  # seconds of refits; starting workers and their imports takes about two
ORPHAN_SECONDS = 0.2  # how often a worker looks whether its parent is still there
SAME_LATENT = 0.7  # the correlation that pairs latents which no context hits: half their variance


@dataclass(frozen=True)
class _Agreement:
    """Whether one refit has each of the model's edges and groupings. NaN: it could not judge."""

    edges: pd.Series
    contexts: pd.Series
    refusal: str | None = None


def with_stability(
    model: Fitted,
    experiment: Experiment,
    refit: Callable[[Experiment], Fitted],
    match: Matching[Fitted],
    *,
    n: int,
    seed: int,
) -> Fitted:
    """`model`, with a `frequency` column in `edges` and in `contexts`, from `n` refits.

    Each refit sees a random half of every context's rows, and chooses its latents, order and
    edges afresh. The answer depends on `seed`, and not on where the refits run.
    """
    check_bootstrap(experiment, n)
    if n == 0:
        return model
    seeds = np.random.SeedSequence(seed).generate_state(n).tolist()
    job = partial(_refit_once, model, refit, match)
    results = list(tracked(_run(job, experiment, seeds), "Refitting", n))
    cautions = model.cautions
    if refusals := [result.refusal for result in results if result.refusal]:
        cautions += (
            f"{len(refusals)} of {counted(n, 'refit')} on half of the rows could not be made, and "
            f"count as finding nothing: {refusals[0]}",
        )
    return replace(
        model,
        edges=model.edges.assign(frequency=_mean([result.edges for result in results])),
        contexts=model.contexts.assign(frequency=_mean([result.contexts for result in results])),
        cautions=cautions,
    )


def check_bootstrap(experiment: Experiment, n: int) -> None:
    """Refuse a `bootstrap` that cannot be run. A fit may call this before its own work."""
    if not isinstance(n, Integral) or isinstance(n, bool) or n < 0:
        raise InputError(f"`bootstrap` is the number of refits, such as 50, not {n!r}.")
    if n and not experiment.has_rows:
        raise InputError(
            "`bootstrap` resamples rows, and this experiment has only moments. "
            "Read the rows, or leave `bootstrap` out."
        )


def match_features(model: Model, other: Model) -> dict[str, str]:
    """Features, and lists of them as targets, keep their names."""
    return {name: name for name in [*other.nodes, *other.contexts["target"].dropna()]}


def match_refit_latents(model: LatentModel, other: LatentModel) -> dict[str, str]:
    """Pair latents of `other` with those of `model`, one to one, through shared contexts."""
    hits, other_hits = (_hits(fitted, model.contexts.index) for fitted in (model, other))
    shared = hits.astype(float) @ other_hits.T
    cross = other.cross_covariance().reindex(model.features, fill_value=0.0)
    likeness = np.minimum(np.abs(model.readout.to_numpy() @ cross.to_numpy()), 1.0)
    never_hit = np.outer(~hits.any(axis=1), ~other_hits.any(axis=1))
    allowed = (shared > 0) | (never_hit & (likeness > SAME_LATENT))
    # Likeness is worth less than one context, so it only breaks ties.
    rows, columns = linear_sum_assignment(allowed * (shared + likeness / 2), maximize=True)
    pairs = zip(rows, columns, strict=True)
    return {other.nodes[j]: model.nodes[i] for i, j in pairs if allowed[i, j]}


def _hits(model: LatentModel, labels: pd.Index) -> Bools:
    """(latents, labels): whether the context mainly hits the latent."""
    target = model.latents.index.get_indexer(pd.Index(model.contexts["target"].reindex(labels)))
    return np.equal.outer(np.arange(len(model.nodes)), target)


def _mean(votes: Sequence[pd.Series]) -> pd.Series:
    return pd.concat(votes, axis="columns").astype(float).mean(axis="columns")


def _run(
    refit: Callable[[Experiment, int], _Agreement], experiment: Experiment, seeds: Sequence[int]
) -> Iterator[_Agreement]:
    source = experiment.source
    if any(is_dask(part.data) for part in source.parts):
        # The passes over rows are already parallel, and a task that waits on others can deadlock.
        yield from map(partial(refit, experiment), seeds)
        return
    job = partial(refit, experiment.on(None))
    if (client := experiment.client) is not None and (source.in_memory or not source.local):
        # The job is a task of its own, so it travels once and outlives any one worker.
        held = client.submit(_held, job, pure=False)
        yield from (future.result() for future in client.map(_call, seeds, job=held, pure=False))
        return
    start = time.perf_counter()
    yield job(seeds[0])
    if (time.perf_counter() - start) * (len(seeds) - 1) < WORTH_PROCESSES:
        yield from map(job, seeds[1:])
        return
    from joblib import Parallel, cpu_count, delayed

    workers = min(cpu_count(), len(seeds) - 1)
    pool = Parallel(
        workers, "loky", return_as="generator", initializer=_end_with, initargs=(os.getpid(),)
    )
    yield from pool(map(delayed(job), seeds[1:]))


def _end_with(parent: int) -> None:
    """In a worker: a parent that is killed cannot stop its workers, so each stops itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(ORPHAN_SECONDS)
        os._exit(1)

    # Elsewhere a launcher may stand between the two, and an orphan gets no new parent.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _held(job: Callable[[int], _Agreement]) -> Callable[[int], _Agreement]:
    return job


def _call(seed: int, job: Callable[[int], _Agreement]) -> _Agreement:
    return job(seed)


def _refit_once(
    model: Fitted,
    refit: Callable[[Experiment], Fitted],
    match: Matching[Fitted],
    experiment: Experiment,
    seed: int,
) -> _Agreement:
    # One thread everywhere, since the order of a threaded sum can tip a close choice.
    with threadpool_limits(1):
        try:
            other = refit(experiment.resample(seed))
            return _agreement(model, other, match(model, other))
        except InputError as error:
            edges, contexts = (pd.Series(0.0, t.index) for t in (model.edges, model.contexts))
            return _Agreement(edges, contexts, str(error))


def _agreement(model: Model, other: Model, names: dict[str, str]) -> _Agreement:
    ours, theirs = model.contexts, other.contexts.reindex(model.contexts.index)
    status = theirs["status"].fillna(TOO_FEW_ROWS)
    same = theirs["target"].map(names).eq(ours["target"])
    same |= theirs["target"].isna() & ours["target"].isna()
    for role in ([CONTROL], [FITTED, SEVERAL_TARGETS]):
        same &= status.isin(role) == ours["status"].isin(role)
    edges = {(names.get(cause), names.get(effect)) for cause, effect in _pairs(other)}
    return _Agreement(
        pd.Series([pair in edges for pair in _pairs(model)], model.edges.index, dtype=float),
        same.astype(float).where(status != TOO_FEW_ROWS),
    )


def _pairs(model: Model) -> Iterator[tuple[str, str]]:
    return zip(model.edges["cause"], model.edges["effect"], strict=True)
