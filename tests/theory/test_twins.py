from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from unbraid import theory

seeds = st.integers(0, 10_000)


def edge_counts(twins):
    """Check that two valid, distinct models have equal covariances, and count their edges."""
    first, second = twins
    assert_allclose(first.exact().covariances(), second.exact().covariances(), rtol=1e-7)
    assert not np.allclose(first.H, second.H)
    assert first.hits == second.hits
    for twin in twins:
        assert_allclose(np.abs(twin.H).max(axis=1), 1)
        assert all(len(hit) == 1 for hit in twin.hits.values())
        for matrix in (twin.B0, *twin.Bk.values()):
            assert not np.tril(matrix, -1).any()
            assert (np.diag(matrix) > 0).all()
    return [np.count_nonzero(twin.adjacency) for twin in twins]


def test_section_1_1_gives_the_papers_covariances():
    twins = theory.motivating_twins()
    assert edge_counts(twins) == [1, 0]
    assert_allclose(twins[1].exact().covariances(), [[[20, -16], [-16, 13]], [[8, -7], [-7, 6.25]]])


def test_appendix_b_gives_the_papers_precisions():
    twins = theory.variance_only_twins()
    assert edge_counts(twins) == [1, 0]
    precisions = np.linalg.inv(twins[1].exact().covariances())
    assert_allclose(precisions, [[[1, 1], [1, 2]], [[4, 4], [4, 5]], [[1, 1], [1, 5]]])


@given(st.integers(2, 6), seeds)
def test_a_latent_without_a_context_loses_its_parents(d, seed):
    complete, reduced = edge_counts(theory.missing_intervention_twins(d, seed))
    assert (complete, reduced) == (d * (d - 1) // 2, (d - 1) * (d - 2) // 2)


@given(seeds)
def test_soft_interventions_leave_parameters_and_graph_open(seed):
    assert edge_counts(theory.soft_parameter_twins(0.7, seed)) == [1, 1]
    triangle, chain = theory.soft_graph_twins(seed)
    assert edge_counts((triangle, chain)) == [3, 2]
    assert all(matrix[0, 2] == 0 for matrix in chain.Bk.values())


def test_one_intervention_cannot_tell_a_chain_from_a_fork_and_a_second_can():
    chain, fork = theory.few_interventions_twins()
    assert np.argwhere(chain.adjacency.to_numpy()).tolist() == [[0, 1], [1, 2]]
    assert np.argwhere(fork.adjacency.to_numpy()).tolist() == [[0, 1], [0, 2]]
    first, second = chain.exact(), fork.exact()
    assert_allclose(first.means, second.means, atol=1e-12)
    assert_allclose(first.covariances(), second.covariances(), atol=1e-12)
    assert_allclose(first.cumulants, second.cumulants, atol=1e-12)
    first, second = (replace(twin, targets={"x2": ("x2",)}).exact() for twin in (chain, fork))
    assert first.means != pytest.approx(second.means, abs=0.1)
