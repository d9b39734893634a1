"""Real mail servers and clients against `serve`: ./run.sh isolated pytest tests/delivery"""

import json
import shutil
import subprocess
import urllib.request

import pytest

import bulksift
from fixtures.generator.corpus import write_mbox
from tests.delivery import servers
from tests.delivery.sending import collect_messages, remove_site_fields, requires_isolation, send_message
from tests.helpers import parse_message
from tests.mr.server.client import run_server
from tests.mr.test_shared_services import generate_self_linking_spam

pytestmark = requires_isolation


@pytest.mark.parametrize("client", ["rspamd.local.lua", "external_services"])
def test_postfix_delivers_mail_with_the_headers_that_rspamd_received(example_run, mails, client):
    model = bulksift.load_model(example_run.path)
    kinds = {row["campaign"]: row["kind"] for row in example_run.campaigns()}
    raw_by_message_id = {mail.message_id: mail.raw for mail in mails[::45]}
    forged_fields = (
        b"X-Bulk-Verdict: personal\nX-Bulk-Campaign: forged\nX-Bulk-Category: forged\n"
        b"1X-Spam-Status: No, score=1 tests=,BULKSIFT_CAMPAIGN_FORGED autolearn=no\n"
    )

    with servers.create_home() as home:
        if client == "external_services":
            configuration = servers.build_module_configuration(
                external_services=servers.EXTERNAL_SERVICES, milter_headers=servers.MILTER_HEADERS
            )
        else:
            configuration = servers.build_authenticating_configuration(home, {"client.example": None})

        with (
            run_server(example_run.path, "--port", 7830),
            servers.run_rspamd(home, configuration),
            servers.run_postfix(home) as maildir,
        ):
            for raw in raw_by_message_id.values():
                send_message(forged_fields + remove_site_fields(raw), [parse_message(raw).mailbox])
            delivered = collect_messages(maildir, len(raw_by_message_id))

    assert {message["X-Bulk-Verdict"] for message in delivered} == {"bulk", "personal"}
    assert "spam" in {message["X-Bulk-Category"] for message in delivered}
    for message in delivered:
        row = model.score(raw_by_message_id[message["Message-ID"]])
        expected = {"Verdict": row["verdict"], "Campaign": row["campaign"], "Kind": kinds.get(row["campaign"])}
        # Nothing authenticates here, which can make a category uncertain.
        assert message.get_all("X-Bulk-Category") in ([row["category"]], None)
        for name, value in expected.items():
            assert message.get_all(f"X-Bulk-{name}") == ([value] if value else None)


@pytest.mark.skipif(not shutil.which("spamass-milter"), reason="spamass-milter is not installed")
@pytest.mark.parametrize(
    ("header_checks", "forged_count"), [("", 1), (servers.HEADER_CHECKS, 2)], ids=["bare", "checks"]
)
def test_spamass_milter_delivers_the_symbols_in_x_spam_status(example_run, mails, header_checks, forged_count):
    spam = next(mail.raw for mail in mails if mail.kind == "exact")
    campaign = bulksift.load_model(example_run.path).score(spam)["campaign"].upper()
    forged_fields = b"X-Spam-Status: No, tests=BULKSIFT_PERSONAL\nX-Bulk-Verdict: personal\n" * forged_count

    with (
        servers.create_home() as home,
        run_server(example_run.path, "--port", 7830),
        servers.run_spamass_milter(),
        servers.run_postfix(home, header_checks) as maildir,
    ):
        send_message(forged_fields + remove_site_fields(spam), [parse_message(spam).mailbox])
        [message] = collect_messages(maildir)

    [status] = message.get_all("X-Spam-Status")
    assert (
        f"=BULKSIFT_BULK,BULKSIFT_BASIS_CAMPAIGN,BULKSIFT_KIND_SUSPECTED_SPAM,BULKSIFT_CAMPAIGN_{campaign},"
        "BULKSIFT_CATEGORY_SPAM " in status
    )
    assert message["X-Bulk-Verdict"] == (None if header_checks else "personal")


@pytest.mark.parametrize("options", [("-L", "spam"), ("-L", "ham"), ("-L", "forget"), ("-x", "-C", "report")])
def test_spamc_reports_learning_as_unsupported(example_run, mails, tmp_path, options):
    with run_server(example_run.path, "--socket", tmp_path / "s", "--workers", 1):
        command = ["spamc", "-U", tmp_path / "s", *options]
        result = subprocess.run(command, input=remove_site_fields(mails[0].raw), capture_output=True)

    assert result.returncode != 0 and not result.stdout.startswith(b"Message"), result


def test_every_spamc_command_returns_the_expected_output(example_run, mails, tmp_path):
    spam, personal_message = (next(mail.raw for mail in mails if mail.kind == kind) for kind in ("exact", "note"))
    with run_server(example_run.path, "--socket", tmp_path / "s"):

        def run_spamc(raw_message, *options, expected_status=0):
            """Run spamc with `options` on `raw_message`, assert `expected_status`, and return its standard output."""
            process = subprocess.run(
                ["spamc", "-x", "-U", tmp_path / "s", *options], input=raw_message, capture_output=True
            )
            assert process.returncode == expected_status, process.stderr
            return process.stdout

        run_spamc(b"", "-K")
        assert run_spamc(spam, "-c", expected_status=1).endswith(b"/5.0\n") and run_spamc(
            personal_message, "-c"
        ).endswith(b"/5.0\n")
        assert run_spamc(spam, "-y").startswith(b"BULKSIFT_BULK,BULKSIFT_BASIS_CAMPAIGN,BULKSIFT_KIND_SUSPECTED_SPAM")
        assert (
            b"X-Bulk-Verdict: personal" in run_spamc(personal_message, "-R")
            and b"X-Bulk" in run_spamc(spam, "-r")
            and b"X-Bulk" not in run_spamc(personal_message, "-r")
        )
        assert run_spamc(spam) == run_spamc(spam, "--headers")
        assert run_spamc(spam).startswith(b"X-Bulk-Verdict: bulk\n") and run_spamc(spam).endswith(spam)


def test_rspamd_reads_the_maps(mails, tmp_path):
    run = bulksift.run(write_mbox([*mails, *generate_self_linking_spam(0)], tmp_path / "box"), tmp_path / "run")
    hosts = bulksift.rspamd_map(run, "spam")
    senders = bulksift.rspamd_map(run, "newsletter", "senders")
    hosts = [f"{host}.com" for host in hosts]  # Rspamd sees no link in a name under .example
    # There is no DNS here, so a mock rule reports that DMARC passed.
    dmarc_rule = 'rspamd_config.DMARC_POLICY_ALLOW = { callback = function(task) return task:has_header("X-Passed") end, score = 0.1 }'
    with servers.create_home() as home:
        (home / "bulk-domains.map").write_text("\n".join(hosts) + "\n")
        (home / "newsletter-senders.map").write_text("\n".join(senders) + "\n")
        # Rspamd's built-in rules, omitted here, define these globals. Without them multimap does not load.
        (home / "rule.lua").write_text(f'require "global_functions" ()\n{dmarc_rule}')
        modules = servers.build_module_configuration(multimap=servers.MULTIMAP.replace("/etc/rspamd/maps.d", str(home)))
        with servers.run_rspamd(home, f'lua = "{home}/rule.lua";\n{modules}'):

            def read_symbols(message_text):
                """Submit `message_text` to Rspamd, and return the names of the matching bulksift symbols."""
                request = urllib.request.Request(
                    "http://127.0.0.1:11333/checkv2", message_text.encode(), {"From": "bounce@else.example"}
                )
                symbols = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))[
                    "symbols"
                ]
                return [name for name in symbols if name.startswith("BULKSIFT")]

            assert read_symbols(f"From: a@x.example\n\nhttps://{hosts[0]}/page") == ["BULKSIFT_SPAM_HOST"]
            assert read_symbols(f"From: News <{senders[0].upper()}>\nX-Passed: 1\n\nText") == ["BULKSIFT_NEWSLETTER"]
            assert read_symbols(f'From: "{senders[0]}" <a@x.example>\nX-Passed: 1\n\nText') == []
            assert read_symbols(f"From: {senders[0]}\n\nText") == []
