"""Sender reputation, derived from who writes to whom. Bulk mail is one-way traffic.

The state of an address is a few sets: its recipients, its subjects, and so on. Each is stored as a bottom-k sketch, so
that its size is bounded, duplicates count once, and shards and weeks merge by set union.
"""

from enum import IntEnum

import numpy as np

from bulksift.features.core.groups import (
    drop_duplicates,
    estimate_distinct_counts,
    find_equal_ranges,
    look_up_values,
    search_sorted,
    sort_unique,
    take_bottom_k,
)
from bulksift.features.core.hashing import mix64
from bulksift.features.core.key_kinds import KindField
from bulksift.features.core.table import Array, Ragged, Table, compute_offsets, concatenate_ranges
from bulksift.features.signals.flags import AUTOMATED_FLAGS, MessageFlag
from bulksift.features.tables import Addressing, MatchFeatures
from bulksift.features.thresholds import Correspondents, Senders
from bulksift.models.campaigns.sender_profiles import build_profiles, get_profile_column, look_up_profiles
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.tables import (
    AddressSketches,
    Keys,
    Relations,
    SenderContext,
    SenderProfiles,
    SenderReputations,
    SenderRequests,
    SenderSamples,
)


class SketchType(IntEnum):
    """The sets that are stored for an address."""

    RECIPIENTS = 0  # its recipients
    SENDERS = 1  # the senders that wrote to it
    SUBJECTS = 2  # its subjects
    # 3 to 5 are in the runs of release 0.2.0.
    AUTHENTICATED = 6  # the subjects of its messages that passed DMARC or DKIM
    MESSAGE_IDS = 7


_SKETCH_TYPE_FIELD = KindField(SketchType, bit_count=3)


def _build_sketch_keys(addresses: Array, sketch_type: SketchType) -> Array:
    """Return `addresses` with `sketch_type` in the lowest bits, so that its sketches share one shard."""
    return _SKETCH_TYPE_FIELD.set_kind(addresses, sketch_type)


def merge_sketches(sketches: AddressSketches) -> AddressSketches:
    """Merge `sketches` by retaining the `Senders.SKETCH` lowest distinct values of each key."""
    return take_bottom_k(sketches, "key", "value", Senders.SKETCH)


def build_address_sketches(messages: Addressing) -> AddressSketches:
    """Return a bottom-k sketch per `SketchType` for each sender and recipient address in `messages`.

    Messages that failed authentication are ignored.
    """
    accounts = messages.account
    flags = messages.message_flags
    has_account = (accounts != 0) & (flags & MessageFlag.FORGED == 0)

    # Automated mail and newsletters are no evidence that two people correspond.
    is_human_written = has_account & (flags & AUTOMATED_FLAGS == 0)
    pair_senders = accounts[messages.recipient_hashes.row_indices]
    pair_recipients = messages.recipient_hashes.values
    is_valid_pair = (
        is_human_written[messages.recipient_hashes.row_indices]
        & (pair_recipients != 0)
        & (pair_recipients != pair_senders)
    )

    # Anyone can forge a victim's From, so unverified or distrusted mail does not show who wrote to an address.
    is_verified_pair = (
        is_valid_pair
        & (flags & (MessageFlag.UNVERIFIED | MessageFlag.DISTRUSTED) == 0)[messages.recipient_hashes.row_indices]
    )

    message_id_hashes = mix64(np.where(messages.thread != 0, messages.thread, messages.message_key))
    is_authenticated = has_account & (flags & MessageFlag.AUTHENTICATED > 0)

    entries_by_type = {
        SketchType.RECIPIENTS: (pair_senders[is_valid_pair], pair_recipients[is_valid_pair]),
        SketchType.SENDERS: (pair_recipients[is_verified_pair], pair_senders[is_verified_pair]),
        SketchType.SUBJECTS: (accounts[has_account], messages.subject_hash[has_account]),
        SketchType.MESSAGE_IDS: (accounts[has_account], message_id_hashes[has_account]),
        SketchType.AUTHENTICATED: (accounts[is_authenticated], messages.subject_hash[is_authenticated]),
    }
    return merge_sketches(
        AddressSketches.concat(
            AddressSketches(key=_build_sketch_keys(addresses, sketch_type), value=values)
            for sketch_type, (addresses, values) in entries_by_type.items()
        )
    )


def build_sender_requests(accounts: Array, shard_index: int) -> SenderRequests:
    """Return a reputation request, with `shard_index` as its `shard`, for each distinct nonzero key in `accounts`."""
    accounts = sort_unique(accounts[accounts != 0])
    return SenderRequests(key=accounts, shard=np.full(len(accounts), shard_index, np.uint16))


def select_requested_sketches(sketches: AddressSketches, requests: SenderRequests) -> AddressSketches:
    """Return the rows of `sketches` that `compute_reputations` reads for `requests`."""
    requested_keys = np.sort(_SKETCH_TYPE_FIELD.clear_kind(requests.key))
    return sketches.take(search_sorted(requested_keys, _SKETCH_TYPE_FIELD.clear_kind(sketches.key))[0])


def _build_pair_keys(senders: Array, recipients: Array) -> Array:
    """Return a hash key for each ordered pair of `senders[i]` and `recipients[i]`."""
    return mix64(_SKETCH_TYPE_FIELD.clear_kind(senders)) ^ recipients


def compute_reputations(
    sketches: AddressSketches, samples: SenderSamples, requests: SenderRequests
) -> SenderReputations:
    """Return the sender's profile, `RelationFlag` bits and correspondents for each of `requests`.

    `sketches` must be the output of `merge_sketches`. `samples` are those of all shards and weeks.
    """
    accounts = sort_unique(requests.key)

    def count_values(sketch_type: SketchType) -> Array:
        """Return the number of values in the sketch of `sketch_type` of each of `accounts`."""
        return find_equal_ranges(sketches.key, _build_sketch_keys(accounts, sketch_type))[1]

    outbound = sketches.take(_SKETCH_TYPE_FIELD.has_kind(sketches.key, SketchType.RECIPIENTS))
    inbound = sketches.take(_SKETCH_TYPE_FIELD.has_kind(sketches.key, SketchType.SENDERS))
    inbound_pairs = np.sort(_build_pair_keys(inbound.key, inbound.value))
    mutual = outbound.take(search_sorted(inbound_pairs, _build_pair_keys(outbound.key, outbound.value))[0])
    starts, correspondent_counts = find_equal_ranges(mutual.key, _build_sketch_keys(accounts, SketchType.RECIPIENTS))
    correspondents = Ragged(
        mutual.value[concatenate_ranges(starts, correspondent_counts)], compute_offsets(correspondent_counts)
    )

    message_id_keys = _build_sketch_keys(accounts, SketchType.MESSAGE_IDS)
    message_id_counts = estimate_distinct_counts(sketches.key, sketches.value, message_id_keys, Senders.SKETCH)
    subject_counts = count_values(SketchType.SUBJECTS)
    counts = {
        # A sender may reuse a Message-ID, and the sketches of release 0.2.0 have none.
        "message_count": np.maximum(message_id_counts, subject_counts),
        "writer_count": count_values(SketchType.SENDERS),
        "recipient_count": count_values(SketchType.RECIPIENTS),
        "correspondent_count": correspondent_counts,
    }
    authenticates = 2 * count_values(SketchType.AUTHENTICATED) > subject_counts
    profiles = build_profiles(accounts, authenticates, samples, counts)

    reply_day_counts = get_profile_column(profiles, "reply_day_count")
    exchanges_mail = 100 * correspondent_counts >= np.maximum(Correspondents.MIN_PERCENT * counts["recipient_count"], 1)
    is_correspondent = exchanges_mail | (reply_day_counts >= Correspondents.MIN_REPLY_DAYS)
    relation_flags = RelationFlag.REPLIER * (reply_day_counts > 0) | RelationFlag.CORRESPONDENT * is_correspondent

    reputations = Table(
        sender_profile=profiles,
        relation_flags=relation_flags.astype(np.uint8),
        authenticates=authenticates,
        partners=correspondents,
    )
    return SenderReputations.from_tables(requests, reputations.take(accounts.searchsorted(requests.key)))


def build_sender_context(profiles: SenderProfiles, accounts: Array, relations: Relations) -> SenderContext:
    """Return the `SenderContext` of the messages in `relations`, whose senders are `accounts`.

    `profiles` must be sorted by key, and `relations` must have the flags of `compute_sender_flags`.
    """
    return SenderContext(
        sender_profile=look_up_profiles(profiles, accounts, relations.message_flags),
        is_reciprocated=relations.relation_flags & RelationFlag.RECIPROCATED > 0,
    )


def compute_sender_flags(messages: Addressing, reputations: SenderReputations) -> tuple[Array, Array]:
    """Return two arrays for `messages`: the senders' `RelationFlag` bits, and the updated `MessageFlag` bits.

    The `RelationFlag` bits come from `reputations`. They are 0 for a message that is flagged `FORGED`, such as an
    unauthenticated message of a sender who usually authenticates.
    """
    reputations = drop_duplicates(reputations, "key")
    relation_flags = look_up_values(
        reputations.key, reputations.relation_flags, messages.account, np.zeros(messages.row_count, np.uint8)
    )

    is_reciprocated, message_flags = match_correspondents(build_correspondent_keys(reputations).key, messages)
    relation_flags[is_reciprocated] |= np.uint8(RelationFlag.RECIPROCATED)
    return relation_flags * (message_flags & MessageFlag.FORGED == 0), message_flags


def build_correspondent_keys(reputations: SenderReputations) -> Keys:
    """Return the sorted lookup keys for `match_correspondents`, derived from `reputations`.

    There is a key for each pair of a sender and a recipient who has written to that sender, and a key for each sender
    with `authenticates` set.
    """
    pair_keys = _build_pair_keys(reputations.key[reputations.partners.row_indices], reputations.partners.values)
    return Keys(key=sort_unique(np.append(pair_keys, reputations.key[reputations.authenticates])))


def match_correspondents(correspondent_keys: Array, messages: Addressing | MatchFeatures) -> tuple[Array, Array]:
    """Return a mask of the `messages` whose recipient has written to the sender, and the updated `MessageFlag` bits.

    `correspondent_keys` come from `build_correspondent_keys`. An unverified message of a sender who usually
    authenticates is `DISTRUSTED`. It is also `FORGED`, unless it is a list post, whose signature the list may have
    invalidated.
    """
    lacks_authentication = search_sorted(correspondent_keys, messages.account)[0] & (
        messages.message_flags & MessageFlag.UNVERIFIED > 0
    )
    flags = messages.message_flags | lacks_authentication * np.uint32(MessageFlag.DISTRUSTED)
    flags |= (lacks_authentication & (flags & MessageFlag.LIST_POST == 0)) * np.uint32(MessageFlag.FORGED)

    has_written = search_sorted(correspondent_keys, _build_pair_keys(messages.account, messages.recipient_hash))[0]
    return has_written & (flags & MessageFlag.DISTRUSTED == 0), flags
