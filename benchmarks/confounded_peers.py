"""Run GIES or DirectLiNGAM for confounded.py, in their own environment: lingam pins an old SciPy.

Usage: python confounded_peers.py METHOD IN.npz OUT.npy. The output has row causes column.
"""

import sys

import numpy as np


def gies_graph(tables, hit):
    """An edge that GIES cannot orient is 1 both ways."""
    import gies

    return gies.fit_bic(tables, [np.flatnonzero(row).tolist() for row in hit])[0]


def lingam_weights(tables, hit):
    """DirectLiNGAM takes no interventions, so it sees the control alone."""
    import lingam

    return lingam.DirectLiNGAM().fit(tables[hit.any(axis=1).argmin()]).adjacency_matrix_.T


if __name__ == "__main__":
    method, source, target = sys.argv[1:]
    with np.load(source) as saved:
        solve = {"GIES": gies_graph, "DirectLiNGAM": lingam_weights}[method]
        graphs = [
            solve(np.split(rows, np.cumsum(saved["counts"])[:-1].astype(int)), hit)
            for rows, hit in zip(saved["rows"], saved["hits"], strict=True)
        ]
    np.save(target, graphs)
