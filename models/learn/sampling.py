"""The bounded training sample, labelled by the label model."""

import numpy as np

from bulksift.features.core.groups import drop_duplicates, mark_group_starts, rank_within_group, take_by_key
from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array, Table
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.thresholds import Learning, Senders
from bulksift.models.campaigns.sender_profiles import get_profile_column
from bulksift.models.categories import NO_CATEGORY, SPAM
from bulksift.models.learn.behaviour import build_behaviour_matrix, set_cluster_features, set_thread_features
from bulksift.models.learn.category_scores import NOTIFICATION_COLUMN, SPAM_COLUMN
from bulksift.models.learn.label_model import LabelModel
from bulksift.models.learn.labels import PERSONAL, apply_user_labels, apply_votes, convert_log_odds_to_labels
from bulksift.models.tables import ClusterTotals, Sample, SampleCandidates, SampleLabels, UserLabels

_USER_LABEL_PRIORITY_FACTOR = 2.0**-20


def build_full_behaviour_matrix(messages: SampleCandidates, clusters: ClusterTotals | None = None) -> Array:
    """Return the behaviour matrix of `messages`, with their threads and, if `clusters` is not None, their clusters."""
    matrix = build_behaviour_matrix(messages, messages)
    set_thread_features(matrix, messages.relation_flags)
    if clusters is not None:
        set_cluster_features(matrix, messages.cluster, clusters)
    return matrix


def label_candidates(
    messages: SampleCandidates, campaign_ids: Array, label_model: LabelModel, clusters: ClusterTotals | None = None
) -> SampleLabels:
    """Return the log odds and the label that `label_model` gives each of `messages`, in the campaigns `campaign_ids`.

    `clusters` is passed to `build_full_behaviour_matrix`. What a provider's record states overrides the label model: a
    reported message is spam, and a sent message or a reply is personal unless it is in a cluster.
    """
    log_odds = label_model.compute_log_odds(build_full_behaviour_matrix(messages, clusters))
    is_reported = messages.message_flags & MessageFlag.REPORTED > 0
    log_odds[is_reported] = Learning.CERTAIN_LOG_ODDS
    log_odds[
        (messages.message_flags & MessageFlag.CONVERSING > 0) & (messages.cluster == 0)
    ] = -Learning.CERTAIN_LOG_ODDS

    return SampleLabels.from_tables(
        messages,
        campaign=campaign_ids,
        label=convert_log_odds_to_labels(log_odds),
        is_user_label=np.zeros(messages.row_count, bool),
        category_label=is_reported * np.uint8(SPAM),
        log_odds=log_odds,
        sender_size=get_profile_column(messages.sender_profile, "message_count"),
    )


def select_sample_rows(candidates: SampleLabels, sample_size: int) -> Array:
    """Return the indices of up to `sample_size` of `candidates`, which must be distinct messages, in key order.

    Rows are chosen by hash, user labels first, and with a weight of 1 / sqrt(`sender_size`). The labels alternate, so
    a rare one is sampled completely. Selecting again from the union of several selections equals one selection.
    """
    priorities = mix64(candidates.message_key) * np.sqrt(candidates.sender_size.clip(1, Senders.SAMPLE), dtype=float)
    priorities[candidates.is_user_label | (candidates.category_label != NO_CATEGORY)] *= _USER_LABEL_PRIORITY_FACTOR

    order = np.lexsort([candidates.message_key, priorities, candidates.label])
    rows = order[np.argsort(rank_within_group(candidates.label[order]), kind="stable")[:sample_size]]
    return rows[np.argsort(candidates.message_key[rows])]


def draw_sample(
    labels: SampleLabels,
    messages: SampleCandidates,
    label_model: LabelModel,
    sample_size: int,
    clusters: ClusterTotals | None = None,
) -> Sample:
    """Return up to `sample_size` of `labels`, with their features from `messages` and more log odds from `label_model`.

    Those are the log odds at delivery and of the categories. `clusters` adds the features of clusters to the latter.
    """
    labels = labels.take(select_sample_rows(labels, sample_size))
    messages = take_by_key(messages, "message_key", labels.message_key)
    matrix = build_behaviour_matrix(messages, messages)
    delivery_log_odds = label_model.compute_log_odds(matrix)

    if clusters is not None:
        set_cluster_features(matrix, messages.cluster, clusters)
    rows = np.flatnonzero((labels.label != PERSONAL) | (labels.category_label != NO_CATEGORY))
    category_log_odds = np.zeros((labels.row_count, 2), np.float32)
    category_log_odds[rows] = label_model.compute_category_log_odds(matrix[rows], messages.message_flags[rows])

    return Sample.from_tables(
        Table({**messages, **labels}),
        delivery_log_odds=delivery_log_odds,
        spam_log_odds=category_log_odds[:, SPAM_COLUMN],
        notification_log_odds=category_log_odds[:, NOTIFICATION_COLUMN],
    )


def merge_samples(samples: list[Sample], sample_size: int) -> Sample:
    """Return up to `sample_size` rows of `samples`. A message that is in several keeps its row of the first."""
    rows = Sample.concat(samples)
    order = np.argsort(rows.message_key, kind="stable")
    rows = rows.take(order[mark_group_starts(rows.message_key[order])])
    return rows.take(select_sample_rows(rows, sample_size))


def build_training_sample(candidates: Sample, user_labels: UserLabels, sample_size: int) -> Sample:
    """Return up to `sample_size` of the `candidates` that the shards saved, with `user_labels` applied."""
    # A representative with a user label was saved twice, and only one of its rows has its campaign.
    candidates = drop_duplicates(candidates, "message_key", "campaign")
    candidates = candidates.take(mark_group_starts(candidates.message_key[::-1])[::-1])
    return merge_samples([apply_user_labels(apply_votes(candidates, user_labels), user_labels)], sample_size)
