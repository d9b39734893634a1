"""The labels of messages: from the label model's log odds, from clusters and threads, and from users."""

import numpy as np

from bulksift.features.core.groups import find_group_slices, look_up_values, search_sorted
from bulksift.features.core.table import Array
from bulksift.features.signals.flags import QUOTING_REPLY_FLAGS, MessageFlag
from bulksift.features.tables import SenderKeys
from bulksift.features.thresholds import Learning
from bulksift.models.campaigns.classification import CAMPAIGN, NON_MEMBER
from bulksift.models.campaigns.membership import mark_cluster_non_members
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.categories import NO_CATEGORY, SPAM, WANTED
from bulksift.models.tables import ClassifiedLabels, ClusterClasses, Labels, Relations, UserLabels

PERSONAL, BULK, UNKNOWN = 0, 1, 2
# The columns that a user label can select messages by, in ascending order of precedence.
LABELLED_BY = ("site", "domain", "sender_hash", "campaign", "message_key")
VOTED = len(LABELLED_BY)  # instead of an index into `LABELLED_BY`: the majority of users' votes on a message


def derive_initial_labels(message_flags: Array) -> Array:
    """Return a mask of the messages that are not replies, by `message_flags`. It ranks the signals for clustering."""
    is_quoting_reply = message_flags & QUOTING_REPLY_FLAGS == QUOTING_REPLY_FLAGS
    return ~is_quoting_reply & (message_flags & MessageFlag.CONVERSING == 0)


def convert_log_odds_to_labels(log_odds: Array) -> Array:
    """Return `BULK` or `PERSONAL` for each of `log_odds` beyond `Learning.CONFIDENT_LOG_ODDS`, and else `UNKNOWN`."""
    return np.where(np.abs(log_odds) > Learning.CONFIDENT_LOG_ODDS, log_odds > 0, UNKNOWN).astype(np.uint8)


def mark_conversations(message_flags: Array, relation_flags: Array) -> Array:
    """Return a mask of the messages that share a thread with another sender, by `relation_flags`.

    Messages with `AUTOMATED` in `message_flags` are excluded.
    """
    is_in_thread = relation_flags & (RelationFlag.ANSWERS | RelationFlag.ANSWERED) > 0
    return is_in_thread & (message_flags & MessageFlag.AUTOMATED == 0)


def derive_labels(messages: Relations, classes: ClusterClasses) -> ClassifiedLabels:
    """Return the campaign, cluster class and label of each of `messages`, given the `classes` of their clusters.

    Members of a campaign are `BULK` and messages in a conversation are `PERSONAL`. The others are `UNKNOWN`, because
    most bulk mail reaches one provider too seldom to form a cluster.
    """
    classes = classes.sort_by_columns("cluster")
    row_count = messages.row_count
    class_codes = look_up_values(
        classes.cluster, classes.cluster_class, messages.cluster, np.zeros(row_count, np.uint8)
    )
    campaign_ids = look_up_values(classes.cluster, classes.campaign, messages.cluster, np.zeros(row_count, np.uint64))

    is_non_member = mark_cluster_non_members(messages, classes)
    class_codes[is_non_member] = NON_MEMBER
    campaign_ids[is_non_member] = 0

    is_conversing = mark_conversations(messages.message_flags, messages.relation_flags)
    labels = np.select([class_codes == CAMPAIGN, is_conversing], [BULK, PERSONAL], UNKNOWN).astype(np.uint8)
    return ClassifiedLabels.from_tables(
        messages,
        cluster_class=class_codes,
        campaign=campaign_ids,
        label=labels,
        is_user_label=np.zeros(row_count, bool),
        category_label=np.zeros(row_count, np.uint8),
    )


def look_up_user_labels(messages: SenderKeys, campaign_ids: Array, user_labels: UserLabels) -> tuple[Array, Array]:
    """Return the user label and the labelled category of each of `messages`, whose campaigns are `campaign_ids`.

    They are `UNKNOWN` and `NO_CATEGORY` by default. `user_labels` must be sorted by column and key. `LABELLED_BY` gives
    their precedence. A forger gains nothing: for a `DISTRUSTED` message, only a label on the message itself gives a
    wanted category, and `PERSONAL` on a sender or a domain does not apply.
    """
    labels = np.full(messages.row_count, UNKNOWN, np.uint8)
    categories = np.full(messages.row_count, NO_CATEGORY, np.uint8)
    for rows in find_group_slices(user_labels.column) if user_labels.row_count else ():
        column_index = user_labels.column[rows.start]
        if column_index == VOTED:
            continue

        column_name = LABELLED_BY[column_index]
        keys = campaign_ids if column_name == "campaign" else messages[column_name]
        is_labelled, indices = search_sorted(user_labels.key[rows], keys)
        new_labels = user_labels.label[rows][indices]
        new_categories = user_labels.category[rows][indices]

        is_distrusted = messages.message_flags[is_labelled] & MessageFlag.DISTRUSTED > 0
        if column_name != "message_key":
            new_categories[is_distrusted & (new_categories != SPAM)] = NO_CATEGORY
        if column_name not in ("campaign", "message_key"):
            new_labels = np.where((new_labels == PERSONAL) & is_distrusted, labels[is_labelled], new_labels)
        labels[is_labelled] = new_labels
        categories[is_labelled] = np.where(new_categories == NO_CATEGORY, categories[is_labelled], new_categories)
    return labels, categories * (labels == BULK)


def _override_labels[AnyLabels: Labels](messages: AnyLabels, new_labels: Array, new_categories: Array) -> AnyLabels:
    """Return `messages` with the `new_labels` and `new_categories` that are not `UNKNOWN` and `NO_CATEGORY`."""
    is_overridden = new_labels != UNKNOWN
    has_new_category = (new_categories != NO_CATEGORY) | (new_labels == PERSONAL)
    return messages.with_columns(
        label=np.where(is_overridden, new_labels, messages.label),
        is_user_label=messages.is_user_label | is_overridden,
        category_label=np.where(has_new_category, new_categories, messages.category_label),
    )


def apply_user_labels[AnyLabels: Labels](messages: AnyLabels, user_labels: UserLabels) -> AnyLabels:
    """Return `messages` with their labels replaced by the `user_labels` that select them."""
    sorted_labels = user_labels.sort_by_columns("column", "key")
    return _override_labels(messages, *look_up_user_labels(messages, messages.campaign, sorted_labels))


def apply_votes[AnyLabels: Labels](messages: AnyLabels, user_labels: UserLabels) -> AnyLabels:
    """Return `messages` with the votes in `user_labels` as their training labels.

    A "spam" vote is an example of bulk mail and of spam. A "not spam" vote on a clustered message is only an example of
    wanted mail, so that it cannot make a campaign personal.
    """
    votes = user_labels.take(user_labels.column == VOTED).sort_by_columns("key")
    no_votes = np.full(messages.row_count, UNKNOWN, np.uint8)
    voted_labels = look_up_values(votes.key, votes.label, messages.message_key, no_votes)

    is_clustered = messages.cluster != 0
    categories = np.select([voted_labels == BULK, (voted_labels == PERSONAL) & is_clustered], [SPAM, WANTED])
    return _override_labels(messages, np.where(is_clustered, no_votes, voted_labels), categories.astype(np.uint8))


def get_sender_groups(messages: SenderKeys) -> Array:
    """Return the sender hash of each of `messages`, or its own key if it has no sender."""
    return np.where(messages.sender_hash != 0, messages.sender_hash, messages.message_key)


def get_validation_groups(messages: Labels) -> Array:
    """Return the group of each of `messages` that a validation split must not divide: its cluster, or itself."""
    return np.select(
        [messages.campaign != 0, messages.cluster != 0], [messages.campaign, messages.cluster], messages.message_key
    )
