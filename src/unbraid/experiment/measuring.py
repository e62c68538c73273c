"""From the rows and columns that count to an experiment: choose the features, and measure them."""

from dataclasses import replace

import numpy as np

from unbraid import limits
from unbraid.base.arrays import Ints
from unbraid.base.errors import InputError, counted
from unbraid.base.omission import Omission
from unbraid.experiment.experiment import Experiment
from unbraid.measure import composition
from unbraid.measure.counting import Depth
from unbraid.measure.counts import CountMeasurement, measure_counts
from unbraid.measure.junk import without_junk
from unbraid.measure.logged_depth import refuse_logged_depth
from unbraid.measure.measurement import Measurement
from unbraid.measure.moments import RowMoments
from unbraid.measure.normalize import Normalizer, normalizer_of
from unbraid.measure.preparation import Preparation
from unbraid.measure.values import measure_values
from unbraid.measure.variability import overall_variances
from unbraid.rows import selection
from unbraid.rows.intake import Choices, Intake

# Past these sizes, blocks of counts and of float32 values are worked on in float32. That halves the
# time, and its error is far below sampling error.
SINGLE_PRECISION_WORK = 2e11  # multiplications for the pooled covariance
SINGLE_PRECISION_COUNTS = 2e7  # rows x genes
FEW_FEATURES = 200  # whose covariances cost no more than the passes before them


def measured(intake: Intake, choices: Choices, preparation: Preparation) -> Experiment:
    """`preparation` has what the options of `read` say of it."""
    rows, facts, selected, omissions = intake
    if rows.design.pooled:
        limits.check_guides(len(rows.design.labels))
    columns, unvarying = _most_variable(intake, choices)
    found: Measurement
    if selected.normalize == "counts":
        found, flat = without_junk(_counts(intake, columns))
    else:
        found, flat = _values(intake, columns)
    if choices.normalize == "auto":
        omissions = [*omissions, Omission(_description(intake))]
    known, design = RowMoments.of(found), rows.design
    if len(columns) <= FEW_FEATURES and rows.source.in_memory and selected.normalize != "counts":
        known.hold()
    preparation = replace(
        preparation,
        features=found.features,
        normalize=selected.normalize,
        whole=bool(facts.whole[found.columns].all()),
    )
    notes = (*found.omissions, _independence(found))
    return Experiment(
        preparation=found.describe(preparation),
        contexts=design.labels,
        control=design.control,
        omissions=(*design.omissions, *omissions, *unvarying, *flat, *notes),
        var=rows.source.var,
        targets=design.targets,
        parts=design.parts,
        _known=known,
        _all_columns=selected.columns if unvarying else None,
    )


def _most_variable(intake: Intake, choices: Choices) -> tuple[Ints, list[Omission]]:
    rows, normalizer = intake.rows, normalizer_of(intake.selection, intake.facts)
    columns, names, omissions = normalizer.columns, normalizer.features(rows.source), []
    count = selection.how_many(len(names), choices.n_variable, choices.wanted is not None)
    if count < len(names):
        aimed = [name for names in rows.design.targets.values() for name in names]
        variances = overall_variances(rows, normalizer)
        kept, omission = selection.most_variable(
            variances, names, count, aimed * choices.keep_targets
        )
        columns, omissions = columns[kept], [omission]
    selection.require_distinct([rows.source.columns[i] for i in columns], rows.source.origin)
    return columns, omissions


def _counts(intake: Intake, columns: Ints) -> CountMeasurement:
    rows, facts, selected, _ = intake
    single = facts.rows * len(selected.columns) > SINGLE_PRECISION_COUNTS
    dtype, nothing = np.float32 if single else np.float64, np.zeros(0, dtype=np.intp)
    if rows.design.has_depth or selected.counted is None:
        given = Depth(None, nothing, nothing, None, composition.precisions(facts, columns), dtype)
        refuse_logged_depth(found := measure_counts(rows, columns, given))
        return found
    if np.count_nonzero(facts.total[selected.counted]) < 2:
        raise InputError(
            f"{rows.source.origin} has counts of one gene, which cannot give its own depth. "
            "Name a column of depths with `depth`, or give `normalize='log1p'`."
        )
    weights = composition.depth_weights(facts, selected.counted)
    reference = composition.reference_genes(weights, facts.total)
    depth = Depth(
        weights,
        np.flatnonzero(selected.counted),
        reference,
        None,
        composition.precisions(facts, reference),
        dtype,
    )
    return measure_counts(rows, columns, depth)


def _values(intake: Intake, columns: Ints) -> tuple[Measurement, list[Omission]]:
    single = intake.facts.rows * len(columns) ** 2 > SINGLE_PRECISION_WORK
    found = measure_values(
        intake.rows, Normalizer(columns, intake.selection.normalize, single=single)
    )
    varies = found.varies()
    if varies.all():
        return found, []
    if not varies.any():
        raise InputError(
            f"No feature of {intake.rows.source.origin} varies within a context. Each context "
            "needs several rows: check that `context` names the column of conditions."
        )
    flat = [name for name, kept in zip(found.features, varies, strict=True) if not kept]
    omissions = selection.left_out("that the context or batch alone fixes", flat, "feature")
    return found.of_features(np.flatnonzero(varies)), omissions


def _description(intake: Intake) -> str:
    """What "auto" chose."""
    if (genes := intake.selection.counted) is None:
        return "The values are not counts, so they are used as given (normalize 'none')."
    return (
        "The values are counts (normalize 'counts'): each gene's log rate is measured, against a "
        f"depth from {counted(int(genes.sum()), 'column')}."
    )


def _independence(found: Measurement) -> Omission:
    design = found.rows.design
    if design.replicates:
        replicates = counted(len(design.replicates), "replicate")
        return Omission(f"Errors count {replicates} as independent, and not their rows.")
    if found.between.shares.any():
        labels = counted(len(design.control_labels), "control label")
        return Omission(f"Errors include the variance between {labels}.", design.control_labels)
    return Omission(
        "Errors take rows as independent. If they share wells or donors, give `replicate`."
    )
