"""The features that are derived from a sender's profile."""

import numpy as np

from bulksift.models.learn.behaviour import (
    BEHAVIOUR_FEATURES,
    DERIVED_FEATURES,
    find_feature_columns,
    set_derived_features,
)


def derive_features(**profile):
    matrix = np.full((1, len(BEHAVIOUR_FEATURES)), np.nan, np.float32)
    matrix[0, find_feature_columns(f"sender.{name}" for name in profile)] = list(profile.values())
    set_derived_features(matrix)
    return matrix[0, find_feature_columns(DERIVED_FEATURES)]


def test_equal_rates_are_stronger_evidence_in_a_larger_sample():
    rates = {"writer_count": 0, "reply_percent": 0, "reply_day_count": 0, "schedule_percent": 40}
    rates |= {"pair_overlap_permille": 500, "subject_overlap_permille": 300}
    assert (derive_features(message_count=300, **rates) > derive_features(message_count=2, **rates)).all()


def test_a_new_sender_has_the_lowest_evidence_and_an_unknown_sender_has_none():
    assert derive_features(message_count=1, writer_count=0).tolist() == [1, 1, 1, 1, 0, 0, 0]
    assert np.isnan(derive_features()).all()
