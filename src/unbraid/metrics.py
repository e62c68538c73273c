"""How far a fitted model is from a known one."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, milp

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.numerics.closure import ancestry, transitive_closure
from unbraid.numerics.equations import peaks
from unbraid.simulate.programmes import ProgrammeScreen

if TYPE_CHECKING:
    from unbraid.model.confounded import ConfoundedModel
    from unbraid.model.latent import LatentModel
    from unbraid.simulate.confounded import ConfoundedTruth
    from unbraid.simulate.latent_truth import LatentTruth
    from unbraid.simulate.network import NetworkTruth


class LatentErrors(NamedTuple):
    """Frobenius norms of the errors in the paper's scaling, and the pairs with a wrong edge."""

    H: float
    B0: float
    shd: int


class ConfoundedErrors(NamedTuple):
    """Relative Frobenius norms of the errors, and the pairs with a wrong edge."""

    B: float
    A: float
    shd: int


class EdgeCounts(NamedTuple):
    """A model's identified edges that are true and false, and the edges that the truth has."""

    true: int
    false: int
    planted: int


def edge_counts(
    model: "LatentModel | ConfoundedModel",
    truth: "LatentTruth | ProgrammeScreen | ConfoundedTruth | NetworkTruth",
    *,
    leads: bool = False,
) -> EdgeCounts:
    """Count a model's identified edges against the truth; with `leads`, all its selected edges.

    Features are matched by name, and latents one to one through the contexts that hit them. An
    edge is false if it is reversed, is not direct, or joins a latent that has no match.

    Examples:
        >>> import unbraid as ub
        >>> truth = ub.simulate.confounded(5, 1)
        >>> found = edge_counts(ub.fit_confounded(truth.exact()), truth)
        >>> found.true == found.planted, found.false
        (True, 0)
    """
    real, partner = np.asarray(truth.adjacency) != 0, _partners(model, truth)
    edges = model.edges if leads else model.edges[model.edges["identified"].astype(bool)]
    true = sum(
        cause in partner and effect in partner and bool(real[partner[cause], partner[effect]])
        for cause, effect in zip(edges["cause"], edges["effect"], strict=True)
    )
    return EdgeCounts(true, len(edges) - true, int(real.sum()))


def grouping_accuracy(model: "LatentModel", truth: "LatentTruth | ProgrammeScreen") -> float:
    """The share of contexts that are on a latent that they do hit, or rightly on none."""
    partner, found = _partners(model, truth), model.targets
    right = [
        not hit if (name := found.get(label)) is None else partner.get(name) in hit
        for label, hit in truth.hits.items()
    ]
    return float(np.mean(right))


def shd(estimate: ArrayLike, truth: ArrayLike) -> int:
    """Structural Hamming distance: the pairs whose edge is missing, extra or reversed."""
    found, real = _same_shape(estimate, truth)
    wrong = (found != 0) != (real != 0)
    return int(np.triu(wrong | wrong.T, 1).sum())


def mcc(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Mean absolute correlation of each column of `truth` with its best match in `estimate`.

    Rows are samples. Matches are one to one, and a true column left without one counts as 0.
    """
    found, real = np.asarray(estimate, dtype=float), np.asarray(truth, dtype=float)
    if found.ndim != 2 or real.ndim != 2 or len(found) != len(real):
        raise InputError(f"Give two tables with the same rows, not {found.shape} and {real.shape}.")
    size = np.abs(_cosines((real - real.mean(axis=0)).T, (found - found.mean(axis=0)).T))
    return float(size[linear_sum_assignment(size, maximize=True)].sum() / real.shape[1])


def relative_error(estimate: ArrayLike, truth: ArrayLike) -> float:
    """`|estimate - truth| / |truth|` in the Frobenius norm; `|estimate|` if the truth is 0."""
    found, real = _same_shape(estimate, truth)
    return float(np.linalg.norm(found - real) / (np.linalg.norm(real) or 1.0))


def loadings_error(estimate: ArrayLike, truth: ArrayLike) -> float:
    """`relative_error` under the best order and signs of the columns; absent ones count as 0."""
    found, real = np.asarray(estimate, dtype=float), np.asarray(truth, dtype=float)
    width = max(found.shape[1], real.shape[1])
    found, real = _same_shape(*(_padded(part, len(part), width) for part in (found, real)))
    overlap = real.T @ found
    pairs = linear_sum_assignment(np.abs(overlap), maximize=True)
    return relative_error(found[:, pairs[1]] * np.where(overlap[pairs] < 0, -1, 1), real)


def confounded_errors(model: "ConfoundedModel", truth: "ConfoundedTruth") -> ConfoundedErrors:
    """Errors in the selected edges and in the loadings, under their best order and signs."""
    names = list(truth.features)
    adjacency = model.adjacency.reindex(index=names, columns=names, fill_value=0.0)
    return ConfoundedErrors(
        relative_error(adjacency, truth.adjacency),
        loadings_error(model.loadings.reindex(index=names, fill_value=0.0), truth.A),
        shd(adjacency, truth.adjacency),
    )


def match_latents(model: "LatentModel", truth: "LatentTruth | ProgrammeScreen") -> list[str | None]:
    """The model's name for each true latent, or None if it has too few.

    Latents are matched by the contexts that hit them, and by their rows of `H` where that ties.
    """
    if isinstance(truth, ProgrammeScreen):
        names = {node: name for name, node in _partners(model, truth).items()}
        return [names.get(node) for node in range(len(truth.adjacency))]
    order = _matching(model, truth)[: len(truth.H)]
    return [model.nodes[i] if i < len(model.nodes) else None for i in order]


def same_grouping(model: "LatentModel", truth: "LatentTruth") -> bool:
    """Whether the model finds exactly the inert contexts, and which others share a target."""
    names, found = match_latents(model, truth), model.targets
    return all(
        found.get(label) is None if node is None else found.get(label) == (names[node] or "")
        for label, node in truth.targets.items()
    )


def latent_errors(model: "LatentModel", truth: "LatentTruth") -> LatentErrors:
    """Errors after matching latents and their signs. One that either side lacks counts as 0.

    A model of soft interventions is compared with the truth's ancestry.
    """
    order, nodes = _matching(model, truth), model.nodes
    size, width = len(order), truth.H.shape[1]
    true_unmixing = _padded(truth.H, size, width)
    unmixing = _padded(_unmixing(model, truth), size, width)[order]
    # A row that nearly peaks at both 1 and -1 gets its sign from noise.
    signs = np.where(np.sum(unmixing * true_unmixing, axis=1) < 0, -1.0, 1.0)

    def aligned(square: ArrayLike) -> Floats:
        return _padded(square, size, size)[np.ix_(order, order)]

    control = aligned(model.paper_matrices().B0.loc[nodes, nodes] if nodes else np.eye(0))
    edges = truth.adjacency != 0
    graph = transitive_closure(edges) if model.soft else edges
    return LatentErrors(
        float(np.linalg.norm(signs[:, None] * unmixing - true_unmixing)),
        float(np.linalg.norm(np.outer(signs, signs) * control - _padded(truth.B0, size, size))),
        shd(aligned(model.adjacency), _padded(graph, size, size)),
    )


def best_order(adjacency: ArrayLike, targets: ArrayLike, estimates: ArrayLike) -> Ints:
    """Each node's position in the causal order that agrees most with estimated targets.

    This is the integer program of Appendix M.1. In `adjacency` row causes column, and in the order
    causes come last. Context `k` agrees if `position[targets[k]] == estimates[k]`.
    """
    d = len(ancestry(adjacency))
    nodes, places = np.asarray(targets, dtype=int), np.asarray(estimates, dtype=int)
    if nodes.shape != places.shape or not np.isin([nodes, places], np.arange(d)).all():
        raise InputError(f"Give each context one target and one estimate, from 0 to {d - 1}.")
    votes = np.zeros((d, d))
    np.add.at(votes, (nodes, places), 1)
    # The variable (i, j) says that node i takes position j. The edges imply the rest of the order.
    cause, effect = np.nonzero(np.asarray(adjacency))
    identity, ones = np.eye(d), sparse.coo_array(np.ones((1, d)))
    once = sparse.vstack([sparse.kron(identity, ones), sparse.kron(ones, identity)])
    effect_first = sparse.kron(identity[effect] - identity[cause], sparse.coo_array(np.tri(d)))
    result = milp(
        -votes.ravel(),
        constraints=[LinearConstraint(once, 1, 1), LinearConstraint(effect_first, 0)],
        integrality=np.ones(d * d, dtype=int),
        bounds=Bounds(0, 1),
    )
    return np.asarray(result.x).reshape(d, d).argmax(axis=1)


def target_accuracy(model: "LatentModel", truth: "LatentTruth") -> float:
    """The share of active contexts whose target is right under `best_order` (Figure 2c)."""
    rows, found = model.nodes[::-1][: len(truth.H)], model.targets
    active = {label: node for label, node in truth.targets.items() if node is not None}
    placed = [label for label in active if found.get(label) in rows]
    nodes = [active[label] for label in placed]
    places = [rows.index(str(found[label])) for label in placed]
    agreed = best_order(truth.adjacency, nodes, places)[nodes] == places
    return float(agreed.sum() / len(active)) if active else 1.0


def _partners(model: Any, truth: Any) -> dict[str, int]:
    """The position in `truth.adjacency` of each of the model's nodes that has a match."""
    if (model.kind == "latent") != hasattr(truth, "hits"):
        raise InputError(f"A {model.kind} model cannot be compared with a {type(truth).__name__}.")
    if model.kind != "latent":
        return {name: node for node, name in enumerate(truth.features)}
    votes = _votes(model, truth)
    pairs = zip(*linear_sum_assignment(votes, maximize=True), strict=True)
    return {model.nodes[found]: int(real) for real, found in pairs if votes[real, found]}


def _votes(model: "LatentModel", truth: "LatentTruth | ProgrammeScreen") -> Floats:
    """True latents x the model's: the contexts that hit both."""
    nodes, found = model.nodes, model.targets
    votes = np.zeros((len(truth.adjacency), len(nodes)))
    for label, hit in truth.hits.items():
        if (name := found.get(label)) is not None:
            votes[list(hit), nodes.index(name)] += 1
    return votes


def _matching(model: "LatentModel", truth: "LatentTruth") -> Ints:
    """For each true latent an index into `model.nodes`, the shorter list padded to the longer."""
    size = max(len(model.nodes), len(truth.H))
    # Scaled so that all the likenesses together weigh less than one context.
    likeness = np.abs(_cosines(truth.H, _unmixing(model, truth))) / (size + 1)
    votes = _padded(_votes(model, truth) + likeness, size, size)
    return linear_sum_assignment(votes, maximize=True)[1]


def _unmixing(model: "LatentModel", truth: "LatentTruth") -> Floats:
    """The model's `H`, with rows as in `model.nodes` and the truth's features."""
    if not set(model.features) <= set(truth.features):
        raise InputError("The model has features that the truth lacks. Fit it to the truth's data.")
    rows = model.unmixing.reindex(columns=truth.features, fill_value=0.0).to_numpy()
    return rows / peaks(rows)[:, None]


def _cosines(left: Floats, right: Floats) -> Floats:
    """The cosine of each row of `left` with each row of `right`; 0 for a row of zeros."""
    lengths = np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right, axis=1))
    return left @ right.T / np.where(lengths > 0, lengths, 1.0)


def _padded(matrix: ArrayLike, height: int, width: int) -> Floats:
    values = np.asarray(matrix, dtype=float)
    return np.pad(values, ((0, height - values.shape[0]), (0, width - values.shape[1])))


def _same_shape(estimate: ArrayLike, truth: ArrayLike) -> tuple[Floats, Floats]:
    found, real = np.asarray(estimate, dtype=float), np.asarray(truth, dtype=float)
    if found.shape != real.shape:
        raise InputError(f"The estimate is {found.shape} and the truth {real.shape}: align them.")
    return found, real
