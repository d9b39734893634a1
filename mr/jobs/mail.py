"""The base class of the jobs that read the input splits."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from bulksift.features.core.errors import TASK_ERROR_TYPES, CorruptTableError, InputError
from bulksift.features.core.hashing import decode_utf8_lossy, encode_utf8
from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Array
from bulksift.features.mail.deliveries import Delivery
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset, Splits
from bulksift.mr.io.splits import read_split, read_stored_tables
from bulksift.mr.jobs.base import Job, ShardTables, build_counters
from bulksift.mr.jobs.protocol import Pair

REPORT_DATASETS = (ds.SPLIT_COUNTS, ds.ERRORS)


def build_error_row(error: InputError, error_type: type[InputError]) -> ds.Errors:
    """Return a row with the message of `error`, which the driver raises as `error_type`, one of `TASK_ERROR_TYPES`."""
    return ds.Errors.from_row(error=encode_utf8(str(error)), error_type=TASK_ERROR_TYPES.index(error_type))


class MailJob(Job):
    """Passes each split's mail to `map_mail`, and sends the rows of any stored table to their shards.

    It saves `REPORT_DATASETS`, through its reducer if it has one, so a subclass must declare them.
    """

    inputs = (ds.SPLITS,)

    def map_mail(self, split_number: int, deliveries: Iterator[Delivery], needs_repartition: bool) -> Iterable[Pair]:
        """Return the output pairs for the `deliveries` of split `split_number`.

        `needs_repartition` is true if the split is a file that is too large for one task to parse.
        """
        raise NotImplementedError

    def _emit_report[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], part_number: int, table: AnyRows
    ) -> Iterator[Pair]:
        """Send `table` of `dataset` to shard 0, or save it as part file `part_number` if the job has no reducer."""
        if self.has_method_override("reduce_shard"):
            yield from self.send_table(dataset, table, target_shards=0)
        else:
            self.save_table(dataset, part_number, table)

    def map_block(self, shard: int, table: Splits) -> Iterator[Pair]:
        """Read the files listed in `table`, the split numbered `shard`, and yield the output pairs.

        Emit the number of messages read as `SPLIT_COUNTS`, or an `InputError` as `ERRORS`.
        """
        delivery_counter = itertools.count()
        record_count = 0  # messages that were parsed earlier
        try:
            dataset_name = table.dataset_name[0].decode()
            if dataset_name:
                dataset = {dataset.name: dataset for dataset in self.shuffles}[dataset_name]
                stored_table: Any  # `send_table` validates its columns
                for stored_table in read_stored_tables(table):
                    if dataset is ds.RECORDS:
                        record_count += stored_table.row_count
                    yield from self.send_table(dataset, stored_table)
            else:
                deliveries = (
                    delivery for delivery, _ in zip(read_split(table, self.parser), delivery_counter, strict=False)
                )
                yield from self.map_mail(shard, deliveries, table.needs_repartition[0])

            split_counts = build_counters({"messages": next(delivery_counter) + record_count})
            yield from self._emit_report(ds.SPLIT_COUNTS, shard, split_counts)
        except InputError as error:
            error_type = CorruptTableError if table.dataset_name[0] else type(error)
            yield from self._emit_report(ds.ERRORS, shard, build_error_row(error, error_type))

    def save_split_reports(self, shard: int, tables: ShardTables) -> None:
        """Save the per-split message counts and errors in the `tables` of `shard`."""
        if tables[ds.SPLIT_COUNTS].row_count:
            self.save_table(ds.SPLIT_COUNTS, shard, tables[ds.SPLIT_COUNTS])
        if tables[ds.ERRORS].row_count:
            self.save_table(ds.ERRORS, shard, tables[ds.ERRORS])

    def save_problem_counts(self, part_number: int, error_messages: Array) -> None:
        """Save the number of occurrences of each non-empty string in `error_messages`, as part file `part_number`."""
        counts_by_cause = Counter(map(decode_utf8_lossy, filter(None, error_messages.tolist())))
        if counts_by_cause:
            self.save_table(ds.PROBLEMS, part_number, build_counters(counts_by_cause))
