"""Recognises an encrypted message: ciphertext, and no readable text but a notice about it.

Anyone can attach bytes that look like ciphertext, so the classification depends on the readable text.
"""

import re

from bulksift.features.mail.containers.cms import is_enveloped_data
from bulksift.features.mail.containers.inline import PGP_CONTENT_TYPE
from bulksift.features.mail.encodings import decode_header
from bulksift.features.mail.links import URL
from bulksift.features.mail.message import Message

_CIPHERTEXT_START = re.compile(
    rb"\x76\xe8\x04\x60\xc4\x11\xe3\x86"  # Microsoft's .rpmsg
    rb"|\s{0,8}+-----BEGIN (?:PGP MESSAGE|AGE ENCRYPTED FILE)-----|age-encryption\.org/"
    rb"|(?:\x84.|\x85..|\xc1..?)\x03.{8}[\x01\x02\x10\x12]",  # OpenPGP's encrypted session key packet
    re.S,
)

# Word stems. A notice has at least one of the first kind.
_ENCRYPTION_STEMS = (
    "encrypt|decrypt|protect|secure|pgp|gpg|gnupg|rpmsg|verschlüssel|entschlüssel|geschützt|chiffr|protég|sécuris"
    "|cifra|proteg|protett|criptogra|crittogra|versleutel|beveilig|krypter|skydda|beskytte|salat|suojat|szyfr|chronion"
    "|šifr|chráněn|şifre|korumalı|шифр|защищ|захищ|加密|保护|保護|暗号|암호|보호"
)
_NOTICE_STEMS = (
    "messag|mail|attach|open|read|view|sent|sender|recipient|privacy|learn|permission|passcode|version|charset"
    "|comment|microsoft|outlook|office|android|windows|nachricht|gesendet|lesen|datenschutz|envoy|lire|confidentialit"
    "|mensa[jg]e|envi[aoó]|privaci|inviat|bericht|meddela|besked|melding|viesti|wiadomoś|zpráv|ileti|сообщени"
    "|повідомлен|邮件|郵件|隐私|メッセージ|メール|메시지"
)
_CJK_CHARACTER = "[\u3040-\u30ff\u4e00-\u9fff]"
_STEM = f"(?P<encryption>{_ENCRYPTION_STEMS})|(?P<notice>{_NOTICE_STEMS})"
# A word. In scripts without spaces, it is a stem or up to three other characters. `re` compiles it on first use.
_WORD = (
    rf"(?={_CJK_CHARACTER})(?:{_ENCRYPTION_STEMS}|{_NOTICE_STEMS}"
    rf"|(?:(?!{_ENCRYPTION_STEMS}|{_NOTICE_STEMS}){_CJK_CHARACTER}){{1,3}})|(?:(?!{_CJK_CHARACTER})[^\W\d_])++"
)
_ADDRESS = re.compile(r"(?<!\S)[^\s@]*+@\S++")

_MAX_NOTICE_CHARS = 1000  # a notice is a few sentences and a legal footer
_MAX_NAME_CHARS = 80  # of the From and To fields, whose names a notice repeats
_MIN_STEM_FRACTION = 0.2  # of a notice's words; an advert that mentions encryption has fewer
_CONTEXT_WORDS = 3  # on each side of a stem, which belong to its phrase
_MAX_UNRELATED_WORDS = 10  # outside all such phrases: enough for a postal address


def is_ciphertext(content_type: str, attachment_bytes: bytes) -> bool:
    """Return whether `content_type` or the prefix of `attachment_bytes` identifies an encrypted message format."""
    return (
        content_type == PGP_CONTENT_TYPE
        or is_enveloped_data(attachment_bytes)
        or _CIPHERTEXT_START.match(attachment_bytes) is not None
    )


def _is_encryption_notice(words: list[str]) -> bool:
    """Return whether the lower-case `words` are a notice that a message is encrypted, without other content.

    One word must match `_ENCRYPTION_STEMS`, at least `_MIN_STEM_FRACTION` of `words` must match `_STEM`, and at most
    `_MAX_UNRELATED_WORDS` may be more than `_CONTEXT_WORDS` words from a match.
    """
    stems = {index: stem for index, word in enumerate(words) if (stem := re.search(_STEM, word))}
    if not any(stem["encryption"] for stem in stems.values()):
        return False

    related_indices = {index + step for index in stems for step in range(-_CONTEXT_WORDS, _CONTEXT_WORDS + 1)}
    unrelated_count = sum(index not in related_indices for index in range(len(words)))
    return unrelated_count <= _MAX_UNRELATED_WORDS and len(stems) >= _MIN_STEM_FRACTION * len(words)


def _split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`, without its links and addresses."""
    return re.findall(_WORD, _ADDRESS.sub(" ", URL.sub(" ", text).lower()))


def has_only_placeholder_text(message: Message) -> bool:
    """Return whether the readable text of the encrypted `message` is empty or only an encryption notice."""
    if message.attachment_contents or message.contacts:
        return False

    # Phishing imitates notices with links, so these must not fail authentication, and `removed_text` is checked.
    has_remote_content = bool(message.links or (message.page and message.page.images))
    if has_remote_content and message.authenticated is False:
        return False

    text = " ".join(f"{message.prose} {message.authored.removed_text if has_remote_content else ''}".split())
    if len(text) > _MAX_NOTICE_CHARS:
        return False

    names = " ".join(decode_header(message.headers.get(name, "")[:_MAX_NAME_CHARS]) for name in ("from", "to"))
    name_words = set(_split_words(names))
    words = [word for word in _split_words(text) if word not in name_words or re.search(_STEM, word)]
    return _is_encryption_notice(words) if words else not has_remote_content
