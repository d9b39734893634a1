"""Unwraps Exchange journal reports, abuse reports (ARF, RFC 5965) and SpamAssassin's `report_safe` wrappers.

Such a report represents the enclosed message. But anyone can format an advertisement as a report around a harmless
message, so a wrapper with authored content is not treated as a report and is parsed as ordinary mail.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bulksift.features import thresholds
from bulksift.features.core.errors import MessageParseError
from bulksift.features.core.hashing import encode_utf8
from bulksift.features.mail import limits
from bulksift.features.mail.addresses import parse_addresses
from bulksift.features.mail.boundary import ENVELOPE_FIELDS, HeaderSplitter
from bulksift.features.mail.encodings import decode_header
from bulksift.features.mail.mime import HeaderBlock, Part, is_mail, list_top_level_parts, parse_header_block

_ENCLOSED_MESSAGE_TYPES = ("message/rfc822", "text/rfc822-headers", "message/rfc822-headers", "text/rfc822")
_MAX_REPORT_DEPTH = 2  # a journal report may carry an abuse report
_TRACE_FIELDS = frozenset(["return-path", "received", *ENVELOPE_FIELDS])
_SENTENCE_END = re.compile(r"[.!?:]\s+|\n\s*\n")
_REPORT_KEYWORD = re.compile(
    r"report|abuse|complain|feedback|spam|junk|mail|message|format|header|attach|recipient|sender|\b(?:arf|rfc|ip)\b",
    re.I,
)
_JOURNAL_FIELD = re.compile(r"\s*+(sender|on-behalf-of|message-id|recipients?|to|cc|bcc|label|mailbox|\w+utc):", re.I)
_ADDRESS_OR_ROUTE = re.compile(r"(?<!\S)[^\s@]*+@\S*+|Expanded:|Forwarded:")
_NOT_SPAM = re.compile(r"^feedback-type:\s*+not-spam", re.I | re.M)
_DELIVERED_TO = re.compile(r"^(?:original-rcpt-to|recipient|to|cc|bcc):(.*)", re.I | re.M)


class Report(NamedTuple):
    message: bytes  # the enclosed message
    notice: str  # the wrapper's human-readable text
    recipients: list[str]  # of the enclosed message, according to the report
    feedback: str  # `bulk` or `personal`, as an abuse report's user clicked; empty for a journal report


def _find_authored_journal_words(notice_text: str, subject: str) -> Iterator[str]:
    """Yield the words of `notice_text` that are neither envelope fields of a journal report nor part of `subject`.

    A journal report lists one envelope field per line.
    """
    for line in notice_text.splitlines():
        if line[:8].lower() == "subject:":
            yield from set(line[8:].split()).difference(subject.split())
        elif field := _JOURNAL_FIELD.match(line):
            yield from _ADDRESS_OR_ROUTE.sub(" ", line[field.end() :]).split()[thresholds.Report.NAME_WORDS :]
        elif "@" in line:
            yield from _ADDRESS_OR_ROUTE.sub(" ", line).split()[thresholds.Report.NAME_WORDS :]
        else:
            yield from line.split()


def _find_authored_complaint_words(notice_text: str) -> Iterator[str]:
    """Yield the words of those sentences of an abuse report's `notice_text` that do not match `_REPORT_KEYWORD`.

    If `notice_text` is longer than `thresholds.Report.NOTICE_CHARS`, yield all its words.
    """
    for sentence in _SENTENCE_END.split(notice_text):
        if len(notice_text) > thresholds.Report.NOTICE_CHARS or not _REPORT_KEYWORD.search(sentence):
            yield from sentence.split()


def _is_report(header: HeaderBlock) -> bool:
    """Return whether `header` has an `X-MS-Journal-Report` field or a `feedback-report` content type."""
    return (
        "x-ms-journal-report" in header.first_values
        or "feedback-report" in header.first_values.get("content-type", "").lower()
    )


def _parse_report(raw_message: bytes, header: HeaderBlock) -> Report | None:
    """Parse `raw_message`, whose `header` satisfies `_is_report`, into a `Report`.

    Return None if it has authored content or does not enclose exactly one parsable message.
    """
    parts = list_top_level_parts(raw_message, header)

    def filter_parts(*media_types: str) -> list[Part]:
        """Return the top-level parts whose type is in `media_types`."""
        return [part for part in parts if part.type in media_types]

    enclosed_parts = filter_parts(*_ENCLOSED_MESSAGE_TYPES)
    notice_parts = filter_parts("text/plain")
    feedback_parts = filter_parts("message/feedback-report")
    # An HTML part or an attachment is authored content.
    if len(enclosed_parts) != 1 or len(parts) > 1 + len(notice_parts) + len(feedback_parts):
        return None

    message = enclosed_parts[0].content.replace(b"\r\n", b"\n").strip()
    notice = "\n".join(part.text for part in notice_parts)
    try:
        subject = decode_header(parse_header_block(message).first_values.get("subject", ""))
    except MessageParseError:
        return None

    authored_words = (
        _find_authored_complaint_words(notice) if feedback_parts else _find_authored_journal_words(notice, subject)
    )
    if sum(1 for _ in authored_words) >= thresholds.Report.MIN_AUTHORED_WORDS:
        return None

    recipient_fields = _DELIVERED_TO.findall(feedback_parts[0].text if feedback_parts else notice)
    recipients = [address for line in recipient_fields for address in parse_addresses(line)]

    feedback = ""
    if feedback_parts:
        feedback = "personal" if _NOT_SPAM.search(feedback_parts[0].text) else "bulk"
    return Report(message, notice, recipients, feedback)


def _unwrap_spamassassin_report(raw_message: bytes, header: HeaderBlock, splitter: HeaderSplitter) -> bytes | None:
    """Return the message enclosed in the SpamAssassin wrapper `raw_message`, whose top-level header is `header`.

    Return None if `raw_message` is not such a wrapper, or if `splitter` traces it to an external host.
    """
    route = splitter.trace_route(header)
    if route.ingress or not any(hop.protocol == "spamassassin" for hop in route.hops):
        return None

    parts = list_top_level_parts(raw_message, header)
    if len(parts) != 2:
        return None

    # The wrapper's trace fields are the site's, and its other fields are copies or the filter's verdict.
    site_fields = zip(header.names[: route.hops[-1].field_index + 1], header.values, strict=False)
    trace = "".join(f"{name}: {value}\n" for name, value in site_fields if name in _TRACE_FIELDS)
    original = parts[1].content.replace(b"\r\n", b"\n").strip()
    return encode_utf8(trace) + original if is_mail(original[: limits.MAX_HEADER_BYTES]) else None


def unwrap_message(raw_message: bytes, splitter: HeaderSplitter) -> tuple[bytes, list[HeaderBlock], list[Report]]:
    """Unwrap the reports that enclose the message in `raw_message`, under the trust boundary of `splitter`.

    Return the enclosed message, the header blocks from the outermost to the innermost, and the reports.
    """
    header_blocks = [parse_header_block(raw_message)]
    if "x-spam-flag" in header_blocks[0].first_values and (
        original := _unwrap_spamassassin_report(raw_message, header_blocks[0], splitter)
    ):
        raw_message = original
        header_blocks = [parse_header_block(raw_message)]

    reports: list[Report] = []
    while (
        len(reports) < _MAX_REPORT_DEPTH
        and _is_report(header_blocks[-1])
        and (report := _parse_report(raw_message, header_blocks[-1]))
    ):
        raw_message = report.message
        header_blocks.append(parse_header_block(raw_message))
        reports.append(report)
    return raw_message, header_blocks, reports


def join_journal_headers(header_blocks: Sequence[HeaderBlock], reports: Sequence[Report]) -> HeaderBlock:
    """Return the header that records the message's route to the site.

    `header_blocks` and `reports` are the results of `unwrap_message`. A journal report continues the route of the
    enclosed message, so its `Received` fields are prepended to that message's header.
    """
    if not reports or reports[0].feedback or "received" not in header_blocks[0].first_values:
        return header_blocks[0]

    hops = [
        value for name, value in zip(header_blocks[0].names, header_blocks[0].values, strict=True) if name == "received"
    ]
    names = ["received"] * len(hops) + header_blocks[1].names
    return HeaderBlock({**header_blocks[1].first_values, "received": hops[0]}, names, hops + header_blocks[1].values, 0)
