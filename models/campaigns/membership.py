"""Detection of non-members: messages that resemble a campaign but are not from its sender. Used by `run` and `score`.

Anyone can send copies of a personal message or of a bank's notice, so similarity alone must not classify the original
as bulk.
"""

import numpy as np

from bulksift.features.core.groups import find_group_bounds, look_up_values, mark_group_starts
from bulksift.features.core.table import Array, Table
from bulksift.features.signals.flags import AUTOMATED_FLAGS, MessageFlag
from bulksift.features.tables import SenderKeys
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.tables import CampaignSenders, ClusterClasses, ClusteredSenders, Relations

_NON_CORRESPONDENCE_FLAGS = np.uint32(AUTOMATED_FLAGS | MessageFlag.UNVERIFIED)


def _find_modes(cluster_ids: Array, value_cluster_ids: Array, values: Array) -> tuple[Array, Array]:
    """Return the mode of `values`, and the mode's occurrence count, for each of the sorted `cluster_ids`.

    `value_cluster_ids` has the cluster id of each of `values`.
    """
    rows = Table(cluster=value_cluster_ids, value=values).sort_by_columns("cluster", "value")
    starts, counts = find_group_bounds(rows["cluster"], rows["value"])
    modes = Table(rows.take(starts), count=counts).take(np.lexsort([-counts, rows["cluster"][starts]]))
    modes = modes.take(mark_group_starts(modes["cluster"]))

    mode_values = look_up_values(modes["cluster"], modes["value"], cluster_ids, np.zeros(len(cluster_ids), np.uint64))
    mode_counts = look_up_values(modes["cluster"], modes["count"], cluster_ids, np.zeros(len(cluster_ids), np.int64))
    return mode_values, mode_counts


def find_campaign_senders(cluster_ids: Array, members: ClusteredSenders) -> CampaignSenders:
    """Return the majority sender and the forged domain of each of the sorted `cluster_ids`, from the sampled `members`.

    The sender is 0 unless it sent more than half of the members, and the domain is 0 unless more than half of the
    members are flagged `FORGED`.
    """
    members = members.take(np.isin(members.cluster, cluster_ids))
    member_counts = np.bincount(cluster_ids.searchsorted(members.cluster), minlength=len(cluster_ids))
    main_sender, main_sender_counts = _find_modes(cluster_ids, members.cluster, members.sender_hash)

    forged = members.take(members.message_flags & MessageFlag.FORGED > 0)
    forged_counts = np.bincount(cluster_ids.searchsorted(forged.cluster), minlength=len(cluster_ids))
    site, _ = _find_modes(cluster_ids, forged.cluster, forged.site)

    return CampaignSenders(
        main_sender_hash=main_sender * (2 * main_sender_counts > member_counts),
        forged_site=site * (2 * forged_counts > member_counts),
    )


def mark_non_members(messages: SenderKeys, relation_flags: Array, senders: CampaignSenders) -> Array:
    """Return a mask of the `messages` that do not belong to the campaign in the same row of `senders`.

    A message is a non-member if it has `RECIPROCATED` in `relation_flags`, has no `_NON_CORRESPONDENCE_FLAGS` and is
    not from `main_sender_hash`, or if it is `AUTHENTICATED` mail of `forged_site`.
    """
    is_correspondence = (relation_flags & RelationFlag.RECIPROCATED > 0) & (
        messages.message_flags & _NON_CORRESPONDENCE_FLAGS == 0
    )
    is_impersonated = (messages.message_flags & MessageFlag.AUTHENTICATED > 0) & (messages.site == senders.forged_site)
    return (is_correspondence & (messages.sender_hash != senders.main_sender_hash)) | is_impersonated


def mark_cluster_non_members(members: Relations, clusters: ClusterClasses) -> Array:
    """Return a mask of the `members` that `mark_non_members` excludes from their campaign in `clusters`.

    `clusters` must be sorted by cluster id.
    """
    campaigns = clusters.take(clusters.campaign != 0)
    is_non_member = np.isin(members.cluster, campaigns.cluster)

    candidates = Relations.from_tables(members).take(is_non_member)
    senders = campaigns.take(campaigns.cluster.searchsorted(candidates.cluster))
    is_non_member[is_non_member] = mark_non_members(candidates, candidates.relation_flags, senders)
    return is_non_member


def drop_non_members[AnyMembers: Relations](members: AnyMembers, clusters: ClusterClasses) -> AnyMembers:
    """Return `members` without the non-members of the campaigns in `clusters`, unless a cluster would become empty."""
    is_non_member = mark_cluster_non_members(members, clusters)
    return members.take(~is_non_member | ~np.isin(members.cluster, members.cluster[~is_non_member]))
