"""Encoding of a message as the feature vector that a classifier reads.

Column 0 is the *term score*, a linear model over all of a message's words and `field=value` terms. It aggregates the
thousands of weak features that a forest of a few dozen features cannot use. The other columns are the selected
features: a signal's bin, or whether a term is present.

An encoder identifies its signals by name, so a model stays valid when they change: a removed signal takes its median
value from training, and a new one is ignored.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bulksift.features.core.hashing import TermIndex, mix32
from bulksift.features.core.table import Array, Ragged, interleave_rows
from bulksift.features.signals.binning import BINS, compute_log_bins, compute_salts
from bulksift.features.signals.catalogue import FIELDS, SIGNALS
from bulksift.features.tables import ModelInput
from bulksift.models.learn.metadata import StoredEncoder

# The programs that generated some mail identify its site and period far better than its words, which vary by topic.
_HEADER_SHAPE_COLUMNS = [column for column, name in enumerate(FIELDS) if name not in ("sender", "sender_domain")]
WEIGHT_SCALE = 2**16  # weights are integers, so that a sum is the same in any order and batch


def _append_field_terms(words: Ragged, field_terms: Array) -> Ragged:
    """Append the non-zero terms in each row of `field_terms` to the same row of `words`."""
    fields = Ragged(field_terms.ravel(), np.arange(0, field_terms.size + 1, field_terms.shape[1]))
    return interleave_rows(words, fields.filter_values(fields.values))


def append_label_columns(feature_matrix: Array, label_log_odds: Array) -> Array:
    """Return `feature_matrix` with two more columns: `label_log_odds`, and their sum with the term score."""
    return np.column_stack([feature_matrix, label_log_odds, label_log_odds + feature_matrix[:, 0]])


def extract_tokens(messages: ModelInput) -> Ragged:
    """Return the words and `field=value` terms of each of `messages`, from which a term score selects its terms.

    Numeric signals are excluded, because the label model reads them and the two scores are added.
    """
    return _append_field_terms(messages.words, messages.fields)


@dataclass(frozen=True)
class FeatureEncoder:
    terms: Array  # ascending
    weights: Array  # of each term in the term score, times WEIGHT_SCALE
    bias: float
    selected: Array  # below len(signals): that signal; from there on: an index into `terms`
    signals: dict[str, int]  # the training signals, in order, each with its median bin; -1 if unknown
    has_signal_terms: bool = False  # whether `terms` include the signals' bins, as in model formats 1 and 2

    @cached_property
    def _lookup_tables(self) -> tuple[TermIndex, Array, Array]:
        """Return the `TermIndex` of `terms`, each term's weight, and each term's feature matrix column.

        The column is 0 for a term that is not selected. Both arrays end with a 0 entry for unknown terms.
        """
        columns = np.zeros(len(self.terms) + 1, np.int32)
        is_term = self.selected >= len(self.signals)
        columns[self.selected[is_term] - len(self.signals)] = 1 + np.flatnonzero(is_term)
        return TermIndex(self.terms), np.append(self.weights, np.int64(0)).astype(np.int64), columns

    @cached_property
    def _selected_signals(self) -> tuple[Array, Array]:
        """Return the feature matrix column indices of the selected signals, and their indices into `signals`."""
        positions = np.flatnonzero(self.selected < len(self.signals))
        return 1 + positions, self.selected[positions]

    @cached_property
    def _signal_mapping(self) -> tuple[Array, Array, Array, Array]:
        """Return four arrays that map the training `signals` to the current `SIGNALS` catalogue.

        The arrays are: each signal's index in `SIGNALS` (-1 if removed), each signal's hash salt, the indices of the
        removed signals, and the median bins of the removed signals.
        """
        columns = np.array([SIGNALS.index(name) if name in SIGNALS else -1 for name in self.signals])
        removed_indices = np.flatnonzero(columns < 0)
        return (
            columns,
            compute_salts(self.signals),
            removed_indices,
            np.array(list(self.signals.values()))[removed_indices],
        )

    def extract_tokens(self, messages: ModelInput) -> tuple[Ragged, Array]:
        """Return the words and `field=value` terms of each of `messages`, and the bins of this encoder's signals."""
        columns, salts, removed_indices, median_bins = self._signal_mapping
        bins = compute_log_bins(messages.signals.take(columns, axis=1))
        if len(removed_indices):
            bins[:, removed_indices] = np.where(
                median_bins < 0, BINS, median_bins
            )  # bin BINS never occurs, so its term has weight 0

        field_terms = messages.fields
        if self.has_signal_terms:
            field_terms = np.concatenate([mix32(salts + bins), field_terms], axis=1)
        return _append_field_terms(messages.words, field_terms), bins

    def get_term_weights(self, terms: Array) -> Array:
        """Return the weight of each of `terms` in the term score, or 0 for an unknown term."""
        index, weights, _ = self._lookup_tables
        return weights[index.find_positions(terms)] / WEIGHT_SCALE

    def build_matrix(self, messages: ModelInput) -> Array:
        """Return the feature matrix of `messages`, with shape (messages, 1 + selected features)."""
        return self.encode(messages)[0]

    def encode(self, messages: ModelInput) -> tuple[Array, Array]:
        """Return the feature matrix of `messages`, and each message's percentage of known header shapes."""
        index, weights, columns = self._lookup_tables
        tokens, bins = self.extract_tokens(messages)
        positions = index.find_positions(tokens.values)
        starts = tokens.offsets[:-1]  # every message has a token

        matrix = np.zeros((messages.row_count, 1 + len(self.selected)), np.float32)
        matrix[tokens.row_indices, columns.take(positions)] = 1

        known_counts = np.add.reduceat(positions < len(self.terms), starts, dtype=np.int64)
        weight_sums = np.add.reduceat(weights.take(positions), starts) / WEIGHT_SCALE
        matrix[:, 0] = weight_sums / np.sqrt(np.maximum(known_counts, 1)) + self.bias

        signal_columns, signals = self._selected_signals
        matrix[:, signal_columns] = bins.take(signals, axis=1)

        shapes = messages.fields[:, _HEADER_SHAPE_COLUMNS]
        is_known = index.find_positions(shapes.ravel()).reshape(shapes.shape) < len(self.terms)
        return matrix, (100 * is_known.sum(axis=1) // len(_HEADER_SHAPE_COLUMNS)).astype(np.uint8)

    def get_feature_names(self) -> list[str | int]:
        """Return the name of each selected signal, and the integer hash of each selected term, in column order."""
        names = list(self.signals)
        return [
            names[index] if index < len(names) else int(self.terms[index - len(names)])
            for index in self.selected.tolist()
        ]

    def to_stored(self) -> StoredEncoder:
        """Return the serializable form of this encoder, with its arrays as little-endian bytes."""
        return StoredEncoder(
            self.terms.astype("<u4").tobytes(),
            self.weights.astype("<i4").tobytes(),
            self.bias,
            self.selected.tolist(),
            self.signals,
            self.has_signal_terms,
        )

    @classmethod
    def from_stored(cls, stored_encoder: StoredEncoder) -> FeatureEncoder:
        """Build an encoder from `stored_encoder`, the output of `to_stored`."""
        terms = np.frombuffer(stored_encoder.terms, "<u4")
        weights = np.frombuffer(stored_encoder.weights, "<i4")
        selected = np.array(stored_encoder.selected, np.int64)
        return cls(
            terms, weights, stored_encoder.bias, selected, stored_encoder.signals, stored_encoder.has_signal_terms
        )
