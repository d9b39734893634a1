from enum import IntEnum

import numpy as np
import pytest

from bulksift.features.core.key_kinds import KindField


class Colour(IntEnum):
    RED = 0
    GREEN = 1
    BLUE = 2


def test_a_kind_replaces_only_the_lowest_bits():
    field = KindField(Colour, bit_count=2)
    keys = np.array([4, 2**64 - 1], np.uint64)

    assert field.clear_kind(keys).tolist() == [4, 2**64 - 4]
    assert field.set_kind(keys, Colour.BLUE).tolist() == [6, 2**64 - 2]

    mixed_keys = field.set_kind(keys, np.array([Colour.GREEN, Colour.RED]))
    assert mixed_keys.dtype == np.uint64
    assert field.has_kind(mixed_keys, Colour.GREEN).tolist() == [True, False]


def test_an_enum_must_fit_its_field():
    with pytest.raises(ValueError, match="Colour does not fit in bit_count=1"):
        KindField(Colour, bit_count=1)
