"""Extract feature records from messages. `tables.py` documents each column."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from zlib import crc32

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.batching import split_into_batches
from bulksift.features.core.hashing import encode_utf8_all, hash_keys
from bulksift.features.core.key_kinds import NODE_KIND, NodeKind
from bulksift.features.core.table import Array, Ragged, Table, build_string_column, compute_offsets, interleave_rows
from bulksift.features.mail.accounts import strip_subaddress
from bulksift.features.mail.domains import get_registered_domain
from bulksift.features.mail.message import ID_BYTES, Message, strip_id_brackets
from bulksift.features.mail.observables import extract_observables
from bulksift.features.signals.catalogue import (
    build_uint32_matrix,
    compute_field_terms,
    compute_numeric_signals,
    compute_word_signals,
)
from bulksift.features.signals.flags import compute_message_flags
from bulksift.features.tables import Deliveries, Features, Ids, MatchFeatures, ModelInput
from bulksift.features.text import cluster_terms
from bulksift.features.text.boilerplate import hash_affixes_and_excerpts
from bulksift.features.text.indicators import extract_indicators
from bulksift.features.text.spacing import hash_passages
from bulksift.features.text.terms import Words, build_term_bag, build_term_sets, split_words

# Increment this when an existing feature's values change, so that stores recompute their weeks. Adding or removing a
# signal needs no increment. Models of every version must keep working, so a term hash must never change its meaning.
FEATURE_VERSION = 5

SUBJECT_SALT = np.uint32(0x2545F491)
HOST_SALT = np.uint32(0x1B873593)
_SALTS = np.array([0, SUBJECT_SALT, HOST_SALT], np.uint32)  # for a message's prose, subject and link hosts
_TEXTS_PER_MESSAGE = len(_SALTS)
_MAX_STORED_TEXT_CHARS = 3000  # for `explain`
_MAX_STORED_REMOVED_CHARS = 600  # for `explain`
_SUBJECT_PREFIX_BYTES = 10  # about two words: the part that the issues of a newsletter or an alert have in common
_BATCH_CHARS = 400_000  # of authored text; processing needs about 40 bytes of memory per character
_BATCH_MESSAGES = 1000
_BATCH_BYTES = 10 * 2**20


def _encode_text_column(texts: Sequence[str]) -> Array:
    """Encode `texts` as a column of UTF-8 byte strings."""
    return build_string_column(encode_utf8_all(texts))


def _join_link_hosts(messages: Sequence[Message]) -> list[str]:
    """Return the link hosts of each of `messages` as one space-separated string."""
    return [" ".join(message.hosts) for message in messages]


def _split_message_words(messages: Sequence[Message], link_hosts: Sequence[str]) -> Words:
    """Tokenize `messages` into `_TEXTS_PER_MESSAGE` rows each: the prose, the subject and the `link_hosts` entry."""
    texts: list[str] = []
    for message, host_names in zip(messages, link_hosts, strict=True):
        texts += message.prose, message.normalized_subject, host_names[:500]
    return split_words(texts)


def _build_model_input(
    messages: Sequence[Message], words: Words, suspect_words: tuple[str, ...]
) -> tuple[ModelInput, list[int]]:
    """Return the model input for `messages`, and each message's `MessageFlag` bits.

    `words` is the result of `_split_message_words`. `suspect_words` is assigned to `Message.suspect_words` of each
    message, where `count_suspect_words` reads it.
    """
    numeric_signals = []
    field_terms = []
    for message in messages:
        message.suspect_words = suspect_words
        numeric_signals.append(compute_numeric_signals(message))
        field_terms.append(compute_field_terms(message))
    message_flags = list(map(compute_message_flags, messages, numeric_signals, strict=True))

    salts = _SALTS[np.arange(len(words.hashes)) % _TEXTS_PER_MESSAGE].repeat(words.hashes.lengths)
    model_input = ModelInput(
        words=build_term_sets(
            Ragged(words.hashes.values ^ salts, words.hashes.offsets[::_TEXTS_PER_MESSAGE]), thresholds.Terms.CLASSIFIED
        ),
        signals=np.concatenate(
            [build_uint32_matrix(numeric_signals), compute_word_signals(words)[::_TEXTS_PER_MESSAGE]],
            axis=1,
            dtype=np.float32,
        ),
        fields=build_uint32_matrix(field_terms),
        message_flags=np.array(message_flags, np.uint32),
    )
    return model_input, message_flags


def extract_model_input(messages: Sequence[Message], suspect_words: tuple[str, ...] = ()) -> ModelInput:
    """Extract from `messages` only the columns that a model needs for scoring.

    `suspect_words` lists the words that `count_suspect_words` counts.
    """
    words = _split_message_words(messages, _join_link_hosts(messages))
    return _build_model_input(messages, words, suspect_words)[0]


def _hash_recipients(messages: Sequence[Message]) -> Ragged:
    """Return the hashes of the recipient addresses of each of `messages`, without subaddresses."""
    recipient_lists = [message.recipients for message in messages]
    addresses = list(chain.from_iterable(recipient_lists))
    distinct_addresses = list(set(addresses))
    hash_by_address = dict(
        zip(distinct_addresses, hash_keys(map(strip_subaddress, distinct_addresses)).tolist(), strict=True)
    )

    hashes = np.array([hash_by_address[address] for address in addresses], np.uint64)
    return Ragged(hashes, compute_offsets(np.array(list(map(len, recipient_lists)))))


def _hash_subject_prefixes(messages: Sequence[Message]) -> Array:
    """Return a 16-bit hash of the start of the subject of each of `messages`, ignoring digits; 0 for no subject."""
    subjects = encode_utf8_all([message.normalized_subject[:100] for message in messages])
    checksums = [crc32(subject.translate(None, b"0123456789")[:_SUBJECT_PREFIX_BYTES]) for subject in subjects]
    return np.array(checksums, np.uint32).astype(np.uint16)


def derive_message_keys(ids: Sequence[bytes]) -> Array:
    """Return the message key for each of the message `ids`: the id's first 64 bits, tagged `NodeKind.MESSAGE`."""
    id_prefixes = np.frombuffer(b"".join(ids), ">u8")[:: ID_BYTES // 8].astype(np.uint64)
    return NODE_KIND.set_kind(id_prefixes, NodeKind.MESSAGE)


def build_id_table(ids: Sequence[bytes]) -> Ids:
    """Return a table of the message `ids` and their message keys."""
    return Ids(id=np.frombuffer(b"".join(ids), np.uint8).reshape(-1, ID_BYTES), message_key=derive_message_keys(ids))


def extract_deliveries(messages: Sequence[Message]) -> Deliveries:
    """Return a `Deliveries` table with the identifiers, source, envelope and parse error of each of `messages`."""
    return Deliveries(
        **build_id_table([message.id for message in messages]),
        source=_encode_text_column([message.source for message in messages]),
        message_id=_encode_text_column([message.message_id for message in messages]),
        received=np.array([message.received for message in messages], np.int64),
        problem=_encode_text_column([message.problem for message in messages]),
        sender=_encode_text_column([message.sender for message in messages]),
        recipient=_encode_text_column([message.mailbox for message in messages]),
        subject=_encode_text_column([message.subject[:200] for message in messages]),
        client_ip=_encode_text_column([message.client_ip for message in messages]),
        observables=_encode_text_column(list(map(extract_observables, messages))),
    )


def _get_address_keys(message: Message) -> tuple[str, str, str, str]:
    """Return the sender address, sender domain, registered sender domain and recipient mailbox of `message`.

    The mailbox has its subaddress removed.
    """
    return (
        message.sender,
        message.sender_domain,
        get_registered_domain(message.sender_domain),
        strip_subaddress(message.mailbox),
    )


def _extract_match_columns(messages: Sequence[Message], suspect_words: tuple[str, ...]) -> tuple[Table, Ragged, Array]:
    """Return a table, the word hashes of each of `messages`, and a mask of the messages whose terms are word pairs.

    The table has the `MatchFeatures` columns except `message_key`, plus `counts`, `term_positions` and
    `indicator_contexts`. `suspect_words` lists the words that `count_suspect_words` counts.
    """
    words = _split_message_words(messages, _join_link_hosts(messages))
    model_input, message_flags = _build_model_input(messages, words, suspect_words)

    prose = words.take_first_texts(_TEXTS_PER_MESSAGE)
    sequences = cluster_terms.build_term_sequences(messages, prose, message_flags)
    whole_text_terms = cluster_terms.compute_whole_text_terms(sequences.terms, sequences.has_word_pairs)
    term_bag = build_term_bag(interleave_rows(whole_text_terms, sequences.terms), thresholds.Terms.CLUSTERED)
    terms, counts, positions = (
        cluster_terms.add_field_terms(term_bag, model_input, message_flags) if messages[0].record else term_bag
    )

    sender_hash, domain, site, recipient_hash = (
        hash_keys(chain.from_iterable(map(_get_address_keys, messages))).reshape(-1, 4).T
    )
    account = sender_hash.copy()
    subaddressed_rows = [row for row, message in enumerate(messages) if "+" in message.sender]
    if subaddressed_rows:
        account[subaddressed_rows] = hash_keys(strip_subaddress(messages[row].sender) for row in subaddressed_rows)

    columns = Table(
        model_input,
        **extract_indicators(messages, sequences, hash_passages(words, _TEXTS_PER_MESSAGE), message_flags),
        terms=terms,
        counts=terms.with_values(counts),
        term_positions=terms.with_values(positions),
        template=cluster_terms.extract_templates(messages, message_flags),
        sender_hash=sender_hash,
        domain=domain,
        site=site,
        account=account,
        recipient_hash=recipient_hash,
    )
    return columns, prose.hashes, sequences.has_word_pairs


def extract_match_features(messages: Sequence[Message], suspect_words: tuple[str, ...] = ()) -> MatchFeatures:
    """Extract from `messages` only the columns needed for scoring against a run's campaigns and senders.

    `suspect_words` lists the words that `count_suspect_words` counts.
    """
    return MatchFeatures.from_tables(
        _extract_match_columns(messages, suspect_words)[0],
        message_key=derive_message_keys([message.id for message in messages]),
    )


def extract_features(messages: Sequence[Message], suspect_words: tuple[str, ...] = ()) -> Features:
    """Extract a complete feature record for each of `messages`, which is one batch from `batch_messages`.

    `suspect_words` lists the words that `count_suspect_words` counts.
    """
    match_columns, words, has_word_pairs = _extract_match_columns(messages, suspect_words)
    prefix_hashes, suffix_hashes, excerpts = hash_affixes_and_excerpts(words, has_word_pairs)
    return Features.from_tables(
        extract_deliveries(messages),
        match_columns,
        hosts=_encode_text_column(_join_link_hosts(messages)),
        prefix_hash=prefix_hashes,
        suffix_hash=suffix_hashes,
        excerpts=excerpts,
        recipient_hashes=_hash_recipients(messages),
        subject_hash=hash_keys(
            [message.normalized_subject or f"{message.message_id} {message.received}" for message in messages]
        ),
        subject_prefix=_hash_subject_prefixes(messages),
        thread=hash_keys([strip_id_brackets(message.message_id) for message in messages]),
        parent=hash_keys([message.parent for message in messages]),
        # One catch-all mailbox may receive mail for many addresses.
        mailbox=hash_keys(
            f"{strip_subaddress(message.mailbox)} {strip_subaddress(message.addressee)}".strip() for message in messages
        ),
        dkim=_encode_text_column([message.dkim for message in messages]),
        attachments=_encode_text_column(
            [
                " ".join([digest for _, digest in message.attachments[:10]]) if message.attachments else ""
                for message in messages
            ]
        ),
        text=_encode_text_column([message.authored.text[:_MAX_STORED_TEXT_CHARS] for message in messages]),
        removed_text=_encode_text_column(
            [message.authored.removed_text[:_MAX_STORED_REMOVED_CHARS] for message in messages]
        ),
    )


def batch_messages(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Split `messages` into batches bounded by `_BATCH_CHARS`, `_BATCH_BYTES` and `_BATCH_MESSAGES`.

    Batching amortizes NumPy's call overhead, and the bounds limit memory use.
    """
    return split_into_batches(
        messages,
        (lambda message: len(message.authored.text), _BATCH_CHARS),
        (lambda message: message.size, _BATCH_BYTES),
        (lambda _: 1, _BATCH_MESSAGES),
    )
