"""The design that `read` gives each row, before anything is measured."""

from contextlib import suppress
from unittest import mock

import numpy as np
import pandas as pd

import unbraid as ub
from unbraid.rows.intake import take_in


class _OpenedError(Exception):
    pass


def intake(source, **options):
    spy = mock.patch("unbraid.experiment.read.take_in", side_effect=_OpenedError)
    with spy as called, suppress(_OpenedError):
        ub.read(source, **options)
    return take_in(*called.call_args.args)


def design(source, **options):
    return intake(source, **options).rows.design


def features(found):
    return [found.rows.source.columns[j] for j in found.selection.columns]


def notes(found):
    return " ".join(o.message for o in (*found.rows.design.omissions, *found.omissions))


def decoded(found):
    """A table of the rows that count, with names in place of codes. It takes a real pass."""
    own = found.rows.design
    (pieces,) = found.rows.fold(_listed)
    return pd.concat([_decoded(own, rows) for rows in pieces], ignore_index=True)


def _listed(piece):
    return ([piece.design],)


def _decoded(own, rows):
    labels = np.array(own.labels)
    table = {"contexts": ["+".join(labels[row > 0]) for row in rows.membership.toarray()]}
    table["control"] = np.array([*own.control_labels, ""])[rows.controls]
    for j, covariate in enumerate(own.categorical):
        table[covariate.name] = np.array(covariate.levels)[rows.categories[:, j]]
    for j, covariate in enumerate(own.numeric):
        table[covariate.name] = rows.numbers[:, j] * covariate.spread + covariate.mean
    if own.replicates:
        table["replicate"] = np.array(own.replicates)[rows.replicates]
    if own.has_depth:
        table["depth"] = rows.depth
    return pd.DataFrame(table)


def labelled(labels, genes=("A", "B", "C"), rows=3):
    """A small table with these labels, each as often as `rows` or a mapping says."""
    sizes = labels if isinstance(labels, dict) else dict.fromkeys(labels, rows)
    column = [label for label, size in sizes.items() for _ in range(size)]
    values = np.random.default_rng(0).normal(size=(len(column), len(genes)))
    return pd.DataFrame(values, columns=list(genes)).assign(label=column)
