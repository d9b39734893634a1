"""Verification of every file of a store, and detection of untracked files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bulksift.features.core.errors import InputError
from bulksift.mr.io.publishing import MANAGED_DIRECTORY, RUN_FILES, partition_run_files
from bulksift.mr.io.runs import Run
from bulksift.mr.store import integrity
from bulksift.mr.store.state import TEMPORARY_STATE_FILE, Store
from bulksift.mr.weeks import WEEK_NAME, parse_week

_WEEK_PATTERN = WEEK_NAME.pattern
_MANAGED_NON_MAIL_PATH = re.compile(
    rf"lock|lock/[^/]+@\d+|state/(?:\d{{8}}\.json|{TEMPORARY_STATE_FILE.pattern})|\.DS_Store|report\.html|evaluation\.html"
    rf"|(?:weeks/{_WEEK_PATTERN}|versions/{_WEEK_PATTERN}/\d+)/(?:{RUN_FILES.pattern})"
    rf"|(?:weeks/\.{_WEEK_PATTERN}\.(?:old|new|work)|\.ingest\.work){re.escape(MANAGED_DIRECTORY)}/.+"
)


class VerificationResult(NamedTuple):
    """The faults and the untracked file paths that `check_store` detected."""

    faults: list[str]  # each contains a file's path and the recovery action
    untracked: list[str]


def list_untracked_files(store: Store, inventory: integrity.Inventory) -> list[str]:
    """Return the sorted paths in `inventory.untracked` and of all other unmanaged files in `store`.

    bulksift never modifies these files, nor the target of a symlink.
    """
    names = [name for name in store.files.list_names(store.path) or () if name != "mail"]
    entries = (entry for name in names for entry in store.files.list_entries(f"{store.path}/{name}"))
    non_mail_paths = [
        entry.path for entry in entries if not _MANAGED_NON_MAIL_PATH.fullmatch(entry.path[len(store.path) + 1 :])
    ]
    return sorted([*inventory.untracked, *non_mail_paths])


def _find_run_faults(store: Store) -> Iterator[str]:
    """Yield an error message for each published or archived run of `store` that fails verification."""
    for directory in ("weeks", "versions"):
        names = store.files.list_names(f"{store.path}/{directory}") or ()
        for week in map(parse_week, filter(WEEK_NAME.fullmatch, names)):
            archived_paths = [store.get_version_path(week, version) for version in store.list_versions(week)]
            paths = [store.get_week_path(week)] if directory == "weeks" else archived_paths

            for path in paths:
                # A week pending erasure is about to be deleted, and a deleted run retains its untracked files.
                if week in store.state.pending_erasure_weeks or not partition_run_files(path)[0]:
                    continue
                try:
                    Run(path).verify_files()
                except InputError as error:
                    hint = ", and reprocess rebuilds it" if directory == "weeks" else ""
                    yield f"{error}; move {path} away" + hint


def check_store(store_path: str) -> VerificationResult:
    """Verify every pack, index and run of the store at `store_path`, and return its faults and untracked files.

    The store is not modified.
    """
    store = Store(store_path)
    inventory = integrity.read_consistent_inventory(store)
    integrity.verify_packs(store, inventory)

    faults = [
        f"{fault.text}; restore it, or ingest its {fault.pack['messages']:,} messages again"
        for fault in inventory.lost.values()
    ]
    faults += [f"{fault.text}; the next ingest rebuilds it" for fault in inventory.invalid_indexes.values()]

    for pack, _ in integrity.find_untracked_packs(store, inventory):
        faults.append(
            f"{store.get_pack_path(pack['name'])}: not in the state; the next ingest or reprocess registers it"
        )
        for file_path in (store.get_pack_path(pack["name"]), store.get_index_path(pack["name"])):
            inventory.untracked.pop(file_path, None)
    return VerificationResult([*faults, *_find_run_faults(store)], list_untracked_files(store, inventory))
