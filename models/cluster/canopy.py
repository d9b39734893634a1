"""Overlapping canopies, and the candidate pairs of points whose exact distance is computed.

A canopy is the set of points that share one key. A key is two weighted min-hashes, so near points share some keys and
distant points almost none (McCallum, Nigam and Ungar's canopies, with hashing as the cheap distance). A point is
compared only with each canopy's pivots, its members with the lowest ids. A small canopy is thus compared exhaustively,
and a campaign of any size has a constant cost per member.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import find_equal_ranges, find_group_bounds, mark_group_starts, rank_within_group
from bulksift.features.core.hashing import TERM_BITS, mix64
from bulksift.features.core.packing import Packing
from bulksift.features.core.table import Array, Ragged, Table, compute_offsets, concatenate_ranges
from bulksift.features.tables import Vectors
from bulksift.models.tables import CanopyPoints, PivotCandidates, Pivots

_DRAW_BITS = 12  # 4,096 draws fit the processor's cache
_LOG_SCALE = 2**20  # fixed-point scale of logarithms
_ROW_BATCH_SIZE = 256
_ROW_PIVOT_RANK = Packing(23, 32, 8)
_ROW_RANK_PIVOT = Packing(23, 8, 32)
_MAX_PIVOT_NUMBER = 2**32 - 1
_SCORE_AND_TERM = Packing(32, TERM_BITS)


class SearchBudget(NamedTuple):
    pivots: int  # per canopy
    pivots_if_large: int  # per canopy with over `thresholds.Canopy.LARGE` members
    comparisons: int  # per point
    narrow_keys: int  # additional keys, each of four min-hashes


def choose_search_budget(min_points: int, message_count: int) -> SearchBudget:
    """Return the search budget for a run of `message_count` messages, with at least `min_points` pivots per canopy.

    A run of at most `Canopy.SMALL_RUN` messages gets more pivots, so that medium-sized canopies are compared
    exhaustively. This finds clusters that are connected by only one pair of points.
    """
    limits = thresholds.Canopy
    min_pivots = max(limits.PIVOTS, min_points)
    if message_count <= limits.SMALL_RUN:
        return SearchBudget(
            max(limits.SMALL_RUN_PIVOTS, min_pivots), min_pivots, limits.SMALL_RUN_COMPARISONS * min_pivots, 0
        )
    return SearchBudget(min_pivots, min_pivots, limits.COMPARISONS * min_pivots, limits.NARROW_KEYS)


@cache
def _build_log_exponentials(hash_count: int) -> Array:
    """Return fixed random samples of log Exp(1) for `hash_count` hash functions, shifted above the term bits.

    Hash function `k` reads the samples from offset `k`.
    """
    uniform = (mix64(np.arange(1, 2**_DRAW_BITS + hash_count + 1, dtype=np.uint64)) >> np.uint64(12)) / 2**52
    return (np.log(-np.log(uniform)) * _LOG_SCALE).astype(np.int64) << TERM_BITS


def _compute_sample_indices(terms: Array) -> Array:
    """Return the index into the `_build_log_exponentials` samples for each of `terms`, by Fibonacci hashing."""
    return ((terms * np.uint32(0x9E3779B1)) >> np.uint32(32 - _DRAW_BITS)).astype(np.intp)


def _compute_min_hashes(terms: Ragged, weights: Ragged, hash_count: int) -> Array:
    """Return `hash_count` weighted min-hashes for each row of `terms` and `weights`. No row may be empty.

    A min-hash is the term with the minimum `Exp(hash(term)) / weight²`.
    """
    draws = _build_log_exponentials(hash_count)
    weight_penalties = (-2 * _LOG_SCALE * np.log(np.maximum(np.abs(weights.values), 1e-9), dtype=np.float64)).astype(
        np.int64
    )

    # A score may be negative. It is summed while packed with its term, so that one `minimum` finds both.
    base_scores = (weight_penalties << TERM_BITS) + terms.values
    draw_indices = _compute_sample_indices(terms.values)

    minima = np.empty((hash_count, len(terms)), np.int64)
    for index in range(hash_count):
        scores = draws[index:].take(draw_indices)
        scores += base_scores
        minima[index] = np.minimum.reduceat(scores, terms.offsets[:-1])
    return _SCORE_AND_TERM.get_field(minima, 1).astype(np.uint64)


def compute_canopy_keys(points: Vectors, key_count: int, narrow_key_count: int = 0) -> Array:
    """Return a matrix with a row of `key_count` canopy keys for each of `points`. No vector may be empty.

    Up to `narrow_key_count` further keys each combine two of those keys. In a large run, unrelated texts with the same
    boilerplate can be all the pivots of a small campaign's canopies; a combined key seldom matches such texts.
    """
    min_hash_batches = [
        _compute_min_hashes(batch.terms, batch.weights, 2 * key_count) for batch in points.split_rows(_ROW_BATCH_SIZE)
    ]
    min_hashes = np.hstack(min_hash_batches).T
    keys = mix64(min_hashes[:, :key_count] << np.uint64(32) | min_hashes[:, key_count:]) + np.arange(
        key_count, dtype=np.uint64
    )
    paired_keys = keys[:, : 2 * min(narrow_key_count, key_count // 2)]
    return np.hstack([keys, mix64(paired_keys[:, ::2]) + paired_keys[:, 1::2]])


def select_local_pivots(points: CanopyPoints, max_pivots: int, shard_index: int) -> PivotCandidates:
    """Return, for each canopy, the `max_pivots` of `points` with the lowest point keys.

    `points` must be sorted by key and all belong to the shard `shard_index`.
    """
    keys = points.canopies.ravel()
    order = Table(key=keys).argsort("key")
    keys = keys[order]
    rows = order // points.canopies.shape[1]

    starts, sizes = find_group_bounds(keys)
    canopy_sizes = np.zeros(len(keys), np.uint32)
    canopy_sizes[starts] = sizes
    members = PivotCandidates(
        key=keys, point=points.point[rows], size=canopy_sizes, shard=np.full(len(keys), shard_index, np.uint16)
    )
    return members.take(rank_within_group(keys) < max_pivots)


def select_global_pivots(candidates: PivotCandidates, budget: SearchBudget) -> tuple[Pivots, Array, int]:
    """Select the pivots of each canopy from all shards' `candidates`, up to the limits in `budget`.

    Shards are ranges of point keys. Returns the pivots, once for each shard that has a member with a higher key; the
    shard of each such row; and the size of the largest canopy.
    """
    order = np.argsort(candidates.key)
    starts, row_counts = find_group_bounds(candidates.key[order])
    sizes = np.add.reduceat(candidates.size[order], starts)
    candidates = candidates.take(order[np.repeat(row_counts > 1, row_counts)]).sort_by_columns("key", "point")
    max_pivots = np.where(sizes[row_counts > 1] > thresholds.Canopy.LARGE, budget.pivots_if_large, budget.pivots)

    is_canopy_start = mark_group_starts(candidates.key)
    shard_starts, row_counts = find_group_bounds(candidates.key, candidates.shard)
    canopy_indices = is_canopy_start.cumsum()[shard_starts] - 1
    canopy_starts = np.flatnonzero(is_canopy_start)[canopy_indices]
    member_offsets = compute_offsets(candidates.size)

    lengths = np.minimum(
        max_pivots[canopy_indices], member_offsets[shard_starts + row_counts] - member_offsets[canopy_starts] - 1
    )
    pivots = Pivots.from_tables(candidates).take(concatenate_ranges(canopy_starts, lengths))
    return pivots, np.repeat(candidates.shard[shard_starts], lengths), int(sizes.max(initial=0))


def list_candidate_pairs(
    points: CanopyPoints, pivots: Pivots, pivot_numbers: Array, max_comparisons: int
) -> tuple[Array, Array]:
    """Return the distinct (point, pivot) pairs to compare, as row indices into `points` and pivot numbers.

    A point is paired only with pivots that have a lower key. `pivots` is sorted by canopy key and point key, and
    `pivot_numbers` numbers them in point key order. A point is paired with the first pivot of each of its canopies,
    then the second of each, and so on, up to `max_comparisons`. Within a rank the highest pivot keys come first, since
    a large canopy has the lowest pivot keys and is the least informative.
    """
    keys = points.canopies.ravel()
    order = np.argsort(keys)  # sorted queries cause far fewer cache misses
    starts, lengths = find_equal_ranges(pivots.key, keys[order])
    pivot_indices = concatenate_ranges(starts, lengths)
    rows = np.repeat(order // points.canopies.shape[1], lengths)
    is_lower = pivots.point[pivot_indices] < points.point[rows]
    rank = (pivot_indices - np.repeat(starts, lengths))[is_lower]
    pivot_indices = pivot_indices[is_lower]
    rows = rows[is_lower]

    pairs = np.sort(_ROW_PIVOT_RANK.pack_fields(rows, pivot_numbers[pivot_indices], rank))
    pairs = pairs[mark_group_starts(_ROW_PIVOT_RANK.get_leading_fields(pairs, 2))]  # each pair at its lowest rank
    rows, pivot, rank = (_ROW_PIVOT_RANK.get_field(pairs, index) for index in range(3))

    pairs_by_rank = np.sort(_ROW_RANK_PIVOT.pack_fields(rows, rank, _MAX_PIVOT_NUMBER - pivot))
    within_budget = rank_within_group(rows) < max_comparisons
    return rows[within_budget], _MAX_PIVOT_NUMBER - _ROW_RANK_PIVOT.get_field(pairs_by_rank[within_budget], 2)
