"""The format of a header value, independent of its content. It identifies the program that wrote the header."""

import string

_NOT_PUNCTUATION = (string.ascii_letters + string.digits + " .-_").encode()
_SHAPE_TRANSLATION = bytes.maketrans(
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", b"0" * 10 + b"a" * 26 + b"A" * 26
)


def compute_character_classes(text: str) -> bytes:
    """Return `text` with each digit replaced by `0`, each lowercase letter by `a` and each uppercase letter by `A`."""
    return text.encode("ascii", "replace").translate(_SHAPE_TRANSLATION)


def extract_punctuation(address_header: str) -> bytes:
    """Return the first six punctuation characters (quotes, brackets, commas) of the value `address_header`."""
    return address_header[:200].encode("ascii", "replace").translate(None, _NOT_PUNCTUATION)[:6]
