from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from unbraid.metrics import confounded_errors
from unbraid.simulate import confounded


def fit(table, **options):
    return ub.fit_confounded(ub.read(table, context="context", control="control"), **options)


def true_weights(table, square):
    return np.array(
        [square.loc[pair] for pair in zip(table["cause"], table["effect"], strict=True)]
    )


def is_finite(model):
    tables = [model.adjacency, model.loadings, model.readout, model.predict().covariance]
    tables += [
        table[["weight", "std_error", "q_value"]] for table in (model.edges, model.total_effects)
    ]
    return all(np.isfinite(table.to_numpy(float)).all() for table in tables)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("tensor", {}),
        ("likelihood", {}),
        ("likelihood", {"interventions": "stochastic", "shift": 0.0}),
        ("likelihood", {"interventions": "knock-down"}),
        ("likelihood", {"interventions": "shift", "cycles": True}),
        ("likelihood", {"n_features": 4, "n_confounders": 2}),
        ("likelihood", {"n_confounders": 0}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_exact_moments_give_the_model_back(method, options, seed):
    truth = confounded(seed=seed, **options)
    model = ub.fit_confounded(truth.exact(), method=method, cycles=options.get("cycles", False))
    assert max(confounded_errors(model, truth)) < 1e-5
    assert model.identified.all(axis=None)
    np.testing.assert_allclose(model.noise_variance, truth.noise_sd**2, rtol=1e-3)


@pytest.mark.parametrize(("kind", "gain"), [("do", 0), ("knock-down", 0.4), ("shift", 1)])
def test_a_thousand_rows_give_the_graph_the_loadings_and_honest_errors(kind, gain):
    errors, distances = [], []
    for seed in range(15):
        truth = confounded(interventions=kind, seed=seed)
        model = fit(truth.sample(1000, seed).table)
        errors.append(confounded_errors(model, truth))
        missed = model.edges["weight"] - true_weights(model.edges, truth.adjacency)
        distances += list(missed / model.edges["std_error"])
        assert len(model.confounders) == 3
        assert "fits well" in model.verdict
        assert model.contexts["gain"].median() == pytest.approx(gain, abs=0.02)
    assert (np.median(errors, axis=0) <= [0.013, 0.022, 0]).all()
    assert np.std(distances) == pytest.approx(1, abs=0.15)


def test_contexts_may_share_a_target_or_have_several():
    targets = {f"x{i}": f"x{i}" for i in range(1, 7)}
    targets |= {"again": "x1", "pair": ["x7", "x1"], "triple": ["x8", "x2", "x3"]}
    truth = confounded(8, 2, interventions="knock-down", targets=targets)
    model = fit(truth.sample(1000).table, targets=targets)
    assert confounded_errors(model, truth).shd == 0
    assert model.targets["triple"] == ("x2", "x3", "x8")
    np.testing.assert_allclose(model.mechanisms["gain"], 0.4, atol=0.05)
    assert set(model.total_effects["cause"]) == set(truth.features)


def test_total_effects_have_honest_errors_with_few_interventions():
    truth = confounded(50, 3, interventions="knock-down", n_intervened=10)
    effects = fit(truth.sample(300).table).total_effects
    total = pd.DataFrame(np.linalg.inv(np.eye(50) - truth.B).T, truth.features, truth.features)
    distances = (effects["weight"] - true_weights(effects, total)) / effects["std_error"]
    assert len(effects) == 10 * 49
    assert distances.std() == pytest.approx(1, abs=0.2)


def test_with_half_of_the_interventions_identified_edges_are_right():
    called = 0
    for seed in range(3):
        truth = confounded(n_intervened=5, seed=seed)
        model = fit(truth.sample(1000).table)
        settled = model.edges.query("identified")
        np.testing.assert_allclose(
            settled["weight"], true_weights(settled, truth.adjacency), atol=0.1
        )
        assert (true_weights(model.edges, model.identified) == model.edges["identified"]).all()
        assert not set(model.next_interventions["feature"]) & set(truth.targets)
        assert any("sparsity" in caution for caution in model.cautions)
        called += len(settled)
    assert called >= 6


@pytest.mark.parametrize("count", [0, 2, 5, 8])
def test_a_wrong_number_of_confounders_does_not_harm_the_graph(count):
    truth = confounded()
    model = fit(truth.sample(1000).table, n_confounders=count)
    assert model.loadings.shape == (10, count)
    assert confounded_errors(model, truth).B < 0.025


def test_gaussian_confounders_are_known_only_by_their_span():
    truth = confounded(laws=["gaussian", "gaussian", "laplace"])
    model = fit(truth.sample(1000).table)
    assert model.confounders["identified"].sum() == 1
    assert any("Gaussian" in caution for caution in model.cautions)
    A = model.loadings.to_numpy()
    assert ub.metrics.relative_error(A @ A.T, truth.A @ truth.A.T) < 0.06


def test_a_lone_gaussian_confounder_is_what_the_others_leave():
    model = fit(confounded(laws=["gaussian", "uniform", "laplace"]).sample(1000).table)
    assert model.confounders["identified"].all()


def test_confounders_that_only_covariances_show_have_principal_axes_strongest_first():
    model = ub.fit_confounded((truth := confounded()).exact(cumulants=False))
    A = model.loadings.to_numpy()
    strengths = A.T @ np.linalg.solve(model.residual_covariance, A)
    np.testing.assert_allclose(strengths, np.diag(strengths.diagonal()), atol=1e-8)
    standard = A / np.sqrt(truth.exact().variances[0])[:, None]
    assert (np.diff(np.sum(standard**2, axis=0)) < 0).all()
    assert (standard.max(axis=0) > -standard.min(axis=0)).all()


def test_exact_total_effects_are_0_where_only_rounding_moves_a_mean():
    covariances = dict.fromkeys(["control", "a"], pd.DataFrame(np.eye(2), [*"ab"], [*"ab"]))
    means = {"control": [0, 0.3], "a": [2, 0.1 + 0.2]}
    experiment = ub.Experiment.from_moments(covariances, means=means, control="control")
    assert ub.fit_confounded(experiment).total_effects["weight"].tolist() == [0]


def test_the_error_of_a_total_effect_leaves_out_the_noise_that_its_cause_passes_on():
    rng = np.random.default_rng(0)
    cause = np.repeat([0, 2], 500) + rng.standard_normal(1000)
    table = pd.DataFrame({"a": cause, "b": cause + 0.2 * rng.standard_normal(1000)})
    effects = fit(table.assign(context=np.repeat(["control", "a"], 500))).total_effects
    assert effects["std_error"].item() == pytest.approx(0.2 * np.sqrt(2 / 500) / 2, rel=0.15)


def test_total_effects_are_no_ratios_to_a_mean_that_did_not_move():
    truth = confounded(interventions="stochastic", shift=0.0)
    effects = fit(truth.sample(1000).table).total_effects
    total = pd.DataFrame(np.linalg.inv(np.eye(10) - truth.B).T, truth.features, truth.features)
    assert len(effects) > 20
    np.testing.assert_allclose(effects["weight"], true_weights(effects, total), atol=0.15)


def test_if_no_intervention_acts_covariances_alone_give_no_graph():
    truth = confounded(14, 0)
    idle = replace(truth, targets=dict.fromkeys(truth.targets, ()))
    assert fit(idle.sample(300).table).edges.empty


def test_a_context_of_two_rows_is_left_out_however_far_they_lie():
    table = confounded(6, 1, shift=10.0).sample(200).table
    model = fit(pd.concat([table.query("context != 'x2'"), table.query("context == 'x2'").head(2)]))
    assert model.contexts.loc["x2", "status"] == "too few rows"


def test_of_contexts_without_a_target_the_most_central_is_the_control():
    table = confounded(6, 1).sample(200).table
    table["context"] = table["context"].replace({"control": "mock", "x1": "drug", "x2": "toxin"})
    assert ub.fit_confounded(ub.read(table.iloc[::-1], context="context")).control == "mock"


def tied(seed, size):
    """A chain that the one intervention does not reach, so that it could point either way."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((600, size)).cumsum(axis=1), columns=[*"abc"[:size]])
    table["t"] = np.repeat([0, 3], 300) + rng.standard_normal(600)
    return table, np.repeat(["control", "t"], 300)


@pytest.mark.parametrize("seed", range(4))
def test_among_graphs_that_tie_neither_units_nor_order_choose(seed):
    table, labels = tied(seed, 2)
    one = fit(table.assign(context=labels), n_confounders=0).adjacency
    other = fit((7.3 * table + 100).assign(context=labels).iloc[::-1, ::-1], n_confounders=0)
    assert len(other.edges) == 1
    np.testing.assert_allclose(other.adjacency.loc[one.index, one.index], one, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_among_graphs_that_tie_the_names_do_not_choose(seed):
    table, labels = tied(seed, 3)
    one = fit(table.assign(context=labels), n_confounders=0)
    other = fit(table.set_axis([*"cbat"], axis=1).assign(context=labels), n_confounders=0)
    np.testing.assert_allclose(other.adjacency, one.adjacency, atol=1e-3)


def test_an_intervention_that_failed_is_reported_and_settles_nothing():
    truth = confounded()
    failed = replace(truth, targets={**truth.targets, "x1": ()})
    model = fit(failed.sample(1000).table)
    assert model.contexts.loc["x1", "status"] == "no detectable effect"
    assert any("did not move" in caution for caution in model.cautions)
    assert "x1" not in set(model.total_effects["cause"])


def test_an_effect_off_target_shows_as_misfit():
    table = confounded(seed=1).sample(1000).table
    table.loc[table["context"] == "x1", "x2"] *= 1.5
    model = fit(table)
    assert "fits well" not in model.verdict
    assert model.contexts["fit_p_value"].idxmin() == "x1"


@pytest.mark.parametrize("seed", range(5))
def test_noise_does_not_become_a_graph(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_t(4, (2100, 6)), columns=list("abcdef"))
    table["context"] = np.repeat(["control", *"abcdef"], 300)
    assert fit(table).edges.empty
    for name in "abc":
        table.loc[table["context"] == name, name] += 3
    assert fit(table).edges.empty


@pytest.mark.parametrize("seed", range(3))
def test_rare_counts_that_happen_to_coincide_make_no_edge(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.poisson(np.geomspace(0.003, 2, 45), (1500, 45))).add_prefix("g")
    table["context"] = np.repeat(["control", "g44", "g43"], 500)
    for name in ("g44", "g43"):
        table.loc[table["context"] == name, name] = 0
    model = ub.fit_confounded(ub.read(table, context="context", normalize="none"))
    assert model.edges.empty
    assert "fits well" in model.verdict


@pytest.mark.parametrize("n_intervened", [None, 3])
def test_units_and_order_change_nothing(n_intervened):
    table = confounded(6, 1, n_intervened=n_intervened, seed=4).sample(500).table
    units = pd.Series([1000, 0.01, 1, 1, 7, 0.3], index=table.columns[1:])
    changed = (table[units.index] * units + 1e6).assign(context=table["context"]).iloc[::-1, ::-1]
    model, other = fit(table), fit(changed)
    names = model.features
    adjacency = other.adjacency.loc[names, names].mul(units, axis=0) / units
    np.testing.assert_allclose(adjacency, model.adjacency, atol=1e-4)
    np.testing.assert_allclose(
        other.loadings.loc[names].div(units, axis=0), model.loadings, atol=1e-4
    )
    assert other.identified.loc[names, names].equals(model.identified)


@pytest.mark.parametrize("seed", range(2))
def test_degenerate_data_gives_finite_answers(seed):
    table = confounded(6, 2, seed=seed).sample(200).table
    shares = np.exp(table.iloc[:, 1:] / 5)
    knocked_out = table.assign(x1=table["x1"].where(table["context"] != "x1", 0.0))
    tiny = pd.concat([table.query("context != 'x2'"), table.query("context == 'x2'").head(1)])
    wide = confounded(50, 2, n_intervened=1, seed=seed).sample(10).table
    for case in [
        table.assign(half=table["x1"] / 2),
        shares.div(shares.sum(axis=1), axis=0).astype("float32").assign(context=table["context"]),
        knocked_out,
        wide,
        table[["context", "x1", "x2"]],
        tiny,
    ]:
        model = fit(case)
        assert is_finite(model)
    assert model.edges["identified"].any()
    assert model.contexts.loc["x2", "status"] == "too few rows"


def test_the_bootstrap_gives_true_edges_a_high_frequency():
    model = fit(confounded(6, 1).sample(500).table, bootstrap=4)
    assert len(model.edges) == np.count_nonzero(confounded(6, 1).B) > 0
    assert (model.edges["frequency"] >= 0.75).all()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"method": "ica"}, "likelihood"),
        ({"n_confounders": 7}, "from 0 to 4"),
        ({"n_confounders": 1.5}, "whole number"),
        ({"method": "tensor", "cycles": True}, "causal order"),
        ({"method": "tensor", "targets": {"x1": ["x1", "x2"]}}, "one target"),
    ],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(ub.InputError, match=named):
        ub.fit_confounded(confounded(4, 1).exact(), **options)


def test_the_tensor_method_refuses_what_it_cannot_hold_or_does_not_have():
    with pytest.raises(ub.InputError, match="GB"):
        ub.fit_confounded(confounded(60).exact(), method="tensor")
    with pytest.raises(ub.InputError, match="cumulants"):
        ub.fit_confounded(confounded().exact(cumulants=False), method="tensor")


def test_light_tunnel_effects_are_true(public_data):
    truth = pd.read_csv(public_data / "light-tunnel/adjacency_lt_standard.csv", index_col=0)
    settings = ["red", "green", "blue", "pol_1", "pol_2"]
    settings += [f"l_{i}{j}" for i in "123" for j in "12"]
    sensors = [f"{kind}_{i}" for kind in ("ir", "vis") for i in "123"]
    features = [*settings, *sensors, "current", "angle_1", "angle_2"]
    files = {name: f"uniform_{name}_mid.csv" for name in settings}
    with ZipFile(public_data / "light-tunnel/lt_interventions_standard_v1.zip") as archive:
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        tables = {
            label: pd.read_csv(archive.open(members[file]), usecols=features)
            for label, file in (files | {"control": "uniform_reference.csv"}).items()
        }
    model = ub.fit_confounded(ub.read(tables, control="control"))
    real = true_weights(model.total_effects.query("q_value < 0.01"), truth) != 0
    assert real.sum() >= 26
    assert (~real).sum() <= 2
    findings = model.edges.query("identified")
    assert true_weights(findings, truth).all()
    assert findings["effect"].tolist() == ["current", "current", "angle_1", "angle_2", "current"]
    renamed = {f"run {99 - k}": rows.iloc[:, ::-1] for k, rows in enumerate(tables.values())}
    targets = dict(zip(renamed, settings, strict=False))
    other = ub.fit_confounded(ub.read(renamed, control="run 88"), targets=targets)
    assert other.edges[["cause", "effect", "identified"]].equals(
        model.edges[["cause", "effect", "identified"]]
    )


def test_sachs_is_said_to_fit_poorly(public_data):
    files = sorted((public_data / "sachs").glob("[134567]. *.xls"))
    inhibited = ["pakts473", "PKC", "PIP2", "pmek", "PIP3"]
    experiment = ub.read(files, control=files[0].stem, normalize="log")
    targets = {file.stem: name for file, name in zip(files[1:], inhibited, strict=True)}
    model = ub.fit_confounded(experiment, targets=targets)
    assert is_finite(model)
    assert "fits poorly" in model.verdict
