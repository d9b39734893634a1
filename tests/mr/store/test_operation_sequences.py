"""Random store operation sequences, with crashes, untracked files and lost files, checked against a reference model.

The model is two sets: the messages that the store must contain, and those that it may contain because the command
that would have added or erased them was killed. BULKSIFT_STORE_HISTORIES=200 increases the sequence count.
"""

import contextlib
import io
import os
import random
import shutil
import traceback
from itertools import count

import pytest

import bulksift
from bulksift.features.mail.deliveries import read_pack
from bulksift.mr.cli.main import dispatch_command
from bulksift.mr.store.state import Store
from fixtures.generator.corpus import START, WEEK, generate_campaign, write_mbox
from tests.helpers import parse_message
from tests.mr.store.test_store import contains_bytes

KILLED = 9
STEPS = 22
MAILS = [mail for seed in range(4) for mail in generate_campaign("exact", 4, seed, start=START + seed % 2 * WEEK)]
RAW = {mail: mail.raw.rstrip(b"\n") for mail in MAILS}
UNTRACKED_FILE_DIRECTORIES = (
    "mail",
    "mail/{batch}",
    "state",
    "weeks",
    "versions",
    "versions/2026-W10/1/results",
    ".ingest.work.bulksift",
    "",
)


def crash_at_call(crash_index, store):
    """Patch `os` to exit abruptly at rename or removal number `crash_index` in `store`, ignoring scratch paths."""
    call_counter = count(1)

    def wrap_operation(original):
        def operation(*paths, **options):
            is_persistent = any(str(path).startswith(str(store)) and ".work." not in str(path) for path in paths)
            if is_persistent and next(call_counter) == crash_index:
                os._exit(KILLED)
            return original(*paths, **options)

        return operation

    for name in ("rename", "replace", "unlink", "rmdir", "fsync"):
        setattr(os, name, wrap_operation(getattr(os, name)))


class History:
    def __init__(self, directory, seed):
        self.directory, self.store, self.rng = directory, directory / "store", random.Random(seed)
        self.required_messages, self.allowed_messages, self.untracked_files, self.lost = set(), set(), {}, set()
        self.corrupt_paths, self.name_counter = [], count()
        self.ingest(MAILS[:3], kill=False)

    def run_command(self, *arguments, kill=True):
        """Run a command in a child process and return its exit status. Assert that the model expects any error."""
        crash_index = self.rng.randint(1, 12) if kill and self.rng.random() < 0.35 else 0
        if not (child := os.fork()):
            status, output = 99, io.StringIO()
            try:
                crash_at_call(crash_index, self.store)
                with contextlib.redirect_stderr(output), contextlib.redirect_stdout(io.StringIO()):
                    status = dispatch_command([*map(str, arguments), "--store", str(self.store)])
            except BaseException:
                output.write(traceback.format_exc())
            (self.directory / "said").write_text(output.getvalue())
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output = "" if status == KILLED else (self.directory / "said").read_text()
        expected_errors = [*map(str, self.corrupt_paths), "replacing this run would delete", "no dated mail"]
        assert status in (0, KILLED) or (
            status == 2
            and (arguments[0] == "rollback" or any(expected_error in output for expected_error in expected_errors))
        ), (arguments, output)
        return status

    def ingest(self, mails=None, kill=True):
        mails = mails or self.rng.sample(MAILS, self.rng.randint(1, 6))
        status = self.run_command("ingest", write_mbox(mails, self.directory / "box"), kill=kill)
        self.allowed_messages |= {RAW[mail] for mail in mails}
        if status != KILLED:
            self.required_messages |= {RAW[mail] for mail in mails}

    def reprocess(self):
        (self.directory / "my.toml").write_text(f"trees = {self.rng.randint(5, 6)}")
        if self.run_command("reprocess", "--config", self.directory / "my.toml") == 0:
            assert not self.required_messages & self.lost - self.read_stored_messages()
            weeks = Store(self.store).group_packs_by_week()
            published = {
                row["id"] for week in weeks for row in bulksift.Run(Store(self.store).get_week_path(week)).rows()
            }
            assert published >= {parse_message(raw).id.hex() for raw in self.required_messages}

    def label(self):
        self.run_command("label", "personal", "--sender", parse_message(self.rng.choice(MAILS).raw).sender)

    def rollback(self):
        self.run_command("rollback", self.rng.choice(["2026-W10", "2026-W11"]))

    def forget(self):
        raw = RAW[self.rng.choice(MAILS)]
        sender, status = parse_message(raw).sender, self.run_command("forget", parse_message(raw).sender)
        if status != 2:
            self.required_messages.discard(raw)
        if status == 0:
            self.allowed_messages.discard(raw)
            files = [path for path in self.store.rglob("*") if path.is_file() and path not in self.corrupt_paths]
            assert not [path for path in files if contains_bytes(path, sender.encode())]

    def add_foreign_file(self):
        batch = self.rng.choice([path.name for path in self.store.glob("mail/????????????")] or ["none"])
        directory = self.store / self.rng.choice(UNTRACKED_FILE_DIRECTORIES).format(batch=batch)
        path = directory / self.rng.choice(["notes-{}", "{}.json", "2026-W10-9-{}.pack"]).format(
            next(self.name_counter)
        )
        if directory.exists() or not directory.match("versions/*/*/*"):
            directory.mkdir(parents=True, exist_ok=True)
            if self.rng.random() < 0.3:
                (outside := self.directory / f"outside-{next(self.name_counter)}").mkdir()
                path.symlink_to(outside)
                path = outside / "2026-W10-0-0.pack"
            path.write_bytes(content := self.rng.randbytes(20))
            self.untracked_files[path] = content

    def lose_file(self):
        store = Store(self.store)
        if store.state.packs and not self.corrupt_paths:
            before, name = self.read_stored_messages(), self.rng.choice(store.state.packs)["name"]
            path = self.store / "mail" / (name + self.rng.choice([".pack", ".pack", ".ids"]))
            path.unlink() if self.rng.random() < 0.6 or not path.exists() else os.truncate(path, 9)
            self.corrupt_paths.append(path)
            self.lost = before - self.read_stored_messages()
            assert self.run_command("status", "--check", kill=False) == 2

    def repair(self):
        self.ingest([mail for mail in MAILS if RAW[mail] in self.lost] or None, kill=False)
        self.lost, self.corrupt_paths = set(), []
        assert self.run_command("status", "--check", kill=False) == 0

    def restore_old_state(self):
        """Ingest mail, then restore the state files from before that ingest."""
        if not self.corrupt_paths and not Store(self.store).state.discarded:
            shutil.copytree(
                self.store / "state", backup := self.directory / f"backup-{next(self.name_counter)}", symlinks=True
            )
            self.ingest(kill=False)
            for path in self.store.glob("state/????????.json"):
                path.unlink()
            for path in backup.glob("????????.json"):
                shutil.copy(path, self.store / "state")
            self.label() if self.rng.random() < 0.5 else self.run_command("reprocess", kill=False)
            self.run_command("label", "none", "--sender", "a@x.example", kill=False)

    def read_stored_messages(self):
        """Return the raw messages that are readable from the store's registered packs."""
        store, raw_messages = Store(self.store), set()
        for pack in store.state.packs:
            with (
                contextlib.suppress(OSError, bulksift.InputError),
                open(store.get_pack_path(pack["name"]), "rb") as stream,
            ):
                raw_messages |= {delivery.raw for delivery in read_pack(stream, "pack")}
        return raw_messages

    def check_invariants(self):
        readable_messages = self.read_stored_messages()
        assert self.required_messages - self.lost <= readable_messages <= self.allowed_messages
        if self.required_messages - readable_messages:
            assert self.run_command("status", kill=False) == 2
        assert {path: path.read_bytes() for path in self.untracked_files} == self.untracked_files


@pytest.mark.parametrize("seed", range(int(os.environ.get("BULKSIFT_STORE_HISTORIES", 5))))
@pytest.mark.slow
def test_random_operation_sequences_match_the_reference_model(tmp_path, seed):
    bulksift.run(write_mbox(MAILS, tmp_path / "box"), tmp_path / "run")  # so that no child has to import anything
    history = History(tmp_path, seed)
    actions = {"ingest": 5, "reprocess": 3, "forget": 4, "label": 1, "rollback": 1, "add_foreign_file": 3}
    actions |= {"lose_file": 1, "repair": 2, "restore_old_state": 1}
    for action in [*history.rng.choices(list(actions), list(actions.values()), k=STEPS), "repair", "reprocess"]:
        print(action)
        getattr(history, action)()
        history.check_invariants()
