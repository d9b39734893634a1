"""Signals for a message's MIME and HTML structure."""

from collections.abc import Hashable

from bulksift.features.mail.message import Message
from bulksift.features.signals.registry import Group

group = Group()


@group.register_numeric_signal(name="html", description="Is shown as HTML")
def has_html(message: Message) -> bool:
    """Return whether `message` is displayed as HTML."""
    return message.page is not None


@group.register_numeric_signal(name="html_only", description="Has no plain alternative, which mail programs add")
def is_html_only(message: Message) -> bool:
    """Return whether `message` is HTML without the plain-text alternative that mail clients add."""
    return message.page is not None and not message.has_alternative


@group.register_numeric_signal(name="tags", description="HTML tags")
def count_html_tags(message: Message) -> int:
    """Return the number of HTML tags in `message`."""
    return message.page.tag_count if message.page else 0


@group.register_numeric_signal(name="tables", description="Tables among its first tags")
def count_html_tables(message: Message) -> int:
    """Return the number of `table` tags in `message.page.tags`, the leading HTML tags of `message`."""
    return message.page.tags.count("table") + message.page.tags.count("TABLE") if message.page else 0


@group.register_numeric_signal(name="images", description="Images on the page")
def count_images(message: Message) -> int:
    """Return the number of images in the HTML of `message`."""
    return len(message.page.images) if message.page else 0


@group.register_numeric_signal(name="hidden_chars", description="Characters that a reader does not see")
def count_hidden_chars(message: Message) -> int:
    """Return the number of invisible characters in `message`."""
    return message.page.hidden_chars if message.page else 0


@group.register_numeric_signal(name="attachments", description="Attached files")
def count_attachments(message: Message) -> int:
    """Return the number of attachments of `message`."""
    return len(message.attachments)


@group.register_field(name="format", description="Its MIME type")
def get_mime_type(message: Message) -> Hashable:
    """Return the MIME type of `message`."""
    return message.format


@group.register_field(name="charset", description="The charset of its text")
def get_charset(message: Message) -> Hashable:
    """Return the charset of the text of `message`."""
    return message.charset


@group.register_field(name="encoding", description="The transfer encoding of its text")
def get_transfer_encoding(message: Message) -> Hashable:
    """Return the transfer encoding of the text of `message`."""
    return message.encoding


@group.register_field(name="attachment_type", description="The MIME type of its first attachment")
def get_attachment_type(message: Message) -> Hashable:
    """Return the MIME type of the first attachment of `message`, or an empty string if there is no attachment."""
    return message.attachments[0][0] if message.attachments else ""
