"""A conservative test of whether a style can hide text. It spares most elements the computation of their styles.

Dark text on a light background is always legible, so only an element that declares something else can start a hidden
region. A regular expression excludes the commonest harmless styles without parsing them.
"""

import re
from collections.abc import Callable
from typing import Any

from bulksift.features.core.caching import TextCache
from bulksift.features.mail.html.sheets import parse_declarations
from bulksift.features.mail.html.values import BIDI_OVERRIDES, INHERIT, UNKNOWN, Colour, is_offscreen
from bulksift.features.thresholds import Visible

# These differ by more than `Visible.MIN_CONTRAST`, and hold for the hexadecimal digits in the patterns below.
_MAX_DARK_CHANNEL = 0.65
_MIN_LIGHT_CHANNEL = 0.75

_END = r"\s*+(?:!\s*+important\s*+)?(?:;|\Z)"
_DARK = (
    r"#(?=[\da-f]{6}\b)(?:..){0,2}\d[\da-f]++|#\d[\da-f]{2}|black|inherit"
    r"|rgb\((?:1[0-5]\d|\d\d?)(?:, ?\d{1,3}){2}\)"
)
_LIGHT = r"#(?:[c-f][\da-f]){3}|#[c-f]{3}|white|transparent|none|inherit|rgb\((?:2[0-5]\d(?:, ?|\))){3}"
_LEGIBLE_SIZE = r"(?:[4-9]|[1-9]\d++)(?:\.\d++)?p[xt]|[1-9](?:\.\d++)?r?em|1\d\d%|inherit|medium|(?:x-)?(?:small|large)"
_SMALL_LENGTHS = r"(?:(?:0|auto|\d{1,3}(?:\.\d++)?p[xt]|\d?\.?\d++(?<!\d{3})r?em)\s*+){1,4}"
_HIDING_DECLARATION = re.compile(
    r"[\\{}*]|;\s*+(?:"
    r"display\s*+:\s*+none"
    r"|(?:(?:content-)?visibility|opacity|clip(?:-path)?|filter|transform|overflow(?:-[xy])?)\s*+:"
    r"|(?:position|unicode-bidi|font)\s*+:"
    rf"|font-size\s*+:\s*+(?!(?:{_LEGIBLE_SIZE}){_END})"
    rf"|(?:margin(?:-left|-top)?|text-indent)\s*+:\s*+(?!{_SMALL_LENGTHS}{_END})"
    rf"|(?:-webkit-text-fill-)?color\s*+:\s*+(?!(?:{_DARK}){_END})"
    rf"|background(?:-color)?\s*+:\s*+(?!(?:{_LIGHT}){_END})"
    r")"
)


def is_dark(foreground: Colour | None) -> bool:
    """Return whether the text colour `foreground` is opaque and dark, or unknown (None)."""
    return foreground is None or (foreground[3] == 1 and min(foreground[:3]) < _MAX_DARK_CHANNEL)


def is_light(background: Colour | None) -> bool:
    """Return whether `background` is transparent, light, or unknown (None)."""
    return background is None or background[3] == 0 or min(background[:3]) > _MIN_LIGHT_CHANNEL


# For each property that `_HIDING_DECLARATION` tests, whether a parsed value may hide text.
_HIDING_VALUE_TESTS: dict[str, Callable[[Any], bool]] = {
    "display": lambda keyword: keyword == "none",
    "position": lambda keyword: keyword != "static",
    "unicode-bidi": lambda keyword: keyword in BIDI_OVERRIDES,
    "opacity": lambda opacity: opacity < 1,
    "font-size": lambda size: size.pixels < Visible.MIN_FONT_PIXELS and size.ems < 1,
    "background-color": lambda colour: colour not in (INHERIT, UNKNOWN) and not is_light(colour),
    **dict.fromkeys(
        ("color", "-webkit-text-fill-color"), lambda colour: colour not in (INHERIT, UNKNOWN) and not is_dark(colour)
    ),
    **dict.fromkeys(("visibility", "content-visibility"), lambda keyword: keyword in ("hidden", "collapse")),
    **dict.fromkeys(("clip", "clip-path", "filter", "transform", "overflow"), bool),
    **dict.fromkeys(("margin-left", "margin-top", "text-indent"), is_offscreen),
}


def _may_hide_text(declaration_list: str) -> bool:
    """Return False if the CSS `declaration_list` cannot hide or reorder dark text on a light background."""
    return _HIDING_DECLARATION.search(f";{declaration_list.lower()}") is not None and any(
        name in _HIDING_VALUE_TESTS and _HIDING_VALUE_TESTS[name](value)
        for name, value, _ in parse_declarations(declaration_list)
    )


may_hide_text = TextCache(_may_hide_text)
