"""Where nodes and edges go. Graphviz sees only numbered, empty boxes, never a user's text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pygraphviz

from unbraid.base.arrays import Floats
from unbraid.report.drawing import Point

NODE_HEIGHT = 24
FAN_STEP = 7.0  # between edges that meet one side of a node: the width of an arrowhead

Pair = tuple[int, int]


@dataclass(frozen=True)
class Placement:
    """Each node's top left corner, and each edge's Bézier control points from cause to effect."""

    width: float
    height: float
    corners: Mapping[int, Point]
    curves: Sequence[Floats]


def columns(pairs: Sequence[Pair]) -> dict[int, int]:
    """The leftmost column that each node can take."""
    generations = nx.topological_generations(nx.DiGraph(_rightward(pairs)))
    return {node: k for k, nodes in enumerate(generations) for node in nodes}


def columns_crossed(pairs: Sequence[Pair]) -> int:
    """Summed over edges. Graphviz adds a node at each crossing, so this sets its running time."""
    column = columns(pairs)
    return sum(abs(column[cause] - column[effect]) for cause, effect in pairs)


def lay_out(sizes: Mapping[int, Point], pairs: Sequence[Pair], gap: Point) -> Placement:
    """Place causes left of their effects. Edges meet the lowest `NODE_HEIGHT` of a node."""
    if not pairs:
        (node, (width, height)), *_ = sizes.items()
        return Placement(width, height, {node: (0.0, 0.0)}, [])
    across, down = np.divide(gap, 72)  # Graphviz takes gaps in inches
    graph = pygraphviz.AGraph(
        directed=True, strict=False, rankdir="LR", ranksep=across, nodesep=down
    )
    for node, size in sizes.items():
        graph.add_node(node, shape="plain", label=_empty_box(*size))
    rightward = _rightward(pairs)
    for key, pair in enumerate(rightward):
        graph.add_edge(*pair, key=str(key), tailport="low:e", headport="low:w", arrowhead="none")
    graph.layout("dot")

    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))

    def points(text: str) -> Floats:
        xy = np.array([point.split(",") for point in text.split()], dtype=float)
        return (xy - (left, top)) * (1, -1)

    corners = {}
    for node, (width, height) in sizes.items():
        x, y = points(graph.get_node(node).attr["pos"])[0]
        corners[node] = (x - width / 2, y - height / 2)
    curves = [
        points(graph.get_edge(*pair, key=str(key)).attr["pos"])
        for key, pair in enumerate(rightward)
    ]
    curves = [
        curve if pair == laid else curve[::-1]
        for curve, pair, laid in zip(_fanned(curves, rightward), pairs, rightward, strict=True)
    ]
    return Placement(right - left, top - bottom, corners, curves)


def _empty_box(width: float, height: float) -> str:
    above = round(height) - NODE_HEIGHT
    rows = f'<TR><TD HEIGHT="{above}"></TD></TR>' if above else ""
    rows += f'<TR><TD PORT="low" WIDTH="{round(width)}" HEIGHT="{NODE_HEIGHT}"></TD></TR>'
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0">{rows}</TABLE>>'


def _rightward(pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs, with those reversed that close a cycle."""
    finished = {node: k for k, node in enumerate(nx.dfs_postorder_nodes(nx.DiGraph(list(pairs))))}
    return [(a, b) if finished[a] > finished[b] else (b, a) for a, b in pairs]


def _fanned(curves: Sequence[Floats], pairs: Sequence[Pair]) -> list[Floats]:
    """Spread the ends that meet at one point, so that each arrowhead can be seen."""
    fanned = [curve.copy() for curve in curves]
    for end, step in ((0, 1), (-1, -1)):
        meeting = defaultdict(list)
        for curve, pair in zip(fanned, pairs, strict=True):
            meeting[pair[end]].append(curve[::step])
        for ends in meeting.values():
            ends.sort(key=_slope)
            reach = min(FAN_STEP * (len(ends) - 1), NODE_HEIGHT - FAN_STEP) / 2
            for curve, offset in zip(ends, np.linspace(-reach, reach, len(ends)), strict=True):
                curve[:2, 1] += offset
    return fanned


def _slope(curve: Floats) -> float:
    run, rise = curve[3] - curve[0]
    return float(np.arctan2(rise, abs(run)))
