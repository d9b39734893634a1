"""The names of all signals, and functions that compute their values."""

from collections.abc import Sequence
from functools import partial
from itertools import starmap
from struct import Struct
from typing import Any

import numpy as np

from bulksift.features.core.caching import BoundedCache
from bulksift.features.core.hashing import hash_term
from bulksift.features.core.table import Array
from bulksift.features.mail.message import Message
from bulksift.features.signals import conventions, links, program, recipients, sender, structure, subject, wording
from bulksift.features.text.terms import Words

_GROUPS = [module.group for module in (wording, conventions, structure, links, subject, sender, recipients, program)]
_NUMBERS = {name: formula for group in _GROUPS for name, formula in group.numbers.items()}
_WORD_SHARES = {name: formula for group in _GROUPS for name, formula in group.word_shares.items()}
_FIELDS = {name: formula for group in _GROUPS for name, formula in group.fields.items()}
_FIELD_CACHE_BYTES = 2 * 2**20

# Column names of `Signals.signals` and `Signals.fields`. "words" is the denominator of the word shares.
SIGNALS = (*_NUMBERS, "words", *_WORD_SHARES)
FIELDS = tuple(_FIELDS)


DESCRIPTIONS = {name: description for group in _GROUPS for name, description in group.descriptions.items()}
DESCRIPTIONS["words"] = "Words of own text"


def _compute_field_term(field_name: str, field_value: Any) -> int:
    """Return the term hash of the string `field_name=field_value`."""
    return hash_term(f"{field_name}={field_value if isinstance(field_value, str) else ascii(field_value)}")


# Most fields have few distinct values, so they usually cost one cache lookup.
_FIELD_TERMS = [
    (BoundedCache(partial(_compute_field_term, name), _FIELD_CACHE_BYTES), formula) for name, formula in _FIELDS.items()
]


def compute_numeric_signals(message: Message) -> list[int]:
    """Return the value of each numeric signal for `message`, in the order of `SIGNALS`.

    The word count and the word percentages are excluded; `compute_word_signals` returns those.
    """
    return [formula(message) for formula in _NUMBERS.values()]


def compute_field_terms(message: Message) -> list[int]:
    """Return the term hash of each of `FIELDS` for `message`, followed by the terms of `message.record`, if any."""
    terms = [term_cache[formula(message)] for term_cache, formula in _FIELD_TERMS]
    return terms + message.record.terms if message.record else terms


def compute_word_signals(words: Words) -> Array:
    """Return the word count and each `_WORD_SHARES` percentage for each text in `words`, one row per text."""
    flags = np.zeros((len(_WORD_SHARES), len(words.starts) + 1), np.int32)
    for row, formula in enumerate(_WORD_SHARES.values()):
        flags[row, 1:] = formula(words)

    sums = np.add.accumulate(flags, axis=1, out=flags).take(words.hashes.offsets, axis=1)
    lengths = words.hashes.lengths
    return np.concatenate([lengths[None], 100 * (sums[:, 1:] - sums[:, :-1]) // np.maximum(lengths, 1)]).T


def build_uint32_matrix(rows: Sequence[Sequence[int]]) -> Array:
    """Convert the equal-length `rows` to a uint32 matrix. `struct` packing is faster than NumPy's conversion."""
    packed = b"".join(starmap(Struct(f"{len(rows[0])}I").pack, rows))
    return np.frombuffer(packed, np.uint32).reshape(len(rows), -1)
