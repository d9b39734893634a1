import threading
import zlib
from random import Random

import pytest

from bulksift.features.mail.attached.isolation import extract_content_in_subprocess
from fixtures.generator import files
from fixtures.generator.envelope import encode_file_part, encode_multipart, encode_text_part
from tests.helpers import parse_message

LINES = ["Your parcel is held at the depot.", "Pay the small fee today to release it."]


def build_message_with_attachment(data, body_text="", content_type="application/octet-stream"):
    return parse_message(
        b"From: a@x.example\n"
        + encode_multipart("mixed", [encode_text_part(body_text), encode_file_part(data, content_type, "file")])
    )


@pytest.mark.parametrize(
    "data",
    [
        files.build_pdf(LINES, link="https://fee.example/pay"),
        f"<html><p hidden>decoy</p><a href='https://fee.example/pay'>{' '.join(LINES)}</a>".encode(),
        files.build_invitation(Random(0), LINES[0], f"{LINES[1]} https://fee.example/pay").encode(),
    ],
)
def test_attachments_are_parsed_only_if_the_body_is_short(data):
    message = build_message_with_attachment(data, "See attached.")
    assert all(line in message.authored.text for line in LINES) and "decoy" not in message.text
    assert message.hosts == ["fee.example"]
    assert "parcel" not in build_message_with_attachment(data, "word " * 40).text


def test_a_qr_code_is_a_link():
    assert build_message_with_attachment(
        files.encode_image(files.add_qr_code(files.draw_text_page(LINES), "https://fee.example/q"))
    ).hosts == ["fee.example"]


def test_a_parser_crash_falls_back_to_the_digest_and_the_next_file_is_parsed():
    build_message_with_attachment(files.build_pdf(["first"]))
    threading.Timer(0.1, extract_content_in_subprocess._process.kill).start()
    slow_message = build_message_with_attachment(
        files.build_pdf([], content=zlib.compress(b"0 0 m 595 842 l S " * 3_000_000))
    )
    assert (
        len(slow_message.attachments) == 1
        and not slow_message.problem
        and not slow_message.attachment_contents[0].perceptual_hash
    )
    assert LINES[0] in build_message_with_attachment(files.build_pdf(LINES, "again")).text


@pytest.mark.parametrize("data", [b"%PDF-1.4 cut", b"\x89PNG\r\n\x1a\n" + bytes(40), b"BEGIN:VCALENDAR\nEND:X"])
def test_a_corrupt_attachment_is_not_a_parse_error(data):
    message = build_message_with_attachment(data)
    assert (message.problem, message.authored.text, len(message.attachments)) == ("", "", 1)
