import io

import pytest

from bulksift.features.core.errors import JobError
from bulksift.mr.engines.hadoop.exchange import (
    read_raw_pairs,
    read_sequence_files,
    write_raw_pairs,
    write_sequence_file,
)

PAIRS = [(0, ("edges", b"first")), (1, ("other", b"skipped")), (40, ("edges", b""))]
EXPECTED_EDGES = [PAIRS[0], PAIRS[2]]


def read_edges(data):
    return list(read_sequence_files(io.BufferedReader(io.BytesIO(data)), ["edges"], "job/output"))


@pytest.fixture
def sequence_file(tmp_path):
    write_sequence_file(tmp_path / "part", PAIRS)
    return (tmp_path / "part").read_bytes()


@pytest.mark.parametrize("file_count", [0, 1, 3])
def test_concatenated_sequence_files_round_trip(sequence_file, file_count):
    assert read_edges(sequence_file * file_count) == EXPECTED_EDGES * file_count


def test_the_error_names_corrupt_job_output(sequence_file):
    for data in (sequence_file[:-1], sequence_file[1:], sequence_file + sequence_file[:4]):
        with pytest.raises(JobError, match="job/output: truncated or corrupt"):
            read_edges(data)


def test_raw_bytes_round_trip_and_truncation_is_an_error():
    stream = io.BytesIO()
    write_raw_pairs(stream, PAIRS)
    data = stream.getvalue()

    assert data.startswith(b"\0\0\0\4AAAA")
    assert list(read_raw_pairs(io.BytesIO(data), ["edges"])) == EXPECTED_EDGES
    with pytest.raises(JobError, match="ended in the middle of a block"):
        list(read_raw_pairs(io.BytesIO(data[:-1]), ["edges"]))
