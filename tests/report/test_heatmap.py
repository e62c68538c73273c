import numpy as np

from tests.report.models import confounded_model, latent_model, random_weights
from unbraid.report.drawing import NEGATIVE, PAPER, POSITIVE, Cells, Text
from unbraid.report.heatmap import edge_map, heat_map
from unbraid.report.svg import to_svg

CHAIN = np.array([[0, 9.0, 0], [0, 0, -9.0], [0, 0, 0]])


def colours(block):
    """Each cell's colour, by the labels that stand beside and above it."""
    grid = next(mark for mark in block.marks if isinstance(mark, Cells))
    texts = [mark for mark in block.marks if isinstance(mark, Text)]
    return {
        (row.text, column.text): grid.palette[
            grid.shades[int((row.y - grid.y) / grid.height), int((column.x - grid.x) / grid.width)]
        ]
        for row in texts
        for column in texts
        if row.x < grid.x and column.y < grid.y
    }


def test_a_knockout_moves_its_target_and_what_is_downstream():
    shown = colours(heat_map(latent_model(CHAIN).findings())[0])
    assert [shown["z1", name] for name in ("z0", "z1", "z2")] == [PAPER, NEGATIVE, POSITIVE]
    assert shown["inert0", "z1"] == PAPER


def test_total_effects_and_edges_read_from_row_to_column():
    model = confounded_model(CHAIN, 0).findings()
    total, direct = colours(heat_map(model)[0]), colours(edge_map(model)[0])
    assert (total["x0", "x1"], total["x0", "x2"]) == (POSITIVE, NEGATIVE)
    assert (direct["x0", "x1"], direct["x0", "x2"]) == (POSITIVE, PAPER)


def test_too_many_contexts_keep_the_strongest_and_say_so():
    *blocks, key = heat_map(latent_model(random_weights(3, 1), inert=400).findings())
    assert ("z2", "z2") in colours(blocks[0])
    assert "Only the 240 of 403 contexts" in to_svg(key, "")
