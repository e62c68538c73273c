"""`fit_confounded`: from an experiment to a confounded model."""

from dataclasses import asdict
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from unbraid import limits
from unbraid.base.errors import InputError, listing
from unbraid.base.names import natural
from unbraid.confounded.estimate import estimate_network
from unbraid.confounded.observed import Observed
from unbraid.confounded.options import NetworkOptions
from unbraid.confounded.paper.cumulants import check_size
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, one_thread, whole_seed
from unbraid.fit.confounded.assembly import assemble
from unbraid.fit.confounded.targets import Aims, aims_of
from unbraid.fit.stability import check_bootstrap, match_features, with_stability
from unbraid.model.confounded import ConfoundedModel
from unbraid.model.findings.measured import with_measured

# The tensor method's default cut on weight, in standard deviations, for samples and exact moments.
CUTS = {False: 0.05, True: 1e-6}


def fit_confounded(
    experiment: Experiment,
    *,
    targets: Any = None,
    infer_targets: bool = False,
    method: str = "likelihood",
    n_confounders: int | None = None,
    cycles: bool = False,
    fdr: float = 0.01,
    bootstrap: int = 0,
    seed: int = 0,
    decomposition: str = "als",
    joint: bool = True,
    matching_penalty: float = 0.0,
    cut: float | None = None,
) -> ConfoundedModel:
    """Find the direct effects among the features, apart from what hidden confounders cause.

    Args:
        experiment: from `unbraid.read`. If it names no control, a context with no target is taken.
        targets: a mapping from a context's label to a feature or a list of them; the path of a
            file with those two columns; or an AnnData's `var` column that gives each feature's
            label. These go over the targets that `read` found.
        infer_targets: whether to find the target of each context that names no measured feature.
        method: "likelihood", or "tensor" for the method of Liu et al. (2021).
        n_confounders: by default as many as the data show.
        cycles: whether the graph may have feedback loops.
        fdr: the false discovery rate at which a context is said to have moved its target.
        bootstrap: refits on resampled rows, which give each edge a `frequency`.
        seed: of those refits, and of tensor decompositions.
        decomposition: the tensor method's: "als", "power" or "dense-als".
        joint: whether the tensor method ends by refining all contexts together.
        matching_penalty: the weight, in that refinement, on keeping columns matched.
        cut: the tensor method's smallest edge, in standard deviations; by default 0.05.

    Examples:
        >>> import unbraid as ub
        >>> truth = ub.simulate.confounded(n_features=5, n_confounders=1, seed=0)
        >>> model = ub.fit_confounded(truth.sample(1000, seed=0).experiment())
        >>> ub.metrics.shd(model.adjacency, truth.adjacency)
        0
    """
    require_experiment(experiment)
    options = NetworkOptions(
        method=method,
        n_confounders=_checked_count(n_confounders, len(experiment.features)),
        cycles=bool(cycles),
        infer_targets=bool(infer_targets),
        fdr=float(fdr),
        seed=whole_seed(seed),
        decomposition=decomposition,
        joint=bool(joint),
        matching_penalty=float(matching_penalty),
        cut=float(CUTS[experiment.exact] if cut is None else cut),
    )
    _check(options)
    check_bootstrap(experiment, bootstrap)
    if targets is not None:
        experiment = experiment.with_targets(targets)
    aims = aims_of(experiment, options.infer_targets)
    model, refit = _fit(aims, options), partial(_refit, options=options)
    model = with_measured(model, aims.experiment)
    return with_stability(model, aims.experiment, refit, match_features, n=bootstrap, seed=seed)


def _check(options: NetworkOptions) -> None:
    if options.method not in ("likelihood", "tensor"):
        raise InputError(f"`method` must be 'likelihood' or 'tensor', not {options.method!r}.")
    if options.cycles and options.method == "tensor":
        raise InputError("The tensor method needs a causal order. Use the likelihood method.")
    if not options.cut >= 0:
        raise InputError(f"`cut` must be 0 or more, not {options.cut}.")
    check_share("fdr", options.fdr)


def _checked_count(count: int | None, size: int) -> int | None:
    if not 2 <= size <= limits.MAX_CONFOUNDED_FEATURES:
        raise InputError(
            f"The confounded model takes from 2 to {limits.MAX_CONFOUNDED_FEATURES:,} features, "
            f"not {size:,}. Choose them with `features`: the targets, and what they may act on."
        )
    most = min(size, limits.MAX_CONFOUNDERS)
    if count is not None and not (isinstance(count, Integral) and 0 <= count <= most):
        raise InputError(f"`n_confounders` must be a whole number from 0 to {most}, not {count!r}.")
    return None if count is None else int(count)


def _refit(experiment: Experiment, options: NetworkOptions) -> ConfoundedModel:
    return _fit(aims_of(experiment, options.infer_targets), options)


def _fit(aims: Aims, options: NetworkOptions) -> ConfoundedModel:
    experiment, names = aims.experiment, aims.experiment.features
    if options.method == "tensor":
        _check_tensor(aims)
    # The search breaks ties by position, so it sees the features in the order of their names.
    features = np.array(sorted(range(len(names)), key=lambda j: natural(names[j])))
    observed = Observed(
        whole=experiment,
        contexts=np.flatnonzero(aims.tested),
        features=features,
        hit=aims.hit[np.ix_(aims.tested, features)],
        depth_given=experiment.preparation.depth_column is not None,
    )
    targets = {k: list(v) for k, v in experiment.targets.items() if k != experiment.control}
    with one_thread():
        estimate = estimate_network(observed, options)
        return assemble(aims, estimate, asdict(options) | {"targets": targets})


def _check_tensor(aims: Aims) -> None:
    if not aims.experiment.has_moments or aims.experiment.is_pooled:
        raise InputError(
            "The tensor method needs each context's own rows or moments, which neither effects "
            "nor a pooled screen have. Use the likelihood method."
        )
    check_size(len(aims.experiment.features), int(aims.tested.sum()))
    if several := [aims.experiment.contexts[k] for k in np.flatnonzero(aims.hit.sum(axis=1) > 1)]:
        raise InputError(
            f"The tensor method takes one target a context, and {listing(several)} has more. "
            "Leave those contexts out, or use the likelihood method."
        )
