"""Which row of the outcomes belongs to each sample, and which samples are one patient's."""

import re
from itertools import product

import pandas as pd

from unbraid.base.errors import InputError, listing
from unbraid.survival.cells import column_named, text_columns, texts

MIN_PATIENTS = 10  # fewer support no test; a column with fewer distinct values holds no ids

BY_ROW = "row number"  # the name of the keys when there are no ids

# A TCGA barcode: the patient, then the sample's type.
_BARCODE = re.compile(r"^(TCGA-\w\w-\w{4})(?:-(\d\d).*)?$")
_ID_HEADER = re.compile(r"(^|[\W_])id$|sample|patient|subject|donor|barcode", re.IGNORECASE)
_PATIENT_HEADER = re.compile(
    r"\W*_?((patient|subject|donor|participant)[\W_]?(id|identifier|barcode)?|case[\W_]?id)",
    re.IGNORECASE,
)
_NO_HEADER = re.compile(r"(Unnamed: 0)?")


def id_key(text: str) -> str:
    """What two spellings of one id share. R turns dashes into dots, and 12 into X12."""
    key = re.sub(r"^X?0*(?=\d)", "", text.upper().replace(".", "-"))
    return barcode[1] if (barcode := _BARCODE.match(key)) else key


def join_keys(
    samples: pd.DataFrame, outcomes: pd.DataFrame, patient: str | None
) -> tuple[pd.Series, pd.Series]:
    """Each table's ids, from the pair of columns that share the most, indexed by row."""
    left, right = _id_columns(samples), _id_columns(outcomes)
    numbered = _shared_numbers(samples, outcomes, patient)
    if not (left or right or numbered):
        return _row_labels(samples, outcomes)
    right += [] if patient is None else [column_named(outcomes, patient, "patient")]
    pairs = [*product(map(_keys, left), map(_keys, right)), *numbered]
    shared = [len(set(a.dropna()) & set(b.dropna())) for a, b in pairs]
    if max(shared, default=0) < MIN_PATIENTS:
        raise InputError(
            f"The two tables share {max(shared, default=0)} ids, and at least {MIN_PATIENTS} "
            f"patients are needed. The expression table has {_examples(left)}; the outcomes "
            f"table has {_examples(right)}. Give both a column of the same ids."
        )
    return pairs[shared.index(max(shared))]


def patient_keys(table: pd.DataFrame, name: str | None = None) -> pd.Series | None:
    """Each row's patient, from the column `name` or one headed like `patient_id`, if any."""
    if name is not None:
        return _keys(column_named(table, name, "patient"))
    for column in _id_columns(table):
        if _PATIENT_HEADER.fullmatch(str(column.name).strip()):
            return _keys(column)
    return None


def sample_types(samples: pd.DataFrame) -> pd.Series:
    """The type in each row's TCGA barcode (1 is a primary tumour), or NaN."""
    types = pd.Series(float("nan"), index=range(len(samples)))
    for column in _id_columns(samples):
        spelled = texts(column).fillna("").str.upper().str.replace(".", "-")
        types = types.fillna(spelled.str.extract(_BARCODE)[1].astype(float))
    return types


def _id_columns(table: pd.DataFrame) -> list[pd.Series]:
    """Columns that are headed as ids, and text that seldom repeats, unlike a stage or a site."""
    named = [table.iloc[:, i] for i, name in enumerate(table) if _ID_HEADER.search(str(name))]
    others = [column for column in text_columns(table) if 2 * column.nunique() >= len(table)]
    if table.index.name is not None or table.index.inferred_type not in ("integer", "empty"):
        named.append(table.index.to_series())
    enough = min(MIN_PATIENTS, len(table))
    return [col.reset_index(drop=True) for col in (*named, *others) if col.nunique() >= enough]


def _shared_numbers(
    samples: pd.DataFrame, outcomes: pd.DataFrame, patient: str | None
) -> list[tuple[pd.Series, pd.Series]]:
    """Ids that are plain numbers show by having one heading in both tables, and never repeating."""
    left, right = (t.loc[:, ~t.columns.duplicated(keep=False)] for t in (samples, outcomes))
    both = right.loc[:, right.columns.isin(left.columns)]
    values = both.select_dtypes("number")
    whole = values.loc[:, (values.to_numpy(float, na_value=0.0).round() == values).all()]
    names = [k for k in whole if whole[k].is_unique and not _NO_HEADER.fullmatch(str(k))]
    names += [patient] if patient is not None and patient in both else []
    return [(_keys(left[name]), _keys(right[name])) for name in names]


def _keys(column: pd.Series) -> pd.Series:
    return texts(column).map(id_key, na_action="ignore").reset_index(drop=True)


def _row_labels(samples: pd.DataFrame, outcomes: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """With no ids anywhere, rows pair up by their numbers, if both tables have the same ones."""
    left, right = (
        _keys(table.iloc[:, 0] if _has_row_numbers(table) else table.index.to_series())
        for table in (samples, outcomes)
    )
    if set(left) != set(right) or not left.is_unique:
        raise InputError(
            f"Neither table has a column of ids, and their rows ({len(left)} and {len(right)}) are "
            "not numbered alike. Give both a column `patient_id`."
        )
    return left.rename(BY_ROW), right


def _has_row_numbers(table: pd.DataFrame) -> bool:
    return any(_NO_HEADER.fullmatch(str(name)) for name in table.columns[:1])


def _examples(columns: list[pd.Series]) -> str:
    return f"ids such as {listing(columns[0].iloc[:2])}" if columns else "no column of ids"
