"""New rows' scores on a model's hidden variables."""

import warnings

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError
from unbraid.measure.counting import relative
from unbraid.measure.matching import (
    check_depth,
    check_raw,
    check_scale,
    depth_for,
    lacks_depth,
    normalizer_for,
)
from unbraid.measure.normalize import take
from unbraid.measure.preparation import Preparation
from unbraid.measure.readout import LogReadout
from unbraid.measure.terms import Csr, cached_runs
from unbraid.measure.variability import Spread, spread_of
from unbraid.rows.covariates import covariates_of, role_of
from unbraid.rows.design import one_hot
from unbraid.rows.survey import describe
from unbraid.sources.source import Block, Matrix, Source, is_sparse, row_run


class Scorer:
    """Scores the blocks of one source in turn, and judges their scale as they come.

    Without `logs`, the scores of counts are linear in them.
    """

    def __init__(
        self,
        preparation: Preparation,
        source: Source,
        mean: Floats,
        readout: Floats,
        check: bool,
        logs: LogReadout | None = None,
    ) -> None:
        self.preparation, self.origin, self.check = preparation, source.origin, check
        self.mean, self.weights = mean, readout.T
        self.logs = logs
        self.normalizer = normalizer_for(preparation, source)
        self.depth = depth_for(preparation, source)
        self.spare = np.zeros(len(mean))
        if (weights := self.depth.weights) is not None:
            typical = np.average(preparation.depth_weights, weights=preparation.depth_shares)
            self.spare = typical - weights[self.normalizer.columns]
        self.slopes = np.array(preparation.slopes).reshape(-1, len(mean))
        self.seen: Spread | None = None
        self.warned: set[str] = set()

    @property
    def inputs(self) -> Ints:
        return self.normalizer.inputs

    def __call__(self, block: Block, kept: Bools) -> Floats:
        raw = block.values if kept.all() else block.values[kept]
        check_raw(self.preparation, self.normalizer, describe(raw), block.origin, self.check)
        covariates = self._covariates(block)[kept]
        if self.preparation.is_rates:
            return self._of_counts(raw, self._depths(block, kept, raw), covariates)
        values, shifts = self.normalizer(raw), covariates @ (self.slopes @ self.weights)
        if self.check and not covariates.nnz:  # the scale on record is without the covariates
            self.seen = spread_of(values) if self.seen is None else self.seen + spread_of(values)
            variance = self.seen.squares / self.seen.count
            check_scale(self.preparation, self.seen.count, self.seen.mean, variance, self.origin)
        if is_sparse(values):
            return values @ self.weights - self.mean @ self.weights - shifts
        return (values - self.mean) @ self.weights - shifts

    def _covariates(self, block: Block) -> Csr:
        """(n, Q). What the block does not say, or says that the model has not seen, is average."""
        known = self.preparation.covariates
        codes, numbers = covariates_of(block, known)
        columns = []
        for covariate, levels in zip((c for c in known if c.levels), codes.T, strict=True):
            given = role_of(covariate.name) in {*block.tags, *block.numbers}
            if given and (levels < 0).any() and covariate.name not in self.warned:
                self.warned.add(covariate.name)
                warnings.warn(
                    f"{self.origin} has values of {covariate.name!r} that the model was not fitted "
                    "to. No shift was removed from those rows.",
                    stacklevel=2,
                )
            columns.append(one_hot(levels, len(covariate.levels)))
        return sparse.hstack([*columns, sparse.csr_array(numbers)], format="csr")

    def _depths(self, block: Block, kept: Bools, raw: Matrix) -> Floats:
        if self.depth.weights is not None:
            return self.depth.of_counts(raw)
        if "depth" not in block.numbers:
            raise lacks_depth(self.preparation, self.origin)
        given = block.numbers["depth"]
        if len(bad := np.flatnonzero(kept & ~(np.isfinite(given) & (given >= 0)))):
            raise InputError(
                f"{block.place(bad[0])} has no usable depth in {self.preparation.depth_column!r}. "
                "Correct it, or leave out the row."
            )
        depths = given[kept] / (self.depth.typical or 1.0)
        if self.check and depths.any():
            total = take(raw, self.normalizer.columns).sum()
            check_depth(self.preparation, len(depths), depths.sum(), total, self.origin)
        return depths

    def _of_counts(self, raw: Matrix, depths: Floats, covariates: Csr) -> Floats:
        chosen, scores = take(raw, self.normalizer.columns), []
        for run in cached_runs(len(depths), len(self.mean)):
            own = row_run(chosen, run.start, run.stop)
            counts = np.asarray(own.toarray() if is_sparse(own) else own, float)
            shifts = covariates[run] @ self.slopes if covariates.nnz else None
            changes = relative(counts.copy(), depths[run], self.spare, self.mean, shifts)
            scores.append(self.logs(changes, counts) if self.logs else changes @ self.weights)
        return np.concatenate(scores)
