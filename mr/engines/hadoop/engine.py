"""The engine that runs jobs on a cluster through Hadoop Streaming."""

import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bulksift.features.core.errors import InputError, JobError
from bulksift.features.mail.deliveries import PACK_SUFFIX, batch_deliveries, encode_pack
from bulksift.mr.datasets import CONTEXT, Splits
from bulksift.mr.engines.engine import Engine, Progress, Step, encode_split_lines
from bulksift.mr.engines.hadoop import yarn
from bulksift.mr.engines.hadoop.bundle import get_bundle_name, write_bundle
from bulksift.mr.engines.hadoop.exchange import read_sequence_files, resolve_pointers, write_sequence_file
from bulksift.mr.engines.hadoop.probe import Probe
from bulksift.mr.engines.hadoop.streaming import PYTHON_VERSION, Streaming
from bulksift.mr.engines.local import LocalEngine, read_pairs, write_pairs
from bulksift.mr.engines.planning import Plan, build_whole_file_split
from bulksift.mr.engines.scratch import compute_fingerprint, record_remote_scratch, remove_attempts
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.io.hdfs import Hdfs, get_file_system_uri
from bulksift.mr.io.paths import is_remote_path, transfer_to_directory
from bulksift.mr.io.publishing import get_sibling_path
from bulksift.mr.io.splits import read_split
from bulksift.mr.jobs.base import Job
from bulksift.mr.jobs.campaigns import ClassifyClusters, DescribeCampaigns
from bulksift.mr.jobs.merge import MergeAtOnce
from bulksift.mr.settings import Settings

_PACK_BYTES = 48 * 2**20
_UPLOAD_BATCH_BYTES = 2**30
_MIN_SPLITS = 3  # each costs a container, so they are as large as the plan allows
_MESSAGES_PER_SHARD = 50_000  # a container has about 1.5 GB for Python
_SHARDS_PER_REDUCER = 4  # starting a container takes longer than one shard's work
_MAX_DRIVER_MESSAGES = 2_000_000  # up to this, the driver runs a job on summaries faster than YARN starts one

_PROBE_SCRIPT = """\
version=$({python} -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
if [ "$version" != {version} ]; then
    cat >/dev/null
    echo "PYTHON ${{version:-none}}"
elif output=$("$@" 2>&1); then
    echo READY
else
    echo "$output" | tail -n 1
fi
"""


class HadoopEngine(Engine):
    """Runs each job as one YARN application with its files on HDFS. Small summary jobs run on the driver."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self._settings = settings.hadoop
        self._files = Hdfs()
        self._local_engine = LocalEngine(settings, progress)
        self._streaming = Streaming(settings.hadoop)
        self._parser = settings.records.create_parser()
        self._failures_directory = self._local_directory = ""
        self._message_count = 0
        self._local_copies: dict[str, str] = {}  # the local copy of each job's output directory
        self._side_copies: dict[str, str] = {}  # the same for its side files

    def _report_status(self, status_message: str) -> None:
        """Pass `status_message`, indented, to the progress callback."""
        self._progress(f"  {status_message}")

    def _submit_job(
        self,
        job_class: type[Job],
        input_directories: Sequence[str],
        output_directory: str,
        distributed_files: dict[str, str],
        reducer_count: int,
        wrapper_command: Sequence[str] = (),
    ) -> int | None:
        """Run `job_class` on YARN from `input_directories` to `output_directory`. Raise `JobError` if the job fails.

        Return the number of shuffled bytes, or None if Hadoop did not report it. `distributed_files`, `reducer_count`
        and `wrapper_command` are passed to `Streaming.open_command`.
        """
        with self._streaming.open_command(
            job_class, input_directories, output_directory, distributed_files, reducer_count, wrapper_command
        ) as arguments:
            outcome = yarn.submit_job(arguments, self._streaming.tag, self._report_status)
        if not outcome.succeeded:
            raise JobError(self._format_failure_message(job_class, outcome))
        return outcome.shuffled_bytes

    def _format_failure_message(self, job_class: type[Job], outcome: yarn.JobOutcome) -> str:
        """Return the error message for the failed `outcome` of `job_class`, with a task's traceback if one exists."""
        application_number = outcome.application_id.removeprefix("application_")
        traceback_names = [
            name
            for name in self._files.list_names(self._failures_directory) or ()
            if application_number and f"_{application_number}_" in name
        ]
        traceback = self._files.read(f"{self._failures_directory}/{traceback_names[-1]}") if traceback_names else None

        lines = [
            f"the {job_class.__name__} job failed",
            *([traceback.decode().rstrip()] if traceback else outcome.error_lines),
        ]
        if outcome.application_id:
            lines.append(f"For the tasks' logs: yarn logs -applicationId {outcome.application_id}")
        return "\n".join([*lines, "The same command resumes from this job."])

    @cached_property
    def _home_listing(self) -> tuple[str, list[str]]:
        """The URI of bulksift's directory in the user's home on the default file system, and the file names in it."""
        home = self._streaming.scratch_home
        try:
            return home, self._files.list_names(home) or []
        except JobError as error:
            if not (home.startswith("hdfs:///") and "Incomplete HDFS URI" in str(error)):
                raise
        home = home.replace("hdfs:", "viewfs:", 1)  # the default file system is not HDFS
        return home, self._files.list_names(home) or []

    @property
    def target_split_count(self) -> int:
        """The preferred number of input splits, `_MIN_SPLITS`, which is low because each split needs a container."""
        return _MIN_SPLITS

    def choose_shard_count(self, message_count: int) -> int:
        """Return the shard count for `message_count` messages: at least 2, and at least `hadoop.reducers`."""
        return max(2, self._settings.reducers, -(-message_count // _MESSAGES_PER_SHARD))

    def open_scratch(self, attempt_directory: str, output_path: str | None) -> str:
        """Create the remote scratch directory for `attempt_directory`, and return the attempt's remote path.

        If `output_path` is on HDFS, the scratch directory is its sibling, so that publishing the output is a rename.
        Otherwise the scratch directory is in the user's HDFS home.
        """
        self._local_directory = attempt_directory
        local_scratch, attempt_id = os.path.split(attempt_directory)
        is_remote_output = output_path and is_remote_path(output_path)
        remote_scratch = (
            get_sibling_path(str(output_path), "work")
            if is_remote_output
            else f"{self._home_listing[0]}/{compute_fingerprint(os.uname().nodename, local_scratch)}"
        )

        record_remote_scratch(attempt_directory, remote_scratch)
        self._files.create_private_directory(remote_scratch)
        remove_attempts(remote_scratch, excluded_name=attempt_id)
        return f"{remote_scratch}/{attempt_id}"

    def prepare_run(self, scratch_directory: str, is_resumed: bool, plan: Plan) -> dict[str, Any]:
        """Prepare the cluster to run `plan` in `scratch_directory`, uploading the code bundle if it is missing.

        If `is_resumed` is true, kill the YARN applications of the previous driver. On the first use of a bundle on a
        cluster, run the `Probe` job. Return the `Context` field `failures`, the directory for the tasks' tracebacks.
        """
        self._streaming.tag = f"bulksift-{scratch_directory.rpartition('/')[2]}"
        self._failures_directory = f"{scratch_directory}/failures"
        self._message_count = plan.messages
        self._local_copies = {}
        self._side_copies = {}

        input_paths = (os.fsdecode(path) for split in plan.splits for path in split.path)
        self._streaming.file_systems = {
            get_file_system_uri(path) for path in chain([scratch_directory], input_paths) if is_remote_path(path)
        }
        if is_resumed:
            yarn.kill_tagged_applications(self._streaming.tag)  # a killed driver leaves its job running

        home, existing_names = self._home_listing
        bundle_name = get_bundle_name()
        self._streaming.bundle = f"{home}/{bundle_name}"
        marker_name = f"{bundle_name}.{compute_fingerprint(self._streaming.python)}.checked"
        if bundle_name not in existing_names:
            self._report_status("uploading the code and its libraries")
            self._files.create_private_directory(home)
            with tempfile.TemporaryDirectory(prefix="bulksift-") as temporary_directory:
                write_bundle(f"{temporary_directory}/bundle")
                self._files.transfer_paths("-put", [f"{temporary_directory}/bundle"], self._streaming.bundle)
            existing_names.append(bundle_name)

        if marker_name not in existing_names:
            self._probe_node(f"{scratch_directory}/probe", is_resumed)
            self._files.write(f"{home}/{marker_name}", b"")
            existing_names.append(marker_name)
        return {"failures": self._failures_directory}

    def _probe_node(self, probe_directory: str, is_resumed: bool) -> None:
        """Run the `Probe` job in `probe_directory`, which is removed first if `is_resumed`.

        Raise `InputError` if the node cannot run bulksift.
        """
        self._report_status("checking a node")
        if is_resumed:
            self._files.remove(probe_directory)

        python_command = shlex.join(self._streaming.python)
        script_path = Path(self._local_directory, "probe.sh")
        self._files.write(
            f"{probe_directory}/part-00000", encode_split_lines([build_whole_file_split([(probe_directory, 0)])])
        )
        script_path.parent.mkdir(exist_ok=True)
        script_path.write_text(_PROBE_SCRIPT.format(python=python_command, version=PYTHON_VERSION))
        self._submit_job(
            Probe, [probe_directory], f"{probe_directory}/out", {"probe.sh": str(script_path)}, 0, ["sh", "probe.sh"]
        )

        probe_output = (self._files.read(f"{probe_directory}/out/part-00000") or b"").decode(errors="replace").strip()
        if probe_output.startswith("PYTHON "):
            problem = "is not there" if probe_output == "PYTHON none" else f"is Python {probe_output.split()[1]}"
            raise InputError(
                f"on the nodes, {python_command} {problem}; set hadoop.python to their Python {PYTHON_VERSION}"
            )
        if probe_output != "READY":
            raise InputError(f"the nodes cannot run bulksift: {probe_output or 'the probe task printed no output'}")

    def _upload_splits(self, splits: Sequence[Splits], remote_directory: str) -> Iterator[Splits]:
        """Upload the local files of `splits` to `remote_directory`, and yield splits that list only remote files."""
        with tempfile.TemporaryDirectory(dir=self._local_directory) as staging_directory:
            pending_sizes: dict[str, int] = {}
            for split_index, split in enumerate(splits):
                remote_mask = [is_remote_path(os.fsdecode(path)) for path in split.path]
                dataset_name = split.dataset_name[0].decode()
                if dataset_name and not remote_mask[0]:
                    path = f"{staging_directory}/{split_index}.table"
                    pending_sizes[path] = size = Path(path).write_bytes(
                        b"".join(Path(os.fsdecode(file)).read_bytes() for file in split.path)
                    )
                    yield build_whole_file_split([(f"{remote_directory}/{split_index}.table", size)], dataset_name)
                    continue

                if any(remote_mask):
                    yield split.take(np.array(remote_mask))

                local_deliveries = read_split(split.take(~np.array(remote_mask)), self._parser)
                for part_index, deliveries in enumerate(batch_deliveries(local_deliveries, _PACK_BYTES)):
                    name = f"{split_index}-{part_index}{PACK_SUFFIX}"
                    pending_sizes[f"{staging_directory}/{name}"] = size = Path(staging_directory, name).write_bytes(
                        encode_pack(deliveries)
                    )
                    yield build_whole_file_split([(f"{remote_directory}/{name}", size)])
                    if sum(pending_sizes.values()) >= _UPLOAD_BATCH_BYTES:
                        self._flush_uploads(pending_sizes, remote_directory)
            self._flush_uploads(pending_sizes, remote_directory)

    def _flush_uploads(self, sizes_by_path: dict[str, int], remote_directory: str) -> None:
        """Upload the files in `sizes_by_path` to `remote_directory`, delete the local files, and clear the dict."""
        if sizes_by_path:
            self._files.create_private_directory(remote_directory)
            transfer_to_directory(sizes_by_path, remote_directory)
        while sizes_by_path:
            os.remove(sizes_by_path.popitem()[0])

    def write_splits(self, splits: Sequence[Splits], directory: str) -> int:
        """Upload `splits` and their local files to `directory`. Return the number of splits written."""
        splits = list(self._upload_splits(splits, f"{directory}/mail"))
        self._files.write(f"{directory}/part-00000", encode_split_lines(splits))
        return len(splits)

    def _fetch_output(self, remote_directory: str) -> str:
        """Download the job output in `remote_directory`, unless it is cached, and return the local copy's directory.

        Only the input datasets of the jobs with `reads_summaries` set are downloaded.
        """
        dataset_names = {
            dataset.name for job in (MergeAtOnce, ClassifyClusters, DescribeCampaigns) for dataset in job.inputs
        }
        if remote_directory not in self._local_copies:
            local_copy = f"{self._local_directory}/fetched/{remote_directory.rpartition('/')[2]}"
            os.makedirs(local_copy, exist_ok=True)
            with self._files.open_concatenated_files(remote_directory, "part-*") as stream:
                write_pairs(
                    f"{local_copy}/part-00000",
                    resolve_pointers(read_sequence_files(stream, dataset_names, remote_directory)),
                )
            self._local_copies[remote_directory] = local_copy
        return self._local_copies[remote_directory]

    def _run_step_on_driver(self, step: Step) -> None:
        """Run `step` with the local engine, and upload its output as one SequenceFile."""
        output_directory = f"{self._local_directory}/here/{step.output.rpartition('/')[2]}"
        LocalFileSystem().remove(output_directory)
        local_inputs = [self._fetch_output(directory) for directory in step.inputs]
        self._local_engine.run_step(step._replace(inputs=local_inputs, output=output_directory))

        write_sequence_file(f"{output_directory}/joined", read_pairs([output_directory]))
        LocalFileSystem().remove(*map(str, Path(output_directory).glob("part-*")))
        os.rename(f"{output_directory}/joined", f"{output_directory}/part-00000")
        self._files.transfer_paths("-put", [output_directory], step.output)
        self._side_copies[step.output] = f"{output_directory}/side"

    def fetch_side_files(self, output_directory: str, dataset_names: Sequence[str]) -> str:
        """Override of `Engine.fetch_side_files`: download all `dataset_names` of `output_directory` with one JVM."""
        if output_directory not in self._side_copies:
            local_copy = f"{self._local_directory}/side/{output_directory.rpartition('/')[2]}"
            LocalFileSystem().remove(local_copy)
            os.makedirs(local_copy)
            self._files.download_existing(f"{output_directory}/side", dataset_names, local_copy)
            self._side_copies[output_directory] = local_copy
        return self._side_copies[output_directory]

    def run_step(self, step: Step) -> int | None:
        """Run `step` on YARN. Return the number of shuffled bytes, or None if Hadoop did not report it.

        If the job has `reads_summaries` set, `hadoop.local_mb` is not 0 and the input has at most
        `_MAX_DRIVER_MESSAGES` messages, run `step` on the driver instead and return 0.
        """
        if step.job.reads_summaries and self._message_count <= _MAX_DRIVER_MESSAGES and self._settings.local_mb:
            self._run_step_on_driver(step)
            return 0

        distributed_files = {file.name: f"{step.shared}/{file.name}" for file in (CONTEXT, *step.job.needs)}
        reducer_count = step.reducers
        if not self._settings.reducers:
            reducer_count = max(min(reducer_count, 2), -(-reducer_count // _SHARDS_PER_REDUCER))
        return self._submit_job(step.job, step.inputs, step.output, distributed_files, reducer_count)

    def close(self) -> None:
        """Stop the worker processes of the local engine."""
        self._local_engine.close()
