"""The label model: boosted trees that map behavioural features to the log odds of bulk mail, in an ONNX file.

The file embeds the category model, which maps the same features to the category of a bulk message.
docs/label-model.md is the card of the model that ships with the package.
"""

from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.table import Array
from bulksift.models.learn.behaviour import BEHAVIOUR_FEATURES
from bulksift.models.learn.category_scores import SPAM_COLUMN, compute_authentication_log_odds
from bulksift.models.learn.metadata import INPUT, LABEL_MODEL_KEY, OUTPUT, LabelModelMetadata

SHIPPED_LABEL_MODEL = Path(__file__).with_name("label_model.onnx")


class LabelModel:
    """A loaded label model. Loading executes no code from the file, and an instance is thread-safe."""

    def __init__(self, model_bytes: bytes, model_name: str = "label model") -> None:
        """Load the ONNX model in `model_bytes`. Raise `InputError`, citing `model_name`, if it is invalid."""
        from bulksift.models.learn.inference import create_session

        self.data = model_bytes
        self._model_name = model_name
        try:
            self._session = create_session(model_bytes)
            metadata_json = self._session.get_modelmeta().custom_metadata_map[LABEL_MODEL_KEY]
            self.metadata = msgspec.json.decode(metadata_json, type=LabelModelMetadata)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{model_name}: not a bulksift label model, or a corrupt one") from error

        # Features are found by name, and one that this release does not compute is NaN.
        names = list(self.metadata.medians)
        self._columns = np.array(
            [BEHAVIOUR_FEATURES.index(name) if name in BEHAVIOUR_FEATURES else -1 for name in names]
        )
        self._removed_columns = np.flatnonzero(self._columns < 0)

    def _compute_outputs(self, behaviour_matrix: Array) -> Array:
        """Return the graph's outputs, with one row for each row of `behaviour_matrix`."""
        features = behaviour_matrix.take(self._columns, axis=1)
        if len(self._removed_columns):
            features[:, self._removed_columns] = np.nan
        return self._session.run([OUTPUT], {INPUT: features})[0]

    def compute_log_odds(self, behaviour_matrix: Array) -> Array:
        """Return the log odds of bulk mail for each row of `behaviour_matrix`, given equally frequent classes."""
        return self._compute_outputs(behaviour_matrix)[:, 0]

    @cached_property
    def _category_model(self) -> LabelModel:
        """The embedded category model, which is loaded when the first bulk message needs it."""
        return LabelModel(self.metadata.category_model, f"{self._model_name} (category model)")

    def compute_category_log_odds(self, behaviour_matrix: Array, message_flags: Array) -> Array:
        """Return the log odds of spam and of a notification for each row of `behaviour_matrix` and `message_flags`.

        They are NaN if the file has no category model.
        """
        if not (self.metadata.category_model and len(behaviour_matrix)):
            return np.full((len(behaviour_matrix), 2), np.nan, np.float32)

        log_odds = self._category_model._compute_outputs(behaviour_matrix)
        log_odds[:, SPAM_COLUMN] += compute_authentication_log_odds(message_flags)
        return log_odds


def read_label_model(path: str) -> bytes:
    """Return the content of the label model file at `path`, or of the shipped model if `path` is empty."""
    try:
        return Path(path or SHIPPED_LABEL_MODEL).read_bytes()
    except OSError as error:
        raise InputError(f"label_model: {path or SHIPPED_LABEL_MODEL}: {error.strerror}") from error


def load_label_model(path: str) -> LabelModel:
    """Load the label model file at `path`, or the shipped model if `path` is empty."""
    return LabelModel(read_label_model(path), path or SHIPPED_LABEL_MODEL.name)
