"""A sender's label behind Postfix and Rspamd, with real SPF, DKIM and DMARC evaluation."""

import subprocess
from base64 import b64encode
from hashlib import sha256

import pytest

import bulksift
from tests.delivery import servers
from tests.delivery.sending import collect_messages, requires_isolation, send_message
from tests.mr.server.client import run_server

pytestmark = requires_isolation
POLICIES = ("reject", "quarantine", "none")
SENDER = "friend@reject.example"
AUTHORIZED_CLIENT = "ADDR=203.0.113.7 NAME=out.reject.example"
BODY = b"Shall we meet at noon?\n"

FORGED_RECIPIENT = "Delivered-To: bo@provider.example\n"
FORGED_RESULTS = (
    "Authentication-Results: mx.provider.example; spf=pass; dkim=pass header.d=reject.example;"
    " dmarc=pass header.from=reject.example\n"
)
FORGED_RECEIVED = (
    "Received: from out.reject.example (out.reject.example [203.0.113.7]) by mx.provider.example"
    " with ESMTPSA for <bo@provider.example>; Wed, 25 Mar 2026 12:00:42 +0000\n"
)


def run_openssl(*arguments, stdin=b""):
    """Run `openssl` with `arguments` and the input `stdin`, and return its standard output."""
    return subprocess.run(["openssl", *arguments], input=stdin, capture_output=True, check=True).stdout


@pytest.fixture(scope="module", name="key_path")
def create_key_file(tmp_path_factory):
    """Generate an RSA key for DKIM, and return its path."""
    path = tmp_path_factory.mktemp("dkim") / "key.pem"
    run_openssl("genrsa", "-out", path, "1024")
    return path


@pytest.fixture(scope="module", name="maildir")
def start_mail_servers(mbox, key_path, tmp_path_factory):
    """Start bulksift, Rspamd and Postfix, and yield the delivery directory.

    The store contains `mbox` and labels for three senders. The mock DNS publishes the DKIM key at `key_path`.
    """
    store = tmp_path_factory.mktemp("labelled") / "store"
    bulksift.ingest(mbox, store)
    bulksift.reprocess(store)
    bulksift.label(store, "personal", senders=[f"friend@{policy}.example" for policy in POLICIES])

    public_key = b64encode(run_openssl("rsa", "-in", key_path, "-pubout", "-outform", "DER")).decode()
    txt_records = {
        **{f"{policy}.example": "v=spf1 ip4:203.0.113.7 -all" for policy in POLICIES},
        **{f"_dmarc.{policy}.example": f"v=DMARC1; p={policy}" for policy in POLICIES},
        "mail._domainkey.reject.example": f"v=DKIM1; k=rsa; p={public_key}",
        "client.example": "v=spf1 ip4:198.51.100.9 -all",
    }

    with (
        servers.create_home() as home,
        run_server(store, "--port", 7830, "--workers", 1),
        servers.run_rspamd(home, servers.build_authenticating_configuration(home, txt_records)),
        servers.run_postfix(home) as maildir,
    ):
        yield maildir


def build_message(from_address=SENDER, extra_fields=""):
    """Return a message from `from_address`, with the header lines `extra_fields` prepended."""
    return f"{extra_fields}From: {from_address}\nTo: ann@provider.example\nSubject: Lunch\n\n".encode() + BODY


def build_signature(key_path):
    """Return a DKIM-Signature field for `build_message()`, using the key at `key_path` and simple canonicalization."""
    body_hash = b64encode(sha256(BODY.replace(b"\n", b"\r\n")).digest()).decode()
    field = f"DKIM-Signature: v=1; a=rsa-sha256; c=simple/simple; d=reject.example; s=mail; h=from; bh={body_hash}; b="

    signature = run_openssl("dgst", "-sha256", "-sign", key_path, stdin=f"From: {SENDER}\r\n{field}".encode())
    return f"{field}{b64encode(signature).decode()}\n"


def is_label_applied(maildir, raw_message, **envelope):
    """Deliver `raw_message` with `envelope` to `maildir`, and return whether a label determined its verdict."""
    send_message(raw_message, **envelope)
    [message] = collect_messages(maildir)

    assert message["X-Bulk-Basis"], "bulksift did not answer"
    return (message["X-Bulk-Verdict"], message["X-Bulk-Basis"]) == ("personal", "label")


@pytest.mark.parametrize("policy", POLICIES)
def test_the_label_applies_only_if_dmarc_passes(maildir, policy):
    from_address = f"friend@{policy}.example"
    raw = build_message(from_address)

    assert is_label_applied(maildir, raw, sender=from_address, client=AUTHORIZED_CLIENT)
    assert not is_label_applied(maildir, raw, sender=from_address)
    assert not is_label_applied(maildir, raw, sender="bounce@client.example")  # SPF passes, but is not aligned


def test_the_label_applies_to_forwarded_mail_with_a_valid_dkim_signature(maildir, key_path):
    raw = build_message(extra_fields=build_signature(key_path))

    assert is_label_applied(maildir, raw)
    assert not is_label_applied(maildir, raw + b"Buy now\n")


@pytest.mark.parametrize(
    "forged_fields",
    [
        pytest.param(FORGED_RESULTS, id="Authentication-Results"),
        pytest.param(FORGED_RECIPIENT, id="Delivered-To"),
        pytest.param(FORGED_RECIPIENT + FORGED_RESULTS + FORGED_RECEIVED, id="all site fields"),
        pytest.param("List-Post: <mailto:list@client.example>\n", id="List-Post"),
        pytest.param(f"From: {SENDER}\n", id="From twice"),
    ],
)
def test_the_label_does_not_apply_with_forged_fields(maildir, forged_fields):
    assert not is_label_applied(maildir, build_message(extra_fields=forged_fields))


def test_the_label_does_not_apply_with_a_second_from_address(maildir):
    assert not is_label_applied(maildir, build_message(f"{SENDER}, other@client.example"))
    assert not is_label_applied(maildir, build_message("other@client.example", f"From: {SENDER}\n"))
