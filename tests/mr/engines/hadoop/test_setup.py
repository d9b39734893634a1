"""Hadoop runner tests that need no Java. The others are in tests/hadoop."""

import os
import subprocess
import sys
import time

import pytest

from bulksift.features.core.errors import JobError
from bulksift.features.parser import MessageParser
from bulksift.mr.engines import planning
from bulksift.mr.engines.hadoop.bundle import write_bundle
from bulksift.mr.engines.hadoop.task import Heartbeat
from bulksift.mr.io import hdfs
from bulksift.mr.jobs.protocol import BlockProtocol
from fixtures.generator.corpus import generate_mixed_mail, write_mbox
from tests.helpers import run_cli


def test_the_error_names_a_missing_hadoop_or_streaming_jar(mbox, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "HADOOP" not in name}
    environment.update(PATH=str(tmp_path / "bin"), HOME=str(tmp_path))
    arguments = ("run", mbox, "-r", "hadoop", "-o", tmp_path / "out")
    assert b"hadoop command was not found" in run_cli(*arguments, env=environment, status=2).stderr
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "hadoop").touch(0o755)
    assert b"Streaming jar was not found" in run_cli(*arguments, env=environment, status=2).stderr


def test_shard_keys_round_trip_and_hash_uniformly_to_reducers():
    reducers = []
    for shard in range(700):
        line = BlockProtocol().write(shard, ("name", b"\r\n\t\xff"))
        assert BlockProtocol().read(line + b"\t") == (shard, ("name", b"\r\n\t\xff"))
        key_hash = 1
        for byte in line.partition(b"\t")[0]:
            key_hash = 31 * key_hash + byte
        reducers.append(key_hash % 100)
    assert {reducers.count(reducer) for reducer in range(100)} == {7}


@pytest.mark.slow
def test_the_bundle_runs_on_an_interpreter_without_packages(tmp_path):
    write_bundle(tmp_path / "bundle.tar.gz")
    (tmp_path / "bundle").mkdir()
    subprocess.run(["tar", "-xf", "bundle.tar.gz", "-C", "bundle"], cwd=tmp_path, check=True)
    jobs = [path.stem for path in (tmp_path / "bundle/bulksift/mr/jobs").glob("[a-z]*.py")]
    script = "import bulksift.models.learn.inference, scipy.sparse, bulksift.mr.engines.hadoop.task, " + ", ".join(
        f"bulksift.mr.jobs.{job}" for job in jobs
    )
    assert len(jobs) > 8
    compiled_files = set(tmp_path.glob("bundle/bulksift/**/*.pyc"))
    subprocess.run([sys.executable, "-S", "-c", script], env={"PYTHONPATH": "bundle"}, cwd=tmp_path, check=True)
    assert set(tmp_path.glob("bundle/bulksift/**/*.pyc")) == compiled_files, (
        "importing the bundle created new .pyc files"
    )


@pytest.fixture
def fake_hadoop(tmp_path, monkeypatch):
    """Return a function that stubs the `hadoop` command with `script`, for outcomes a healthy cluster cannot give."""

    def install_script(script):
        """Write `script` as an executable shell script, and use it as the `hadoop` command."""
        (tmp_path / "hadoop").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "hadoop").chmod(0o755)
        monkeypatch.setattr(hdfs, "find_hadoop_command", lambda: (str(tmp_path / "hadoop"),))

    return install_script


@pytest.mark.parametrize(
    "stderr_text",
    [
        "log4j:ERROR /var/log/hadoop.log (No such file or directory)\ncat: Connection refused",
        "hadoop-env.sh: line 3: /opt/x: No such file or directory",
        "cat: \\`hdfs:///run/results/part-00007': No such file or directory",
    ],
)
def test_a_failed_read_does_not_return_an_empty_table(fake_hadoop, stderr_text):
    fake_hadoop(f'echo "{stderr_text}" >&2; exit 1')
    with pytest.raises(JobError):
        list(hdfs.Hdfs().read_blocks("hdfs:///run/results"))


def test_any_number_of_paths_can_be_removed(fake_hadoop, tmp_path):
    fake_hadoop(f'printf "%s\\n" "$@" >> {tmp_path}/arguments')
    paths = [f"hdfs:///user/abuse/mailstore/mail/0123456789ab/2026-W10-{number}-0.pack" for number in range(60_000)]
    hdfs.Hdfs().remove(*paths)
    assert [line for line in (tmp_path / "arguments").read_text().split() if line.startswith("hdfs:")] == paths


def test_a_task_that_hangs_has_no_heartbeat():
    heartbeat, deadline = Heartbeat(), time.process_time() + 0.1
    while time.process_time() < deadline:
        pass
    assert heartbeat.is_alive()
    time.sleep(0.1)
    assert not heartbeat.is_alive()


def test_a_plan_for_large_messages_has_few_shards_and_full_blocks(tmp_path, monkeypatch):
    mbox_path = write_mbox(
        (mail._replace(raw=mail.raw + b"x" * 50_000) for mail in generate_mixed_mail(10)), tmp_path / "box"
    )
    spans = [planning._Span(str(mbox_path), "box", 2**30, 2**19, end=mbox_path.stat().st_size)] * 5000
    plan = planning._build_plan(("mail",), planning._correct_message_counts(spans, MessageParser()), 3, "")
    assert 0.9e8 < plan.messages < 1.1e8 and not plan.needs_repartition
    assert plan.messages / len(plan.splits) / (plan.messages / 50_000) >= 20
