import numpy as np
import pytest

import unbraid as ub


def fitted(rows, width, first=(), times=1.0):
    """One context's first feature is `times` as wide, and its `first` rows hold these values."""
    rng = np.random.default_rng(1)
    data = {k: rng.normal(size=(rows if k else 5000, width)) for k in range(3)}
    data[1][:, 0] *= times
    data[1][: len(first)] = np.outer(first, np.ones(width))
    return ub.fit_latent(ub.read(data, control=0)), data[1]


@pytest.mark.parametrize(
    ("rows", "width", "junk"),
    [(12, 20, [30]), (400, 6, [1e5, 25])],
    ids=["most of a small context's spread", "hidden by worse"],
)
def test_junk_is_left_out_and_can_still_be_scored(rows, width, junk):
    model, given = fitted(rows, width, junk)
    assert (model.contexts.loc["1", "rows"], model.nodes) == (rows - len(junk), [])
    assert len(model.transform(given)) == rows


def test_a_wide_context_with_fewer_rows_than_features_has_no_junk():
    model, _ = fitted(12, 20, times=25)
    assert (model.contexts.loc["1", "rows"], model.nodes) == (12, ["1"])


def test_junk_that_does_no_harm_is_not_worth_measuring_again():
    model, _ = fitted(5000, 6, [6])
    assert (model.contexts.loc["1", "rows"], model.nodes) == (5000, [])
