"""Splits a length-delimited file or a Hadoop SequenceFile (version 6) into records."""

import bz2
import io
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from itertools import repeat
from operator import itemgetter
from typing import IO, Any, NamedTuple

from bulksift.features.mail import limits

SEQUENCE_MAGIC = b"SEQ\x06"
_MAGIC_AS_LENGTH = int.from_bytes(SEQUENCE_MAGIC, "big")  # over _MAX_BLOCK_BYTES, so never a valid record length
_SYNC_ESCAPE = -1  # replaces a record length before a sync marker
_SYNC_BYTES = 16
_MAX_COMPRESSION_RATIO = 256  # neither LZ4 nor Snappy exceeds this ratio
_MAX_BLOCK_BYTES = 2 * limits.MAX_MESSAGE_BYTES


class CorruptDataError(EOFError):
    """The framing is truncated or invalid."""


def _read_exact_bytes(stream: IO[bytes], byte_count: int) -> bytes:
    """Read and return exactly `byte_count` bytes from `stream`.

    Raise `CorruptDataError` if `byte_count` is not between 0 and `_MAX_BLOCK_BYTES`, or if `stream` reaches EOF first.
    """
    if not 0 <= byte_count <= _MAX_BLOCK_BYTES:
        raise CorruptDataError(f"a length of {byte_count:,} bytes")

    data = stream.read(byte_count)
    if len(data) < byte_count:
        raise CorruptDataError("it ends inside a record")
    return data


def _read_int32(stream: IO[bytes]) -> int:
    """Read a signed big-endian 32-bit integer from `stream`."""
    return int.from_bytes(_read_exact_bytes(stream, 4), "big", signed=True)


def _read_hadoop_varint(stream: IO[bytes]) -> int:
    """Read Hadoop's variable-length integer from `stream`. Raise `CorruptDataError` if it is negative."""
    first_byte = _read_exact_bytes(stream, 1)[0]
    if first_byte < 0x80:
        return first_byte
    if not 0x88 <= first_byte <= 0x8F:
        raise CorruptDataError("a negative length")
    return int.from_bytes(_read_exact_bytes(stream, 0x90 - first_byte), "big")


def _read_length_prefixed_bytes(stream: IO[bytes]) -> bytes:
    """Read a byte string prefixed with a Hadoop varint length from `stream`."""
    return _read_exact_bytes(stream, _read_hadoop_varint(stream))


def _build_bounded_decompressor(create_decompressor: Callable[[], Any]) -> Callable[[bytes], bytes]:
    """Return a function that decompresses a block of at most `_MAX_BLOCK_BYTES` with `create_decompressor()`."""

    def decompress_block(compressed_block: bytes) -> bytes:
        """Return the decompressed `compressed_block`.

        Raise `CorruptDataError` if the block is truncated or the output exceeds `_MAX_BLOCK_BYTES`.
        """
        decompressor = create_decompressor()
        output: bytes = decompressor.decompress(compressed_block, _MAX_BLOCK_BYTES)
        if not decompressor.eof:
            raise CorruptDataError(f"a block is truncated or unpacks to over {_MAX_BLOCK_BYTES >> 20} MiB")
        return output

    return decompress_block


def _decompress_chunks(compressed_block: bytes, decompress_chunk: Callable[[bytes, int], Any]) -> bytes:
    """Return the decompressed `compressed_block`, which has Hadoop's framing for Snappy and LZ4.

    The block is a sequence of groups. Each group is its uncompressed size, followed by length-prefixed compressed
    chunks. `decompress_chunk` receives a chunk and the number of uncompressed bytes that remain in its group.
    """
    stream = io.BytesIO(compressed_block)
    output = bytearray()

    while stream.tell() < len(compressed_block):
        end_offset = len(output) + _read_int32(stream)
        if end_offset > _MAX_BLOCK_BYTES:
            raise CorruptDataError(f"a block unpacks to over {_MAX_BLOCK_BYTES >> 20} MiB")
        while len(output) < end_offset:
            output += decompress_chunk(_read_exact_bytes(stream, _read_int32(stream)), end_offset - len(output))

    return bytes(output)


def _build_chunked_decompressor(codec_name: str) -> Callable[[bytes], bytes]:
    """Return a function that decompresses a Hadoop block with `codec_name`, which is `lz4` or `snappy`."""

    def decompress_chunk(chunk: bytes, remaining_bytes: int) -> memoryview:
        """Decompress the raw `chunk` into at most `remaining_bytes` bytes."""
        import cramjam

        output = bytearray(min(remaining_bytes, _MAX_COMPRESSION_RATIO * len(chunk)))
        try:
            if codec_name == "lz4":
                return memoryview(output)[: cramjam.lz4.decompress_block_into(chunk, output, len(output))]
            return memoryview(output)[: cramjam.snappy.decompress_raw_into(chunk, output)]
        except cramjam.DecompressionError as error:
            raise CorruptDataError(str(error)) from error

    return lambda compressed_block: _decompress_chunks(compressed_block, decompress_chunk)


def _decompress_zstandard(compressed_block: bytes) -> bytes:
    """Decompress the Zstandard `compressed_block`.

    Raise `CorruptDataError` if the output exceeds `_MAX_BLOCK_BYTES`.
    """
    with zstd.open(io.BytesIO(compressed_block)) as frames:
        output = frames.read(_MAX_BLOCK_BYTES + 1)
        if len(output) > _MAX_BLOCK_BYTES:
            raise CorruptDataError(f"a block unpacks to over {_MAX_BLOCK_BYTES >> 20} MiB")
    return output


_decompress_zlib = _build_bounded_decompressor(lambda: zlib.decompressobj(32 + zlib.MAX_WBITS))
_CODECS = {
    "DefaultCodec": _decompress_zlib,
    "DeflateCodec": _decompress_zlib,
    "GzipCodec": _decompress_zlib,
    "BZip2Codec": _build_bounded_decompressor(bz2.BZ2Decompressor),
    "SnappyCodec": _build_chunked_decompressor("snappy"),
    "Lz4Codec": _build_chunked_decompressor("lz4"),
    "ZStandardCodec": _decompress_zstandard,
}


def _extract_payload(writable_bytes: bytes) -> bytes:
    """Return `writable_bytes` without its 4-byte length prefix. Raise `CorruptDataError` if the length is wrong.

    `writable_bytes` is a serialized BytesWritable, or a protobuf writable with the same layout.
    """
    if int.from_bytes(writable_bytes[:4], "big") != len(writable_bytes) - 4:
        raise CorruptDataError("a value is not a BytesWritable")
    return writable_bytes[4:]


def _read_class_name(stream: IO[bytes]) -> str:
    """Read a Java class name from `stream`, and return it without its package."""
    return _read_length_prefixed_bytes(stream).decode("ascii", "replace").rpartition(".")[2]


class _SequenceHeader(NamedTuple):
    has_null_values: bool
    is_block_compressed: bool
    decompress: Callable[[bytes], bytes]
    sync_marker: bytes


def _read_header(stream: IO[bytes]) -> _SequenceHeader:
    """Read the header of a SequenceFile from `stream`, which is positioned after `SEQUENCE_MAGIC`."""
    _read_class_name(stream)  # of the keys
    has_null_values = _read_class_name(stream) == "NullWritable"
    is_compressed, is_block_compressed = _read_exact_bytes(stream, 2)

    decompress: Callable[[bytes], bytes] = bytes
    if is_compressed:
        codec = _read_class_name(stream)
        if codec not in _CODECS:
            raise CorruptDataError(f"its codec {codec[:60]} is not one of {', '.join(_CODECS)}")
        decompress = _CODECS[codec]

    for _ in range(2 * _read_int32(stream)):  # metadata
        _read_length_prefixed_bytes(stream)
    return _SequenceHeader(
        has_null_values, bool(is_block_compressed), decompress, _read_exact_bytes(stream, _SYNC_BYTES)
    )


def _read_block_payloads(
    stream: IO[bytes], header: _SequenceHeader, record_count: int, should_decompress: bool
) -> Iterator[bytes]:
    """Read the keys or the values of a compressed block from `stream`. Return an iterator over their payloads.

    The block has `record_count` records and uses the codec in `header`. If `should_decompress` is False, skip the
    compressed bytes and return an infinite iterator of empty byte strings.
    """
    compressed_lengths = _read_length_prefixed_bytes(stream)
    compressed_writables = _read_length_prefixed_bytes(stream)
    if not should_decompress:
        return repeat(b"")

    lengths = io.BytesIO(header.decompress(compressed_lengths))
    writables = io.BytesIO(header.decompress(compressed_writables))
    return (_extract_payload(_read_exact_bytes(writables, _read_hadoop_varint(lengths))) for _ in range(record_count))


def _read_records(
    stream: io.BufferedReader, header: _SequenceHeader, *, read_keys: bool, read_values: bool, is_concatenated: bool
) -> Iterator[tuple[bytes, bytes]]:
    """Yield the (key, value) payloads of each record in `stream`, which is positioned after the file's `header`.

    If `is_concatenated` is True, further SequenceFiles may follow in `stream`. If `read_keys` or `read_values` is
    False, the keys or values are yielded as empty bytes and may be of any Writable class.
    """
    while stream.peek(1):
        length = _read_int32(stream)
        if length == _SYNC_ESCAPE:
            if _read_exact_bytes(stream, _SYNC_BYTES) != header.sync_marker:
                raise CorruptDataError("a wrong sync marker")
            if header.is_block_compressed and stream.peek(1):
                record_count = _read_hadoop_varint(stream)
                keys = _read_block_payloads(stream, header, record_count, read_keys)
                values = _read_block_payloads(stream, header, record_count, read_values)
                yield from zip(keys, values, strict=False)

        elif is_concatenated and length == _MAGIC_AS_LENGTH:
            header = _read_header(stream)

        else:
            key_length = _read_int32(stream)
            record = _read_exact_bytes(stream, length)
            key = _extract_payload(record[:key_length]) if read_keys else b""
            value = _extract_payload(header.decompress(record[key_length:])) if read_values else b""
            yield key, value


def _read_sequence_file(stream: io.BufferedReader) -> Iterator[bytes]:
    """Return an iterator over the values of the SequenceFile `stream`, or its keys if the values are NullWritables."""
    _read_exact_bytes(stream, len(SEQUENCE_MAGIC))
    header = _read_header(stream)

    is_payload_in_key = header.has_null_values
    records = _read_records(
        stream, header, read_keys=is_payload_in_key, read_values=not is_payload_in_key, is_concatenated=False
    )
    return map(itemgetter(0 if is_payload_in_key else 1), records)


def read_sequence_records(stream: io.BufferedReader) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keys and values of zero or more concatenated SequenceFiles of BytesWritables in `stream`."""
    magic = stream.read(len(SEQUENCE_MAGIC))
    if not magic:
        return
    if magic != SEQUENCE_MAGIC:
        raise CorruptDataError("it does not start with a SequenceFile header")

    yield from _read_records(stream, _read_header(stream), read_keys=True, read_values=True, is_concatenated=True)


def _read_delimited_records(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the records of `stream`, each prefixed with a varint length as by protobuf's `writeDelimitedTo`."""
    while byte := stream.read(1):
        length = byte[0] & 0x7F
        shift = 7
        while byte[0] & 0x80 and shift < 64:
            byte = _read_exact_bytes(stream, 1)
            length |= (byte[0] & 0x7F) << shift
            shift += 7
        yield _read_exact_bytes(stream, length)


def split_records(file_prefix: bytes, stream: io.RawIOBase) -> Iterator[bytes]:
    """Return an iterator over the serialized records in `stream`, which is positioned at the start of the file.

    `file_prefix`, the first bytes of the file, selects the format: SequenceFile or length-delimited.
    """
    read_records = _read_sequence_file if file_prefix.startswith(SEQUENCE_MAGIC) else _read_delimited_records
    return read_records(io.BufferedReader(stream, 2**16))
