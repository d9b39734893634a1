"""Compares two renderings of a message's body."""

import re

_WORD = re.compile(r"\w++")
_MAX_MISSING_WORD_FRACTION = 0.1  # converters differ in list markers, hyphenation and link text
_MAX_MISSING_WORDS = 7  # so that a long duplicate cannot hide a short advert


def is_text_contained_in(text: str, containing_text: str) -> bool:
    """Return whether `containing_text` contains the distinct words of `text`, ignoring case.

    Missing words are tolerated up to both `_MAX_MISSING_WORDS` and `_MAX_MISSING_WORD_FRACTION` of the words of `text`.
    """
    words = set(_WORD.findall(text.lower()))
    missing_words = words.difference(_WORD.findall(containing_text.lower()))
    return len(missing_words) <= min(_MAX_MISSING_WORD_FRACTION * len(words), _MAX_MISSING_WORDS)
