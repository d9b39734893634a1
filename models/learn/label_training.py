"""Training of the label model: gradient-boosted trees with monotonic constraints, on augmented examples."""

from collections.abc import Sequence

import numpy as np

from bulksift.features.core.table import Array
from bulksift.models.learn.behaviour import (
    BEHAVIOUR_FEATURES,
    CLUSTER_FEATURES,
    DERIVED_FEATURES,
    SENDER_FEATURES,
    TEXT_FEATURES,
    THREAD_FEATURES,
    find_feature_columns,
    set_derived_features,
)
from bulksift.models.learn.boosting import fit_boosted_trees, hide_features, serialize_boosted_trees
from bulksift.models.learn.category_training import fit_category_model
from bulksift.models.learn.label_examples import Examples
from bulksift.models.learn.label_model import load_label_model

_ROW_COUNT = 60_000  # drawn from the examples by weight
_BOOSTING_OPTIONS = {"max_iter": 250, "max_depth": 4}

# A higher value of these never lowers the log odds of bulk. That is what makes the model transfer to other sites.
_FORMAT_FEATURES = (
    *("links", "link_hosts", "links_to_sender", "links_to_address", "longest_link", "words", "text_chars"),
    *("html", "html_only", "tables", "images", "tags", "hidden_chars", "exclamations", "currency_signs"),
    *("unsubscribe", "automated", "is_automated", "sender_is_role", "sender_digits", "reply_elsewhere", "is_disguised"),
    *("subject_exclamations", "sender.unsubscribe_percent", "sender.automated_percent", "sender.html_only_percent"),
    *("sender.mean_links", "sender.mean_tables", "sender.mean_exclamations", "sender.mean_text_chars"),
)
_INCREASING_FEATURES = (
    *_FORMAT_FEATURES,
    *DERIVED_FEATURES,
    *("sender.pair_overlap_permille", "sender.word_overlap_permille", "sender.subject_overlap_permille"),
    *("is_forged", "subject_gap", "subject_shouts", "to_self", "urgent"),
    *("capitals_percent", "numbers_percent", "addressees"),
    *("sender.mean_addressees", "sender.mailbox_count", "sender.schedule_percent", "sender.repeated_pair_percent"),
    *("cluster.message_id_count", "cluster.senders", "cluster.recipients", "cluster.sites", "cluster.copies"),
)

# A higher value of these never raises them.
_CONTACT_FEATURES = (
    *("sender.writer_count", "sender.correspondent_count", "sender.correspondent_percent", "sender.is_reciprocated"),
    *("sender.writers_per_100_messages", "thread.answered"),
    *("cluster.conversing", "cluster.reciprocated", "cluster.from_people"),
)
_REPLY_FEATURES = (
    *("claims_reply", "quotes", "thread.answers", "cluster.from_repliers"),
    *("sender.reply_percent", "sender.quote_percent", "sender.quoting_reply_percent", "sender.reply_day_count"),
)
_DECREASING_FEATURES = (
    *_CONTACT_FEATURES,
    *_REPLY_FEATURES,
    *("signature", "sealed", "is_encrypted", "code", "organization", "thread.continues"),
    *("sender.length_deviation", "sender.distinct_subject_percent"),
)


def _draw_rows(corpora: Sequence[Examples], rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the behaviour matrix and the bulk mask of `_ROW_COUNT` rows that `rng` draws from `corpora` by weight.

    Each corpus has the same total weight, and so has each class within a corpus.
    """
    probabilities = np.concatenate(
        [
            examples.weight / np.bincount(examples.is_bulk, examples.weight)[examples.is_bulk.astype(int)]
            for examples in corpora
        ]
    )
    rows = Examples.concat(corpora).take(
        rng.choice(len(probabilities), _ROW_COUNT, p=probabilities / probabilities.sum())
    )
    return rows.behaviour, rows.is_bulk


def _augment_rows(matrix: Array, is_bulk: Array, rng: np.random.Generator) -> None:
    """Modify rows of the behaviour `matrix`, chosen by `rng`, to resemble mail that the corpora have too little of.

    `is_bulk` gives each row's class, which stays the same.
    """

    def get_column(feature_name: str) -> Array:
        """Return the column of `feature_name` in `matrix`."""
        return matrix[:, BEHAVIOUR_FEATURES.index(feature_name)]

    def choose_rows(is_eligible: Array | bool, probability: float) -> Array:
        """Return the indices of the rows in the mask `is_eligible`, each with `probability`."""
        return np.flatnonzero(is_eligible & (rng.random(len(matrix)) < probability))

    def copy_features(rows: Array, feature_names: Sequence[str], is_source: Array) -> None:
        """Overwrite `feature_names` in `rows` with their values in random rows of the mask `is_source`."""
        if not is_source.any():
            return

        columns = find_feature_columns(feature_names)
        source_rows = rng.choice(np.flatnonzero(is_source), len(rows))
        matrix[np.ix_(rows, columns)] = matrix[np.ix_(source_rows, columns)]

    # A robot that people write to, one that replies, and one that writes plain text.
    is_frequent_bulk = is_bulk & (get_column("sender.message_count") >= 8)
    is_robot = is_frequent_bulk & (get_column("sender.pair_overlap_permille") > 250)
    copy_features(choose_rows(is_robot, 0.3), _CONTACT_FEATURES, ~is_bulk)
    copy_features(choose_rows(is_robot, 0.3), _REPLY_FEATURES, ~is_bulk)
    copy_features(choose_rows(is_frequent_bulk, 0.3), _FORMAT_FEATURES, ~is_bulk)

    # A correspondent's message that is not a reply.
    is_correspondent = ~is_bulk & (get_column("sender.writer_count") > 0)
    copy_features(
        choose_rows(is_correspondent, 0.3), ("claims_reply", "quotes", "signature", "code", *THREAD_FEATURES), is_bulk
    )

    # The corpora have almost no authentication results. Personal mail fails only through a faulty forwarder.
    get_column("is_forged")[choose_rows(is_bulk, 0.1)] = 1
    get_column("is_forged")[choose_rows(~is_bulk, 0.005)] = 1

    # Mail at delivery, mail scored by a model file alone, and provider records without text.
    hide_features(matrix, (*THREAD_FEATURES, *CLUSTER_FEATURES), 0.3, rng)
    hide_features(matrix, (*SENDER_FEATURES, *THREAD_FEATURES, *CLUSTER_FEATURES), 0.08, rng)
    hide_features(matrix, TEXT_FEATURES, 0.04, rng)


def fit_label_model(corpora: Sequence[Examples], seed: int = 0) -> bytes:
    """Fit a label model to the examples of `corpora`, and return its ONNX file. `seed` makes it deterministic.

    If `corpora` have too few category labels, the file gets the category model of the shipped label model.
    """
    rng = np.random.default_rng(seed)
    matrix, is_bulk = _draw_rows(corpora, rng)
    _augment_rows(matrix, is_bulk, rng)
    set_derived_features(matrix)

    directions = dict.fromkeys(_INCREASING_FEATURES, 1) | dict.fromkeys(_DECREASING_FEATURES, -1)
    trees = fit_boosted_trees(matrix, is_bulk, directions, **_BOOSTING_OPTIONS, random_state=seed)
    category_model = fit_category_model(corpora, seed) or load_label_model("").metadata.category_model
    return serialize_boosted_trees([trees], matrix, category_model)
