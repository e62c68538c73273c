"""One table of counts in every container. Each writer gives a source and its options."""

import gzip

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import io, sparse


def annotated(frame, form=np.asarray):
    genes = frame.drop(columns="label")
    obs = frame[["label"]].astype("category").rename(index=str)
    return ad.AnnData(
        form(genes.to_numpy(np.float32)), obs=obs, var=pd.DataFrame(index=genes.columns)
    )


def h5ad(form, backed=False):
    def write(frame, folder):
        annotated(frame, form).write_h5ad(path := folder / "cells.h5ad", compression="gzip")
        return ad.read_h5ad(path, backed="r") if backed else path, {}

    return write


def zarr(form):
    def write(frame, folder):
        annotated(frame, form).write_zarr(folder / "cells.zarr")
        return folder / "cells.zarr", {}

    return write


def layer(frame, folder):
    adata = annotated(frame, sparse.csr_matrix)
    adata.layers["counts"], adata.X = adata.X, np.ones(adata.shape)
    adata.write_h5ad(folder / "cells.h5ad")
    return folder / "cells.h5ad", {"layer": "counts"}


def raw(frame, folder):
    adata = annotated(frame, sparse.csr_matrix)
    adata.raw = adata.copy()
    adata[:, :2].copy().write_h5ad(folder / "cells.h5ad")
    return folder / "cells.h5ad", {"layer": "raw"}


def _with_a_guide(frame):
    """Genes x cells, and the features' ids, names and types."""
    genes = frame.drop(columns="label").assign(guide=np.arange(len(frame)) % 7)
    kinds = ["Gene Expression"] * (genes.shape[1] - 1) + ["CRISPR Guide Capture"]
    features = {"id": "ENSG" + genes.columns, "name": genes.columns, "feature_type": kinds}
    return sparse.csc_matrix(genes.T.to_numpy()), pd.DataFrame(features)


def cell_ranger_folder(frame, folder):
    matrix, features = _with_a_guide(frame)
    with gzip.open(folder / "matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, matrix)
    features.to_csv(folder / "features.tsv.gz", sep="\t", header=False, index=False)
    frame[[]].to_csv(folder / "barcodes.tsv.gz", header=False)
    return folder, {"labels": frame[["label"]].iloc[::-1]}


def cell_ranger_h5(frame, folder):
    matrix, features = _with_a_guide(frame)
    with h5py.File(folder / "filtered.h5", "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/barcodes"] = frame.index.to_numpy().astype("S")
        for name, values in features.items():
            file[f"matrix/features/{name}"] = values.to_numpy().astype("S")
    frame[["label"]].to_csv(folder / "guides.csv", index_label="barcode")
    return folder / "filtered.h5", {"labels": folder / "guides.csv"}


def cells_by_genes(frame, folder):
    """As Ursu et al. (2022) lay out their KRAS screen: the labels are found beside the matrix."""
    genes = frame.drop(columns="label")
    with gzip.open(folder / "KRAS.processed.matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.csc_matrix(genes.to_numpy()))
    genes[[]].to_csv(folder / "KRAS.processed.cells.csv.gz", header=False)
    genes.T[[]].to_csv(folder / "KRAS.processed.genes.csv.gz", header=False)
    labels = pd.concat([pd.Series({"filtered out": "other"}), frame["label"].iloc[::-1]])
    table = pd.DataFrame({"lane": 1, "cell": labels.index, "label": labels.to_numpy()})
    table.to_csv(folder / "KRAS.variants2cell.csv.gz", sep="\t", index=False)
    return folder, {}


def table(suffix):
    def write(frame, folder):
        getattr(frame, f"to_{suffix}")(folder / f"cells.{suffix}")
        return folder / f"cells.{suffix}", {}

    return write


def array(frame, _):
    genes = frame.drop(columns="label")
    return genes.to_numpy(), {"context": list(frame["label"]), "feature_names": genes.columns}


def dask_array(frame, _):
    import dask.array as da

    values, options = array(frame, None)
    return da.from_array(values, chunks=(len(frame) // 3, 5)), options


def dask_frame(frame, _):
    import dask.dataframe as dd

    return dd.from_pandas(frame, npartitions=3), {}


def lazy_anndata(frame, _):
    import dask.array as da

    return annotated(frame, lambda x: da.from_array(sparse.csr_matrix(x), chunks=(100, -1))), {}


CONTAINERS = {
    "DataFrame": lambda frame, _: (frame, {}),
    "nullable DataFrame": lambda frame, _: (frame.convert_dtypes(), {}),
    "mapping": lambda frame, _: (
        {label: rows.drop(columns="label") for label, rows in frame.groupby("label")},
        {"context": None},
    ),
    "array": array,
    "CSV": table("csv"),
    "Parquet": table("parquet"),
    "dense AnnData": lambda frame, _: (annotated(frame), {}),
    "CSR AnnData": lambda frame, _: (annotated(frame, sparse.csr_matrix), {}),
    "CSC AnnData view": lambda frame, _: (annotated(frame, sparse.csc_matrix)[::-1], {}),
    "dense h5ad": h5ad(np.asarray),
    "CSR h5ad": h5ad(sparse.csr_matrix),
    "CSC h5ad": h5ad(sparse.csc_matrix),
    "backed CSR": h5ad(sparse.csr_matrix, backed=True),
    "backed CSC": h5ad(sparse.csc_matrix, backed=True),
    "layer": layer,
    "raw": raw,
    "dense zarr": zarr(np.asarray),
    "CSR zarr": zarr(sparse.csr_matrix),
    "Cell Ranger folder": cell_ranger_folder,
    "Cell Ranger h5": cell_ranger_h5,
    "cells x genes": cells_by_genes,
    "Dask array": dask_array,
    "Dask frame": dask_frame,
    "Dask AnnData": lazy_anndata,
}


def read_in(container, frame, folder, **options):
    import unbraid as ub

    source, own = CONTAINERS[container](frame, folder)
    return ub.read(source, **({"context": "label"} | own | options))
