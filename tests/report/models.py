"""Models built by hand, so that what a picture must show is known and no fit is needed."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, norm

from unbraid.base.omission import Omission
from unbraid.experiment.effects import Effects
from unbraid.measure.preparation import Preparation
from unbraid.model.confounded import ConfoundedModel
from unbraid.model.edges import edge_table
from unbraid.model.findings.measured import measured_from
from unbraid.model.latent import LatentModel

AWKWARD = ["<b>", 'a"b', "=1+1", "CD3/CD28", "chr1:100-200", "$x$", "a\\N", "βγ-Ж", "</svg>&lt;"]


def names(prefix, n):
    return [f"{prefix}{k}" for k in range(n)]


def random_weights(n, density, seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.25, 1, (n, n)) * rng.choice([-1, 1], (n, n))
    return np.triu(weights * (rng.random((n, n)) < density), 1)


def latent_model(weights, nodes=None, features=None, *, guides=1, inert=2, unhit=(), soft=False):
    """Edges at a latent in `unhit` are not identified. A latent's first guide has its name."""
    rng, d = np.random.default_rng(0), len(weights)
    nodes, features = nodes or names("z", d), features or names("gene", 2 * d + 4)
    total = np.linalg.inv(np.eye(d) - weights)
    spread = np.linalg.norm(total, axis=0)
    weights, total = weights * spread[:, None] / spread, total * spread[:, None] / spread
    mixing = rng.normal(size=(len(features), d)) ** 3
    hit = np.array([name not in unhit for name in nodes], dtype=bool)
    targets = {
        name + (f" g{g}" if g else ""): name
        for name in np.array(nodes, dtype=object)[hit]
        for g in range(guides)
    }
    contexts = _contexts(targets, inert)
    shifts = pd.DataFrame(rng.normal(0, 0.04, (len(contexts), d)), contexts.index, nodes)
    for label, name in targets.items():
        shifts.loc[label] -= contexts.loc[label, "effect_size"] * total[nodes.index(name)]
    unmixing = pd.DataFrame(np.linalg.pinv(mixing), nodes, features)
    return LatentModel(
        **_common(features, contexts, {"interventions": "soft" if soft else "perfect"}),
        readout=unmixing,
        edges=edge_table(nodes, weights != 0, weights, np.full((d, d), 0.03), np.outer(hit, hit)),
        latents=pd.DataFrame({"intervened": hit, "identified": hit, "reliability": 0.8}, nodes),
        unmixing=unmixing,
        unmixing_noise=pd.DataFrame(unmixing.to_numpy() @ unmixing.to_numpy().T, nodes, nodes),
        mixing=pd.DataFrame(mixing, features, nodes),
        weights=pd.DataFrame(weights, nodes, nodes),
        noise_variance=pd.Series(spread**-2, nodes),
        mechanisms=pd.DataFrame(
            [(label, name, -2.0, 0.5) for label, name in targets.items()],
            columns=["context", "latent", "intercept", "variance"],
        ),
        mechanism_weights=pd.DataFrame(np.zeros((len(targets), d)), columns=nodes),
        shifts=shifts,
        noise_factors=pd.DataFrame(np.zeros((len(features), 0)), features),
        feature_noise=pd.Series(1.0, features),
    )


def confounded_model(weights, n_confounders, features=None, *, unhit=()):
    """Edges out of a feature in `unhit` are not identified."""
    n, hidden = len(weights), names("confounder ", n_confounders)
    features = features or names("x", n)
    loadings = np.random.default_rng(0).normal(size=(n, n_confounders))
    hit = np.array([name not in unhit for name in features])
    settled, errors = np.outer(hit, np.ones(n, dtype=bool)), np.full((n, n), 0.02)
    targets = {name: name for name in features if name not in unhit}
    total = np.linalg.inv(np.eye(n) - weights)
    return ConfoundedModel(
        **_common(features, _contexts(targets, 0), {}),
        readout=pd.DataFrame(np.linalg.pinv(loadings), hidden, features),
        edges=edge_table(features, weights != 0, weights, errors, settled),
        confounders=pd.DataFrame({"reliability": 0.9, "identified": True}, hidden),
        confounder_loadings=pd.DataFrame(loadings, features, hidden),
        weights=pd.DataFrame(weights, features, features),
        identified=pd.DataFrame(settled, features, features),
        total_effects=edge_table(
            features, settled & ~np.eye(n, dtype=bool), total, errors, settled
        ),
        next_interventions=pd.DataFrame({"feature": list(unhit), "settles": 1}),
        noise_variance=pd.Series(1.0, features),
        residual_covariance=pd.DataFrame(loadings @ loadings.T + np.eye(n), features, features),
        mechanisms=pd.DataFrame(
            [(name, name, 0.0, 2.0, 1.0) for name in targets],
            columns=["context", "target", "gain", "intercept", "added_variance"],
        ),
    )


def effects_of(model, error=0.05):
    """Effects as the model implies them, with noise, and one feature that nothing moves."""
    labels = model.contexts.index.drop(model.control)
    if model.kind == "latent":
        estimate = model.shifts.loc[labels].mul(labels.isin(model.mechanisms["context"]), axis=0)
        estimate = estimate @ model.mixing.T
    else:
        total = np.linalg.inv(np.eye(len(model.nodes)) - model.weights)
        estimate = 2 * pd.DataFrame(total, model.nodes, model.nodes).loc[labels]
    estimate = (estimate + np.random.default_rng(0).normal(0, error, estimate.shape)).assign(
        still=0.0
    )
    p_value = 2 * norm.sf(estimate.abs() / error)
    q_value = false_discovery_control(p_value.ravel()).reshape(p_value.shape)
    return Effects(
        estimate=estimate,
        std_error=0 * estimate + error,
        p_value=0 * estimate + p_value,
        q_value=0 * estimate + q_value,
        shrunk=estimate,
        control=model.control,
        unit="log2 fold change",
        omissions=(),
        contexts=pd.DataFrame({"rows": 100, "features_moved": 0}, labels),
    )


def measured(model, counts=False):
    """With effects, as a fit gives it. `counts` makes it a single-cell screen."""
    preparation = replace(model.preparation, normalize="counts") if counts else model.preparation
    effects = measured_from(effects_of(model), [model.findings()])
    return replace(model, measured=effects, preparation=preparation)


def awkward_model():
    """A latent model with its effects, whose latents and features have the `AWKWARD` names."""
    return measured(latent_model(random_weights(9, 0.3), AWKWARD, AWKWARD))


def _contexts(targets, inert):
    rng = np.random.default_rng(1)
    rows = {"ctrl": (2000, "control", None, 0.0, np.nan, np.nan, np.nan)}
    for label, name in targets.items():
        size = 2.5 if label == name else rng.uniform(1, 2)
        rows[label] = (
            rng.integers(90, 1200),
            "fitted",
            name,
            size,
            1e-30,
            rng.uniform(0.7, 1),
            0.2,
        )
    for label in names("inert", inert):
        rows[label] = (300, "no detectable effect", None, 0.05, 0.6, np.nan, np.nan)
    columns = ["rows", "status", "target", "effect_size", "q_value", "fit", "fit_p_value"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def _common(features, contexts, options):
    return {
        "control": "ctrl",
        "preparation": Preparation(tuple(features)),
        "mean": pd.Series(0.0, features),
        "contexts": contexts,
        "verdict": "The model fits well: it explains most of what each context changes.",
        "cautions": (),
        "omissions": (Omission("Left out 1 feature that never varies.", ("flat<i>",)),),
        "settings": {"read": {"context": "guide"}, "fit": {"seed": 0, "fdr": 0.01, **options}},
    }
