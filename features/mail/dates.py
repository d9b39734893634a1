"""Converts between mail date formats and Unix seconds. 0 means unknown."""

import time
from datetime import UTC, datetime
from email.utils import parsedate_tz
from functools import lru_cache
from typing import Any

# Timestamps outside this range come from unset or faulty clocks.
_MIN_TIMESTAMP = 86_400 * 365  # 1971
_MAX_TIMESTAMP = 4_102_444_800  # 2100
_EPOCH_ORDINAL = 719_163
_SECONDS = {f"{number:02d}": number for number in range(100)}
_MINUTES = {f":{digits}:": 60 * number for digits, number in _SECONDS.items()}
_HOURS = {digits: 3600 * number for digits, number in _SECONDS.items()}


@lru_cache(maxsize=2**14)
def _parse_timestamp(date_text: str) -> int:
    """Parse `date_text` into Unix seconds. Return 0 if it is invalid or fails `is_plausible_time`."""
    try:
        if fields := parsedate_tz(date_text[:100]):
            day = datetime(*fields[:3]).toordinal() - _EPOCH_ORDINAL
            seconds = day * 86_400 + fields[3] * 3600 + fields[4] * 60 + fields[5] - (fields[9] or 0)
        else:
            parsed_time = datetime.fromisoformat(date_text.strip())
            seconds = int(parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp())
    except ValueError, OverflowError, IndexError:
        return 0
    return seconds if is_plausible_time(seconds) else 0


def split_time_of_day(date_text: str) -> tuple[str, int]:
    """Return `date_text` with its time set to midnight, and the original time in seconds since midnight.

    Mail has few distinct days, so results that depend only on the day can be cached.
    """
    colon_index = date_text.find(":", 0, 100)
    try:
        seconds = (
            _HOURS[date_text[colon_index - 2 : colon_index]]
            + _MINUTES[date_text[colon_index : colon_index + 4]]
            + _SECONDS[date_text[colon_index + 4 : colon_index + 6]]
        )
    except KeyError:
        return date_text[:100], 0
    return f"{date_text[: colon_index - 2]}00:00:00{date_text[colon_index + 6 : 100]}", seconds


def parse_date(date_text: str) -> int:
    """Parse the RFC 5322, asctime or ISO 8601 `date_text` into Unix seconds. Return 0 if it is invalid.

    The default time zone is UTC.
    """
    day, seconds = split_time_of_day(date_text)
    midnight = _parse_timestamp(day)
    return midnight + seconds if midnight else 0


def is_plausible_time(timestamp: float) -> bool:
    """Return whether the Unix `timestamp` is between the years 1971 and 2100."""
    return _MIN_TIMESTAMP <= timestamp < _MAX_TIMESTAMP


def format_iso_time(timestamp: int) -> str | None:
    """Format the Unix `timestamp` as ISO 8601 in UTC. Return None if it is 0 (unknown)."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp)) if timestamp else None


def build_time_sort_keys(timestamps: Any) -> Any:
    """Return sort keys that order the array `timestamps` ascending, except that 0 (unknown) sorts last."""
    return (timestamps - 1).astype("uint64")
