"""Submission, monitoring and termination of a streaming job."""

import ctypes
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bulksift.features.core.errors import JobError
from bulksift.mr.io.hdfs import build_java_environment, find_hadoop_command

_APPLICATION_ID_PATTERN = re.compile(r"application_\d+_\d+")
_PROGRESS_PATTERN = re.compile(r"map (\d+)% reduce (\d+)%")
_SHUFFLED_BYTES_PATTERN = re.compile(r"Map output bytes=(\d+)")
_ERROR_LINE_PATTERN = re.compile(r"ERROR|^Error|Exception|failed|FAILED|KILLED|Killing container")
_PR_SET_PDEATHSIG = 1


class JobOutcome(NamedTuple):
    """The result of one job, parsed from the Hadoop client's output."""

    succeeded: bool
    application_id: str
    shuffled_bytes: int | None  # for display only, so a missing counter is harmless
    error_lines: list[str]


def _run_yarn_application_command(*arguments: str) -> str:
    """Run `yarn application` with `arguments`, and return its stdout. Raise `JobError` if it fails."""
    sibling_path = os.path.join(os.path.dirname(find_hadoop_command()[0]), "yarn")
    command = [shutil.which(sibling_path) or "yarn", "application", *arguments]

    process = subprocess.run(command, capture_output=True, text=True, errors="replace", start_new_session=True)
    if process.returncode:
        raise JobError(f"`{shlex.join(command)}` failed: {process.stderr.strip()[-300:]}")
    return process.stdout


def kill_tagged_applications(tag: str) -> None:
    """Kill every unfinished application with `tag`, including any whose id the driver never received."""
    states = "NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"
    listing = _run_yarn_application_command("-list", "-appTags", tag, "-appStates", states)

    matches = (_APPLICATION_ID_PATTERN.match(line.strip()) for line in listing.splitlines())
    application_ids = [match[0] for match in matches if match]
    if application_ids:
        _run_yarn_application_command("-kill", *application_ids)


def _build_parent_death_hook() -> Callable[[], object] | None:
    """Return a `preexec_fn` that kills the Hadoop client when the driver exits, or None if `prctl` is unavailable.

    This prevents an orphaned client from submitting a job after another driver has resumed the run.
    """
    prctl = getattr(ctypes.CDLL(None), "prctl", None)
    return (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None


def submit_job(command: Sequence[str], tag: str, report_status: Callable[[str], None]) -> JobOutcome:
    """Run the Hadoop client `command` to completion, and return the `JobOutcome` parsed from its output.

    Call `report_status` with the YARN application ID, and then whenever a phase completes another tenth. Hadoop counts
    the input that Python has received, not processed, so its percentages give no time estimate. On any exception, kill
    the client and the applications with `tag`.
    """
    reported_tenths = [0, 0]
    application_id = ""
    shuffled_bytes = None
    error_lines: deque[str] = deque(maxlen=4)

    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=build_java_environment(),
        start_new_session=True,
        preexec_fn=_build_parent_death_hook(),
    ) as client:
        assert client.stdout is not None
        try:
            for line in client.stdout:
                if not application_id and (match := _APPLICATION_ID_PATTERN.search(line)):
                    application_id = match[0]
                    report_status(application_id)
                elif match := _PROGRESS_PATTERN.search(line):
                    tenths = [int(percent) // 10 for percent in match.groups()]
                    if tenths != reported_tenths:
                        reported_tenths = tenths
                        report_status(f"map {match[1]}%, reduce {match[2]}%")
                elif match := _SHUFFLED_BYTES_PATTERN.search(line):
                    shuffled_bytes = int(match[1])
                elif _ERROR_LINE_PATTERN.search(line) and not line.startswith("\t"):
                    error_lines.append(line.strip()[:400])
        except BaseException:
            os.killpg(client.pid, signal.SIGKILL)
            client.wait()
            kill_tagged_applications(tag)
            raise
    return JobOutcome(client.returncode == 0, application_id, shuffled_bytes, list(error_lines))
