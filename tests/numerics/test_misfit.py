import numpy as np
import pytest

from unbraid.numerics.misfit import Departure, Grade, effective_rows, grade, misfit_size, verdict

ENTRIES = 200


def departure(rows, misfit, size=2000):
    rng = np.random.default_rng(0)
    squares = rng.chisquare(ENTRIES, (2, size)) * (1 / rows + misfit**2)
    return Departure(squares, np.full((2, size), ENTRIES / rows), np.full((2, size), ENTRIES))


def test_sampling_alone_is_seldom_misfit_and_the_test_holds_its_level():
    found = departure(500, 0)
    assert np.mean(found.misfit > 0) < 0.02
    assert np.mean(found.p_values < 0.05) == pytest.approx(0.05, abs=0.015)


def test_the_size_of_misfit_is_recovered():
    assert np.median(departure(10_000, 0.1).misfit) == pytest.approx(0.1, rel=0.02)


def test_more_rows_are_never_worth_less():
    rows = np.geomspace(10, 1e9, 200)
    worth = effective_rows(
        rows, misfit_size(ENTRIES * (1 / rows + 0.05**2), ENTRIES / rows, ENTRIES)
    )
    assert worth[-1] == pytest.approx(1 / 0.05**2, rel=1e-3)
    assert (np.diff(worth) >= 0).all()


@pytest.mark.parametrize(
    ("p_value", "explained", "distortion", "expected"),
    [
        (0.3, 0.2, 0.0, Grade.WELL),
        (1e-9, 0.95, 0.1, Grade.CLOSELY),
        (1e-9, 0.7, 0.1, Grade.ROUGHLY),
        (1e-9, 0.3, 0.1, Grade.POORLY),
        (1e-9, 0.99, 2.0, Grade.POORLY),
    ],
)
def test_grades(p_value, explained, distortion, expected):
    given = np.full(3, p_value), np.full(3, explained), np.full(3, distortion)
    assert grade(*given) is expected
    assert f"fits {expected.value}" in verdict(["a", "b", "c"], *given)
