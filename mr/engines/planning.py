"""Partitioning of the user's input paths into splits of about equal size."""

import hashlib
import io
import marshal
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from bulksift.features.core.batching import split_into_batches
from bulksift.features.core.errors import InputError, JobError
from bulksift.features.core.table import Array, build_string_column
from bulksift.features.mail import limits, mbox
from bulksift.features.mail.archives import is_compressed, is_zip
from bulksift.features.mail.deliveries import PACK_MAGIC, PACK_SUFFIX
from bulksift.features.mail.mailboxes import PREFIX_BYTES, is_ignored_path, is_splittable_mbox, parse_maildir_time
from bulksift.features.parser import MessageParser
from bulksift.mr.datasets import Dataset, Splits
from bulksift.mr.io import live
from bulksift.mr.io.interface import Entry
from bulksift.mr.io.manifest import RUN_FILE, is_bulksift_document
from bulksift.mr.io.paths import get_filesystem, is_remote_path
from bulksift.mr.io.publishing import MANAGED_DIRECTORY

_STORE_STATE = re.compile(r"(.*/)state/\d{8}\.json")
_FILE_OPEN_COST = 4096  # opening a file takes about as long as parsing this many bytes
_REPARTITION_BYTES = 32 * 2**20  # a larger unsplittable file is repartitioned
_MIN_SPLIT_BYTES = 2**20
_MAX_SPLIT_BYTES = 48 * 2**20
_TABLE_SPLIT_BYTES = 8 * 2**20  # compressed
_HARD_MAX_SPLIT_BYTES = 2 * 2**30
_ESTIMATED_MESSAGE_BYTES = 2000  # a low estimate, used if no messages were sampled
_SAMPLE_FILE_COUNT = 5
_SAMPLE_MESSAGE_COUNT = 200  # per file
_MIN_BYTES_FOR_SAMPLING = 2**30
_MIN_BLOCK_ROWS = 20  # sending a smaller block costs more than parsing its messages
_MESSAGES_PER_SHARD = 50_000
_ESTIMATED_RECORD_BYTES = 400
_COMPRESSION_RATIO = 8  # typical for mail
_PROBE_MESSAGE_COUNT = 3000


class _Span(NamedTuple):
    """A file, or a byte range of an mbox file, that one task reads."""

    path: str
    source: str
    cost: int  # bytes of mail
    message_count: int
    start: int = 0
    end: int = 0
    first_message_number: int = 0
    checksum: int = 0


@dataclass(frozen=True)
class Plan:
    """The input, partitioned into splits."""

    inputs: tuple[str, ...]
    splits: list[Splits]
    cost: int  # bytes of mail
    messages: int  # an estimate
    fingerprint: str  # changes when any input file changes

    @property
    def needs_repartition(self) -> bool:
        """Whether any split is a file that is too large for one task to parse."""
        return any(split.needs_repartition[0] for split in self.splits)


class StandardInput(str):
    """The input `-`, copied to an anonymous temporary file, so that even a killed process leaves no mail on disk."""

    def __new__(cls) -> StandardInput:
        return super().__new__(cls, "-")

    def __init__(self) -> None:
        """Copy standard input to the temporary file."""
        self._temporary_file = tempfile.TemporaryFile()  # noqa: SIM115
        shutil.copyfileobj(sys.stdin.buffer, self._temporary_file)
        self._temporary_file.flush()

        self.size = self._temporary_file.tell()
        self.path = f"/proc/{os.getpid()}/fd/{self._temporary_file.fileno()}"


def _find_managed_directories(entries: Sequence[Entry]) -> Iterator[str]:
    """Yield the directory, with a trailing slash, of each bulksift run or store that has a file in `entries`."""
    for path in (entry.path for entry in entries if entry.path.endswith(".json")):
        store_match = _STORE_STATE.fullmatch(path)
        if (store_match or path.endswith(f"/{RUN_FILE}")) and is_bulksift_document(path):
            yield store_match[1] if store_match else path.removesuffix(RUN_FILE)


def _list_mail_files(input_path: str) -> list[Entry]:
    """Return the entries of the files at or below `input_path`.

    Exclude Maildir `tmp` directories, bulksift's own directories, and paths for which `is_ignored_path` is true.
    """
    try:
        entries = get_filesystem(input_path).walk_files(input_path)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    if len(entries) == 1 and entries[0].path == input_path:
        return entries

    directories = [entry.path.rpartition("/")[0] for entry in entries]
    entry_by_directory = dict(zip(directories, entries, strict=True))
    managed_directories = tuple(_find_managed_directories(entries))

    excluded_directories = {
        f"{directory[:-4]}/tmp" for directory, entry in entry_by_directory.items() if parse_maildir_time(entry.path)
    }
    excluded_directories |= {
        directory for directory in entry_by_directory if f"{MANAGED_DIRECTORY}/" in f"{directory[len(input_path) :]}/"
    }
    excluded_directories |= {
        directory for directory in entry_by_directory if f"{directory}/".startswith(managed_directories)
    }
    return [
        entry
        for entry, directory in zip(entries, directories, strict=True)
        if directory not in excluded_directories and not is_ignored_path(entry.path[len(input_path.rstrip("/")) :])
    ]


def _find_mbox_ranges(mbox_file: io.FileIO, path: str, source_name: str) -> list[_Span]:
    """Return byte ranges that partition `mbox_file`, up to its current size, at message separators.

    Tasks open the file as `path` and report it as `source_name`. Return an empty list if a message is too long to find
    its end within twice `limits.MAX_MESSAGE_BYTES`.
    """
    live.wait_until_unlocked(mbox_file, source_name)
    ranges: list[_Span] = []
    start = 0
    first_message_number = 1
    window_bytes = _MIN_SPLIT_BYTES
    file_size = os.fstat(mbox_file.fileno()).st_size

    while start < file_size:
        window = os.pread(mbox_file.fileno(), min(window_bytes, file_size - start), start)
        if len(window) < min(window_bytes, file_size - start):
            raise live.build_input_changed_error(source_name)

        message_ends = list(mbox.find_separators(window, mbox.find_separator_search_start(window)))
        if start + len(window) == file_size:
            message_ends.append(len(window))
        else:
            message_ends = [end for end in message_ends if end < len(window) - mbox.LOOKAHEAD]

        if message_ends:
            length = message_ends[-1]
            checksum = live.compute_checksum(memoryview(window)[:length])
            ranges.append(
                _Span(
                    path, source_name, length, len(message_ends), start, start + length, first_message_number, checksum
                )
            )
            start += length
            first_message_number += len(message_ends)
            window_bytes = _MIN_SPLIT_BYTES
        else:
            window_bytes *= 2
            if window_bytes > 2 * limits.MAX_MESSAGE_BYTES:
                return []
    return ranges


def _estimate_compressed_span(path: str, source_name: str, file_size: int, parser: MessageParser) -> _Span:
    """Return a span for the compressed file at `path`, of `file_size` bytes, with the source `source_name`.

    The uncompressed size and the message count are extrapolated from the first `_PROBE_MESSAGE_COUNT` messages that
    `parser` reads. A fixed compression ratio would be inaccurate, because duplicate messages compress by a factor of
    1000.
    """
    with open(path, "rb", buffering=0) as stream:
        message_sizes = [
            len(delivery.raw) for delivery in islice(parser.split_stream(stream, source_name), _PROBE_MESSAGE_COUNT)
        ]
        scale = file_size / stream.tell() if len(message_sizes) == _PROBE_MESSAGE_COUNT else 1
    return _Span(path, source_name, int(sum(message_sizes) * scale), int(len(message_sizes) * scale), end=file_size)


def _build_spans(entry: Entry, path: str, parser: MessageParser) -> list[_Span]:
    """Return the spans of the file `entry` at `path`: byte ranges for a large local mbox, otherwise the whole file.

    `parser` determines the input format for the size estimates.
    """
    # The driver does not read mail on HDFS here, not even a file's prefix.
    if entry.size < live.SMALL_FILE_BYTES or is_remote_path(path):
        cost = entry.size * (_COMPRESSION_RATIO if path.endswith(("gz", "bz2", "xz", "zst", "zip", PACK_SUFFIX)) else 1)
        message_count = 1 + (
            cost // _ESTIMATED_RECORD_BYTES
            if parser.schema
            else cost // _ESTIMATED_MESSAGE_BYTES * (cost > PREFIX_BYTES)
        )
        return [_Span(path, entry.path, cost + _FILE_OPEN_COST, message_count, end=entry.size)]

    whole_file_span = _Span(path, entry.path, entry.size, entry.size // _ESTIMATED_MESSAGE_BYTES, end=entry.size)
    try:
        file = io.FileIO(path)
    except OSError:  # the task finds the file under its new name, or emits a row with the error
        return [whole_file_span]

    with file:
        prefix = file.read(PREFIX_BYTES)
        if parser.schema or is_compressed(prefix) or is_zip(prefix) or prefix.startswith(PACK_MAGIC):
            return [_estimate_compressed_span(path, entry.path, entry.size, parser)]
        ranges = _find_mbox_ranges(file, path, entry.path) if is_splittable_mbox(prefix, path) else []
    return ranges if sum(span.message_count for span in ranges) > 1 else [whole_file_span]


def _build_path_column(paths: Sequence[str]) -> Array:
    """Return `paths` as a string column in the file system encoding."""
    return build_string_column(os.fsencode("\0".join(paths)).split(b"\0"))


def _build_split(spans: Sequence[_Span], dataset_name: str = "", repartition_threshold: float = np.inf) -> Splits:
    """Return one split of `spans`, which contain the stored table `dataset_name`, or mail if the name is empty.

    A whole-file span whose `cost` exceeds `repartition_threshold` bytes gets `needs_repartition` set.
    """
    paths, sources, costs, _, starts, ends, first_message_numbers, checksums = zip(*spans, strict=True)
    return Splits(
        path=_build_path_column(paths),
        source=_build_path_column(sources),
        start=np.array(starts),
        end=np.array(ends),
        first=np.array(first_message_numbers),
        checksum=np.array(checksums, np.uint64),
        dataset_name=build_string_column([dataset_name.encode()] * len(spans)),
        needs_repartition=(np.array(costs) > repartition_threshold) & (np.array(first_message_numbers) == 0),
    )


def _group_spans_into_splits(spans: Sequence[_Span], target_bytes: int, dataset_name: str = "") -> Iterator[Splits]:
    """Group adjacent `spans` into splits of about `target_bytes`. `dataset_name` is empty for mail."""
    # If the target split size is large, a large file is a normal load for one task, and need not be shuffled.
    repartition_threshold = _REPARTITION_BYTES if target_bytes <= _MAX_SPLIT_BYTES else 2 * target_bytes

    for is_large, adjacent_spans in groupby(spans, lambda span: span.cost > repartition_threshold):
        batch_cost = 0 if is_large else target_bytes  # each large span is a split of its own
        for batch in split_into_batches(adjacent_spans, (lambda span: span.cost, batch_cost)):
            yield _build_split(batch, dataset_name, repartition_threshold)


def build_whole_file_split(paths_and_sizes: Sequence[tuple[str, int]], dataset_name: str = "") -> Splits:
    """Return one split with a whole-file span for each (path, size in bytes) tuple in `paths_and_sizes`.

    `dataset_name` is the stored table that the files contain, or empty for mail.
    """
    return _build_split([_Span(path, path, 0, 0, end=size) for path, size in paths_and_sizes], dataset_name)


def _sample_message_sizes(span: _Span, parser: MessageParser) -> list[int]:
    """Return the sizes in bytes of the first `_SAMPLE_MESSAGE_COUNT` messages that `parser` reads from `span`.

    Return an empty list on a read error, which the span's task reports later.
    """
    with (
        suppress(InputError, JobError, OSError),
        closing(get_filesystem(span.path).open_streams([(span.path, span.end)])) as streams,
    ):
        return [
            len(delivery.raw)
            for delivery in islice(parser.split_stream(next(streams), span.source), _SAMPLE_MESSAGE_COUNT)
        ]
    return []


def _correct_message_counts(spans: list[_Span], parser: MessageParser) -> list[_Span]:
    """Return `spans` with each estimated `message_count` recomputed from message sizes that `parser` samples.

    Skip the sampling if those spans total less than `_MIN_BYTES_FOR_SAMPLING`. The mean message size differs by a
    factor of 20 between a mail provider and a mailing list, so no fixed estimate is accurate for both.
    """
    estimated_indices = [
        index
        for index, span in enumerate(spans)
        if span.message_count > 1
        and not span.first_message_number
        and (is_remote_path(span.path) or span.end < live.SMALL_FILE_BYTES)
    ]
    if sum(spans[index].cost for index in estimated_indices) < _MIN_BYTES_FOR_SAMPLING:
        return spans

    stride = -(-len(estimated_indices) // _SAMPLE_FILE_COUNT)
    message_sizes = [
        size for index in estimated_indices[::stride] for size in _sample_message_sizes(spans[index], parser)
    ]
    if not message_sizes:
        return spans

    for index in estimated_indices:
        spans[index] = spans[index]._replace(
            message_count=max(spans[index].cost * len(message_sizes) // max(sum(message_sizes), 1), 1)
        )
    return spans


def make_plan(input_paths: Sequence[str], parser: MessageParser, target_split_count: int) -> Plan:
    """Return a plan that partitions `input_paths` into about `target_split_count` splits of bounded size.

    `parser` determines the input format. Raise `InputError` if `input_paths` contain no mail files.
    """
    spans: list[_Span] = []
    fingerprint = hashlib.sha256()
    working_directory = os.getcwd()

    for input_path in input_paths:
        if isinstance(input_path, StandardInput):
            fingerprint.update(os.urandom(16))  # standard input never matches the input of an earlier run
            spans += _build_spans(Entry("-", input_path.size, 0), input_path.path, parser)
            continue

        entries = _list_mail_files(input_path)
        fingerprint.update(marshal.dumps((working_directory, list(map(tuple, entries))), 2))
        prefix = "" if os.path.isabs(input_path) or is_remote_path(input_path) else f"{working_directory}/"
        for entry in entries:
            spans += _build_spans(entry, prefix + entry.path, parser)

    if not spans:
        raise InputError(f"no mail in {', '.join(input_paths)}")
    return _build_plan(
        tuple(map(str, input_paths)),
        _correct_message_counts(spans, parser),
        target_split_count,
        fingerprint.hexdigest(),
    )


def _build_plan(
    input_names: tuple[str, ...], spans: Sequence[_Span], target_split_count: int, fingerprint: str
) -> Plan:
    """Return a plan for `input_names` with `fingerprint`, grouping `spans` into about `target_split_count` splits."""
    cost = sum(span.cost for span in spans)
    message_count = sum(span.message_count for span in spans)

    # Each mapper sends each shard a block, so with many shards it needs many messages.
    max_split_bytes = min(max(_MAX_SPLIT_BYTES, _MIN_BLOCK_ROWS * cost // _MESSAGES_PER_SHARD), _HARD_MAX_SPLIT_BYTES)
    target_bytes = min(max(cost // target_split_count, _MIN_SPLIT_BYTES), max_split_bytes)
    return Plan(input_names, list(_group_spans_into_splits(spans, target_bytes)), cost, message_count, fingerprint)


def plan_packs(input_name: str, packs: Sequence[tuple[str, int, int, int]], target_split_count: int) -> Plan:
    """Return a plan for `input_name` with about `target_split_count` splits of `packs`, without opening the files.

    Each of `packs` is a (path, file size, uncompressed mail size, message count) tuple from the store's state.
    """
    spans = [
        _Span(path, path, min(cost, _REPARTITION_BYTES), message_count, end=size)
        for path, size, cost, message_count in packs
    ]
    return _build_plan((input_name,), spans, target_split_count, hashlib.sha256(ascii(packs).encode()).hexdigest())


def plan_part_files(input_name: str, entries_and_sources: Sequence[tuple[Entry, str]], target_split_count: int) -> Plan:
    """Return a plan for `input_name` with about `target_split_count` splits of a stored table's part files.

    `entries_and_sources` pairs each file's entry with the string that its task receives as `source`.
    """
    spans = [
        _Span(entry.path, source_name, _COMPRESSION_RATIO * entry.size, 0, end=entry.size)
        for entry, source_name in entries_and_sources
        if entry.size
    ]
    return _build_plan(
        (input_name,), spans, target_split_count, hashlib.sha256(ascii(entries_and_sources).encode()).hexdigest()
    )


def add_table_splits(plan: Plan, dataset: Dataset[Any], file_entries: Sequence[Entry]) -> Plan:
    """Return `plan` with additional splits for `file_entries`, the part files of the stored table `dataset`."""
    spans = [_Span(entry.path, entry.path, entry.size, 0, end=entry.size) for entry in file_entries if entry.size]
    table_splits = list(_group_spans_into_splits(spans, _TABLE_SPLIT_BYTES, dataset.name))
    fingerprint = hashlib.sha256(ascii((plan.fingerprint, file_entries)).encode()).hexdigest()
    return replace(plan, splits=plan.splits + table_splits, fingerprint=fingerprint)


Planner = Callable[[int], Plan]  # takes the target split count
