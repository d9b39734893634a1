"""Extracts the attachment content of a message that has little body text."""

import re

from bulksift.features.mail import limits
from bulksift.features.mail.attached.isolation import Content, extract_content_in_subprocess
from bulksift.features.mail.attached.svg import convert_svg_to_html
from bulksift.features.mail.html.page import Page, append_rendered_html
from bulksift.features.mail.links import parse_link
from bulksift.features.mail.mime import Part

_IMAGE_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*", re.S)
_HTML_SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?\s*+<(?:!doctype html|html|body|head|svg)", re.I)
_SIGNATURE_SEARCH_BYTES = 1024  # PDF viewers search this many bytes for the signature


def _extract_html_content(html: str) -> Content:
    """Return the visible text and the normalized links of the page `html`."""
    page = Page()
    append_rendered_html(html, page)

    links = (parse_link(url, page.base) for url in page.links)
    return Content(page.text, [f"http://{link.host}{link.path}?{link.query}" for link in links if link])


def _extract_calendar_content(mime_part: Part) -> Content:
    """Return a `Content` with the text of the first iCalendar event in `mime_part`, or an empty one on an error."""
    from icalendar import Calendar  # lazy import: unused in most runs

    try:
        events = Calendar.from_ical(mime_part.text[: limits.MAX_CALENDAR_CHARS].encode("utf-8", "replace")).walk(
            "VEVENT"
        )
    except Exception:  # its errors on malformed input have no common base class
        return Content()

    texts = (str(event.get(name, "")) for event in events[:1] for name in ("SUMMARY", "LOCATION", "DESCRIPTION", "URL"))
    return Content("\n".join(filter(None, texts)))


def extract_attachment_content(
    mime_part: Part, file_bytes: bytes, digest: str, should_decode_images: bool
) -> Content | None:
    """Return the `Content` of the attachment `mime_part`, whose decoded payload is `file_bytes`.

    Return None if `file_bytes` exceeds `limits.MAX_FILE_BYTES` or has an unsupported format, or if it is an image and
    `should_decode_images` is False. The format is detected from the file signature, because the sender controls
    `mime_part.type`. `digest` is the cache key of `file_bytes`.
    """
    if len(file_bytes) > limits.MAX_FILE_BYTES:
        return None

    if _IMAGE_SIGNATURE.match(file_bytes):
        return extract_content_in_subprocess(file_bytes, digest) if should_decode_images else None
    if (html := convert_svg_to_html(file_bytes)) is not None:
        return _extract_html_content(html)
    if mime_part.type == "text/html" or _HTML_SIGNATURE.match(file_bytes, 0, _SIGNATURE_SEARCH_BYTES):
        return _extract_html_content(mime_part.text)
    if file_bytes[:_SIGNATURE_SEARCH_BYTES].lstrip(b"\xef\xbb\xbf \r\n")[:15].upper() == b"BEGIN:VCALENDAR":
        return _extract_calendar_content(mime_part)
    if b"%PDF-" in file_bytes[:_SIGNATURE_SEARCH_BYTES]:
        return extract_content_in_subprocess(file_bytes, digest)
    return Content(mime_part.text) if mime_part.type == "text/plain" else None
