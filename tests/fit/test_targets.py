import pandas as pd
import pytest
from anndata import AnnData

import unbraid as ub

TARGETS = {"g1": ("x1",), "g2": ("x2", "x3"), "x4": ("x4",)}


@pytest.fixture(scope="module")
def table():
    return ub.simulate.confounded(4, 1, targets=TARGETS).sample(200).table


@pytest.fixture(scope="module")
def experiment(table):
    return ub.read(table, context="context", control="control")


@pytest.mark.parametrize(
    "targets",
    [
        {"g1": "x1", "g2": ["x2", "x3"]},
        {"G1 ": "X1", "g2": {"x3", "x2"}, "control": None},
        pd.Series(["x1", "x2", "x3"], index=["g1", "g2", "g2"]),
    ],
)
def test_labels_that_name_features_fill_in_a_mapping(experiment, targets):
    model = ub.fit_confounded(experiment, targets=targets)
    assert (model.targets, model.omissions) == (TARGETS, experiment.omissions)


@pytest.mark.parametrize(
    "content",
    [
        "guide,gene\ng1,x1\ng2,x2\ng2,x3\n",
        "g1\tx1\r\ng2\tx2\r\ng2\tx3\r\n",
        '\ufeff"","guide","gene"\n"1","g1","x1"\n"2","g2","x2"\n"3","g2","x3"\n',
        "guide;gene\ncontrol;non-targeting\ng1;x1\ng2;x2\ng2;x3\n",
    ],
)
def test_a_file_gives_the_same_targets_however_it_is_saved(experiment, tmp_path, content):
    (path := tmp_path / "targets.csv").write_bytes(content.encode())
    assert ub.fit_confounded(experiment, targets=str(path)).targets == TARGETS


def test_a_var_column_that_holds_the_labels_gives_the_targets(table, tmp_path):
    var = pd.DataFrame({"guide": ["g1", "b", "c", "x4"]}, index=["E1", "E2", "E3", "E4"])
    adata = AnnData(table.iloc[:, 1:].to_numpy(), table[["context"]].rename(index=str), var)
    experiment = ub.read(adata, context="context", control="control", feature_names="guide")
    assert ub.fit_confounded(experiment).targets == {"g1": ("g1",), "x4": ("x4",)}
    adata.write_h5ad(path := tmp_path / "screen.h5ad")
    for source in (adata, path):
        experiment = ub.read(source, context="context", control="control")
        assert ub.fit_confounded(experiment, targets="guide").targets == {
            "g1": ("E1",),
            "x4": ("E4",),
        }


def test_what_cannot_be_matched_is_reported(experiment):
    model = ub.fit_confounded(experiment, targets={"g1": "x1", "g2": ["x2", "y"], "g9": "x3"})
    assert {("y",), ("g2",), ("g9",)} <= {omission.names for omission in model.omissions}
    assert model.contexts.loc["g2", "status"] == "target not measured"
    with pytest.raises(ub.InputError, match="no measured feature"):
        model.predict("g2")


@pytest.mark.parametrize(
    ("targets", "named"),
    [
        ({"x4": "x44"}, "no 'x44'"),
        ({"control": "x1"}, "The control"),
        ("absent.csv", "absent.csv"),
        (["x1"], "not a list"),
    ],
)
def test_unusable_targets_are_refused(experiment, targets, named):
    with pytest.raises(ub.InputError, match=named):
        ub.fit_confounded(experiment, targets=targets)


def test_the_control_is_found_among_contexts_without_a_target(table):
    unnamed = ub.read(table, context="context")
    sure, guessed = ub.fit_confounded(unnamed, targets=TARGETS), ub.fit_confounded(unnamed)
    assert sure.control == guessed.control == "control"
    assert "No control was named" not in str(sure.cautions)
    assert "No control was named" in guessed.cautions[0]
    with pytest.raises(ub.InputError, match="needs a control"):
        ub.fit_confounded(unnamed, targets=TARGETS | {"control": "x1"})
