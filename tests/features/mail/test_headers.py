import random
from email.headerregistry import HeaderRegistry

import pytest

import bulksift
from bulksift.features.mail.addresses import parse_address, parse_addresses
from bulksift.features.mail.domains import is_same_site
from bulksift.features.signals.flags import MessageFlag
from fixtures.generator.corpus import generate_campaign, write_mbox
from tests.helpers import extract_raw_features, parse_message, run_cli

NAMES = (
    *("", "Bo", "Bo van Dam", '"Doe, John"', '"Bank <help@bank.example>"', '"a@b.example"', r'"say \" <x@y.example>"'),
    *("(help@bank.example)", "Bo (at (home) <x@y.example>)", "=?utf-8?q?B=C3=B6?=", '"a: b; c"', "O'Neil", '"(("'),
)
LOCAL_PARTS = ("a", "first.last", "o'neil", "x+tag", '"two words"', '"at@sign"', '"plain"', "a=b/c")


def generate_address_header(rng):
    def generate_mailbox():
        spec = f"{rng.choice(LOCAL_PARTS)}@{rng.choice(['x.example', 'Mail.Y.example', '[192.0.2.1]'])}"
        return rng.choice([spec, f"{spec} (a, <b@c.example>)", f"{rng.choice(NAMES)} <{spec}>", f"< {spec} >"])

    def generate_entry():
        members = ", ".join(generate_mailbox() for _ in range(rng.randrange(3)))
        return generate_mailbox() if rng.random() < 0.8 else f"Team: {members};"

    return rng.choice([", ", ",", ",\n\t"]).join(generate_entry() for _ in range(rng.randint(1, 4)))


def test_addresses_agree_with_the_standard_library():
    rng = random.Random(0)
    for header in (generate_address_header(rng) for _ in range(1500)):
        expected = [address.addr_spec.lower() for address in HeaderRegistry()("to", header.replace("\n", "")).addresses]
        assert list(parse_addresses(header)) == expected, header
        assert parse_address(header) == "".join(expected[:1]), header


@pytest.mark.parametrize(
    "header",
    [
        '"Bank <help@bank.example>" <x@other.example>',
        "help@bank.example <x@other.example>",
        "(Bank <help@bank.example>) x@other.example",
        "=?utf-8?q?Bank_<help@bank.example>,?= <x@other.example>",
        "Bank <help@bank.example> <x@other.example>",
        '"help@bank.example", <x@other.example>',
        '"Bank <x@other.example>',
        "Doe, John (sales <x@other.example>",
        "'x@other.example'",
        '"x@other.example"',
        "<@relay.example:x@other.example>",
    ],
)
def test_a_display_name_is_never_parsed_as_the_address(header):
    assert parse_message(f"From: {header}\n\nx").sender == "x@other.example"


RELAY = "Received: from out.example (out.example [192.0.2.1]) by mx.example\n"
FILTER = "Received: from localhost (localhost [127.0.0.1]) by mx.example\n"
RESULTS = "Authentication-Results: mx.example; "


@pytest.mark.parametrize(
    ("headers", "is_authenticated"),
    [
        (f"{RESULTS}dmarc=pass header.from=mail.shop.co.uk", True),
        (f"{RESULTS}DKIM = Pass (2048-bit key; unprotected)\n header.d=shop.co.uk", True),
        (f"{RESULTS}dkim=pass header.i=user@shop.co.uk", True),
        (f"{RESULTS}dkim=fail header.d=x.example; dkim/1=pass header.d=news.shop.co.uk; dmarc=none", True),
        (f"{RESULTS}spf=pass\n{RESULTS}dkim=pass header.d=shop.co.uk", True),
        (f"{RESULTS}none\n{FILTER}{RESULTS}dmarc=pass", True),
        ("Authentication-Results: spf=pass smtp.mailfrom=a; dmarc=pass action=none header.from=shop.co.uk", True),
        (f"{RESULTS}arc=pass (i=1; dmarc=pass fromdomain=shop.co.uk); dmarc=fail", False),
        (f"{RESULTS}dmarc=pass header.from=other.example", False),
        (f"{RESULTS}dkim=pass header.d=other.co.uk", False),
        (f"{RESULTS}dkim=pass header.d=co.uk", False),
        (f"{RESULTS}dkim=pass header.d=other.example header.i=shop.co.uk@other.example", False),
        (f"{RESULTS}dkim=pass (header.d=shop.co.uk) header.d=other.example", False),
        (f'{RESULTS}spf=pass smtp.mailfrom="a; dmarc=pass b"@other.example', False),
        (f"{RESULTS}spf=pass (never closed; dmarc=pass", False),
        (f"{RESULTS}dmarc=fail\n{RESULTS}dmarc=pass", False),
        (f"{RESULTS}spf=none\n{RELAY}{RESULTS}dmarc=pass", False),
        (f"{RESULTS}spf=none\n{RELAY}Authentication-Results: other.example; dmarc=pass", False),
    ],
)
def test_authentication_results(headers, is_authenticated):
    assert bool(parse_message(f"{headers}\n{RELAY}From: news@mail.shop.co.uk\n\nx").authenticated) == is_authenticated


def test_hosts_with_one_registered_domain_are_the_same_site():
    assert is_same_site("mail.shop.example", "help.shop.example") and is_same_site("a.b.shop.co.uk", "shop.co.uk")
    for first_host, second_host in (
        ("a.co.uk", "b.co.uk"),
        ("a.github.io", "b.github.io"),
        ("10.0.2.1", "192.0.2.1"),
        ("", ""),
    ):
        assert not is_same_site(first_host, second_host)
    message_flags = extract_raw_features(
        *(f"From: n@mail.shop.example\nReply-To: h@{host}\n\nx" for host in ("help.shop.example", "myshop.example"))
    )["message_flags"]
    assert (message_flags & MessageFlag.DISGUISED > 0).tolist() == [False, True]


def test_neither_a_forged_name_nor_a_shops_own_hosts_enter_the_spam_maps(tmp_path):
    forged = [
        mail._replace(
            raw=b'Authentication-Results: mx; dmarc=pass\nFrom: "Bank <help@bank.example>" <x%d@other%d.example>\n'
            % (index, index)
            + mail.raw
        )
        for index, mail in enumerate(generate_campaign("exact", 6, 1))
    ]
    issues = list(generate_campaign("newsletter", 9, 1))
    site = parse_message(issues[0].raw).sender.partition("@")[2].encode()
    issues = [
        mail._replace(raw=b"From: news@mail.%s\nReply-To: care@help.%s\n" % (site, site) + mail.raw) for mail in issues
    ]
    run = bulksift.run(write_mbox([*forged, *issues], tmp_path / "box"), tmp_path / "run")

    def list_map_entries(kind, entry_type):
        return run_cli("export", run.path, "--kind", kind, "--format", f"rspamd-{entry_type}").stdout.split()

    assert list_map_entries("spam", "senders") == [b"x%d@other%d.example" % (index, index) for index in range(6)]
    assert list_map_entries("spam", "domains") == [] and list_map_entries("newsletter", "senders") == [
        b"news@mail." + site
    ]
