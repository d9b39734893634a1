"""Extracts the message that a complaint refers to."""

import re
from collections.abc import Iterator

from bulksift.features.core.errors import MessageParseError
from bulksift.features.mail.boundary import HeaderSplitter
from bulksift.features.mail.deliveries import Delivery
from bulksift.features.mail.mailboxes import PREFIX_BYTES, build_delivery
from bulksift.features.mail.message import Message
from bulksift.features.mail.mime import is_mail, list_top_level_parts, parse_header_block
from bulksift.features.mail.parsing import read_decoded_fields, read_message

_QUOTE_PREFIX = re.compile(r"^[> ]+", re.M)
_HEADER_BLOCK = re.compile(r"(?:^[ \t*]*+[^\n:]{1,20}+:.*+\n\n?){2,}", re.M)
_MAX_HEADER_OFFSET = 600  # of a forwarded message's header within the removed text


def _iterate_attached_messages(raw_message: bytes) -> Iterator[bytes]:
    """Yield the messages that are top-level attachments of `raw_message`, or nothing if it is unparsable."""
    try:
        parts = list_top_level_parts(raw_message, parse_header_block(raw_message))
    except MessageParseError:
        return

    for part in parts:
        has_message_type = part.type in ("message/rfc822", "application/octet-stream")
        if has_message_type and is_mail(part.content[:PREFIX_BYTES].replace(b"\r\n", b"\n")):
            yield part.content


def _parse_inline_forward(message: Message) -> Message:
    """Return the message that is forwarded inline in `message.authored.removed_text`, without `>` quote prefixes."""
    text = _QUOTE_PREFIX.sub("", message.authored.removed_text)
    header = _HEADER_BLOCK.search(text)
    original = Message(message.id, message.source)
    body = text[header.end() :] if header and header.start() < _MAX_HEADER_OFFSET else text
    read_decoded_fields(original, "", message.sender, message.normalized_subject, body.strip())
    return original


def extract_reported_messages(delivery: Delivery, splitter: HeaderSplitter) -> list[Message]:
    """Return the candidates for the message that the complaint `delivery` reports, the most likely first.

    The candidates are the attached messages, `delivery` itself, and an inline forward, all parsed with `splitter`.
    `read_message` already unwraps an abuse report.
    """
    message = read_message(delivery, splitter)
    attached = [
        read_message(build_delivery(delivery.source, raw), splitter) for raw in _iterate_attached_messages(delivery.raw)
    ]
    return [
        *(candidate for candidate in attached if not candidate.problem),
        message,
        *([_parse_inline_forward(message)] if message.authored.quoted_chars else []),
    ]
