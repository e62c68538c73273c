from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from unbraid.latent.search.selection import stepwise

NO_EDGES = (np.zeros(0, int), np.zeros(0, int))


def best_value(information, pull, chosen):
    inside = np.flatnonzero(chosen)
    return -pull[inside] @ np.linalg.solve(information[np.ix_(inside, inside)], pull[inside])


@given(st.integers(0, 1000))
def test_no_single_change_improves_the_choice(seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(30, 6)) + rng.normal(size=(30, 1))
    information = design.T @ design
    pull = design.T @ (design[:, :2] @ [1, -1] + rng.normal(size=30))
    chosen, values, _ = stepwise(
        information, pull, rng.random(6) < 0.5, np.full(6, 4.0), NO_EDGES, 1
    )
    assert_allclose((information @ values)[chosen], pull[chosen], rtol=1e-5, atol=1e-5)
    for other in map(np.array, product([False, True], repeat=6)):
        if np.sum(other != chosen) == 1:
            gain = best_value(information, pull, chosen) - best_value(information, pull, other)
            assert gain <= 4 * (other.sum() - chosen.sum()) + 1e-6


def test_the_weakest_edge_of_a_cycle_stays_out():
    ends = np.array([0, 1, 2]), np.array([1, 2, 0])
    pull, none = np.array([9.0, 7.0, 8.0]), np.zeros(3, bool)
    chosen = stepwise(np.eye(3), pull, none, np.ones(3), ends, 3)[0]
    assert chosen.tolist() == [True, False, True]
