"""Assigns each message to its cluster, and aggregates each cluster's members per shard."""

from collections.abc import Iterator

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import look_up_values, search_sorted, take_bottom_k, take_by_key
from bulksift.features.core.table import Array
from bulksift.features.tables import MessageKeys
from bulksift.models.campaigns import evidence
from bulksift.models.campaigns.lineage import count_overlaps
from bulksift.models.campaigns.senders import build_sender_context, compute_sender_flags
from bulksift.models.campaigns.threads import RelationFlag, compute_thread_flags
from bulksift.models.categories import NO_CATEGORY
from bulksift.models.cluster.density import look_up_clusters
from bulksift.models.learn.labels import apply_user_labels, apply_votes
from bulksift.models.learn.sampling import draw_sample, label_candidates
from bulksift.models.tables import (
    ClusteredPriors,
    Members,
    MemberSample,
    NodeDistances,
    Outliers,
    Representatives,
    SampleCandidates,
    SenderProfiles,
)
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import Job, ShardTables
from bulksift.mr.jobs.protocol import Pair

_PERSON_FLAGS = RelationFlag.RECIPROCATED | RelationFlag.CORRESPONDENT | RelationFlag.REPLIER


def _look_up_mean_distances(messages: MessageKeys, tables: ShardTables) -> Array:
    """Return the mean neighbour distance of each of `messages`, or 0 if `MEAN_DISTANCES` in `tables` has no row."""
    distances = tables[ds.MEAN_DISTANCES].sort_by_columns("message_key")
    return look_up_values(
        distances.message_key, distances.distance, messages.message_key, np.zeros(messages.row_count, np.int64)
    )


def _mark_indicator_only_messages(messages: MessageKeys, distances: NodeDistances) -> Array:
    """Return a boolean mask of the `messages` that are linked to a cluster only by a shared indicator.

    These are the messages whose row in `distances` has `is_only_tied` set.
    """
    indicator_only_keys = np.sort(distances.message_key[distances.is_only_tied])
    return search_sorted(indicator_only_keys, messages.message_key)[0]


class Evidence(Job):
    """Sends bounded-size aggregates of this shard's cluster members to each cluster's shard. It also labels each
    message with the label model, counts each signal against those labels, and saves training sample candidates from the
    mail that is in no cluster, is linked to one only by an indicator, or has a user label.
    """

    stage = "evidence"
    inputs = (
        ds.METADATA,
        ds.TEXTS,
        ds.TRAINING_FEATURES,
        ds.THREADS,
        ds.REPUTATIONS,
        ds.CLUSTERS,
        ds.PROXIES,
        ds.MEAN_DISTANCES,
        ds.PRIOR_REPRESENTATIVES,
        ds.PUBLISHED,
    )
    outputs = (
        *(ds.RELATIONS, ds.SUMS, ds.SENDERS, ds.RECIPIENTS, ds.MESSAGE_IDS, ds.SITES, ds.MEMBER_SAMPLE),
        *(ds.CLUSTER_OUTLIERS, ds.CLUSTER_REPRESENTATIVES, ds.CLUSTER_PRIORS, ds.CLUSTER_OVERLAPS),
    )
    saves = (ds.SAMPLE_CANDIDATES, ds.CONTINGENCY)
    needs = (ds.USER_LABELS, ds.LABEL_MODEL)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Assign the messages in the `tables` of `shard` to clusters, and send each cluster's aggregates.

        Also save the shard's contingency table and training sample candidates.
        """

        def get_cluster_ids(messages: MessageKeys) -> Array:
            """Return the cluster ID of each of `messages`."""
            return look_up_clusters(messages.message_key, tables[ds.CLUSTERS], tables[ds.PROXIES])

        priors = tables[ds.PRIOR_REPRESENTATIVES]
        metadata = tables[ds.METADATA].sort_by_columns("message_key")
        yield from self.send_table(
            ds.CLUSTER_PRIORS, ClusteredPriors.from_tables(priors, cluster=get_cluster_ids(priors))
        )

        relation_flags, message_flags = compute_sender_flags(metadata, tables[ds.REPUTATIONS])
        relation_flags |= compute_thread_flags(metadata, tables[ds.THREADS])
        is_indicator_only = _mark_indicator_only_messages(metadata, tables[ds.MEAN_DISTANCES])
        relation_flags[is_indicator_only] |= np.uint8(RelationFlag.INDICATOR_ONLY)

        # A person may mention a campaign's URL, which does not make the message a member.
        is_personal_mention = is_indicator_only & (relation_flags & _PERSON_FLAGS > 0)
        messages = Members.from_tables(
            metadata,
            cluster=get_cluster_ids(metadata) * ~is_personal_mention,
            relation_flags=relation_flags,
            message_flags=message_flags,
        )
        yield from self.send_table(ds.RELATIONS, messages)

        if not messages.row_count:
            return

        features = tables.pop_table(ds.TRAINING_FEATURES).sort_by_columns("message_key")
        profiles = SenderProfiles.from_tables(tables[ds.REPUTATIONS]).sort_by_columns("key")
        candidates = SampleCandidates.from_tables(
            messages,
            features.select_columns("signals", "fields", "words"),
            build_sender_context(profiles, messages.account, messages),
        )
        self._save_training_tables(shard, candidates)

        is_clustered = messages.cluster != 0
        if is_clustered.any():
            yield from self._send_cluster_aggregates(shard, messages.take(is_clustered), candidates, tables)

    def _save_training_tables(self, shard: int, messages: SampleCandidates) -> None:
        """Label the `messages` of `shard`, and save their contingency table and their sample candidates."""
        user_labels = self.read_shared_table(ds.USER_LABELS)
        labels = label_candidates(messages, np.zeros(messages.row_count, np.uint64), self.label_model)
        labels = apply_user_labels(apply_votes(labels, user_labels), user_labels)
        self.save_contingency_table(shard, messages, labels)

        is_indicator_only = messages.relation_flags & RelationFlag.INDICATOR_ONLY > 0
        is_eligible = (
            (messages.cluster == 0) | labels.is_user_label | (labels.category_label != NO_CATEGORY) | is_indicator_only
        )
        quota = self.compute_shard_quota(self.settings.compute_sample_size(self.context.messages))
        sample = draw_sample(labels.take(is_eligible), messages, self.label_model, quota)
        self.save_table(ds.SAMPLE_CANDIDATES, shard, sample)

    def _send_cluster_aggregates(
        self, shard: int, members: Members, candidates: SampleCandidates, tables: ShardTables
    ) -> Iterator[Pair]:
        """Send the sums, sketches, samples, outliers, overlaps and representatives of the `members` in `shard`.

        `candidates` has the members' features, and `tables` their distances, texts and published campaigns.
        """
        yield from self.send_table(ds.SUMS, evidence.sum_cluster_members(members, shard))
        for dataset, sketch in zip(
            (ds.SENDERS, ds.RECIPIENTS, ds.MESSAGE_IDS, ds.SITES), evidence.build_sketches(members), strict=True
        ):
            yield from self.send_table(dataset, sketch)

        yield from self.send_table(ds.MEMBER_SAMPLE, evidence.sample_members(MemberSample.from_tables(members)))
        yield from self.send_table(
            ds.CLUSTER_OUTLIERS,
            evidence.select_outliers(Outliers.from_tables(members, distance=_look_up_mean_distances(members, tables))),
        )
        yield from self.send_table(ds.CLUSTER_OVERLAPS, count_overlaps(members, tables[ds.PUBLISHED]))

        selected_members = take_bottom_k(members, "cluster", "message_key", thresholds.Evidence.REPRESENTATIVES)
        texts = take_by_key(tables[ds.TEXTS], "message_key", selected_members.message_key)
        features = take_by_key(candidates, "message_key", selected_members.message_key)

        # The other columns come from `selected_members`, whose `message_flags` include the sender's reputation.
        representatives = Representatives.from_tables(
            selected_members,
            texts.select_columns(
                "terms",
                "counts",
                "term_positions",
                "template",
                "indicators",
                "indicator_contexts",
                "prefix_hash",
                "suffix_hash",
            ),
            features.select_columns("signals", "fields", "words", "sender_profile", "is_reciprocated"),
        )
        yield from self.send_table(ds.CLUSTER_REPRESENTATIVES, representatives)
