"""Text that a gateway or a virus scanner adds to a message, and that would make unrelated notes look like copies."""

import re

from bulksift.features.mail.encodings import decode_header
from bulksift.features.mail.message import Message
from bulksift.features.thresholds import AuthoredText

# The word is nearly the same in most languages.
_VIRUS = re.compile(r"v[ií]r(?:us|en)|wirus|вирус|病毒|ウイルス")
_NAME_PLACEHOLDER = " 0 "  # names vary like numbers, and all numbers are one word
_MIN_NAME_CHARS = 5
_MAX_FROM_CHARS = 200


def find_scanner_notice(text: str) -> int:
    """Return the offset of a virus scanner's notice at the end of `text`, or `len(text)` if there is none.

    The notice starts with a line that mentions viruses, below other text, in the last `SCANNER_NOTICE_CHARS`.
    """
    tail_start = text.find("\n", max(len(text) - AuthoredText.SCANNER_NOTICE_CHARS, 0))
    if tail_start < 0 or not _VIRUS.search(text[tail_start:].lower()):
        return len(text)

    offset = tail_start
    for line in text[tail_start + 1 :].split("\n"):
        if _VIRUS.search(line.lower()):
            break
        offset += len(line) + 1
    return offset


def mask_sender(text: str, message: Message) -> str:
    """Return `text` without the sender's address and display name, if it contains that address.

    A gateway's banner names each sender, and is constant only without those. A banner with the name alone is recognised
    if that is in the first `BANNER_CHARS` of `text`.
    """
    name = message.headers.get("from", "")[:_MAX_FROM_CHARS].rpartition("<")[0].strip(' "')
    if "=?" in name:
        name = decode_header(name)
    has_name = len(name) >= _MIN_NAME_CHARS

    if message.sender_domain and message.sender in text:
        text = text.replace(message.sender, _NAME_PLACEHOLDER)
    elif not (has_name and text.find(name, 1, AuthoredText.BANNER_CHARS) > 0):
        return text
    return text.replace(name, _NAME_PLACEHOLDER) if has_name else text
