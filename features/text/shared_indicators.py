"""Decides which indicators connect messages, and whose. Unrelated senders also share links and numbers."""

from enum import IntEnum

import numpy as np

from bulksift.features.core.groups import (
    drop_duplicates,
    find_group_bounds,
    rank_within_group,
    search_sorted,
    take_bottom_k,
)
from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array, Table
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.signals.flags import AUTOMATED_FLAGS, QUOTING_REPLY_FLAGS, MessageFlag
from bulksift.features.tables import Features, IndicatorSamples, MessageIndicators, SharedIndicators, Texts
from bulksift.features.text.indicators import INDICATOR_KIND, IndicatorKind
from bulksift.features.thresholds import Indicators, Terms

_PERSONAL_FLAGS = int(QUOTING_REPLY_FLAGS | MessageFlag.CODE)


class Scope(IntEnum):
    """The senders whose messages an indicator connects. It always connects those of one sender."""

    ALL = 0  # they also share their subjects, their short text or their letters
    ANONYMOUS = 1  # those that have neither an identity nor a history of their own
    NONE = 2  # it belongs to a service, since most of its users have an identity


def _mark_identified(texts: Texts) -> Array:
    """Return a mask of the `texts` whose sender authenticates for, or links to, a domain of its own."""
    flags = texts.message_flags
    has_evidence = (flags & MessageFlag.AUTHENTICATED > 0) | (texts.signals[:, SIGNALS.index("links_to_sender")] > 0)
    return has_evidence & (flags & (MessageFlag.FREE_MAILBOX | MessageFlag.FORGED) == 0)


def _compute_text_sketches(messages: Features) -> Array:
    """Return the sum of the `Indicators.SKETCH_TERMS` lowest term hashes of each of `messages`.

    Most near-duplicate messages have the same sum.
    """
    terms = messages.terms
    return terms.filter_values(rank_within_group(terms.row_indices) < Indicators.SKETCH_TERMS).reduce_rows(np.add)


def sample_indicators(messages: Features, shard_index: int) -> IndicatorSamples:
    """Return up to `Indicators.SAMPLE` samples of `messages` per indicator, each with a distinct Message-ID.

    The `shard` column of the result is `shard_index`.
    """
    row_indices = messages.indicators.row_indices
    message_id_hashes = mix64(
        np.where(messages.thread != 0, messages.thread ^ mix64(messages.sender_hash), messages.message_key)
    )
    samples = IndicatorSamples(
        key=messages.indicators.values,
        context=messages.indicator_contexts.values,
        message_id_hash=message_id_hashes[row_indices],
        subject_hash=messages.subject_hash[row_indices],
        text=_compute_text_sketches(messages)[row_indices],
        sender_hash=messages.sender_hash[row_indices],
        domain=messages.site[row_indices],
        message_flags=messages.message_flags[row_indices],
        is_identified=_mark_identified(messages)[row_indices],
        is_short=messages.signals[row_indices, SIGNALS.index("words")] < Terms.MIN_WORDS,
        shard=np.full(len(row_indices), shard_index, np.uint16),
    )
    return take_bottom_k(samples, "key", "message_id_hash", Indicators.SAMPLE)


def list_message_indicators(texts: Texts) -> MessageIndicators:
    """Return one row per message and indicator in `texts`, except for messages with any of `_PERSONAL_FLAGS`.

    Replies are excluded because they repeat the indicators of the message that they quote.
    """
    if not texts.row_count:
        return MessageIndicators.empty()

    row_indices = texts.indicators.row_indices
    message_flags = texts.message_flags[row_indices]
    indicators = MessageIndicators(
        message_key=texts.message_key[row_indices],
        key=texts.indicators.values,
        marked=message_flags & AUTOMATED_FLAGS > 0,
        sender_hash=texts.sender_hash[row_indices],
        owner=np.where(
            message_flags & MessageFlag.FREE_MAILBOX > 0, texts.sender_hash[row_indices], texts.domain[row_indices]
        ),
        is_identified=_mark_identified(texts)[row_indices],
    )
    return indicators.take(message_flags & _PERSONAL_FLAGS == 0)


def find_shared_indicators(shard_samples: IndicatorSamples, min_samples: int) -> SharedIndicators:
    """Return the indicators whose samples have mostly distinct contexts and texts, and few replies or patches.

    The result has one row per indicator and shard in `shard_samples`. An indicator needs at least `min_samples`
    samples.
    """
    samples = take_bottom_k(shard_samples, "key", "message_id_hash", Indicators.SAMPLE)
    sizes = find_group_bounds(samples.key)[1]
    samples = samples.take(np.repeat(sizes >= min_samples, sizes))
    if not samples.row_count:
        return SharedIndicators.empty()

    starts, sample_counts = find_group_bounds(samples.key)

    def count_per_key(mask: Array) -> Array:
        """Count the samples of each indicator key for which `mask` is true."""
        return np.add.reduceat(mask, starts, dtype=np.int64)

    def count_distinct_per_key(values: Array) -> Array:
        """Count the distinct `values` among the samples of each indicator key."""
        return find_group_bounds(drop_duplicates(Table(key=samples.key, value=values), "key", "value")["key"])[1]

    keys = samples.key[starts]
    message_flags = samples.message_flags
    context_counts = np.minimum(
        count_distinct_per_key(samples.context >> np.uint64(32)),
        count_distinct_per_key(samples.context.astype(np.uint32)),
    )
    reply_counts = count_per_key(
        (message_flags & QUOTING_REPLY_FLAGS == QUOTING_REPLY_FLAGS) | (message_flags & MessageFlag.CODE > 0)
    )
    is_accepted = (context_counts >= Indicators.VARIED * sample_counts) & (
        reply_counts < Indicators.PERSONAL * sample_counts
    )

    # Copies are clustered by text. Connecting them by indicator too would merge all campaigns of one sender.
    is_passage = INDICATOR_KIND.has_kind(keys, IndicatorKind.PASSAGE)
    has_distinct_texts = count_distinct_per_key(samples.text) >= Indicators.MIN_DISTINCT_TEXT_RATIO * sample_counts
    is_accepted &= np.where(is_passage, context_counts >= min_samples, has_distinct_texts)
    is_accepted &= count_per_key(message_flags & _PERSONAL_FLAGS == 0) >= min_samples

    # Colleagues share a phone number and an intranet, and friends share links, each under a different subject.
    domain_counts = count_distinct_per_key(samples.domain)
    subject_counts = count_distinct_per_key(samples.subject_hash)
    has_unrelated_senders = domain_counts >= min_samples
    is_contact = INDICATOR_KIND.has_kind(keys, IndicatorKind.CONTACT)
    has_unsubscribe_majority = 2 * count_per_key(message_flags & MessageFlag.UNSUBSCRIBE > 0) > sample_counts
    is_accepted &= (
        is_passage
        | has_unrelated_senders
        | has_unsubscribe_majority
        | (~is_contact & (count_distinct_per_key(samples.sender_hash) < min_samples))
    )

    is_corroborated = (
        is_passage | (2 * subject_counts <= domain_counts) | (count_per_key(samples.is_short) == sample_counts)
    )
    identity_counts = count_distinct_per_key(samples.domain * samples.is_identified) - (
        count_per_key(~samples.is_identified) > 0
    )
    is_service = (identity_counts >= min_samples) & (2 * identity_counts >= domain_counts)
    decisions = Table(
        scope=np.select([is_corroborated, is_service], [Scope.ALL, Scope.NONE], Scope.ANONYMOUS).astype(np.uint8),
        is_confirmed=is_passage | (has_unrelated_senders & (is_contact | (2 * subject_counts <= sample_counts))),
    )

    shard_keys = drop_duplicates(Table(shard_samples.select_columns("key", "shard")), "key", "shard")
    is_present, indices = search_sorted(keys[is_accepted], shard_keys["key"])
    return SharedIndicators.from_tables(shard_keys.take(is_present), decisions.take(is_accepted).take(indices))


def mark_in_scope(indicators: MessageIndicators, scopes: Array) -> Array:
    """Return a mask of the `indicators` that connect their message to other senders' messages, by their `scopes`."""
    return (scopes == Scope.ALL) | ((scopes == Scope.ANONYMOUS) & ~indicators.is_identified)
