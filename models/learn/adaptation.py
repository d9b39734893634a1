"""Adaptation of the label model to one site's mail.

The term score is fitted to the messages that the label model is confident of, and added to the label model's log odds.
That gives more confident messages for the next round. The label model's term stays fixed, so errors cannot grow from
round to round. A message's term score never comes from a fit that included its sender.
"""

import numpy as np

from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array
from bulksift.features.thresholds import Learning
from bulksift.models.learn.labels import BULK, PERSONAL, convert_log_odds_to_labels, get_sender_groups
from bulksift.models.learn.term_score import TermDocumentMatrix, TermScore
from bulksift.models.tables import Sample

_ONE_SIGMA_QUANTILE = 0.84  # of a normal distribution


def compute_base_rate_log_odds(class_counts: Array) -> float:
    """Return the log odds that the site's personal and bulk `class_counts` add to the label model's.

    The label model assumes equally frequent classes. The counts are smoothed and the result is bounded, because the
    counts are the label model's own estimates. A positive result is scaled by `Learning.BULK_MAJORITY_WEIGHT`.
    """
    personal_count, bulk_count = class_counts + Learning.MIN_EXAMPLES
    log_odds = np.log(bulk_count / personal_count)
    log_odds = min(log_odds, Learning.BULK_MAJORITY_WEIGHT * log_odds)
    return float(np.clip(log_odds, -Learning.CONFIDENT_LOG_ODDS, Learning.CONFIDENT_LOG_ODDS))


def assign_sender_folds(sample: Sample, seed: int) -> Array:
    """Return a fold index for each row of `sample`, by a hash of its sender and `seed`.

    The one-message senders of a cluster count as one sender, since their copies would otherwise be in every fold.
    """
    is_rotating_sender = (sample.cluster != 0) & (sample.sender_size <= 1)
    groups = np.where(is_rotating_sender, sample.cluster, get_sender_groups(sample))
    return (mix64(groups ^ np.uint64(seed)) % np.uint64(Learning.FOLDS)).astype(np.int64)


def check_class_sizes(labels: Array, folds: Array) -> str | None:
    """Return the reason why `labels` are too few to fit a term score outside each of `folds`, or None."""
    for label, class_name in ((BULK, "bulk"), (PERSONAL, "personal")):
        fold_sizes = np.bincount(folds[labels == label], minlength=Learning.FOLDS)
        if fold_sizes.sum() - fold_sizes.max() < Learning.MIN_EXAMPLES:
            return (
                f"too little mail to train on: {fold_sizes.sum()} confident {class_name} examples, or too few senders"
            )
    return None


def _calibrate_term_score(term_score: TermScore, labels: Array) -> TermScore:
    """Convert `term_score` to log odds, from the distributions of its held-out values in the two classes of `labels`.

    The classes' midpoint is equally many standard deviations from both. The slope is proportional to that number, as
    for normal distributions. The deviations come from quantiles, which a few wrong labels do not affect. The result
    shrinks to 0 as the smaller class shrinks to `Learning.MIN_EXAMPLES`.
    """
    personal_median, personal_high = np.quantile(term_score.held_out[labels == PERSONAL], [0.5, _ONE_SIGMA_QUANTILE])
    bulk_median, bulk_low = np.quantile(term_score.held_out[labels == BULK], [0.5, 1 - _ONE_SIGMA_QUANTILE])
    personal_deviation = max(personal_high - personal_median, Learning.MIN_TERM_DEVIATION)
    bulk_deviation = max(bulk_median - bulk_low, Learning.MIN_TERM_DEVIATION)

    separation = max(bulk_median - personal_median, 0) / (personal_deviation + bulk_deviation)
    midpoint = personal_median + separation * personal_deviation
    slope = float(min(separation, Learning.MAX_SEPARATION) / personal_deviation)
    calibrated = term_score.apply_linear_map(slope, -slope * float(midpoint) - Learning.TERM_MARGIN)

    example_count = np.bincount(labels)[[PERSONAL, BULK]].min()
    return calibrated.apply_linear_map(float(1 - np.sqrt(Learning.MIN_EXAMPLES / example_count)), 0)


def adapt_to_site(
    sample: Sample, term_matrix: TermDocumentMatrix, folds: Array, base_rate_log_odds: float, seed: int
) -> tuple[Array, TermScore]:
    """Return the adapted labels of `sample`, and the term score in log odds.

    The term score includes `base_rate_log_odds` only if that is negative, so that a site's volume of bulk mail does not
    raise its false-positive rate.

    `term_matrix` is that of `sample`, whose labels must pass `check_class_sizes` with `folds`. `seed` orders the
    solver's updates.
    """
    labels = sample.label
    for _ in range(Learning.ROUNDS):
        term_score = _calibrate_term_score(term_matrix.fit_term_score(labels, folds, seed), sample.label)
        term_score = term_score.apply_linear_map(1, min(base_rate_log_odds, 0))

        adapted_labels = convert_log_odds_to_labels(sample.log_odds + term_score.held_out)
        adapted_labels = np.where(sample.is_user_label, sample.label, adapted_labels)
        if check_class_sizes(adapted_labels, folds):
            break
        labels = adapted_labels
    return labels, term_score
