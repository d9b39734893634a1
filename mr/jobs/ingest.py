"""Partitions mail by week and writes it to packs."""

from collections.abc import Iterable, Iterator

import numpy as np

from bulksift.features.core.codec import encode_frames
from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import find_group_bounds
from bulksift.features.core.hashing import encode_utf8_all
from bulksift.features.core.table import build_string_column
from bulksift.features.extract import build_id_table
from bulksift.features.mail.dates import build_time_sort_keys
from bulksift.features.mail.deliveries import (
    FILE_DELETED_PROBLEM,
    INDEX_SUFFIX,
    NOT_READ_SUFFIX,
    PACK_SUFFIX,
    Delivery,
    batch_deliveries,
    build_mail_table,
    encode_pack,
    iterate_deliveries,
)
from bulksift.features.tables import Ids
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import ShardTables, build_counters
from bulksift.mr.jobs.mail import REPORT_DATASETS, MailJob
from bulksift.mr.jobs.protocol import Pair
from bulksift.mr.weeks import compute_week_numbers, format_week

_PACK_BYTES = 16 * 2**20
_BLOCK_BYTES = 16 * 2**20


class Ingest(MailJob):
    """Writes each shard's mail to new packs, each with an index file of its ids, in the directory `context.batch`.

    It skips the known ids: those that the store already contains or must erase.
    """

    stage = "ingest"
    shuffles = (ds.INGESTED_MAIL, ds.EXISTING_IDS, *REPORT_DATASETS)
    saves = (ds.PACKS, ds.DUPLICATE_WEEKS, ds.COUNTERS, ds.PROBLEMS, *REPORT_DATASETS)

    def map_mail(self, split_number: int, deliveries: Iterator[Delivery], needs_repartition: bool) -> Iterator[Pair]:
        """Send each of `deliveries` to the shard of its ID, ignoring `split_number` and `needs_repartition`.

        Raise `InputError` if a delivery was not read completely.
        """
        for batch in batch_deliveries(deliveries, _BLOCK_BYTES):
            incomplete_deliveries = [delivery for delivery in batch if delivery.problem.endswith(NOT_READ_SUFFIX)]
            if incomplete_deliveries:
                cause = incomplete_deliveries[0].problem.removesuffix(NOT_READ_SUFFIX)
                raise InputError(
                    f"{incomplete_deliveries[0].source}: {cause}; a store needs complete messages, so none was added"
                )

            envelopes = list(map(self.parser.read_envelope, batch))
            ingested_mail = ds.IngestedMail.from_tables(
                build_id_table([envelope.id for envelope in envelopes]),
                build_mail_table(batch),
                received=np.array([envelope.received for envelope in envelopes], np.int64),
                cause=build_string_column(encode_utf8_all([envelope.problem for envelope in envelopes])),
            )
            yield from self.send_table(ds.INGESTED_MAIL, ingested_mail)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterable[Pair]:
        """Deduplicate the mail in the `tables` of `shard`, and write the new messages to pack files by week."""
        self.save_split_reports(shard, tables)
        mail = tables.pop_table(ds.INGESTED_MAIL)
        if not mail.row_count:
            return ()

        ids = mail.id.view("S16").ravel()
        order = np.lexsort([mail.source, build_time_sort_keys(mail.received), ids])
        new_indices = order[np.unique(ids[order], return_index=True)[1]]
        new_indices = new_indices[mail.cause[new_indices] != FILE_DELETED_PROBLEM.encode()]
        if tables[ds.EXISTING_IDS].row_count:
            is_existing = np.isin(ids[new_indices], tables[ds.EXISTING_IDS].id.view("S16").ravel())
            duplicate_weeks = np.unique(compute_week_numbers(mail.received[new_indices[is_existing]]))
            self.save_table(ds.DUPLICATE_WEEKS, shard, ds.Weeks(week=duplicate_weeks))
            new_indices = new_indices[~is_existing]

        counts = {"read": mail.row_count, "new": len(new_indices), "unreadable": (mail.cause != b"").sum()}
        self.save_table(ds.COUNTERS, shard, build_counters(counts))
        self.save_problem_counts(shard, mail.cause)

        weeks = compute_week_numbers(mail.received)
        mail = mail.take(new_indices[np.argsort(weeks[new_indices], kind="stable")])
        weeks = compute_week_numbers(mail.received)

        packs = []
        for start, row_count in zip(*find_group_bounds(weeks), strict=True):
            week_mail = mail.take(slice(start, start + row_count))
            for pack_number, pack_mail in enumerate(week_mail.split_by_byte_size(_PACK_BYTES)):
                pack_name = f"{format_week(weeks[start].item())}-{shard}-{pack_number}"
                packs.append(self._write_pack(pack_name, int(weeks[start]), pack_mail))
        self.save_table(ds.PACKS, shard, ds.Packs.concat(packs))
        return ()

    def _write_pack(self, pack_name: str, week_number: int, mail: ds.IngestedMail) -> ds.Packs:
        """Write `mail` to the pack file `pack_name`, and its IDs to an index file.

        Return a `Packs` row with the pack's name, `week_number`, message count, digest and sizes.
        """
        pack_name = f"{self.context.batch}/{pack_name}"
        pack_data = encode_pack(iterate_deliveries(mail))
        index_data = encode_frames(Ids.from_tables(mail))
        self.save_file(pack_name + PACK_SUFFIX, pack_data)
        self.save_file(pack_name + INDEX_SUFFIX, index_data)

        sizes = {"size": len(pack_data), "index_size": len(index_data), "bytes": sum(map(len, mail.raw))}
        return ds.Packs.from_row(
            name=pack_name.encode(), week=week_number, messages=mail.row_count, digest=mail.message_key.sum(), **sizes
        )
