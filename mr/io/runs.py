"""Access to a run directory of the current or any earlier format."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bulksift.features.core.hashing import assign_shards
from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Array
from bulksift.features.extract import FEATURE_VERSION
from bulksift.features.tables import Features
from bulksift.models.campaigns.lineage import get_published_ids
from bulksift.models.learn.labels import PERSONAL
from bulksift.models.tables import Aliases, Results, Signatures, SketchedSummaries
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.io.format_1 import Format1Reader
from bulksift.mr.io.manifest import Manifest, RunKind, WeekRecord
from bulksift.mr.io.model_files import load_forest
from bulksift.mr.io.paths import get_filesystem, read_tables
from bulksift.mr.io.publishing import find_run
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.io.run_reader import RunReader


class Run(ResultSet):
    """The results of `run` or `score`, opened from their directory. A missing or corrupt run raises `InputError`."""

    def __init__(self, path: str | os.PathLike[str], manifest: Manifest | None = None) -> None:
        """Open the run in the directory `path`. If `manifest` is None, read the manifest from `run.json`."""
        path = os.fspath(path).rstrip("/") or "/"
        self.path, self.manifest = (path, manifest) if manifest else find_run(path)
        self.reader = Format1Reader(self) if self.manifest.version == 1 else RunReader(self)
        self.local_copy = ""  # a local directory with some of the same datasets, which are read from there

    def get_content_path(self, name: str) -> str:
        """Return the path of the dataset or file `name`: in `local_copy` if that has it, and otherwise in `path`."""
        is_copied = self.local_copy and os.path.exists(f"{self.local_copy}/{name}")
        return f"{self.local_copy if is_copied else self.path}/{name}"

    @property
    def summary(self) -> dict[str, Any]:
        """The run's final counts: `read`, `duplicates`, `unreadable`, `messages`, `campaigns`, `bulk` and others."""
        return self.manifest.summary_mapping

    @property
    def latest_trained_run(self) -> Run:
        """Override of `ResultSet.latest_trained_run`: `self`, the only run of this result set."""
        return self

    @property
    def week(self) -> WeekRecord:
        """The manifest's `WeekRecord`. Raises `InputError` unless this run is a week of a store."""
        return self.manifest.require_week(self.path)

    def get_week_run(self) -> Run | None:
        """Return `self` if this run is a week of a store, else None."""
        return self if self.manifest.kind is RunKind.WEEK else None

    def read_stored_blocks[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], filename_prefix: str = "part-", redacted: bool = False
    ) -> Iterator[AnyRows]:
        """Yield the blocks of `dataset`, with the stored lineage ids, not published ids, in the `campaign` column.

        Only files whose names start with `filename_prefix` are read. If `redacted` is true, the campaigns of format 1,
        which are stored unredacted, are redacted.
        """
        return self.reader.read_dataset(dataset, filename_prefix, redacted)

    def list_part_files(self, dataset: Dataset[Any]) -> list[str]:
        """Return the names of the part files of `dataset`."""
        return [
            name
            for name in get_filesystem(self.path).list_names(f"{self.path}/{dataset.name}") or ()
            if name.startswith("part-")
        ]

    @property
    def runs(self) -> Sequence[Run]:
        """Override of `ResultSet.runs`: a list that contains only `self`."""
        return [self]

    def has_dataset(self, dataset: Dataset[Any]) -> bool:
        """Return whether the manifest lists `dataset`."""
        return dataset.name in self.manifest.contents

    def _apply_published_ids[AnyRows: Rows](self, table: AnyRows) -> AnyRows:
        """Return `table` with the lineage ids in its `campaign` column, if any, replaced by published ids."""
        has_aliases = "campaign" in table and self.aliases.row_count
        return table.with_columns(campaign=get_published_ids(table["campaign"], self.aliases)) if has_aliases else table

    def read_blocks[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], redacted: bool = False, filename_prefix: str = "part-"
    ) -> Iterator[AnyRows]:
        """Yield the blocks of `dataset`, with published ids in the `campaign` column.

        Only files whose names start with `filename_prefix` are read. If `redacted` is true, the campaigns of format 1,
        which are stored unredacted, are redacted.
        """
        return map(self._apply_published_ids, self.read_stored_blocks(dataset, filename_prefix, redacted))

    @cached_property
    def aliases(self) -> Aliases:
        """The mapping from lineage ids to published campaign ids. Empty unless this run is a week of a store."""
        return (
            Aliases.concat(self.read_stored_blocks(ds.ALIASES))
            if self.manifest.kind is RunKind.WEEK
            else Aliases.empty()
        )

    @property
    def has_current_features(self) -> bool:
        """Whether the run's feature version and its signal and field columns equal those of this release."""
        return self.reader.column_order.is_current and self.manifest.feature_version == FEATURE_VERSION

    def read_features(self, message_key: int) -> Features:
        """Return the feature record of the message with `message_key`, reading only that key's shard."""
        shard = assign_shards(np.array([message_key], np.uint64), self.manifest.shards)[0]
        blocks = self.read_stored_blocks(ds.FEATURES, filename_prefix=f"part-{shard:05d}")
        return Features.concat(block.take(block.message_key == message_key) for block in blocks)

    def filter_results(
        self, predicate: Callable[[Mapping[str, Any]], Array], required_substrings: Sequence[bytes] = ()
    ) -> Iterator[Results]:
        """Yield the result rows for which `predicate` is true.

        A block that lacks one of `required_substrings` is not decoded.
        """
        return self.reader.filter_results(predicate, required_substrings)

    @cached_property
    def members_labelled_personal(self) -> Results:
        """The result rows of the campaign members that a user labelled personal."""
        if not self.reader.may_have_labels:
            return Results.empty()
        return Results.concat(
            self.filter_results(lambda block: (block["campaign"] != 0) & (block["verdict"] == PERSONAL))
        )

    def _read_campaign_summaries(self, redacted: bool) -> SketchedSummaries:
        """Return a row for each campaign, sorted by id and redacted if `redacted`. User labels are not applied."""
        summaries = self.read_table(ds.CAMPAIGNS.project_columns(SketchedSummaries), redacted)
        self._require_row_count(ds.CAMPAIGNS.name, summaries.row_count, "campaigns")
        return summaries.sort_by_columns("campaign")

    def read_signatures(self) -> Signatures:
        """Return the campaign signatures, using the reader of this run's format."""
        return self.reader.read_signatures()

    def verify_files(self) -> None:
        """Read every table and the model of the run. Raise `InputError` if a file is missing or corrupt."""
        summary_keys = {ds.RESULTS.name: "read", ds.FEATURES.name: "messages", ds.CAMPAIGNS.name: "campaigns"}
        for table_name in (table_name for table_name in self.manifest.contents if "." not in table_name):
            row_count = sum(block.row_count for block in read_tables(f"{self.path}/{table_name}"))
            if table_name in summary_keys:
                self._require_row_count(table_name, row_count, summary_keys[table_name])

        if self.manifest.has_model:
            load_forest(self.path)
