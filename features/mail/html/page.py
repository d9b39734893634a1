"""Extracts the visible text, the links and the tags of a message's HTML parts, by queries on their DOM trees."""

import re
from dataclasses import dataclass, field
from itertools import accumulate

from turbohtml import Document, Element, PlainText, Text

from bulksift.features.mail import limits
from bulksift.features.mail.bidi import END_OF_OVERRIDE, get_override_marker
from bulksift.features.mail.html.cascade import Cascade
from bulksift.features.mail.html.dom import parse_document
from bulksift.features.mail.html.visibility import UNRENDERED_TAGS, Visibility, select_candidates

_TAG = re.compile(r"<([a-zA-Z]++)")
_MAX_TEMPLATE_TAGS = 600
_UNRENDERED_SELECTOR = ", ".join(UNRENDERED_TAGS)
_QUOTE_SELECTOR = "blockquote[type=cite], .gmail_quote, .yahoo_quoted, .moz-cite-prefix, .protonmail_quote"
_PREFORMATTED = ':is(pre, [style*="white-space:pre" i], [style*="white-space: pre" i])'
_OUTERMOST_PREFORMATTED_SELECTOR = f"{_PREFORMATTED}:not({_PREFORMATTED} *)"
_LINE_SEPARATOR = "\u2028"  # `to_text` does not collapse it
_URL_ATTRIBUTES = {"a": "href", "area": "href", "form": "action", "img": "src"}
_LINK_MARKER = "\0"  # the parser leaves none in the text
# `to_text` would lay these out as a grid, with indentation, inline, or without their children's line breaks.
_LAYOUT_TAGS = (
    *("table", "caption", "td", "th", "blockquote", "ul", "ol", "menu", "li", "dl", "dd"),
    *("center", "fieldset", "legend", "form", "pre"),
)
_TEXT_OPTIONS = PlainText(layout="strict")


@dataclass(slots=True)
class Page:
    text: str = ""
    quoted: str = ""  # the text that the mail client marked as quoted
    hidden_chars: int = 0
    base: str = ""  # the base URL of relative links
    links: list[str] = field(default_factory=list)  # unparsed
    link_offsets: list[int] = field(default_factory=list)  # the offset of each link in `text`
    images: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    tag_count: int = 0


def _remove_hidden_nodes(document: Document, element_count: int) -> str:
    """Remove from `document`, which has `element_count` elements, all that is not displayed; return the hidden text.

    Direction overrides become the equivalent control characters.
    """
    cascade = Cascade(document, element_count)
    candidates = select_candidates(document, cascade)
    visibility = Visibility(candidates, cascade.match_declarations() if candidates else {})
    document.remove(_UNRENDERED_SELECTOR)

    for element, is_right_to_left in visibility.bidi_overrides:
        element.insert(0, Text(get_override_marker(is_right_to_left)))
        element.append(Text(END_OF_OVERRIDE))
    return "".join([node.extract().text for node in (*visibility.removed_elements, *visibility.hidden_texts)])


def _protect_line_breaks(document: Document) -> None:
    """Replace the line breaks in the preformatted text of `document` with `_LINE_SEPARATOR`."""
    for element in document.select(_OUTERMOST_PREFORMATTED_SELECTOR):
        for node in element.descendants:
            if type(node) is Text:
                node.data = node.data.replace("\n", _LINE_SEPARATOR)


def _collect_urls(document: Document, page: Page) -> None:
    """Append the link and image URLs of `document` to `page`, and insert `_LINK_MARKER` before each such link."""
    for element in list(document.iter_elements(_URL_ATTRIBUTES)):
        tag = element.tag
        urls = page.images if tag == "img" else page.links
        if len(urls) < limits.MAX_LINKS and (url := element.attr(_URL_ATTRIBUTES[tag])):
            urls.append(url)
            if tag != "img":
                element.insert_before(Text(_LINK_MARKER))


def _extract_text(root: Document | Element) -> str:
    """Return the text of `root` with collapsed whitespace, and with line breaks around blocks. This modifies `root`."""
    for element in list(root.iter_elements(_LAYOUT_TAGS, include_self=True)):
        element.tag = "div"
    return root.to_text(_TEXT_OPTIONS).replace(_LINE_SEPARATOR, "\n")


def append_rendered_html(html: str, page: Page) -> None:
    """Render the HTML part `html`, and append its text, links, images and tags to `page`."""
    tags = _TAG.findall(html, 0, limits.MAX_MARKUP_CHARS)
    page.tag_count += len(tags)
    page.tags += tags[: _MAX_TEMPLATE_TAGS - len(page.tags)]

    document, element_count = parse_document(html)
    document.remove("template")  # its content is inert, style sheets included
    if base := next(document.iter_elements("base"), None):
        page.base = page.base or base.attr("href") or ""

    page.hidden_chars += len(" ".join(_remove_hidden_nodes(document, element_count).split()))
    if "white-space" in html or next(document.iter_elements("pre"), None):
        _protect_line_breaks(document)
    quotes = document.select(_QUOTE_SELECTOR)
    for quote in quotes:
        quote.replace_with(Element("div"))
    page.quoted += "".join([f"{_extract_text(quote)}\n" for quote in quotes])

    _collect_urls(document, page)
    text_segments = _extract_text(document).split(_LINK_MARKER)
    page.link_offsets += list(accumulate(map(len, text_segments), initial=len(page.text)))[1:-1]
    page.text += "".join(text_segments)
