"""Runs the jobs on all cores of one machine.

mrjob's own local runner starts an interpreter for each task and copies, sorts and splits every line in the
driver, which for ten short jobs takes longer than the work. This one feeds the same jobs through
`map_pairs` and `reduce_pairs`, as mrjob's Spark harness does. Workers persist for the whole run, blocks stay
binary, and the shuffle copies no data: a reducer reads its blocks from the mappers' output files.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from copy import copy
from functools import cache, lru_cache, partial
from itertools import groupby
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from bulksift.features.core.errors import JobError
from bulksift.features.core.length_prefix import FrameFormat, read_payload
from bulksift.mr.datasets import Splits
from bulksift.mr.engines.engine import Engine, Progress, Step, encode_split_pairs, list_part_files, report_progress
from bulksift.mr.engines.tuning import tune_process
from bulksift.mr.jobs.base import OUTPUT_DIRECTORY_VARIABLE, Job
from bulksift.mr.jobs.protocol import Pair
from bulksift.mr.settings import Settings

# The metadata is the shard and the length of the dataset's name. The name is between the header and the payload.
_FRAME_FORMAT = FrameFormat("little", metadata_format="IH", length_format="Q")


class _BlockLocation(NamedTuple):
    path: str
    offset: int
    length: int
    shard: int
    name: str


def write_pairs(path: str, pairs: Iterable[Pair]) -> None:
    """Write the (shard, block) `pairs` to the file at `path` as length-prefixed frames."""
    with open(path, "wb") as stream:
        for shard, (dataset_name, payload) in pairs:
            stream.write(
                _FRAME_FORMAT.encode_header(len(payload), shard, len(dataset_name)) + dataset_name.encode("ascii")
            )
            stream.write(payload)


def _index_blocks(directories: Sequence[str]) -> Iterator[_BlockLocation]:
    """Yield the location of each block in the part files of `directories`, without reading its data."""
    for path in list_part_files(directories):
        with open(path, "rb", buffering=0) as stream:
            for shard, name_length, length in _FRAME_FORMAT.read_headers(stream):
                name = read_payload(stream, name_length).decode()
                yield _BlockLocation(path, stream.seek(length, os.SEEK_CUR) - length, length, shard, name)


def _read_blocks(locations: Sequence[_BlockLocation]) -> Iterator[Pair]:
    """Yield the shard and the block stored at each of `locations`."""
    for path, group in groupby(locations, lambda location: location.path):
        with open(path, "rb", buffering=0) as stream:
            for location in group:
                yield location.shard, (location.name, os.pread(stream.fileno(), location.length, location.offset))


def read_pairs(directories: Sequence[str]) -> Iterator[Pair]:
    """Yield the (shard, block) pairs in the part files of `directories`."""
    return _read_blocks(list(_index_blocks(directories)))


@cache
def _get_job_prototype(job_class: type[Job]) -> Job:
    """Return a cached instance of `job_class`.

    mrjob takes milliseconds to build a job's argument parser, and a store runs each job once per week of mail.
    """
    return job_class([])


@lru_cache(maxsize=1)
def _get_job_instance(job_class: Any, shared_directory: str, output_directory: str) -> Job:
    """Return an instance of `job_class` that reads from `shared_directory` and saves to `output_directory`.

    The instance is cached per worker and stage, so that the vocabulary or the model is loaded once.
    """
    os.environ[OUTPUT_DIRECTORY_VARIABLE] = output_directory
    instance = copy(_get_job_prototype(job_class))
    instance.options.shared = shared_directory
    return instance


def _run_task(
    job_class: Any,
    shared_directory: str,
    output_directory: str,
    is_reducer: bool,
    locations: Sequence[_BlockLocation],
    output_path: str,
) -> None:
    """Run the mapper of `job_class`, or its reducer if `is_reducer`, on the blocks at `locations`.

    The task reads shared files from `shared_directory`, saves side files to `output_directory`, and writes its output
    pairs to `output_path`.
    """
    instance = _get_job_instance(job_class, shared_directory, output_directory)
    process_pairs = instance.reduce_pairs if is_reducer else instance.map_pairs
    write_pairs(output_path, process_pairs(_read_blocks(locations)))


def _initialize_worker() -> None:
    """Configure this worker process to ignore SIGINT, which the driver handles, and to exit when the driver exits."""

    def monitor_driver_process() -> None:
        """Wait until the driver process exits, then exit this worker."""
        driver = multiprocessing.parent_process()
        assert driver is not None
        driver.join()
        os._exit(1)

    tune_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=monitor_driver_process, daemon=True).start()


class LocalEngine(Engine):
    """Runs tasks in a pool of workers, which are forked on first use and may serve several runs."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self._pool: ProcessPoolExecutor | None = None
        self._workers: set[BaseProcess] = set()

    def _get_or_create_pool(self) -> ProcessPoolExecutor:
        """Return the process pool. On the first call after construction or `close`, create it and fork the workers."""
        if not self._pool:
            existing_children = set(multiprocessing.active_children())
            self._pool = ProcessPoolExecutor(self.cores, multiprocessing.get_context("fork"), _initialize_worker)
            with suppress(BrokenProcessPool):  # the first task will raise it again
                self._pool.submit(int)  # forks all workers
            self._workers = set(multiprocessing.active_children()) - existing_children
        return self._pool

    def write_splits(self, splits: Sequence[Splits], directory: str) -> int:
        """Write `splits` to `directory` as binary frames. Return the number of splits written."""
        os.makedirs(directory, exist_ok=True)
        write_pairs(f"{directory}/part-00000", encode_split_pairs(splits))
        return len(splits)

    def _run_phase(
        self, step: Step, is_reducer: bool, locations: Iterable[_BlockLocation], output_directory: str
    ) -> None:
        """Run one task of `step` for each shard in `locations`, writing to `output_directory`.

        The tasks are reducers if `is_reducer` is true, and otherwise mappers.
        """
        os.makedirs(output_directory, exist_ok=True)
        locations_by_shard: dict[int, list[_BlockLocation]] = defaultdict(list)
        for location in locations:
            locations_by_shard[location.shard].append(location)

        run_task = partial(_run_task, step.job, step.shared, step.output, is_reducer)
        tasks = [
            partial(run_task, shard_locations, f"{output_directory}/part-{shard:05d}")
            for shard, shard_locations in sorted(locations_by_shard.items())
        ]
        self._run_tasks(tasks, "shards" if is_reducer else "parts", step.idle_callback)

    def _run_tasks(
        self, tasks: Sequence[Callable[[], None]], unit: str, idle_callback: Callable[[], object] | None
    ) -> None:
        """Run `tasks` in the pool, and report their progress in `unit`. Call `idle_callback` meanwhile, if not None."""
        try:
            futures = list(map(self._get_or_create_pool().submit, tasks))

            module_count = len(sys.modules)
            if idle_callback:
                idle_callback()

            for completed_count, future in enumerate(futures):
                report_progress(self._progress, completed_count, len(futures), unit)
                future.result()

            if idle_callback and len(sys.modules) > module_count:
                self.close()  # new workers inherit the driver's imported modules instead of each importing them
        except BrokenProcessPool as error:
            raise JobError(
                "a worker was killed; if memory ran out, raise execution.shards or lower execution.cores"
            ) from error

    def run_step(self, step: Step) -> int | None:
        """Run the map and reduce phases of `step` in the pool. Return the number of bytes shuffled."""
        input_names = {dataset.name for dataset in step.job.inputs}
        locations = [location for location in _index_blocks(step.inputs) if location.name in input_names]
        if not step.job.has_method_override("reduce_shard"):
            self._run_phase(step, False, locations, step.output)
            return 0

        map_output_directory = f"{step.output}/mapped"
        if step.job.has_method_override("map_block"):
            self._run_phase(step, False, locations, map_output_directory)
            locations = list(_index_blocks([map_output_directory]))
            step = step._replace(idle_callback=None)

        self._run_phase(step, True, locations, step.output)
        shutil.rmtree(map_output_directory, ignore_errors=True)
        return sum(location.length for location in locations)

    def close(self) -> None:
        """Kill the workers and shut down the pool."""
        if self._pool:
            for worker in self._workers:
                worker.kill()
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


class SerialEngine(LocalEngine):
    """Runs the tasks in this process, for an input that is too small to repay starting workers."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self.cores = 1

    def _run_tasks(
        self, tasks: Sequence[Callable[[], None]], unit: str, idle_callback: Callable[[], object] | None
    ) -> None:
        """Override of `LocalEngine._run_tasks`: run `tasks` in order. `unit` and `idle_callback` are unused."""
        try:
            for task in tasks:
                task()
        finally:
            _get_job_instance.cache_clear()
            os.environ.pop(OUTPUT_DIRECTORY_VARIABLE, None)
