"""Evaluation of a run's verdicts against labels, and quality metrics of its clusters."""

from typing import Any

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import drop_duplicates, search_sorted, take_bottom_k
from bulksift.features.core.hashing import mix64
from bulksift.features.core.rows import F32, U8, Bool
from bulksift.features.tables import Texts
from bulksift.models.categories import CATEGORY_LABELS, NO_CATEGORY
from bulksift.models.cluster.distance import build_compact_matrix
from bulksift.models.learn.labels import BULK
from bulksift.models.learn.output import format_campaign_id
from bulksift.models.metrics.categories import compute_category_metrics
from bulksift.models.metrics.classification import compute_classification_metrics
from bulksift.models.metrics.clustering import compute_partition_metrics
from bulksift.models.tables import InCampaign
from bulksift.mr import datasets as ds
from bulksift.mr.io.label_files import LabelFile, LabelKeyMatcher
from bulksift.mr.io.result_set import ResultSet

_MAX_SAMPLE_SIZE = 3000
_MAX_MEMBERS_PER_CAMPAIGN = 30


class LabelledResults(InCampaign):
    verdict: U8
    score: F32
    category: U8
    bulk: Bool  # whether the label is bulk
    category_label: U8


def match_labelled_results(result_set: ResultSet, label_file: LabelFile) -> tuple[LabelledResults, list[str]]:
    """Return one row per message of `result_set` that `label_file` labels, and the keys of the unmatched labels.

    Raises `InputError` if no label matches, or if a message has conflicting labels.
    """
    matcher = LabelKeyMatcher(label_file)
    labelled_blocks = []
    for block in result_set.read_blocks(ds.RESULTS):
        if matches := list(matcher.match_rows(block)):
            row_indices, user_labels = zip(*matches, strict=True)
            labelled_blocks.append(
                LabelledResults.from_tables(
                    block.take(np.array(row_indices)),
                    bulk=np.array(user_labels) != "personal",
                    category_label=np.array(
                        [CATEGORY_LABELS.get(label, NO_CATEGORY) for label in user_labels], np.uint8
                    ),
                )
            )

    results = drop_duplicates(LabelledResults.concat(labelled_blocks), "message_key", "bulk")
    if not results.row_count:
        raise InputError(
            f"no label matches a message of {result_set.path}; "
            f"the first is for the {label_file.column} {matcher.unmatched_keys[0]}"
        )

    conflict_indices = np.flatnonzero(results.message_key[1:] == results.message_key[:-1])
    if len(conflict_indices):
        message_key = results["message_key"][conflict_indices[0]]
        raise InputError(f"the message {message_key:016x}"[:-1] + " was found twice and has both labels")
    return results, matcher.unmatched_keys


def evaluate_against_labels(result_set: ResultSet, label_file: LabelFile, alpha: float = 1) -> dict[str, Any]:
    """Return the classification metrics of `result_set` against `label_file`.

    `alpha` is the weight of recall in the F-measure. The verdict `unknown` is treated as not bulk. A message without a
    score is assigned 1 if its verdict is bulk, and 0 otherwise.
    """
    if not 0 < alpha < np.inf:
        raise InputError(f"alpha must be above 0, not {alpha}")
    results, unmatched_labels = match_labelled_results(result_set, label_file)

    def compute_metrics(subset: LabelledResults) -> dict[str, Any]:
        """Return the classification metrics of the rows in `subset`."""
        is_predicted_bulk = subset.verdict == BULK
        scores = np.where(np.isnan(subset.score), is_predicted_bulk, subset.score)
        return compute_classification_metrics(subset.bulk, is_predicted_bulk, scores, alpha)

    is_member = results.campaign != 0
    subset_metrics = {
        "campaign_members": compute_metrics(results.take(is_member)),
        "other_mail": compute_metrics(results.take(~is_member)),
    }
    found = results.take(results.verdict == BULK)
    return {
        **compute_metrics(results),
        "alpha": alpha,
        **subset_metrics,
        "categories": compute_category_metrics(found.category_label, found.category),
        "unmatched_labels": unmatched_labels,
    }


def compute_cluster_metrics(result_set: ResultSet) -> dict[str, Any] | None:
    """Return the partition metrics of the campaigns in `result_set`, or None if there is no campaign.

    The metrics are computed on the text vectors of a sample of at most `_MAX_SAMPLE_SIZE` messages, with at most
    `_MAX_MEMBERS_PER_CAMPAIGN` from each campaign.
    """
    sample = InCampaign.empty()
    for block in result_set.read_blocks(ds.RESULTS.project_columns(InCampaign)):
        sample = InCampaign.concat([sample, block.take(block.campaign != 0)])
        sample = take_bottom_k(sample, "campaign", "message_key", _MAX_MEMBERS_PER_CAMPAIGN)
        sample = sample.take(np.argsort(mix64(sample.campaign), kind="stable")[:_MAX_SAMPLE_SIZE])
    if not sample.row_count:
        return None

    sample = sample.sort_by_columns("message_key")
    records = Texts.concat(
        block.take(search_sorted(sample.message_key, block.message_key)[0])
        for block in result_set.read_blocks(ds.FEATURES.project_columns(Texts))
    ).sort_by_columns("message_key")

    metrics = compute_partition_metrics(build_compact_matrix(result_set.build_vectors(records)), sample.campaign)
    metrics["by_campaign"] = {
        format_campaign_id(campaign_id): value for campaign_id, value in metrics.pop("by_cluster").items()
    }
    return metrics
