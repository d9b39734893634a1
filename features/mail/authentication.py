"""Parses and evaluates `Authentication-Results` fields (RFC 8601). `boundary.py` decides which are trusted."""

import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from bulksift.features.mail.addresses import DOMAIN_CHARACTER, find_comment_end
from bulksift.features.mail.domains import is_same_site

# Microsoft 365 renames the field that a gateway in front of it wrote.
RESULT_FIELDS = frozenset(["authentication-results", "authentication-results-original"])
_MAX_FIELD_CHARS = 8000  # room for a dozen signatures' results
_MAX_CACHED_CHARS = 300  # which bounds the cache at a few megabytes
_QUOTED_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|\(', re.S)
_METHOD = re.compile(r"\s*+(dkim|dmarc|spf)\s*+(?:/\s*+\d++\s*+)?=\s*+([a-z]++)")
_IDENTITY = re.compile(rf"\sheader\s*+\.\s*+(from|d|i)\s*+=\s*+(?:[^\s@]*+@)?({DOMAIN_CHARACTER}++)")
_NON_NAME_CHARACTER = re.compile(r"[^\w.@+-]")


class MethodResult(msgspec.Struct, frozen=True):
    method: str
    outcome: str
    domain: str  # the domain that was checked; empty if the field does not name one


class ResultField(msgspec.Struct, frozen=True):
    """One `Authentication-Results` field."""

    authserv_id: str  # empty for Microsoft's servers, which write none
    results: tuple[MethodResult, ...]

    @property
    def has_dmarc(self) -> bool:
        """Whether the field contains a DMARC result."""
        return any(result.method == "dmarc" for result in self.results)


def _strip_free_text(field_value: str) -> str:
    """Return `field_value` without comments, and with `_NON_NAME_CHARACTER` matches in quoted strings set to `_`.

    Comments and quoted strings may repeat sender-controlled text, which must not parse as an authentication result.
    """
    segments = []
    offset = 0
    while match := _QUOTED_OR_COMMENT.search(field_value, offset):
        segments.append(field_value[offset : match.start()])
        if match[0] == "(":
            offset = find_comment_end(field_value, match.start())
            if offset == match.end():  # unterminated comment
                return "".join(segments)
            segments.append(" ")
        else:
            segments.append(_NON_NAME_CHARACTER.sub("_", match[0][1:-1]))
            offset = match.end()
    return "".join(segments) + field_value[offset:]


def _parse_field(field_value: str) -> ResultField:
    """Parse the `Authentication-Results` `field_value` into its authserv-id and its DKIM, DMARC and SPF results."""
    statements = (
        (_strip_free_text(field_value) if "(" in field_value or '"' in field_value else field_value).lower().split(";")
    )

    results = []
    for statement in statements:
        if method := _METHOD.match(statement):
            identities = dict(_IDENTITY.findall(statement))
            domain = identities.get("from") if method[1] == "dmarc" else identities.get("d") or identities.get("i")
            results.append(MethodResult(method[1], method[2], (domain or "").rstrip(".")))

    authserv_id = "" if "=" in statements[0] else "".join(statements[0].split()[:1])
    return ResultField(authserv_id, tuple(results))


_parse_field_cached = lru_cache(maxsize=1024)(_parse_field)


def parse_result_field(field_value: str) -> ResultField:
    """Parse the `Authentication-Results` `field_value`, using a cache if it has at most `_MAX_CACHED_CHARS`."""
    return (
        _parse_field_cached(field_value)
        if len(field_value) <= _MAX_CACHED_CHARS
        else _parse_field(field_value[:_MAX_FIELD_CHARS])
    )


def evaluate_results(result_fields: Iterable[ResultField], sender_domain: str) -> bool | None:
    """Return whether `sender_domain` passed authentication according to `result_fields`, or None if inconclusive.

    Only the first DMARC result is used: `fail` returns False, and `pass` for an aligned domain returns True. Otherwise
    return True if an aligned DKIM signature passed, and False if a DKIM or SPF check failed and no check passed.
    """
    is_signed = has_failure = has_pass = has_dmarc = False
    for field in result_fields:
        for method, outcome, domain in map(msgspec.structs.astuple, field.results):
            if method == "dmarc" and has_dmarc:
                continue
            if method == "dmarc" and outcome == "fail":
                return False
            if method == "dmarc" and outcome == "pass" and is_same_site(domain or sender_domain, sender_domain):
                return True
            is_signed = is_signed or (method == "dkim" and outcome == "pass" and is_same_site(domain, sender_domain))
            has_failure = has_failure or outcome in ("fail", "softfail")
            has_pass = has_pass or outcome == "pass"
            has_dmarc = has_dmarc or method == "dmarc"

    if is_signed:
        return True
    return False if has_failure and not has_pass else None
