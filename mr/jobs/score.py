"""Scores mail with the serialized forest."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from bulksift.features.core.groups import drop_duplicates, look_up_values, mark_group_starts, take_by_key
from bulksift.features.core.table import Array, Table
from bulksift.features.extract import batch_messages
from bulksift.features.mail.deliveries import Delivery
from bulksift.features.tables import Deliveries, Features, MatchTerms, MessageKeys, Texts, TrainingFeatures
from bulksift.models.campaigns.classification import NON_MEMBER
from bulksift.models.campaigns.matching import CampaignIndex
from bulksift.models.campaigns.operations import count_outside_uses
from bulksift.models.campaigns.sender_profiles import build_unknown_senders, drop_default_profiles
from bulksift.models.campaigns.senders import build_sender_context
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.categories import CATEGORIES
from bulksift.models.learn.behaviour import build_behaviour_matrix
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN, apply_user_labels, derive_labels
from bulksift.models.learn.model import Model
from bulksift.models.learn.scoring_index import ScoringIndex
from bulksift.models.learn.verdicts import (
    VERDICTS,
    build_results,
    build_verdict_evidence,
    count_message_volume,
    decide_verdicts,
    select_borderline_decisions,
)
from bulksift.models.tables import (
    Borderline,
    ClassifiedLabels,
    ClusterClasses,
    Decisions,
    FalseMatches,
    KeyedPredictions,
    NonMemberCounts,
    Outcomes,
    Results,
    SenderContext,
    SenderProfiles,
    Verdicts,
)
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import Job, ShardTables, build_counters
from bulksift.mr.jobs.mail import REPORT_DATASETS, MailJob
from bulksift.mr.jobs.protocol import Pair
from bulksift.mr.jobs.read import ParsingJob


class ScoringJob(Job):
    """The base class of the jobs that use a model."""

    @cached_property
    def model(self) -> Model:
        """The run's `Model`, with `SCORING_INDEX` if that is in `needs`."""
        model_data = self.get_shared_path(ds.MODEL).read_bytes()
        index_data = self.get_shared_path(ds.SCORING_INDEX).read_bytes() if ds.SCORING_INDEX in self.needs else b""
        scoring_index = ScoringIndex.from_bytes(index_data) if index_data else None
        return Model(model_data, ds.MODEL.name, scoring_index)

    def save_results(self, shard: int, results: Results, features: TrainingFeatures, senders: SenderContext) -> None:
        """Save the `results` of `shard`, and their volume and verdict counts, so that the driver need not read them.

        Also save the `features` and `senders` of the messages whose scores are nearest to the threshold.
        `features` must be sorted by key.
        """
        self.save_table(ds.RESULTS, shard, results)
        if features.row_count:
            borderline = select_borderline_decisions(Decisions.from_tables(results), self.model.threshold)
            rows = features.message_key.searchsorted(borderline.message_key)
            columns = Table(TrainingFeatures.from_tables(features), **senders).take(rows)
            self.save_table(
                ds.BORDERLINE, shard, Borderline.from_tables(borderline, columns, message_key=borderline.message_key)
            )

        is_counted = mark_group_starts(results.message_key) & (results.problem == b"")
        self.save_table(ds.VOLUME, shard, count_message_volume(Outcomes.from_tables(results).take(is_counted)))

        counts = {
            "in_campaigns": np.count_nonzero(results.campaign[is_counted]),
            "familiar": results.known_header_percent[is_counted].sum(),
        }
        counts.update(zip(VERDICTS, np.bincount(results.verdict[is_counted], minlength=len(VERDICTS)), strict=True))
        category_counts = np.bincount(results.category[is_counted], minlength=len(CATEGORIES))
        counts.update((name, count) for name, count in zip(CATEGORIES, category_counts, strict=True) if name)
        self.save_table(ds.VERDICT_COUNTERS, shard, build_counters({**counts, "rows": results.row_count}))


RESULT_TABLES = (ds.RESULTS, ds.BORDERLINE, ds.VOLUME, ds.VERDICT_COUNTERS)


class Score(ScoringJob):
    """Computes each message's score and verdict. It counts each signal against the final labels, and the uses of the
    campaigns' infrastructure in other mail. It also matches personal mail against the campaigns' signatures, as
    `score` will.
    """

    stage = "score"
    inputs = (ds.DELIVERIES, ds.TRAINING_FEATURES, ds.TEXTS, ds.RELATIONS, ds.REPUTATIONS, ds.CLUSTER_CLASSES)
    saves = (*RESULT_TABLES, ds.CONTINGENCY, ds.USES, ds.FALSE_MATCHES, ds.ANSWERED, ds.NON_MEMBERS)
    needs = (ds.MODEL, ds.USER_LABELS, ds.INFRASTRUCTURE_KEYS, ds.UNCHECKED_SIGNATURES)

    @cached_property
    def _campaign_index(self) -> CampaignIndex:
        """The `CampaignIndex` of the signatures in the shared file `UNCHECKED_SIGNATURES`."""
        return CampaignIndex(self.read_shared_table(ds.UNCHECKED_SIGNATURES))

    def _save_false_matches(
        self, shard: int, personal_labels: ClassifiedLabels, is_above_threshold: Array, texts: Texts
    ) -> None:
        """Save the campaign signature matches of the messages in `personal_labels`, as the part file of `shard`.

        `texts` contains the messages' terms. `is_above_threshold` is a mask of the messages whose score exceeds the
        bulk threshold.
        """
        terms = take_by_key(
            Table(texts.select_columns("message_key", "terms", "template", "indicators")),
            "message_key",
            personal_labels.message_key,
        )
        messages = MatchTerms.from_tables(terms, personal_labels, message_key=personal_labels.message_key)
        matches = self._campaign_index.match_signatures(messages, personal_labels.relation_flags, is_above_threshold)
        self.save_table(
            ds.FALSE_MATCHES, shard, FalseMatches.from_tables(matches) if matches.row_count else FalseMatches.empty()
        )

    def _save_non_members(self, shard: int, labels: ClassifiedLabels, classes: ClusterClasses) -> None:
        """Save, for each campaign in `classes`, the number of `NON_MEMBER` rows of its cluster in `labels`.

        These messages are excluded from the campaign's size. The part file number is `shard`.
        """
        clusters, counts = np.unique(labels.cluster[labels.cluster_class == NON_MEMBER], return_counts=True)
        non_members = NonMemberCounts(campaign=take_by_key(classes, "cluster", clusters).campaign, outsiders=counts)
        self.save_table(ds.NON_MEMBERS, shard, non_members.take(non_members.campaign != 0))

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterable[Pair]:
        """Score the messages in the `tables` of `shard`, and save their results and aggregates."""
        deliveries = tables[ds.DELIVERIES]
        features = tables[ds.TRAINING_FEATURES].sort_by_columns("message_key")
        labels = derive_labels(tables[ds.RELATIONS].sort_by_columns("message_key"), tables[ds.CLUSTER_CLASSES])
        labels = apply_user_labels(labels, self.read_shared_table(ds.USER_LABELS))
        self.save_contingency_table(shard, features, labels)

        features = features.with_columns(message_flags=labels.message_flags)  # with those that the sender implies
        profiles = SenderProfiles.from_tables(tables[ds.REPUTATIONS]).sort_by_columns("key")
        senders = build_sender_context(profiles, features.account, labels)
        behaviour_matrix = build_behaviour_matrix(features, senders)
        score, known_header_percent = self.model.score_at_delivery(features, behaviour_matrix)
        threshold = self.model.threshold

        user_labels = np.where(labels.is_user_label, labels.label, UNKNOWN)
        verdict_evidence = build_verdict_evidence(
            labels.message_flags, labels.relation_flags, labels.campaign, user_labels, labels.category_label
        )
        verdict, basis = decide_verdicts(score, threshold, verdict_evidence)

        classes = tables[ds.CLUSTER_CLASSES].sort_by_columns("cluster")
        campaign_categories = look_up_values(
            classes.cluster, classes.category, labels.cluster * (labels.campaign != 0), np.zeros_like(verdict)
        )
        category = self.model.assign_categories(
            features, behaviour_matrix, verdict == BULK, campaign_categories, labels.category_label
        )

        is_personal = (verdict == PERSONAL) & ~labels.is_user_label
        self._save_false_matches(
            shard, labels.take(is_personal), score[is_personal] > threshold, tables.pop_table(ds.TEXTS)
        )
        is_overridden = is_personal & (score > threshold) & (labels.relation_flags & RelationFlag.ANSWERED > 0)
        self.save_table(ds.ANSWERED, shard, MessageKeys(message_key=labels.message_key[is_overridden]))
        self._save_non_members(shard, labels, classes)

        predictions = KeyedPredictions.from_tables(
            labels,
            score=score,
            known_header_percent=known_header_percent,
            verdict=verdict,
            basis=basis,
            category=category,
        )
        results = build_results(
            deliveries.take(np.lexsort([deliveries.source, deliveries.message_key])), predictions, labels
        )
        self.save_results(shard, results, features, senders)

        infrastructure_keys = self.read_shared_table(ds.INFRASTRUCTURE_KEYS).key
        if len(infrastructure_keys):
            self.save_table(ds.USES, shard, count_outside_uses(results, results.verdict == BULK, infrastructure_keys))
        return ()


class ReadAndScore(ParsingJob, ScoringJob):
    """Applies a model, and saves the features and results of each message in its shard."""

    stage = "score"
    saves = (*ParsingJob.saves, *RESULT_TABLES, ds.SENDER_PROFILES)
    needs = (ds.MODEL, ds.SCORING_INDEX)

    def _save_sender_profiles(self, shard: int, records: Features) -> SenderContext:
        """Save the profiles that the `records` of `shard` are scored with, for `explain`, and return their context."""
        if self.model.scoring_index:
            _, senders = self.model.scoring_index.look_up_senders(records)
        else:
            senders = build_unknown_senders(records.row_count)

        profiles = SenderProfiles(key=records.account, sender_profile=senders.sender_profile)
        self.save_table(ds.SENDER_PROFILES, shard, drop_duplicates(drop_default_profiles(profiles), "key"))
        return senders

    def process_records(
        self, shard: int, deliveries: Deliveries, records: Features, tables: ShardTables
    ) -> Iterable[Pair]:
        """Classify `records`, and save a result for each of the `deliveries` of `shard`. `tables` is unused."""
        if deliveries.row_count:
            predictions = (
                KeyedPredictions.from_tables(self.model.classify_features(records), message_key=records.message_key)
                if records.row_count
                else KeyedPredictions.empty()
            )
            senders = self._save_sender_profiles(shard, records)
            relations = Table(
                ClassifiedLabels.empty(), relation_flags=senders.is_reciprocated * np.uint8(RelationFlag.RECIPROCATED)
            )
            sorted_deliveries = deliveries.take(np.lexsort([deliveries.source, deliveries.message_key]))
            self.save_results(shard, build_results(sorted_deliveries, predictions, relations), records, senders)
        return ()


class ScoreMail(MailJob, ScoringJob):
    """Scores raw mail directly, for rows that are only printed: nothing is shuffled or stored."""

    stage = "score"
    saves = (ds.VERDICT_ROWS, ds.COUNTERS, ds.PROBLEMS, *REPORT_DATASETS)
    needs = (ds.MODEL, ds.SCORING_INDEX)

    def map_mail(self, split_number: int, deliveries: Iterator[Delivery], needs_repartition: bool) -> Iterable[Pair]:
        """Score `deliveries`, and save their verdicts and counters as part file `split_number`.

        `needs_repartition` is ignored, because this job has no reducer.
        """
        batches = batch_messages(map(self.parser.parse_delivery, deliveries))
        verdicts = Verdicts.concat(map(self.model.build_verdicts, batches))

        self.save_table(ds.VERDICT_ROWS, split_number, verdicts)
        self.save_problem_counts(split_number, verdicts.problem)
        self.save_table(
            ds.COUNTERS, split_number, build_counters({"readable": np.count_nonzero(verdicts.problem == b"")})
        )
        return ()
