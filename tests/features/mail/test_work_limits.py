"""Work limits on PDFs, images and style sheets, and the timeout that remains for what they do not predict."""

import zlib
from hashlib import sha256

import pypdfium2
import pytest
from PIL import Image

from bulksift.features.mail import limits
from bulksift.features.mail.attached.isolation import Content, extract_content_in_subprocess, set_attachment_timeout
from bulksift.features.mail.attached.render_cost import is_within_render_limits
from fixtures.generator import files
from tests.helpers import ROOT, build_raw_message, parse_message

FULL_PAGE_FILL = b"0 0 m 595 842 l 595 0 l 0 842 l B* "
EXPIRING_SECONDS = 1e-6


def build_pdf(content, **options):
    return files.build_pdf([], content=zlib.compress(content), **options)


def open_file(data):
    return extract_content_in_subprocess(data, sha256(data).hexdigest())


@pytest.fixture
def requests(monkeypatch):
    """Clear the result cache and return a list that records the timeout of each subprocess request."""
    timeouts = []
    request_content = extract_content_in_subprocess._request_content
    monkeypatch.setattr(extract_content_in_subprocess, "_results", {})
    monkeypatch.setattr(
        extract_content_in_subprocess,
        "_request_content",
        lambda *args: timeouts.append(args[1]) or request_content(*args),
    )
    return timeouts


def test_slow_pdfs_reach_a_work_limit_and_no_timeout(requests):
    message = parse_message((ROOT / "fixtures" / "slow-pdf.eml").read_bytes())

    assert message.authored.text == "Buy now" and message.attachment_contents == [Content()] * 3
    assert [result.valid_up_to_seconds for result in extract_content_in_subprocess._results.values()] == [
        float("inf")
    ] * 3


def test_a_page_that_is_not_rendered_keeps_its_text_and_links():
    data = build_pdf(FULL_PAGE_FILL * 200 + b"BT /F 11 Tf 60 780 Td (Pay) Tj ET", link="https://fee.example/")

    assert open_file(data) == Content("Pay", ["https://fee.example/"])


@pytest.mark.parametrize("form_scale", [None, 1, 100])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (FULL_PAGE_FILL * limits.MAX_PDF_OVERDRAW + b"0 0 9 9 re f", False),
        (FULL_PAGE_FILL * (limits.MAX_PDF_OVERDRAW - 1), True),
        (b"0 0 1 1 re f " * (limits.MAX_PDF_OBJECTS + 1), False),
        (b"0 0 3 3 re f " * 3000, True),  # like a QR code of vector modules
    ],
    ids=["overdraw", "some overdraw", "objects", "some objects"],
)
def test_render_limits_apply_inside_forms_too(content, expected, form_scale):
    scale_operator = b"%f 0 0 %f 0 0 cm " % ((1 / (form_scale or 1),) * 2)
    source = pypdfium2.PdfDocument(build_pdf(scale_operator + content))
    page = source[0]

    if form_scale:
        document = pypdfium2.PdfDocument.new()
        form = source.page_as_xobject(0, document).as_pageobject()
        form.transform(pypdfium2.PdfMatrix().scale(form_scale, form_scale))
        page = document.new_page(595, 842)
        page.insert_obj(form)

    assert is_within_render_limits(page) == expected


@pytest.mark.parametrize(
    ("mode", "image_format", "is_decoded"), [("RGB", "PNG", False), ("1", "PNG", True), ("RGB", "JPEG", True)]
)
def test_images_are_limited_by_their_decoded_size(mode, image_format, is_decoded):
    data = files.encode_image(Image.new(mode, (4001, 4000)), image_format, compress_level=1)

    assert (open_file(data).min_side_pixels > 0) == is_decoded


def test_a_timeout_is_cached_only_for_budgets_that_are_no_larger(requests):
    data = build_pdf(b"q Q " * 500_000 + b"BT /F 11 Tf 60 780 Td (Pay) Tj ET")

    for _ in range(2):
        with set_attachment_timeout(EXPIRING_SECONDS):
            assert open_file(data) == Content()
    assert open_file(data).text == "Pay"
    with set_attachment_timeout(0):
        assert open_file(data).text == "Pay"

    assert requests == [EXPIRING_SECONDS, limits.MAX_FILE_SECONDS]


def test_no_file_of_a_message_is_opened_after_a_timeout(requests):
    slow_files = [build_pdf(b"q Q " * 500_000, note=str(index)) for index in range(3)]

    with set_attachment_timeout(EXPIRING_SECONDS):
        assert [open_file(data) for data in slow_files] == [Content()] * 3

    assert requests == [EXPIRING_SECONDS] and len(extract_content_in_subprocess._results) == 1


def test_the_content_cache_is_bounded_in_bytes(requests, monkeypatch):
    monkeypatch.setattr("bulksift.features.mail.attached.isolation._CACHE_BYTES", 10_000)

    for index in range(6):
        assert open_file(files.build_pdf(["word " * 9] * 3, link=f"https://x.example/{index}{'a' * 3000}")).links

    assert 0 < len(extract_content_in_subprocess._results) <= 3


@pytest.mark.parametrize(
    ("padding", "is_applied"),
    [
        (f"<style>/*{'x' * limits.MAX_STYLE_SHEET_CHARS}*/</style>", False),
        (f"<style>/*{'x' * 1024}*/</style>" * (limits.MAX_STYLE_SHEET_CHARS // 1024), False),
        (f"<style>@font-face{{src:url(data:font/woff;base64,{'QUJD' * limits.MAX_STYLE_SHEET_CHARS})}}</style>", True),
    ],
    ids=["one sheet", "many sheets", "embedded font"],
)
def test_rules_past_the_style_sheet_limit_are_ignored(padding, is_applied):
    page = f"<style>.a{{display:none}}</style>{padding}<style>.b{{display:none}}</style><p class=a>one<p class=b>two"

    assert parse_message(build_raw_message(page, kind="text/html")).text.split() == ([] if is_applied else ["two"])
