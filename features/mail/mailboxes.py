"""Splits a file of any supported format into messages. The format is detected from the content."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO

from stringzilla import contains

from bulksift.features.core.errors import InputError
from bulksift.features.mail import archives, limits, mbox
from bulksift.features.mail.deliveries import NOT_READ_SUFFIX, PACK_MAGIC, Delivery, read_pack
from bulksift.features.mail.mime import is_mail, starts_with_header
from bulksift.features.mail.placeholder import is_mbox_placeholder
from bulksift.features.mail.unsupported import describe_unsupported_format
from bulksift.features.provider.framing import SEQUENCE_MAGIC, split_records

PREFIX_BYTES = 2**16
_CHUNK_BYTES = 2**22

_MAILDIR_FILE = re.compile(r"/(?:cur|new)/(\d{9,10})\.[^/]*$")
# Files that are still being written, and names that are never used for a mailbox.
_IGNORED_PATH = re.compile(
    r"/(?:_SUCCESS|\.DS_Store|Thumbs\.db|\._[^/]*|\.[^/]*\.crc|[^/]*\._COPYING_|dovecot-uidlist|dovecot\.index[^/]*"
    r"|tmp/\d{9,10}\.[MPQRV\d][^/]*(?<!\.eml))$"
)
_METADATA_FILE_NAME = re.compile(
    r".*\.msf|.*\.lock|maildirfolder|maildirsize|\.?subscriptions|\.mh_sequences|\.uidvalidity|\.mbsyncstate"
    r"|dovecot[.-].*|courierimap.*|Info\.plist|table_of_contents"
    r"|cyrus\.(?:index|(?:archive)?cache|header|squat|expunge|annotations|seen|dav|indexed\.db)(?:\.NEW)?"
)
# Apple Mail's file: the message's length, the message, and a property list.
_EMLX = re.compile(rb"(\d{1,10}) *\r?\n(?=[!-9;-~]{1,200}:)")
_EMLX_TIME = re.compile(rb"<key>date-received</key>\s*<\w+>(\d{9,10})\b")


def is_ignored_path(file_path: str) -> bool:
    """Return whether `file_path` matches `_IGNORED_PATH`, so that the file is skipped without being opened.

    `file_path` is a path in a directory or an archive, and starts with `/`.
    """
    return _IGNORED_PATH.search(file_path) is not None


def _is_metadata_file(source_name: str) -> bool:
    """Return whether the base name of `source_name` is that of a mail store or file system metadata file.

    A mailbox may have such a name too, so a match is not conclusive.
    """
    return (
        _METADATA_FILE_NAME.fullmatch(source_name[max(source_name.rfind("/"), source_name.rfind("#")) + 1 :])
        is not None
    )


def parse_maildir_time(source_name: str) -> int:
    """Return the timestamp in the Maildir file name `source_name`, or 0 for any other name."""
    match = _MAILDIR_FILE.search("/" + source_name)
    return int(match[1]) if match else 0


def is_mbox(file_prefix: bytes, source_name: str) -> bool:
    """Return whether the file `source_name`, which starts with `file_prefix`, is an mbox."""
    return mbox.has_from_line(file_prefix) and not archives.is_tar(file_prefix) and not parse_maildir_time(source_name)


def is_splittable_mbox(file_prefix: bytes, source_name: str) -> bool:
    """Return whether the file `source_name`, starting with `file_prefix`, is an mbox splittable into byte ranges.

    An mbox with CR line endings or with `Content-Length` fields must be read sequentially.
    """
    return (
        is_mbox(file_prefix, source_name)
        and not _has_cr_line_endings(file_prefix)
        and mbox.get_declared_length(file_prefix) is None
    )


def _has_cr_line_endings(content: bytes) -> bool:
    """Return whether the first `PREFIX_BYTES` of `content` contain a CR but no LF."""
    return content.find(b"\n", 0, PREFIX_BYTES) < 0 <= content.find(b"\r", 0, PREFIX_BYTES)


def _normalize_entry(source_name: str, entry: bytes, is_quoted: bool) -> Delivery:
    """Return the mailbox `entry` from `source_name` as a `Delivery`, with LF line endings and no `From ` line.

    This gives a message the same digest in every mailbox format. `>From` quoting is removed if `is_quoted` is set.
    """
    if len(entry) > limits.MAX_MESSAGE_BYTES:
        cause = describe_unsupported_format(entry) or f"larger than {limits.MAX_MESSAGE_BYTES >> 20} MiB"
        return Delivery(source_name, entry[:PREFIX_BYTES], problem=cause + NOT_READ_SUFFIX)

    raw_message = entry
    if b"\r" in raw_message:
        raw_message = (
            raw_message.replace(b"\r", b"\n")
            if _has_cr_line_endings(raw_message)
            else raw_message.replace(b"\r\n", b"\n")
        )
    raw_message = raw_message.removeprefix(mbox.BOM).lstrip()

    if raw_message.startswith(b"From ") and not raw_message.startswith(b"From :"):
        from_line, _, raw_message = raw_message.partition(b"\n")
        problem = "deleted in Thunderbird" if mbox.is_deleted_in_thunderbird(raw_message) else ""
        return Delivery(
            source_name,
            (mbox.unquote_from_lines(raw_message) if is_quoted else raw_message).rstrip(b"\n"),
            mbox.parse_from_line_time(from_line),
            problem,
        )

    if (
        raw_message and not starts_with_header(raw_message) and not raw_message.startswith(b">From ")
    ):  # not mail, so stored unchanged
        return Delivery(source_name, entry, parse_maildir_time(source_name))
    return Delivery(source_name, raw_message.rstrip(b"\n"), parse_maildir_time(source_name))


def build_delivery(source_name: str, raw_message: bytes) -> Delivery:
    """Return the `Delivery` for `raw_message`, a single message read from `source_name`."""
    return _normalize_entry(source_name, raw_message, is_quoted=False)


def _read_entries(
    entries: Iterable[tuple[bytes, bool]], source_name: str, first_entry_number: int
) -> Iterator[Delivery]:
    """Yield a `Delivery` for each of the `entries` of the mbox `source_name`, numbered from `first_entry_number`.

    `entries` contains `(entry, is_quoted)` pairs. Entry 1 is skipped if it is the mbox's metadata pseudo-message.
    """
    for entry_number, (entry, is_quoted) in enumerate(entries, first_entry_number):
        delivery = _normalize_entry(f"{source_name}#{entry_number}", entry, is_quoted)
        if entry_number > 1 or not is_mbox_placeholder(delivery.raw):
            yield delivery


def read_mbox_range(range_bytes: bytes, source_name: str, first_entry_number: int) -> Iterator[Delivery]:
    """Yield a `Delivery` for each entry in `range_bytes`, numbered from `first_entry_number`.

    `range_bytes` is a byte range of the mbox `source_name` that starts and ends at entry boundaries.
    """
    return _read_entries(
        mbox.split_mbox(range_bytes, io.BytesIO(), source_name, use_content_length=False),
        source_name,
        first_entry_number,
    )


def _join_up_to_size_limit(chunks: Iterator[bytes]) -> bytes:
    """Concatenate `chunks`, stopping once their total size exceeds `limits.MAX_MESSAGE_BYTES`."""
    buffered_chunks = []
    buffered_bytes = 0
    for chunk in chunks:
        buffered_chunks.append(chunk)
        buffered_bytes += len(chunk)
        if buffered_bytes > limits.MAX_MESSAGE_BYTES:
            break
    return b"".join(buffered_chunks)


def _iterate_chunks(file_prefix: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    """Return an iterator over `file_prefix` followed by the remaining chunks of `stream`."""
    return chain([file_prefix], iter(partial(stream.read, _CHUNK_BYTES), b""))


def _read_mbox(file_prefix: bytes, stream: IO[bytes], source_name: str) -> Iterator[Delivery]:
    """Yield the messages of the mbox `source_name`, which consists of `file_prefix` followed by `stream`.

    Also accepts a file that starts like a single message but may be an mbox without its first `From ` line.
    """
    entries = mbox.split_mbox(
        file_prefix, stream, source_name, use_content_length=mbox.get_declared_length(file_prefix) is not None
    )
    first_entry, is_quoted = next(entries)
    second_item = next(entries, None)

    if not mbox.has_from_line(file_prefix):
        if second_item is None or mbox.is_message_continuation(first_entry, second_item[0]):
            parts = chain([first_entry, second_item[0] if second_item else b""], (entry for entry, _ in entries))
            yield build_delivery(source_name, _join_up_to_size_limit(parts))
            return
        first_entry = b"From \n" + first_entry.removeprefix(mbox.BOM).lstrip()
    elif second_item is None and ".mbox" not in source_name[-10:].lower():  # one message, saved with its envelope line
        delivery = _normalize_entry(source_name, first_entry, is_quoted and not source_name.lower().endswith(".eml"))
        if not is_mbox_placeholder(delivery.raw):
            yield delivery
        return

    yield from _read_entries(
        chain([(first_entry, is_quoted)], [second_item] if second_item else [], entries), source_name, 1
    )


def _read_emlx(file_content: bytes, message_offset: int, message_length: int, source_name: str) -> Delivery:
    """Return the message of `message_length` bytes at `message_offset` in the Apple Mail `file_content`.

    `source_name` is the file's name. Raise `EOFError` if `file_content` is truncated.
    """
    if message_length <= limits.MAX_MESSAGE_BYTES and len(file_content) < message_offset + message_length:
        raise EOFError("it ends before its stated length")

    delivery = build_delivery(source_name, file_content[message_offset : message_offset + message_length])
    time_match = _EMLX_TIME.search(file_content, message_offset + message_length)
    return delivery._replace(stored=int(time_match[1])) if time_match else delivery


def _can_contain_multiple_messages(file_prefix: bytes, source_name: str) -> bool:
    """Return whether the file `source_name` can contain several messages.

    Applies if `file_prefix` does not start with a `From ` line. A Maildir file or an .eml file is always a single
    message, regardless of its content.
    """
    if len(file_prefix) < PREFIX_BYTES and not contains(file_prefix, b"\nFrom "):
        return False
    first_bytes = file_prefix[:1000].removeprefix(mbox.BOM).lstrip()
    return (
        starts_with_header(first_bytes)
        and not parse_maildir_time(source_name)
        and not source_name.lower().endswith(".eml")
    )


def _read_mail(file_prefix: bytes, stream: IO[bytes], source_name: str) -> Iterator[Delivery]:
    """Yield the messages of the file `source_name`, which consists of `file_prefix` followed by `stream`.

    The file must be neither compressed nor an archive.
    """
    is_mailbox = is_mbox(file_prefix, source_name) or file_prefix.startswith(mbox.MMDF_DELIMITER)
    if _has_cr_line_endings(file_prefix) and (is_mailbox or starts_with_header(file_prefix)):
        normalized_chunks = (
            chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in _iterate_chunks(b"", stream)
        )
        file_prefix = file_prefix.replace(b"\r", b"\n")
        stream = io.BufferedReader(archives.ChunkStream(normalized_chunks))

    if file_prefix.startswith(mbox.MMDF_DELIMITER):
        for position, raw in enumerate(mbox.split_mmdf(file_prefix, stream, source_name), 1):
            yield build_delivery(f"{source_name}#{position}", raw)
    elif is_mailbox or _can_contain_multiple_messages(file_prefix, source_name):
        yield from _read_mbox(file_prefix, stream, source_name)
    elif emlx := _EMLX.match(file_prefix):
        yield _read_emlx(
            _join_up_to_size_limit(_iterate_chunks(file_prefix, stream)), emlx.end(), int(emlx[1]), source_name
        )
    elif not _is_metadata_file(source_name) or is_mail(build_delivery(source_name, file_prefix).raw):
        yield build_delivery(
            source_name,
            file_prefix
            if len(file_prefix) < PREFIX_BYTES
            else _join_up_to_size_limit(_iterate_chunks(file_prefix, stream)),
        )


def _read_members(
    members: Iterator[archives.Member], source_name: str, nesting_depth: int, is_record_format: bool
) -> Iterator[Delivery]:
    """Yield the deliveries in the `members` of the archive `source_name`, which is at `nesting_depth`.

    If `is_record_format` is set, the members contain provider records instead of mail.
    """
    for path, content in members:
        if content is None:
            yield Delivery(f"{source_name}#{path}", b"", problem="a link or device in an archive, not a file")
        elif not is_ignored_path(f"/{path}"):
            yield from _read_file(content, f"{source_name}#{path}", nesting_depth + 1, is_record_format)


def _read_file(stream: IO[bytes], source_name: str, nesting_depth: int, is_record_format: bool) -> Iterator[Delivery]:
    """Detect the format of the file `source_name` in `stream`, and yield its deliveries.

    `nesting_depth` counts the enclosing archives and compression layers. If `is_record_format` is set, the file
    contains provider records instead of mail.
    """
    if nesting_depth > limits.MAX_ARCHIVE_NESTING:
        raise InputError(f"{source_name}: archives nested more than {limits.MAX_ARCHIVE_NESTING} deep")

    file_prefix = stream.read(PREFIX_BYTES)
    if file_prefix.startswith(PACK_MAGIC):
        yield from read_pack(archives.PrefixedStream(file_prefix, stream), source_name)  # type: ignore[arg-type]
    elif archives.is_tar(file_prefix):
        yield from _read_members(
            archives.iterate_tar_members(file_prefix, stream, source_name), source_name, nesting_depth, is_record_format
        )
    elif archives.is_zip(file_prefix):
        members = archives.iterate_zip_members(
            file_prefix, stream, source_name, is_seekable=nesting_depth == 0 and stream.seekable()
        )
        yield from _read_members(members, source_name, nesting_depth, is_record_format)
    elif archives.is_compressed(file_prefix):
        yield from _read_file(
            archives.open_decompressed_stream(file_prefix, stream), source_name, nesting_depth + 1, is_record_format
        )
    elif is_record_format:
        if file_prefix.startswith(SEQUENCE_MAGIC) or not _is_metadata_file(source_name):
            for position, raw in enumerate(split_records(file_prefix, archives.PrefixedStream(file_prefix, stream)), 1):
                yield Delivery(f"{source_name}#{position}", raw)
    elif file_prefix.startswith(SEQUENCE_MAGIC):
        raise InputError(f"{source_name}: a SequenceFile; describe its records in the settings' [records] table")
    else:
        yield from _read_mail(file_prefix, stream, source_name)


def read_stream(stream: IO[bytes], source_name: str, is_record_format: bool = False) -> Iterator[Delivery]:
    """Detect the format of `stream`, and yield each message, or each provider record if `is_record_format` is set.

    Raise `InputError`, naming `source_name`, if an archive or a compressed stream is corrupt.
    """
    try:
        yield from _read_file(stream, source_name, 0, is_record_format)
    except archives.CORRUPTION_ERRORS as error:
        raise InputError(f"{source_name}: truncated or corrupt ({error})") from error
