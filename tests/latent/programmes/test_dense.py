"""Edges from cuts, on the exact covariances of the noise terms."""

import numpy as np
import pytest

from unbraid.latent.programmes.cuts import Change, whole_cuts
from unbraid.latent.programmes.dense import blind_unmixing, with_cut_edges
from unbraid.latent.programmes.edges import judged_edges
from unbraid.latent.programmes.noise import Noise
from unbraid.latent.programmes.search import Graph

CHAIN = np.diag([0.7, 0.7], -1)  # the row is the child


def edges(taken, before=None, sparse=(), nested=None):
    """Whether each edge is a finding, if contexts take `taken` from the terms' covariances."""
    size = len(taken)
    before, ones = np.eye(size) if before is None else before, np.ones((size, size))
    weights = 0 * ones if nested is None else nested
    graph = Graph(weights, ones / 100, 9 * ones, 9 * ones, None, 0.03, np.isin(range(size), sparse))
    change = Change(before, before - taken, ones / 2500, np.ones((size, 1), bool))
    found = judged_edges(
        with_cut_edges(graph, change, 6.0), whole_cuts(size), ones[0], [""] * size, ancestry=False
    )
    return {(edge.cause, edge.effect): edge.identified for edge in found}


def cut_by(weights, shares):
    return np.c_[shares] * (np.linalg.inv(np.eye(len(weights)) - weights) - np.eye(len(weights)))


def test_whole_cuts_give_the_direct_edges():
    assert edges(cut_by(CHAIN, [1, 1, 1])) == {(0, 1): True, (1, 2): True}


@pytest.mark.parametrize("share", [0, 0.5])
def test_what_a_partial_cut_leaves_of_a_path_is_a_lead(share):
    assert edges(cut_by(CHAIN, [1, share, 1]))[0, 2] is False


def test_a_gene_set_edge_that_may_run_through_a_dense_programme_is_a_lead():
    nested = np.array([[0, 0, 0], [0, 0, 0], [0.5, 0.7, 0]])
    assert edges(np.zeros((3, 3)), sparse=[0, 2], nested=nested) == {(0, 2): False, (1, 2): True}


def test_a_cut_from_a_common_cause_is_no_finding():
    before = np.array([[1, 0.4], [0.4, 1]])
    assert edges(np.array([[0, 0], [0.3, 0]]), before) == {(0, 1): False}


def test_cuts_that_show_both_ways_give_one_lead():
    assert edges(np.array([[0, 0.3], [0.301, 0]])) == {(0, 1): False}


def test_covariances_that_stray_every_way_give_hardly_an_edge():
    assert len(edges(0.06 * np.random.default_rng(0).normal(size=(8, 8)) * (1 - np.eye(8)))) <= 1


def test_the_read_out_is_blind_to_escaping_cells_and_to_depth():
    responders = np.exp(np.random.default_rng(0).normal(0, 0.7, (2, 12)))
    means, noise = 0.7 * responders + 0.3, Noise(np.ones(12), np.zeros((12, 0)))
    unmixing = blind_unmixing(np.log(means), noise, np.arange(12) > 0)
    assert (unmixing @ ((responders - 1) / means).T) == pytest.approx(np.eye(2) / 0.7)
    assert unmixing.sum(axis=1) == pytest.approx([0, 0])
    assert not unmixing[:, 0].any()
    assert blind_unmixing(np.log(means), noise, np.arange(12) < 4) is None


def test_a_faint_cut_is_a_lead_and_rules_out_no_path():
    taken = np.array([[0, 0.075, 0], [0, 0, 0], [0.4, 0.4, 0]])
    assert edges(taken) == {(1, 0): False, (0, 2): False, (1, 2): False}
