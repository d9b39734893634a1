"""Clustering features of a message: the terms of its text, and its template."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import mark_group_starts, search_sorted
from bulksift.features.core.hashing import TERM_BITS, encode_utf8, hash_term, mix32
from bulksift.features.core.table import Array, Ragged, compute_offsets, concatenate_ranges, interleave_rows
from bulksift.features.mail.addresses import strip_bounce_suffix
from bulksift.features.mail.domains import is_same_site
from bulksift.features.mail.encodings import decode_header
from bulksift.features.mail.links import URL, parse_link
from bulksift.features.mail.message import Message
from bulksift.features.signals.catalogue import FIELDS
from bulksift.features.signals.flags import AUTOMATED_FLAGS, QUOTING_REPLY_FLAGS, MessageFlag
from bulksift.features.tables import Signals
from bulksift.features.text.terms import (
    NUMBER_TERM,
    ROW_AND_TERM,
    Prose,
    TermBag,
    build_term_sets,
    hash_pairs,
    split_words,
)

_LAYOUT_TAGS = frozenset(["table", "img", "h1", "h2"])
_PROSE_TAGS = frozenset(["p", "br", "span", "font"])
_MAX_TO_HEADER_CHARS = 120
_QUOTE_END_CHARS = 100
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_UNSUBSCRIBE = int(MessageFlag.UNSUBSCRIBE)
_UNPERSONALIZED_FLAGS = QUOTING_REPLY_FLAGS | MessageFlag.LIST_POST  # such messages contain no mail-merged name


class TermSequences(NamedTuple):
    terms: Ragged  # of each message, in text order
    has_word_pairs: Array  # whether they are word pairs
    lengths: Array  # of its prose, in words
    text_hash: Array  # one term that hashes all those words


def _build_fallback_key(message: Message, word_count: int, message_flags: int) -> str:
    """Return a clustering key for a `message` with too few words, built from its attachments, links and images.

    A reply's key is its subject and the end of its quote. For a patch, or without any of these, the key is
    the Message-ID and sender. `word_count` is the number of words in the prose. Return "" if `message_flags` has
    `TEXTLESS_RECORD` or no key is available.
    """
    if message_flags & MessageFlag.TEXTLESS_RECORD:
        return ""
    if message.is_encrypted and message.hosts:
        # A forged attachment can differ in each copy of a mailing that advertises these hosts.
        return f"{message.sender} {message.normalized_subject}"
    if message.has_scanner_notice and message.hosts and not message.attachments:
        # The links are the scanner's, or else the notice is forged and its copies have one subject and text.
        return f"{message.normalized_subject} {message.prose} {' '.join(message.hosts)}"

    if message_flags & (QUOTING_REPLY_FLAGS | MessageFlag.CODE) == QUOTING_REPLY_FLAGS:
        # A mailing can be in the quote. The start of a quote has a date and a greeting, which differ between copies.
        return f"{message.normalized_subject} {message.authored.removed_text[-_QUOTE_END_CHARS:]}"

    domain = message.sender_domain
    # In a message with some words, an image is a logo and a link to the sender's site is a signature.
    content_keys = {
        digest for mime_type, digest in message.attachments if not (word_count and mime_type.startswith("image/"))
    }
    if not message.has_scanner_notice:
        content_keys |= {link.target for link in message.links if not (word_count and is_same_site(link.host, domain))}
    if message.page and not word_count:
        content_keys |= {image.url_pattern for image in map(parse_link, message.page.images) if image}

    if content_keys and not message_flags & (MessageFlag.QUOTES | MessageFlag.CODE):
        return " ".join(sorted(content_keys))
    return f"{message.message_id} {message.sender}" if message.message_id else ""


def _mask_recipient_names(messages: Sequence[Message], word_hashes: Ragged, message_flags: list[int]) -> Ragged:
    """Return `word_hashes` with each occurrence of a repeated recipient name replaced by one `NUMBER_TERM`.

    Names, like numbers, vary between the copies of a mailing. The names come from the `To` header and mailbox of
    `messages`. A row is unchanged if it has at least `NAME_REMOVAL_MAX_WORDS` words, or if its `message_flags` include
    any of `_UNPERSONALIZED_FLAGS`.
    """
    short_rows = (
        (word_hashes.lengths < thresholds.Terms.NAME_REMOVAL_MAX_WORDS)
        & (np.array(message_flags) & _UNPERSONALIZED_FLAGS == 0)
    ).nonzero()[0]
    if not len(short_rows):
        return word_hashes

    short_messages = (messages[row] for row in short_rows.tolist())
    names = split_words(
        [
            f"{decode_header(message.headers.get('to', '')[:_MAX_TO_HEADER_CHARS])} {message.mailbox}"
            for message in short_messages
        ],
        is_prose=False,
    ).hashes

    word_indices = concatenate_ranges(word_hashes.offsets[short_rows], word_hashes.lengths[short_rows])
    word_keys = ROW_AND_TERM.pack_fields(
        np.arange(len(short_rows)).repeat(word_hashes.lengths[short_rows]), word_hashes.values[word_indices]
    )
    name_keys = np.sort(ROW_AND_TERM.pack_fields(names.row_indices, names.values))
    row_indices = word_keys >> TERM_BITS

    is_name = search_sorted(name_keys, word_keys)[0]
    is_name &= word_hashes.values[word_indices] != NUMBER_TERM
    mention_counts = np.bincount(
        row_indices[is_name & mark_group_starts(row_indices, is_name)], minlength=len(short_rows)
    )
    name_indices = word_indices[is_name & (mention_counts[row_indices] > 1)]  # a human greeting mentions it only once

    values = word_hashes.values.copy()
    values[name_indices] = NUMBER_TERM
    is_retained = np.ones(len(word_hashes.values), bool)
    is_retained[word_indices] = mark_group_starts(row_indices, values[word_indices]) | (
        values[word_indices] != NUMBER_TERM
    )
    return word_hashes.with_values(values).filter_values(is_retained)


def _build_attachment_salt(message: Message, word_count: int, numeric_word_count: int) -> str:
    """Return the salt for the word or image terms of `message`. Terms match only between messages with equal salts.

    `word_count` is the number of words in the prose, and `numeric_word_count` is the number that contain a digit.
    """
    qr_text = "".join(text for content in message.attachment_contents for text in content.qr_texts)
    if any(content.text for content in message.attachment_contents):
        # Invoices and statements differ only in their numbers.
        is_mostly_numeric = numeric_word_count >= thresholds.Attached.MIN_NUMERIC_SHARE * word_count
        return qr_text + "".join(filter(str.isdigit, message.prose)) if is_mostly_numeric else qr_text

    if (
        any(content.perceptual_hash for content in message.attachment_contents)
        or word_count >= thresholds.Terms.COVER_NOTE_WORDS
    ):
        return qr_text
    return "".join(sorted(digest for _, digest in message.attachments))


def build_term_sequences(messages: Sequence[Message], prose: Prose, message_flags: list[int]) -> TermSequences:
    """Return the clustering terms of each of `messages`: the word pair hashes of its row in `prose`.

    A message with too few words instead gets the perceptual hashes of its images, or two hashes of its
    `_build_fallback_key` result. `message_flags` has the `MessageFlag` bits of each message.
    """
    word_hashes, lengths = prose
    has_word_pairs = lengths >= thresholds.Terms.MIN_WORDS
    texts = _mask_recipient_names(messages, word_hashes, message_flags)
    terms = hash_pairs(texts)
    text_hashes = texts.reduce_rows(np.add)

    salts = np.zeros(len(messages), np.uint32)
    fallback_terms: list[list[int]] = [[] for _ in messages]
    for row, (message, length) in enumerate(zip(messages, lengths.tolist(), strict=True)):
        salt = 0
        if message.attachments:
            numeric_word_count = int((word_hashes.get_row(row) == NUMBER_TERM).sum())
            salt = hash_term(_build_attachment_salt(message, length, numeric_word_count))

        image_terms = [term for content in message.attachment_contents for term in content.perceptual_hash]
        if image_terms and length < thresholds.Terms.COVER_NOTE_WORDS:
            # Users forward the same image with different text.
            has_word_pairs[row] = False
            fallback_terms[row] = [term ^ salt ^ int(text_hashes[row]) >> 1 for term in image_terms]
        elif length < thresholds.Terms.MIN_WORDS:
            fallback_key = _build_fallback_key(message, length, message_flags[row])
            # Use two hashes: with one 31-bit hash, different keys would collide within a week's messages.
            fallback_terms[row] = [hash_term(fallback_key), hash_term(fallback_key[::-1] + "/")] if fallback_key else []
        elif salt:
            salts[row] = salt

    if has_word_pairs.all() and not salts.any():
        return TermSequences(terms, has_word_pairs, lengths, text_hashes)

    terms = terms.with_values(terms.values ^ np.repeat(salts, terms.lengths)).filter_values(
        np.repeat(has_word_pairs, terms.lengths)
    )
    return TermSequences(
        interleave_rows(terms, Ragged.from_lists(fallback_terms, np.uint32)), has_word_pairs, lengths, text_hashes
    )


def compute_whole_text_terms(term_sequences: Ragged, has_word_pairs: Array) -> Ragged:
    """Return `Terms.WHOLE_TEXT` hashes of each row of `term_sequences` with fewer than `Terms.SHORT_TEXT` terms.

    The result row is empty for a longer row, or where `has_word_pairs` is false. Unrelated short texts can share most
    of their word pairs, whereas only exact duplicates share these hashes.
    """
    is_short = has_word_pairs & (term_sequences.lengths < thresholds.Terms.SHORT_TEXT)
    if not is_short.any():
        return Ragged.from_empty_rows(len(term_sequences), np.uint32)

    terms = mix32(
        term_sequences.reduce_rows(np.add)[is_short, None]
        + np.arange(1, thresholds.Terms.WHOLE_TEXT + 1, dtype=np.uint32)
    )
    return Ragged(terms.ravel(), compute_offsets(is_short * thresholds.Terms.WHOLE_TEXT))


def add_field_terms(term_bag: TermBag, signals: Signals, message_flags: list[int]) -> TermBag:
    """Return `term_bag` plus the provider field terms of each row whose `message_flags` has `TEXTLESS_RECORD`.

    The position of a field term is its column index in `signals.fields`.
    """
    fields = np.where((np.array(message_flags) & MessageFlag.TEXTLESS_RECORD > 0)[:, None], signals.fields, 0)
    fields[:, : len(FIELDS)] = 0

    columns = np.argsort(fields, axis=1, kind="stable")
    sorted_fields = np.take_along_axis(fields, columns, axis=1)
    is_distinct = (np.diff(sorted_fields, axis=1, prepend=0) != 0).ravel()
    terms = Ragged(sorted_fields.ravel(), np.arange(len(fields) + 1) * fields.shape[1]).filter_values(is_distinct)

    counts = interleave_rows(
        term_bag.terms.with_values(term_bag.counts), terms.with_values(np.ones(is_distinct.sum(), np.uint8))
    )
    positions = interleave_rows(
        term_bag.terms.with_values(term_bag.positions), terms.with_values(columns.ravel()[is_distinct].astype(np.uint8))
    )
    return TermBag(interleave_rows(term_bag.terms, terms), counts.values, positions.values)


def _extract_layout(message: Message, message_flags: int) -> str:
    """Return the HTML tag names or the plain-text footer of `message`, which are constant across automated mail.

    Return "" if `message_flags` and the first tags indicate human-written mail. Such mail has a tag of `_PROSE_TAGS`
    before any of `_LAYOUT_TAGS`, even if its signature contains a table or an image.
    """
    page = message.page
    if message_flags & QUOTING_REPLY_FLAGS or not message.sender:
        return ""

    if page is None or page.tag_count < thresholds.Template.MIN_TAGS:
        return (
            URL.sub(" ", message.authored.text[-thresholds.Template.SMALL_PRINT_CHARS :])
            if message_flags & _UNSUBSCRIBE
            else ""
        )

    structural_tags = (tag for tag in map(str.lower, page.tags) if tag in _LAYOUT_TAGS or tag in _PROSE_TAGS)
    return " ".join(page.tags) if message_flags & AUTOMATED_FLAGS or next(structural_tags, "") in _LAYOUT_TAGS else ""


def extract_templates(messages: Sequence[Message], message_flags: list[int]) -> Ragged:
    """Return the trigram hashes of the HTML tags or footer words (see `_extract_layout`) of each of `messages`.

    The hashes are salted with the sender address, so that different senders with the same mail client share no term.
    `message_flags` has the `MessageFlag` bits of each message.
    """
    layouts = [""] * len(messages)
    salts = np.zeros(len(messages), np.uint32)
    for row, message in enumerate(messages):
        if message.record and message_flags[row] & MessageFlag.TEXTLESS_RECORD and message.record.text_hash:
            # Records with one text hash are neighbours, whatever their fields.
            layouts[row] = " ".join(
                sha256(encode_utf8(message.record.text_hash)).hexdigest()[:16].translate(_DIGITS_TO_LETTERS)
            )
            salts[row] = hash_term(message.record.text_hash)
        elif (message.page or message_flags[row] & AUTOMATED_FLAGS) and (
            layout := _extract_layout(message, message_flags[row])
        ):
            layouts[row] = layout
            salts[row] = hash_term(strip_bounce_suffix(message.sender))

    if not any(layouts):  # the usual case for a single message
        return Ragged.from_empty_rows(len(messages), np.uint32)

    trigrams = hash_pairs(hash_pairs(split_words(layouts, is_prose=False).hashes))
    return build_term_sets(
        trigrams.with_values(mix32(trigrams.values + np.repeat(salts, trigrams.lengths))), thresholds.Template.TERMS
    )
