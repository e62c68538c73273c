from dataclasses import replace
from functools import partial

import pandas as pd
import pytest

import unbraid as ub
from unbraid.fit import stability
from unbraid.fit.stability import match_refit_latents, with_stability


@pytest.fixture(scope="module")
def truth():
    return ub.simulate.latent(n_latents=3, n_features=6, density=1, shift=2, guides=2, n_inert=1)


@pytest.fixture(scope="module")
def table(truth):
    return truth.sample(800, seed=1).table


def read(table, **options):
    return ub.read(table, context="context", control="control", **options)


@pytest.fixture(scope="module")
def experiment(table):
    return read(table)


@pytest.fixture(scope="module")
def model(experiment):
    return ub.fit_latent(experiment)


@pytest.fixture(scope="module")
def weak():
    """So few rows that refits disagree."""
    return ub.simulate.latent(n_latents=4, shift=1).sample(80, seed=1).table


def assert_same_frequencies(found, expected):
    pd.testing.assert_series_equal(found.edges["frequency"], expected.edges["frequency"])
    pd.testing.assert_series_equal(found.contexts["frequency"], expected.contexts["frequency"])


def scripted(model, experiment, refits):
    answers = iter(refits)
    return with_stability(
        model, experiment, lambda _: next(answers), match_refit_latents, n=len(refits), seed=0
    )


def test_clear_findings_come_back_and_the_fit_is_unchanged(model, experiment):
    stable = ub.fit_latent(experiment, bootstrap=6)
    assert len(stable.edges) == 3
    assert stable.edges["frequency"].min() > 0.8
    assert stable.contexts["frequency"].min() > 0.8
    pd.testing.assert_frame_equal(stable.edges.drop(columns="frequency"), model.edges)


def test_edges_between_measured_features():
    experiment = ub.simulate.confounded(6, 1).sample(600, seed=1).experiment()
    stable = ub.fit_confounded(experiment, bootstrap=4)
    assert stable.edges["frequency"].min() >= 0.75
    assert (stable.contexts["frequency"] == 1).all()


def test_a_frequency_is_the_share_of_refits(model, experiment):
    fewer = replace(model, edges=model.edges.iloc[1:])
    turned = replace(
        model, edges=model.edges.rename(columns={"cause": "effect", "effect": "cause"})
    )
    stable = scripted(model, experiment, [model, fewer, fewer, turned])
    assert stable.edges["frequency"].tolist() == [0.25, 0.75, 0.75]


def test_a_context_that_changes_its_group_is_unstable(model, experiment):
    first, second = model.nodes[:2]
    moved = next(k for k, target in model.targets.items() if target == first and k != first)
    inert = next(k for k, target in model.targets.items() if target is None)
    contexts = model.contexts.copy()
    contexts.loc[[moved, inert], "target"] = second
    frequency = scripted(model, experiment, [model, replace(model, contexts=contexts)]).contexts
    assert frequency["frequency"][frequency["frequency"] < 1].to_dict() == {moved: 0.5, inert: 0.5}


def test_latents_match_through_contexts_whatever_their_names(model, table):
    other = ub.fit_latent(read(table, exclude=model.nodes))
    assert not set(other.nodes) & set(model.nodes)
    assert match_refit_latents(model, other) == {name: model.targets[name] for name in other.nodes}


def test_a_context_too_small_to_halve_has_no_frequency(truth, table):
    label = truth.contexts[1]
    small = table.drop(table.index[table["context"] == label][12:])
    frequency = ub.fit_latent(read(small), bootstrap=2).contexts["frequency"]
    assert list(frequency.index[frequency.isna()]) == [label]


def test_a_refused_refit_finds_nothing_and_is_reported(model, experiment):
    stable = with_stability(
        model, experiment, partial(ub.fit_latent, method="?"), match_refit_latents, n=2, seed=0
    )
    assert (stable.edges["frequency"] == 0).all()
    assert stable.cautions[-1].startswith("2 of 2 refits")


def test_the_answer_is_the_same_however_it_is_run(weak, monkeypatch):
    distributed = pytest.importorskip("distributed")
    experiment = read(weak)
    model = ub.fit_latent(experiment)
    run = partial(
        with_stability, model, refit=ub.fit_latent, match=match_refit_latents, n=5, seed=3
    )
    monkeypatch.setattr(stability, "WORTH_PROCESSES", float("inf"))
    serial = run(experiment)
    assert serial.edges["frequency"].between(0, 1, inclusive="neither").any()
    monkeypatch.setattr(stability, "WORTH_PROCESSES", 0.0)
    assert_same_frequencies(run(experiment), serial)
    cluster = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.Client(n_workers=1, **cluster) as client:
        with distributed.get_task_stream(client) as tasks:
            assert_same_frequencies(run(experiment.on(client)), serial)
        assert len(tasks.data) >= 5
        # Rows that live on the cluster are halved there, also by its only worker.
        lazy = pytest.importorskip("dask.dataframe").from_pandas(weak, 1).persist()
        assert_same_frequencies(run(read(lazy, client=client)), serial)


@pytest.mark.parametrize("n", [-1, 2.5, True])
def test_the_number_of_refits_is_checked(model, experiment, n):
    with pytest.raises(ub.InputError, match="number of refits"):
        with_stability(model, experiment, ub.fit_latent, match_refit_latents, n=n, seed=0)


def test_moments_cannot_be_resampled(truth):
    with pytest.raises(ub.InputError, match="only moments"):
        ub.fit_latent(truth.exact(), bootstrap=3)
