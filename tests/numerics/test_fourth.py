import numpy as np

from unbraid.numerics.fourth import form_sums, product_scatter, unpacked

ROWS = np.random.default_rng(0).standard_normal((50, 4))
CONTEXTS = np.repeat([0, 2], 25)


def test_the_packed_scatter_is_the_sum_of_fourth_powers():
    literal = np.einsum("na,nb,nc,nd->abcd", *[ROWS] * 4)
    np.testing.assert_allclose(unpacked(product_scatter(ROWS), 4), literal, atol=1e-10)


def test_forms_are_summed_by_context_and_an_absent_context_gets_zeros():
    sums, squares = form_sums(lambda f: f(ROWS, CONTEXTS), lambda k, rows: (k + 1) * rows**2, 3)
    np.testing.assert_allclose(sums[2], 3 * np.sum(ROWS[25:] ** 2, axis=0))
    np.testing.assert_allclose(squares[0], np.sum(ROWS[:25] ** 4, axis=0))
    assert not sums[1].any()
