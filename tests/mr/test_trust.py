"""What a forger can and cannot change, through `run` and `score`."""

from pathlib import Path
from random import Random

import pytest

import bulksift
from fixtures.generator import prose
from fixtures.generator.corpus import START, WEEK, generate_campaign, generate_mixed_mail, write_mbox
from fixtures.generator.envelope import PROVIDER, Mail, MailFactory, Person, generate_person
from fixtures.generator.sites import generate_forged_fields, prepend_site_fields, strip_site_fields
from tests.features.mail.test_report_messages import build_complaint
from tests.helpers import ROOT, parse_message, run_cli

EXCHANGES = ROOT / "fixtures" / "exchanges"
ADVERT = (
    "Garden sheds of seasoned larch, cut to your measure and raised in one afternoon by our own crew. Order before the "
    "end of the month and the felt roof, the gutters and a padlock cost you nothing at all. Ring us for a quotation."
)
INVOICE_NOTE = (
    "Please find attached the invoice for last month. Let me know if you have any questions about the amounts."
)
BANK_NOTICE = (
    "Your statement for this month is ready. Sign in to online banking to read it, and tell us at once if you see a "
    "payment that you do not recognise. We will never ask for your password by mail."
)


def run_with_extra_mail(mails, extra, directory, **options):
    """Run the pipeline on `mails` plus `extra`. Return the run and the rows of `extra` in input order."""
    inputs = [write_mbox(mails, directory / "example.mbox"), write_mbox(extra, directory / "extra.mbox")]
    run = bulksift.run(inputs, directory / "run", runner="inline", **options)
    rows = [row for row in run.rows() if "extra.mbox" in row["source"]]
    return run, sorted(rows, key=lambda row: int(row["source"].rpartition("#")[2]))


def fail_dmarc(mail):
    return mail._replace(raw=mail.raw.replace(b"dkim=pass", b"dmarc=fail; dkim=fail"))


def strip_delivery_headers(mail):
    return mail._replace(raw=strip_site_fields(mail.raw))


def create_users(random, count):
    return [generate_person(random, PROVIDER) for _ in range(count)]


@pytest.mark.parametrize("shape", ["gateway-then-m365.eml", "exim-two-hops.eml"])
@pytest.mark.slow
def test_a_run_learns_stores_and_shows_its_sites_boundary(mails, tmp_path, shape):
    stored = [
        mail._replace(raw=prepend_site_fields(shape, strip_site_fields(mail.raw), f"203.0.113.{index % 250}"))
        for index, mail in enumerate(mails)
    ]
    mbox = write_mbox(stored, tmp_path / "box")
    output = run_cli("run", mbox, "-o", tmp_path / "run").stderr.decode()
    run = bulksift.Run(tmp_path / "run")

    relay = "gateway.example" if "gateway" in shape else "provider.example"
    assert relay in run.summary["site"]["relays"] and relay in output.partition("its relays")[2]
    for rows in (
        run.rows(),
        bulksift.score(mbox, run.path),
        bulksift.score(mbox, f"{run.path}/model.onnx"),
        bulksift.inspect(mbox),
    ):
        assert {row["client_ip"].rpartition(".")[0] for row in rows} == {"203.0.113"}
    assert not [row for row in run.campaigns() if "fails the authentication" in row["kind_reason"]]


def test_no_field_gets_a_forger_the_label_of_a_sender(mails, tmp_path):
    random = Random(0)
    mail_factory = MailFactory(random, START)
    friend = Person("Ann", "ann@sender9.example", "")
    genuine = mail_factory.create_message(
        friend, generate_person(random, PROVIDER), "Lunch", prose.generate_chat(random, 3)
    )
    (tmp_path / "labels.csv").write_text(f"sender,label\n{friend.address},personal\n")

    forged = []
    for _ in range(40):
        sent = strip_site_fields(
            mail_factory.create_message(
                friend, generate_person(random, PROVIDER), "Offer", prose.generate_chat(random, 3)
            ).raw
        )
        forged.append(
            prepend_site_fields("rspamd.eml", generate_forged_fields(random).encode() + sent, "192.0.2.66", fails=True)
        )
    forged += [
        prepend_site_fields("rspamd.eml", build_complaint(genuine.raw), "192.0.2.66", fails) for fails in (False, True)
    ]

    extra = [genuine, *(Mail(raw, "", START) for raw in forged)]
    run, rows = run_with_extra_mail(mails, extra, tmp_path, labels=tmp_path / "labels.csv")
    model = bulksift.load_model(run.path)
    for results in (rows, list(model.score_many(mail.raw for mail in extra))):
        assert [row["basis"] == "label" for row in results] == [True] + [False] * len(forged)
    assert model.score(strip_site_fields(genuine.raw))["basis"] == "label"


def test_mail_keeps_its_verdict_without_the_sites_fields(example_run, mails):
    model = bulksift.load_model(example_run.path)
    stored = [(row["verdict"], row["basis"]) for row in model.score_many(mail.raw for mail in mails)]
    sent = [
        (row["verdict"], row["basis"]) for row in model.score_many(strip_delivery_headers(mail).raw for mail in mails)
    ]
    assert ("personal", "conversation") in stored and sent == stored


@pytest.mark.parametrize(
    ("copies", "message_ids", "replies", "text"),
    [
        (100, 10, 2, ADVERT),
        (100, 100, 30, ADVERT),
        (60, 4, 1, ADVERT),
        (15, 15, 15, ADVERT),
        (40, 40, 40, ADVERT[:150]),
    ],
    ids=["reused ids", "many replies", "four ids", "few copies", "brief"],
)
def test_replies_from_a_second_account_do_not_make_adverts_personal(
    mails, tmp_path, copies, message_ids, replies, text
):
    random = Random(1)
    mail_factory = MailFactory(random, START)
    seller, accomplice = generate_person(random), generate_person(random)
    adverts = [
        mail_factory.create_message(seller, user, "Sheds", text, message_id=f"<{index % message_ids}@shed.example>")
        for index, user in enumerate(create_users(random, copies))
    ]
    reply_mails = [
        mail_factory.create_message(
            accomplice, seller, "Re: Sheds", prose.generate_chat(random, 2), f"In-Reply-To: <{index}@shed.example>\n"
        )
        for index in range(replies)
    ]
    _, rows = run_with_extra_mail(mails, adverts + reply_mails, tmp_path)
    assert {(row["verdict"], row["basis"]) for row in rows[:copies]} == {("bulk", "campaign")}


@pytest.mark.parametrize("result", [b"dmarc=fail", b"dmarc=none", b"spf=none"])
def test_forged_mail_from_the_victims_does_not_make_adverts_personal(mails, tmp_path, result):
    random = Random(2)
    mail_factory = MailFactory(random, START)
    seller, victims = generate_person(random), create_users(random, 30)
    adverts = [mail_factory.create_message(seller, victim, "Sheds", ADVERT) for victim in victims]
    forged = [
        mail_factory.create_message(victim, seller, "Question", prose.generate_chat(random, 2)) for victim in victims
    ]
    forged = [
        mail._replace(raw=mail.raw.replace(b"dkim=pass", result).replace(b"out.provider.", b"out.forger."))
        for mail in forged
    ]
    _, rows = run_with_extra_mail(mails, adverts + forged, tmp_path)
    assert {(row["verdict"], row["basis"]) for row in rows[:30]} == {("bulk", "campaign")}


@pytest.mark.parametrize("marker", [b"Auto-Submitted: auto-replied", b"X-Autoreply: yes", b"Precedence: auto_reply"])
def test_automatic_replies_do_not_dissolve_a_campaign(mbox, tmp_path, marker):
    (tmp_path / "extra").write_bytes(
        (EXCHANGES / "auto-answered.mbox").read_bytes().replace(b"Auto-Submitted: auto-replied", marker)
    )
    run = bulksift.run([mbox, tmp_path / "extra"], tmp_path / "run", runner="inline")
    ((campaign_id, verdict),) = {
        (row["campaign"], row["verdict"]) for row in bulksift.find(run, sender="kim@watchdeal.example")
    }
    assert campaign_id and verdict == "bulk"


def test_mail_to_a_subaddress_is_correspondence(mbox, tmp_path):
    run = bulksift.run([mbox, EXCHANGES / "plus-address.mbox"], tmp_path / "run", runner="inline")
    for rows in (run.rows(), bulksift.score(EXCHANGES / "plus-address.mbox", run.path)):
        assert {row["basis"] for row in rows if row["sender"] == "alice.ashby@oakjoinery.example"} == {"conversation"}


@pytest.mark.slow
def test_score_agrees_with_the_run_and_matches_later_copies(tmp_path):
    mails = list(generate_mixed_mail(3000, seed=0))
    later = [mail for kind in ("exact", "spun", "personalised") for mail in generate_campaign(kind, 60, 5)]
    run, _ = run_with_extra_mail(mails, later[::3], tmp_path)
    model = bulksift.load_model(run.path)

    personal_ids = {row["id"] for row in run.rows() if row["verdict"] == "personal"}
    assert not [
        row
        for row in model.score_many(mail.raw for mail in mails)
        if row["id"] in personal_ids and row["verdict"] == "bulk"
    ]
    matches = [
        bool(row["campaign"]) for row in model.score_many(mail.raw for index, mail in enumerate(later) if index % 3)
    ]
    assert sum(matches) >= 0.97 * len(matches)


def build_planted_invoices(random, mail_factory):
    """Return an exchange between a user and a supplier, copies from unrelated senders, and the supplier's note."""
    user, supplier = generate_person(random, PROVIDER), generate_person(random)
    exchange = [
        strip_delivery_headers(mail_factory.create_message(user, supplier, "Order", prose.generate_chat(random, 3))),
        mail_factory.create_message(supplier, user, "Delivery", prose.generate_chat(random, 3)),
    ]
    planted = [
        mail_factory.create_message(generate_person(random), victim, "Invoice", INVOICE_NOTE)
        for victim in create_users(random, 3)
    ]
    return exchange, planted, mail_factory.create_message(supplier, user, "Invoice", INVOICE_NOTE)


def test_planted_copies_do_not_make_correspondent_mail_bulk(mails, tmp_path):
    random = Random(3)
    exchange, planted, note = build_planted_invoices(random, MailFactory(random, START))

    run, rows = run_with_extra_mail(mails, [*planted, *exchange], tmp_path)
    model = bulksift.load_model(run.path)
    assert model.score(planted[0].raw)["campaign"] == rows[0]["campaign"] is not None
    assert (model.score(note.raw)["verdict"], model.score(note.raw)["campaign"]) == ("personal", None)

    run, rows = run_with_extra_mail(mails, [note, *planted, *exchange], tmp_path)
    assert (rows[0]["verdict"], rows[0]["campaign"]) == ("personal", None)
    assert [row["size"] for row in run.campaigns() if row["campaign"] == rows[1]["campaign"]] == [3]
    assert parse_message(note.raw).sender not in Path(run.path, "report.html").read_text()


def test_an_earlier_campaign_does_not_make_correspondent_mail_bulk(mails, tmp_path):
    random = Random(3)
    exchange, planted, _ = build_planted_invoices(random, MailFactory(random, START))
    random = Random(3)
    *_, note = build_planted_invoices(random, MailFactory(random, START + WEEK))

    bulksift.ingest(write_mbox([*mails, *exchange, *planted, note], tmp_path / "box"), tmp_path / "store")
    first_week, second_week = bulksift.reprocess(tmp_path / "store")
    assert next(bulksift.find(first_week, message_id=planted[0].message_id))["campaign"]
    (row,) = bulksift.find(second_week, message_id=note.message_id)
    assert (row["verdict"], row["campaign"]) == ("personal", None)
    assert not [row for row in second_week.campaigns() if row["subject"] == "Invoice"]


def test_forged_copies_do_not_reclassify_the_authentic_message(mails, tmp_path):
    random = Random(4)
    mail_factory = MailFactory(random, START)
    bank = Person("Bank", "statements@bank.example", "")
    genuine, later, *clones = (
        mail_factory.create_message(bank, user, "Your statement", BANK_NOTICE) for user in create_users(random, 10)
    )

    run, rows = run_with_extra_mail(mails, [genuine, *map(fail_dmarc, clones)], tmp_path)
    model = bulksift.load_model(run.path)
    assert rows[0]["campaign"] is None and model.score(later.raw)["campaign"] is None
    assert model.score(fail_dmarc(later).raw)["campaign"] == rows[1]["campaign"] is not None


@pytest.mark.parametrize("weeks_later", [30, 620])
def test_a_misdated_message_does_not_age_the_campaigns_of_a_store(mails, tmp_path, weeks_later):
    random = Random(5)
    misdated = MailFactory(random, START + weeks_later * WEEK).create_message(
        generate_person(random), generate_person(random), "Hello", "Late."
    )
    mails = [mail for mail in mails if mail.time < START + WEEK]
    bulksift.ingest(write_mbox([*mails, misdated], tmp_path / "box"), tmp_path / "store")
    first_week, _ = bulksift.reprocess(tmp_path / "store")

    def score_all(model_path):
        rows = bulksift.load_model(model_path).score_many(mail.raw for mail in mails)
        return [(row["campaign"], row["basis"]) for row in rows]

    assert score_all(tmp_path / "store") == score_all(first_week.path)
