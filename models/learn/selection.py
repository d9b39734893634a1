"""Feature ranking by any of the `selection` methods, and selection of the best features for a classifier."""

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.table import Array
from bulksift.features.selection.gain import (
    compute_chi_squared,
    compute_gain_ratio,
    compute_information_gain,
    count_contingency,
)
from bulksift.features.selection.relief import compute_relief_weights
from bulksift.features.selection.wrapper import compute_wrapper_scores
from bulksift.features.signals.binning import BINS, compute_log_bins
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.models.learn.forest import train_forest
from bulksift.models.learn.labels import BULK, UNKNOWN, get_validation_groups
from bulksift.models.learn.term_score import TermDocumentMatrix, assign_folds
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import LabelledFeatures

_CONTINGENCY_MEASURES = {
    "gain-ratio": compute_gain_ratio,
    "gain": compute_information_gain,
    "chi2": lambda counts: compute_chi_squared(counts)[0],
}


def score_features(method: str, bins: Array, is_bulk: Array, group_ids: Array, is_nominal: Array, seed: int) -> Array:
    """Score each feature by `method`; higher is better. `bins` has a column of small integers per feature.

    `is_bulk` has the labels, `group_ids` the cross-validation groups, and `is_nominal` marks the categorical features.
    """
    if method in _CONTINGENCY_MEASURES:
        return _CONTINGENCY_MEASURES[method](count_contingency(bins, is_bulk, int(bins.max()) + 1))
    if method in ("relief", "relieff"):
        return compute_relief_weights(bins, is_bulk, is_nominal, neighbours=1 if method == "relief" else 10, seed=seed)
    if method == "importance":
        return np.mean(
            [tree.feature_importances_ for tree in train_forest(bins, is_bulk, group_ids, 50, seed, 1).trees], axis=0
        )
    return compute_wrapper_scores(
        bins, is_bulk, assign_folds(group_ids, is_bulk), method.removeprefix("wrapper-"), seed
    )


def select_features(
    sample: LabelledFeatures,
    term_matrix: TermDocumentMatrix,
    labels: Array,
    settings: AlgorithmSettings,
    signal_counts: Array | None = None,
) -> Array:
    """Select the features of `sample` and `term_matrix` that predict `labels`, as `FeatureEncoder.selected` indices.

    `settings.selection` ranks the candidates, and the best `settings.features` are returned. Only features with a high
    information gain are candidates, since a rare term has a high gain ratio but is uninformative for most mail.

    A signal's gain is based on `signal_counts`, the contingency counts of all messages in the run. The counts of
    `sample` are added, which is significant only for a week with few messages. The totals are rescaled to the class
    sizes of `sample`, so that the gains of signals and terms are comparable.
    """
    labelled_rows = np.flatnonzero(labels != UNKNOWN)
    is_bulk = labels[labelled_rows] == BULK
    signals = compute_log_bins(sample.signals[labelled_rows])
    occurrences = term_matrix.matrix[labelled_rows]

    class_sizes = np.array([(~is_bulk).sum(), is_bulk.sum()])
    document_counts = occurrences.T @ np.stack([~is_bulk, is_bulk], axis=1).astype(np.float64)
    term_contingency = np.stack([document_counts, np.maximum(class_sizes - document_counts, 0)], axis=1)
    signal_contingency = count_contingency(signals, is_bulk, BINS)
    if signal_counts is not None and len(signal_counts):
        signal_contingency = signal_contingency + signal_counts[: len(SIGNALS)]
        signal_contingency = signal_contingency * (class_sizes / signal_contingency[0].sum(axis=0))

    gains = np.concatenate([compute_information_gain(signal_contingency), compute_information_gain(term_contingency)])

    candidate_features = np.sort(
        np.argsort(-gains, kind="stable")[: thresholds.Learning.CANDIDATE_FACTOR * settings.features]
    )
    is_term = candidate_features >= len(SIGNALS)
    candidate_signals = candidate_features[~is_term]
    candidate_terms = candidate_features[is_term] - len(SIGNALS)

    measure = _CONTINGENCY_MEASURES.get(settings.selection)
    if measure:
        scores = np.concatenate(
            [measure(signal_contingency[candidate_signals]), measure(term_contingency[candidate_terms])]
        )
    else:
        bins = np.hstack([signals[:, candidate_signals], occurrences[:, candidate_terms].toarray() > 0])
        scores = score_features(
            settings.selection, bins, is_bulk, get_validation_groups(sample)[labelled_rows], is_term, settings.seed
        )
    return np.sort(candidate_features[np.argsort(-scores, kind="stable")[: settings.features]])
