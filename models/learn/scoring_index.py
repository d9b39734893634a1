"""The state of a run that scoring uses in addition to the forest: campaigns, senders and user labels."""

import io
from typing import Any

import numpy as np

from bulksift.features.core.codec import encode_frame, read_frames
from bulksift.features.core.groups import drop_duplicates, look_up_values, search_sorted, sort_unique
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Array, Table
from bulksift.features.tables import MatchFeatures, MessageKeys
from bulksift.models.campaigns.kinds import KINDS_BY_CATEGORY
from bulksift.models.campaigns.matching import CampaignIndex
from bulksift.models.campaigns.sender_profiles import look_up_profiles
from bulksift.models.campaigns.senders import match_correspondents
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.learn.labels import look_up_user_labels
from bulksift.models.learn.verdicts import VerdictEvidence, build_verdict_evidence
from bulksift.models.tables import CampaignKinds, Keys, SenderContext, SenderProfiles, Signatures, UserLabels

_TABLES: tuple[type[Rows], ...] = (Signatures, CampaignKinds, Keys, MessageKeys, UserLabels, SenderProfiles)


class ScoringIndex:
    """Lookup tables of a run's campaigns, keyed by published id, and of its correspondents and user labels."""

    def __init__(
        self,
        signatures: Signatures,
        kinds: CampaignKinds,
        correspondent_keys: Keys,
        answered_messages: MessageKeys,
        user_labels: UserLabels,
        sender_profiles: SenderProfiles,
    ) -> None:
        """Index `signatures`, and sort the other tables for binary search.

        `correspondent_keys` come from `build_correspondent_keys`. `answered_messages` are the messages whose verdict
        depends on a stored reply. Of several `sender_profiles` of one sender, the first is used.
        """
        self._signatures = signatures
        self._kinds = drop_duplicates(kinds, "campaign")
        self._categories = np.zeros(self._kinds.row_count, np.uint8)
        for category, kind in KINDS_BY_CATEGORY.items():
            self._categories[self._kinds.kind == np.array(kind.encode(), object)] = category
        self._correspondent_keys = Keys(key=sort_unique(correspondent_keys.key))
        self._labels = user_labels.sort_by_columns("column", "key")
        self._answered_messages = MessageKeys(message_key=sort_unique(answered_messages.message_key))
        self._sender_profiles = drop_duplicates(sender_profiles, "key")
        self.index = CampaignIndex(signatures)

    def to_bytes(self) -> bytes:
        """Serialize the index, for distribution to the scoring tasks."""
        tables = (
            self._signatures,
            self._kinds,
            self._correspondent_keys,
            self._answered_messages,
            self._labels,
            self._sender_profiles,
        )
        return b"".join(encode_frame(table if table.row_count else Table()) for table in tables)

    @classmethod
    def from_bytes(cls, serialized_index: bytes) -> ScoringIndex:
        """Deserialize an index from `serialized_index`, the output of `to_bytes`."""
        typed_frames = zip(_TABLES, read_frames(io.BytesIO(serialized_index), "known"), strict=True)
        tables: list[Any] = [
            row_type.from_tables(table) if table.row_count else row_type.empty() for row_type, table in typed_frames
        ]
        return cls(*tables)

    def get_kind(self, campaign_id: int) -> str | None:
        """Return the kind (such as "newsletter") of `campaign_id`, or None if the id is not in the index."""
        is_present, indices = search_sorted(self._kinds.campaign, np.array([campaign_id], np.uint64))
        return decode_utf8_lossy(self._kinds.kind[indices[0]]) if is_present[0] else None

    def look_up_categories(self, campaign_ids: Array) -> Array:
        """Return the category that corresponds to the kind of each of `campaign_ids`, or `NO_CATEGORY`."""
        no_categories = np.zeros(len(campaign_ids), np.uint8)
        return look_up_values(self._kinds.campaign, self._categories, campaign_ids, no_categories)

    def look_up_senders[AnyMessages: MatchFeatures](self, messages: AnyMessages) -> tuple[AnyMessages, SenderContext]:
        """Return `messages` with the flags that their senders' history implies, and their `SenderContext`."""
        is_reciprocated, message_flags = match_correspondents(self._correspondent_keys.key, messages)
        sender_profiles = look_up_profiles(self._sender_profiles, messages.account, message_flags)
        senders = SenderContext(sender_profile=sender_profiles, is_reciprocated=is_reciprocated)
        return messages.with_columns(message_flags=message_flags), senders

    def collect_evidence(
        self, messages: MatchFeatures, senders: SenderContext, is_bulk_candidate: Array
    ) -> VerdictEvidence:
        """Return the verdict evidence for `messages` and `senders`, which come from `look_up_senders`.

        It is what the indexed run would have computed. Indicator signatures match only the messages for which
        `is_bulk_candidate` is True.
        """
        is_answered = search_sorted(self._answered_messages.message_key, messages.message_key)[0]
        relation_flags = senders.is_reciprocated * np.uint8(RelationFlag.RECIPROCATED)
        relation_flags |= is_answered * np.uint8(RelationFlag.ANSWERED)

        campaign_ids = self.index.find_campaigns(messages, relation_flags, is_bulk_candidate)
        labels = look_up_user_labels(messages, campaign_ids, self._labels)
        return build_verdict_evidence(messages.message_flags, relation_flags, campaign_ids, *labels)
