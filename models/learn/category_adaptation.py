"""Adaptation of the category model to one site's bulk mail, by the method of `adaptation.py`."""

import numpy as np

from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array
from bulksift.features.thresholds import Categories
from bulksift.models.categories import NEWSLETTER, NO_CATEGORY, NOTIFICATION, SPAM
from bulksift.models.learn.adaptation import adapt_to_site, assign_sender_folds, check_class_sizes
from bulksift.models.learn.category_scores import SPAM_COLUMN
from bulksift.models.learn.encoder import WEIGHT_SCALE
from bulksift.models.learn.labels import UNKNOWN, convert_log_odds_to_labels
from bulksift.models.learn.metadata import StoredCategoryTerms
from bulksift.models.learn.term_score import TermDocumentMatrix, TermScore
from bulksift.models.tables import Sample


def _select_rows(sample: Sample, is_bulk: Array) -> Sample:
    """Return up to `Categories.SAMPLE_SIZE` rows of `sample` with a category label or in the mask `is_bulk`."""
    is_labelled = sample.category_label != NO_CATEGORY
    rows = np.flatnonzero(is_labelled | is_bulk)
    order = np.lexsort([mix64(sample.message_key[rows]), ~is_labelled[rows]])
    return sample.take(np.sort(rows[order[: Categories.SAMPLE_SIZE]]))


def _build_binary_sample(sample: Sample, log_odds: Array, is_fixed: Array, fixed_labels: Array) -> Sample:
    """Return `sample` labelled by `log_odds`, except that the rows in the mask `is_fixed` keep their `fixed_labels`."""
    labels = np.where(is_fixed, fixed_labels, convert_log_odds_to_labels(log_odds)).astype(np.uint8)
    return sample.with_columns(log_odds=log_odds, label=labels, is_user_label=is_fixed)


def adapt_categories(sample: Sample, is_bulk: Array, seed: int) -> StoredCategoryTerms | None:
    """Return the term scores for the categories of the rows of `sample` in the mask `is_bulk`.

    A score with too few examples is 0, and the result is None if both are. `seed` assigns the folds.
    """
    sample = _select_rows(sample, is_bulk)
    labels = sample.category_label
    spam_sample = _build_binary_sample(sample, sample.spam_log_odds, labels != NO_CATEGORY, labels == SPAM)

    has_wanted_category = np.isin(labels, (NEWSLETTER, NOTIFICATION))
    may_be_spam = np.where(labels == NO_CATEGORY, sample.spam_log_odds > Categories.WANTED_LOG_ODDS, labels == SPAM)
    notification_sample = _build_binary_sample(
        sample,
        sample.notification_log_odds,
        has_wanted_category | may_be_spam,
        np.where(may_be_spam, UNKNOWN, labels == NOTIFICATION),
    )

    folds = assign_sender_folds(sample, seed)
    binary_samples = (spam_sample, notification_sample)
    has_examples = [not check_class_sizes(binary_sample.label, folds) for binary_sample in binary_samples]
    if not any(has_examples):
        return None

    term_matrix = TermDocumentMatrix(sample, Categories.TERMS)
    zero_score = TermScore(np.zeros(len(term_matrix.terms)), 0, np.zeros(sample.row_count))
    scores = [
        adapt_to_site(binary_sample, term_matrix, folds, 0, seed)[1] if is_adaptable else zero_score
        for binary_sample, is_adaptable in zip(binary_samples, has_examples, strict=True)
    ]
    scores[SPAM_COLUMN] = scores[SPAM_COLUMN].apply_linear_map(Categories.SPAM_TERM_WEIGHT, 0)

    weights = np.rint(np.column_stack([score.weights for score in scores]) * WEIGHT_SCALE)
    return StoredCategoryTerms(
        term_matrix.terms.astype("<u4").tobytes(), weights.astype("<i4").tobytes(), [score.bias for score in scores]
    )
