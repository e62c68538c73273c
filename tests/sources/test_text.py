"""Text as other programs write it: compressed, padded, ragged, or with marks in doubt."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import unbraid as ub
from tests.screens import assert_moments, in_small_blocks, measurements

FRAME = measurements()
CSV = FRAME.to_csv(index=False)


def read(tmp_path, content, **options):
    path = tmp_path / "data.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return ub.read(path, context="label", **options)


@pytest.mark.parametrize(
    "compress",
    [
        lambda data: gzip.compress(data, 1),
        lambda data: bz2.compress(data, 1),
        lzma.compress,
        lambda data: pa.compress(data, "zstd", asbytes=True),
        lambda data: pa.compress(data, "lz4", asbytes=True),
    ],
    ids=["gzip", "bzip2", "xz", "zstd", "lz4"],
)
def test_every_compression_reads_and_its_truncation_is_noticed(compress, tmp_path):
    content = compress(CSV.encode())
    assert_moments(read(tmp_path, content), FRAME)
    with pytest.raises(ub.InputError, match="truncated"):
        read(tmp_path, content[:-40])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_string(index=False, float_format="%.5f"),
        FRAME.to_string(float_format="%.5f"),
        "".join(
            "".join(f"{cell:<14}" for cell in line.split(",")) + "\n" for line in CSV.splitlines()
        ),
        CSV.replace("\nctrl", ",\nctrl"),
        CSV.replace("\n", ",\n").replace(",\nctrl", "\nctrl"),
    ],
    ids=["right-aligned", "with row numbers", "left-aligned", "some trailing", "most trailing"],
)
def test_padding_and_trailing_separators_change_nothing(content, streamed, tmp_path, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    assert_moments(read(tmp_path, content), FRAME)


def test_two_spaces_are_an_empty_field_if_nothing_is_aligned(tmp_path):
    gaps = FRAME.assign(b=FRAME["b"].mask(FRAME.index % 7 == 3))
    experiment = read(tmp_path, gaps.to_csv(sep=" ", index=False), drop_nonfinite=True)
    assert_moments(experiment, gaps.dropna())


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("rows", [[10, 30], [10, 11], [10], [250, 400], [250]])
@pytest.mark.parametrize("position", [0, 4])
def test_stray_quotes_never_swallow_rows(rows, position, streamed, tmp_path, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    frame = measurements(500)
    frame.insert(position, "note", np.where(frame.index.isin(rows), '"odd', "x"))
    with pytest.raises(ub.InputError, match=f"line {rows[0] + 2}, opens a quote"):
        read(tmp_path, frame.to_csv(sep="\t", index=False, quoting=3))


def test_points_beside_bare_numbers_mark_thousands(tmp_path):
    values = np.random.default_rng(0).integers(500, 3000, (len(FRAME), 2))
    frame = pd.DataFrame(values, columns=["a", "b"]).join(FRAME["label"])
    pointed = frame.assign(**{k: [f"{v:,}".replace(",", ".") for v in frame[k]] for k in "ab"})
    assert_moments(read(tmp_path, pointed.to_csv(sep=";", index=False)), frame)
    with pytest.raises(ub.InputError, match=r"point in '\d\.\d+' could mark decimals or thous"):
        read(tmp_path, pointed.to_csv(sep="\t", index=False))
    assert_moments(read(tmp_path, pointed.to_csv(sep="\t", index=False), decimal=","), frame)
    decimals = frame.assign(a=frame["a"] / 1000 + 1)
    for form in ("%.3f", None):
        content = decimals.to_csv(sep=";", index=False, float_format=form)
        assert_moments(read(tmp_path, content), decimals)


def test_commas_beside_bare_numbers_are_in_doubt_even_among_semicolons(tmp_path):
    values = np.random.default_rng(0).integers(500, 3000, (len(FRAME), 2))
    frame = pd.DataFrame(values, columns=["a", "b"]).join(FRAME["label"])
    grouped = frame.assign(**{k: [f"{v:,}" for v in frame[k]] for k in "ab"})
    content = grouped.to_csv(sep=";", index=False)
    with pytest.raises(ub.InputError, match=r"comma in '\d,\d+' could mark decimals or thous"):
        read(tmp_path, content)
    assert_moments(read(tmp_path, content, decimal="."), frame)


def test_what_is_no_text_is_not_blamed_on_the_encoding(tmp_path):
    archive, array = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("data.csv"))
    np.save(array, np.random.default_rng(0).normal(size=(50, 3)))
    for content, message in [
        (pickle.dumps(FRAME), "binary file in no format"),
        (gzip.compress(array.getvalue()), "binary file in no format"),
        (archive.getvalue(), "tar archive"),
    ]:
        with pytest.raises(ub.InputError, match=message) as caught:
            read(tmp_path, content)
        assert "encoding" not in str(caught.value)
    with pytest.raises(ub.InputError, match=r"UTF-16 .* `encoding`"):
        read(tmp_path, CSV.encode("utf-16-le"))
    assert_moments(read(tmp_path, CSV.encode("utf-16-le"), encoding="utf-16-le"), FRAME)
