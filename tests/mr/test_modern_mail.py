"""Modern spam techniques, and personal mail that resembles them."""

import json
from collections import Counter
from random import Random

import pytest

import bulksift
from fixtures.generator import gateways, prose
from fixtures.generator.corpus import START, generate_all_kinds, generate_campaign, generate_episode, write_mbox
from fixtures.generator.envelope import PROVIDER, MailFactory, generate_person
from fixtures.generator.recovery import measure_recovery
from tests.helpers import ROOT, parse_message, remove_authentication
from tests.mr.test_provider_mail import generate_notes, run_and_sort_rows

FIELD = ROOT.parent / "shared" / "field"
CASES = json.loads((FIELD / "expected.json").read_text()) if FIELD.exists() else {}


@pytest.mark.parametrize(("name", "expected"), CASES.items())
def test_reported_cases(tmp_path, name, expected):
    if "campaign" in expected:
        run = bulksift.run(FIELD / name, tmp_path / "run")
        assert [row["size"] for row in run.campaigns()] == [run.summary["messages"]] * (expected["campaign"] == "one")
        return
    message = parse_message((FIELD / name).read_bytes())
    actual_text = {"text": message.text, "own_text": message.authored.text, "links": " ".join(message.hosts)}[
        expected["field"]
    ]
    assert expected["contains"] in " ".join(actual_text.split())
    assert "lacks" not in expected or expected["lacks"] not in " ".join(actual_text.split())


@pytest.mark.slow
def test_each_obfuscation_variant_is_detected_without_false_positives(tmp_path):
    mails = list(generate_all_kinds(2, sizes=(6, 12, 40), today=True))
    recovered, purity, grouped = measure_recovery(
        mails, [row["campaign"] for row in run_and_sort_rows(mails, tmp_path)]
    )
    assert {kind: fraction for kind, fraction in recovered.items() if fraction < 0.97} == {}
    assert {kind: fraction for kind, fraction in purity.items() if fraction < 0.95} == {}
    assert {kind: fraction for kind, fraction in grouped.items() if fraction > 0.02} == {}


def test_a_phone_number_shared_by_colleagues_or_replies_is_no_indicator(tmp_path):
    def generate_body(random):
        return f"{prose.generate_chat(random, 2)} Call +1 (202) 555-0142. {prose.generate_chat(random, 2)}"

    assert all(
        row["campaign"] for row in run_and_sort_rows(remove_authentication(generate_notes(8, generate_body)), tmp_path)
    )
    colleagues = generate_notes(8, generate_body, lambda random: generate_person(random, "oak.example"))
    replies = generate_notes(3, lambda random: f"{generate_body(random)}\n> earlier", headers="In-Reply-To: <a@b>\n")
    for mails in (colleagues, [*generate_notes(8, generate_body), *replies]):
        assert not any(row["campaign"] for row in run_and_sort_rows(remove_authentication(mails), tmp_path))


@pytest.mark.parametrize(("seed", "kind"), [(3, "disclaimer"), (2027, "small_print_140")])
@pytest.mark.slow
def test_long_boilerplate_merges_neither_personal_mail_nor_generic_adverts(seed, kind, tmp_path):
    mails = list(generate_all_kinds(seed, sizes=(6, 12, 40), today=True))
    campaign_by_message_id = {
        row["message_id"]: row["campaign"]
        for row in bulksift.run(write_mbox(mails, tmp_path / "box"), tmp_path / "run").rows()
    }
    recovery = measure_recovery(mails, [campaign_by_message_id[mail.message_id] for mail in mails])
    assert recovery.grouped.get(kind, 0) == 0 and recovery.purity.get(kind, 1) == 1


@pytest.mark.parametrize("is_checked", [True, False])
def test_notes_with_a_gateways_banner_or_a_scanners_footer_form_no_campaign(tmp_path, is_checked):
    mails = [mail for kind in gateways.PERSONAL_KINDS for seed in range(12) for mail in generate_episode(kind, seed)]
    rows = run_and_sort_rows(mails if is_checked else remove_authentication(mails), tmp_path)
    assert {mail.kind for mail, row in zip(mails, rows, strict=True) if row["campaign"]} == set()


def test_copies_of_a_forged_scanner_footer_are_a_campaign(tmp_path):
    random = Random(0)
    factory = MailFactory(random, START)
    body = "Warning\nYour computer has a virus. Renew at https://fake.example/renew"
    mails = [
        factory.create_message(generate_person(random), generate_person(random, PROVIDER), "Alert", body)
        for _ in range(8)
    ]
    assert len({row["campaign"] for row in run_and_sort_rows(mails, tmp_path)} - {None}) == 1


def test_split_words_are_found_after_a_greeting_of_any_length(tmp_path):
    mails = [
        mail._replace(raw=mail.raw.replace(b"\n\n", b"\n\nDear " + b"Jo" * (index % 7 + 1) + b",\n", 1))
        for index, mail in enumerate(generate_campaign("split_often", 20, 3))
    ]
    ((campaign, count),) = Counter(row["campaign"] for row in run_and_sort_rows(mails, tmp_path)).most_common(1)
    assert campaign and count >= 17
