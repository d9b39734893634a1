"""The behavioural features that the label model reads: numbers about a message, its sender, thread and cluster.

No feature identifies a word, an address or a language. A feature that is not known is NaN.
"""

from collections.abc import Iterable

import numpy as np

from bulksift.features.core.table import Array
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.tables import FlaggedSignals
from bulksift.features.thresholds import Senders
from bulksift.models.campaigns.sender_profiles import PROFILE_COLUMNS, UNDEFINED, count_addressees
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.tables import ClusterTotals, SenderContext

# These depend on the site's language, settings or period, or on how a corpus was collected.
_SITE_SPECIFIC_SIGNALS = ("foreign_percent", "suspect_words", "dkim_aligned", "date_skew")
_SIGNALS = tuple(name for name in SIGNALS if name not in _SITE_SPECIFIC_SIGNALS)
_MESSAGE_FLAGS = {
    "claims_reply": MessageFlag.CLAIMS_REPLY,
    "quotes": MessageFlag.QUOTES,
    "is_automated": MessageFlag.AUTOMATED,
    "is_disguised": MessageFlag.DISGUISED,
    "is_encrypted": MessageFlag.ENCRYPTED,
    "is_forged": MessageFlag.FORGED,
    "has_free_mailbox": MessageFlag.FREE_MAILBOX,
}
_THREAD_FLAGS = {
    "answers": RelationFlag.ANSWERS,
    "answered": RelationFlag.ANSWERED,
    "continues": RelationFlag.CONTINUES,
}
_CLUSTER_COUNTS = ("message_id_count", "senders", "recipients", "sites")
_CLUSTER_FRACTIONS = ("conversing", "reciprocated", "from_people", "from_repliers")

MESSAGE_FEATURES = (*_SIGNALS, *_MESSAGE_FLAGS, "addressees")
_PROFILE_FEATURES = (*(f"sender.{name}" for name in PROFILE_COLUMNS), "sender.is_reciprocated")
DERIVED_FEATURES = (
    *(f"sender.messages_per_{name}" for name in ("writer", "reply", "reply_day", "contact")),
    *(f"sender.{name}_repetition" for name in ("text", "subject", "hour")),
)
SENDER_FEATURES = (*_PROFILE_FEATURES, *DERIVED_FEATURES)
THREAD_FEATURES = tuple(f"thread.{name}" for name in _THREAD_FLAGS)
CLUSTER_FEATURES = tuple(f"cluster.{name}" for name in (*_CLUSTER_COUNTS, "copies", *_CLUSTER_FRACTIONS))
BEHAVIOUR_FEATURES = (*MESSAGE_FEATURES, *SENDER_FEATURES, *THREAD_FEATURES, *CLUSTER_FEATURES)

# The features that a provider's record without text lacks.
TEXT_FEATURES = (
    *MESSAGE_FEATURES,
    *(name for name in SENDER_FEATURES if name.startswith(("sender.mean_", "sender.length_")) or "overlap" in name),
    *("sender.repeated_pair_percent", "sender.quote_percent", "sender.reply_percent"),
    *("sender.distinct_subject_percent", "sender.unsubscribe_percent", "sender.html_only_percent"),
)


def find_feature_columns(feature_names: Iterable[str]) -> Array:
    """Return the column index of each of `feature_names` in a behaviour matrix."""
    return np.array(list(map(BEHAVIOUR_FEATURES.index, feature_names)), np.intp)


_SIGNAL_COLUMNS = np.array([SIGNALS.index(name) for name in _SIGNALS])
_MESSAGE_FLAG_BITS = np.array(list(_MESSAGE_FLAGS.values()), np.uint32)
_THREAD_FLAG_BITS = np.array(list(_THREAD_FLAGS.values()), np.uint8)
_TEXT_COLUMNS = find_feature_columns(TEXT_FEATURES)
_DERIVED_COLUMNS = find_feature_columns(DERIVED_FEATURES)
_DERIVATION_INPUT_COLUMNS = find_feature_columns(
    f"sender.{name}"
    for name in (
        *("message_count", "writer_count", "reply_percent", "reply_day_count"),
        *("pair_overlap_permille", "subject_overlap_permille", "schedule_percent"),
    )
)
_THREAD_COLUMNS = find_feature_columns(THREAD_FEATURES)
_CLUSTER_COLUMNS = find_feature_columns(CLUSTER_FEATURES)
_TEXTLESS_FLAG = int(MessageFlag.TEXTLESS_RECORD)


def set_derived_features(matrix: Array) -> None:
    """Set the `DERIVED_FEATURES` of each row of the behaviour `matrix` from its other sender features.

    Each is a rate that is scaled by its sample size: no reply among 300 messages is stronger evidence than none among
    two. Trees learn such a product poorly from its factors.
    """
    message_count, writer_count, *rates = matrix.take(_DERIVATION_INPUT_COLUMNS, axis=1).T
    reply_percent, reply_day_count, pair_overlap, subject_overlap, schedule_percent = np.where(
        message_count == 1, np.float32(0), rates
    )
    sample_size = np.minimum(message_count, Senders.SAMPLE)

    matrix.T[_DERIVED_COLUMNS] = (
        message_count / (1 + writer_count),
        sample_size / (1 + sample_size * reply_percent / 100),
        sample_size / (1 + reply_day_count),
        message_count / (1 + writer_count + message_count * reply_percent / 100),
        (message_count - 1) * (pair_overlap / 1000) ** 2,
        (message_count - 1) * (subject_overlap / 1000) ** 2,
        (sample_size - 1) * (schedule_percent / 100) ** 2,
    )


def build_behaviour_matrix(messages: FlaggedSignals, senders: SenderContext) -> Array:
    """Return the features of `messages` and their `senders` that are known at delivery, as `BEHAVIOUR_FEATURES`."""
    matrix = np.full((messages.row_count, len(BEHAVIOUR_FEATURES)), np.nan, np.float32)
    if not messages.row_count:
        return matrix

    profiles = np.where(senders.sender_profile == UNDEFINED, np.float32("nan"), senders.sender_profile)
    columns = [
        messages.signals.take(_SIGNAL_COLUMNS, axis=1),
        messages.message_flags[:, None] & _MESSAGE_FLAG_BITS > 0,
        count_addressees(messages.signals)[:, None],
        profiles,
        np.where(np.isnan(profiles[:, :1]), np.nan, senders.is_reciprocated[:, None]),  # NaN without a sender table
    ]
    matrix[:, : len(MESSAGE_FEATURES) + len(_PROFILE_FEATURES)] = np.concatenate(columns, axis=1, dtype=np.float32)

    textless_rows = np.flatnonzero(messages.message_flags & _TEXTLESS_FLAG)
    if len(textless_rows):
        matrix[np.ix_(textless_rows, _TEXT_COLUMNS)] = np.nan

    set_derived_features(matrix)
    return matrix


def set_thread_features(matrix: Array, relation_flags: Array) -> None:
    """Set the `THREAD_FEATURES` of each row of the behaviour `matrix` from its `relation_flags`."""
    matrix[:, _THREAD_COLUMNS] = relation_flags[:, None] & _THREAD_FLAG_BITS > 0


def set_cluster_features(matrix: Array, cluster_ids: Array, clusters: ClusterTotals) -> None:
    """Set the `CLUSTER_FEATURES` of the rows of the behaviour `matrix` whose element of `cluster_ids` is nonzero.

    `clusters` must be sorted by cluster and contain all those ids.
    """
    features = np.column_stack(
        [
            *(clusters[name] for name in _CLUSTER_COUNTS),
            clusters.size / clusters.message_id_count,
            *(clusters[name] / clusters.size for name in _CLUSTER_FRACTIONS),
        ]
    )
    rows = np.flatnonzero(cluster_ids)
    matrix[np.ix_(rows, _CLUSTER_COLUMNS)] = features[clusters.cluster.searchsorted(cluster_ids[rows])]
