from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import unbraid as ub
from tests.report.models import AWKWARD, confounded_model, latent_model, random_weights

MODELS = {
    "latent": latent_model(random_weights(9, 0.3), AWKWARD, AWKWARD),
    "confounded": confounded_model(random_weights(9, 0.3), 2, AWKWARD),
    "no latent": latent_model(np.zeros((0, 0))),
    "no confounder": confounded_model(np.zeros((3, 3)), 0),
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
