import base64
import binascii
import random
from hashlib import sha256

import pytest

from tests.features.mail.builders import TEXT, build_text_part, get_attachment_types, read_fixture, read_parts

DATA = random.Random(1).randbytes(1000) + bytes(100)
DIGEST = sha256(DATA).hexdigest()


def uuencode(name="a.bin", backtick=True):
    lines = (binascii.b2a_uu(DATA[offset : offset + 45], backtick=backtick) for offset in range(0, len(DATA), 45))
    return f"begin 644 {name}\n{b''.join(lines).decode()}{'`' if backtick else ' '}\nend\n"


BLOCKS = {
    "backtick": uuencode(),
    "space": uuencode(backtick=False),
    "stripped": "\n".join(line.rstrip() for line in uuencode(backtick=False).split("\n")),
    "no-end": uuencode().removesuffix("`\nend\n"),
    "spaced-name": uuencode("my holiday notes.bin"),
    "base64": f"begin-base64 644 a.bin\n{base64.encodebytes(DATA).decode()}====\n",
    "base64-no-end": f"begin-base64 644 a.bin\n{base64.encodebytes(DATA).decode()}",
}


def test_uuencoded_file_is_an_attachment():
    message = read_fixture("uuencoded-file.eml")
    assert message.authored.text.endswith("Alice")
    assert get_attachment_types(message) == ["image/jpeg"]


@pytest.mark.parametrize("name", BLOCKS)
def test_text_around_blocks_remains(name):
    message = read_parts(build_text_part(f"{BLOCKS[name]}{TEXT}\n{BLOCKS[name]}MANY thanks"))
    assert message.authored.text == f"{TEXT}\nMANY thanks"
    assert [digest for _, digest in message.attachments] == [DIGEST, DIGEST]


@pytest.mark.parametrize(
    ("content_type", "expected"), [("application/zip", [("application/zip", DIGEST)]), ("text/plain", [])]
)
def test_transfer_encoding(content_type, expected):
    message = read_parts(f"Content-Type: {content_type}\nContent-Transfer-Encoding: x-uuencode\n\n{uuencode()}")
    assert message.attachments == expected
    assert "begin 644" not in message.text


@pytest.mark.parametrize(
    "prose",
    [
        "Cheap watches for everyone",
        "MAKE MONEY FAST FROM HOME",
        "MAKE MONEY FAST FROM HOME".ljust(61, "#"),
        "MAKE MONEY FAST".ljust(61),
        "MAKE_MONEY_FAST_FROM_HOME".ljust(61, "#"),
        "M HTTP://WATCHES.EXAMPLE/".ljust(61, "#"),
    ],
)
@pytest.mark.parametrize("name", ["backtick", "no-end", "base64"])
def test_prose_inside_a_block_stays_visible(prose, name):
    lines = BLOCKS[name].split("\n")
    for index in (1, 5):
        text = "\n".join([*lines[:index], prose, *lines[index:]])
        assert prose.strip() in read_parts(build_text_part(text)).authored.text


@pytest.mark.parametrize("name", ["Cheap watches for everyone", "www.watches.example"])
def test_prose_as_a_file_name_stays_visible(name):
    assert read_parts(build_text_part(uuencode(name))).authored.text == name


def test_short_lines_are_not_expanded():
    assert not read_parts(build_text_part("begin 644 a\n" + "M\n" * 1000 + "end\n")).attachments
