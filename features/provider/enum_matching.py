"""Matches the values of an enum field against the words that the user configured."""

import re
from collections.abc import Collection
from os.path import commonprefix
from typing import Any

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_NEGATIONS = frozenset(["not", "no", "non", "never", "un"])
# Words that preserve the meaning of the next word. Any other may negate it: NOT_SPAM, AWAITING_REPLY.
_NEUTRAL_WORDS = frozenset(["is", "was", "as", "to", "user", "marked", "flagged", "reported", "moved", "confirmed"])


def _split_words(identifier: str) -> list[str]:
    """Split the camel-case or snake-case `identifier` into lower-case words."""
    return [word.lower() for word in _WORD.findall(identifier)]


def match_enum_values(field_descriptor: Any, requested_values: Collection[str]) -> set[int]:
    """Return the numbers of the enum values of `field_descriptor` that match the lowercase `requested_values`.

    An enum value matches by its number, its name or a suffix of its name. A suffix matches only if each preceding word
    is in `_NEUTRAL_WORDS`, the field name, the enum name or the common prefix of the value names, and is not in
    `_NEGATIONS`. For example, `spam` matches FEEDBACK_SPAM in the field `feedback`, but not NOT_SPAM.
    """
    words_by_value = {value: _split_words(value.name) for value in field_descriptor.enum_type.values}

    # The common prefix of all names, or of all but the first, which is often a plain UNKNOWN.
    prefix_words = [
        word
        for word_lists in (list(words_by_value.values()), list(words_by_value.values())[1:])
        if len(word_lists) > 1
        for word in commonprefix(word_lists)
    ]
    neutral_words = {
        *_NEUTRAL_WORDS,
        *_split_words(field_descriptor.name),
        *_split_words(field_descriptor.enum_type.name),
        *prefix_words,
    } - _NEGATIONS

    def build_aliases(enum_value: Any) -> set[str]:
        """Return the strings that match `enum_value`: its number, its lowercase name and suffixes of that name.

        A suffix is included only if all the words before it are in `neutral_words`.
        """
        words = words_by_value[enum_value]
        suffixes = ("_".join(words[start:]) for start in range(len(words)) if neutral_words.issuperset(words[:start]))
        return {str(enum_value.number), enum_value.name.lower(), *suffixes}

    return {value.number for value in words_by_value if not build_aliases(value).isdisjoint(requested_values)}
