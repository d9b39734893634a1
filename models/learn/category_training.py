"""Training of the category model: boosted trees for spam against wanted mail, and notification against newsletter."""

from collections.abc import Callable, Sequence

import numpy as np

from bulksift.features.core.table import Array
from bulksift.models.categories import NEWSLETTER, NO_CATEGORY, NOTIFICATION, SPAM
from bulksift.models.learn.behaviour import (
    CLUSTER_FEATURES,
    SENDER_FEATURES,
    TEXT_FEATURES,
    THREAD_FEATURES,
    find_feature_columns,
)
from bulksift.models.learn.boosting import fit_boosted_trees, hide_features, serialize_boosted_trees
from bulksift.models.learn.label_examples import Examples

_ROW_COUNT = 30_000  # drawn from the examples by weight
_MIN_SENDERS = 10  # of each class, in all corpora
_FULL_WEIGHT_SENDERS = 200  # a class of a corpus with fewer senders has less weight

# A spammer can write these at no cost, so they are no evidence of wanted mail.
_FORGEABLE_FEATURES = (
    *("unsubscribe", "automated", "is_automated", "sender.unsubscribe_percent", "sender.automated_percent"),
    *("claims_reply", "quotes", "sender.reply_percent", "sender.quote_percent", "sender.quoting_reply_percent"),
    *("sender.reply_day_count", "sender.messages_per_reply", "sender.messages_per_reply_day", "cluster.from_repliers"),
)
_SPAM_FEATURES = (
    *("has_free_mailbox", "sender_digits", "links_to_address", "reply_elsewhere", "is_disguised", "to_self", "urgent"),
    *("subject_gap", "subject_shouts", "subject_exclamations", "exclamations", "capitals_percent"),
    *("cluster.senders", "cluster.sites"),
)
_WANTED_FEATURES = (
    *("links_to_sender", "id_from_sender", "sender.message_count", "sender.schedule_percent"),
    *("sender.writer_count", "sender.writers_per_100_messages", "sender.is_reciprocated"),
    *("sender.correspondent_count", "sender.correspondent_percent"),
    *("sender.distinct_subject_percent", "sender.subject_overlap_permille"),
)
_SPAM_DIRECTIONS = dict.fromkeys(_SPAM_FEATURES, 1) | dict.fromkeys(_WANTED_FEATURES, -1)


def _draw_rows(
    corpora: Sequence[Examples], mark_eligible: Callable[[Array], Array], category: int, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """Return the behaviour matrix of rows that `rng` draws from `corpora`, and a mask of those that have `category`.

    `mark_eligible` selects the examples by their categories. Both classes have the same weight. Returns None if one has
    fewer than `_MIN_SENDERS` senders.
    """
    groups = []
    sender_counts = [0, 0]
    for examples in corpora:
        for is_positive in (False, True):
            group = examples.take(mark_eligible(examples.category) & ((examples.category == category) == is_positive))
            if group.row_count:
                sender_count = len(np.unique(group.sender))
                sender_counts[is_positive] += sender_count
                group_weight = min(sender_count, _FULL_WEIGHT_SENDERS) ** 0.5
                groups.append(group.with_columns(weight=group.weight * (group_weight / group.weight.sum())))
    if min(sender_counts) < _MIN_SENDERS:
        return None

    examples = Examples.concat(groups)
    classes = (examples.category == category).astype(int)
    probabilities = examples.weight / np.bincount(classes, examples.weight)[classes]
    rows = rng.choice(examples.row_count, _ROW_COUNT, p=probabilities / probabilities.sum())

    # Mail at delivery, mail scored by a model file alone, and provider records without text.
    matrix = examples.behaviour[rows]
    hide_features(matrix, CLUSTER_FEATURES, 0.5, rng)
    hide_features(matrix, (*SENDER_FEATURES, *CLUSTER_FEATURES), 0.08, rng)
    hide_features(matrix, TEXT_FEATURES, 0.04, rng)

    # The corpora have almost no authentication results, so `compute_authentication_log_odds` adds those.
    matrix[:, find_feature_columns((*THREAD_FEATURES, "is_forged"))] = 0
    return matrix, classes[rows] == 1


def fit_category_model(corpora: Sequence[Examples], seed: int) -> bytes | None:
    """Return the ONNX file of a category model for `corpora`, or None if a category has too few labelled senders.

    `seed` makes it deterministic.
    """
    rng = np.random.default_rng(seed)
    spam_rows = _draw_rows(corpora, lambda categories: categories != NO_CATEGORY, SPAM, rng)
    wanted_rows = _draw_rows(
        corpora, lambda categories: np.isin(categories, (NEWSLETTER, NOTIFICATION)), NOTIFICATION, rng
    )
    if spam_rows is None or wanted_rows is None:
        return None

    spam_rows[0][:, find_feature_columns(_FORGEABLE_FEATURES)] = 0
    spam_trees = fit_boosted_trees(*spam_rows, _SPAM_DIRECTIONS, max_iter=150, max_depth=6, random_state=seed)
    notification_trees = fit_boosted_trees(*wanted_rows, {}, max_iter=100, max_depth=4, random_state=seed)
    return serialize_boosted_trees([spam_trees, notification_trees], wanted_rows[0])
