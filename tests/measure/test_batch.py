import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from tests.screens import assert_moments, in_small_blocks, measurements, reported

FEATURES = ["a", "b", "c"]


@pytest.mark.parametrize("streamed", [False, True])
def test_shifts_are_those_of_least_squares_in_an_unbalanced_design(streamed, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    frame, rng = measurements(300), np.random.default_rng(1)
    day = np.where(
        (frame["label"] == "ctrl") & (rng.random(300) < 0.7), 0, rng.integers(3, size=300)
    )
    frame[FEATURES] += (
        np.outer(day**2 + 4 * (frame["label"] == "ctrl"), frame[FEATURES].std()) + 1e6
    )
    days = pd.get_dummies(day, dtype=float).to_numpy()[:, 1:]
    design = np.c_[days, pd.get_dummies(frame["label"], dtype=float)]
    shifts = days @ np.linalg.lstsq(design, frame[FEATURES] - 1e6)[0][:2]
    experiment = ub.read(frame.assign(day=day), context="label", batch="day")
    frame[FEATURES] -= shifts - shifts.mean(axis=0)
    assert_moments(experiment, frame, 1e-6)


def test_contexts_that_no_batch_links_to_the_control_are_left_out():
    frame = measurements()
    frame["day"] = np.where(frame["label"] == "Müller", "late", "early")
    experiment = ub.read(frame, context="label", control="ctrl", batch="day")
    assert_moments(experiment, frame[frame["day"] == "early"].drop(columns="day"))
    assert "cannot be told apart for 'Müller'" in reported(experiment)
    with pytest.raises(ub.InputError, match="cannot be told apart"):
        ub.read(frame, context="label", control="Müller", batch="day")


def test_rows_with_no_batch_are_counted():
    frame = measurements()
    experiment = ub.read(frame, context="label", batch=[None] * 5 + ["one"] * 55)
    assert_moments(experiment, frame.iloc[5:])
    assert "5 rows with no batch" in reported(experiment)
