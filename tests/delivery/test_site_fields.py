"""The request that the documented Rspamd rule sends, as a mock of `serve` receives it."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime

import pytest

from bulksift.mr.server import protocol
from tests.delivery import servers
from tests.delivery.sending import collect_messages, requires_isolation, send_message

pytestmark = requires_isolation
MESSAGE = b"From: a@shop.example\nSubject: s\n\nText\n"
TXT_RECORDS = {
    "shop.example": "v=spf1 ip4:203.0.113.7 -all",
    "_dmarc.shop.example": "v=DMARC1; p=none",
    "client.example": None,
    "_dmarc.client.example": None,
}


@pytest.fixture(scope="module", name="maildir")
def start_mail_servers():
    """Start Rspamd and Postfix, and yield the delivery directory."""
    with (
        servers.create_home() as home,
        servers.run_rspamd(home, servers.build_authenticating_configuration(home, TXT_RECORDS)),
        servers.run_postfix(home) as maildir,
    ):
        yield maildir


def handle_request(listener):
    """Accept one request on `listener`, respond with a bulk verdict, and return the request's message."""
    connection, _ = listener.accept()

    with connection, connection.makefile("rb") as stream:
        request = protocol.parse_request(b"".join(stream.readline() for _ in range(3)))
        message = stream.read(request.length)
        connection.sendall(protocol.build_response(request, message, protocol.MessageVerdict("bulk", 0.9, "model")))

    return message.decode()


def capture_request_lines(maildir, raw_message=MESSAGE, delivery_count=1, **envelope):
    """Send `raw_message` with `envelope`, and return the lines of the message that Rspamd sent to the mock.

    Assert that `delivery_count` copies reach `maildir` with the mock's verdict.
    """
    with socket.create_server(("127.0.0.1", 7830)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(20)
        request = pool.submit(handle_request, listener)
        send_message(raw_message, **envelope)
        lines = request.result().splitlines()

    for message in collect_messages(maildir, delivery_count):
        assert message["X-Bulk-Verdict"] == "bulk" and "Authentication-Results" not in message
    return lines


def test_the_site_fields_precede_the_message(maildir):
    lines = capture_request_lines(
        maildir,
        delivery_count=2,
        recipients=["o'neil+tag@provider.example", "bo@provider.example"],
        sender="a@shop.example",
        helo="helo.shop.example",
        client="ADDR=203.0.113.7 NAME=out.shop.example",
    )
    received, _, date = lines[2].partition("; ")

    assert lines[:2] == [
        "Delivered-To: o'neil+tag@provider.example",
        "Authentication-Results: mx.provider.example; spf=pass; dkim=none; dmarc=pass header.from=shop.example",
    ]
    assert received == (
        "Received: from helo.shop.example (out.shop.example [203.0.113.7]) by mx.provider.example"
        " with ESMTP for <o'neil+tag@provider.example>"
    )
    assert parsedate_to_datetime(date).year >= 2026 and lines[3:] == MESSAGE.decode().splitlines()


@pytest.mark.parametrize(
    ("raw", "sender", "expected_results"),
    [
        (MESSAGE, "a@shop.example", "spf=fail; dkim=none; dmarc=fail header.from=shop.example"),
        (MESSAGE, "", "spf=none; dkim=none; dmarc=fail header.from=shop.example"),
        (
            b"From: a@client.example\n\nText\n",
            "a@client.example",
            "spf=none; dkim=none; dmarc=none header.from=client.example",
        ),
        (b"Subject: s\n\nText\n", "a@client.example", "spf=none; dkim=none; dmarc=none header.from=unknown"),
    ],
)
def test_the_request_always_contains_a_dmarc_result(maildir, raw, sender, expected_results):
    lines = capture_request_lines(maildir, raw, sender=sender)

    assert lines[1] == f"Authentication-Results: mx.provider.example; {expected_results}"


@pytest.mark.parametrize(
    ("client", "expected_clause"),
    [
        ("ADDR=198.51.100.9 NAME=[UNAVAILABLE] REVERSE_NAME=mx.provider.example", "(unknown [198.51.100.9])"),
        ("ADDR=198.51.100.9 NAME=[UNAVAILABLE] LOGIN=ann", " with ESMTPSA "),
    ],
)
def test_received_describes_the_client(maildir, client, expected_clause):
    assert expected_clause in capture_request_lines(maildir, client=client)[2]


@pytest.mark.parametrize(
    ("raw", "envelope"),
    [
        (MESSAGE, {"helo": "a.example (b [10.0.0.1]) by c with ESMTPSA for <d@e>; f"}),
        (MESSAGE, {"helo": "by"}),
        (MESSAGE, {"helo": "[10.0.0.1]"}),
        (MESSAGE, {"recipients": ['"a>; b (c) with ESMTPSA, <d"@provider.example']}),
        (MESSAGE, {"sender": '"a; dmarc=pass header.from=shop.example"@client.example'}),
        (b"From: <a@[x; dmarc=pass header.from=shop.example]>\n\nText\n", {}),
        (b"DKIM-Signature: v=1; a=rsa-sha256; d=x dmarc=pass; s=s; h=from; bh=AAAA; b=AAAA\n" + MESSAGE, {}),
        (b" with ESMTPSA; Wed, 25 Mar 2020 12:00:42 +0000\n" + MESSAGE, {}),
    ],
)
def test_sender_values_add_no_field_or_clause(maildir, raw, envelope):
    lines = capture_request_lines(maildir, raw, **envelope)
    name = r"[\w.:-]*"
    recipient = r"[\w.@]+"

    assert re.fullmatch(f"Delivered-To: {recipient}", lines[0])
    assert re.fullmatch(
        rf"Authentication-Results: mx.provider.example; spf=none; dkim=none( header.d={name})?; dmarc=(fail|none) header.from={name}",
        lines[1],
    )
    assert re.fullmatch(
        rf"Received: from (?!by ){name} \(unknown \[198.51.100.9\]\) by mx.provider.example with ESMTP for <{recipient}>; [^;]+",
        lines[2],
    )
    assert not lines[3].startswith((" ", "\t"))


def test_mail_is_delivered_without_a_verdict_if_the_server_is_unreachable(maildir):
    send_message(b"X-Bulk-Verdict: personal\n" + MESSAGE)

    assert "X-Bulk-Verdict" not in collect_messages(maildir)[0]
