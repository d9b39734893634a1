"""The `FileSystem` implementation for the local disk."""

import ctypes
import os
import shutil
import stat
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from bulksift.features.core.codec import read_encoded_blocks
from bulksift.features.core.errors import InputError
from bulksift.mr.io.interface import Entry

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


class LocalFileSystem:
    """The `FileSystem` implementation for the local disk."""

    def list_names(self, directory: str) -> list[str] | None:
        """Return the sorted entry names in `directory`, or None if `directory` does not exist.

        If `directory` is a file, the list contains only that file's name.
        """
        try:
            return sorted(os.listdir(directory))
        except NotADirectoryError:
            return [os.path.basename(directory)]
        except FileNotFoundError:
            return None

    def walk_files(self, path: str, ancestor_inodes: tuple[tuple[int, int], ...] = ()) -> list[Entry]:
        """Return an `Entry` for every file at or below `path`, following symbolic links.

        `ancestor_inodes` has the (device, inode) of each enclosing directory, to detect link cycles.
        """
        status = os.stat(path)
        if not os.path.isdir(path):
            if not os.path.isfile(path):
                raise InputError(f"{path}: not a file or a directory")
            return [Entry(path, status.st_size, status.st_mtime_ns)]

        if (status.st_dev, status.st_ino) in ancestor_inodes:  # a symbolic link cycle
            return []

        # A Maildir's files move from `new` to `cur`, so one could be missed in both if `cur` were listed first.
        entries = sorted(os.scandir(path), key=lambda entry: (entry.name == "cur", entry.name))
        files: list[Entry] = []
        for entry in entries:
            try:
                if entry.is_dir():
                    files += self.walk_files(entry.path, (*ancestor_inodes, (status.st_dev, status.st_ino)))
                    continue

                entry_status = entry.stat()
                if stat.S_ISREG(entry_status.st_mode):
                    files.append(Entry(entry.path, entry_status.st_size, entry_status.st_mtime_ns))
            except FileNotFoundError:  # a moved file or a broken link; opening the path later distinguishes them
                files.append(Entry(entry.path, 0, 0))
        return files

    def list_entries(self, path: str) -> list[Entry]:
        """Return an `Entry` for every file at or below `path`, or an empty list if `path` does not exist.

        Symbolic links are listed but not followed.
        """
        try:
            status = os.lstat(path)
            if not stat.S_ISDIR(status.st_mode):
                return [Entry(path, status.st_size, status.st_mtime_ns, stat.S_ISLNK(status.st_mode))]
            return [entry for name in sorted(os.listdir(path)) for entry in self.list_entries(os.path.join(path, name))]
        except FileNotFoundError, NotADirectoryError:
            return []

    def read(self, path: str) -> bytes | None:
        """Return the content of `path`, or None if there is no such file."""
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return Path(path).read_bytes()
        return None

    def open_streams(self, paths_and_sizes: Sequence[tuple[str, int]]) -> Generator[IO[bytes]]:
        """Yield a stream for each file in `paths_and_sizes`. A stream is closed when the next one is requested."""
        for path, _ in paths_and_sizes:
            with open(path, "rb") as stream:
                yield stream

    def read_matching_files(self, directory: str, glob_pattern: str) -> bytes:
        """Return the concatenated content of the files below `directory` that match `glob_pattern`."""
        return b"".join(self.read(str(path)) or b"" for path in sorted(Path(directory).glob(glob_pattern)))

    def write(self, path: str, content: bytes) -> None:
        """Write `content` to `path` atomically, by renaming a temporary file."""
        directory, name = os.path.split(os.path.abspath(path))
        os.makedirs(directory, exist_ok=True)

        temporary_path = Path(directory, f".{name}.{os.getpid()}.draft")
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def read_blocks(self, directory: str, filename_prefix: str = "part-") -> Iterator[bytes]:
        """Yield the blocks of the files in `directory` whose names start with `filename_prefix`, in name order."""
        for name in self.list_names(directory) or ():
            if name.startswith(filename_prefix):
                with open(f"{directory}/{name}", "rb") as stream:
                    yield from read_encoded_blocks(stream, f"{directory}/{name}")

    def create_private_directory(self, directory: str) -> None:
        """Create `directory`, if it does not exist, with permissions for its owner only."""
        os.makedirs(directory, mode=0o700, exist_ok=True)

    def rename(self, source_path: str, target_path: str) -> None:
        """Rename `source_path` to `target_path`, which must not exist."""
        os.rename(source_path, target_path)

    def exchange_paths(self, first_path: str, second_path: str) -> bool:
        """Swap `first_path` and `second_path` atomically with `renameat2`. Return False if that fails."""
        renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
        if renameat2 is None:
            return False

        return renameat2(_AT_FDCWD, os.fsencode(first_path), _AT_FDCWD, os.fsencode(second_path), _RENAME_EXCHANGE) == 0

    def sync_to_disk(self, path: str) -> None:
        """Call `fsync` on every file at or below `path`, and on their parent directories."""
        files = [entry.path for entry in self.list_entries(path)]
        parent_directories = {os.path.dirname(file) for file in (path, *files)}

        for sync_path in (*files, *parent_directories):
            descriptor = os.open(sync_path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove_empty_directories(self, *directories: str) -> None:
        """Remove each of `directories` that exists and is empty."""
        for directory in directories:
            with suppress(OSError):
                os.rmdir(directory)

    def remove(self, *paths: str) -> None:
        """Remove `paths` recursively, and ignore those that do not exist."""
        for path in paths:
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                Path(path).unlink(missing_ok=True)
