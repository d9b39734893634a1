import io
import zlib

import pytest

from bulksift.features.provider.framing import SEQUENCE_MAGIC, CorruptDataError, read_sequence_records, split_records

RECORDS = [(b"key 1", b"value 1"), (b"key 2", b""), (b"key 3", b"value 3")]
COMPRESSIONS = ["none", "record", "block"]


def encode_text(data):
    return bytes([len(data)]) + data


def encode_writable(data):
    return len(data).to_bytes(4) + data


def build_sequence_file(compression, sync_marker=b"0123456789abcdef", has_null_values=False):
    keys = [encode_writable(key) for key, _ in RECORDS]
    values = [b"" if has_null_values else encode_writable(value) for _, value in RECORDS]

    data = SEQUENCE_MAGIC + encode_text(b"BytesWritable")
    data += encode_text(b"NullWritable" if has_null_values else b"BytesWritable")
    data += bytes([compression != "none", compression == "block"])
    if compression != "none":
        data += encode_text(b"DefaultCodec")
    data += bytes(4) + sync_marker + b"\xff" * 4 + sync_marker

    if compression == "block":
        buffers = [bytes(map(len, keys)), b"".join(keys), bytes(map(len, values)), b"".join(values)]
        return data + bytes([len(RECORDS)]) + b"".join(encode_text(zlib.compress(buffer)) for buffer in buffers)

    for key, value in zip(keys, values, strict=True):
        stored_value = zlib.compress(value) if compression == "record" else value
        data += len(key + stored_value).to_bytes(4) + encode_writable(key) + stored_value
    return data


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("has_null_values", [False, True])
def test_a_provider_record_is_the_value_unless_values_are_null(compression, has_null_values):
    data = build_sequence_file(compression, has_null_values=has_null_values)
    expected = [key if has_null_values else value for key, value in RECORDS]

    assert list(split_records(data, io.BytesIO(data))) == expected


def test_each_concatenated_file_has_its_own_header():
    data = b"".join(build_sequence_file(name, sync_marker=name.encode().ljust(16)) for name in COMPRESSIONS)

    assert list(read_sequence_records(io.BufferedReader(io.BytesIO(data)))) == RECORDS * len(COMPRESSIONS)


def test_provider_input_cannot_be_concatenated():
    data = build_sequence_file("none") * 2

    with pytest.raises(CorruptDataError):
        list(split_records(data, io.BytesIO(data)))
