import gzip
import multiprocessing
import os
import random
import signal
import subprocess
import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import bulksift
from bulksift.features import thresholds
from bulksift.features.core.codec import decode_table
from bulksift.features.core.errors import JobError
from bulksift.features.parser import MessageParser
from bulksift.mr import datasets as ds
from bulksift.mr.engines import planning
from bulksift.mr.engines.workspace import Stage
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.jobs.base import Job
from bulksift.mr.settings import Execution
from fixtures.generator.corpus import generate_campaign, generate_episode, write_mbox
from tests.helpers import COMMAND, get_outcome, read_refusal, run_cli


def build_execution_settings(**execution):
    return bulksift.Settings(execution=Execution(**execution))


@pytest.mark.parametrize(
    ("runner", "execution"),
    [
        ("local", {}),
        ("local", {"shards": 13, "cores": 3}),
        ("inline", {"shards": 3}),
        ("local", {"shards": 4, "merge_edges": 0}),
    ],
)
def test_results_do_not_depend_on_runner_order_or_tasks(example_run, mails, tmp_path, runner, execution):
    shuffled = random.Random(1).sample(mails, len(mails))
    write_mbox(shuffled[:500], tmp_path / "in [1]" / "box")
    for index, mail in enumerate(shuffled[500:]):
        (tmp_path / "in [1]" / f"zpráva {index}:2,S").write_bytes(mail.raw.replace(b"\n", b"\r\n"))
    run = bulksift.run(
        tmp_path / "in [1]", tmp_path / "out [*]", runner=runner, settings=build_execution_settings(**execution)
    )
    assert get_outcome(run) == get_outcome(example_run)
    assert ("merge_edges" in execution) == any("round" in stage.name for stage in run.manifest.stages)


def test_a_large_archive_is_parsed_by_all_reducers(example_run, mbox, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "_REPARTITION_BYTES", 1000)
    (tmp_path / "box.gz").write_bytes(gzip.compress(mbox.read_bytes()))
    assert planning.make_plan([str(tmp_path / "box.gz")], MessageParser(), 2).needs_repartition
    assert get_outcome(bulksift.run(tmp_path / "box.gz", tmp_path / "run", runner="local")) == get_outcome(example_run)
    assert len(list(bulksift.score(tmp_path / "box.gz", example_run.path))) == 900


@pytest.mark.slow
def test_no_reducer_receives_a_large_campaign_whole(tmp_path, monkeypatch):
    received, reducer = defaultdict(set), Job.reducer

    def recording_reducer(job, shard, blocks):
        blocks = list(blocks)
        for table in (decode_table(data) for _, data in blocks):
            for column in {"message_key", "point", "low", "high"} & set(table):
                received[type(job), shard].update((table[column] >> 1).tolist())
        return reducer(job, shard, blocks)

    monkeypatch.setattr(Job, "reducer", recording_reducer)
    monkeypatch.setattr(thresholds.Canopy, "SMALL_RUN", 0)
    mbox_path = write_mbox(generate_campaign("spun", 8000, 3), tmp_path / "box")
    run = bulksift.run(mbox_path, tmp_path / "run", runner="inline", settings=build_execution_settings(shards=8))
    assert [row["size"] > 7950 for row in run.campaigns()] == [True]
    assert 1000 <= max(map(len, received.values())) < 4000  # `Count` gets a shard's share of several samples


def test_background_planning_reports_its_errors(tmp_path):
    assert "No such file" in read_refusal("run", tmp_path / "absent", "-o", tmp_path / "run")


def test_capped_tables_do_not_depend_on_the_shards(mbox, tmp_path):
    runs = [
        bulksift.run(
            mbox,
            tmp_path / str(shards),
            settings=bulksift.Settings(vocabulary=1000, sample=300, execution=Execution(shards=shards)),
        )
        for shards in (1, 6)
    ]
    assert get_outcome(runs[0]) == get_outcome(runs[1])
    assert runs[1].read_table(ds.FREQUENCIES).row_count == 1000 and runs[1].read_table(ds.SAMPLE).row_count <= 300


def test_small_campaigns_do_not_depend_on_the_vocabulary_capacity(mails, tmp_path):
    kinds = ("padded_between", "shuffled")
    small = [mail for seed in range(20) for mail in generate_campaign(kinds[seed % 2], 5, f"small {seed}")]
    mbox_path = write_mbox([*mails, *small], tmp_path / "box")
    uncapped_run = bulksift.run(mbox_path, tmp_path / "roomy")
    capped_run = bulksift.run(
        mbox_path, tmp_path / "full", settings=bulksift.Settings(vocabulary=1000, execution=Execution(shards=5))
    )
    assert capped_run.read_table(ds.FREQUENCIES).df.min() > 5
    campaign_maps = [{row["message_id"]: row["campaign"] for row in run.rows()} for run in (uncapped_run, capped_run)]
    assert campaign_maps[0] == campaign_maps[1] and all(campaign_maps[1][mail.message_id] for mail in small)


def test_every_message_is_accounted_for(example_run, mbox, mails, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "again.eml").write_bytes(mails[0].raw)
    (tmp_path / "in" / "empty.eml").touch()
    (tmp_path / "in" / os.fsdecode(b"ph\xf6to")).write_bytes(bytes(range(256)))
    (tmp_path / "in" / "gone.eml").symlink_to("nowhere")
    run = bulksift.run([mbox, tmp_path / "in"], tmp_path / "run")
    assert [run.summary[name] for name in ("read", "duplicates", "unreadable", "messages")] == [904, 1, 3, 900]
    rows = list(run.rows())
    assert {(row["verdict"], row["basis"], row["score"]) for row in rows if row["problem"]} == {("unknown", None, None)}
    assert {row["id"]: row["score"] for row in rows if not row["problem"]} == {
        row["id"]: row["score"] for row in example_run.rows()
    }
    assert run.campaigns() == example_run.campaigns()


def test_too_little_mail_is_scored_by_the_label_model_alone(tmp_path):
    mbox_path = write_mbox([*generate_campaign("exact", 5, 1), *generate_episode("note", 1)], tmp_path / "box")
    assert b"too little mail to train on" in run_cli("run", mbox_path, "-o", tmp_path / "run").stderr
    rows = list(bulksift.Run(tmp_path / "run").rows())
    assert sorted(row["verdict"] for row in rows) == ["bulk"] * 5 + ["personal"]
    assert sum(row["basis"] == "campaign" for row in rows) == 5

    scored_rows = sorted(bulksift.score(mbox_path, tmp_path / "run"), key=lambda row: row["id"])
    assert scored_rows == rows


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_run_of_one_message_without_text_succeeds(tmp_path, runner):
    (tmp_path / "one").write_text("Subject: s\n\n")
    (row,) = bulksift.run(tmp_path / "one", tmp_path / "run", runner=runner).rows()
    assert row["basis"] == "model" and row["problem"] is None


def test_a_failure_keeps_the_earlier_result_and_a_rerun_resumes(example_run, mbox, mails, tmp_path):
    previous_outcome = get_outcome(bulksift.run(write_mbox(mails[:50], tmp_path / "few"), tmp_path / "run"))

    def fail_at_evidence_stage(stage):
        if stage == "evidence":
            raise MemoryError

    with pytest.raises(MemoryError):
        bulksift.run(mbox, tmp_path / "run", progress=fail_at_evidence_stage)
    assert get_outcome(bulksift.Run(tmp_path / "run")) == previous_outcome
    stages = []
    assert get_outcome(bulksift.run(mbox, tmp_path / "run", progress=stages.append)) == get_outcome(example_run)
    assert stages[6:8] == ["merge (finished earlier)", "evidence"]
    assert sorted(os.listdir(tmp_path)) == ["few", "run"]
    assert (tmp_path / "run").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_killed_run_publishes_no_partial_result(example_run, mbox, tmp_path):
    with subprocess.Popen(
        [*COMMAND, "run", mbox, "-o", tmp_path / "run", "-r", "local"], stderr=subprocess.PIPE
    ) as process:
        while b"canopies" not in process.stderr.readline():
            pass
        process.send_signal(signal.SIGKILL)
        process.stderr.read()  # blocks until the workers, which share the pipe, have exited
    assert not (tmp_path / "run").exists()
    run_cli("run", mbox, "-o", tmp_path / "run", "-r", "local")
    assert get_outcome(bulksift.Run(tmp_path / "run")) == get_outcome(example_run)


def test_without_an_atomic_swap_a_stop_between_renames_loses_nothing(mails, tmp_path, monkeypatch):
    mbox_path = write_mbox(mails[:50], tmp_path / "box")
    previous_outcome = get_outcome(bulksift.run(mbox_path, tmp_path / "run"))

    def rename(self, source, target):
        if source.endswith("staged") and target.endswith("run"):
            raise KeyboardInterrupt
        os.rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalFileSystem, "exchange_paths", lambda *_: False)
        patch.setattr(LocalFileSystem, "rename", rename)
        bulksift.run(mbox_path, tmp_path / "run")
    assert get_outcome(bulksift.Run(tmp_path / "run")) == previous_outcome
    bulksift.run(mbox_path, tmp_path / "run")
    assert sorted(os.listdir(tmp_path)) == ["box", "run"]


def test_missing_counters_are_not_convergence(mbox, tmp_path, monkeypatch):
    sum_counters = Stage.sum_counters
    monkeypatch.setattr(
        Stage, "sum_counters", lambda stage: Counter() if "round-2" in stage.directory else sum_counters(stage)
    )
    with pytest.raises(Exception, match="merge round 2 accounts for 0"):
        bulksift.run(mbox, tmp_path / "run", settings=build_execution_settings(merge_edges=0))


def test_results_inside_the_input_directory_are_not_read_as_mail(mails, tmp_path):
    write_mbox(mails[:50], tmp_path / "box")
    assert [bulksift.ingest(tmp_path, tmp_path / "store")["read"] for _ in range(2)] == [50, 50]
    assert [bulksift.run(tmp_path, tmp_path / "run").summary["read"] for _ in range(2)] == [50, 50]


def test_a_run_with_a_missing_part_is_reported(mails, tmp_path):
    run = bulksift.run(
        write_mbox(mails[:50], tmp_path / "box"), tmp_path / "run", settings=build_execution_settings(shards=2)
    )
    Path(run.path, "results", "part-00001").unlink()
    with pytest.raises(bulksift.InputError, match="corrupt"):
        list(run.rows())


def test_a_worker_that_dies_between_stages_is_reported(mbox, tmp_path):
    def kill_worker(stage):
        if stage == "canopies":
            multiprocessing.active_children()[0].kill()
            while multiprocessing.active_children():  # the pool detects this and terminates the other workers
                time.sleep(0.01)

    with pytest.raises(JobError, match="a worker was killed"):
        bulksift.run(mbox, tmp_path / "run", runner="local", progress=kill_worker)
