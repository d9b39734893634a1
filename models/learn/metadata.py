"""The metadata of a model file: JSON, stored in the ONNX metadata."""

from typing import Any

import msgspec

from bulksift.features.core.errors import InputError
from bulksift.features.mail.boundary import Relay

MODEL_FORMAT = 3
METADATA_KEY = "bulksift"
LABEL_MODEL_KEY = "bulksift label model"
LABEL_MODEL_ONLY = "label-model"  # the `classifier` of a model that was not adapted to a site
INPUT = "features"  # the names of the ONNX tensors
OUTPUT = "bulk"

# Model format 1 and run format 1 identify signals and fields by their index in these lists.
FORMAT_1_SIGNALS = [
    "text_chars",
    "line_length",
    "exclamations",
    "questions",
    "currency_signs",
    "suspect_words",
    "signature",
    "sealed",
    "code",
    "unsubscribe",
    "automated",
    "html",
    "html_only",
    "tags",
    "tables",
    "images",
    "hidden_chars",
    "attachments",
    "links",
    "link_hosts",
    "links_to_sender",
    "links_to_address",
    "longest_link",
    "subject_chars",
    "subject_shouts",
    "subject_gap",
    "subject_exclamations",
    "sender_named",
    "sender_digits",
    "sender_is_role",
    "reply_elsewhere",
    "to_count",
    "cc_count",
    "to_named",
    "to_self",
    "id_from_sender",
    "date_skew",
    "mailer_named",
    "urgent",
    "organization",
    "dkim_aligned",
    "words",
    "capitals_percent",
    "numbers_percent",
    "foreign_percent",
]
FORMAT_1_FIELDS = [
    "sender",
    "sender_domain",
    "sender_tld",
    "sender_shape",
    "mailer",
    "header_set",
    "format",
    "charset",
    "encoding",
    "attachment_type",
    "to_shape",
    "id_shape",
    "date_shape",
    "zone",
]


class StoredEncoder(msgspec.Struct):
    """The fields of `FeatureEncoder`. In JSON, bytes are in base64."""

    terms: bytes
    weights: bytes
    bias: float
    selected: list[int]
    signals: dict[str, int] = {}
    has_signal_terms: bool = True  # as in formats 1 and 2


class StoredCategoryTerms(msgspec.Struct):
    """The arrays of `CategoryTerms`, as little-endian bytes."""

    terms: bytes
    weights: bytes  # two for each term
    biases: list[float]


class _Versioned(msgspec.Struct):
    format: int


class Metadata(msgspec.Struct):
    format: int
    feature_version: int
    threshold: float  # a higher score is bulk
    suspect_words: tuple[str, ...]
    records: dict[str, Any]  # the settings' table
    neutral: list[float]  # a typical value of each of the classifier's features
    encoder: StoredEncoder = msgspec.field(name="design")
    classifier: str = "forest"
    familiar: float = 0  # the mean percentage of known header shapes in the training mail; 0 if not recorded
    relays: tuple[str, ...] = ()  # as configured in the settings
    learned_relays: tuple[Relay, ...] = ()
    label_model: bytes = b""  # its ONNX file, in base64; formats 1 and 2 have none
    category_terms: StoredCategoryTerms | None = None  # None if the site had too few examples


class LabelModelMetadata(msgspec.Struct):
    medians: dict[str, float]  # the input features in column order, each with its median in training
    category_model: bytes = b""  # a file of the same format, with two outputs


def read_metadata(metadata_json: str, model_name: str) -> Metadata:
    """Parse `metadata_json`, in any format version up to `MODEL_FORMAT`.

    Raises `InputError`, citing `model_name`, for a later version, and `msgspec.DecodeError` for other invalid input.
    """
    version = msgspec.json.decode(metadata_json, type=_Versioned).format
    if version > MODEL_FORMAT:
        raise InputError(f"{model_name}: written by a later bulksift (model format {version})")

    metadata = msgspec.json.decode(metadata_json, type=Metadata)
    if version == 1:  # format 1 stored typical values only for the signals that the forest reads
        neutral_by_feature = dict(zip(metadata.encoder.selected, metadata.neutral[1:], strict=True))
        metadata.encoder.signals = {
            signal: int(neutral_by_feature.get(index, -1)) for index, signal in enumerate(FORMAT_1_SIGNALS)
        }
    return metadata
