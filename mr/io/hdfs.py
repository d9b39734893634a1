"""HDFS access through the `hadoop fs` command, which every cluster has and which handles its authentication.

Each call starts a JVM, so callers batch their paths.
"""

import calendar
import io
import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import IO, Any
from urllib.parse import quote

from bulksift.features.core.codec import read_encoded_blocks
from bulksift.features.core.errors import InputError, JobError
from bulksift.mr.io.interface import Entry

COMMAND_VARIABLE = "BULKSIFT_HADOOP"
_PRIVATE_UMASK_OPTIONS = ("-D", "fs.permissions.umask-mode=077")
_LISTING_LINE = re.compile(r"([d-])\S{9,10} +\S+ +\S+ +.+? +(\d+) (\d{4})-(\d\d)-(\d\d) (\d\d):(\d\d) (.+)")
_FILE_SYSTEM_PREFIX = re.compile(r"^[\w+.-]+:(?://[^/]*)?")
_ESCAPE_SEQUENCE = re.compile(r"\\(.)")
_NO_SUCH_FILE_ERROR = re.compile(r"\w+: `(.*)': (?:No such file or directory|Is a directory)")
_NOT_A_DIRECTORY_ERROR = re.compile(r"\w+: (/.*) \(is not a directory\)")
_GLOB_METACHARACTER = re.compile(r"[\\*?\[\]{}]")
_MAX_ARGUMENT_BYTES = 100_000  # for the paths of one call; Linux may limit all arguments to 128 kB


def _load_configured_command() -> list[str]:
    """Return `hadoop_bin` from mrjob.conf as an argument list, or an empty list if `hadoop_bin` is not set."""
    from mrjob.conf import load_opts_from_mrjob_confs

    logging.getLogger("mrjob").addHandler(logging.NullHandler())
    configurations = load_opts_from_mrjob_confs("hadoop")
    commands = [options["hadoop_bin"] for _, options in configurations if options.get("hadoop_bin")]
    if not commands:
        return []

    return shlex.split(commands[-1]) if isinstance(commands[-1], str) else commands[-1]


@cache
def find_hadoop_command() -> tuple[str, ...]:
    """Return the `hadoop` command as arguments, with an absolute executable path. Raise `InputError` if not found.

    The path in the environment variable `COMMAND_VARIABLE`, which the driver sets for its tasks, takes precedence;
    without that variable, `hadoop_bin` in mrjob.conf does. The defaults are `PATH`, `HADOOP_HOME` and
    `HADOOP_COMMON_HOME`.
    """
    driver_path = os.environ.get(COMMAND_VARIABLE)
    configured_command = [driver_path] if driver_path else _load_configured_command()
    hadoop_homes = (os.environ.get(f"HADOOP{suffix}_HOME") for suffix in ("", "_COMMON"))
    default_commands = [["hadoop"], *([f"{home}/bin/hadoop"] for home in hadoop_homes if home)]
    candidates = (
        [configured_command] if configured_command and not driver_path else [configured_command, *default_commands]
    )

    for command in candidates:
        executable = shutil.which(command[0]) if command else None
        if executable:
            return (os.path.abspath(executable), *command[1:])

    raise InputError(
        f"the hadoop command was not found{f' at {configured_command[0]}' if configured_command else ''}; "
        "put it on PATH, or set HADOOP_HOME or hadoop_bin in mrjob.conf"
    )


def build_java_environment() -> dict[str, str]:
    """Return the process environment with a UTF-8 locale."""
    return {**os.environ, "LC_ALL": "C.UTF-8"}  # Java decodes arguments by the locale


def escape_glob(path: str) -> str:
    """Escape the glob metacharacters in `path`, because Hadoop interprets every path as a glob."""
    return _GLOB_METACHARACTER.sub(r"\\\g<0>", path)


def get_file_system_uri(path: str) -> str:
    """Return the root URI of the file system of `path`, such as `hdfs://second/`."""
    match = _FILE_SYSTEM_PREFIX.match(path)
    assert match is not None
    return f"{match[0]}/" if "//" in match[0] else f"{match[0]}///"


def build_local_uri(path: str) -> str:
    """Return the `file://` URI of the local `path`."""
    return "file://" + quote(os.path.abspath(path))


def _batch_paths(paths: Iterable[str]) -> Iterator[list[str]]:
    """Yield `paths` in batches of about `_MAX_ARGUMENT_BYTES` at most, so that each fits on a command line."""
    batch: list[str] = []
    batch_bytes = 0
    for path in paths:
        if batch and batch_bytes + len(os.fsencode(path)) > _MAX_ARGUMENT_BYTES:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(path)
        batch_bytes += len(os.fsencode(path)) + 9  # including its argv pointer and NUL terminator

    if batch:
        yield batch


def _filter_error_lines(subcommand: str, stderr_text: str) -> list[str]:
    """Return the lines of `stderr_text` that start with the name of `subcommand`, such as `-ls`.

    This excludes the output of Java, logging and wrapper scripts.
    """
    return [line for line in stderr_text.splitlines() if line.lstrip("-").startswith(f"{subcommand.lstrip('-')}: ")]


def _is_missing_path_error(subcommand: str, path: str, stderr_text: str) -> bool:
    """Return whether the only error of `subcommand` in `stderr_text` is that no file exists at exactly `path`."""
    error_lines = _filter_error_lines(subcommand, stderr_text)
    if len(error_lines) != 1:
        return False

    unescaped_path = _ESCAPE_SEQUENCE.sub(r"\1", path)
    no_such_file = _NO_SUCH_FILE_ERROR.fullmatch(error_lines[0])
    if no_such_file:
        reported_path, *requested_paths = (
            _FILE_SYSTEM_PREFIX.sub("", name).rstrip("/") for name in (no_such_file[1], path, unescaped_path)
        )
        return reported_path in requested_paths

    not_a_directory = _NOT_A_DIRECTORY_ERROR.fullmatch(error_lines[0])
    return not_a_directory is not None and f"{not_a_directory[1]}/" in unescaped_path


def _build_command_error(subcommand: str, stderr_text: str) -> Exception:
    """Return the exception for a failed `subcommand`.

    The type is `InputError` if `stderr_text` reports a permission or configuration error, else `JobError`.
    """
    error_lines = _filter_error_lines(subcommand, stderr_text)
    message = "hadoop fs -" + (
        error_lines[0].lstrip("-") if error_lines else f"{subcommand.lstrip('-')}: {stderr_text[-500:]}"
    )
    is_user_error = any(
        cause in stderr_text for cause in ("Permission denied", "No FileSystem for scheme", "ClassNotFoundException")
    )
    return InputError(message) if is_user_error else JobError(message)


def _extract_file_entries(path: str, listing: list[tuple[bool, Entry]]) -> list[Entry]:
    """Return the sorted file entries of `listing`, each with the URI scheme and authority of `path`.

    `listing` has (is_directory, entry) pairs, in which Hadoop may use a different URI for the same file system.
    """
    prefix_match = _FILE_SYSTEM_PREFIX.match(path)
    assert prefix_match is not None

    files = (entry for is_directory, entry in listing if not is_directory)
    return sorted(entry._replace(path=prefix_match[0] + _FILE_SYSTEM_PREFIX.sub("", entry.path)) for entry in files)


class _StreamSlice(io.RawIOBase):
    """A view of the next `byte_count` bytes of `stream`."""

    def __init__(self, stream: IO[bytes], byte_count: int, path: str) -> None:
        """Wrap the next `byte_count` bytes of `stream`, which are the content of the file `path`."""
        self._stream = stream
        self._remaining_bytes = byte_count
        self._path = path

    def read(self, size: int = -1) -> bytes:
        """Override of `io.RawIOBase.read`: return up to `size` bytes. Raise `JobError` if the stream is truncated."""
        requested_bytes = self._remaining_bytes if size < 0 else min(size, self._remaining_bytes)
        data = self._stream.read(requested_bytes)
        if len(data) < requested_bytes:
            raise JobError(f"{self._path}: ended early; it changed while it was read, or HDFS failed")

        self._remaining_bytes -= requested_bytes
        return data


class Hdfs:
    """The `FileSystem` implementation that runs `hadoop fs`."""

    @contextmanager
    def _open_command_output(
        self, subcommand: str, *arguments: str, missing_ok: bool = False, stdin_data: bytes = b""
    ) -> Iterator[IO[bytes]]:
        """Run `hadoop fs` with `subcommand`, `arguments` and `stdin_data`, and yield the process's standard output.

        With `missing_ok`, a missing path produces no output and no error.
        """
        with tempfile.TemporaryFile() as stderr_file, tempfile.TemporaryFile() as stdin_file:
            stdin_file.write(stdin_data)
            stdin_file.seek(0)

            command = [*find_hadoop_command(), "fs", *_PRIVATE_UMASK_OPTIONS, subcommand, *arguments]
            with subprocess.Popen(
                command, stdin=stdin_file, stdout=subprocess.PIPE, stderr=stderr_file, env=build_java_environment()
            ) as process:
                assert process.stdout is not None
                try:
                    yield process.stdout
                    if process.stdout.read(1):
                        raise JobError(f"{arguments[0]}: it or another file of the same batch grew while it was read")
                except BaseException:
                    process.kill()
                    raise

            stderr_file.seek(0)
            stderr_text = stderr_file.read().decode(errors="replace")
            self._path_is_missing = (
                missing_ok
                and process.returncode == 1
                and _is_missing_path_error(subcommand, arguments[0 if subcommand == "-get" else -1], stderr_text)
            )
            if process.returncode and not self._path_is_missing:
                raise _build_command_error(subcommand, stderr_text)

    def _run_command(
        self, subcommand: str, *arguments: str, missing_ok: bool = False, stdin_data: bytes = b""
    ) -> bytes | None:
        """Run `hadoop fs` with `subcommand`, `arguments` and `stdin_data`, and return the standard output.

        With `missing_ok`, return None if the path to read does not exist.
        """
        with self._open_command_output(subcommand, *arguments, missing_ok=missing_ok, stdin_data=stdin_data) as stream:
            data = stream.read()
        return None if self._path_is_missing else data

    def _list_path(self, *arguments: str) -> list[tuple[bool, Entry]] | None:
        """Run `-ls` with `arguments`, and return (is_directory, entry) pairs, or None if the path does not exist."""
        listing = self._run_command("-ls", *arguments, missing_ok=True)
        if listing is None:
            return None

        matches = filter(None, map(_LISTING_LINE.fullmatch, listing.decode().split("\n")))
        return [
            (match[1] == "d", Entry(match[8], int(match[2]), calendar.timegm((*map(int, match.groups()[2:7]), 0))))
            for match in matches
        ]

    def list_names(self, directory: str) -> list[str] | None:
        """Return the sorted entry names in `directory`, or None if `directory` does not exist.

        If `directory` is a file, the list contains only that file's name.
        """
        entries = self._list_path(escape_glob(directory))
        return None if entries is None else sorted(entry.path.rpartition("/")[2] for _, entry in entries)

    def walk_files(self, path: str) -> list[Entry]:
        """Return an `Entry` for every file at or below `path`. Raise `FileNotFoundError` if `path` is missing."""
        entries = self._list_path("-R", escape_glob(path))
        if entries is None:
            raise FileNotFoundError(2, "No such file or directory", path)
        return _extract_file_entries(path, entries)

    def list_entries(self, path: str) -> list[Entry]:
        """Return an `Entry` for every file at or below `path`, or an empty list if `path` does not exist."""
        return _extract_file_entries(path, self._list_path("-R", escape_glob(path)) or [])

    def open_streams(self, paths_and_sizes: Sequence[tuple[str, int]]) -> Generator[Any]:
        """Yield a stream for each file in `paths_and_sizes`, as a slice of the output of one `-cat` per batch."""
        remaining_files = iter(paths_and_sizes)
        for batch in _batch_paths(escape_glob(path) for path, _ in paths_and_sizes):
            with self._open_command_output("-cat", *batch) as stream:
                for _, (path, size) in zip(batch, remaining_files, strict=False):
                    file_stream = _StreamSlice(stream, size, path)
                    yield file_stream

                    # Discard the bytes that the caller did not read.
                    while file_stream.read(2**22):
                        pass

    def read(self, path: str) -> bytes | None:
        """Return the content of `path`, or None if there is no such file."""
        return self._run_command("-cat", escape_glob(path), missing_ok=True)

    def read_matching_files(self, directory: str, glob_pattern: str) -> bytes:
        """Return the concatenated content of the files below `directory` that match `glob_pattern`."""
        return self._run_command("-cat", f"{escape_glob(directory)}/{glob_pattern}", missing_ok=True) or b""

    def write(self, path: str, content: bytes) -> None:
        """Write `content` to `path` atomically, replacing any existing file."""
        self._run_command("-put", "-f", "-", escape_glob(path), stdin_data=content)

    def open_concatenated_files(self, directory: str, glob_pattern: str) -> AbstractContextManager[IO[bytes]]:
        """Open the files below `directory` that match `glob_pattern` as one stream."""
        return self._open_command_output("-cat", f"{escape_glob(directory)}/{glob_pattern}", missing_ok=True)

    def read_blocks(self, directory: str, filename_prefix: str = "part-") -> Iterator[bytes]:
        """Yield the blocks of the files in `directory` whose names start with `filename_prefix`, in name order."""
        with self.open_concatenated_files(directory, f"{filename_prefix}*") as stream:
            yield from read_encoded_blocks(stream, directory)

    def create_private_directory(self, directory: str) -> None:
        """Create `directory`, if it does not exist, with permissions for its owner only."""
        self._run_command("-mkdir", "-p", escape_glob(directory))

    def rename(self, source_path: str, target_path: str) -> None:
        """Rename `source_path` to `target_path`, which must not exist."""
        self.transfer_paths("-mv", [source_path], target_path)

    def transfer_paths(self, subcommand: str, source_paths: Collection[str], target_path: str) -> None:
        """Move or copy `source_paths` to `target_path` with `subcommand`, which is `-mv`, `-get` or `-put`."""
        for batch in _batch_paths(map(build_local_uri if subcommand == "-put" else escape_glob, source_paths)):
            self._run_command(
                subcommand, *batch, build_local_uri(target_path) if subcommand == "-get" else escape_glob(target_path)
            )

    def download_existing(self, directory: str, names: Sequence[str], local_directory: str) -> None:
        """Copy those of `names` that exist in `directory` into the existing `local_directory`."""
        pattern = f"{escape_glob(directory)}/{{{','.join(names)}}}"
        self._run_command("-get", pattern, build_local_uri(local_directory), missing_ok=True)

    def exchange_paths(self, first_path: str, second_path: str) -> bool:
        """Return False: HDFS cannot swap `first_path` and `second_path` atomically."""
        return False

    def sync_to_disk(self, path: str) -> None:
        """Do nothing: a closed file at `path` is already replicated on several DataNodes."""

    def remove(self, *paths: str) -> None:
        """Remove `paths` recursively, and ignore those that do not exist."""
        for batch in _batch_paths(map(escape_glob, paths)):
            self._run_command("-rm", "-r", "-f", "-skipTrash", *batch)

    def remove_empty_directories(self, *directories: str) -> None:
        """Remove each of `directories` that exists and is empty."""
        for batch in _batch_paths(map(escape_glob, directories)):
            with suppress(JobError):  # a path is missing or is a file
                self._run_command("-rmdir", "--ignore-fail-on-non-empty", *batch)
