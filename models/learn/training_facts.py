"""How a run obtained its model: the `training` record of the run's manifest."""

import msgspec
from msgspec import UNSET, UnsetType


class TrainingFacts(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Field order is the stored key order, and defaults are not stored."""

    # Set if the run trained its model. A held-out rate is None if there was no held-out mail to measure it on.
    classifier: str | None = None
    sample_size: int | None = msgspec.field(default=None, name="sample")
    bulk_examples: int | None = None
    personal_examples: int | None = None
    self_labelled: int | None = None  # examples of which only the adapted model is confident
    leaking_fields: list[str] | None = msgspec.field(default=None, name="left_out")
    threshold: float | None = None
    held_out_error: float | None | UnsetType = UNSET
    held_out_false_positive_rate: float | None | UnsetType = msgspec.field(
        default=UNSET, name="held_out_personal_flagged"
    )
    held_out_recall: float | None | UnsetType = msgspec.field(default=UNSET, name="held_out_campaigns_found")

    # Set if the label model scores by itself: the reason why no classifier was trained.
    skip_reason: str | None = msgspec.field(default=None, name="not_adapted")

    # Set if the run reuses the model of an earlier run.
    uses_prior_model: bool = msgspec.field(default=False, name="inherited")
    reuse_reason: str | None = msgspec.field(default=None, name="why_inherited")
