"""Files and messages that a mail store writes for itself."""

import io

import pytest

from bulksift.features.mail import mbox
from bulksift.features.mail.mailboxes import read_mbox_range, read_stream

FROM_LINE = b"From MAILER-DAEMON Mon Mar  2 09:00:00 2026\n"
PLACEHOLDER = FROM_LINE + (
    b"Date: 02 Mar 2026 09:00:00 +0000\nFrom: Mail System Internal Data <MAILER-DAEMON@host.example>\n"
    b"Subject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA\nMessage-ID: <1@host.example>\n"
    b"X-IMAP: 1772442000 0000000002\nStatus: RO\n\n"
    b"This text is part of the internal format of your mail folder, and is not\n"
    b"a real message.  It is created automatically by the mail system software.\n"
    b"If deleted, important folder data will be lost, and it will be re-created\n"
    b"with the data reset to initial values.\n\n"
)
MESSAGE = FROM_LINE + b"From: a@x.example\nSubject: s\n\ntext\n\n"


def list_sources(data, name="inbox"):
    return [delivery.source for delivery in read_stream(io.BytesIO(data), name)]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_placeholder_is_skipped_and_keeps_its_position(line_end):
    assert list_sources((PLACEHOLDER + MESSAGE * 2).replace(b"\n", line_end)) == ["inbox#2", "inbox#3"]
    assert list_sources(PLACEHOLDER.replace(b"\n", line_end)) == []


def test_ranges_give_the_same_messages_as_the_whole_file():
    data = (PLACEHOLDER + MESSAGE) * 2
    expected = list(read_stream(io.BytesIO(data), "inbox"))
    assert len(expected) == 3

    for position, offset in enumerate(mbox.find_separators(data, 0), 2):
        ranges = [*read_mbox_range(data[:offset], "inbox", 1), *read_mbox_range(data[offset:], "inbox", position)]
        assert ranges == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"Date:", b"Received: from a.example by b.example\nDate:"),
        (b"Date:", b"Return-Path: <>\nDate:"),
        (b"values.\n", b"values.\nCheap watches\n"),
        (b"INTERNAL DATA", b"INTERNAL DATA cheap watches"),
    ],
)
def test_imitation_is_mail(old, new):
    assert list_sources(PLACEHOLDER.replace(old, new) + MESSAGE) == ["inbox#1", "inbox#2"]


@pytest.mark.parametrize("name", ["cyrus.index", "cyrus.cache", "cyrus.header", "cyrus.squat", "cyrus.index.NEW"])
def test_cyrus_files_are_skipped_unless_they_are_mail(name):
    assert list_sources(b"\0\0\0\1\0\0\0\x20From: a@x.example\r\nSubject: s\r\n\r\n", f"user/{name}") == []
    assert list_sources(b"\xa1\x02\x8b\rCyrus mailbox header\n", f"user/{name}") == []
    assert list_sources(b"From: a@x.example\n\ntext", f"user/{name}") == [f"user/{name}"]
