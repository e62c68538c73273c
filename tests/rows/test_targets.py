import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from tests.containers import annotated
from tests.rows.designs import design, features, intake, labelled, notes

FRAME = labelled(["NT", "sg1", "sg2", "sg3"])
AIMS = {"sg1": ("A",), "sg2": ("B",), "sg3": ("far",)}


def targets_of(source=FRAME, **options):
    return design(source, context="label", control="NT", **options).targets


def test_a_label_aims_at_the_feature_it_names_and_a_combination_at_its_parts():
    frame = labelled(["NT", "a", "B", "drug", "a+B", "B+drug", "x+y"])
    assert targets_of(frame) == {
        "a": ("A",),
        "B": ("B",),
        "a+B": ("A", "B"),
        "B+drug": ("B", "drug"),
    }
    stated = targets_of(frame, targets={"drug": None, "a": ["B", "C"], "x": "C", "y": "A"})
    assert (stated["a+B"], stated["B+drug"], stated["x+y"]) == (("B", "C"), ("B",), ("C", "A"))


def test_a_column_of_the_data(tmp_path):
    genes = {"NT": "non-targeting", "sg1": "a", "sg2": "B", "sg3": "far"}
    frame = FRAME.assign(gene=FRAME["label"].map(genes))
    frame.to_csv(tmp_path / "a.csv")
    adata = annotated(FRAME)
    adata.obs["gene"] = frame["gene"].to_numpy()
    for source in (frame, tmp_path / "a.csv", adata):
        found = intake(source, context="label", control="NT", targets="gene")
        assert found.rows.design.targets == AIMS
        assert "1 target not among the features: 'far'" in notes(found)
    assert targets_of(adata, targets=adata.obs["gene"]) == AIMS
    numbered = FRAME.assign(gene=FRAME["label"].str[2:].replace("", "0").astype(int))
    assert features(intake(numbered, context="label", targets="gene")) == ["A", "B", "C"]
    frame.loc[4, "gene"] = "C"
    with pytest.raises(ub.InputError, match="'sg1' different targets: 'C', 'a'"):
        targets_of(frame, targets="gene")


def test_a_column_of_var():
    adata = annotated(FRAME)
    adata.var["guide"] = ["sg1", "sg2", "other"]
    assert targets_of(adata, targets="guide") == {"sg1": ("A",), "sg2": ("B",)}
    with pytest.raises(ub.InputError, match="neither a file nor a column"):
        targets_of(adata, targets="gene")


@pytest.mark.parametrize(
    "content",
    [
        "sg1,A\nsg2,B\nsg3,far\n",
        "guide,gene\nsg1,A\nsg2,B\nsg3,far\nNT,\n",
        "guide,gene,\nsg1,A,\nsg2,B,\nsg3,far,\n",
        "guide,gene\nsg1,A,\nsg2,B,\nsg3,far,\n",
        "guide,gene\nsg1,A\nsg2,B,\nsg3,far\n",
        "gene\tguide\nA\tsg1\nB\tsg2\nfar\tsg3\n",
        "A;sg1\nB;sg2\nfar;sg3\n",
        ",sequence,guide,gene,score\n0,AC,sg1,A,0.5\n1,GT,sg2,B,0.7\n2,TT,sg3,far,1\n",
        "guide,nearest_gene,target\nsg1,C,A\nsg2,A,B\nsg3,B,far\n",
        "Library 2\n\nguide,gene\nsg1,A\nsg2,B\nsg3,far\n",
    ],
)
def test_a_file_is_read_by_what_its_columns_hold(content, tmp_path):
    (tmp_path / "targets.csv").write_text(content)
    assert targets_of(targets=tmp_path / "targets.csv") == AIMS


def test_headings_decide_when_both_columns_name_genes():
    table = pd.DataFrame({"target": ["B", "A"], "context": ["A", "B"]})
    assert targets_of(labelled(["NT", "A", "B"]), targets=table) == {"A": ("B",), "B": ("A",)}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.DataFrame({"guide": ["sg1"], "x": ["A"], "y": ["B"]}), "could be in 'x', 'y'"),
        ({"NT": "A"}, "control 'NT' is given the target 'A'"),
        ({"sg01": "A"}, "names no context"),
        (3, "not a int"),
    ],
)
def test_targets_in_doubt_are_refused(given, message):
    with pytest.raises(ub.InputError, match=message):
        targets_of(targets=given)


def test_targets_are_kept_among_the_features_and_can_be_changed():
    rng = np.random.default_rng(0)
    frame = labelled(["NT", "sg1", "sg2"], "ABCDE", rows=20)
    frame[["D", "E"]] += rng.normal(0, 10, (60, 2))
    options = {"context": "label", "control": "NT", "n_variable": 2, "keep_targets": True}
    experiment = ub.read(frame, targets={"sg1": "B"}, **options)
    assert (experiment.features, experiment.targets) == (("B", "D", "E"), {"sg1": ("B",)})
    assert experiment.with_targets({"sg2": "e"}).targets == {"sg1": ("B",), "sg2": ("E",)}
    assert experiment.subset(["NT", "sg2"]).targets == {}
