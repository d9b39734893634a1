"""Splits style sheets and `style` attributes into rules and declarations.

tinycss2 takes about 1 ms per kilobyte, and most of a newsletter's CSS sets spacing and borders. So one regular
expression splits the text at `;`, `{` and `}`, and tinycss2 parses only the relevant segments, each once.
"""

import re
from collections.abc import Iterator
from operator import ge, le
from typing import Any, NamedTuple

import tinycss2

from bulksift.features import thresholds
from bulksift.features.core.caching import TextCache
from bulksift.features.mail import limits
from bulksift.features.mail.html.values import Declaration, convert_to_pixels, parsed_declarations

# In a string, an escape, a comment or brackets, a character is not a delimiter.
_SEGMENT_TEMPLATE = (
    r"""((?>(?:[^DELIMITERS"'(\\/]++|"(?>(?:[^"\\\n]++|\\.)*)"?|'(?>(?:[^'\\\n]++|\\.)*)'?"""
    r"""|\([^)]*+\)?|\\.?|/\*.*?(?:\*/|\Z)|/)*))([DELIMITERS]|\Z)"""
)
_DECLARATION = re.compile(_SEGMENT_TEMPLATE.replace("DELIMITERS", ";{}"), re.S)
_BLOCK_SEGMENT = re.compile(_SEGMENT_TEMPLATE.replace("DELIMITERS", "{}"), re.S)
_RULE_PADDING = re.compile(r"(?>(?:\s++|<!--|-->|/\*.*?\*/)*)", re.S)
_BASE64_DATA = re.compile(r"(?<=;base64,)[a-zA-Z0-9+/]{64,}+(?:\s++[a-zA-Z0-9+/]{64,}+)*+")
# The reference device: a desktop screen with the light colour scheme.
_SCREEN_DIMENSIONS = {
    "width": thresholds.Visible.PAGE_PIXELS,
    "height": 768,
    "device-width": 1920,
    "device-height": 1080,
}
_MEDIA_FEATURES = {"prefers-color-scheme": "light", "orientation": "landscape", "hover": "hover", "pointer": "fine"}


class Rule(NamedTuple):
    selectors: str
    declarations: str  # unparsed, since most rules of a page are never needed


def parse_declarations(declaration_list: str) -> list[Declaration]:
    """Return the CSS declarations in `declaration_list` that affect visibility."""
    return [
        declaration
        for segment, _ in _DECLARATION.findall(declaration_list)
        for declaration in parsed_declarations[segment]
    ]


def _filter_significant_tokens(tokens: list[Any]) -> list[Any]:
    """Return `tokens` without whitespace and comments."""
    return [token for token in tokens if token.type not in ("whitespace", "comment")]


def _evaluate_media_condition(condition: Any) -> bool:
    """Return whether `_SCREEN_DIMENSIONS` and `_MEDIA_FEATURES` satisfy the media query token `condition`.

    `condition` is an identifier, such as `screen`, or a parenthesized block, such as `(min-width: 600px)`.
    """
    if condition.type == "ident":
        return condition.lower_value in ("only", "screen", "all", "and")

    tokens = _filter_significant_tokens(condition.content) if condition.type == "() block" else []
    if not tokens or tokens[0].type != "ident":
        return False

    name = tokens[0].lower_value
    value = tokens[-1]
    if name in _MEDIA_FEATURES:
        return len(tokens) == 1 or getattr(value, "lower_value", "") == _MEDIA_FEATURES[name]

    screen_pixels = _SCREEN_DIMENSIONS.get(name.removeprefix("min-").removeprefix("max-"))
    bound_pixels = convert_to_pixels(value)
    if screen_pixels is None or bound_pixels is None:
        # An unsupported feature, such as a pixel ratio. Every screen is assumed to meet a minimum.
        return "min-" in name or len(tokens) == 1

    compare = ge if name.startswith("min-") or ">" in tokens else le
    return compare(screen_pixels, bound_pixels)


def _evaluate_media_queries(media_queries: str) -> bool:
    """Return whether any of the comma-separated `media_queries` matches `_SCREEN_DIMENSIONS` and `_MEDIA_FEATURES`."""
    for query in media_queries.split(","):
        conditions = _filter_significant_tokens(tinycss2.parse_component_value_list(query))
        is_negated = bool(conditions) and getattr(conditions[0], "lower_value", "") == "not"
        if all(map(_evaluate_media_condition, conditions[is_negated:])) != is_negated:
            return True
    return False


media_query_results = TextCache(_evaluate_media_queries)


def _split_prelude(segment: str) -> tuple[str, str]:
    """Split `segment`, the text before a `{`, into the earlier statements and the prelude of that block."""
    prelude = segment
    if ";" in segment:
        prelude = next((text for text, delimiter in _DECLARATION.findall(segment) if not delimiter), "")
    padding_end = _RULE_PADDING.match(prelude).end()  # type: ignore[union-attr]
    return segment[: len(segment) - len(prelude)], prelude[padding_end:]


def _is_block_applicable(prelude: str) -> bool:
    """Return whether the block with `prelude` is a style rule, or an at-rule whose nested rules apply."""
    if prelude[:6].lower() == "@media":
        return media_query_results[prelude[6:]]
    return prelude[:1] != "@" or prelude.lower().startswith(("@supports", "@layer"))


def _parse_rules(style_sheet: str) -> Iterator[Rule]:
    """Yield the style rules of `style_sheet`, except nested ones and those under a non-matching media query."""
    selectors = ""  # of the open style rule
    segments: list[str] = []  # of its declarations
    skipped_depth = 0  # the number of open blocks that do not apply

    for segment, delimiter in _BLOCK_SEGMENT.findall(style_sheet):
        if skipped_depth:
            skipped_depth += (delimiter == "{") - (delimiter == "}")
        elif delimiter == "{":
            statements, prelude = _split_prelude(segment)
            if selectors:
                segments.append(statements)
            if selectors or not _is_block_applicable(prelude):
                skipped_depth = 1
            elif prelude[:1] != "@":
                selectors = prelude
        elif selectors:
            yield Rule(selectors, "".join([*segments, segment]))
            selectors, segments = "", []


def truncate_sheets(style_sheets: list[str]) -> list[str]:
    """Return the `style_sheets` of one HTML part, truncated to `limits.MAX_STYLE_SHEET_CHARS` characters in total.

    If they exceed that limit, base64-encoded fonts and images are removed before truncation.
    """
    if sum(map(len, style_sheets)) <= limits.MAX_STYLE_SHEET_CHARS:
        return style_sheets

    truncated_sheets = []
    remaining_chars = limits.MAX_STYLE_SHEET_CHARS
    for sheet in style_sheets:
        truncated_sheets.append(_BASE64_DATA.sub("", sheet)[:remaining_chars])
        remaining_chars -= len(truncated_sheets[-1])

    return truncated_sheets


parsed_sheets = TextCache(lambda sheet: tuple(_parse_rules(sheet)), max_bytes=32 * 2**20)
