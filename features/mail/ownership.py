"""Determines the senders and recipients of a message, for erasure."""

from typing import NamedTuple

from bulksift.features.core.errors import MessageParseError
from bulksift.features.mail.addresses import parse_address, parse_addresses
from bulksift.features.mail.boundary import HeaderSplitter
from bulksift.features.mail.deliveries import Delivery
from bulksift.features.mail.report_messages import unwrap_message


class SenderAndRecipients(NamedTuple):
    """The sender and recipient addresses of a message."""

    senders: set[str]
    delivered_to: set[str]  # every address that this copy passed through: aliases, and the mailbox behind them
    header_recipients: list[str]  # the first in To, or an empty string; then all in To and Cc

    @property
    def recipients(self) -> set[str]:
        """The addresses in `delivered_to` or, if that set is empty, the first address of the `To` field."""
        return self.delivered_to or set(self.header_recipients[:1])


def read_sender_and_recipients(delivery: Delivery, splitter: HeaderSplitter) -> SenderAndRecipients | None:
    """Return the sender and recipient addresses of `delivery`, or None if its header cannot be parsed.

    `splitter` determines which delivery fields are trusted.
    """
    try:
        _, header_blocks, reports = unwrap_message(delivery.raw, splitter)
    except MessageParseError:
        return None

    participants = SenderAndRecipients(set(), {recipient for report in reports for recipient in report.recipients}, [])
    for header in header_blocks:
        participants.delivered_to.update(splitter.find_delivery_addresses(header))
        for name, value in zip(header.names, header.values, strict=False):
            if name == "from":
                participants.senders.update([parse_address(value), *parse_addresses(value)])

    get_field = header_blocks[-1].first_values.get
    participants.header_recipients.extend(
        [
            parse_address(get_field("to", "")),
            *parse_addresses(get_field("to", "")),
            *parse_addresses(get_field("cc", "")),
        ]
    )
    return participants
