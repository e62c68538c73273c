"""From a model and a cohort's two tables to a Cox model for each hidden variable."""

import os
from collections.abc import Mapping, Sequence

import pandas as pd

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.omission import Omission
from unbraid.model.base import Model
from unbraid.survival.cautions import cautions
from unbraid.survival.genes import find_genes, standardised
from unbraid.survival.hazards import Cohort
from unbraid.survival.outcomes import read_outcomes, time_columns
from unbraid.survival.patients import find_patients
from unbraid.survival.result import Survival
from unbraid.survival.scores import cohort_scores
from unbraid.survival.tables import Table, table_of


def analyze(
    model: Model,
    expression: Table,
    outcomes: Table,
    *,
    time: str | Sequence[str],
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
        time: the column of follow-up times; or two, if events and the censored are timed apart.
        event: the column that is 1 if the event happened and 0 if the patient was censored.
        event_value: the value of `event` that means an event, if it is coded otherwise.
        patient: the column of `outcomes` that says which samples are one patient's.
        covariates: columns of `outcomes` to adjust every Cox model for.
        gene_map: a column of the model's names beside a column of the cohort's.
        log: take log(1 + x) of the expression first, for FPKM, TPM or counts.
        fdr: the false discovery rate at which a hidden variable is called associated.

    Examples:
        >>> import numpy as np, unbraid as ub
        >>> rows = ub.simulate.latent(n_latents=2, density=0, shift=2).sample(300)
        >>> model = ub.fit_latent(rows.experiment())
        >>> cohort = rows.table[:300].assign(days=np.exp(2 * rows.latents["z0"]), dead=1)
        >>> cohort["days"] *= np.random.default_rng(0).exponential(size=300)
        >>> result = analyze(model, cohort, cohort, time="days", event="dead", fdr=0.01)
        >>> result.n_patients, len(result.associated)
        (300, 1)
    """
    if not 0 < fdr < 1:
        raise InputError(f"`fdr` must lie between 0 and 1, not {fdr}.")
    if model.readout.empty:
        raise InputError("The model has no hidden variable, so there is nothing to score.")
    options = {"encoding": encoding, "delimiter": delimiter, "decimal": decimal}
    clinical = table_of(outcomes, holding=[event], **options)
    names = [covariates] if isinstance(covariates, str) else list(covariates)
    times = time_columns(clinical, time)
    by_row = read_outcomes(clinical, times, event, event_value, names)
    same = isinstance(expression, str | os.PathLike) and str(expression) == str(outcomes)
    found = find_genes(
        clinical if same else table_of(expression, **options),
        model.features,
        None if gene_map is None else table_of(gene_map, text=True),
    )
    patients = find_patients(found, clinical, by_row, patient)
    genes, changes = standardised(found, patients.of_sample, log)
    genes = genes[[name for name in model.features if name in genes.columns]]
    scores, shares = cohort_scores(model, genes)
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
        time_label=" or ".join(times),
        joined_on=patients.joined_on,
        covariates=tuple(names),
        fdr=fdr,
        cautions=cautions(model, latents, genes, event if event_value is None else None),
        omissions=(*patients.omissions, *changes, *_absent_genes(model, genes)),
    )


def _absent_genes(model: Model, genes: pd.DataFrame) -> list[Omission]:
    absent = tuple(name for name in model.features if name not in genes.columns)
    message = f"The scores do without {counted(len(absent), 'feature')}: {listing(absent, 4)}."
    return [Omission(message, absent)] if absent else []
