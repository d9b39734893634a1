"""Parses raw mail into feature records."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from bulksift.features.core.batching import split_into_batches
from bulksift.features.core.groups import mark_group_starts
from bulksift.features.core.table import build_string_column
from bulksift.features.extract import batch_messages, derive_message_keys, extract_features
from bulksift.features.mail.dates import build_time_sort_keys
from bulksift.features.mail.deliveries import Delivery, build_mail_table, iterate_deliveries
from bulksift.features.mail.parsing import compute_digest
from bulksift.features.tables import Deliveries, Features, Texts
from bulksift.features.text.boilerplate import sample_affixes
from bulksift.features.text.shared_indicators import list_message_indicators, sample_indicators
from bulksift.features.text.tfidf import count_document_frequencies
from bulksift.models.campaigns.sender_profiles import sample_sender_messages
from bulksift.models.campaigns.senders import build_address_sketches, build_sender_requests
from bulksift.models.campaigns.threads import collect_message_id_references
from bulksift.models.learn.labels import derive_initial_labels
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.jobs.base import Datasets, ShardTables, build_counters, count_signal_bins
from bulksift.mr.jobs.mail import REPORT_DATASETS, MailJob
from bulksift.mr.jobs.protocol import Pair

_EXCERPT_BYTES = 600  # of a message's text, for describing its campaign
_RAW_BATCH_BYTES = 16 * 2**20
_MAX_RAW_MESSAGE_BYTES = 2**20


def _is_parsed_in_mapper(delivery: Delivery) -> bool:
    """Return whether `delivery` is unreadable, or too large to be shuffled as raw mail."""
    return bool(delivery.problem) or len(delivery.raw) > _MAX_RAW_MESSAGE_BYTES


class ParsingJob(MailJob):
    """Parses mail, and deduplicates each message in its shard."""

    shuffles: ClassVar[Datasets] = (ds.RECORDS, ds.RAW_MAIL, *REPORT_DATASETS)
    saves: ClassVar[Datasets] = (ds.FEATURES, ds.UNREADABLE, ds.COUNTERS, ds.PROBLEMS, *REPORT_DATASETS)

    def process_records(
        self, shard: int, deliveries: Deliveries, records: Features, tables: ShardTables
    ) -> Iterable[Pair]:
        """Return the output pairs for the `deliveries` and `records` of `shard`, which are both sorted by ID.

        `records` has one row for each distinct readable message. `tables` contains the shard's other datasets.
        """
        raise NotImplementedError

    def _extract_records(self, deliveries: Iterable[Delivery]) -> Iterator[Features]:
        """Parse `deliveries`, and yield their feature records in batches."""
        for batch in batch_messages(map(self.parser.parse_delivery, deliveries)):
            yield extract_features(batch, self.settings.suspect_words)

    def _send_records(self, record_batches: list[Features]) -> Iterator[Pair]:
        """Concatenate `record_batches`, and send each record to the shard of its message key."""
        return self.send_table(ds.RECORDS, Features.concat(record_batches))

    def _parse_and_send_mail(self, deliveries: Iterable[Delivery]) -> Iterator[Pair]:
        """Parse `deliveries`, and send their feature records in batches."""
        # Large enough that each shard receives a block of a reasonable size.
        batch_size = min(max(4000, 25 * self.context.shards), 40_000)
        record_batches = split_into_batches(
            self._extract_records(deliveries), (lambda records: records.row_count, batch_size)
        )

        # A loop variable would keep each batch in memory while the next one is filled.
        return chain.from_iterable(map(self._send_records, record_batches))

    def _send_raw_mail(self, deliveries: list[Delivery]) -> Iterator[Pair]:
        """Send each of `deliveries`, unparsed, to the shard of its message key."""
        return self.send_table(
            ds.RAW_MAIL,
            ds.RawMail.from_tables(
                build_mail_table(deliveries), message_key=derive_message_keys(list(map(compute_digest, deliveries)))
            ),
        )

    def _send_mail_batch(self, deliveries: list[Delivery]) -> Iterator[Pair]:
        """Send `deliveries` as feature records if the first must be parsed in the mapper, and otherwise unparsed."""
        return (
            self._parse_and_send_mail(deliveries)
            if _is_parsed_in_mapper(deliveries[0])
            else self._send_raw_mail(deliveries)
        )

    def _repartition_mail(self, deliveries: Iterable[Delivery]) -> Iterator[Pair]:
        """Distribute `deliveries` over the reducers, which parse them in parallel.

        This is for a large archive, which only one mapper can decompress.
        """
        mail_batches = split_into_batches(
            deliveries, (lambda delivery: len(delivery.raw), _RAW_BATCH_BYTES), bypasses_batch=_is_parsed_in_mapper
        )
        return chain.from_iterable(map(self._send_mail_batch, mail_batches))

    def map_mail(self, split_number: int, deliveries: Iterator[Delivery], needs_repartition: bool) -> Iterator[Pair]:
        """Parse the `deliveries` of split `split_number`, and send their feature records.

        If `needs_repartition` is true, send the deliveries unparsed instead, for the reducers to parse.
        """
        return self._repartition_mail(deliveries) if needs_repartition else self._parse_and_send_mail(deliveries)

    def preprocess_table(self, dataset: Dataset[Any], table: Any) -> tuple[Dataset[Any], Any]:
        """Return `RECORDS` and the parsed `table` if `dataset` is `RAW_MAIL`, otherwise both arguments unchanged."""
        if dataset is ds.RAW_MAIL:
            return ds.RECORDS, Features.concat(self._extract_records(iterate_deliveries(table)))
        return dataset, table

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterable[Pair]:
        """Deduplicate and save the records in the `tables` of `shard`, then pass them to `process_records`."""
        self.save_split_reports(shard, tables)
        records = tables.pop_table(ds.RECORDS)
        deliveries = Deliveries.empty()

        if records.row_count:
            id_halves = records.id.view(">u8")
            # Of several deliveries of one message, the earliest dated one provides the record.
            order = np.lexsort([build_time_sort_keys(records.received), id_halves[:, 1], id_halves[:, 0]])
            is_first = mark_group_starts(id_halves[order, 0], id_halves[order, 1])
            is_readable = records.problem[order] == b""
            deliveries = Deliveries.from_tables(records).take(order)

            self.save_problem_counts(shard, records.problem)
            if not is_readable.all():
                self.save_table(ds.UNREADABLE, shard, records.take(order[~is_readable]))

            records = records.take(order[is_first & is_readable])
            counts = {
                "read": len(order),
                "duplicates": (is_readable & ~is_first).sum(),
                "unreadable": (~is_readable).sum(),
            }
            self.save_table(ds.COUNTERS, shard, build_counters(counts))
            self.save_table(ds.FEATURES, shard, records)

        return self.process_records(shard, deliveries, records, tables)


class Read(ParsingJob):
    """Parses mail, and deduplicates each message in its shard. Each shard then counts its terms, threads, senders,
    suffixes, indicators and signals, for `Count` to aggregate. The representatives of prior campaigns are clustered
    with the mail.
    """

    stage = "read"
    shuffles = (*ParsingJob.shuffles, ds.PRIOR_TEXTS, ds.PRIOR_RESULTS, ds.PRIOR_SKETCHES, ds.PRIOR_SENDER_SAMPLES)
    outputs = (
        *(
            ds.DELIVERIES,
            ds.TRAINING_FEATURES,
            ds.TEXTS,
            ds.METADATA,
            ds.PRIOR_REPRESENTATIVES,
            ds.PUBLISHED,
            ds.MESSAGE_INDICATORS,
        ),
        *(ds.FREQUENCIES, ds.MENTIONS, ds.ADDRESS_SKETCHES, ds.SENDER_REQUESTS, ds.AFFIX_SAMPLES),
        *(ds.PRIOR_SKETCHES, ds.SENDER_SAMPLES, ds.PRIOR_SENDER_SAMPLES, ds.INDICATOR_SAMPLES),
    )
    saves = (*ParsingJob.saves, ds.DELIVERIES, ds.CONTINGENCY)

    def process_records(
        self, shard: int, deliveries: Deliveries, records: Features, tables: ShardTables
    ) -> Iterator[Pair]:
        """Send the `deliveries` and `records` of `shard`, and the aggregates of `records`, to later jobs.

        Also forward the results and representative texts of prior runs in `tables`.
        """
        published = tables[ds.PRIOR_RESULTS]
        priors = tables[ds.PRIOR_TEXTS]

        yield from self.send_table(ds.PUBLISHED, published.take(published.campaign != 0))
        yield from self.send_table(ds.DELIVERIES, deliveries)
        if self.context.labelling:
            self.save_table(ds.DELIVERIES, shard, deliveries)
        yield from self.send_table(ds.TRAINING_FEATURES, records)
        yield from self.send_table(ds.PRIOR_REPRESENTATIVES, priors)

        texts = Texts.concat([Texts.from_tables(records), Texts.from_tables(priors)])
        yield from self.send_table(ds.TEXTS, texts.sort_by_columns("message_key"))
        yield from self.send_table(ds.FREQUENCIES, count_document_frequencies(texts.terms.values))
        yield from self.send_table(ds.MESSAGE_INDICATORS, list_message_indicators(texts))
        senders = np.append(records.account, priors.sender_hash)
        yield from self.send_table(ds.SENDER_REQUESTS, build_sender_requests(senders, shard))

        if records.row_count:
            yield from self.send_table(ds.INDICATOR_SAMPLES, sample_indicators(records, shard))
            excerpts = build_string_column([text[:_EXCERPT_BYTES] for text in records.text.tolist()])
            yield from self.send_table(ds.METADATA, records.with_columns(text=excerpts))
            yield from self.send_table(ds.MENTIONS, collect_message_id_references(records, shard))
            yield from self.send_table(ds.ADDRESS_SKETCHES, build_address_sketches(records))
            yield from self.send_table(ds.SENDER_SAMPLES, sample_sender_messages(records))
            yield from self.send_table(ds.AFFIX_SAMPLES, sample_affixes(records))
            self.save_table(
                ds.CONTINGENCY, shard, count_signal_bins(records, derive_initial_labels(records.message_flags))
            )
