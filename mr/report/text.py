"""Escaping of untrusted mail text for terminals and HTML."""

import html
import re

# Control characters, line separators, bidirectional controls and surrogates.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` with each match of `_CONTROL_CHARACTER` replaced by a backslash escape, for terminal output."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_html(value: object) -> str:
    """Return `str(value)` with HTML markup and control characters escaped."""
    text = str(value)
    return html.escape(text if text.isprintable() else escape_control_characters(text))
