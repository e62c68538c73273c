import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from unbraid.numerics.lbfgs import minimize


def test_descends_rosenbrocks_valley():
    found = minimize(
        lambda x: (rosen(x), rosen_der(x)),
        np.zeros(6),
        move=np.add,
        preconditioner=lambda _: np.copy,
        tolerance=1e-16,
    )
    assert found.converged
    assert_allclose(found.point, 1, atol=1e-5)


def test_an_exact_preconditioner_takes_one_step():
    scales = np.logspace(0, 8, 5)
    found = minimize(
        lambda x: (scales @ x**2 / 2, scales * x),
        np.ones(5),
        move=np.add,
        preconditioner=lambda _: lambda gradient: gradient / scales,
        tolerance=1e-12,
    )
    assert found.iterations == 1
