"""Mailboxes that change between the planning and the execution of a job."""

import fcntl
import threading
import time

import pytest

import bulksift
from bulksift.features.mail.deliveries import FILE_DELETED_PROBLEM
from bulksift.mr.io import live
from fixtures.generator.corpus import format_mbox_entry, write_mbox
from tests.features.mail.test_mailboxes import read_planned_mail


def read_stored_messages(store):
    return sorted(delivery.raw for delivery in read_planned_mail(*store.glob("mail/*/*.pack")))


def get_sorted_raw_messages(mails):
    return sorted(mail.raw.rstrip(b"\n") for mail in mails)


def run_after_planning(change, repeat_count=1):
    changes = [change] * repeat_count
    return lambda stage: stage == "ingest" and changes and changes.pop()()


@pytest.mark.parametrize("size", [60, 900])
def test_a_rewritten_mbox_is_stored_whole(mails, tmp_path, size):
    mbox_path = write_mbox(mails[:size], tmp_path / "box")
    rewritten_mails = [mail._replace(raw=b"Status: RO\n" + mail.raw) for mail in mails[1:size]]
    bulksift.ingest(
        mbox_path, tmp_path / "store", progress=run_after_planning(lambda: write_mbox(rewritten_mails, mbox_path))
    )
    assert read_stored_messages(tmp_path / "store") == get_sorted_raw_messages(rewritten_mails)


def test_a_continuously_rewritten_mbox_is_rejected(mails, tmp_path):
    mbox_path, sizes = write_mbox(mails, tmp_path / "box"), iter(range(1, 99))
    with pytest.raises(bulksift.InputError, match="box: changed while it was read"):
        bulksift.ingest(
            mbox_path,
            tmp_path / "store",
            progress=run_after_planning(lambda: write_mbox(mails[next(sizes) :], mbox_path), 99),
        )
    assert not list(tmp_path.rglob("*.pack"))


def test_concurrent_appends_are_safe_and_a_partial_message_is_not_stored(mails, tmp_path):
    mbox_path, entry = write_mbox(mails[:-1], tmp_path / "box"), format_mbox_entry(mails[-1])
    with mbox_path.open("ab", buffering=0) as writer:
        bulksift.ingest(
            mbox_path, tmp_path / "store", progress=run_after_planning(lambda: writer.write(entry[:900]), 1)
        )
        assert read_stored_messages(tmp_path / "store") == get_sorted_raw_messages(mails[:-1])
        bulksift.ingest(
            mbox_path, tmp_path / "store", progress=run_after_planning(lambda: writer.write(entry[900:]), 1)
        )
    assert read_stored_messages(tmp_path / "store") == get_sorted_raw_messages(mails)


@pytest.mark.parametrize("lock", ["dot", "flock"])
def test_ingest_waits_for_the_mbox_lock(mails, tmp_path, monkeypatch, lock):
    mbox_path, entry = write_mbox(mails[:5], tmp_path / "box"), format_mbox_entry(mails[5])
    writer = mbox_path.open("ab", buffering=0)
    (tmp_path / "box.lock").touch() if lock == "dot" else fcntl.flock(writer, fcntl.LOCK_EX)
    writer.write(entry[:900])
    with (
        monkeypatch.context() as patch,
        pytest.raises(bulksift.InputError, match="box: another program keeps it locked"),
    ):
        patch.setattr(live, "_LOCK_TIMEOUT_SECONDS", 0.1)
        read_planned_mail(mbox_path)

    def finish_write():
        time.sleep(0.3)
        writer.write(entry[900:])
        writer.close()
        (tmp_path / "box.lock").unlink(missing_ok=True)

    threading.Thread(target=finish_write).start()
    assert sorted(delivery.raw for delivery in read_planned_mail(mbox_path)) == get_sorted_raw_messages(mails[:6])


def test_renamed_maildir_files_are_resolved(mails, tmp_path):
    new, cur = tmp_path / "in" / "new", tmp_path / "in" / "cur"
    new.mkdir(parents=True), cur.mkdir()
    for number, mail in enumerate(mails[:9]):
        (new / f"170000000{number}.M1.h" if number % 2 else cur / f"170000000{number}.M1.h:2,").write_bytes(mail.raw)

    def simulate_mail_client():
        (cur / "1700000008.M1.h:2,").unlink()
        for path in [*new.iterdir(), *cur.iterdir()]:
            path.rename(cur / f"{path.name.partition(':')[0]}:2,S")

    ingest_summary = bulksift.ingest(
        tmp_path / "in", tmp_path / "store", progress=run_after_planning(simulate_mail_client)
    )
    assert read_stored_messages(tmp_path / "store") == get_sorted_raw_messages(mails[:8]) and ingest_summary[
        "problems"
    ] == {FILE_DELETED_PROBLEM: 1}
