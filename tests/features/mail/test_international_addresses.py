import re
import sys
import unicodedata

import pytest

from bulksift.features.mail.addresses import DOMAIN_CHARACTER, parse_address, parse_addresses
from bulksift.features.mail.domains import is_same_site
from tests.features.mail.builders import build_text_part, read_fixture, read_parts


def test_sender_with_a_tamil_domain():
    assert read_fixture("utf8-domain.eml").sender == "anna@தமிழ்.example"


@pytest.mark.parametrize("mailbox", ["राम@हिन्दी.भारत", "a@น้ำ.example", "jose\u0301@cafe\u0301.example"])
@pytest.mark.parametrize("header", ["{}", "Name <{}>", "(comment) {} (comment)", "Group: {};"])
def test_combining_marks_are_part_of_an_address(mailbox, header):
    assert parse_address(header.format(mailbox)) == mailbox
    assert list(parse_addresses(header.format(mailbox))) == [mailbox]


def test_domain_character_matches_every_mark_and_no_delimiter():
    pattern = re.compile(DOMAIN_CHARACTER)
    marks = [chr(code) for code in range(sys.maxunicode) if unicodedata.category(chr(code)) in ("Mn", "Mc")]

    assert all(map(pattern.match, marks))
    assert not pattern.search(" \t\n\u00a0\u3000<>()[],;:@\"'/=“”，।\udc80")


def test_a_link_and_an_address_have_the_same_site():
    (link,) = read_parts(build_text_part("See www.தமிழ்.example/a.")).links

    assert link.host == "www.xn--rlcus7b3d.example"
    assert is_same_site(link.host, "தமிழ்.example")
    assert not is_same_site(link.host, "தம.example")
    assert not is_same_site("\udc80.example", "\udc81.example")
    assert not is_same_site("é.example", "")
