"""Detects mail file formats that bulksift does not read, and describes how to convert each."""

import re

_CONVERSION_HINTS = {
    re.compile(rb"!BDN"): "an Outlook .pst or .ost file; convert it with readpst",
    re.compile(rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"): "an Outlook .msg or Office file; convert a .msg with msgconvert",
    re.compile(rb"7z\xbc\xaf\x27\x1c"): "a 7z archive; unpack it with 7z x",
    re.compile(rb"Rar!\x1a\x07"): "a RAR archive; unpack it with unrar x",
    re.compile(rb"\x04\x22\x4d\x18"): "an LZ4 file; unpack it with lz4 -d",
    re.compile(rb"[12] M[0-9a-f]+ C[0-9a-f]+"): "a Dovecot dbox file; convert it to a Maildir with doveadm backup",
    re.compile(rb"CRYPTED\x03\x07"): "a file that Dovecot encrypted; convert it to a plain Maildir with doveadm backup",
    re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[ -~]\0){4}"): "UTF-16 text; convert it with iconv -f UTF-16 -t UTF-8",
}


def describe_unsupported_format(file_prefix: bytes) -> str:
    """Return the format name and conversion advice for a file that starts with `file_prefix`.

    Return an empty string if the format is not in `_CONVERSION_HINTS`.
    """
    return next((hint for signature, hint in _CONVERSION_HINTS.items() if signature.match(file_prefix)), "")
