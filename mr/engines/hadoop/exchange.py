"""Transfer of blocks between Hadoop tasks: compressed, in Streaming's raw bytes format, and shuffled only if needed.

Most of a job's output goes to the same shard of a later job. It is spilled to a side file of the output, and only a
pointer to that file is shuffled. The task that receives the pointer reads the file.
"""

import io
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from compression import zstd
from itertools import groupby
from operator import itemgetter
from typing import IO, cast

from bulksift.features.core.errors import JobError
from bulksift.features.core.length_prefix import FrameFormat, TruncatedFrameError
from bulksift.features.provider.framing import SEQUENCE_MAGIC, CorruptDataError, read_sequence_records
from bulksift.mr.io.hdfs import Hdfs
from bulksift.mr.jobs.protocol import Block, Pair, decode_shard_key, encode_shard_key

_FRAME_FORMAT = FrameFormat("big")  # the layout of Streaming's raw bytes and of a BytesWritable
_POINTER_SUFFIX = "@"  # appended to a dataset's name; the block's data is then a file's size and URI
_MIN_SPILL_BYTES = 2**18  # a smaller block is cheaper to shuffle than to write to a file
_WRITABLE_CLASS_NAME = b"\x22org.apache.hadoop.io.BytesWritable"
_SEQUENCE_HEADER = SEQUENCE_MAGIC + _WRITABLE_CLASS_NAME * 2 + bytes(6)
_SYNC_MARKER = b"bulksift records"
SPILL_DIRECTORY = "side/left"


def _compress_block(block: Block) -> bytes:
    """Encode `block` as its dataset name, a colon and its Zstandard-compressed data."""
    dataset_name, payload = block
    return dataset_name.encode() + b":" + zstd.compress(payload, level=1)


def _decompress_block(compressed_block: bytes) -> Block:
    """Return the dataset name and decompressed payload of `compressed_block`, an output of `_compress_block`."""
    colon_index = compressed_block.index(b":")
    return compressed_block[:colon_index].decode(), zstd.decompress(memoryview(compressed_block)[colon_index + 1 :])


def _read_fields(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the length-prefixed keys and values in `stream`. Raise `JobError` if it is truncated."""
    try:
        yield from _FRAME_FORMAT.read_payloads(stream)
    except TruncatedFrameError as error:
        raise JobError("a task's input ended in the middle of a block") from error


def _decode_matching_records(records: Iterable[tuple[bytes, bytes]], dataset_names: Collection[str]) -> Iterator[Pair]:
    """Yield a (shard, block) pair for each of `records` that is a block of, or a pointer to, one of `dataset_names`."""
    prefixes = tuple(f"{name}{suffix}".encode() for name in dataset_names for suffix in (":", f"{_POINTER_SUFFIX}:"))
    return ((decode_shard_key(key), _decompress_block(value)) for key, value in records if value.startswith(prefixes))


def read_raw_pairs(stream: IO[bytes], dataset_names: Collection[str]) -> Iterator[Pair]:
    """Yield the (shard, block) pairs of `dataset_names` from `stream`, a task's input in raw bytes format."""
    fields = _read_fields(stream)
    return _decode_matching_records(zip(fields, fields, strict=True), dataset_names)


def _encode_pair(shard: int, block: Block) -> tuple[bytes, bytes]:
    """Return the length-prefixed key for `shard` and the length-prefixed, compressed value for `block`."""
    return _FRAME_FORMAT.encode_frame(encode_shard_key(shard)), _FRAME_FORMAT.encode_frame(_compress_block(block))


def write_raw_pairs(stream: IO[bytes], pairs: Iterable[Pair]) -> None:
    """Write `pairs` to `stream` in Hadoop Streaming's raw bytes format."""
    for shard, block in pairs:
        key, value = _encode_pair(shard, block)
        stream.write(key + value)


def read_sequence_files(stream: IO[bytes], dataset_names: Collection[str], source_name: str) -> Iterator[Pair]:
    """Yield the (shard, block) pairs of `dataset_names` from `stream`, a job's concatenated SequenceFiles.

    `stream` must be buffered. Corrupt data raises a `JobError` that names `source_name`.
    """
    try:
        yield from _decode_matching_records(read_sequence_records(cast(io.BufferedReader, stream)), dataset_names)
    except CorruptDataError as error:
        raise JobError(f"{source_name}: truncated or corrupt ({error})") from error


def write_sequence_file(path: str, pairs: Iterable[Pair]) -> None:
    """Write `pairs` to `path` as a Hadoop SequenceFile with BytesWritable keys and values."""
    with open(path, "wb") as stream:
        stream.write(_SEQUENCE_HEADER + _SYNC_MARKER)
        for shard, block in pairs:
            key, value = _encode_pair(shard, block)
            stream.write(_FRAME_FORMAT.encode_header(len(key) + len(value)) + _FRAME_FORMAT.encode_frame(key) + value)


def spill_blocks(
    pairs: Iterable[Pair],
    shard: int,
    dataset_names: Collection[str],
    file_suffix: str,
    staging_directory: str,
    output_directory: str,
) -> Iterator[Pair]:
    """Yield `pairs`, but write the large blocks of `dataset_names` that are addressed to `shard` to spill files.

    Yield one pointer, with the file's size and URI, in place of each dataset's spilled blocks. The files are written to
    the local `staging_directory`, which becomes part of the job's `output_directory`. `file_suffix` must be unique to
    this call within the job.
    """
    spilled_bytes: Counter[str] = Counter()
    for target_shard, block in pairs:
        if (
            target_shard != shard
            or block[0] not in dataset_names
            or (len(block[1]) < _MIN_SPILL_BYTES and block[0] not in spilled_bytes)
        ):
            yield target_shard, block
            continue
        os.makedirs(f"{staging_directory}/{SPILL_DIRECTORY}", exist_ok=True)
        with open(f"{staging_directory}/{SPILL_DIRECTORY}/{block[0]}-{file_suffix}", "ab") as file:
            spilled_bytes[block[0]] += file.write(_FRAME_FORMAT.encode_frame(_compress_block(block)))

    for dataset_name, size in spilled_bytes.items():
        yield (
            shard,
            (
                dataset_name + _POINTER_SUFFIX,
                f"{size} {output_directory}/{SPILL_DIRECTORY}/{dataset_name}-{file_suffix}".encode(),
            ),
        )


def is_pointer(pair: Pair, dataset_names: Collection[str]) -> bool:
    """Return whether `pair` is a pointer to a spill file of one of `dataset_names`."""
    return pair[1][0].endswith(_POINTER_SUFFIX) and pair[1][0][:-1] in dataset_names


def resolve_pointers(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Yield the `pairs` that are not pointers, and then the pairs in the spill files that the pointers refer to.

    A single `hadoop fs` call reads all spill files.
    """
    shards = []
    files = []
    for shard, (dataset_name, payload) in pairs:
        if dataset_name.endswith(_POINTER_SUFFIX):
            size, _, path = payload.decode().partition(" ")
            shards.append(shard)
            files.append((path, int(size)))
        else:
            yield shard, (dataset_name, payload)

    for stream, shard in zip(Hdfs().open_streams(files), shards, strict=True):
        yield from ((shard, _decompress_block(value)) for value in _read_fields(stream))


def read_resolved_shards(stream: IO[bytes], dataset_names: Collection[str]) -> Iterator[Pair]:
    """Yield the blocks of `dataset_names` from a reducer's input `stream`, with each shard's pointers resolved.

    Starting `hadoop fs` takes longer than processing most shards, so the input is spooled to a temporary file until the
    pointers of all shards are known.
    """
    with tempfile.TemporaryFile(dir=".") as spool_file:
        shutil.copyfileobj(stream, spool_file)
        spool_file.seek(0)
        pointers = [pair for pair in read_raw_pairs(spool_file, dataset_names) if is_pointer(pair, dataset_names)]
        pointer_shards = {shard for shard, _ in pointers}
        resolved_groups = groupby(resolve_pointers(pointers), itemgetter(0))

        spool_file.seek(0)
        for shard, pairs in groupby(read_raw_pairs(spool_file, dataset_names), itemgetter(0)):
            yield from (pair for pair in pairs if not is_pointer(pair, dataset_names))
            if shard in pointer_shards:
                yield from next(resolved_groups)[1]
