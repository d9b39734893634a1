"""Reader for the tables of a run in format 1, which release 0.1.0 wrote."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bulksift.features.core.groups import look_up_values
from bulksift.features.core.rows import Bytes, Rows
from bulksift.features.core.table import Array, Ragged, Table, build_string_column
from bulksift.features.mail.dates import parse_date
from bulksift.features.mail.observables import LINK
from bulksift.features.tables import MessageKeys
from bulksift.models.campaigns.matching import build_signatures
from bulksift.models.campaigns.redaction import PLACEHOLDER, Redactor
from bulksift.models.tables import CampaignOutliers, Campaigns, CampaignSenders, CampaignSketches, Results, Signatures
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.io.migrations import add_missing_columns
from bulksift.mr.io.paths import read_tables
from bulksift.mr.io.run_reader import RunReader

_LIST_COLUMNS = ("terms", "link_domains", "dkim_domains", "attachment_digests")


class Format1Reader(RunReader):
    """Derives the tables of the current format from those that format 1 stores."""

    has_arrivals = False
    has_authentication = False

    @property
    def may_have_labels(self) -> bool:
        """Whether user labels may have decided a verdict. Always True: format 1 applied but did not store them."""
        return True

    def read_dataset[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], filename_prefix: str, redacted: bool
    ) -> Iterator[AnyRows]:
        """Yield the blocks of `dataset` from the files whose names start with `filename_prefix`.

        Format 1 stores campaigns unredacted. If `redacted` is true, their subjects and terms are redacted while
        reading.
        """
        row_type = dataset.rows

        if dataset.name in (ds.CAMPAIGNS.name, ds.PREVIOUS.name):
            blocks = read_tables(f"{self._run.path}/{dataset.name}")
            return (row_type.from_tables(migrate_campaigns(block, redacted)) for block in blocks)
        if dataset.name == ds.OUTLIERS.name:
            blocks = read_tables(f"{self._run.path}/{ds.CAMPAIGNS.name}")
            return (row_type.from_tables(migrate_outliers(block)) for block in blocks)
        if dataset.name == ds.RESULTS.name and "sender" in row_type.columns:
            return self._upgrade_blocks(self._read_results_with_display_columns(filename_prefix), row_type)
        return super().read_dataset(dataset, filename_prefix, redacted)

    def filter_results(
        self, predicate: Callable[[Mapping[str, Any]], Array], required_substrings: Sequence[bytes]
    ) -> Iterator[Results]:
        """Yield the result rows for which `predicate` is true.

        Every block is decoded, because format 1 lacks columns that `required_substrings` may refer to.
        """
        return (block.take(predicate(block)) for block in self._run.read_blocks(ds.RESULTS))

    def read_signatures(self) -> Signatures:
        """Return campaign signatures built from the representatives table, because format 1 stores no signatures."""
        if not self._run.manifest.summary.campaigns:
            return super().read_signatures()

        representatives = self._run.read_table(ds.REPRESENTATIVES)
        zero_keys = np.zeros(representatives.row_count, np.uint64)
        senders = CampaignSenders(main_sender_hash=zero_keys, forged_site=zero_keys)
        return build_signatures(
            representatives,
            representatives.campaign,
            senders,
            self._run.build_vectors(representatives),
            self._run.vocabulary,
        )

    def _read_results_with_display_columns(self, filename_prefix: str) -> Iterator[Table]:
        """Yield the result rows with their `sender`, `subject` and `observables` columns, one table per part file.

        Only files whose names start with `filename_prefix` are read.
        """
        for filename in (
            filename for filename in self._run.list_part_files(ds.RESULTS) if filename.startswith(filename_prefix)
        ):
            results = Table.concat(read_tables(f"{self._run.path}/{ds.RESULTS.name}", filename_prefix=filename))
            features = read_tables(
                f"{self._run.path}/{ds.FEATURES.name}", ("message_key", "sender", "subject", "hosts"), filename
            )
            if results.row_count:
                yield add_display_columns(results, features)


def _build_redactors(campaign_sample: dict[str, Any]) -> tuple[Redactor, Redactor]:
    """Return the subject redactor and the text redactor for `campaign_sample`, a parsed `exhibit` value.

    Format 1 stored the subjects and texts of the sampled members unredacted, and without their recipients.
    """
    subjects = [member["subject"] for member in campaign_sample["outliers"]]
    texts = campaign_sample["texts"]
    return Redactor(subjects, [0] * len(subjects)), Redactor(texts, [0] * len(texts))


def migrate_campaigns(stored_table: Table, redacted: bool) -> Campaigns:
    """Convert the format 1 campaigns in `stored_table` to `Campaigns`, redacting subjects and terms if `redacted`.

    Format 1 stores each campaign's `row` and `exhibit` (its sample) as JSON. The row's subject is that of a single
    member.
    """
    rows = list(map(json.loads, stored_table["row"]))
    for row, sample_json in zip(rows, stored_table.get("exhibit", [None] * stored_table.row_count), strict=True):
        if sample_json:
            subject_redactor, text_redactor = _build_redactors(json.loads(sample_json))
            typical_subject = subject_redactor.get_representative_text()
            typical_text = text_redactor.get_representative_text()
        else:
            typical_subject = PLACEHOLDER
            typical_text = ""

        row["text"] = typical_text
        if redacted:
            row.update(subject=typical_subject, terms=[term for term in row["terms"] if term in typical_text.lower()])

        row.update({name: "\n".join(row[name]) for name in _LIST_COLUMNS})
        row.update(dict.fromkeys(("kind_reason", "client_ips", "reply_to", "contacts", "names"), ""))
        row.update({name: parse_date(row[name] or "") for name in ("first_seen", "last_seen")})

    columns = {
        name: build_string_column([row[name].encode() for row in rows])
        if column_type.dtype is object
        else np.array([row[name] for row in rows], column_type.dtype)
        for name, column_type in Campaigns.columns.items()
        if name not in ("campaign", "inherited", "arrivals", "audience", *CampaignSketches.columns)
    }
    table = Table(
        columns,
        arrivals=Ragged.from_lists([[]] * stored_table.row_count, np.uint32),
        campaign=stored_table["campaign"],
        inherited=stored_table.get("inherited", np.zeros(stored_table.row_count)) > 0,
    )
    return add_missing_columns(table, Campaigns)


def migrate_outliers(stored_table: Table) -> CampaignOutliers:
    """Return the redacted outliers from the `exhibit` column of `stored_table`, a format 1 campaigns table."""
    outliers = []
    for campaign, sample in zip(
        stored_table["campaign"].tolist(), map(json.loads, stored_table["exhibit"]), strict=True
    ):
        subject_redactor, text_redactor = _build_redactors(sample)
        outliers += [
            CampaignOutliers.from_row(
                campaign=campaign,
                message_key=int(member["id"], 16) << 4,
                distance=round(1000 * member["distance"]),
                sender=member["sender"].encode(),
                subject=subject_redactor.redact_text(member["subject"]).encode(),
                text=text_redactor.redact_text(member["text"]).encode(),
            )
            for member in sample["outliers"]
        ]
    return CampaignOutliers.concat(outliers)


class _DisplayColumns(MessageKeys):
    """The sender, subject and link hosts of each message."""

    sender: Bytes
    subject: Bytes
    hosts: Bytes


def add_display_columns(results: Table, feature_blocks: Iterable[Table]) -> Table:
    """Return `results` with the `sender`, `subject` and `observables` columns, looked up in `feature_blocks`.

    Format 1 stores a message's sender, subject and links only in the features table of the same shard.
    """
    display_columns = _DisplayColumns.concat(map(_DisplayColumns.from_tables, feature_blocks))
    observables = build_string_column(
        [b" ".join(LINK.encode() + host for host in hosts.split()) for hosts in display_columns.hosts]
    )

    empty_strings = build_string_column([b""] * results.row_count)
    columns = {"sender": display_columns.sender, "subject": display_columns.subject, "observables": observables}
    return Table(
        results,
        **{
            name: look_up_values(display_columns.message_key, column, results["message_key"], empty_strings)
            for name, column in columns.items()
        },
    )
