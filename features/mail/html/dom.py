"""Parses HTML into a DOM tree of bounded size."""

import re
from itertools import chain, islice

from turbohtml import Document, Text, parse, tokenize, unescape

from bulksift.features.mail import limits

# The parser clones the last 16 unclosed formatting elements, with their attributes, into each later paragraph.
_MAX_CLONES_PER_TAG = 16
_FORMATTING_TAG = re.compile(r"<(?:[abisu]|big|code|em|font|nobr|small|strike|strong|tt)\b", re.I)
_MAX_DEPTH = 512  # browsers and the parser nest no deeper
_DEEPEST_SELECTOR = ">".join("*" * _MAX_DEPTH)
_VOID_TAGS = frozenset(
    ["area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"]
)
_DIRECT_TEXT = re.compile("[^<]*+")


def _truncate_tags(html: str, max_tags: int) -> str:
    """Return `html` up to its first `<` after `max_tags` others."""
    return "<".join(html.split("<", max_tags + 1)[: max_tags + 1])


def _truncate_before_parsing(html: str) -> str:
    """Return the start of `html` that cannot have more than `limits.MAX_PARSED_ELEMENTS` elements."""
    if len(html) * _MAX_CLONES_PER_TAG // 4 <= limits.MAX_PARSED_ELEMENTS:  # as in "<p>x"
        return html

    formatting_tag_count = len(list(islice(_FORMATTING_TAG.finditer(html), _MAX_CLONES_PER_TAG)))
    return _truncate_tags(html, limits.MAX_PARSED_ELEMENTS // (1 + formatting_tag_count))


def _exceeds_clone_limit(html: str, element_count: int) -> bool:
    """Return whether the tree of `html`, with `element_count` elements, may exceed `limits.MAX_CLONED_CHARS`.

    The first test is a cheap upper bound on the last.
    """
    if element_count * len(html) <= limits.MAX_CLONED_CHARS or (clone_count := element_count - html.count("<")) <= 0:
        return False

    tag_lengths = (sum(map(len, chain.from_iterable(token.attrs or ()))) for token in tokenize(html))
    return clone_count * max(tag_lengths) > limits.MAX_CLONED_CHARS


def _parse_deep_document(html: str) -> Document:
    """Return the DOM tree of `html`, in which the elements at `_MAX_DEPTH` contain their direct text.

    A browser builds that tree, whereas the parser puts the text after the element, where no style would hide it.
    """
    html = html.replace("\r\n", "\n")  # as the source offsets count it
    document = parse(html, source_locations=True, allow_declarative_shadow_roots=False)

    for element in document.select(_DEEPEST_SELECTOR):
        sibling = element.next_sibling
        if type(sibling) is Text and element.source_location and element.tag not in _VOID_TAGS:
            direct_text = _DIRECT_TEXT.match(html, element.source_location.start_tag.end_offset)[0]  # type: ignore[index]
            length = len(unescape(direct_text))
            element.append(Text(sibling.data[:length]))
            sibling.data = sibling.data[length:]
    return document


def parse_document(html: str) -> tuple[Document, int]:
    """Return the DOM tree of `html` and its element count. A page that exceeds a limit is halved until it does not."""
    html = _truncate_before_parsing(html[: limits.MAX_MARKUP_CHARS])
    while True:
        document = parse(html, positions=False, allow_declarative_shadow_roots=False)
        element_count = int(document.xpath("count(//*)"))  # type: ignore[arg-type]
        if element_count <= limits.MAX_ELEMENTS and not _exceeds_clone_limit(html, element_count):
            break
        html = _truncate_tags(html, html.count("<") // 2)

    is_deep = element_count >= _MAX_DEPTH and document.select_one(_DEEPEST_SELECTOR) is not None
    return _parse_deep_document(html) if is_deep else document, element_count
