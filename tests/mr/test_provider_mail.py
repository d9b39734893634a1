"""Provider mail: one-to-one, behind gateways, often without outbound messages, and in low-volume weeks."""

from itertools import islice
from random import Random

import pytest

import bulksift
from fixtures.generator import prose
from fixtures.generator.community import BANNER, FOOTERS, Community
from fixtures.generator.corpus import START, WEEK, generate_campaign, generate_episode, generate_mixed_mail, write_mbox
from fixtures.generator.envelope import PROVIDER, MailFactory, generate_person
from tests.helpers import ROOT, parse_message, read_refusal, run_cli

FIELD = ROOT.parent / "shared" / "field"
ADVERT = prose.wrap_text(prose.generate_advert_text(Random(1), 6, "Velo"))


def run_and_sort_rows(mails, directory, name="run", **options):
    run = bulksift.run(write_mbox(mails, directory / f"{name}.mbox"), directory / name, **options)
    return sorted(run.rows(), key=lambda row: int(row["source"].rpartition("#")[2]))


def generate_notes(count, body, senders=lambda random: generate_person(random), headers=""):
    """Return `count` messages, each with a separately generated sender, recipient and subject."""
    random = Random(count)
    mail_factory = MailFactory(random, START)
    return [
        mail_factory.create_message(
            senders(random), generate_person(random, PROVIDER), prose.generate_word(random, 4), body(random), headers
        )
        for _ in range(count)
    ]


def generate_note(random):
    return prose.wrap_text(prose.generate_chat(random, 2))


@pytest.mark.parametrize(
    "template",
    [f"{BANNER}\n\n{{}}", f"{{}}\n\n{FOOTERS[0]}", f"{{}}\n\n{FOOTERS[1]}", f"{BANNER}\n\n{{}}\n\n{FOOTERS[0]}"],
)
def test_unrelated_senders_with_the_same_boilerplate_form_no_campaign(tmp_path, template):
    rows = run_and_sort_rows(generate_notes(12, lambda random: template.format(generate_note(random))), tmp_path)
    assert [row["campaign"] for row in rows] == [None] * 12


@pytest.mark.parametrize("note_count", [4, 15])
@pytest.mark.parametrize("inner", ["a person's signature", "a company's disclaimer"])
def test_personal_mail_with_two_layers_of_boilerplate_forms_no_campaign(tmp_path, mails, inner, note_count):
    random = Random(note_count)
    mail_factory, outer, sent = (
        MailFactory(random, START),
        prose.wrap_text(prose.generate_legal_text(random, 8, "Oak")),
        [],
    )
    for company in range(4):
        layer, fixed_sender = (
            prose.wrap_text(" ".join(prose.generate_word(random) for _ in range(50))),
            generate_person(random, "oak.example"),
        )
        for _ in range(note_count):
            sender = (
                fixed_sender if inner == "a person's signature" else generate_person(random, f"firm{company}.example")
            )
            text = f"{generate_note(random)}\n\n{layer}\n\n{outer}"
            sent.append(
                mail_factory.create_message(
                    sender, generate_person(random, PROVIDER), prose.generate_word(random, 4), text
                )
            )
    assert [row["campaign"] for row in run_and_sort_rows([*sent, *mails[:600]], tmp_path)[: len(sent)]] == [None] * len(
        sent
    )


@pytest.mark.parametrize("header", [b"X-Original-To: second@provider.example\n", b"Status: RO\n"])
def test_duplicates_of_personal_mail_with_a_disclaimer_form_no_campaign(tmp_path, header):
    disclaimer = prose.wrap_text(prose.generate_legal_text(Random(0), 8, "Oak"))
    notes = generate_notes(
        6,
        lambda random: f"{generate_note(random)}\n\n{disclaimer}",
        lambda random: generate_person(random, "oak.example"),
    )
    rows = run_and_sort_rows([*notes, *(mail._replace(raw=header + mail.raw) for mail in notes)], tmp_path)
    assert [row["campaign"] for row in rows] == [None] * 12


@pytest.mark.parametrize(
    "body",
    [
        lambda random: f"{' '.join(prose.generate_word(random) for _ in range(6))}\n\n{ADVERT}",
        lambda random: f"Hello\n-- \n{ADVERT}",
        lambda random: f"{ADVERT}\ndiff -u",
        lambda random: f"{ADVERT}\ndiff -u a b\n@@ -1 +1 @@\n+x",
    ],
    ids=["random words", "signature", "diff", "whole patch"],
)
def test_an_advert_that_imitates_personal_mail_is_a_campaign(tmp_path, mails, body):
    adverts = generate_notes(12, body, lambda random: generate_person(random, "freemail.example"))
    rows = run_and_sort_rows([*adverts, *mails[:600]], tmp_path)[:12]
    assert len({row["campaign"] for row in rows}) == 1 and {row["basis"] for row in rows} == {"campaign"}


@pytest.mark.parametrize(
    "history",
    [
        "De: Inês <i@x.example>\nEnviado: 2 de março de 2026 09:10\nPara: Al\nAssunto: Museum\n\nearlier",
        "Kimden: İnes\nGönderildi: Pazartesi\nKime: Al\nKonu: Museum\n\nearlier",
        "De : Inès\nEnvoyé : lundi\nÀ : Al\nObjet : RE: Museum\n\nearlier",
        "Ines Ibarra\n03/02/2026 09:10 AM\nTo: Al/HOU/ECT@ECT, Bo/HOU/ECT@ECT,\nCy/HOU/ECT@ECT\ncc: \nSubject: Museum\n\nearlier",
        "【 在 ines 的大作中提到: 】\n: earlier\n: words",
        "Ines kirjoitti:\n| earlier\n|\n| words",
        "Den 2 mars 2026 kl 09:10 skrev Ines Ibarra <ines@x.example>\nföljande:\n\n> earlier",
    ],
)
def test_quoted_history_is_detected_by_structure(history):
    message = parse_message(
        f"From: a@x.example\nSubject: Re: Museum\nContent-Type: text/plain; charset=utf-8\n\nMine.\n\n{history}\n"
    )
    assert message.authored.text == "Mine." and "earlier" in message.authored.removed_text


@pytest.mark.parametrize(
    "text", ["Come!\n\nWhen: Friday 18:00\nWhere: the hall\nCost: free\n\nlater", "Prices\n| a | 1 |\n| b | 2 |\nlater"]
)
def test_a_form_or_a_table_is_no_history(text):
    assert parse_message(f"From: a@x.example\nSubject: Re: Party\n\n{text}\n").authored.text == text


@pytest.mark.parametrize("outbound", [True, False])
def test_a_provider_with_and_without_its_outbound_side(tmp_path, outbound):
    personal = list(islice(Community(30, 1).generate_mail(outbound=outbound), 900))
    bulk = [mail for mail in generate_mixed_mail(1200, 1) if mail.bulk]
    gateway = b"charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n"
    bulk = [mail._replace(raw=mail.raw.replace(gateway, gateway + BANNER.encode() + b"\n\n", 1)) for mail in bulk]
    rows = run_and_sort_rows([*personal, *bulk], tmp_path)
    assert not any(row["campaign"] for row in rows[:900])
    assert sum(row["verdict"] == "bulk" for row in rows[:900]) <= 4
    assert sum(row["verdict"] == "bulk" for row in rows[900:]) >= 0.95 * len(bulk)


def test_a_correspondent_with_many_unrelated_recipients_sends_a_campaign(tmp_path):
    thread_mails = [mail for seed in range(3) for mail in generate_episode("quoted_thread", seed)]
    correspondent = generate_person(Random(0))._replace(address=parse_message(thread_mails[0].raw).sender)
    rows = run_and_sort_rows(
        [*generate_notes(40, lambda random: ADVERT, lambda random: correspondent), *thread_mails], tmp_path
    )
    assert [row["basis"] for row in rows[:40]] == ["campaign"] * 40


def test_identical_mail_to_correspondents_is_no_campaign(tmp_path):
    random = Random(0)
    mail_factory, sender, mails = MailFactory(random, START), generate_person(random), []
    for recipient in [generate_person(random, PROVIDER) for _ in range(25)]:
        mails += (
            mail_factory.create_message(sender, recipient, "Rota", ADVERT),
            mail_factory.create_message(recipient, sender, prose.generate_word(random), generate_note(random)),
        )
    assert not any(row["campaign"] for row in run_and_sort_rows(mails, tmp_path))
    assert all(row["campaign"] for row in run_and_sort_rows(mails[::2], tmp_path))


@pytest.mark.slow
def test_a_spam_trap_gets_verdicts(corpus, tmp_path):
    run = bulksift.run([corpus("spamassassin") / name for name in ("spam-1", "spam-2")], tmp_path / "run")
    assert run.summary["bulk"] > 0.9 * run.summary["messages"] and not run.summary["unknown"]
    assert run.summary["campaigns"] > 50


@pytest.mark.parametrize("column", ["source", "message_id", "sender"])
@pytest.mark.slow
def test_a_run_takes_labels(tmp_path, mails, column):
    position, mail = next(item for item in enumerate(mails[:600], 1) if item[1].kind == "note")
    name = {"source": f"box#{position}", "message_id": mail.message_id, "sender": parse_message(mail.raw).sender}[
        column
    ]
    (tmp_path / "labels.csv").write_text(f"{column},label\n{name},bulk\n")
    run_cli(
        "run", write_mbox(mails[:600], tmp_path / "box"), "-o", tmp_path / "run", "--labels", tmp_path / "labels.csv"
    )
    labelled = [row for row in bulksift.Run(tmp_path / "run").rows() if row["basis"] == "label"]
    assert [(row["message_id"], row["verdict"]) for row in labelled] == [(mail.message_id, "bulk")]


def test_labels_that_match_no_message_are_rejected(tmp_path, mails):
    (tmp_path / "labels.csv").write_text("source,label\nother#1,bulk\n")
    mbox_path = write_mbox(mails[:20], tmp_path / "box")
    assert "none of its labels" in read_refusal(
        "run", mbox_path, "-o", tmp_path / "run", "--labels", tmp_path / "labels.csv"
    )


def test_a_run_starts_from_a_prior_model(tmp_path, mails):
    copies = list(generate_campaign("exact", 12, "returning"))
    first = run_and_sort_rows([*copies[:10], *mails[:600]], tmp_path, "first")
    later = [copies[10], *generate_episode("note", "later")]
    assert [row["campaign"] for row in run_and_sort_rows(later, tmp_path)] == [None, None]
    rows = run_and_sort_rows(later, tmp_path, "second", model=tmp_path / "first")
    assert [(row["verdict"], row["campaign"]) for row in rows] == [("bulk", first[0]["campaign"]), ("personal", None)]
    rows = run_and_sort_rows(later, tmp_path, "third", model=tmp_path / "first" / "model.onnx")
    assert [(row["verdict"], row["basis"]) for row in rows] == [("bulk", "model"), ("personal", "model")]


@pytest.mark.slow
def test_a_store_carries_state_across_missing_weeks_and_applies_a_label_immediately(tmp_path, mails):
    store, early = tmp_path / "store", list(generate_campaign("exact", 10, "returning"))
    late = [
        *generate_campaign("exact", 1, "returning", start=START + 9 * WEEK),
        *generate_episode("note", "late", start=START + 9 * WEEK),
    ]
    bulksift.ingest(write_mbox([*early, *mails[:600], *late], tmp_path / "box"), store)
    first, *_, last = bulksift.reprocess(store)
    (returned,) = last.campaigns()
    assert returned["campaign"] in [row["campaign"] for row in first.campaigns()] and last.summary["kept_model"]
    run_cli("label", "bulk", "--sender", parse_message(late[1].raw).sender, "--store", store)
    (last,) = bulksift.reprocess(store)
    assert not last.summary["kept_model"] and last.manifest.training.sample_size > 100


@pytest.mark.slow
def test_a_first_week_has_verdicts_that_later_mail_does_not_change(tmp_path, mails):
    store = tmp_path / "store"
    bulksift.ingest(write_mbox(generate_episode("note", "early", start=START - 3 * WEEK), tmp_path / "early"), store)
    (first,) = bulksift.reprocess(store)
    assert [row["verdict"] for row in first.rows()] == ["personal"] and first.summary["not_adapted"]

    bulksift.ingest(write_mbox(mails[:600], tmp_path / "later"), store)
    later_weeks = bulksift.reprocess(store)
    assert first.week.name not in [week.week.name for week in later_weeks]
    assert bulksift.load_model(store).is_adapted and not bulksift.load_model(first.path).is_adapted
