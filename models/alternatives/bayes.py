"""Naive Bayes with estimated densities, which scikit-learn lacks."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neighbors import KernelDensity

from bulksift.features.core.table import Array

_DENSITY_FLOOR = 1e-4  # so that no single feature gives a class probability 0


class DensityNB(ClassifierMixin, BaseEstimator):
    """Each feature's density in each class is a `histogram` or a Parzen window with a Gaussian `kernel`."""

    def __init__(self, density: str = "kernel", bins: int = 12, priors: Any = None) -> None:
        """Store the `density` estimation method, the number of histogram `bins` and the class `priors`."""
        self.density = density
        self.bins = bins
        self.priors = priors

    def fit(self, X: Array, y: Array) -> DensityNB:
        """Store the class priors and the scaled samples `X` of each class in `y` (scikit-learn estimator API)."""
        self.classes_, counts = np.unique(y, return_counts=True)
        self.class_prior_ = counts / len(y) if self.priors is None else np.asarray(self.priors)

        self.low_ = X.min(axis=0)
        self.range_ = np.maximum(np.ptp(X, axis=0), 1e-9)
        self.points_ = [((X - self.low_) / self.range_)[y == label] for label in self.classes_]
        return self

    def _estimate_density(self, samples: Array, query_values: Array) -> Array:
        """Return the probability density estimated from `samples` at each of `query_values`.

        Both arrays must be scaled so that the training range is 0 to 1.
        """
        if self.density == "histogram":
            heights = np.histogram(samples, self.bins, (0, 1), density=True)[0]
            return heights[np.clip(query_values * self.bins, 0, self.bins - 1).astype(int)]

        # Most features have few distinct values, so the kernels are summed over those.
        values, counts = np.unique(samples, return_counts=True)
        unique_queries, query_indices = np.unique(query_values, return_inverse=True)
        bandwidth = max(1.06 * samples.std() * len(samples) ** -0.2, 0.02)  # Silverman's rule
        estimator = KernelDensity(bandwidth=bandwidth).fit(values[:, None], sample_weight=counts)
        return np.exp(estimator.score_samples(unique_queries[:, None]))[query_indices]

    def predict_proba(self, X: Array) -> Array:
        """Return the class probabilities of each row of `X` (scikit-learn estimator API)."""
        scaled_columns = ((X - self.low_) / self.range_).T
        log_likelihoods: list[Any] = [
            sum(
                np.log(self._estimate_density(*pair) + _DENSITY_FLOOR)
                for pair in zip(points.T, scaled_columns, strict=True)
            )
            for points in self.points_
        ]
        return softmax(np.transpose(log_likelihoods) + np.log(self.class_prior_), axis=1)

    def predict(self, X: Array) -> Array:
        """Return the most probable class of each row of `X` (scikit-learn estimator API)."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
