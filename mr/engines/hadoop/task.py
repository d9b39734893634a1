"""The entry point on a Hadoop node: `python -m bulksift.mr.engines.hadoop.task MODULE.JOB`, then mrjob's arguments."""

import os
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from itertools import groupby
from operator import itemgetter

from bulksift.mr.datasets import SPLITS
from bulksift.mr.engines.hadoop.exchange import (
    is_pointer,
    read_raw_pairs,
    read_resolved_shards,
    resolve_pointers,
    spill_blocks,
    write_raw_pairs,
)
from bulksift.mr.engines.tuning import tune_process
from bulksift.mr.io.hdfs import Hdfs
from bulksift.mr.jobs.base import OUTPUT_DIRECTORY_VARIABLE, Job
from bulksift.mr.jobs.protocol import BlockProtocol, Pair

_HEARTBEAT_INTERVAL_SECONDS = 30
_MIN_CPU_SECONDS = 0.05  # between two heartbeats; the heartbeats themselves use far less
_BLOCK_TIMEOUT_SECONDS = 3600  # between two blocks; after it, a busy task is assumed to be in an infinite loop


class Heartbeat:
    """Periodic status reports, since Hadoop kills a task that is silent for ten minutes, as in one long numpy call.

    The reports stop when progress does, so that a hung task is killed and retried on another node.
    """

    def __init__(self) -> None:
        self._last_block_time = time.monotonic()
        self._last_cpu_time = time.process_time()

    def monitor_pairs(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Yield `pairs` unchanged, updating `_last_block_time` for each pair."""
        for pair in pairs:
            self._last_block_time = time.monotonic()
            yield pair

    def is_alive(self) -> bool:
        """Return whether the task is making progress.

        This requires `_MIN_CPU_SECONDS` of CPU time since the last call, and a block within `_BLOCK_TIMEOUT_SECONDS`.
        """
        cpu_seconds = time.process_time() - self._last_cpu_time
        self._last_cpu_time = time.process_time()
        return cpu_seconds >= _MIN_CPU_SECONDS and time.monotonic() - self._last_block_time < _BLOCK_TIMEOUT_SECONDS

    def send_reports(self) -> None:
        """Loop forever, writing a Hadoop status line to stderr after each heartbeat interval if `is_alive` is true."""
        while True:
            time.sleep(_HEARTBEAT_INTERVAL_SECONDS)
            if self.is_alive():
                os.write(2, b"reporter:status:working\n")


def _extract_pointers(pairs: Iterable[Pair], dataset_names: Collection[str], pointers: list[Pair]) -> Iterator[Pair]:
    """Yield `pairs`, except the pointers to `dataset_names`, which are appended to `pointers`."""
    for pair in pairs:
        if is_pointer(pair, dataset_names):
            pointers.append(pair)
        else:
            yield pair


def _run_task(job: Job, staging_directory: str, heartbeat: Heartbeat) -> Iterator[Pair]:
    """Run the mapper or reducer of `job` on stdin, and yield the output pairs.

    This replaces mrjob's task loop, which does not support the raw bytes format. Spill files are written to
    `staging_directory`, and `heartbeat` monitors a reducer's input.
    """
    is_reducer = job.options.run_reducer
    output_directory = os.environ["mapreduce_output_fileoutputformat_outputdir"]  # noqa: SIM112
    if SPLITS in job.inputs and not is_reducer:
        yield from job.map_pairs(map(BlockProtocol().read, sys.stdin.buffer))
        return

    input_names = {
        dataset.name
        for dataset in (job.shuffles if is_reducer and job.has_method_override("map_block") else job.inputs)
    }
    task_id = os.environ["mapreduce_task_id"].split("_", 3)[3]  # noqa: SIM112

    # A spill file is readable only after its job ends, so a mapper spills only what its reducer does not read.
    output_names = {dataset.name for dataset in job.outputs}
    forwarded_names = output_names.intersection(dataset.name for dataset in job.shuffles)

    if is_reducer and not job.has_method_override("map_block"):
        pairs = read_resolved_shards(sys.stdin.buffer, input_names)
    else:
        pairs = read_raw_pairs(sys.stdin.buffer, input_names)

    for group_index, (shard, shard_pairs) in enumerate(
        groupby(pairs if is_reducer else resolve_pointers(pairs), itemgetter(0))
    ):
        forwarded_pointers: list[Pair] = []
        output_pairs = (
            job.reduce_pairs(
                heartbeat.monitor_pairs(_extract_pointers(shard_pairs, forwarded_names, forwarded_pointers))
            )
            if is_reducer
            else job.map_pairs(shard_pairs)
        )
        yield from spill_blocks(
            output_pairs, shard, output_names, f"{task_id}-{group_index}", staging_directory, output_directory
        )
        yield from forwarded_pointers


def main(qualified_job_name: str, arguments: list[str]) -> None:
    """Run one task of `qualified_job_name` with mrjob's `arguments`. On failure, write the traceback to HDFS."""
    tune_process()
    # Without Kerberos a container runs as the NodeManager's account, which cannot access the user's files.
    os.environ.setdefault("HADOOP_USER_NAME", os.environ["mapreduce_job_user_name"])  # noqa: SIM112
    heartbeat = Heartbeat()
    threading.Thread(target=heartbeat.send_reports, daemon=True).start()

    module_name, _, class_name = qualified_job_name.rpartition(".")
    job = getattr(import_module(module_name), class_name)(arguments)
    attempt_directory = os.environ[OUTPUT_DIRECTORY_VARIABLE]

    try:
        # Side files are staged on the node's disk, then uploaded to the attempt's directory in one call.
        with tempfile.TemporaryDirectory(dir=".") as staging_directory:
            os.environ[OUTPUT_DIRECTORY_VARIABLE] = staging_directory
            write_raw_pairs(sys.stdout.buffer, heartbeat.monitor_pairs(_run_task(job, staging_directory, heartbeat)))
            sys.stdout.flush()
            if os.listdir(staging_directory):
                if job.has_method_override("reduce_shard") and not job.options.run_reducer:  # Hadoop did not create it
                    Hdfs().create_private_directory(attempt_directory)
                Hdfs().transfer_paths("-put", [f"{staging_directory}/side"], f"{attempt_directory}/side")
    except Exception:
        with suppress(Exception):  # it is also in the task's log, which the driver can rarely read
            attempt_id = os.environ["mapreduce_task_attempt_id"]  # noqa: SIM112
            Hdfs().write(f"{job.context.failures}/{attempt_id}", traceback.format_exc().encode(errors="replace"))
        raise


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
