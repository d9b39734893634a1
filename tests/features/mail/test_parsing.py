import codecs
import email
import json
from random import Random

import pytest
import webencodings
from selectolax.lexbor import LexborHTMLParser

from bulksift.features.core.hashing import encode_utf8
from bulksift.features.extract import batch_messages
from bulksift.features.mail import limits
from bulksift.features.mail.dates import format_iso_time
from bulksift.features.mail.encodings import decode_text
from bulksift.features.mail.mailboxes import build_delivery
from bulksift.features.mail.mime import parse_header_block, parse_mime
from tests.helpers import ROOT, build_raw_message, parse_message, read_printed_rows

CASES = ROOT / "fixtures" / "cases"


def normalize_whitespace(text):
    return "".join(text.split())


def test_every_malformed_fixture_parses_as_expected():
    expected = json.loads((CASES / "expected.json").read_text())
    rows = read_printed_rows("inspect", *(CASES / name for name in expected))
    for (name, case), row in zip(expected.items(), rows, strict=True):
        assert case["contains"] in row[case["field"]], name
        assert row["problem"] is None


def test_text_agrees_with_the_mime_corpus(corpus):
    paths = sorted(corpus("mime").glob("*/*.eml"))
    assert len(paths) == 30
    for path in paths:
        reference = json.loads(path.with_suffix(".json").read_text())
        text = normalize_whitespace(
            parse_message(path.read_bytes()).text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
        )
        for body in (reference["parts"][index]["body"] for index in reference["html_body"]):
            # One part's JSON ends in the replacement characters that decoding a comment after base64 gave.
            expected_text = LexborHTMLParser(body["Html"]).body.text() if "Html" in body else body.get("Text", "")
            assert normalize_whitespace(expected_text).rstrip("\ufffd") in text, path


def test_parts_agree_with_the_standard_library_on_well_formed_mail(corpus):
    compared_count = 0
    for path in sorted(corpus("spamassassin").glob("*/*"))[::5]:
        raw = build_delivery(path.name, path.read_bytes()).raw
        leaves = list(email.message_from_bytes(raw).walk())
        expected_contents = [part.get_payload(decode=True) for part in leaves if not part.is_multipart()]
        if any(part.defects or part.get_content_maintype() == "message" for part in leaves):
            continue
        mime = parse_mime(raw, parse_header_block(raw))
        actual_contents = [part.content for part in mime.visible_parts + mime.fallback + mime.attachments]
        assert sorted(b"".join(data.split()).replace(b"=", b"") for data in actual_contents) == sorted(
            b"".join(data.split()).replace(b"=", b"") for data in expected_contents
        ), path
        compared_count += 1
    assert compared_count > 1100


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "not a mail message"),
        (b"Shopping: list\n\nmilk", "not a mail message"),
        (b"Subject: " + b"x" * 3_000_000 + b"\n\n", "header longer"),
        (b"Content-Type: multipart/mixed; boundary=b\n\n" + b"--b\n\nx\n" * 6000, "MIME parts"),
        (b"Content-Type: message/rfc822\n\n" * 300, "nested"),
    ],
    ids=range(6),
)
def test_unreadable_mail_names_its_problem(raw, problem):
    assert problem in parse_message(raw).problem


PARTS = b"Content-Type: multipart/mixed; boundary=b\n\n"
ENCODED = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: quoted-printable\n\n"


@pytest.mark.parametrize(
    ("limit", "build_input", "problem"),
    [
        ("MAX_TOTAL_HEADER_BYTES", lambda size: PARTS + b"--b\nX-Y: 6789\n\n" * (size // 10), "headers of its parts"),
        ("MAX_NESTED_BYTES", lambda size: PARTS + b"--b\n\n" + b"x" * size, "levels add up"),
        ("MAX_UNPACKED_BYTES", lambda size: ENCODED * 2 + b"\n" + b"x" * (size // 2), "unpack to more"),
        ("MAX_BOUNDARY_LINES", lambda size: PARTS + b"--bx\n" * size, "start like a MIME boundary"),
    ],
)
def test_limits_on_all_parts_together(monkeypatch, limit, build_input, problem):
    monkeypatch.setattr(limits, limit, 1000)
    assert parse_message(build_input(800)).problem == ""
    assert problem in parse_message(build_input(1200)).problem


@pytest.mark.parametrize("prefix", [b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE])
def test_random_bytes_decode_to_encodable_text_in_every_charset(prefix):
    random = Random(0)
    for label in ("", "unknown", "utf-7", "utf-32", "hz", "iso-2022-kr", "cp037", *webencodings.LABELS):
        for _ in range(5):
            assert encode_utf8(decode_text(prefix + random.randbytes(random.randint(200, 300)), label)), label


def test_header_bytes_count_towards_the_batch_limit():
    message = parse_message(build_raw_message("Hello", "X-Padding: " + "x" * 2_000_000 + "\n"))
    assert max(map(len, batch_messages([message] * 40))) <= 6


def test_arrival_time_trusts_the_relay_then_the_mailbox_then_the_sender():
    relay = "Received: by mx; Tue, 3 Sep 2002 01:00:00 +0200\nReceived: by earlier; Mon, 2 Sep 2002 00:00:00 +0000\n"
    envelope, date = "From a@b Wed Sep  4 10:00:00 2002\n", "Date: 1 Jan 1999 00:00 -0100\n"
    times = [
        format_iso_time(parse_message(header + "Subject: s\n\nx").received)
        for header in (envelope + relay + date, envelope + date, date, "Date: soon\n")
    ]
    assert times == ["2002-09-02T23:00:00Z", "2002-09-04T10:00:00Z", "1999-01-01T01:00:00Z", None]


@pytest.mark.parametrize(
    "quoted_text",
    [
        "On Monday, Bo <b@x.example> wrote:\n> earlier\n> words",
        "-----Original Message-----\nFrom: Bo\nearlier words",
        "Von: Bo <b@x.example>\nGesendet: Montag, 9:10\nAn: Al\nBetreff: x\n\nearlier words",
        "-- \nearlier words",
        "diff --git a/x b/x\n@@ -1 +1,2 @@\n+earlier words",
        "_______________________________________________\nearlier mailing list",
    ],
)
def test_authored_text_excludes_quoted_text(quoted_text):
    message = parse_message(build_raw_message(f"My own words.\n\n{quoted_text}\n", "List-Post: <mailto:l@x.example>\n"))
    assert message.authored.text == "My own words."
    assert "earlier" in message.text and "earlier" in message.authored.removed_text


@pytest.mark.parametrize(
    "hidden_html",
    [
        '<div style="DISPLAY : none">no<p>no</p></div>',
        "<span style='font-size:0'>no</span>",
        "<font color=white>no</font>",
        '<p style="color:#123;background:#123">no</p>',
        "<style>.a, #b {display:none}</style><p class=a>no</p>",
        "<p hidden><b style='display:none'>no</b></p><script>no</script><!-- no -->",
    ],
)
def test_html_parsing_returns_the_visible_text(hidden_html):
    assert parse_message(
        build_raw_message(f"<p>V<b>is</b>ible</p>{hidden_html}<div>text</div>", kind="text/html")
    ).text.split() == ["Visible", "text"]


@pytest.mark.parametrize(
    "visible_html",
    [
        '<table bgcolor="#003366"><tr><td><a style="color:#fff">yes</a></td></tr></table>',
        '<div style="font-size:0"><div style="font-size:14px">yes</div></div>',
        "<style>@media (max-width:600px) {.a {display:none}}</style><p class=a>yes</p>",
        '<p style="font-size:0.9em;opacity:0.8">yes</p>',
    ],
)
def test_ordinary_layout_hides_nothing(visible_html):
    assert parse_message(build_raw_message(visible_html, kind="text/html")).text.split() == ["yes"]


@pytest.mark.parametrize("unit", ["<p>word {} </p>", "<font>word {} ", "<p>word {} " + "<br>" * 9, "word {} "])
def test_a_large_page_loses_no_text(unit):
    image = f'<img src="data:image/png;base64,{"A" * 200_000}">'
    page = "<style>.x {display:none}</style>" + image + "".join(map(unit.format, range(12_000))) + "<p class=x>no"
    assert parse_message(build_raw_message(page, kind="text/html")).text.split() == [
        word for number in range(12_000) for word in ("word", str(number))
    ]
