import bz2
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from tests.screens import assert_moments, in_small_blocks, measurements, reported
from unbraid.sources.tables import read_table

FRAME = measurements()
CSV = FRAME.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


def grouped(**marks):
    return FRAME.assign(b=[f"{v:,.5f}".translate(str.maketrans(marks)) for v in FRAME["b"]])


SAVED = {
    "plain": CSV,
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "tabs and decimal commas": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "spaces, as R's write.table": FRAME.to_csv(sep=" ", index_label=False, quoting=2),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows-1252": CSV.encode("cp1252"),
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "blank rows": CSV.replace("\nctrl", "\n\n,,,\n  \nctrl") + "\n\n",
    "a title": f"Screen 4, by label\n\n{CSV}",
    "a padded title that names the column": f"Grouped by,label,,\nRun,7,,\n,,,\n{CSV}",
    "comments": f"# made by a, b, c, d and e\n{CSV}# end\n",
    "a sep line": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "R's short header": FRAME.to_csv(index_label=False),
    "unnamed row numbers": FRAME.to_csv(),
    "row numbers saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "named row numbers": FRAME.to_csv(index_label="id"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "everything quoted": FRAME.to_csv(index=False, quoting=1),
    "spaces after separators": CSV.replace(",", ", "),
    "another case": CSV.replace("label", " LABEL "),
    "thousands commas": grouped().to_csv(index=False),
    "thousands points": grouped(**{",": ".", ".": ","}).to_csv(index=False, sep=";", decimal=","),
    "typeset minus": CSV.replace(",-", ",\N{MINUS SIGN}"),
    "notes over several lines": FRAME.assign(note='a "b",\nc').to_csv(index=False),
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_moments(way, streamed, save, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    assert_moments(ub.read(save(SAVED[way], "wrong.xls"), context="label"), FRAME)


def test_workbooks_parquet_and_zip_whatever_their_extension(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"about": ["a screen"]}).to_excel(book, sheet_name="notes")
        FRAME.to_excel(book, sheet_name="cells", startrow=2, startcol=1, index=False)
    FRAME.to_parquet(tmp_path / "columns.csv", row_group_size=25)
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.writestr("inner/data.csv", CSV)
    workbook = (tmp_path / "book.xlsx").rename(tmp_path / "book.csv")
    for path in tmp_path.iterdir():
        assert_moments(ub.read(path, context="label"), FRAME)
    assert "'notes'" in reported(ub.read(workbook, context="label"))


def test_a_folder_has_a_context_a_file_and_columns_match_by_name(tmp_path):
    frame = FRAME.replace({"IFN/é": "1. IFN"})
    for k, (label, rows) in enumerate(frame.groupby("label")):
        rows = rows.drop(columns="label")
        rows = rows.iloc[:, ::-1].rename(columns={"a": " A"}) if k == 0 else rows
        rows.to_csv(tmp_path / f"{label}.csv.gz", index=False)
    (tmp_path / "none.csv").write_text("a,b,c\n")
    (tmp_path / "README.txt").write_text("Three conditions.")
    experiment = ub.read(tmp_path)
    assert_moments(experiment, frame)
    assert "no rows: 'none'" in reported(experiment)
    assert "README.txt" in reported(experiment)
    assert_moments(ub.read(sorted(tmp_path.glob("*.gz"))), frame)


def test_a_column_that_one_file_lacks_is_an_error_unless_unused(save):
    files = [save("a,b\n1,2\n3,5\n", "x.csv"), save("a\n1\n4\n", "y.csv")]
    with pytest.raises(ub.InputError, match=r"y\.csv has no numeric column 'b'"):
        ub.read(files)
    assert ub.read(files, features=["a"]).features == ub.read(files, ignore="b").features == ("a",)


def test_labels_stay_text_and_late_decimals_survive(save):
    rows = [f"{label},0" for label in ["None", "007", "1e3", "Na", "true"] * 60] + ["None,0.4"]
    experiment = ub.read(save("\n".join(["label,a", *rows])), context="label")
    assert experiment.contexts == ("007", "1e3", "Na", "None", "true")
    assert experiment.means[3, 0] == pytest.approx(0.4 / 61)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_stray_word_is_named_by_line_and_column(streamed, save, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    frame = FRAME.astype(object)
    frame.loc[50, "b"] = "oops"
    path = save("Title\n" + frame.to_csv(index=False))
    for drop in (False, True):
        with pytest.raises(ub.InputError, match=r"data\.csv, line 53 .*'b', holds 'oops'"):
            ub.read(path, context="label", drop_nonfinite=drop)
    with pytest.raises(ub.InputError, match=r"row 51 .*'b', holds 'oops'"):
        ub.read(frame, context="label")
    assert_moments(ub.read(path, context="label", ignore="b"), FRAME.drop(columns="b"))


def test_an_ambiguous_comma_needs_an_option(save):
    path = save("label\ta\nx\t1,234\nx\t2,500\ny\t3,125\ny\t4,000\n")
    with pytest.raises(ub.InputError, match="`decimal`"):
        ub.read(path, context="label")
    means = [ub.read(path, context="label", decimal=mark).means[0, 0] for mark in ",."]
    assert means == pytest.approx([1.867, 1867])


def test_encoding_and_delimiter_override(save):
    frame = FRAME.replace({"Müller": "Мюллер", "IFN/é": "IFN"})
    path = save(frame.to_csv(index=False, sep=":").encode("koi8-r"))
    assert_moments(ub.read(path, context="label", encoding="koi8-r", delimiter=":"), frame)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (HEADER, "no data rows"),
        (CSV + "ctrl,1", "line 62, has 2 fields"),
        (gzip.compress(CSV.encode())[:-40], "truncated or corrupt"),
        (b"PAR1" + bytes(50), "truncated or corrupt"),
        (b"PK\x03\x04" + bytes(50), "truncated or corrupt"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "truncated or corrupt"),
        (b"\x89HDF\r\n\x1a\n" + bytes(50), "truncated or corrupt"),
        (np.random.default_rng(0).bytes(4000), "binary file in no format"),
        (CSV.replace("label", "labels"), "no column 'label'. Close to it: 'labels'"),
    ],
    ids=range(10),
)
def test_damaged_files_get_a_message(content, message, save):
    with pytest.raises(ub.InputError, match=message):
        ub.read(save(content), context="label")


def test_a_file_that_changes_between_passes_is_noticed(save, monkeypatch):
    in_small_blocks(monkeypatch)
    experiment = ub.read(save(CSV), context="label")
    save(FRAME.head(30).to_csv(index=False))
    with pytest.raises(ub.InputError, match="has changed"):
        experiment.covariances()


def test_read_table_keeps_text_and_parses_numbers(save):
    table = read_table(save("Cohort\nid;age;site\n007;61,5;lung\n008;;skin\n"), text=["id"])
    assert table.fillna(-1).to_dict("list") == {
        "id": ["007", "008"],
        "age": [61.5, -1],
        "site": ["lung", "skin"],
    }


def test_a_mark_in_every_label_is_not_taken_for_the_separator(save):
    frame = FRAME.assign(label=FRAME["label"] + ";B")
    assert_moments(ub.read(save(frame.to_csv(index=False)), context="label"), frame)


def test_labels_may_be_the_index_or_a_series_in_another_order(tmp_path):
    FRAME.set_index("label").to_parquet(tmp_path / "rows.parquet")
    for source in (FRAME.set_index("label"), tmp_path / "rows.parquet"):
        assert_moments(ub.read(source, context="label"), FRAME)
    assert_moments(ub.read(FRAME[["a", "b", "c"]], context=FRAME["label"].iloc[::-1]), FRAME)


def test_read_table_keeps_a_mixed_column_only_if_asked(save):
    path = save("age,stage\n61,1\n70,4B\n55,2\n")
    assert read_table(path, mixed=True).to_dict("list") == {
        "age": [61, 70, 55],
        "stage": ["1", "4B", "2"],
    }
    with pytest.raises(ub.InputError, match="4B"):
        read_table(path)
