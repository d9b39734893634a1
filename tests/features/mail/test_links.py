import base64
from random import Random
from urllib.parse import quote

import pytest

from bulksift.features.mail.boundary import HeaderSplitter, TrustBoundary
from bulksift.features.mail.contacts import find_contacts
from bulksift.features.mail.links import URL, parse_link, split_at_urls
from tests.helpers import build_raw_message, parse_message


@pytest.mark.parametrize(
    "href",
    [
        "HTTPS://Shop.Example/a",
        "//shop.example/a",
        "https://sh\u00adop.example./a",
        " https://trusted.example@shop.example:443/a?x=1#y",
        "https:\\\\shop.example\\a",
        "https://gate.example/?url=https%3A%2F%2Fshop.example%2Fa&data=1",
        "https://one.example/r?u=" + quote("https://two.example/?q=" + quote("https://shop.example/a", ""), ""),
        "https://guard.example/v2/url?u=https-3A__shop.example_a&d=Dw",
        "https://guard.example/v3/__https://shop.example/*__;YQ!!x$",
        "https://click.example/c/" + base64.urlsafe_b64encode(b"https://shop.example/a").decode(),
    ],
)
def test_equivalent_urls_have_one_normalized_form(href):
    assert parse_message(build_raw_message(f'<a href="{href}">x</a>', kind="text/html")).links[0][:2] == (
        "shop.example",
        "/a",
    )


def test_a_redirector_is_recorded_despite_a_forged_target():
    assert parse_message(build_raw_message("https://evil.example/?u=https://bank.example/")).hosts == [
        "bank.example",
        "evil.example",
    ]


def test_an_internationalized_domain_has_one_normalized_form():
    assert parse_message(build_raw_message("http://bücher.example http://xn--bcher-kva.example")).hosts == [
        "xn--bcher-kva.example"
    ]


def test_url_normalization_keeps_page_identifiers_and_drops_tracking_parameters():
    base_target, tracked_target, other_page_target = (
        parse_link(f"https://v.example/w?{query}").target for query in ("v=a", "v=a&t=9&utm_id=3", "v=b")
    )
    assert base_target == tracked_target != other_page_target


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Call +44 (0)20 7946 0958 or 1-202-555-0142.", ["tel:4402079460958", "tel:12025550142"]),
        ("On 2026-03-02 09 from 192.168.100.200, order 1234567890, total 1,234,567,890.00", []),
        ("Pay bc1qar0srrr7xfkvy5l643lydnw9re59gtzzwf5mdq now", ["wallet:bc1qar0srrr7xfkvy5l643lydnw9re59gtzzwf5mdq"]),
        ("commit 1f2e3d4c5b6a79881f2e3d4c5b6a7988", []),
    ],
)
def test_phone_numbers_and_wallets(text, expected):
    assert [contact.name for contact in find_contacts(text)] == expected


@pytest.mark.parametrize(
    ("hops", "relays", "expected_client_ip"),
    [
        (
            ["from a (a [10.0.0.1]) by b", "from x (x.example [192.0.2.1]) by a", "from y ([192.0.2.9]) by x"],
            (),
            "192.0.2.1",
        ),
        (
            ["from in (in.p.example [198.51.100.1]) by mx.p.example", "from [192.0.2.1] (helo=[10.0.0.1]) by in"],
            (),
            "192.0.2.1",
        ),
        (["from in.p.example (unknown [192.0.2.1]) by mx.p.example", "from z ([192.0.2.9]) by in"], (), "192.0.2.1"),
        (["from in.p.example ([192.0.2.1]) by mx.p.example", "from z ([192.0.2.9]) by in"], (), "192.0.2.1"),
        (["from [10.0.0.1] (x.example [IPv6:2001:DB8::1]) by mx"], (), "2001:db8::1"),
        (["from l (out.list.example [198.51.100.7]) by mx", "from x (192.0.2.1) by l"], ("list.example",), "192.0.2.1"),
        (["from l (l [198.51.100.7]) by mx", "from x (192.0.2.1) by l"], ("198.51.100.0/24",), "192.0.2.1"),
        (["by mx with local"], (), ""),
        (
            ['from x ([192.0.2.1]) (Client CN "[10.0.0.1] by y with LMTP") by mx', "from z ([192.0.2.9]) by x"],
            (),
            "192.0.2.1",
        ),
        (
            ['from x ([192.0.2.1]) by mx with esmtp (envelope-from <"with POP3"@x>)', "from z ([192.0.2.9]) by x"],
            (),
            "192.0.2.1",
        ),
        (["from  (unknown [192.0.2.1]) by mx", "from z ([192.0.2.9]) by x"], (), "192.0.2.1"),
        (["from unknown (HELO [10.0.0.1]) (192.0.2.1) by mx with SMTP"], (), "192.0.2.1"),
        (["from box [198.51.100.1] by localhost with IMAP", "from x ([192.0.2.1]) by box"], (), "192.0.2.1"),
    ],
)
def test_the_client_is_the_first_untrusted_host(hops, relays, expected_client_ip):
    raw = "".join(f"Received: {hop}; 2 Mar 2026 09:00:00 +0000\n" for hop in hops) + build_raw_message("x")
    assert parse_message(raw, HeaderSplitter(TrustBoundary(named_relays=relays))).client_ip == expected_client_ip


def test_splitting_at_markers_equals_the_pattern():
    random = Random(0)
    pieces = ["http", "HTTPS", "https", "://", "www.", "WWW.", "w", "a.example", " ", "/", "<", "@", "\n", "s"]
    for _ in range(5000):
        text = "".join(random.choices(pieces, k=random.randint(0, 12)))
        assert split_at_urls(text) == URL.split(text), text
