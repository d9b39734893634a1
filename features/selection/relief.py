"""ReliefF (Kira and Rendell; Kononenko). With one neighbour it is Relief."""

import numpy as np

from bulksift.features.core.table import Array


def compute_relief_weights(
    feature_matrix: Array, labels: Array, is_nominal: Array, neighbours: int = 10, sample_size: int = 400, seed: int = 0
) -> Array:
    """Return the ReliefF weight of each column of `feature_matrix`, in O(`sample_size` × rows × features) time.

    `sample_size` rows are sampled with `seed`. A weight increases with the feature's squared difference to a sampled
    row's `neighbours` nearest misses (rows with a different value in `labels`), and decreases with the squared
    difference to its nearest hits (rows with the same value). For a feature in the mask `is_nominal`, the difference is
    0 or 1.
    """
    scaled = (feature_matrix / np.where(is_nominal, 1, np.maximum(np.ptp(feature_matrix, axis=0), 1e-12))).astype(
        np.float32
    )
    sampled_rows = np.random.default_rng(seed).permutation(len(feature_matrix))[:sample_size]
    weights = np.zeros(feature_matrix.shape[1])

    for row in sampled_rows:
        differences = np.minimum(np.abs(scaled - scaled[row]), 1)
        order = np.argsort(differences.sum(axis=1), kind="stable")
        order = order[order != row]

        hits = order[labels[order] == labels[row]]
        misses = order[labels[order] != labels[row]]
        for sign, candidates in ((-1, hits), (1, misses)):
            if len(candidates):
                weights += sign * (differences[candidates[:neighbours]] ** 2).mean(axis=0)

    return weights / len(sampled_rows)
