"""Covariates, replicates and depth reach every row, from every source."""

import pickle

import anndata as ad
import dask.dataframe as dd
import mudata
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse

import unbraid as ub
from tests import containers
from tests.rows.designs import decoded, design, features, intake, notes
from tests.screens import counts, in_small_blocks

RNG = np.random.default_rng(1)
COUNTS = counts()
GENES = COUNTS.drop(columns="label")
OBS = COUNTS[["label"]].assign(
    lane=RNG.integers(1, 4, len(COUNTS)),
    site=RNG.choice(["x", "y"], len(COUNTS)),
    mito=RNG.uniform(0, 1, len(COUNTS)).round(5),
    umis=RNG.integers(900, 9000, len(COUNTS)),
    well=RNG.integers(1, 9, len(COUNTS)),
)
FRAME = GENES.join(OBS)
OPTIONS = {
    "context": "label",
    "control": "ctrl",
    "covariates": ["lane", "site", "mito"],
    "depth": "umis",
    "replicate": "well",
}
EXPECTED = pd.DataFrame(
    {
        "contexts": OBS["label"],
        "control": OBS["label"].where(OBS["label"] == "ctrl", ""),
        "lane": OBS["lane"].astype(str),
        "site": OBS["site"],
        "mito": OBS["mito"],
        "replicate": OBS["well"].astype(str),
        "depth": OBS["umis"].astype(float),
    }
).reset_index(drop=True)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def cells(obs=OBS):
    values = sparse.csr_matrix(GENES.to_numpy())
    return ad.AnnData(values, obs=obs.copy(), var=pd.DataFrame(index=GENES.columns))


def saved(path, write, **options):
    write(path, **options)
    return path


SOURCES = {
    "DataFrame": lambda _: (FRAME, {}),
    "Dask": lambda _: (dd.from_pandas(FRAME.reset_index(drop=True), npartitions=3), {}),
    "CSV": lambda at: (saved(at / "a.csv", FRAME.to_csv, sep=";", decimal=","), {}),
    "files": lambda at: (
        [saved(at / f"{i}.csv", FRAME[i : i + 80].to_csv) for i in (0, 80, 160)],
        {},
    ),
    "Parquet": lambda at: (saved(at / "a.parquet", FRAME.to_parquet, row_group_size=50), {}),
    "AnnData": lambda _: (cells(), {}),
    "h5ad": lambda at: (saved(at / "a.h5ad", cells().write_h5ad), {}),
    "h5mu": lambda at: (saved(at / "a.h5mu", mudata.MuData({"rna": cells()}).write), {}),
    "labels": lambda at: (
        containers.cell_ranger_h5(COUNTS, at)[0],
        {"labels": saved(at / "obs.csv", OBS[::-1].to_csv)},
    ),
    "labels and obs": lambda _: (
        cells(OBS[["mito", "umis"]]),
        {"labels": OBS.drop(columns="mito")},
    ),
    "values": lambda _: (
        GENES.to_numpy(),
        {
            "feature_names": GENES.columns,
            "context": OBS["label"],
            "covariates": OBS[["lane", "site", "mito"]],
            "depth": OBS["umis"].to_numpy(),
            "replicate": list(OBS["well"]),
        },
    ),
    "its own Series": lambda _: (FRAME, {"depth": FRAME["umis"], "replicate": FRAME["well"]}),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_each_row_its_design(kind, streamed, tmp_path, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    source, own = SOURCES[kind](tmp_path)
    found = pickle.loads(pickle.dumps(intake(source, **OPTIONS | own)))
    assert_frame_equal(decoded(found), EXPECTED, check_dtype=False)
    assert features(found) == list(GENES)
    (mito,) = found.rows.design.numeric
    assert (mito.mean, mito.spread) == pytest.approx((OBS["mito"].mean(), OBS["mito"].std(ddof=0)))


def test_rows_that_lack_a_value_are_left_out_and_counted():
    frame = FRAME.astype({"umis": float, "well": float}).reset_index(drop=True)
    frame.loc[:1, "mito"], frame.loc[2, "site"], frame.loc[3, "well"] = np.nan, "NA", np.nan
    frame.loc[4:6, "umis"] = [0, np.nan, np.inf]
    found = intake(frame, **OPTIONS)
    assert_frame_equal(decoded(found), EXPECTED[7:].reset_index(drop=True), check_dtype=False)
    for note in ["2 rows with no value of 'mito'", "1 row with no replicate", "3 rows with no dep"]:
        assert note in notes(found)


def test_several_batches_are_categories_and_counts_are_slopes():
    own = design(FRAME, context="label", batch=["lane", "well"], covariates=["umis", "mito"])
    assert [(c.name, len(c.levels)) for c in own.categorical] == [("lane", 3), ("well", 8)]
    assert [c.name for c in own.numeric] == ["umis", "mito"]


def test_a_lane_that_is_mostly_numbers_is_labels(tmp_path, monkeypatch):
    in_small_blocks(monkeypatch)
    lanes = OBS["lane"].astype(str).mask(np.arange(len(OBS)) > 220, "2b")
    COUNTS.assign(lane=lanes).to_csv(tmp_path / "a.csv")
    found = intake(tmp_path / "a.csv", context="label", covariates="lane")
    assert decoded(found)["lane"].tolist() == lanes.tolist()


def test_a_constant_covariate_is_dropped_and_reported():
    found = intake(COUNTS.assign(a=0.1, b="x"), context="label", covariates=["a", "b"])
    assert found.rows.design.categorical == found.rows.design.numeric == ()
    assert "'a' has one value" in notes(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": "mito"}, "'mito' is continuous.*`covariates`"),
        ({"batch": "umis"}, "'umis' is continuous.*`covariates`"),
        ({"covariates": "typo"}, "'typo' holds 'oops' among numbers"),
        ({"covariates": ["site", "plate"]}, "'plate' and the context cannot be told apart"),
        ({"covariates": "lanes"}, "no column 'lanes'. Close to it: .*'lane'"),
        ({"covariates": "lane", "batch": "lane"}, "both a `batch` and in `covariates`"),
        ({"depth": "site"}, "`depth` takes numbers"),
        ({"depth": "umis", "normalize": "log1p"}, "`depth` is for counts"),
        ({"replicate": [1, 2]}, "each of the 240 rows"),
    ],
)
def test_a_bad_design_names_its_cause(options, message):
    typo = OBS["mito"].astype(object).mask(OBS.index == "cell9", "oops")
    frame = FRAME.assign(typo=typo, plate="plate of " + OBS["label"])
    with pytest.raises(ub.InputError, match=message):
        intake(frame, context="label", features=list(GENES), **options)


def test_deep_counts_are_counts_and_an_instruments_integers_are_not():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    depth = rng.lognormal(0, 0.3, (400, 1))

    def normalize(values, **options):
        return intake(values, context=labels, **options).selection.normalize

    assert normalize(rng.poisson(depth * rng.lognormal(4, 1, 40))) == "counts"
    assert normalize(sparse.csr_array(rng.poisson(depth * np.full(40, 80)))) == "counts"
    assert normalize(rng.poisson(np.ones_like(depth) * rng.lognormal(5, 1, 40))) == "counts"
    few = rng.poisson(depth * np.full(4, 3000))
    assert normalize(few) == "none"
    assert normalize(few, depth=few.sum(axis=1) * 9) == "counts"
    assert normalize(rng.normal(2000, 100, (400, 64)).round()) == "none"
    assert normalize(rng.normal(rng.lognormal(7, 1, 64), 3, (400, 64)).round()) == "none"


def test_a_word_in_a_row_that_is_left_out_leaves_a_covariate_numeric():
    stray = FRAME.head(1).assign(label="unassigned", mito="-", umis="-")
    found = intake(pd.concat([FRAME, stray]), exclude="unassigned", **OPTIONS)
    assert_frame_equal(decoded(found), EXPECTED, check_dtype=False)


def test_a_table_of_labels_may_have_thousands_points(tmp_path):
    pointed = OBS.assign(umis=[f"{n:,}".replace(",", ".") for n in OBS["umis"]])
    pointed[["label", "umis"]].to_csv(tmp_path / "obs.csv", sep=";")
    found = intake(GENES, context="label", depth="umis", labels=tmp_path / "obs.csv")
    assert decoded(found)["depth"].tolist() == OBS["umis"].tolist()
