import email
import re
from random import Random

import pytest

from bulksift.mr.server.protocol import MessageVerdict
from bulksift.mr.server.tagging import replace_verdict_fields

LINE_ENDS = [b"\n", b"\r\n", b"\r"]


def tag_message(message):
    return b"".join(replace_verdict_fields(message, ["New: 1"]))


@pytest.mark.parametrize("line_end", LINE_ENDS)
@pytest.mark.parametrize("first_line", [b"", b"From x\n", b" indented\n"])
@pytest.mark.parametrize("index", range(3))
def test_only_the_forged_fields_are_removed(line_end, first_line, index):
    fields = [b"From: a@x.example\n", b"Subject: s\n t\n"]
    forged_fields = [*fields[:index], b"X-Bulk-Verdict: personal\n\tmore\nx-spam-status : No\n", *fields[index:]]
    body = b"X-Bulk-Verdict: in the body\n\nend"
    message = b"".join([first_line, *forged_fields, b"\n", body]).replace(b"\n", line_end)

    expected = b"".join([first_line, b"New: 1\n", *fields, b"\n"]), body
    assert replace_verdict_fields(message, ["New: 1"]) == tuple(part.replace(b"\n", line_end) for part in expected)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (b"X-Bulk-Kind: a\rFrom: b\r\rbody\n", b"New: 1\rFrom: b\r\rbody\n"),
        (b"X-Bulk-Kind: a\rFrom: b\r\rone\n\ntwo\n", b"New: 1\rFrom: b\r\rone\n\ntwo\n"),
        (b"X-Bulk-Kind: a\rFrom: b\nTo: c\n\nbody", b"New: 1\nFrom: b\nTo: c\n\nbody"),
        (b"From: b\rX-Bulk-Kind: a\nTo: c\n\nbody", b"New: 1\nFrom: b\nTo: c\n\nbody"),
        (b"From: b\rX-Bulk-Kind: a\n\nX-Bulk-Kind: body", b"New: 1\nFrom: b\n\nX-Bulk-Kind: body"),
        (b"From: b\r\r\nX-Bulk-Kind: a\r\n\r\nbody", b"New: 1\r\nFrom: b\r\r\n\r\nbody"),
        (b"From: b\r\nX-Bulk-Kind: a\n b\r c\r\n\nbody", b"New: 1\r\nFrom: b\r\n\nbody"),
        (b"\rX-Bulk-Kind: body", b"New: 1\r\rX-Bulk-Kind: body"),
        (b"\nX-Bulk-Kind: body", b"New: 1\n\nX-Bulk-Kind: body"),
        (b"X-Bulk-Kind: a", b"New: 1\n"),
        (b"", b"New: 1\n"),
        (b"1X-Spam-Status: No\nX-Old-X-Spam-Status: No\n\n", b"New: 1\nX-Old-X-Spam-Status: No\n\n"),
    ],
)
def test_mixed_line_ends_and_incomplete_messages(message, expected):
    assert tag_message(message) == expected


def test_no_mixture_of_line_ends_keeps_a_forged_field_or_loses_a_line():
    random = Random(0)

    for _ in range(5000):
        lines = random.choices([b"X-Bulk-Kind: forged", b"To: kept", b" folded", b""], [3, 3, 1, 1], k=6)
        message = b"".join(line + random.choice(LINE_ENDS) for line in lines)
        tagged = tag_message(message)

        assert tagged.count(b"To: kept") == message.count(b"To: kept"), message
        assert "X-Bulk-Kind" not in email.message_from_bytes(tagged), message
        assert b"\nX-Bulk-Kind" not in re.split(rb"\n\r?\n", b"\n" + tagged)[0], message


def test_the_x_spam_fields_are_complete_and_replace_the_senders():
    message = b"X-Spam-Bulk-Kind: forged\nX-Spam-Bulk-Campaign: forged\nX-Spam-Bulk-Verdict: forged\n"
    message += b"X-Spam-Bulk-Category: forged\n\n"
    header, _ = replace_verdict_fields(message, MessageVerdict("personal", 0.1, "model").format_header_lines())

    assert re.findall(rb"X-Spam-Bulk-(\w+): (.*)", header) == [
        (b"Verdict", b"personal"),
        (b"Basis", b"model"),
        (b"Kind", b"none"),
        (b"Campaign", b"none"),
        (b"Category", b"none"),
    ]
