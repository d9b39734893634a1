"""Outlook's `winmail.dat`: the Transport Neutral Encapsulation Format (MS-OXTNEF).

Only bodies and attachments are read, and checksums are ignored.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bulksift.features.mail import limits
from bulksift.features.mail.containers.budget import Budget, ContainerError
from bulksift.features.mail.containers.files import EmbeddedFile, guess_content_type
from bulksift.features.mail.containers.rtf import read_compressed_rtf
from bulksift.features.mail.encodings import decode_text

SIGNATURE = b"\x78\x9f\x3e\x22"
_STREAM_HEADER_BYTES = 6
_MIN_ATTRIBUTE_BYTES = 11
_LEVELS = (1, 2)  # message, attachment

_ATTRIBUTE_BODY = 0x800C
_ATTRIBUTE_FILE_DATA = 0x800F
_ATTRIBUTE_FILE_NAME = 0x8010
_ATTRIBUTE_FILE_START = 0x9002
_ATTRIBUTE_MESSAGE_PROPERTIES = 0x9003
_ATTRIBUTE_FILE_PROPERTIES = 0x9005
_ATTRIBUTE_CODE_PAGE = 0x9007

_PROPERTY_BODY = 0x1000
_PROPERTY_RTF = 0x1009
_PROPERTY_HTML = 0x1013
_PROPERTY_FILE_DATA = 0x3701
_PROPERTY_FILE_NAME = 0x3707
_PROPERTY_CODE_PAGE = 0x3FDE
_FIRST_NAMED_PROPERTY = 0x8000

_TYPE_OBJECT = 0x0D
_TYPE_UNICODE = 0x1F
_VARIABLE_SIZE_TYPES = (_TYPE_OBJECT, 0x1E, _TYPE_UNICODE, 0x102)
_FIXED_SIZES = {1: 4, 2: 4, 3: 4, 4: 4, 5: 8, 6: 8, 7: 8, 0x0A: 4, 0x0B: 4, 0x14: 8, 0x40: 8, 0x48: 16}  # padded
_MULTI_VALUE_BIT = 0x1000
_GUID_BYTES = 16

# The code pages whose charset label is not `cp` and the number.
_CHARSETS = {
    1200: "utf-16le",
    20866: "koi8-r",
    21866: "koi8-u",
    51932: "euc-jp",
    51949: "euc-kr",
    54936: "gb18030",
    65001: "utf-8",
    **{28590 + number: f"iso-8859-{number}" for number in range(1, 16)},
    **dict.fromkeys((50220, 50221, 50222), "iso-2022-jp"),
}


@dataclass(slots=True)
class TnefContent:
    body_type: str = "text/plain"
    body: str = ""
    files: list[EmbeddedFile] = field(default_factory=list)
    is_complete: bool = True  # False if parsing stopped at an error


@dataclass(slots=True, frozen=True)
class _Property:
    value: bytes = b""
    is_unicode: bool = False

    def decode_string(self, charset: str) -> str:
        """Return `value` decoded as UTF-16 if `is_unicode` is set, and otherwise with `charset`."""
        encoding = "utf-16le" if self.is_unicode else charset
        return decode_text(self.value[: 4 * limits.MAX_TEXT_CHARS], encoding).rstrip("\0")


type _Properties = dict[int, _Property]
_ABSENT = _Property()


class _Cursor:
    """A forward-only reader of little-endian binary data."""

    def __init__(self, source_bytes: bytes) -> None:
        """Position the cursor at the start of `source_bytes`."""
        self._data = source_bytes
        self._offset = 0

    @property
    def remaining_bytes(self) -> int:
        """The number of unread bytes."""
        return len(self._data) - self._offset

    def read_bytes(self, byte_count: int) -> bytes:
        """Read `byte_count` bytes. Raise `ContainerError` if fewer remain."""
        if byte_count > self.remaining_bytes:
            raise ContainerError(f"TNEF value of {byte_count} bytes at offset {self._offset} is truncated")
        self._offset += byte_count
        return self._data[self._offset - byte_count : self._offset]

    def read_integer(self, byte_count: int) -> int:
        """Read an unsigned little-endian integer of `byte_count` bytes."""
        return int.from_bytes(self.read_bytes(byte_count), "little")

    def read_length_prefixed_value(self) -> bytes:
        """Read and return a byte string with a 4-byte length prefix, then skip its padding to a multiple of 4 bytes."""
        value = self.read_bytes(self.read_integer(4))
        self._offset += -len(value) % 4
        return value


def _iterate_attributes(tnef_bytes: bytes, budget: Budget) -> Iterator[tuple[int, bytes]]:
    """Yield the id and the value of each attribute in `tnef_bytes`. Each attribute is deducted from `budget`."""
    cursor = _Cursor(tnef_bytes)
    cursor.read_bytes(_STREAM_HEADER_BYTES)

    while cursor.remaining_bytes >= _MIN_ATTRIBUTE_BYTES:
        budget.consume_element()
        level = cursor.read_integer(1)
        if level not in _LEVELS:
            raise ContainerError(f"unknown TNEF attribute level {level}")

        attribute_id = cursor.read_integer(4) & 0xFFFF  # the upper half is its type
        yield attribute_id, cursor.read_bytes(cursor.read_integer(4))
        cursor.read_bytes(2)  # checksum


def _iterate_properties(property_bytes: bytes, budget: Budget) -> Iterator[tuple[int, _Property]]:
    """Yield `(property_id, value)` for each value of each MAPI property in `property_bytes`.

    Each property and each value is deducted from `budget`.
    """
    cursor = _Cursor(property_bytes)
    for _ in range(cursor.read_integer(4)):
        budget.consume_element()
        type_and_flag = cursor.read_integer(2)
        property_id = cursor.read_integer(2)

        if property_id >= _FIRST_NAMED_PROPERTY:
            cursor.read_bytes(_GUID_BYTES)
            if cursor.read_integer(4):
                cursor.read_length_prefixed_value()  # a name
            else:
                cursor.read_bytes(4)  # a numeric id

        value_type = type_and_flag & ~_MULTI_VALUE_BIT
        is_variable = value_type in _VARIABLE_SIZE_TYPES
        if not is_variable and value_type not in _FIXED_SIZES:
            raise ContainerError(f"unknown MAPI property type {value_type:#x}")

        value_count = cursor.read_integer(4) if is_variable or type_and_flag & _MULTI_VALUE_BIT else 1
        for _ in range(value_count):
            budget.consume_element()
            value = cursor.read_length_prefixed_value() if is_variable else cursor.read_bytes(_FIXED_SIZES[value_type])
            if value_type == _TYPE_OBJECT:
                value = value[_GUID_BYTES:]
            yield property_id, _Property(value, value_type == _TYPE_UNICODE)


def _get_charset(code_page_bytes: bytes) -> str:
    """Return the charset label for the little-endian code page number in `code_page_bytes`, or cp1252 for 0."""
    code_page = int.from_bytes(code_page_bytes[:4], "little") or 1252
    return _CHARSETS.get(code_page, f"cp{code_page}")


def _select_body(properties: _Properties, default_charset: str, budget: Budget) -> tuple[str, str]:
    """Return the content type and text of the body in `properties`: HTML, else RTF, else plain text, as in Outlook.

    `default_charset` applies if `properties` specifies no encoding. `budget` limits RTF decompression.
    """
    if html := properties.get(_PROPERTY_HTML):
        code_page = properties.get(_PROPERTY_CODE_PAGE)
        return "text/html", html.decode_string(_get_charset(code_page.value) if code_page else default_charset)

    if rtf := properties.get(_PROPERTY_RTF):
        body = read_compressed_rtf(rtf.value, budget)
        if body.text.strip():
            return body

    return "text/plain", properties.get(_PROPERTY_BODY, _ABSENT).decode_string(default_charset)


def parse_tnef(tnef_bytes: bytes, budget: Budget) -> TnefContent:
    """Return the body and the attachments of the TNEF stream `tnef_bytes`.

    If `tnef_bytes` is malformed or `budget` is exhausted, return the content parsed so far, with `is_complete` False.
    """
    content = TnefContent()
    charset = _get_charset(b"")
    message_properties: _Properties = {}
    file_properties: list[_Properties] = []
    try:
        for attribute_id, value in _iterate_attributes(tnef_bytes, budget):
            if attribute_id == _ATTRIBUTE_CODE_PAGE:
                charset = _get_charset(value)
            elif attribute_id == _ATTRIBUTE_BODY:
                message_properties[_PROPERTY_BODY] = _Property(value)
            elif attribute_id == _ATTRIBUTE_MESSAGE_PROPERTIES:
                message_properties.update(_iterate_properties(value, budget))
            elif attribute_id == _ATTRIBUTE_FILE_START:
                if len(file_properties) > limits.MAX_PARTS:
                    raise ContainerError(f"more than {limits.MAX_PARTS:,} TNEF attachments")
                file_properties.append({})
            elif file_properties and attribute_id == _ATTRIBUTE_FILE_NAME:
                file_properties[-1][_PROPERTY_FILE_NAME] = _Property(value)
            elif file_properties and attribute_id == _ATTRIBUTE_FILE_DATA:
                file_properties[-1][_PROPERTY_FILE_DATA] = _Property(value)
            elif file_properties and attribute_id == _ATTRIBUTE_FILE_PROPERTIES:
                file_properties[-1].update(_iterate_properties(value, budget))
    except ContainerError:
        content.is_complete = False

    try:
        content.body_type, content.body = _select_body(message_properties, charset, budget)
    except ContainerError:
        content.body = message_properties.get(_PROPERTY_BODY, _ABSENT).decode_string(charset)
        content.is_complete = False

    for properties in file_properties:
        if file_data := properties.get(_PROPERTY_FILE_DATA, _ABSENT).value:
            file_name = properties.get(_PROPERTY_FILE_NAME, _ABSENT).decode_string(charset)
            content.files.append(EmbeddedFile(guess_content_type(file_name), file_data))
    return content
