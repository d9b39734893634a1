"""The Cryptographic Message Syntax of S/MIME (RFC 5652). Signatures are not verified.

Only the path to the content is parsed. General ASN.1 libraries have no limit on the element count, and take
quadratic time to join the chunks of a streamed content.
"""

import re

from bulksift.features.mail.containers.budget import Budget, ContainerError

_CONTENT_INFO = rb"\x30(?:[\x00-\x80]|\x81.|\x82..|\x83...|\x84....)\x06"
_SIGNED_DATA = re.compile(_CONTENT_INFO + rb"\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02", re.S)
# enveloped-data and authEnveloped-data
_ENVELOPED_DATA = re.compile(
    _CONTENT_INFO + rb"(?:\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x03|\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x09\x10\x01\x17)",
    re.S,
)

_END_OF_CONTENTS = 0x00
_INTEGER = 0x02
_OCTET_STRING = 0x04
_OBJECT_IDENTIFIER = 0x06
_CHUNKED_OCTET_STRING = 0x24
_SEQUENCE = 0x30
_SET = 0x31
_EXPLICIT_0 = 0xA0
_CONSTRUCTED_BIT = 0x20
_INDEFINITE_LENGTH = 0x80


class _BerReader:
    """A forward-only cursor over BER elements."""

    def __init__(self, ber_bytes: bytes, budget: Budget) -> None:
        """Position the cursor at the start of `ber_bytes`. Each parsed element is deducted from `budget`."""
        self._data = ber_bytes
        self._budget = budget
        self._offset = 0

    def _read_bytes(self, byte_count: int) -> bytes:
        """Read `byte_count` bytes. Raise `ContainerError` if fewer remain."""
        start = self._offset
        self._offset += byte_count
        if self._offset > len(self._data):
            raise ContainerError(f"BER element at offset {start} is truncated")
        return self._data[start : self._offset]

    def _read_header(self) -> tuple[int, int | None]:
        """Return the next element's tag and length. The length is None if it is indefinite."""
        self._budget.consume_element()
        tag, length = self._read_bytes(2)

        if length == _INDEFINITE_LENGTH and tag & _CONSTRUCTED_BIT:
            return tag, None
        if length >= _INDEFINITE_LENGTH:
            length = int.from_bytes(self._read_bytes(length - _INDEFINITE_LENGTH))
        return tag, length

    def enter_element(self, expected_tag: int) -> None:
        """Advance to the first child of the next element. Raise `ContainerError` unless its tag is `expected_tag`."""
        tag, _ = self._read_header()
        if tag != expected_tag:
            raise ContainerError(f"expected BER tag {expected_tag:#x}, got {tag:#x}")

    def read_element(self, *expected_tags: int) -> bytes:
        """Consume the next element, and return the concatenated values of the primitive elements in it.

        Raise `ContainerError` if its tag is not in `expected_tags`.
        """
        tag, length = self._read_header()
        if tag not in expected_tags:
            raise ContainerError(f"expected a BER tag in {expected_tags}, got {tag:#x}")

        content = bytearray()
        end_offsets: list[int | None] = []  # of the open elements; None for an indefinite length
        while True:
            if length is None or tag & _CONSTRUCTED_BIT:
                end_offsets.append(None if length is None else self._offset + length)
            elif tag == _END_OF_CONTENTS and end_offsets[-1] is None:
                end_offsets.pop()
            else:
                content += self._read_bytes(length)

            while end_offsets and (end_offset := end_offsets[-1]) is not None and end_offset <= self._offset:
                end_offsets.pop()
            if not end_offsets:
                return bytes(content)

            tag, length = self._read_header()


def is_signed_data(file_prefix: bytes) -> bool:
    """Return whether `file_prefix`, the first bytes of a file, starts a CMS signed-data structure."""
    return _SIGNED_DATA.match(file_prefix) is not None


def is_enveloped_data(file_prefix: bytes) -> bool:
    """Return whether `file_prefix`, the first bytes of a file, starts a CMS enveloped-data (encrypted) structure."""
    return _ENVELOPED_DATA.match(file_prefix) is not None


def extract_signed_content(cms_bytes: bytes, budget: Budget) -> bytes:
    """Return the content that the CMS signed-data structure `cms_bytes` encapsulates.

    Return empty bytes if the signature is detached, `cms_bytes` is malformed or `budget` is exhausted.
    """
    reader = _BerReader(cms_bytes, budget)
    try:
        reader.enter_element(_SEQUENCE)  # ContentInfo
        reader.read_element(_OBJECT_IDENTIFIER)
        reader.enter_element(_EXPLICIT_0)

        reader.enter_element(_SEQUENCE)  # SignedData
        reader.read_element(_INTEGER)
        reader.read_element(_SET)

        reader.enter_element(_SEQUENCE)  # EncapsulatedContentInfo
        reader.read_element(_OBJECT_IDENTIFIER)
        reader.enter_element(_EXPLICIT_0)
        return reader.read_element(_OCTET_STRING, _CHUNKED_OCTET_STRING)
    except ContainerError:
        return b""
