"""A traffic matrix with its ranks in node order: what stays on a node is near the diagonal."""

from collections.abc import Sequence

import numpy as np

from rankpin.mapper.drawing import svg
from rankpin.mapper.ordering.graph import Graph, Ints, labels, sums

_CHARACTERS = " ·░▒▓█"
_SVG_CELLS, _SVG_SIDE, _SVG_SHADES = 128, 384, 10
_DECADES = 3  # from the darkest shade to the lightest
_INSIDE, _BETWEEN = "#2a6fbb", "#d1495b"


def as_text(graph: Graph, slots: Ints, cells: int) -> list[str]:
    """Lines of at most `cells` cells, each two characters wide. `slots` gives ranks' positions."""
    shades = _shades(_binned(graph, slots, cells), len(_CHARACTERS) - 1)
    return ["".join(2 * _CHARACTERS[shade] for shade in row) for row in shades.tolist()]


def as_svg(graph: Graph, sizes: Sequence[int], panels: Sequence[tuple[str, Ints]]) -> str:
    """A matrix for each title and its slots, on nodes of these sizes."""
    boxes = [svg.panel(title, _matrix(graph, sizes, slots), "#fff") for title, slots in panels]
    legend = [
        svg.text("■ inside a node", colour=_INSIDE),
        svg.text("■ between nodes", colour=_BETWEEN),
        svg.text("Rows and columns are ranks, node by node; shades are logarithmic."),
    ]
    rows = [svg.flow(row, width=3 * _SVG_SIDE, gap=12) for row in (boxes, legend)]
    return svg.document(svg.flow(rows), "Traffic between ranks")


def _matrix(graph: Graph, sizes: Sequence[int], slots: Ints) -> svg.Box:
    nodes = labels(sizes)[slots]
    inside = nodes[graph.sources] == nodes[graph.targets]
    layers = [_binned(graph.keeping(edges), slots, _SVG_CELLS) for edges in (inside, ~inside)]
    shades = _shades(layers[0] + layers[1], _SVG_SHADES)
    paths = []
    for colour, cells in ((_INSIDE, layers[0] >= layers[1]), (_BETWEEN, layers[0] < layers[1])):
        for shade in range(1, _SVG_SHADES + 1):
            squares = [f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(cells & (shades == shade))]
            style = f'fill="{colour}" fill-opacity="{shade / _SVG_SHADES:g}"'
            if squares:
                paths.append(f'<path {style} d="{"".join(squares)}"/>')
    scale = f"scale({_SVG_SIDE / len(shades):g})"
    return svg.Box(_SVG_SIDE, _SVG_SIDE, f'<g transform="{scale}">{"".join(paths)}</g>')


def _binned(graph: Graph, slots: Ints, cells: int) -> np.ndarray:
    cells = min(cells, graph.size)
    cell = slots * cells // graph.size
    bins = cell[graph.sources] * cells + cell[graph.targets]
    return sums(bins, graph.weights, cells * cells).reshape(cells, cells)


def _shades(matrix: np.ndarray, darkest: int) -> Ints:
    """0 for no traffic at all, and else from 1 to `darkest`."""
    shades = np.zeros(matrix.shape, np.int64)
    decades = np.log10(matrix[matrix > 0] / matrix.max())
    shades[matrix > 0] = np.maximum(1, np.ceil(darkest * (1 + decades / _DECADES)))
    return shades
