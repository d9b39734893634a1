"""Reading of one split of the input plan: many small files, one large file, or a byte range of an mbox."""

import io
import os
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from bulksift.features.core.codec import read_frames
from bulksift.features.core.errors import InputError
from bulksift.features.core.table import Table
from bulksift.features.mail.deliveries import FILE_DELETED_PROBLEM, NOT_READ_SUFFIX, PACK_SUFFIX, Delivery
from bulksift.features.mail.mailboxes import parse_maildir_time, read_mbox_range
from bulksift.features.parser import MessageParser
from bulksift.mr.datasets import Splits
from bulksift.mr.io import live
from bulksift.mr.io.hdfs import Hdfs
from bulksift.mr.io.paths import get_filesystem, is_remote_path


def _build_open_error_delivery(path: str, source_name: str, error: OSError) -> Delivery:
    """Return an empty `Delivery` for `source_name` whose `problem` describes the `error` from opening `path`.

    Raises `InputError` instead if `path` is a pack, a store's file of many messages.
    """
    if path.endswith(PACK_SUFFIX):  # a pack contains any number of messages
        raise InputError(f"{source_name}: cannot be opened: {error.strerror}") from error
    if isinstance(error, FileNotFoundError) and parse_maildir_time(path) and not os.path.lexists(path):
        return Delivery(source_name, b"", problem=FILE_DELETED_PROBLEM)
    return Delivery(source_name, b"", problem=f"cannot be opened: {error.strerror}{NOT_READ_SUFFIX}")


def _read_local_file(
    path: str,
    source_name: str,
    start_offset: int,
    end_offset: int,
    first_message_number: int,
    expected_checksum: int,
    parser: MessageParser,
) -> Iterator[Delivery]:
    """Yield a `Delivery` for each message of the local file `path`, split by `parser` and named after `source_name`.

    If `first_message_number` is not 0, only the mbox range from `start_offset` to `end_offset` is read, and the range
    must match `expected_checksum`. Otherwise the whole file is read, and `end_offset` is the expected file size.
    """
    try:
        file: Any = live.open_mail_file(path)
    except OSError as error:
        yield _build_open_error_delivery(path, source_name, error)
        return

    with file:
        if first_message_number:
            yield from read_mbox_range(
                live.read_verified_range(file, source_name, start_offset, end_offset, expected_checksum),
                source_name,
                first_message_number,
            )
        elif end_offset < live.SMALL_FILE_BYTES:
            yield from parser.split_stream(io.BytesIO(live.read_small_file(file, source_name, end_offset)), source_name)
        else:
            live.wait_until_unlocked(file, source_name)
            initial_size_and_mtime = live.get_size_and_mtime(file)
            yield from parser.split_stream(file, source_name)
            if live.get_size_and_mtime(file) != initial_size_and_mtime:
                raise live.build_input_changed_error(source_name)


def read_split(split: Splits, parser: MessageParser) -> Iterator[Delivery]:
    """Yield the messages that `parser` extracts from the mail files in `split`."""
    # Not os.fsdecode: a node's locale need not be the driver's.
    paths, sources = (
        [name.decode("utf-8", "surrogateescape") for name in split[column]] for column in ("path", "source")
    )
    files = zip(
        paths, sources, *(split[column].tolist() for column in ("start", "end", "first", "checksum")), strict=True
    )

    for is_remote_group, group in groupby(files, lambda file: is_remote_path(file[0])):
        if is_remote_group:
            remote_files = list(group)
            streams = Hdfs().open_streams([(path, size) for path, _, _, size, *_ in remote_files])
            for stream, (_, source, *_) in zip(streams, remote_files, strict=True):
                yield from parser.split_stream(stream, source)
        else:
            for path, source, start, end, first_message_number, checksum in group:
                yield from _read_local_file(path, source, start, end, first_message_number, checksum, parser)


def read_stored_tables(split: Splits) -> Iterator[Table]:
    """Yield each block of the stored dataset files that `split` lists, as a `Table`."""
    files = [
        (path.decode("utf-8", "surrogateescape"), size)
        for path, size in zip(split.path, split.end.tolist(), strict=True)
    ]
    for stream, (path, _) in zip(get_filesystem(files[0][0]).open_streams(files), files, strict=True):
        yield from read_frames(stream, path)
