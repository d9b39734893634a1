"""The parsed form of one message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bulksift.features.core.caching import TextCache
from bulksift.features.mail.addresses import COMBINING_MARKS, DOMAIN_CHARACTER, parse_address
from bulksift.features.mail.attached.isolation import Content
from bulksift.features.mail.authored_text import AuthoredText
from bulksift.features.mail.contacts import Contact
from bulksift.features.mail.html.page import Page
from bulksift.features.mail.links import WebLink
from bulksift.features.mail.mime import Headers

ID_BYTES = 16
_BRACKETED_ID = re.compile(r"<([^<>]++)>")
_MAX_RECIPIENT_FIELD_CHARS = 2000  # of To and of Cc: about fifty addresses
_LOCAL_CHARACTER = rf"[\w.+={COMBINING_MARKS}-]"
# For counting recipients, where an address in a display name is harmless. The full grammar takes ten times as long.
_BARE_ADDRESS = re.compile(rf"(?<!{_LOCAL_CHARACTER}){_LOCAL_CHARACTER}++@{DOMAIN_CHARACTER}++")
# The messages of a thread repeat the same recipients.
_recipient_cache = TextCache(lambda recipient_fields: _BARE_ADDRESS.findall(recipient_fields.lower()))
_EMPTY_AUTHORED_TEXT = AuthoredText("", "", 0, False, False)


class Record(NamedTuple):
    """The fields of a provider's record that mail does not have."""

    terms: list[int]  # `field=value` for each unmapped field; 0 where it is empty
    text_hash: str = ""
    conversing: bool = False
    reported: bool = False


@dataclass(slots=True)
class Message:
    """One message, or one record of a provider, as the signals and terms read it."""

    id: bytes
    source: str
    problem: str = ""
    received: int = 0
    size: int = 0  # in bytes
    headers: Headers = field(default_factory=dict)
    message_id: str = ""  # as written
    parent: str = ""  # the Message-ID that it claims to answer, without brackets
    subject: str = ""
    normalized_subject: str = ""  # the subject without "Re:" and "Fwd:"
    sender: str = ""
    sender_domain: str = ""
    addressee: str = ""  # the first in To
    list_name: str = ""  # of the discussion list that it came through
    mailbox: str = ""  # the recipient of this copy
    dkim: str = ""  # the signing domain, as claimed
    client_ip: str = ""  # of the external host that delivered it to the site
    envelope_sender: str = ""  # the bounce address
    authenticated: bool | None = None  # the site's result for the sender's domain; None if inconclusive
    is_unverified: bool = False  # it came from outside, the site checks such mail, and it did not pass
    is_sender_unchecked: bool = False  # it arrived inside an external report; the site checked only the report
    text: str = ""  # all visible text
    authored: AuthoredText = _EMPTY_AUTHORED_TEXT
    prose: str = ""  # the authored text without its links
    page: Page | None = None  # None for plain text
    links: Sequence[WebLink] = ()
    hosts: Sequence[str] = ()  # the distinct destination and wrapper hosts of its links
    main_link: WebLink | None = None  # the first link to the dominant linked domain, if there is one
    link_context: tuple[str, str] = ("", "")  # the text before that link, and after it
    contacts: Sequence[Contact] = ()  # in its prose
    # Extracted only if the authored text is short. Their text is appended to the authored text.
    attachment_contents: Sequence[Content] = ()
    attachments: list[tuple[str, str]] = field(default_factory=list)  # type, digest
    format: str = ""
    charset: str = ""
    encoding: str = ""
    has_alternative: bool = False
    is_signed: bool = False  # signed with PGP or S/MIME
    is_encrypted: bool = False  # its body is ciphertext, and any readable text is a placeholder
    has_scanner_notice: bool = False  # it was cut from a short authored text
    feedback: str = ""  # the label from the abuse report that carried it
    record: Record | None = None
    suspect_words: tuple[str, ...] = ()  # the user-configured words to count in it

    @property
    def recipients(self) -> list[str]:
        """The mailbox that received this copy, followed by the other addresses in To and Cc."""
        to_field = self.headers.get("to", "")[:_MAX_RECIPIENT_FIELD_CHARS]
        cc_field = self.headers.get("cc", "")[:_MAX_RECIPIENT_FIELD_CHARS]
        recipient_fields = f"{to_field} {cc_field}"
        return list(dict.fromkeys([self.mailbox, *_recipient_cache[recipient_fields]]))

    @property
    def reply_to(self) -> str:
        """The Reply-To address, or an empty string."""
        return parse_address(self.headers["reply-to"]) if "reply-to" in self.headers else ""

    @property
    def external_reply_to(self) -> str:
        """The Reply-To address, or an empty string if it is `sender`, occurs in `list_name` or is in `recipients`."""
        reply_to = self.reply_to
        if reply_to == self.sender or reply_to in self.list_name or reply_to in self.recipients:
            return ""
        return reply_to

    @property
    def claims_reply(self) -> bool:
        """Whether the message has a parent Message-ID or a reply or forward prefix in its subject."""
        return self.parent != "" or len(self.normalized_subject) < len(self.subject)


def strip_id_brackets(message_id: str) -> str:
    """Return `message_id` without its angle brackets."""
    match = _BRACKETED_ID.search(message_id)
    return match[1] if match else message_id.strip()
