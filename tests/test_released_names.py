"""Whatever the manual of release 0.1.0 names must go on working."""

import inspect

import numpy as np
import pytest

import unbraid as ub
import unbraid.limits
import unbraid.sklearn
from tests.fits import case
from unbraid.cli import main

TEXT = "encoding delimiter decimal"
READ = f"""context control features exclude normalize layer batch labels ignore gene_set n_variable
    keep_targets feature_names missing_label drop_nonfinite {TEXT} sheet client"""
LATENT = "method interventions n_latents fdr gamma seed"
CONFOUNDED = "targets method n_confounders cycles seed"
TENSOR = "decomposition joint matching_penalty cut"
SURVIVAL = f"time event event_value patient covariates gene_map log fdr {TEXT}"
SIMULATION = "protocol n_latents density guides n_inert n_unhit n_double noise n_nuisance"
NETWORK = "n_confounders degree cycles n_intervened"
SIMULATED = "n_features interventions shift seed"

OPTIONS = {
    "read": READ,
    "check": "fdr",
    "fit_latent": f"{LATENT} bootstrap",
    "fit_confounded": f"{CONFOUNDED} {TENSOR} fdr bootstrap",
    "load": "",
    "Experiment.from_moments": "counts means control cumulants",
    "Experiment.from_precisions": "counts means control",
    "LatentModel.predict": "contexts do",
    "LatentModel.sample": "n contexts do seed",
    "LatentModel.annotate": "key_added layer",
    "plot.graph": "highlight ax",
    "plot.top_features": "names n",
    "plot.heatmap": "ax",
    "plot.adjacency": "",
    "plot.fit": "",
    "survival.analyze": SURVIVAL,
    "simulate.latent": f"{SIMULATION} {SIMULATED} targets_per_context",
    "simulate.confounded": f"{NETWORK} {SIMULATED}",
    "sklearn.LatentTransformer": f"control normalize {LATENT}",
    "sklearn.ConfoundedTransformer": f"control normalize {CONFOUNDED}",
}
COMMANDS = {
    "demo": "output",
    "latent": f"{READ} {LATENT} bootstrap output",
    "confounded": f"{READ} {CONFOUNDED} {TENSOR} fdr bootstrap output",
    "check": f"{READ} output",
    "apply": f"check layer feature_names drop_nonfinite {TEXT} sheet client output",
    "survival": f"{SURVIVAL} output",
    "simulate latent": f"{SIMULATION} {SIMULATED} rows output",
    "simulate confounded": f"{NETWORK} {SIMULATED} rows output",
}
MODULES = {
    "metrics": """latent_errors confounded_errors shd mcc same_grouping match_latents
        target_accuracy best_order""",
    "theory": """motivating_twins missing_intervention_twins variance_only_twins soft_graph_twins
        soft_parameter_twins few_interventions_twins latent_dimension difference_ranks
        same_target_groups deviation_scores partial_order_rq""",
    "limits": "MAX_FEATURES MAX_CONTEXTS MAX_BATCHES MAX_LATENTS MIN_ROWS",
}
MEMBERS = {
    "latent": "targets latents mixing unmixing noise_variance weights mechanisms shifts",
    "confounded": "identified total_effects next_interventions confounders mechanisms",
}


def lacking(names, present):
    return set(names.split()) - set(present)


@pytest.mark.parametrize("name", OPTIONS)
def test_functions_take_their_options(name):
    function = ub
    for part in name.split("."):
        function = getattr(function, part)
    assert not lacking(OPTIONS[name], inspect.signature(function).parameters)


@pytest.mark.parametrize("line", COMMANDS)
def test_commands_take_their_options(line):
    command = main
    for word in line.split():
        command = command.commands[word]
    flags = [flag[2:].replace("-", "_") for param in command.params for flag in param.opts]
    assert not lacking(COMMANDS[line].replace("client", "scheduler"), flags)


@pytest.mark.parametrize("module", MODULES)
def test_modules_hold_their_names(module):
    assert not lacking(MODULES[module], dir(getattr(ub, module)))


@pytest.mark.parametrize("kind", MEMBERS)
def test_a_model_has_its_members_and_columns(kind):
    model = case(kind).model
    shared = "control features nodes adjacency loadings verdict cautions omissions readout mean"
    assert all(getattr(model, name) is not None for name in f"{shared} {MEMBERS[kind]}".split())
    assert not lacking("cause effect weight std_error p_value q_value identified", model.edges)
    assert not lacking("rows status target effect_size q_value fit fit_p_value", model.contexts)
    if kind == "latent":
        assert not lacking("intervened identified reliability", model.latents)
        assert not lacking("other_targets", model.contexts)
        assert model.paper_matrices()._fields == ("H", "B0", "Bk")
    else:
        assert not lacking("gain", model.contexts)


@pytest.mark.parametrize("kind", MEMBERS)
def test_the_guide_s_program_runs(kind, tmp_path):
    table, model = case(kind).table, case(kind).model
    experiment = ub.read(table, context="label", control="control")
    assert experiment.omissions == model.omissions[: len(experiment.omissions)]
    assert not lacking(
        "status effect_size p_value q_value rank_two_score fit_p_value fit_q_value",
        ub.check(experiment),
    )
    scores = model.transform(table)
    np.testing.assert_allclose(scores, (table[model.features] - model.mean) @ model.readout.T)
    assert model.score(experiment) > 0
    first, second = model.nodes[:2]
    assert model.predict([first, second]).covariance.shape == (5, 5)
    assert model.sample(100, do={first: -2}).shape == (100, 5)
    assert model.cross_covariance().shape == model.loadings.shape
    assert model.to_networkx().number_of_edges() == len(model.edges)
    model.report(tmp_path / "report.html")
    model.save(tmp_path / "model.json")
    assert str(ub.load(tmp_path / "model.json")) == str(model)
    assert ub.plot.graph(model, highlight=[first]).axes
