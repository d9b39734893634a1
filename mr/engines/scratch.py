"""Scratch directories. They contain mail, so they are private, and those of a killed run can be found again.

A scratch directory has a `lock` file, and a subdirectory for each attempt, named by a digest of its input and settings.
Nothing else in it is ever removed.
"""

import fcntl
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bulksift.features.core.errors import InputError
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.io.paths import get_filesystem, is_remote_path
from bulksift.mr.io.publishing import MANAGED_DIRECTORY, get_sibling_path, remove_run

_ATTEMPT_NAME = re.compile(r"[0-9a-f]{20}")
_TEMPORARY_SUFFIX = f".work{MANAGED_DIRECTORY}"
_REMOTE_POINTER_FILE = "on-cluster"  # in an attempt's directory; contains the URI of its scratch directory on HDFS


def compute_fingerprint(*values: object) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 digest of `values` as JSON."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:20]


def get_cache_directory(remote_path: str) -> str:
    """Return the driver's local cache directory for the HDFS path `remote_path`."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return f"{cache_home}/bulksift/{compute_fingerprint(remote_path)}"


def record_remote_scratch(attempt_directory: str, remote_path: str) -> None:
    """Record the HDFS scratch directory `remote_path` in `attempt_directory`, so that both are removed together."""
    LocalFileSystem().write(f"{attempt_directory}/{_REMOTE_POINTER_FILE}", remote_path.encode())


def _list_attempts(scratch_directory: str, excluded_name: str = "") -> list[str]:
    """Return the paths of the attempt directories in `scratch_directory`, except the one named `excluded_name`."""
    return [
        f"{scratch_directory}/{name}"
        for name in get_filesystem(scratch_directory).list_names(scratch_directory) or ()
        if _ATTEMPT_NAME.fullmatch(name) and name != excluded_name
    ]


def remove_attempts(scratch_directory: str, excluded_name: str = "") -> None:
    """Remove the attempt directories in `scratch_directory`, except the one named `excluded_name`.

    Also remove the HDFS scratch directories that are recorded in them.
    """
    attempts = _list_attempts(scratch_directory, excluded_name)
    if not is_remote_path(scratch_directory):
        for path in attempts:
            remote_directory = LocalFileSystem().read(f"{path}/{_REMOTE_POINTER_FILE}")
            if remote_directory:
                remove_scratch_directory(remote_directory.decode())

    get_filesystem(scratch_directory).remove(*attempts)


def remove_scratch_directory(scratch_directory: str) -> None:
    """Remove the attempt directories and lock file in `scratch_directory`, and then the directory if it is empty."""
    remove_attempts(scratch_directory)
    if not is_remote_path(scratch_directory) and LocalFileSystem().read(f"{scratch_directory}/lock") == b"":
        LocalFileSystem().remove(f"{scratch_directory}/lock")
    get_filesystem(scratch_directory).remove_empty_directories(scratch_directory)


def remove_output_scratch(output_path: str) -> None:
    """Remove the scratch files that a failed run left for `output_path`."""
    remove_scratch_directory(get_sibling_path(output_path, "work"))
    if is_remote_path(output_path):
        remove_run(get_sibling_path(output_path, "new"))
        remove_scratch_directory(get_cache_directory(output_path))


def remove_orphaned_scratch() -> None:
    """Remove the temporary scratch directories of killed commands that had no output path."""
    for directory in Path(tempfile.gettempdir()).glob(f"bulksift-*{_TEMPORARY_SUFFIX}"):
        with suppress(OSError), open(directory / "lock") as lock_file:
            # A directory gets its first attempt only after it is locked.
            if not directory.is_symlink() and directory.stat().st_uid == os.getuid() and _list_attempts(str(directory)):
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with suppress(InputError):  # its remote scratch is on a cluster that this command cannot reach
                    remove_scratch_directory(str(directory))


@contextmanager
def open_local_scratch(output_path: str | None) -> Iterator[str]:
    """Yield a private scratch directory, locked against a second driver with the same `output_path`.

    Remove the directory on exit. Keep it, so that a rerun can resume, only if `output_path` is not None and an
    exception other than `InputError` was raised.
    """
    if output_path is None:
        remove_orphaned_scratch()
        directory = tempfile.mkdtemp(_TEMPORARY_SUFFIX, "bulksift-")
    else:
        directory = (
            get_cache_directory(output_path) if is_remote_path(output_path) else get_sibling_path(output_path, "work")
        )

    try:
        LocalFileSystem().create_private_directory(directory)
        lock_file = open(f"{directory}/lock", "a")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{output_path}: cannot be written ({error.strerror})") from error

    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise InputError(f"{output_path}: another bulksift is writing it") from error

        try:
            yield directory
        except BaseException as error:
            if isinstance(error, InputError) or output_path is None:
                remove_scratch_directory(directory)
            raise
        remove_scratch_directory(directory)
