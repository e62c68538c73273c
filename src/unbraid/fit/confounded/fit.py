"""`fit_confounded`: from an experiment to a confounded model."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from numbers import Integral

from unbraid import limits
from unbraid.base.errors import InputError, listing
from unbraid.confounded.estimate import NetworkEstimate, by_likelihood
from unbraid.confounded.start.start import most_confounders
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, one_thread, whole_seed
from unbraid.fit.confounded.assembly import assemble
from unbraid.fit.confounded.screening import Screened, fourth_cumulants_of, screened
from unbraid.fit.confounded.targets import Targets, design_of
from unbraid.fit.stability import check_bootstrap, match_features, with_stability
from unbraid.measure.preparation import Preparation
from unbraid.model.confounded import ConfoundedModel
from unbraid.model.findings.measured import with_measured

# The tensor method's default cut on weight, in standard deviations, for samples and exact moments.
CUTS = {False: 0.05, True: 1e-6}
# Up to this many features, confounders too many for covariances are counted from a cumulant.
FEW_FEATURES = 6


@dataclass(frozen=True)
class NetworkOptions:
    method: str
    n_confounders: int | None
    cycles: bool
    fdr: float
    seed: int
    decomposition: str
    joint: bool
    matching_penalty: float
    cut: float

    def __post_init__(self) -> None:
        if self.method not in ("likelihood", "tensor"):
            raise InputError(f"`method` must be 'likelihood' or 'tensor', not {self.method!r}.")
        if self.cycles and self.method == "tensor":
            raise InputError("The tensor method needs a causal order. Use the likelihood method.")
        if not self.cut >= 0:
            raise InputError(f"`cut` must be 0 or more, not {self.cut}.")
        check_share("fdr", self.fdr)


def fit_confounded(
    experiment: Experiment,
    *,
    targets: Targets = None,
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
            label. Any other label that is a feature's name targets it.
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
    """
    require_experiment(experiment)
    count = _checked_count(n_confounders, len(experiment.features))
    options = NetworkOptions(
        method,
        count,
        bool(cycles),
        float(fdr),
        whole_seed(seed),
        decomposition,
        bool(joint),
        float(matching_penalty),
        float(CUTS[experiment.exact] if cut is None else cut),
    )
    check_bootstrap(experiment, bootstrap)
    model = _fit(experiment, targets, options)
    refit = partial(
        _fit, targets=model.settings["fit"]["targets"], options=options, control=model.control
    )
    model = with_measured(model, experiment)
    return with_stability(model, experiment, refit, match_features, n=bootstrap, seed=seed)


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


def _fit(
    experiment: Experiment, targets: Targets, options: NetworkOptions, control: str | None = None
) -> ConfoundedModel:
    if control is not None:
        experiment = replace(experiment, control=control)
    given, experiment = experiment.preparation, experiment.sorted_by_feature()
    design = design_of(experiment, targets)
    if options.method == "tensor":
        _check_tensor(experiment, design.hit.sum(axis=1).tolist())
    with one_thread():
        screen = screened(experiment, design, options.fdr)
        solve = _by_tensor if options.method == "tensor" else _by_likelihood
        settings = asdict(options) | {"targets": {k: list(v) for k, v in design.named.items()}}
        return _in_order(assemble(screen, solve(screen, options), settings), given)


def _in_order(model: ConfoundedModel, given: Preparation) -> ConfoundedModel:
    """The search breaks ties by position, so it runs on sorted features. This restores theirs."""
    names = list(given.features)
    return replace(
        model,
        preparation=given,
        mean=model.mean[names],
        readout=model.readout[names],
        confounder_loadings=model.confounder_loadings.loc[names],
        weights=model.weights.loc[names, names],
        identified=model.identified.loc[names, names],
        noise_variance=model.noise_variance[names],
        residual_covariance=model.residual_covariance.loc[names, names],
    )


def _check_tensor(experiment: Experiment, widths: list[int]) -> None:
    from unbraid.confounded.paper.cumulants import check_size

    check_size(len(experiment.features), 1 + sum(map(bool, widths)))
    if several := [k for k, width in zip(experiment.contexts, widths, strict=True) if width > 1]:
        raise InputError(
            f"The tensor method takes one target a context, and {listing(several)} has more. "
            "Leave those contexts out, or use the likelihood method."
        )


def _by_likelihood(screen: Screened, options: NetworkOptions) -> NetworkEstimate:
    data, count, used = screen.data, options.n_confounders, screen.used
    estimate = by_likelihood(data, count, options.cycles, screen.summarize, used.cumulants)
    at_most = most_confounders(data.size)
    if count is None:
        has_cumulants = used.has_rows or used.cumulants is not None
        at_bound = not estimate.explained and len(estimate.confounders.kurtosis) == at_most
        if not (at_bound and data.size <= FEW_FEATURES and has_cumulants):
            return estimate
    elif count <= at_most:
        return estimate
    from unbraid.confounded.paper.method import beyond_covariances

    cumulant = fourth_cumulants_of(used.subset([used.contexts[data.control]]))[0]
    rows = used.counts[data.control]
    return beyond_covariances(estimate, cumulant, count, rows, options.seed)


def _by_tensor(screen: Screened, options: NetworkOptions) -> NetworkEstimate:
    from unbraid.confounded.paper.method import by_tensor

    used = screen.used
    if not screen.data.groups:
        raise InputError("No context moved its target, so the tensor method has nothing to solve.")
    return by_tensor(
        screen.data,
        (used.means, used.covariances(), fourth_cumulants_of(used), used.counts),
        options.cut,
        n_confounders=options.n_confounders,
        decomposition=options.decomposition,
        joint=options.joint,
        matching_penalty=options.matching_penalty,
        seed=options.seed,
    )
