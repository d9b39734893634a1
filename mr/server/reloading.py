"""Reloading of a model whenever its files change, with exponential backoff after a failure."""

import logging
import math
import os
from time import monotonic

from bulksift.features.core.errors import InputError
from bulksift.models.learn.model import Model
from bulksift.mr import datasets as ds
from bulksift.mr.io.manifest import RUN_FILE
from bulksift.mr.io.paths import get_filesystem, is_remote_path
from bulksift.mr.store.loader import load_model
from bulksift.mr.weeks import WEEK_GLOB

_MIN_RETRY_SECONDS = 1
_MAX_RETRY_SECONDS = 60
_RETRY_SECONDS_PER_LOAD_SECOND = 10  # so that retries take at most a tenth of the time, however large the model is
_WARNING_INTERVAL_SECONDS = 600
_LOADED_DATASETS = (ds.SIGNATURES, ds.CORRESPONDENT_PAIRS, ds.SENDER_PROFILES, ds.LABELS, ds.CAMPAIGNS)
_WARM_UP_MESSAGE = (
    b"From: a@b.c.example\nContent-Type: text/html\n\n<p style='color:red'>\xd1\x8f <a href='http://d.e.example'>x"
)
log = logging.getLogger(__name__)


def _read_model_version(model_path: str) -> object:
    """Return a value that changes whenever the model at `model_path` or a store's labels change."""
    filesystem = get_filesystem(model_path)
    if model_path.endswith(".onnx") or os.path.isfile(model_path):
        return filesystem.list_entries(os.path.realpath(model_path) if os.path.exists(model_path) else model_path)

    manifest = filesystem.read(f"{model_path}/{RUN_FILE}")
    if not manifest:
        return filesystem.list_names(f"{model_path}/state"), filesystem.read_matching_files(
            model_path, f"weeks/{WEEK_GLOB}/{RUN_FILE}"
        )

    # A run loads without error while a table's files are still missing. On HDFS, each listing would start a JVM.
    datasets = () if is_remote_path(model_path) else _LOADED_DATASETS
    return manifest, [filesystem.list_entries(f"{model_path}/{dataset.name}") for dataset in datasets]


def _load_and_warm_up_model(model_path: str) -> Model:
    """Load the model at `model_path`, score `_WARM_UP_MESSAGE`, and return the model.

    Raise `InputError` if the model was trained on structured records instead of raw mail.
    """
    model = load_model(model_path)
    if model.parser.schema:
        raise InputError(f"{model_path}: was trained on a provider's records, and spamd's clients send mail")

    model.score(_WARM_UP_MESSAGE)  # triggers lazy initialization before the fork
    return model


class ModelReloader:
    """Polls `model_path`, and exposes the latest successfully loaded model as `model`.

    A failed load is retried even if the version stays the same, because a copy may write the manifest first.
    """

    def __init__(self, model_path: str) -> None:
        self._model_path = model_path
        self._loaded_version = self._polled_version = self._attempted_version = _read_model_version(model_path)
        self.model = _load_and_warm_up_model(model_path)
        self._reset_backoff()

    def _reset_backoff(self) -> None:
        """Clear the retry delay and the warning rate limit."""
        self._backoff_seconds = 0.0  # 0 unless the last load failed
        self._retry_time = -math.inf
        self._warning_time = -math.inf

    def _log_throttled_warning(self, error: Exception) -> None:
        """Log `error`, at most once per `_WARNING_INTERVAL_SECONDS`."""
        if monotonic() >= self._warning_time:
            self._warning_time = monotonic() + _WARNING_INTERVAL_SECONDS
            log.warning("keeping the current model; the reload will be retried: %s", error)

    def _is_load_due(self, version: object, previous_version: object) -> bool:
        """Return whether to load the model with `version` now.

        After a failed load, return False until the retry time, unless `version` differs from the failed version and
        equals `previous_version`, the result of the previous poll. A file that is still being written is therefore not
        loaded on every poll.
        """
        if not self._backoff_seconds:
            return True
        if version != self._attempted_version and version == previous_version:
            self._backoff_seconds = 0
            return True
        return monotonic() >= self._retry_time

    def _schedule_retry(self, load_seconds: float) -> None:
        """Double the backoff and set the next retry time.

        The delay is at least `_RETRY_SECONDS_PER_LOAD_SECOND` times `load_seconds`, the duration of the failed load.
        """
        self._backoff_seconds = min(max(2 * self._backoff_seconds, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)
        self._retry_time = monotonic() + max(self._backoff_seconds, _RETRY_SECONDS_PER_LOAD_SECOND * load_seconds)

    def reload_model_if_changed(self) -> bool:
        """Reload the model if its files changed and no backoff applies, and return whether `model` was replaced."""
        try:
            version = _read_model_version(self._model_path)
        except Exception as error:
            self._log_throttled_warning(error)
            return False

        previous_version, self._polled_version = self._polled_version, version
        if version == self._loaded_version:
            self._reset_backoff()
            return False
        if not self._is_load_due(version, previous_version):
            return False

        self._attempted_version = version
        start_time = monotonic()
        try:
            self.model = _load_and_warm_up_model(self._model_path)
        except Exception as error:  # a partial copy can fail in any of the decoders
            self._schedule_retry(monotonic() - start_time)
            self._log_throttled_warning(error)
            return False

        self._loaded_version = version
        self._reset_backoff()
        return True
