"""mrjob's inline runner as an engine."""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from bulksift.mr.datasets import Splits
from bulksift.mr.engines.engine import Engine, Progress, Step, encode_split_lines, list_part_files
from bulksift.mr.settings import Settings

logging.getLogger("mrjob").addHandler(logging.NullHandler())


class InlineEngine(Engine):
    """Runs all tasks sequentially in this process, and sorts in memory."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.cores = 1

    def write_splits(self, splits: Sequence[Splits], directory: str) -> int:
        """Write `splits` to `directory` as text lines. Return the number of splits written."""
        os.makedirs(directory)
        Path(directory, "part-00000").write_bytes(encode_split_lines(splits))
        return len(splits)

    def run_step(self, step: Step) -> int | None:
        """Run `step` with mrjob's inline runner. Return None, because the shuffled bytes are not counted."""
        job, input_directories, output_directory, shared_directory, *_ = step
        os.makedirs(f"{output_directory}/mrjob")
        dataset_prefixes = tuple(f"\t{dataset.name}:".encode() for dataset in job.inputs)
        lines = (
            line
            for line in _read_lines(list_part_files(input_directories))
            if line.startswith(dataset_prefixes, line.find(b"\t"))
        )

        # mrjob interprets every path as a glob, so the input is passed on standard input and mrjob's scratch path has
        # no metacharacters. That path is only a symbolic link: the mail must be in bulksift's scratch directory, where
        # it can be found after the process is killed.
        with tempfile.TemporaryDirectory(prefix="bulksift-") as link_directory:
            scratch_link = f"{link_directory}/scratch"
            os.symlink(os.path.abspath(f"{output_directory}/mrjob"), scratch_link)
            options = ["-r", "inline", "--no-conf", "--num-cores", "1", "--local-tmp-dir", scratch_link]
            instance = job([*options, "--shared", shared_directory, "--output-dir", output_directory, "-"]).sandbox(
                stdin=lines
            )

            # mrjob gives a task a binary sys.stderr, on which showing a warning would raise TypeError.
            with instance.make_runner() as runner, warnings.catch_warnings(record=True) as caught_warnings:
                runner.run()

        for warning in caught_warnings:
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
        return None


def _read_lines(paths: Sequence[str]) -> Iterator[bytes]:
    """Yield the lines of the files at `paths`, in order."""
    for path in paths:
        with open(path, "rb") as stream:
            yield from stream
