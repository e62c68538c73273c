"""Each row's time, event and covariates, from the columns of a clinical table."""

import re
from collections.abc import Sequence

import pandas as pd

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, text
from unbraid.sources.numbers import holds_numbers
from unbraid.survival.tables import OUTCOMES, column_named, numbers, texts

# If the shares of events and of censored rows that lack a time differ by more than this, the column
# times one kind of patient only, and leaving out the others would bias every hazard.
LOPSIDED = 0.5

_TIME_HEADER = re.compile(r"day|week|month|year|time|follow|contact", re.IGNORECASE)
_EVENT_WORDS = frozenset(["1", "true", "yes", "dead", "deceased", "died"])
_CENSORED_WORDS = frozenset(["0", "false", "no", "alive", "living", "censored"])


def read_outcomes(
    table: pd.DataFrame,
    time: Sequence[str],
    event: str,
    event_value: object,
    covariates: Sequence[str],
) -> pd.DataFrame:
    """For each row: time, event as 0 or 1, and the covariates. NaN where one is missing."""
    table = table.set_axis([f"row {row + 1}" for row in range(len(table))])
    timed = [column_named(table, name, "time") for name in time]
    events = _events(column_named(table, event, "event"), event_value)
    times = _times(table, timed, events)
    columns = [_covariate(column_named(table, name, "covariates")) for name in covariates]
    outcomes = pd.concat([times, events, *columns], axis="columns", ignore_index=True)
    return outcomes.rename(columns={0: "time", 1: "event"}).reset_index(drop=True)


def time_columns(table: pd.DataFrame, time: str | Sequence[str]) -> list[str]:
    """A name that heads no column may be several, with commas between them."""
    names = [time] if isinstance(time, str) else list(time)
    if not names:
        raise InputError("`time` must name the column of follow-up times.")
    found = find(names, [text(heading) for heading in table.columns])
    return [
        text(part)
        for name, places in zip(names, found, strict=True)
        for part in ([name] if places else name.split(","))
    ]


def _times(table: pd.DataFrame, timed: Sequence[pd.Series], events: pd.Series) -> pd.Series:
    """Each row's time. Where it has several, the column that censored rows lack times the event."""
    columns = [numbers(column.to_frame(), OUTCOMES).iloc[:, 0] for column in timed]
    for column in columns:
        if (column < 0).any():
            raise InputError(
                f"The time {column.name!r} is negative in {listing(column.index[column < 0])} of "
                "the outcomes table. Correct or empty those cells."
            )
    # Some tables write 0 for a time that does not apply.
    times, *others = sorted(columns, key=lambda column: int((column[events == 0] > 0).sum()))
    for other in others:
        times = times.where((times > 0) | other.isna(), other)
    _check_both_kinds(table, [text(column.name) for column in timed], ~(times > 0), events)
    return times


def _check_both_kinds(
    table: pd.DataFrame, names: Sequence[str], untimed: pd.Series, events: pd.Series
) -> None:
    shares = untimed.groupby(events).mean()
    if not shares.max() - shares.min() > LOPSIDED:
        return
    kind = events == shares.idxmax()
    lacking = table[untimed & kind]
    filled = {
        text(heading): texts(column).count()
        for (heading, column), numeric in zip(lacking.items(), holds_numbers(lacking), strict=True)
        if numeric and _TIME_HEADER.search(text(heading)) and text(heading) not in names
    }
    others = [name for name, count in filled.items() if 2 * count > len(lacking)]
    whom, what = (
        ("with an event", "event") if shares.idxmax() else ("that are censored", "follow-up")
    )
    raise InputError(
        f"{listing(names)} holds no time for {len(lacking):,} of the {int(kind.sum()):,} rows "
        f"{whom}, and leaving them out would bias the result. Give the column of their {what} "
        f"times too, as in `time={','.join([*names, 'COLUMN'])!r}`."
        + (f" It may be among {listing(others)}." if others else "")
    )


def _events(column: pd.Series, event_value: object) -> pd.Series:
    # cBioPortal writes "1:DECEASED".
    words = texts(column).map(str.casefold, na_action="ignore")
    seen = sorted(set(words.dropna()))
    if event_value is not None:
        wanted = str(texts(pd.Series([event_value])).iloc[0]).casefold()
        if wanted not in seen:
            raise InputError(
                f"`event_value` is {wanted!r}, but {column.name!r} holds {listing(seen)}. "
                "Give the one that means that the event happened."
            )
        return (words == wanted).astype(float).where(words.notna())
    codes = {word: word.partition(":")[0] for word in seen}
    if not set(codes.values()) <= _EVENT_WORDS | _CENSORED_WORDS:
        raise InputError(
            f"The column {column.name!r} holds {listing(seen)}, not 1 for an event and 0 for "
            "censoring. Say which value is the event with `event_value`."
        )
    return words.map({word: float(code in _EVENT_WORDS) for word, code in codes.items()})


def _covariate(column: pd.Series) -> pd.Series:
    if holds_numbers(column.dropna().to_frame()).all():
        return numbers(column.to_frame(), OUTCOMES).iloc[:, 0]
    return texts(column)
