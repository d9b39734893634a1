"""Builds messages with attachments and containers."""

import base64

from tests.helpers import ROOT, parse_message

FIXTURES = ROOT / "fixtures" / "misread"
TEXT = "Could I borrow your long ladder on Saturday? The gutter over the kitchen is blocked again."
HEADERS = "From: Ann Lee <ann@oak.example>\nTo: bo@provider.example\nSubject: Ladder\n"


def read_fixture(name):
    return parse_message((FIXTURES / name).read_bytes())


def build_text_part(text, content_type="text/plain"):
    return f"Content-Type: {content_type}; charset=utf-8\n\n{text}"


def build_file_part(data, content_type="application/octet-stream"):
    encoded = base64.encodebytes(data).decode()
    return (
        f"Content-Type: {content_type}\nContent-Disposition: attachment\nContent-Transfer-Encoding: base64\n\n{encoded}"
    )


def build_multipart(*parts, subtype="mixed"):
    body = "".join(f"--{subtype}\n{part}\n" for part in parts)
    return f"Content-Type: multipart/{subtype}; boundary={subtype}\n\n{body}--{subtype}--\n"


def build_message(*parts, headers=HEADERS):
    return headers + (parts[0] if len(parts) == 1 else build_multipart(*parts))


def read_parts(*parts, headers=HEADERS):
    return parse_message(build_message(*parts, headers=headers))


def get_attachment_types(message):
    return [content_type for content_type, _ in message.attachments]
