"""Per-message bit flags for the label model, sender profiles and cluster totals."""

from collections.abc import Sequence
from enum import IntFlag
from operator import itemgetter

from bulksift.features import thresholds
from bulksift.features.mail.addresses import get_domain
from bulksift.features.mail.domains import is_same_site
from bulksift.features.mail.message import Message
from bulksift.features.mail.services import is_shared_service
from bulksift.features.signals.catalogue import SIGNALS


class MessageFlag(IntFlag):
    """Facts about a message that are not signals.

    Only the label model reads the first two, since it is trained on forgeries of them. A site's forest would learn to
    trust a forged `Re:`.
    """

    CLAIMS_REPLY = 1
    QUOTES = 2
    CODE = 4  # contains a patch
    LIST_POST = 8  # came through a discussion list
    UNSUBSCRIBE = 16  # the sender, not a discussion list, offers to unsubscribe
    AUTOMATED = 32
    DISGUISED = 64  # has hidden text, impersonates its recipient, or has a Reply-To at another domain
    AUTHENTICATED = 128  # the sender's domain passed DMARC or DKIM at the receiving site
    HTML_ONLY = 256  # mail programs add a plain alternative
    # 512 is set in the runs of release 0.2.0.
    CONVERSING = 1024  # a provider's record says that it was sent, or is a reply
    REPORTED = 2048  # a provider's record says that its recipient reported it
    TEXTLESS_RECORD = 4096  # a provider's record without text: its terms are its fields
    FORGED = 8192  # fails authentication, or lacks its sender's usual authentication; never set for list posts
    FREE_MAILBOX = 16384  # anyone can have an address at its sender's domain
    UNVERIFIED = 32768  # external mail that did not pass authentication, at a site that checks it
    DISTRUSTED = 65536  # its From is untrusted: as `FORGED`, but including list posts and external reports
    ENCRYPTED = 131072  # its body is ciphertext, and any text and links are those of a notice


# Plain ints, because `IntFlag` arithmetic is slow.
AUTOMATED_FLAGS = int(MessageFlag.UNSUBSCRIBE | MessageFlag.AUTOMATED)  # any of these declares automated mail
BULK_FLAGS = int(AUTOMATED_FLAGS | MessageFlag.DISGUISED | MessageFlag.HTML_ONLY)  # any of these suggests bulk mail
QUOTING_REPLY_FLAGS = int(MessageFlag.CLAIMS_REPLY | MessageFlag.QUOTES)  # a quoting reply has both
_FLAG_BITS = {flag.name: flag.value for flag in MessageFlag}
_AUTO_REPLY_FIELDS = frozenset(["x-autoreply", "x-autorespond", "x-auto-response-suppress", "x-vacation-message"])
_select_flag_signals = itemgetter(
    *map(
        SIGNALS.index,
        ("unsubscribe", "automated", "sender_is_role", "html_only", "hidden_chars", "to_self", "reply_elsewhere"),
    )
)


def _is_auto_reply(message: Message) -> bool:
    """Return whether `message` is a reply with an auto-reply header other than `Auto-Submitted`.

    Those headers are `_AUTO_REPLY_FIELDS`, a `Precedence` that starts with "auto", and a null `Return-Path`.
    """
    headers = message.headers
    if not message.claims_reply:
        return False
    return (
        not headers.keys().isdisjoint(_AUTO_REPLY_FIELDS)
        or headers.get("precedence", "").lower().startswith("auto")
        or headers.get("return-path", "").strip() == "<>"
    )


def compute_message_flags(message: Message, numeric_signals: Sequence[int]) -> int:
    """Return the `MessageFlag` bits of `message`. `numeric_signals` is `compute_numeric_signals(message)`."""
    (
        has_unsubscribe,
        is_automated,
        is_role,
        is_html_only,
        hidden_chars,
        is_addressed_to_sender,
        has_different_reply_to,
    ) = _select_flag_signals(numeric_signals)
    authored = message.authored
    record = message.record

    is_disguised = (
        (hidden_chars > thresholds.Flags.HIDDEN_CHARS and hidden_chars > len(authored.text))
        or (is_addressed_to_sender and not message.headers.get("cc"))
        or (has_different_reply_to and not is_same_site(get_domain(message.reply_to), message.sender_domain))
    )
    is_textless_record = record is not None and not message.text

    return (
        _FLAG_BITS["CLAIMS_REPLY"] * message.claims_reply
        + _FLAG_BITS["QUOTES"] * (authored.quoted_chars > 0)
        + _FLAG_BITS["CODE"] * authored.has_code
        + _FLAG_BITS["LIST_POST"] * (message.list_name != "")
        + _FLAG_BITS["UNSUBSCRIBE"] * has_unsubscribe
        + _FLAG_BITS["AUTOMATED"] * (is_automated or is_role or _is_auto_reply(message))
        + _FLAG_BITS["DISGUISED"] * is_disguised
        + _FLAG_BITS["AUTHENTICATED"] * (message.authenticated is True)
        + _FLAG_BITS["FORGED"] * (message.authenticated is False and not message.list_name)
        + _FLAG_BITS["UNVERIFIED"] * message.is_unverified
        + _FLAG_BITS["DISTRUSTED"] * (message.authenticated is False or message.is_sender_unchecked)
        + _FLAG_BITS["ENCRYPTED"] * message.is_encrypted
        + _FLAG_BITS["HTML_ONLY"] * is_html_only
        + (_FLAG_BITS["CONVERSING"] * record.conversing + _FLAG_BITS["REPORTED"] * record.reported if record else 0)
        + _FLAG_BITS["TEXTLESS_RECORD"] * is_textless_record
        + _FLAG_BITS["FREE_MAILBOX"] * is_shared_service(message.sender_domain)
    )
