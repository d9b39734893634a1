"""The compressed RTF body of an Outlook message (MS-OXRTFCP), which may encapsulate HTML (MS-OXRTFEX)."""

import re
import struct
import zlib
from typing import NamedTuple

from bulksift.features.mail.containers.budget import Budget, ContainerError

_HEADER = struct.Struct("<II4sI")  # compressed size, raw size, compression type, CRC
_SIZE_FIELD_BYTES = 4  # the compressed size excludes its own field
_COMPRESSED = b"LZFu"
_MAX_EXPANSION = 8  # 17 bytes hold 8 references of 17 bytes each
_CRC_MASK = 0xFFFFFFFF
_HTML_MARKER = re.compile(r".{0,200}?\\fromhtml1", re.S)
# Each of these two patterns consumes escaped characters first, so that `\\htmlrtf` is not taken for a control word.
_HTML_TOKEN = re.compile(r"\\[\\{}]|(?P<tag>\\\*\\htmltag\d*+ ?)|\\htmlrtf(?P<is_end>0)?1? ?")
_STATE_TOKEN = re.compile(r"\\[\\{}]|([{}]|\\f\d++)")
_SURROGATE = re.compile("[\ud800-\udfff]")


class RtfBody(NamedTuple):
    content_type: str
    text: str


def _decompress_rtf_prefix(compressed_rtf_bytes: bytes, max_bytes: int) -> bytes:
    """Decompress `compressed_rtf_bytes`, and return at most the first `max_bytes` bytes of the RTF.

    `compressed_rtf.decompress` has no output limit, so it is called with a truncated stream and a recomputed header.
    """
    from compressed_rtf import decompress  # lazy import: unused in most runs

    compressed_size, _, compression, _ = _HEADER.unpack_from(compressed_rtf_bytes)
    stream = compressed_rtf_bytes[_HEADER.size : compressed_size + _SIZE_FIELD_BYTES]
    if compression != _COMPRESSED:
        return stream[:max_bytes]

    max_stream_bytes = max_bytes // _MAX_EXPANSION
    if len(stream) > max_stream_bytes:
        stream = _truncate_stream(stream, max_stream_bytes)

    crc = zlib.crc32(stream, _CRC_MASK) ^ _CRC_MASK
    header = _HEADER.pack(len(stream) + _HEADER.size - _SIZE_FIELD_BYTES, max_bytes, compression, crc)
    return decompress(header + stream)


def _truncate_stream(compressed_stream: bytes, max_bytes: int) -> bytes:
    """Return the longest prefix of `compressed_stream` that has only complete runs and at most `max_bytes` bytes.

    `compressed_stream` must be longer than `max_bytes`. A run is a control byte and 8 tokens. A token has 2 bytes if
    its control bit is set, and otherwise 1.
    """
    offset = 0
    while (next_offset := offset + 9 + compressed_stream[offset].bit_count()) <= max_bytes:
        offset = next_offset
    return compressed_stream[:offset]


def _deencapsulate_html(rtf_source: str) -> str:
    """Return `rtf_source` with its `htmltag` groups as ordinary text, and without the text in `htmlrtf` sections."""
    segments = []
    offset = 0
    is_rtf_only = False
    for token in _HTML_TOKEN.finditer(rtf_source):
        if token[0][1] in "\\{}":
            continue

        segment = rtf_source[offset : token.start()]
        if is_rtf_only:  # groups and fonts still apply to the text that follows
            segment = "\n".join(filter(None, _STATE_TOKEN.findall(segment)))
        segments.append(segment)

        offset = token.end()
        if not token["tag"]:
            is_rtf_only = not token["is_end"]

    segments.append(rtf_source[offset:])
    # RTF ignores a line break, but it ends the preceding control word.
    return "\n".join(segments)


def read_compressed_rtf(compressed_rtf_bytes: bytes, budget: Budget) -> RtfBody:
    """Return an `RtfBody` with the HTML that `compressed_rtf_bytes` encapsulates, or else with its plain text.

    The decompressed size is deducted from `budget`. Raise `ContainerError` if `compressed_rtf_bytes` is malformed.
    """
    from striprtf.striprtf import rtf_to_text  # lazy import: unused in most runs

    try:
        rtf = _decompress_rtf_prefix(compressed_rtf_bytes, max(budget.remaining_rtf_bytes, 0))
    except Exception as error:  # the library raises the base class
        budget.remaining_rtf_bytes -= _MAX_EXPANSION * len(compressed_rtf_bytes)
        raise ContainerError(f"compressed RTF is malformed: {error}") from error

    budget.remaining_rtf_bytes -= len(rtf)
    if not rtf.startswith(b"{\\rtf"):
        raise ContainerError("decompressed data has no RTF signature")

    source = rtf.rstrip(b"\0").decode("cp1252", "replace")
    is_html = _HTML_MARKER.match(source) is not None
    try:
        text = rtf_to_text(_deencapsulate_html(source) if is_html else source, errors="replace")
    except (LookupError, ValueError) as error:
        raise ContainerError(f"RTF is malformed: {error}") from error

    return RtfBody("text/html" if is_html else "text/plain", _SURROGATE.sub("\ufffd", text))
