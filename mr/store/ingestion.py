"""Ingestion of mail into a store, which also recovers lost packs."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from bulksift.features.core.errors import CorruptTableError, InputChangedError, InputError, JobError
from bulksift.mr import datasets as ds
from bulksift.mr.engines.planning import Plan, Planner, StandardInput, add_table_splits, make_plan, plan_packs
from bulksift.mr.engines.runtime import Runtime
from bulksift.mr.engines.scratch import compute_fingerprint
from bulksift.mr.engines.workspace import Stage, Workspace
from bulksift.mr.io.interface import Entry
from bulksift.mr.io.paths import get_filesystem, is_remote_path, transfer_to_directory
from bulksift.mr.jobs.ingest import Ingest
from bulksift.mr.pipeline import build_no_mail_error
from bulksift.mr.settings import Settings
from bulksift.mr.store import integrity
from bulksift.mr.store.locking import lock_store
from bulksift.mr.store.state import Pack, Store
from bulksift.mr.weeks import format_week

SHARD_BYTES = 96 * 2**20  # a reducer buffers its shard's raw mail in memory
_MAX_ATTEMPTS = 4  # for input that changes during the read; mail clients rewrite a mailbox only occasionally
log = logging.getLogger(__name__)


class Batch(NamedTuple):
    """New packs that are still in the scratch directory."""

    name: str
    packs: list[Pack]
    counters: dict[str, int]
    stage: Stage


def get_ingest_output_path(store: Store) -> str:
    """Return the nominal output path of the ingest jobs of `store`, which determines their scratch directory."""
    return f"{store.path}/ingest"


def create_pack_planner(store: Store, input_name: str, packs: Sequence[Pack]) -> Planner:
    """Return a planner that divides the `packs` of `store` into input splits, with `input_name` as the plan's name."""
    pack_files = [(store.get_pack_path(pack["name"]), pack["size"], pack["bytes"], pack["messages"]) for pack in packs]
    return partial(plan_packs, input_name, pack_files)


def compute_batch_fingerprint(store: Store) -> str:
    """Return a hash of the pack list and `mail` directory listing of `store`, which makes a new batch name unique."""
    return compute_fingerprint("batch", store.state.packs, store.files.list_names(f"{store.path}/mail"))


def write_batch(workspace: Workspace, plan: Plan, batch_fingerprint: str) -> Batch:
    """Run the `Ingest` job on `plan`, and return the packs that it wrote to the scratch directory of `workspace`.

    The batch name is derived from `batch_fingerprint` and the fingerprint of `plan`.
    """
    name = compute_fingerprint(batch_fingerprint, plan.fingerprint)[:12]
    workspace.update_context(batch=name)
    stage, message_count = workspace.run_mail_job(Ingest, plan)

    pack_table = stage.read_table(ds.PACKS)
    counters = {"read": 0, "new": 0, "unreadable": 0, **stage.sum_counters()}
    if counters["read"] != message_count:
        raise JobError(f"the packs account for {counters['read']} of {message_count} messages")

    columns = {name: column.tolist() for name, column in pack_table.items()}
    columns["name"] = [name.decode() for name in pack_table.name]
    packs: list[Any] = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return Batch(name, packs, counters, stage)


def install_batch(store: Store, workspace: Workspace, batch: Batch) -> None:
    """Move `batch` from `workspace` into the `mail` directory of `store`.

    The batch is not part of the store until a committed state lists it.
    """
    if batch.packs:
        workspace.invalidate_checkpoints()
        store.files.create_private_directory(f"{store.path}/mail")
        transfer_to_directory([batch.stage.get_side_directory(batch.name)], f"{store.path}/mail")
        store.files.sync_to_disk(f"{store.path}/mail/{batch.name}")


def _check_record_timestamps(batch: Batch, settings: Settings) -> None:
    """Raise `InputError` if `batch` consists entirely of new structured records without a timestamp."""
    is_undated = batch.packs and not any(pack["week"] for pack in batch.packs)
    if settings.records.descriptors and is_undated and batch.counters["new"] == batch.counters["read"]:
        raise InputError(f"no record has a time in {settings.records.time or 'any field'}; check records.time")


def _attempt_ingest(
    store: Store, inventory: integrity.Inventory, input_paths: Sequence[str], settings: Settings, runtime: Runtime
) -> dict[str, Any] | None:
    """Ingest `input_paths` into `store` without retrying, and return a summary of the message counts.

    Return None, having added nothing, if a pack that was used for deduplication is corrupt. That pack is added to
    `inventory.lost`.
    """
    intact_packs = [pack for pack in store.state.packs if not inventory.is_lost(pack)]
    index_files = [Entry(store.get_index_path(pack["name"]), pack["index_size"], 0) for pack in intact_packs]

    def build_plan(split_count: int) -> Plan:
        """Return a plan of about `split_count` input splits, plus the pack indexes for deduplication."""
        return add_table_splits(
            make_plan(input_paths, settings.records.create_parser(), split_count), ds.EXISTING_IDS, index_files
        )

    fingerprint = compute_batch_fingerprint(store)
    lost_count = len(inventory.lost)
    output = get_ingest_output_path(store)
    with runtime.open_workspace(build_plan, output, settings, fingerprint, SHARD_BYTES) as (workspace, plan):
        batch = write_batch(workspace, plan, fingerprint)
        problems = batch.stage.count_parse_errors() if batch.counters["unreadable"] else {}
        if batch.counters["read"] == batch.counters["unreadable"] and not inventory.lost:
            raise build_no_mail_error(plan, problems)
        _check_record_timestamps(batch, settings)

        # The user may delete a message that is reported as a duplicate. HDFS verifies its own checksums.
        if not is_remote_path(store.path):
            integrity.verify_packs(store, inventory, set(batch.stage.read_table(ds.DUPLICATE_WEEKS).week.tolist()))
        if len(inventory.lost) > lost_count:
            return None
        install_batch(store, workspace, batch)

    if batch.packs:
        if not store.state.packs:
            store.state.settings = settings.to_mapping()
        store.state.packs += batch.packs
        store.commit()

    counts_by_week: Counter[str] = Counter()
    for pack in sorted(batch.packs, key=lambda pack: pack["week"]):
        counts_by_week[format_week(pack["week"])] += pack["messages"]
    return {**batch.counters, "weeks": dict(counts_by_week), "problems": problems}


def _ingest_with_retry(
    store: Store, inventory: integrity.Inventory, attempt_ingest: Callable[[], Any]
) -> dict[str, Any]:
    """Call `attempt_ingest` until it returns a summary other than None, and return that summary.

    Retry after `InputChangedError` or `CorruptTableError`, and re-raise after `_MAX_ATTEMPTS` such errors. After
    `CorruptTableError`, first verify the packs of `store` and rebuild the invalid indexes of `inventory`.
    """
    remaining_attempts = _MAX_ATTEMPTS
    while True:
        try:
            summary = attempt_ingest()
            if summary is not None:
                return summary
        except (InputChangedError, CorruptTableError) as error:
            remaining_attempts -= 1
            if not remaining_attempts:
                raise
            if isinstance(error, CorruptTableError):
                integrity.verify_packs(store, inventory)
                integrity.rebuild_indexes(store, inventory)


def _resolve_lost_packs(store: Store, inventory: integrity.Inventory, accept_loss: bool) -> None:
    """Unregister from `store` the packs in `inventory.lost` whose messages have all been ingested again.

    With `accept_loss`, also unregister the other lost packs, and record their weeks in `store.state.gaps`.
    """
    integrity.verify_packs(store, inventory, {fault.pack["week"] for fault in inventory.lost.values()})
    integrity.rebuild_indexes(store, inventory)
    recovered_packs = integrity.find_recovered_packs(store, inventory)
    integrity.unregister_packs(store, inventory, recovered_packs, discard_files=True)

    abandoned_packs = [fault.pack for fault in inventory.lost.values()] if accept_loss else []
    integrity.unregister_packs(store, inventory, abandoned_packs, discard_files=False)
    store.state.gaps = sorted({*store.state.gaps, *(pack["week"] for pack in abandoned_packs)})
    store.commit()
    integrity.remove_discarded_packs(store, inventory)

    for packs, outcome in ((recovered_packs, "were all recovered"), (abandoned_packs, "were abandoned")):
        if packs:
            log.warning(
                "the %d messages of %d lost packs %s", sum(pack["messages"] for pack in packs), len(packs), outcome
            )


def ingest_mail(
    input_paths: Sequence[str],
    store_path: str,
    settings_override: Settings | None,
    runtime: Runtime,
    accept_loss: bool = False,
) -> dict[str, Any]:
    """Add the mail in `input_paths` to the store at `store_path`, and return a summary of the message counts.

    The store is created if it does not exist. With `accept_loss`, lost packs that cannot be recovered are unregistered.
    """
    if not input_paths and not accept_loss:
        raise InputError("ingest requires an INPUT")

    store = Store(store_path, create=bool(input_paths))
    for input_path in input_paths:  # validate before the store is created
        if not isinstance(input_path, StandardInput) and get_filesystem(input_path).list_names(input_path) is None:
            raise InputError(f"{input_path}: No such file or directory")

    summary: dict[str, Any] = {"read": 0, "new": 0, "unreadable": 0, "weeks": {}, "problems": {}}
    with lock_store(store) as inventory:
        if accept_loss:
            integrity.verify_packs(store, inventory)
            integrity.rebuild_indexes(store, inventory)
        if input_paths:
            attempt_ingest = partial(
                _attempt_ingest, store, inventory, input_paths, store.resolve_settings(settings_override), runtime
            )
            summary = _ingest_with_retry(store, inventory, attempt_ingest)
        if inventory.lost:
            _resolve_lost_packs(store, inventory, accept_loss)

        inventory.warn_about_untracked_files()
        try:
            inventory.require_intact_packs()
        except InputError as error:
            raise InputError(f"{summary['new']:,} new messages were stored, but {error}") from error
    return summary
