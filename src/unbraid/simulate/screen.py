"""What all simulated count screens share: guides in cells, of which some respond."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.base.files import atomic
from unbraid.experiment.experiment import Experiment
from unbraid.experiment.read import read
from unbraid.simulate.rows import CONTEXT, CONTROL_LABEL

BLOCK_ENTRIES = 2**21  # cells x genes drawn at once: 16 MB a dense copy
H5_CHUNK = 2**16
CONTROL_RATIO = 8  # control cells for each cell of a guide
DEPTH_SPREAD = 0.4  # the standard deviation of a cell's log depth
LEVEL_SPREAD = 1.3  # and of a gene's log level
GUIDES = "guides"  # the key in `obsm` of a pooled screen's cells x guides table


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Screen(ABC):
    """A known count screen. Arrays over guides are in the order of `guides`."""

    features: tuple[str, ...]
    guides: tuple[str, ...]  # the label of each context but the control
    targets: Mapping[str, tuple[str, ...]]  # the gene that a guide aims at, if it has one
    shares: Floats  # of each guide's cells that respond
    n_cells: int  # a guide; in all, if the screen is pooled
    control_ratio: float = CONTROL_RATIO
    guide_rate: float | None = None  # pooled: the chance that a cell holds any one guide
    control: str = CONTROL_LABEL

    @property
    @abstractmethod
    def adjacency(self) -> pd.DataFrame:
        """Edge weights: row causes column."""

    @property
    @abstractmethod
    def hidden_names(self) -> list[str]:
        """The columns of a sample's `latents`."""

    @abstractmethod
    def _log_ratios(self) -> Floats:
        """(guides, features): the natural log of the mean rate over the control's."""

    @abstractmethod
    def _draw(
        self, rows: slice, carried: Any, acting: Any, rng: np.random.Generator
    ) -> tuple[Any, Floats]:
        """Counts and hidden variables of the cells `rows`, given sparse cells x guides tables."""

    def __repr__(self) -> str:
        sizes = f"features={len(self.features)}, guides={len(self.guides)}"
        return f"{type(self).__name__}({sizes}, edges={np.count_nonzero(self.adjacency)})"

    @property
    def responding(self) -> pd.Series:
        """The share of each guide's cells that respond."""
        return pd.Series(self.shares, index=list(self.guides))

    @property
    def log_fold_changes(self) -> pd.DataFrame:
        """Guides x features: log2 of the mean rate over the control's, before depth is applied."""
        return pd.DataFrame(self._log_ratios() / np.log(2), list(self.guides), list(self.features))

    @property
    def reading(self) -> dict[str, Any]:
        """The options with which `read` takes a sample's AnnData, or the file of `write`."""
        if self.guide_rate is not None:
            return {"guides": GUIDES}
        named = all(aims == (guide,) for guide, aims in self.targets.items())
        options = {"context": CONTEXT, "control": self.control}
        return options if named else options | {"targets": "target"}

    def sample(self, n: int | None = None, seed: int = 0) -> "Cells":
        """Draw `n` cells a guide, by default the protocol's, and the controls, in random order."""
        return _joined(list(self._blocks(n, seed)))

    def write(self, path: str | os.PathLike[str], n: int | None = None, seed: int = 0) -> "Cells":
        """Write `sample(n, seed)` to an .h5ad a block at a time, and return it without counts."""
        import h5py
        from anndata.io import sparse_dataset, write_elem

        blocks: list[Cells] = []
        with atomic(path) as scratch, h5py.File(scratch, "w") as file:
            for block in self._blocks(n, seed):
                counts = sparse.csr_matrix(block.counts)
                if blocks:
                    sparse_dataset(file["X"]).append(counts)
                else:
                    counts.indptr = counts.indptr.astype(np.int64)  # the whole may pass 2^31
                    write_elem(file, "X", counts, dataset_kwargs={"chunks": (H5_CHUNK,)})
                blocks.append(replace(block, counts=sparse.csr_array(counts.shape)))
            cells = _joined(blocks)
            for key, element in cells._annotations().items():
                write_elem(file, key, element)
            file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        return cells

    def _blocks(self, n: int | None, seed: int) -> Iterator["Cells"]:
        n = self.n_cells if n is None else n
        if n < 1:
            raise InputError(f"Each guide needs at least 1 cell, not {n}.")
        # Another stream than the one that drew the model, even if the seeds are the same.
        rng = np.random.default_rng([seed, 1])
        everyone = self._carried(n, rng)
        step = max(1, BLOCK_ENTRIES // len(self.features))
        for start in range(0, everyone.shape[0], step):
            rows = slice(start, start + step)
            carried = everyone[rows]
            acting = carried.copy()
            acting.data *= rng.random(acting.nnz) < self.shares[acting.indices]
            acting.eliminate_zeros()
            counts, hidden = self._draw(rows, carried, acting, rng)
            yield Cells(
                truth=self,
                counts=sparse.csr_array(counts.astype(np.float32)),
                carried=carried,
                acting=acting,
                latents=pd.DataFrame(hidden.astype(np.float32), columns=self.hidden_names),
            )

    def _n_controls(self, n: int) -> int:
        return round(n * self.control_ratio)

    def _carried(self, n: int, rng: np.random.Generator) -> Any:
        size = len(self.guides)
        if self.guide_rate is not None:
            return sparse.csr_array(rng.random((n, size)) < self.guide_rate, dtype=float)
        total = n * size + self._n_controls(n)
        places = rng.permutation(total)[: n * size], np.repeat(np.arange(size), n)
        return sparse.csr_array((np.ones(n * size), places), shape=(total, size))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Cells:
    """A sample of a count screen.

    Attributes:
        truth: the screen that it was drawn from.
        counts: sparse, cells x features.
        carried: sparse, cells x guides: 1 where the cell holds the guide.
        acting: the same, where the cell also responds to it.
        latents: each cell's hidden variables.
    """

    truth: Screen
    counts: Any
    carried: Any
    acting: Any
    latents: pd.DataFrame

    def __len__(self) -> int:
        return len(self.latents)

    @property
    def labels(self) -> pd.Series:
        """Each cell's context."""
        if self.truth.guide_rate is not None:
            raise InputError("The cells of a pooled screen have no one label. Use `guides`.")
        codes = (self.carried @ np.arange(1, len(self.truth.guides) + 1)).astype(int)
        contexts = pd.Index([self.truth.control, *self.truth.guides], dtype=object)
        return pd.Series(pd.Categorical.from_codes(codes, contexts), name=CONTEXT)

    @property
    def guides(self) -> pd.DataFrame:
        """Cells x guides: whether the cell holds the guide."""
        names = pd.Index(self.truth.guides, dtype=object)
        return pd.DataFrame(self.carried.astype(bool).toarray(), columns=names)

    @property
    def responds(self) -> pd.Series:
        """Whether each cell responds to a guide that it holds."""
        return pd.Series(np.diff(self.acting.indptr) > 0)

    @property
    def reading(self) -> dict[str, Any]:
        """The options with which `read` takes `to_anndata()`."""
        return self.truth.reading

    def to_anndata(self) -> Any:
        """An AnnData with the columns that `reading` names."""
        from anndata import AnnData

        return AnnData(sparse.csr_matrix(self.counts), **self._annotations())

    def experiment(self, **options: Any) -> Experiment:
        """The cells, read as a user's would be, with any further options of `read`."""
        return read(self.to_anndata(), **(self.reading | options))

    def _annotations(self) -> dict[str, Any]:
        names = pd.Index([f"cell{i}" for i in range(len(self))], dtype=object)
        obs, obsm = pd.DataFrame(index=names), {}
        if "guides" in self.reading:
            obsm[GUIDES] = self.guides.set_axis(names)
        else:
            obs[CONTEXT] = self.labels.array
        if "targets" in self.reading:
            aims = {guide: genes[0] for guide, genes in self.truth.targets.items()}
            genes = pd.Index(sorted(set(aims.values())), dtype=object)
            obs["target"] = pd.Categorical(obs[CONTEXT].map(aims), genes)
        var = pd.DataFrame(index=pd.Index(self.truth.features, dtype=object))
        return {"obs": obs, "var": var, "obsm": obsm}


def numbered(stem: str, count: int) -> tuple[str, ...]:
    """Names that sort in their order: `gene01` to `gene30`."""
    return tuple(f"{stem}{number:0{len(str(count))}}" for number in range(1, count + 1))


def depth_factors(n: int, rng: np.random.Generator) -> Floats:
    """(n, 1): each cell's depth over the median depth."""
    return rng.lognormal(0.0, DEPTH_SPREAD, (n, 1))


def _joined(blocks: Sequence[Cells]) -> Cells:
    return Cells(
        truth=blocks[0].truth,
        counts=sparse.vstack([block.counts for block in blocks], format="csr"),
        carried=sparse.vstack([block.carried for block in blocks], format="csr"),
        acting=sparse.vstack([block.acting for block in blocks], format="csr"),
        latents=pd.concat([block.latents for block in blocks], ignore_index=True),
    )
