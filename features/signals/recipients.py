"""Signals for a message's recipient headers."""

from collections.abc import Hashable

from bulksift.features.mail.message import Message
from bulksift.features.signals.registry import Group
from bulksift.features.signals.shapes import extract_punctuation

group = Group()


@group.register_numeric_signal(name="to_count", description="Addresses in `To`")
def count_to_addresses(message: Message) -> int:
    """Return the number of addresses in the `To` header of `message`."""
    return message.headers.get("to", "").count("@")


@group.register_numeric_signal(name="cc_count", description="Addresses in `Cc`")
def count_cc_addresses(message: Message) -> int:
    """Return the number of addresses in the `Cc` header of `message`."""
    return message.headers.get("cc", "").count("@")


@group.register_numeric_signal(name="to_named", description="The first recipient has a name")
def has_recipient_name(message: Message) -> bool:
    """Return whether the `To` header of `message` has a display name before its first `<`."""
    return message.headers.get("to", "").find("<") > 1


@group.register_numeric_signal(name="to_self", description="Is addressed to its own sender")
def is_addressed_to_sender(message: Message) -> bool:
    """Return whether the first `To` address of `message` is non-empty and equals the sender address."""
    return message.addressee == message.sender != ""


@group.register_field(name="to_shape", description="The punctuation of `To`")
def get_to_header_punctuation(message: Message) -> Hashable:
    """Return the punctuation pattern of the `To` header of `message`."""
    return (extract_punctuation(message.headers.get("to", "")),)
