import hashlib
import json
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unbraid as ub
from tests.model.saved.make import behaviour, count_behaviour
from unbraid import limits
from unbraid.model.encoding import decode, encode

SAVED = Path(__file__).parent / "saved"


def strict_json(text):
    return json.loads(text, parse_constant=lambda token: pytest.fail(f"{token} is not JSON"))


def assert_identical(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True, check_column_type=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_exact=True, check_index_type=True)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    elif is_dataclass(expected):
        for field in fields(expected):
            assert_identical(getattr(found, field.name), getattr(expected, field.name))
    else:
        assert found == expected


def latent_rows():
    return ub.simulate.latent(n_latents=3, shift=2, n_inert=1).sample(300).experiment()


def no_effect():
    rows = np.random.default_rng(0).standard_normal((2, 100, 3))
    return ub.read({"None": rows[0], "null": rows[1], "Infinity": rows[1, :2]}, control="None")


FITS = {
    "latent": lambda: ub.fit_latent(latent_rows(), bootstrap=2),
    "projection": lambda: ub.fit_latent(ub.simulate.latent().exact(), method="projection"),
    "soft": lambda: ub.fit_latent(latent_rows(), interventions="soft"),
    "empty": lambda: ub.fit_latent(no_effect()),
    "confounded": lambda: ub.fit_confounded(ub.simulate.confounded(6, 2).sample(300).experiment()),
    "tensor": lambda: ub.fit_confounded(ub.simulate.confounded(5, 2).exact(), method="tensor"),
    "no confounder": lambda: ub.fit_confounded(
        ub.simulate.confounded(4, 0, degree=0).sample(100).experiment()
    ),
}


@pytest.mark.parametrize("kind", FITS)
def test_save_then_load_is_the_identity(kind, tmp_path):
    model = FITS[kind]()
    model.save(tmp_path / "model.json")
    strict_json((tmp_path / "model.json").read_text())
    loaded = ub.load(tmp_path / "model.json")
    assert type(loaded) is type(model)
    for field in fields(model):
        assert_identical(getattr(loaded, field.name), getattr(model, field.name))
    assert str(loaded) == str(model)


@given(st.lists(st.tuples(st.floats(), st.text(), st.integers(-(2**63), 2**63 - 1)), max_size=4))
def test_every_kind_of_column_comes_back(rows):
    floats, words, integers = ([row[i] for row in rows] for i in range(3))
    gaps = [None if i % 2 else word for i, word in enumerate(words)]
    table = pd.DataFrame(
        {
            "float": pd.Series(floats, dtype=float),
            "int": pd.Series(integers, dtype="int64"),
            "bool": pd.Series(integers, dtype="int64") > 0,
            "text": pd.Series(gaps),
            "nullable text": pd.Series(gaps, dtype="string"),
            "nullable int": pd.Series([*integers, None][1:], dtype="Int64"),
            "anything": pd.Series(["NaN", np.nan, None, ("a", "b")][: len(rows)], dtype=object),
        }
    )
    labelled = table.set_axis(pd.Index(words, name="context"))
    parts = [table, labelled, labelled[["float"]], labelled.iloc[:, :0], labelled["float"]]
    parts.append(table.set_axis(pd.Index(words, dtype=object)))
    for value in [*parts, np.array([floats, floats])]:
        text = json.dumps(encode(value), allow_nan=False)
        assert_identical(decode(type(value), strict_json(text)), value)


def test_text_saved_by_pandas_3_opens_in_any_pandas():
    vector = {"name": None, "dtype": "str", "values": ["None", None]}
    found = decode(pd.Series, {"index": {"name": None, "range": [0, 2, 1]}, **vector})
    assert found.isna().tolist() == [False, True]


@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.json")))
def test_files_of_every_release_still_open(name, tmp_path):
    model = ub.load(SAVED / f"{name}.json")
    found = (count_behaviour if name.startswith("counts") else behaviour)(model)
    for key, expected in json.loads((SAVED / f"{name}.expected").read_text()).items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-9, atol=1e-12)
    model.report(tmp_path / "report.html")
    assert model.nodes[0] in (tmp_path / "report.html").read_text(encoding="utf-8")


def edited(change, resign=False):
    document = json.loads((SAVED / "latent-v1.json").read_text())
    change(document)
    if resign:
        body = json.dumps(document["model"], separators=(",", ":"))
        document["sha256"] = hashlib.sha256(body.encode()).hexdigest()
    return json.dumps(document, indent=1).encode()


def test_layout_is_no_damage(tmp_path):
    text = edited(lambda document: None).decode().replace("\n", "\r\n")
    (tmp_path / "model.json").write_bytes(text.encode("utf-8-sig"))
    assert str(ub.load(tmp_path / "model.json")) == str(ub.load(SAVED / "latent-v1.json"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "it is empty"),
        (lambda: (SAVED / "latent-v1.json").read_bytes()[:-50], "cut short"),
        (lambda: b"cause,effect\na,b\n", "not an unbraid model"),
        (lambda: b"\x80\x04\x95\x89HDF\xff", "not an unbraid model"),
        (lambda: b'{"version": 1}', "not an unbraid model"),
        (lambda: b"[1]", "not an unbraid model"),
        (lambda: b"[" * 100_000, "not an unbraid model"),
        (lambda: edited(lambda d: d.update(version=99)), "newer unbraid.*Upgrade"),
        (lambda: edited(lambda d: d.pop("version")), "no format version"),
        (lambda: edited(lambda d: d.pop("model")), "have changed"),
        (lambda: edited(lambda d: d["model"]["mixing"]["rows"].reverse()), "have changed"),
        (lambda: edited(lambda d: d.update(kind="confounded")), "not those of a model"),
        (lambda: edited(lambda d: d.update(kind=["latent"])), "not those of a model"),
        (lambda: edited(lambda d: d["model"].pop("edges"), True), "not those of a model"),
        (lambda: edited(lambda d: d["model"]["mixing"]["rows"].pop(), True), "not those of a"),
    ],
)
def test_bad_files_are_refused_by_name(content, message, tmp_path):
    (tmp_path / "bad.json").write_bytes(content())
    with pytest.raises(ub.InputError, match=f"bad.json.*{message}"):
        ub.load(tmp_path / "bad.json")


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "none.json", tmp_path):
        with pytest.raises(ub.InputError, match="Cannot open the model file"):
            ub.load(path)


def test_the_size_limit_holds_both_ways(tmp_path, monkeypatch):
    model, path = ub.load(SAVED / "latent-v1.json"), tmp_path / "model.json"
    model.save(path)
    before = path.read_bytes()
    monkeypatch.setattr(limits, "MAX_MODEL_BYTES", len(before) - 1)
    with pytest.raises(ub.InputError, match="the limit"):
        ub.load(path)
    with pytest.raises(ub.InputError, match="the limit"):
        replace(model, verdict=model.verdict * 2).save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", [float, bool])
def test_a_large_table_that_is_mostly_one_value_is_short(kind):
    table = pd.DataFrame(np.eye(300) * np.pi).astype(kind)
    text = json.dumps(encode(table))
    assert len(text) < 20_000
    assert_identical(decode(pd.DataFrame, strict_json(text)), table)
