"""The file system interface that bulksift uses."""

from collections.abc import Generator, Iterator, Sequence
from typing import IO, NamedTuple, Protocol


class Entry(NamedTuple):
    """The path, size in bytes and modification time of a file."""

    path: str
    size: int
    modification_time: int
    is_link: bool = False  # set only by `list_entries`, which does not follow links


class FileSystem(Protocol):
    """The file operations that the local disk and HDFS both implement."""

    def list_names(self, directory: str) -> list[str] | None:
        """Return the entry names in `directory`, or None if `directory` does not exist.

        If `directory` is a file, the list contains only that file's name.
        """

    def walk_files(self, path: str) -> list[Entry]:
        """Return an `Entry` for every file at or below `path`."""

    def list_entries(self, path: str) -> list[Entry]:
        """Return an `Entry` for every file at or below `path`, or an empty list if `path` does not exist.

        Unlike `walk_files`, this lists a symbolic link without following the link.
        """

    def read(self, path: str) -> bytes | None:
        """Return the content of `path`, or None if there is no such file."""

    def open_streams(self, paths_and_sizes: Sequence[tuple[str, int]]) -> Generator[IO[bytes]]:
        """Yield a stream for each file in `paths_and_sizes`. A stream is valid until the next one is requested."""

    def read_matching_files(self, directory: str, glob_pattern: str) -> bytes:
        """Return the concatenated content of the files below `directory` that match `glob_pattern`."""

    def write(self, path: str, content: bytes) -> None:
        """Write `content` to `path` atomically, so that no reader sees a partial file."""

    def read_blocks(self, directory: str, filename_prefix: str = "part-") -> Iterator[bytes]:
        """Yield the blocks of the files in `directory` whose names start with `filename_prefix`, in name order.

        A missing `directory` yields nothing.
        """

    def create_private_directory(self, directory: str) -> None:
        """Create `directory`, if it does not exist, with permissions for its owner only."""

    def rename(self, source_path: str, target_path: str) -> None:
        """Rename `source_path` to `target_path`, which must not exist."""

    def exchange_paths(self, first_path: str, second_path: str) -> bool:
        """Swap `first_path` and `second_path` atomically. Return False if the file system cannot."""

    def sync_to_disk(self, path: str) -> None:
        """Block until the file `path`, or every file in the directory `path`, would survive a power loss."""

    def remove(self, *paths: str) -> None:
        """Remove `paths` recursively. The caller must have verified that bulksift wrote all of their content."""

    def remove_empty_directories(self, *directories: str) -> None:
        """Remove each of `directories` that exists and is empty."""
