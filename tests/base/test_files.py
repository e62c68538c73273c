import os

import pytest

from unbraid import InputError
from unbraid.base.files import all_or_nothing, atomic, check_writable


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def write_both(folder, then=lambda: None):
    with all_or_nothing(folder) as scratch:
        (scratch / "a").write_text("new")
        (scratch / "b").write_text("new")
        then()


def interrupt():
    raise KeyboardInterrupt


def test_files_arrive_together_and_others_stay(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "notes").write_text("mine")
    write_both(tmp_path)
    assert contents(tmp_path) == {"a": "new", "b": "new", "notes": "mine"}


def test_an_interrupt_leaves_earlier_results_whole(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_both(tmp_path, interrupt)
    assert contents(tmp_path) == {"a": "old"}


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_move_is_undone(tmp_path, monkeypatch, failing):
    for name in "ab":
        (tmp_path / name).write_text("old")
    replace, calls = type(tmp_path).replace, iter(range(99))
    monkeypatch.setattr(
        type(tmp_path), "replace", lambda *a: interrupt() if next(calls) == failing else replace(*a)
    )
    with pytest.raises(KeyboardInterrupt):
        write_both(tmp_path)
    assert contents(tmp_path) == {"a": "old", "b": "old"}


def test_a_folder_in_the_way_stops_every_file(tmp_path):
    (tmp_path / "b").mkdir()
    with pytest.raises(InputError, match="b: it is a folder"):
        write_both(tmp_path)
    assert contents(tmp_path) == {"b": False}


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with atomic(tmp_path / "link") as scratch:
        scratch.write_text("new")
    assert contents(tmp_path) == {"real": "new", "link": "new"}


def test_unusable_paths_are_refused_and_nothing_is_made(tmp_path):
    (tmp_path / "file").write_text("old")
    os.mkfifo(tmp_path / "pipe")
    check_writable(tmp_path / "new" / "deep", folder=True)
    check_writable(tmp_path / "file", folder=False)
    for name, folder, message in [
        ("file", True, "not a folder"),
        ("file/x.csv", False, "not a folder"),
        (".", False, "it is a folder"),
        ("pipe", False, "not an ordinary file"),
        ("x" * 300, False, "too long"),
    ]:
        with pytest.raises(InputError, match=message):
            check_writable(tmp_path / name, folder=folder)
    assert contents(tmp_path) == {"file": "old", "pipe": False}


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "a"
    path.touch(0o600)
    with atomic(path) as scratch:
        scratch.write_text("second")
    assert path.stat().st_mode & 0o777 == 0o600
    with all_or_nothing(tmp_path) as folder:
        (folder / "a").write_text("third")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("third", 0o600)


def test_subfolders_are_merged_and_outdated_files_go(tmp_path):
    (tmp_path / "part").mkdir()
    for name in ("a", "outdated", "mine"):
        (tmp_path / "part" / name).write_text("old")
    with all_or_nothing(tmp_path, replacing=["part/outdated", "absent/b"]) as folder:
        for name in ("part", "other"):
            (folder / name).mkdir()
            (folder / name / "a").write_text("new")
    found = {f.relative_to(tmp_path).as_posix(): f.read_text() for f in tmp_path.glob("*/*")}
    assert found == {"part/a": "new", "part/mine": "old", "other/a": "new"}
