"""Matches the rules of a page's style sheets to its elements."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from turbohtml import Document, Element
from turbohtml.convert import css_specificity

from bulksift.features.core.caching import TextCache
from bulksift.features.mail import limits
from bulksift.features.mail.html.prefilter import may_hide_text
from bulksift.features.mail.html.sheets import Rule, media_query_results, parsed_sheets, truncate_sheets

_TRAVERSAL_COST = 10  # of a combinator or a pseudo-class, which visits an element's ancestors or siblings
_MAX_SELECTOR_COST = 1000  # a longer chain of combinators could overflow the stack
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.S)
_GROUP = re.compile(r"\[[^\]]*+\]?|\((?>(?:[^()]++|\([^()]*+\)?)*)\)?")  # an attribute test, or arguments
_SELECTOR = re.compile(rf"(?>(?:[^,(\[\\]++|\\.?|{_GROUP.pattern})+)", re.S)
_CLASS_NAME = re.compile(r"\.([a-z\d_-]++)(?![\x80-\U0010ffff])")
# Mail clients ignore a combinator inside a pseudo-class, and matching it takes more than linear time.
_NESTED_COMBINATOR = re.compile(r"[^\s,(]\s++[^\s,)]|[>+~]")
_POSITION_ARGUMENT = re.compile(r"\([\s\dn+-]*+\)")  # of `:nth-child`


class Selector(NamedTuple):
    text: str
    specificity: tuple[int, int, int]
    classes: frozenset[str]  # the selector matches only in a page that has all of these
    cost: int  # of a query, relative to that of a type selector


def _parse_selector(selector_text: str) -> Iterator[Selector]:
    """Yield the selector `selector_text`, or nothing if it is invalid or too costly to match."""
    text = selector_text.lower()
    cost = 1 + _TRAVERSAL_COST * sum(map(text.count, " \n\t\f>+~:"))
    arguments = "".join(group for group in _GROUP.findall(_POSITION_ARGUMENT.sub("", text)) if group[0] == "(")
    if (
        cost > _MAX_SELECTOR_COST
        or _NESTED_COMBINATOR.search(arguments)
        or (arguments and (":has" in text or "\\" in text))
    ):
        return

    try:
        (specificity,) = css_specificity(selector_text)
    except ValueError:  # such as `::before`, which selects no text of the message
        return

    classes = () if "\\" in text else _CLASS_NAME.findall(_GROUP.sub(" ", text))
    yield Selector(selector_text, specificity, frozenset(classes), cost)


def _parse_selector_list(selector_list: str) -> tuple[Selector, ...]:
    """Return the valid selectors in the comma-separated `selector_list`."""
    texts = _SELECTOR.findall(_COMMENT.sub("", selector_list))
    return tuple(selector for text in texts for selector in _parse_selector(text.strip()))


_selector_cache = TextCache(_parse_selector_list, max_bytes=16 * 2**20)


class Cascade:
    """The style sheets of `document`, which has `element_count` elements. It must not be modified while in use.

    Queries stop after `limits.MAX_SELECTOR_STEPS` steps in total.
    """

    def __init__(self, document: Document, element_count: int) -> None:
        self._document = document
        self._element_count = element_count
        self._remaining_steps = limits.MAX_SELECTOR_STEPS
        self._query_results: dict[str, list[Element]] = {}

        sheets = [
            sheet.text for sheet in document.iter_elements("style") if media_query_results[sheet.attr("media") or ""]
        ]
        self._rules = [rule for sheet in truncate_sheets(sheets) for rule in parsed_sheets[sheet]]

    @cached_property
    def _classes(self) -> set[str]:
        """The class names of the document's elements, in lower case."""
        return set(" ".join(self._document.xpath("//@class")).lower().split())  # type: ignore[arg-type]

    def _select_elements(self, selector: Selector) -> list[Element]:
        """Return the elements that match `selector`, or an empty list if `_remaining_steps` is exhausted."""
        if selector.text not in self._query_results:
            self._remaining_steps -= self._element_count * selector.cost // 10 + len(selector.text)
            self._query_results[selector.text] = (
                self._document.select(selector.text) if self._remaining_steps > 0 else []
            )
        return self._query_results[selector.text]

    def _match_rules(self, rules: list[Rule]) -> dict[Element, list[str]]:
        """Map each element that `rules` match to their declarations, in ascending order of precedence."""
        selectors = [
            (selector.specificity, selector, rule)
            for rule in rules
            for selector in _selector_cache[rule.selectors]
            if not selector.classes or selector.classes <= self._classes
        ]

        declarations_by_element: dict[Element, list[str]] = defaultdict(list)
        for _, selector, rule in sorted(selectors, key=itemgetter(0)):
            elements = self._select_elements(selector)
            self._remaining_steps -= len(elements) * (1 + len(rule.declarations) // 20)
            for element in elements if self._remaining_steps > 0 else ():
                declarations_by_element[element].append(rule.declarations)
        return declarations_by_element

    def select_hiding_candidates(self) -> list[Element]:
        """Return the elements that match a rule that may hide text."""
        return list(self._match_rules([rule for rule in self._rules if may_hide_text[rule.declarations]]))

    def match_declarations(self) -> dict[Element, list[str]]:
        """Map each element that any rule matches to the rules' declarations, in ascending order of precedence."""
        return self._match_rules(self._rules)
