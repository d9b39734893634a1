import csv
import io
import re
from pathlib import Path
from random import Random

import pytest

import bulksift
from bulksift.models.campaigns.redaction import Redactor
from bulksift.mr.report import listing
from bulksift.mr.report.page import render_report
from fixtures.generator.corpus import START, WEEK, generate_campaign, generate_episode, write_mbox
from fixtures.generator.envelope import Mail
from tests.helpers import parse_message, read_printed_rows, read_refusal, run_cli

INJECTION_PAYLOAD = "=HYPERLINK(1);@x <img src=//x.example/i onerror=alert(1)></td>\x1b]0;title\x07\u009b2J\u202e"


@pytest.fixture(scope="module")
def run(mails, tmp_path_factory):
    text = f"{INJECTION_PAYLOAD}\u202c <script>alert(2)</script> visit https://bad.example/now and https://good.example/ for many more words"
    header_template = (
        "From: {}|=x\x1b[1m@x.example\nTo: {}@y.example\nSubject: "
        + INJECTION_PAYLOAD
        + "\nDate: 3 Mar 2026 10:00 +0000\n\n"
    )
    injected_mails = [
        mails[0]._replace(raw=(header_template.format(index, index) + text).encode()) for index in range(7)
    ]
    personal_mail = mails[0]._replace(raw=b"From: f@z.example\nSubject: look\n\nsee https://www.good.example/page")
    directory = tmp_path_factory.mktemp("report")
    return bulksift.run(write_mbox([*mails, *injected_mails, personal_mail], directory / "box"), directory / "run")


@pytest.fixture(scope="module")
def injected_campaign(run):
    return next(row for row in run.campaigns() if "HYPERLINK" in row["subject"])


def list_member_ids(run, name):
    return [row["id"] for row in run.rows() if row["campaign"] == name]


def test_the_report_shows_nothing_of_personal_mail(run, mails):
    page = Path(run.path, "report.html").read_text()
    assert "Borderline messages" in page
    for message in (parse_message(mail.raw) for mail in mails if not mail.bulk and b"[PATCH" not in mail.raw):
        assert message.sender not in page
        assert len(message.authored.text) < 60 or " ".join(message.authored.text.split())[:60] not in page
    assert b"<th>Subject</th>" in render_report(run, show_personal=True) and "<th>Subject</th>" not in page


def test_the_campaign_table_respects_its_size_limit(run, monkeypatch):
    full_size = len(render_report(run))
    monkeypatch.setattr(listing, "_MAX_TABLE_BYTES", 9000)
    page = render_report(run).decode()
    rows = page[page.index("<tbody ") : page.index("</table>")]
    assert 5000 < len(rows.encode()) <= 9000 < full_size - len(page) and f"of {run.summary['campaigns']};" in page


def test_untrusted_text_is_escaped_in_every_command(run, injected_campaign):
    first_id, second_id, *_ = list_member_ids(run, injected_campaign["campaign"])
    calls = (
        ["campaigns", "--limit", "0"],
        ["campaigns", injected_campaign["campaign"]],
        ["explain", first_id],
        ["export", "--campaigns"],
        ["export", "--campaigns", "--format", "csv"],
    )
    for name, *arguments in calls:
        output = run_cli(name, run.path, *arguments).stdout.decode()
        assert "HYPERLINK" in output and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", output)
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(output), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    assert any(
        row["subject"] == injected_campaign["subject"] for row in read_printed_rows("export", run.path, "--campaigns")
    )


def test_campaigns_filters(run):
    def list_campaign_ids(*filters):
        return [line.split()[0] for line in run_cli("campaigns", run.path, *filters).stdout.decode().splitlines()[1:]]

    rows = run.campaigns()
    assert (
        list_campaign_ids("--kind", "Newsletter")
        == [row["campaign"] for row in rows if row["kind"] == "newsletter"]
        != []
    )
    assert list_campaign_ids("--min-size", "10") == [row["campaign"] for row in rows if row["size"] >= 10]
    assert list_campaign_ids("--sender", rows[0]["sender"].upper()) == [rows[0]["campaign"]]
    assert 0 < len(list_campaign_ids("--new")) < len(rows)
    assert "not a kind" in read_refusal("campaigns", run.path, "--kind", "junk")


def test_a_weekly_report_lists_new_growing_and_ended_campaigns(tmp_path):
    growing = [*generate_campaign("exact", 5, 1), *list(generate_campaign("exact", 20, 1, start=START + WEEK))[5:]]
    mails = [*growing, *generate_campaign("padded", 6, 2), *generate_campaign("spun", 7, 3, start=START + WEEK)]
    bulksift.ingest(write_mbox(mails, tmp_path / "box"), tmp_path / "store")
    page = Path(bulksift.reprocess(tmp_path / "store")[1].path, "report.html").read_text()
    assert re.findall(r">1 (\w+)</a></h2>.*?<b>(.+?)</b>", page) == [
        ("new", "7"),
        ("growing", "5 → 15"),
        ("ended", "6"),
    ]


def test_explain_one_message_and_two(run, injected_campaign, mails):
    rows = {row["message_id"]: row for row in run.rows()}
    reply = next(mail for mail in mails if mail.kind == "quoted_thread" and b"\n> " in mail.raw)
    output = run_cli("explain", run.path, rows[reply.message_id]["id"][:10]).stdout.decode()
    used_text, _, removed_text = output.partition("Text used")[2].partition("Text cut")
    assert (
        "| >" in removed_text and "| >" not in used_text and "nearest   campaign c" in output and "log odds" in output
    )
    first_id, second_id, *_ = list_member_ids(run, injected_campaign["campaign"])
    assert injected_campaign["campaign"] in run_cli("explain", run.path, first_id).stdout.decode()
    assert b"They joined: they are neighbours" in run_cli("explain", run.path, first_id, second_id).stdout
    assert b"too far apart" in run_cli("explain", run.path, first_id, rows[reply.message_id]["id"]).stdout
    assert "no message has this id" in read_refusal("explain", run.path, "0" * 32)


def test_rspamd_maps_exclude_values_that_other_mail_uses(run):
    def list_map_entries(kind, entry_type):
        return run_cli("export", run.path, "--kind", kind, "--format", f"rspamd-{entry_type}").stdout.decode().split()

    assert list_map_entries("spam", "domains") == []  # no spam authenticates as a site that it links to
    assert list_map_entries("newsletter", "senders") == sorted(
        row["sender"] for row in run.campaigns() if row["kind"] == "newsletter"
    )
    assert not [sender for sender in list_map_entries("spam", "senders") if sender.endswith("@x.example")]
    assert "needs --kind" in read_refusal("export", run.path, "--format", "rspamd-domains")


def generate_password_resets(customers):
    rng, mails = Random(1), []
    for index, customer in enumerate(customers):
        secrets = [
            f"{customer}@home.example",
            f"{rng.getrandbits(40):x}",
            str(rng.randrange(10**5, 10**6)),
            " ".join(rng.choices("0123456789", k=6)),
            f"{customer.title()}sdottir",
        ]
        text = (
            "From: no-reply@shop.example\nTo: {0}\nSubject: {2} is your code, {4}\nDate: 3 Mar 2026 10:00 +0000\n\n"
            "Dear {4}, somebody asked us to reset the password of {0} today. If that was you, open "
            "https://shop.example/reset/{1} and enter the code {2} there, or say {3} on the phone. If it was not, "
            "you need do nothing at all, and your password will stay just as it has been until now."
        )
        mails.append((Mail(text.format(*secrets).encode() + b"\n", str(index), START), secrets))
    return mails


@pytest.mark.parametrize(
    "customers", [["ann", "ben", "cay", "dov", "eli", "fay"], ["ann"] * 6 + ["ben", "cay", "dov", "eli"]]
)
def test_text_unique_to_one_recipient_is_redacted(tmp_path, customers):
    mails = generate_password_resets(customers)
    run = bulksift.run(write_mbox((mail for mail, _ in mails), tmp_path / "box"), tmp_path / "run")
    (row,) = run.campaigns()
    outputs = [
        Path(run.path, "report.html").read_text(),
        run_cli("campaigns", run.path, row["campaign"]).stdout.decode(),
        str(row),
    ]
    assert row["subject"] == "[…] is your code, […]" and row["terms"]
    assert all("somebody asked us to reset the password of" in text for text in outputs[:2])
    assert not [
        secret for _, secrets in mails for secret in secrets for text in outputs if secret.lower() in text.lower()
    ]


def test_redaction_of_unspaced_text_and_of_single_recipient_mail():
    texts = [f"{name}様、パスワードは{code}です" for name, code in (("山田", 1234), ("佐藤", 9876), ("鈴木", 5550))]
    assert Redactor(texts, "abc").get_representative_text() == "[…]様、パスワードは[…]です"
    assert (
        Redactor([f"Code {code} for a@x.example" for code in (12, 34, 56)], "aaa").get_representative_text()
        == "Code […] for […]"
    )


def test_a_long_runs_chart_has_its_newest_weeks_and_signals_have_plain_names(tmp_path, mails):
    late = [mail for week in (20, 28) for mail in generate_episode("note", week, start=START + week * WEEK)]
    page = Path(
        bulksift.run(write_mbox([*mails, *late], tmp_path / "box"), tmp_path / "run").path, "report.html"
    ).read_text()
    assert "to 2026-09-14" in page
    assert re.search(r"<td>Exclamation marks</td><td>more</td>", page)
