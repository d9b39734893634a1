import pytest

from bulksift.features.mail import limits
from bulksift.features.mail.containers.budget import Budget
from bulksift.features.mail.containers.cms import extract_signed_content
from tests.features.mail.builders import (
    TEXT,
    build_file_part,
    build_multipart,
    build_text_part,
    get_attachment_types,
    read_fixture,
    read_parts,
)

OID_PREFIX = bytes.fromhex("06092a864886f70d0107")
ENTITY = build_text_part(TEXT).replace("\n", "\r\n").encode()


def encode_definite(tag, content):
    return bytes([tag, 0x84]) + len(content).to_bytes(4) + content


def encode_indefinite(tag, content):
    return bytes([tag, 0x80]) + content + b"\0\0"


def build_signed_data(content, encode=encode_definite, chunk_bytes=0):
    octets = encode_definite(0x04, content)
    if chunk_bytes:
        offsets = range(0, len(content), chunk_bytes)
        octets = encode(
            0x24, b"".join(encode_definite(0x04, content[start : start + chunk_bytes]) for start in offsets)
        )

    encapsulated = encode(0x30, OID_PREFIX + b"\1" + encode(0xA0, octets))
    algorithms = encode(0x31, encode(0x30, b"\x05\0"))
    signed_data = encode(0x30, b"\2\1\1" + algorithms + encapsulated + b"\x31\0")
    return encode(0x30, OID_PREFIX + b"\2" + encode(0xA0, signed_data))


def test_signed_content_is_the_body():
    message = read_fixture("smime-opaque.eml")
    assert "long ladder" in message.authored.text
    assert message.is_signed and not message.attachments


@pytest.mark.parametrize("content_type", ["application/x-pkcs7-mime", "application/octet-stream"])
@pytest.mark.parametrize("encode", [encode_definite, encode_indefinite])
@pytest.mark.parametrize("chunk_bytes", [0, 7])
def test_ber_forms(content_type, encode, chunk_bytes):
    message = read_parts(build_file_part(build_signed_data(ENTITY, encode, chunk_bytes), content_type))
    assert (message.text, message.is_signed) == (TEXT, True)


def test_multipart_inside():
    alternative = build_multipart(
        build_text_part("plain"), build_text_part(f"<p>{TEXT}", "text/html"), subtype="alternative"
    )
    entity = build_multipart(alternative, build_file_part(b"data", "application/zip")).replace("\n", "\r\n")
    message = read_parts(build_file_part(build_signed_data(entity.encode())))

    assert message.authored.text == TEXT
    assert get_attachment_types(message) == ["application/zip"]


def test_content_without_a_header():
    text = f"Note: {TEXT}"
    assert read_parts(build_file_part(build_signed_data(text.encode()), "application/pkcs7-mime")).text == text


@pytest.mark.parametrize("document", [b"%PDF-1.7\n", b"<?xml version='1.0'?><invoice/>", b"PK\3\4"])
def test_signed_document_stays_an_attachment(document):
    message = read_parts(
        build_text_part(TEXT * 9), build_file_part(build_signed_data(document), "application/pkcs7-mime")
    )
    assert (message.text, message.is_signed, len(message.attachments)) == (TEXT * 9, False, 1)


def test_truncated_container_stays_an_attachment():
    data = build_signed_data(ENTITY, encode_indefinite, 20)
    for length in range(1, len(data) - 16):
        message = read_parts(build_file_part(data[:length]))
        assert (message.problem, message.text, len(message.attachments)) == ("", "", 1)


def test_element_budget():
    assert extract_signed_content(build_signed_data(ENTITY, chunk_bytes=1), Budget(remaining_elements=50)) == b""


def test_unpacked_size_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    assert "unpack" in read_parts(build_file_part(build_signed_data(ENTITY))).problem
