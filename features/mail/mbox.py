"""Splits files of concatenated messages: the mbox dialects, and MMDF."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO

from stringzilla import contains, find

from bulksift.features.core.errors import InputError
from bulksift.features.mail import limits
from bulksift.features.mail.dates import parse_date

BOM = b"\xef\xbb\xbf"
MMDF_DELIMITER = b"\x01\x01\x01\x01"
LOOKAHEAD = 1024  # a separator and the start of the header after it fit in this
_CHUNK_BYTES = 2**22
_HEADER_SEARCH_BYTES = 2**16  # the fields that a mail client adds lie within this offset

# Not every writer quotes "From " in a body, so a separator must look like one and a header must follow.
_AFTER_EMPTY_LINE = rb"(?:(?<=\n\nFrom )|(?<=\n\r\nFrom ))"
_STANDARD_SEPARATOR = (
    rb"(?:(?:\S{0,300}|\"[^\n]{0,200}\"\S{0,200}|\S{1,100} at \S{1,100}) +"
    rb"(?:\w{3},? +(?:\w{3} +\d\d?|\d\d? \w{3} \d{4})|\d{4}-\d\d-\d\d)[ T]+\d\d?:\d\d[^\n]{0,80}"
    rb"|" + _AFTER_EMPTY_LINE + rb"(?:-|MAILER-DAEMON|[^\s@]{1,100}@\S{1,100})? *\r?)"
    rb"\n(?=>?[!-9;-~]{1,100} ?:|>From )"
)
# Other writers put any name or date there. Such a line has one word, an address or a time, does not introduce a
# quotation with a colon, and has a field that only mail has below it.
_NONSTANDARD_SEPARATOR = (
    rb"(?:(?=[^\n]{0,300}\d[:.]\d\d\b)(?=[^\n]{0,300}\b(?:19|20)\d\d)"
    rb"|" + _AFTER_EMPTY_LINE + rb"(?=\S{1,100} *\r?\n|[^\n]{0,300}(?:@|\d:\d\d)))"
    rb"[^\n]{0,400}+(?<!:)(?<!:\r)\n(?=(?i:(?:return-path|received|from|to|cc|subject|date|message-id|delivered-to"
    rb"|envelope-to|mime-version|status|reply-to|sender|references|in-reply-to|authentication-results):"
    rb"|(?:x|content|list|dkim|arc|received)-[\w-]{1,100}:))"
)
_SEPARATOR = re.compile(rb"\nFrom (?:" + _STANDARD_SEPARATOR + rb"|" + _NONSTANDARD_SEPARATOR + rb")")
_MMDF_SEPARATOR = re.compile(rb"\n\x01{4}\r?\n(?=\s{0,8}\x01{4}\r?\n)")
_QUOTED_FROM = re.compile(rb"\n>(?=>*+From )")
_ASCTIME = re.compile(r"\b\w{3} +\w{3} +\d\d? +\d\d?:\d\d.*")
_HEADER_END = re.compile(rb"\n\r?\n")
_CONTENT_LENGTH = re.compile(rb"\ncontent-length:[ \t]*(\d{1,12})[ \t\r]*\n", re.I)
_BOUNDARY = re.compile(rb"boundary=\"?([^\"\s;]+)", re.I)
_GIT_PATCH = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001")
# Thunderbird writes its flags above all original fields, where a sender cannot forge them.
_THUNDERBIRD_FLAGS = re.compile(
    rb"(?:(?:X-Account-Key|X-UIDL):.*\n){0,2}X-Mozilla-Status: *([0-9a-f]{4})\n"
    rb"(?:X-Mozilla-Status2: *([0-9a-f]{8})\n)?",
    re.I,
)
_EXPUNGED_FLAG = 0x0008
_DELETED_ON_SERVER_FLAG = 0x00200000


def has_from_line(file_prefix: bytes) -> bool:
    """Return whether `file_prefix` starts with an mbox `From ` line, as opposed to a `From :` header field."""
    first_bytes = file_prefix[:64].removeprefix(BOM).lstrip()
    return first_bytes.startswith(b"From ") and not first_bytes.startswith(b"From :")


def parse_from_line_time(from_line: bytes) -> int:
    """Return the time of `from_line` in Unix seconds, or 0 if it is missing or not in English."""
    text = from_line[5:400].decode("latin-1")
    timestamp = parse_date(text.partition(" ")[2].lstrip())
    if timestamp:
        return timestamp

    asctime = _ASCTIME.search(text)
    return parse_date(asctime[0]) if asctime else 0


def unquote_from_lines(raw_message: bytes) -> bytes:
    """Return `raw_message` with `>From` quoting removed."""
    return _QUOTED_FROM.sub(b"\n", raw_message, limits.MAX_REPAIRS) if contains(raw_message, b">From ") else raw_message


def is_deleted_in_thunderbird(raw_message: bytes) -> bool:
    """Return whether Thunderbird flagged `raw_message` as deleted. Such a message remains until mbox compaction."""
    flags = _THUNDERBIRD_FLAGS.match(raw_message)
    if flags is None:
        return False
    return bool(int(flags[1], 16) & _EXPUNGED_FLAG or int(flags[2] or b"0", 16) & _DELETED_ON_SERVER_FLAG)


def find_separators(buffer: bytes, search_offset: int) -> Iterator[int]:
    """Yield the offset of each `From ` separator line in `buffer` after `search_offset`.

    Candidates are located with `find`, which is far faster than a search with `_SEPARATOR`.
    """
    while (search_offset := find(buffer, b"\nFrom ", search_offset) + 1) > 0:
        if _SEPARATOR.match(buffer, search_offset - 1):
            yield search_offset


def _find_mmdf_separators(buffer: bytes, search_offset: int) -> Iterator[int]:
    """Return an iterator over the offsets of the MMDF delimiters in `buffer` after `search_offset`."""
    return (match.start() + 1 for match in _MMDF_SEPARATOR.finditer(buffer, search_offset))


def find_separator_search_start(file_prefix: bytes) -> int:
    """Return the offset in `file_prefix` at which the search for separators starts.

    This prevents a first `From ` line that follows empty lines from matching as a separator.
    """
    return max(file_prefix.find(b"From ", 0, 64), 0) if has_from_line(file_prefix) else 0


def _split_entries(
    buffer: bytes, stream: IO[bytes], source_name: str, find_entry_offsets: Callable[[bytes, int], Iterator[int]]
) -> Iterator[bytes]:
    """Yield the entries of `buffer` followed by `stream`, split at the offsets that `find_entry_offsets` yields.

    The middle of an entry that exceeds `limits.MAX_MESSAGE_BYTES` is omitted. `source_name` is used in error messages.
    """
    entry_chunks: list[bytes] = []  # the start of the entry that `buffer` continues
    entry_bytes = 0
    search_offset = find_separator_search_start(buffer)

    while True:
        chunk = stream.read(_CHUNK_BYTES)
        buffer += chunk
        scan_limit = max(len(buffer) - LOOKAHEAD, search_offset) if chunk else len(buffer)

        entry_start = 0
        for offset in find_entry_offsets(buffer, search_offset):
            if offset > scan_limit:
                break
            yield b"".join([*entry_chunks, buffer[entry_start:offset]])
            entry_chunks = []
            entry_bytes = 0
            entry_start = offset

        if not chunk:
            yield b"".join([*entry_chunks, buffer[entry_start:]])
            return

        flush_offset = max(entry_start, scan_limit - 2)  # the separator looks two bytes back
        if entry_bytes <= limits.MAX_MESSAGE_BYTES:
            entry_chunks.append(buffer[entry_start:flush_offset])
        entry_bytes += flush_offset - entry_start
        if entry_bytes > limits.MAX_SKIPPED_BYTES:
            raise InputError(f"{source_name}: contains over {limits.MAX_SKIPPED_BYTES >> 30} GiB without a new message")

        buffer = buffer[flush_offset:]
        search_offset = scan_limit - flush_offset


def _find_header_end(entry: bytes) -> int:
    """Return the body offset of `entry`, or 0 if its header does not end within `_HEADER_SEARCH_BYTES`."""
    match = _HEADER_END.search(entry, 0, _HEADER_SEARCH_BYTES)
    return match.end() if match else 0


def get_declared_length(entry: bytes) -> int | None:
    """Return the header length of `entry` plus its `Content-Length`, in bytes, or None if it has no such field.

    The mboxcl2 format uses `Content-Length` instead of `>From` quoting.
    """
    body_offset = _find_header_end(entry)
    match = _CONTENT_LENGTH.search(entry, 0, body_offset)
    return body_offset + int(match[1]) if match else None


def _join_by_content_length(entries: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Rejoin `entries` that were split inside a declared `Content-Length`, and yield `(entry, is_quoted)` pairs.

    `is_quoted` is true if the entry has no valid length and therefore uses `>From` quoting. Any sender can declare a
    length, so a length is valid only if it ends at the end of the file or at the start of another message with a
    declared length.
    """
    pending_entries: deque[bytes] = deque()
    valid_boundaries: set[int] = set()  # offsets of pending entries with a declared length, and the end of the file
    start = end = 0  # the byte range of the pending entries

    def read_past_offset(offset: int) -> None:
        """Buffer entries until they extend beyond `offset` or the file ends, and record their valid boundaries."""
        nonlocal end
        while end <= offset and (entry := next(entries, None)) is not None:
            if get_declared_length(entry) is not None:
                valid_boundaries.add(end)
            pending_entries.append(entry)
            end += len(entry)
        if end <= offset:
            valid_boundaries.add(end)

    read_past_offset(start)
    while pending_entries:
        length = get_declared_length(pending_entries[0])
        message_end = None
        if length is not None and length <= limits.MAX_MESSAGE_BYTES:
            candidate_ends = range(start + length, start + length + 5)  # up to two line ends follow a body
            read_past_offset(candidate_ends[-1])
            message_end = next(filter(valid_boundaries.__contains__, candidate_ends), None)

        fragments: list[bytes] = []
        while not fragments or (message_end is not None and start < message_end):
            valid_boundaries.discard(start)
            fragments.append(pending_entries.popleft())
            start += len(fragments[-1])
        yield b"".join(fragments), message_end is None
        read_past_offset(start)


def split_mbox(
    file_prefix: bytes, stream: IO[bytes], source_name: str, use_content_length: bool
) -> Iterator[tuple[bytes, bool]]:
    """Yield `(entry, is_quoted)` for each entry of the mbox that consists of `file_prefix` followed by `stream`.

    `is_quoted` is true if the entry uses `>From` quoting. If `use_content_length` is set, a valid `Content-Length`
    determines where an entry ends. `source_name` is used in error messages.
    """
    entries = _split_entries(file_prefix, stream, source_name, find_separators)
    return _join_by_content_length(entries) if use_content_length else ((entry, True) for entry in entries)


def is_message_continuation(first_entry: bytes, second_entry: bytes) -> bool:
    """Return whether `second_entry` is a part of the message `first_entry` rather than a separate message.

    Return True if `first_entry` has an unterminated MIME boundary, as with an attached mbox, or if `second_entry` is a
    Git patch. Applies to a file that does not start with a `From ` line.
    """
    boundary = _BOUNDARY.search(first_entry, 0, _find_header_end(first_entry))
    is_unterminated = boundary is not None and not contains(first_entry, b"--" + boundary[1] + b"--")
    return is_unterminated or _GIT_PATCH.match(second_entry) is not None


def split_mmdf(file_prefix: bytes, stream: IO[bytes], source_name: str) -> Iterator[bytes]:
    """Yield each message of the MMDF file `source_name`, which consists of `file_prefix` followed by `stream`.

    In MMDF, a line of four Ctrl-A characters precedes and follows every message.
    """
    return (
        entry.strip(b"\x01\r\n") for entry in _split_entries(file_prefix, stream, source_name, _find_mmdf_separators)
    )
