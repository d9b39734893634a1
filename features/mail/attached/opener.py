"""The subprocess that opens PDFs and images. It writes a `Content` to stdout for each file on stdin."""

import ctypes
import io
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import msgspec
import pypdfium2
from PIL import Image

from bulksift.features import thresholds
from bulksift.features.core.length_prefix import read_payload
from bulksift.features.mail import limits
from bulksift.features.mail.attached.images import extract_image_content, measure_decoded_bytes
from bulksift.features.mail.attached.isolation import READY, REQUEST_FORMAT, RESPONSE_FORMAT, Content
from bulksift.features.mail.attached.render_cost import is_within_render_limits

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_RENDERED_PIXELS = 1200  # of a page's longer side: enough for a QR code of two centimetres
_MAX_LINK_BYTES = 4000


def _iterate_link_urls(pdf_document: Any, pdf_page: Any) -> Iterator[str]:
    """Yield the URL of each link annotation on `pdf_page` of `pdf_document`. Skip URLs over `_MAX_LINK_BYTES`."""
    pdfium = pypdfium2.raw
    annotation_index = ctypes.c_int(0)
    url_buffer = ctypes.create_string_buffer(_MAX_LINK_BYTES)
    link = pdfium.FPDF_LINK()

    while pdfium.FPDFLink_Enumerate(pdf_page, annotation_index, link):
        action = pdfium.FPDFLink_GetAction(link)
        byte_count = pdfium.FPDFAction_GetURIPath(pdf_document, action, url_buffer, _MAX_LINK_BYTES)
        if 0 < byte_count <= _MAX_LINK_BYTES:
            yield url_buffer.value.decode("utf-8", "replace")


def _extract_pdf_content(pdf_bytes: bytes) -> Content:
    """Return a `Content` with the text and links of the first `limits.MAX_PDF_PAGES` pages of `pdf_bytes`.

    If the text has fewer than `thresholds.Terms.MIN_WORDS` words and the first page is within the render limits, also
    include the perceptual hash and the QR codes of that page.
    """
    with closing(pypdfium2.PdfDocument(pdf_bytes)) as document:
        pages = [document[index] for index in range(min(len(document), limits.MAX_PDF_PAGES))]
        text = "\n".join(page.get_textpage().get_text_bounded() for page in pages)[: limits.MAX_AUTHORED_CHARS]

        content = Content()
        if len(text.split()) < thresholds.Terms.MIN_WORDS and is_within_render_limits(pages[0]):
            scale = _RENDERED_PIXELS / max(pages[0].get_size())
            content = extract_image_content(pages[0].render(scale=scale, grayscale=True, may_draw_forms=False).to_pil())

        content.text = text.replace("\r\n", "\n").encode("utf-8", "replace").decode()
        content.links = list(
            islice((link for page in pages for link in _iterate_link_urls(document, page)), limits.MAX_LINKS)
        )
        return content


def _extract_file_content(file_bytes: bytes) -> Content:
    """Return the `Content` of the image or PDF `file_bytes`.

    Return an empty `Content` for an image over `limits.MAX_PIXELS` or `limits.MAX_DECODED_IMAGE_BYTES`.
    """
    try:
        image = Image.open(io.BytesIO(file_bytes), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        return _extract_pdf_content(file_bytes)

    if image.width * image.height > limits.MAX_PIXELS or measure_decoded_bytes(image) > limits.MAX_DECODED_IMAGE_BYTES:
        return Content()
    return extract_image_content(image)


def _set_resource_limit(resource_id: int, soft_limit: int) -> None:
    """Set the soft limit of `resource_id` to `soft_limit`, capped at its hard limit."""
    hard_limit = resource.getrlimit(resource_id)[1]
    with suppress(ValueError):  # macOS does not limit memory
        resource.setrlimit(
            resource_id,
            (soft_limit if hard_limit == resource.RLIM_INFINITY else min(soft_limit, hard_limit), hard_limit),
        )


def main() -> None:
    """Set the resource limits, then write one response to stdout for each request on stdin, until EOF."""
    _set_resource_limit(resource.RLIMIT_CORE, 0)  # a core dump would contain mail
    _set_resource_limit(resource.RLIMIT_AS, limits.MAX_FILE_MEMORY)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)

    requests = sys.stdin.buffer
    responses = sys.stdout.buffer
    responses.write(READY)
    responses.flush()

    for timeout_seconds, length in REQUEST_FORMAT.read_headers(requests):
        data = read_payload(requests, length)

        signal.setitimer(signal.ITIMER_PROF, timeout_seconds)  # its signal ends the process, even inside C
        try:
            content = _extract_file_content(data)
        except Exception:  # corrupt, encrypted or too large; each format raises different exceptions
            content = Content()
        signal.setitimer(signal.ITIMER_PROF, 0)

        response = msgspec.msgpack.encode(content)
        responses.write(RESPONSE_FORMAT.encode_frame(response))
        responses.flush()


if __name__ == "__main__":
    main()
