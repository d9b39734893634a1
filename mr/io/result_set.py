"""The interface that a run and a whole store share, and the queries that are built on it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import drop_duplicates, find_equal_ranges
from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Array, Table
from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.tables import Features, Texts, Vectors
from bulksift.features.text.tfidf import Vocabulary
from bulksift.models.campaigns.kinds import LABELLED_PERSONAL
from bulksift.models.campaigns.operations import filter_exclusive_infrastructure, find_operations
from bulksift.models.cluster.vectors import build_text_vectors
from bulksift.models.learn.model import MODEL_FILE, Model
from bulksift.models.learn.output import CampaignRow, Row, build_campaign_table, format_campaign_rows, format_rows
from bulksift.models.tables import CampaignSummaries, IdChanges, Infrastructure, Results
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.io.manifest import Summary
from bulksift.mr.io.model_files import load_forest
from bulksift.mr.settings import Settings

if TYPE_CHECKING:
    from bulksift.mr.io.runs import Run


def load_latest_forest(result_set: ResultSet) -> Model:
    """Return the forest of `result_set` as a `Model`; for a store, that of the latest week that has a model."""
    return load_forest(os.path.dirname(result_set.latest_trained_run.get_content_path(MODEL_FILE)))


class ResultSet(ABC):
    """The results of one run, or of all published weeks of a store."""

    path: str

    @property
    @abstractmethod
    def runs(self) -> Sequence[Run]:
        """The constituent runs, earliest first."""

    @property
    @abstractmethod
    def latest_trained_run(self) -> Run:
        """The run whose model, settings and ranked signals are used for the whole result set."""

    @property
    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The message and campaign counts over all `runs`, by summary key, such as `read` and `campaigns`."""

    @property
    @abstractmethod
    def members_labelled_personal(self) -> Results:
        """The result rows of the campaign members that a user labelled personal."""

    @abstractmethod
    def get_week_run(self) -> Run | None:
        """Return `self` if this result set is a single week of a store, else None."""

    @abstractmethod
    def read_blocks[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], redacted: bool = False, filename_prefix: str = "part-"
    ) -> Iterator[AnyRows]:
        """Yield the blocks of `dataset`, with published ids in the `campaign` column.

        Only files whose names start with `filename_prefix` are read. If `redacted` is true, campaigns that were stored
        unredacted are redacted.
        """

    @abstractmethod
    def filter_results(
        self, predicate: Callable[[Mapping[str, Any]], Array], required_substrings: Sequence[bytes] = ()
    ) -> Iterator[Results]:
        """Yield the result rows for which `predicate` is true.

        A block that lacks one of `required_substrings` may be skipped.
        """

    @abstractmethod
    def read_features(self, message_key: int) -> Features:
        """Return the feature record of the message with the key `message_key`."""

    @abstractmethod
    def _read_campaign_summaries(self, redacted: bool) -> CampaignSummaries:
        """Return a row for each campaign, sorted by id and redacted if `redacted`. User labels are not applied."""

    @cached_property
    def summary_record(self) -> Summary:
        """`summary` as a typed record."""
        return msgspec.convert(self.summary, Summary)

    @property
    def is_clustered(self) -> bool:
        """Whether `latest_trained_run` clustered its mail; False for the output of `score`."""
        return self.latest_trained_run.manifest.is_clustered

    @property
    def settings(self) -> Settings:
        """The `Settings` stored in the manifest of `latest_trained_run`."""
        return Settings.from_mapping(self.latest_trained_run.manifest.settings)

    @property
    def boundary(self) -> TrustBoundary:
        """The `TrustBoundary` that the mail was parsed with.

        Release 0.2.0 and earlier stored only the `relays` setting, which becomes `named_relays`.
        """
        manifest = self.latest_trained_run.manifest
        if manifest.boundary is not None:
            return manifest.boundary
        return TrustBoundary(named_relays=tuple(manifest.settings.get("relays", ())))

    @property
    def ranked_signals(self) -> list[dict[str, Any]]:
        """A row for each signal and field, by descending gain ratio. Empty if the mail was only scored."""
        return self.latest_trained_run.manifest.signals or []

    @property
    def best_signals(self) -> list[int]:
        """The current column indices of the signals that were selected for the text vectors."""
        return self.latest_trained_run.reader.column_order.map_column_indices(
            self.latest_trained_run.manifest.best_signals or []
        )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The term frequencies and boilerplate that text vectors are computed with."""
        return Vocabulary(
            self.read_table(ds.FREQUENCIES), self.read_table(ds.STORED_BOILERPLATE), self.summary_record.messages
        )

    def read_table[AnyRows: Rows](self, dataset: Dataset[AnyRows], redacted: bool = False) -> AnyRows:
        """Return all blocks of `dataset` as one table. `redacted` is passed to `read_blocks`."""
        return dataset.rows.concat(self.read_blocks(dataset, redacted))

    def build_vectors(self, features: Texts) -> Vectors:
        """Return the text vectors of `features`, computed with this run's vocabulary, signals and settings."""
        return build_text_vectors(features, self.vocabulary, self.best_signals, self.settings)

    def _require_row_count(self, table_name: str, row_count: int, summary_key: str) -> None:
        """Raise an `InputError` that names `table_name` unless `row_count` equals `summary[summary_key]`."""
        expected_count = self.summary[summary_key]
        if row_count != expected_count:
            raise InputError(f"{self.path}/{table_name}: corrupt, with {row_count:,} of its {expected_count:,} rows")

    def rows(self) -> Iterator[Row]:
        """Yield a `Row` for each input message, in id order. Raise `InputError` if the row count is wrong."""
        row_count = 0
        for table in self.read_blocks(ds.RESULTS):
            row_count += table.row_count
            yield from format_rows(table)

        self._require_row_count(ds.RESULTS.name, row_count, "read")

    def read_summaries(self, redacted: bool = False) -> CampaignSummaries:
        """Return a summary row for each campaign, in id order and redacted if `redacted`.

        A campaign has the kind `LABELLED_PERSONAL` if a user labelled more than half of its members personal.
        """
        summaries = CampaignSummaries.from_tables(self._read_campaign_summaries(redacted))
        personal_members = drop_duplicates(self.members_labelled_personal, "message_key")
        is_personal = 2 * find_equal_ranges(np.sort(personal_members.campaign), summaries.campaign)[1] > summaries.size

        kinds = summaries.kind.copy()
        kinds[is_personal] = LABELLED_PERSONAL.encode()
        reasons = summaries.kind_reason.copy()
        reasons[is_personal] = b"you labelled it so"
        return summaries.with_columns(kind=kinds, kind_reason=reasons)

    def read_infrastructure(self, campaigns: CampaignSummaries) -> Infrastructure:
        """Return the `Infrastructure` rows that are used exclusively by the senders of `campaigns`."""
        return filter_exclusive_infrastructure(self.read_table(ds.INFRASTRUCTURE), self.read_table(ds.USES), campaigns)

    def build_campaign_table(self, redacted: bool = False) -> Table:
        """Return a columnar table with the `CampaignRow` fields of each campaign, redacted if `redacted`."""
        summaries = self.read_summaries(redacted)
        changes = IdChanges.concat(run.read_table(ds.ID_CHANGES) for run in self.runs if run.has_dataset(ds.ID_CHANGES))
        return build_campaign_table(summaries, changes, find_operations(self.read_infrastructure(summaries), summaries))

    def campaigns(self, redacted: bool = False) -> list[CampaignRow]:
        """Return a row for each campaign, largest first. `redacted` redacts campaigns that were stored unredacted."""
        return list(format_campaign_rows(self.build_campaign_table(redacted)))
