import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import unbraid as ub
from tests.screens import (
    assert_measured_as,
    assert_moments,
    counts,
    measurements,
    normalized,
    reported,
)

FRAME, COUNTS = measurements(), counts()


def read(frame, **options):
    return ub.read(frame, context="label", **options)


def relabelled(labels):
    return FRAME.assign(label=np.resize(np.array(labels, dtype=object), len(FRAME)))


def test_spellings_merge_and_are_reported():
    experiment = read(relabelled(["é", "é", "e\u0301", " É ", "x", "x"]), control="E\u0301")
    assert (experiment.contexts, experiment.control) == (("x", "é"), "é")
    assert experiment.counts.tolist() == [20, 40]
    assert "Merged labels" in reported(experiment)


def test_missing_labels_can_be_added_to_or_replaced():
    frame = relabelled(["x", "y", "NA", "?", None, ""])
    assert read(frame, missing_label="?").contexts == ("x", "y")
    assert read(frame, missing_label="").contexts == ("?", "NA", "x", "y")
    with pytest.raises(ub.InputError, match="never taken as controls"):
        read(frame, control="NA")


def test_contexts_are_excluded_by_name_pattern_or_expression():
    frame = relabelled(["WT", "K88K", "G12D", "multiple", "NT-1", "Q61*"])
    exclude = ["MULTIPLE", "NT-*", re.compile(r"([A-Z])\d+\1"), "typo"]
    experiment = read(frame, exclude=exclude)
    assert_moments(experiment, frame[frame["label"].isin(["WT", "G12D", "Q61*"])])
    assert "Nothing was excluded by 'typo'" in reported(experiment)
    assert (
        read(frame, **json.loads(json.dumps({"exclude": experiment.settings["exclude"]}))).contexts
        == experiment.contexts
    )


def test_exclude_means_a_column_only_if_it_is_no_context():
    frame = relabelled(["a", "x", "y"]).assign(b=np.nan)
    experiment = read(frame, exclude=["a", "b"])
    assert (experiment.contexts, experiment.features) == (("x", "y"), ("a", "c"))
    with pytest.raises(ub.InputError, match="'a', has no value"):
        read(frame.assign(a=np.nan), exclude=["a", "b"])


def test_nan_matters_only_in_rows_and_columns_that_are_used():
    frame = FRAME.assign(b=FRAME["b"].where(FRAME["label"] != "ctrl"))
    assert_moments(read(frame, exclude="ctrl"), frame.dropna())
    assert_moments(read(frame, features=["c", "A"]), frame.drop(columns="b"))


def test_depth_is_over_all_genes_before_features_select():
    experiment = read(COUNTS, features=["g3", "g1"])
    assert experiment.features == ("g3", "g1")
    assert_measured_as(experiment, COUNTS)
    assert "normalize 'counts'" in reported(experiment)


def test_auto_leaves_integers_with_few_zeros_alone():
    frame = COUNTS.assign(**{gene: COUNTS[gene] + 1 for gene in COUNTS.columns[:-1]})
    assert_moments(read(frame), frame)


def test_metadata_among_counts_is_named_and_never_enters_the_depth():
    frame = COUNTS.assign(share=np.linspace(0, 1, len(COUNTS)))
    with pytest.raises(ub.InputError, match=r"not 'share'.*`ignore="):
        read(frame)
    genes = COUNTS.columns.drop("label")
    for remedy in (
        {"ignore": "share"},
        {"exclude": "sh*"},
        {"features": genes},
        {"normalize": "counts"},
    ):
        experiment = read(frame, **remedy)
        assert_measured_as(experiment, COUNTS)
        assert "'share'" in reported(experiment)


def test_logarithms():
    positive = FRAME[["a", "b", "c"]].abs()
    frame = positive.join(FRAME["label"])
    assert_moments(read(frame, normalize="log"), np.log(positive).join(FRAME["label"]))
    assert_moments(read(frame, normalize="log1p"), np.log1p(positive).join(FRAME["label"]))
    with pytest.raises(ub.InputError, match=r"needs positive.*log1p"):
        read(COUNTS, normalize="log")


def test_the_most_variable_are_judged_after_normalising():
    experiment = read(COUNTS, n_variable=4)
    scaled = normalized(COUNTS, COUNTS.sum(axis=1, numeric_only=True).mean())
    assert set(experiment.features) == set(scaled.var(numeric_only=True).nlargest(4).index)
    assert_measured_as(experiment, COUNTS)


def test_a_whole_transcriptome_keeps_the_most_variable_and_the_targets(monkeypatch):
    monkeypatch.setattr("unbraid.rows.selection.DEFAULT_VARIABLE", 50)
    rng = np.random.default_rng(0)
    rates = np.where(np.arange(20_000) % 400 == 0, 3, 0.01)
    rates[7] = 0.1
    matrix = sparse.csr_array(rng.poisson(rates, (200, len(rates))))
    experiment = ub.read(matrix, context=["ctrl", "x7"] * 100)
    assert set(experiment.features) == {"x7", *(f"x{j}" for j in range(0, 20_000, 400))}
    assert "50 most variable" in reported(experiment)


def test_features_from_a_list_file_or_a_gene_set(tmp_path):
    (tmp_path / "genes.txt").write_text("g2\r\nG5\r\n\r\n")
    (tmp_path / "sets.gmt").write_text("ONE\tabout\tg1\tg4\tabsent\nTWO\t\tg0\n")
    assert read(COUNTS, features=tmp_path / "genes.txt").features == ("g2", "g5")
    experiment = read(COUNTS, features=str(tmp_path / "sets.gmt"), gene_set="one")
    assert experiment.features == ("g1", "g4")
    assert "'absent'" in reported(experiment)
    with pytest.raises(ub.InputError, match="`gene_set`"):
        read(COUNTS, features=tmp_path / "sets.gmt")


def test_a_column_that_only_codes_the_context_is_left_out():
    experiment = read(FRAME.assign(dose=FRAME["label"].str.len() / 7))
    assert_moments(experiment, FRAME)
    assert "'dose'" in reported(experiment)


def test_single_precision_products_stay_close(monkeypatch):
    monkeypatch.setattr("unbraid.experiment.measuring.SINGLE_PRECISION_COUNTS", 0)
    genes = COUNTS.drop(columns="label")
    experiment = ub.read(
        sparse.csr_array(genes), context=COUNTS["label"], feature_names=genes.columns
    )
    assert_measured_as(experiment, COUNTS, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": None}, "`context`. It may be one of 'label'"),
        ({"context": ["x"]}, "a label for each of the 60 rows"),
        ({"context": "a"}, "several rows"),
        ({"features": ["aa"]}, "no feature 'aa'. Close to it: 'a'"),
        ({"features": []}, "is empty"),
        ({"ignore": "z"}, "no column"),
        ({"normalize": "cpm"}, "must be one of"),
        ({"normalize": "counts"}, "non-negative"),
        ({"layer": "counts"}, "for AnnData"),
        ({"exclude": "*"}, "all missing or excluded"),
        ({"exclude": "ctrl", "control": "ctrl"}, "also left out"),
        ({"exclude": "re:("}, "not a regular expression"),
        ({"encoding": "klingon"}, "unknown"),
    ],
)
def test_bad_options_get_a_message(options, message):
    with pytest.raises(ub.InputError, match=message):
        ub.read(FRAME, **({"context": "label"} | options))


def test_limits_are_refused_before_anything_large_is_made():
    wide = sparse.eye_array(30, 200_000, format="csr")
    with pytest.raises(ub.InputError, match="past the limit of 10,000"):
        ub.read(wide, context=[0, 1] * 15, n_variable=150_000)
    tall = np.arange(60_000.0).reshape(-1, 2)
    with pytest.raises(ub.InputError, match="limit of 20,000"):
        ub.read(tall, context=np.arange(len(tall)))
    with pytest.raises(ub.InputError, match="limit of 2,000"):
        ub.read(tall, context=np.arange(len(tall)) % 2, batch=np.arange(len(tall)) // 10)


def test_papalexi(public_data):
    path = public_data / "papalexi" / "cells.csv.gz"
    options = {"context": "target", "control": "non-targeting", "batch": "bio_rep"}
    with pytest.raises(ub.InputError, match="'grna_frac'"):
        ub.read(path, **options)
    experiment = ub.read(path, **options, exclude="grna_frac")
    assert (experiment.counts.sum(), len(experiment.features)) == (20_729, 299)
    assert experiment.counts[experiment.contexts.index("non-targeting")] == 2_386


def test_sachs_workbooks(public_data):
    experiment = ub.read(public_data / "sachs", normalize="log")
    eighth = np.log(pd.read_excel(public_data / "sachs" / "8. pma.xls", engine="calamine"))
    assert (len(experiment.contexts), experiment.features[3]) == (14, "PIP2")
    assert_allclose(experiment.means[experiment.contexts.index("8. pma")], eighth.mean())


def test_a_rows_totals_are_not_taken_for_genes():
    genes = ["NUMB", "NGEF", *(f"g{j}" for j in range(28))]
    counts = pd.DataFrame(np.random.default_rng(0).poisson(0.8, (200, 30)), columns=genes)
    totals = {"total_umis": counts.sum(axis=1), "nFeature_RNA": (counts > 0).sum(axis=1)}
    table, labels = counts.assign(**totals), np.arange(200) % 2
    experiment = ub.read(table, context=labels)
    assert list(experiment.features) == genes
    assert "metadata among the counts: 'total_umis', 'nFeature_RNA'" in str(experiment)
    assert "total_umis" in ub.read(table, context=labels, features=["g0", "total_umis"]).features
