"""Sends mail to the test Postfix as a remote sender does."""

import email
import os
import re
import smtplib
import time

import pytest

requires_isolation = pytest.mark.skipif(
    not os.environ.get("BULKSIFT_TEST_ISOLATED"), reason="./run.sh isolated pytest tests/delivery"
)
_SITE_FIELD = re.compile(rb"^(?:Return-Path|Delivered-To|Received|Authentication-Results):.*\n(?:[ \t].*\n)*", re.M)


def remove_site_fields(stored_message):
    """Return `stored_message` without the header fields that the receiving server added."""
    header, separator, body = stored_message.partition(b"\n\n")
    return _SITE_FIELD.sub(b"", header + separator) + body


def send_message(
    raw_message,
    recipients=("ann@provider.example",),
    sender="bounce@client.example",
    helo="out.client.example",
    client="ADDR=198.51.100.9 NAME=[UNAVAILABLE]",
):
    """Send `raw_message` from `sender` to `recipients` through the test Postfix, greeting it as `helo`.

    `client` is the argument of XCLIENT. The envelope is sent verbatim, without `smtplib`'s address parsing.
    """
    with smtplib.SMTP("127.0.0.1", 2525, "localhost") as connection:
        assert connection.docmd("XCLIENT", client)[0] == 220

        for command in (
            f"EHLO {helo}",
            f"MAIL FROM:<{sender}>",
            *(f"RCPT TO:<{recipient}>" for recipient in recipients),
        ):
            status, response_text = connection.docmd(command)
            assert status == 250, (command, response_text)

        assert connection.data(raw_message.replace(b"\n", b"\r\n"))[0] == 250


def collect_messages(maildir, message_count=1):
    """Wait until `maildir` has `message_count` messages, and remove and return them."""
    deadline = time.monotonic() + 60
    while len(paths := list(maildir.glob("*"))) < message_count:
        assert time.monotonic() < deadline, (maildir.parents[2] / "postfix.log").read_text()
        time.sleep(0.02)

    messages = [email.message_from_bytes(path.read_bytes()) for path in paths]
    for path in paths:
        path.unlink()
    return messages
