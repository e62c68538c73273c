"""Which row of the outcomes belongs to each sample, and which samples are one patient's."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import product

import pandas as pd

from unbraid.base.errors import InputError, listing
from unbraid.base.names import key
from unbraid.survival.tables import column_named, text_columns, texts

MIN_PATIENTS = 10  # fewer support no test; a column with fewer distinct values holds no ids

# A TCGA barcode: the patient, then the sample's type.
_BARCODE = re.compile(r"^(TCGA-\w\w-\w{4})(?:-(\d\d).*)?$")
_ID_HEADER = re.compile(r"(^|[\W_])id$|sample|patient|subject|donor|barcode", re.IGNORECASE)
_PATIENT_HEADER = re.compile(
    r"\W*_?((patient|subject|donor|participant)[\W_]?(id|identifier|barcode)?|case[\W_]?id)",
    re.IGNORECASE,
)
# How pandas, R, databases and spreadsheets head a column of row numbers.
_ROW_HEADER = re.compile(
    r"|unnamed: \d+(\.\d+)?|index|idx|level_0|__index_level_0__|x(\.\d+)?|v1|\.\.\.1|#|n[or]\.?"
    r"|row[\W_]?(id|no|num|number|names?|index)?"
)


class _Trust(IntEnum):
    """Why two columns may hold the same ids, best reason first."""

    NAMED = 0  # both tables have the column `patient`
    SAME_HEADING = 1  # both have one column of ids
    SAME_VALUES = 2  # each has a column of ids, under a heading of its own
    NUMBERS = 3  # both have one column of whole numbers that never repeat
    COUNTERS = 4  # both columns merely count from 0 or 1, whatever their headings


@dataclass(frozen=True, eq=False)
class Join:
    """The id of each row of the two tables."""

    samples: pd.Series
    outcomes: pd.Series
    trust: _Trust
    by_row_number: bool = False

    @property
    def headings(self) -> tuple[str, str]:
        return str(self.samples.name or "row names"), str(self.outcomes.name or "row names")

    @cached_property
    def shared(self) -> int:
        return len(set(self.samples.dropna()) & set(self.outcomes.dropna()))

    def contradicts(self, other: "Join") -> bool:
        """Whether some sample has rows of the outcomes under both joins, and none in common."""
        ours, theirs = (set(join.outcomes.dropna()) for join in (self, other))
        together = set(zip(self.outcomes, other.outcomes, strict=True))
        return any(
            pair[0] in ours and pair[1] in theirs and pair not in together
            for pair in zip(self.samples, other.samples, strict=True)
        )


def id_key(text: str) -> str:
    """What two spellings of one id share. R turns dashes into dots, and 12 into X12."""
    plain = re.sub(r"^X?0*(?=\d)", "", text.upper().replace(".", "-"))
    return barcode[1] if (barcode := _BARCODE.match(plain)) else plain


def join_keys(samples: pd.DataFrame, outcomes: pd.DataFrame, patient: str | None) -> Join:
    """Pair the rows by the most trustworthy ids, and refuse if others pair them differently."""
    left, right = _id_columns(samples), _id_columns(outcomes)
    named = [] if patient is None else [column_named(outcomes, patient, "patient")]
    pairs = product(map(_keys, left), map(_keys, [*right, *named]))
    joins = [_trusted(a, b, patient, as_ids=True) for a, b in pairs]
    # Where both tables have real ids, a counter stands in only if it is headed as the patient.
    if all(any(not _counts(_keys(column)) for column in side) for side in (left, right)):
        joins = [join for join in joins if join.trust != _Trust.COUNTERS or _names_patient(join)]
    for a, b in _shared_numbers(samples, outcomes, patient):
        join = _trusted(a, b, patient, as_ids=False)
        # Beside any id, or if the tables differ in length, two counters say nothing.
        if join.trust != _Trust.COUNTERS or (not (left or right) and len(a) == len(b)):
            joins.append(join)
    # If the patients' own ids do not match, rising numbers that do are likely a filtered counter.
    by_patient = [j for j in joins if j.trust == _Trust.SAME_HEADING and _names_patient(j)]
    if by_patient and not any(join.shared for join in by_patient):
        joins = [join for join in joins if join.trust == _Trust.NAMED or not _both_rise(join)]
    if not (left or right or joins):
        return _by_row_number(samples, outcomes)
    if (most := max((join.shared for join in joins), default=0)) < MIN_PATIENTS:
        raise InputError(
            f"The two tables share {most} ids, and at least {MIN_PATIENTS} patients are needed. "
            f"The expression table has {_examples(left)}; the outcomes table has "
            f"{_examples(right)}. Give both a column of the same ids."
        )
    return _best([join for join in joins if join.shared >= MIN_PATIENTS])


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


def _trusted(left: pd.Series, right: pd.Series, patient: str | None, *, as_ids: bool) -> Join:
    same_heading = key(left.name) == key(right.name)
    if same_heading and patient is not None and key(right.name) == key(patient):
        trust = _Trust.NAMED
    elif _counts(left) and _counts(right):
        trust = _Trust.COUNTERS
    elif not as_ids:
        trust = _Trust.NUMBERS
    elif same_heading and _ID_HEADER.search(str(left.name)):
        trust = _Trust.SAME_HEADING
    else:
        trust = _Trust.SAME_VALUES
    return Join(left, right, trust)


def _names_patient(join: Join) -> bool:
    return any(_PATIENT_HEADER.fullmatch(name.strip()) for name in join.headings)


def _best(joins: list[Join]) -> Join:
    """Of the joins that agree with the most trusted one, that which pairs the most rows."""
    first, *others = sorted(joins, key=lambda join: (join.trust, -join.shared))
    agreeing = [first]
    for other in others:
        if not first.contradicts(other):
            agreeing.append(other)
        elif _is_rival(other, first, joins):
            one, two = (" and ".join(map(repr, join.headings)) for join in (first, other))
            raise InputError(
                f"The columns {one} pair the two tables' rows in one way, and {two} in another. "
                "Remove the wrong ones, or give the right ones one heading, and name it as "
                "`patient`."
            )
    ids = [join for join in agreeing if join.trust != _Trust.COUNTERS]
    return max(ids or agreeing, key=lambda join: join.shared)


def _is_rival(other: Join, first: Join, joins: list[Join]) -> bool:
    """Whether a join that contradicts the most trusted one is good enough to put it in doubt."""
    if first.trust == _Trust.NAMED or 2 * other.shared < first.shared:
        return False
    # A counter with rows since removed no longer counts, but it still rises in both tables.
    if _both_rise(first) and not _names_patient(first):
        worded = not other.samples.dropna().str.isdecimal().all()
        if worded or other.trust == _Trust.NUMBERS:
            return True
    if other.trust != _Trust.SAME_VALUES or first.trust != _Trust.SAME_HEADING:
        return other.trust == first.trust
    # Numbers of samples may overlap numbers of patients, where each has its own counterpart.
    paired = {key(join.samples.name) for join in joins if join.trust == _Trust.SAME_HEADING}
    return all(_ID_HEADER.search(name) and key(name) not in paired for name in other.headings)


def _id_columns(table: pd.DataFrame) -> list[pd.Series]:
    """Columns that are headed as ids, and text that seldom repeats, unlike a stage or a site."""
    named = [table.iloc[:, i] for i, name in enumerate(table) if _ID_HEADER.search(str(name))]
    others = [column for column in text_columns(table) if 2 * column.nunique() >= len(table)]
    if table.index.name is not None or table.index.inferred_type not in ("integer", "empty"):
        named.append(table.index.to_series())
    enough = min(MIN_PATIENTS, len(table))
    return [
        column.reset_index(drop=True)
        for column in (*named, *others)
        if column.nunique() >= enough and not _is_row_numbers(column)
    ]


def _shared_numbers(
    samples: pd.DataFrame, outcomes: pd.DataFrame, patient: str | None
) -> list[tuple[pd.Series, pd.Series]]:
    """Ids that are plain numbers show by having one heading in both tables, and never repeating."""
    left, right = (t.loc[:, ~t.columns.duplicated(keep=False)] for t in (samples, outcomes))
    both = right.loc[:, right.columns.isin(left.columns)]
    values = both.select_dtypes("number")
    whole = values.loc[:, (values.to_numpy(float, na_value=0.0).round() == values).all()]
    names = [k for k in whole if whole[k].is_unique and not _is_row_numbers(whole[k])]
    names += [k for k in both if patient is not None and key(k) == key(patient)]
    return [(_keys(left[name]), _keys(right[name])) for name in names]


def _keys(column: pd.Series) -> pd.Series:
    return texts(column).map(id_key, na_action="ignore").reset_index(drop=True)


def _counts(keys: pd.Series) -> bool:
    return any(keys.tolist() == [str(start + i) for i in range(len(keys))] for start in (0, 1))


def _both_rise(join: Join) -> bool:
    return all(
        pd.to_numeric(keys, errors="coerce").is_monotonic_increasing and keys.is_unique
        for keys in (join.samples, join.outcomes)
    )


def _is_row_numbers(column: pd.Series) -> bool:
    """Sorting and filtering leave such a column in any order, so its heading has to tell."""
    heading = key("" if column.name is None else column.name)
    return bool(_ROW_HEADER.fullmatch(heading)) and all(map(str.isdigit, texts(column).dropna()))


def _by_row_number(samples: pd.DataFrame, outcomes: pd.DataFrame) -> Join:
    """With no ids anywhere, rows pair up by their numbers, if both tables have the same ones."""
    left, right = _row_numbers(samples), _row_numbers(outcomes)
    if set(left) != set(right) or not left.is_unique:
        raise InputError(
            f"Neither table has a column of ids, and their rows ({len(left)} and {len(right)}) are "
            "not numbered alike. Give both a column `patient_id`."
        )
    return Join(left, right, _Trust.COUNTERS, by_row_number=True)


def _row_numbers(table: pd.DataFrame) -> pd.Series:
    written = table.shape[1] and _is_row_numbers(table.iloc[:, 0])
    return _keys(table.iloc[:, 0] if written else table.index.to_series())


def _examples(columns: list[pd.Series]) -> str:
    return f"ids such as {listing(columns[0].iloc[:2])}" if columns else "no column of ids"
