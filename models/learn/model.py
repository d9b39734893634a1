"""A trained model: one ONNX file that contains the forest and, as metadata, everything else that scoring needs."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.errors import InputError
from bulksift.features.core.table import Array
from bulksift.features.extract import batch_messages, extract_deliveries, extract_match_features, extract_model_input
from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.mail.message import Message
from bulksift.features.provider.settings import Records
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.tables import MatchFeatures, ModelInput
from bulksift.models.campaigns.sender_profiles import build_unknown_senders
from bulksift.models.learn.behaviour import build_behaviour_matrix
from bulksift.models.learn.category_scores import CategoryTerms, decide_categories
from bulksift.models.learn.encoder import FeatureEncoder, append_label_columns
from bulksift.models.learn.label_model import LabelModel
from bulksift.models.learn.labels import BULK
from bulksift.models.learn.metadata import INPUT, LABEL_MODEL_ONLY, METADATA_KEY, OUTPUT, read_metadata
from bulksift.models.learn.output import Row, format_rows
from bulksift.models.learn.scoring_index import ScoringIndex
from bulksift.models.learn.training_facts import TrainingFacts
from bulksift.models.learn.verdicts import UNREADABLE_DEFAULTS, decide_verdicts
from bulksift.models.tables import Predictions, Verdicts

if TYPE_CHECKING:
    import email.message

MODEL_FILE = "model.onnx"
type Scorable = bytes | os.PathLike[str] | email.message.Message  # a `str` could be a path or a text
_ROW_BATCH_SIZE = 4096


class TrainingResult(NamedTuple):
    model: bytes
    facts: TrainingFacts


class Model:
    """Scores raw messages with a forest and, for the model of a run or a store, with its `scoring_index`.

    Loading executes no code from the file, and an instance is thread-safe.
    """

    def __init__(
        self, model_bytes: bytes, model_name: str = "model", scoring_index: ScoringIndex | None = None
    ) -> None:
        """Load the ONNX model in `model_bytes`. Raise `InputError`, citing `model_name`, if the model is invalid.

        `scoring_index` supplies the campaigns, correspondents and user labels of a run or store.
        """
        from bulksift.models.learn.inference import create_session

        self.data = model_bytes
        self.scoring_index = scoring_index
        try:
            self._session = create_session(model_bytes)
            self.metadata = read_metadata(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY], model_name)
            label_model_bytes = self.metadata.label_model
            self.label_model = LabelModel(label_model_bytes, model_name) if label_model_bytes else None
        except InputError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{model_name}: not a bulksift model, or a corrupt one") from error

        self.threshold = self.metadata.threshold  # a higher score is bulk
        self.suspect_words = self.metadata.suspect_words
        self.records = Records.from_mapping(self.metadata.records)
        self.set_boundary(TrustBoundary(relays=self.metadata.learned_relays, named_relays=self.metadata.relays))
        self.encoder = FeatureEncoder.from_stored(self.metadata.encoder)

    @cached_property
    def _category_terms(self) -> CategoryTerms | None:
        """The site's term scores for the categories, if it had enough examples."""
        return CategoryTerms(self.metadata.category_terms) if self.metadata.category_terms else None

    @property
    def is_adapted(self) -> bool:
        """Whether a classifier was trained on the site's mail. Otherwise the label model scores by itself."""
        return self.metadata.classifier != LABEL_MODEL_ONLY

    def set_boundary(self, boundary: TrustBoundary) -> None:
        """Set the trust `boundary` and rebuild `parser` with it.

        The parser is created with `at_delivery=True`, because a message may be scored before the receiving server has
        added its authentication results.
        """
        self.boundary = boundary
        self.parser = self.records.create_parser().with_boundary(boundary, at_delivery=True)

    def predict(self, feature_matrix: Array, behaviour_matrix: Array) -> Array:
        """Return the bulk probability for each row of `feature_matrix`, from `encoder`, and of `behaviour_matrix`."""
        if self.label_model:
            feature_matrix = append_label_columns(feature_matrix, self.label_model.compute_log_odds(behaviour_matrix))
        return self._session.run([OUTPUT], {INPUT: feature_matrix})[0][:, 0]

    def compute_scores(self, features: ModelInput, behaviour_matrix: Array) -> tuple[Array, Array]:
        """Return the bulk probability and the percentage of known header shapes per row of `features`.

        `behaviour_matrix` has the behavioural features of the same messages.
        """
        scores = np.empty(features.row_count, np.float32)
        known_header_percent = np.empty(features.row_count, np.uint8)

        for start in range(0, features.row_count, _ROW_BATCH_SIZE):
            rows = slice(start, start + _ROW_BATCH_SIZE)
            batch = features if features.row_count <= _ROW_BATCH_SIZE else features.take(rows)
            feature_matrix, known_header_percent[rows] = self.encoder.encode(batch)
            scores[rows] = self.predict(feature_matrix, behaviour_matrix[rows])
        return scores, known_header_percent

    def score_at_delivery(self, features: ModelInput, behaviour_matrix: Array) -> tuple[Array, Array]:
        """Return `compute_scores` for `features` and a `behaviour_matrix` without evidence from threads or clusters.

        The label model has no evidence on a record without text, so such a record scores NaN unless `is_adapted`.
        """
        scores, known_header_percent = self.compute_scores(features, behaviour_matrix)
        if not self.is_adapted:
            scores[features.message_flags & MessageFlag.TEXTLESS_RECORD > 0] = np.nan
        return scores, known_header_percent

    def compute_category_log_odds(self, features: ModelInput, behaviour_matrix: Array) -> Array:
        """Return the log odds of spam and of a notification for each row of `features` and `behaviour_matrix`.

        They are NaN for a model of format 1 or 2.
        """
        if not self.label_model:
            return np.full((features.row_count, 2), np.nan)

        log_odds = self.label_model.compute_category_log_odds(behaviour_matrix, features.message_flags)
        return log_odds + self._category_terms.compute_log_odds(features) if self._category_terms else log_odds

    def assign_categories(
        self,
        features: ModelInput,
        behaviour_matrix: Array,
        is_bulk: Array,
        campaign_categories: Array,
        category_labels: Array,
    ) -> Array:
        """Return the category of each row of `features` and `behaviour_matrix`; `NO_CATEGORY` unless `is_bulk`.

        `campaign_categories` and `category_labels` are passed to `decide_categories`.
        """
        categories = np.zeros(features.row_count, np.uint8)
        bulk_rows = np.flatnonzero(is_bulk)
        for start in range(0, len(bulk_rows), _ROW_BATCH_SIZE):
            rows = bulk_rows[start : start + _ROW_BATCH_SIZE]
            batch = ModelInput.from_tables(features).take(rows)
            log_odds = self.compute_category_log_odds(batch, behaviour_matrix[rows])
            categories[rows] = decide_categories(
                log_odds, batch.message_flags, campaign_categories[rows], category_labels[rows]
            )
        return categories

    def classify_features(self, features: ModelInput) -> Predictions:
        """Return the predictions for `features`, which must be `MatchFeatures` if there is a `scoring_index`."""
        index = self.scoring_index
        if index:
            features, senders = index.look_up_senders(cast(MatchFeatures, features))
        else:
            senders = build_unknown_senders(features.row_count)
        behaviour_matrix = build_behaviour_matrix(features, senders)
        score, known_header_percent = self.score_at_delivery(features, behaviour_matrix)

        evidence = None
        campaign = np.zeros(features.row_count, np.uint64)
        campaign_categories = category_labels = np.zeros(features.row_count, np.uint8)
        if index:
            evidence = index.collect_evidence(cast(MatchFeatures, features), senders, score > self.threshold)
            campaign = evidence.campaign
            campaign_categories = index.look_up_categories(campaign)
            category_labels = evidence.category_labels

        verdict, basis = decide_verdicts(score, self.threshold, evidence)
        return Predictions(
            campaign=campaign,
            score=score,
            verdict=verdict,
            basis=basis,
            category=self.assign_categories(
                features, behaviour_matrix, verdict == BULK, campaign_categories, category_labels
            ),
            known_header_percent=known_header_percent,
        )

    def classify_messages(self, messages: Sequence[Message]) -> Predictions:
        """Return the predictions for a batch of parsed `messages`."""
        suspect_words = self.suspect_words
        predictions = self.classify_features(
            extract_match_features(messages, suspect_words)
            if self.scoring_index
            else extract_model_input(messages, suspect_words)
        )

        unreadable_rows = [row for row, message in enumerate(messages) if message.problem]
        if unreadable_rows:
            for name, column in predictions.items():
                column[unreadable_rows] = UNREADABLE_DEFAULTS.get(name, 0)
        return predictions

    def build_verdicts(self, messages: Sequence[Message]) -> Verdicts:
        """Return a table of the predictions for `messages`, with the columns of `extract_deliveries`."""
        return Verdicts(**extract_deliveries(messages), **self.classify_messages(messages))

    def measure_drift(self, known_percent_sum: float, message_count: int) -> float | None:
        """Return the relative decrease of the mean `known_header_percent` from its value in training.

        `known_percent_sum` is the sum of `known_header_percent` over `message_count` messages. Returns None if
        `message_count` is 0 or the model has no training value.
        """
        training_percent = self.metadata.familiar
        return (
            round(max(1 - known_percent_sum / message_count / training_percent, 0), 3)
            if training_percent and message_count
            else None
        )

    def score(self, message: Scorable, source: str = "-") -> Row:
        """Score `message` and return its output row, with `source` as its source field.

        An unparsable message sets the row's `problem` field and raises no exception.
        """
        return next(format_rows(self.build_verdicts([self.parser.parse_bytes(source, _read_message_bytes(message))])))

    def score_many(self, messages: Iterable[Scorable]) -> Iterator[Row]:
        """Yield an output row for each of `messages`, in order, with its 1-based index as `source`.

        Messages are scored in batches, which is faster than calling `score` for each.
        """
        parsed_messages = (
            self.parser.parse_bytes(f"#{message_number}", _read_message_bytes(message))
            for message_number, message in enumerate(messages, 1)
        )
        return self.iterate_rows(map(self.build_verdicts, batch_messages(parsed_messages)))

    def iterate_rows(self, verdict_batches: Iterable[Verdicts]) -> Iterator[Row]:
        """Yield an output row per message of `verdict_batches`, then call `log_drift_warning` for all messages."""
        known_percent_sum = 0
        message_count = 0
        for block in verdict_batches:
            known_percent_sum += int(block.known_header_percent.sum())
            message_count += int(np.count_nonzero(block.problem == b""))
            yield from format_rows(block)
        log_drift_warning(self.measure_drift(known_percent_sum, message_count), message_count)


def log_drift_warning(drift: float | None, message_count: int) -> None:
    """Log a warning if `drift` is at least `Verdict.DRIFT` and `message_count` at least `Verdict.DRIFT_MESSAGES`."""
    if drift and drift >= thresholds.Verdict.DRIFT and message_count >= thresholds.Verdict.DRIFT_MESSAGES:
        logging.getLogger(__name__).warning(
            "this mail is unlike what the model learnt from (drift %.2f), so its verdicts may be wrong; "
            "train on such mail with `run`",
            drift,
        )


def _read_message_bytes(message: Scorable) -> bytes:
    """Return the raw bytes of `message`. Raise `InputError` for an unreadable path, `TypeError` for other types."""
    if isinstance(message, bytes | bytearray | memoryview):
        return bytes(message)
    if isinstance(message, os.PathLike):
        try:
            return Path(message).read_bytes()
        except OSError as error:
            raise InputError(f"{os.fspath(message)}: {error.strerror}") from error
    if hasattr(message, "as_bytes"):
        return message.as_bytes()
    raise TypeError(f"message must be bytes, a Path or an email.message.Message, not {type(message).__name__}")
