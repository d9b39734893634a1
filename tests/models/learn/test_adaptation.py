import numpy as np
import pytest

from bulksift.features.core.table import Ragged
from bulksift.features.thresholds import Learning
from bulksift.models.learn.adaptation import _calibrate_term_score, adapt_to_site, assign_sender_folds
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN
from bulksift.models.learn.term_score import TermDocumentMatrix, TermScore
from bulksift.models.tables import Sample
from tests.models.learn.builders import build_table

CONFIDENT_LOG_ODDS = 2 * Learning.CONFIDENT_LOG_ODDS


def generate_sample(seed, class_word_count):
    """Return 5 messages from each of 200 senders, with words of the sender and `class_word_count` of its class."""
    rng = np.random.default_rng(seed)
    senders = np.repeat(np.arange(1, 201), 5)
    is_bulk = senders % 2 == 0
    words = np.column_stack(
        [
            rng.integers(1, 200, (len(senders), 10)),
            rng.integers(20, size=(len(senders), class_word_count)) + 1000 + 100 * is_bulk[:, None],
            10_000 + 3 * senders[:, None] + np.arange(3),
        ]
    )
    return build_table(
        Sample,
        len(senders),
        message_key=rng.integers(1, 2**63, len(senders)),
        sender_hash=senders,
        words=Ragged.from_lists([sorted(set(row)) for row in words.tolist()], np.uint32),
        label=np.where(is_bulk, BULK, PERSONAL),
        log_odds=np.where(is_bulk, CONFIDENT_LOG_ODDS, -CONFIDENT_LOG_ODDS),
    )


def adapt_sample(sample, base_rate_log_odds=0):
    return adapt_to_site(sample, TermDocumentMatrix(sample), assign_sender_folds(sample, 0), base_rate_log_odds, 0)


@pytest.mark.parametrize("seed", range(2))
def test_a_held_out_term_score_does_not_depend_on_the_labels_of_its_sender(seed):
    sample = generate_sample(seed, 2)
    term_matrix = TermDocumentMatrix(sample)
    folds = assign_sender_folds(sample, seed)
    is_from_sender = sample.sender_hash == 2
    original = term_matrix.fit_term_score(sample.label, folds, seed).held_out

    for new_label in (PERSONAL, UNKNOWN):
        changed = term_matrix.fit_term_score(np.where(is_from_sender, new_label, sample.label), folds, seed).held_out
        np.testing.assert_array_equal(changed[is_from_sender], original[is_from_sender])
        assert (changed != original).any()


def test_a_term_score_that_does_not_separate_the_classes_gets_a_slope_near_zero():
    labels = np.tile([PERSONAL, BULK], 5000)
    noise = np.random.default_rng(0).normal(size=len(labels))

    def compute_slope(class_distance):
        term_score = TermScore(np.ones(1), 0, noise + class_distance * (labels == BULK))
        return _calibrate_term_score(term_score, labels).weights.item()

    assert compute_slope(4) == pytest.approx(2, rel=0.1)
    assert 0 <= compute_slope(0) < 0.02 * compute_slope(4)
    assert compute_slope(-4) == 0


def test_the_term_score_shrinks_with_the_number_of_examples():
    def compute_slope(example_count):
        labels = np.repeat([PERSONAL, BULK], [1000, example_count])
        return _calibrate_term_score(TermScore(np.ones(1), 0, 1.0 * (labels == BULK)), labels).weights.item()

    assert 0 == compute_slope(Learning.MIN_EXAMPLES) < compute_slope(100) < compute_slope(1000)


def test_a_bulk_majority_raises_no_score_and_a_personal_majority_lowers_them():
    sample = generate_sample(0, 6)
    lowered, neutral, raised = (adapt_sample(sample, log_odds)[1].held_out for log_odds in (-1, 0, 2))
    np.testing.assert_array_equal(raised, neutral)
    assert lowered.mean() < neutral.mean() - 0.5


def test_terms_that_only_identify_senders_change_no_label():
    sample = generate_sample(0, 0)
    sample.label[:100], sample.log_odds[:100] = UNKNOWN, 0
    labels, _ = adapt_sample(sample)
    np.testing.assert_array_equal(labels, sample.label)


def test_adaptation_labels_unknown_messages_by_their_terms_and_keeps_user_labels():
    sample = generate_sample(0, 6)
    expected = sample.label.copy()
    sample.label[:100], sample.log_odds[:100] = UNKNOWN, 0
    sample.label[-1], sample.is_user_label[-1] = PERSONAL, True  # its terms and log odds are those of bulk mail

    labels, _ = adapt_sample(sample)
    assert (labels[:100] == expected[:100]).mean() > 0.9
    assert labels[-1] == PERSONAL
