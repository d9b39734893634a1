"""The text and the links of an SVG image."""

import re
import zlib

from bulksift.features.mail import limits
from bulksift.features.mail.encodings import decode_text

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW_BITS = 31
_GZIP_PROBE_BYTES = 4096
_PROLOG = r"(?:\s++|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*+(?:\[.*?\]\s*+)?>)*+"
_SVG_ROOT = re.compile(rf"{_PROLOG}(?=<(?:(?P<prefix>[\w.-]++):)?svg[\s>])", re.I | re.S)
_XML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+<|\xff\xfe|\xfe\xff")
_DECLARED_CHARSET = re.compile(rb"<\?xml[^>]{0,100}?encoding=[\"']([\w-]{1,40})")
_PREFIXED_HREF = re.compile(r"(?<=\s)[\w.-]++:href(?=\s*+=)")
_BLOCK_END = re.compile(r"</text\s*+>|(?=<tspan\s[^<>]{0,200}?\b(?:x|d?y)=)")
_UNRENDERED_TAG = re.compile(r"<(/?)(?:desc|metadata)(?=[\s>])")


def _decode_xml(xml_bytes: bytes) -> str:
    """Decode `xml_bytes` with the charset in its XML declaration. Return "" if `xml_bytes` is not XML."""
    if not _XML_START.match(xml_bytes):
        return ""

    declaration = _DECLARED_CHARSET.match(xml_bytes)
    charset = declaration[1].decode() if declaration else ""
    return decode_text(xml_bytes[: limits.MAX_MARKUP_CHARS], "" if charset.lower().startswith("utf") else charset)


def _decompress_svgz(gzip_bytes: bytes) -> bytes:
    """Return the decompressed SVG in `gzip_bytes`, or empty bytes if the stream is corrupt or contains no SVG.

    If the content is not an SVG, only its first `_GZIP_PROBE_BYTES` bytes are decompressed.
    """
    try:
        prefix = zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(gzip_bytes, _GZIP_PROBE_BYTES)
        if not _SVG_ROOT.match(_decode_xml(prefix)):
            return b""
        return zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(gzip_bytes, limits.MAX_MARKUP_CHARS)
    except zlib.error:
        return b""


def convert_svg_to_html(file_bytes: bytes) -> str | None:
    """Return HTML with the visible text and links of the SVG or SVGZ `file_bytes`, or None for any other format."""
    source = _decode_xml(_decompress_svgz(file_bytes) if file_bytes.startswith(_GZIP_MAGIC) else file_bytes)
    root = _SVG_ROOT.match(source)
    if root is None:
        return None

    # The HTML parser resolves no XML namespaces.
    markup = source[root.end() :]
    if prefix := root["prefix"]:
        markup = markup.replace(f"<{prefix}:", "<").replace(f"</{prefix}:", "</")
    markup = _PREFIXED_HREF.sub("href", markup)

    # The HTML renderer would join separately positioned lines, and include `desc` and `metadata` text.
    markup = _BLOCK_END.sub("\n\\g<0>", markup)
    return _UNRENDERED_TAG.sub(r"<\1title", markup)
