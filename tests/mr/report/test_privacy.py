"""A campaign is not public merely because it is bulk."""

from pathlib import Path
from random import Random

import pytest

import bulksift
from fixtures.generator.corpus import START, WEEK, write_mbox
from fixtures.generator.envelope import PROVIDER, MailFactory, Person, generate_person
from tests.helpers import run_cli

FAMILY_LETTER = (
    "Dear all, the scan showed lymphoma, and the treatment starts on Monday. If you come round while we are at the "
    "clinic, the door code is 4711, and you can reach Tom on +44 20 7946 0958. Thank you for all your kind words."
)
FAMILY_SECRETS = ("lymphoma", "4711", "79460958", "Edith's diagnosis", "edith.marsh")
BILL = (
    "We have debited the rent for 14 Alder Row from your account DE89370400440532013000. Nothing further is needed "
    "from you, and your next statement follows in a month. Please keep this notice for your records."
)
BILL_SECRETS = ("Alder Row", "DE89370400440532013000")
EDITH = Person("Edith", "edith.marsh@home.example", "")


def build_family_letter(form, mail_factory, relatives):
    subject = "Edith's diagnosis"
    if form == "named together":
        cc = f"Cc: {', '.join(relative.address for relative in relatives)}\n"
        return [mail_factory.create_message(EDITH, relative, subject, FAMILY_LETTER, cc) for relative in relatives]
    if form == "blind copies":
        return [
            mail_factory.create_message(
                EDITH, EDITH, subject, FAMILY_LETTER, message_id="<1@home.example>", mailbox=relative.address
            )
            for relative in relatives
        ]

    earlier = [
        mail_factory.create_message(relative, EDITH, f"Visit {index}", "When?")
        for index, relative in enumerate(relatives[:3])
    ]
    return earlier + [mail_factory.create_message(EDITH, relative, subject, FAMILY_LETTER) for relative in relatives]


def assert_hidden(run, secrets):
    page = Path(run.path, "report.html").read_text()
    assert "Not shown" in page
    assert [secret for secret in secrets if secret.lower() in page.lower().replace("&#39;", "'")] == []


@pytest.mark.parametrize("form", ["named together", "blind copies", "one by one"])
def test_a_personal_message_to_many_contacts_is_redacted(tmp_path, form):
    random = Random(0)
    mails = build_family_letter(
        form, MailFactory(random, START), [generate_person(random, PROVIDER) for _ in range(25)]
    )
    run = bulksift.run(write_mbox(mails, tmp_path / "box"), tmp_path / "run")

    (row,) = run.campaigns()
    assert_hidden(run, FAMILY_SECRETS)
    assert b"lymphoma" not in run_cli("campaigns", run.path, row["campaign"]).stdout and not row["terms"]


@pytest.mark.parametrize(
    "aliases", [["ida"] * 6, ["ida", "ida+rent", "ida+a", "ida+b", "ida+c", "ida+d"], ["ida", "ida.k"] * 3]
)
@pytest.mark.parametrize("varies_to", [False, True])
def test_notices_to_one_person_are_not_shown(tmp_path, aliases, varies_to):
    random = Random(0)
    mail_factory = MailFactory(random, START)
    landlord = Person("Lettings", "no-reply@lettings.example", "")
    mails = []
    for alias in aliases:
        mailbox = f"{alias}@{PROVIDER}"
        addressee = generate_person(random) if varies_to else Person("Ida", mailbox, "")
        mails.append(mail_factory.create_message(landlord, addressee, "Rent for 14 Alder Row", BILL, mailbox=mailbox))

    run = bulksift.run(write_mbox(mails, tmp_path / "box"), tmp_path / "run")
    assert len(run.campaigns()) == 1
    assert_hidden(run, BILL_SECRETS)


def test_a_later_weeks_report_does_not_show_an_ended_private_campaign(tmp_path):
    random = Random(0)
    mails = build_family_letter(
        "blind copies", MailFactory(random, START), [generate_person(random, PROVIDER) for _ in range(25)]
    )
    mails.append(
        MailFactory(random, START + WEEK).create_message(
            generate_person(random), generate_person(random), "Hello", "Hello."
        )
    )
    bulksift.ingest(write_mbox(mails, tmp_path / "box"), tmp_path / "store")

    assert_hidden(bulksift.reprocess(tmp_path / "store")[1], FAMILY_SECRETS)
    bulksift.report(tmp_path / "store")
    assert_hidden(bulksift.open_results(tmp_path / "store"), FAMILY_SECRETS)


@pytest.mark.slow
def test_the_report_of_a_collectors_mail_names_no_recipient(spamassassin_run):
    page = Path(spamassassin_run.path, "report.html").read_text().lower()
    recipients = {row["recipient"] for row in spamassassin_run.rows()}
    senders = {row["sender"] for row in spamassassin_run.rows()}
    assert [
        recipient for recipient in recipients - senders if recipient and "@" in recipient and recipient in page
    ] == []
