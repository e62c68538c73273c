"""Algorithms 5 to 7 of Squires, Seigal, Bhate and Uhler (2023), line by line.

The baseline of the benchmarks and the oracle of the tests. It departs from the printed text only
by the corrections in docs/paper-methods.md.
"""

from typing import NamedTuple

import numpy as np


class LiteralFit(NamedTuple):
    H: np.ndarray
    B0: np.ndarray
    Bk: np.ndarray  # (K, d, d)
    targets: np.ndarray  # the row that each context hits
    ancestors: np.ndarray  # (K, K): the row's context hits an ancestor of the column's target


def project(matrix, vectors):
    """The matrix, projected on both sides away from the span of the vectors."""
    if not vectors:
        return matrix
    basis = np.linalg.qr(np.transpose(vectors))[0]
    projector = np.eye(len(matrix)) - basis @ basis.T
    return projector @ matrix @ projector


def rank_one_score(matrix):
    energy = np.linalg.eigvalsh(matrix) ** 2
    return energy.max() / energy.sum()


def identify_ancestors(difference, q, ancestors, gamma):
    """Algorithm 6. `q` and `ancestors` are keyed by the contexts already placed."""
    kept = set(q)
    for i in q:
        if rank_one_score(project(difference, [q[j] for j in q if j != i])) > gamma:
            kept.remove(i)
    kept = kept.union(*(ancestors[i] for i in kept))
    values, vectors = np.linalg.eigh(project(difference, [q[i] for i in kept]))
    return vectors[:, np.abs(values).argmax()], kept


def identify_partial_order(precisions, gamma):
    """Algorithm 5."""
    differences = precisions[1:] - precisions[0]
    q, ancestors = {}, {}
    for _ in differences:
        scores = {
            k: rank_one_score(project(difference, list(q.values())))
            for k, difference in enumerate(differences)
            if k not in q
        }
        k = max(scores, key=scores.get)
        q[k], ancestors[k] = identify_ancestors(differences[k], q, ancestors, gamma)
    return np.array(list(q.values())[::-1]), ancestors


def cholesky(precision, rows):
    inverse = np.linalg.pinv(rows)
    return np.linalg.cholesky(inverse.T @ precision @ inverse).T


def literal_fit(precisions, gamma=0.99):
    """Algorithm 7, for precision matrices (K + 1, p, p) with the control's first."""
    d = len(precisions) - 1
    Q, ancestors = identify_partial_order(precisions, gamma)
    C = [cholesky(precision, Q) for precision in precisions]
    free, targets, R = list(range(d)), [], np.eye(d)
    for k in range(1, d + 1):
        D = C[k] - C[0]
        i = max(free, key=lambda row: np.linalg.norm(D[row]))
        free.remove(i)
        targets.append(i)
        R[i] = D[i] + C[0][i]
    H = R @ Q
    peaks = np.array([row[np.abs(row).argmax()] for row in H])
    H = H / peaks[:, None]
    B0 = cholesky(precisions[0], H)
    Bk = np.array([B0] * d)
    for k, i in enumerate(targets):
        Bk[k, i] = abs(peaks[i]) * np.eye(d)[i]
    order = np.array([[i in ancestors[k] for k in range(d)] for i in range(d)])
    return LiteralFit(H, B0, Bk, np.array(targets), order)
