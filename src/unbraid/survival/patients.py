"""One outcome a patient, and the samples that stand for each."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.omission import Omission
from unbraid.survival.cells import column_named, mostly_numbers, numbers, texts
from unbraid.survival.genes import Expression
from unbraid.survival.ids import BY_ROW, MIN_PATIENTS, join_keys, patient_keys, sample_types

MIN_EVENTS = 5  # with fewer, a Wald test means nothing
FIRST_NORMAL_TYPE = 10  # in TCGA barcodes; 1 to 9 are tumours, with the primary one first
FINGERPRINT = 5  # genes that must agree, beside the outcome, to call two rows one patient

_NO_IDS = "The tables have no ids, so rows were paired by number and each taken for a patient."
_EVENT_WORDS = frozenset(["1", "true", "yes", "dead", "deceased", "died"])
_CENSORED_WORDS = frozenset(["0", "false", "no", "alive", "living", "censored"])


@dataclass(frozen=True)
class Patients:
    of_sample: pd.Series  # the patient of each sample in use, indexed by the sample's row
    outcomes: pd.DataFrame  # by patient, sorted: time, event, then the covariates as numbers
    omissions: list[Omission]


def read_outcomes(
    table: pd.DataFrame, time: str, event: str, event_value: object, covariates: Sequence[str]
) -> pd.DataFrame:
    """For each row: time, event as 0 or 1, and the covariates. NaN where one is missing."""
    table = table.set_axis([f"row {row + 1}" for row in range(len(table))])
    times = numbers(column_named(table, time, "time").to_frame(), "The outcomes table").iloc[:, 0]
    if (times < 0).any():
        raise InputError(
            f"The time {time!r} is negative in {listing(times.index[times < 0])} of the outcomes "
            "table. Correct or empty those cells."
        )
    events = _events(column_named(table, event, "event"), event_value)
    columns = [_covariate(column_named(table, name, "covariates")) for name in covariates]
    outcomes = pd.concat([times, events, *columns], axis="columns", ignore_index=True)
    return outcomes.rename(columns={0: "time", 1: "event"}).reset_index(drop=True)


def find_patients(
    expression: Expression, table: pd.DataFrame, outcomes: pd.DataFrame, patient: str | None
) -> Patients:
    """Join the samples to `outcomes`, which `read_outcomes` made of `table`."""
    keys, outcome_keys = join_keys(expression.annotations, table, patient)
    owner = _owners(expression.annotations, keys, None) | _owners(table, outcome_keys, patient)
    samples, known = (ids.map(lambda key: owner.get(key, key)) for ids in (keys, outcome_keys))
    outcomes = outcomes.set_axis(pd.Index(known)).dropna()
    outcomes = _one_row_each(outcomes[outcomes.index.isin(samples.dropna())])

    notes = [Omission(_NO_IDS)] if keys.name == BY_ROW else []

    def without(dropped: pd.Series, why: str) -> pd.Series:
        if names := samples[dropped].fillna("no id").tolist():
            message = f"Left out {counted(len(names), 'sample')} {why}."
            notes.append(Omission(message, tuple(names)))
        return samples[~dropped]

    types = sample_types(expression.annotations)
    samples = without(types >= FIRST_NORMAL_TYPE, "of normal tissue, going by TCGA barcodes")
    types = types[samples.index]
    later = types > types.groupby(samples).transform("min")
    samples = without(later, "of a later tumour, where the patient has an earlier one")
    samples = without(~samples.isin(outcomes.index), "with no complete row of outcomes")
    samples = without(_copies(expression, samples, outcomes), "copied under a second id")
    if absent := sorted(set(known.dropna()) - set(samples)):
        message = f"Left out {counted(len(absent), 'patient')} of the outcomes table"
        notes.append(Omission(f"{message} with no usable sample or outcome.", tuple(absent)))
    if repeated := sorted(set(samples[samples.duplicated()])):
        message = (
            f"{counted(len(repeated), 'patient')} had several rows of expression, which were "
            "averaged so that each patient counts once."
        )
        notes.append(Omission(message, tuple(repeated)))
    outcomes = outcomes.loc[sorted(set(samples))]
    _check_size(outcomes)
    return Patients(samples, outcomes, notes)


def _owners(table: pd.DataFrame, keys: pd.Series, column: str | None) -> dict[str, str]:
    """The patient behind each key, if the table says."""
    patients = patient_keys(table, column)
    return {} if patients is None else dict(pd.concat([keys, patients], axis=1).dropna().to_numpy())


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
    if mostly_numbers(column.dropna().to_frame()).all():
        return numbers(column.to_frame(), "The outcomes table").iloc[:, 0]
    return texts(column)


def _one_row_each(outcomes: pd.DataFrame) -> pd.DataFrame:
    distinct = outcomes[~outcomes.reset_index(names="patient").duplicated().to_numpy()]
    if clashing := list(distinct.index[distinct.index.duplicated()].unique()):
        raise InputError(
            f"The outcomes table has rows that disagree for {listing(clashing)}. "
            "Keep one time and event a patient, or name the right column of ids as `patient`."
        )
    return distinct


def _copies(expression: Expression, samples: pd.Series, outcomes: pd.DataFrame) -> pd.Series:
    """Whether a sample repeats another patient's, in every gene and in its outcome."""
    if expression.values.shape[1] < FINGERPRINT:
        return pd.Series(False, index=samples.index)
    genes = pd.util.hash_pandas_object(expression.values.iloc[samples.index], index=False)
    rows = samples.set_axis(pd.MultiIndex.from_arrays([genes, outcomes.loc[samples, "time"]]))
    first = rows.groupby(level=[0, 1]).transform("min")
    return samples != first.to_numpy()


def _check_size(outcomes: pd.DataFrame) -> None:
    events = int(outcomes["event"].sum())
    if len(outcomes) < MIN_PATIENTS or events < MIN_EVENTS:
        raise InputError(
            f"The cohort comes to {counted(len(outcomes), 'patient')} and "
            f"{counted(events, 'event')}; at least {MIN_PATIENTS} and {MIN_EVENTS} are needed. "
            "Check the `time` and `event` columns, and `event_value`."
        )
