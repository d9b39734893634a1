"""ISO weeks in UTC, numbered consecutively. Week 0 represents undated mail."""

import re
from datetime import date, timedelta
from typing import Any

from bulksift.features.core.errors import InputError

UNDATED = "undated"
WEEK_NAME = re.compile(r"\d{4}-W\d\d")  # the output of `format_week`
WEEK_GLOB = "[0-9][0-9][0-9][0-9]-W[0-9][0-9]"  # the same format as a glob
_FIRST_MONDAY = date(1969, 12, 29)
_WEEK_INPUT_PATTERN = re.compile(r"\s*(\d{4})-?W(\d\d?)\s*", re.I)


def compute_week_numbers(timestamps: Any) -> Any:
    """Return the week number of `timestamps`, a scalar or an array of Unix seconds."""
    return (timestamps // 86_400 + 3) // 7


def get_week_start(week_number: int) -> int:
    """Return the start of the week `week_number` in Unix seconds."""
    return (7 * week_number - 3) * 86_400


def format_week(week_number: int) -> str:
    """Return the ISO name of `week_number`, such as `2002-W30`, or `UNDATED` if `week_number` is 0."""
    year, iso_week, _ = (_FIRST_MONDAY + timedelta(weeks=week_number)).isocalendar()
    return f"{year}-W{iso_week:02d}" if week_number else UNDATED


def parse_week(week_name: str) -> int:
    """Return the week number of the ISO `week_name`, such as `2002-W30`. Raise `InputError` if the name is invalid."""
    match = _WEEK_INPUT_PATTERN.fullmatch(week_name)
    if not match:
        raise InputError(f"{week_name}: not a week; write it as 2002-W30")

    try:
        return (date.fromisocalendar(int(match[1]), int(match[2]), 1) - _FIRST_MONDAY).days // 7
    except ValueError as error:
        raise InputError(f"{week_name}: {match[1]} has no week {match[2]}") from error


def parse_weeks(week_range: str) -> range:
    """Parse `week_range`, which is one ISO week name, `FIRST..LAST` or `all`, into a range of week numbers."""
    if week_range.lower() == "all":
        return range(1, 2**20)

    first, _, last = week_range.partition("..")
    weeks = range(parse_week(first), parse_week(last or first) + 1)
    if not weeks:
        raise InputError(f"{week_range}: the last week is before the first")
    return weeks
