"""Files in the layouts of other programs and versions, and names that must not slip."""

import gzip
import shutil

import anndata as ad
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import unbraid as ub
from tests import containers
from tests.containers import annotated
from tests.screens import assert_moments, counts, reported

FRAME = counts(rows=120)
GENES = FRAME.drop(columns="label")
SORTED = FRAME[["label"]].sort_values("label").reset_index(names="barcode")

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def check(source, frame=FRAME, **options):
    experiment = ub.read(source, **{"context": "label", "normalize": "none"} | options)
    assert_moments(experiment, frame)
    return experiment


def market(folder, cells, genes, matrix="matrix.mtx"):
    """`cells` and `genes` are each a file's name and content."""
    with (folder / matrix).open("wb") as file:
        io.mmwrite(file, sparse.coo_matrix(GENES.T.to_numpy()))
    for name, content in (cells, genes):
        (folder / name).write_text(content)
    return folder


NAME_FILES = {
    "bare": lambda names: pd.Series(names).to_csv(index=False, header=False),
    "pandas": lambda names: pd.Series(names).to_csv(),
    "pandas without numbers": lambda names: pd.Series(names).to_csv(index=False),
    "numbers without a heading": lambda names: pd.Series(names).to_csv(header=False),
    "R": lambda names: pd.Series(names, 1 + np.arange(len(names)), name="x").to_csv(quoting=1),
    "R, a field short": lambda names: pd.Series(names, name="x").to_csv(index_label=False),
    "filtered": lambda names: pd.Series(names, 2 * np.arange(len(names))).to_csv(),
    "sorted": lambda names: pd.Series(names, np.arange(len(names))[::-1], name="id").to_csv(
        index_label="index"
    ),
    "headed": lambda names: pd.Series(names, name="Cell IDs").to_csv(index=False),
}


@pytest.mark.parametrize("way", NAME_FILES)
def test_a_row_number_is_never_a_name(way, tmp_path):
    cells, genes = NAME_FILES[way](FRAME.index), NAME_FILES[way](GENES.columns)
    market(tmp_path, ("s_cellnames.csv", cells), ("s_genenames.csv", genes), "s.mtx.txt")
    check(tmp_path, labels=SORTED)


@pytest.mark.parametrize("mark", [" ", ";", ","])
def test_row_numbers_before_another_delimiter_are_refused(mark, tmp_path):
    genes = pd.Series(GENES.columns, name="x").to_csv(sep=mark, index_label=False, quoting=2)
    market(tmp_path, ("barcodes.txt", "\n".join(FRAME.index)), ("genes.txt", genes))
    with pytest.raises(ub.InputError, match=r"genes.txt starts each line with a row number"):
        ub.read(tmp_path, context="label", labels=SORTED)


@pytest.mark.parametrize(
    ("names", "count"),
    [([*FRAME.index, "extra"], 121), (FRAME.index[1:], 119), (["barcode", *FRAME.index[1:]], 119)],
)
def test_a_list_of_another_length_is_refused(names, count, tmp_path):
    market(tmp_path, ("barcodes.tsv", "\n".join(names)), ("genes.tsv", "\n".join(GENES)))
    with pytest.raises(ub.InputError, match=f"12 x 120, but .* {count} cells and 12 genes"):
        ub.read(tmp_path, context="label", labels=SORTED)


def test_parse_biosciences_folder_also_zipped(tmp_path):
    (folder := tmp_path / "DGE").mkdir()
    cells = FRAME[["label"]].to_csv(index_label="bc_wells")
    genes = pd.DataFrame({"gene_id": "ENSG" + GENES.columns, "gene_name": GENES.columns})
    market(folder, ("cell_metadata.csv", cells), ("all_genes.csv", genes.to_csv(index=False)))
    check(folder)
    check(shutil.make_archive(tmp_path / "run", "zip", tmp_path, "DGE"))


@pytest.mark.parametrize("form", ["h5", "folder"])
def test_cell_rangers_outs(form, tmp_path):
    (calls := tmp_path / "outs" / "crispr_analysis").mkdir(parents=True)
    FRAME[["label"]].to_csv(calls / "protospacer_calls_per_cell.csv", index_label="cell_barcode")
    (calls / "protospacer_calls_summary.csv").write_text("label,num_cells\nctrl,40\n")
    (calls.parent / "metrics_summary.csv").write_text("Cells,Reads\n120,1000\n")
    for name, frame in [("raw", FRAME.head(5)), ("filtered", FRAME)]:
        (matrix := calls.parent / f"{name}_feature_bc_matrix").mkdir()
        if form == "folder":
            containers.cell_ranger_folder(frame, matrix)
        else:
            containers.cell_ranger_h5(frame, matrix)[0].rename(matrix.with_suffix(".h5"))
    check(tmp_path / "outs")
    check(tmp_path)


def test_a_surplus_barcode_in_an_h5_is_refused(tmp_path):
    path, options = containers.cell_ranger_h5(FRAME, tmp_path)
    check(tmp_path)
    with h5py.File(path, "r+") as file:
        del file["matrix/barcodes"]
        file["matrix/barcodes"] = np.array(["extra", *FRAME.index], "S")
    with pytest.raises(ub.InputError, match="120 rows, but describes 121"):
        ub.read(path, context="label", **options)


def test_every_genome_is_read(tmp_path):
    with h5py.File(path := tmp_path / "mixed.h5", "w") as file:
        for genome, genes in [("hg19", GENES.iloc[:, :5]), ("mm10", GENES.iloc[:, 5:])]:
            matrix = sparse.csc_matrix(genes.T.to_numpy())
            for name in ("data", "indices", "indptr", "shape"):
                file[f"{genome}/{name}"] = getattr(matrix, name)
            file[f"{genome}/barcodes"] = FRAME.index.to_numpy().astype("S")
            file[f"{genome}/gene_names"] = genes.columns.to_numpy().astype("S")
    check(path, labels=SORTED)


@pytest.mark.parametrize(
    ("heading", "genes", "others"),
    [
        ("feature_type", ["Gene Expression"], "CRISPR Guide Capture"),
        ("Feature Types", ["GEX"], "Custom"),
        ("feature_type", ["protein_coding", "lncRNA"], "sgRNA"),
        ("modality", ["rna"], "ADT"),
        ("feature_types-0", ["Gene Expression", None], "CRISPR Guide Capture"),
        ("kind", ["Gene Expression"], "Antibody Capture"),
        ("gene_type", ["protein_coding", "RNA"], "gRNA"),
    ],
)
def test_features_of_another_type_are_no_genes(heading, genes, others):
    adata = annotated(FRAME.assign(extra=np.arange(len(FRAME)) % 7))
    adata.var[heading] = [*np.resize(genes, GENES.shape[1]), others]
    assert "'extra'" in reported(check(adata))


@pytest.mark.parametrize("linked", [True, False], ids=["anndata 0.7", "Seurat"])
def test_factors_of_old_layouts_give_their_levels(linked, tmp_path):
    codes, levels = pd.factorize(FRAME["label"])
    with h5py.File(path := tmp_path / "old.h5ad", "w") as file:
        file["X"], file["raw/X"] = np.zeros(GENES.shape), GENES.to_numpy()
        for table, names in [("obs", FRAME.index), ("var", GENES), ("raw/var", GENES)]:
            file[f"{table}/_index"] = np.array(list(names), h5py.string_dtype())
            file[table].attrs["_index"] = "_index"
        missing = -1 if linked else np.iinfo(np.int32).min
        file["obs/label"] = np.where(np.arange(len(codes)) < 3, missing, codes).astype(np.int32)
        file["obs/__categories/label"] = np.array(levels, h5py.string_dtype())
        file["obs"].attrs["column-order"] = ["label"] if linked else "label"
        if linked:
            file["obs/label"].attrs["categories"] = file["obs/__categories/label"].ref
    check(path, FRAME[3:], layer="raw")


def test_tables_of_records_as_before_anndata_0_7(tmp_path):
    codes, levels = pd.factorize(FRAME["label"])
    with h5py.File(path := tmp_path / "older.h5ad", "w") as file:
        file["X"] = GENES.to_numpy()
        names = FRAME.index.to_numpy().astype("S")
        file["obs"] = np.rec.fromarrays([names, codes], names=["index", "label"])
        file["var"] = np.rec.fromarrays([GENES.columns.to_numpy().astype("S")], names=["index"])
        file["uns/label_categories"] = np.array(levels, h5py.string_dtype())
    check(path)


def test_the_newest_layout_and_unused_columns_of_any_type(tmp_path):
    adata = annotated(FRAME, sparse.csr_matrix)
    adata.obs = adata.obs.astype("string").assign(barcodes=adata.obs_names, passed=True)
    adata.obs.index, adata.var.index = (i.astype("string") for i in (FRAME.index, GENES.columns))
    with ad.settings.override(allow_write_nullable_strings=True, zarr_write_format=3):
        adata.write_h5ad(tmp_path / "new.h5ad", convert_strings_to_categoricals=False)
        adata.write_zarr(tmp_path / "new.zarr", convert_strings_to_categoricals=False)
    check(tmp_path / "new.h5ad")
    check(tmp_path / "new.zarr", labels=SORTED)
    check(shutil.make_archive(tmp_path / "flat", "zip", tmp_path / "new.zarr"))
    check(shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "new.zarr"))


def test_a_zipped_folder_of_zarr_that_is_stored_by_column(tmp_path):
    annotated(FRAME, sparse.csc_matrix).write_zarr(tmp_path / "cells.zarr")
    check(shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "cells.zarr"))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
def test_x_as_a_sparse_dataset(form, tmp_path):
    import zarr

    adata = annotated(FRAME, form)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    adata.write_zarr(tmp_path / "cells.zarr")
    with h5py.File(tmp_path / "cells.h5ad") as file:
        for root in (file, zarr.open_group(tmp_path / "cells.zarr", mode="r")):
            matrix = ad.io.sparse_dataset(root["X"])
            check(ad.AnnData(matrix, obs=adata.obs, var=adata.var))
            check(matrix, context=FRAME["label"].to_numpy(), feature_names=GENES.columns)


def test_mudata_with_labels_in_any_obs(tmp_path):
    rna = annotated(FRAME, sparse.csr_matrix)
    rna.layers["counts"], rna.X = rna.X, rna.X * 2
    gdo = ad.AnnData(np.ones((110, 2)), obs=rna.obs.iloc[:9:-1].copy())
    del rna.obs["label"]
    mdata = mudata.MuData({"gdo": gdo, "rna": rna})
    mdata.write(tmp_path / "cells.h5mu")
    for source in (mdata, tmp_path / "cells.h5mu"):
        assert "10 rows with a missing" in reported(check(source, FRAME[10:], layer="counts"))
        check(source, FRAME[10:], context="gdo:label", layer="rna:counts")
    with pytest.raises(ub.InputError, match=r"modalities 'a', 'b'. Name the one .* `layer`"):
        ub.read(mudata.MuData({"a": rna, "b": gdo}), context="label")


def test_arrow_files_with_unused_columns_of_any_type(tmp_path):
    frame = FRAME.replace({"label": {"Müller": "007"}})
    odd = frame.assign(
        lists=[[1, 2]] * len(frame),
        records=[{"a": 1}] * len(frame),
        raw=b"\xff",
        when=pd.Timestamp("2020-01-01"),
        passed=True,
    )
    odd.to_parquet(tmp_path / "parts", partition_cols=["label"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    odd.to_feather(tmp_path / "cells.feather", chunksize=50)
    odd.drop(columns=GENES.columns).to_parquet(tmp_path / "labels.parquet")
    for source in (odd, tmp_path / "parts", tmp_path / "cells.feather"):
        check(source, frame)
    check(GENES, frame, labels=tmp_path / "labels.parquet")


def test_a_label_table_may_cover_only_the_last_rows(tmp_path):
    source, _ = containers.cell_ranger_h5(FRAME, tmp_path)
    check(source, FRAME.tail(30), labels=FRAME[["label"]].tail(30).reset_index())


@pytest.mark.parametrize("ids", [FRAME.index, 7 * np.arange(len(FRAME)) + 1000])
@pytest.mark.parametrize("saved", [False, True])
def test_an_id_column_wins_over_row_numbers(ids, saved, tmp_path):
    both = FRAME.assign(id=ids).reset_index(drop=True)
    tables = [both.drop(columns="label"), both[["id", "label"]].sort_values("label")]
    tables[1] = tables[1].reset_index(drop=True)
    if saved:
        for i, table in enumerate(tables):
            (tmp_path / f"{i}.csv.gz").write_bytes(gzip.compress(table.to_csv().encode()))
        tables = sorted(tmp_path.iterdir())
    check(tables[0], labels=tables[1])


def test_row_numbers_pair_tables_only_if_nothing_else_could():
    numbered = FRAME.reset_index(drop=True)
    genes, labels = numbered.drop(columns="label"), numbered[["label"]]
    check(genes, labels=labels)
    check(genes, labels=labels.sort_values("label"))
    check(genes[10:], numbered[10:], labels=labels)
    for table in (SORTED, labels[10:].reset_index(drop=True)):
        with pytest.raises(ub.InputError, match="no ids in common"):
            ub.read(genes, context="label", labels=table)
