"""Parse input into messages, from either raw mail or a provider's records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

from bulksift.features.mail.boundary import DEFAULT_SPLITTER, HeaderSplitter, TrustBoundary
from bulksift.features.mail.deliveries import Delivery
from bulksift.features.mail.mailboxes import build_delivery, read_stream
from bulksift.features.mail.message import Message
from bulksift.features.mail.ownership import SenderAndRecipients, read_sender_and_recipients
from bulksift.features.mail.parsing import read_envelope, read_message
from bulksift.features.signals.catalogue import FIELDS, SIGNALS

if TYPE_CHECKING:
    from bulksift.features.provider.schema import Schema


@dataclass(frozen=True)
class MessageParser:
    """Parses provider records with `schema` or, if that is None, raw mail with `splitter`."""

    schema: Schema | None = None
    splitter: HeaderSplitter = DEFAULT_SPLITTER

    def with_boundary(self, boundary: TrustBoundary, at_delivery: bool = False) -> MessageParser:
        """Return a copy of this parser that applies the trust `boundary`.

        If `at_delivery` is true, a missing authentication result does not count as a failure.
        """
        return MessageParser(self.schema, HeaderSplitter(boundary, at_delivery))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The column names of `Signals.signals`, followed by the column names of `Signals.fields`."""
        return SIGNALS + FIELDS + (self.schema.fields if self.schema else ())

    def split_stream(self, stream: IO[bytes], source_name: str) -> Iterator[Delivery]:
        """Split `stream` into unparsed messages or provider records. `source_name` identifies the stream."""
        return read_stream(stream, source_name, is_record_format=self.schema is not None)

    def parse_delivery(self, delivery: Delivery) -> Message:
        """Parse `delivery` into a `Message`."""
        return self.schema.parse_record(delivery) if self.schema else read_message(delivery, self.splitter)

    def read_envelope(self, delivery: Delivery) -> Message:
        """Return a `Message` with at least the id, source and arrival time of `delivery`."""
        return self.schema.parse_record(delivery) if self.schema else read_envelope(delivery)

    def read_sender_and_recipients(self, delivery: Delivery) -> SenderAndRecipients | None:
        """Return the sender and recipient addresses of `delivery`, or None if `delivery` cannot be parsed."""
        return (
            self.schema.read_sender_and_recipients(delivery)
            if self.schema
            else read_sender_and_recipients(delivery, self.splitter)
        )

    def parse_bytes(self, source_name: str, raw_bytes: bytes) -> Message:
        """Parse `raw_bytes`, read from `source_name`, as one message or one provider record without a length prefix."""
        return self.parse_delivery(
            Delivery(source_name, raw_bytes) if self.schema else build_delivery(source_name, raw_bytes)
        )
