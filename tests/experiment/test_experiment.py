import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import unbraid as ub
from tests.screens import assert_moments, counts, in_small_blocks, measurements

FRAME = measurements(rows=151)


@pytest.fixture(params=["in memory", "streamed"])
def experiment(request, tmp_path, monkeypatch):
    if request.param == "in memory":
        return ub.read(FRAME, context="label", control="ctrl")
    in_small_blocks(monkeypatch)
    FRAME.to_parquet(tmp_path / "rows.parquet", row_group_size=70)
    return ub.read(tmp_path / "rows.parquet", context="label", control="ctrl")


def collected(experiment):
    """Every row's first feature, by way of `summarize`."""
    (values,) = experiment.summarize(
        lambda scores, contexts: (list(scores[:, 0] + experiment.means[contexts, 0]),)
    )
    return np.round(values, 5)


def test_summarize_sees_centred_scores_in_order_of_context(experiment):
    def cubes(scores, contexts):
        assert (np.diff(contexts) >= 0).all()
        return (np.bincount(contexts, scores[:, 0] ** 3, 3),)

    basis = np.array([[1.0], [1e-3], [50]])
    scores = (FRAME[["a", "b", "c"]] @ basis)[0].groupby(FRAME["label"])
    expected = scores.apply(lambda s: ((s - s.mean()) ** 3).sum())
    assert_allclose(experiment.summarize(cubes, basis)[0], expected)
    assert_allclose(experiment.covariances(basis).ravel(), scores.var(ddof=0))


def test_subset(experiment):
    part = experiment.subset(["Müller", "ctrl"])
    assert_moments(part, FRAME[FRAME["label"] != "IFN/é"])
    assert (part.control, len(collected(part))) == ("ctrl", part.counts.sum())
    assert experiment.subset("Müller").control is None


def test_resample_is_a_seeded_half_without_replacement(experiment):
    half = experiment.resample(3)
    drawn = FRAME[FRAME["a"].isin(collected(half))]
    assert half.counts.tolist() == np.ceil(experiment.counts / 2).tolist()
    assert_moments(half, drawn)
    assert_moments(experiment.resample(3), drawn)
    assert_moments(half.subset("ctrl"), drawn[drawn["label"] == "ctrl"])
    assert set(collected(experiment.resample(4))) != set(drawn["a"])


@pytest.mark.parametrize("run", [16, 4096])
def test_the_half_is_the_same_however_the_rows_are_split(experiment, tmp_path, monkeypatch, run):
    monkeypatch.setattr("unbraid.rows.halves.RUN", run)
    half = experiment.resample(3)
    assert half.counts.tolist() == np.ceil(experiment.counts / 2).tolist()
    for start in range(0, len(FRAME), 60):
        FRAME[start : start + 60].to_csv(tmp_path / f"{start:04}.csv", index=False)
    in_small_blocks(monkeypatch)
    files = ub.read(sorted(tmp_path.glob("*.csv")), context="label", control="ctrl")
    assert set(collected(files.resample(3))) == set(collected(half))


def test_every_row_is_drawn_about_as_often(experiment):
    draws = np.concatenate([collected(experiment.resample(seed)) for seed in range(20)])
    times = pd.Series(draws).value_counts().reindex(FRAME["a"], fill_value=0)
    assert times.var() == pytest.approx(20 / 4, rel=0.4)


def test_held_out_rows_take_the_models_features_and_depth():
    preparation = ub.read(counts(), context="label", n_variable=5).preparation
    constant = preparation.features[0]
    new = counts(seed=1).assign(**{constant: 0})
    held_out = ub.read(
        new.iloc[:, ::-1].assign(lane=[1, 2] * 120).rename(columns=str.upper), context="label"
    )
    assert constant.upper() not in held_out.features
    prepared = held_out.prepared_as(preparation)
    assert prepared.features == preparation.features
    assert_allclose(prepared.counting_variance, preparation.counting_variance)
    depth = new[list(preparation.depth_features)] @ preparation.depth_weights
    sums = new.assign(depth=depth).groupby("label").sum()
    largest = int(np.argmax(prepared.counts))  # the others are offset to its composition
    expected = (sums[list(preparation.features)] / sums[["depth"]].to_numpy()).iloc[largest]
    assert_allclose(np.exp(prepared.means[largest]), expected, atol=0.01)


def test_a_constant_has_a_variance_of_exactly_zero():
    frame = FRAME.assign(a=FRAME["a"].where(FRAME["label"] != "ctrl", 0.1))
    experiment = ub.read(frame, context="label")
    assert not experiment.covariances()[2, 0].any()
    assert (experiment.variances[2, 0], experiment.means[2, 0]) == (0, 0.1)


def test_moments_align_by_name():
    covariance = pd.DataFrame([[2.0, 1], [1, 3]], index=["a", "b"], columns=["a", "b"])
    experiment = ub.Experiment.from_moments(
        {0: covariance, 1: covariance.iloc[::-1, ::-1]},
        means={0: [1, 2], 1: pd.Series({"b": 2, "a": 1})},
        control=0,
    )
    assert (experiment.control, experiment.exact, experiment.has_rows) == ("0", True, False)
    assert_allclose(experiment.covariances(), [covariance] * 2)
    assert_allclose(experiment.means, [[1, 2]] * 2)


@pytest.mark.parametrize(("rank", "units"), [(5, [1, 1e6, 1, 1e-6, 1]), (3, 1)])
def test_precisions_are_inverted_or_pseudo_inverted(rank, units):
    root = np.random.default_rng(0).normal(size=(rank, 5))
    experiment = ub.Experiment.from_precisions({"k": (root * units).T @ (root * units)})
    assert_allclose(
        experiment.pooled * np.outer(units, units), np.linalg.pinv(root.T @ root, 1e-12)
    )


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (np.eye(3), {}, "shape"),
        ([[1, 2], [2, 1]], {}, "not positive"),
        ([[1, 0.5], [0, 1]], {}, "not symmetric"),
        ([[1, 0], [0, np.nan]], {}, "NaN"),
        (np.eye(2), {"counts": {"a": 5}}, "nothing for 'b'"),
        (np.eye(2), {"control": "c"}, "no context 'c'"),
    ],
)
def test_bad_moments_get_a_message(second, options, message):
    with pytest.raises(ub.InputError, match=message):
        ub.Experiment.from_moments({"a": np.eye(2), "b": second}, **options)
