from dataclasses import replace
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import unbraid as ub
from tests.report import models

MODELS = {
    "latent": models.awkward_model(),
    "confounded": models.confounded_model(models.random_weights(9, 0.3), 2, models.AWKWARD),
    "no latent": models.latent_model(np.zeros((0, 0))),
    "no confounder": models.confounded_model(np.zeros((3, 3)), 0),
}


def cells_for(model):
    """Cells with the model's genes in another order, and one more."""
    rows = model.sample(40).iloc[:, ::-1].assign(unused=1.0).rename(index=str)
    obs, var = (pd.DataFrame(index=axis.astype(object)) for axis in rows.axes)
    return rows, ad.AnnData(csr_matrix(rows.to_numpy()), obs=obs, var=var)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_results_survive_a_write_and_a_read(model, suffix, tmp_path):
    rows, adata = cells_for(model)
    model.annotate(adata)
    getattr(adata, f"write_{suffix}")(tmp_path / f"cells.{suffix}")
    back = getattr(ad, f"read_{suffix}")(tmp_path / f"cells.{suffix}")

    expected = rows[model.features].to_numpy() @ model.readout.to_numpy().T
    np.testing.assert_allclose(back.obsm["X_unbraid"], expected, atol=1e-10)
    loadings = pd.DataFrame(back.varm["unbraid_loadings"], back.var_names)
    np.testing.assert_array_equal(loadings.loc[model.features], model.loadings)
    assert not loadings.loc["unused"].any()
    record = back.uns["unbraid"]
    assert list(record["names"]) == list(model.readout.index)
    assert record["edges"].to_numpy().tolist() == model.edges.to_numpy().tolist()
    assert list(record["contexts"].index) == list(model.contexts.index)
    assert dict(record["contexts"]["target"].dropna()) == dict(model.contexts["target"].dropna())


def test_scores_and_effects_are_columns_by_name(tmp_path):
    model = MODELS["latent"]
    _, adata = cells_for(model)
    model.annotate(adata)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    back = ad.read_h5ad(tmp_path / "cells.h5ad")
    scores = back.obsm["X_unbraid"]
    np.testing.assert_array_equal(back.obs["unbraid_<b>"], scores[:, 0])
    np.testing.assert_array_equal(
        back.obs["unbraid_CD3_CD28"], scores[:, models.AWKWARD.index("CD3/CD28")]
    )
    stored, expected = back.varm["unbraid_effects"], models.effects_of(model).estimate
    np.testing.assert_allclose(
        stored.loc[models.AWKWARD, "$x$"], expected.loc["$x$", models.AWKWARD], rtol=1e-3
    )
    assert back.varm["unbraid_q_values"].loc["unused"].isna().all()


def test_responders_are_stored_where_the_cells_have_their_labels():
    cells = ub.simulate.cells(n_latents=2, n_features=200, guides=1, n_inert=1).sample()
    model, adata = ub.fit_latent(ub.read(cells.to_anndata(), **cells.reading)), cells.to_anndata()
    model.annotate(adata)
    np.testing.assert_array_equal(adata.obs["unbraid_responds"], model.responders(adata))
    assert adata.obs["unbraid_responds"].max() > 0.9
    del adata.obs[cells.reading["context"]]
    model.annotate(adata)
    assert "unbraid_responds" not in adata.obs


def test_the_effects_of_thousands_of_contexts_can_be_saved(tmp_path):
    model = MODELS["latent"]
    _, adata = cells_for(model)
    table = pd.DataFrame(1.0, [f"guide {k}" for k in range(5000)], model.features)
    model.annotate(adata, effects=SimpleNamespace(estimate=table, q_value=table))
    adata.write_h5ad(tmp_path / "cells.h5ad")
    back = ad.read_h5ad(tmp_path / "cells.h5ad")
    assert (
        back.varm["unbraid_effects"].shape[1] == len(back.uns["unbraid"]["effect_contexts"]) == 5000
    )


def test_a_second_model_under_one_key_leaves_nothing_of_the_first():
    _, adata = cells_for(MODELS["latent"])
    adata.obs["mine"] = 1
    MODELS["latent"].annotate(adata)
    models.latent_model(np.zeros((1, 1)), features=models.AWKWARD).annotate(adata)
    assert (list(adata.obs), list(adata.varm)) == (["mine", "unbraid_z0"], ["unbraid_loadings"])


def test_genes_are_found_under_the_names_that_the_fit_used():
    model = MODELS["latent"]
    model = replace(model, preparation=replace(model.preparation, name_column="symbol"))
    _, adata = cells_for(model)
    adata.var["symbol"] = adata.var_names.str.replace("CD3", "cd3")
    adata.var_names = [f"ENSG{k}" for k in range(adata.n_vars)]
    model.annotate(adata)
    np.testing.assert_array_equal(adata.varm["unbraid_loadings"][-2::-1], model.loadings)


@pytest.mark.parametrize("layer", ["kept", "raw"])
def test_scores_come_from_the_chosen_layer(layer):
    model = MODELS["latent"]
    rows, adata = cells_for(model)
    adata.raw, adata.layers["kept"] = adata.copy(), adata.X.copy()
    adata.X = adata.X * 2
    if layer == "raw":  # as after keeping only the variable genes
        adata = adata[:, 1:].copy()
    model.annotate(adata, layer=layer)
    np.testing.assert_allclose(adata.obsm["X_unbraid"], model.transform(rows), atol=1e-10)
    expected = model.loadings.reindex(adata.var_names, fill_value=0.0)
    np.testing.assert_array_equal(adata.varm["unbraid_loadings"], expected)


def test_two_models_live_side_by_side():
    _, adata = cells_for(MODELS["latent"])
    MODELS["latent"].annotate(adata, key_added="first")
    MODELS["latent"].annotate(adata, key_added="X_second")
    assert set(adata.obsm) == {"X_first", "X_second"}
    assert set(adata.uns) == {"first", "X_second"}


def test_an_error_leaves_the_cells_as_they_were():
    rows, adata = cells_for(MODELS["no confounder"])
    with pytest.raises(ub.InputError, match="<b>"):
        MODELS["latent"].annotate(adata)
    with pytest.raises(ub.InputError, match="key_added"):
        MODELS["no confounder"].annotate(adata, key_added="a/b")
    with pytest.raises(ub.InputError, match="transform"):
        MODELS["no confounder"].annotate(rows)
    assert [*adata.obsm, *adata.varm, *adata.uns] == []


def test_labels_that_the_file_reserves_are_saved(tmp_path):
    rows = ub.simulate.latent(n_latents=2, n_features=4, shift=2, seed=0).sample(100, seed=0)
    labels = rows.table["context"].astype(str)
    labels = labels.replace(
        dict(zip(sorted(set(labels) - {rows.control}), ["_index", "."], strict=True))
    )
    cells = ad.AnnData(rows.table.drop(columns="context").rename(index=str))
    ub.fit_latent(ub.read(cells, context=labels.to_numpy(), control=rows.control)).annotate(cells)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert ad.read_h5ad(tmp_path / "cells.h5ad").varm["unbraid_effects"].shape == (4, 2)
