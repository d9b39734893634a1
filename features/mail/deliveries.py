"""A message as stored in a mailbox, and *packs*: compressed files of such messages."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from bulksift.features.core.batching import split_into_batches
from bulksift.features.core.codec import encode_frame, read_frames
from bulksift.features.core.errors import InputError
from bulksift.features.core.hashing import encode_utf8
from bulksift.features.core.rows import I64, Bytes, Rows
from bulksift.features.core.table import build_string_column

PACK_MAGIC, PACK_FORMAT, PACK_SUFFIX = b"\x89bulksift mail\n", 1, ".pack"
INDEX_SUFFIX = ".ids"  # of the file that lists the message ids of a store's pack
NOT_READ_SUFFIX = " (not read)"  # ends the `problem` of a delivery whose `raw` is incomplete
FILE_DELETED_PROBLEM = "deleted or moved away before it was read"
_BLOCK_BYTES = 4 * 2**20


class Delivery(NamedTuple):
    source: str
    raw: bytes
    stored: int = 0  # the mailbox's timestamp in Unix seconds; 0 if there is none
    problem: str = ""


class Mail(Rows):
    """The fields of `Delivery` as columns."""

    source: Bytes
    raw: Bytes
    stored: I64
    problem: Bytes


def build_mail_table(deliveries: Sequence[Delivery]) -> Mail:
    """Convert the non-empty `deliveries` to a `Mail` table."""
    sources, raw_messages, stored_times, problems = zip(*deliveries, strict=True)
    return Mail(
        source=build_string_column(list(map(encode_utf8, sources))),
        raw=build_string_column(raw_messages),
        stored=np.array(stored_times, np.int64),
        problem=build_string_column(list(map(encode_utf8, problems))),
    )


def iterate_deliveries(mail_table: Mail) -> Iterator[Delivery]:
    """Return an iterator with one `Delivery` per row of `mail_table`."""
    sources, problems = (
        [text.decode("utf-8", "surrogateescape") for text in column]
        for column in (mail_table.source, mail_table.problem)
    )
    return map(Delivery, sources, mail_table.raw, mail_table.stored.tolist(), problems, strict=True)


def batch_deliveries(deliveries: Iterable[Delivery], batch_bytes: int) -> Iterator[list[Delivery]]:
    """Split `deliveries` into lists of about `batch_bytes` bytes."""
    return split_into_batches(deliveries, (lambda delivery: len(delivery.raw) + len(delivery.source), batch_bytes))


def encode_pack(deliveries: Iterable[Delivery]) -> bytes:
    """Return the content of a pack file that contains `deliveries`."""
    frames = (encode_frame(build_mail_table(batch)) for batch in batch_deliveries(deliveries, _BLOCK_BYTES))
    return b"".join([PACK_MAGIC, bytes([PACK_FORMAT]), *frames])


def read_pack(stream: IO[bytes], source_name: str) -> Iterator[Delivery]:
    """Yield the deliveries of the pack file in `stream`.

    Raise `InputError`, naming `source_name`, if the file is corrupt or has a newer format version.
    """
    file_header = stream.read(len(PACK_MAGIC) + 1)
    if file_header[:-1] != PACK_MAGIC:
        raise InputError(f"{source_name}: truncated or corrupt (it does not start as a pack does)")

    version = file_header[-1]
    if version > PACK_FORMAT:
        raise InputError(f"{source_name}: written by a later bulksift (pack format {version})")

    for table in read_frames(stream, source_name):
        yield from iterate_deliveries(Mail.from_tables(table))
