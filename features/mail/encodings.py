"""Decodes charsets, transfer encodings and encoded words as leniently as a mail client does."""

import binascii
import codecs
import re
from contextlib import suppress
from encodings import normalize_encoding
from encodings.aliases import aliases
from functools import lru_cache

import pybase64
import webencodings
from stringzilla import contains

from bulksift.features.mail import limits
from bulksift.features.mail.containers.inline import decode_uuencode

UUENCODE_LABELS = ("x-uuencode", "uuencode", "x-uue", "uue")

_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_ALPHABET + b"="))
_FOOTER = re.compile(rb"\n(?:--|__|\n[^\n ]{0,200} )|(?<==) +\w")
_BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]{8}")
_PLAIN_WORDS = re.compile(rb" [a-z]+ [a-z]+\b")
_ENCODED_WORD = re.compile(r"=\?([^?\s]{1,60})\?([bBqQ])\?([^?]*)\?=(?:\s+(?==\?))?")
_ASCII_COMPATIBLE_CHARSETS = ("utf-8", "windows-1252")  # most mail; the library call costs more than the decoding
_PADDING = re.compile(rb"=+")
_SOFT_BREAK_WITH_SPACE = re.compile(rb"=[ \t]+\n")


def _escape_undecodable_bytes(error: UnicodeError) -> tuple[str, int]:
    """Handle `error` like `surrogateescape`, but also accept ASCII bytes inside an invalid multi-byte sequence."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("ascii", "surrogateescape"), error.end


codecs.register_error("bulksift.keep", _escape_undecodable_bytes)


# Charsets used in mail but not on the web. Python also has non-charset codecs, which a label must not select.
_MAIL_CODECS = re.compile(r"utf_?7|utf_32\w*|iso2022_\w+|hz|cp\d{3,4}|euc_\w+|shift_jis\w*|johab|mac_\w+")
_NON_ESCAPE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # UTF-7 can encode a lone surrogate


@lru_cache(maxsize=256)
def _find_mail_codec(charset_label: str) -> str | None:
    """Return Python's codec name for a `charset_label` that the WHATWG table omits or rejects, or else None."""
    if (
        not (charset_label.isascii() and charset_label.isprintable())
        or getattr(webencodings.lookup(charset_label), "name", "replacement") != "replacement"
    ):
        return None

    normalized_label = normalize_encoding(charset_label.lower().removeprefix("x-"))
    name = aliases.get(normalized_label, normalized_label)
    with suppress(LookupError):
        return codecs.lookup(name).name if _MAIL_CODECS.fullmatch(name) else None
    return None


@lru_cache(maxsize=256)
def _find_web_encoding(charset_label: str) -> webencodings.Encoding:
    """Return the WHATWG encoding for `charset_label`, or UTF-8 if the label is unknown or unsupported."""
    encoding = webencodings.lookup(charset_label) if charset_label.isascii() else None
    if encoding is None or encoding.name == "replacement":
        return webencodings.UTF8
    # The WHATWG standard decodes GBK with the gb18030 decoder.
    return webencodings.lookup("gb18030") if encoding.name == "gbk" else encoding


def decode_text(encoded_text: bytes, charset_label: str) -> str:
    """Decode `encoded_text` with the WHATWG encoding, or else the Python codec, that `charset_label` names.

    The default is UTF-8. Undecodable bytes are preserved as lone surrogates, so that copies of a message in an
    undeclared charset still produce equal terms.
    """
    if codec := _find_mail_codec(charset_label):
        return _NON_ESCAPE_SURROGATE.sub("\ufffd", encoded_text.decode(codec, "bulksift.keep"))

    encoding = _find_web_encoding(charset_label)
    if encoding.name in _ASCII_COMPATIBLE_CHARSETS and encoded_text.isascii():
        return encoded_text.decode()

    # A byte order mark overrides the label. The built-in handler is faster, but fails on an invalid UTF-16 unit.
    is_utf8 = encoding is webencodings.UTF8 and not encoded_text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    errors = "surrogateescape" if is_utf8 else "bulksift.keep"
    return webencodings.decode(encoded_text, encoding, errors)[0]


def decode_base64(encoded_bytes: bytes) -> bytes:
    """Decode the base64 `encoded_bytes`. Return plain text that is mislabelled as base64 undecoded.

    Decoding skips invalid characters, continues after inner padding, and stops at a mailing list footer.
    """
    try:
        return pybase64.b64decode(encoded_bytes.replace(b"\n", b""), validate=True)
    except binascii.Error:
        pass

    encoded_bytes = encoded_bytes.lstrip()
    first_line = encoded_bytes[:100].partition(b"\n")[0].rstrip()
    if _PLAIN_WORDS.search(first_line) or (
        first_line.translate(None, _BASE64_ALPHABET + b"=") and not _BASE64_RUN.search(first_line)
    ):
        return encoded_bytes

    if footer := _FOOTER.search(encoded_bytes):
        encoded_bytes = encoded_bytes[: footer.start()]
    runs = _PADDING.split(encoded_bytes.translate(None, _NOT_BASE64), limits.MAX_REPAIRS)[: limits.MAX_REPAIRS]
    return b"".join([binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==") for run in runs])


def decode_transfer(encoded_bytes: bytes, transfer_encoding: str) -> bytes:
    """Decode `encoded_bytes` from `transfer_encoding`. Return them unchanged if that encoding is unknown."""
    if transfer_encoding == "base64":
        return decode_base64(encoded_bytes)
    if transfer_encoding == "quoted-printable":
        if contains(encoded_bytes, b" \n"):
            encoded_bytes = _SOFT_BREAK_WITH_SPACE.sub(b"=\n", encoded_bytes, limits.MAX_REPAIRS)
        return binascii.a2b_qp(encoded_bytes)
    if transfer_encoding in UUENCODE_LABELS:
        return decode_uuencode(encoded_bytes)
    return encoded_bytes


def _decode_encoded_word(word_match: re.Match[str]) -> str:
    """Decode the RFC 2047 encoded word in `word_match`."""
    payload = word_match[3].encode("utf-8", "surrogateescape")
    payload = decode_base64(payload) if word_match[2] in "bB" else binascii.a2b_qp(payload, header=True)
    return decode_text(payload, word_match[1].partition("*")[0])


def decode_header(field_value: str) -> str:
    """Return `field_value` with RFC 2047 encoded words decoded and whitespace collapsed."""
    if "=?" in field_value:
        # The round trip joins a UTF-8 character that was split between two words.
        field_value = _ENCODED_WORD.sub(_decode_encoded_word, field_value)
        field_value = field_value.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
    return " ".join(field_value.split())
