import numpy as np
import pytest

from unbraid.latent.programmes.cuts import Cuts
from unbraid.latent.programmes.edges import judged_edges
from unbraid.latent.programmes.search import Graph


@pytest.mark.parametrize(("nested", "direction"), [(0, 9), (9, 0)])
@pytest.mark.parametrize(("taken", "identified"), [(0.4, True), (0.1, False), (-0.4, False)])
def test_only_a_cut_settles_what_gene_sets_leave_open(nested, direction, taken, identified):
    edge, ones = np.array([[0, 0], [1, 0]]), np.ones(2)
    graph = Graph(0.5 * edge, 0.05 * edge, nested * edge, direction * edge, None, 0.03, ones > 0)
    cuts = Cuts(ones, 0 * ones, taken * edge, 0.05 * edge)
    (found,) = judged_edges(graph, cuts, ones, ["", ""], ancestry=False)
    assert (found.identified, found.evidence == "both") == (identified, identified)
