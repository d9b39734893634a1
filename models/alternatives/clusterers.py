"""Builds clusterers by name, and lists their input requirements."""

from typing import Any

from sklearn.cluster import DBSCAN, OPTICS, AgglomerativeClustering, BisectingKMeans, KMeans
from sklearn.metrics import pairwise_distances
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bulksift.features.core.errors import InputError
from bulksift.models.alternatives.canopies import Canopies, CanopyDBSCAN
from bulksift.models.alternatives.prototypes import HardEM, SeededKMeans, SelfOrganisingMap

CLUSTERERS = (
    *("canopy-dbscan", "dbscan", "optics", "canopies", "single-linkage", "average-linkage", "complete-linkage"),
    *("divisive", "kmeans", "kmedoids", "canopy-kmeans", "buckshot", "em", "em-hard", "som", "som-hex"),
)
DENSE_INPUT_CLUSTERERS = ("em", "em-hard", "som", "som-hex")
# These use means, which minimise only the squared Euclidean distance.
CENTROID_METHODS = ("divisive", "kmeans", "canopy-kmeans", "buckshot", "em", "em-hard")


def build_clusterer(
    name: str, cluster_count: int = 8, distance: str = "cosine", eps: float = 0.4, min_points: int = 3, seed: int = 0
) -> Any:
    """Return the unfitted estimator, with a `fit_predict` method, for the clusterer `name`.

    Each estimator uses those of `cluster_count`, the neighbourhood radius `eps`, `min_points` and `seed` that apply to
    it. `CENTROID_METHODS` treat the cosine `distance` as Euclidean distance on unit vectors.
    """

    def build_distance_pipeline(estimator: Any) -> Any:
        """Return a pipeline that passes the pairwise distance matrix to `estimator`."""
        return make_pipeline(FunctionTransformer(pairwise_distances, kw_args={"metric": distance}), estimator)

    if name not in CLUSTERERS:
        raise InputError(f"{name}: not a clusterer; valid names are {', '.join(CLUSTERERS)}")

    if name.endswith("-linkage"):
        return build_distance_pipeline(
            AgglomerativeClustering(cluster_count, metric="precomputed", linkage=name.removesuffix("-linkage"))
        )
    if name == "kmedoids":
        from kmedoids import KMedoids

        return build_distance_pipeline(KMedoids(cluster_count, random_state=seed))

    radius = (2 * eps) ** 0.5 if distance == "cosine" else eps
    return {
        "canopy-dbscan": CanopyDBSCAN(eps, min_points),
        "dbscan": DBSCAN(eps, min_samples=min_points, metric=distance),
        "optics": build_distance_pipeline(OPTICS(min_samples=min_points, max_eps=1.5 * eps, metric="precomputed")),
        "canopies": Canopies(1.5 * eps, eps, distance, seed),
        "divisive": BisectingKMeans(cluster_count, random_state=seed),
        "kmeans": KMeans(cluster_count, random_state=seed),
        "canopy-kmeans": SeededKMeans(cluster_count, "canopies", radius, seed),
        "buckshot": SeededKMeans(cluster_count, "buckshot", radius, seed),
        "em": GaussianMixture(cluster_count, covariance_type="diag", reg_covar=1e-4, random_state=seed),
        "em-hard": HardEM(cluster_count, random_state=seed),
        "som": SelfOrganisingMap(cluster_count, "rectangular", distance, seed),
        "som-hex": SelfOrganisingMap(cluster_count, "hexagonal", distance, seed),
    }[name]
