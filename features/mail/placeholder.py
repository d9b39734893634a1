"""The pseudo-message in which Dovecot, UW-IMAP and Pine store an mbox's metadata."""

from bulksift.features.core.errors import MessageParseError
from bulksift.features.mail.mime import parse_header_block

_SUBJECT = "DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA"
_BODY = (
    b"This text is part of the internal format of your mail folder, and is not a real message. "
    b"It is created automatically by the mail system software. If deleted, important folder data will be lost, "
    b"and it will be re-created with the data reset to initial values."
)
_MAX_BYTES = 2**14
_MESSAGE_FIELDS = frozenset(["date", "from", "subject", "message-id"])
_STORAGE_FIELDS = ("x-imap", "x-uid", "x-keywords", "x-status", "x-mozilla-", "status", "content-length", "lines")


def is_mbox_placeholder(raw_message: bytes) -> bool:
    """Return whether `raw_message` is the pseudo-message that stores an mbox's metadata, with no other content.

    A forged copy does not match: delivery adds fields such as `Received`, and the body must be a prefix of `_BODY`.
    """
    if len(raw_message) > _MAX_BYTES or _SUBJECT.encode() not in raw_message:
        return False

    try:
        header = parse_header_block(raw_message)
    except MessageParseError:
        return False

    has_known_fields = all(name in _MESSAGE_FIELDS or name.startswith(_STORAGE_FIELDS) for name in header.names)
    has_subject = header.first_values.get("subject", "").strip() == _SUBJECT
    has_system_sender = header.first_values.get("from", "").startswith("Mail System Internal Data")
    body = b" ".join(raw_message[header.body_offset :].split())
    return has_known_fields and has_subject and has_system_sender and _BODY.startswith(body)
