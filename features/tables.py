"""Table schemas for messages. A *key* is a 64-bit hash and a *term* a 31-bit hash; 0 means none."""

from bulksift.features.core.rows import (
    I64,
    U8,
    U16,
    U32,
    U64,
    Bool,
    Bytes,
    F32Lists,
    F32Matrix,
    Rows,
    U8Lists,
    U8Matrix,
    U32Lists,
    U32Matrix,
    U64Lists,
)


class MessageKeys(Rows):
    message_key: U64  # the first 63 bits of a message's id: the key of every join


class Ids(MessageKeys):
    id: U8Matrix  # 16 bytes of the message's SHA-256


class Deliveries(Ids):
    """One row for each occurrence of a message in the input."""

    source: Bytes
    message_id: Bytes
    received: I64  # Unix seconds
    problem: Bytes  # the parse error, or empty
    sender: Bytes
    recipient: Bytes  # the mailbox that this copy was delivered to
    subject: Bytes
    client_ip: Bytes  # of the host that submitted it to the provider
    observables: Bytes  # see `mail/observables.py`


class Signals(Rows):
    """The values computed by `signals/`. `catalogue.SIGNALS` and `catalogue.FIELDS` name the columns."""

    signals: F32Matrix
    fields: U32Matrix  # `field=value` terms; those of a provider's record come last


class FlaggedSignals(Signals):
    """The columns from which a message's own behavioural features are computed."""

    message_flags: U32  # bits of `MessageFlag`


class ModelInput(FlaggedSignals):
    """All input columns of a model."""

    words: U32Lists  # of the authored text, the subject and the link hosts, ascending


class SenderKeys(MessageKeys):
    """The keys by which a user label can select a message, other than its campaign."""

    sender_hash: U64  # key of the sender
    domain: U64  # key of the sender's domain
    site: U64  # key of the sender's registered domain
    message_flags: U32  # bits of `MessageFlag`


class MatchTerms(SenderKeys):
    """The terms that match a message to a known campaign."""

    terms: U32Lists
    template: U32Lists
    indicators: U64Lists


class MatchFeatures(MatchTerms, ModelInput):
    """All columns needed for scoring against a run's campaigns and correspondents."""

    account: U64  # key of the sender without its +tag
    recipient_hash: U64  # key of the delivery mailbox, without its +tag


class TrainingFeatures(SenderKeys, ModelInput):
    """The columns used for training."""

    account: U64  # key of the sender without its +tag


class Texts(MessageKeys, Signals):
    """The columns used for clustering."""

    terms: U32Lists  # word pairs of the authored text, ascending
    counts: U8Lists  # occurrence count of each term
    term_positions: U8Lists  # relative position of each term's first occurrence, from 0 to 255
    template: U32Lists  # HTML tag trigrams, salted by sender
    indicators: U64Lists  # keys of its main link, contacts and passage
    indicator_contexts: U64Lists  # for each indicator, one term for the preceding words and one for the following words
    prefix_hash: U64  # key of the text's first words
    suffix_hash: U64  # key of the text's last words
    sender_hash: U64  # key of the sender
    domain: U64  # key of the sender's domain
    message_flags: U32


class Addressing(SenderKeys):
    """Senders, recipients and threading."""

    thread: U64  # key of the Message-ID
    parent: U64  # key of the Message-ID that it claims to reply to
    mailbox: U64  # key of the delivery mailbox combined with the first address in To
    recipient_hash: U64  # key of the delivery mailbox alone
    account: U64  # key of the sender, without its +tag like the other addresses here
    recipient_hashes: U64Lists  # keys of the delivery mailbox, then of the addresses in To and Cc
    subject_hash: U64  # key of the subject without its "Re:"
    received: I64


class MessageMetadata(Addressing):
    """`Addressing`, and the columns displayed to users."""

    subject: Bytes
    sender: Bytes
    hosts: Bytes  # of its links, separated by spaces
    dkim: Bytes
    client_ip: Bytes
    observables: Bytes
    attachments: Bytes  # SHA-256 digests, separated by spaces
    text: Bytes  # prefix of the authored text


class SenderActivity(Addressing, TrainingFeatures):
    """The columns from which sender profiles and threads are computed."""

    subject_prefix: U16  # hash of the start of the subject, without its "Re:" and its digits
    terms: U32Lists


class Features(Deliveries, SenderActivity, Texts, MessageMetadata, MatchFeatures):
    """A message's complete feature record."""

    excerpts: U32Matrix  # a line of words from its start, its middle and its end
    removed_text: Bytes  # prefix of the text removed from the authored text


class Vectors(Rows):
    """Sparse vectors of unit length."""

    terms: U32Lists  # ascending
    weights: F32Lists


class Frequencies(Rows):
    term: U32
    df: U32  # number of messages that contain the term


class ShardFrequencies(Frequencies):
    shard: U16  # the shard that counted it


class AffixSamples(MessageKeys):
    """Sample messages for each affix hash. A text has several: one of its prefix, and its `compute_suffix_keys`."""

    suffix_hash: U64
    subject_hash: U64
    sender_hash: U64
    message_flags: U32
    excerpts: U32Matrix  # a line of words from the text's other end, and one from its middle
    message_count: I64  # total for the affix in its first row; 0 in the other rows


class MessageIndicators(MessageKeys):
    key: U64  # of one of its indicators
    marked: Bool  # whether the message declares itself as bulk mail
    sender_hash: U64
    owner: U64  # key of the sender's domain, or of the sender at a free mailbox
    is_identified: Bool  # whether the sender has a domain of its own


class IndicatorSamples(Rows):
    """A sample of distinct Message-IDs for each indicator."""

    key: U64
    context: U64
    message_id_hash: U64
    text: U32
    subject_hash: U64
    sender_hash: U64
    domain: U64  # the sender's
    message_flags: U32
    is_identified: Bool
    is_short: Bool  # whether its text is too short to cluster
    shard: U16


class SharedIndicators(Rows):
    key: U64
    is_confirmed: Bool  # whether it forms a campaign without the model's vote
    scope: U8  # a `Scope`
    shard: U16


class Boilerplate(Rows):
    """Prefixes and suffixes that are not authored text."""

    suffix_hash: U64
    df: I64  # number of messages with the affix


class BoilerplateCandidates(Boilerplate):
    own_pairs: U32Lists  # the word pairs in which its samples differ
    is_language: Bool  # whether the samples alone show that those pairs are natural language
    in_circle: Bool  # whether the samples are all list posts, or some have the same sender
