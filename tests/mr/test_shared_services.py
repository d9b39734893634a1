"""A campaign, an operation and a map hold one sender's work, and no shared service's."""

from random import Random

import pytest

import bulksift
from bulksift.mr import datasets as ds
from fixtures.generator import prose
from fixtures.generator.corpus import START, generate_campaign, write_mbox
from fixtures.generator.envelope import PROVIDER, MailFactory, Person, generate_domain, generate_person
from tests.helpers import remove_authentication, run_cli
from tests.mr.test_investigation import generate_fraud_campaign
from tests.mr.test_provider_mail import run_and_sort_rows

UNSUBSCRIBE = "List-Unsubscribe: <mailto:leave@service.example>\n"
SHARED_LINES = {
    "tracker_path": lambda random: f"https://click.service.example/l/{random.getrandbits(60):x}",
    "tracker_query": lambda random: (
        f"https://service.example/track?u={random.randrange(999)}&id={random.randrange(999)}"
    ),
    "site": lambda random: f"https://files.service.example/{prose.generate_word(random, 3)}/offer.html",
    "page": lambda random: "https://service.example/reader",
    "phone": lambda random: "Call +1 (202) 555-0142.",
}


def generate_customer_mail(form, customer_count, copies):
    """Return `copies` different adverts from each of `customer_count` shops, around one of `SHARED_LINES`."""
    random = Random(form)
    factory = MailFactory(random, START)
    mails = []
    for _ in range(customer_count):
        brand = prose.generate_name(random)
        sender = Person(brand, f"news@{generate_domain(random)}", "")
        for _ in range(copies):
            before, after = (" ".join(prose.generate_word(random, 2) for _ in range(70)) for _ in range(2))
            text = f"{before} {SHARED_LINES[form](random)} {after}"
            subject = prose.generate_word(random, 5)
            mails.append(factory.create_message(sender, generate_person(random, PROVIDER), subject, text, UNSUBSCRIBE))
    return mails


@pytest.mark.parametrize("form", SHARED_LINES)
def test_senders_that_authenticate_apart_form_no_campaign(tmp_path, form):
    results = bulksift.run(
        write_mbox(generate_customer_mail(form, 30, 1), tmp_path / "box"), tmp_path / "run"
    ).read_table(ds.RESULTS)
    clusters = results.cluster[results.cluster != 0]
    assert len(set(clusters)) == len(clusters) and not results.campaign.any()


@pytest.mark.parametrize("form", SHARED_LINES)
def test_senders_with_their_own_histories_form_a_cluster_each(tmp_path, form):
    mails = remove_authentication(generate_customer_mail(form, 4, 6))
    results = bulksift.run(write_mbox(mails, tmp_path / "box"), tmp_path / "run").read_table(ds.RESULTS)
    assert results.cluster.all()
    assert len(set(results.cluster)) == len(set(zip(results.cluster, results.sender, strict=True))) == 4


def test_a_relay_and_a_free_mail_domain_join_no_operation(tmp_path):
    def add_bounce_domain(mail):
        return mail._replace(
            raw=b"Return-Path: <%s@post.example>" % mail.message_id[1:9].encode() + mail.raw[mail.raw.index(b"\n") :]
        )

    singles = [
        generate_fraud_campaign(seed, "", f"https://s{seed}.example/", b"198.51.100.7", 1)[0] for seed in range(40)
    ]
    campaigns = [mail for seed in "ab" for mail in generate_fraud_campaign(seed, client_ip=b"198.51.100.7")]
    for mails, operation_count in ((campaigns, 1), (campaigns + singles, 0)):
        run = bulksift.run(write_mbox(map(add_bounce_domain, mails), tmp_path / "box"), tmp_path / "run")
        assert len({row["operation"] for row in run.campaigns()} - {None}) == operation_count
        assert not [reason for row in run.campaigns() for reason in row["operation_reason"] if "post.example" in reason]


def generate_self_linking_spam(seed):
    """Return a spam campaign in which each copy authenticates as the domain that it links to."""
    return [
        mail._replace(raw=mail.raw.replace(b"OWN_SITE", mail.message_id[:-1].partition("@")[2].encode()))
        for mail in generate_fraud_campaign(seed, suffix="https://www.OWN_SITE/buy https://hospital.example/")
    ]


def test_the_spam_map_has_only_hosts_that_the_spammer_authenticated_as(tmp_path, mails):
    spam = generate_self_linking_spam("own")
    hosts = [f"www.{mail.message_id[:-1].partition('@')[2]}" for mail in spam]
    note = next(mail for mail in mails if mail.kind == "note" and b"text/html" not in mail.raw)
    citation = note._replace(raw=note.raw.replace(b"\n\n", f"\n\nhttps://{hosts[0]}/\n".encode(), 1))
    decoys = generate_fraud_campaign("decoy", suffix="https://clinic.example/care?id=1", copies=25)

    run = bulksift.run(write_mbox([*spam, *decoys, citation, *mails], tmp_path / "box"), tmp_path / "run")
    assert bulksift.rspamd_map(run, "spam") == sorted(hosts[1:])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("reworded_link", "the same main link, to "),
        ("reworded_phone", "the same phone number 1202555"),
        ("reworded_reply_to", "the same Reply-To "),
        ("reworded_wallet", "the same wallet 0x"),
        ("split_often", "the same letters"),
    ],
)
def test_explain_names_the_indicator_that_joins_two_messages(tmp_path, kind, expected):
    first, *_, last = run_and_sort_rows(list(generate_campaign(kind, 6, 1)), tmp_path)
    assert expected in bulksift.explain(tmp_path / "run", first["id"], last["id"])["conclusion"]


def test_explain_lists_a_chain_of_near_texts(tmp_path):
    random = Random(0)
    factory = MailFactory(random, START)
    words, replaced = ([prose.generate_word(random, 4) for _ in range(200)] for _ in range(2))
    mails = [
        factory.create_message(
            generate_person(random),
            generate_person(random, PROVIDER),
            "Offer",
            " ".join(replaced[index] if 7 * (index // 10) % 20 < count else word for index, word in enumerate(words)),
        )
        for count in range(21)
    ]
    rows = run_and_sort_rows(mails, tmp_path)

    chain = bulksift.explain(tmp_path / "run", rows[0]["id"], rows[-1]["id"])["chain"]
    assert [step["from"] for step in chain] == [rows[0]["id"], *(step["to"] for step in chain[:-1])]
    assert len(chain) > 1 and chain[-1]["to"] == rows[-1]["id"]
    for step in chain:
        assert bulksift.explain(tmp_path / "run", step["from"], step["to"])["texts"]["distance"] <= 0.4
    assert b"near texts, at distance" in run_cli("explain", tmp_path / "run", rows[0]["id"], rows[-1]["id"]).stdout
