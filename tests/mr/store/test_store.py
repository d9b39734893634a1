import calendar
import errno
import os
import random
import shutil
import subprocess
import time
from compression import zstd
from pathlib import Path

import numpy as np
import pytest

import bulksift
from bulksift.mr import datasets as ds
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.store.locking import lock_store
from bulksift.mr.store.state import Store
from bulksift.mr.weeks import compute_week_numbers, format_week, parse_week
from fixtures.generator.corpus import START, WEEK, generate_campaign, generate_episode, generate_mixed_mail, write_mbox
from tests.helpers import COMMAND, get_outcome, parse_message, read_printed_rows, read_refusal, run_cli

WEEKS = ("2026-W10", "2026-W11", "2026-W12")


def generate_long_campaign(week, copies):
    """Return `copies` messages, dated in `week`, of one campaign that spans all weeks."""
    return list(generate_campaign("spun", 40 + copies, "lasting", start=START + week * WEEK))[
        10 * week : 10 * week + copies
    ]


@pytest.fixture(scope="module")
def weekly_mboxes(tmp_path_factory):
    mails = [
        *generate_mixed_mail(900, seed=3, weeks=3),
        *generate_long_campaign(0, 8),
        *generate_long_campaign(1, 1),
        *generate_long_campaign(2, 2),
    ]
    directory = tmp_path_factory.mktemp("weeks")
    return [
        write_mbox((mail for mail in mails if (mail.time - START) // WEEK == week), directory / WEEKS[week])
        for week in range(3)
    ]


@pytest.fixture(scope="module")
def reference_store(weekly_mboxes):
    bulksift.ingest(weekly_mboxes, weekly_mboxes[0].parent / "calm")
    bulksift.reprocess(weekly_mboxes[0].parent / "calm", runner="local")
    return weekly_mboxes[0].parent / "calm"


@pytest.fixture
def store(reference_store, tmp_path):
    return Path(shutil.copytree(reference_store, tmp_path / "store"))


def read_results(store):
    return {week: get_outcome(bulksift.Run(f"{store}/weeks/{week}")) for week in WEEKS}


def read_rows(store, week, mails=None):
    rows = {row["message_id"]: row for row in bulksift.Run(store / "weeks" / week).rows()}
    return list(rows.values()) if mails is None else [rows[mail.message_id] for mail in mails]


def reprocess(store, *weeks, **settings):
    runs = bulksift.reprocess(
        store, *weeks, runner="local", settings=bulksift.Settings(**settings) if settings else None
    )
    return [run.week.name for run in runs]


def test_weeks_agree_with_the_iso_calendar_at_year_boundaries():
    seconds = np.array(
        [
            calendar.timegm((year, 12, 25, 0, 0, 0)) + 43_200 * step - offset_seconds
            for year in range(1998, 2034)
            for step in range(30)
            for offset_seconds in (0, 1)
        ]
    )
    names = [time.strftime("%G-W%V", time.gmtime(second)) for second in seconds.tolist()]
    assert list(map(format_week, compute_week_numbers(seconds).tolist())) == names and "2026-W53" in names
    assert list(map(parse_week, names)) == compute_week_numbers(seconds).tolist()


def test_a_campaign_crosses_week_53_and_undated_mail_is_kept(tmp_path):
    new_year = calendar.timegm((2027, 1, 3, 23, 0, 0))
    mails = (
        list(generate_campaign("exact", 5, 1, start=new_year - 86_400))
        + list(generate_campaign("exact", 6, 1, start=new_year + 3600))[5:]
    )
    (tmp_path / "undated").write_text("Subject: when?\n\nnobody knows")
    ingest_summary = bulksift.ingest([write_mbox(mails, tmp_path / "box"), tmp_path / "undated"], tmp_path / "store")
    assert ingest_summary["weeks"] == {"undated": 1, "2026-W53": 5, "2027-W01": 1}
    assert reprocess(tmp_path / "store", "2026-W53..2027-W01") == ["2026-W53", "2027-W01"]
    assert (
        read_rows(tmp_path / "store", "2027-W01")[0]["campaign"]
        == read_rows(tmp_path / "store", "2026-W53")[0]["campaign"]
        is not None
    )
    assert b"undated" in run_cli("status", "--store", tmp_path / "store").stdout
    assert "2025 has no week 53" in read_refusal("reprocess", "--store", tmp_path / "store", "--weeks", "2025-W53")


@pytest.mark.slow
def test_incremental_and_batch_ingestion_are_equivalent(weekly_mboxes, reference_store, tmp_path):
    for week, mbox_path in zip(WEEKS, weekly_mboxes, strict=True):
        bulksift.ingest(mbox_path, tmp_path / "store")
        run_cli("reprocess", "--store", tmp_path / "store", "--weeks", week, "-r", "inline")
    assert read_results(tmp_path / "store") == read_results(reference_store)


def test_a_campaign_keeps_its_id_even_with_one_copy_in_a_week(reference_store):
    rows_by_week = [
        read_rows(reference_store, week, generate_long_campaign(index, copies))
        for index, (week, copies) in enumerate(zip(WEEKS, (8, 1, 2), strict=True))
    ]
    assert (
        len({row["campaign"] for rows in rows_by_week for row in rows} - {None}) == 1
        and rows_by_week[1][0]["basis"] == "campaign"
    )


@pytest.mark.slow
def test_only_stale_weeks_are_reprocessed(store, weekly_mboxes, tmp_path):
    before = sorted(store.rglob("*"))
    assert bulksift.ingest(shutil.copy(weekly_mboxes[0], tmp_path / "elsewhere"), store)["new"] == 0
    assert reprocess(store) == [] and sorted(store.rglob("*")) == before
    bulksift.ingest(write_mbox(generate_episode("note", "late", start=START + WEEK), tmp_path / "late"), store)
    output = run_cli("reprocess", "--store", store, "--dry-run").stdout.decode()
    assert output == "2026-W11: its mail changed\n2026-W12: an earlier week changed\n"
    assert reprocess(store, "2026-W11") == ["2026-W11"] and reprocess(store) == ["2026-W12"]
    assert reprocess(store, "2026-W11", trees=20) == ["2026-W10", "2026-W11"]
    assert [row["stale"] for row in read_printed_rows("status", "--store", store, "--json")] == [
        [],
        [],
        ["the settings changed", "an earlier week changed"],
    ]


def test_a_small_week_is_scored_by_the_latest_model(store, tmp_path):
    mbox_path = write_mbox(generate_episode("note", "thin", start=START + 30 * WEEK), tmp_path / "thin")
    bulksift.ingest(mbox_path, store)
    (run,) = bulksift.reprocess(store)
    assert [row["score"] for row in run.rows()] == [
        row["score"] for row in bulksift.score(mbox_path, store / "weeks" / WEEKS[2])
    ]


def test_a_published_id_takes_precedence_and_splits_and_merges_are_recorded(tmp_path):
    store, copies = tmp_path / "store", list(generate_campaign("exact", 60, 1))
    # Half of the copies gain a paragraph, which separates them at a small `eps`.
    extra = (
        b"\nA further paragraph of quite some length tells the reader about one more thing that we would like to sell."
    )
    copies = [mail._replace(raw=mail.raw + extra * (index % 3 == 0)) for index, mail in enumerate(copies)]
    copies.sort(
        key=lambda mail: parse_message(mail.raw).id, reverse=True
    )  # so that a fresh store would choose another id
    bulksift.ingest(write_mbox(copies[:6], tmp_path / "first"), store)
    ((first,),) = [run.campaigns() for run in bulksift.reprocess(store)]
    bulksift.ingest(write_mbox(copies, tmp_path / "all"), store)
    ((grown,),) = [run.campaigns() for run in bulksift.reprocess(store)]
    (fresh,) = bulksift.run(tmp_path / "all", tmp_path / "fresh").campaigns()
    assert grown["campaign"] == first["campaign"] != fresh["campaign"] and grown["size"] == 60
    reprocess(store, eps=0.01)
    large, small = bulksift.Run(store / "weeks" / WEEKS[0]).campaigns()
    assert (large["campaign"], small["split_from"], small["size"]) == (first["campaign"], first["campaign"], 20)
    reprocess(store, eps=0.4)
    (merged,) = bulksift.Run(store / "weeks" / WEEKS[0]).campaigns()
    assert (merged["campaign"], merged["merged"]) == (first["campaign"], [small["campaign"]])


@pytest.mark.slow
def test_labels_override_verdicts_and_diff_and_rollback_show_it(store, reference_store, tmp_path):
    note = next(row for row in read_rows(store, WEEKS[2]) if row["verdict"] == "personal")
    (copy,) = read_rows(store, WEEKS[1], generate_long_campaign(1, 1))
    (tmp_path / "labels.csv").write_text(f"Message-ID;Label\r\n{note['message_id']};Bulk\r\n<nobody@x>;bulk\r\n")
    assert (
        b"1 labels match no message: nobody@x"
        in run_cli("label", "--store", store, "--csv", tmp_path / "labels.csv").stderr
    )
    assert reprocess(store) == [WEEKS[2]]
    changed = {row["id"]: row for row in read_printed_rows("diff", "--store", store, WEEKS[2])}
    assert (changed[note["id"]]["verdict_before"], changed[note["id"]]["verdict_after"]) == ("personal", "bulk")
    assert bulksift.Run(store / "weeks" / WEEKS[2]).read_table(ds.SAMPLE)["is_user_label"].sum() == 1

    run_cli("rollback", "--store", store, WEEKS[2])
    assert read_results(store) == read_results(reference_store)
    run_cli("label", "personal", "--campaign", copy["campaign"], "--store", store)
    run_cli(
        "label",
        "bulk",
        "--sender",
        generate_long_campaign(0, 1)[0].raw.split(b"<")[1].split(b">")[0].decode().upper(),
        "--store",
        store,
    )
    assert len(bulksift.reprocess(store, settings=bulksift.Settings(trees=30), release=True)) == len(WEEKS)
    members = [row for week in WEEKS for row in read_rows(store, week) if row["campaign"] == copy["campaign"]]
    assert len(members) == 11 and {(row["verdict"], row["basis"]) for row in members} == {("personal", "label")}
    assert next(row for row in read_rows(store, WEEKS[2]) if row["id"] == note["id"])["basis"] == "label"


def contains_bytes(path, text):
    data, frames = path.read_bytes(), []
    offset = 0
    while (offset := data.find(b"\x28\xb5\x2f\xfd", offset) + 1) > 0:
        frames.append(zstd.ZstdDecompressor().decompress(data[offset - 1 :]))
    return any(text in part for part in (data, *frames))


@pytest.mark.slow
def test_forget_equals_a_store_that_never_ingested_the_mail(store, reference_store, tmp_path):
    secret = list(generate_episode("few_copies", "secret", start=START + WEEK))
    address = secret[0].raw.split(b"<")[1].split(b">")[0]
    bulksift.ingest(write_mbox(secret, tmp_path / "secret"), store)
    run_cli("label", "personal", "--sender", address.decode(), "--store", store)
    reprocess(store)
    reprocess(store, trees=20)
    reprocess(store, trees=bulksift.Settings().trees)
    assert any(contains_bytes(path, address) for path in (store / "versions").rglob("part-*"))
    assert f"{len(secret)} messages erased".encode() in run_cli("forget", address.decode(), "--store", store).stderr
    assert not [path for path in store.rglob("*") if path.is_file() and contains_bytes(path, address)]
    assert read_results(store) == read_results(reference_store) and reprocess(store) == []


@pytest.mark.slow
def test_a_randomly_killed_store_equals_an_uninterrupted_one(weekly_mboxes, reference_store, tmp_path):
    rng, store, kill_count = random.Random(0), tmp_path / "store", 0
    for arguments in (["ingest", *weekly_mboxes], ["reprocess"]):
        for attempt in range(60):
            with subprocess.Popen(
                [*COMMAND, *arguments, "--store", store, "-r", "local"], stderr=subprocess.PIPE
            ) as process:
                for _ in range(rng.randrange(1, 3 + 3 * attempt)):
                    process.stderr.readline()
                time.sleep(rng.random() * 0.02)
                process.kill()
                process.stderr.read()
            if process.returncode == 0:
                break
            kill_count += 1
            for week in store.glob("weeks/2*"):
                assert list(bulksift.Run(week).rows())
            if kill_count % 6 == 0:
                break
        run_cli(*arguments, "--store", store)
    assert kill_count >= 3 and read_results(store) == read_results(reference_store)


@pytest.mark.parametrize("has_atomic_exchange", [True, False])
@pytest.mark.slow
def test_a_full_disk_at_any_step_of_publishing_loses_nothing(tmp_path, monkeypatch, has_atomic_exchange):
    mails = list(generate_campaign("exact", 9, 1))
    bulksift.ingest(write_mbox(mails[:5], tmp_path / "first"), tmp_path / "start")
    bulksift.reprocess(tmp_path / "start")
    bulksift.ingest(write_mbox(mails, tmp_path / "all"), tmp_path / "start")
    rename = LocalFileSystem.rename
    for step in range(2 if has_atomic_exchange else 5):
        store, calls = Path(shutil.copytree(tmp_path / "start", tmp_path / str(step))), iter(range(step, -9, -1))

        def failing_rename(self, source, target, calls=calls):
            if next(calls) == 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            rename(self, source, target)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(LocalFileSystem, "rename", failing_rename)
            if not has_atomic_exchange:
                patch.setattr(LocalFileSystem, "exchange_paths", lambda *_: False)
            reprocess(store)
        assert len(read_rows(store, WEEKS[0])) in (5, 9)
        reprocess(store)
        assert len(read_rows(store, WEEKS[0])) == 9
        assert len(list(bulksift.Run(store / "versions" / WEEKS[0] / "1").rows())) == 5


def test_a_second_writer_is_rejected_and_other_directories_are_unchanged(store, weekly_mboxes):
    with lock_store(Store(store)):
        assert "another bulksift is writing" in read_refusal("ingest", weekly_mboxes[0], "--store", store)
    assert "not a bulksift store" in read_refusal("ingest", weekly_mboxes[0], "--store", weekly_mboxes[0].parent)
    assert "week of a store" in read_refusal("run", weekly_mboxes[0], "-o", store / "weeks" / WEEKS[0])


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_week_of_nothing_but_unreadable_mail_is_published(store, mails, tmp_path, runner):
    unreadable_mail = mails[0]._replace(raw=b"Note: no mail headers\n\nx", time=START + 9 * WEEK)
    assert (
        bulksift.ingest(
            write_mbox([unreadable_mail, mails[0]._replace(raw=b"Subject: s\n\n", time=0)], tmp_path / "box"), store
        )["unreadable"]
        == 1
    )
    (run,) = bulksift.reprocess(store, runner=runner)
    assert [row["verdict"] for row in run.rows()] == ["unknown"]
