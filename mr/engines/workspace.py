"""The scratch space of one pipeline of jobs: each stage's output, and the files that all tasks read."""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec

from bulksift.features.core.codec import encode_frames
from bulksift.features.core.errors import TASK_ERROR_TYPES, JobError, SchemaError
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.core.rows import Rows
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset, SharedFile, SharedTable
from bulksift.mr.engines.engine import Engine, Progress, Step
from bulksift.mr.engines.planning import Plan
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.io.paths import get_filesystem, read_blocks
from bulksift.mr.jobs.base import Job, validate_declaration

_SUM_BATCH_SIZE = 32
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """A job that has run."""

    job: type[Job]
    directory: str
    record: dict[str, Any]  # its entry in the run's manifest
    engine: Engine

    def get_side_directory(self, subdirectory_name: str) -> str:
        """Return the path of `subdirectory_name` in this stage's side output directory."""
        return f"{self.directory}/side/{subdirectory_name}"

    def get_saved_directory(self, dataset: Dataset[Any]) -> str:
        """Return the directory of `dataset`, which the job must declare in `saves`.

        It is on the driver's disk unless `dataset` is one of `LARGE_SAVED_DATASETS`.
        """
        saved_names = [saved.name for saved in self.job.saves]
        validate_declaration(self.job, dataset.name, saved_names, "saves")
        if dataset.name in ds.LARGE_SAVED_DATASETS:
            return self.get_side_directory(dataset.name)

        small_names = [name for name in saved_names if name not in ds.LARGE_SAVED_DATASETS]
        return f"{self.engine.fetch_side_files(self.directory, small_names)}/{dataset.name}"

    def has_saved_dataset(self, dataset: Dataset[Any]) -> bool:
        """Return whether any task saved `dataset`. A reducer without input is never called, so it saves nothing."""
        directory = self.get_saved_directory(dataset)
        return get_filesystem(directory).list_names(directory) is not None

    def read_table[AnyRows: Rows](self, dataset: Dataset[AnyRows]) -> AnyRows:
        """Return all rows that the tasks saved in `dataset` as one table."""
        return dataset.rows.concat(read_blocks(self.get_saved_directory(dataset), dataset.rows))

    def aggregate_saved_table[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], aggregate_function: Callable[[AnyRows], AnyRows]
    ) -> AnyRows:
        """Return the total of the tasks' partial sums in `dataset`, combined with `aggregate_function`.

        At most `_SUM_BATCH_SIZE` blocks are in memory at a time.
        """
        total = dataset.rows.empty()
        blocks = read_blocks(self.get_saved_directory(dataset), dataset.rows)

        while batch := list(islice(blocks, _SUM_BATCH_SIZE)):
            total = aggregate_function(dataset.rows.concat([total, *batch]))
        return total

    def sum_counters(self, dataset: Dataset[ds.Counters] = ds.COUNTERS) -> Counter[str]:
        """Return the tasks' counters in `dataset`, summed by name."""
        counters = self.read_table(dataset)
        totals = Counter[str]()
        for name, count in zip(counters.name, counters.count.tolist(), strict=True):
            totals[decode_utf8_lossy(name)] += count
        return totals

    def count_parse_errors(self) -> dict[str, int]:
        """Return the number of unreadable messages by cause, most frequent first."""
        return dict(sorted(self.sum_counters(ds.PROBLEMS).items(), key=lambda item: (-item[1], item[0])))


class Workspace:
    """Runs the stages of a pipeline, with checkpoints.

    `scratch_directory` is specific to one input and one set of settings, so a stage that finished there is not rerun.
    `local_directory` is on the driver's disk, and contains the shared files and the checkpoints.
    """

    def __init__(
        self,
        engine: Engine,
        scratch_directory: str,
        local_directory: str,
        context: ds.Context,
        progress: Progress,
        plan: Plan,
    ) -> None:
        """Prepare `engine` to run `plan` in `scratch_directory`, and write `context` to `local_directory`.

        `progress` is called with the name of each stage.
        """
        self.local_directory = local_directory
        self.context = context
        self.stages: list[dict[str, Any]] = []
        self._engine = engine
        self._directory = scratch_directory
        self._progress = progress
        self._existing_stages = set(get_filesystem(scratch_directory).list_names(scratch_directory) or ())
        self._producers: dict[Dataset[Any], str] = {}  # the directory of the latest stage that output each dataset
        self._shared_files: set[SharedFile] = set()

        self.update_context(**engine.prepare_run(scratch_directory, bool(self._existing_stages), plan))

    def update_context(self, **fields: Any) -> None:
        """Set `fields` in the `context` that later tasks read."""
        self.context = msgspec.structs.replace(self.context, **fields)
        self.share_file(ds.CONTEXT, msgspec.json.encode(self.context))

    def share_file(self, shared_file: SharedFile, content: bytes) -> None:
        """Write `content` to `shared_file`, which later tasks can read."""
        LocalFileSystem().write(f"{self.local_directory}/shared/{shared_file.name}", content)
        self._shared_files.add(shared_file)

    def share_table[AnyRows: Rows](self, shared_file: SharedTable[AnyRows], table: AnyRows) -> None:
        """Validate the schema of `table`, and write the table to `shared_file`."""
        self.share_file(shared_file, encode_frames(shared_file.rows.validate_schema(table)))

    @contextmanager
    def time_stage(self, stage_name: str) -> Iterator[dict[str, Any]]:
        """Report the start of `stage_name`, and yield its manifest record. On exit, set the record's `seconds`."""
        record: dict[str, Any] = {"stage": stage_name}
        start_time = time.perf_counter()
        self._progress(stage_name)
        yield record
        record["seconds"] = round(time.perf_counter() - start_time, 3)
        self.stages.append(record)
        log.info("finished %s", record)

    def _run_checkpointed_stage(
        self, stage_name: str, write_output: Callable[[str], dict[str, Any]]
    ) -> tuple[str, dict[str, Any]]:
        """Call `write_output` with the directory of the stage `stage_name`, unless that stage has a checkpoint.

        Return the directory and the stage's record, which includes the fields that `write_output` returns.
        """
        directory_name = stage_name.replace(" ", "-")
        directory = f"{self._directory}/{directory_name}"
        checkpoint_path = f"{self.local_directory}/finished/{directory_name}"

        if directory_name in self._existing_stages:
            checkpoint_data = LocalFileSystem().read(checkpoint_path)
            if checkpoint_data:
                self._progress(f"{stage_name} (finished earlier)")
                record = json.loads(checkpoint_data)
                self.stages.append(record)
                return directory, record
            get_filesystem(directory).remove(directory)

        LocalFileSystem().remove(checkpoint_path)
        with self.time_stage(stage_name) as record:
            record.update(write_output(directory))
        LocalFileSystem().write(checkpoint_path, json.dumps(record).encode())
        return directory, record

    def invalidate_checkpoints(self) -> None:
        """Remove all checkpoints. Call this before moving a stage's output, so that no rerun depends on it."""
        LocalFileSystem().remove(f"{self.local_directory}/finished")

    def run_job(
        self,
        job_class: type[Job],
        *,
        excluded_datasets: Collection[Dataset[Any]] = (),
        iteration: int = 0,
        reducers: int = 0,
        idle_callback: Callable[[], object] | None = None,
    ) -> Stage:
        """Run `job_class` on the latest output of each of its `inputs` not in `excluded_datasets`. Return the `Stage`.

        A non-zero `iteration` is appended to the stage name. `reducers` is the reducer count, or 0 for the shard count.
        The engine may call `idle_callback` while it waits for the tasks.
        """
        inputs = [dataset for dataset in job_class.inputs if dataset not in excluded_datasets]
        missing_names = [dataset.name for dataset in inputs if dataset not in self._producers]
        missing_names += [file.name for file in job_class.needs if file not in self._shared_files]
        if missing_names:
            raise SchemaError(f"{job_class.__name__} needs {missing_names[0]}, which no earlier stage produced")

        directories = list(dict.fromkeys(self._producers[dataset] for dataset in inputs))

        def write_output(output_directory: str) -> dict[str, Any]:
            """Run the job with its output in `output_directory`, and return `shuffled_bytes` for the stage's record."""
            step = Step(
                job_class,
                directories,
                output_directory,
                f"{self.local_directory}/shared",
                reducers or self.context.shards,
                idle_callback,
            )
            return {"shuffled_bytes": self._engine.run_step(step)}

        directory, record = self._run_checkpointed_stage(
            f"{job_class.stage} {iteration}" if iteration else job_class.stage, write_output
        )
        self._producers.update(dict.fromkeys(job_class.outputs, directory))
        return Stage(job_class, directory, record, self._engine)

    def run_mail_job(
        self, job_class: type[Job], plan: Plan, idle_callback: Callable[[], object] | None = None
    ) -> tuple[Stage, int]:
        """Run `job_class` on the splits of `plan`. Return the `Stage` and the number of messages that its tasks read.

        The engine may call `idle_callback` while it waits for the tasks. If a task saved an error in `ERRORS`, raise
        that error.
        """
        self._producers[ds.SPLITS], input_record = self._run_checkpointed_stage(
            "input", lambda directory: {"splits": self._engine.write_splits(plan.splits, directory)}
        )
        stage = self.run_job(job_class, idle_callback=idle_callback)

        errors = stage.read_table(ds.ERRORS)
        if errors.row_count:
            message, type_index = min(zip(errors.error, errors.error_type.tolist(), strict=True))
            suffix = f" (and {errors.row_count - 1} more)" if errors.row_count > 1 else ""
            raise TASK_ERROR_TYPES[type_index](decode_utf8_lossy(message) + suffix)

        split_counts = stage.read_table(ds.SPLIT_COUNTS)
        if split_counts.row_count != input_record["splits"]:
            raise JobError(
                f"the tasks account for {split_counts.row_count} of the input's {input_record['splits']} splits"
            )
        return stage, int(split_counts.count.sum())
