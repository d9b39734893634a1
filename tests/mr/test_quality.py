"""Quality thresholds, set slightly below the figures in docs/benchmarks.md to tolerate library upgrades."""

import numpy as np
import pytest

import bulksift
from benchmarks.truth import LISTS_SAMPLE, SEPTEMBER, compute_metrics, is_reply, load_labels
from fixtures.generator.corpus import generate_all_kinds, generate_campaign, generate_episode, write_mbox
from fixtures.generator.recovery import measure_recovery
from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def read_rows_in_input_order(run):
    return sorted(run.rows(), key=lambda row: int(row["source"].rpartition("#")[2]))


@pytest.mark.parametrize(("seed", "strength"), [(1, 1), (2, 1), (3, 0.5)])
def test_each_kind_of_campaign_is_found_and_no_kind_of_personal_mail(tmp_path, seed, strength):
    mails = list(generate_all_kinds(seed, strength))
    rows = read_rows_in_input_order(bulksift.run(write_mbox(mails, tmp_path / "box"), tmp_path / "run"))
    recovered, purity, grouped = measure_recovery(mails, [row["campaign"] for row in rows])
    assert {kind: fraction for kind, fraction in recovered.items() if fraction < 0.97} == {}
    assert {kind: fraction for kind, fraction in purity.items() if fraction < 0.95} == {}
    assert {kind: fraction for kind, fraction in grouped.items() if fraction > 0.02} == {}
    personal = [row["verdict"] for mail, row in zip(mails, rows, strict=True) if not mail.bulk]
    assert personal.count("bulk") <= 0.005 * len(personal)


def test_campaigns_carry_their_evidence_and_kind(tmp_path):
    mails = [
        mail
        for kind in ("newsletter", "notification", "personalised", "attachment_only")
        for mail in generate_campaign(kind, 30, 1)
    ]
    run = bulksift.run(write_mbox(mails, tmp_path / "box"), tmp_path / "run")
    campaigns_by_id = {row["campaign"]: row for row in run.campaigns()}
    news, notices, spam, files = (campaigns_by_id[row["campaign"]] for row in read_rows_in_input_order(run)[::30])
    assert [row["kind"] for row in (news, notices, spam)] == ["newsletter", "notification", "suspected spam"]
    assert (news["size"], news["senders"], news["recipients"], spam["senders"]) == (30, 1, 30, 30)
    assert news["link_domains"] == news["dkim_domains"] == [news["sender"].partition("@")[2]]
    assert spam["cohesion"] > 0.8 > news["cohesion"] and 0 < news["burstiness"] < 0.5
    assert spam["terms"] and all(
        term.encode() in b" ".join(mails[60].raw.lower().split()) for term in spam["terms"][:2]
    )
    assert len(files["attachment_digests"]) == 1


@pytest.mark.parametrize(
    ("kind", "mailbox_count", "verdict"),
    [("note", 19, "personal"), ("note", 20, "bulk"), ("list_footer", 20, "personal")],
)
def test_one_message_to_many_mailboxes_is_bulk_unless_it_is_a_list_post(tmp_path, kind, mailbox_count, verdict):
    (mail, *_) = generate_episode(kind, 1)
    copies = [
        mail._replace(raw=b"X-Original-To: reader%d@provider.example\n" % index + mail.raw)
        for index in range(mailbox_count)
    ]
    run = bulksift.run(write_mbox(copies, tmp_path / "box"), tmp_path / "run")
    assert {(row["verdict"], bool(row["campaign"])) for row in run.rows()} == {(verdict, verdict == "bulk")}


def test_referencing_a_stored_message_id_gives_no_personal_verdict(mails, tmp_path):
    victim = next(mail for mail in mails if mail.kind == "note")
    single_copies = [mail for seed in range(8) for mail in generate_campaign("exact", 1, f"lone {seed}")]
    forged = [
        mail._replace(raw=mail.raw.replace(b"Subject: ", f"In-Reply-To: {victim.message_id}\nSubject: Re: ".encode()))
        for mail in single_copies
    ]
    rows = read_rows_in_input_order(bulksift.run(write_mbox([*mails, *forged], tmp_path / "box"), tmp_path / "run"))
    assert [(row["verdict"], row["basis"]) for row in rows[-8:]] == [("bulk", "model")] * 8


def test_spamassassin_without_labels(spamassassin_run):
    rows = list(spamassassin_run.rows())
    metrics = compute_metrics(rows, load_labels())
    assert len(rows) == 6046
    assert metrics["f1"] >= 0.975 and metrics["flagged"] <= 0.007
    assert metrics["bulk_in_campaigns"] >= 0.45 and metrics["personal_in_campaigns"] <= 15


def test_spamassassin_without_replies(corpus, tmp_path):
    paths = [path for path in corpus("spamassassin").glob("*/*") if not is_reply(path)]
    metrics = compute_metrics(bulksift.run(paths, tmp_path / "run").rows(), load_labels())
    assert metrics["f1"] >= 0.955 and metrics["flagged"] <= 0.08


def test_a_model_generalizes_to_later_mail(spamassassin_run, tmp_path):
    earlier = {row["source"]: row["received"] < SEPTEMBER for row in spamassassin_run.rows()}
    bulksift.run([path for path in earlier if earlier[path]], tmp_path / "run")
    metrics = compute_metrics(
        bulksift.score([path for path in earlier if not earlier[path]], tmp_path / "run"), load_labels()
    )
    assert metrics["recall"] >= 0.93 and metrics["flagged"] <= 0.008


def test_lists(corpus, tmp_path):
    metrics = compute_metrics(
        bulksift.run(corpus("lists"), tmp_path / "run").rows(), load_labels(LISTS_SAMPLE), "spam", "person"
    )
    assert metrics["recall"] >= 0.9 and metrics["flagged"] <= 0.006


def test_a_released_model_keeps_its_verdicts(corpus):
    """Release 0.1.0 trained this model on generated mail; `verdicts.hex` has its verdicts as bits, in id order."""
    fixture = ROOT / "fixtures" / "formats" / "1"
    rows = sorted(bulksift.score(corpus("spamassassin"), fixture / "generated.onnx"), key=lambda row: row["id"])
    expected_verdicts = np.unpackbits(
        np.frombuffer(bytes.fromhex((fixture / "verdicts.hex").read_text()), np.uint8), count=len(rows)
    )
    assert (
        0.1 < expected_verdicts.mean() < 0.9
        and (expected_verdicts == [row["verdict"] == "bulk" for row in rows]).mean() >= 0.98
    )


def test_a_spam_trap_is_bulk_week_by_week(corpus, tmp_path):
    bulksift.ingest(sorted(corpus("spamassassin").glob("spam-*")), tmp_path / "store")
    summaries = [week.summary for week in bulksift.reprocess(tmp_path / "store", "2002-W01..2002-W28")]
    assert sum(summary["bulk"] for summary in summaries) >= 0.9 * sum(summary["messages"] for summary in summaries)
