"""Request parsing and response formatting for the spamd protocol. This module does no I/O."""

import re
from typing import NamedTuple

from bulksift.mr.server.tagging import replace_verdict_fields

MAX_HEADER_BYTES = 8192  # of a request
PROTOCOL_ERROR = b"SPAMD/1.5 76 EX_PROTOCOL\r\n\r\n"
TEMPORARY_FAILURE = b"SPAMD/1.5 75 EX_TEMPFAIL\r\n\r\n"
# The response to TELL. spamc ignores the status there, and reports success if an empty line follows it.
UNAVAILABLE = b"SPAMD/1.5 69 EX_UNAVAILABLE\r\n"
PONG = b"SPAMD/1.5 0 PONG\r\n"
_REQUIRED_POINTS = 5.0  # the spam threshold of SpamAssassin's clients
_COMMAND_LINE = re.compile(
    rb"(PING|SKIP|TELL|CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|HEADERS|PROCESS) SPAMC/(\d\.\d{1,2})\r?\n"
)
_CONTENT_LENGTH = re.compile(rb"\ncontent-length: *+(\d{1,12}+) *+\r?\n", re.I)
_HEADER_END = re.compile(rb"\n\r?\n")
_SPAM_FIELDS = ("verdict", "basis", "kind", "campaign", "category")


class BadRequest(Exception):
    """A request header that violates the spamd protocol."""


class Request(NamedTuple):
    """The parsed header of a spamd request."""

    command: bytes
    version: float
    message_offset: int
    length: int | None  # of the message; None if it extends to the end of the stream
    is_compressed: bool


class MessageVerdict(NamedTuple):
    """The classification of one message. No field contains text from the message."""

    verdict: str = "unknown"
    score: float | None = None
    basis: str | None = None
    kind: str | None = None
    campaign: str | None = None
    category: str | None = None

    @property
    def points(self) -> float:
        """The SpamAssassin score: at least `_REQUIRED_POINTS` for bulk mail, and less for all other mail.

        The score is never 0, because Rspamd discards the symbols of a response with a score of 0.
        """
        score = self.score or 0
        if self.verdict == "bulk":
            return round(_REQUIRED_POINTS * (1 + score), 1)
        return round(0.1 + (_REQUIRED_POINTS - 0.2) * score, 1)

    @property
    def symbols(self) -> str:
        """The comma-separated SpamAssassin symbols for the verdict, basis, kind, campaign and category."""
        values_by_prefix = {
            "": self.verdict,
            "BASIS_": self.basis,
            "KIND_": self.kind,
            "CAMPAIGN_": self.campaign,
            "CATEGORY_": self.category,
        }
        return ",".join(
            f"BULKSIFT_{prefix}{value}".upper().replace(" ", "_") for prefix, value in values_by_prefix.items() if value
        )

    def format_header_lines(self) -> list[str]:
        """Return the `X-Bulk-*` and `X-Spam-*` header lines of this classification, without line endings."""
        status = f"{'Yes' if self.verdict == 'bulk' else 'No'}, score={self.points} required={_REQUIRED_POINTS}"
        bulk_fields = [f"X-Bulk-{name.title()}: {value}" for name, value in self._asdict().items() if value is not None]

        # Haraka copies only `X-Spam-*`, and replaces a sender's field only if the response has one of that name.
        spam_fields = [f"X-Spam-Bulk-{name.title()}: {getattr(self, name) or 'none'}" for name in _SPAM_FIELDS]
        return [*bulk_fields, *spam_fields, f"X-Spam-Status: {status} tests={self.symbols} autolearn=disabled"]


def parse_request(request_bytes: bytes | bytearray) -> Request | None:
    """Return the parsed header at the start of `request_bytes`, or None if the header is incomplete.

    Raise `BadRequest` if the header is invalid.
    """
    command_match = _COMMAND_LINE.match(request_bytes)
    if command_match and command_match[1] in (b"PING", b"SKIP", b"TELL"):
        return Request(bytes(command_match[1]), 0, command_match.end(), 0, False)

    end_match = _HEADER_END.search(request_bytes, 0, MAX_HEADER_BYTES)
    has_invalid_command = b"\n" in request_bytes[:MAX_HEADER_BYTES] and not command_match
    if has_invalid_command or (not end_match and len(request_bytes) >= MAX_HEADER_BYTES):
        raise BadRequest
    if not (end_match and command_match):
        return None

    header = bytes(request_bytes[: end_match.end()]).lower()
    length_match = _CONTENT_LENGTH.search(header)
    if not length_match and b"\ncontent-length" in header:
        raise BadRequest

    length = int(length_match[1]) if length_match else None
    is_compressed = b"\ncompress: zlib" in header
    return Request(bytes(command_match[1]), float(command_match[2]), end_match.end(), length, is_compressed)


def build_response(request: Request, raw_message: bytes, classification: MessageVerdict) -> bytes:
    """Return the spamd response to `request` that reports `classification` for `raw_message`."""
    is_bulk = classification.verdict == "bulk"
    body = b""
    if request.command == b"SYMBOLS":
        body = classification.symbols.encode()
    elif request.command == b"REPORT" or (request.command == b"REPORT_IFSPAM" and is_bulk):
        body = "".join(f"{line}\n" for line in classification.format_header_lines()).encode()
    elif request.command in (b"HEADERS", b"PROCESS"):
        header, message_body = replace_verdict_fields(raw_message, classification.format_header_lines())
        body = header + message_body if request.command == b"PROCESS" else header

    # Exim uses protocol version 1.2, in which only HEADERS and PROCESS responses have a Content-length.
    has_length = request.command != b"CHECK" and (request.version >= 1.3 or request.command in (b"HEADERS", b"PROCESS"))
    length_line = f"Content-length: {len(body)}\r\n" if has_length else ""
    spamd_header = (
        f"SPAMD/1.1 0 EX_OK\r\n{length_line}Spam: {is_bulk} ; {classification.points} / {_REQUIRED_POINTS}\r\n\r\n"
    )
    return spamd_header.encode() + body
