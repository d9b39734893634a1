"""Wrapper search: feature sets are scored by the cross-validated loss of a classifier.

The classifier is naive Bayes on binned values. Its log odds are a sum over the features, so each feature's
held-out term is computed once and a set costs one addition, whereas scikit-learn's selector would refit.
"""

import numpy as np

from bulksift.features.core.table import Array
from bulksift.features.selection.gain import count_contingency

_RANDOM_SET_COUNT = 600


def _compute_held_out_log_odds(bin_indices: Array, is_bulk: Array, fold_indices: Array) -> Array:
    """Return the naive Bayes log odds of each row's true class `is_bulk`, for each feature in `bin_indices`.

    Each row is scored with the counts of the rows that have a different value in `fold_indices`. The result has the
    shape (features, rows).
    """
    log_odds = np.zeros(bin_indices.shape, np.float32)
    columns = np.arange(bin_indices.shape[1])

    for fold in np.unique(fold_indices):
        counts = count_contingency(
            bin_indices[fold_indices != fold], is_bulk[fold_indices != fold], int(bin_indices.max()) + 1
        )
        likelihoods = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) + 0.002
        log_odds[fold_indices == fold] = np.log(likelihoods[..., 1] / likelihoods[..., 0])[
            columns, bin_indices[fold_indices == fold]
        ]

    return np.ascontiguousarray((log_odds * np.where(is_bulk, 1, -1)[:, None]).T, np.float32)


def _compute_hinge_loss(margins: Array) -> Array:
    """Return the mean hinge loss along the last axis of `margins`, with a target margin of 2."""
    return np.maximum(1 - margins / 2, 0).mean(axis=-1)


def compute_wrapper_scores(
    bin_indices: Array, is_bulk: Array, fold_indices: Array, search_strategy: str, seed: int = 0
) -> Array:
    """Return a score for each column of `bin_indices` as a predictor of `is_bulk`, cross-validated by `fold_indices`.

    `search_strategy` is "forward", "backward" or "random". A feature scores higher if forward selection adds it
    earlier, if backward elimination removes it later, or if the random feature sets that contain it have a lower loss.
    `seed` seeds the random sets.
    """
    log_odds = _compute_held_out_log_odds(bin_indices, is_bulk, fold_indices)
    feature_count = len(log_odds)
    scores = np.zeros(feature_count)

    if search_strategy == "random":
        feature_sets = np.random.default_rng(seed).random((_RANDOM_SET_COUNT, feature_count)) < max(
            0.1, 1.5 / feature_count
        )
        losses = _compute_hinge_loss(feature_sets.astype(np.float32) @ log_odds)
        return losses.mean() - losses @ feature_sets / np.maximum(feature_sets.sum(axis=0), 1)

    sign = 1 if search_strategy == "forward" else -1
    margins = log_odds.sum(axis=0) * (sign < 0)
    remaining_features = list(range(feature_count))
    for step in range(feature_count):
        selected_feature = remaining_features.pop(
            int(_compute_hinge_loss(margins + sign * log_odds[remaining_features]).argmin())
        )
        margins += sign * log_odds[selected_feature]
        scores[selected_feature] = feature_count - step if sign > 0 else step + 1
    return scores
