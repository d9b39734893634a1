"""Reader for the tables of a run in the current run format, of any feature version."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from stringzilla import contains

from bulksift.features.core.codec import StoredBlock
from bulksift.features.core.groups import aggregate_by_key, look_up_values
from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Array, Table
from bulksift.features.extract import FEATURE_VERSION
from bulksift.models.campaigns.lineage import get_published_ids
from bulksift.models.learn.metadata import FORMAT_1_FIELDS, FORMAT_1_SIGNALS
from bulksift.models.tables import NonMemberCounts, Results, Signatures
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.io import migrations
from bulksift.mr.io.paths import get_filesystem, read_blocks, read_tables

if TYPE_CHECKING:
    from bulksift.mr.io.runs import Run


class RunReader:
    """Reads the files of `run`. The reader of an earlier run format overrides what that format stores differently."""

    has_arrivals = True  # each campaign has a sample of its members' arrival times
    has_authentication = True  # the results record the domain that each message authenticated as

    def __init__(self, run: Run) -> None:
        """Create a reader for `run`, with the `ColumnOrder` of the run's manifest."""
        self._run = run

        # Manifests of format 1 and of early format 2 list no column names; both have the columns of format 1.
        self.column_order = migrations.ColumnOrder(
            run.manifest.signal_names or FORMAT_1_SIGNALS, run.manifest.field_names or FORMAT_1_FIELDS
        )

    @property
    def may_have_labels(self) -> bool:
        """Whether user labels may have decided a verdict, that is, whether the run has the `LABELS` dataset."""
        return self._run.has_dataset(ds.LABELS)

    def read_dataset[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], filename_prefix: str, redacted: bool
    ) -> Iterator[AnyRows]:
        """Yield the blocks of `dataset` from the files whose names start with `filename_prefix`.

        `redacted` has no effect, because this format stores redacted rows.
        """
        directory = self._run.get_content_path(dataset.name)
        row_type = dataset.rows

        if self._run.manifest.feature_version < FEATURE_VERSION:
            return self._upgrade_blocks(read_tables(directory, row_type.columns, filename_prefix), row_type)

        blocks = read_blocks(directory, row_type, filename_prefix)
        if dataset.name == ds.CAMPAIGNS.name and "size" in row_type.columns:
            return map(self._subtract_non_members, blocks)
        return map(self.column_order.align_columns, blocks)

    def filter_results(
        self, predicate: Callable[[Mapping[str, Any]], Array], required_substrings: Sequence[bytes]
    ) -> Iterator[Results]:
        """Yield the result rows for which `predicate` is true.

        A block that lacks one of `required_substrings` is not decoded.
        """
        for encoded_block in get_filesystem(self._run.path).read_blocks(f"{self._run.path}/{ds.RESULTS.name}"):
            if all(contains(encoded_block, substring) for substring in required_substrings):
                block = StoredBlock(encoded_block)
                block["campaign"] = get_published_ids(block["campaign"], self._run.aliases)
                row_indices = np.flatnonzero(predicate(block))
                if len(row_indices):
                    yield migrations.add_missing_columns(block.take(row_indices), Results)

    def read_signatures(self) -> Signatures:
        """Return the stored campaign signatures."""
        signatures = self._run.read_table(ds.SIGNATURES)
        return migrations.upgrade_signatures(signatures) if self._run.manifest.feature_version < 5 else signatures

    def _upgrade_blocks[AnyRows: Rows](self, blocks: Iterator[Table], row_type: type[AnyRows]) -> Iterator[AnyRows]:
        """Convert `blocks` of an earlier feature version to the columns of `row_type`."""
        return (self.column_order.align_columns(migrations.add_missing_columns(block, row_type)) for block in blocks)

    @cached_property
    def _non_member_counts(self) -> Table:
        """A table with, for each campaign, the count of messages in the campaign's cluster that are not members."""
        return aggregate_by_key(
            NonMemberCounts.concat(self._run.read_stored_blocks(ds.NON_MEMBERS)), "campaign", outsiders=np.add
        )

    def _subtract_non_members[AnyRows: Rows](self, campaigns: AnyRows) -> AnyRows:
        """Return `campaigns` with `_non_member_counts` subtracted from `size`, which is stored as the cluster size.

        The `senders` and `recipients` counts are capped at the new `size`.
        """
        zero_counts = np.zeros(campaigns.row_count, np.int64)
        non_member_counts = look_up_values(
            self._non_member_counts["campaign"],
            self._non_member_counts["outsiders"],
            campaigns["campaign"],
            zero_counts,
        )

        member_counts = campaigns["size"] - non_member_counts
        capped_counts = {
            name: np.minimum(campaigns[name], member_counts) for name in ("senders", "recipients") if name in campaigns
        }
        return campaigns.with_columns(size=member_counts, **capped_counts)
