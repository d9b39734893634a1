"""Convert signals to bin indices for counting, and to terms."""

from collections.abc import Iterable

import numpy as np

from bulksift.features.core.hashing import hash_term, mix32
from bulksift.features.core.table import Array
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.tables import Signals

BINS = 256  # bin count for numeric signals and for hashed field values


def compute_salts(signal_names: Iterable[str]) -> Array:
    """Return a term salt for each of `signal_names`. A salt is the name's hash, so it is stable across releases."""
    return np.array([hash_term(name) for name in signal_names], np.uint32)


_SALTS = compute_salts(SIGNALS)


def compute_log_bins(values: Array) -> Array:
    """Return the logarithmic bin index of each of `values`, with two bins per doubling."""
    return np.minimum(2 * np.log2(values.astype(np.float64) + 1) + 1e-9, BINS - 1).astype(np.uint32)


def bin_signals(signal_table: Signals) -> Array:
    """Return the bin index, below `BINS`, of each signal and field in `signal_table`.

    The result has the shape (messages, signals + fields).
    """
    return np.hstack([compute_log_bins(signal_table.signals), signal_table.fields % np.uint32(BINS)])


def compute_signal_terms(signal_table: Signals) -> Array:
    """Return a `name=value` term hash for each signal and field in `signal_table`, or 0 for a missing field.

    The value of a numeric signal is its bin index. The result has the shape (messages, signals + fields).
    """
    return np.concatenate([mix32(_SALTS + compute_log_bins(signal_table.signals)), signal_table.fields], axis=1)
