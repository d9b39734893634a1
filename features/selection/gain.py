"""Information gain and gain ratio, in bits, from counts that map/reduce can sum."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bulksift.features.core.table import Array


def count_contingency(bin_indices: Array, labels: Array, value_count: int, class_count: int = 2) -> Array:
    """Return the contingency table of each feature: the row count for each bin index and class in `labels`.

    `bin_indices` has the shape (rows, features), and the result has (features, `value_count`, `class_count`).
    """
    feature_count = bin_indices.shape[1]
    cell_indices = (np.arange(feature_count) * value_count + bin_indices) * class_count + labels.astype(np.int64)[
        :, None
    ]
    counts = np.bincount(cell_indices.ravel(), minlength=feature_count * value_count * class_count)
    return counts.reshape(feature_count, value_count, class_count)


def compute_entropy(counts: Array) -> Array:
    """Return the entropy of the distribution along the last axis of `counts`."""
    probabilities = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-300)
    return -(probabilities * np.log2(np.where(probabilities > 0, probabilities, 1))).sum(axis=-1)


def compute_information_gain(counts: Array) -> Array:
    """Return the information gain `H(Y) − H(Y|X)` of the contingency `counts`, of shape (..., values, classes)."""
    value_totals = counts.sum(axis=-1)
    conditional_entropy = (value_totals * compute_entropy(counts)).sum(axis=-1) / np.maximum(
        value_totals.sum(axis=-1), 1e-300
    )
    return np.maximum(compute_entropy(counts.sum(axis=-2)) - conditional_entropy, 0)


def compute_gain_ratio(counts: Array) -> Array:
    """Return the gain ratio `IG(Y;X) / H(X)` of the contingency `counts`, or 0 for a constant feature."""
    split_entropy = compute_entropy(counts.sum(axis=-1))
    return compute_information_gain(counts) / np.where(split_entropy > 0, split_entropy, np.inf)


def compute_chi_squared(counts: Array) -> tuple[Array, Array]:
    """Return Pearson's chi-squared statistic and its degrees of freedom for the contingency `counts`.

    Values and classes with a total of 0 are ignored.
    """
    value_totals = counts.sum(axis=-1, keepdims=True)
    class_totals = counts.sum(axis=-2, keepdims=True)
    expected = value_totals * (class_totals / np.maximum(class_totals.sum(axis=-1, keepdims=True), 1))
    statistic = ((counts - expected) ** 2 / np.where(expected > 0, expected, np.inf)).sum(axis=(-2, -1))

    value_degrees = np.maximum((value_totals > 0).sum(axis=(-2, -1)) - 1, 0)
    class_degrees = np.maximum((class_totals > 0).sum(axis=(-2, -1)) - 1, 0)
    return statistic, value_degrees * class_degrees


def select_by_gain_ratio(counts: Array, feature_count: int) -> list[int]:
    """Return the ascending indices of the `feature_count` features with the highest gain ratio in `counts`.

    Ties are broken by entropy, so with uninformative labels a varying feature outranks a constant one.
    """
    ranking = np.lexsort([-compute_entropy(counts.sum(axis=-1)), -compute_gain_ratio(counts)])
    return sorted(ranking[:feature_count].tolist())


def rank_signals(counts: Array, signal_names: Sequence[str]) -> list[dict[str, Any]]:
    """Return a dict of relevance metrics for each of `signal_names`, sorted by descending gain ratio.

    `counts` has one contingency table per signal. If `counts` is empty, the result is an empty list.
    """
    metrics = (
        compute_information_gain(counts).round(4),
        compute_gain_ratio(counts).round(4),
        *compute_chi_squared(counts),
    )

    columns = zip(signal_names, *(metric.tolist() for metric in metrics), strict=False)
    rows = [dict(zip(("signal", "gain", "gain_ratio", "chi2", "degrees"), values, strict=True)) for values in columns]
    return sorted(rows, key=lambda row: -row["gain_ratio"])


def compute_correlation_sign(counts: Array) -> int:
    """Return 1 if a signal's mean bin index is higher in bulk mail than in other mail, -1 if lower, and 0 if equal.

    `counts` is the signal's contingency table, of shape (bins, classes).
    """
    mean_bins = np.arange(len(counts)) @ counts / np.maximum(counts.sum(axis=0), 1)
    return int(np.sign(mean_bins[1] - mean_bins[0]))
