"""Tables of results, as the usual tools write them, give the effects that they hold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import unbraid as ub

CONTEXTS, GENES = ["A", "B", "G3"], [f"G{j}" for j in range(40)]


@pytest.fixture
def deseq():
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([CONTEXTS, GENES], names=["guide", "gene"]).to_frame(False)
    error = np.tile(rng.uniform(0.1, 0.3, 40), 3)
    change = error * rng.standard_normal(120) + 2 * (rng.random(120) < 0.2)
    p_value = 2 * stats.norm.sf(np.abs(change) / error)
    return table.assign(
        baseMean=100.5,
        log2FoldChange=change,
        lfcSE=error,
        stat=change / error,
        pvalue=p_value,
        padj=p_value,
    )


def assert_holds(experiment, deseq):
    found = ub.effects(experiment)
    assert found.unit == "log2 fold change"
    expected = deseq.pivot(index="guide", columns="gene")
    for name, heading in [("estimate", "log2FoldChange"), ("std_error", "lfcSE")]:
        table = getattr(found, name)
        assert table.shape == expected[heading].shape
        assert_allclose(
            table, expected[heading].loc[table.index, table.columns].astype(float), rtol=1e-6
        )


def without_errors(table, change, p_value):
    renamed = table.rename(columns={"log2FoldChange": change, "pvalue": p_value})
    return renamed.drop(columns=["lfcSE", "padj"])


LAYOUTS = {
    "DESeq2": lambda t: t,
    "shuffled": lambda t: t.sample(frac=1, random_state=0).iloc[:, ::-1],
    "edgeR": lambda t: without_errors(t, "logFC", "PValue").assign(FDR=1),
    "limma": lambda t: without_errors(t, "logFC", "P.Value").rename(columns={"stat": "t"}),
    "scanpy": lambda t: without_errors(t, "logfoldchanges", "pvals").rename(
        columns={"gene": "names"}
    ),
    "bound in R": lambda t: t.set_axis(t["gene"] + "." + t["guide"]),
    "genes as row names": lambda t: t.set_index("gene").rename_axis(None),
    "ids and annotations": lambda t: t.assign(
        gene_type="coding", target_gene=t["guide"], gene_id="ENSG0" + t["gene"].str[1:]
    ).iloc[:, ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(deseq, layout, tmp_path):
    LAYOUTS[layout](deseq).to_csv(tmp_path / "results.csv")
    experiment = ub.read(tmp_path / "results.csv", context="guide")
    assert_holds(experiment, deseq)
    assert experiment.targets == {"G3": ("G3",)}
    assert not experiment.has_rows


def test_a_file_for_each_context(deseq, tmp_path):
    for label, table in deseq.groupby("guide"):
        results = table.drop(columns="guide").set_index("gene").rename_axis(None)
        results.to_csv(tmp_path / f"{label}.csv")
    assert_holds(ub.read(tmp_path), deseq)


def test_the_table_of_effects_reads_back(deseq):
    table = ub.effects(ub.read(deseq, context="guide")).table()
    assert_holds(ub.read(table, context="context", normalize="counts"), deseq)
    plain = ub.effects(ub.read(table, context="context"))
    assert plain.unit == "difference"
    assert_allclose(plain.table()["estimate"], table["estimate"])


def test_options_choose_contexts_features_and_targets(deseq):
    deseq["aim"] = deseq["guide"].replace({"A": "G7", "B": "G8"})
    experiment = ub.read(deseq, context="guide", exclude="G3", ignore="G1*", targets="aim")
    assert_holds(experiment, deseq[(deseq["guide"] != "G3") & ~deseq["gene"].str.startswith("G1")])
    assert experiment.targets == {"A": ("G7",), "B": ("G8",)}
    assert ub.read(deseq, context="guide", features=["G5", "G2"]).features == ("G5", "G2")
    strongest = (deseq["stat"] ** 2).groupby(deseq["gene"]).mean().nlargest(5).index
    assert set(ub.read(deseq, context="guide", n_variable=5).features) == set(strongest)
    numbered = deseq.assign(gene=deseq["gene"].str[1:].astype(int))
    assert ub.read(numbered, context="guide", feature_names="gene").features[:2] == ("0", "1")


def test_what_cannot_be_used_is_unknown_or_reported(deseq):
    deseq.loc[5, "pvalue"] = np.nan  # an outlier, by DESeq2's convention
    twice = pd.concat([deseq.drop(index=46), deseq[7:8].assign(log2FoldChange=9.0)])
    experiment = ub.read(twice, context="guide")
    unknown = ub.effects(experiment).estimate.isna().stack()
    assert list(unknown.index[unknown]) == [("A", "G5"), ("B", "G6")]
    assert ("G7",) in [omission.names for omission in experiment.omissions]


def test_a_p_value_of_one_or_zero_still_gives_an_error(deseq):
    table = without_errors(deseq, "logFC", "PValue")
    table.loc[:2, ["logFC", "PValue"]] = [[0.0, 1.0], [3.0, 1.0], [8.0, 0.0]]
    p_values = ub.effects(ub.read(table, context="guide")).p_value.loc["A"]
    assert min(p_values["G0"], p_values["G1"]) > 0.8
    assert p_values["G2"] < 1e-100


def test_p_values_of_three_samples_against_three_make_no_false_programme():
    truth = ub.simulate.cells(n_latents=3, density=0.7, n_inert=9, n_features=500)
    changes, rng = np.pad(truth.log_fold_changes, ((0, 0), (0, 1500))), np.random.default_rng(0)
    noise = rng.uniform(0.03, 0.2, 2000) * rng.standard_normal((19, 3, 2000))
    treated, control = changes[:, None] + noise[1:], noise[:1]
    table = pd.MultiIndex.from_product([truth.guides, map("G{}".format, range(2000))])
    table = table.to_frame(False, ["guide", "gene"]).assign(
        logFC=(treated - control).mean(axis=1).ravel(),
        PValue=stats.ttest_ind(treated, control, axis=1).pvalue.ravel(),
    )
    model = ub.fit_latent(ub.read(table, context="guide"))
    assert ub.metrics.grouping_accuracy(model, truth) == 1
    assert ub.metrics.edge_counts(model, truth).false == 0


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[t["padj"] < 0.05], {}, "only significant"),
        (lambda t: t.drop(columns=["lfcSE", "pvalue"]), {}, "adjusted p-values only"),
        (lambda t: t.drop(columns="gene"), {}, "no column names each row's feature"),
        (lambda t: t.assign(lane="a"), {"batch": "lane"}, "`batch` needs cells"),
        (lambda t: t.assign(pvalue=-np.log10(t["pvalue"])), {}, "not all from 0 to 1"),
        (lambda t: t.assign(lfcSE=["high", *t["lfcSE"][1:]]), {}, "'high' among numbers"),
    ],
)
def test_refusals(deseq, change, options, message):
    with pytest.raises(ub.InputError, match=message):
        ub.read(change(deseq), context="guide", **options)
