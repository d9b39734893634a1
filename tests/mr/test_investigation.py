"""Tracing a complaint to its operation, and the run state that `score` uses."""

import csv
import email
import os
import re
import shutil
from collections import Counter
from itertools import chain
from pathlib import Path
from random import Random

import duckdb
import pytest

import bulksift
from bulksift.features.mail.parsing import read_message
from bulksift.features.parser import MessageParser
from bulksift.mr import datasets as ds
from fixtures.generator import prose
from fixtures.generator.corpus import START, WEEK, generate_all_kinds, generate_episode, generate_mixed_mail, write_mbox
from fixtures.generator.envelope import PROVIDER, MailFactory, encode_multipart, encode_text_part, generate_person
from tests.helpers import parse_message, read_printed_rows, read_refusal, run_cli
from tests.mr.test_provider_mail import run_and_sort_rows


def generate_fraud_campaign(seed, headers="", suffix="", client_ip=None, copies=8, start=START):
    """Return `copies` messages with the same text, each from a different sender."""
    random = Random(f"fraud {seed}")
    mail_factory, text = (
        MailFactory(random, start),
        prose.wrap_text(" ".join(prose.generate_word(random, 2) for _ in range(70))),
    )
    mails = [
        mail_factory.create_message(
            generate_person(random, bulk=True),
            generate_person(random, PROVIDER),
            f"Offer {seed}",
            f"{text}\n{suffix}",
            headers,
        )
        for _ in range(copies)
    ]
    return [mail._replace(raw=re.sub(rb"192\.0\.2\.\d+", client_ip, mail.raw)) if client_ip else mail for mail in mails]


PLANTED_CAMPAIGNS = {
    "a": generate_fraud_campaign("a", "Reply-To: boss@gmail.com\n"),
    "b": generate_fraud_campaign("b", "Reply-To: boss@gmail.com\n", "Call +1 (202) 555-0142"),
    "c": generate_fraud_campaign("c", "", "Ring 202-555-0142", b"198.51.100.7"),
    "d": generate_fraud_campaign("d", "", "https://a.pills.example/", b"198.51.100.7"),
    "e": generate_fraud_campaign("e", "", "https://b.pills.example/buy"),
    "freemail": generate_fraud_campaign(
        "f", "Reply-To: other@gmail.com\n", "https://bit.ly/one https://go.example/Ab3dE"
    ),
    "shortener": generate_fraud_campaign(
        "g", "Reply-To: third@gmail.com\n", "https://bit.ly/two https://go.example/Zz9xY", b"203.0.113.5"
    ),
    "relay": generate_fraud_campaign("h", "", "https://news.example/story", b"203.0.113.5"),
    "cited": generate_fraud_campaign("i", "", "https://news.example/story"),
}


@pytest.fixture(scope="module")
def run(mails, tmp_path_factory):
    thread_mails = [mail for seed in range(4) for mail in generate_episode("quoted_thread", f"relay {seed}")]
    thread_mails = [
        mail._replace(
            raw=re.sub(rb"\S+ \[192\.0\.2\.\d+", b"(out.free.example [203.0.113.5", mail.raw).replace(
                b"\n\n", b"\n\nhttps://news.example/x\n", 1
            )
        )
        for mail in thread_mails
    ]
    directory = tmp_path_factory.mktemp("desk")
    return bulksift.run(
        write_mbox([*chain(*PLANTED_CAMPAIGNS.values()), *thread_mails, *mails], directory / "box"), directory / "run"
    )


def get_row_message_ids(rows):
    return sorted(row["message_id"] for row in rows)


def get_message_ids(*names):
    return sorted(mail.message_id for name in names for mail in PLANTED_CAMPAIGNS[name])


def test_planted_operations_are_found_and_shared_services_link_no_campaigns(run):
    by_subject = {row["subject"][-1]: row for row in run.campaigns() if row["subject"].startswith("Offer ")}
    operation = by_subject["a"]["operation"]
    assert [row["subject"] for row in run.campaigns() if row["operation"] not in (None, operation)] == []
    assert get_row_message_ids(bulksift.find(run, operation=operation[:7])) == get_message_ids(*"abcde")
    assert by_subject["b"]["operation_reason"] == ["Reply-To boss@gmail.com", "phone number 025550142"]
    assert (by_subject["c"]["client_ips"], by_subject["a"]["reply_to"]) == (["198.51.100.7"], ["boss@gmail.com"])


def test_find_by_each_criterion_and_by_all_together(run):
    first = parse_message(PLANTED_CAMPAIGNS["d"][0].raw)
    for criteria, expected in (
        ({"message_id": first.message_id.strip("<>")}, [first.message_id]),
        ({"sender": f"X <{first.sender.upper()}>"}, [first.message_id]),
        ({"recipient": first.mailbox}, [first.message_id]),
        ({"domain": "http://Pills.example/x"}, get_message_ids("d", "e")),
        ({"domain": "ills.example"}, []),
        ({"ip": "198.51.96.0/20"}, get_message_ids("c", "d")),
        ({"ip": "198.51.100.7", "domain": "pills.example"}, get_message_ids("d")),
    ):
        assert get_row_message_ids(bulksift.find(run, **criteria)) == expected
    assert "not an IP" in read_refusal("find", run.path, "--ip", "x") and "give a file" in read_refusal(
        "find", run.path
    )


def forward_as_attachment(raw):
    return b"From: user@provider.example\nSubject: Fwd: spam\n" + encode_multipart(
        "mixed", [encode_text_part("Stop this."), b"Content-Type: message/rfc822\n\n" + raw]
    )


def forward_inline(raw):
    header = "---------- Forwarded message ---------\nFrom: X <x@y.example>\nDate: Mon, 2 Mar 2026 09:10\nSubject: Offer a\nTo: u@provider.example"
    return f"From: user@provider.example\nSubject: Fwd: Offer a\n\nStop this.\n\n{header}\n\n{parse_message(raw).text}".encode()


@pytest.mark.parametrize("wrap", [bytes, forward_as_attachment, forward_inline])
@pytest.mark.parametrize("copy", [0, 8], ids=["stored", "later"])
def test_a_complaint_finds_its_campaign(run, tmp_path, wrap, copy):
    (tmp_path / "c.eml").write_bytes(
        wrap(generate_fraud_campaign("a", "Reply-To: boss@gmail.com\n", copies=9)[copy].raw)
    )
    assert get_row_message_ids(bulksift.find(run, tmp_path / "c.eml")) == get_message_ids("a")


def test_a_personal_message_matches_only_its_copies_and_explain_accepts_any_identifier(run, mails, tmp_path):
    personal_mail = next(mail for mail in mails if mail.kind == "few_copies" or mail.kind == "note")
    (tmp_path / "c.eml").write_bytes(b"X-Seen: 1\n" + personal_mail.raw)
    assert set(get_row_message_ids(read_printed_rows("find", run.path, tmp_path / "c.eml"))) == {
        personal_mail.message_id
    }
    assert (
        bulksift.explain(run, tmp_path / "c.eml")["message_id"]
        == bulksift.explain(run, personal_mail.message_id)["message_id"]
    )
    (tmp_path / "c.eml").write_bytes(generate_fraud_campaign("a", copies=9)[8].raw)
    assert b"would join campaign c" in run_cli("explain", run.path, tmp_path / "c.eml").stdout


def test_duckdb_reads_the_parquet_with_its_types(run, tmp_path):
    for _ in range(2):  # the second replaces the first
        run_cli("export", run.path, "--format", "parquet", "-o", tmp_path / "rows")
    table = duckdb.sql(
        f"select * replace (strftime(received at time zone 'UTC', '%Y-%m-%dT%H:%M:%SZ') as received) from '{tmp_path}/rows/*.parquet'"
    )
    assert [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()] == list(run.rows())
    bulksift.export_parquet(run, tmp_path / "campaigns", campaigns=True)
    table = duckdb.sql(f"select size, last_seen, cohesion, reply_to, operation from '{tmp_path}/campaigns/*.parquet'")
    assert list(map(str, table.types)) == ["BIGINT", "TIMESTAMP WITH TIME ZONE", "DOUBLE", "VARCHAR[]", "VARCHAR"]
    (tmp_path / "rows" / "mine.parquet").touch()
    assert "not an earlier export" in read_refusal("export", run.path, "--format", "parquet", "-o", tmp_path / "rows")


@pytest.mark.parametrize("today", [False, True])
def test_later_copies_get_their_campaigns_id_and_personal_mail_none(tmp_path, today):
    mails = list(generate_all_kinds(5, sizes=(20,), today=today))
    group_counts = Counter()
    later = [
        group_counts.update([mail.group or mail.kind]) or group_counts[mail.group or mail.kind] > 12 for mail in mails
    ]
    first = [mail for mail, is_later in zip(mails, later, strict=True) if not is_later]
    campaign_by_group = {
        mail.group: row["campaign"] for mail, row in zip(first, run_and_sort_rows(first, tmp_path), strict=True)
    }
    new = [
        *(mail for mail, is_later in zip(mails, later, strict=True) if is_later),
        *(mail for mail in generate_mixed_mail(600, 9) if not mail.bulk),
    ]
    rows = list(bulksift.load_model(tmp_path / "run").score_many(mail.raw for mail in new))
    missed = [
        mail.kind
        for mail, row in zip(new, rows, strict=True)
        if mail.group and (row["campaign"], row["basis"]) != (campaign_by_group[mail.group], "campaign")
    ]
    assert len(missed) <= 0.03 * sum(bool(mail.group) for mail in new), Counter(missed)
    assert [mail.kind for mail, row in zip(new, rows, strict=True) if not mail.bulk and row["campaign"]] == []
    assert not any(
        row["campaign"]
        for row in bulksift.load_model(tmp_path / "run" / "model.onnx").score_many(mail.raw for mail in new)
    )


def test_score_takes_a_path_and_a_parsed_message_and_refuses_text(run, tmp_path):
    model, raw = bulksift.load_model(run.path), PLANTED_CAMPAIGNS["a"][0].raw
    (tmp_path / "m").write_bytes(raw)
    assert (
        len(
            {model.score(message)["campaign"] for message in (raw, tmp_path / "m", email.message_from_bytes(raw))}
            - {None}
        )
        == 1
    )
    with pytest.raises(TypeError, match="not str"):
        model.score(raw.decode())


@pytest.fixture(scope="module")
def published_store(mails, tmp_path_factory):
    directory = tmp_path_factory.mktemp("weeks")
    recurring_mails = [
        *generate_fraud_campaign("a", "Reply-To: boss@gmail.com\n"),
        *generate_fraud_campaign("a", "Reply-To: boss@gmail.com\n", start=START + WEEK, copies=20),
    ]
    bulksift.ingest(
        write_mbox(
            [*mails, *recurring_mails, *generate_fraud_campaign("b", "Reply-To: boss@gmail.com\n", start=START + WEEK)],
            directory / "box",
        ),
        directory / "store",
    )
    bulksift.reprocess(directory / "store")
    return directory / "store"


@pytest.fixture
def store(published_store, tmp_path):
    return shutil.copytree(published_store, tmp_path / "store")


@pytest.mark.slow
def test_reading_commands_span_a_stores_weeks(store, mbox, tmp_path):
    first, second = (
        row for row in read_printed_rows("export", store, "--campaigns") if row["subject"].startswith("Offer")
    )
    assert (first["size"], second["size"]) == (28, 8) and first["operation"] == second["operation"] is not None
    (details,) = read_printed_rows("campaigns", store, first["campaign"][:8], "--json")
    assert [(week["week"], week["size"]) for week in details["weeks"]] == [("2026-W10", 8), ("2026-W11", 20)]
    rows = read_printed_rows("find", store, "--campaign", first["campaign"][:8])
    assert len(rows) == 28 and len(list(bulksift.open_results(store).rows())) == 936
    assert [
        row["campaign"] for row in read_printed_rows("campaigns", store, "--sender", rows[5]["sender"], "--json")
    ] == [first["campaign"]]
    assert bulksift.explain(store, rows[0]["id"][:8], rows[-1]["id"])["conclusion"].startswith("They joined")
    assert "8 → 20" in Path(bulksift.report(store)["path"]).read_text()
    assert (
        bulksift.evaluate(store)["clusters"]
        and b"not the store's own" not in run_cli("status", "--store", store, "--check").stderr
    )
    bulksift.export_parquet(store, tmp_path / "rows")
    weeks = duckdb.sql(f"select week, count(*) from '{tmp_path}/rows/*/*.parquet' group by 1 order by 1").fetchall()
    assert weeks == [(row["week"], row["messages"]) for row in bulksift.status(store)]
    model = bulksift.status(store)[0]["model"]
    assert model["trained_in"] == "2026-W10" and model["held_out_bulk_found"] > 0.8 and model["drift"] < 0.05
    bulksift.forget(store, rows[0]["sender"])
    assert not (store / "report.html").exists()


def test_a_label_applies_immediately_in_scoring_but_not_to_a_forgery(store):
    raw = PLANTED_CAMPAIGNS["a"][0].raw
    sender, forged = parse_message(raw).sender, raw.replace(b"dkim=pass", b"dmarc=fail")
    for selector in ({"senders": [sender]}, {"domains": [sender.partition("@")[2].upper()]}):
        bulksift.label(store, "personal", **selector)
        rows = bulksift.load_model(store).score_many([raw, forged, raw.replace(b"dkim=pass", b"dkim=none")])
        assert [(row["verdict"], row["basis"]) for row in rows] == [
            ("personal", "label"),
            ("bulk", "campaign"),
            ("bulk", "campaign"),
        ]
        assert len(read_printed_rows("label", "--list", "--store", store, "--json")) == 1
        bulksift.label(store, "none", **selector)


def test_a_member_label_keeps_the_campaign_and_a_campaign_label_overrides_its_kind(store):
    (member,) = bulksift.find(
        store, message_id=generate_fraud_campaign("b", "Reply-To: boss@gmail.com\n", start=START + WEEK)[0].message_id
    )
    bulksift.label(store, "personal", messages=[member["id"][:10]])
    page = Path(bulksift.reprocess(store)[-1].path, "report.html").read_text()
    assert member["campaign"] in page and member["sender"] not in page
    bulksift.label(store, "personal", campaigns=[member["campaign"][:8]])
    assert member["campaign"] not in Path(bulksift.reprocess(store)[-1].path, "report.html").read_text()
    assert member["campaign"] not in run_cli("export", store, "--campaigns", "--kind", "spam").stdout.decode()


def test_votes_train_the_model_and_reclassify_no_campaign(store, mails, tmp_path):
    note = next(mail for mail in mails if mail.kind == "note")
    votes = [(note.message_id, "spam", "ann"), (note.message_id, "Not spam", "ben"), (note.message_id, "spam", "cay")]
    votes += [(mail.message_id, "not spam", "mallory") for mail in mails if mail.bulk]
    with open(tmp_path / "votes.csv", "w") as file:
        csv.writer(file).writerows([("Message-ID", "Label", "User"), *votes])
    before = bulksift.open_results(store).summary["in_campaigns"]
    assert bulksift.label(store, csv=tmp_path / "votes.csv")["labels"] == 0 and len(bulksift.labels(store)) == 21
    week = bulksift.reprocess(store)[0]
    sample, (row,) = week.read_table(ds.SAMPLE), bulksift.find(week, message_id=note.message_id)
    assert sample.label[sample.message_key == int(row["id"][:16], 16) & ~1].tolist() == [1] and row["basis"] != "label"
    assert bulksift.open_results(store).summary["in_campaigns"] == before
    assert {row["verdict"] for row in week.rows() if row["campaign"]} == {"bulk"}
    (tmp_path / "moved.eml").write_bytes(b"Status: RO\n" + note.raw)
    assert bulksift.label(store, "personal", mail=tmp_path / "moved.eml") == {"labels": 0, "votes": 1, "unmatched": []}
    assert "not an abuse report" in read_refusal("label", "--mail", tmp_path / "moved.eml", "--store", store)


@pytest.mark.slow
def test_a_growing_week_parses_only_new_mail_and_keeps_few_versions(mails, tmp_path, monkeypatch):
    store, parsed = tmp_path / "store", []
    monkeypatch.setattr(
        MessageParser,
        "parse_delivery",
        lambda self, delivery: parsed.append(1) or read_message(delivery, self.splitter),
    )
    for start in range(0, 160, 20):
        bulksift.ingest(write_mbox(mails[start : start + 20], tmp_path / "box"), store)
        (week,) = bulksift.reprocess(store, runner="inline")
    assert len(parsed) == 160 and len(os.listdir(store / "versions" / "2026-W10")) == 5
    bulksift.ingest(write_mbox(mails[:160], tmp_path / "box"), tmp_path / "fresh")
    (fresh,) = bulksift.reprocess(tmp_path / "fresh")
    assert [(row["id"], row["score"], row["basis"]) for row in week.rows()] == [
        (row["id"], row["score"], row["basis"]) for row in fresh.rows()
    ]
    bulksift.rollback(store, "2026-W10")
    assert b"is skipped" in run_cli("reprocess", "--store", store, "--weeks", "2026-W10", "-q").stderr
    assert [row["version"] for row in bulksift.status(store)] == [7] and len(
        bulksift.reprocess(store, release=True)
    ) == 1


@pytest.mark.slow
def test_score_warns_of_distribution_shift(spamassassin_run, corpus, caplog):
    list(bulksift.score(corpus("spamassassin") / "spam-1", spamassassin_run.path))
    assert not caplog.records
    list(bulksift.score(corpus("lists") / "xdp-newbies", spamassassin_run.path))
    assert "unlike what the model learnt from" in caplog.text
