"""The causes of programmes that have no gene set, from the cuts that covariances of counts show.

Counts are exponential in the latents, so a context's rows do not vary along quite the direction in
which its mean has moved. Cells that escape it differ from the rest along `1 - exp(-effects)`, and
each row is divided by a depth that the programme moves too. Either would pass for a cut, so the
noise terms are read with weights that are blind to both.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.programmes import cuts
from unbraid.latent.programmes.noise import Noise, solved
from unbraid.latent.programmes.search import Graph
from unbraid.numerics.closure import acyclic, transitive_closure


@dataclass(frozen=True)
class Counts:
    """Rows of counts. Each function may take a pass over them."""

    rows: Floats  # (K,)
    summarize: cuts.Summarize
    covariances: Callable[[Floats, Ints], Floats]  # of `x @ basis` in some contexts, at one depth


def blind_unmixing(effects: Floats, noise: Noise, used: Bools) -> Floats | None:
    """(d, p), from the programmes' log fold changes. None if too few features are `used`."""
    directions = np.vstack([effects, np.expm1(-effects) + effects, np.ones(len(used))])
    if len(directions) > used.sum():
        return None
    standard = (directions / noise.spread)[:, used]
    pull = solved(noise.factors[used], noise.own[used], standard)
    unmixing = np.zeros(effects.shape)
    unmixing[:, used] = (np.linalg.pinv(pull @ standard.T) @ pull)[: len(effects)]
    return unmixing / noise.spread


def change_in_counts(counts: Counts, unmixing: Floats, node_of: Ints, control: int) -> cuts.Change:
    """Against the control, and without the counting noise that a context adds by lowering genes."""
    hit = np.flatnonzero(node_of >= 0)
    found = counts.covariances(unmixing.T, np.append(hit, control))
    rows = (node_of[hit] == np.arange(len(unmixing))[:, None]) * counts.rows[hit]
    after = (
        rows @ found[np.arange(len(hit)), node_of[hit]] / np.maximum(rows.sum(axis=1), 1)[:, None]
    )
    compared = np.where(node_of >= 0, node_of, cuts.SEVERAL)
    compared[control] = cuts.UNHIT
    raw = cuts.measure_change(counts.summarize, unmixing, compared)
    return replace(raw, before=found[-1], after=after)


def with_cut_edges(graph: Graph, change: cuts.Change, charge: float) -> Graph:
    """Give each programme without a gene set the parents from which its contexts cut it.

    A weight is the part that is cut, over a variance that includes the parent's noise, so it is a
    lower bound in size.
    """
    variances = np.diag(change.before)
    errors = np.sqrt(change.blur(variances))
    scores = change.values / errors
    shown = (scores**2 / 2 > charge) & ~graph.sparse[:, None] & ~np.eye(len(scores), dtype=bool)
    upstream = transitive_closure(acyclic(np.where(graph.weights, np.inf, shown * scores**2)))
    weights, weight_errors = graph.weights.copy(), graph.errors.copy()
    for child in np.argsort(upstream.sum(axis=1), kind="stable"):
        if not graph.sparse[child]:
            system = (np.eye(len(weights)) - weights) * (upstream[child] / variances)[:, None]
            taken, variance = -change.values[child] @ system, errors[child] ** 2 @ system**2
            weights[child] = np.where(taken**2 / 2 > charge * variance, taken, 0)
            weight_errors[child] = np.sqrt(variance)
    # A cut from a parent makes two noise terms covary. One from a common cause ends that.
    away = np.clip(change.after * np.sign(scores) / errors, 0, np.abs(scores))
    z_scores = np.divide(weights, weight_errors, np.zeros(weights.shape), where=weights != 0)
    odds = np.minimum(z_scores**2 / 2 - charge, (away**2 - scores.T**2) / 2)
    direction = np.where(graph.sparse[:, None], graph.direction, odds)
    return replace(graph, weights=weights, errors=weight_errors, direction=direction)
