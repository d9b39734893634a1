"""Writes a run's results as Parquet."""

import os
from collections.abc import Iterable
from functools import cache

from bulksift.features.core.errors import InputError
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.models.learn.output import Row
from bulksift.models.tables import Results
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Splits
from bulksift.mr.io.runs import Run
from bulksift.mr.jobs.base import Job, build_counters
from bulksift.mr.jobs.mail import build_error_row
from bulksift.mr.jobs.protocol import Pair

PARQUET_DIRECTORY = "parquet"


def get_partition_directory(run: Run) -> str:
    """Return the Parquet partition directory, `week=NAME/`, of `run`, which must be a weekly run of a store."""
    return f"week={run.week.name}/"


class ExportParquet(Job):
    """Converts each results file to one Parquet file. A split's `source` is its partition directory."""

    stage = "export"
    inputs = (ds.SPLITS,)
    saves = (ds.SPLIT_COUNTS, ds.ERRORS)

    def map_block(self, shard: int, table: Splits) -> Iterable[Pair]:
        """Convert each results file listed in `table`, the split numbered `shard`, to a Parquet file.

        Save the number of converted rows, and any `InputError`.
        """
        from bulksift.mr.io.parquet import encode_parquet

        row_count = 0
        open_run = cache(Run)
        try:
            for path, partition in zip(map(os.fsdecode, table.path), map(decode_utf8_lossy, table.source), strict=True):
                run_path, _, part = path.rsplit("/", 2)
                results = Results.concat(open_run(run_path).read_blocks(ds.RESULTS, filename_prefix=part))
                self.save_file(f"{PARQUET_DIRECTORY}/{partition}{part}.parquet", encode_parquet(results, Row))
                row_count += results.row_count
        except InputError as error:
            self.save_table(ds.ERRORS, shard, build_error_row(error, InputError))

        self.save_table(ds.SPLIT_COUNTS, shard, build_counters({"messages": row_count}))
        return ()
