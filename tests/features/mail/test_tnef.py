import random
import struct
import zlib

import pytest
from compressed_rtf import compress

from bulksift.features.mail.containers.budget import Budget
from bulksift.features.mail.containers.rtf import read_compressed_rtf
from bulksift.features.mail.containers.tnef import SIGNATURE
from tests.features.mail.builders import (
    TEXT,
    build_file_part,
    build_text_part,
    get_attachment_types,
    read_fixture,
    read_parts,
)


def build_attribute(attribute_id, value, level=1):
    return struct.pack("<BII", level, attribute_id, len(value)) + value + struct.pack("<H", sum(value) & 0xFFFF)


def build_property(property_id, value, value_type=0x102):
    return struct.pack("<HHII", value_type, property_id, 1, len(value)) + value + bytes(-len(value) % 4)


def build_properties(*properties, attribute_id=0x69003):
    return build_attribute(attribute_id, struct.pack("<I", len(properties)) + b"".join(properties))


def build_stream(*attributes):
    return SIGNATURE + b"\1\0" + b"".join(attributes)


def build_tnef_part(*attributes):
    return build_file_part(build_stream(*attributes), "application/ms-tnef")


def build_rtf_body(rtf, compressed=True):
    return build_properties(build_property(0x1009, compress(rtf.encode(), compressed)))


def build_embedded_message(stream):
    return FILE_START + build_properties(build_property(0x3701, bytes(16) + stream, 0x0D), attribute_id=0x69005)


FILE_START = build_attribute(0x69002, bytes(14), 2)
FILE = FILE_START + build_attribute(0x18010, b"plan.zip\0", 2) + build_attribute(0x6800F, b"data", 2)
NAMED_PROPERTY = struct.pack("<HH16sII2s2xIII", 0x1003, 0x8001, b"", 1, 2, b"a", 2, 7, 8)
BODIES = {
    "plain": build_attribute(0x2800C, TEXT.encode() + b"\0"),
    "unicode": build_properties(NAMED_PROPERTY, build_property(0x1000, f"{TEXT}\0".encode("utf-16le"), 0x1F)),
    "html": build_properties(build_property(0x1013, f"<p>{TEXT}<i hidden>unseen</i>".encode())),
    "rtf": build_rtf_body(rf"{{\rtf1\ansi{{\fonttbl{{\f0 Arial;}}}}\f0 {TEXT}\par}}"),
    "raw-rtf": build_rtf_body(rf"{{\rtf1 {TEXT}}}", compressed=False),
    "html-in-rtf": build_rtf_body(
        rf"{{\rtf1\ansi\fromhtml1{{\*\htmltag64 <p>}}\htmlrtf {{\b only RTF\htmlrtf0 {TEXT}\htmlrtf }}\htmlrtf0 "
        r"{\*\htmltag84 <i hidden>}unseen{\*\htmltag92 </i>}}"
    ),
}


def test_body_in_winmail_dat():
    assert "long ladder" in read_fixture("tnef-body.eml").authored.text


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("mime_text", [None, "", TEXT])
def test_body_is_read_once(name, mime_text):
    text_parts = [] if mime_text is None else [build_text_part(mime_text)]
    message = read_parts(*text_parts, build_tnef_part(BODIES[name], FILE))

    assert message.authored.text == TEXT
    assert get_attachment_types(message) == ["application/zip"]


def test_different_texts_are_both_read():
    message = read_parts(build_text_part("Hello there"), build_tnef_part(BODIES["plain"]))
    assert message.authored.text == f"Hello there\n{TEXT}"


def test_link_in_a_duplicate_body_is_read():
    body = build_properties(build_property(0x1013, f"<a href='http://shop.example'>{TEXT}</a>".encode()))
    message = read_parts(build_text_part(TEXT), build_tnef_part(body))
    assert (message.authored.text, message.hosts) == (TEXT, ["shop.example"])


def test_code_pages():
    plain = build_attribute(0x69007, struct.pack("<II", 1251, 0)) + build_attribute(0x2800C, "Привет".encode("cp1251"))
    html = build_properties(struct.pack("<HHI", 3, 0x3FDE, 65001), build_property(0x1013, "Привет".encode()))
    rtf = build_rtf_body(r"{\rtf1\ansi\ansicpg1251 \'cf\'f0\'e8\u1074?\'e5\'f2}")
    assert [read_parts(build_tnef_part(body)).authored.text for body in (plain, html, rtf)] == ["Привет"] * 3


def test_embedded_message_is_history():
    embedded = build_embedded_message(build_stream(build_attribute(0x2800C, b"An earlier note")))
    message = read_parts(build_tnef_part(BODIES["plain"], embedded))
    assert message.authored.text == TEXT and "An earlier note" in message.text


def test_nesting_is_limited():
    stream = build_stream(BODIES["plain"])
    for _ in range(120):
        stream = build_stream(build_embedded_message(stream))
    assert "nested" in read_parts(build_file_part(stream)).problem


@pytest.mark.parametrize(
    "corrupt_attribute",
    [FILE[:-4], build_attribute(0x69003, b"\xff" * 4), build_properties(build_property(0x1009, b"not RTF"))],
    ids=["truncated", "property-count", "rtf"],
)
def test_corrupt_container_stays_an_attachment(corrupt_attribute):
    message = read_parts(build_tnef_part(BODIES["plain"], corrupt_attribute))
    assert (message.authored.text, get_attachment_types(message)) == (TEXT, ["application/ms-tnef"])


def test_mutations_never_raise():
    generator = random.Random(1)
    for body in list(BODIES.values()) * 100:
        data = bytearray(body + FILE)
        for _ in range(3):
            data[generator.randrange(len(data))] = generator.randrange(256)
        assert not read_parts(build_tnef_part(bytes(data))).problem


def test_rtf_expansion_is_limited():
    # The first reference copies the RTF signature from the initial dictionary.
    stream = b"\x01\x00\x04 abcdef" + (b"\xff" + b"\x06\x0f" * 8) * 100_000
    data = struct.pack("<II4sI", len(stream) + 12, 0, b"LZFu", zlib.crc32(stream)) + stream
    budget = Budget(remaining_rtf_bytes=4000)

    assert 0 < len(read_compressed_rtf(data, budget).text) <= 4000
    assert budget.remaining_rtf_bytes < 400
