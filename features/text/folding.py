"""Fold each character to a canonical homoglyph, so that obfuscated copies yield the same words."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from bulksift.features.core.table import Array

SEPARATOR = 0
INVISIBLE = 1  # zero-width characters, soft hyphens, accents
# Flags above the 21 bits of a code point.
UNSPACED = 1 << 22  # of a script without spaces: the character is a word
SMALL_ALPHABET = 1 << 23  # and the script's alphabet is so small that a term needs two characters
DIGIT = 1 << 24

_CONTEXT_DEPENDENT = 1 << 25  # folds differently inside a Latin word

# Greek, Cyrillic and Armenian letters that are folded in any word, so that a word of only homoglyphs still matches.
# Stored models contain those languages' words in this folding, so it must not change.
_HOMOGLYPHS = dict(
    zip(
        "аАвВсСԁеЕнНһіІјЈкКмМоОрРԛѕЅтТуУхХԝүѵӏьαΑϲϹεΕηιΙϳκΚνοΟρΡτΤυχΧωγоօոսıɡɑ",
        "aabbccdeehhhiijjkkmmooppqssttyyxxwyvlbaacceeniijkkvooppttuxxwyoonuiga",
        strict=True,
    )
)
_STYLED_EXTRAS = {"ғ": "f", "ǫ": "q"}  # substitutes for small capitals that Unicode used to lack
# Small capitals, and squared, circled or hooked letters, can only be identified by their Unicode names.
_STYLED_NAME = re.compile(r"(?:LATIN (?:SMALL |CAPITAL )*LETTER(?: SMALL CAPITAL)?|SYMBOL LETTER) ([A-Z])(?: WITH|$)")
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0"
_CJK_RANGES = ((0x3040, 0x30FF), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF))
_SMALL_ALPHABET_RANGES = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF))  # Thai, Lao, Burmese, Khmer
_ALPHABETS = (0x0370, 0x139F)  # from Greek to Ethiopic
_COMMON_RANGES = ((0, 0x024F), _ALPHABETS, (0x1780, 0x17FF), (0x3040, 0x9FFF), (0xAC00, 0xD7A3))
_SIGMA, _FINAL_SIGMA = ord("σ"), ord("ς")


def _is_in_ranges(code_point: int, ranges: Iterable[tuple[int, int]]) -> bool:
    """Return whether `code_point` is in any of the inclusive `ranges`."""
    return any(low <= code_point <= high for low, high in ranges)


def _find_ascii_homoglyph(char: str) -> str | None:
    """Return the lowercase ASCII letter that `char` is confusable with, or None."""
    if char in _STYLED_EXTRAS:
        return _STYLED_EXTRAS[char]
    if char.isascii() or char in "ªº":
        return None
    if char > "\u017f" and (styled_match := _STYLED_NAME.search(unicodedata.name(char, ""))):
        return styled_match[1].lower()

    from confusable_homoglyphs.confusables import confusables_data  # lazy import: 1 MB, often unused

    confusables = [
        entry["c"] for entry in confusables_data.get(char) or confusables_data.get(f"\u200e{char}\u200e", ())
    ]
    homoglyph = next((text for text in confusables if len(text) == 1 and text.isascii() and text.isalpha()), None)
    # Unicode lists the homoglyphs of "I" under "l".
    return "i" if homoglyph == "l" and unicodedata.category(char) in ("Lu", "Lo") else homoglyph and homoglyph.lower()


def _fold_letter(char: str) -> str:
    """Return the folded form of the letter `char` within a word of the same script."""
    if char in _HOMOGLYPHS:
        return _HOMOGLYPHS[char]
    lowercase = char.lower()[0]
    if _is_in_ranges(ord(char), _COMMON_RANGES):
        return _HOMOGLYPHS.get(lowercase, lowercase)
    return _find_ascii_homoglyph(char) or lowercase


def _fold_code_point(code_point: int) -> int:
    """Return the context-independent folded `code_point` with its flag bits, or `SEPARATOR` or `INVISIBLE`."""
    char = chr(code_point)
    if 0xDC80 <= code_point <= 0xDCFF:  # a byte that did not decode
        return code_point | UNSPACED | SMALL_ALPHABET

    category = unicodedata.category(char)
    if category in ("Cf", "Mn", "Me") or char in _BLANK_LETTERS:
        return INVISIBLE
    if category == "So" and (styled_match := _STYLED_NAME.search(unicodedata.name(char, ""))):
        return ord(styled_match[1].lower())

    if (
        category[0] in "LN" and not 0xAC00 <= code_point <= 0xD7A3
    ):  # a Hangul syllable would lose all but its first letter
        char = unicodedata.normalize("NFKD", char)[0]
    if char.isdigit():
        return ord("0") | DIGIT
    if not (char.isalpha() or category == "Mc"):
        return SEPARATOR

    code_point = ord(_fold_letter(char))
    if _is_in_ranges(code_point, _CJK_RANGES):
        return code_point | UNSPACED
    return code_point | UNSPACED | SMALL_ALPHABET if _is_in_ranges(code_point, _SMALL_ALPHABET_RANGES) else code_point


# Filled lazily, because folding all of Unicode takes a second. Entries are offset by 1, and 0 means not computed.
_FOLD_TABLE = np.zeros(0x110000, np.uint32)
_LATIN_FOLD_TABLE = np.zeros(0x110000, np.uint8)


def _cache_code_point(code_point: int) -> None:
    """Compute and store the entries of `_FOLD_TABLE` and `_LATIN_FOLD_TABLE` for `code_point`."""
    folded = _fold_code_point(code_point)
    char = chr(code_point)
    is_plain = folded == INVISIBLE or unicodedata.category(char)[0] in "PZC" or unicodedata.normalize("NFD", char) < "{"
    homoglyph = None if is_plain or code_point in range(0x80, 0x100) else _find_ascii_homoglyph(char)

    if homoglyph and folded != ord(homoglyph):
        _LATIN_FOLD_TABLE[code_point] = ord(homoglyph)
    _FOLD_TABLE[code_point] = 1 + (
        folded | _CONTEXT_DEPENDENT if _LATIN_FOLD_TABLE[code_point] or folded == _SIGMA else folded
    )


def _resolve_contextual_characters(folded_codes: Array, code_points: Array) -> None:
    """Resolve the `_CONTEXT_DEPENDENT` entries of `folded_codes` in place, using the original `code_points`.

    For example, `г` becomes `r` in "woгd", but is unchanged in a Russian word.
    """
    indices = np.flatnonzero(folded_codes >= _CONTEXT_DEPENDENT)
    word_indices = np.cumsum(folded_codes == SEPARATOR)
    is_latin = (folded_codes - np.uint32(ord("a")) < 26) & (
        (code_points < _ALPHABETS[0]) | (code_points > _ALPHABETS[1])
    )
    homoglyphs = _LATIN_FOLD_TABLE[code_points[indices]]
    is_in_latin_word = (np.bincount(word_indices, is_latin)[word_indices[indices]] > 0) & (homoglyphs > 0)

    native_codes = folded_codes[indices] - np.uint32(_CONTEXT_DEPENDENT)
    native_codes[(native_codes == _SIGMA) & (folded_codes[indices + 1] == SEPARATOR)] = (
        _FINAL_SIGMA  # a capital has no final form
    )
    folded_codes[indices] = np.where(is_in_latin_word, homoglyphs, native_codes)


def fold_characters(code_points: Array) -> Array:
    """Return the folded character, with its flags, for each of `code_points`, which must end with a space."""
    folded = _FOLD_TABLE.take(code_points, mode="wrap")  # "wrap" skips the bounds check
    if np.count_nonzero(folded) < len(folded):
        for code_point in set(code_points[folded == 0].tolist()):
            _cache_code_point(code_point)
        folded = _FOLD_TABLE.take(code_points)

    folded -= np.uint32(1)
    if folded.max() >= _CONTEXT_DEPENDENT:
        _resolve_contextual_characters(folded, code_points)
    return folded
