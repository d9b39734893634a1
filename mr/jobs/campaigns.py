"""Classifies clusters, and describes those that are campaigns."""

from collections.abc import Iterable, Iterator

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import rank_within_group, search_sorted, take_bottom_k
from bulksift.features.core.table import Array, Table
from bulksift.models.campaigns import evidence
from bulksift.models.campaigns.classification import (
    CAMPAIGN,
    CANDIDATE,
    NON_MEMBER,
    apply_model_vote,
    classify_clusters,
)
from bulksift.models.campaigns.kinds import count_categories, find_majority_categories
from bulksift.models.campaigns.lineage import assign_lineages
from bulksift.models.campaigns.matching import build_signatures
from bulksift.models.campaigns.membership import drop_non_members, find_campaign_senders, mark_cluster_non_members
from bulksift.models.campaigns.operations import find_infrastructure
from bulksift.models.campaigns.profiles import build_campaign_profiles
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.cluster.vectors import build_text_vectors
from bulksift.models.learn.labels import apply_user_labels, derive_labels
from bulksift.models.learn.sampling import build_full_behaviour_matrix, draw_sample, label_candidates
from bulksift.models.tables import (
    CampaignIds,
    CampaignOverlaps,
    CampaignSketches,
    ClusterClasses,
    ClusteredSenders,
    ClusterLineages,
    MemberSample,
    PriorTexts,
    Representatives,
)
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import VOCABULARY_FILES, Job, ShardTables
from bulksift.mr.jobs.protocol import Pair
from bulksift.mr.jobs.score import ScoringJob

_EVIDENCE_DATASETS = (
    ds.SUMS,
    ds.SENDERS,
    ds.RECIPIENTS,
    ds.MESSAGE_IDS,
    ds.SITES,
    ds.CLUSTER_REPRESENTATIVES,
    ds.CLUSTER_PRIORS,
    ds.MEMBER_SAMPLE,
)


class ClusterJob(Job):
    """The base class of the two jobs that classify clusters."""

    reads_summaries = True

    def classify_clusters_by_evidence(
        self, tables: ShardTables
    ) -> tuple[ClusterLineages, ClusterClasses, Representatives, MemberSample, CampaignOverlaps]:
        """Classify the clusters in `tables` from their aggregated statistics, without the model.

        Return the clusters' totals and lineages, their classes, their representatives, their sampled members, and the
        overlaps of the lineages that merge.
        """
        representatives = take_bottom_k(
            tables[ds.CLUSTER_REPRESENTATIVES], "cluster", "message_key", thresholds.Evidence.REPRESENTATIVES
        )
        members = evidence.sample_members(tables[ds.MEMBER_SAMPLE])
        totals = evidence.merge_cluster_totals(
            tables[ds.SUMS], tables[ds.SENDERS], tables[ds.RECIPIENTS], tables[ds.MESSAGE_IDS], tables[ds.SITES]
        )

        clusters, merges = assign_lineages(totals, representatives, tables[ds.CLUSTER_PRIORS], self.context.generation)
        class_codes = classify_clusters(clusters, self.settings)
        campaign_ids = clusters.campaign * np.isin(class_codes, (CAMPAIGN, CANDIDATE))

        sender_keys = ClusteredSenders.concat(map(ClusteredSenders.from_tables, (members, tables[ds.CLUSTER_PRIORS])))
        senders = find_campaign_senders(clusters.cluster, sender_keys)
        classes = ClusterClasses.from_tables(
            senders,
            cluster=clusters.cluster,
            cluster_class=class_codes,
            campaign=campaign_ids,
            category=np.zeros(clusters.row_count, np.uint8),
        )

        # A prior campaign may have only non-members, and no members, in this run.
        has_members = np.isin(clusters.cluster, members.cluster[~mark_cluster_non_members(members, classes)])
        classes = classes.with_columns(
            cluster_class=np.where(has_members, class_codes, NON_MEMBER), campaign=campaign_ids * has_members
        )
        return clusters, classes, representatives, drop_non_members(members, classes), merges


class ClassifyClusters(ClusterJob):
    """Totals each cluster, and labels its representatives with the label model. Only those are candidates for the
    training sample, so that no campaign dominates it.
    """

    stage = "rulings"
    inputs = (*_EVIDENCE_DATASETS, ds.CLUSTER_OVERLAPS)
    saves = (ds.CANDIDATES, ds.CAMPAIGN_OVERLAPS, ds.SAMPLE_CANDIDATES, ds.INFRASTRUCTURE)
    needs = (ds.LABEL_MODEL,)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterable[Pair]:
        """Classify the clusters in the `tables` of `shard`.

        Save the training sample candidates and the candidate campaigns with their infrastructure and overlaps.
        """
        if not tables[ds.SUMS].row_count:
            return ()
        clusters, classes, representatives, members, merges = self.classify_clusters_by_evidence(tables)

        representatives = representatives.take(representatives.relation_flags & RelationFlag.INDICATOR_ONLY == 0)
        campaign_ids = derive_labels(representatives, classes).campaign
        labels = label_candidates(representatives, campaign_ids, self.label_model, clusters)
        quota = self.compute_shard_quota(self.settings.compute_sample_size(self.context.messages))
        sample = draw_sample(labels, representatives, self.label_model, quota, clusters)
        self.save_table(ds.SAMPLE_CANDIDATES, shard, sample)

        candidates = classes.take(classes.campaign != 0)
        self.save_table(ds.CANDIDATES, shard, CampaignIds.from_tables(candidates))
        members = members.take(search_sorted(candidates.cluster, members.cluster)[0])
        self.save_table(ds.INFRASTRUCTURE, shard, find_infrastructure(candidates.campaign, members))

        cluster_overlaps = tables[ds.CLUSTER_OVERLAPS]
        is_candidate, indices = search_sorted(candidates.cluster, cluster_overlaps.cluster)
        overlaps = CampaignOverlaps.from_tables(
            cluster_overlaps.take(is_candidate), campaign=candidates.campaign[indices]
        )
        self.save_table(ds.CAMPAIGN_OVERLAPS, shard, CampaignOverlaps.concat([merges, overlaps]))
        return ()


class DescribeCampaigns(ClusterJob, ScoringJob):
    """Selects the campaigns by the model's vote, sends each cluster's class to the shards of its members,
    and describes the campaigns.
    """

    stage = "campaigns"
    inputs = (*_EVIDENCE_DATASETS, ds.CLUSTER_OUTLIERS)
    outputs = (ds.CLUSTER_CLASSES,)
    saves = (ds.CAMPAIGNS, ds.OUTLIERS, ds.REPRESENTATIVES, ds.SIGNATURES)
    needs = (*VOCABULARY_FILES, ds.MODEL, ds.LABEL_MODEL, ds.USER_LABELS)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Send the final class of each cluster in the `tables` of `shard`, and save the campaigns' profiles."""
        sums = tables[ds.SUMS]
        if not sums.row_count:
            return
        clusters, classes, representatives, members, _ = self.classify_clusters_by_evidence(tables)
        representatives = drop_non_members(representatives, classes)

        candidate_clusters = classes.cluster[classes.cluster_class == CANDIDATE]
        voters = representatives.take(search_sorted(candidate_clusters, representatives.cluster)[0])
        behaviour_matrix = build_full_behaviour_matrix(voters, clusters)
        scores, _ = self.model.compute_scores(voters, behaviour_matrix)

        # A sender chooses the words, so the term score cannot outvote a label model that is certain.
        is_certain = self.label_model.compute_log_odds(behaviour_matrix) > thresholds.Learning.CERTAIN_LOG_ODDS
        classes = apply_model_vote(classes, clusters, voters, (scores > self.model.threshold) | is_certain)

        category_counts = self._count_categories(representatives, clusters, classes)
        classes = classes.with_columns(category=find_majority_categories(category_counts))

        cluster_indices = clusters.cluster.searchsorted(sums.cluster)
        yield from self.send_table(ds.CLUSTER_CLASSES, classes.take(cluster_indices), target_shards=sums.shard)

        if classes.campaign.any():
            is_campaign = classes.cluster_class == CAMPAIGN
            campaigns = clusters.take(is_campaign)
            self._save_campaign_tables(
                shard, campaigns, category_counts[is_campaign], classes, representatives, members, tables
            )

    def _count_categories(
        self, representatives: Representatives, clusters: ClusterLineages, classes: ClusterClasses
    ) -> Array:
        """Return the number of `representatives` in each category, for each of `clusters` and their `classes`.

        The counts are 0 for a cluster that is no campaign.
        """
        labels = apply_user_labels(derive_labels(representatives, classes), self.read_shared_table(ds.USER_LABELS))
        is_member = labels.campaign != 0
        categories = self.model.assign_categories(
            representatives,
            build_full_behaviour_matrix(representatives, clusters),
            is_member,
            np.zeros(representatives.row_count, np.uint8),
            labels.category_label,
        )
        cluster_indices = clusters.cluster.searchsorted(representatives.cluster)
        return count_categories(cluster_indices[is_member], categories[is_member], clusters.row_count)

    def _save_campaign_tables(
        self,
        shard: int,
        campaigns: ClusterLineages,
        category_counts: Array,
        classes: ClusterClasses,
        representatives: Representatives,
        members: MemberSample,
        tables: ShardTables,
    ) -> None:
        """Save the profiles, outliers, signatures and representatives of `campaigns` for `shard`.

        `category_counts` has a row for each of `campaigns`. `classes`, `representatives`, `members` and the outliers in
        `tables` may also cover other clusters.
        """

        def filter_campaign_rows[AnyTable: Table](table: AnyTable) -> AnyTable:
            """Return the rows of `table` whose `cluster` is in `campaigns`."""
            return table.take(search_sorted(campaigns.cluster, table["cluster"])[0])

        def look_up_campaigns(cluster_ids: Array) -> ClusterLineages:
            """Return the row of `campaigns` for each of `cluster_ids`."""
            return campaigns.take(campaigns.cluster.searchsorted(cluster_ids))

        representatives = filter_campaign_rows(representatives)
        members = filter_campaign_rows(members)
        outliers = filter_campaign_rows(
            drop_non_members(evidence.select_outliers(tables[ds.CLUSTER_OUTLIERS]), classes)
        )

        vectors = build_text_vectors(representatives, self.vocabulary, self.context.best_signals, self.settings)
        sketches = CampaignSketches(
            sender_sketch=evidence.list_sketch_values(tables[ds.SENDERS], campaigns.cluster),
            recipient_sketch=evidence.list_sketch_values(tables[ds.RECIPIENTS], campaigns.cluster),
        )
        profiles, campaign_outliers = build_campaign_profiles(
            campaigns,
            sketches,
            members,
            representatives,
            outliers,
            category_counts,
            vectors,
            self.vocabulary,
            self.settings,
        )
        self.save_table(ds.CAMPAIGNS, shard, profiles)
        self.save_table(ds.OUTLIERS, shard, campaign_outliers)

        senders = classes.take(classes.cluster.searchsorted(representatives.cluster))
        signatures = build_signatures(representatives, senders.campaign, senders, vectors, self.vocabulary)
        self.save_table(ds.SIGNATURES, shard, signatures)

        retained_representatives = representatives.take(
            rank_within_group(representatives.cluster) < thresholds.Evidence.PERSISTED_REPRESENTATIVES
        )
        prior_texts = PriorTexts.from_tables(
            look_up_campaigns(retained_representatives.cluster), retained_representatives
        )
        self.save_table(ds.REPRESENTATIVES, shard, prior_texts)
