"""Stable campaign ids across runs and reprocessing.

A campaign's *lineage* is the id that a fresh store would assign: that of its oldest prior campaign, or else its lowest
message key. Only lineages affect clustering, so memberships never depend on what was published before. An *alias*
records a published id that differs from the lineage.
"""

import numpy as np

from bulksift.features.core.groups import drop_duplicates, look_up_values, mark_group_starts, search_sorted
from bulksift.features.core.key_kinds import NODE_KIND, NodeKind
from bulksift.features.core.table import Array
from bulksift.models.tables import (
    Aliases,
    CampaignOverlaps,
    Clustered,
    ClusteredPriors,
    ClusterLineages,
    ClusterOverlaps,
    ClusterTotals,
    Edges,
    InCampaign,
    PriorRepresentatives,
)


def build_prior_edges(prior_representatives: PriorRepresentatives) -> Edges:
    """Return a core-to-core edge from each of `prior_representatives` to a virtual node for its campaign."""
    is_core = np.ones(prior_representatives.row_count, bool)
    campaign_nodes = NODE_KIND.set_kind(prior_representatives.campaign, NodeKind.VIRTUAL)
    return Edges(low=campaign_nodes, high=prior_representatives.message_key, is_low_core=is_core, is_high_core=is_core)


def assign_lineages(
    clusters: ClusterTotals, representatives: Clustered, prior_representatives: ClusteredPriors, generation: int
) -> tuple[ClusterLineages, CampaignOverlaps]:
    """Return `clusters` with their lineage ids, and the lineages that are merged into an older lineage.

    A cluster inherits the id of the oldest campaign among its `prior_representatives`. Without any, its lineage id is
    the message key of the first of its `representatives`, and its `first_generation` is `generation`.
    """
    prior_representatives = drop_duplicates(prior_representatives, "cluster", "first_generation", "campaign")
    prior_representatives = prior_representatives.take(
        search_sorted(clusters.cluster, prior_representatives.cluster)[0]
    )
    is_oldest = mark_group_starts(prior_representatives.cluster)
    oldest_priors = prior_representatives.take(is_oldest)
    cluster_ids = clusters.cluster

    campaign = look_up_values(
        oldest_priors.cluster,
        oldest_priors.campaign,
        cluster_ids,
        representatives.message_key[mark_group_starts(representatives.cluster)],
    )
    first_generation = look_up_values(
        oldest_priors.cluster, oldest_priors.first_generation, cluster_ids, np.full(len(cluster_ids), generation)
    )

    merged_priors = prior_representatives.take(~is_oldest)
    merges = CampaignOverlaps(
        campaign=campaign[cluster_ids.searchsorted(merged_priors.cluster)],
        other=merged_priors.campaign,
        votes=np.zeros(merged_priors.row_count, np.int64),
    )

    is_inherited = search_sorted(oldest_priors.cluster, cluster_ids)[0]
    lineages = ClusterLineages.from_tables(
        clusters, campaign=campaign, first_generation=first_generation, inherited=is_inherited
    )
    return lineages, merges


def count_overlaps(members: Clustered, published_members: InCampaign) -> ClusterOverlaps:
    """Count the `members` of each cluster by the lineage that they have in `published_members`."""
    published_members = published_members.sort_by_columns("message_key")
    is_present, indices = search_sorted(published_members.message_key, members.message_key)
    pairs, overlap_counts = np.unique(
        np.stack([members.cluster[is_present], published_members.campaign[indices]], axis=1), axis=0, return_counts=True
    )
    return ClusterOverlaps(cluster=pairs[:, 0], other=pairs[:, 1], votes=overlap_counts)


def get_published_ids(lineages: Array, aliases: Aliases) -> Array:
    """Return the published id of each of `lineages`: its entry in `aliases`, or else the lineage itself."""
    return look_up_values(aliases.lineage, aliases.id, lineages, lineages)
