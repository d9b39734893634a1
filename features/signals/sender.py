"""Signals for a message's claimed sender."""

import re
from collections.abc import Hashable

from bulksift.features.core.caching import TextCache
from bulksift.features.mail.message import Message
from bulksift.features.signals.registry import Group
from bulksift.features.signals.shapes import compute_character_classes, extract_punctuation

group = Group()
_ROLE_SUBSTRING = re.compile(r"n(?:ot?[-_.]?reply|ewsletter|otif)|m(?:ailer|arketing)|bo(?:unce|t(?:[-_.+]|$))|daemon")
_ROLE_PREFIX = re.compile(
    r"(?:info|news|sales|support|offers?|deals?|promo\w*|admin|service|alerts?|updates?|billing|contact)(?:[-_.+]|$)"
)


def _is_role_address(sender_address: str) -> bool:
    """Return whether the local part of `sender_address` names a role account, such as `no-reply` or `sales`."""
    local_part = sender_address.partition("@")[0]
    return bool(_ROLE_PREFIX.match(local_part) or _ROLE_SUBSTRING.search(local_part))


_ROLE_ADDRESS_CACHE = TextCache(_is_role_address)


@group.register_numeric_signal(name="sender_named", description="`From` has a name beside the address")
def has_sender_name(message: Message) -> bool:
    """Return whether the `From` header of `message` has a display name."""
    from_header = message.headers.get("from", "")[:200]
    return from_header.find("<") > 1 or "(" in from_header


@group.register_numeric_signal(name="sender_digits", description="Digits before the sender's `@`")
def count_sender_digits(message: Message) -> int:
    """Return the number of digits in the local part of the sender address of `message`."""
    return compute_character_classes(message.sender.partition("@")[0]).count(b"0")


@group.register_numeric_signal(
    name="sender_is_role", description="The sender is a role, such as `no-reply` or `sales`, and no person"
)
def is_role_sender(message: Message) -> bool:
    """Return whether the sender of `message` is a role account, such as `no-reply` or `sales`."""
    return _ROLE_ADDRESS_CACHE[message.sender]


@group.register_numeric_signal(name="reply_elsewhere", description="Asks for answers at another address")
def has_different_reply_to(message: Message) -> bool:
    """Return whether the `Reply-To` address of `message` differs from the sender address.

    Return False if the `Reply-To` local part occurs in `To` or `Cc`, as a mailing list's address does.
    """
    headers = message.headers
    if "reply-to" not in headers or (reply_to := message.reply_to) in ("", message.sender):
        return False
    return reply_to.partition("@")[0] not in f"{headers.get('to', '')[:999]}{headers.get('cc', '')[:999]}".lower()


@group.register_field(name="sender", description="The sender's address")
def get_sender(message: Message) -> Hashable:
    """Return the sender address of `message`."""
    return message.sender


@group.register_field(name="sender_domain", description="The sender's domain")
def get_sender_domain(message: Message) -> Hashable:
    """Return the sender domain of `message`."""
    return message.sender_domain


@group.register_field(name="sender_tld", description="The sender's top-level domain")
def get_sender_tld(message: Message) -> Hashable:
    """Return the top-level domain of the sender of `message`."""
    return (message.sender_domain.rpartition(".")[2],)


@group.register_field(name="sender_shape", description="The punctuation of `From`")
def get_from_header_punctuation(message: Message) -> Hashable:
    """Return the punctuation pattern of the `From` header of `message`."""
    return (extract_punctuation(message.headers.get("from", "")),)
