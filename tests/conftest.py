import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")

PUBLIC_DATA = Path(os.environ.get("UNBRAID_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which the project does not ship."""
    if not PUBLIC_DATA.is_dir():
        # In CI a skip would hide that nothing real was tested.
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the public data sets are absent; set UNBRAID_DATA to their folder")
    return PUBLIC_DATA
