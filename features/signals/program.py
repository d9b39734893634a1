"""Signals of the program that sent a message."""

import re
from collections.abc import Hashable
from functools import cache, lru_cache

from bulksift.features.mail.dates import parse_date, split_time_of_day
from bulksift.features.mail.domains import is_same_site
from bulksift.features.mail.message import Message
from bulksift.features.signals.registry import Group
from bulksift.features.signals.shapes import compute_character_classes

group = Group()
_CLIENT_HEADERS = frozenset(
    ("mime-version", "content-type", "content-disposition", "content-language", "importance")
    + ("x-priority", "x-msmail-priority", "x-mimeole", "x-mailer", "user-agent", "x-accept-language")
)
_VERSION_START = re.compile(r"[\d/(\[]")
_MISSING_DATE_SKEW = 1000  # one more than the maximum skew in hours


def _get_mailer_header(message: Message) -> str:
    """Return the `X-Mailer` or else the `User-Agent` header of `message`, or an empty string."""
    return message.headers.get("x-mailer") or message.headers.get("user-agent", "")


@lru_cache(maxsize=4096)
def _strip_version(mailer_header: str) -> str:
    """Return the program name in `mailer_header`, without its version."""
    return _VERSION_START.split(mailer_header)[0]


@cache
def _join_header_names(header_names: frozenset[str]) -> str:
    """Return `header_names`, sorted and separated by spaces."""
    return " ".join(sorted(header_names))


@lru_cache(maxsize=4096)
def _parse_midnight_date(midnight_date: str) -> tuple[int, bytes, str]:
    """Return the timestamp, format pattern and time zone of `midnight_date`, a `Date` value with the time 00:00:00.

    The result is cached because many messages have the same calendar date.
    """
    return (
        parse_date(midnight_date),
        compute_character_classes(midnight_date).replace(b"0", b""),
        midnight_date.rpartition(":")[2][2:].strip()[:20],
    )


@lru_cache(maxsize=1)  # three consecutive signals call it with the same value
def _parse_date_header(date_header: str) -> tuple[int, bytes, str]:
    """Return the timestamp (0 if invalid), format pattern and time zone of the `Date` value `date_header`."""
    midnight_date, seconds_since_midnight = split_time_of_day(date_header)
    midnight, shape, time_zone = _parse_midnight_date(midnight_date)
    return midnight and midnight + seconds_since_midnight, shape, time_zone


@group.register_numeric_signal(name="id_from_sender", description="Its Message-ID is of the sender's site")
def has_sender_domain_in_message_id(message: Message) -> bool:
    """Return whether the Message-ID of `message` has the same registered domain as the sender address."""
    return is_same_site(message.message_id.rstrip(">").rpartition("@")[2].lower(), message.sender_domain)


@group.register_numeric_signal(name="date_skew", description="Hours between its `Date` and its arrival")
def measure_date_skew(message: Message) -> int:
    """Return the difference, in hours, between the `Date` header of `message` and the arrival time.

    The result is `_MISSING_DATE_SKEW` for a missing or invalid `Date`, and is otherwise capped below that value.
    """
    sent_time = _parse_date_header(message.headers.get("date", ""))[0]
    return min(abs(message.received - sent_time) // 3600, _MISSING_DATE_SKEW - 1) if sent_time else _MISSING_DATE_SKEW


@group.register_numeric_signal(name="mailer_named", description="Names the program that wrote it")
def has_mailer_name(message: Message) -> bool:
    """Return whether `message` has a non-empty `X-Mailer` or `User-Agent` header."""
    return _get_mailer_header(message) != ""


@group.register_numeric_signal(name="urgent", description="Claims a high priority")
def has_high_priority(message: Message) -> bool:
    """Return whether the `X-Priority` header of `message` is empty or starts with 1 or 2, the high priorities."""
    return message.headers.get("x-priority", "3")[:1] in "12"


@group.register_numeric_signal(name="organization", description="Names its sender's organization")
def has_organization(message: Message) -> bool:
    """Return whether `message` has an `Organization` header."""
    return "organization" in message.headers


@group.register_numeric_signal(name="dkim_aligned", description="Claims a DKIM signature of the sender's site")
def is_dkim_aligned(message: Message) -> bool:
    """Return whether `message` has a DKIM signature, verified or not, for the sender's registered domain."""
    return is_same_site(message.dkim, message.sender_domain)


@group.register_field(name="mailer", description="The program's name, without its version")
def get_mailer_name(message: Message) -> Hashable:
    """Return the name of the mail client of `message`, without its version."""
    return _strip_version(_get_mailer_header(message)[:60])


@group.register_field(name="header_set", description="Which of the headers that mail programs write it has")
def get_client_header_names(message: Message) -> Hashable:
    """Return the names in `_CLIENT_HEADERS` that are present in `message`, sorted and separated by spaces."""
    return _join_header_names(_CLIENT_HEADERS.intersection(message.headers))


@group.register_field(name="id_shape", description="The punctuation, rough length and letter case of its Message-ID")
def get_message_id_pattern(message: Message) -> Hashable:
    """Return the punctuation, approximate length and letter case of the Message-ID of `message`."""
    shape = compute_character_classes(message.message_id.partition("@")[0])
    has_lower, has_upper = ord("a") in shape, ord("A") in shape
    return shape.translate(None, b"0aA")[:8], len(shape) // 4, has_lower, has_upper


@group.register_field(name="date_shape", description="How its `Date` is spelt")
def get_date_format_pattern(message: Message) -> Hashable:
    """Return the format pattern of the `Date` header of `message`."""
    return _parse_date_header(message.headers.get("date", ""))[1:2]


@group.register_field(name="zone", description="The time zone of its `Date`")
def get_time_zone(message: Message) -> Hashable:
    """Return the time zone in the `Date` header of `message`."""
    return _parse_date_header(message.headers.get("date", ""))[2:]
