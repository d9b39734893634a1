"""Reply relations between messages. `In-Reply-To` counts only if it references a stored message."""

from enum import IntFlag

import numpy as np

from bulksift.features.core.groups import aggregate_by_key, find_equal_ranges, search_sorted
from bulksift.features.core.table import Array, Table, concatenate_ranges
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.tables import Addressing
from bulksift.models.tables import Mentions, Threads

_EMPTY_RANGE_LOW = np.uint64(2**64 - 1)
_EMPTY_RANGE_HIGH = np.uint64(0)
_REDUCTIONS = {
    "writer_low": np.minimum,
    "writer_high": np.maximum,
    "replier_low": np.minimum,
    "replier_high": np.maximum,
    "is_referenced": np.logical_or,
}


class RelationFlag(IntFlag):
    """The relations of a message to other mail."""

    ANSWERS = 1  # a stored message of another sender
    ANSWERED = 2  # by another sender
    CONTINUES = 4  # a stored message of its own sender, or is continued by one
    # Properties of its sender, computed in `senders.py`:
    RECIPROCATED = 8  # its recipient has written to the sender
    CORRESPONDENT = 16  # they exchange mail with someone, or have replied on several days
    REPLIER = 32  # they write quoting replies or patches, which anyone can forge
    ONE_WAY = 64  # only in runs of release 0.2.0: they send much, and neither answer nor are written to
    INDICATOR_ONLY = 128  # only a URL or a contact, which people may share, connects it to its cluster


def collect_message_id_references(messages: Addressing, shard_index: int) -> Mentions:
    """Return the minimum and maximum sender key of the authors and of the repliers of each Message-ID in `messages`.

    Each row has `shard_index` in its `shard` column. A message flagged `AUTOMATED` or `FORGED` is not counted as a
    reply.
    """
    key = np.concatenate([messages.thread, np.where(messages.parent == messages.thread, 0, messages.parent)])
    account = np.tile(messages.account, 2)
    is_author = np.arange(len(key)) < messages.row_count
    is_replier = ~is_author & np.tile(messages.message_flags & (MessageFlag.AUTOMATED | MessageFlag.FORGED) == 0, 2)

    rows = Table(
        key=key,
        writer_low=np.where(is_author, account, _EMPTY_RANGE_LOW),
        writer_high=np.where(is_author, account, _EMPTY_RANGE_HIGH),
        replier_low=np.where(is_replier, account, _EMPTY_RANGE_LOW),
        replier_high=np.where(is_replier, account, _EMPTY_RANGE_HIGH),
        is_referenced=~is_author,
    )
    aggregated = aggregate_by_key(rows.take(key != 0), "key", **_REDUCTIONS)
    return Mentions.from_tables(aggregated, shard=np.full(aggregated.row_count, shard_index, np.uint16))


def resolve_threads(mentions: Mentions) -> Mentions:
    """Merge `mentions` by Message-ID, and return the Message-IDs that have both a stored message and a reference.

    The result has one row per Message-ID and `shard` in which that Message-ID occurs.
    """
    threads = Threads.from_tables(aggregate_by_key(mentions, "key", **_REDUCTIONS))
    threads = threads.take((threads.writer_low <= threads.writer_high) & threads.is_referenced)

    starts, lengths = find_equal_ranges(threads.key, mentions.key)
    return Mentions.from_tables(threads.take(concatenate_ranges(starts, lengths)), shard=mentions.shard[lengths > 0])


def compute_thread_flags(messages: Addressing, resolved_threads: Threads) -> Array:
    """Return the `RelationFlag` bits that describe the thread of each of `messages`.

    `resolved_threads` is the output of `resolve_threads`.
    """
    resolved_threads = resolved_threads.sort_by_columns("key")
    flags = np.where(messages.message_flags & MessageFlag.CONVERSING, RelationFlag.ANSWERED, 0).astype(np.uint8)

    # A reply cannot distinguish senders who share a Message-ID, so it answers none of them.
    has_replier = (resolved_threads.replier_low <= resolved_threads.replier_high) & (
        resolved_threads.writer_low == resolved_threads.writer_high
    )
    for threads, column, role, flag in (
        (resolved_threads.take(has_replier), "thread", "replier", RelationFlag.ANSWERED),
        (resolved_threads, "parent", "writer", RelationFlag.ANSWERS),
    ):
        is_present, indices = search_sorted(threads.key, messages[column])
        account = messages.account[is_present]
        lowest_account = threads[f"{role}_low"][indices]
        other_account = np.where(lowest_account != account, lowest_account, threads[f"{role}_high"][indices])
        is_other = other_account != account
        flags[is_present] |= np.where(is_other, flag, RelationFlag.CONTINUES).astype(np.uint8)
    return flags
