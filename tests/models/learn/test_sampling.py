import numpy as np
import pytest

from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN
from bulksift.models.learn.sampling import select_sample_rows
from bulksift.models.tables import SampleLabels
from tests.models.learn.builders import build_table


def generate_candidates(rng, row_count=1000):
    return build_table(
        SampleLabels,
        row_count,
        message_key=rng.integers(1, 2**63, row_count),
        label=rng.choice([PERSONAL, BULK, UNKNOWN], row_count, p=[0.05, 0.7, 0.25]),
        is_user_label=rng.random(row_count) < 0.02,
        sender_size=rng.integers(100, size=row_count),
    )


def select_sample(candidates, sample_size):
    return candidates.take(select_sample_rows(candidates, sample_size))


@pytest.mark.parametrize("sample_size", [1, 50, 301, 2000])
def test_selecting_from_a_union_of_selections_equals_one_selection(sample_size):
    rng = np.random.default_rng(sample_size)
    candidates = generate_candidates(rng)
    expected = select_sample(candidates, sample_size).message_key.tolist()
    assert len(expected) == min(sample_size, candidates.row_count) and expected == sorted(set(expected))

    for shard_indices in (rng.integers(3, size=candidates.row_count), candidates.label):
        union = SampleLabels.concat(
            select_sample(candidates.take(shard_indices == index), sample_size) for index in range(3)
        )
        assert select_sample(union, sample_size).message_key.tolist() == expected


def test_the_sample_contains_all_user_labels_and_all_rows_of_a_rare_label():
    candidates = generate_candidates(np.random.default_rng(0))
    required_keys = candidates.message_key[candidates.is_user_label | (candidates.label == PERSONAL)]
    assert set(required_keys) < set(select_sample(candidates, 300).message_key)
