"""Finds the hidden nodes of a page. Only the elements that may hide text, and their ancestors, get a computed style."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from operator import methodcaller

from turbohtml import Document, Element, Node, Text

from bulksift.features.mail.html.appearance import ComputedStyle, computed_styles, has_bidi_override, resolve_style
from bulksift.features.mail.html.cascade import Cascade
from bulksift.features.mail.html.prefilter import is_dark, is_light, may_hide_text

UNRENDERED_TAGS = ("head", "style", "script", "title", "iframe", "noembed", "noframes", "datalist", "rp")
_HINT_SELECTOR = "[hidden], [bgcolor], font[color], body[text], dialog, bdo"
_get_style_attribute = methodcaller("attr", "style")


def _has_legible_descendants(style: ComputedStyle) -> bool:
    """Return whether all text below an element with `style` is visible, except below a further hiding candidate."""
    return not style.is_hidden and style.opacity == 1 and is_dark(style.foreground) and is_light(style.background)


def _is_candidate_by_hints(element: Element) -> bool:
    """Return whether the tag and the presentational attributes of `element` may hide or reorder text."""
    attributes = element.attrs.copy()
    attributes.pop("style", None)
    style = resolve_style(element.tag, attributes, ())
    return has_bidi_override(style) or not _has_legible_descendants(
        computed_styles[ComputedStyle(), element.tag, style]
    )


def select_candidates(document: Document, cascade: Cascade) -> list[Element]:
    """Return the elements of `document` whose attributes, or rules in `cascade`, may hide or reorder text."""
    styled_elements = document.select("[style]")
    return [
        *compress(styled_elements, map(may_hide_text.__getitem__, map(_get_style_attribute, styled_elements))),
        *filter(_is_candidate_by_hints, document.select(_HINT_SELECTOR)),
        *cascade.select_hiding_candidates(),
    ]


class Visibility:
    """The hidden nodes at and below `candidates`, given the matched `rule_declarations` of each element."""

    def __init__(self, candidates: Iterable[Element], rule_declarations: Mapping[Element, Sequence[str]]) -> None:
        self.removed_elements: list[Element] = []  # outermost only; their links and images are not displayed either
        self.hidden_texts: list[Text] = []
        self.bidi_overrides: list[tuple[Element, bool]] = []  # each with whether it is right to left

        self._rule_declarations = rule_declarations
        self._styles: dict[Node | None, ComputedStyle] = {}
        self._search_subtrees(list(candidates))

    def _compute_child_style(self, element: Element, parent_style: ComputedStyle) -> ComputedStyle:
        """Compute and store the style of `element`, whose parent has `parent_style`, and record its effects."""
        tag = element.tag
        style = resolve_style(tag, element.attrs.copy(), self._rule_declarations.get(element, ()))
        self._styles[element] = computed_style = computed_styles[parent_style, tag, style] if style else parent_style

        if computed_style.is_removed:
            if not parent_style.is_removed and tag not in UNRENDERED_TAGS:
                self.removed_elements.append(element)
        elif "unicode-bidi" in style and has_bidi_override(style):
            self.bidi_overrides.append((element, computed_style.is_right_to_left))
        return computed_style

    def _get_style(self, element: Element) -> ComputedStyle:
        """Return the computed style of `element`, computing those of its ancestors first where necessary."""
        uncomputed_elements = []
        node: Node | None = element
        while (style := self._styles.get(node)) is None and type(node) is Element:
            uncomputed_elements.append(node)
            node = node.parent

        style = style or ComputedStyle()
        for uncomputed_element in reversed(uncomputed_elements):
            style = self._compute_child_style(uncomputed_element, style)
        return style

    def _search_subtrees(self, pending_elements: list[Element]) -> None:
        """Record the hidden nodes of `pending_elements` and their descendants, down to where text is legible."""
        visited_elements = set()
        while pending_elements:
            element = pending_elements.pop()
            if element in visited_elements or element.tag in UNRENDERED_TAGS:
                continue
            visited_elements.add(element)

            style = self._get_style(element)
            if style.is_removed or _has_legible_descendants(style):
                continue
            for child in element:
                if type(child) is Element:
                    pending_elements.append(child)
                elif style.is_hidden and type(child) is Text:
                    self.hidden_texts.append(child)
