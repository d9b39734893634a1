"""Extracts the visible content of a message's body: its text, its links and, if the text is short, its attachments."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import accumulate

from bulksift.features import thresholds
from bulksift.features.mail import limits
from bulksift.features.mail.attached.contents import extract_attachment_content
from bulksift.features.mail.attached.isolation import Content
from bulksift.features.mail.authored_text import AuthoredText, split_authored_text
from bulksift.features.mail.bidi import apply_bidi_overrides, has_bidi_overrides
from bulksift.features.mail.contacts import find_contacts, get_text_context
from bulksift.features.mail.containers.inline import extract_inline_files, has_inline_file_marker
from bulksift.features.mail.domains import get_registered_domain
from bulksift.features.mail.duplicates import is_text_contained_in
from bulksift.features.mail.encryption import has_only_placeholder_text, is_ciphertext
from bulksift.features.mail.html.page import Page, append_rendered_html
from bulksift.features.mail.links import URL, WebLink, list_hosts, parse_link, parse_text_link, split_at_urls
from bulksift.features.mail.message import Message
from bulksift.features.mail.mime import Mime, Part
from bulksift.features.mail.notices import find_scanner_notice, mask_sender
from bulksift.features.thresholds import Attached

_PASSAGE_WORDS = 16
_MAX_NOTE_WITH_NOTICE_CHARS = thresholds.AuthoredText.MAX_NOTE_CHARS + thresholds.AuthoredText.SCANNER_NOTICE_CHARS
_SIGNATURE_TYPES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")


def add_links(message: Message, links: Sequence[WebLink]) -> None:
    """Append `links` to `message.links`, up to `limits.MAX_LINKS` in total, and update `message.hosts`."""
    if links:
        message.links = [*message.links, *links][: limits.MAX_LINKS]
        message.hosts = list_hosts(message.links)


def _iterate_link_spans(
    message: Message, text_segments: list[str]
) -> Iterator[tuple[WebLink | None, tuple[str, int, int]]]:
    """Yield `(link, (text, start, end))` for each URL of `message`. `link` is None if the URL is not a web link.

    `start` and `end` are the URL's offsets in `text`. `text_segments` is the result of `split_at_urls` on the authored
    text.
    """
    if page := message.page:
        for href, offset in zip(page.links, page.link_offsets, strict=True):
            yield parse_link(href, page.base), (message.text, offset, offset)

    segment_offsets = list(accumulate(map(len, text_segments), initial=0))
    for index in range(1, min(len(text_segments), 2 * limits.MAX_LINKS), 2):
        yield (
            parse_text_link(text_segments[index]),
            (message.authored.text, segment_offsets[index], segment_offsets[index + 1]),
        )

    for content in message.attachment_contents:
        for href in (*content.links, *content.qr_texts):
            yield parse_link(href), ("", 0, 0)


def set_authored_text(message: Message, authored_text: AuthoredText) -> None:
    """Store `authored_text` in `message`, and derive `message.prose`, `message.contacts` and the link fields."""
    text = authored_text.text = message.prose = authored_text.text[: limits.MAX_AUTHORED_CHARS]
    message.authored = authored_text

    segments = split_at_urls(text)
    has_urls = len(segments) > 1
    if has_urls:
        message.prose = " ".join(segments[::2])
    message.prose = mask_sender(message.prose, message)
    message.contacts = find_contacts(message.prose)

    if has_urls or message.page or message.attachment_contents:
        located_links = [(link, location) for link, location in _iterate_link_spans(message, segments) if link]
        add_links(message, [link for link, *_ in located_links])

        sites = [get_registered_domain(link.host) for link, *_ in located_links]
        for site, link_count in Counter(sites).most_common(1):
            if link_count >= thresholds.Indicators.MAIN_SITE * len(sites):
                message.main_link, location = located_links[sites.index(site)]
                message.link_context = get_text_context(*location)


def _detach_inline_files(text_part: Part, attachments: list[Part]) -> str:
    """Append the files embedded in the plain-text `text_part` to `attachments`, and return the remaining text."""
    content, files = extract_inline_files(text_part.content, limits.MAX_PARTS - len(attachments))
    attachments += [Part(file.content_type, "", "", file.data, text_part.forwarded) for file in files]
    return replace(text_part, encoding="", encoded=content).text if files else text_part.text


def _render_parts(text_parts: list[Part], attachments: list[Part]) -> tuple[str, Page | None]:
    """Return the visible text of `text_parts` in stored order, and their `Page`, which is None if no part is HTML.

    Files embedded in plain-text parts are appended to `attachments`.
    """
    text = ""
    page = None
    remaining_chars = limits.MAX_TEXT_CHARS
    for part in text_parts:
        if remaining_chars <= 0:
            break
        source = part.text[:remaining_chars]
        if part.type != "text/html" and has_inline_file_marker(source):
            source = _detach_inline_files(part, attachments)[:remaining_chars]
        remaining_chars -= len(source)

        if text:
            text += "\n"
        # Mail clients render HTML that came without a Content-Type.
        if part.type == "text/html" or (not part.charset and source[:40].lstrip()[:5].lower() == "<html"):
            page = page or Page()
            page.text = text
            append_rendered_html(source, page)
            text = page.text
            page.text = ""
        else:
            text += source
    return text, page


def _merge_tnef_bodies(mime: Mime) -> list[Part]:
    """Return `mime.visible_parts` and `mime.tnef_bodies` concatenated, omitting a list that duplicates the other."""
    mime_text, _ = _render_parts(mime.visible_parts, [])
    tnef_text, tnef_page = _render_parts(mime.tnef_bodies, [])

    tnef_links = ""
    if tnef_page:
        tnef_text += f"\n{tnef_page.quoted}"
        tnef_links = " ".join(tnef_page.links)

    has_tnef_images = tnef_page is not None and bool(tnef_page.images)
    if not (tnef_links or has_tnef_images) and is_text_contained_in(tnef_text, mime_text):
        return mime.visible_parts

    is_plain_text = all(part.type == "text/plain" for part in mime.visible_parts)
    if is_plain_text and is_text_contained_in(mime_text, f"{tnef_text} {tnef_links}"):
        return mime.tnef_bodies
    return mime.visible_parts + mime.tnef_bodies


def _read_attachments(message: Message, attachment_parts: list[Part], authored_text: AuthoredText) -> bool:
    """Record `attachment_parts` in `message`, and return whether one of the parts is ciphertext.

    Content extraction costs far more than parsing a message, so it runs only if `authored_text` has fewer than
    `Attached.MAX_COVER_WORDS` words and no quoted text. The extracted text is appended to `authored_text`.
    """
    has_ciphertext = False
    word_count = (
        len(authored_text.text.split(maxsplit=Attached.MAX_COVER_WORDS))
        if len(authored_text.text) < Attached.MAX_COVER_CHARS
        else Attached.MAX_COVER_WORDS
    )
    is_text_short = word_count < Attached.MAX_COVER_WORDS and not authored_text.quoted_chars

    contents: list[Content] = []
    for part in attachment_parts:
        if part.type in _SIGNATURE_TYPES:
            message.is_signed = True
        elif payload := part.content:
            digest = sha256(payload).hexdigest()
            message.attachments.append((part.type, digest))
            if is_ciphertext(part.type, payload):
                has_ciphertext = True
            elif is_text_short and len(contents) < limits.MAX_OPENED_FILES:
                content = extract_attachment_content(
                    part, payload, digest, should_decode_images=word_count < thresholds.Terms.COVER_NOTE_WORDS
                )
                if content:
                    contents.append(content)

    # In a message with text, a small image is a logo.
    message.attachment_contents = [
        content for content in contents if not (word_count and 0 < content.min_side_pixels < Attached.LOGO_PIXELS)
    ]

    attachment_text = apply_bidi_overrides("\n\n".join(content.text for content in message.attachment_contents).strip())
    if attachment_text:
        authored_text.text = f"{authored_text.text}\n\n{attachment_text}".lstrip()
        message.text = f"{message.text}\n{attachment_text}"
    return has_ciphertext


def _cut_scanner_notice(message: Message) -> None:
    """Move a virus scanner's notice below a short note to the removed text of `message`. Its links are retained."""
    authored = message.authored
    offset = find_scanner_notice(authored.text)
    if offset == len(authored.text) or offset > thresholds.AuthoredText.MAX_NOTE_CHARS:
        return

    authored.removed_text = f"{authored.text[offset:]}\n{authored.removed_text}".strip()
    authored.text = authored.text[:offset].rstrip()
    message.prose = URL.sub(" ", authored.text)
    message.main_link = None
    message.has_scanner_notice = True


def _add_stored_order(message: Message, stored_text: str, displayed_text: str) -> None:
    """Interleave the prose of `message` with a second reading of `stored_text`, if that differs from `displayed_text`.

    A browser swaps adjacent reversed words. A sender may have allowed for that or not, so copies share the word pairs
    of only one of the two readings.
    """
    second_reading = apply_bidi_overrides(stored_text, joins_runs=False)
    if second_reading == displayed_text:
        return

    readings = (message.prose.split(), URL.sub(" ", second_reading[: limits.MAX_AUTHORED_CHARS]).split())
    passages = (
        " ".join(words[start : start + _PASSAGE_WORDS + 1])
        for start in range(0, len(readings[0]), _PASSAGE_WORDS)
        for words in readings
    )
    message.prose = " ".join(passages)[: limits.MAX_AUTHORED_CHARS]


def _mark_encrypted(message: Message) -> None:
    """Flag `message` as encrypted, and exclude the encryption notice's text, markup and links from its features.

    The sender did not write the notice. `message.text` and `message.hosts` are retained, so that a classifier can still
    learn the hosts that forged notices link to.
    """
    message.is_encrypted = True
    message.authored = replace(
        message.authored, text="", removed_text=f"{message.authored.text}\n{message.authored.removed_text}".strip()
    )
    message.prose = ""
    message.page = None
    message.links = ()
    message.main_link = None


def read_body(message: Message, mime: Mime) -> None:
    """Set the text, links and attachments of `message` from `mime`."""
    text_parts = _merge_tnef_bodies(mime) if mime.tnef_bodies else mime.visible_parts
    attachments = mime.attachments.copy()
    visible_parts = [part for part in text_parts if not part.forwarded]
    text, page = _render_parts(visible_parts, attachments)
    if mime.fallback and not (text.strip() or (page and (page.images or page.links or page.quoted))):
        visible_parts = mime.fallback
        text, page = _render_parts(visible_parts, attachments)

    history = page.quoted if page else ""
    if len(visible_parts) < len(text_parts):
        forwarded_text, forwarded_page = _render_parts([part for part in text_parts if part.forwarded], attachments)
        if text.strip():
            history += apply_bidi_overrides(forwarded_text)
        else:  # the outer message has no text
            text = forwarded_text
            page = forwarded_page

    stored_text = text
    text = apply_bidi_overrides(stored_text)
    authored = split_authored_text(text, message.list_name != "", message.normalized_subject, message.claims_reply)
    if history:
        authored.removed_text += f"\n{history}"
        authored.quoted_chars += len(history)
    if len(authored.text) < thresholds.AuthoredText.MIN_CHARS and authored.quoted_chars and not message.claims_reply:
        # The text was misclassified as history.
        authored = AuthoredText(text.strip(), "", 0, False, authored.has_code)

    message.text = f"{text}\n{history}" if history else text
    message.page = page
    message.is_signed = mime.is_signed

    has_ciphertext = bool(attachments) and _read_attachments(message, attachments, authored)
    set_authored_text(message, authored)
    if len(authored.text) <= _MAX_NOTE_WITH_NOTICE_CHARS and not message.attachment_contents:
        _cut_scanner_notice(message)
    if has_bidi_overrides(stored_text):
        _add_stored_order(message, stored_text, text)
    if has_ciphertext and has_only_placeholder_text(message):
        _mark_encrypted(message)

    message.format = mime.type
    message.has_alternative = bool(mime.fallback)
    if visible_parts:
        message.charset = visible_parts[0].charset
        message.encoding = visible_parts[0].encoding
