"""Separates the authored text from quoted history, signatures, footers and code.

The messages of a thread repeat each other, and all posts to a list share a footer, so personal mail would form clusters
if those were retained. Each pattern starts with a line break, which lets the regex engine skip through text.
"""

import re
from dataclasses import dataclass
from itertools import repeat

from stringzilla import contains

from bulksift.features import thresholds
from bulksift.features.core.hashing import encode_utf8

_QUOTE = re.compile(r"\n[ \t]{0,4}>.*+(?:\n[ \t]{0,4}>.*+)*")
# Tables and boxes are also drawn with these characters, but their lines end in one too.
_ANY_QUOTED_LINE = r"\n[ \t]{0,4}+(?:>.*+|[:|](?:[ \t>:|].*+(?<![:|])|(?=\n)))"
_ANY_QUOTE = re.compile(rf"{_ANY_QUOTED_LINE}(?>(?:{_ANY_QUOTED_LINE})*)")
# A line that ends in a colon, and either is little more than a name or has a date or an address. It may be wrapped.
_ATTRIBUTION = re.compile(
    r"\n(?:.{0,160}[\d@].{0,80}+\n(?=.{0,60}+\s*+\Z))?"
    r"(?:(?=.*[\d@]).{1,240}|\S++(?: ++\S++){0,5} ?】?)(?<=[:：】])\s{0,12}+\Z"
)
_HISTORY = re.compile(
    r"\n[ \t]{0,8}+(?:-{2,40}+ ?(?i:original|forwarded)|Begin forwarded message|On .{10,160}\n?.{0,80}wrote: *+\n)"
)
# Three or more lines of the form "Name: value", in any language. A list of addresses may be wrapped.
_FIELD = r"\n[ \t*]*+[^\n:：]{1,20}+[:：](?!//|\d\d).*+"
_CONTINUATION_LINES = rf"(?>(?:(?!{_FIELD})\n[^\n@,;]*+[@,;].*+){{0,30}})"
_FIELD_BLOCK = re.compile(rf"{_FIELD}(?>(?:{_CONTINUATION_LINES}(?:\n(?=\n))?{_FIELD}){{2,}})")
_TIME_OF_DAY = re.compile(r"\d[:.]\d\d\b")
# What mail clients insert above such a block: a horizontal rule, or the sender's name and the time.
_BLOCK_HEADING = re.compile(r"(?:\n[ \t]*+[-_]{3}.*+\s*)?(?:(?:\n.{1,60}+)?\n(?=.{0,80}\d:\d\d).{1,120}+)?\s*+\Z")
_PATCH_START = re.compile(r"\n(?:diff -|--- \S.*+\n\+\+\+ |Index: \S++\n===)")
_PATCH_CHANGE = re.compile(r"\n(?:@@ -\d|\*\*\* \d|\d++(?:,\d++)?[acd]\d|index \w++\.\.|rename from |new mode )")
_PGP_SIGNATURE = "\n-----BEGIN PGP SIGNATURE"
_SIGNATURE = re.compile(r"\n(?:-- ?\n|Sent (?:from|with|via) .{2,60}(?:\n|\Z))")
# A last line that names the device or mail app. The names are the same in every language.
_DEVICES = ("iPhone", "iPad", "Android", "iOS", "Galaxy", "BlackBerry", "Huawei", "Xiaomi", "Xperia")
_DEVICE_LINE = re.compile(rf"\n\n[^\n!?\d]{{0,32}}(?:{'|'.join(_DEVICES)})[^\n!?\d<]{{0,24}}+(?:<\S++)?\s*+\Z")
_HORIZONTAL_RULE = re.compile(r"\n[ \t]{0,4}+[-_=*~]{12,}+.{0,60}+(?=\n)")
_MIN_PREFILTER_CHARS = 1000
_LIST_NOTICE = re.compile(r"mailing list|listinfo|unsubscri|majordomo|list-?help")


@dataclass(slots=True, eq=False)
class AuthoredText:
    text: str
    removed_text: str
    quoted_chars: int
    has_signature: bool
    has_code: bool


def _can_contain_any_substring(text: str, *substrings: str) -> bool:
    """Return whether `text` contains one of `substrings` or is shorter than `_MIN_PREFILTER_CHARS`.

    This prefilter avoids a regex match attempt at each of the hundreds of line breaks in a long text. A short `text` is
    faster to search with the regex directly.
    """
    return len(text) < _MIN_PREFILTER_CHARS or any(
        map(contains, repeat(encode_utf8(text)), map(str.encode, substrings))
    )


def _find_footer_start(text: str) -> int:
    """Return the offset of a mailing list's footer in `text`, or `len(text)` if there is none.

    The footer starts at the first list notice near the end: a block below a horizontal rule, or an opt-out paragraph.
    """
    start = max(len(text) - thresholds.AuthoredText.FOOTER_CHARS, 0)
    tail = text[start:].lower()
    if len(tail) != len(text) - start:  # lowercasing expands a few characters
        tail = text[start:]

    opt_out_start = tail.find("\nto unsubscribe")
    end = opt_out_start if opt_out_start >= 0 else len(tail)

    rule = _HORIZONTAL_RULE.search(tail)
    while rule and (rule_start := rule.start()) < end:
        rule = _HORIZONTAL_RULE.search(tail, rule.end())
        notice_end = min(rule.start() if rule else len(tail), rule_start + thresholds.AuthoredText.NOTICE_CHARS)
        if _LIST_NOTICE.search(tail, rule_start, notice_end):
            return start + rule_start
    return start + end


def _split_quotes(text: str, quote_pattern: re.Pattern[str]) -> tuple[str, str]:
    """Return `text` without the matches of `quote_pattern`, and those matches with their attribution lines."""
    unquoted_segments = []
    quotes = []
    position = 0

    for quote in quote_pattern.finditer(text):
        start, end = quote.span()
        preceding_text = text[position:start]
        if preceding_text.rstrip().endswith((":", "：", "】")):
            attribution = _ATTRIBUTION.search(preceding_text, max(len(preceding_text) - 320, 0))
            if attribution:
                preceding_text = preceding_text[: attribution.start()]

        unquoted_segments.append(preceding_text)
        quotes.append(text[position + len(preceding_text) : end])
        position = end
    return "".join(unquoted_segments) + text[position:], "".join(quotes)


def _is_quoted_header(field_block: str, normalized_subject: str) -> bool:
    """Return whether `field_block` is an earlier message's header rather than a form or an invitation.

    Return True if a line after the first ends with `normalized_subject`, or if `field_block` has more than
    `thresholds.AuthoredText.FORM_LINES` lines and contains an `@` and a time of day.
    """
    if normalized_subject and any(
        line.rstrip(" *").endswith(normalized_subject) for line in field_block.split("\n")[2:]
    ):
        return True
    return (
        "@" in field_block
        and field_block.count("\n") > thresholds.AuthoredText.FORM_LINES
        and _TIME_OF_DAY.search(field_block) is not None
    )


def _find_history_start(text: str, normalized_subject: str, is_reply: bool) -> int:
    """Return the offset of the unquoted thread history in `text`, or `len(text)` if there is none.

    The history starts at a forward or reply marker, or at an earlier message's header. `normalized_subject` and
    `is_reply` distinguish such a header from a form.
    """
    history_marker = _can_contain_any_substring(text, "--", "Begin forw", "wrote:") and _HISTORY.search(text)
    end = history_marker.start() if history_marker else len(text)
    if text.count(":", 0, end) + text.count("：", 0, end) < 3:
        return end
    if text.find("@", 0, end) < 0 and text.find(normalized_subject or "@", 0, end) < 0:  # a header has one of them
        return end

    for block in _FIELD_BLOCK.finditer(text, 0, end):
        if _is_quoted_header(block[0], normalized_subject) or (is_reply and "@" in block[0]):
            search_start = max(block.start() - thresholds.AuthoredText.HEADING_CHARS, 0)
            heading = _BLOCK_HEADING.search(text, search_start, block.start())
            return (heading or block).start()
    return end


def _find_signature_start(text: str, has_history: bool) -> int:
    """Return the offset of the signature in `text`, or `len(text)` if there is none.

    If `has_history` is false and at most a greeting precedes a `-- ` delimiter, the text after the delimiter may be
    classified as the message body. The search for the signature then continues in that text.
    """
    marker = _SIGNATURE.search(text, max(len(text) - thresholds.AuthoredText.SIGNATURE_CHARS, 0))
    if marker is None:
        device = _DEVICE_LINE.search(text, max(len(text) - thresholds.AuthoredText.HEADING_CHARS, 0))
        return device.start() if device else len(text)

    # Webmail puts "-- " above a text that was saved as the signature, which is how much fraud is sent.
    preceding_words = text[: marker.start()].split(maxsplit=thresholds.AuthoredText.GREETING_WORDS)
    is_message_body = (
        len(preceding_words) <= thresholds.AuthoredText.GREETING_WORDS
        and len("".join(preceding_words)) < thresholds.AuthoredText.GREETING_CHARS
    )
    is_message_body &= len(text) - marker.end() > thresholds.AuthoredText.NAME_CHARS or not preceding_words
    if is_message_body and not has_history and marker[0].startswith("\n--"):
        return marker.end() + _find_signature_start(text[marker.end() :], has_history=True)
    return marker.start()


def split_authored_text(
    text: str, is_list_post: bool, normalized_subject: str = "", is_reply: bool = False
) -> AuthoredText:
    """Split `text` into the authored text and the removed text.

    `normalized_subject` is the subject without its reply prefix. A list footer is removed only if `is_list_post` is
    set. If `is_reply` is set, `:` and `|` also count as quote prefixes.
    """
    text = "\n" + text
    removed_suffix = quotes = ""

    patch = _PATCH_START.search(text) if _can_contain_any_substring(text, "\ndiff -", "\n+++ ", "\n===") else None
    has_code = patch is not None and _PATCH_CHANGE.search(text, patch.start()) is not None
    end = patch.start() if patch and has_code else text.find(_PGP_SIGNATURE)
    if end >= 0:
        text, removed_suffix = text[:end], text[end:]

    if is_list_post:
        start = _find_footer_start(text)
        text, removed_suffix = text[:start], text[start:] + removed_suffix

    if is_reply or ">" in text:
        text, quotes = _split_quotes(text, _ANY_QUOTE if is_reply else _QUOTE)

    start = _find_history_start(text, normalized_subject, is_reply)
    text, history = text[:start], text[start:]
    quoted_chars = len(quotes) + len(history)

    start = _find_signature_start(text, has_history=quoted_chars > 0)
    text, signature = text[:start], text[start:]

    removed_text = f"{signature}{history}{quotes}{removed_suffix}".strip()
    return AuthoredText(text.strip(), removed_text, quoted_chars, signature != "", has_code)
