"""Signals for the conventions of human-written and of automated mail."""

from itertools import repeat

from stringzilla import contains

from bulksift.features import thresholds
from bulksift.features.core.hashing import encode_utf8, encode_utf8_all
from bulksift.features.mail.message import Message
from bulksift.features.signals.registry import Group

group = Group()
_ASCII_OPT_OUT_PHRASES = encode_utf8_all(
    ["unsubscrib", "opt-out", "opt out", "optout", "be removed", "abmelden", "abbestell", "darse de baja"]
)
_NON_ASCII_OPT_OUT_PHRASES = encode_utf8_all(
    ["désabonn", "désinscri", "odhlás", "odhláš", "отписа", "退订", "配信停止"]
)
_AUTOMATION_HEADERS = frozenset(["x-campaign", "x-campaignid", "x-campaign-id", "x-csa-complaints", "x-cron-env"])


@group.register_numeric_signal(name="signature", description="Has a signature below its text")
def has_signature(message: Message) -> bool:
    """Return whether `message` has a signature block below its text."""
    return message.authored.has_signature


@group.register_numeric_signal(name="sealed", description="Is signed with PGP or S/MIME")
def is_signed(message: Message) -> bool:
    """Return whether `message` is signed with PGP or S/MIME."""
    return message.is_signed


@group.register_numeric_signal(name="code", description="Holds a patch")
def has_patch(message: Message) -> bool:
    """Return whether `message` contains a patch."""
    return message.authored.has_code


@group.register_numeric_signal(
    name="unsubscribe", description="Its sender, and not a discussion list, offers to unsubscribe"
)
def has_unsubscribe_option(message: Message) -> bool:
    """Return whether the sender of `message`, not a discussion list, offers an unsubscribe option."""
    if message.list_name or "list-unsubscribe" in message.headers:
        return not message.list_name

    tail = encode_utf8(message.authored.text[-thresholds.Flags.OPT_OUT_CHARS :].lower())
    phrases = _ASCII_OPT_OUT_PHRASES if tail.isascii() else _ASCII_OPT_OUT_PHRASES + _NON_ASCII_OPT_OUT_PHRASES
    return any(map(contains, repeat(tail), phrases))


@group.register_numeric_signal(name="automated", description="A header says that a program sent it")
def is_automated(message: Message) -> bool:
    """Return whether a header of `message` declares that the message was generated automatically."""
    headers = message.headers
    return (
        headers.get("auto-submitted", "no")[:2].lower() != "no"
        or (not message.list_name and headers.get("precedence", "")[:4].lower() in ("bulk", "junk"))
        or not headers.keys().isdisjoint(_AUTOMATION_HEADERS)
    )
