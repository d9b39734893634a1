"""Replacement of the verdict header fields in a message with any line endings.

Mail programs disagree on whether a bare CR ends a line, so a field is removed if it is in the header under either
interpretation.
"""

import re
from collections.abc import Iterable

_LINE_END = rb"(?>\r\n|\r|\n)"
# Rspamd's `external_services` also reads a status from a field whose name has a number before `X-Spam-Status`.
_NAME = rb"(?:x-(?:spam-)?bulk-(?:verdict|score|basis|kind|campaign|category)|(?:[\d.+-][!-9;-~]*?)?x-spam-status)"
_FIELD = rb"%s[ \t]*+:[^\r\n]*+(?:%s[ \t][^\r\n]*+)*+" % (_NAME, _LINE_END)
_FIELD_RUN = rb"%s(?:%s%s)*+" % (_FIELD, _LINE_END, _FIELD)
_RUN_AFTER_LF = re.compile(rb"^%s(?:%s|\Z)" % (_FIELD_RUN, _LINE_END), re.I | re.M)
# This removes the line end before the run and keeps the one after it, so no LF is lost and no CR joins a later LF.
_RUN_AFTER_CR = re.compile(rb"\r%s" % _FIELD_RUN, re.I)

_EMPTY_LINE_AFTER_LF = re.compile(rb"\n\r?\n")
_EMPTY_LINE = re.compile(rb"\r\r\n?|\n%s" % _LINE_END)


def _find_body_offset(raw_message: bytes) -> int | None:
    """Return the body offset in `raw_message`, treating only LF and CRLF as line endings.

    Return None if `raw_message` has no empty line.
    """
    if raw_message.startswith((b"\n", b"\r\n")):
        return raw_message.index(b"\n") + 1

    empty_line = _EMPTY_LINE_AFTER_LF.search(raw_message)
    return empty_line.end() if empty_line else None


def _find_cr_body_offset(raw_message: bytes) -> int:
    """Return the body offset in `raw_message`, treating LF, CRLF and a bare CR as line endings.

    Return `len(raw_message)` if there is no empty line.
    """
    if first_line_end := re.match(_LINE_END, raw_message):
        return first_line_end.end()

    empty_line = _EMPTY_LINE.search(raw_message)
    return empty_line.end() if empty_line else len(raw_message)


def _detect_line_end(header: bytes) -> bytes:
    """Return the line ending to use for fields inserted into `header`.

    Return CR if `header` has a CR but no LF up to its first empty line. Otherwise return CRLF if the first LF follows a
    CR, and LF if not.
    """
    cr_header = header[: _find_cr_body_offset(header)]
    if b"\r" in cr_header and b"\n" not in cr_header:
        return b"\r"

    first_line = header[: header.find(b"\n") + 1]
    return b"\r\n" if first_line.endswith(b"\r\n") else b"\n"


def _remove_verdict_fields(header: bytes) -> bytes:
    """Return `header` without the verdict fields that match `_NAME`, whether they follow an LF or a bare CR."""
    header = _RUN_AFTER_LF.sub(b"", header)
    cr_body_offset = _find_cr_body_offset(header)
    return _RUN_AFTER_CR.sub(b"", header[:cr_body_offset]) + header[cr_body_offset:]


def _find_insertion_offset(header: bytes, line_end: bytes) -> int:
    """Return the offset at which to insert new fields in `header`, whose lines end with `line_end`.

    The offset is after a leading mbox `From ` line, and after any leading indented lines, which would otherwise become
    continuation lines of the last inserted field.
    """
    terminator = line_end[-1:]
    line = rb"[^%s]*+%s" % (terminator, terminator)
    leading_lines = re.match(rb"(?:From %s)?(?:[ \t]%s)*+" % (line, line), header)
    return leading_lines.end() if leading_lines else 0


def replace_verdict_fields(raw_message: bytes, header_lines: Iterable[str]) -> tuple[bytes, bytes]:
    """Return `(header, body)` of `raw_message`, with the existing verdict fields replaced by `header_lines`.

    `header_lines` are inserted at the start of the header.
    """
    body_offset = _find_body_offset(raw_message)
    header = raw_message[:body_offset]
    line_end = _detect_line_end(header)

    header = _remove_verdict_fields(header)
    offset = _find_insertion_offset(header, line_end)
    header = header[:offset] + b"".join(field.encode() + line_end for field in header_lines) + header[offset:]

    if body_offset is not None:
        return header, raw_message[body_offset:]

    body_offset = _find_cr_body_offset(header) if line_end == b"\r" else len(header)
    return header[:body_offset], header[body_offset:]
