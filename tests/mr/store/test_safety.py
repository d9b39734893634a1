"""A store loses no managed file and modifies no untracked file."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import bulksift
from bulksift.mr.cli.main import dispatch_command
from fixtures.generator.corpus import START, WEEK, generate_campaign, write_mbox
from tests.helpers import COMMAND, read_printed_rows, read_refusal, run_cli
from tests.mr.io.test_live import get_sorted_raw_messages, read_stored_messages
from tests.mr.store.test_store import contains_bytes

FIRST_WEEK_MAILS, SECOND_WEEK_MAILS = (
    list(generate_campaign("exact", 9, 1)),
    list(generate_campaign("exact", 6, 2, start=START + WEEK)),
)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("safety")
    bulksift.ingest(write_mbox(FIRST_WEEK_MAILS, directory / "first"), directory / "store")
    shutil.copytree(directory / "store" / "state", directory / "old state")
    bulksift.ingest(write_mbox(SECOND_WEEK_MAILS, directory / "second"), directory / "store")
    bulksift.reprocess(directory / "store")
    return directory


@pytest.fixture
def store(template_directory, tmp_path):
    return Path(shutil.copytree(template_directory / "store", tmp_path / "store"))


@pytest.fixture
def run_command(capsys, caplog):
    """Return a function that runs a command in-process, asserts its `status`, and returns stdout, stderr and logs."""

    def run(*arguments, status=0):
        actual_status, captured = dispatch_command(list(map(str, arguments))), capsys.readouterr()
        assert actual_status == status, captured.err
        return captured.out + captured.err + caplog.text

    return run


def get_sender(mail):
    return mail.raw.split(b"<")[1].split(b">")[0].decode()


def create_untracked_files(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return paths


def test_untracked_files_and_symlink_targets_are_preserved(store, template_directory, tmp_path, run_command):
    outside = Path(shutil.copytree(template_directory / "store" / "mail", tmp_path / "outside"))
    batch, before = next(store.glob("mail/*")), sorted(outside.rglob("*"))
    bulksift.reprocess(store, settings=bulksift.Settings(trees=7))
    names = (
        "mail/my.mbox",
        "state/notes.txt",
        "state/2024.json",
        "versions/2026-W10/1/results/notes",
        "versions/2026-W10/x",
        ".ingest.work.bulksift/notes",
    )
    untracked_files = create_untracked_files(batch / "2026-W10-7-7.pack", *(store / name for name in names))
    (store / "mail" / "link").symlink_to(outside)
    assert "does not list" in run_command(
        "ingest", write_mbox(generate_campaign("exact", 3, 3), tmp_path / "more"), "--store", store
    )
    output = run_command("forget", get_sender(FIRST_WEEK_MAILS[0]), "--store", store)
    assert "1 messages erased" in output and "my.mbox: not the store's own" in output and "1/results/notes" in output
    assert [path.read_text() for path in untracked_files] == ["mine"] * len(untracked_files) and sorted(
        outside.rglob("*")
    ) == before
    assert not (store / "versions/2026-W10/1/features/part-00000").exists()


@pytest.mark.parametrize("name", ["state/notes.txt", "state/2024.json", "lock", "mail/box"])
def test_an_unrelated_directory_is_not_initialized_as_a_store(template_directory, tmp_path, run_command, name):
    (untracked_file,) = create_untracked_files(tmp_path / name)
    assert "not a bulksift store" in run_command("ingest", template_directory / "first", "--store", tmp_path, status=2)
    assert untracked_file.read_text() == "mine"


@pytest.mark.parametrize("name", ["results/notes.txt", "workbench/my plot.svg", "other.onnx"])
def test_a_run_with_an_untracked_file_is_not_replaced(template_directory, tmp_path, run_command, name):
    bulksift.run(template_directory / "first", tmp_path / "run")
    create_untracked_files(tmp_path / "run" / name)
    assert f"contains {name}" in run_command("run", template_directory / "first", "-o", tmp_path / "run", status=2)


def test_removing_symlinked_scratch_deletes_no_other_file(template_directory, tmp_path):
    (untracked_file,) = create_untracked_files(tmp_path / "disk" / "notes")
    (tmp_path / ".run.work.bulksift").symlink_to(tmp_path / "disk")
    bulksift.run(template_directory / "first", tmp_path / "run")
    assert list((tmp_path / "disk").iterdir()) == [untracked_file]


def test_packs_newer_than_a_restored_state_are_registered(store, template_directory, run_command):
    shutil.rmtree(store / "state")
    shutil.copytree(template_directory / "old state", store / "state")
    assert "2026-W11-0-0.pack: not in the state" in run_command("status", "--store", store, "--check", status=2)
    assert "registered 1 packs, of 6 messages" in run_command("ingest", template_directory / "first", "--store", store)
    assert read_stored_messages(store) == get_sorted_raw_messages(
        FIRST_WEEK_MAILS + SECOND_WEEK_MAILS
    ) and "whole" in run_command("status", "--store", store, "--check")


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


CORRUPTIONS = {
    "missing": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "flipped": flip_bit,
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "batch gone": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_missing_pack_blocks_the_store_until_ingest_repairs_it(
    store, template_directory, tmp_path, run_command, corruption
):
    (pack,), (other_pack,) = store.glob("mail/*/2026-W10*.pack"), store.glob("mail/*/2026-W11*.pack")
    CORRUPTIONS[corruption](pack)
    (tmp_path / "new.toml").write_text("suspect_words = ['x']")  # so that the mail is read again
    calls = [["status", "--check"], ["reprocess", "--config", tmp_path / "new.toml"], ["forget", "stranger@x.example"]]
    for arguments in calls + [["status"]] * (corruption != "flipped"):
        assert str(pack) in run_command(*arguments, "--store", store, status=2)
    assert other_pack.exists() and bulksift.Run(store / "weeks" / "2026-W10").summary["read"] == 9
    if corruption != "flipped":
        part = write_mbox(FIRST_WEEK_MAILS[:4], tmp_path / "part")
        assert "4 new messages were stored, but" in run_command("ingest", part, "--store", store, status=2)
    assert bulksift.ingest(template_directory / "first", store)["new"] == (9 if corruption == "flipped" else 5)
    run_command("status", "--check", "--store", store)
    assert [run.summary["read"] for run in bulksift.reprocess(store, settings=bulksift.Settings(trees=7))] == [9, 6]


def test_a_missing_pack_can_be_unregistered(store, run_command):
    next(store.glob("mail/*/2026-W11*.pack")).unlink()
    assert "6 messages of 1 lost packs were abandoned" in run_command("ingest", "--accept-loss", "--store", store)
    assert "2026-W11: its results may describe mail that was lost" in run_command(
        "forget", "a@x.example", "--store", store
    )


@pytest.mark.parametrize("corruption", ["missing", "flipped"])
def test_a_missing_id_index_is_rebuilt(store, template_directory, run_command, corruption):
    CORRUPTIONS[corruption](index := next(store.glob("mail/*/2026-W10*.ids")))
    assert str(index) in run_command("status", "--check", "--store", store, status=2)
    assert bulksift.ingest(template_directory / "first", store)["new"] == 0
    run_command("status", "--check", "--store", store)


@pytest.mark.parametrize("name", ["run.json", "features/part-00000"])
def test_the_error_names_a_truncated_file_of_a_week(store, run_command, name):
    os.truncate(path := store / "weeks" / "2026-W10" / name, 99)
    assert f"{path}: truncated" in run_command("status", "--check", "--store", store, status=2)
    for arguments in (["status", "--store", store], ["reprocess", "--store", store], ["export", path.parent]) * (
        name == "run.json"
    ):
        assert f"{path}: truncated" in run_command(*arguments, status=2)


OWNED_HEADERS = (
    "From: Alice <ALICE@corp.example>",
    "To: alice@corp.example, Carol <carol@x.example>",
    "To: 'alice@corp.example'",
    "X-Original-To: sales@corp.example\nDelivered-To: alice@corp.example\nTo: sales@corp.example",
    "Delivered-To: box7@store.example\nDelivered-To: alice@corp.example\nTo: list@x.example",
    "Delivered-To: alice@corp.example\nTo: carol@x.example, alice@corp.example",
    "Delivered-To: box7@store.example\nTo: alice@corp.example",
    "Delivered-To: alice+shop@corp.example\nTo: alice+shop@corp.example",
    "From: alice+news@corp.example",
)
UNOWNED_HEADERS = (
    "Delivered-To: carol@corp.example\nTo: alice@corp.example",
    "Delivered-To: carol@x.example\nReceived: from a ([192.0.2.1]) by mx\nX-Original-To: alice@corp.example",
    "To: carol@x.example, Alice <alice@corp.example>",
    "Delivered-To: carol@x.example\nTo: alice@corp.example, Carol <carol@x.example>",
    'From: "Alice <alice@corp.example>" <x@other.example>',
    "To: malice@corp.example",
)


def test_forget_erases_mail_of_an_address_and_reports_retained_messages(tmp_path):
    owned_mails, unowned_mails = (
        [FIRST_WEEK_MAILS[0]._replace(raw=f"{header}\nSubject: s\n\nx\n".encode()) for header in headers]
        for headers in (OWNED_HEADERS, UNOWNED_HEADERS)
    )
    store, unreadable_files = (
        tmp_path / "store",
        {"similar": b"\0 malice@corp.example alice@corp.example.org", "hers": b"\0 to alice@corp.example."},
    )
    write_mbox(owned_mails + unowned_mails, tmp_path / "in" / "box")
    for name, data in unreadable_files.items():
        (tmp_path / "in" / name).write_bytes(data)
    bulksift.ingest(tmp_path / "in", store)
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    dry_run_rows = read_printed_rows("forget", "alice@corp.example", "--store", store, "--dry-run")
    assert sorted(int(row["source"].rpartition("#")[2]) for row in dry_run_rows) == list(
        range(1, len(OWNED_HEADERS) + 1)
    )
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before

    output = run_cli("forget", "alice@corp.example", "--store", store).stderr.decode()
    assert read_stored_messages(store) == sorted([*get_sorted_raw_messages(unowned_mails), *unreadable_files.values()])
    assert (
        "kept: 3 messages" in output
        and "similar: not readable as mail\n" in output
        and "hers: not readable as mail, and contains" in output
    )
    run_cli("forget", "alice@corp.example", "--store", store, "--unreadable")
    assert read_stored_messages(store) == sorted([*get_sorted_raw_messages(unowned_mails), unreadable_files["similar"]])


def test_forget_does_not_follow_symlinks(store, tmp_path, run_command):
    batch = next(store.glob("mail/*/2026-W10*.pack")).parent
    batch.symlink_to(batch.rename(tmp_path / "moved"))
    assert "behind a symbolic link" in run_command(
        "forget", get_sender(FIRST_WEEK_MAILS[0]), "--store", store, status=2
    )
    assert read_stored_messages(store) == get_sorted_raw_messages(FIRST_WEEK_MAILS + SECOND_WEEK_MAILS)


@pytest.mark.parametrize("action", ["ingest", "search"])
def test_forget_removes_scratch_of_a_killed_inline_command(store, tmp_path, action):
    secret, temporary_directory = list(generate_campaign("exact", 1, "secret")), tmp_path / "tmp"
    temporary_directory.mkdir()
    mbox_path, environment = write_mbox(secret, tmp_path / "secret"), {**os.environ, "TMPDIR": str(temporary_directory)}
    crash_patch = f"import os; from bulksift.mr.jobs import {action} as job; job.{action.title()}.save_table = lambda *_: os._exit(9)"
    arguments = ["ingest", mbox_path] if action == "ingest" else ["forget", get_sender(secret[0])]
    script = f"{crash_patch}; import bulksift.mr.cli.__main__"
    killed = subprocess.run([COMMAND[0], "-c", script, *arguments, "--store", store, "-r", "inline"], env=environment)

    def list_remaining_files():
        files = (
            Path(directory, name)
            for root in (temporary_directory, store)
            for directory, _, names in os.walk(root)
            for name in names
        )
        return [
            path
            for path in filter(Path.exists, files)
            if contains_bytes(path, get_sender(secret[0]).encode()) or "mapper" in path.parts
        ]

    assert killed.returncode == 9 and list_remaining_files()
    run_cli("forget", get_sender(secret[0]), "--store", store, env=environment)
    assert not list_remaining_files()


def test_a_uri_of_another_file_system_is_not_a_local_directory(template_directory, tmp_path):
    for arguments in (["run", template_directory / "first", "-o"], ["ingest", template_directory / "first", "--store"]):
        assert b"renames atomically" in run_cli(*arguments, "s3a://bucket/week", cwd=tmp_path, status=2).stderr
    assert "below the root" in read_refusal("run", template_directory / "first", "-o", "hdfs:///") and not list(
        tmp_path.iterdir()
    )


@pytest.mark.slow
def test_forget_reports_that_it_cancels_a_rollback(store):
    bulksift.reprocess(store, settings=bulksift.Settings(trees=7))
    bulksift.rollback(store, "2026-W10")
    sender = next(bulksift.Run(store / "weeks" / "2026-W10").rows())["sender"]

    assert bulksift.forget(store, sender, dry_run=True).rollbacks_ended == ["2026-W10"]
    assert b"the rollback of 2026-W10 has ended" in run_cli("forget", sender, "--store", store, "--quiet").stderr
    assert not any(row["rolled_back"] for row in bulksift.status(store))
