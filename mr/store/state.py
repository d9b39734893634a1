"""A store and its state.

The state is one small file, and each commit writes the next file of a numbered sequence. The file with the highest
number therefore describes a consistent store, wherever a writer is interrupted.
"""

import json
import os
import re
from dataclasses import replace
from typing import Any, TypedDict

import msgspec

from bulksift.features.core.errors import InputError
from bulksift.features.mail.deliveries import INDEX_SUFFIX, PACK_SUFFIX
from bulksift.models.tables import UserLabels
from bulksift.mr.io.json_records import encode_record
from bulksift.mr.io.label_files import LabelFile
from bulksift.mr.io.manifest import RUN_FILE, is_bulksift_document, read_manifest, validate_manifest
from bulksift.mr.io.paths import get_filesystem, is_remote_path, resolve_output_path
from bulksift.mr.io.runs import Run
from bulksift.mr.io.user_labels import build_user_labels, build_vote_labels
from bulksift.mr.settings import Settings
from bulksift.mr.weeks import WEEK_GLOB, WEEK_NAME, format_week, parse_week

STORE_FORMAT = 2
_FORMAT_NAME = "bulksift store"
_STATE_FILE = re.compile(r"(\d{8})\.json")
TEMPORARY_STATE_FILE = re.compile(r"\.\d{8}\.json\.\d+\.draft|\d{8}\.json\._COPYING_")  # left by a killed writer


class Pack(TypedDict):
    """The metadata of one pack: a file of raw messages from one week."""

    name: str  # the path relative to `mail`, without the suffix
    week: int
    messages: int
    bytes: int
    size: int
    index_size: int
    digest: int


class State(msgspec.Struct):
    """The contents of a store's state file."""

    packs: list[Pack] = []
    settings: dict[str, Any] = {}  # the most recently specified settings
    labels: dict[str, dict[str, str]] = {}  # by `message`, `campaign` or `sender`
    votes: dict[str, dict[str, str]] = {}  # by a digest of the voter, then by message
    relabelled: dict[str, int] = {}  # by week: the number of label changes that affected it
    # Weeks that were rolled back.
    pinned_weeks: list[int] = msgspec.field(default_factory=list, name="held")
    # Weeks whose runs still contain data of an erased address.
    pending_erasure_weeks: list[int] = msgspec.field(default_factory=list, name="tainted")
    # Weeks with a version that was scored by a later week's model.
    fallback_weeks: list[int] = msgspec.field(default_factory=list, name="borrowers")
    discarded: list[str] = []  # packs that bulksift wrote and must now remove
    gaps: list[int] = []  # weeks for which the user accepted a loss of mail


class Store:
    """A store's directory and its latest state. With `create`, the directory may be missing or empty."""

    def __init__(self, path: str | os.PathLike[str], create: bool = False) -> None:
        self.path = resolve_output_path(os.fspath(path))
        self.files = get_filesystem(self.path)
        self.state = State()
        self._state_number = 0
        self.reload_state()

        if not self._state_number and not (create and self._is_uninitialized()):
            is_missing = self.files.list_names(self.path) is None
            raise InputError(f"{os.fspath(path)}: {'no such store' if is_missing else 'not a bulksift store'}")

    def _is_uninitialized(self) -> bool:
        """Return whether the directory has only hidden files and those created before the first commit."""
        names = {name for name in self.files.list_names(self.path) or () if name[0] != "."}
        lock_entries = self.files.list_entries(f"{self.path}/lock")
        return (
            names <= {"state", "lock"}
            and all(TEMPORARY_STATE_FILE.fullmatch(name) for name in self._list_state_files())
            and not any(
                entry.size or (entry.path != f"{self.path}/lock" and not is_remote_path(self.path))
                for entry in lock_entries
            )
        )

    def _list_state_files(self) -> list[str]:
        """Return the file names in the `state` directory."""
        return self.files.list_names(f"{self.path}/state") or []

    def reload_state(self) -> None:
        """Load the latest state file into `state`, unless that file is already loaded."""
        while numbers := [int(match[1]) for match in map(_STATE_FILE.fullmatch, self._list_state_files()) if match]:
            latest_number = max(numbers)
            if latest_number == self._state_number:
                return

            data = self.files.read(self._get_state_path(latest_number))
            if data is None:
                continue  # a concurrent writer has just replaced it

            try:
                document = json.loads(data)
                if document["version"] > STORE_FORMAT:
                    raise InputError(
                        f"{self.path}: written by a newer bulksift version (store format {document['version']})"
                    )
                self.state = msgspec.convert(document["state"], State)
                self._state_number = latest_number
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{self._get_state_path(latest_number)}: corrupt") from error
            return

    def _get_state_path(self, sequence_number: int) -> str:
        """Return the path of the state file with `sequence_number`."""
        return f"{self.path}/state/{sequence_number:08d}.json"

    @property
    def is_new(self) -> bool:
        """Whether the store has no committed state file."""
        return not self._state_number

    def commit(self) -> None:
        """Write `state` as the next state file, and delete the outdated ones. Requires `lock_store`."""
        document = {"format": _FORMAT_NAME, "version": STORE_FORMAT, "state": self.state}
        self.files.write(self._get_state_path(self._state_number + 1), encode_record(document))
        self._state_number += 1
        self.files.sync_to_disk(self._get_state_path(self._state_number))
        self.files.remove(
            *(f"{self.path}/state/{name}" for name in self._list_state_files() if self._is_outdated_state_file(name))
        )

    def _is_outdated_state_file(self, filename: str) -> bool:
        """Return whether `filename` is a temporary or superseded state file that `commit` may delete."""
        if match := _STATE_FILE.fullmatch(filename):
            number = int(match[1])
            return number == self._state_number - 1 or (
                number < self._state_number and is_bulksift_document(self._get_state_path(number))
            )
        return TEMPORARY_STATE_FILE.fullmatch(filename) is not None

    def get_pack_path(self, pack_name: str) -> str:
        """Return the path of the mail file of the pack `pack_name`."""
        return f"{self.path}/mail/{pack_name}{PACK_SUFFIX}"

    def get_index_path(self, pack_name: str) -> str:
        """Return the path of the index file of the pack `pack_name`."""
        return f"{self.path}/mail/{pack_name}{INDEX_SUFFIX}"

    def resolve_settings(self, settings_override: Settings | None) -> Settings:
        """Return `settings_override`, or the stored settings if it is None.

        The store's record schema applies unless `settings_override` specifies one.
        """
        stored_settings = Settings.from_mapping(self.state.settings)
        if settings_override is None:
            return stored_settings
        if settings_override.records.descriptors and self.state.packs and not stored_settings.records.descriptors:
            raise InputError(f"{self.path}: contains raw mail, so [records] is not allowed")
        return (
            settings_override
            if settings_override.records.descriptors
            else replace(settings_override, records=stored_settings.records)
        )

    def get_user_labels(self) -> UserLabels:
        """Return all labels, with campaigns under their published ids, and the labels that result from votes."""
        labels = (build_user_labels(LabelFile(*item)) for item in self.state.labels.items())
        return UserLabels.concat([*labels, build_vote_labels(self.state.votes)])

    def group_packs_by_week(self) -> dict[int, list[Pack]]:
        """Return the packs keyed by week number, sorted by week and then by name."""
        weeks: dict[int, list[Pack]] = {}
        for pack in sorted(self.state.packs, key=lambda pack: (pack["week"], pack["name"])):
            weeks.setdefault(pack["week"], []).append(pack)
        return weeks

    def get_week_path(self, week: int) -> str:
        """Return the directory of the published run of `week`."""
        return f"{self.path}/weeks/{format_week(week)}"

    def get_version_path(self, week: int, version: int | str = "") -> str:
        """Return the directory of the archived `version` of `week`, or of all its versions if `version` is empty."""
        return f"{self.path}/versions/{format_week(week)}/{version}".rstrip("/")

    def list_versions(self, week: int) -> list[int]:
        """Return the archived version numbers of `week` in ascending order, excluding the published version."""
        return sorted(
            int(name) for name in self.files.list_names(self.get_version_path(week)) or () if name.isdecimal()
        )

    def load_published_weeks(self) -> dict[int, Run]:
        """Return the published runs, keyed by week number.

        All manifests are read in one call, since each HDFS call takes about a second.
        """
        directory = f"{self.path}/weeks"
        runs = {}
        try:
            text = self.files.read_matching_files(directory, f"{WEEK_GLOB}/{RUN_FILE}").decode()
            decoder = json.JSONDecoder()
            offset = 0
            while offset < len(text):
                document, offset = decoder.raw_decode(text, offset)
                if (manifest := validate_manifest(document, directory)) and manifest.week:
                    runs[manifest.week.number] = Run(self.get_week_path(manifest.week.number), manifest)
        except ValueError, InputError:
            runs = {}

        # Open each remaining week individually, so that an error message names its path.
        weeks = [parse_week(name) for name in self.files.list_names(directory) or () if WEEK_NAME.fullmatch(name)]
        return {
            week: run
            for week in weeks
            if (run := runs.get(week) or self._open_published_week(self.get_week_path(week)))
        }

    def _open_published_week(self, run_path: str) -> Run | None:
        """Return the run at `run_path`, or None if that directory has no manifest."""
        try:
            return Run(run_path, manifest) if (manifest := read_manifest(run_path)) else None
        except InputError as error:
            raise InputError(f"{error}; move {run_path} away, and reprocess rebuilds it") from error
