"""Vectorized hashing of words and word pairs for a batch of texts, with no per-word Python code."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from bulksift.features.core.groups import find_group_bounds, mark_group_starts, search_sorted
from bulksift.features.core.hashing import TERM_BITS, mix32
from bulksift.features.core.packing import Packing
from bulksift.features.core.table import Array, Ragged, compute_offsets, concatenate_ranges
from bulksift.features.text import folding

_HASH_BASE = 0x9E3779B1
_PAIR_MULTIPLIER = np.uint32(0x01000193)
_NUMBER_HASH = np.uint32(0x5BD1E995)  # replaces every word that contains a digit: amounts, dates, tracking codes
NUMBER_TERM = mix32(np.array([_NUMBER_HASH]))[0]
_POSITION_BITS = 16  # enough for the words of `limits.MAX_AUTHORED_CHARS`
_ROW_TERM_POSITION = Packing(16, TERM_BITS, _POSITION_BITS)
ROW_AND_TERM = Packing(32, TERM_BITS)


class Words(NamedTuple):
    hashes: Ragged  # in text order
    flags: Array  # the `folding` flags of each word
    starts: Array  # start and end offsets of each word in the visible characters of all texts
    ends: Array
    code_points: Array  # code points of those characters
    folded_codes: Array  # the same after folding

    def take_first_texts(self, group_size: int) -> Prose:
        """Return the word hashes and word count of the first text in each group of `group_size` consecutive texts."""
        rows = np.arange(0, len(self.hashes), group_size)
        hashes = self.hashes[rows]
        is_unspaced = self.flags & np.uint32(folding.UNSPACED) > 0
        if not is_unspaced.any():
            return Prose(hashes, hashes.lengths)

        unspaced_counts = self.hashes.with_values(is_unspaced.astype(np.int32)).reduce_rows(np.add)[rows]
        return Prose(hashes, hashes.lengths - unspaced_counts // 2)


class Prose(NamedTuple):
    hashes: Ragged  # of each text's words
    lengths: Array  # in words, where a character of a script without spaces is half a word


class TermBag(NamedTuple):
    terms: Ragged  # distinct and ascending in each row
    counts: Array  # of each term in its text
    positions: Array  # of its first occurrence, from 0 (start of the text) to 255 (end)


@cache
def _compute_base_powers(log2_count: int) -> tuple[Array, Array]:
    """Return the first `2**log2_count` powers of `_HASH_BASE` and of its inverse, modulo 2**32."""
    bases, inverses = (np.full(1 << log2_count, base, np.uint32) for base in (_HASH_BASE, pow(_HASH_BASE, -1, 2**32)))
    return np.cumprod(bases, dtype=np.uint32), np.cumprod(inverses, dtype=np.uint32)


def _clear_undecoded_accent_flags(folded_codes: Array) -> None:
    """Clear, in place, the flag bits of each undecoded byte in `folded_codes` that is adjacent to an ASCII character.

    Such a byte is assumed to be an accented Latin letter.
    """
    undecoded = np.flatnonzero((folded_codes & np.uint32(0x1FFF80)) == 0xDC80)
    accents = undecoded[np.minimum(folded_codes[undecoded - 1], folded_codes[undecoded + 1]) < 128]
    folded_codes[accents] &= np.uint32(0xFFFF)


def _find_word_bounds(folded_codes: Array, has_unspaced: bool) -> tuple[Array, Array]:
    """Return two index arrays into `folded_codes`: the character before each word, and each word's last character.

    If `has_unspaced` is true, each character with the flag `folding.UNSPACED` is a separate word.
    """
    is_letter = folded_codes != folding.SEPARATOR
    is_joined = is_letter[:-1] & is_letter[1:]  # whether a character and the next belong to one word
    if has_unspaced:
        _clear_undecoded_accent_flags(folded_codes)
        is_unspaced = (folded_codes & np.uint32(folding.UNSPACED)) != 0
        is_joined &= ~(is_unspaced[:-1] | is_unspaced[1:])
    return (is_letter[1:] > is_joined).nonzero()[0], (is_letter[:-1] > is_joined).nonzero()[0]


def _find_letter_spacing(folded_codes: Array, before_indices: Array, last_indices: Array, text_offsets: Array) -> Array:
    """Return the indices in `folded_codes` of the separators in runs of three or more single letters ("s a l e").

    `before_indices` and `last_indices` are the result of `_find_word_bounds`. A run never crosses a text boundary in
    `text_offsets`.
    """
    single_letters = last_indices[last_indices - before_indices == 1]
    is_adjacent = single_letters[1:] - single_letters[:-1] == 2
    middle_letters = single_letters[1:-1][is_adjacent[1:] & is_adjacent[:-1]]
    if not len(middle_letters):
        return middle_letters

    middle_letters = middle_letters[
        (folded_codes[middle_letters - 2] | folded_codes[middle_letters] | folded_codes[middle_letters + 2])
        < folding.UNSPACED
    ]  # also excludes digits
    middle_letters = middle_letters[
        ~search_sorted(text_offsets, middle_letters - 1)[0] & ~search_sorted(text_offsets, middle_letters + 1)[0]
    ]
    return np.union1d(middle_letters - 1, middle_letters + 1)


def split_words(texts: Sequence[str], is_prose: bool = True) -> Words:
    """Split `texts` into hashed words. If `is_prose` is true, letter-spaced words such as "s a l e" are joined.

    A word's hash is a polynomial in its folded characters, so the batch needs one product and one prefix sum.
    """
    text = f" {' '.join(texts)} "
    code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    text_offsets = compute_offsets(np.array([len(input_text) + 1 for input_text in texts], np.int64))
    folded = folding.fold_characters(code_points)
    has_unspaced = not text.isascii() and code_points.max() >= 0x0E00

    def delete_characters(indices: Array) -> None:
        """Delete the characters at the sorted `indices`, and adjust `text_offsets`."""
        nonlocal folded, code_points, text_offsets
        folded = np.delete(folded, indices)
        code_points = np.delete(code_points, indices)
        text_offsets = text_offsets - indices.searchsorted(text_offsets)

    if not text.isascii() and len(invisible_indices := (folded == folding.INVISIBLE).nonzero()[0]):
        delete_characters(invisible_indices)

    before_indices, last_indices = _find_word_bounds(folded, has_unspaced)
    if is_prose and len(separator_indices := _find_letter_spacing(folded, before_indices, last_indices, text_offsets)):
        merged_before = np.delete(before_indices, before_indices.searchsorted(separator_indices))
        merged_last = np.delete(last_indices, last_indices.searchsorted(separator_indices - 1))
        before_indices = merged_before - separator_indices.searchsorted(merged_before)
        last_indices = merged_last - separator_indices.searchsorted(merged_last)
        delete_characters(separator_indices)
    starts = before_indices + 1

    powers, inverse_powers = _compute_base_powers(max(len(folded).bit_length(), 14))
    prefix_sums = np.add.accumulate(folded * powers[: len(folded)], dtype=np.uint32)
    hashes = (prefix_sums.take(last_indices) - prefix_sums.take(before_indices)) * inverse_powers.take(starts)
    flags = folded.take(starts)

    is_digit = folded >= folding.DIGIT
    number_indices = last_indices.searchsorted((is_digit[1:] > is_digit[:-1]).nonzero()[0], "right")
    hashes[number_indices] = _NUMBER_HASH
    flags[number_indices] |= folding.DIGIT

    small_alphabet_indices = (flags[:-1] & folding.SMALL_ALPHABET).nonzero()[0]
    offsets = starts.searchsorted(text_offsets)
    if len(small_alphabet_indices):
        small_alphabet_indices = small_alphabet_indices[~np.isin(small_alphabet_indices + 1, offsets)]
        hashes[small_alphabet_indices] = (
            hashes[small_alphabet_indices] * _PAIR_MULTIPLIER + hashes[small_alphabet_indices + 1]
        )
    return Words(Ragged(mix32(hashes), offsets), flags, starts, last_indices + 1, code_points, folded)


def hash_pairs(word_hashes: Ragged) -> Ragged:
    """Return the hash of each pair of consecutive values (bigram) in each row of `word_hashes`."""
    lengths = word_hashes.lengths
    has_successor = np.ones(len(word_hashes.values), bool)
    has_successor[word_hashes.offsets[1:][lengths > 0] - 1] = False
    pair_hashes = word_hashes.values[:-1] * _PAIR_MULTIPLIER + word_hashes.values[1:]
    return Ragged(mix32(pair_hashes[has_successor[:-1]]), compute_offsets(np.maximum(lengths - 1, 0)))


def _compute_row_truncation(offsets: Array, max_length: int) -> tuple[Array | slice, Array]:
    """Return an indexer that selects the first `max_length` values of each row, and the truncated rows' offsets.

    `offsets` are the row offsets of a `Ragged`.
    """
    sizes = offsets[1:] - offsets[:-1]
    if offsets[-1] <= max_length or sizes.max() <= max_length:
        return slice(None), offsets

    sizes = np.minimum(sizes, max_length)
    return concatenate_ranges(offsets[:-1], sizes), compute_offsets(sizes)


def build_term_sets(term_sequences: Ragged, max_terms: int) -> Ragged:
    """Return the distinct terms of each row of `term_sequences`, in ascending order.

    Only the `max_terms` lowest terms of a row are retained, so that similar long texts retain the same terms.
    """
    keys = ROW_AND_TERM.pack_fields(term_sequences.row_indices, term_sequences.values)
    keys.sort()
    distinct = term_sequences.with_values(keys).filter_values(mark_group_starts(keys))
    retained, offsets = _compute_row_truncation(distinct.offsets, max_terms)
    return Ragged(ROW_AND_TERM.get_field(distinct.values[retained], 1).astype(np.uint32), offsets)


def build_term_bag(term_sequences: Ragged, max_terms: int) -> TermBag:
    """Return the `max_terms` lowest distinct terms of each row of `term_sequences`, with their counts and positions.

    `term_sequences` may have at most 2**16 rows, each of at most 2**16 terms.
    """
    lengths = term_sequences.lengths
    row_indices = term_sequences.row_indices
    keys = _ROW_TERM_POSITION.pack_fields(
        row_indices, term_sequences.values, np.arange(len(row_indices)) - term_sequences.offsets[row_indices]
    )
    keys.sort()

    starts, counts = find_group_bounds(_ROW_TERM_POSITION.get_leading_fields(keys, 2))
    retained, offsets = _compute_row_truncation(starts.searchsorted(term_sequences.offsets), max_terms)
    keys = keys[starts[retained]]

    terms = Ragged(_ROW_TERM_POSITION.get_field(keys, 1).astype(np.uint32), offsets)
    positions = _ROW_TERM_POSITION.get_field(keys, 2) * np.repeat(256 / np.maximum(lengths, 1), terms.lengths)
    return TermBag(terms, np.minimum(counts[retained], 255).astype(np.uint8), positions.astype(np.uint8))
