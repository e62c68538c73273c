"""`fit_latent` on public screens whose answers are known."""

import pandas as pd
import pytest

import unbraid as ub

BY_LABEL = {"context": "perturbation", "control": "control"}


@pytest.fixture(scope="module")
def papalexi(public_data):
    return pd.read_csv(public_data / "papalexi/cells.csv.gz").drop(columns="grna_frac")


def links(model, first, second):
    ends = model.edges[["cause", "effect"]].eq([model.targets[first], model.targets[second]])
    return model.edges[ends.all(axis=1)]


def test_papalexi_by_gene_has_stat1_above_irf1_with_or_without_an_inert_context(papalexi):
    experiment = ub.read(papalexi, context="target", control="non-targeting", batch="bio_rep")
    whole = ub.fit_latent(experiment)
    fewer = ub.fit_latent(experiment.subset(set(experiment.contexts) - {"CD86"}))
    for model in (whole, fewer):
        assert (len(links(model, "STAT1", "IRF1")), len(links(model, "IRF1", "STAT1"))) == (1, 0)
        assert links(model, "STAT1", "IRF1")["weight"].item() > 0
        assert model.contexts.loc["CMTM6", "status"] == "own feature only"


@pytest.mark.parametrize("targets", ["target", None])
def test_papalexi_by_guide_keeps_a_gene_s_guides_together(papalexi, targets):
    controls = sorted(set(papalexi["grna"][papalexi["target"] == "non-targeting"]))
    options = {"context": "grna", "control": controls, "batch": "bio_rep", "targets": targets}
    model = ub.fit_latent(ub.read(papalexi, **options))
    assert {model.targets[f"STAT1g{i}"] for i in (1, 2, 3)} == {model.targets["JAK2g1"]}
    assert {model.targets[f"CMTM6g{i}"] for i in (1, 2, 3)} == {None}
    assert len(links(model, "STAT1g1", "IRF1g3")) == 1


def test_tap_seq_promoters_move_their_own_gene_only(public_data):
    path = public_data / "tap-seq/cells.csv.gz"
    model = ub.fit_latent(ub.read(path, exclude="unassigned", ignore=["n_guides"], **BY_LABEL))
    own = ["CPQ", "FAM83A", "RIPK2", "STK3", "ZFPM2", "PHF20L1"]
    assert set(model.contexts["status"][own]) == {"own feature only"}
    assert model.edges.empty


def test_gasperini_promoters_are_seen_and_not_grouped(public_data):
    options = {"depth": "gene_n_umis", "ignore": ["has_nt_guide", "grna_n_umis", "p_mito"]}
    model = ub.fit_latent(ub.read(public_data / "gasperini/cells.csv.gz", **options, **BY_LABEL))
    promoters = model.contexts[model.contexts.index.str.fullmatch(r"\w+_TSS")]
    assert (promoters["status"] == "single features only").sum() >= 8
    assert not model.nodes
    assert "moved single features" in model.headline()


def test_norman_klf1_has_a_latent_that_its_doubles_hit(public_data):
    path = public_data / "norman/cells.csv.gz"
    model = ub.fit_latent(ub.read(path, depth="total_umis", **BY_LABEL))
    hit = model.mechanisms.query("latent == 'KLF1'")["context"]
    assert set(hit) >= {"KLF1", "KLF1+MAP2K6", "KLF1+TGFBR2", "SET+KLF1"}
    assert ((model.predict(["KLF1"]).mean - model.mean)[["HBZ", "HBG2"]] > 0.3).all()
    assert model.shifts.loc["KLF1", "KLF1"] > 0  # as TMSB4X, the one target that is measured, rises
