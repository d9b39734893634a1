"""Parses the mailboxes in an address header (RFC 5322, section 3.4).

A display name, a comment or an encoded word may contain anything, another address included, so a header is parsed by
its grammar and never by searching it for an `@`.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from string import ascii_lowercase

# `\w` excludes combining marks, without which most Indic and Southeast Asian names end at their first vowel. These
# ranges, for use inside a character class, cover the categories Mn and Mc and may include letters between them.
# Deriving them from `unicodedata` would slow every start.
COMBINING_MARKS = (
    r"\u0300-\u036f\u0483-\u0487\u0591-\u05bd\u05bf\u05c1-\u05c2\u05c4-\u05c5\u05c7\u0610-\u061a\u064b-\u065f\u0670"
    r"\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u0711-\u07f3\u07fd\u0816-\u082d\u0859-\u085b\u0897-\u08e1\u08e3-\u0963"
    r"\u0981-\u09e3\u09fe-\u0a75\u0a81-\u0ae3\u0afa-\u0b63\u0b82-\u0bd7\u0c00-\u0c63\u0c81-\u0c83\u0cbc-\u0d4d"
    r"\u0d57-\u0d63\u0d81-\u0df3\u0e31-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ece\u0f18-\u0f19\u0f35\u0f37\u0f39\u0f3e-\u0f84"
    r"\u0f86-\u0fbc\u0fc6\u102b-\u103e\u1056-\u109d\u135d-\u135f\u1712-\u1734\u1752-\u17d3\u17dd\u180b-\u180d"
    r"\u180f-\u193b\u1a17-\u1a1b\u1a55-\u1a7f\u1ab0-\u1abd\u1abf-\u1b44\u1b6b-\u1b73\u1b80-\u1bf3\u1c24-\u1c37"
    r"\u1cd0-\u1cd2\u1cd4-\u1dff\u20d0-\u20dc\u20e1\u20e5-\u20f0\u2cef-\u2cf1\u2d7f-\u2dff\u302a-\u302f\u3099-\u309a"
    r"\ua66f\ua674-\ua67d\ua69e-\ua6f1\ua802-\ua827\ua82c\ua880-\ua8c5\ua8e0-\ua8f1\ua8ff-\ua92d\ua947-\ua953"
    r"\ua980-\ua9c0\ua9e5-\uaa4d\uaa7b-\uaac1\uaaeb-\uaaef\uaaf5-\uaaf6\uabe3-\uabea\uabec-\uabed\ufb1e\ufe00-\ufe0f"
    r"\ufe20-\ufe2f\U00010000-\U0001efff\U000e0100-\U000e01ef"
)
# A regex character class. IDNA also permits the middle dot and the two zero-width joiners.
DOMAIN_CHARACTER = rf"[\w.\-\u00b7\u200c\u200d{COMBINING_MARKS}]"

_ATOM = r'[^\s<>()\[\],;:\\"@]'
_PLAIN_ADDRESS = rf"{_ATOM}++@{DOMAIN_CHARACTER}++"
# Most headers start with a bare address, or with a name without special characters and an address in angle brackets.
_COMMON_HEADER_FORM = re.compile(
    rf'\s*+(?:(?:"[^"\\]*+"\s*+|[^<>(),;:"@?\[]*+)<({_PLAIN_ADDRESS})>|({_PLAIN_ADDRESS}))\s*+(?:,|\Z)'
)
_TOKEN = re.compile(
    rf'"(?:[^"\\]|\\.){{0,1000}}"|=\?[^?\s]{{1,60}}\?[bBqQ]\?[^?]{{0,1000}}\?=(?!{_ATOM}*+@)'
    rf"|(?<=@)\[[\w:.]{{1,60}}\]|{_ATOM}++|\S",
    re.S,
)
_COMMENT_DELIMITER = re.compile(r"\\.|[()]", re.S)
_DOMAIN = re.compile(rf"{DOMAIN_CHARACTER}++|\[.+\]")
_DOT_ATOM = re.compile(rf"{_ATOM}++")
_QUOTED_ADDRESS = re.compile(rf"\s*+\"'?({_PLAIN_ADDRESS})'?\"\s*+")
_MAX_HEADER_CHARS = 2000  # twice the longest line that mail allows


def find_comment_end(text: str, start_offset: int) -> int:
    """Return the end offset of the comment that opens at `start_offset` in `text`.

    Comments nest. Return `start_offset + 1` if the comment is unterminated.
    """
    depth = 0
    for delimiter in _COMMENT_DELIMITER.finditer(text, start_offset):
        depth += (delimiter[0] == "(") - (delimiter[0] == ")")
        if not depth:
            return delimiter.end()
    return start_offset + 1


def _tokenize_header(field_value: str) -> Iterator[str]:
    """Yield the quoted strings, words and punctuation of `field_value`, without comments and whitespace."""
    offset = 0
    while token := _TOKEN.search(field_value, offset):
        if token[0] == "(":
            offset = find_comment_end(field_value, token.start())
            if offset == token.end():  # unterminated; searching for the end of each such comment would be quadratic
                field_value = field_value.replace("(", " ")
        else:
            offset = token.end()
            yield token[0]


def _normalize_local_part(token: str) -> str:
    """Return `token` as a local part, quoted only if necessary, or an empty string if it is invalid."""
    if token[0] == '"':
        unquoted = token[1:-1]
        return token if unquoted and not _DOT_ATOM.fullmatch(unquoted) else unquoted
    return token if _DOT_ATOM.fullmatch(token) else ""


def _extract_address(tokens: list[str]) -> str:
    """Return the lower-case address at the last `@` in `tokens` that has a valid local part and domain.

    Earlier tokens are a display name or an obsolete route. Return an empty string if there is no valid address.
    """
    for index in range(len(tokens) - 2, 0, -1):
        if tokens[index] != "@":
            continue

        local_part = _normalize_local_part(tokens[index - 1])
        if local_part and (domain := _DOMAIN.match(tokens[index + 1])):
            if tokens[index + 1].endswith("'"):  # Outlook puts an address that it has not resolved in apostrophes
                local_part = local_part.lstrip("'")
            return f"{local_part}@{domain[0].rstrip('.')}".lower()
    return ""


def parse_addresses(field_value: str) -> Iterator[str]:
    """Yield each address of the header field `field_value` in lower case.

    If a list entry has an address in angle brackets, its tokens outside the brackets are ignored.
    """
    bare_tokens: list[str] = []
    bracketed_tokens: list[str] | None = None
    is_in_brackets = False

    for token in (*_tokenize_header(field_value), ">", ","):
        if token in ("<", ">"):
            is_in_brackets = token == "<"
            bracketed_tokens = [] if is_in_brackets else bracketed_tokens
        elif is_in_brackets and bracketed_tokens is not None:
            bracketed_tokens.append(token)
        elif token in (",", ";"):
            if address := _extract_address(bare_tokens if bracketed_tokens is None else bracketed_tokens):
                yield address
            bare_tokens = []
            bracketed_tokens = None
        elif token == ":":  # the preceding tokens are a group name
            bare_tokens = []
        else:
            bare_tokens.append(token)


@lru_cache(maxsize=1024)
def _parse_first_address(field_value: str) -> str:
    """Return the first address of `field_value`, parsed by the full RFC 5322 grammar, or an empty string."""
    if quoted := _QUOTED_ADDRESS.fullmatch(field_value):  # not a valid mailbox, but the only candidate
        return quoted[1].lower()
    return next(parse_addresses(field_value), "")


def parse_address(field_value: str) -> str:
    """Return the first address of the header field `field_value` in lower case, or an empty string."""
    field_value = field_value[:_MAX_HEADER_CHARS]
    if match := _COMMON_HEADER_FORM.match(field_value):
        return (match[1] or match[2]).lower().rstrip(".")
    return _parse_first_address(field_value)


def strip_bounce_suffix(sender_address: str) -> str:
    """Return `sender_address` with its local part truncated to the leading lower-case ASCII letters.

    The removed suffix is often a per-message identifier for bounce tracking (VERP).
    """
    return f"{sender_address.removesuffix(sender_address.lstrip(ascii_lowercase))}@{get_domain(sender_address)}"


def get_domain(address: str) -> str:
    """Return the text after the last `@` of `address`, or an empty string if it has no `@`, as in an opaque id.

    The last `@` is used because a quoted local part may also contain one.
    """
    return address.rpartition("@")[2] if "@" in address else ""
