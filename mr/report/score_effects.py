"""The evidence behind a score, in plain terms, and how much each item moves the score."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from math import isnan

import numpy as np

from bulksift.features.core.table import Array
from bulksift.features.extract import HOST_SALT, SUBJECT_SALT
from bulksift.features.signals.binning import compute_signal_terms
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.tables import ModelInput
from bulksift.features.text.terms import split_words
from bulksift.models.learn.behaviour import (
    BEHAVIOUR_FEATURES,
    MESSAGE_FEATURES,
    SENDER_FEATURES,
    build_behaviour_matrix,
    find_feature_columns,
)
from bulksift.models.learn.model import Model
from bulksift.models.tables import SenderContext

TERM_SCORE_LABEL = "its wording overall"
SENDER_LABEL = "its sender's history"
_MAX_EFFECTS = 6
_MIN_EFFECT = 0.005

type FeatureValues = Mapping[str, float]


def _format_count(count: float, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def describe_sender(values: FeatureValues) -> str:
    """Return a description of the sender's history, from a message's behavioural feature `values`, or ""."""
    if isnan(values["sender.message_count"]):
        return ""

    clauses = [f"the sender wrote {_format_count(values['sender.message_count'], 'message')}"]
    if not isnan(values["sender.pair_overlap_permille"]):
        clauses.append(f"{values['sender.pair_overlap_permille'] / 10:.0f}% alike")
    if values["sender.quoting_reply_percent"] > 0:
        clauses.append(f"{values['sender.quoting_reply_percent']:.0f}% of them replies")

    writer_count = values["sender.writer_count"]
    writers = _format_count(writer_count, "address") if writer_count else "nobody"
    recipient_note = ", this recipient among them" if values["sender.is_reciprocated"] > 0 else ""
    return f"{', '.join(clauses)}, and {writers} wrote to the sender{recipient_note}"


def _describe_reply(values: FeatureValues) -> str:
    """Return whether the message with the feature `values` claims to be a reply and quotes, as a sentence."""
    reply = "it claims to be a reply" if values["claims_reply"] else "it is not a reply"
    return f"{reply}, and quotes {'earlier text' if values['quotes'] else 'nothing'}"


def _describe_automation(values: FeatureValues) -> str:
    """Return the signs of automated mail among the feature `values`, as a sentence."""
    signs = {
        "unsubscribe": "it offers to unsubscribe",
        "automated": "a header says that a program sent it",
        "sender_is_role": "its sender is a role address",
        "reply_elsewhere": "it asks for replies at another address",
        "is_forged": "it failed authentication",
        "to_self": "it is addressed to its own sender",
    }
    return " and ".join(text for name, text in signs.items() if values[name]) or "nothing marks it as automated"


def _describe_layout(values: FeatureValues) -> str:
    """Return a description of the markup of the message with the feature `values`."""
    if not values["html"]:
        return "it is plain text"
    return f"it is HTML with {_format_count(values['tables'], 'table')} and {_format_count(values['images'], 'image')}"


# Correlated features are neutralized together, because each alone has little effect.
_MESSAGE_FEATURE_GROUPS: dict[tuple[str, ...], Callable[[FeatureValues], str]] = {
    ("claims_reply", "quotes"): _describe_reply,
    (
        *("unsubscribe", "automated", "is_automated", "sender_is_role", "reply_elsewhere", "to_self", "is_disguised"),
        "is_forged",
    ): _describe_automation,
    ("html", "html_only", "tags", "tables", "images", "hidden_chars"): _describe_layout,
    ("links", "link_hosts", "links_to_sender", "links_to_address", "longest_link"): lambda values: (
        f"it has {_format_count(values['links'], 'link')} to {_format_count(values['link_hosts'], 'host')}"
    ),
    ("words", "text_chars", "line_length"): lambda values: (
        f"it has {_format_count(values['words'], 'word')} of its own"
    ),
    ("addressees", "to_count", "cc_count", "to_named"): lambda values: (
        f"it has {_format_count(values['addressees'], 'address')} in To and Cc"
    ),
}
_GROUPED_FEATURES = {name for names in _MESSAGE_FEATURE_GROUPS for name in names}


def get_feature_values(behaviour_matrix: Array) -> FeatureValues:
    """Return the first row of `behaviour_matrix` by feature name."""
    return dict(zip(BEHAVIOUR_FEATURES, behaviour_matrix[0].tolist(), strict=True))


def _describe_signal(name: str, value: float) -> str:
    """Return the label of the signal or flag `name` with `value`."""
    return f"{name.replace('_', ' ')} = {value:g}"


def _label_behaviour_features(values: FeatureValues, redacted: bool) -> Iterator[tuple[str, str]]:
    """Yield the name and the label of each known feature in `values`. The features of a group have one label.

    If `redacted` is true, the sender's label has no figures.
    """
    if sender_description := describe_sender(values):
        yield from ((name, SENDER_LABEL if redacted else sender_description) for name in SENDER_FEATURES)

    if not isnan(values["words"]):
        for names, describe_group in _MESSAGE_FEATURE_GROUPS.items():
            yield from ((name, describe_group(values)) for name in names)
        yield from (
            (name, _describe_signal(name, values[name])) for name in MESSAGE_FEATURES if name not in _GROUPED_FEATURES
        )


def build_term_labels(record: ModelInput, model: Model) -> dict[int, str]:
    """Return a display label for each term hash of the one-row table `record`, using the feature names of `model`.

    Word terms are included only if `record` has the `text`, `subject` or `hosts` column that they come from.
    """
    labels = {}
    for column, salt, label_format in (
        ("text", 0, '"{}"'),
        ("subject", SUBJECT_SALT, '"{}" in the subject'),
        ("hosts", HOST_SALT, '"{}" in a link'),
    ):
        words = split_words([record[column][0].decode("utf-8", "surrogateescape") if column in record else ""])
        terms = (words.hashes.values ^ np.uint32(salt)).tolist()
        for term, start, end in zip(terms, words.starts, words.ends, strict=True):
            word = words.code_points[start:end].tobytes().decode("utf-32-le", "replace")
            labels[term] = label_format.format(word.lower()[:40])

    signal_terms = compute_signal_terms(record)[0].tolist()
    suffixes = [f" = {value:g}" for value in record.signals[0]] + [""] * record.fields.shape[1]
    for term, name, suffix in zip(signal_terms, model.parser.feature_names, suffixes, strict=True):
        labels[term] = name.replace("_", " ") + suffix
    return labels


def compute_score_effects(
    record: ModelInput, senders: SenderContext, model: Model, redacted: bool = False
) -> list[tuple[str, float]]:
    """Return (label, effect) pairs for the evidence that most affects the score of `record` under `model`.

    `record` and `senders` have one row. An effect is the decrease in the score when the features of that label are set
    to their typical values in training. The pairs are sorted by descending magnitude. `redacted` hides the figures
    about the sender.
    """
    feature_row = model.encoder.build_matrix(record)
    behaviour_row = build_behaviour_matrix(record, senders)
    behaviour_labels = dict(_label_behaviour_features(get_feature_values(behaviour_row), redacted))
    term_labels = build_term_labels(record, model)

    columns_by_label: dict[str, list[int]] = defaultdict(list, {TERM_SCORE_LABEL: [0]})
    for column, feature in enumerate(model.encoder.get_feature_names(), 1):
        if isinstance(feature, int):
            columns_by_label[term_labels.get(feature, TERM_SCORE_LABEL)].append(column)
        elif feature in SIGNALS:
            label = _describe_signal(feature, record.signals[0, SIGNALS.index(feature)])
            columns_by_label[behaviour_labels.get(feature, label)].append(column)

    medians = model.label_model.metadata.medians if model.label_model else {}
    names_by_label: dict[str, list[str]] = defaultdict(list)
    for name in (name for name in behaviour_labels if name in medians):
        names_by_label[behaviour_labels[name]].append(name)

    # One row per label, and a last row that stays unchanged.
    labels = list({**columns_by_label, **names_by_label})
    feature_rows = np.repeat(feature_row, len(labels) + 1, axis=0)
    behaviour_rows = np.repeat(behaviour_row, len(labels) + 1, axis=0)
    for row, label in enumerate(labels):
        feature_rows[row, columns_by_label[label]] = [
            model.metadata.neutral[index] for index in columns_by_label[label]
        ]
        behaviour_rows[row, find_feature_columns(names_by_label[label])] = [
            medians[name] for name in names_by_label[label]
        ]

    scores = model.predict(feature_rows, behaviour_rows)
    effects = sorted(zip(labels, (scores[-1] - scores[:-1]).tolist(), strict=True), key=lambda item: -abs(item[1]))
    return [(label, effect) for label, effect in effects[:_MAX_EFFECTS] if abs(effect) >= _MIN_EFFECT]


def compute_term_effects(record: ModelInput, model: Model) -> list[tuple[str, float]]:
    """Return (label, log odds) pairs for the terms of `record` that contribute most to the term score of `model`.

    The pairs are sorted by descending magnitude. Words beyond the stored text cannot be named, and are omitted.
    """
    terms = model.encoder.extract_tokens(record)[0].values
    weights = model.encoder.get_term_weights(terms)
    weights /= np.sqrt(np.maximum(np.isin(terms, model.encoder.terms).sum(), 1))

    labels = build_term_labels(record, model)
    effects = [
        (labels[term], weight)
        for term, weight in zip(terms.tolist(), weights.tolist(), strict=True)
        if weight and term in labels
    ]
    return sorted(effects, key=lambda item: -abs(item[1]))[: 2 * _MAX_EFFECTS]
