"""One outcome a patient, and the samples that stand for each."""

from dataclasses import dataclass

import pandas as pd

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.omission import Omission
from unbraid.survival.genes import Expression
from unbraid.survival.ids import MIN_PATIENTS, join_keys, patient_keys, sample_types

MIN_EVENTS = 5  # with fewer, a Wald test means nothing
FIRST_NORMAL_TYPE = 10  # in TCGA barcodes; 1 to 9 are tumours, with the primary one first
FINGERPRINT = 5  # genes that must agree, beside the outcome, to call two rows one patient

_NO_IDS = "The tables have no ids, so rows were paired by number and each taken for a patient."


@dataclass(frozen=True)
class Patients:
    of_sample: pd.Series  # the patient of each sample in use, indexed by the sample's row
    outcomes: pd.DataFrame  # by patient, sorted: time, event, then the covariates as numbers
    joined_on: tuple[str, str] | None  # the column of ids in each table, if they have any
    omissions: list[Omission]


def find_patients(
    expression: Expression, table: pd.DataFrame, outcomes: pd.DataFrame, patient: str | None
) -> Patients:
    """Join the samples to `outcomes`, which `read_outcomes` made of `table`."""
    join = join_keys(expression.annotations, table, patient)
    keys, outcome_keys = join.samples, join.outcomes
    owner = _owners(expression.annotations, keys, None) | _owners(table, outcome_keys, patient)
    samples, known = (ids.map(lambda key: owner.get(key, key)) for ids in (keys, outcome_keys))
    outcomes = outcomes.set_axis(pd.Index(known)).dropna()
    outcomes = _one_row_each(outcomes[outcomes.index.isin(samples.dropna())])

    notes = [Omission(_NO_IDS)] if join.by_row_number else []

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
    return Patients(samples, outcomes, None if join.by_row_number else join.headings, notes)


def _owners(table: pd.DataFrame, keys: pd.Series, column: str | None) -> dict[str, str]:
    """The patient behind each key, if the table says."""
    patients = patient_keys(table, column)
    return {} if patients is None else dict(pd.concat([keys, patients], axis=1).dropna().to_numpy())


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
