"""Everything that one reading of a screen gives."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from unbraid.base.errors import InputError
from unbraid.base.files import all_or_nothing
from unbraid.base.omission import Omission
from unbraid.base.outputs import REPORT, SCREEN_FILES
from unbraid.base.plaintext import paragraphs, wrapped
from unbraid.experiment.effects import Effects
from unbraid.model import export
from unbraid.model.confounded import ConfoundedModel
from unbraid.model.enrichment import GeneSets
from unbraid.model.latent import LatentModel

TITLES = {"effects": "EFFECTS", "latent": "LATENT MODEL", "confounded": "CONFOUNDED MODEL"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScreenResults:
    """What `unbraid.screen` finds. A part that could not run is None.

    Attributes:
        effects: what each context does to each feature.
        latent: the programmes that the contexts hit, and their graph.
        confounded: the network among the features, where the contexts' targets are measured.
        skipped: the reason for each part that is None, by its name.
    """

    effects: Effects | None
    latent: LatentModel | None
    confounded: ConfoundedModel | None
    skipped: Mapping[str, str]

    @property
    def models(self) -> list[LatentModel | ConfoundedModel]:
        """Those that were fitted."""
        return [model for model in (self.latent, self.confounded) if model is not None]

    def report(self, path: str | os.PathLike[str], *, gene_sets: GeneSets | None = None) -> None:
        """Write one self-contained HTML report of all the parts."""
        export.write_screen_report(path, **self._parts(), gene_sets=gene_sets)

    def annotate(self, adata: Any, *, key_added: str = "unbraid", layer: str | None = None) -> None:
        """Store the first model's results and the effects under `key_added`, as `Model.annotate`
        does, and a second model's under `key_added` with "_confounded" after it."""
        if not self.models:
            raise InputError(f"There is no model to store. {self.skipped['latent']}")
        first, *others = self.models
        first.annotate(adata, key_added=key_added, layer=layer, effects=self.effects)
        for model in others:
            model.annotate(adata, key_added=f"{key_added}_{model.kind}", layer=layer)

    def write(
        self,
        directory: str | os.PathLike[str],
        *,
        gene_sets: GeneSets | None = None,
        format: str = "csv",
    ) -> None:
        """Write the report, the effects and a folder for each model: all of them, or none.

        `format` is "csv" or "parquet", for the table of effects.
        """
        with all_or_nothing(directory, replacing=SCREEN_FILES) as new:
            if self.effects is not None:
                export.write_effects(self.effects, new, format=format)
            for model in self.models:
                sets = gene_sets if model is self.latent else None
                export.write_results(model, new / model.kind, gene_sets=sets, report=False)
            self.report(new / REPORT, gene_sets=gene_sets)

    def __repr__(self) -> str:
        sections, said = [], set[Omission]()
        for name, part in self._parts().items():
            if isinstance(part, str):
                sections.append([TITLES[name], *wrapped(f"Not run. {part}")])
            else:  # what the reading left out is said once
                new = tuple(omission for omission in part.omissions if omission not in said)
                sections.append([TITLES[name], str(replace(part, omissions=new))])
                said.update(new)
        return paragraphs(sections)

    def _parts(self) -> dict[str, Any]:
        return {name: self.skipped.get(name) or getattr(self, name) for name in TITLES}
