import numpy as np
import pytest

from bulksift.features.core.table import Ragged
from bulksift.features.text.tfidf import compute_field_weights, compute_robust_weights
from bulksift.features.thresholds import Weights

MESSAGE_COUNT = 10_000


def compute_term_weights(*frequencies, message_count=MESSAGE_COUNT):
    """Return the term weights of one text whose terms have the document `frequencies`."""
    return compute_robust_weights(
        Ragged.from_lists([[1] * len(frequencies)], np.uint8), np.array(frequencies, np.float32), message_count
    )


def test_term_weight_is_the_clamped_idf():
    assert compute_term_weights(100, 1, MESSAGE_COUNT) == pytest.approx(
        [np.log2(100), Weights.IDF_CAP, Weights.IDF_FLOOR]
    )


def test_campaign_padding_is_downweighted():
    weights = compute_term_weights(*[64] * 40, *[1] * 30)
    assert weights[:40] == pytest.approx(np.log2(MESSAGE_COUNT / 64))
    assert weights[40:] == pytest.approx(Weights.RARE_WEIGHT * weights[0])


def test_unique_words_of_a_personal_message_keep_their_weight():
    mostly_unique, too_few_shared = (
        compute_term_weights(*[64] * 25, *[1] * 60),
        compute_term_weights(*[64] * 19, *[1] * 10),
    )
    assert mostly_unique[-1] == too_few_shared[-1] == Weights.IDF_CAP


def test_rarer_common_phrases_have_higher_weights():
    frequencies = np.geomspace(30, 8000, 60)
    assert compute_term_weights(*frequencies)[0] == pytest.approx(np.log2(MESSAGE_COUNT / 30))
    assert compute_term_weights(30, *[1024] * 59)[0] == pytest.approx(
        Weights.RARE_WEIGHT * np.log2(MESSAGE_COUNT / 1024)
    )


def test_a_field_value_common_to_all_records_has_zero_weight():
    assert compute_field_weights(np.array([MESSAGE_COUNT, 100, 1]), MESSAGE_COUNT) == pytest.approx(
        [0, np.log2(100), Weights.IDF_CAP / 2]
    )
