"""The graph under which the programmes' effects are likeliest, less a charge for each edge."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.programmes import nesting
from unbraid.latent.programmes.nesting import Family, Profiles, fit_family
from unbraid.numerics.closure import transitive_closure
from unbraid.numerics.shrinkage import Posterior

MISFITS = (0.03, 0.06, 0.12, 0.24)  # relative errors with which a child's effects are passed on
WORTH_FITTING = 3.0  # the rough z-score that earns a child a fit
MOST_FAILURES = 2  # children that are tried in vain before a programme's search ends
# A programme has a gene set if its median feature moves less than this share of the root mean
# square. The share is 0.67 for Gaussian loadings, 0.49 for Laplace's, and 0 for sparse ones.
SPARSE_LOADINGS = 0.25
RULED_OUT = -3.0  # log odds of nesting; below them an edge needs most features to follow


@dataclass(frozen=True)
class Graph:
    """Square arrays are laid out as `A`: the row is the child."""

    weights: Floats  # the share of the child's effects that the parent's contexts reproduce
    errors: Floats
    nested: Floats  # log odds that the parent moves the child's features, and not just some of them
    direction: Floats  # log odds against the reverse; from a cut, against any rival
    total: Posterior  # (d, p) of each programme's effects
    misfit: float
    sparse: Bools  # (d,) the programmes that have a gene set


@dataclass(frozen=True)
class _Search:
    """What stays fixed while children are chosen."""

    profiles: Profiles
    known: Posterior
    misfit: float
    charge: float  # nats
    sparse: Bools  # (d,) the programmes that have a gene set, and so can be seen as a child

    @cached_property
    def probes(self) -> Floats:
        return nesting.probes(self.profiles, self.known)

    def promise(self, family: Family) -> Floats:
        return nesting.promise(family, self.probes, self.probes[list(family.children)])

    def fit(self, node: int, children: tuple[int, ...], start: Family | None) -> Family:
        return fit_family(self.profiles, node, children, self.known, self.misfit, start)

    def value(self, family: Family) -> float:
        return family.log_likelihood - self.charge * len(family.children)

    def errors(self, node: int, family: Family) -> Floats:
        """Of the weights, with two errors that all of a child's features share.

        The parent's rows have some of the child by chance, which is no more than the error of any
        one feature. And what reaches a child through another is passed on only roughly.
        """
        children = self.known.mean[list(family.children)]
        variance, factors = self.profiles.variance[node], self.profiles.factors
        alone = family.influence**2 @ (1 / np.where(family.precision > 0, family.precision, np.inf))
        if factors is None:
            chance = 1 / np.max(children**2 / variance, axis=1, initial=1e-300)
        else:
            spread = np.sqrt(np.where(np.isfinite(variance), variance, 0))
            chance = np.sum((family.influence * spread @ factors) ** 2, axis=1)
        overlap = children @ children.T
        through = np.abs(overlap - np.diag(np.diag(overlap))) / np.maximum(np.diag(overlap), 1e-300)
        indirect = np.abs(family.weights) @ through
        return np.sqrt(alone + chance + (self.misfit / 2 * indirect) ** 2)

    def following(self, node: int, family: Family) -> Floats:
        odds = partial(nesting.following_odds, self.profiles, node, family, self.known, self.misfit)
        return np.array([odds(child) for child in family.children]).reshape(-1, 2).T


def unlinked(profiles: Profiles) -> tuple[list[Family], Posterior]:
    """Each programme fitted on its own, and what that says of its effects."""
    d = len(profiles.values)
    nothing = Posterior(*np.zeros((3, *profiles.values.shape)))
    families = [fit_family(profiles, j, (), nothing, 0.0) for j in range(d)]
    return families, _updated(profiles, families, nothing, list(range(d)))


def has_gene_set(profiles: Profiles, family: Family) -> bool:
    """Whether its own effects leave most features alone, and fit better than Gaussian ones."""
    size, measured = np.abs(nesting.own_effects(profiles, family).mean), np.isfinite(family.noise)
    if not measured.any() or np.median(size) >= SPARSE_LOADINGS * np.sqrt(np.mean(size**2)):
        return False
    square, noise = family.residual[measured] ** 2, family.noise[measured]
    spread = noise + max(float(np.mean(square - noise)), 0.0)
    gaussian = -np.sum(np.log(spread) + square / spread) / 2
    return bool(family.log_likelihood - gaussian > edge_charge(profiles))


def edge_charge(profiles: Profiles) -> float:
    """An extended BIC: for one weight learnt from the features, and for the choice of a pair."""
    d, p = profiles.values.shape
    return float(np.log(p) / 2 + np.log(max(d, 1)) + 2)


def find_graph(profiles: Profiles) -> Graph:
    alone, known = unlinked(profiles)
    sparse = np.array([has_gene_set(profiles, family) for family in alone], bool)
    search = _Search(profiles, known, MISFITS[1], edge_charge(profiles), sparse)
    search = _with_hidden_gene_sets(search, alone)
    d, order = len(alone), _first_order(search, alone)
    families = list(alone)
    for place, j in enumerate(order):
        families[j] = _selected(search, j, alone[j], order[:place])
    families, _ = _turned(search, families, alone)
    # A missing edge passes for misfit, so that is estimated between two rounds of choosing again.
    search, families = _chosen_again(search, families)
    search = replace(search, misfit=_likeliest_misfit(search, families))
    search, families = _chosen_again(search, families)
    # A direction is judged on each programme's own data, as the graph must not vouch for itself.
    direction = _turned(replace(search, known=known), families, alone, judge_only=True)[1]
    weights, errors, nested = np.zeros((3, d, d))
    for j, family in enumerate(families):
        children = list(family.children)
        weights[children, j], errors[children, j] = family.weights, search.errors(j, family)
        nested[children, j] = search.following(j, family)[0]
    return Graph(weights, errors, nested, direction, search.known, search.misfit, search.sparse)


def _with_hidden_gene_sets(search: _Search, alone: list[Family]) -> _Search:
    """A programme above many others may move most features, and yet have few of its own."""
    sparse, everyone = search.sparse.copy(), list(range(len(alone)))
    for j in np.flatnonzero(~sparse).tolist():
        sparse[j] = has_gene_set(search.profiles, _selected(search, j, alone[j], everyone))
    if (sparse == search.sparse).all():
        return search
    return _with_hidden_gene_sets(replace(search, sparse=sparse), alone)


def _chosen_again(search: _Search, families: list[Family]) -> tuple[_Search, list[Family]]:
    """Children first, since a programme's effects are known better once its children are."""
    families = list(families)
    for j in _children_first(families):
        above = transitive_closure(_adjacency(families))[:, j]
        start = search.fit(j, families[j].children, families[j])
        families[j] = _selected(search, j, start, np.flatnonzero(~above).tolist())
        families[j] = _with_cancelled(search, j, families, ~above)
        if families[j].children:
            search = replace(search, known=_updated(search.profiles, families, search.known, [j]))
    return search, families


def _with_cancelled(search: _Search, node: int, families: list[Family], allowed: Bools) -> Family:
    """Try a child together with its own children.

    A shortcut that cancels the path through a child leaves part of that child's features unmoved,
    so neither edge is any good alone.
    """
    family = families[node]
    for child in np.flatnonzero(allowed & search.sparse).tolist():
        more = [k for k in families[child].children if k not in family.children]
        if child in (node, *family.children) or not more:
            continue
        beside = (*family.children, *more)
        if (
            nesting.promise(family, search.probes[[child]], search.probes[[*beside]])[0]
            > WORTH_FITTING
        ):
            trial = _pruned(search, node, search.fit(node, (*beside, child), family))
            family = max(family, trial, key=search.value)
    return family


def _updated(
    profiles: Profiles, families: list[Family], known: Posterior, nodes: list[int]
) -> Posterior:
    new = Posterior(known.mean.copy(), known.variance.copy(), known.null.copy())
    for j in nodes:
        found = nesting.with_children(profiles, j, families[j], new)
        new.mean[j], new.variance[j], new.null[j] = found.mean, found.variance, found.null
    return new


def _adjacency(families: list[Family]) -> Bools:
    """Row causes column."""
    edges = np.zeros((len(families),) * 2, bool)
    for j, family in enumerate(families):
        edges[j, list(family.children)] = True
    return edges


def _children_first(families: list[Family]) -> list[int]:
    return np.argsort(transitive_closure(_adjacency(families)).sum(axis=1), kind="stable").tolist()


def _first_order(search: _Search, alone: list[Family]) -> list[int]:
    """Children first: repeatedly the programme that gains least from being a parent."""
    d = len(alone)
    gains = np.zeros((d, d))
    related = np.array([search.promise(family) for family in alone])
    related = np.minimum(related, related.T) > WORTH_FITTING
    for j, k in np.argwhere(related & search.sparse.any() & ~np.eye(d, dtype=bool)).tolist():
        gains[j, k] = search.value(search.fit(j, (k,), alone[j])) - alone[j].log_likelihood
    regret = np.maximum(np.maximum(gains, 0) - np.maximum(gains.T, 0), 0)
    order, waiting = [], np.ones(d, bool)
    for _ in range(d):
        order.append(int(np.argmin(np.where(waiting, regret @ waiting, np.inf))))
        waiting[order[-1]] = False
    return order


def _selected(search: _Search, node: int, family: Family, candidates: list[int]) -> Family:
    """Stepwise selection of children, from `family`."""
    allowed = np.isin(np.arange(len(search.sparse)), candidates) & search.sparse
    allowed[[node, *family.children]] = False
    failures = 0
    while failures < MOST_FAILURES:
        promise = search.promise(family) * allowed
        if promise[best := int(promise.argmax())] < WORTH_FITTING:
            break
        allowed[best] = False
        trial = search.fit(node, (*family.children, best), family)
        if search.value(trial) > search.value(family):
            family = trial
        else:
            failures += 1
    return _pruned(search, node, family)


def _pruned(search: _Search, node: int, family: Family) -> Family:
    """Drop children that do not stand out from their error, or that only share features."""
    while family.children:
        gains = (family.weights / search.errors(node, family)) ** 2 / 2
        doubted = int(gains.argmin())
        if gains[doubted] > search.charge:
            nested, mostly = search.following(node, family)
            odds = np.maximum(mostly, nested - RULED_OUT)
            if odds[doubted := int(odds.argmin())] > 0:
                break
        rest = family.children[:doubted] + family.children[doubted + 1 :]
        family = search.fit(node, rest, family)
    return family


def _turned(
    search: _Search, families: list[Family], alone: list[Family], judge_only: bool = False
) -> tuple[list[Family], Floats]:
    """Try each edge the other way round. Also returns how many nats each reversal loses."""
    d, families = len(families), list(families)
    margins = np.full((d, d), np.inf)
    if judge_only:
        families = [search.fit(j, old.children, old) for j, old in enumerate(families)]
    for parent, child in product(range(d), repeat=2):
        if child not in families[parent].children or not (judge_only or search.sparse[parent]):
            continue
        others = _adjacency(families)
        others[parent, child] = False
        if transitive_closure(others)[parent, child]:
            continue  # the direction rests on the longer path
        below = sorted({*families[parent].children, *families[child].children} - {child})
        lower = _selected(search, parent, alone[parent], below)
        upper = _selected(search, child, search.fit(child, (parent,), alone[child]), below)
        margin = sum(search.value(families[j]) for j in (parent, child))
        margin -= search.value(lower) + search.value(upper)
        if margin < 0 and not judge_only:
            families[parent], families[child] = lower, upper
        margins[child, parent] = margin
    return families, margins


def _likeliest_misfit(search: _Search, families: list[Family]) -> float:
    def value(misfit: float) -> float:
        trial = replace(search, misfit=misfit)
        parents = [(j, family) for j, family in enumerate(families) if family.children]
        return sum(trial.fit(j, old.children, old).log_likelihood for j, old in parents)

    return max(MISFITS, key=value)
