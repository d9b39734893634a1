import numpy as np

from bulksift.features.core.codec import decode_table, encode_table
from bulksift.features.core.records_pb2 import Block
from bulksift.features.core.stored_names import COLUMN_NAMES, STORED_NAMES
from bulksift.features.core.table import Table


def test_a_renamed_column_is_encoded_under_its_stored_name():
    encoded = encode_table(Table(message_key=np.arange(2), message_flags=np.arange(2), score=np.zeros(2)))

    assert set(Block.FromString(encoded[1:]).columns) == {"node", "marks", "score"}
    assert set(decode_table(encoded)) == {"message_key", "message_flags", "score"}


def test_stored_names_are_unique_and_differ_from_all_attribute_names():
    assert len(COLUMN_NAMES) == len(STORED_NAMES)
    assert COLUMN_NAMES.keys().isdisjoint(STORED_NAMES)
