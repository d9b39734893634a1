"""Per-cluster statistics, in forms that shards can compute independently and merge exactly."""

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import (
    aggregate_by_key,
    estimate_distinct_counts,
    rank_within_group,
    search_sorted,
    take_bottom_k,
)
from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array, Ragged
from bulksift.features.signals.flags import MessageFlag
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.tables import (
    ClusterActivity,
    ClusterSums,
    ClusterTotals,
    MemberSample,
    Outliers,
    ShardSums,
    Sketches,
)

_MESSAGE_FLAGS_BY_COLUMN = {
    name: MessageFlag[name.upper()]
    for name in ("claims_reply", "list_post", "unsubscribe", "automated", "authenticated", "forged")
}
_RELATION_FLAGS_BY_COLUMN = {
    "answered": RelationFlag.ANSWERED,
    "conversing": RelationFlag.ANSWERS | RelationFlag.ANSWERED,
    "reciprocated": RelationFlag.RECIPROCATED,
    "from_people": RelationFlag.CORRESPONDENT,
    "from_repliers": RelationFlag.REPLIER,
    "tied": RelationFlag.INDICATOR_ONLY,
}
_MISSING_TIME = np.iinfo(np.int64).max


def _merge_sums(cluster_sums: ClusterSums) -> ClusterSums:
    """Merge the rows of `cluster_sums` by cluster: add the counts and combine the time ranges."""
    sum_reductions = dict.fromkeys(["size", "exchanged", *_MESSAGE_FLAGS_BY_COLUMN, *_RELATION_FLAGS_BY_COLUMN], np.add)
    return ClusterSums.from_tables(
        aggregate_by_key(cluster_sums, "cluster", first_seen=np.minimum, last_seen=np.maximum, **sum_reductions)
    )


def sum_cluster_members(members: ClusterActivity, shard_index: int) -> ShardSums:
    """Return the size, time span and member count per message flag and relation flag of each cluster in `members`.

    Each row has `shard_index` in its `shard` column.
    """
    received = members.received
    in_thread = members.relation_flags & (RelationFlag.ANSWERS | RelationFlag.ANSWERED) > 0
    is_exchanged = (in_thread & (members.relation_flags & RelationFlag.RECIPROCATED > 0)) | (
        members.message_flags & MessageFlag.CONVERSING > 0
    )

    rows = ClusterSums(
        cluster=members.cluster,
        size=np.ones(members.row_count, np.int64),
        first_seen=np.where(received > 0, received, _MISSING_TIME),
        last_seen=received,
        exchanged=is_exchanged.astype(np.int64),
        **{
            name: (members.message_flags & flag > 0).astype(np.int64) for name, flag in _MESSAGE_FLAGS_BY_COLUMN.items()
        },
        **{
            name: (members.relation_flags & flag > 0).astype(np.int64)
            for name, flag in _RELATION_FLAGS_BY_COLUMN.items()
        },
    )
    merged = _merge_sums(rows)
    return ShardSums.from_tables(merged, shard=np.full(merged.row_count, shard_index, np.uint16))


def build_sketches(members: ClusterActivity) -> list[Sketches]:
    """Return bottom-k sketches of the senders, recipients, Message-IDs and sites of each cluster in `members`.

    Messages with the same Message-ID and the same sender count as one value.
    """
    message_id_hash = np.where(members.thread != 0, mix64(members.thread ^ mix64(members.sender_hash)), 0)

    # Missing values are not known to be equal, so each counts as distinct.
    value_columns = (
        np.where(key != 0, key, mix64(members.message_key))
        for key in (members.sender_hash, members.mailbox, message_id_hash, members.site)
    )
    return [
        take_bottom_k(Sketches(cluster=members.cluster, value=value), "cluster", "value", thresholds.Evidence.SKETCH)
        for value in value_columns
    ]


def sample_members(members: MemberSample) -> MemberSample:
    """Return each cluster's `Evidence.MEMBER_SAMPLE` `members` with the lowest message keys.

    Message keys are hashes, so this is a uniform random sample.
    """
    return take_bottom_k(members, "cluster", "message_key", thresholds.Evidence.MEMBER_SAMPLE)


def select_outliers(members: Outliers) -> Outliers:
    """Return each cluster's `Evidence.OUTLIERS` `members` with the greatest mean distance to their neighbours."""
    order = np.lexsort([members.message_key, -members.distance, members.cluster])
    return members.take(order[rank_within_group(members.cluster[order]) < thresholds.Evidence.OUTLIERS])


def merge_cluster_totals(
    cluster_sums: ClusterSums,
    sender_sketches: Sketches,
    recipient_sketches: Sketches,
    message_id_sketches: Sketches,
    site_sketches: Sketches,
) -> ClusterTotals:
    """Merge all shards' `cluster_sums` into one row per cluster, and add estimated distinct counts.

    The counts come from `sender_sketches`, `recipient_sketches`, `message_id_sketches` and `site_sketches`.
    """
    totals = _merge_sums(cluster_sums)

    def count_distinct_values(sketches: Sketches) -> Array:
        """Merge `sketches`, and return the estimated distinct count of each cluster in `totals`."""
        sketch_size = thresholds.Evidence.SKETCH
        sketches = take_bottom_k(sketches, "cluster", "value", sketch_size)
        counts = estimate_distinct_counts(sketches.cluster, sketches.value, totals.cluster, sketch_size)
        return np.minimum(counts, totals.size)

    return ClusterTotals.from_tables(
        totals,
        senders=count_distinct_values(sender_sketches),
        recipients=count_distinct_values(recipient_sketches),
        message_id_count=count_distinct_values(message_id_sketches),
        sites=count_distinct_values(site_sketches),
        first_seen=np.where(totals.first_seen == _MISSING_TIME, 0, totals.first_seen),
    )


def list_sketch_values(sketches: Sketches, cluster_ids: Array) -> Ragged:
    """Return the `Evidence.STORED_SKETCH` lowest values in `sketches` of each of the sorted `cluster_ids`."""
    sketches = take_bottom_k(sketches, "cluster", "value", thresholds.Evidence.STORED_SKETCH)
    is_listed, indices = search_sorted(cluster_ids, sketches.cluster)
    return Ragged.from_row_indices(sketches.value[is_listed], indices, len(cluster_ids))


def estimate_union_sizes(sketch_lists: Ragged, group_ids: Array) -> Array:
    """Return the size of the union of the `sketch_lists` of each distinct value of `group_ids`, in ascending order."""
    sketch_size = thresholds.Evidence.STORED_SKETCH
    sketches = Sketches(cluster=group_ids[sketch_lists.row_indices], value=sketch_lists.values)
    sketches = take_bottom_k(sketches, "cluster", "value", sketch_size)
    return estimate_distinct_counts(sketches.cluster, sketches.value, np.unique(group_ids), sketch_size)
