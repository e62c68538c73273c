import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(
    monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> None:
    """The examples in docstrings may write files."""
    monkeypatch.chdir(tmp_path_factory.mktemp("doctest"))
