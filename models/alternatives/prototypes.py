"""Prototype-based clusterers that scikit-learn lacks or implements only in part."""

import math
from typing import Any

import numpy as np
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import pairwise_distances

from bulksift.features.core.table import Array
from bulksift.models.alternatives.canopies import Canopies


def _compute_centroids(points: Any, row_groups: list[Array]) -> Array:
    """Return the centroid of `points` for each array of row indices in `row_groups`."""
    return np.vstack([np.asarray(points[rows].mean(axis=0)).ravel() for rows in row_groups])


class SeededKMeans(ClusterMixin, BaseEstimator):
    """k-means with initial centroids chosen by `init_method`.

    `canopies` uses the largest canopies, with `radius` as their tight Euclidean threshold. `buckshot` uses an
    average-linkage hierarchy over √(kn) points.
    """

    def __init__(
        self, n_clusters: int = 8, init_method: str = "canopies", radius: float = 1.0, random_state: int = 0
    ) -> None:
        """Store `n_clusters`, the centroid `init_method`, the canopy `radius` and the seed `random_state`."""
        self.n_clusters = n_clusters
        self.init_method = init_method
        self.radius = radius
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> SeededKMeans:
        """Choose initial centroids, cluster `X` and set `labels_`. `y` is ignored (scikit-learn estimator API)."""
        if self.init_method == "canopies":
            canopies = Canopies(1.15 * self.radius, self.radius, "euclidean", self.random_state).fit(X).canopies_
            groups = sorted(canopies, key=len, reverse=True)[: self.n_clusters]
        else:
            sample_size = math.isqrt(self.n_clusters * X.shape[0])
            rows = np.random.default_rng(self.random_state).permutation(X.shape[0])[:sample_size]
            hierarchy = AgglomerativeClustering(self.n_clusters, metric="precomputed", linkage="average")
            labels = hierarchy.fit_predict(pairwise_distances(X[rows]))
            groups = [rows[labels == label] for label in range(self.n_clusters)]

        self.labels_ = KMeans(len(groups), init=_compute_centroids(X, groups), n_init=1).fit_predict(X)
        return self


class HardEM(ClusterMixin, BaseEstimator):
    """A Gaussian mixture with diagonal covariances, in which each iteration assigns a point to one component."""

    def __init__(self, n_clusters: int = 8, max_iter: int = 30, random_state: int = 0) -> None:
        """Store the component count `n_clusters`, the iteration limit `max_iter` and the seed `random_state`."""
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Array, y: None = None) -> HardEM:
        """Run hard-assignment EM on `X` and set `labels_`. `y` is ignored (scikit-learn estimator API)."""
        labels = KMeans(self.n_clusters, random_state=self.random_state).fit_predict(X)
        std_floor = 0.05 * X.std() + 1e-9

        for _ in range(self.max_iter):
            groups = [X[labels == label] for label in np.unique(labels)]
            log_likelihoods = [
                math.log(len(group)) + norm.logpdf(X, group.mean(axis=0), group.std(axis=0) + std_floor).sum(axis=1)
                for group in groups
            ]

            previous_labels = labels
            labels = np.argmax(log_likelihoods, axis=0)
            if (labels == previous_labels).all():
                break

        self.labels_ = labels
        return self


class SelfOrganisingMap(ClusterMixin, BaseEstimator):
    """MiniSom on a `rectangular` or `hexagonal` grid of at least `n_clusters` cells.

    A label is a cell's index, and `positions_` has each cell's coordinates.
    """

    def __init__(
        self, n_clusters: int = 25, topology: str = "rectangular", metric: str = "euclidean", random_state: int = 0
    ) -> None:
        """Store `n_clusters`, the grid `topology`, the distance `metric` and the seed `random_state`."""
        self.n_clusters = n_clusters
        self.topology = topology
        self.metric = metric
        self.random_state = random_state

    def fit(self, X: Array, y: None = None) -> SelfOrganisingMap:
        """Train the map on `X` and set `labels_` and `positions_`. `y` is ignored (scikit-learn estimator API)."""
        from minisom import MiniSom

        side_length = math.ceil(math.sqrt(self.n_clusters))
        grid = MiniSom(
            side_length,
            side_length,
            X.shape[1],
            sigma=max(side_length / 6, 0.6),
            topology=self.topology,
            activation_distance=self.metric,
            random_seed=self.random_state,
        )
        grid.random_weights_init(X)
        grid.train(X, 5 * len(X), random_order=True)

        self.labels_ = np.array([np.ravel_multi_index(grid.winner(point), (side_length, side_length)) for point in X])
        self.positions_ = np.stack([axis.ravel() for axis in grid.get_euclidean_coordinates()], axis=1)
        return self
