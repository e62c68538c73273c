import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space

import unbraid as ub
from unbraid.confounded.result.identification import moves_of, next_interventions, settled

CHAIN = np.diag([0.8, -0.6, 0.5], k=-1)  # 0 -> 1 -> 2 -> 3


def on(*targets, size=4):
    return np.array([np.isin(np.arange(size), hit) for hit in targets])


def determined(B, hit, cycles=False):
    return settled(moves_of(B, hit), cycles, np.arange(len(B))).determined


def test_one_intervention_on_a_chain_settles_no_edge_unless_it_has_one_descendant():
    assert not determined(CHAIN, on(0)).any()
    assert determined(CHAIN, on(2))[3, 2]


def test_a_joint_intervention_settles_less_than_its_parts():
    assert determined(CHAIN, on(0, 1, 2))[CHAIN != 0].all()
    assert not determined(CHAIN, on([0, 1], 2))[CHAIN != 0].all()


@given(st.integers(0, 1000), st.booleans())
def test_an_intervention_on_every_feature_settles_everything(seed, cycles):
    B = ub.simulate.confounded(8, cycles=cycles, seed=seed).B
    assert settled(moves_of(B, np.eye(8, dtype=bool)), cycles, np.arange(8)).either.all()


@given(st.integers(0, 1000))
def test_just_the_determined_entries_are_shared_by_all_graphs_with_these_total_effects(seed):
    B, hit = ub.simulate.confounded(8, seed=seed).B, np.eye(8, dtype=bool)[:4]
    ruled_out, known, _ = vars(settled(moves_of(B, hit), False, np.arange(8))).values()
    assert not B[ruled_out].any()
    G = np.linalg.inv(np.eye(8) - B)
    for effect in range(8):
        causes = np.flatnonzero(~ruled_out[effect])
        equations = G[causes][:, [t for t in range(4) if t != effect]].T.round(12)
        freedom = np.abs(null_space(equations)).sum(axis=1) if len(causes) else np.empty(0)
        np.testing.assert_array_equal(known[effect, causes], freedom < 1e-6)


def test_a_change_that_the_graph_misses_withdraws_the_ruling():
    scores = np.array([[0, 0, 30.0, 20.0]])
    assert settled(moves_of(CHAIN, on(2), scores), False, np.arange(4)).ruled_out[0, 3]
    scores[0, 0] = 10.0
    assert not settled(moves_of(CHAIN, on(2), scores), False, np.arange(4)).ruled_out[0, 3]


def test_a_context_that_shifts_no_mean_is_believed_to_move_what_the_graph_says():
    assert moves_of(CHAIN, on(2), np.zeros((1, 4))).moved[0].tolist() == [False, False, True, True]


def test_the_next_intervention_counts_what_it_would_settle():
    known = moves_of(CHAIN, on(0, 2))
    now = settled(known, False, np.arange(4))
    features, counts = next_interventions(CHAIN, known, False, now, CHAIN != 0)
    already = determined(CHAIN, on(0, 2))
    gained = (determined(CHAIN, on(0, 2, 1)) & ~already & (CHAIN != 0)).sum()
    assert (features[counts.argmax()], counts.max()) == (1, gained)
