"""Parses one CSS declaration into plain values, if its property affects visibility."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tinycss2
from tinycss2.color4 import parse_color

from bulksift.features import thresholds
from bulksift.features.core.caching import TextCache

Colour = tuple[float, float, float, float]  # red, green, blue and opacity, from 0 to 1
PropertyValues = Iterator[tuple[str, Any]]  # (property, value) pairs; empty if the declaration is invalid
INHERIT, UNKNOWN = "inherit", "unknown"
BIDI_OVERRIDES = ("bidi-override", "isolate-override")
TRANSPARENT: Colour = (0, 0, 0, 0)
FONT_PIXELS = 16
DECLARATION_BYTES = 400  # an upper bound on what one `Declaration` retains; the largest value is a colour
KEYWORD_CHARS = 32  # a longer keyword is truncated, so that every value has a bounded size

_PAGE_PIXELS = thresholds.Visible.PAGE_PIXELS
_PIXELS_PER_UNIT = {"px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 96 / 2.54, "mm": 96 / 25.4, "q": 96 / 101.6}
_PIXELS_PER_UNIT |= {"rem": FONT_PIXELS, **dict.fromkeys(("vw", "vh", "vmin", "vmax"), _PAGE_PIXELS / 100)}
_EMS_PER_UNIT = {"em": 1, "ex": 0.5, "ch": 0.5}
_NAMED_SIZES = ("xx-small", "x-small", "small", "medium", "large", "x-large", "xx-large", "xxx-large", "initial")
_RELATIVE_SIZES = {"smaller": 1 / 1.2, "larger": 1.2, "inherit": 1, "unset": 1}
_DISPLAYS = re.compile(r"none|block|contents|list-item|flow-root|initial|(?:-webkit-)?(?:inline|table|flex|grid|box).*")
_IMAGE = re.compile(r"url\([^)]*+", re.I)
_PLAIN_NAME = re.compile(r"\s*+([\w-]*+)\s*+(?::|\Z)")


class Declaration(NamedTuple):
    name: str
    value: Any
    important: bool


class FontSize(NamedTuple):
    pixels: float
    ems: float = 0  # times the parent's size


def _get_identifier(token: Any) -> str:
    """Return the lowercase value of `token`, or "" if it is not an identifier."""
    return token.lower_value if token.type == "ident" else ""


def _get_arguments(function_token: Any) -> list[Any]:
    """Return the argument tokens of the CSS `function_token`, without whitespace, comments and commas."""
    return [token for token in function_token.arguments if token.type not in ("whitespace", "comment") and token != ","]


def convert_to_pixels(token: Any) -> float | None:
    """Return the CSS length `token` in pixels, or None if it is not a length. 100% equals `_PAGE_PIXELS`."""
    if token.type == "dimension":
        pixels_per_unit = _PIXELS_PER_UNIT.get(token.lower_unit) or FONT_PIXELS * _EMS_PER_UNIT.get(token.lower_unit, 0)
        return token.value * pixels_per_unit if pixels_per_unit else None
    if token.type == "percentage":
        return token.value * _PAGE_PIXELS / 100
    return 0 if token.type == "number" and token.value == 0 else None


def _parse_fraction(token: Any) -> float | None:
    """Return the number or percentage `token` as a fraction, or None for any other token."""
    return token.value / 100 if token.type == "percentage" else token.value if token.type == "number" else None


def _parse_colour(token: Any) -> Colour | str | None:
    """Return the sRGB colour of `token`, or None if `token` is not a colour.

    Return `INHERIT` for a keyword that inherits the colour, and `UNKNOWN` for `initial`, `var()` or a colour that
    cannot be converted to sRGB.
    """
    if _get_identifier(token) in ("inherit", "unset", "currentcolor"):
        return INHERIT
    if _get_identifier(token) == "initial" or (token.type == "function" and token.lower_name == "var"):
        return UNKNOWN

    try:
        colour = parse_color(token)
        return colour and (*(min(max(value or 0, 0), 1) for value in colour.to("srgb").coordinates), colour.alpha)
    except NotImplementedError, ValueError, OverflowError:  # a colour space that tinycss2 does not convert
        return UNKNOWN


def _parse_font_size(token: Any) -> FontSize | None:
    """Return the absolute or relative font size in `token`, or None if it is invalid."""
    if _get_identifier(token) in _NAMED_SIZES or token.type == "function":
        return FontSize(FONT_PIXELS)
    if _get_identifier(token) in _RELATIVE_SIZES:
        return FontSize(0, _RELATIVE_SIZES[_get_identifier(token)])

    size = convert_to_pixels(token)
    if size is None or size < 0:
        return None
    if token.type == "percentage":
        return FontSize(0, token.value / 100)
    return (
        FontSize(0, size / FONT_PIXELS)
        if token.type == "dimension" and token.lower_unit in _EMS_PER_UNIT
        else FontSize(size)
    )


def _build_single_value_parser(parse_token: Callable[[Any], Any]) -> Callable[[str, list[Any]], PropertyValues]:
    """Return a parser for a property whose value is exactly one token that `parse_token` accepts."""

    def parse_single_value(property_name: str, tokens: list[Any]) -> PropertyValues:
        """Yield `(property_name, value)` if `tokens` is a single token that `parse_token` converts to a value."""
        if len(tokens) == 1 and (value := parse_token(tokens[0])) is not None:
            yield property_name, value

    return parse_single_value


def _build_keyword_parser(*keywords: str) -> Callable[[str, list[Any]], PropertyValues]:
    """Return a parser for a property whose value is exactly one of `keywords`."""
    return _build_single_value_parser(
        lambda token: _get_identifier(token) if _get_identifier(token) in keywords else None
    )


def _parse_length(token: Any) -> float | str | None:
    """Return the length `token` in pixels, `UNKNOWN` for a keyword such as `auto`, or None if it is invalid."""
    return (
        UNKNOWN
        if _get_identifier(token) in ("auto", "none", "initial", "inherit", "unset")
        else convert_to_pixels(token)
    )


def _parse_font_shorthand(property_name: str, tokens: list[Any]) -> PropertyValues:
    """Yield `("font-size", size)` for the first valid size in the `tokens` of the `font` shorthand.

    The last token is skipped, because a font family must follow the size. `property_name` is unused.
    """
    if size := next(filter(None, map(_parse_font_size, tokens[:-1])), None):
        yield "font-size", size


def _parse_background(property_name: str, tokens: list[Any]) -> PropertyValues:
    """Yield the (property, value) pairs that the declaration of `property_name` with `tokens` sets.

    The value of `background-image` is True for a URL or a gradient. The value of `background-color` is a result of
    `_parse_colour`, or `TRANSPARENT` if the `background` shorthand has no colour.
    """
    if property_name != "background-color":
        token_types = (token.lower_name if token.type == "function" else token.type for token in tokens)
        yield (
            "background-image",
            any(token_type == "url" or token_type.endswith("gradient") for token_type in token_types),
        )

    colour = next(filter(None, map(_parse_colour, tokens)), TRANSPARENT if property_name == "background" else None)
    if colour and property_name != "background-image":
        yield "background-color", colour


def _parse_margin_shorthand(property_name: str, tokens: list[Any]) -> PropertyValues:
    """Yield the (property, length) pairs for `margin-top` and `margin-left` from the `margin` shorthand `tokens`.

    Yield nothing if `tokens` is not 1 to 4 valid lengths. `property_name` is unused.
    """
    margins = list(map(_parse_length, tokens))
    if None not in margins and len(margins) <= 4:
        yield "margin-top", margins[0]
        yield "margin-left", margins[3] if len(margins) == 4 else margins[:2][-1]


def _parse_overflow(property_name: str, tokens: list[Any]) -> PropertyValues:
    """Yield `("overflow", True)` if any of `tokens` clips overflowing content, else `("overflow", False)`.

    `property_name` is unused: `overflow-x` and `overflow-y` also set `overflow`.
    """
    yield "overflow", any(_get_identifier(token) in ("hidden", "clip", "auto", "scroll") for token in tokens)


def _is_hiding_function(function_token: Any) -> bool:
    """Return whether the CSS function `function_token` hides the entire element.

    `function_token` is part of a `clip`, `clip-path`, `filter` or `transform` value.
    """
    function_name = function_token.lower_name
    arguments = _get_arguments(function_token)
    lengths = [length for token in arguments if (length := convert_to_pixels(token)) is not None]
    fractions = [abs(fraction) for token in arguments if (fraction := _parse_fraction(token)) is not None]

    if function_name == "rect" and len(lengths) == 4:
        top, right, bottom, left = lengths
        return min(bottom - top, right - left) <= thresholds.Visible.BOX_PIXELS
    if function_name == "inset" and lengths:
        return lengths[0] + lengths[2 * (len(lengths) > 2)] >= _PAGE_PIXELS
    if function_name in ("circle", "ellipse", "polygon"):
        return bool(lengths) and not any(lengths if function_name == "polygon" else lengths[:1])
    if function_name.startswith("translate"):
        return any(map(is_offscreen, lengths))
    return function_name.startswith(("scale", "opacity")) and min(fractions, default=1) < thresholds.Visible.MIN_SCALE


def is_offscreen(offset_pixels: float | str) -> bool:
    """Return whether moving an element right or down by `offset_pixels` puts it outside the page.

    Return False if `offset_pixels` is `UNKNOWN`.
    """
    return (
        not isinstance(offset_pixels, str)
        and not -thresholds.Visible.MAX_NEGATIVE_OFFSET_PIXELS
        < offset_pixels
        < thresholds.Visible.MAX_POSITIVE_OFFSET_PIXELS
    )


def _parse_visual_effects(property_name: str, tokens: list[Any]) -> PropertyValues:
    """Yield `(property_name, is_hidden)`. `is_hidden` is True if a CSS function in `tokens` hides the element."""
    yield property_name, any(token.type == "function" and _is_hiding_function(token) for token in tokens)


_PROPERTY_PARSERS: dict[str, Callable[[str, list[Any]], PropertyValues]] = {
    "display": _build_single_value_parser(
        lambda token: _get_identifier(token)[:KEYWORD_CHARS] if _DISPLAYS.fullmatch(_get_identifier(token)) else None
    ),
    "visibility": _build_keyword_parser("visible", "hidden", "collapse", "initial", "inherit"),
    "content-visibility": _build_keyword_parser("visible", "hidden", "auto"),
    "position": _build_keyword_parser("static", "relative", "absolute", "fixed", "sticky"),
    "direction": _build_keyword_parser("ltr", "rtl"),
    "unicode-bidi": _build_keyword_parser("normal", "embed", "isolate", "plaintext", *BIDI_OVERRIDES),
    "opacity": _build_single_value_parser(_parse_fraction),
    "font-size": _build_single_value_parser(_parse_font_size),
    "font": _parse_font_shorthand,
    "margin": _parse_margin_shorthand,
    **dict.fromkeys(("color", "-webkit-text-fill-color"), _build_single_value_parser(_parse_colour)),
    **dict.fromkeys(("background", "background-color", "background-image"), _parse_background),
    **dict.fromkeys(("overflow", "overflow-x", "overflow-y"), _parse_overflow),
    **dict.fromkeys(("clip", "clip-path", "filter", "transform"), _parse_visual_effects),
    **dict.fromkeys(
        ("left", "right", "top", "bottom", "margin-left", "margin-top", "text-indent"),
        _build_single_value_parser(_parse_length),
    ),
    **dict.fromkeys(("width", "height", "max-width", "max-height"), _build_single_value_parser(_parse_length)),
}


def _parse_declaration(declaration_text: str) -> tuple[Declaration, ...]:
    """Return the longhand declarations of `declaration_text`, or () if it is invalid or irrelevant to visibility."""
    name_match = _PLAIN_NAME.match(declaration_text)
    if name_match and name_match[1].lower() not in _PROPERTY_PARSERS:
        return ()

    try:
        parsed = tinycss2.parse_one_declaration(_IMAGE.sub("url(x", declaration_text), skip_comments=True)
        if parsed.type != "declaration" or parsed.lower_name not in _PROPERTY_PARSERS:
            return ()

        tokens = [token for token in parsed.value if token.type != "whitespace"]
        values = _PROPERTY_PARSERS[parsed.lower_name](parsed.lower_name, tokens) if tokens else ()
        return tuple(Declaration(name, value, parsed.important) for name, value in values)
    except ValueError:  # a number of thousands of digits
        return ()


def _measure_declaration_entry_bytes(declaration_text: str, declarations: tuple[Declaration, ...]) -> int:
    """Return the size in bytes of the cache entry that maps `declaration_text` to `declarations`."""
    return declaration_text.__sizeof__() + DECLARATION_BYTES * len(declarations)


parsed_declarations = TextCache(_parse_declaration, measure_entry=_measure_declaration_entry_bytes)
