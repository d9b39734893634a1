"""The manifest of a run, `run.json`: what the run contains and how it was produced."""

import json
import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from bulksift.features.core.errors import InputError
from bulksift.features.extract import FEATURE_VERSION
from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.signals.catalogue import FIELDS, SIGNALS
from bulksift.models.learn.training_facts import TrainingFacts
from bulksift.mr.io.json_records import encode_record
from bulksift.mr.io.paths import get_filesystem

RUN_FORMAT = 2
RUN_FILE = "run.json"
_FORMAT_NAME = "bulksift run"
_BULKSIFT_DOCUMENT_PREFIX = re.compile(rb'\{\s*"format": ?"bulksift (?:run|store)"')


class RunKind(Enum):
    """The command that produced a run."""

    SCORED = auto()  # by `score`, which applies a model and does not cluster
    CLUSTERED = auto()  # by `run`
    WEEK = auto()  # by `reprocess`: a clustered run in a store


class Summary(msgspec.Struct, kw_only=True):
    """The keys of a run's summary that bulksift reads back."""

    read: int
    duplicates: int
    unreadable: int
    messages: int
    campaigns: int
    in_campaigns: int
    bulk: int
    personal: int
    unknown: int
    newsletter: int = 0  # earlier releases had no categories
    notification: int = 0
    spam: int = 0
    no_model_reason: str | None = msgspec.field(name="no_model")
    leaking_fields: list[str] = msgspec.field(name="left_out")
    problems: dict[str, int] = {}  # the count of unreadable messages by cause
    drift: float | None = None


class InputFingerprint(msgspec.Struct, frozen=True, kw_only=True):
    """Identifies the inputs of a week's result.

    Stores keep digests of `to_mapping()`, so a change of the stored keys or of their order makes all weeks stale.
    """

    mail: str
    settings: str
    label_revision: int = msgspec.field(name="labels")
    features: str | int  # a digest; in format 1, the feature version
    previous_week: str = msgspec.field(name="earlier")  # the digest of that week's fingerprint

    def to_mapping(self) -> dict[str, Any]:
        """Return the fields as a dictionary with the stored keys, in the stored order."""
        return msgspec.to_builtins(self)


class WeekRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The name, version and input fingerprint of a run that is a week of a store."""

    name: str
    number: int
    version: int
    input_fingerprint: InputFingerprint = msgspec.field(name="basis")


class StageRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The statistics of one pipeline stage."""

    name: str = msgspec.field(name="stage")
    splits: int | None = None
    shuffled_bytes: int | None | UnsetType = UNSET  # None if the engine does not measure it
    seconds: float
    largest_canopy: int | None = None


class Manifest(msgspec.Struct, kw_only=True, omit_defaults=True, dict=True):
    """The content of `run.json`. Field order is the stored key order, and defaults are not stored."""

    format: str
    version: int
    feature_version: int
    contents: list[str]
    inputs: list[str] | None = None
    runner: str
    shards: int
    summary_mapping: dict[str, Any] = msgspec.field(name="summary")  # exposed to users with its stored keys and order
    settings: dict[str, Any]
    stages: list[StageRecord]
    boundary: TrustBoundary | None = None

    # Set unless the `kind` is SCORED.
    training: TrainingFacts | None = None
    signals: list[dict[str, Any]] | None = None  # the rows of `rank_signals`
    best_signals: list[int] | None = None

    # Set if the `kind` is CLUSTERED.
    generation: int | None = None

    # Set if the `kind` is WEEK.
    packs: list[str] | None = None
    week: WeekRecord | None = None

    signal_names: Sequence[str] = ()
    field_names: Sequence[str] = ()

    @cached_property
    def summary(self) -> Summary:
        """`summary_mapping` as a typed record."""
        return msgspec.convert(self.summary_mapping, Summary)

    @property
    def kind(self) -> RunKind:
        """The `RunKind`: WEEK if `week` is set, else CLUSTERED if `training` is set, else SCORED."""
        if self.week is not None:
            return RunKind.WEEK
        return RunKind.SCORED if self.training is None else RunKind.CLUSTERED

    @property
    def is_clustered(self) -> bool:
        """Whether the run clustered its mail, that is, `kind` is not `RunKind.SCORED`."""
        return self.kind is not RunKind.SCORED

    @property
    def has_model(self) -> bool:
        """Whether the run has a model, that is, `summary.no_model_reason` is not set."""
        return not self.summary.no_model_reason

    @property
    def training_sample_size(self) -> int:
        """The number of messages in the run's training sample, or 0 if the run trained no model."""
        return (self.training.sample_size or 0) if self.training else 0

    def require_week(self, run_path: str) -> WeekRecord:
        """Return the `week` record. Raise an `InputError` that names `run_path` if the run is not a store's week."""
        if self.week is None:
            raise InputError(f"{run_path}: not a week of a store")
        return self.week


class _SummarySchema(msgspec.Struct):
    summary: Summary


def create_manifest(**field_values: Any) -> Manifest:
    """Return a `Manifest` with `field_values`, and with the versions and column names of this release."""
    return Manifest(
        format=_FORMAT_NAME,
        version=RUN_FORMAT,
        feature_version=FEATURE_VERSION,
        signal_names=SIGNALS,
        field_names=FIELDS,
        **field_values,
    )


def write_manifest(run_directory: str, manifest: Manifest) -> None:
    """Write `manifest` to `run.json` in `run_directory`."""
    get_filesystem(run_directory).write(f"{run_directory}/{RUN_FILE}", encode_record(manifest, indent=1))


def validate_manifest(parsed_json: Any, run_directory: str) -> Manifest | None:
    """Convert `parsed_json` to a `Manifest`, or return None if `parsed_json` is not a run's manifest.

    Raises an `InputError` that names `run_directory` if the version exceeds `RUN_FORMAT`, or a field is missing or
    invalid.
    """
    if not isinstance(parsed_json, dict) or parsed_json.get("format") != _FORMAT_NAME:
        return None
    if isinstance(parsed_json.get("version"), int) and parsed_json["version"] > RUN_FORMAT:
        raise InputError(f"{run_directory}: written by a later bulksift (run format {parsed_json['version']})")

    try:
        msgspec.convert(parsed_json, _SummarySchema)
        return msgspec.convert(parsed_json, Manifest)
    except msgspec.ValidationError as error:
        raise InputError(f"{run_directory}/{RUN_FILE}: truncated or corrupt ({error})") from error


def read_manifest(run_directory: str) -> Manifest | None:
    """Return the manifest of the run in `run_directory`, or None if the directory contains no run."""
    manifest_json = get_filesystem(run_directory).read(f"{run_directory}/{RUN_FILE}")
    if manifest_json is None:
        return None

    try:
        return validate_manifest(json.loads(manifest_json), run_directory)
    except ValueError as error:
        raise InputError(f"{run_directory}/{RUN_FILE}: truncated or corrupt ({error})") from error


def is_bulksift_document(path: str) -> bool:
    """Return whether the file `path` starts like a run's manifest or a store's state. The file may be truncated."""
    return _BULKSIFT_DOCUMENT_PREFIX.match(get_filesystem(path).read(path) or b"") is not None
