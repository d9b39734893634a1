"""Files inside plain text: uuencode, `begin-base64` and PGP's ASCII armor.

A mail client displays these blocks as text, so any plain text inside a block is retained in the body.
"""

import binascii
import io
import re
from itertools import islice

from bulksift.features.mail import limits
from bulksift.features.mail.containers.files import EmbeddedFile, guess_content_type

PGP_CONTENT_TYPE = "application/pgp-encrypted"

_LINE_END = rb"[ \t]{0,8}+(?:\n|\Z)"
_MODE_AND_NAME = rb" [0-7]{3,4} (?P<name>[^\n]{1,255}+)\n\n?"
_BASE64_LINES = rb"(?P<lines>(?:[A-Za-z0-9+/]{40,1000}+={0,2}+" + _LINE_END + rb")*+"
_BASE64_LAST_LINE = rb"(?:[A-Za-z0-9+/]{1,40}+={0,2}+(?:\n|\Z))?"
# A full line encodes 45 bytes and may have a checksum. Transports strip trailing spaces, which old encoders write
# for zero, so shorter `M` lines match too, but only in a block that has its `end`.
_UUENCODE_BLOCK = re.compile(
    rb"begin" + _MODE_AND_NAME + rb"(?P<lines>"
    rb"(?:M[ -`]{0,62}+\n)*+(?:[!-L][ -`]{0,62}+\n)?(?=(?:[` ]?\n)?end" + _LINE_END + rb")"
    rb"|(?:M[ -`]{60,62}+(?:\n|\Z))++(?:[!-L][!-`]{4,61}+(?:\n|\Z))?"
    rb")(?:`(?:\n|\Z)| ?\n(?=end))?(?:end" + _LINE_END + rb")?"
)
# A short last line could be a word, so it needs padding or the terminator.
_BASE64_BLOCK = re.compile(
    rb"begin-base64" + _MODE_AND_NAME + _BASE64_LINES + rb"(?:" + _BASE64_LAST_LINE + rb"(?:(?<==\n)|(?=====)))?)"
    rb"(?:====" + _LINE_END + rb")?"
)
_PGP_BLOCK = re.compile(
    rb"-----BEGIN PGP MESSAGE-----" + _LINE_END + rb"(?P<headers>(?:\w{1,20}+: [^\n]{0,200}+\n){0,8}+)[ \t]*+\n?"
    + _BASE64_LINES + _BASE64_LAST_LINE + rb")(?:=[A-Za-z0-9+/]{4}\n)?-----END PGP MESSAGE-----" + _LINE_END
)  # fmt: skip
_BLOCK_START = re.compile(rb"\n(?=begin(?:-base64)? [0-7]{3}|-----BEGIN PGP MESSAGE)")
_TEXT_BLOCK_START = re.compile(r"begin(?:-base64)? [0-7]{3}")

# The uuencode alphabet has capitals, digits and punctuation. About 1 line of random data in 10,000 matches.
_PLAIN_TEXT = re.compile(
    rb"[A-Z]{3} (?:[A-Z]++ )+?[A-Z]{3}|(?:[A-Z]{2,12}+[ `_.,!+*/-]{1,2}+){4}[A-Z]{2}|HTTPS?://|WWW\.[A-Z]{3}"
)
_FILE_NAME = re.compile(rb"(?!.*(?:://|www\.))(?:\S++|(?:\S++ ){1,4}\S*\.\w{1,5})\s*+", re.I)
_MIN_MEAN_LINE_BYTES = 20  # a line of 2 bytes decodes to 45, so without a minimum a block is a decompression bomb


def has_inline_file_marker(text: str) -> bool:
    """Return whether `text` contains the start marker of a uuencode, `begin-base64` or PGP block."""
    return ("begin" in text and _TEXT_BLOCK_START.search(text) is not None) or "-----BEGIN PGP MESSAGE" in text


def _decode_uuencode_lines(encoded_lines: bytes) -> bytes:
    """Return the bytes that `encoded_lines` uuencodes.

    Return empty bytes if the mean line length is below `_MIN_MEAN_LINE_BYTES`.
    """
    if len(encoded_lines) < _MIN_MEAN_LINE_BYTES * (encoded_lines.count(b"\n") - 1):
        return b""

    decoded_buffer = io.BytesIO()
    for line in io.BytesIO(encoded_lines):
        character_count = (4 * (line[0] - ord(" ")) + 2) // 3
        decoded_buffer.write(binascii.a2b_uu(line[: 1 + character_count]))
    return decoded_buffer.getvalue()


def _decode_base64_lines(encoded_lines: bytes) -> bytes:
    """Decode the base64 `encoded_lines`, tolerating missing padding. Return empty bytes if they are invalid."""
    try:
        return binascii.a2b_base64(encoded_lines + b"==")
    except binascii.Error:
        return b""


def _filter_plain_text_lines(encoded_lines: bytes) -> bytes:
    """Return the concatenation of those lines of the uuencoded `encoded_lines` that contain plain words or URLs."""
    return b"".join(filter(_PLAIN_TEXT.search, io.BytesIO(encoded_lines[: limits.MAX_TEXT_CHARS])))


def _parse_encoded_block(body_bytes: bytes, start_offset: int) -> tuple[EmbeddedFile, bytes, int] | None:
    """Parse the PGP, uuencode or `begin-base64` block at `start_offset` of `body_bytes`.

    Return the decoded file, any plain text inside the block and the block's end offset, or None if no block starts at
    `start_offset`.
    """
    if block := _PGP_BLOCK.match(body_bytes, start_offset):
        return EmbeddedFile(PGP_CONTENT_TYPE, _decode_base64_lines(block["lines"])), block["headers"], block.end()

    if block := _UUENCODE_BLOCK.match(body_bytes, start_offset):
        file_bytes = _decode_uuencode_lines(block["lines"])
        plain_text = _filter_plain_text_lines(block["lines"]) if file_bytes else b""
    elif block := _BASE64_BLOCK.match(body_bytes, start_offset):
        file_bytes = _decode_base64_lines(block["lines"])
        plain_text = b""
    else:
        return None

    if not _FILE_NAME.fullmatch(block["name"]):
        plain_text = block["name"] + b"\n" + plain_text
    return EmbeddedFile(guess_content_type(block["name"].decode("latin-1")), file_bytes), plain_text, block.end()


def extract_inline_files(body_bytes: bytes, max_files: int) -> tuple[bytes, list[EmbeddedFile]]:
    """Return `body_bytes` without its encoded blocks, and the list of files decoded from those blocks.

    Plain text inside a block is retained. At most `max_files` blocks are examined.
    """
    text = b"\n" + body_bytes.replace(b"\r\n", b"\n")
    segments: list[bytes] = []
    files = []
    offset = 1

    for marker in islice(_BLOCK_START.finditer(text), max(max_files, 0)):
        parsed = _parse_encoded_block(text, marker.end()) if marker.end() >= offset else None
        if parsed and parsed[0].data:
            file, plain_text, end_offset = parsed
            segments += text[offset : marker.end()], plain_text
            files.append(file)
            offset = end_offset

    return b"".join([*segments, text[offset:]]), files


def decode_uuencode(encoded_body: bytes) -> bytes:
    """Decode `encoded_body` from the `x-uuencode` transfer encoding, and append any text outside the encoded block.

    Return `encoded_body` unchanged if it has no valid block.
    """
    text = b"\n" + encoded_body.replace(b"\r\n", b"\n")
    marker = _BLOCK_START.search(text)
    block = _UUENCODE_BLOCK.match(text, marker.end()) if marker else None
    if block is None or not (file_bytes := _decode_uuencode_lines(block["lines"])):
        return encoded_body

    return file_bytes + (text[: block.start()] + text[block.end() :]).strip()
