"""Document frequencies, and the unit vectors that are clustered."""

from typing import Any

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import (
    aggregate_by_key,
    drop_duplicates,
    find_group_bounds,
    rank_within_group,
    search_sorted,
)
from bulksift.features.core.hashing import TERM_BITS, TermIndex
from bulksift.features.core.packing import Packing
from bulksift.features.core.table import Array, Ragged, Table, interleave_rows
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.tables import Boilerplate, Frequencies, ShardFrequencies, Texts, Vectors
from bulksift.features.text.boilerplate import compute_suffix_keys
from bulksift.features.text.terms import ROW_AND_TERM
from bulksift.features.thresholds import Weights

_DF_BIN_COUNT = 64  # logarithmic, two bins per doubling
_TERM_AND_DF = Packing(TERM_BITS, 32)
NO_CUT = 256  # one more than the maximum of `term_positions`


def count_document_frequencies(terms: Array) -> Frequencies:
    """Count the messages that contain each term. `terms` is the concatenation of each message's distinct terms."""
    sorted_terms = np.sort(terms)
    starts, lengths = find_group_bounds(sorted_terms)
    return Frequencies(term=sorted_terms[starts], df=lengths.astype(np.uint32))


def sum_frequencies(partial_counts: Frequencies, min_df: int = Weights.RARE_RATIO) -> Frequencies:
    """Sum the document frequencies in `partial_counts` by term.

    Terms with `df < min_df` are dropped, so `Vocabulary.get_frequencies` returns 1 for them.
    """
    packed = np.sort(_TERM_AND_DF.pack_fields(partial_counts.term, partial_counts.df))
    terms = _TERM_AND_DF.get_leading_fields(packed, 1).astype(np.uint32)
    starts, _ = find_group_bounds(terms)
    df = np.add.reduceat(_TERM_AND_DF.get_field(packed, 1), starts).astype(np.uint32)
    return Frequencies(term=terms[starts[df >= min_df]], df=df[df >= min_df])


def route_totals_to_shards(totals: Frequencies, shard_counts: ShardFrequencies) -> ShardFrequencies:
    """Return each row of `totals` once for each shard that has its term in `shard_counts`."""
    is_present, indices = search_sorted(totals.term, shard_counts.term)
    return drop_duplicates(shard_counts.take(is_present).with_columns(df=totals.df[indices]), "shard", "term")


def take_most_frequent[AnyTable: Table](frequencies: AnyTable, max_rows: int, key_column: str = "term") -> AnyTable:
    """Return the `max_rows` rows of `frequencies` with the highest `df`, sorted by the column `key_column`.

    Among rows with equal `df`, the lower key is retained.
    """
    frequencies = frequencies.sort_by_columns(key_column)
    if frequencies.row_count <= max_rows:
        return frequencies
    return frequencies.take(np.sort(np.argsort(-frequencies["df"].astype(np.int64), kind="stable")[:max_rows]))


def compute_idf(document_frequencies: Array, message_count: int) -> Array:
    """Return the inverse document frequencies `log2(message_count / document_frequencies)`."""
    return np.log2(max(message_count, 1) / document_frequencies)


def compute_classic_weights(term_counts: Ragged, document_frequencies: Array, message_count: int) -> Array:
    """Return the tf-idf weights `term_counts / row maximum × log2(message_count / document_frequencies)`."""
    return (
        term_counts.values
        / np.repeat(term_counts.reduce_rows(np.maximum, 1), term_counts.lengths)
        * compute_idf(document_frequencies, message_count)
    )


def _compute_typical_df(document_frequencies: Ragged) -> tuple[Array, Array]:
    """Return an upper quantile of each row of `document_frequencies`, and a mask of the rows concentrated near it.

    The quantile is set by the `Weights.TYPICAL_DF_SHARE_*` thresholds, and rounded down to a power of √2. The mask is
    true if the fraction of terms within one histogram bin of the quantile reaches `Weights.MIN_TYPICAL_DF_SHARE`. That
    holds for a campaign's terms, but not for a language's common phrases.
    """
    bins = (2 * np.log2(document_frequencies.values)).astype(np.int64)
    histogram = np.bincount(
        document_frequencies.row_indices * _DF_BIN_COUNT + bins, minlength=len(document_frequencies) * _DF_BIN_COUNT
    ).reshape(-1, _DF_BIN_COUNT)
    counts_at_or_above = histogram[:, ::-1].cumsum(axis=1)[:, ::-1]

    min_counts = np.maximum(
        Weights.TYPICAL_DF_SHARE_ALL_TERMS * counts_at_or_above[:, :1],
        Weights.TYPICAL_DF_SHARE_SHARED_TERMS * counts_at_or_above[:, 1:2],
    )
    typical_bins = (counts_at_or_above >= min_counts).sum(axis=1) - 1
    plateau_counts = (histogram * (np.abs(np.arange(_DF_BIN_COUNT) - typical_bins[:, None]) <= 1)).sum(axis=1)
    return 2 ** (typical_bins / 2), plateau_counts >= Weights.MIN_TYPICAL_DF_SHARE * counts_at_or_above[:, 1]


def compute_robust_weights(term_counts: Ragged, document_frequencies: Array, message_count: int) -> Array:
    """Return clipped idf weights from `document_frequencies` and `message_count`, reduced for outlier rare terms.

    Each row of `term_counts` is one message. In a campaign's message, the typical document frequency is the campaign
    size, and much rarer terms are padding, substituted synonyms and names. Unmodified idf would give those terms the
    highest weight.
    """
    typical_df, has_plateau = _compute_typical_df(term_counts.with_values(document_frequencies))
    weights = np.clip(compute_idf(document_frequencies, message_count), Weights.IDF_FLOOR, Weights.IDF_CAP).astype(
        np.float32
    )
    typical_weights = np.clip(compute_idf(typical_df, message_count), Weights.IDF_FLOOR, Weights.IDF_CAP)
    damped_weights = Weights.RARE_WEIGHT * typical_weights.astype(np.float32)

    is_rare = document_frequencies * Weights.RARE_RATIO <= np.repeat(np.ceil(typical_df), term_counts.lengths)
    is_rare &= (document_frequencies < Weights.STOCK_PHRASE_DF) | np.repeat(has_plateau, term_counts.lengths)
    shared_counts = term_counts.lengths - term_counts.with_values(is_rare.astype(np.int32)).reduce_rows(np.add)
    is_rare &= np.repeat(shared_counts >= Weights.MIN_SHARED_TERMS, term_counts.lengths)
    return np.where(is_rare, np.repeat(damped_weights, term_counts.lengths), weights)


def compute_field_weights(document_frequencies: Array, message_count: int) -> Array:
    """Return the idf weights of `field=value` terms from their `document_frequencies` in `message_count` messages.

    A value that most records have needs a weight near 0, or all records would be neighbours. A value with a frequency
    below `Weights.RARE_RATIO` retains half its weight, because it distinguishes personal mail.
    """
    weights = np.clip(compute_idf(document_frequencies, max(message_count, Weights.MIN_RECORDS)), 0, Weights.IDF_CAP)
    return np.where(document_frequencies < Weights.RARE_RATIO, weights / 2, weights)


WEIGHTINGS = {"robust": compute_robust_weights, "classic": compute_classic_weights}


def normalize_rows(weights: Ragged, target_norm: Any = 1.0) -> Ragged:
    """Scale each row of `weights` to the Euclidean norm `target_norm`."""
    values = weights.values.astype(np.float32)
    norms = np.sqrt(weights.with_values(values * values).reduce_rows(np.add))
    scales = (target_norm / np.maximum(norms, 1e-30)).astype(np.float32)
    return weights.with_values(values * np.repeat(scales, weights.lengths))


def blend_vectors(text_vectors: Vectors, signal_vectors: Vectors, signal_fraction: float) -> Vectors:
    """Combine each row of `text_vectors` and `signal_vectors` into one unit vector.

    The signal terms get `signal_fraction` of the squared norm, or the whole norm in a row without text terms.
    """
    shares = np.where(text_vectors.terms.lengths > 0, signal_fraction * (signal_vectors.terms.lengths > 0), 1.0)
    terms = interleave_rows(text_vectors.terms, signal_vectors.terms)
    weights = interleave_rows(
        normalize_rows(text_vectors.weights, np.sqrt(1 - shares)),
        normalize_rows(signal_vectors.weights, np.sqrt(shares)),
    )

    summed = aggregate_by_key(
        Table(key=ROW_AND_TERM.pack_fields(terms.row_indices, terms.values), weight=weights.values),
        "key",
        weight=np.add,
    )
    summed = summed.take(summed["weight"] > 0)

    row_indices, values = (ROW_AND_TERM.get_field(summed["key"], index) for index in (0, 1))
    terms = Ragged.from_row_indices(values.astype(np.uint32), row_indices, len(terms))
    return Vectors(terms=terms, weights=terms.with_values(summed["weight"]))


def _find_suffix_start(term_positions: Ragged, document_frequencies: Ragged, suffix_df: Array) -> Array:
    """Return the position at which the boilerplate suffix starts in each row of `term_positions`.

    The position is the split point that best separates the authored terms from the suffix terms. A term counts as
    authored if its entry in `document_frequencies` is below `SHARED_DF` times `suffix_df`, the suffix's frequency.
    """
    is_authored = document_frequencies.values < np.repeat(
        np.maximum(thresholds.Boilerplate.SHARED_DF * suffix_df, 2), document_frequencies.lengths
    )
    votes = np.where(is_authored, thresholds.Boilerplate.RARE_TERM_VOTES, -1)

    # A long text retains only its lowest terms. The highest of those seem rare because longer texts dropped them.
    is_sampled = np.repeat(document_frequencies.lengths >= thresholds.Terms.CLUSTERED, document_frequencies.lengths)
    is_unstable = rank_within_group(document_frequencies.row_indices) >= thresholds.Boilerplate.STABLE_TERMS
    votes[is_authored & is_sampled & (document_frequencies.values > 1) & is_unstable] = 0

    cut_count = NO_CUT + 1
    votes_by_cut = np.bincount(
        document_frequencies.row_indices * cut_count + term_positions.values + 1,
        votes,
        len(document_frequencies) * cut_count,
    )
    return votes_by_cut.reshape(-1, cut_count).cumsum(axis=1).argmax(axis=1)


def _find_shared_footer_start(term_positions: Ragged, document_frequencies: Ragged) -> Array:
    """Return the position at which a shared footer starts in each row of `term_positions`, or `NO_CUT` if none does.

    This detects a text that consists mostly of a footer shared with other campaigns. The `document_frequencies` of such
    a text increase once, from one constant value to a higher one.
    """
    limits = thresholds.Boilerplate
    start = np.full(len(document_frequencies), NO_CUT)

    is_in_tail = term_positions.values >= NO_CUT * (1 - limits.SMALL_PRINT_SHARE)
    is_frequent = document_frequencies.values >= Weights.RARE_RATIO  # excludes a name in the small print
    tail_df = document_frequencies.with_values(
        np.where(is_in_tail & is_frequent, document_frequencies.values, np.inf)
    ).reduce_rows(np.minimum)
    rows = np.flatnonzero((tail_df >= 2 * Weights.RARE_RATIO) & (tail_df < np.inf))
    term_positions = term_positions[rows]
    document_frequencies = document_frequencies[rows]
    tail_df = tail_df[rows]

    is_rarer = document_frequencies.values * limits.SMALL_PRINT_STEP <= tail_df.repeat(document_frequencies.lengths)
    cut = 1 + term_positions.filter_values(is_rarer & (document_frequencies.values >= Weights.RARE_RATIO)).reduce_rows(
        np.maximum
    ).astype(np.int64)
    is_authored = is_rarer & (term_positions.values < cut.repeat(document_frequencies.lengths))

    # Every campaign-specific term has a df of at least the number of copies, and many have exactly that.
    shared_df = document_frequencies.filter_values(is_authored & (document_frequencies.values >= Weights.RARE_RATIO))
    copy_counts = shared_df.reduce_rows(np.minimum)
    plateau_df = shared_df.filter_values(
        shared_df.values <= limits.SMALL_PRINT_STEP * copy_counts.repeat(shared_df.lengths)
    )
    is_copy = (plateau_df.lengths >= limits.MIN_UNIQUE_TERMS) & (shared_df.lengths >= limits.MIN_AUTHORED_TERMS)
    is_copy &= 2 * shared_df.lengths > document_frequencies.filter_values(is_authored).lengths
    start[rows[is_copy]] = cut[is_copy]
    return start


class Vocabulary:
    """Corpus-wide term frequencies and boilerplate, computed by the counting stage and broadcast to every task."""

    def __init__(self, frequencies: Frequencies, boilerplate: Boilerplate, message_count: int) -> None:
        self.message_count = message_count
        self._frequencies = frequencies
        self._index = TermIndex(frequencies.term)
        self._df = np.append(frequencies.df, np.uint32(1)).astype(np.float32)
        self._boilerplate = boilerplate

    def with_terms(self, new_frequencies: Frequencies) -> Vocabulary:
        """Return a copy extended by `new_frequencies`, whose terms must not be in this vocabulary."""
        merged = Frequencies.concat([self._frequencies, new_frequencies]).sort_by_columns("term")
        return Vocabulary(merged, self._boilerplate, self.message_count)

    def get_frequencies(self, terms: Array) -> Array:
        """Return the document frequency of each of `terms`, or 1 for an unknown term."""
        return self._df.take(self._index.find_positions(terms))

    def find_authored_range(self, texts: Texts, document_frequencies: Array) -> tuple[Array, Array]:
        """Return the start and end position of each of `texts`, excluding leading and trailing boilerplate.

        `document_frequencies` has one entry for each term in `texts.terms`.
        """
        positions = texts.term_positions
        frequencies = positions.with_values(document_frequencies)
        start = np.zeros(texts.row_count, np.int64)
        end = np.full(texts.row_count, NO_CUT)

        is_present, indices = search_sorted(self._boilerplate.suffix_hash, texts.prefix_hash)
        if is_present.any():
            reversed_positions = positions.with_values(NO_CUT - 1 - positions.values)[is_present]
            banner_end = NO_CUT - _find_suffix_start(
                reversed_positions, frequencies[is_present], self._boilerplate.df[indices]
            )
            start[is_present] = banner_end * (
                banner_end * reversed_positions.lengths <= thresholds.Boilerplate.BANNER_TERMS * NO_CUT
            )

        for suffix_keys in compute_suffix_keys(texts):
            is_present, indices = search_sorted(self._boilerplate.suffix_hash, suffix_keys)
            if is_present.any():
                cut = _find_suffix_start(positions[is_present], frequencies[is_present], self._boilerplate.df[indices])
                end[is_present] = np.minimum(end[is_present], cut)

        uncut_rows = np.flatnonzero((end == NO_CUT) & (positions.lengths >= 2 * Weights.MIN_SHARED_TERMS))
        if len(uncut_rows):
            end[uncut_rows] = _find_shared_footer_start(positions[uncut_rows], frequencies[uncut_rows])
        return start, end

    def build_vectors(self, texts: Texts, weighting: str) -> Vectors:
        """Return the unit term vector of each of `texts`, excluding boilerplate terms.

        A vector is empty if boilerplate removal leaves fewer than `Terms.MIN_WORDS - 1` terms. `weighting` is a key of
        `WEIGHTINGS`.
        """
        terms = texts.terms
        counts = texts.counts
        df = self.get_frequencies(terms.values)

        start, end = self.find_authored_range(texts, df)
        is_cut = end - start < NO_CUT
        if is_cut.any():
            positions = texts.term_positions.values
            is_retained = (positions >= np.repeat(start, terms.lengths)) & (positions < np.repeat(end, terms.lengths))
            retained_counts = terms.with_values(is_retained.astype(np.int32)).reduce_rows(np.add)
            is_retained &= np.repeat(~is_cut | (retained_counts >= thresholds.Terms.MIN_WORDS - 1), terms.lengths)
            terms = terms.filter_values(is_retained)
            counts = counts.filter_values(is_retained)
            df = df[is_retained]

        weights = WEIGHTINGS[weighting](counts, df, self.message_count)
        is_textless_record = texts.message_flags & MessageFlag.TEXTLESS_RECORD > 0
        if is_textless_record.any():
            weights = np.where(
                np.repeat(is_textless_record, terms.lengths), compute_field_weights(df, self.message_count), weights
            )
        return Vectors(terms=terms, weights=normalize_rows(terms.with_values(weights)))
