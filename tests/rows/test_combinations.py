import numpy as np
import pandas as pd
import pytest

from tests.rows.designs import decoded, design, features, intake, labelled, notes


def read(labels, **options):
    return design(labelled(labels), **{"context": "label", "control": "ctrl"} | options)


@pytest.mark.parametrize("mark", ["+", "|", " + "])
def test_the_same_parts_are_one_context_under_the_commonest_spelling(mark):
    sizes = {"ctrl": 3, "A+ctrl": 3, "ctrl+A": 3, "ctrl+B": 3, "A+B": 2, "B+A": 4, "ctrl+ctrl": 3}
    frame = labelled({label.replace("+", mark): size for label, size in sizes.items()})
    found = intake(frame, context="label", control="ctrl")
    assert found.rows.design.labels == ("A", "B", f"B{mark}A", "ctrl")
    assert found.rows.design.parts == {f"B{mark}A": ("B", "A")}
    assert decoded(found)["contexts"].value_counts().sort_index().tolist() == [6, 3, 6, 6]
    assert "by their parts" in notes(found)


def test_labels_stay_whole_unless_the_data_bear_a_separator_out():
    whole = ["ctrl", "CD4+", "CD4", "CCNE2_+_9590", "Ca2+ high", "x(+)y"]
    assert read([*whole, "IL2+IL7", "IL7"]).parts == {}
    assert read([*whole, "A", "B", "A+B", "C+D", "CCNE2_+_9590+A"]).parts == {
        "A+B": ("A", "B"),
        "C+D": ("C", "D"),
        "CCNE2_+_9590+A": ("CCNE2_+_9590", "A"),
    }


def test_a_separator_may_be_given_or_switched_off():
    assert read(["ctrl", "A_B", "A_ctrl"], separator="_").labels == ("A", "A_B", "ctrl")
    own = read(["ctrl", "A", "B", "A+B", "A+ctrl"], separator="")
    assert (len(own.labels), own.parts) == (5, {})


def test_a_pattern_of_controls_does_not_take_in_their_combinations():
    own = read(["NT1", "NT2", "NT1+NT2", "NT1+A", "B+NT2"], control="NT*")
    assert (own.labels, own.control_labels) == (("A", "B", "NT1"), ("NT1", "NT1+NT2", "NT2"))
    assert read(["ctrl+ctrl", "A+ctrl"]).labels == ("A", "ctrl+ctrl")


def test_excluding_a_context_excludes_each_of_its_spellings_and_no_gene():
    frame = labelled(["ctrl", "A+ctrl", "ctrl+A", "B+ctrl", "A+B"])
    found = intake(frame, context="label", control="ctrl", exclude="A")
    assert found.rows.design.labels == ("A+B", "B", "ctrl")
    assert features(found) == ["A", "B", "C"]


@pytest.mark.parametrize("kind", [list, tuple, set, "parquet"])
def test_a_column_of_lists_holds_combinations(kind, tmp_path):
    lists = [["ctrl"], ["g+1", "B"], ["B", "g+1"], ["B", "ctrl"], []] * 3
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=15), "label": lists})
    if kind == "parquet":
        frame.to_parquet(source := tmp_path / "a.parquet")
    else:
        source = frame.assign(label=frame["label"].map(kind))
    found = intake(source, context="label", control="ctrl")
    assert found.rows.design.labels == ("B", "B+g+1", "ctrl")
    assert found.rows.design.parts == {"B+g+1": ("B", "g+1")}
    assert "3 rows with a missing label" in notes(found)


@pytest.mark.parametrize("seed", range(5))
def test_labels_share_a_context_just_if_they_share_their_active_parts(seed):
    rng = np.random.default_rng(seed)
    drawn = [rng.choice(["ctrl", "A", "b", "C-1", "D_2"], rng.integers(1, 4)) for _ in range(40)]
    labels = ["ctrl", "A+ctrl", *map("+".join, drawn)]
    own = read(labels)
    for label in labels:
        context = own.labels[own.contexts[label]]
        assert {*own.parts.get(context, [context]), "ctrl"} == {*label.split("+"), "ctrl"}
    assert len(own.labels) == len({frozenset([*label.split("+"), "ctrl"]) for label in labels})
