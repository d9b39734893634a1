"""Cards, the layout units of a page."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple


class Card(NamedTuple):
    """A chart or a table with a title."""

    title: str
    note: str = ""
    drawing: str = ""  # SVG from `charts`
    rows: Sequence[Mapping[str, str]] = ()  # each keyed by column heading
    numeric: Collection[str] = ()  # headings of the right-aligned columns
    wide: bool = False


def build_chart_card(title: str, svg: str, caption: str = "") -> Card:
    """Return a card that shows the chart `svg` with `title` and `caption`."""
    return Card(title, caption, svg)
