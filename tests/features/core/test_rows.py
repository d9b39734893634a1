import numpy as np
import pytest

from bulksift.features.core.errors import SchemaError
from bulksift.features.core.packing import Packing
from bulksift.features.core.rows import Bytes, U32Lists
from bulksift.features.core.table import Ragged, Table, build_string_column
from bulksift.features.tables import MessageKeys


class Pairs(MessageKeys):
    words: U32Lists
    name: Bytes


def test_an_empty_table_has_its_columns_and_no_others():
    empty = Pairs.concat([])
    assert (empty.row_count, empty.message_key.dtype, len(empty.words)) == (0, np.uint64, 0) and Pairs.validate_schema(
        empty
    ).keys() == empty.keys()
    with pytest.raises(KeyError):
        empty["nodes"]


@pytest.mark.parametrize(
    ("mutate_table", "expected_error"),
    [
        (lambda table: table.pop("name"), "lacks its column name"),
        (lambda table: table.update(message_key=np.zeros(1)), "message_key has 1 rows of float64"),
        (lambda table: table.update(name=build_string_column([b"a", b"b"])), "name has 2 rows"),
    ],
)
def test_a_schema_error_names_the_invalid_column(mutate_table, expected_error):
    table = Pairs(
        message_key=np.zeros(1, np.uint64),
        words=Ragged.from_lists([[1, 2]], np.uint32),
        name=build_string_column([b"a"]),
    )
    Pairs.validate_schema(table)
    mutate_table(table)
    with pytest.raises(SchemaError, match=expected_error):
        Pairs.validate_schema(table)


def test_a_required_column_in_two_sources_needs_a_keyword():
    first = Table(message_key=np.zeros(1, np.uint64))
    second = Table(message_key=np.ones(1, np.uint64))

    with pytest.raises(SchemaError, match=r"MessageKeys\.message_key is in several sources"):
        MessageKeys.from_tables(first, second)
    assert MessageKeys.from_tables(first, second, message_key=first["message_key"]).message_key is first["message_key"]


def test_sources_may_share_one_object_or_an_unused_column():
    message_keys = np.zeros(1, np.uint64)

    assert (
        MessageKeys.from_tables(
            Table(message_key=message_keys, unused=np.zeros(1)), Table(message_key=message_keys, unused=np.ones(1))
        ).message_key
        is message_keys
    )


def test_packed_fields_preserve_sort_order_and_reject_overflow():
    packing, columns = (
        Packing(3, 40, 9),
        [np.random.default_rng(bits).integers(2**bits, size=500) for bits in (3, 40, 9)],
    )
    packed = packing.pack_fields(*columns)
    assert np.argsort(packed).tolist() == np.lexsort(columns[::-1]).tolist()
    assert all((packing.get_field(packed, index) == column).all() for index, column in enumerate(columns))
    for invalid_value in (8, -1):
        with pytest.raises(OverflowError):
            packing.pack_fields(np.array([invalid_value]), np.array([0]), np.array([0]))
