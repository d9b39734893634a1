"""Training of a serialized model from the labelled sample."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit

from bulksift.features import thresholds
from bulksift.features.core.table import Array
from bulksift.features.extract import FEATURE_VERSION
from bulksift.features.mail.boundary import Relay
from bulksift.features.signals.binning import compute_log_bins
from bulksift.features.signals.catalogue import FIELDS, SIGNALS
from bulksift.features.signals.flags import MessageFlag
from bulksift.models.learn.adaptation import (
    adapt_to_site,
    assign_sender_folds,
    check_class_sizes,
    compute_base_rate_log_odds,
)
from bulksift.models.learn.category_adaptation import adapt_categories
from bulksift.models.learn.encoder import WEIGHT_SCALE, FeatureEncoder, append_label_columns
from bulksift.models.learn.forest import convert_forest_to_onnx, get_tree_options, train_forest
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN, get_validation_groups
from bulksift.models.learn.metadata import LABEL_MODEL_ONLY, METADATA_KEY, MODEL_FORMAT, Metadata, StoredEncoder
from bulksift.models.learn.model import TrainingResult
from bulksift.models.learn.onnx_graphs import build_logistic_function
from bulksift.models.learn.selection import select_features
from bulksift.models.learn.term_score import TermDocumentMatrix, TermScore, assign_folds
from bulksift.models.learn.training_facts import TrainingFacts
from bulksift.models.learn.verdicts import mark_trusted
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import LabelledFeatures, Sample

# Takes the matrix, its rows' probabilities and groups, and the settings. Returns the classifier as an ONNX protobuf
# message, and its held-out score for each row.
Fit = Callable[[Array, Array, Array, AlgorithmSettings], tuple[Any, Array]]


_DRIFT_BASELINE_ROW_COUNT = 2000  # ids are hashes, so the first rows are a random sample


def has_label_leakage(sample: LabelledFeatures, field_index: int) -> bool:
    """Return whether the field `field_index` of `sample` alone predicts the labels of held-out campaigns and threads.

    An upstream filter's verdict is such a field. A forest trained on it would only reproduce that filter.
    """
    is_labelled = sample.label != UNKNOWN
    is_bulk = sample.label[is_labelled] == BULK
    folds = assign_folds(get_validation_groups(sample), sample.label)[is_labelled]
    if min(is_bulk.sum(), (~is_bulk).sum()) < thresholds.Learning.MIN_EXAMPLES:
        return False

    values = np.unique(sample.fields[is_labelled, field_index], return_inverse=True)[1]
    signed_weights = np.where(is_bulk, 1 / is_bulk.sum(), -1 / (~is_bulk).sum())
    is_correct = np.zeros(len(is_bulk), bool)
    for fold in np.unique(folds):
        votes = np.bincount(values, signed_weights * (folds != fold))[values]
        is_correct |= (folds == fold) & (votes * signed_weights > 0)
    return bool(min(is_correct[is_bulk].mean(), is_correct[~is_bulk].mean()) >= thresholds.Learning.LEAKAGE_ACCURACY)


def build_encoder(
    sample: LabelledFeatures,
    term_matrix: TermDocumentMatrix,
    labels: Array,
    term_score: TermScore,
    settings: AlgorithmSettings,
    signal_counts: Array | None = None,
) -> tuple[FeatureEncoder, Array]:
    """Select features for `labels`, and return the encoder and its matrix for `sample`.

    The matrix has the held-out scores of `term_score`, since a classifier must learn how reliable that score is on new
    mail.
    """
    selected = select_features(sample, term_matrix, labels, settings, signal_counts)
    median_bins = dict(
        zip(SIGNALS, np.median(compute_log_bins(sample.signals), axis=0).astype(int).tolist(), strict=True)
    )
    encoder = FeatureEncoder(
        term_matrix.terms, np.rint(term_score.weights * WEIGHT_SCALE), term_score.bias, selected, median_bins
    )

    matrix = encoder.build_matrix(sample)
    matrix[:, 0] = term_score.held_out
    return encoder, matrix


def fit_forest(
    matrix: Array, probabilities: Array, group_ids: Array, settings: AlgorithmSettings, threads: int = 1
) -> tuple[Any, Array]:
    """Fit a random forest to `matrix` and `probabilities`, and return its ONNX model and out-of-bag scores.

    This is the default `Fit`. `group_ids` and `threads` are passed to `train_forest`.
    """
    forest = train_forest(
        matrix, probabilities, group_ids, settings.trees, settings.seed, threads, **get_tree_options(settings)
    )
    return convert_forest_to_onnx(forest.trees), forest.out_of_bag


def choose_threshold(personal_scores: Array, false_positive_rate: float) -> float:
    """Return the score that at most `false_positive_rate` of the held-out `personal_scores` exceed, within bounds.

    The bounds are `Verdict.MIN_THRESHOLD` and `Verdict.MAX_THRESHOLD`. The count of exceeding scores may be two
    standard deviations above its expected value, so that one wrong label in a small sample does not set the threshold.
    """
    scores = np.sort(personal_scores[~np.isnan(personal_scores)])[::-1]
    expected_count = false_positive_rate * len(scores)
    max_false_positives = int(np.ceil(expected_count + 2 * np.sqrt(expected_count)))

    threshold = scores[max_false_positives] if max_false_positives < len(scores) else 0
    return round(float(np.clip(threshold, thresholds.Verdict.MIN_THRESHOLD, thresholds.Verdict.MAX_THRESHOLD)), 4)


def _compute_rate(mask: Array) -> float | None:
    """Return the fraction of True in `mask`, or None if it is empty."""
    return round(float(mask.mean()), 4) if len(mask) else None


def check_sample_size(labels: Array) -> str | None:
    """Return the reason why `labels` are too few for cross-validation by row, or None if they suffice."""
    return check_class_sizes(labels, assign_folds(np.arange(len(labels), dtype=np.uint64), labels))


def _serialize_model(onnx_model: Any, metadata: Metadata) -> bytes:
    """Return the file content of `onnx_model` with `metadata`."""
    onnx_model.metadata_props.add(key=METADATA_KEY, value=msgspec.json.encode(metadata).decode())
    return onnx_model.SerializeToString()


def _build_unadapted_metadata(
    settings: AlgorithmSettings, label_model: bytes, learned_relays: tuple[Relay, ...], base_rate_log_odds: float
) -> Metadata:
    """Return the metadata of a model whose term score is the constant `base_rate_log_odds`.

    It records `settings`, the ONNX file `label_model` and the `learned_relays`.
    """
    return Metadata(
        format=MODEL_FORMAT,
        feature_version=FEATURE_VERSION,
        threshold=thresholds.Verdict.MIN_THRESHOLD,
        suspect_words=settings.suspect_words,
        records=settings.records.to_mapping(),
        neutral=[base_rate_log_odds],
        encoder=StoredEncoder(b"", b"", base_rate_log_odds, [], dict.fromkeys(SIGNALS, -1), has_signal_terms=False),
        classifier=LABEL_MODEL_ONLY,
        relays=settings.relays,
        learned_relays=learned_relays,
        label_model=label_model,
    )


def _remove_leaking_fields(sample: Sample, settings: AlgorithmSettings) -> tuple[Sample, list[str]]:
    """Return `sample` with the record fields of `settings` that have label leakage set to 0, and their names."""
    field_names = settings.records.create_parser().feature_names[len(SIGNALS) :]
    leaking_indices = [index for index in range(len(FIELDS), len(field_names)) if has_label_leakage(sample, index)]

    is_retained = ~np.isin(np.arange(len(field_names)), leaking_indices)
    return sample.with_columns(fields=sample.fields * is_retained), [field_names[index] for index in leaking_indices]


def _compute_targets(sample: Sample, labels: Array, term_score: TermScore) -> Array:
    """Return the bulk probability that the classifier learns for each row of `sample`, or NaN to skip the row.

    It combines the label model with `term_score`. A user's label is certain. For a record without text, the label model
    is either confident or has no evidence, so such a record has its element of the adapted `labels` or no target.
    """
    probabilities = expit((sample.log_odds + term_score.held_out) / thresholds.Learning.TEMPERATURE)
    uses_label = sample.is_user_label | (sample.message_flags & MessageFlag.TEXTLESS_RECORD > 0)
    return np.where(uses_label, np.where(labels == UNKNOWN, np.nan, labels), probabilities)


def train_model(
    sample: Sample,
    settings: AlgorithmSettings,
    label_model: bytes,
    fit_classifier: Fit = fit_forest,
    signal_counts: Array | None = None,
    learned_relays: tuple[Relay, ...] = (),
) -> TrainingResult:
    """Adapt the ONNX file `label_model`, which labelled `sample`, and fit a classifier with `fit_classifier`.

    If `sample` has too few examples of a class, the returned model scores with `label_model` alone. `signal_counts` is
    the signals' contingency table over all the mail. `settings` and `learned_relays` are recorded in the model.
    """
    class_counts = np.bincount(sample.label, minlength=UNKNOWN)[:UNKNOWN]
    if signal_counts is not None and len(signal_counts):
        class_counts = class_counts + signal_counts[0].sum(axis=0)
    base_rate_log_odds = compute_base_rate_log_odds(class_counts)
    metadata = _build_unadapted_metadata(settings, label_model, learned_relays, base_rate_log_odds)

    folds = assign_sender_folds(sample, settings.seed)
    skip_reason = check_class_sizes(sample.label, folds)
    if skip_reason:
        metadata.category_terms = adapt_categories(sample, sample.label == BULK, settings.seed)
        onnx_model = build_logistic_function(np.array([0, 0, 1 / thresholds.Learning.TEMPERATURE]))
        facts = TrainingFacts(classifier=LABEL_MODEL_ONLY, threshold=metadata.threshold, skip_reason=skip_reason)
        return TrainingResult(_serialize_model(onnx_model, metadata), facts)

    sample, leaking_fields = _remove_leaking_fields(sample, settings)
    term_matrix = TermDocumentMatrix(sample)
    labels, term_score = adapt_to_site(sample, term_matrix, folds, base_rate_log_odds, settings.seed)
    encoder, matrix = build_encoder(sample, term_matrix, labels, term_score, settings, signal_counts)
    probabilities = _compute_targets(sample, labels, term_score)

    has_target = ~np.isnan(probabilities)
    classifier_input = append_label_columns(matrix, sample.delivery_log_odds)[has_target]
    scores = np.full(sample.row_count, np.nan)
    onnx_model, scores[has_target] = fit_classifier(
        classifier_input, probabilities[has_target], get_validation_groups(sample)[has_target], settings
    )

    # A sender cannot forge being written to, so this mail is personal independently of the term score. Labels and votes
    # would bias the threshold upwards, because users mostly label the model's errors.
    is_trusted = (sample.label == PERSONAL) & mark_trusted(sample.message_flags, sample.relation_flags)
    threshold = choose_threshold(scores[is_trusted], settings.false_positive_rate)
    is_labelled = labels != UNKNOWN
    is_predicted_bulk = scores > threshold

    facts = TrainingFacts(
        classifier=settings.classifier,
        sample_size=sample.row_count,
        bulk_examples=int((labels == BULK).sum()),
        personal_examples=int((labels == PERSONAL).sum()),
        self_labelled=int((is_labelled & (sample.label == UNKNOWN)).sum()),
        leaking_fields=leaking_fields,
        threshold=threshold,
        held_out_error=_compute_rate((is_predicted_bulk != (labels == BULK))[is_labelled]),
        held_out_false_positive_rate=_compute_rate(is_predicted_bulk[is_trusted]),
        held_out_recall=_compute_rate(is_predicted_bulk[sample.label == BULK]),
    )
    metadata = msgspec.structs.replace(
        metadata,
        threshold=threshold,
        neutral=[0.0, *np.median(matrix[:, 1:], axis=0).tolist()],
        encoder=encoder.to_stored(),
        classifier=settings.classifier,
        category_terms=adapt_categories(sample, labels == BULK, settings.seed),
        familiar=float(encoder.encode(sample.take(slice(0, _DRIFT_BASELINE_ROW_COUNT)))[1].mean()),
    )
    return TrainingResult(_serialize_model(onnx_model, metadata), facts)
