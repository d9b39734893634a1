import io

import numpy as np
import pytest

from bulksift.features.core.codec import encode_frame, read_frames
from bulksift.features.core.errors import InputError
from bulksift.features.core.length_prefix import FrameFormat, TruncatedFrameError, read_payload
from bulksift.features.core.table import Table


@pytest.mark.parametrize(("byte_order", "expected"), [("little", b"\2\0\0\0ab"), ("big", b"\0\0\0\2ab")])
def test_the_length_prefix_has_the_requested_byte_order(byte_order, expected):
    assert FrameFormat(byte_order).encode_frame(b"ab") == expected


@pytest.mark.parametrize("payloads", [[], [b""], [b"first", b"", b"last"]])
def test_payloads_round_trip(payloads):
    frame_format = FrameFormat("big")
    stream = io.BytesIO(b"".join(map(frame_format.encode_frame, payloads)))

    assert list(frame_format.read_payloads(stream)) == payloads


def test_metadata_precedes_the_length():
    frame_format = FrameFormat("little", metadata_format="d", length_format="H")
    stream = io.BytesIO(frame_format.encode_frame(b"abc", 1.5))

    assert next(frame_format.read_headers(stream)) == (1.5, 3)
    assert read_payload(stream, 3) == b"abc"


@pytest.mark.parametrize("byte_count", range(1, 7))
def test_a_truncated_header_or_payload_is_an_error(byte_count):
    frame_format = FrameFormat("little")
    stream = io.BytesIO(frame_format.encode_frame(b"abc")[:byte_count])

    with pytest.raises(TruncatedFrameError):
        list(frame_format.read_payloads(stream))


def test_a_truncated_table_error_names_the_file():
    data = encode_frame(Table({"count": np.arange(3)}))

    for byte_count in range(1, len(data)):
        with pytest.raises(InputError, match="part-00000: truncated or corrupt"):
            list(read_frames(io.BytesIO(data[:byte_count]), "part-00000"))
