"""Hash functions that are deterministic across processes, unlike the built-in `hash`."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import repeat
from zlib import crc32

import numpy as np

from bulksift.features.core.table import Array

TERM_BITS = 31  # so that a term is a valid column index in a SciPy matrix
# NumPy converts a scalar to an array at each use, which for one message takes as long as the operation.
_SHIFT_13 = np.array(13, np.uint32)
_SHIFT_16 = np.array(16, np.uint32)
_UNUSED_BITS = np.array(32 - TERM_BITS, np.uint32)
_FIRST_MULTIPLIER = np.array(0x85EBCA6B, np.uint32)
_SECOND_MULTIPLIER = np.array(0xC2B2AE35, np.uint32)


def encode_utf8(text: str) -> bytes:
    """Encode `text` as UTF-8, restoring the undecodable bytes that its lone surrogates represent."""
    return text.encode("utf-8", "surrogateescape")


def encode_utf8_all(texts: Iterable[str]) -> list[bytes]:
    """Encode each of `texts` as `encode_utf8` does."""
    return list(map(str.encode, texts, repeat("utf-8"), repeat("surrogateescape")))


def decode_utf8_lossy(encoded_text: bytes) -> str:
    """Decode `encoded_text` as UTF-8, replacing invalid bytes with U+FFFD."""
    return encoded_text.decode("utf-8", "replace")


def hash_term(text: str) -> int:
    """Return the 31-bit hash of `text`."""
    return crc32(text.encode("utf-8", "surrogateescape")) >> 1


def hash_keys(texts: Iterable[str]) -> Array:
    """Return a 64-bit hash of each of `texts`, or 0 for an empty string."""
    encoded_texts = encode_utf8_all(texts)
    digests = {data: blake2b(data, digest_size=8).digest() for data in set(encoded_texts)}
    digests[b""] = bytes(8)
    return np.frombuffer(b"".join(map(digests.__getitem__, encoded_texts)), "<u8")


def mix64(values: Array) -> Array:
    """Return the SplitMix64 finalizer hash of each of the uint64 `values`.

    The finalizer is a bijection in which each output bit depends on all input bits.
    """
    mixed = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def mix32(values: Array) -> Array:
    """Return the MurmurHash3 finalizer hash of each of the uint32 `values`, truncated to `TERM_BITS` bits."""
    mixed = (values ^ (values >> _SHIFT_16)) * _FIRST_MULTIPLIER
    mixed ^= mixed >> _SHIFT_13
    mixed *= _SECOND_MULTIPLIER
    return (mixed ^ (mixed >> _SHIFT_16)) >> _UNUSED_BITS


class TermIndex:
    """A lookup index over sorted terms.

    Terms are uniformly distributed, so their high bits select a bucket. That is several times faster than binary
    search.
    """

    def __init__(self, terms: Array) -> None:
        """Build the bucket offsets for the ascending array `terms`."""
        bucket_bits = min(len(terms).bit_length() + 2, 24)
        self._shift = np.uint32(TERM_BITS - bucket_bits)
        bucket_sizes = np.bincount(terms.astype(np.uint32) >> self._shift, minlength=1 << bucket_bits)
        self._starts = (np.cumsum(bucket_sizes) - bucket_sizes).astype(np.int32)
        self._terms = np.append(terms, np.uint32(2**32 - 1)).astype(np.uint32)

    def find_positions(self, query_terms: Array) -> Array:
        """Return the index of each of `query_terms`, or the number of indexed terms for one that is absent."""
        indices = self._starts.take(query_terms >> self._shift)
        probed_terms = self._terms.take(indices)

        pending_rows = (probed_terms < query_terms).nonzero()[0]
        while len(pending_rows):
            indices[pending_rows] += 1
            probed_terms[pending_rows] = next_terms = self._terms.take(indices[pending_rows])
            pending_rows = pending_rows[next_terms < query_terms[pending_rows]]

        return np.where(probed_terms == query_terms, indices, len(self._terms) - 1)


def assign_shards(keys: Array, shard_count: int) -> Array:
    """Return the shard index of each of the 64-bit `keys`, dividing the key space into `shard_count` equal ranges."""
    return ((keys >> np.uint64(32)) * np.uint64(shard_count) >> np.uint64(32)).astype(np.int64)
