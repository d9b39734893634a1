"""Metrics of verdicts and scores against labels. Bulk is the positive class."""

from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve, roc_auc_score, roc_curve

from bulksift.features.core.table import Array

_RESAMPLE_COUNT = 2000
_MAX_CURVE_POINTS = 200


def _divide_or_nan(numerator: Any, denominator: Any) -> Any:
    """Return `numerator / denominator` elementwise, with NaN where `denominator` is not positive."""
    return np.divide(
        numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=np.asarray(denominator) > 0
    )


def _compute_metrics_from_counts(confusion_counts: Array, alpha: float) -> dict[str, Any]:
    """Return the classification metrics of `confusion_counts` by name. `alpha` is the recall weight of `f_alpha`.

    The last axis of `confusion_counts` is: true positives, false negatives, false positives, true negatives.
    """
    true_positives, false_negatives, false_positives, true_negatives = np.moveaxis(confusion_counts, -1, 0)
    recall = _divide_or_nan(true_positives, true_positives + false_negatives)
    f1 = _divide_or_nan(2 * true_positives, 2 * true_positives + false_negatives + false_positives)
    weighted_positives = (1 + alpha) * true_positives

    return {
        "precision": _divide_or_nan(true_positives, true_positives + false_positives),
        "recall": recall,
        "f1": f1,
        "f_alpha": _divide_or_nan(weighted_positives, weighted_positives + alpha * false_negatives + false_positives),
        "e": 1 - f1,
        "personal_flagged": _divide_or_nan(false_positives, false_positives + true_negatives),
        "error_rate": _divide_or_nan(false_negatives + false_positives, confusion_counts.sum(axis=-1)),
        "global_accuracy": _divide_or_nan(true_positives + true_negatives, confusion_counts.sum(axis=-1)),
        "average_accuracy": (recall + _divide_or_nan(true_negatives, false_positives + true_negatives)) / 2,
    }


def _convert_nan_to_none(value: Any) -> float | None:
    """Return `value` as a float, or None if it is NaN."""
    return None if np.isnan(value) else float(value)


def compute_confusion_metrics(confusion_matrix: Array, alpha: float = 1) -> dict[str, Any]:
    """Return the metrics of `confusion_matrix` by name (None if undefined), with their 95% confidence intervals.

    A proportion has a Wilson interval; the other metrics have a bootstrap interval. The rows of `confusion_matrix` are
    the true classes, bulk first. `alpha` is the weight of recall in `f_alpha`.
    """
    cells = np.ravel(confusion_matrix)
    true_positives, false_negatives, false_positives, true_negatives = cells.tolist()
    total = int(cells.sum())
    metrics = {name: _convert_nan_to_none(value) for name, value in _compute_metrics_from_counts(cells, alpha).items()}

    resampled_cells = np.random.default_rng(0).multinomial(total, cells / max(total, 1), _RESAMPLE_COUNT)
    resampled = _compute_metrics_from_counts(resampled_cells, alpha)
    proportions = {
        "precision": (true_positives, true_positives + false_positives),
        "recall": (true_positives, true_positives + false_negatives),
        "personal_flagged": (false_positives, false_positives + true_negatives),
        "error_rate": (false_negatives + false_positives, total),
        "global_accuracy": (true_positives + true_negatives, total),
    }

    intervals = {}
    for name, value in metrics.items():
        if value is None:
            continue
        if name in proportions:
            bounds = binomtest(*proportions[name]).proportion_ci(method="wilson")
        else:
            bounds = np.nanquantile(resampled[name], [0.025, 0.975])
        intervals[name] = list(map(float, bounds))

    return {
        "messages": total,
        "confusion": [[true_positives, false_negatives], [false_positives, true_negatives]],
        **metrics,
        "intervals": intervals,
    }


def count_top_positives(is_bulk: Array, scores: Array, cutoffs: Array) -> Array:
    """Count the rows with `is_bulk` set among the k highest `scores`, for each k in `cutoffs`.

    The count is linearly interpolated for a cutoff that falls within a group of equal scores.
    """
    _, score_ranks = np.unique(-scores, return_inverse=True)
    cumulative_rows = np.bincount(score_ranks).cumsum()
    cumulative_positives = np.bincount(score_ranks, is_bulk).cumsum()
    return np.interp(cutoffs, np.append([0], cumulative_rows), np.append([0], cumulative_positives))


def _downsample_curve(x_values: Array, y_values: Array) -> list[list[float]]:
    """Return at most `_MAX_CURVE_POINTS` evenly indexed points of the curve `x_values`, `y_values`."""
    indices = np.unique(np.linspace(0, len(x_values) - 1, _MAX_CURVE_POINTS).astype(int))
    return np.stack([x_values[indices], y_values[indices]], axis=1).round(5).tolist()


def compute_ranking_metrics(is_bulk: Array, scores: Array) -> dict[str, Any]:
    """Return the ROC area, break-even point, gain, lift and curves of `scores` against the labels `is_bulk`.

    Returns an empty dict unless `is_bulk` contains both classes.
    """
    positive_count = int(is_bulk.sum())
    negative_count = int((~is_bulk).sum())
    if not positive_count or not negative_count:
        return {}

    roc_area = float(roc_auc_score(is_bulk, scores))
    # Hanley and McNeil's standard error.
    variance_numerator = (
        roc_area * (1 - roc_area)
        + (positive_count - 1) * (roc_area / (2 - roc_area) - roc_area**2)
        + (negative_count - 1) * (2 * roc_area**2 / (1 + roc_area) - roc_area**2)
    )
    margin = 1.96 * float(np.sqrt(max(variance_numerator, 0) / (positive_count * negative_count)))

    deciles = np.arange(1, 11) / 10
    gain = count_top_positives(is_bulk, scores, deciles * len(is_bulk)) / positive_count
    precision, recall, _ = precision_recall_curve(is_bulk, scores)
    return {
        "roc_area": roc_area,
        "roc_area_interval": [max(roc_area - margin, 0), min(roc_area + margin, 1)],
        # Precision equals recall where the number of predicted positives is `positive_count`.
        "break_even": float(count_top_positives(is_bulk, scores, np.array([positive_count]))[0]) / positive_count,
        "gain": gain.tolist(),
        "lift": (gain / deciles).tolist(),
        "roc": _downsample_curve(*roc_curve(is_bulk, scores)[:2]),
        "precision_recall": _downsample_curve(recall[::-1], precision[::-1]),
    }


def compute_classification_metrics(
    is_bulk: Array, is_predicted_bulk: Array, scores: Array, alpha: float = 1
) -> dict[str, Any]:
    """Return the confusion metrics of `is_predicted_bulk` and the ranking metrics of `scores`, against `is_bulk`."""
    confusion = np.bincount(2 * ~is_bulk + ~is_predicted_bulk, minlength=4)
    return {**compute_confusion_metrics(confusion, alpha), **compute_ranking_metrics(is_bulk, scores)}
