import base64
import io
import time
from pathlib import Path

import pytest

import bulksift
from bulksift.features.mail.mailboxes import read_stream
from bulksift.mr.io.hdfs import Hdfs
from fixtures.generator.corpus import START, WEEK, generate_campaign, generate_mixed_mail, write_mbox
from fixtures.generator.records import generate_records
from tests.features.provider.test_records import CONFIG
from tests.hadoop.test_cluster import run_command
from tests.helpers import get_outcome, parse_message, read_printed_rows, read_refusal, run_cli

COMPRESSION_FORMATS = [
    "NONE-Default",
    *(
        f"{compression_type}-{codec}"
        for compression_type in ("RECORD", "BLOCK")
        for codec in ("Default", "Gzip", "BZip2", "Snappy", "Lz4")
    ),
]


def test_sequence_files_written_by_hadoop_are_read(hdfs, tmp_path):
    raw_records = [mail.raw for mail in generate_records(400)]
    (tmp_path / "lines").write_bytes(b"\n".join(map(base64.b64encode, raw_records)))
    writer = Path(__file__).with_name("WriteSequenceFiles.java")
    run_command(
        "java",
        "-cp",
        run_command("hadoop", "classpath").strip(),
        writer,
        tmp_path / "lines",
        f"{hdfs}/in",
        *COMPRESSION_FORMATS,
    )
    run_command("hadoop", "fs", "-get", f"{hdfs}/in", tmp_path)
    for compression_format in COMPRESSION_FORMATS:
        data = (tmp_path / "in" / compression_format).read_bytes()
        assert [
            delivery.raw for delivery in read_stream(io.BytesIO(data), compression_format, is_record_format=True)
        ] == raw_records
        with pytest.raises(bulksift.InputError, match=f"{compression_format}: truncated"):
            list(read_stream(io.BytesIO(data[:-7]), compression_format, is_record_format=True))
    ingest_counts = bulksift.ingest(f"{hdfs}/in", tmp_path / "store", settings=bulksift.load_settings(CONFIG))
    assert (ingest_counts["read"], ingest_counts["new"]) == (400 * len(COMPRESSION_FORMATS), 400)
    assert "a SequenceFile; describe" in read_refusal("run", tmp_path / "in", "-o", tmp_path / "run")


def test_a_store_on_hdfs_matches_a_local_store(hdfs, tmp_path):
    two_week_campaign = [
        *generate_campaign("spun", 8, 1),
        *list(generate_campaign("spun", 9, 1, start=START + WEEK))[8:],
    ]
    mbox_path = write_mbox([*generate_mixed_mail(700, seed=3, weeks=2), *two_week_campaign], tmp_path / "box")
    bulksift.ingest(mbox_path, tmp_path / "store")
    expected = list(map(get_outcome, bulksift.reprocess(tmp_path / "store")))

    store = f"{hdfs}/store"
    run_cli("ingest", mbox_path, "--store", store, "-r", "hadoop")
    Hdfs().write(f"{store}/lock/elsewhere-0@{time.time_ns()}", b"")
    assert "elsewhere-0 is writing" in read_refusal("reprocess", "--store", store)
    Hdfs().remove(f"{store}/lock")
    Hdfs().write(f"{store}/lock/elsewhere-0@{time.time_ns() - 601 * 10**9}", b"")
    # The second week depends on a previous week, so it is the one that runs on the cluster.
    assert b"application_" not in run_cli("reprocess", "--store", store, "--weeks", "2026-W10", "-r", "hadoop").stderr
    (tmp_path / "my.toml").write_text("[hadoop]\nlocal_mb = 0")
    assert (
        b"application_"
        in run_cli("reprocess", "--store", store, "-r", "hadoop", "--config", tmp_path / "my.toml").stderr
    )
    assert [get_outcome(bulksift.Run(f"{store}/weeks/{week}")) for week in ("2026-W10", "2026-W11")] == expected
    assert [row["stale"] for row in read_printed_rows("status", "--store", store, "--json")] == [[], []]

    # Any number of paths can be removed, and `forget` does not modify an untracked file.
    Hdfs().remove(*(f"{store}/mail/0123456789ab/2026-W10-{number}-0.pack" for number in range(30_000)))
    Hdfs().write(f"{store}/mail/mine.mbox", b"mine")
    sender = parse_message(two_week_campaign[-1].raw).sender
    stderr = run_cli("forget", sender, "--store", store, "-r", "local").stderr
    assert b"1 messages erased" in stderr and b"mine.mbox: not the store's own" in stderr
    assert bulksift.Run(f"{store}/weeks/2026-W11").summary["read"] == len(expected[1][0]) - 1
    pack = next(entry.path for entry in Hdfs().walk_files(f"{store}/mail") if entry.path.endswith(".pack"))
    Hdfs().remove(pack)
    assert f"{pack}: missing" in run_cli("status", "--store", store, status=2).stderr.decode()
    assert Hdfs().read(f"{store}/mail/mine.mbox") == b"mine"


def test_only_a_missing_path_is_reported_as_absent(hdfs):
    filesystem = Hdfs()
    filesystem.write(f"{hdfs}/a [1]/file", b"x")
    assert [filesystem.read(f"{hdfs}/{name}") for name in ("a [1]/none", "a [1]", "a [1]/file/below")] == [None] * 3
    assert filesystem.list_names(f"{hdfs}/b [2]") is None and list(filesystem.read_blocks(f"{hdfs}/a [1]")) == []
    assert (
        filesystem.read_matching_files(hdfs, "[a-z]*/file") == b"x"
        and filesystem.read_matching_files(hdfs, "[0-9]/file") == b""
    )
