"""Migration of the tables that earlier releases stored to the current schema."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Array, Ragged, Table
from bulksift.features.signals.catalogue import FIELDS, SIGNALS
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.thresholds import Learning, Privacy
from bulksift.models.campaigns.audience import Audience
from bulksift.models.campaigns.matching import Family
from bulksift.models.campaigns.sender_profiles import build_unknown_senders
from bulksift.models.tables import Signatures

_ADDED_IN_FORMAT_2 = (
    "client_ip",
    "domain",
    "excerpts",
    "indicator_contexts",
    "indicators",
    "known_header_percent",
    "observables",
    "prefix_hash",
    "recipient",
    "recipient_hash",
    "recipient_hashes",
    "relation_flags",
    "sender",
    "sender_hash",  # only in the representatives table
    "site",
    "subject",
    "subject_hash",
)
# Runs of feature version 2 lack these. `site` was not yet in the representatives table.
_ADDED_IN_FEATURES_3 = ("site", "account", "main_sender_hash", "forged_site", "personal_share", "audience")
# The models of earlier feature versions have no label model, so they read none of these.
_ADDED_IN_FEATURES_4 = (
    "subject_prefix",
    "sender_profile",
    "is_reciprocated",
    "sender_size",
    "log_odds",
    "delivery_log_odds",
)
_ADDED_IN_FEATURES_5 = (
    "category",
    "category_label",
    "spam_log_odds",
    "notification_log_odds",
    "unclustered",
    "sender_sketch",
    "recipient_sketch",
)
_ADDED_COLUMNS = frozenset([*_ADDED_IN_FORMAT_2, *_ADDED_IN_FEATURES_3, *_ADDED_IN_FEATURES_4, *_ADDED_IN_FEATURES_5])


class ColumnOrder:
    """Maps the signal and field columns of a stored run to the current ones.

    A column added since the run reads as 0, and the run's model ignores it. A column removed since the run is dropped,
    and the run's model uses a neutral value for it.
    """

    def __init__(self, signal_names: Sequence[str], field_names: Sequence[str]) -> None:
        """Create the mapping for a run whose stored column order is `signal_names` and `field_names`."""
        self._signals = list(signal_names)
        self._fields = list(field_names)
        self.is_current = (tuple(self._signals), tuple(self._fields)) == (SIGNALS, FIELDS)

    def map_column_indices(self, stored_indices: Sequence[int]) -> list[int]:
        """Return the current column indices for `stored_indices`, omitting columns that no longer exist.

        `stored_indices` are column indices of the `compute_signal_terms` matrix in the stored run.
        """
        stored_names = [*(("signal", name) for name in self._signals), *(("field", name) for name in self._fields)]
        current_names = [*(("signal", name) for name in SIGNALS), *(("field", name) for name in FIELDS)]

        record_indices = [
            index - len(stored_names) + len(current_names) for index in stored_indices if index >= len(stored_names)
        ]
        return [
            current_names.index(stored_names[index])
            for index in stored_indices
            if index < len(stored_names) and stored_names[index] in current_names
        ] + record_indices

    def align_columns[AnyRows: Rows](self, table: AnyRows) -> AnyRows:
        """Return `table` with its `signals`, `fields` and `term_positions` in the current column order."""
        if self.is_current or "signals" not in table:
            return table

        def reorder_columns(matrix: Array, stored_names: list[str], current_names: Sequence[str]) -> Array:
            """Reorder the columns of `matrix` from `stored_names` to `current_names`, filling new ones with 0."""
            padded = np.hstack([matrix, np.zeros((len(matrix), 1), matrix.dtype)])
            source_indices = [stored_names.index(name) if name in stored_names else -1 for name in current_names]
            return padded[:, [*source_indices, *range(len(stored_names), matrix.shape[1])]]

        signals = reorder_columns(table["signals"], self._signals, SIGNALS)
        fields = reorder_columns(table["fields"], self._fields, FIELDS)
        table = table.with_columns(signals=signals, fields=fields)
        if "term_positions" not in table:
            return table

        # In a textless record, a term's position is the column index of its field.
        positions = table["term_positions"]
        is_textless = table["message_flags"] & MessageFlag.TEXTLESS_RECORD > 0
        position_shifts = np.repeat(is_textless, positions.lengths) * (len(FIELDS) - len(self._fields))
        return table.with_columns(
            term_positions=positions.with_values((positions.values + position_shifts).astype(np.uint8))
        )


def add_missing_columns[AnyRows: Rows](stored_table: Table, row_type: type[AnyRows]) -> AnyRows:
    """Return `stored_table`, a block of an earlier release, as `row_type`.

    Columns that were added since, and that the block lacks, are filled with 0 or empty values.
    """
    default_columns: dict[str, Any] = {
        name: Ragged(np.empty(0, column_type.dtype), np.zeros(stored_table.row_count + 1, np.int64))
        if column_type.shape == "list"
        else np.full(
            (stored_table.row_count, 1) if column_type.shape else stored_table.row_count,
            b"" if column_type.dtype is object else 0,
            column_type.dtype,
        )
        for name, column_type in row_type.columns.items()
        if name in _ADDED_COLUMNS and name not in stored_table
    }

    table = Table(default_columns, **stored_table)
    if "message_flags" in table:
        table["message_flags"] = table["message_flags"].astype(np.uint32)
    if "audience" in default_columns:  # the sender's reputation was not stored, but the recipient count was
        table["audience"][table["recipients"] < Privacy.MIN_RECIPIENTS] = Audience.FEW_RECIPIENTS
    if "sender_profile" in default_columns:
        table.update(build_unknown_senders(stored_table.row_count))
    if "log_odds" in default_columns:  # a sample was labelled by rules
        log_odds_by_label = np.array([-1, 1, 0], np.float32) * np.float32(Learning.CERTAIN_LOG_ODDS)
        table["log_odds"] = table["delivery_log_odds"] = log_odds_by_label[table["label"]]
    return row_type.from_tables(table)


def upgrade_signatures(signatures: Signatures) -> Signatures:
    """Return `signatures` of a feature version before 5, whose indicator keys had one bit less for their kind.

    That bit is the lowest of an indicator's first term, and is now 0 for links and contacts.
    """
    rows = np.flatnonzero(signatures.family == Family.INDICATOR)
    if not len(rows):
        return signatures

    anchors = signatures.anchors.copy()
    anchors[rows, 0] &= ~np.uint32(1)
    terms = signatures.terms.values.copy()
    terms[signatures.terms.offsets[rows]] &= ~np.uint16(1)
    return signatures.with_columns(anchors=anchors, terms=signatures.terms.with_values(terms))
