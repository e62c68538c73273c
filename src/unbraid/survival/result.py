"""The result of a survival analysis, as text, figures and files."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.files import all_or_nothing
from unbraid.base.omission import Omission
from unbraid.base.plaintext import aligned, bullets, paragraphs, shortened, some_names, wrapped
from unbraid.model.base import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS, PANELS_IF_NONE = 6, 3  # of associated variables; of the strongest, if none is


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Survival:
    """Hazard ratios are for one standard deviation of a score or gene in the cohort.

    Attributes:
        latents: a row a hidden variable, smallest p-value first.
        genes: the same test for each shared gene on its own.
        associated: the hidden variables whose q-value is below `fdr`.
        scores: patients x hidden variables, standardised.
        outcomes: each patient's time and event.
        joined_on: the column of ids in the expression and in the outcomes, or None.
        cautions, omissions: what could mislead, and what was left out.
    """

    model: Model
    latents: pd.DataFrame
    genes: pd.DataFrame
    scores: pd.DataFrame
    outcomes: pd.DataFrame
    joined_on: tuple[str, str] | None
    time_label: str
    covariates: tuple[str, ...]
    fdr: float
    cautions: tuple[str, ...]
    omissions: tuple[Omission, ...]

    @property
    def n_patients(self) -> int:
        return len(self.outcomes)

    @property
    def n_events(self) -> int:
        return int(self.outcomes["event"].sum())

    @property
    def associated(self) -> list[str]:
        """The hidden variables whose q-value is below `fdr`, strongest first."""
        return list(self.latents.index[self.latents["associated"]])

    def forest_plot(self) -> "Figure":
        """Each hidden variable's hazard ratio and 95% interval, beside its top gene's."""
        from unbraid.survival.figures import forest_plot

        return forest_plot(self.latents, self.genes, self.fdr, self._size())

    def kaplan_meier_plot(self, *latents: str) -> "Figure":
        """Survival above and below the median score, by default of the strongest few."""
        from unbraid.survival.figures import kaplan_meier_plot

        scored = [name for name in self.latents.index if self.scores[name].notna().all()]
        if unknown := [name for name in latents if name not in scored]:
            raise InputError(
                f"There is no score for {listing(unknown)}. Choose of {listing(scored)}."
            )
        names = list(latents) or self.associated[:MOST_PANELS] or scored[:PANELS_IF_NONE]
        tests = self.latents.loc[list(dict.fromkeys(names))]
        return kaplan_meier_plot(tests, self.scores, self.outcomes, self.time_label)

    def write(self, directory: str | os.PathLike[str]) -> None:
        """Write three tables and three pictures: all of them, or none."""
        from unbraid.report.graph import graph_svg
        from unbraid.report.spreadsheet import write_table
        from unbraid.survival.figures import save_svg

        with all_or_nothing(directory) as folder:
            write_table(self.latents, folder / "survival.csv")
            write_table(self.genes, folder / "survival_genes.csv")
            patients = pd.concat([self.outcomes, self.scores], axis="columns")
            write_table(patients, folder / "survival_scores.csv")
            save_svg(self.forest_plot(), folder / "forest.svg")
            save_svg(self.kaplan_meier_plot(), folder / "kaplan_meier.svg")
            graph = graph_svg(self.model.findings(), highlight=self.associated)
            (folder / "survival_graph.svg").write_text(graph, encoding="utf-8")

    def __repr__(self) -> str:
        sections = [
            [line for sentence in self._headline() for line in wrapped(sentence)],
            aligned(self._header(), self._rows(), "latents"),
            bullets("Take care", self.cautions),
            bullets("Left out or changed", [omission.message for omission in self.omissions]),
        ]
        return paragraphs(sections)

    def _size(self) -> str:
        return f"{counted(self.n_patients, 'patient')}, {counted(self.n_events, 'event')}"

    def _join(self) -> list[str]:
        if self.joined_on is None:
            return []
        left, right = (shortened(name) for name in self.joined_on)
        return [f"Rows were joined on {left!r} of the expression and {right!r} of the outcomes."]

    def _headline(self) -> list[str]:
        adjusted = f", adjusted for {some_names(self.covariates)}" if self.covariates else ""
        names = f": {some_names(self.associated, 8)}" if self.associated else ""
        single = list(self.genes.index[self.genes["q_value"] < self.fdr])
        return [
            f"{self._size()}, {self.n_patients - self.n_events:,} censored. The cohort has "
            f"{len(self.genes):,} of the model's {counted(len(self.model.features), 'feature')}.",
            *self._join(),
            f"Associated with survival at q < {self.fdr:g}{adjusted}: {len(self.associated)} of "
            f"{counted(len(self.latents), self.model.hidden_noun)}{names}.",
            f"Tested one at a time, {len(single):,} of the {counted(len(self.genes), 'gene')} "
            f"pass{f': {some_names(single)}' if single else ''}.",
        ]

    def _header(self) -> list[str]:
        noun = self.model.hidden_noun.capitalize()
        return [noun, "Hazard ratio (95%)", "p", "q", "Share carried", "Top gene (p)"]

    def _rows(self) -> list[list[str]]:
        def shown(value: float) -> str:
            return "-" if pd.isna(value) else f"{value:.2g}"

        return [
            [
                shortened(str(name)),
                "not tested"
                if pd.isna(row["p_value"])
                else f"{row['hazard_ratio']:.2f} ({row['low']:.2f} to {row['high']:.2f})",
                shown(row["p_value"]),
                shown(row["q_value"]),
                f"{row['share']:.0%} (all genes: {row['share_all_genes']:.0%})",
                f"{shortened(row['top_gene'])} ({shown(row['top_gene_p_value'])})",
            ]
            for name, row in self.latents.iterrows()
        ]
