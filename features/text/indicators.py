"""Indicators, which connect a campaign's reworded messages by their link or contact.

A message has an *indicator* for its main link, its Reply-To, each phone number and wallet, and the letters of one
passage. `shared_indicators.py` decides over the whole corpus which of them connect messages.
"""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.hashing import hash_keys, hash_term
from bulksift.features.core.key_kinds import KindField
from bulksift.features.core.table import Ragged, compute_offsets, interleave_rows
from bulksift.features.mail.addresses import get_domain, parse_address
from bulksift.features.mail.contacts import get_text_context, normalize_contact
from bulksift.features.mail.domains import get_registered_domain, is_same_site
from bulksift.features.mail.links import WebLink
from bulksift.features.mail.message import Message
from bulksift.features.mail.notices import mask_sender
from bulksift.features.mail.services import is_shared_service
from bulksift.features.signals.flags import AUTOMATED_FLAGS, BULK_FLAGS, MessageFlag
from bulksift.features.text.cluster_terms import TermSequences
from bulksift.features.text.spacing import Passages
from bulksift.features.thresholds import Indicators

_OPAQUE_TOKEN = re.compile(rf"[\w%.=-]{{{Indicators.OPAQUE_CHARS}}}")
_MIN_LEADING_WORDS = 2
_FREE_MAILBOX = int(MessageFlag.FREE_MAILBOX)


class IndicatorKind(IntEnum):
    """The source of an indicator's key."""

    LINK = 0
    CONTACT = 1  # a Reply-To address, a phone number or a wallet
    PASSAGE = 2  # letters without their spaces


INDICATOR_KIND = KindField(IndicatorKind, bit_count=2)


class _Indicator(NamedTuple):
    name: str
    before: str  # the context words on each side
    after: str


def _build_text_indicator(indicator_name: str, context: tuple[str, str], fallback_context: str) -> _Indicator:
    """Build the indicator `indicator_name` from `context`, the pair of its preceding and following text.

    `fallback_context` replaces a following text of fewer than `Indicators.CONTEXT_WORDS` words, such as a closing
    phrase. A few preceding words are retained, since they may be a banner.
    """
    before = context[0].lower().split()[-Indicators.CONTEXT_WORDS :]
    after = context[1].lower().split()[: Indicators.CONTEXT_WORDS]
    return _Indicator(
        indicator_name,
        " ".join(before) if len(before) >= _MIN_LEADING_WORDS else fallback_context,
        " ".join(after) if len(after) == Indicators.CONTEXT_WORDS else fallback_context,
    )


def _iterate_link_indicators(
    message: Message, link: WebLink, word_count: int, text_key: str, message_flags: int
) -> Iterator[_Indicator]:
    """Yield the indicators of `link`, the main link of `message`. The other arguments are as in `_iterate_indicators`.

    A tracker or a site may serve unrelated senders, so such an indicator is scoped to the sender.
    """
    if word_count < thresholds.Terms.MIN_WORDS:  # such a short text is identical in each copy, and the link varies
        site = link.target if is_shared_service(link.host) else get_registered_domain(link.host)
        yield _Indicator(f"link {site} {text_key}", link.target, link.target)
        return

    is_declared_bulk = bool(message_flags & BULK_FLAGS)
    sender_scope = message.sender if message_flags & _FREE_MAILBOX else message.sender_domain
    may_be_tracker = (message_flags & AUTOMATED_FLAGS and link.has_variable_part) or _OPAQUE_TOKEN.search(
        f"{link.path}?{link.query}"
    )
    before, after = message.link_context
    context = (mask_sender(before, message), mask_sender(after, message))
    yield _build_text_indicator(f"link {link.url_pattern} {sender_scope if may_be_tracker else ''}", context, text_key)

    if is_declared_bulk and not is_shared_service(link.host):
        # Self-declared bulk mail may link to any page of its site. Only a footer has both sides constant.
        both_sides = " ".join(_build_text_indicator("", context, ""))
        yield _Indicator(f"link to {get_registered_domain(link.host)} {sender_scope}", both_sides, both_sides)


def _is_forwarder_address(address: str, message: Message) -> bool:
    """Return whether `address` is at the domain of the bounce address or `Sender` of `message`, as a list's is."""
    domain = get_domain(address)
    forwarders = (message.envelope_sender, parse_address(message.headers.get("sender", "")))
    return domain in map(get_domain, forwarders) and not is_shared_service(domain)


def _iterate_indicators(message: Message, word_count: int, text_hash: int, message_flags: int) -> Iterator[_Indicator]:
    """Yield the link, contact and Reply-To indicators of `message`, whose `MessageFlag` bits are `message_flags`.

    `word_count` is the number of words in the prose. `text_hash` replaces a context that is missing or too short.
    """
    text_key = str(text_hash)

    # A mailing list adds its links to every post, and different QR codes mean different messages.
    link = (
        None
        if message.list_name or any(content.qr_texts for content in message.attachment_contents)
        else message.main_link
    )
    # Personal mail also links to the sender's site, in a signature, and to the recipient's organization.
    excluded_sites = (get_domain(message.mailbox), "" if message_flags & BULK_FLAGS else message.sender_domain)
    if link and not any(is_same_site(link.host, site) for site in excluded_sites):
        yield from _iterate_link_indicators(message, link, word_count, text_key, message_flags)

    for contact in message.contacts[:2]:
        yield _build_text_indicator(
            normalize_contact(contact.name), get_text_context(message.prose, contact.start, contact.end), text_key
        )

    if "reply-to" in message.headers:
        reply_to = message.external_reply_to
        if get_domain(reply_to) not in ("", message.sender_domain) and not _is_forwarder_address(reply_to, message):
            yield _Indicator(reply_to, text_key, text_key)


def extract_indicators(
    messages: Sequence[Message], term_sequences: TermSequences, passages: Passages, message_flags: list[int]
) -> dict[str, Ragged]:
    """Return the columns `indicators` and `indicator_contexts` for `messages`.

    `term_sequences`, `passages` and `message_flags` have one entry per message.
    """
    indicators_by_message = [
        list(
            {
                indicator.name: indicator for indicator in _iterate_indicators(message, word_count, text_hash, flags)
            }.values()
        )
        if message.contacts or message.links or "reply-to" in message.headers
        else ()
        for message, word_count, text_hash, flags in zip(
            messages, term_sequences.lengths.tolist(), term_sequences.text_hash.tolist(), message_flags, strict=True
        )
    ]
    indicators = list(chain.from_iterable(indicators_by_message))
    offsets = compute_offsets(np.array(list(map(len, indicators_by_message))))
    kinds = [
        IndicatorKind.LINK if indicator.name.startswith("link ") else IndicatorKind.CONTACT for indicator in indicators
    ]
    keys = INDICATOR_KIND.set_kind(hash_keys([indicator.name for indicator in indicators]), np.array(kinds, np.uint64))
    contexts = np.array(
        [hash_term(indicator.before) << 32 | hash_term(indicator.after) for indicator in indicators], np.uint64
    )

    has_passage = passages.letters_hash != 0
    passage_keys = Ragged(
        INDICATOR_KIND.set_kind(passages.letters_hash[has_passage], IndicatorKind.PASSAGE), compute_offsets(has_passage)
    )
    return {
        "indicators": interleave_rows(Ragged(keys, offsets), passage_keys),
        "indicator_contexts": interleave_rows(
            Ragged(contexts, offsets), passage_keys.with_values(passages.spacing_hash[has_passage])
        ),
    }
