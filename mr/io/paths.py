"""Local disk and HDFS behind one interface."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from urllib.parse import urlsplit

from bulksift.features.core.codec import decode_table
from bulksift.features.core.errors import InputError
from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Table
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.io.hdfs import Hdfs, find_hadoop_command
from bulksift.mr.io.interface import FileSystem

_URI_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/")  # also matches one slash, because pathlib collapses two
_UNSUPPORTED_SCHEMES = ("file", "http", "https", "ftp", "sftp")  # bulksift contacts only the cluster's storage
_ATOMIC_RENAME_PREFIXES = ("hdfs:/", "viewfs:/")


def is_remote_path(path: str) -> bool:
    """Return whether `path` is a URI that is accessed through Hadoop: any scheme not in `_UNSUPPORTED_SCHEMES`."""
    if ":/" not in path[:20]:
        return False

    match = _URI_SCHEME.match(path)
    return match is not None and match[1].lower() not in _UNSUPPORTED_SCHEMES


def get_filesystem(path: str) -> FileSystem:
    """Return the file system of `path`. An unsupported URI raises `InputError` and is not treated as a local path."""
    if is_remote_path(path):
        try:
            find_hadoop_command()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return Hdfs()

    match = _URI_SCHEME.match(path)
    if match:
        raise InputError(f"{path}: {match[1]}:// is not supported; give a local path, or one that Hadoop reads")
    return LocalFileSystem()


def resolve_output_path(output_path: str) -> str:
    """Return the canonical form of `output_path`.

    Raises `InputError` if `output_path` is remote and either a root directory or on a file system without atomic
    renames.
    """
    if is_remote_path(output_path) and not output_path.startswith(_ATOMIC_RENAME_PREFIXES):
        raise InputError(
            f"{output_path}: results need a file system that renames atomically: local, hdfs:// or viewfs://"
        )
    if is_remote_path(output_path) and not urlsplit(output_path).path.strip("/"):
        raise InputError(f"{output_path}: name a directory below the root")
    return (
        os.path.realpath(output_path)
        if isinstance(get_filesystem(output_path), LocalFileSystem)
        else output_path.rstrip("/")
    )


def read_tables(
    directory: str, column_names: Collection[str] | None = None, filename_prefix: str = "part-"
) -> Iterator[Table]:
    """Yield each block of the dataset in `directory` as a `Table`, without schema migration.

    Only `column_names` (None for all) are decoded, from the files whose names start with `filename_prefix`.
    """
    return (
        decode_table(block, column_names) for block in get_filesystem(directory).read_blocks(directory, filename_prefix)
    )


def read_blocks[AnyRows: Rows](
    directory: str, row_type: type[AnyRows], filename_prefix: str = "part-"
) -> Iterator[AnyRows]:
    """Yield the blocks of the files in `directory` whose names start with `filename_prefix`, as `row_type` tables."""
    return map(row_type.from_tables, read_tables(directory, row_type.columns, filename_prefix))


def transfer_to_directory(source_paths: Collection[str], target_directory: str) -> None:
    """Move or copy `source_paths`, all on one file system, into the existing `target_directory`.

    `target_directory` may be on another file system. Callers must not rely on whether `source_paths` still exist
    afterwards.
    """
    if not source_paths:
        return

    is_remote_pair = (is_remote_path(next(iter(source_paths))), is_remote_path(target_directory))
    if any(is_remote_pair):
        subcommand = {(True, True): "-mv", (True, False): "-get", (False, True): "-put"}[is_remote_pair]
        Hdfs().transfer_paths(subcommand, source_paths, target_directory)
    else:
        for path in source_paths:
            shutil.move(path, target_directory)
