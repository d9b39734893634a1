"""Mail whose headers suggest the wrong class, in a run beside other mail."""

from collections import Counter
from pathlib import Path

import pytest

import bulksift
from fixtures.generator.corpus import write_mbox
from fixtures.generator.misleading import BULK_KINDS, PERSONAL_KINDS, generate_misleading_mail
from tests.helpers import parse_message

EXCHANGES = Path(__file__).parents[2] / "fixtures" / "exchanges"
PERSONAL_CASES = ("alias-unsubscribe", "forwarder-from", "bcc-self", "helpdesk-answer")


def check_reported_case(name, other_mail, output_directory):
    case_path = EXCHANGES / f"{name}.mbox"
    run = bulksift.run([other_mail, case_path], output_directory)
    (outcome,) = {(row["verdict"], row["campaign"]) for row in run.rows() if row["source"].startswith(str(case_path))}
    verdict, campaign = outcome
    assert (verdict, bool(campaign)) == (("personal", False) if name in PERSONAL_CASES else ("bulk", True))


@pytest.mark.parametrize("name", [*PERSONAL_CASES, "fake-follow-up"])
def test_a_reported_case_beside_generated_mail(name, mbox, tmp_path):
    check_reported_case(name, mbox, tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PERSONAL_CASES, "fake-follow-up"])
def test_a_reported_case_beside_real_mail(name, corpus, tmp_path):
    check_reported_case(name, corpus("spamassassin"), tmp_path / "run")


def test_generated_encrypted_mail_is_read_as_encrypted():
    mails = [mail for mail in generate_misleading_mail(2, seed=1) if mail.kind == "encrypted"]
    assert {parse_message(mail.raw).is_encrypted for mail in mails} == {True}


@pytest.mark.slow
def test_generated_forms_get_their_class(mails, tmp_path):
    misleading_mails = list(generate_misleading_mail(5, seed=1))
    run = bulksift.run(write_mbox([*mails, *misleading_mails], tmp_path / "box"), tmp_path / "run")
    verdicts = {row["message_id"]: row["verdict"] for row in run.rows()}

    totals = Counter(mail.kind for mail in misleading_mails)
    errors = Counter(mail.kind for mail in misleading_mails if (verdicts[mail.message_id] == "bulk") != mail.bulk)
    assert totals.keys() == (PERSONAL_KINDS | BULK_KINDS).keys()
    assert [kind for kind, error_count in errors.items() if error_count > 0.05 * totals[kind]] == []
