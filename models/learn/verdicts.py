"""The verdict of each message, from labels and scores."""

from typing import Literal, NamedTuple

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import aggregate_by_key, mark_group_starts, search_sorted
from bulksift.features.core.table import Array, Table
from bulksift.features.signals.flags import AUTOMATED_FLAGS
from bulksift.features.tables import Deliveries
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN, mark_conversations
from bulksift.models.tables import Decisions, KeyedPredictions, Outcomes, Predictions, Results, Volume

Verdict = Literal["personal", "bulk", "unknown"]
Basis = Literal["campaign", "conversation", "model", "label"]
VERDICTS: tuple[Verdict, ...] = ("personal", "bulk", "unknown")  # in the order of the labels
BASES: tuple[Basis | None, ...] = (None, "campaign", "conversation", "model", "label")
_CAMPAIGN_BASIS, _CONVERSATION_BASIS, _MODEL_BASIS, _LABEL_BASIS = 1, 2, 3, 4
UNREADABLE_DEFAULTS = {"score": np.nan, "verdict": UNKNOWN}  # an unreadable message has these, and 0 for all else
SCORE_BINS = 20
MAX_BORDERLINE_ROWS = 15  # number of decisions nearest to the threshold that are stored for the report


class VerdictEvidence(NamedTuple):
    """The evidence for each message other than its score."""

    campaign: Array
    in_conversation: Array
    is_trusted: Array  # it has a reply, or its recipient has written to its sender
    user_labels: Array  # the user's label, or `UNKNOWN`
    category_labels: Array  # the category of that label, or `NO_CATEGORY`


def mark_trusted(message_flags: Array, relation_flags: Array) -> Array:
    """Return a mask of the messages that have a reply, or whose recipient has written to their sender.

    That is read from `relation_flags`. Messages that `message_flags` declare as automated are excluded.
    """
    is_answered = mark_conversations(message_flags, relation_flags) & (relation_flags & RelationFlag.ANSWERED > 0)
    return is_answered | (relation_flags & RelationFlag.RECIPROCATED > 0) & (message_flags & AUTOMATED_FLAGS == 0)


def build_verdict_evidence(
    message_flags: Array, relation_flags: Array, campaign_ids: Array, user_labels: Array, category_labels: Array
) -> VerdictEvidence:
    """Return the `VerdictEvidence` for `message_flags`, `relation_flags`, `campaign_ids` and the labels.

    Those are `user_labels` and `category_labels`. Each array has one element per message. Both `run` and `score` use
    this function.
    """
    is_conversing = mark_conversations(message_flags, relation_flags)
    return VerdictEvidence(
        campaign_ids, is_conversing, mark_trusted(message_flags, relation_flags), user_labels, category_labels
    )


def decide_verdicts(scores: Array, threshold: float, evidence: VerdictEvidence | None) -> tuple[Array, Array]:
    """Return each message's verdict and basis, from `scores`, the bulk `threshold` and the optional `evidence`.

    The results are indices into `VERDICTS` and `BASES`. `scores` are NaN for records that offer no evidence.
    """
    verdict = (scores > threshold).astype(np.uint8)
    basis = (scores == scores) * np.uint8(_MODEL_BASIS)
    verdict[basis == 0] = UNKNOWN

    if evidence:
        # A sender can forge a reply, so that never overrides the forest. It cannot forge being written to, but people
        # do reply to spam, so a confident forest overrides that too.
        is_conversation = evidence.in_conversation & (verdict != BULK)
        is_conversation |= evidence.is_trusted & ~(scores >= thresholds.Verdict.OVERRIDE_SCORE)
        verdict[is_conversation] = PERSONAL
        basis[is_conversation] = _CONVERSATION_BASIS

        is_member = evidence.campaign != 0
        verdict[is_member] = BULK
        basis[is_member] = _CAMPAIGN_BASIS

        has_user_label = evidence.user_labels != UNKNOWN
        verdict[has_user_label] = evidence.user_labels[has_user_label]
        basis[has_user_label] = _LABEL_BASIS
    return verdict, basis


def build_results(deliveries: Deliveries, predictions: KeyedPredictions, labels: Table) -> Results:
    """Join `deliveries` with `predictions` and `labels` by message key, and return one row per delivery.

    `predictions` has one row per distinct readable message, sorted by key. The `cluster`, `cluster_class` and
    `relation_flags` of `labels` are each either empty or aligned with `predictions`.
    """
    is_readable, indices = search_sorted(predictions.message_key, deliveries.message_key)

    def align_with_deliveries(message_values: Array, default: float = 0) -> Array:
        """Return the element of `message_values` for each delivery, or `default` for an unreadable message."""
        aligned = np.full(deliveries.row_count, default, message_values.dtype)
        if len(message_values):
            aligned[is_readable] = message_values[indices]
        return aligned

    return Results.from_tables(
        deliveries,
        Table({name: align_with_deliveries(labels[name]) for name in ("cluster", "cluster_class", "relation_flags")}),
        Table(
            {
                name: align_with_deliveries(predictions[name], UNREADABLE_DEFAULTS.get(name, 0))
                for name in Predictions.columns
            }
        ),
    )


def count_message_volume(results: Outcomes) -> Volume:
    """Count `results`, which must be distinct readable messages, by hour, score bin and verdict."""
    score_bin = np.where(np.isnan(results.score), -1, np.minimum(results.score * SCORE_BINS, SCORE_BINS - 1))
    return merge_volume_counts(
        Volume(
            hour=results.received // 3600,
            bin=score_bin.astype(np.int64),
            verdict=results.verdict,
            messages=np.ones(results.row_count, np.int64),
            first=results.received,
            last=results.received,
        )
    )


def merge_volume_counts(partial_counts: Volume) -> Volume:
    """Merge the rows of `partial_counts` that have the same hour, score bin and verdict."""
    if not partial_counts.row_count:
        return partial_counts

    cells = Table(
        partial_counts,
        cell=(partial_counts.hour * (SCORE_BINS + 1) + partial_counts.bin + 1) * len(VERDICTS) + partial_counts.verdict,
    )
    min_reductions = dict.fromkeys(("hour", "bin", "verdict", "first"), np.minimum)
    return Volume.from_tables(aggregate_by_key(cells, "cell", messages=np.add, last=np.maximum, **min_reductions))


def select_borderline_decisions[AnyDecisions: Decisions](decisions: AnyDecisions, threshold: float) -> AnyDecisions:
    """Return up to `MAX_BORDERLINE_ROWS` of the `decisions` with basis "model", those scored nearest to `threshold`.

    `decisions` must be sorted by message key.
    """
    rows = np.flatnonzero(mark_group_starts(decisions.message_key) & (decisions.basis == _MODEL_BASIS))
    return decisions.take(
        rows[np.argsort(np.abs(decisions.score[rows] - threshold), kind="stable")[:MAX_BORDERLINE_ROWS]]
    )
