"""Serialize tables as the protobuf blocks of records.proto, and read and write files of such blocks."""

from collections.abc import Collection, Iterator
from compression import zstd
from typing import IO, Any

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.length_prefix import FrameFormat, TruncatedFrameError
from bulksift.features.core.records_pb2 import Block, Column, Features
from bulksift.features.core.stored_names import COLUMN_NAMES, STORED_NAMES
from bulksift.features.core.table import Array, Ragged, Table, build_string_column, compute_offsets

_FEATURES_TAG = b"F"
_BLOCK_TAG = b"B"
_FRAME_FORMAT = FrameFormat("little")
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
_FRAME_BYTES = 4 * 2**20


def _encode_column(column_message: Column, column: Any) -> None:
    """Write `column`, an array or a `Ragged`, into the protobuf `column_message`."""
    column_message.SetInParent()
    if isinstance(column, Ragged):
        column_message.lengths = column.lengths.astype("<u4").tobytes()
        column = column.values

    if column.dtype == object:
        column_message.strings.extend(column.tolist())
        return

    column_message.dtype = column.dtype.str
    column_message.values = column.tobytes()
    if column.ndim == 2:
        column_message.width = column.shape[1]


def _decode_column(column_message: Column) -> Any:
    """Convert the protobuf `column_message` to an array or a `Ragged`."""
    if not column_message.dtype:
        return build_string_column(column_message.strings[:])

    values = np.frombuffer(column_message.values, column_message.dtype)
    if column_message.HasField("lengths"):
        return Ragged(values, compute_offsets(np.frombuffer(column_message.lengths, "<u4")))
    return values.reshape(-1, column_message.width) if column_message.HasField("width") else values


def encode_table(table: Table) -> bytes:
    """Serialize `table` as a one-byte tag for the protobuf message type, followed by the message."""
    block = Block()
    for name, column in table.items():
        _encode_column(block.columns[STORED_NAMES.get(name, name)], column)
    return _BLOCK_TAG + block.SerializeToString(deterministic=True)


class StoredBlock(dict[str, Any]):
    """A block serialized by `encode_table`. Each column is decoded on first access."""

    def __init__(self, encoded_block: bytes) -> None:
        """Parse the protobuf message in `encoded_block`, without decoding its columns."""
        body: Any = memoryview(encoded_block)[1:]
        if encoded_block[:1] == _FEATURES_TAG:
            columns = [(field.name, column) for field, column in Features.FromString(body).ListFields()]
        else:
            columns = sorted(Block.FromString(body).columns.items())

        self.encoded_columns = {COLUMN_NAMES.get(stored_name, stored_name): column for stored_name, column in columns}

    def __missing__(self, column_name: str) -> Any:
        """Override of `dict.__missing__`: decode, cache and return the column `column_name`."""
        column = self[column_name] = _decode_column(self.encoded_columns[column_name])
        return column

    def take(self, row_indices: Array) -> Table:
        """Return the rows at `row_indices`. Strings in other rows are not decoded, which saves most of the time."""
        index_list = row_indices.tolist()
        return Table(
            {
                name: self[name][row_indices]
                if column.dtype
                else build_string_column(list(map(column.strings.__getitem__, index_list)))
                for name, column in self.encoded_columns.items()
            }
        )


def decode_table(encoded_block: bytes, columns: Collection[str] | None = None) -> Table:
    """Deserialize `encoded_block`, a result of `encode_table`. If `columns` is not None, decode only those columns."""
    encoded_columns = StoredBlock(encoded_block).encoded_columns
    return Table(
        {name: _decode_column(column) for name, column in encoded_columns.items() if columns is None or name in columns}
    )


def encode_frame(table: Table) -> bytes:
    """Return `table` as one file frame: a length prefix, then the zstd-compressed block with a checksum."""
    compressed = zstd.compress(encode_table(table), options=_ZSTD_OPTIONS)
    return _FRAME_FORMAT.encode_frame(compressed)


def encode_frames(table: Table) -> bytes:
    """Return `table` as concatenated frames, each of about `_FRAME_BYTES` before compression."""
    return b"".join(map(encode_frame, table.split_by_byte_size(_FRAME_BYTES)))


def read_encoded_blocks(stream: IO[bytes], source_name: str) -> Iterator[bytes]:
    """Yield the decompressed, still serialized blocks of `stream`.

    Raises `InputError` with `source_name` in its message if the data is truncated or corrupt.
    """
    try:
        yield from map(zstd.decompress, _FRAME_FORMAT.read_payloads(stream))
    except (TruncatedFrameError, zstd.ZstdError) as error:
        raise InputError(f"{source_name}: truncated or corrupt ({error})") from error


def read_frames(stream: IO[bytes], source_name: str, columns: Collection[str] | None = None) -> Iterator[Table]:
    """Yield one table for each frame of `stream`, restricted to `columns` unless that is None.

    `source_name` identifies the stream in error messages.
    """
    return (decode_table(block, columns) for block in read_encoded_blocks(stream, source_name))
