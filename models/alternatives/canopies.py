"""Clusterers built on canopies."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

from bulksift.features.core.table import Ragged
from bulksift.models.cluster import canopy, density
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import CanopyPoints, Points


class CanopyDBSCAN(ClusterMixin, BaseEstimator):
    """The pipeline's DBSCAN, on one shard.

    It uses the cosine distance between the sparse rows of a matrix, and compares rows only within canopies. `labels_`
    is -1 for noise.
    """

    def __init__(
        self,
        eps: float = AlgorithmSettings.eps,
        min_samples: int = AlgorithmSettings.min_points,
        canopy_keys: int = AlgorithmSettings.canopy_keys,
    ) -> None:
        """Store the DBSCAN parameters `eps` and `min_samples`, and `canopy_keys`, the key count per point."""
        self.eps = eps
        self.min_samples = min_samples
        self.canopy_keys = canopy_keys

    def fit(self, X: Any, y: None = None) -> CanopyDBSCAN:
        """Cluster the rows of `X` and set `labels_`. `y` is ignored (scikit-learn estimator API)."""
        settings = AlgorithmSettings(eps=self.eps, min_points=self.min_samples, canopy_keys=self.canopy_keys)
        matrix = normalize(csr_array(X, dtype=np.float32)).sorted_indices()
        terms = Ragged(matrix.indices.astype(np.uint32), matrix.indptr.astype(np.int64))
        point_ids = 2 * np.arange(1, len(terms) + 1, dtype=np.uint64)
        vectors = Points(point=point_ids, terms=terms, weights=terms.with_values(matrix.data)).take(terms.lengths > 0)

        self.labels_ = np.full(len(point_ids), -1)
        if not vectors.row_count:
            return self

        budget = canopy.choose_search_budget(settings.min_points, len(point_ids))
        points = CanopyPoints.from_tables(
            vectors, canopies=canopy.compute_canopy_keys(vectors, settings.canopy_keys, budget.narrow_keys)
        )
        pivots, _, self.largest_canopy_ = canopy.select_global_pivots(
            canopy.select_local_pivots(points, budget.pivots, 0), budget
        )

        near_pairs = density.find_near_pairs(points, pivots, points, settings, len(point_ids))
        if near_pairs.row_count:
            edges, proxies = density.contract_edges(near_pairs, np.empty(0, np.uint64), settings.min_points)
            cluster_ids = density.look_up_clusters(
                point_ids, density.find_clusters(edges, settings.min_points), proxies
            )
            self.labels_[cluster_ids != 0] = np.unique(cluster_ids[cluster_ids != 0], return_inverse=True)[1]
        return self


class Canopies(ClusterMixin, BaseEstimator):
    """McCallum, Nigam and Ungar's canopy clustering.

    A point with no centre within distance `tight` becomes a centre, and its canopy is all points within `loose`.
    `canopies_` may overlap; `labels_` has the index of each point's nearest centre.
    """

    def __init__(self, loose: float = 0.8, tight: float = 0.5, metric: str = "cosine", random_state: int = 0) -> None:
        """Store the `loose` and `tight` distance thresholds, the distance `metric` and the seed `random_state`."""
        self.loose = loose
        self.tight = tight
        self.metric = metric
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Canopies:
        """Set `centres_`, `canopies_` and `labels_` for `X`. `y` is ignored (scikit-learn estimator API)."""
        distances = pairwise_distances(X, metric=self.metric)
        is_covered = np.zeros(len(distances), bool)
        centres = []

        for point in np.random.default_rng(self.random_state).permutation(len(distances)):
            if not is_covered[point]:
                centres.append(point)
                is_covered |= distances[point] <= self.tight

        self.centres_ = np.array(centres)
        self.canopies_ = [np.flatnonzero(row <= self.loose) for row in distances[centres]]
        self.labels_ = distances[centres].argmin(axis=0)
        return self
