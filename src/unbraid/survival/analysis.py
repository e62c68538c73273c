"""From a model and a cohort's two tables to a Cox model for each hidden variable."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.omission import Omission
from unbraid.model.base import Model
from unbraid.survival.cautions import cautions
from unbraid.survival.genes import find_genes, standardised
from unbraid.survival.hazards import Cohort
from unbraid.survival.patients import find_patients, read_outcomes
from unbraid.survival.readout import best_reading
from unbraid.survival.result import Survival
from unbraid.survival.tables import Table, table_of

NOTHING_CARRIED = 1e-6  # a smaller share is rounding error, which must not be scaled up to a score


def analyze(
    model: Model,
    expression: Table,
    outcomes: Table,
    *,
    time: str,
    event: str,
    event_value: object = None,
    patient: str | None = None,
    covariates: str | Sequence[str] = (),
    gene_map: Table | Mapping[str, str] | None = None,
    log: bool = False,
    fdr: float = 0.1,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
) -> Survival:
    """Score a cohort on the model's hidden variables, and test each against survival.

    Args:
        expression: samples x genes or genes x samples. Genes are standardised within the cohort.
        outcomes: a row a sample or patient. It may be the same table as `expression`.
        time: the column of follow-up times.
        event: the column that is 1 if the event happened and 0 if the patient was censored.
        event_value: the value of `event` that means an event, if it is coded otherwise.
        patient: the column of `outcomes` that says which samples are one patient's.
        covariates: columns of `outcomes` to adjust every Cox model for.
        gene_map: a column of the model's names beside a column of the cohort's.
        log: take log(1 + x) of the expression first, for FPKM, TPM or counts.
        fdr: the false discovery rate at which a hidden variable is called associated.
    """
    if not 0 < fdr < 1:
        raise InputError(f"`fdr` must lie between 0 and 1, not {fdr}.")
    if model.readout.empty:
        raise InputError("The model has no hidden variable, so there is nothing to score.")
    options = {"encoding": encoding, "delimiter": delimiter, "decimal": decimal}
    clinical = table_of(outcomes, holding=[time], **options)
    names = [covariates] if isinstance(covariates, str) else list(covariates)
    by_row = read_outcomes(clinical, time, event, event_value, names)
    same = isinstance(expression, str | os.PathLike) and str(expression) == str(outcomes)
    found = find_genes(
        clinical if same else table_of(expression, **options),
        model.features,
        None if gene_map is None else table_of(gene_map, text=True),
    )
    patients = find_patients(found, clinical, by_row, patient)
    genes, changes = standardised(found, patients.of_sample, log)
    genes = genes[[name for name in model.features if name in genes.columns]]
    scores, shares = _scores(model, genes)
    cohort = Cohort(patients.outcomes, names)
    single = cohort.test_each(genes)
    latents = cohort.test_each(scores).join(shares)
    latents.insert(0, "associated", latents["q_value"] < fdr)
    latents["joint_p_value"] = cohort.test_jointly(scores)
    latents["top_gene_p_value"] = single["p_value"].reindex(latents["top_gene"]).to_numpy()
    return Survival(
        model=model,
        latents=latents.rename_axis("latent").sort_values("p_value", kind="stable"),
        genes=single.rename_axis("gene").sort_values("p_value", kind="stable"),
        scores=scores.rename_axis(index="patient", columns=None),
        outcomes=patients.outcomes[["time", "event"]]
        .astype({"event": bool})
        .rename_axis("patient"),
        time_label=time,
        covariates=tuple(names),
        fdr=fdr,
        cautions=cautions(model, latents, genes, event if event_value is None else None),
        omissions=(*patients.omissions, *changes, *_absent_genes(model, genes)),
    )


def _scores(model: Model, genes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each patient's standardised scores, and how much of each hidden variable they hold."""
    cross, shared = model.cross_covariance(), genes.columns
    covariance = model.predict().covariance.loc[shared, shared].to_numpy()
    reading = best_reading(genes.to_numpy(), covariance, cross.loc[shared].to_numpy())
    scores = pd.DataFrame(reading.scores, index=genes.index, columns=cross.columns)
    whole = np.einsum("dp,pd->d", model.readout.to_numpy(), cross.to_numpy())
    shares = {
        "share": reading.share,
        "share_all_genes": np.clip(whole, reading.share, 1.0),
        "top_gene": cross.loc[shared].div(np.sqrt(np.diag(covariance)), axis=0).abs().idxmax(),
    }
    spread = scores.std().where(reading.share > NOTHING_CARRIED)
    return (scores - scores.mean()) / spread, pd.DataFrame(shares, index=cross.columns)


def _absent_genes(model: Model, genes: pd.DataFrame) -> list[Omission]:
    absent = tuple(name for name in model.features if name not in genes.columns)
    message = f"The scores do without {counted(len(absent), 'feature')}: {listing(absent, 4)}."
    return [Omission(message, absent)] if absent else []
