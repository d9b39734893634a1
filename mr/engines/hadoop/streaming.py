"""Construction of the Hadoop Streaming command line from a job, the settings and mrjob.conf."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from bulksift.features.core.errors import InputError
from bulksift.mr.datasets import SPLITS
from bulksift.mr.engines.hadoop.mrjob_adapter import CommandBuilder, get_runner_options
from bulksift.mr.engines.hadoop.probe import Probe
from bulksift.mr.io.hdfs import COMMAND_VARIABLE, escape_glob, find_hadoop_command
from bulksift.mr.jobs.base import Job
from bulksift.mr.settings import Hadoop

BUNDLE_DIRECTORY = "bulksift-bundle"
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
_DEFAULT_JOBCONF = {
    # Python shares the container with the task's JVM and, briefly, a `hadoop fs`.
    **{f"mapreduce.{task}.memory.mb": 2048 for task in ("map", "reduce")},
    **{f"mapreduce.{task}.java.opts": "-Xmx400m -XX:+UseSerialGC" for task in ("map", "reduce")},
    # These match that heap size. A site's values, tuned for a larger heap, would not fit.
    "mapreduce.task.io.sort.mb": 100,
    "mapreduce.reduce.shuffle.input.buffer.percent": 0.4,
    "mapreduce.reduce.shuffle.memory.limit.percent": 0.25,
    "mapreduce.reduce.input.buffer.percent": 0,
    "mapreduce.input.fileinputformat.split.maxsize": 256 * 2**20,
    "mapreduce.job.maps": 1,
    "mapreduce.map.output.compress": "false",  # the blocks are compressed already
    "mapreduce.job.reduce.slowstart.completedmaps": 0.95,  # an early reducer only occupies a container
    "mapreduce.client.completion.pollinterval": 500,
    "fs.permissions.umask-mode": "077",
}
# Other values would change the jobs' input or output, so these override the user's.
_REQUIRED_JOBCONF = {
    "mapreduce.input.linerecordreader.line.maxlength": 2**31 - 1,  # a longer line would be skipped silently
    **{f"stream.{side}": "rawbytes" for side in ("map.output", "reduce.input", "reduce.output")},
    "stream.jobconf.truncate.limit": 20_000,
    "stream.non.zero.exit.is.failure": "true",
    "mapreduce.input.lineinputformat.linespermap": 1,
    "mapreduce.output.fileoutputformat.compress": "false",
    "mapreduce.fileoutputcommitter.algorithm.version": 1,
    "mapreduce.map.failures.maxpercent": 0,
    "mapreduce.reduce.failures.maxpercent": 0,
}
# The ApplicationMaster keeps a record of every task. The typical 1 GB suffices for a few thousand.
_LARGE_JOB_SHARD_COUNT = 200
_LARGE_MASTER_JOBCONF = {"yarn.app.mapreduce.am.resource.mb": 4096, "yarn.app.mapreduce.am.command-opts": "-Xmx3200m"}
_MAPRED_PACKAGE = "org.apache.hadoop.mapred"
_TASK_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONUTF8": "1",
    "MALLOC_ARENA_MAX": "2",
    "HADOOP_CLIENT_OPTS": "-Xmx256m",
}


def _flatten_jobconf(jobconf: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a (dotted name, value) tuple for each property in the nested `jobconf`, with `prefix` before each name.

    Flattening is needed because TOML parses an unquoted `a.b = 1` as nested tables.
    """
    for name, value in jobconf.items():
        if isinstance(value, Mapping):
            yield from _flatten_jobconf(value, f"{prefix}{name}.")
        else:
            yield prefix + name, str(value).lower() if isinstance(value, bool) else value


class _StreamingCommandBuilder(CommandBuilder):
    default_options = {"python_bin": [f"python{PYTHON_VERSION}"], "jobconf": _DEFAULT_JOBCONF}


class Streaming:
    """The Hadoop Streaming configuration that all jobs of a run share."""

    def __init__(self, settings: Hadoop) -> None:
        """Resolve the Streaming jar and the nodes' Python from `settings`. Raise `InputError` if the jar is missing."""
        self._settings = settings
        self._jar = settings.streaming_jar
        self.bundle = self.tag = ""
        self.file_systems: set[str] = set()  # those that tasks read; each needs a token under Kerberos

        find_hadoop_command()
        with self._create_command_builder(Probe, ["-"], "unused") as builder:
            self._jar = builder.get_hadoop_streaming_jar()
            self.python: list[str] = builder.get_python_command()
            self.scratch_home: str = builder.get_scratch_uri("bulksift")
        if not self._jar or not os.path.isfile(self._jar):
            location = f"at {self._jar}" if self._jar else "below HADOOP_HOME"
            raise InputError(f"the Hadoop Streaming jar was not found {location}; set hadoop.streaming_jar")

    def _create_command_builder(
        self, job_class: type[Job], input_paths: Sequence[str], output_directory: str
    ) -> _StreamingCommandBuilder:
        """Return a command builder that runs `job_class` from `input_paths` to `output_directory`.

        The builder has the job's Hadoop properties and its input and output formats.
        """
        settings = self._settings
        reads_splits = SPLITS in job_class.inputs

        user_jobconf = dict(_flatten_jobconf(settings.jobconf))
        if settings.queue:
            user_jobconf["mapreduce.job.queuename"] = settings.queue
        if settings.memory_mb:
            user_jobconf |= {f"mapreduce.{task}.memory.mb": settings.memory_mb for task in ("map", "reduce")}

        instance = job_class(
            [
                "-r",
                "hadoop",
                "--no-bootstrap-mrjob",
                "--cleanup",
                "LOCAL_TMP",
                "--output-dir",
                output_directory,
                *input_paths,
            ]
        )
        options = get_runner_options(instance)
        input_jobconf = {
            "stream.map.input": "text" if reads_splits else "rawbytes",
            "stream.map.input.ignoreKey": str(reads_splits).lower(),
        }
        # The probe's output is text, since a shell script writes it for the user.
        options["jobconf"] = {
            **user_jobconf,
            **_REQUIRED_JOBCONF,
            **input_jobconf,
            **({"stream.map.output": "text", "stream.reduce.output": "text"} if job_class is Probe else {}),
        }
        options["hadoop_bin"] = list(find_hadoop_command())
        options["hadoop_streaming_jar"] = self._jar or None
        options["task_python_bin"] = shlex.split(settings.python) or None

        # One task per split of the plan, or per reducer's pointer file. An identity mapper combines many files.
        file_format = "SequenceFile" if job_class.has_method_override("map_block") else "lib.CombineSequenceFile"
        options["hadoop_input_format"] = f"{_MAPRED_PACKAGE}.{'lib.NLine' if reads_splits else file_format}InputFormat"
        options["hadoop_output_format"] = (
            f"{_MAPRED_PACKAGE}.{'Text' if job_class is Probe else 'SequenceFile'}OutputFormat"
        )
        return _StreamingCommandBuilder(**options)

    def _configure_job(self, jobconf: dict[str, Any], job_class: type[Job], max_reducers: int) -> None:
        """Set the name, tags, file systems, reducer count and ApplicationMaster memory of `job_class` in `jobconf`.

        The reducer count is at most `max_reducers`.
        """

        def prepend_values(property_name: str, *values: str) -> None:
            """Prepend `values` to the comma-separated list in `jobconf[property_name]`."""
            jobconf[property_name] = ",".join(filter(None, [*values, jobconf.get(property_name)]))

        jobconf.setdefault("mapreduce.job.name", f"bulksift {job_class.__name__}")
        prepend_values("mapreduce.job.tags", self.tag)
        if self.file_systems:
            prepend_values("mapreduce.job.hdfs-servers", *sorted(self.file_systems))

        requested_reducers = self._settings.reducers or int(jobconf.pop("mapreduce.job.reduces", max_reducers))
        jobconf["mapreduce.job.reduces"] = (
            min(requested_reducers, max_reducers) if job_class.has_method_override("reduce_shard") else 0
        )
        if max_reducers > _LARGE_JOB_SHARD_COUNT and jobconf.keys().isdisjoint(_LARGE_MASTER_JOBCONF):
            jobconf.update(_LARGE_MASTER_JOBCONF)

    @contextmanager
    def open_command(
        self,
        job_class: type[Job],
        input_directories: Sequence[str],
        output_directory: str,
        distributed_files: dict[str, str],
        reducer_count: int,
        wrapper_command: Sequence[str] = (),
    ) -> Iterator[list[str]]:
        """Yield the command line that runs `job_class` from `input_directories` to `output_directory`.

        `distributed_files` maps file names in a task's working directory to source paths. `reducer_count` is an upper
        bound. `wrapper_command` is prepended to each task's command.
        """
        with self._create_command_builder(
            job_class, [f"{escape_glob(directory)}/part-*" for directory in input_directories], output_directory
        ) as builder:
            self._configure_job(builder.jobconf, job_class, reducer_count)

            environment = builder.task_environment
            search_path = ":".join(filter(None, [BUNDLE_DIRECTORY, environment.get("PYTHONPATH")]))
            environment.update(
                {
                    **_TASK_ENVIRONMENT,
                    **environment,
                    "PYTHONPATH": search_path,
                    COMMAND_VARIABLE: find_hadoop_command()[0],
                }
            )

            # Streaming searches PATH in a nonstandard order; `env` resolves Python as a shell would.
            task_command = [
                *wrapper_command,
                "env",
                *self.python,
                "-m",
                f"{__package__}.task",
                f"{job_class.__module__}.{job_class.__name__}",
            ]
            distributed_paths = {"file": distributed_files, "archive": {BUNDLE_DIRECTORY: self.bundle}}
            yield builder.build_arguments(
                task_command, has_mapper=job_class.has_method_override("map_block"), distributed_paths=distributed_paths
            )
