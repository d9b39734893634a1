"""The interface between the pipeline and the engine that runs its jobs."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bulksift.features.core.codec import encode_table
from bulksift.mr.datasets import SPLITS, Splits
from bulksift.mr.engines.planning import Plan
from bulksift.mr.jobs.base import Job
from bulksift.mr.jobs.protocol import BlockProtocol, Pair
from bulksift.mr.settings import Settings

Progress = Callable[[str], None]  # called with each stage's name when the stage starts

_MESSAGES_PER_SHARD = 20_000  # a reducer then uses about 200 MB of memory
_SPLITS_PER_CORE = 16  # so that no core waits long for another's last split


def ignore_progress(stage_name: str) -> None:
    """Discard the progress notification for `stage_name`."""


def report_progress(progress_callback: Progress, completed_count: int, total_count: int, unit: str) -> None:
    """Pass `completed_count`, `total_count` and `unit` to `progress_callback.report_steps`, if that method exists."""
    report_steps = getattr(progress_callback, "report_steps", None)
    if report_steps:
        report_steps(completed_count, total_count, unit)


class Step(NamedTuple):
    """One job and the paths of its files."""

    job: type[Job]
    inputs: Sequence[str]  # directories of `part-*` files
    output: str  # a directory that does not exist yet
    shared: str  # the driver's directory of shared files
    reducers: int
    idle_callback: Callable[[], object] | None = None  # work for the driver to do while it waits


class Engine(ABC):
    """Runs jobs, and decides how their input is split and where their files are. The defaults suit one machine."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.cores = settings.execution.usable_cores
        self._progress = progress

    @property
    def target_split_count(self) -> int:
        """The preferred number of input splits: `_SPLITS_PER_CORE` for each core."""
        return _SPLITS_PER_CORE * self.cores

    def choose_shard_count(self, message_count: int) -> int:
        """Return the shard count for `message_count` messages, a multiple of the core count."""
        return self.cores * max(1, -(-message_count // (self.cores * _MESSAGES_PER_SHARD)))

    def open_scratch(self, attempt_directory: str, output_path: str | None) -> str:
        """Return the scratch directory for the intermediate files of the jobs that produce `output_path`.

        `attempt_directory` is the driver's local directory for this attempt. Any remote scratch directory that is
        recorded in `attempt_directory` is removed together with it.
        """
        return f"{attempt_directory}/stages"

    def prepare_run(self, scratch_directory: str, is_resumed: bool, plan: Plan) -> dict[str, Any]:
        """Prepare to run the jobs of `plan` in `scratch_directory`. Return the fields to set in the tasks' `Context`.

        `is_resumed` is true if `scratch_directory` contains stages of an earlier run.
        """
        return {}

    @abstractmethod
    def write_splits(self, splits: Sequence[Splits], directory: str) -> int:
        """Write `splits` to `directory` as the first job's input. Return the number of splits written."""

    @abstractmethod
    def run_step(self, step: Step) -> int | None:
        """Run `step`. Return the number of bytes shuffled, or None if it is unknown."""

    def fetch_side_files(self, output_directory: str, dataset_names: Sequence[str]) -> str:
        """Return a local directory that has the `dataset_names` saved by the job with `output_directory`."""
        return f"{output_directory}/side"

    def close(self) -> None:  # noqa: B027
        """Stop all running tasks. The engine may be used again afterwards."""


def encode_split_pairs(splits: Sequence[Splits]) -> Iterator[Pair]:
    """Yield an (index, encoded `SPLITS` block) pair for each of `splits`."""
    return ((index, (SPLITS.name, encode_table(split))) for index, split in enumerate(splits))


def encode_split_lines(splits: Sequence[Splits]) -> bytes:
    """Encode each of `splits` as one `BlockProtocol` line."""
    return b"".join(BlockProtocol().write(*pair) + b"\n" for pair in encode_split_pairs(splits))


def list_part_files(directories: Sequence[str]) -> list[str]:
    """Return the paths of the non-empty `part-*` files in the local `directories`."""
    entries = (
        entry for directory in directories for entry in sorted(os.scandir(directory), key=lambda entry: entry.name)
    )
    return [entry.path for entry in entries if entry.name.startswith("part-") and entry.stat().st_size]
