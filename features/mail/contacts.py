"""Finds the phone numbers and cryptocurrency wallets through which fraud requests calls or payments."""

import re
import string
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from stringzilla import contains, count_byteset, translate

PHONE, WALLET = "tel:", "wallet:"
_CONTEXT_CHARS = 300
_MAX_CONTACTS = 4  # per kind; a text with more is a contact list
# These map each character class to one byte, since a search for a literal is many times faster than one for a class.
_DIGIT_CLASS_TABLE = bytes.maketrans(b"123456789().-", b"000000000    ")
_ALPHANUMERIC_CLASS_TABLE = bytes.maketrans((string.ascii_letters + string.digits).encode(), b"a" * 62)
_DIGIT_RUN = re.compile(rb"00(?<!000)(?: {0,3}+0){6,}")
_LONG_WORD = re.compile(rb"a{26}a*+")
_PHONE = re.compile(
    r"(?<![\w.,/=#$+-])(?:\+\d{1,3}[ .-]?|1[ .-])?\(?\d(?:[ ().-]{0,3}+\d){7,13}(?![\w/:]|[ .,-]\d)", re.A
)
_NON_PHONE_NUMBER = re.compile(
    r"\d++$|(?:19|20)\d\d[.-][01]\d[.-]|\d\d?[.-]\d\d?[.-](?:19|20)\d\d|(?:\d{1,3}\.){3}\d{1,3}$"
)
_PHONE_LENGTHS = range(10, 16)
# Bitcoin in both its forms, Litecoin, Tron, Ethereum and Monero.
_WALLET = re.compile(
    r"(?:bc|ltc)1[ac-hj-np-z02-9]{25,60}|0x[0-9a-fA-F]{40}|(?=.*[a-z])(?=.*[A-Z])(?:[13LT][^\W0OIl]{25,34}|[48][^\W0OIl]{94})"
)
_NON_DIGIT = re.compile(r"\D")


class Contact(NamedTuple):
    name: str  # `PHONE` and the digits, or `WALLET` and the address
    start: int
    end: int


def _find_phone_numbers(text: str, ascii_text: bytes) -> Iterator[Contact]:
    """Yield the phone numbers in `text`. `ascii_text` is `text` encoded with one byte per character."""
    if count_byteset(ascii_text, string.digits) < _PHONE_LENGTHS.start:
        return

    for digit_run in islice(_DIGIT_RUN.finditer(translate(ascii_text, _DIGIT_CLASS_TABLE)), 5 * _MAX_CONTACTS):
        match = _PHONE.search(text, max(digit_run.start() - 5, 0), min(digit_run.end(), digit_run.start() + 40) + 2)
        if not match or _NON_PHONE_NUMBER.match(match[0]):
            continue

        number = _NON_DIGIT.sub("", match[0])
        if len(number) in _PHONE_LENGTHS:
            yield Contact(PHONE + number, *match.span())


def _find_wallets(text: str, ascii_text: bytes) -> Iterator[Contact]:
    """Yield the wallet addresses in `text`. `ascii_text` is `text` encoded with one byte per character."""
    character_classes = translate(ascii_text, _ALPHANUMERIC_CLASS_TABLE)
    if not contains(character_classes, b"a" * 26):
        return

    for word in islice(_LONG_WORD.finditer(character_classes), 5 * _MAX_CONTACTS):
        address = text[word.start() : word.end()]
        if _WALLET.fullmatch(address):
            yield Contact(WALLET + address, *word.span())


def find_contacts(text: str) -> list[Contact]:
    """Return the wallet addresses and phone numbers in `text`, up to `_MAX_CONTACTS` of each kind."""
    ascii_text = text.encode("ascii", "replace")
    return [
        *islice(_find_wallets(text, ascii_text), _MAX_CONTACTS),
        *islice(_find_phone_numbers(text, ascii_text), _MAX_CONTACTS),
    ]


def normalize_contact(contact_name: str) -> str:
    """Return `contact_name` with a phone number truncated to its last 9 digits, which removes any country code.

    A wallet address is returned unchanged.
    """
    return PHONE + contact_name[-9:] if contact_name.startswith(PHONE) else contact_name


def get_text_context(text: str, start_offset: int, end_offset: int) -> tuple[str, str]:
    """Return up to `_CONTEXT_CHARS` characters of `text` before `start_offset`, and as many after `end_offset`.

    The window is wide enough to allow for the whitespace in text rendered from HTML.
    """
    return text[max(start_offset - _CONTEXT_CHARS, 0) : start_offset], text[end_offset : end_offset + _CONTEXT_CHARS]
