"""Boxes that nest and flow like words in a paragraph, drawn as SVG without styles or ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

INK = "#1f2933"

_GAP = 6
_TITLE = 18
_CHARACTER = 0.6  # of the font size, in a monospaced font
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Box:
    width: float
    height: float
    markup: str


def text(words: str, size: int = 11, colour: str = INK) -> Box:
    markup = f'<text y="{size}" font-size="{size}" fill="{colour}">{_safe(words)}</text>'
    return Box(len(words) * size * _CHARACTER, size * 1.3, markup)


def chip(
    label: str, fills: Sequence[str], tip: str, width: float = 0, *, faint: bool = False
) -> Box:
    """A labelled tile, in stripes if it has several fills."""
    width, height = width or len(label) * 10 * _CHARACTER + 12, 20
    stripe = width / len(fills)
    stripes = "".join(
        f'<rect x="{index * stripe:g}" width="{stripe:g}" height="{height}" fill="{fill}"/>'
        for index, fill in enumerate(fills)
    )
    ink = "#9aa5b1" if faint else INK
    return Box(
        width,
        height,
        f"<title>{_safe(tip)}</title>{stripes}"
        f'<rect width="{width:g}" height="{height}" fill="none" stroke="{ink}" stroke-width=".5"/>'
        f'<text x="{width / 2:g}" y="13.5" font-size="10" text-anchor="middle" fill="{ink}">'
        f"{_safe(label)}</text>",
    )


def flow(boxes: Sequence[Box], width: float = 0, gap: float = _GAP) -> Box:
    """Left to right in rows of at most `width`; by default, one under the other."""
    x = y = row = widest = 0.0
    parts = []
    for box in (box for box in boxes if box.markup):
        if x and x + box.width > width:
            x, y, row = 0, y + row + gap, 0
        parts.append(_at(x, y, box))
        widest, row = max(widest, x + box.width), max(row, box.height)
        x += box.width + gap
    return Box(widest, y + row, "".join(parts))


def panel(title: str, content: Box, fill: str) -> Box:
    heading = text(title)
    width = max(content.width, heading.width) + 2 * _GAP
    height = content.height + _TITLE + 1.5 * _GAP
    frame = f'<rect width="{width:g}" height="{height:g}" rx="4" fill="{fill}" stroke="#cbd2d9"/>'
    return Box(width, height, frame + _at(_GAP, 3, heading) + _at(_GAP, _TITLE + 3, content))


def document(content: Box, title: str) -> str:
    width, height = round(content.width + 4 * _GAP), round(content.height + 4 * _GAP)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" role="img"'
        ' font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">'
        f'<title>{_safe(title)}</title><rect width="{width}" height="{height}" fill="#fff"/>'
        f"{_at(2 * _GAP, 2 * _GAP, content)}</svg>\n"
    )


def _at(x: float, y: float, box: Box) -> str:
    return f'<g transform="translate({x:g} {y:g})">{box.markup}</g>\n'


def _safe(words: str) -> str:
    return escape(_NOT_XML.sub(" ", words))
