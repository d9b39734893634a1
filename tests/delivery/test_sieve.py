"""The Sieve rules of docs/filtering.md, run by Dovecot's interpreter on what `serve` returns."""

import re
import shutil
import subprocess

import pytest

from fixtures.generator.corpus import generate_campaign
from tests.delivery import servers
from tests.delivery.sending import requires_isolation
from tests.helpers import ROOT
from tests.mr.server.client import run_server, send_request

pytestmark = requires_isolation
SCRIPTS = re.findall(r"^```sieve\n(.*?)^```", (ROOT / "docs" / "filtering.md").read_text(), re.S | re.M)
FORGED_FIELDS = b"X-Bulk-Category: notification\nX-Spam-Bulk-Category: notification\n"


def find_mailbox(home, script, message):
    """Return the mailbox into which the Sieve `script` files `message`, using the directory `home`."""
    (home / "rule.sieve").write_text(script)
    (home / "rule.svbin").unlink(missing_ok=True)
    (home / "message.eml").write_bytes(message)
    (home / "dovecot.conf").write_text(f"mail_location = maildir:{home}/mail\nssl = no\n")
    shutil.chown(home, "nobody")

    command = [shutil.which("sieve-test"), "-c", home / "dovecot.conf", home / "rule.sieve", home / "message.eml"]
    account = {"user": "nobody", "group": "nogroup", "extra_groups": [], "env": {"HOME": str(home), "USER": "nobody"}}
    process = subprocess.run(command, capture_output=True, text=True, cwd=home, **account)
    assert process.returncode == 0, process.stderr
    return re.search(r"store message in folder: (\w+)", process.stdout)[1]


@pytest.mark.parametrize("script", SCRIPTS, ids=["x-bulk", "x-spam-bulk", "x-spam-status"])
def test_each_category_is_filed_into_its_mailbox(example_run, mails, script):
    expected_mailboxes = {
        next(mail.raw for mail in mails if mail.kind == "note"): "INBOX",
        next(mail.raw for mail in mails if mail.kind == "exact"): "Junk",
        next(generate_campaign("newsletter", 1, "new")).raw: "Newsletters",
        next(generate_campaign("notification", 1, "new")).raw: "Notifications",
    }
    with servers.create_home() as home, run_server(example_run.path) as (_, address):
        for raw, expected in expected_mailboxes.items():
            forged_message = raw.replace(b"Subject:", FORGED_FIELDS + b"Subject:", 1)
            assert find_mailbox(home, script, send_request(address, "PROCESS", forged_message)[1]) == expected
