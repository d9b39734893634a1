"""Parses MIME structure, including malformed structure. This is the only module that locates headers and parts.

Spam exploits malformed MIME that strict parsers reject and mail clients display, so input is rejected only if it is not
mail or exceeds a limit.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from stringzilla import find  # several times faster than bytes.find, but for a single byte

from bulksift.features.core.errors import MessageParseError
from bulksift.features.mail import limits
from bulksift.features.mail.containers import cms, tnef
from bulksift.features.mail.containers.budget import Budget
from bulksift.features.mail.containers.files import UNKNOWN_TYPE
from bulksift.features.mail.encodings import UUENCODE_LABELS, decode_text, decode_transfer
from bulksift.features.mail.unsupported import describe_unsupported_format

Headers = dict[str, str]  # lower-case name: the first value, as written

_FIELD = re.compile(r"\n([!-9;-~]++)[ \t]*+:[ \t]*+")
_FIELD_LINES = re.compile(rb"(?:(?:[!-9;-~]++[ \t]*+:|[ \t]).*+(?:\n|\Z))*")
_FIELD_START = re.compile(rb"[!-9;-~]{1,200}[ \t]?:")
_DELIMITER_END = re.compile(rb"(--)|[ \t]*+(?:\n|\Z)")
_TYPE = re.compile(r"[\w.+-]++/[\w.+-]++")
_COMMENT = re.compile(r"\([^()]*+\)")
_CHARSET = re.compile(r"charset\s*+=\s*+(?:3D)?[\"']?([^\s\"';]+)", re.I)
_BOUNDARY = re.compile(r"boundary(?:\*\d*\*?)?\s*+=\s*+(?:\"([^\"]*+)\"|([^\s\";]++))", re.I)
_FLOWED = re.compile(r"(?=.*format\s*+=\s*+\"?flowed).*delsp\s*+=\s*+\"?yes", re.S)
_SOFT_BREAK = re.compile(r" (?<!\n-- )\n(?![>\n]) ?")
_MAX_BOUNDARY_FOLDS = 2  # with many folds, the boundary search would not be linear
_MAIL_FIELDS = frozenset(["from", "to", "subject", "date", "received", "message-id", "content-type"])
_TEXT_DATA_TYPES = frozenset(["text/calendar", "text/vcard", "text/x-vcard", "text/csv", "text/rfc822-headers"])
_SMIME_TYPES = ("application/pkcs7-mime", "application/x-pkcs7-mime")
_CONTAINER_TYPES = frozenset([*_SMIME_TYPES, "application/ms-tnef", "application/vnd.ms-tnef", UNKNOWN_TYPE])
_SIGNATURE_PREFIX_BYTES = 400  # enough to hold a container's signature in any transfer encoding
_BINARY_START = re.compile(rb"%PDF-|<\?xml|.{0,1000}?[\x00-\x08]", re.S)


class HeaderBlock(NamedTuple):
    """The header of a message or a part."""

    first_values: Headers
    names: list[str]  # in lower case, of every field from the top, also the repeated ones
    values: list[str]
    body_offset: int  # where the body starts


@dataclass(slots=True)
class Part:
    type: str
    charset: str
    encoding: str
    encoded: bytes
    forwarded: bool  # lies inside an attached message
    joins_lines: bool = False  # `format=flowed` with `DelSp`: a space before a line's end only marks it as wrapped

    @property
    def content(self) -> bytes:
        """The bytes of the part after transfer decoding."""
        return decode_transfer(self.encoded, self.encoding)

    @property
    def text(self) -> str:
        """The decoded text of the part, from at most `4 * limits.MAX_TEXT_CHARS` bytes of `content`.

        Truncation therefore leaves at least `limits.MAX_TEXT_CHARS` characters.
        """
        text = decode_text(self.content[: 4 * limits.MAX_TEXT_CHARS], self.charset)
        text = text.replace("\r\n", "\n") if "\r" in text else text
        return _SOFT_BREAK.sub("", text) if self.joins_lines else text


@dataclass(slots=True)
class Mime:
    type: str = "text/plain"
    visible_parts: list[Part] = field(default_factory=list)  # the displayed text parts, in order
    fallback: list[Part] = field(default_factory=list)  # their alternatives
    attachments: list[Part] = field(default_factory=list)
    tnef_bodies: list[Part] = field(default_factory=list)  # each may duplicate `visible_parts`
    is_signed: bool = False  # its body was inside S/MIME signed-data
    budget: Budget | None = None  # created for the first container
    parts: int = 1
    header_bytes: int = 0
    nested_bytes: int = 0  # a byte counts once for each multipart that it lies in
    unpacked_bytes: int = 0  # of encoded attached messages and of containers
    boundary_lines: int = 0

    def check_limits(self, depth: int) -> None:
        """Raise `MessageParseError` if the nesting `depth` or a counter of this message exceeds its limit."""
        if self.parts > limits.MAX_PARTS:
            raise MessageParseError(f"more than {limits.MAX_PARTS:,} MIME parts")
        if depth > limits.MAX_NESTING:
            raise MessageParseError(f"MIME nested more than {limits.MAX_NESTING} deep")
        if self.header_bytes > limits.MAX_TOTAL_HEADER_BYTES:
            raise MessageParseError(
                f"the headers of its parts are longer than {limits.MAX_TOTAL_HEADER_BYTES >> 20} MiB"
            )
        if self.nested_bytes > limits.MAX_NESTED_BYTES:
            raise MessageParseError(f"its MIME levels add up to more than {limits.MAX_NESTED_BYTES >> 30} GiB")
        if self.unpacked_bytes > limits.MAX_UNPACKED_BYTES:
            raise MessageParseError(f"its attached messages unpack to more than {limits.MAX_UNPACKED_BYTES >> 20} MiB")


def _parse_header(buffer: bytes, start: int, end: int) -> HeaderBlock:
    """Parse the header at the start of `buffer[start:end]`.

    Raise `MessageParseError` if the header exceeds `limits.MAX_HEADER_BYTES`.
    """
    if not _FIELD_START.match(buffer, start, end):
        return HeaderBlock({}, [], [], start + buffer.startswith(b"\n", start, end))

    header_end = find(buffer, b"\n\n", start, end)
    body_offset = header_end + 2
    if header_end < 0:  # the empty line is missing
        lines = _FIELD_LINES.match(buffer, start, min(end, start + limits.MAX_HEADER_BYTES + 1000))
        header_end = body_offset = lines.end() if lines else start
    if header_end - start > limits.MAX_HEADER_BYTES:
        raise MessageParseError(f"header longer than {limits.MAX_HEADER_BYTES >> 20} MiB")

    fields = _FIELD.split("\n" + buffer[start:header_end].decode("utf-8", "surrogateescape"))
    names = "\n".join(fields[1::2]).lower().split("\n")  # one `lower` call for all names
    values = fields[2::2]
    return HeaderBlock(dict(zip(reversed(names), reversed(values), strict=False)), names, values, body_offset)


def _normalize_token(field_value: str) -> str:
    """Return the first line of `field_value` in lower case, without comments and surrounding quotes."""
    return _COMMENT.sub("", field_value).strip(" \t\n\"';").partition("\n")[0].lower()


@lru_cache(maxsize=1024)
def _parse_content_fields(content_type: str, transfer_encoding: str, default_type: str) -> tuple[str, str, str]:
    """Return the media type and charset of `content_type`, and the normalized `transfer_encoding`.

    The media type is `default_type` if `content_type` is invalid.
    """
    type_match = _TYPE.match(_normalize_token(content_type))
    charset_match = _CHARSET.search(content_type)
    return (
        type_match[0] if type_match else default_type,
        charset_match[1].lower() if charset_match else "",
        _normalize_token(transfer_encoding),
    )


def _has_flowed_delsp(content_type: str) -> bool:
    """Return whether `content_type` has the parameters `format=flowed` and `delsp=yes` (RFC 3676)."""
    lowered = content_type.lower()
    return "delsp" in lowered and _FLOWED.match(lowered) is not None


def _find_child_ranges(mime: Mime, buffer: bytes, start: int, end: int, content_type: str) -> list[tuple[int, int]]:
    """Return the `(start, end)` range of each child of the multipart body `buffer[start:end]`.

    The boundary is read from `content_type`. Boundary lines are counted in `mime`.
    """
    boundary = "".join(quoted or bare for quoted, bare in _BOUNDARY.findall(content_type)).rstrip()
    delimiter = b"\n--" + boundary.encode("utf-8", "surrogateescape")
    children: list[tuple[int, int]] = []
    child_start = -1
    offset = max(start - 1, 0)
    if not boundary or boundary.count("\n") > _MAX_BOUNDARY_FOLDS:
        return children

    while len(children) <= limits.MAX_PARTS and (offset := find(buffer, delimiter, offset, end)) >= 0:
        mime.boundary_lines += 1
        if mime.boundary_lines > limits.MAX_BOUNDARY_LINES:
            raise MessageParseError(f"more than {limits.MAX_BOUNDARY_LINES:,} lines that start like a MIME boundary")

        delimiter_end = _DELIMITER_END.match(buffer, offset + len(delimiter), end)
        if delimiter_end:  # otherwise a longer boundary starts with this one
            if child_start >= 0:
                children.append((child_start, max(offset, child_start)))
            if delimiter_end[1]:
                return children
            child_start = delimiter_end.end()
        offset += len(delimiter)

    if child_start >= 0:
        children.append((child_start, end))
    return children


def _parse_entity(
    mime: Mime, buffer: bytes, start: int, end: int, default_type: str, depth: int, is_forwarded: bool
) -> list[Part]:
    """Parse the MIME entity `buffer[start:end]` at nesting `depth` into `mime`, and return its visible text parts.

    `default_type` applies if the entity has no valid Content-Type. `is_forwarded` is set inside an attached message.
    """
    headers, _, _, body_offset = _parse_header(buffer, start, end)
    mime.parts += 1
    mime.header_bytes += body_offset - start
    mime.check_limits(depth)
    return _parse_entity_body(mime, buffer, headers, body_offset, end, default_type, depth, is_forwarded)


def _parse_entity_body(
    mime: Mime, buffer: bytes, headers: Headers, start: int, end: int, default_type: str, depth: int, is_forwarded: bool
) -> list[Part]:
    """Return the visible text parts of the body `buffer[start:end]`, whose header fields are `headers`.

    Attachments and alternatives are added to `mime`. `default_type`, `depth` and `is_forwarded` are as in
    `_parse_entity`.
    """
    content_type = headers.get("content-type", "")[:2000]
    media_type, charset, encoding = _parse_content_fields(
        content_type, headers.get("content-transfer-encoding", "")[:99], default_type
    )
    if depth == 0:
        mime.type = media_type

    if media_type.startswith("multipart/"):
        child_default_type = "message/rfc822" if media_type == "multipart/digest" else "text/plain"
        mime.nested_bytes += end - start
        branches = []
        for child_start, child_end in _find_child_ranges(mime, buffer, start, end, content_type):
            branches.append(
                _parse_entity(mime, buffer, child_start, child_end, child_default_type, depth + 1, is_forwarded)
            )
        if media_type == "multipart/alternative" and branches:
            return _select_alternative(mime, branches)
        if branches:
            return [part for branch in branches for part in branch]
        media_type = "text/plain"  # its boundary never appears

    if media_type == "message/rfc822":
        if encoding in ("base64", "quoted-printable", *UUENCODE_LABELS):
            buffer = decode_transfer(buffer[start:end], encoding).replace(b"\r\n", b"\n")
            start = 0
            end = len(buffer)
            mime.unpacked_bytes += end
        return _parse_entity(mime, buffer, start, end, "text/plain", depth + 1, True)

    part = Part(media_type, charset, encoding, buffer[start:end], is_forwarded, _has_flowed_delsp(content_type))
    is_attachment = depth > 0 and headers.get("content-disposition", "")[:10].lower() == "attachment"
    if media_type.startswith("text/") and not is_attachment and media_type not in _TEXT_DATA_TYPES:
        return [part]
    return _add_attachment(mime, part, depth)


def _add_attachment(mime: Mime, part: Part, depth: int) -> list[Part]:
    """Add `part` to `mime.attachments` and return an empty list, unless `part` is an S/MIME or TNEF container.

    Unpack such a container, which is at nesting `depth`, into `mime` and return its visible text parts.
    """
    if part.type in _CONTAINER_TYPES:
        prefix = decode_transfer(part.encoded[:_SIGNATURE_PREFIX_BYTES], part.encoding)
        # A container counts as two levels, since each takes up to twice the stack frames of a multipart.
        if cms.is_signed_data(prefix):
            return _unpack_signed_data(mime, part, depth + 2)
        if prefix.startswith(tnef.SIGNATURE):
            return _unpack_tnef(mime, part, depth + 2)

    mime.attachments.append(part)
    return []


def _decode_container(mime: Mime, part: Part, depth: int) -> tuple[bytes, Budget]:
    """Return the transfer-decoded content of the container `part`, and `mime.budget`, created on first use.

    Raise `MessageParseError` if `mime.unpacked_bytes` or the nesting `depth` exceeds its limit.
    """
    content = part.content
    mime.unpacked_bytes += len(content)
    mime.check_limits(depth)

    mime.budget = mime.budget or Budget()
    return content, mime.budget


def _unpack_signed_data(mime: Mime, part: Part, depth: int) -> list[Part]:
    """Parse the signed S/MIME `part` at nesting `depth` into `mime`, and return its visible text parts.

    A signed document, such as a PDF, is added to `mime.attachments` instead.
    """
    content = cms.extract_signed_content(*_decode_container(mime, part, depth)).replace(b"\r\n", b"\n")

    is_entity = is_mail(content[: limits.MAX_HEADER_BYTES])
    is_bare_text = part.type in _SMIME_TYPES and content.strip() and not _BINARY_START.match(content)
    if not (is_entity or is_bare_text):
        mime.attachments.append(part)
        return []

    mime.is_signed = True
    if not is_entity and not content[:8].lower().startswith(b"content-"):
        return [Part("text/plain", "", "", content, part.forwarded)]
    return _parse_entity(mime, content, 0, len(content), "text/plain", depth, part.forwarded)


def _unpack_tnef(mime: Mime, part: Part, depth: int) -> list[Part]:
    """Add the body and the attached files of the TNEF `part`, which is at nesting `depth`, to `mime`.

    Return the visible text parts of the attached files that are themselves containers.
    """
    content = tnef.parse_tnef(*_decode_container(mime, part, depth))
    mime.parts += len(content.files)
    mime.check_limits(depth)

    has_body = bool(content.body.strip())
    if has_body:
        body = content.body.encode("utf-8", "surrogateescape")
        mime.tnef_bodies.append(Part(content.body_type, "utf-8", "", body, part.forwarded))
    if not content.is_complete or not (has_body or content.files):
        mime.attachments.append(part)

    text_parts = []
    for file in content.files:
        is_forwarded = part.forwarded or file.data.startswith(tnef.SIGNATURE)  # an embedded message
        text_parts += _add_attachment(mime, Part(file.content_type, "", "", file.data, is_forwarded), depth)
    return text_parts


def _select_alternative(mime: Mime, branches: list[list[Part]]) -> list[Part]:
    """Return the parts of the `branches` that a mail client displays: HTML if present, otherwise plain text.

    The other branches are added to `mime.fallback`.
    """

    def rank_branch(branch: list[Part]) -> int:
        """Return 2 if `branch` has an HTML part, otherwise 1 if it has a plain-text part, otherwise 0."""
        media_types = [part.type for part in branch]
        return 2 if "text/html" in media_types else "text/plain" in media_types

    ranks = list(map(rank_branch, branches))
    best_rank = max(ranks)

    visible_parts: list[Part] = []
    for branch, branch_rank in zip(branches, ranks, strict=True):
        (visible_parts if branch_rank == best_rank else mime.fallback).extend(branch)
    return visible_parts


def starts_with_header(content: bytes) -> bool:
    """Return whether `content` starts with a header field name and a colon."""
    return _FIELD_START.match(content) is not None


def parse_header_block(raw_message: bytes) -> HeaderBlock:
    """Parse the top-level header of `raw_message`, which must have LF line endings.

    Raise `MessageParseError` if `raw_message` is empty, has none of `_MAIL_FIELDS`, or has an oversized header.
    """
    if not raw_message:
        raise MessageParseError("empty")

    header = _parse_header(
        raw_message, raw_message.find(b"\n") + 1 if raw_message.startswith(b">From ") else 0, len(raw_message)
    )
    if _MAIL_FIELDS.isdisjoint(header.first_values):
        raise MessageParseError(
            describe_unsupported_format(raw_message) or "not a mail message: it has no mail headers"
        )
    return header


def is_mail(file_prefix: bytes) -> bool:
    """Return whether `file_prefix` starts with a header that has at least one of `_MAIL_FIELDS`."""
    return not _MAIL_FIELDS.isdisjoint(_parse_header(file_prefix, 0, len(file_prefix)).first_values)


def parse_mime(raw_message: bytes, header: HeaderBlock) -> Mime:
    """Parse the MIME structure of `raw_message`, whose top-level header is `header`."""
    mime = Mime()
    mime.visible_parts = _parse_entity_body(
        mime, raw_message, header.first_values, header.body_offset, len(raw_message), "text/plain", 0, False
    )
    return mime


def list_top_level_parts(raw_message: bytes, header: HeaderBlock) -> list[Part]:
    """Return the direct children of the multipart `raw_message` with `header`, without parsing nested parts."""
    mime = Mime()
    content_type = header.first_values.get("content-type", "")[:2000]

    parts = []
    for start, end in _find_child_ranges(mime, raw_message, header.body_offset, len(raw_message), content_type):
        headers, _, _, body_offset = _parse_header(raw_message, start, end)
        mime.parts += 1
        mime.header_bytes += body_offset - start
        mime.check_limits(1)

        content_fields = headers.get("content-type", "")[:2000], headers.get("content-transfer-encoding", "")[:99]
        parts.append(Part(*_parse_content_fields(*content_fields, "text/plain"), raw_message[body_offset:end], False))
    return parts
