"""A worker's timeouts, and message parsing that falls back to a prefix after a timeout."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from bulksift.features.mail.attached.isolation import set_attachment_timeout
from bulksift.features.mail.message import Message
from bulksift.features.parser import MessageParser

log = logging.getLogger(__name__)


class Timeout(BaseException):
    """Raised when a time limit expires. Not an `Exception`, so that no parser handles it as corrupt input."""


class _ParseAttempt(NamedTuple):
    """The size and time limits of one attempt to parse a message."""

    prefix_bytes: int | None  # of the message; None for all of it
    timeout_seconds: float  # of wall-clock time
    file_timeout_seconds: float  # of CPU time, for each PDF or image


_PARSE_ATTEMPTS = (_ParseAttempt(None, 1.5, 0.5), _ParseAttempt(2**16, 0.5, 0), _ParseAttempt(2**12, 3, 0))


def raise_timeout(*_: object) -> None:
    """Raise `Timeout`. `limit_time` requires this as the SIGALRM handler."""
    raise Timeout


@contextmanager
def limit_time(timeout_seconds: float) -> Iterator[None]:
    """Raise `Timeout` in the main thread if the block takes longer than `timeout_seconds`."""
    signal.setitimer(signal.ITIMER_REAL, timeout_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def parse_with_timeout(parser: MessageParser, raw_message: bytes) -> Message:
    """Parse `raw_message` with `parser`, and return the message.

    After a timeout, retry with the next, shorter prefix in `_PARSE_ATTEMPTS`. Raise `Timeout` if every attempt times
    out.
    """
    for attempt in _PARSE_ATTEMPTS:
        try:
            with limit_time(attempt.timeout_seconds), set_attachment_timeout(attempt.file_timeout_seconds):
                message = parser.parse_bytes("-", raw_message[: attempt.prefix_bytes])
        except Timeout:
            continue

        if attempt.prefix_bytes is not None:
            log.warning(
                "reading %d bytes timed out; scoring at most the first %d", len(raw_message), attempt.prefix_bytes
            )
        return message

    raise Timeout
