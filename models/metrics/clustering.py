"""Unsupervised metrics of a partition. Points are the rows of a dense or sparse matrix."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.metrics import silhouette_samples

from bulksift.features.core.table import Array


def compute_cohesion_and_separation(points: Any, labels: Array) -> tuple[float, float]:
    """Return the cohesion and the separation of the partition of `points` by `labels`.

    Cohesion is the sum of squared distances to each cluster's centroid. Separation is the size-weighted sum of squared
    distances from those centroids to the overall centroid.
    """
    points = csr_array(points, dtype=np.float64)
    _, cluster_indices, cluster_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    point_count = len(cluster_indices)
    cluster_sums = csr_array((np.ones(point_count), (cluster_indices, np.arange(point_count)))) @ points

    explained_sum_of_squares = float((cluster_sums.multiply(cluster_sums).sum(axis=1) / cluster_sizes).sum())
    cohesion = float(points.multiply(points).sum()) - explained_sum_of_squares
    separation = explained_sum_of_squares - float((cluster_sums.sum(axis=0) ** 2).sum()) / point_count
    return cohesion, separation


def compute_silhouettes(points: Any, labels: Array, metric: str = "cosine") -> Array | None:
    """Return the silhouette coefficient of each of `points` under the distance `metric`.

    Returns None if `labels` has fewer than 2 clusters or only singletons.
    """
    return silhouette_samples(points, labels, metric=metric) if 1 < len(np.unique(labels)) < len(labels) else None


def compute_partition_metrics(points: Any, labels: Array) -> dict[str, Any]:
    """Return the cohesion, separation and mean silhouette of `points` partitioned by the cluster `labels`.

    The `random` entry has the same metrics for a random partition with equal cluster sizes, and `by_cluster` has each
    cluster's mean silhouette.
    """

    def compute_metrics(labels: Array) -> tuple[dict[str, Any], Array | None]:
        """Return the summary metrics and the per-point silhouettes of the partition `labels`."""
        cohesion, separation = compute_cohesion_and_separation(points, labels)
        silhouettes = compute_silhouettes(points, labels)
        mean_silhouette = None if silhouettes is None else float(silhouettes.mean())
        return {"cohesion": cohesion, "separation": separation, "silhouette": mean_silhouette}, silhouettes

    metrics, silhouettes = compute_metrics(labels)
    random_metrics, _ = compute_metrics(np.random.default_rng(0).permutation(labels))

    by_cluster = {}
    if silhouettes is not None:
        by_cluster = {label: float(silhouettes[labels == label].mean()) for label in np.unique(labels).tolist()}
    return {"messages": len(labels), **metrics, "random": random_metrics, "by_cluster": by_cluster}
