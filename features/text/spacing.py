"""A passage's letters without its spaces, which copies share even if their words are split at random."""

from typing import NamedTuple

import numpy as np

from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array, compute_offsets, concatenate_ranges
from bulksift.features.text.terms import Words

_MIN_LETTERS = 48
_PASSAGE_LETTERS = 96
_START_POSITIONS = 128  # the passage starts at one of a text's first letters
_LETTER_MULTIPLIERS = mix64(np.arange(1, _PASSAGE_LETTERS + 1, dtype=np.uint64)) | np.uint64(1)
_GRAM_MULTIPLIER = np.uint32(0x9E3779B1)


class Passages(NamedTuple):
    """One passage of each text."""

    letters_hash: Array  # 0 if the text is too short
    spacing_hash: Array  # of the offsets at which its words start


def hash_passages(words: Words, group_size: int) -> Passages:
    """Return a passage of the first text in each group of `group_size` consecutive texts of `words`.

    It starts at the four letters of lowest hash, so a greeting of another length does not move it.
    """
    first_words = words.hashes.offsets[:-1:group_size]
    word_offsets = np.append(words.starts, len(words.folded_codes))
    text_starts = word_offsets[first_words]
    text_ends = word_offsets[words.hashes.offsets[1::group_size]]

    # Twice as many characters as letters are enough for a text in which every letter is a word.
    letter_count = _START_POSITIONS + _PASSAGE_LETTERS
    lengths = np.minimum(text_ends - text_starts, 2 * letter_count)
    offsets = compute_offsets(lengths)
    characters = words.folded_codes.take(concatenate_ranges(text_starts, lengths))
    letter_indices = np.append(np.flatnonzero(characters), np.zeros(letter_count, np.intp))
    bounds = letter_indices[:-letter_count].searchsorted(offsets)
    counts = np.diff(bounds)

    rows = np.flatnonzero(counts >= _MIN_LETTERS)
    passages = Passages(np.zeros(len(counts), np.uint64), np.zeros(len(counts), np.uint64))
    if not len(rows):
        return passages

    letters = characters.take(letter_indices)
    heads = letters.take(bounds[rows, None] + np.arange(_START_POSITIONS + 3))
    pairs = (heads[:, :-1] * _GRAM_MULTIPLIER + heads[:, 1:]) * _GRAM_MULTIPLIER
    grams = (pairs[:, :-2] * _GRAM_MULTIPLIER + pairs[:, 2:]) * _GRAM_MULTIPLIER
    grams[np.arange(_START_POSITIONS) > np.maximum(counts[rows, None] - _PASSAGE_LETTERS, 0)] = np.iinfo(np.uint32).max

    positions = (bounds[rows] + grams.argmin(axis=1))[:, None] + np.arange(_PASSAGE_LETTERS)
    is_inside = positions < bounds[rows + 1, None]
    starts_word = (np.diff(letter_indices.take(positions)) > 1) & is_inside[:, 1:]
    passages.letters_hash[rows] = mix64((letters.take(positions) * is_inside) @ _LETTER_MULTIPLIERS)
    passages.spacing_hash[rows] = mix64(starts_word @ _LETTER_MULTIPLIERS[1:])
    return passages
