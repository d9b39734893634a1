"""Consistency checks between a store's `mail` directory and its state: lost packs and untracked files.

No file is removed for being absent from the state, since the state may have been restored from an old backup. A pack is
removed only after the state has listed it in `discarded`.
"""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from bulksift.features.core.codec import encode_frames, read_frames
from bulksift.features.core.errors import InputError, JobError
from bulksift.features.core.table import Array
from bulksift.features.extract import build_id_table
from bulksift.features.mail.deliveries import PACK_MAGIC, PACK_SUFFIX, read_pack
from bulksift.features.mail.parsing import compute_digest
from bulksift.features.tables import Ids
from bulksift.mr.io.paths import is_remote_path
from bulksift.mr.store.state import Pack, Store
from bulksift.mr.weeks import UNDATED, format_week, parse_week

PACK_NAME = re.compile(rf"[0-9a-f]{{12}}/(\d{{4}}-W\d\d|{UNDATED})-\d+-\d+")  # batch, week, shard and number
log = logging.getLogger(__name__)


class Fault(NamedTuple):
    """A missing or corrupt file of a pack."""

    pack: Pack
    text: str  # the file's path and a description of the fault


@dataclass
class Inventory:
    """The differences between a store's `mail` directory and its state."""

    lost: dict[str, Fault] = field(default_factory=dict)  # packs that are missing or corrupt, by name
    invalid_indexes: dict[str, Fault] = field(default_factory=dict)
    untracked: dict[str, int] = field(default_factory=dict)  # sizes of unlisted files and symlinks, by path
    symlinks: list[str] = field(default_factory=list)

    def is_lost(self, pack: Pack) -> bool:
        """Return whether the file of `pack` is missing, unreadable or corrupt."""
        return pack["name"] in self.lost

    def is_under_symlink(self, path: str) -> bool:
        """Return whether `path` or one of its parent directories is a symlink in the `mail` directory."""
        return any(f"{path}/".startswith(f"{symlink}/") for symlink in self.symlinks)

    def warn_about_untracked_files(self) -> None:
        """Log a warning if the `mail` directory has files that the state does not list."""
        if self.untracked:
            other_count = len(self.untracked) - 1
            suffix = f" (nor {other_count:,} more)" if other_count else ""
            log.warning(
                "the store does not list %s%s; to add any mail in it, ingest it", next(iter(self.untracked)), suffix
            )

    def require_intact_packs(self) -> None:
        """Raise `InputError` if any pack is missing or corrupt, so that no result is computed from incomplete mail."""
        faults = list(self.lost.values())
        if not faults:
            return

        suffix = f" (and {len(faults) - 1:,} more)" if len(faults) > 1 else ""
        weeks = ", ".join(map(format_week, sorted({fault.pack["week"] for fault in faults})[:5]))
        message_count = sum(fault.pack["messages"] for fault in faults)
        raise InputError(
            f"{faults[0].text}{suffix}, so {message_count:,} messages of {weeks} are lost; restore the file, ingest "
            "that mail again, or discard it with ingest --accept-loss"
        )


def _describe_file_fault(path: str, actual_size: int | None, expected_size: int) -> str:
    """Return an error message if `path` is unreadable or `actual_size` is not `expected_size`, else "".

    `actual_size` is None for a missing file.
    """
    if actual_size is None:
        return f"{path}: missing"
    if actual_size != expected_size:
        return f"{path}: truncated or corrupt ({actual_size:,} bytes, not {expected_size:,})"
    return "" if is_remote_path(path) or os.access(path, os.R_OK) else f"{path}: cannot be opened"


def build_inventory(store: Store) -> Inventory:
    """Return the missing, untracked and wrongly sized mail files of `store`, using one directory listing.

    File contents are not read; `verify_packs` detects corrupt contents.
    """
    entries = store.files.list_entries(f"{store.path}/mail/")  # `mail` itself may be a symlink to another disk
    inventory = Inventory(untracked={entry.path: entry.size for entry in entries})
    inventory.symlinks = [entry.path for entry in entries if entry.is_link]

    for pack in store.state.packs:
        for path, expected_size, faults in (
            (store.get_pack_path(pack["name"]), pack["size"], inventory.lost),
            (store.get_index_path(pack["name"]), pack["index_size"], inventory.invalid_indexes),
        ):
            actual_size = inventory.untracked.pop(path, None)
            if inventory.is_under_symlink(path):
                actual_size = os.path.getsize(path) if os.path.isfile(path) else None
            if fault_text := _describe_file_fault(path, actual_size, expected_size):
                faults[pack["name"]] = Fault(pack, fault_text)

    for name in store.state.discarded:
        for path in (store.get_pack_path(name), store.get_index_path(name)):
            inventory.untracked.pop(path, None)
    return inventory


def read_consistent_inventory(store: Store) -> Inventory:
    """Return the inventory of `store` without acquiring the write lock.

    A concurrent writer may replace packs, so retry while packs appear lost and the state has changed.
    """
    while (inventory := build_inventory(store)).lost:
        previous_state = store.state
        store.reload_state()
        if store.state is previous_state:
            break
    return inventory


def _scan_pack(store: Store, pack_name: str, file_size: int) -> tuple[Ids, int]:
    """Read the pack `pack_name` of `file_size` bytes, and return its message ids and its raw mail size in bytes."""
    path = store.get_pack_path(pack_name)
    ids = []
    mail_bytes = 0

    try:
        for stream in store.files.open_streams([(path, file_size)]):
            for delivery in read_pack(stream, path):
                ids.append(compute_digest(delivery))
                mail_bytes += len(delivery.raw)
    except (OSError, JobError) as error:
        raise InputError(f"{path}: cannot be opened ({getattr(error, 'strerror', error)})") from error
    return build_id_table(ids), mail_bytes


def _require_matching_ids(ids: Ids, pack: Pack, path: str) -> None:
    """Raise `InputError` for `path` unless the count and checksum of `ids` equal those recorded in `pack`."""
    if (ids.row_count, int(ids.message_key.sum(dtype=np.uint64))) != (pack["messages"], pack["digest"]):
        raise InputError(f"{path}: corrupt (it does not contain the expected {pack['messages']:,} messages)")


def read_indexes(store: Store, packs: Sequence[Pack]) -> Iterator[tuple[Pack, Array]]:
    """Yield each of the `packs` of `store` with the message keys in its index."""
    files = [(store.get_index_path(pack["name"]), pack["index_size"]) for pack in packs]
    for stream, pack, (path, _) in zip(store.files.open_streams(files), packs, files, strict=True):
        ids = Ids.concat(map(Ids.from_tables, read_frames(stream, path)))
        _require_matching_ids(ids, pack, path)
        yield pack, ids.message_key


def verify_packs(store: Store, inventory: Inventory, weeks: Collection[int] | None = None) -> None:
    """Read the packs and indexes of `weeks` (all weeks if None), and add the corrupt ones to `inventory`."""
    for pack in (pack for pack in store.state.packs if weeks is None or pack["week"] in weeks):
        try:
            if not inventory.is_lost(pack):
                ids, _ = _scan_pack(store, pack["name"], pack["size"])
                _require_matching_ids(ids, pack, store.get_pack_path(pack["name"]))
        except InputError as error:
            inventory.lost[pack["name"]] = Fault(pack, str(error))

        try:
            if pack["name"] not in inventory.invalid_indexes:
                list(read_indexes(store, [pack]))
        except (InputError, JobError, OSError) as error:
            inventory.invalid_indexes[pack["name"]] = Fault(pack, str(error))


def raise_count_mismatch(store: Store, weeks: Collection[int] | None = None) -> NoReturn:
    """Raise an error because the jobs read a different number of messages than the state of `store` records.

    Verify the packs of `weeks` (all weeks if None). Raise `InputError` with the path of a corrupt pack if there is one,
    and `JobError` otherwise.
    """
    inventory = build_inventory(store)
    verify_packs(store, inventory, weeks)
    inventory.require_intact_packs()
    raise JobError(f"{store.path}: the jobs did not read every message; a pack may have changed during the read")


def _write_index(store: Store, pack_name: str, ids: Ids) -> int:
    """Write `ids` as the index file of the pack `pack_name`, and return the file size in bytes."""
    index = encode_frames(ids)
    store.files.write(store.get_index_path(pack_name), index)
    return len(index)


def rebuild_indexes(store: Store, inventory: Inventory) -> None:
    """Rebuild each missing or corrupt index in `inventory` from its pack in `store`. Requires `lock_store`."""
    for fault in [fault for fault in inventory.invalid_indexes.values() if not inventory.is_lost(fault.pack)]:
        pack = fault.pack
        try:
            ids, _ = _scan_pack(store, pack["name"], pack["size"])
            _require_matching_ids(ids, pack, store.get_pack_path(pack["name"]))
        except InputError as error:
            inventory.lost[pack["name"]] = Fault(pack, str(error))
            continue

        pack["index_size"] = _write_index(store, pack["name"], ids)
        store.commit()
        del inventory.invalid_indexes[pack["name"]]
        log.warning("%s; it was rebuilt", fault.text)


def _filter_indexed_packs(packs: Iterable[Pack], inventory: Inventory) -> list[Pack]:
    """Return the `packs` whose index is valid according to `inventory`."""
    return [pack for pack in packs if pack["name"] not in inventory.invalid_indexes]


def find_untracked_packs(store: Store, inventory: Inventory) -> Iterator[tuple[Pack, Ids]]:
    """Yield `(pack, ids)` for each valid pack file in `inventory.untracked` that has no duplicate in `store`.

    Such packs are left by a killed `ingest`, or are newer than a restored state.
    """
    keys_by_week: dict[int, list[Array]] = {}
    for path, size in list(inventory.untracked.items()):
        name = path.removeprefix(f"{store.path}/mail/").removesuffix(PACK_SUFFIX)
        name_match = PACK_NAME.fullmatch(name)
        if not path.endswith(PACK_SUFFIX) or not name_match or path in inventory.symlinks:
            continue

        try:
            week = 0 if name_match[1] == UNDATED else parse_week(name_match[1])
            ids, mail_bytes = _scan_pack(store, name, size)
            if week not in keys_by_week:
                packs = [pack for pack in store.group_packs_by_week().get(week, []) if not inventory.is_lost(pack)]
                keys_by_week[week] = [
                    message_keys for _, message_keys in read_indexes(store, _filter_indexed_packs(packs, inventory))
                ]
        except InputError:
            continue

        if ids.row_count and not any(
            np.isin(ids.message_key, message_keys).any() for message_keys in keys_by_week[week]
        ):
            keys_by_week[week].append(ids.message_key)
            digest = int(ids.message_key.sum(dtype=np.uint64))
            yield (
                Pack(
                    name=name,
                    week=week,
                    messages=ids.row_count,
                    bytes=mail_bytes,
                    size=size,
                    index_size=0,
                    digest=digest,
                ),
                ids,
            )


def register_packs(store: Store, inventory: Inventory) -> None:
    """Add the valid untracked packs in `inventory` to the state of `store`. Requires `lock_store`."""
    new_packs = []
    for pack, ids in find_untracked_packs(store, inventory):
        del inventory.untracked[store.get_pack_path(pack["name"])]
        index_size = inventory.untracked.pop(store.get_index_path(pack["name"]), None)
        pack["index_size"] = index_size or _write_index(store, pack["name"], ids)
        new_packs.append(pack)

    if new_packs:
        store.state.packs += new_packs
        store.commit()
        message_count = sum(pack["messages"] for pack in new_packs)
        log.warning(
            "%s: registered %d packs, of %d messages, that its state did not list",
            store.path,
            len(new_packs),
            message_count,
        )


def _is_fully_recovered(lost_packs: Sequence[Pack], intact_packs: Sequence[Pack]) -> bool:
    """Return whether a contiguous range of `intact_packs` has the message count and digest sum of `lost_packs`.

    Only these two values are available for a lost pack without an index.
    """
    lost_count = sum(pack["messages"] for pack in lost_packs)
    lost_digest_sum = sum(pack["digest"] for pack in lost_packs)

    message_count = 0
    digest_sum = 0
    prefix_sums = {(0, 0)}
    for pack in intact_packs:
        message_count += pack["messages"]
        digest_sum = (digest_sum + pack["digest"]) % 2**64
        if (message_count - lost_count, (digest_sum - lost_digest_sum) % 2**64) in prefix_sums:
            return True
        prefix_sums.add((message_count, digest_sum))
    return False


def find_recovered_packs(store: Store, inventory: Inventory) -> list[Pack]:
    """Return the lost packs in `inventory` whose messages have all been ingested into `store` again."""
    lost_packs = [fault.pack for fault in inventory.lost.values()]
    intact_packs = [pack for pack in store.state.packs if not inventory.is_lost(pack)]
    indexed_packs = _filter_indexed_packs(lost_packs, inventory)
    unindexed_weeks = {pack["week"] for pack in lost_packs if pack["name"] in inventory.invalid_indexes}

    recovered_packs = []
    for week in unindexed_weeks:
        week_packs = [pack for pack in lost_packs if pack["week"] == week]
        if _is_fully_recovered(week_packs, [pack for pack in intact_packs if pack["week"] == week]):
            recovered_packs += week_packs

    if indexes := list(read_indexes(store, [pack for pack in indexed_packs if pack["week"] not in unindexed_weeks])):
        missing_keys = np.concatenate([message_keys for _, message_keys in indexes])
        for _, message_keys in read_indexes(store, _filter_indexed_packs(intact_packs, inventory)):
            missing_keys = missing_keys[~np.isin(missing_keys, message_keys)]
        recovered_packs += [pack for pack, message_keys in indexes if not np.isin(message_keys, missing_keys).any()]
    return recovered_packs


def unregister_packs(store: Store, inventory: Inventory, packs: Sequence[Pack], discard_files: bool) -> None:
    """Remove the lost `packs` from the state of `store` and from `inventory`.

    A pack is added to `store.state.discarded` for deletion if its file is missing or empty, or if `discard_files` is
    set and the file's first bytes match `PACK_MAGIC`.
    """
    names = {pack["name"] for pack in packs}
    store.state.packs = [pack for pack in store.state.packs if pack["name"] not in names]

    for name in sorted(names):
        del inventory.lost[name]
        prefix = _read_pack_prefix(store, name)
        if prefix == b"" or (discard_files and prefix is not None and PACK_MAGIC.startswith(prefix)):
            store.state.discarded.append(name)


def _read_pack_prefix(store: Store, pack_name: str) -> bytes | None:
    """Return the first `len(PACK_MAGIC)` bytes of the pack `pack_name`: b"" if it is missing, None if unreadable."""
    try:
        return (store.files.read(store.get_pack_path(pack_name)) or b"")[: len(PACK_MAGIC)]
    except OSError, JobError, InputError:
        return None


def remove_discarded_packs(store: Store, inventory: Inventory) -> None:
    """Delete the files of the packs in `store.state.discarded`, unless `inventory` has a lost pack.

    A state restored from a backup may list as discarded a pack that now contains the only copy of its messages.
    """
    if store.state.discarded and not inventory.lost:
        paths = [
            path for name in store.state.discarded for path in (store.get_pack_path(name), store.get_index_path(name))
        ]
        removable_paths = (path for path in paths if not inventory.is_under_symlink(path))
        store.files.remove(*(path for path in removable_paths if is_remote_path(path) or not os.path.isdir(path)))
        store.files.remove_empty_directories(*sorted({os.path.dirname(path) for path in paths}))

        store.state.discarded = []
        store.commit()
