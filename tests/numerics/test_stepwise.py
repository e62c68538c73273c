import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unbraid.numerics.stepwise import stepwise


def problem(seed):
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((40, 9)) @ (np.eye(9) + 0.4 * rng.standard_normal((9, 9)))
    outcome = design[:, :3].sum(axis=1) + rng.standard_normal(40)
    return design, outcome, np.append(rng.random(8) < 0.5, True)


@given(st.integers(0, 1000))
def test_each_step_is_least_squares_and_the_last_is_a_local_minimum(seed):
    design, outcome, chosen = problem(seed)

    def cost(used):
        weights = np.linalg.lstsq(design[:, used], outcome)[0]
        return np.sum((outcome - design[:, used] @ weights) ** 2) + 6 * used.sum()

    last = chosen
    for used, weights in stepwise(design.T @ design, design.T @ outcome, chosen, np.full(8, 6.0)):
        np.testing.assert_allclose(
            weights[used], np.linalg.lstsq(design[:, used], outcome)[0], 1e-5
        )
        assert cost(used) < cost(last)
        last = used
    assert last[-1]
    assert all(cost(last ^ flip) >= cost(last) for flip in np.eye(9, dtype=bool)[:8])


def test_an_entry_that_is_not_allowed_is_never_added():
    design, outcome, _ = problem(0)
    start = (design.T @ design, design.T @ outcome, np.zeros(9, dtype=bool), np.full(9, 6.0))
    assert any(used[0] for used, _ in stepwise(*start))
    assert not any(used[0] for used, _ in stepwise(*start, lambda index, _: index != 0))


def test_an_entry_is_exchanged_for_a_better_one_that_resembles_it():
    curvature = np.array([[1, 0.98], [0.98, 1]])
    start = curvature, curvature @ [0, 10], np.array([True, False]), np.full(2, 6.0)
    assert not list(stepwise(*start))
    assert [used.tolist() for used, _ in stepwise(*start, exchanges=1)] == [[False, True]]
