"""Training examples for the label model: a labelled corpus, and variants of it that other sites resemble.

Each variant is recomputed with the functions that the jobs use, so its features are those of a real run on that mail.
"""

from collections.abc import Iterator

import numpy as np

from bulksift.features.core.groups import find_group_bounds
from bulksift.features.core.hashing import mix64
from bulksift.features.core.rows import F32, U8, U64, Bool, F32Matrix, Rows
from bulksift.features.core.table import Array
from bulksift.features.signals.flags import QUOTING_REPLY_FLAGS
from bulksift.features.tables import SenderActivity
from bulksift.models.campaigns import evidence
from bulksift.models.campaigns.sender_profiles import sample_sender_messages
from bulksift.models.campaigns.senders import (
    build_address_sketches,
    build_sender_context,
    build_sender_requests,
    compute_reputations,
    compute_sender_flags,
)
from bulksift.models.campaigns.threads import collect_message_id_references, compute_thread_flags, resolve_threads
from bulksift.models.learn.behaviour import build_behaviour_matrix, set_cluster_features, set_thread_features
from bulksift.models.learn.labels import BULK, UNKNOWN, get_sender_groups
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import ClusterActivity

_SMALL_RUN_SIZE = 400  # messages


class LabelledCorpus(SenderActivity):
    """All readable messages of a run. The unlabelled ones contribute to senders' profiles and to clusters."""

    cluster: U64
    label: U8
    category: U8


class Examples(Rows):
    """One row for each labelled message in each variant."""

    behaviour: F32Matrix
    is_bulk: Bool
    category: U8
    weight: F32
    sender: U64  # its `get_sender_groups` value


def compute_corpus_behaviour(corpus: LabelledCorpus) -> Array:
    """Return the behaviour matrix, with threads and clusters, that a run would compute for the messages of `corpus`."""
    requests = build_sender_requests(corpus.account, 0)
    reputations = compute_reputations(build_address_sketches(corpus), sample_sender_messages(corpus), requests)
    relation_flags, message_flags = compute_sender_flags(corpus, reputations)
    relation_flags |= compute_thread_flags(corpus, resolve_threads(collect_message_id_references(corpus, 0)))
    messages = ClusterActivity.from_tables(corpus, relation_flags=relation_flags, message_flags=message_flags)

    matrix = build_behaviour_matrix(
        corpus.with_columns(message_flags=message_flags), build_sender_context(reputations, corpus.account, messages)
    )
    set_thread_features(matrix, relation_flags)

    members = messages.take(messages.cluster != 0)
    if members.row_count:
        totals = evidence.merge_cluster_totals(
            evidence.sum_cluster_members(members, 0), *evidence.build_sketches(members)
        )
        set_cluster_features(matrix, messages.cluster, totals)
    return matrix


def _count_equal_values(values: Array) -> Array:
    """Return, for each of `values`, the number of elements of `values` that equal it."""
    order = np.argsort(values)
    group_sizes = find_group_bounds(values[order])[1]

    counts = np.empty(len(values), np.int64)
    counts[order] = np.repeat(group_sizes, group_sizes)
    return counts


def partition_corpus(corpus: LabelledCorpus, partition_ids: Array) -> LabelledCorpus:
    """Return `corpus` as if the messages of each of `partition_ids` were a separate run.

    Keys are salted by partition, so that no sender, thread or cluster spans two. A cluster that is left with fewer than
    the default `min_points` members is dissolved.
    """
    salts = mix64(partition_ids.astype(np.uint64) + np.uint64(1))

    def add_salt(keys: Array, key_salts: Array = salts) -> Array:
        """Return the nonzero `keys` combined with `key_salts`."""
        return (keys ^ key_salts) * (keys != 0)

    salted = {name: add_salt(corpus[name]) for name in ("account", "recipient_hash", "thread", "parent", "cluster")}
    salted["cluster"] *= _count_equal_values(salted["cluster"]) >= AlgorithmSettings.min_points

    recipients = corpus.recipient_hashes
    salted_recipients = recipients.with_values(add_salt(recipients.values, salts[recipients.row_indices]))
    return corpus.with_columns(**salted, recipient_hashes=salted_recipients)


def _derive_variants(corpus: LabelledCorpus) -> Iterator[tuple[LabelledCorpus, float]]:
    """Yield `corpus` and its variants, each with the same rows and with its relative weight."""
    yield corpus, 3

    # A smaller site, a single mailbox, a short period and a sparse sample.
    yield partition_corpus(corpus, corpus.recipient_hash % np.uint64(8)), 0.5
    yield partition_corpus(corpus, corpus.recipient_hash), 0.5
    time_ranks = np.argsort(np.lexsort([corpus.message_key, corpus.received]))
    yield partition_corpus(corpus, time_ranks // _SMALL_RUN_SIZE), 1
    random_ranks = np.argsort(np.argsort(corpus.message_key))
    yield partition_corpus(corpus, random_ranks // _SMALL_RUN_SIZE), 0.7

    # A site without its sent mail: no reply resolves, and nobody writes to a sender.
    recipients = corpus.recipient_hashes
    one_recipient = recipients.with_values(np.full(len(recipients.values), 2**63, np.uint64))
    yield corpus.with_columns(parent=np.zeros_like(corpus.parent), recipient_hashes=one_recipient), 0.5

    # Bulk mail that forges "Re:" and a quote: all of it, and a part, which gives its senders a history of replies.
    for period, weight in ((1, 0.2), (8, 0.8)):
        is_forged = (corpus.label == BULK) & (mix64(corpus.message_key) % np.uint64(period) == 0)
        forged_flags = is_forged * np.uint32(QUOTING_REPLY_FLAGS)
        yield corpus.with_columns(message_flags=corpus.message_flags | forged_flags), weight


def build_examples(corpus: LabelledCorpus) -> Examples:
    """Return the labelled messages of `corpus` in all its variants.

    A message's weight is inversely proportional to the square roots of its sender's and its Message-ID's numbers of
    labelled messages.
    """
    is_labelled = corpus.label != UNKNOWN
    labelled = corpus.take(is_labelled)
    senders = get_sender_groups(labelled)
    message_ids = np.where(labelled.thread != 0, labelled.thread, labelled.message_key)
    weights = (_count_equal_values(senders) * _count_equal_values(message_ids)) ** -0.5

    return Examples.concat(
        Examples(
            behaviour=compute_corpus_behaviour(variant)[is_labelled],
            is_bulk=labelled.label == BULK,
            category=labelled.category,
            weight=(weights * variant_weight).astype(np.float32),
            sender=senders,
        )
        for variant, variant_weight in _derive_variants(corpus)
    )
