"""Redaction of a campaign's text to the words that most recipients received, with placeholders for the rest.

The variable parts are the private ones: a name, an address, a reset link, a sign-in code.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

PLACEHOLDER = "[…]"

# Scripts without spaces, and bytes that did not decode, have a word for each character.
_UNSPACED_CHARS = "\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\ufffd"
_WORD_PATTERN = re.compile(rf" ?(?:[{_UNSPACED_CHARS}]|[^ {_UNSPACED_CHARS}]+)")
_UNSPACED_CHAR_PATTERN = re.compile(f"[{_UNSPACED_CHARS}]")


def _split_words(text: str) -> list[str]:
    """Split `text` into words, each with its preceding space if it has one."""
    tokens = text.split()
    if text.isascii() or not _UNSPACED_CHAR_PATTERN.search(text):
        return [f" {word}" for word in tokens]
    return _WORD_PATTERN.findall(" " + " ".join(tokens))


def _is_ambiguous_word(word: str) -> bool:
    """Return whether `word` consists of decimal digits or is a single character.

    Such a word is left unredacted only if most recipients also received it next to the same adjacent word. Otherwise
    each digit of a one-time password would match a digit in other recipients' passwords.
    """
    word = word.lstrip()
    return len(word) == 1 or word.isdecimal()


class Redactor:
    """Redacts the words that at most half of a campaign's sampled recipients received."""

    def __init__(self, texts: Iterable[str], recipients: Iterable[Hashable]) -> None:
        """Compute the words that more than half of the recipients received; `recipients[i]` received `texts[i]`.

        Each distinct recipient is counted once. If there is only one, each of `texts` is counted as a separate
        recipient.
        """
        texts = list(texts)
        recipients = list(recipients)
        has_single_recipient = len(set(recipients)) == 1

        self._text_counts = Counter(texts)
        self._words_by_text = {text: _split_words(text) for text in self._text_counts}
        self._texts_by_recipient: dict[Hashable, set[str]] = defaultdict(set)
        for recipient, text in zip(range(len(texts)) if has_single_recipient else recipients, texts, strict=True):
            self._texts_by_recipient[recipient].add(text)

        self._shared_words = self._find_majority_items(self._words_by_text)
        if has_single_recipient:  # the address is private even though every message contains it
            self._shared_words = {word for word in self._shared_words if "@" not in word}

        self._ambiguous_words = set(filter(_is_ambiguous_word, self._shared_words))
        pairs = (
            {text: list(pairwise(["", *words, ""])) for text, words in self._words_by_text.items()}
            if self._ambiguous_words
            else {}
        )
        self._shared_pairs = self._find_majority_items(pairs) if pairs else set()

    def _find_majority_items(self, items_by_text: Mapping[str, Sequence[Any]]) -> set[Any]:
        """Return the items in `items_by_text` that more than half of the recipients received."""
        if len(items_by_text) == 1:
            return set(*items_by_text.values())
        items_by_recipient = (
            set().union(*map(items_by_text.__getitem__, texts)) for texts in self._texts_by_recipient.values()
        )
        return {
            item
            for item, recipient_count in Counter(chain.from_iterable(items_by_recipient)).items()
            if 2 * recipient_count > len(self._texts_by_recipient)
        }

    def redact_text(self, text: str) -> str:
        """Return `text` on one line, with `PLACEHOLDER` for each sequence of words not in `_shared_words`.

        A word in `_ambiguous_words` is also redacted, unless it forms one of `_shared_pairs` with an adjacent word.
        """
        words = ["", *(self._words_by_text.get(text) or _split_words(text)), ""]
        visible_parts = []
        in_redacted_span = False

        for index, word in enumerate(words[1:-1], 1):
            if word in self._shared_words and (
                word not in self._ambiguous_words
                or not self._shared_pairs.isdisjoint(pairwise(words[index - 1 : index + 2]))
            ):
                visible_parts.append(word)
                in_redacted_span = False
            elif not in_redacted_span:
                visible_parts.append(" " + PLACEHOLDER if word.startswith(" ") else PLACEHOLDER)
                in_redacted_span = True
        return "".join(visible_parts).strip()

    def get_representative_text(self) -> str:
        """Redact and return the text that has the most words received by a majority of the recipients."""

        def compute_sort_key(text: str) -> tuple[int, int]:
            """Return the sort key of `text`: its count of words in `_shared_words`, then its number of occurrences."""
            return sum(map(self._shared_words.__contains__, self._words_by_text[text])), self._text_counts[text]

        return self.redact_text(max(self._words_by_text, key=compute_sort_key))
