"""Resolves link targets. URLs are parsed as a browser parses them, and nothing is fetched."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from ada_url import join_url

from bulksift.features.core.caching import TextCache
from bulksift.features.mail.domains import get_registered_domain
from bulksift.features.mail.services import is_shared_service

# Its first letter is a literal, or one of few, which lets the regex engine skip through text.
URL = re.compile(r"([hHwW](?:[tT][tT][pP][sS]?://|(?<![\w./@-].)[wW][wW]\.(?=\w))[^\s<>\"]++)")
_URL_MARKERS = (("://", (5, 4)), ("ww.", (1,)), ("WW.", (1,)))  # each with its possible offsets in a URL
_TRAILING_PUNCTUATION = ".,;:!?)]}'*"  # belongs to the surrounding sentence
_HOST_AND_PATH = re.compile(r"https?://(?:[^/@]*+@)?(\[[^]]*+\]|[^/:]++)(?::\d*+)?([^?#]*+)")
_IGNORED_WHITESPACE = re.compile(r"[\t\n\r]")  # browsers ignore these anywhere in a URL
_PLACEHOLDER_BASE_URL = "https://relative.invalid/"
_MAX_URL_CHARS = 4000  # a gateway wrapper adds about a thousand characters
_MAX_WRAPPER_DEPTH = 4  # the sender's tracker, a redirector, and a gateway at each end

_PROOFPOINT_2 = re.compile(r"/v2/url\?(?:[^&]*+&)*?u=([^&]++)")
_PROOFPOINT_3 = re.compile(r"/v3/__(.+?)__;([\w-]*+)", re.A)
_PROOFPOINT_STAR = re.compile(r"\*(?:\*([\w-]))?", re.A)
_BASE64_DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
_EMBEDDED_URL = re.compile(r"[=/?*](?:(?i:(https?%3A(?:%2F|/)[^&/]*+[^&]*+)|(https?:/.*+))|(aHR0c[\w-]{8,}+))")
_TRACKING_PARAMETER = re.compile(r"(?:utm_\w*+|\w*clid|mc_[ce]id|si|ref|feature)=")
_PAGE_PARAMETER = re.compile(r"(?:[vpq]|page|video|article|item|product|doc|file|list)(?:_?id)?=", re.I)
_PAGE_PATH = re.compile(
    r"article|item|product|video|watch|view|show|story|news|post|topic|thread|doc|file|search", re.I
)
_VARIABLE_SEGMENT = re.compile(r"/[^/\d]*+\d[^/]*+|/[^/]{20,}+")


class WebLink(NamedTuple):
    host: str  # in lower case; an international name in its `xn--` form
    path: str
    query: str = ""
    via: tuple[str, ...] = ()  # the wrapper hosts; they still count, since the wrapped URL may be a decoy

    @property
    def target(self) -> str:
        """The registered domain, the path and the query parameters that identify the linked page.

        Those are the parameters that match `_PAGE_PARAMETER`. A single parameter of another name counts only on a
        shared service or after a `_PAGE_PATH`, since elsewhere it mostly identifies the recipient.
        """
        parameters = [parameter for parameter in self.query.split("&") if not _TRACKING_PARAMETER.match(parameter)]
        is_page_id = len(parameters) == 1 and (_PAGE_PATH.search(self.path) or is_shared_service(self.host))
        page_parameters = parameters if is_page_id else filter(_PAGE_PARAMETER.match, parameters)
        return f"{get_registered_domain(self.host)}{self.path.rstrip('/')}?{'&'.join(page_parameters)}"

    @property
    def has_variable_part(self) -> bool:
        """Whether the link has a query or a `_VARIABLE_SEGMENT`, either of which a tracker may map to any page."""
        return bool(self.query or _VARIABLE_SEGMENT.search(self.path))

    @property
    def url_pattern(self) -> str:
        """The registered domain and the path, without the path segments that match `_VARIABLE_SEGMENT`.

        Those segments, the subdomain and the query may be generated per recipient. On a shared service the path and the
        query distinguish the users, so the value is `target`.
        """
        if is_shared_service(self.host):
            return self.target
        return get_registered_domain(self.host) + _VARIABLE_SEGMENT.sub("/", self.path).rstrip("/")


def _decode_urlsafe_base64(encoded_text: str) -> str:
    """Decode the unpadded URL-safe base64 `encoded_text` as UTF-8, replacing invalid bytes."""
    return base64.urlsafe_b64decode(encoded_text[: len(encoded_text) - (len(encoded_text) % 4 == 1)] + "==").decode(
        "utf-8", "replace"
    )


def _extract_embedded_url(path_and_query: str) -> str:
    """Return the URL embedded in `path_and_query`, or an empty string."""
    if path_and_query.startswith("/v2") and (match := _PROOFPOINT_2.match(path_and_query)):
        return unquote(match[1].replace("-", "%").replace("_", "/"))

    if path_and_query.startswith("/v3") and (match := _PROOFPOINT_3.match(path_and_query)):
        # Each `*` stands for the next character of the base64 suffix, and `**` for a run of characters.
        replacements = iter(_decode_urlsafe_base64(match[2]))
        return _PROOFPOINT_STAR.sub(
            lambda star: "".join(islice(replacements, _BASE64_DIGITS.index(star[1]) + 2 if star[1] else 1)), match[1]
        )

    if ("ttp" in path_and_query or "TTP" in path_and_query or "aHR0c" in path_and_query) and (
        match := _EMBEDDED_URL.search(path_and_query)
    ):
        if match[2]:  # unescaped, so it ends with its parameter unless it has a query of its own
            return match[2] if "?" in match[2] else match[2].partition("&")[0]
        return unquote(match[1]) if match[1] else _decode_urlsafe_base64(match[3])
    return ""


def _parse_host_and_path(url: str) -> tuple[str, str] | None:
    """Return the normalized host and path of `url`, or None unless it is an absolute HTTP or HTTPS URL."""
    try:
        match = _HOST_AND_PATH.match(
            join_url(_PLACEHOLDER_BASE_URL, f"http://{url}" if url[:4].lower() == "www." else url)
        )
    except ValueError:
        return None

    if match is None or match[1] == "relative.invalid":
        return None
    return match[1].rstrip(".")[-255:], "" if match[2] == "/" else match[2]


_host_and_path_cache = TextCache(_parse_host_and_path)


def _parse_url(url: str) -> WebLink | None:
    """Parse `url` into a `WebLink`, or return None unless it is an absolute HTTP or HTTPS URL.

    Copies of a message differ in their query strings, so the host and path are parsed separately and cached.
    """
    page_url, _, query = url.partition("#")[0].partition("?")
    host_and_path = _host_and_path_cache[page_url]
    return host_and_path and WebLink(
        *host_and_path, query.strip() if query.isprintable() else _IGNORED_WHITESPACE.sub("", query).strip()
    )


def _unwrap_url(url: str) -> WebLink | None:
    """Parse `url` and resolve up to `_MAX_WRAPPER_DEPTH` nested redirect URLs. Return None if it is not a web link."""
    link = _parse_url(url)
    while link and len(link.via) < _MAX_WRAPPER_DEPTH:
        embedded_url = _extract_embedded_url(f"{link.path}?{link.query}" if link.query else link.path)
        if not embedded_url:
            break

        inner_link = _parse_url(re.sub(r"(?i)^(https?:/)(?!/)", r"\1/", embedded_url))
        if not inner_link:
            break
        link = inner_link._replace(via=(*link.via, link.host))
    return link


def parse_link(url: str, base_url: str = "") -> WebLink | None:
    """Parse the `href` value `url` relative to `base_url`. Return None unless it is an HTTP or HTTPS link."""
    url = url[:_MAX_URL_CHARS].encode("utf-8", "replace").decode() if not url.isascii() else url
    if base_url:
        with suppress(ValueError):
            url = join_url(join_url(_PLACEHOLDER_BASE_URL, base_url[:_MAX_URL_CHARS]), url)
    return _unwrap_url(url[:_MAX_URL_CHARS])


def split_at_urls(text: str) -> list[str]:
    """Split `text` as `URL.split` does, but try it only at `_URL_MARKERS`, which are much faster to find."""
    starts = []
    for marker, marker_offsets in _URL_MARKERS:
        position = text.find(marker)
        while position >= 0:
            starts += [position - offset for offset in marker_offsets]
            position = text.find(marker, position + 1)

    segments: list[str] = []
    end = 0
    for start in sorted(starts):
        if start >= end and (match := URL.match(text, start)):
            segments += text[end:start], match[0]
            end = match.end()
    return [*segments, text[end:]]


def parse_text_link(url: str) -> WebLink | None:
    """Parse a `url` that `URL` matched in plain text, without trailing punctuation. Return None if it is invalid."""
    return parse_link(url.rstrip(_TRAILING_PUNCTUATION))


def list_hosts(links: Sequence[WebLink]) -> list[str]:
    """Return the distinct hosts of `links`: first the destination hosts, then the redirect hosts in `via`."""
    return list(dict.fromkeys([*(link.host for link in links), *(host for link in links for host in link.via)]))
