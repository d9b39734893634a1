"""The term score: a linear model of a message's words and `field=value` terms, fitted with cross-validation."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.svm import LinearSVC

from bulksift.features.core.hashing import TermIndex, mix64
from bulksift.features.core.table import Array
from bulksift.features.tables import ModelInput
from bulksift.features.text.tfidf import count_document_frequencies, take_most_frequent
from bulksift.features.thresholds import Learning
from bulksift.models.learn.encoder import extract_tokens
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN

_SOLVER_TOLERANCE = 0.3  # a lower one takes more iterations and gives the same verdicts


class TermScore(NamedTuple):
    """The coefficients of a term score, and its cross-validated scores."""

    weights: Array
    bias: float
    held_out: Array  # each message's score from the fit that excluded its fold

    def apply_linear_map(self, slope: float, intercept: float) -> TermScore:
        """Return the term score whose values are `slope` times those of this one, plus `intercept`."""
        return TermScore(slope * self.weights, slope * self.bias + intercept, slope * self.held_out + intercept)


class TermDocumentMatrix:
    """The binary occurrence matrix of a sample's messages and its most frequent terms."""

    def __init__(self, sample: ModelInput, max_terms: int = Learning.TERMS) -> None:
        """Select up to `max_terms` `terms` of `sample`, and build `matrix` with one row per message."""
        tokens = extract_tokens(sample)
        frequencies = count_document_frequencies(tokens.values)
        self.terms = take_most_frequent(frequencies.take(frequencies.df >= Learning.FOLDS), max_terms).term

        positions = TermIndex(self.terms).find_positions(tokens.values)
        columns = tokens.with_values(positions.astype(np.int32)).filter_values(positions < len(self.terms))
        shape = (sample.row_count, len(self.terms))
        self.matrix = csr_array(
            (np.ones(len(columns.values), np.float32), columns.values, columns.offsets.astype(np.int32)), shape
        )
        self.matrix.sort_indices()  # otherwise every fit sorts them

        unit_length_values = np.repeat(1 / np.sqrt(np.maximum(columns.lengths, 1)), columns.lengths)
        self._normalized = csr_array((unit_length_values, self.matrix.indices, self.matrix.indptr), shape)

    def _fit_svm(self, rows: Array, is_bulk: Array, class_frequencies: Array, seed: int) -> tuple[Array, float]:
        """Fit a linear SVM to `rows` and their classes `is_bulk`, and return its weights and bias.

        Terms are scaled by their naive Bayes log odds, after Wang and Manning. `class_frequencies`
        has each term's document frequency in personal and in bulk mail. `seed` orders the solver's updates.
        """
        smoothing = (class_frequencies.sum(axis=1) + 1) / (len(rows) + 2) * Learning.TERM_SMOOTHING
        personal_rates, bulk_rates = (class_frequencies / [(~is_bulk).sum(), is_bulk.sum()]).T
        scale = np.abs(np.log((bulk_rates + smoothing) / (personal_rates + smoothing)))

        features = self._normalized[rows]
        features.data *= scale.take(features.indices)
        svm = LinearSVC(
            C=Learning.SVM_COST, dual=True, tol=_SOLVER_TOLERANCE, class_weight="balanced", random_state=seed
        )
        with config_context(assume_finite=True, skip_parameter_validation=True):
            svm.fit(features, is_bulk)
        return svm.coef_[0] * scale, float(svm.intercept_[0])

    def fit_term_score(self, labels: Array, folds: Array, seed: int) -> TermScore:
        """Fit a model to the known `labels` outside each of the `folds`, and return the mean of the models.

        Both classes must occur outside each fold. `seed` orders the solver's updates.
        """
        is_training_row = (folds[:, None] != np.arange(Learning.FOLDS)) & (labels != UNKNOWN)[:, None]
        is_in_class = is_training_row[:, :, None] & (labels[:, None, None] == [PERSONAL, BULK])
        frequencies = self.matrix.T @ is_in_class.reshape(len(labels), -1).astype(np.float32)
        frequencies = frequencies.reshape(-1, Learning.FOLDS, 2)

        fold_models = [
            self._fit_svm(np.flatnonzero(is_used), labels[is_used] == BULK, frequencies[:, fold], seed)
            for fold, is_used in enumerate(is_training_row.T)
        ]
        weights, biases = map(np.array, zip(*fold_models, strict=True))
        held_out = (self._normalized @ weights.T + biases)[np.arange(len(labels)), folds]
        return TermScore(weights.mean(axis=0), float(biases.mean()), held_out)


def assign_folds(group_ids: Array, labels: Array) -> Array:
    """Return a fold index for each row, distributing the `group_ids` of each class of `labels` evenly.

    A class with fewer groups than folds is distributed by row.
    """
    folds = np.zeros(len(group_ids), np.int64)
    for label in (PERSONAL, BULK, UNKNOWN):
        rows = np.flatnonzero(labels == label)
        groups, group_indices = np.unique(mix64(group_ids[rows]), return_inverse=True)
        folds[rows] = (group_indices if len(groups) >= Learning.FOLDS else np.arange(len(rows))) % Learning.FOLDS
    return folds
