"""Several guides a cell, from every place that can hold them."""

import pickle

import anndata as ad
import dask.dataframe as dd
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import unbraid as ub
from tests.rows.designs import decoded, design, features, intake, notes
from tests.screens import counts, in_small_blocks
from unbraid.rows.halves import halved

GENES = counts().drop(columns="label")
RNG = np.random.default_rng(1)
CALLS = pd.DataFrame(RNG.random((240, 5)) < 0.3, GENES.index, ["NT1", "NT2", "ga", "gb", "gc"])
UMIS = CALLS * RNG.integers(5, 60, CALLS.shape) + ~CALLS * RNG.integers(0, 5, CALLS.shape)
UMIS[:20] = CALLS[:20] = False  # a first block with stray molecules alone
UMIS = UMIS.astype(int)
UMIS.iloc[:20, 2] = 1

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def expected(calls=CALLS, control="NT1"):
    aimed = calls.drop(columns=["NT1", "NT2"] if control == "NT1" else [])
    return ["+".join(aimed.columns[row]) or control for row in aimed.to_numpy(bool)]


def cells(table, **slots):
    values = sparse.csr_matrix(table.to_numpy())
    return ad.AnnData(values, obs=table[[]].copy(), var=table.T[[]].copy(), **slots)


def saved(path, write, **options):
    write(path, **options)
    return path


def cell_ranger(folder):
    both = GENES.join(UMIS)
    matrix = sparse.csc_matrix(both.T.to_numpy())
    kinds = ["Gene Expression"] * GENES.shape[1] + ["CRISPR Guide Capture"] * UMIS.shape[1]
    aims = [""] * GENES.shape[1] + ["Non-Targeting", "Non-Targeting", "g0", "g0", "g1"]
    with h5py.File(folder / "a.h5", "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/barcodes"] = both.index.to_numpy().astype("S")
        for name, values in {"name": both, "feature_type": kinds, "target_gene_name": aims}.items():
            file[f"matrix/features/{name}"] = np.array(list(values), "S")
    return folder / "a.h5"


def screen():
    return mudata.MuData({"rna": cells(GENES), "gdo": cells(UMIS[::-1])})


def with_ids(table):
    return table.reset_index(names="cell")


SOURCES = {
    "UMIs": lambda _: (GENES, UMIS),
    "booleans in another order": lambda _: (GENES, CALLS[::-1].astype(bool)),
    "ones": lambda _: (GENES, CALLS.astype(int).reset_index(drop=True)),
    "sparse columns": lambda _: (GENES, CALLS.astype(pd.SparseDtype(bool, False))),
    "gaps": lambda _: (GENES, UMIS.where(UMIS > 0)),
    "ids in a column": lambda _: (with_ids(GENES), with_ids(UMIS[::-1])),
    "Dask": lambda _: (dd.from_pandas(GENES, npartitions=3, sort=False), UMIS[::-1]),
    "files in order": lambda at: (
        saved(at / "a.csv", GENES.to_csv, index=False),
        saved(at / "g.csv.gz", UMIS.reset_index(drop=True).to_csv, index_label="n"),
    ),
    "files with ids": lambda at: (
        saved(at / "a.csv", with_ids(GENES).to_csv),
        str(saved(at / "g.tsv", with_ids(CALLS[::-1].astype(bool)).to_csv, sep="\t")),
    ),
    "a row a guide": lambda at: (cells(GENES), saved(at / "g.csv", UMIS[::-1].T.to_csv)),
    "another h5ad": lambda at: (cells(GENES), saved(at / "g.h5ad", cells(UMIS[::-1]).write_h5ad)),
    "obsm": lambda _: (cells(GENES, obsm={"calls": UMIS}), "calls"),
    "obsm on disk": lambda at: (
        saved(at / "a.h5ad", cells(GENES, obsm={"calls": UMIS}).write_h5ad),
        "calls",
    ),
    "MuData": lambda _: (screen(), "gdo"),
    "h5mu, unasked": lambda at: (saved(at / "a.h5mu", screen().write), None),
    "Cell Ranger": lambda at: (cell_ranger(at), True),
    "Cell Ranger, by type": lambda at: (cell_ranger(at), "CRISPR Guide Capture"),
    "columns": lambda _: (GENES.join(UMIS), ["NT*", "ga", "gb", "gc"]),
    "boolean columns": lambda _: (GENES.join(CALLS.astype(bool)), list(CALLS)),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_each_row_its_guides(kind, streamed, tmp_path, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    source, guides = SOURCES[kind](tmp_path)
    found = pickle.loads(pickle.dumps(intake(source, guides=guides, control="NT*")))
    assert decoded(found)["contexts"].tolist() == expected()
    assert features(found) == list(GENES)


def test_the_control_is_the_rows_with_no_other_guide():
    found = intake(GENES, guides=UMIS)
    assert decoded(found)["contexts"].tolist() == expected(control="no guide")
    alone = CALLS.sum(axis=1) == 1
    names = np.select([alone & CALLS["NT1"], alone & CALLS["NT2"]], ["NT1", "NT2"], "")
    assert (decoded(intake(GENES, guides=UMIS, control="NT*"))["control"] == names).all()


def test_the_threshold_can_be_moved():
    found = intake(GENES, guides=UMIS, control="NT*", min_guide_umis=30)
    assert decoded(found)["contexts"].tolist() == expected(UMIS >= 30)


def test_rows_with_an_excluded_guide_or_no_entry_are_left_out():
    found = intake(GENES, guides=UMIS[30:], control="NT*", exclude="gc")
    remaining = CALLS[30:][~CALLS["gc"][30:].astype(bool)]
    assert decoded(found)["contexts"].tolist() == expected(remaining)
    assert "30 rows with no entry" in notes(found)
    assert f"({210 - len(remaining)} rows): 'gc'" in notes(found)


def test_subsets_and_halves():
    found = intake(GENES, guides=UMIS, control="NT*")
    rows = found.rows
    part = type(rows)(rows.source, rows.design.subset([0, 2]))
    kept = [own for own in expected() if own in ("NT1", "gb")]
    assert decoded(found._replace(rows=part))["contexts"].tolist() == kept
    assert 120 <= len(decoded(found._replace(rows=halved(rows, 0)))) <= 122


def test_targets_come_from_the_guides_own_table(tmp_path):
    own = design(cell_ranger(tmp_path), guides=True, control="NT*", targets="target_gene_name")
    assert own.targets == {"ga": ("g0",), "gb": ("g0",), "gc": ("g1",)}


NUMBERED = GENES.reset_index(drop=True)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (GENES, {"guides": UMIS, "context": "g0"}, "in place of `context`"),
        (NUMBERED, {"guides": UMIS[1:]}, "239 rows and .* has 240"),
        (NUMBERED, {"guides": UMIS.reset_index(drop=True)[::-1]}, "pairing is in doubt"),
        (GENES, {"guides": UMIS.rename(index="x{}".format)}, "Give both the same names"),
        (GENES, {"guides": UMIS.iloc[[0, 30, 30]]}, "'cell30' is not unique"),
        (GENES, {"guides": UMIS / 60}, "neither booleans nor UMI counts"),
        (GENES, {"guides": UMIS.clip(upper=4)}, "reaches 5 UMIs"),
        (GENES, {"guides": UMIS.assign(n=RNG.permutation(240))}, "'n' has another number"),
        (GENES, {"guides": UMIS.rename(columns={"gb": "ga"})}, "more than one guide named 'ga'"),
        (GENES.assign(calls="a;b"), {"guides": "calls"}, "Give it as `context`"),
        (GENES, {"guides": "gdo"}, "no `obsm` key"),
    ],
)
def test_guides_that_cannot_be_used_name_the_cause(source, options, message):
    with pytest.raises(ub.InputError, match=message):
        intake(source, **options)
