"""The result-affecting settings, with their defaults and ranges. docs/settings.md documents each setting."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Annotated

import msgspec

from bulksift.features.core.config_validation import Section, Text, WordList, require_choice, require_range
from bulksift.features.core.errors import InputError
from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.mail.relays import NamedRelays
from bulksift.features.provider.settings import Records
from bulksift.features.thresholds import Learning

CLASSIFIERS = (
    *("forest", "tree", "tree-entropy", "knn", "knn-weighted", "naive-bayes", "naive-bayes-histogram"),
    *("naive-bayes-kernel", "gaussian-bayes", "svm-linear", "svm-rbf", "svm-poly", "svm-tanh"),
)
SELECTIONS = (
    "gain-ratio",
    "gain",
    "chi2",
    "relief",
    "relieff",
    "wrapper-forward",
    "wrapper-backward",
    "wrapper-random",
    "importance",
)


def describe_missing_extra(module_name: str, feature_name: str) -> str | None:
    """Return an error message stating that `feature_name` requires `module_name`, or None if it is installed."""
    if find_spec(module_name) is None:
        return (
            f'{feature_name} needs {module_name}; install it with pip install ".[workbench]" in bulksift\'s directory'
        )
    return None


@dataclass(frozen=True)
class AlgorithmSettings(Section):
    # Clustering
    eps: Annotated[float, require_range(0.0, 0.9)] = 0.4
    min_points: Annotated[int, require_range(2, 100)] = 3
    many_mailboxes: Annotated[int, require_range(2, 1000)] = 20
    weighting: Annotated[str, require_choice("robust", "classic")] = "robust"
    vocabulary: Annotated[int, require_range(1000, 50_000_000)] = 4_000_000
    canopy_keys: Annotated[int, require_range(1, 64)] = 16
    signals: Annotated[int, require_range(1)] = 200
    signal_share: Annotated[float, require_range(0.0, 1.0)] = 0.0
    series_eps: Annotated[float, require_range(0.0, 0.9)] = 0.35

    # Learning
    label_model: Text = ""
    classifier: Annotated[str, require_choice(*CLASSIFIERS)] = "forest"
    selection: Annotated[str, require_choice(*SELECTIONS)] = "gain-ratio"
    max_depth: Annotated[int, require_range(0)] = 0
    min_leaf: Annotated[int, require_range(1)] = 3
    pruning: Annotated[float, require_range(0.0, 0.5)] = 0.0
    neighbours: Annotated[int, require_range(1, 10)] = 5
    bulk_prior: Annotated[float, require_range(0.0, 0.999)] = 0.0
    trees: Annotated[int, require_range(1, 2000)] = 50
    features: Annotated[int, require_range(1, 10_000)] = 40
    sample: Annotated[int, require_range(300, 1_000_000)] = 12_000
    false_positive_rate: Annotated[float, require_range(0.0, 0.5)] = 0.005
    suspect_words: WordList = ()
    relays: WordList = ()
    learn_relays: Annotated[bool, msgspec.Meta(description="true or false")] = True
    authserv_ids: WordList = ()
    seed: Annotated[int, require_range(0, 2**31 - 1)] = 0

    records: Records = field(default_factory=Records)

    def __post_init__(self) -> None:
        """Validate the field ranges and the syntax of each entry in `relays`."""
        super().__post_init__()
        NamedRelays(self.relays)  # raises for an entry that is neither a host nor a network

    def override_boundary(self, boundary: TrustBoundary) -> TrustBoundary:
        """Return a copy of `boundary` with the configured `relays` and `authserv_ids`, where those are non-empty.

        The learned relays of `boundary` are removed if `learn_relays` is False.
        """
        return msgspec.structs.replace(
            boundary,
            relays=boundary.relays if self.learn_relays else (),
            named_relays=self.relays or boundary.named_relays,
            named_authserv_ids=self.authserv_ids or boundary.named_authserv_ids,
        )

    def compute_sample_size(self, message_count: int) -> int:
        """Return the training sample size for a run of `message_count` messages.

        The `sample` setting is the minimum. It is scaled by the square root of `message_count`, up to
        `Learning.MAX_SAMPLE_SIZE`, because larger providers have more varied mail.
        """
        growth = (message_count / Learning.SAMPLE_GROWTH_MIN_MESSAGES) ** 0.5
        return max(self.sample, min(int(self.sample * growth), Learning.MAX_SAMPLE_SIZE))

    def check_classifier_serializable(self) -> None:
        """Raise `InputError` if the configured `classifier` cannot be serialized to ONNX. Call this before training."""
        if self.classifier.startswith("naive-bayes-"):
            raise InputError(
                f"{self.classifier} has no ONNX form, so it can be compared but not stored; naive-bayes can"
            )
        if not self.classifier.startswith(("forest", "tree")):
            error_message = describe_missing_extra("skl2onnx", f"storing {self.classifier}")
            if error_message:
                raise InputError(error_message)
