from dataclasses import replace

import numpy as np
import pytest

from tests.report.models import AWKWARD, confounded_model, latent_model, measured, random_weights

CASES = {
    "latent": lambda: latent_model(random_weights(5, 0.6), guides=2, unhit=["z2"]),
    "soft": lambda: latent_model(random_weights(4, 1), soft=True),
    "one latent": lambda: latent_model(np.zeros((1, 1))),
    "no latent": lambda: latent_model(np.zeros((0, 0))),
    "awkward latent": lambda: measured(latent_model(random_weights(9, 0.3), AWKWARD, AWKWARD)),
    "feedback": lambda: confounded_model(np.array([[0, 0.5], [-0.4, 0]]), 1, unhit=["x1"]),
    "no edge or confounder": lambda: confounded_model(np.zeros((3, 3)), 0),
    "awkward confounded": lambda: measured(confounded_model(random_weights(9, 0.3), 2, AWKWARD)),
}


@pytest.fixture(params=CASES)
def any_model(request):
    return CASES[request.param]()


@pytest.fixture(params=["awkward latent", "awkward confounded"])
def awkward(request):
    return replace(CASES[request.param](), cautions=("<script>document.body.remove()</script>",))
