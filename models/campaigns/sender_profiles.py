"""A sender's behaviour as a vector of integers, computed from a bounded sample of the sender's messages.

The sample is the `Senders.SAMPLE` Message-IDs with the lowest hashes, so shards and weeks merge by set union. All sums
are of integers, so a profile does not depend on the order of the rows.
"""

from collections.abc import Mapping

import numpy as np

from bulksift.features.core.groups import (
    estimate_distinct_counts,
    find_group_bounds,
    look_up_values,
    mark_group_starts,
    rank_within_group,
    search_sorted,
)
from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array, Ragged
from bulksift.features.signals.binning import compute_log_bins
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.signals.flags import AUTOMATED_FLAGS, QUOTING_REPLY_FLAGS, MessageFlag
from bulksift.features.tables import MessageIndicators, SenderActivity
from bulksift.features.thresholds import Indicators, Senders
from bulksift.models.tables import SenderContext, SenderProfiles, SenderSamples

_AVERAGED_SIGNALS = (
    *("text_chars", "links", "tables", "attachments"),
    *("exclamations", "questions", "numbers_percent", "capitals_percent"),
)
_COUNTED_FLAGS = {
    "reply_percent": MessageFlag.CLAIMS_REPLY,
    "quote_percent": MessageFlag.QUOTES,
    "unsubscribe_percent": MessageFlag.UNSUBSCRIBE,
    "automated_percent": MessageFlag.AUTOMATED,
    "html_only_percent": MessageFlag.HTML_ONLY,
}

# The columns of a profile. Runs store them by index, so a change needs a new `FEATURE_VERSION`.
# A `mean_*` column is ten times a mean of `compute_log_bins`.
_COUNTS = ("message_count", "writer_count", "correspondent_count")  # defined for a sender of one message too
PROFILE_COLUMNS = (
    *_COUNTS,
    *("recipient_count", "mailbox_count", "correspondent_percent", "writers_per_100_messages"),
    *_COUNTED_FLAGS,
    *("quoting_reply_percent", "reply_day_count", "distinct_subject_percent", "schedule_percent"),
    *("pair_overlap_permille", "word_overlap_permille", "subject_overlap_permille", "repeated_pair_percent"),
    *(f"mean_{name}" for name in (*_AVERAGED_SIGNALS, "addressees")),
    "length_deviation",
)
UNDEFINED = np.iinfo(np.uint16).max
NEW_SENDER_PROFILE = np.array([1, 0, 0, *[UNDEFINED] * (len(PROFILE_COLUMNS) - len(_COUNTS))], np.uint16)

_SIGNAL_COLUMNS = [SIGNALS.index(name) for name in _AVERAGED_SIGNALS]
_ADDRESSEE_COLUMNS = [SIGNALS.index("to_count"), SIGNALS.index("cc_count")]
_SECONDS_PER_DAY = 86_400
_UNIT = 1024  # fixed-point scale of `_HOUR_VECTORS`
_HOUR_VECTORS = np.rint(_UNIT * np.exp(2j * np.pi * np.arange(24) / 24))
_UNVERIFIED_BIT = np.uint64(2**63)


def count_addressees(signals: Array) -> Array:
    """Return the number of addresses in To and Cc for each row of the matrix `signals`."""
    return signals[:, _ADDRESSEE_COLUMNS].sum(axis=1)


def _take_lowest_terms(terms: Ragged) -> Array:
    """Return the low 16 bits of the first `Senders.TERMS` of each row of the ascending `terms`, padded with 0."""
    positions = terms.offsets[:-1, None] + np.arange(Senders.TERMS)
    is_present = positions < terms.offsets[1:, None]

    lowest_terms = np.zeros(positions.shape, np.uint16)
    lowest_terms[is_present] = terms.values[positions[is_present]]
    return lowest_terms


def merge_sender_samples(samples: SenderSamples) -> SenderSamples:
    """Return, for each sender in `samples`, one row for each of the `Senders.SAMPLE` lowest priorities."""
    order = samples.argsort("key", "priority", "message_key")
    order = order[mark_group_starts(samples.key[order], samples.priority[order])]
    return samples.take(order[rank_within_group(samples.key[order]) < Senders.SAMPLE])


def sample_sender_messages(messages: SenderActivity) -> SenderSamples:
    """Return the sample of each sender of `messages`.

    Forged messages are excluded and unverified ones have the lowest precedence, so that a forger cannot displace the
    messages of a sender who authenticates.
    """
    flags = messages.message_flags
    message_id_hashes = mix64(np.where(messages.thread != 0, messages.thread, messages.message_key))
    signals = np.column_stack([messages.signals[:, _SIGNAL_COLUMNS], count_addressees(messages.signals)])

    samples = SenderSamples(
        key=messages.account,
        priority=message_id_hashes >> np.uint64(1) | (flags & MessageFlag.UNVERIFIED > 0) * _UNVERIFIED_BIT,
        message_key=messages.message_key,
        message_flags=flags,
        received=messages.received,
        mailbox_term=messages.recipient_hash.astype(np.uint16),
        subject_term=messages.subject_hash.astype(np.uint16),
        subject_prefix=messages.subject_prefix,
        signal_bins=compute_log_bins(signals).astype(np.uint8),
        lowest_pairs=_take_lowest_terms(messages.terms),
        lowest_words=_take_lowest_terms(messages.words),
    )
    return merge_sender_samples(samples.take((messages.account != 0) & (flags & MessageFlag.FORGED == 0)))


def _count_term_occurrences(sender_indices: Array, terms: Array) -> tuple[Array, Array]:
    """Return the sender index and the occurrence count of each distinct pair of a sender and a nonzero term.

    Row `i` of the matrix `terms` belongs to the sender `sender_indices[i]`. Terms have at most 32 bits.
    """
    pair_keys = np.sort((sender_indices[:, None] << 32 | terms)[terms != 0])
    starts, counts = find_group_bounds(pair_keys)
    return pair_keys[starts] >> 32, counts


def _summarize_samples(samples: SenderSamples, sender_indices: Array, sample_sizes: Array) -> dict[str, Array]:
    """Return the profile columns that depend only on `samples`, with one value per element of `sample_sizes`.

    `sender_indices` gives the index into `sample_sizes` of each row. Values are valid for sample sizes above 1.
    """
    flags = samples.message_flags
    other_message_counts = np.maximum(sample_sizes - 1, 1)

    def sum_by_sender(values: Array | None, indices: Array = sender_indices) -> Array:
        """Return the sum of `values`, or the row count if that is None, for each sender index in `indices`."""
        return np.bincount(indices, values, len(sample_sizes))

    def compute_mean(values: Array) -> Array:
        """Return the mean of `values` over each sender's rows."""
        return sum_by_sender(values) / np.maximum(sample_sizes, 1)

    def count_distinct_terms(terms: Array) -> Array:
        """Return each sender's number of distinct nonzero `terms`."""
        return sum_by_sender(None, _count_term_occurrences(sender_indices, terms[:, None])[0])

    def measure_overlap(terms: Array) -> tuple[Array, Array]:
        """Return the fraction of a message's `terms` that one given other message has, and that any other has."""
        indices, counts = _count_term_occurrences(sender_indices, terms)
        totals = np.maximum(sum_by_sender(counts, indices), 1)
        pairwise_overlap = sum_by_sender(counts * (counts - 1), indices) / totals / other_message_counts
        return pairwise_overlap, sum_by_sender(counts * (counts > 1), indices) / totals

    is_quoting_reply = (flags & AUTOMATED_FLAGS == 0) & (
        (flags & QUOTING_REPLY_FLAGS == QUOTING_REPLY_FLAGS) | (flags & (MessageFlag.CODE | MessageFlag.CONVERSING) > 0)
    )
    reply_days = (samples.received // _SECONDS_PER_DAY % 2**16 + 1) * is_quoting_reply
    pair_overlap, repeated_pair_fraction = measure_overlap(samples.lowest_pairs)

    # The mean cosine of the angle between two messages' hours of the day: 1 for mail on a daily schedule.
    hours = _HOUR_VECTORS[samples.received // 3600 % 24]
    squared_norms = (compute_mean(hours.real) ** 2 + compute_mean(hours.imag) ** 2) / _UNIT**2
    mean_hour_cosine = (sample_sizes * squared_norms - 1) / other_message_counts

    bins = samples.signal_bins.reshape(samples.row_count, len(_AVERAGED_SIGNALS) + 1).astype(np.int64).T
    lengths = bins[_AVERAGED_SIGNALS.index("text_chars")]
    length_variance = (compute_mean(lengths**2) - compute_mean(lengths) ** 2) * sample_sizes / other_message_counts

    return {
        **{name: 100 * compute_mean(flags & flag > 0) for name, flag in _COUNTED_FLAGS.items()},
        **{
            f"mean_{name}": 10 * compute_mean(values)
            for name, values in zip((*_AVERAGED_SIGNALS, "addressees"), bins, strict=True)
        },
        "mailbox_count": count_distinct_terms(samples.mailbox_term),
        "quoting_reply_percent": 100 * compute_mean(is_quoting_reply),
        "reply_day_count": count_distinct_terms(reply_days),
        "distinct_subject_percent": 100 * count_distinct_terms(samples.subject_term) / np.maximum(sample_sizes, 1),
        "schedule_percent": 100 * np.maximum(mean_hour_cosine, 0),
        "pair_overlap_permille": 1000 * pair_overlap,
        "word_overlap_permille": 1000 * measure_overlap(samples.lowest_words)[0],
        "subject_overlap_permille": 1000 * measure_overlap(samples.subject_prefix[:, None])[0],
        "repeated_pair_percent": 100 * repeated_pair_fraction,
        "length_deviation": 10 * np.sqrt(np.maximum(length_variance, 0)),
    }


def build_profiles(accounts: Array, authenticates: Array, samples: SenderSamples, counts: Mapping[str, Array]) -> Array:
    """Return the profile matrix of the ascending, distinct `accounts`, with the columns `PROFILE_COLUMNS`.

    `samples` may have rows of other senders and need not be merged. `counts` has `recipient_count` and the `_COUNTS`
    of each account. The unverified messages of an account for which `authenticates` is True are ignored.
    """
    is_used, sender_indices = search_sorted(accounts, samples.key)
    is_used[is_used] = ~authenticates[sender_indices] | (samples.priority[is_used] < _UNVERIFIED_BIT)
    samples = merge_sender_samples(samples.take(is_used))
    sender_indices = accounts.searchsorted(samples.key)
    sample_sizes = np.bincount(sender_indices, minlength=len(accounts))

    # The sample is a bottom-k sketch of the verified Message-IDs, so it bounds a count that forgeries have inflated.
    estimates = estimate_distinct_counts(samples.key, samples.priority << np.uint64(1), accounts, Senders.SAMPLE)
    max_counts = np.where(sample_sizes < Senders.SAMPLE, estimates, Senders.MAX_ESTIMATE_ERROR * estimates)
    message_counts = counts["message_count"].clip(1, np.where(authenticates, max_counts.clip(1), UNDEFINED))
    columns = {
        **counts,
        **_summarize_samples(samples, sender_indices, sample_sizes),
        "message_count": message_counts,
        "correspondent_percent": 100 * counts["correspondent_count"] / np.maximum(counts["recipient_count"], 1),
        "writers_per_100_messages": 100 * counts["writer_count"] / message_counts,
    }

    profiles = np.rint(np.column_stack([columns[name] for name in PROFILE_COLUMNS])).clip(0, UNDEFINED - 1)
    profiles[sample_sizes < 2, len(_COUNTS) :] = UNDEFINED
    return profiles.astype(np.uint16)


def get_profile_column(profiles: Array, column_name: str) -> Array:
    """Return the column `column_name` of the matrix `profiles`, with 0 where it is `UNDEFINED`."""
    values = profiles[:, PROFILE_COLUMNS.index(column_name)]
    return np.where(values == UNDEFINED, 0, values)


def build_unknown_senders(message_count: int) -> SenderContext:
    """Return the context of `message_count` messages for which there is no sender table: all columns `UNDEFINED`."""
    return SenderContext(
        sender_profile=np.full((message_count, len(PROFILE_COLUMNS)), UNDEFINED, np.uint16),
        is_reciprocated=np.zeros(message_count, bool),
    )


def drop_default_profiles(profiles: SenderProfiles) -> SenderProfiles:
    """Return `profiles` without the rows equal to `NEW_SENDER_PROFILE`, which `look_up_profiles` does not need."""
    return (
        profiles.take((profiles.sender_profile != NEW_SENDER_PROFILE).any(axis=1)) if profiles.row_count else profiles
    )


def look_up_profiles(profiles: SenderProfiles, accounts: Array, message_flags: Array) -> Array:
    """Return the profile of each of `accounts` from `profiles`, which must be sorted by key.

    An unknown sender, and a message that has `FORGED` in `message_flags`, get `NEW_SENDER_PROFILE`.
    """
    is_known, indices = search_sorted(profiles.key, accounts * (message_flags & MessageFlag.FORGED == 0))
    sender_profiles = np.tile(NEW_SENDER_PROFILE, (len(accounts), 1))
    if len(indices):
        sender_profiles[is_known] = profiles.sender_profile[indices]
    return sender_profiles


def identify_by_history(indicators: MessageIndicators, profiles: SenderProfiles) -> MessageIndicators:
    """Return `indicators` with `is_identified` also set where the sender has a history in the sorted `profiles`."""
    message_counts = look_up_values(
        profiles.key,
        get_profile_column(profiles.sender_profile, "message_count") if profiles.row_count else profiles.key,
        indicators.sender_hash,
        np.zeros(indicators.row_count, np.uint16),
    )
    return indicators.with_columns(is_identified=indicators.is_identified | (message_counts >= Indicators.MIN_HISTORY))
