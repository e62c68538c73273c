"""Cohort tables as people have them give the clean table's result, or a clear refusal."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import unbraid as ub


@pytest.fixture(scope="module")
def clean(study):
    return study.analyze(*study.cohort(n=80))


@pytest.fixture
def tables(study):
    return study.cohort(n=80)


def assert_same(result, clean):
    pd.testing.assert_frame_equal(result.latents, clean.latents, rtol=1e-7)
    assert (result.n_patients, result.n_events) == (clean.n_patients, clean.n_events)


def barcodes(table, kind="", mark="-"):
    ids = [f"TCGA-05-{name[2:]}{kind}".replace("-", mark) for name in table.index]
    return table.set_axis(pd.Index(ids, name="sample"))


LAYOUTS = {
    "genes in rows": lambda x, y: (x.T, y),
    "genes in a column": lambda x, y: (x.T.reset_index(names="gene"), y.reset_index()),
    "shuffled": lambda x, y: (x.iloc[::-1, ::-1], y.sample(frac=1, random_state=0)),
    "another scale": lambda x, y: (1e6 + 1000 * x, y),
    "suffixes": lambda x, y: (x.add_suffix("_rnaseq").join((-x).add_suffix("_cnv")), y),
    "upper case": lambda x, y: (x.rename(columns=lambda name: f" {name.upper()}|71"), y),
    "dots in ids": lambda x, y: (x.rename(index=lambda name: name.replace("-", ".")), y),
    "numbers as ids": lambda x, y: (
        x.rename(index=lambda name: f"X{name[2:]}").T,
        y.rename(index=lambda name: int(name[2:])).reset_index(names="patient_id"),
    ),
    "no ids": lambda x, y: (x.reset_index(drop=True), y.reset_index(drop=True).iloc[::-1]),
    "numbers under any heading": lambda x, y: (
        x.assign(MRN=range(80)).reset_index(drop=True),
        y.assign(MRN=range(80))[::-1].reset_index(drop=True),
    ),
    "rows with no id": lambda x, y: (
        pd.concat([x, (x[:2] + 9).set_axis([None, None])]),
        pd.concat([y.assign(patient=y.index), y[:1].assign(patient="P-0000").set_axis([None])]),
    ),
    "one table with sites but no ids": lambda x, y: (
        2 * [x.join(y).assign(site=[*"abcdefghijklmnop"] * 5).reset_index(drop=True)]
    ),
    "one table": lambda x, y: (x.join(y), x.join(y)),
    "repeated rows": lambda x, y: (pd.concat([x, x[:9]]), pd.concat([y, y[:5]])),
    "copies under new ids": lambda x, y: (
        pd.concat([x, x[:9].rename(index=lambda name: f"Q{name}")]),
        pd.concat([y, y[:9].rename(index=lambda name: f"Q{name}")]),
    ),
    "two samples a patient": lambda x, y: (
        pd.concat([(x + 1).add_suffix("a", axis=0), (x - 1).add_suffix("b", axis=0)]),
        pd.concat([y.assign(case_id=y.index).add_suffix(k, axis=0) for k in "ab"]),
    ),
    "normal tissue and a relapse": lambda x, y: (
        pd.concat([barcodes(-x[:20], "-11A"), barcodes(x, "-01A"), barcodes(-x[5:9], "-02A")]).T,
        pd.concat([barcodes(y, "-01", "."), barcodes(y[:30], "-11A", ".")]),
    ),
    "words for events": lambda x, y: (x, y.assign(dead=y["dead"].map({1: "Dead", 0: "Alive"}))),
    "cBioPortal": lambda x, y: (x, y.assign(dead=y["dead"].map({1: "1:DECEASED", 0: "0:LIVING"}))),
    "booleans": lambda x, y: (x, y.assign(dead=y["dead"] == 1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(study, tables, clean, layout):
    assert_same(study.analyze(*LAYOUTS[layout](*tables)), clean)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tsv.gz", lambda table, path: table.to_csv(path, sep="\t")),
        (
            "a.csv",
            lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
        ),
        ("a.txt", lambda table, path: table.to_csv(path, sep="\t", index_label=False)),
        ("a.csv.zip", lambda table, path: table.to_csv(path)),
        ("a.xlsx", lambda table, path: table.to_excel(path)),
        ("a.parquet", lambda table, path: table.to_parquet(path)),
    ],
)
@pytest.mark.parametrize("turned", [False, True])
def test_files(study, tables, clean, tmp_path, name, write, turned):
    genes, outcomes = tables
    write(genes.T.rename_axis(columns=None) if turned else genes, tmp_path / f"genes{name}")
    write(outcomes, tmp_path / name)
    assert_same(study.analyze(tmp_path / f"genes{name}", tmp_path / name), clean)


@pytest.mark.parametrize("header", [True, False])
def test_versioned_ensembl_ids_with_a_map(study, tables, clean, tmp_path, header):
    genes, outcomes = tables
    ids = {name: f"ENSG{i:011}" for i, name in enumerate(genes.columns)}
    genes = genes.rename(columns=lambda name: f"{ids[name]}.12").T.reset_index(names="Ensembl_ID")
    with pytest.raises(ub.InputError, match=r"none of the model's.*ENSG0.*gene_map"):
        study.analyze(genes, outcomes)
    names = pd.DataFrame({"kind": "coding", "id": ids.values(), "symbol": list(ids)})
    names.to_csv(tmp_path / "map.csv", index=False, header=header)
    assert_same(study.analyze(genes, outcomes, gene_map=tmp_path / "map.csv"), clean)
    assert_same(study.analyze(genes, outcomes, gene_map=ids), clean)


def test_a_named_column_of_patients(study, tables, clean):
    genes, outcomes = tables
    table = genes.join(outcomes).assign(MRN=range(80))
    twice = pd.concat([table, table.assign(**(genes + 1))], ignore_index=True)
    assert_same(study.analyze(twice, twice, patient="MRN"), clean)
    assert "no ids" in study.analyze(twice, twice).omissions[0].message


def counted_apart(tables, heading, start=0):
    """The outcomes in another order, and each table with a counter of its own rows."""
    genes, outcomes = tables[0], tables[1].sample(frac=1, random_state=0)
    genes, outcomes = (table.reset_index(names="patient_id") for table in (genes, outcomes))
    for table in (genes, outcomes):
        table.insert(0, heading, start + np.arange(len(table)))
    return genes, outcomes


@pytest.mark.parametrize("heading", ["index", "Unnamed: 0", "X", "row_id", "id", "S.No", "sample"])
@pytest.mark.parametrize("start", [0, 1])
def test_a_row_counter_is_no_key(study, tables, clean, heading, start):
    genes, outcomes = counted_apart(tables, heading, start)
    # The counter matches every row, and the ids one fewer.
    genes.loc[80] = [80 + start, "Q-1", *genes.iloc[0, 2:] + 1]
    outcomes.loc[80] = [80 + start, "Q-2", *outcomes.iloc[0, 2:]]
    result = study.analyze(genes, outcomes)
    assert_same(result, clean)
    assert "joined on 'patient_id' of the expression and 'patient_id' of the outc" in str(result)
    assert_same(study.analyze(genes, outcomes, patient="patient_id"), clean)
    assert_same(study.analyze(genes.rename(columns={"patient_id": "name"}), outcomes), clean)
    with pytest.raises(ub.InputError, match="share 0 ids"):
        study.analyze(genes.assign(patient_id="Z" + genes["patient_id"]), outcomes)


def test_a_counter_is_no_key_once_filtered_and_sorted_or_beside_numbers(study, tables, clean):
    genes, outcomes = counted_apart(tables, "index")
    assert_same(study.analyze(genes[::-1], outcomes.sort_values("time")), clean)
    genes, outcomes = (
        table.assign(MRN=500 + table["patient_id"].str[2:].astype(int)).drop(columns="patient_id")
        for table in counted_apart(tables, "Lfd")
    )
    assert_same(study.analyze(genes, outcomes), clean)
    with pytest.raises(ub.InputError, match="not numbered alike"):
        study.analyze(genes.drop(columns="MRN"), outcomes.drop(columns="MRN")[:70])


@pytest.mark.parametrize("heading", ["index", "S.No"])
def test_a_counter_does_not_stand_in_for_ids_that_one_table_lacks(study, tables, heading):
    genes, outcomes = counted_apart(tables, heading)
    with pytest.raises(ub.InputError, match="expression table has no column of ids"):
        study.analyze(genes.drop(columns="patient_id"), outcomes)


def test_a_counter_with_rows_removed_does_not_win_over_ids(study, tables):
    genes, outcomes = counted_apart(tables, "ID")
    genes, outcomes = genes.drop([0, 5]), outcomes.drop([7])
    with pytest.raises(ub.InputError, match=r"'ID'.*one way.*'case'.*another"):
        study.analyze(genes, outcomes.rename(columns={"patient_id": "case"}))
    genes, outcomes = (
        table.assign(MRN=500 + table["patient_id"].str[2:].astype(int)).drop(columns="patient_id")
        for table in (genes, outcomes)
    )
    with pytest.raises(ub.InputError, match=r"'ID'.*one way.*'MRN'.*another"):
        study.analyze(genes, outcomes)


def test_ids_that_pair_the_rows_in_two_ways_are_refused(study, tables, clean):
    genes, outcomes = (
        t.assign(sample="S" + t["sample"].astype(str)) for t in counted_apart(tables, "sample")
    )
    with pytest.raises(ub.InputError, match=r"'sample'.*one way.*'patient_id'.*another"):
        study.analyze(genes, outcomes)
    assert_same(study.analyze(genes, outcomes, patient="patient_id"), clean)


@pytest.mark.parametrize("blank", [np.nan, "'--", "[Not Applicable]", "[Unknown]", 0])
def test_deaths_and_follow_up_in_columns_of_their_own(study, tables, clean, blank):
    genes, outcomes = tables
    time, dead = outcomes.pop("time").astype(object), outcomes["dead"] == 1
    outcomes["days_to_death"] = time.where(dead, blank)
    # A few of the dead also have a last visit.
    outcomes["last_follow_up"] = time.where(~dead, np.where(np.arange(80) % 9, None, 0.5))
    with pytest.raises(ub.InputError, match=r"censored.*days_to_death,COLUMN.*'last_follow_up'"):
        study.analyze(genes, outcomes, time="days_to_death")
    with pytest.raises(ub.InputError, match="rows with an event"):
        study.analyze(genes, outcomes, time="last_follow_up")
    assert_same(study.analyze(genes, outcomes, time="days_to_death,last_follow_up"), clean)
    assert_same(study.analyze(genes, outcomes, time=["last_follow_up", "days_to_death"]), clean)


def test_a_column_of_censoring(study, tables, clean):
    genes, outcomes = tables
    outcomes["censorship"] = 1.0 - outcomes["dead"]
    assert_same(study.analyze(genes, outcomes, event="censorship", event_value="0"), clean)
    flipped = study.analyze(genes, outcomes, event="censorship")
    assert f"80 patients, {80 - clean.n_events} events" in str(flipped)
    assert "event_value" in flipped.cautions[0]


def test_unlogged_values(study, tables, clean):
    genes, outcomes = tables
    fpkm = np.expm1(2 * (genes - genes.min()) / genes.std())
    assert "set `log`" in study.analyze(fpkm, outcomes).cautions[-1]
    assert_same(study.analyze(fpkm, outcomes, log=True), clean)


def test_what_is_left_out_is_listed(study, tables):
    genes, outcomes = tables
    genes["x3"] = 0.1
    outcomes["time"] = outcomes["time"].astype(object)
    outcomes.loc["P-0001", "time"] = "[Not Available]"
    result = study.analyze(genes.drop("P-0002"), outcomes.drop("P-0003"))
    assert result.n_patients == 77
    assert [omission.names for omission in result.omissions] == [
        ("P-0001", "P-0003"),
        ("P-0001", "P-0002"),
        ("x3",),
        ("x3",),
    ]


def spoiled(table, column, value):
    return table.assign(
        **{column: table[column].astype(object).mask(table.index == "P-0004", value)}
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x, y: (x, y), {"time": "days"}, "no column 'days'.*'time', 'dead'"),
        (lambda x, y: (x, y.assign(dead=y["dead"] + 1)), {}, "'1', '2'.*event_value"),
        (lambda x, y: (x, y), {"event_value": "yes"}, "holds '0', '1'"),
        (lambda x, y: (x, y.assign(dead=0)), {}, "80 patients and 0 events"),
        (lambda x, y: (x, spoiled(y, "time", -3)), {}, "negative in 'row 5'"),
        (lambda x, y: (x, spoiled(y, "time", "soon")), {}, "'soon' as 'time' of 'row 5'"),
        (lambda x, y: (spoiled(x, "x2", "low"), y), {}, "'low' as 'x2' of 'P-0004'"),
        (lambda x, y: (spoiled(x, "x2", np.inf), y), {}, "'inf' as 'x2'"),
        (lambda x, y: (x, pd.concat([y, y[:1].assign(time=999)])), {}, "disagree for 'P-0000'"),
        (lambda x, y: (x, y.add_prefix("S", axis=0)), {}, "share 0 ids.*'P-0000'.*'SP-0000'"),
        (lambda x, y: (x.reset_index(drop=True), y), {}, "no column of ids"),
        (lambda x, y: (x.reset_index(drop=True), y[3:].reset_index(drop=True)), {}, "80 and 77"),
        (lambda x, y: (pd.concat([x, x[["x1"]]], axis=1), y), {}, "'x1' more than once"),
        (lambda x, y: (x, y.assign(ward="A")), {"covariates": "ward"}, "'ward' cannot be fitted"),
        (
            lambda x, y: (
                x,
                y.assign(stage=y["stage"].mask(y["dead"].eq(0) & (y["age"] > 80), "0b")),
            ),
            {"covariates": ["age", "stage"]},
            "'stage' cannot be fitted.*level '0b'",
        ),
        (
            lambda x, y: (x, y.assign(born=2000 - y["age"])),
            {"covariates": ["age", "born"]},
            "'born' cannot be fitted: it repeats 'age'",
        ),
        (lambda x, y: (x - 100, y), {"log": True}, "log scale already"),
        (lambda x, y: (x * 0, y), {}, "No shared gene varies"),
        (lambda x, y: (x[:0], y), {}, "share 0 ids"),
        (lambda x, y: (x.to_numpy(), y), {}, "not a ndarray"),
        (lambda x, y: (x, y), {"fdr": 10}, "between 0 and 1"),
        (lambda x, y: (x, y), {"gene_map": {"a": "b"}}, "links none"),
    ],
)
def test_refusals(study, tables, change, options, message):
    with pytest.raises(ub.InputError, match=message):
        study.analyze(*change(*tables), **options)


def test_an_empty_model_has_nothing_to_score(study, tables):
    halves = {"a": tables[0][:40], "b": tables[0][40:]}
    empty = ub.fit_latent(ub.read(halves, control="a"))
    with pytest.raises(ub.InputError, match="no hidden variable"):
        replace(study, model=empty).analyze(*tables)


def test_a_filtered_counter_does_not_stand_in_for_patients_that_do_not_match(study, tables):
    samples, outcomes = (
        table.reset_index(drop=True).assign(
            id=np.arange(len(table)) * 2, patient_id=[f"{site}{k}" for k in range(len(table))]
        )
        for table, site in zip(tables, ("north", "south"), strict=True)
    )
    with pytest.raises(ub.InputError, match="share 0 ids"):
        study.analyze(samples, outcomes)
