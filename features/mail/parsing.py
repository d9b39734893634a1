"""Parses a `Delivery` into a `Message`: its header, and any enclosing reports."""

import re
from hashlib import sha256

import msgspec

from bulksift.features.core.errors import MessageParseError
from bulksift.features.core.hashing import encode_utf8
from bulksift.features.mail import limits
from bulksift.features.mail.addresses import DOMAIN_CHARACTER, get_domain, parse_address
from bulksift.features.mail.authored_text import split_authored_text
from bulksift.features.mail.bidi import apply_bidi_overrides
from bulksift.features.mail.body import add_links, read_body, set_authored_text
from bulksift.features.mail.boundary import DEFAULT_SPLITTER, HeaderSplitter, SiteRecord
from bulksift.features.mail.dates import parse_date
from bulksift.features.mail.deliveries import Delivery
from bulksift.features.mail.domains import is_same_site
from bulksift.features.mail.encodings import decode_header
from bulksift.features.mail.links import URL, parse_text_link
from bulksift.features.mail.message import ID_BYTES, Message, strip_id_brackets
from bulksift.features.mail.mime import HeaderBlock, Headers, parse_header_block, parse_mime
from bulksift.features.mail.report_messages import Report, join_journal_headers, unwrap_message
from bulksift.features.mail.subjects import strip_reply_prefix

_LIST_AGENT = re.compile(r"^owner-|-(?:owner|admin|bounces?|request)[@+]")
_DKIM_DOMAIN = re.compile(rf"(?:^|;)\s*+d\s*+=\s*+({DOMAIN_CHARACTER}++)")
_MAX_FIELD_CHARS = 1000
_SPECIFICATION_DOMAINS = (
    "mipassoc.org",
    "ietf.org",
    "rfc-editor.org",
)  # abuse reports link to their specification here


def _parse_list_name(headers: Headers, sender_address: str) -> str:
    """Return the name of the discussion list in `headers`, or an empty string.

    Newsletters also have `List-Id`, so the name comes only from the fields of lists that accept posts, or from a
    `Sender` that matches `_LIST_AGENT` and has a different registered domain than `sender_address`.
    """
    get_field = headers.get
    if (
        name := get_field("list-post")
        or get_field("x-mailing-list")
        or get_field("mailing-list")
        or get_field("x-beenthere")
    ):
        return "" if name[:2].upper() == "NO" and "@" not in name else name

    agent = parse_address(headers["sender"]) if "sender" in headers else ""
    return (
        agent if _LIST_AGENT.search(agent) and not is_same_site(get_domain(agent), get_domain(sender_address)) else ""
    )


def _parse_arrival_time(headers: Headers, stored_time: int) -> int:
    """Return the arrival time in Unix seconds, or 0 if it is unknown.

    The sources, in order of precedence, are the first `Received` field in `headers`, `stored_time`, and the
    sender-controlled `Date` field.
    """
    received_field = headers.get("received", "")[-_MAX_FIELD_CHARS:]
    return parse_date(received_field.rpartition(";")[2]) or stored_time or parse_date(headers.get("date", ""))


def _read_headers(message: Message, headers: Headers) -> None:
    """Set the ids, subject, addresses, list name and DKIM domain of `message` from `headers`."""
    get_field = headers.get
    message.headers = headers
    message.message_id = get_field("message-id", "")[:_MAX_FIELD_CHARS].strip()

    parent_field = get_field("in-reply-to", "")[:_MAX_FIELD_CHARS]
    if "<" not in parent_field and (references := get_field("references")):
        parent_field = references[references.rfind("<") :][:_MAX_FIELD_CHARS]
    message.parent = strip_id_brackets(parent_field) if parent_field else ""

    message.subject = apply_bidi_overrides(
        decode_header(get_field("subject", "")[: 4 * _MAX_FIELD_CHARS])[:_MAX_FIELD_CHARS]
    )
    message.normalized_subject = strip_reply_prefix(message.subject)

    message.sender = parse_address(get_field("from", ""))
    message.addressee = parse_address(get_field("to", ""))
    message.sender_domain = get_domain(message.sender)
    message.list_name = _parse_list_name(headers, message.sender)[:200]

    if (signature := get_field("dkim-signature")) and (signer := _DKIM_DOMAIN.search(signature)):
        message.dkim = signer[1][:255].lower()


def read_decoded_fields(message: Message, sender: str, recipient: str, subject: str, text: str) -> None:
    """Populate `message` from a provider's decoded `sender`, `recipient`, `subject` and `text`.

    `sender` and `recipient` may be opaque ids.
    """
    message.sender = parse_address(sender) or sender[:_MAX_FIELD_CHARS].lower()
    message.sender_domain = get_domain(message.sender)
    message.mailbox = message.addressee = parse_address(recipient) or recipient[:_MAX_FIELD_CHARS].lower()
    message.subject = " ".join(subject[:_MAX_FIELD_CHARS].split())
    message.normalized_subject = strip_reply_prefix(message.subject)

    if text:
        message.text = text[: limits.MAX_TEXT_CHARS].replace("\r\n", "\n")
        authored = split_authored_text(message.text, False, message.normalized_subject, message.claims_reply)
        set_authored_text(message, authored)


def compute_digest(delivery: Delivery) -> bytes:
    """Return the message id of `delivery`: the first `ID_BYTES` of the SHA-256 digest of `delivery.raw`.

    If `delivery.problem` is set, `delivery.source` is hashed too, so that unreadable deliveries are not deduplicated.
    """
    return sha256(delivery.raw + encode_utf8(delivery.source) if delivery.problem else delivery.raw).digest()[:ID_BYTES]


def _add_report_notice(message: Message, report: Report, wrapper_header: HeaderBlock) -> None:
    """Add the text of `report.notice` and its third-party links to `message`. That text is not clustered.

    Links to the `From` domain of `wrapper_header` and to `_SPECIFICATION_DOMAINS` are omitted. The feedback label and
    the first recipient of `report`, if present, are copied to `message`.
    """
    message.text += f"\n{report.notice}"
    message.authored.removed_text += f"\n{report.notice}"

    expected_domains = (get_domain(parse_address(wrapper_header.first_values.get("from", ""))), *_SPECIFICATION_DOMAINS)
    links = filter(None, map(parse_text_link, URL.findall(report.notice)[: limits.MAX_LINKS]))
    add_links(
        message, [link for link in links if not any(is_same_site(link.host, domain) for domain in expected_domains)]
    )

    message.feedback = report.feedback or message.feedback
    message.mailbox = report.recipients[0] if report.recipients else message.mailbox


def read_envelope(delivery: Delivery) -> Message:
    """Return a `Message` with only the id, source, problem and arrival time of `delivery`.

    Only the outermost header is parsed, which is much faster than `read_message` and suffices to partition by time.
    """
    message = Message(compute_digest(delivery), delivery.source, delivery.problem, delivery.stored)
    try:
        message.received = _parse_arrival_time(parse_header_block(delivery.raw).first_values, delivery.stored)
    except MessageParseError as error:
        message.problem = message.problem or str(error)
    return message


def _apply_site_record(
    message: Message, header_blocks: list[HeaderBlock], reports: list[Report], splitter: HeaderSplitter
) -> None:
    """Set the recipient, client IP and authentication of `message` from the fields that `splitter` trusts.

    `header_blocks` and `reports` are the results of `unwrap_message`.
    """
    if reports:
        record = _read_enclosed_site_record(message, header_blocks, reports, splitter)
    else:
        record = splitter.split_header(header_blocks[0], message.sender_domain)
        message.envelope_sender = parse_address(header_blocks[0].first_values.get("return-path", ""))

    message.mailbox = record.recipient or message.addressee
    message.client_ip = record.client_ip
    message.authenticated = record.authenticated
    message.is_unverified = record.is_unverified


def _read_enclosed_site_record(
    message: Message, header_blocks: list[HeaderBlock], reports: list[Report], splitter: HeaderSplitter
) -> SiteRecord:
    """Return the `SiteRecord` of a `message` enclosed in `reports`, from the `header_blocks` that `splitter` trusts.

    Only the site's own journal reports are trusted. For any other report, `message.is_sender_unchecked` is updated.
    """
    recipient = splitter.split_header(header_blocks[-1], message.sender_domain).recipient
    route = splitter.trace_route(header_blocks[0])
    if route.hops and not route.ingress and len(reports) == 1 and not reports[0].feedback:
        record = splitter.split_header(join_journal_headers(header_blocks, reports), message.sender_domain)
        return msgspec.structs.replace(record, recipient=recipient)

    # The sender of a report controls all its content, so the enclosed message's sender is unverified.
    wrapper_record = splitter.split_header(header_blocks[0], "")
    message.is_sender_unchecked = wrapper_record.is_unverified or wrapper_record.authenticated is True
    return SiteRecord(recipient=recipient, is_unverified=message.is_sender_unchecked)


def read_message(delivery: Delivery, splitter: HeaderSplitter = DEFAULT_SPLITTER) -> Message:
    """Parse the header and body of `delivery` into a `Message`, under the trust boundary of `splitter`.

    If parsing fails, the `problem` field of the result contains the error message.
    """
    digest = compute_digest(delivery)
    if delivery.problem:
        return Message(digest, delivery.source, delivery.problem)
    try:
        raw, header_blocks, reports = unwrap_message(delivery.raw, splitter)
        mime = parse_mime(raw, header_blocks[-1])
    except MessageParseError as error:
        return Message(digest, delivery.source, str(error), delivery.stored)

    message = Message(
        digest,
        delivery.source,
        "",
        _parse_arrival_time(header_blocks[0].first_values, delivery.stored),
        len(delivery.raw),
    )
    _read_headers(message, header_blocks[-1].first_values)
    _apply_site_record(message, header_blocks, reports, splitter)
    read_body(message, mime)
    for depth, report in enumerate(reports):
        _add_report_notice(message, report, header_blocks[depth])
    return message
