"""Computes the visibility of an element's text from its declared and inherited styles."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bulksift.features.core.caching import BoundedCache, TextCache
from bulksift.features.mail.html.sheets import parse_declarations
from bulksift.features.mail.html.values import (
    BIDI_OVERRIDES,
    DECLARATION_BYTES,
    FONT_PIXELS,
    INHERIT,
    KEYWORD_CHARS,
    UNKNOWN,
    Colour,
    Declaration,
    FontSize,
    is_offscreen,
    parsed_declarations,
)
from bulksift.features.thresholds import Visible

_BLOCK_NAMES = """address article aside blockquote br caption center dd details div dl dt fieldset figcaption figure
footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol p pre section summary table td th tr ul"""
_BLOCK_TAGS = frozenset(_BLOCK_NAMES.split())
# In addition to `style`, these attributes affect an element's computed style.
_STYLE_ATTRIBUTES = frozenset(["hidden", "dir", "color", "size", "bgcolor", "background", "text"])
_STYLED_TAGS = frozenset(["a", "bdo", "dialog"])  # they have a default style
_BACKGROUND_TAGS = frozenset(["body", "table", "tbody", "thead", "tfoot", "tr", "td", "th", "marquee"])
_TABLE_TAGS = frozenset(["table", "tr", "td", "th"])  # they expand to fit their text at any declared size
_REMOVAL_PROPERTIES = frozenset(["display", "content-visibility", "clip-path", "filter", "transform", "overflow"])
_REMOVAL_PROPERTIES |= {"position", "margin-left", "margin-top", "text-indent"}
_LINK_BLUE: Colour = (0, 0, 0.93, 1)
_NOT_HEXADECIMAL = re.compile("[^0-9a-f]")
_CACHE_BYTES = 16 * 2**20  # of each cache that retains styles
_STYLE_BYTES = 800  # of a `Style` without properties
_COMPUTED_STYLE_BYTES = 600  # of a `ComputedStyle` with two colours


class Style(dict[str, Any]):
    """The cascaded value of each property. Styles are cached, and compared by identity for speed."""

    important: dict[str, Any]  # the properties that are marked `!important`
    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    @classmethod
    def from_declarations(cls, declarations: Iterable[Declaration]) -> Style:
        """Build a style from `declarations`, which are in ascending order of precedence."""
        sorted_declarations = sorted(declarations, key=lambda declaration: declaration.important)
        style = cls({declaration.name: declaration.value for declaration in sorted_declarations})
        style.important = {
            declaration.name: declaration.value for declaration in sorted_declarations if declaration.important
        }
        return style

    def measure_bytes(self) -> int:
        """Return an upper bound on the memory size of this style, in bytes."""
        return _STYLE_BYTES + DECLARATION_BYTES * len(self)


type _StyleSources = tuple[tuple[tuple[str, Any], ...], tuple[Style, ...], Style]  # hints, rules, inline style


class ComputedStyle(NamedTuple):
    """The values that an element's children inherit. A colour is None if unknown, as for a background image."""

    is_hidden: bool = False  # whether the element's direct text is hidden, for any of the reasons below
    is_removed: bool = False  # applies to all descendants
    is_invisible: bool = False
    font_pixels: float = FONT_PIXELS
    opacity: float = 1
    foreground: Colour | None = (0, 0, 0, 1)
    background: Colour | None = (1, 1, 1, 1)
    is_right_to_left: bool = False


declared_styles = TextCache(
    lambda text: Style.from_declarations(parse_declarations(text)),
    max_bytes=_CACHE_BYTES,
    measure_entry=lambda text, style: text.__sizeof__() + style.measure_bytes(),
)


def _parse_legacy_colour(attribute_value: str) -> Any:
    """Return the colour in `attribute_value`, the value of a `color`, `text` or `bgcolor` attribute.

    Anything but a colour name is parsed as three hexadecimal components, with 0 for each invalid character.
    """
    attribute_value = attribute_value.strip().lower()[:128]
    if attribute_value.isalpha() or (attribute_value[:1] == "#" and len(attribute_value) == 4):
        declarations = parsed_declarations[f"color:{attribute_value}"]
        if declarations:
            return declarations[0].value

    digits = _NOT_HEXADECIMAL.sub("0", attribute_value.removeprefix("#"))
    width = max(-(-len(digits) // 3), 1)
    padded_digits = digits.ljust(3 * width, "0")
    components = [padded_digits[start : start + width][-8:] for start in range(0, 3 * width, width)]

    while len(components[0]) > 2 and all(component[0] == "0" for component in components):
        components = [component[1:] for component in components]
    return (*(int(component[:2], 16) / 255 for component in components), 1)


_legacy_colours = TextCache(_parse_legacy_colour)


def _iterate_presentational_hints(tag_name: str, attributes: Mapping[str, str | None]) -> Iterator[tuple[str, Any]]:
    """Yield the CSS (property, value) pairs that the element `tag_name` and its HTML `attributes` imply.

    These pairs have lower precedence than any CSS rule.
    """
    if "hidden" in attributes or (tag_name == "dialog" and "open" not in attributes):
        yield "display", "none"
    if direction := (attributes.get("dir") or "").lower():
        yield "direction", direction[:KEYWORD_CHARS]
    if tag_name == "bdo":
        yield "unicode-bidi", "isolate-override"

    if tag_name == "a" and "href" in attributes:
        yield "color", _LINK_BLUE
    if foreground := attributes.get({"font": "color", "body": "text"}.get(tag_name, "")):
        yield "color", _legacy_colours[foreground]
    if tag_name == "font" and attributes.get("size"):
        yield "font-size", FontSize(FONT_PIXELS)  # the minimum size is still legible

    if tag_name in _BACKGROUND_TAGS:
        if background := attributes.get("bgcolor"):
            yield "background-color", _legacy_colours[background]
        if attributes.get("background"):
            yield "background-image", True


def _merge_styles(style_sources: _StyleSources) -> Style:
    """Return the `Style` that results from merging `style_sources` by CSS precedence, including `!important`.

    `style_sources` is a tuple of the presentational hints, the styles of the matched rules and the inline style.
    """
    hints, rule_styles, inline_style = style_sources
    merged_style = Style(hints)
    for style in (*rule_styles, inline_style):
        merged_style.update(style)
    for style in (*rule_styles, inline_style):
        merged_style.update(style.important)
    return merged_style


def _measure_merged_entry_bytes(style_sources: _StyleSources, merged_style: Style) -> int:
    """Return the size in bytes of the cache entry that maps `style_sources` to `merged_style`."""
    hints, rule_styles, inline_style = style_sources
    return DECLARATION_BYTES * len(hints) + sum(map(Style.measure_bytes, (*rule_styles, inline_style, merged_style)))


_merged_styles = BoundedCache(_merge_styles, _CACHE_BYTES, _measure_merged_entry_bytes)


def resolve_style(tag_name: str, attributes: Mapping[str, Any], rule_declarations: Sequence[str]) -> Style:
    """Return the cascaded style of a `tag_name` element.

    The sources, in ascending order of precedence, are the presentational hints in `attributes`, the declaration lists
    `rule_declarations` and the `style` attribute.
    """
    inline_style = declared_styles[attributes.get("style") or ""]
    if not rule_declarations and tag_name not in _STYLED_TAGS and _STYLE_ATTRIBUTES.isdisjoint(attributes):
        return inline_style

    hints = tuple(_iterate_presentational_hints(tag_name, attributes))
    return _merged_styles[hints, tuple(map(declared_styles.__getitem__, rule_declarations)), inline_style]


def _is_element_removed(tag_name: str, style: Style) -> bool:
    """Return whether `style` excludes a `tag_name` element from rendering, clips it entirely or moves it offscreen."""
    if _REMOVAL_PROPERTIES.isdisjoint(style):
        return False

    get_property = style.get
    if (
        get_property("display") == "none"
        or get_property("content-visibility") == "hidden"
        or get_property("clip-path")
        or get_property("filter")
    ):
        return True

    is_out_of_flow = get_property("position") in ("absolute", "fixed")
    offsets = [get_property("margin-left", 0)]
    if is_out_of_flow or get_property("position") == "relative":
        opposite_offsets = (get_property(side, 0) for side in ("right", "bottom"))
        offsets += [
            get_property("left", 0),
            get_property("top", 0),
            *(-offset for offset in opposite_offsets if offset != UNKNOWN),
        ]

    # These properties do not apply to inline elements.
    if is_out_of_flow or get_property("display", "block" if tag_name in _BLOCK_TAGS else "inline") != "inline":
        offsets += [get_property("margin-top", 0), get_property("text-indent", 0)]
        sizes = (get_property(name, UNKNOWN) for name in ("width", "height", "max-width", "max-height"))
        is_collapsed = any(size != UNKNOWN and size <= Visible.BOX_PIXELS for size in sizes)
        if (
            get_property("transform")
            or (is_out_of_flow and get_property("clip"))
            or (is_collapsed and get_property("overflow") and tag_name not in _TABLE_TAGS)
        ):
            return True

    return any(map(is_offscreen, offsets))


def _compute_background_colour(style: Style, parent_background: Colour | None) -> Colour | None:
    """Return the background colour of `style` composited over `parent_background`, or None if it is unknown."""
    colour = style.get("background-color", INHERIT)
    if style.get("background-image") or colour == UNKNOWN:
        return None
    if colour == INHERIT:
        return parent_background
    if parent_background is None or colour[3] == 1:
        return colour if colour[3] == 1 else None

    alpha = colour[3]
    red, green, blue = (alpha * colour[channel] + (1 - alpha) * parent_background[channel] for channel in range(3))
    return red, green, blue, 1


def _compute_contrast(foreground_colour: Colour | None, background_colour: Colour | None) -> float:
    """Return the largest RGB channel difference of `foreground_colour` and `background_colour`, times the alpha.

    The alpha is that of `foreground_colour`. If either colour is None (unknown), the difference is taken to be 1.
    """
    if foreground_colour is None or background_colour is None:
        return 1 if foreground_colour is None else foreground_colour[3]
    return foreground_colour[3] * max(
        abs(foreground_colour[0] - background_colour[0]),
        abs(foreground_colour[1] - background_colour[1]),
        abs(foreground_colour[2] - background_colour[2]),
    )


def _compute_style(cache_key: tuple[ComputedStyle, str, Style]) -> ComputedStyle:
    """Return an element's `ComputedStyle`. `cache_key` is (parent's computed style, tag name, cascaded style).

    Webmail drops the style of `html` and `body`, so hiding those elements has no effect.
    """
    parent_style, tag_name, style = cache_key
    get_property = style.get
    is_root = tag_name in ("html", "body")

    is_removed = parent_style.is_removed or (not is_root and _is_element_removed(tag_name, style))
    visibility = INHERIT if is_root else get_property("visibility", INHERIT)
    is_invisible = parent_style.is_invisible if visibility == INHERIT else visibility in ("hidden", "collapse")

    font_size = get_property("font-size")
    font_pixels = font_size.pixels + font_size.ems * parent_style.font_pixels if font_size else parent_style.font_pixels
    opacity = parent_style.opacity * (1 if is_root else min(get_property("opacity", 1), 1))
    foreground = get_property("-webkit-text-fill-color") or get_property("color", INHERIT)
    foreground = parent_style.foreground if foreground == INHERIT else None if foreground == UNKNOWN else foreground
    background = _compute_background_colour(style, parent_style.background)

    is_low_contrast = opacity * _compute_contrast(foreground, background) < Visible.MIN_CONTRAST
    is_hidden = is_removed or is_invisible or is_low_contrast or font_pixels < Visible.MIN_FONT_PIXELS
    is_right_to_left = get_property("direction") == "rtl" if "direction" in style else parent_style.is_right_to_left
    return ComputedStyle(
        is_hidden, is_removed, is_invisible, font_pixels, opacity, foreground, background, is_right_to_left
    )


def _measure_computed_entry_bytes(cache_key: tuple[ComputedStyle, str, Style], _computed_style: ComputedStyle) -> int:
    """Return the size in bytes of the `computed_styles` entry for `cache_key`. `_computed_style` has a fixed size."""
    _parent, tag_name, style = cache_key
    return 2 * _COMPUTED_STYLE_BYTES + tag_name.__sizeof__() + style.measure_bytes()


computed_styles = BoundedCache(_compute_style, 2 * _CACHE_BYTES, _measure_computed_entry_bytes)


def has_bidi_override(style: Style) -> bool:
    """Return whether the `unicode-bidi` property of `style` overrides the natural direction of the characters."""
    return style.get("unicode-bidi") in BIDI_OVERRIDES
