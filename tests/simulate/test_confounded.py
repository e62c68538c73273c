import numpy as np
import pytest
from scipy.stats import kurtosis

import unbraid as ub


@pytest.mark.parametrize("kind", ["do", "stochastic", "knock-down", "shift"])
def test_rows_have_the_exact_moments(kind):
    targets = {"one": "x1", "two": ["x2", "x3"]}
    truth = ub.simulate.confounded(4, 2, interventions=kind, cycles=True, targets=targets)
    exact, rows = truth.exact(), truth.sample(40_000)
    drawn, sd = rows.experiment(), np.sqrt(exact.variances.max(axis=0))
    np.testing.assert_allclose(drawn.means / sd, exact.means / sd, atol=0.03)
    units = np.outer(sd, sd)
    np.testing.assert_allclose(drawn.covariances() / units, exact.covariances() / units, atol=0.05)
    control = rows.table.query("context == 'control'")["x1"]
    expected = exact.cumulants[0, 0, 0, 0, 0] / exact.variances[0, 0] ** 2
    assert kurtosis(control) == pytest.approx(expected, abs=0.25)


def test_rows_follow_the_structural_equations():
    truth = ub.simulate.confounded(5, 2)
    rows = truth.sample(2000)
    x, hit = rows.table[list(truth.features)].to_numpy(), (rows.table["context"] == "x1").to_numpy()
    noise = x - x @ truth.adjacency.to_numpy() - rows.latents.to_numpy() @ truth.A.T
    np.testing.assert_allclose(
        noise[~hit & (rows.table["context"] == "control")].std(axis=0), truth.noise_sd, rtol=0.06
    )
    assert np.ptp(x[hit, 0]) == 0
    assert x[hit, 0][0] == pytest.approx(2 * np.sqrt(truth.exact().variances[0, 0]))


def test_graphs_have_the_degree_asked_for_and_cycles_only_on_request():
    graphs = [ub.simulate.confounded(20, seed=seed).B for seed in range(30)]
    assert np.mean([2 * np.count_nonzero(B) / 20 for B in graphs]) == pytest.approx(2.5, abs=0.2)
    assert not any(np.linalg.matrix_power(B, 20).any() for B in graphs)
    loops = [ub.simulate.confounded(20, cycles=True, seed=seed).B for seed in range(10)]
    assert 0.1 < max(np.abs(np.linalg.eigvals(B)).max() for B in loops) < 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"interventions": "soft"}, "knock-down"),
        ({"n_intervened": 11}, "n_intervened"),
        ({"targets": {"a": "y"}}, "'y'"),
        ({"laws": ["cauchy"]}, "laplace"),
    ],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(ub.InputError, match=named):
        ub.simulate.confounded(**options)
