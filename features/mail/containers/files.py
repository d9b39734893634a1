"""Files embedded in a container, which have a name but no MIME header."""

from functools import cache
from typing import NamedTuple

UNKNOWN_TYPE = "application/octet-stream"


class EmbeddedFile(NamedTuple):
    content_type: str
    data: bytes


@cache
def _load_content_types() -> dict[str, str]:
    """Return Python's built-in map from file extension to MIME type. The system's `mime.types` varies by host."""
    from mimetypes import MimeTypes  # lazy import: unused in most runs

    return MimeTypes().types_map[True]


def guess_content_type(file_name: str) -> str:
    """Return the MIME type for the extension of `file_name`, or `UNKNOWN_TYPE` if the extension is unknown."""
    _, dot, extension = file_name.strip().rpartition(".")
    return _load_content_types().get(dot + extension.lower(), UNKNOWN_TYPE)
