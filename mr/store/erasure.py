"""Erasure of an address's mail, and of all data derived from it, from a store."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bulksift.features.core.codec import encode_frames
from bulksift.features.core.errors import InputError, JobError
from bulksift.features.core.groups import drop_duplicates
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.mail.accounts import contains_account
from bulksift.features.mail.addresses import parse_address
from bulksift.features.tables import Ids
from bulksift.models.learn.label_model import load_label_model
from bulksift.mr import datasets as ds
from bulksift.mr.boundary import learn_site_boundary
from bulksift.mr.engines.planning import add_table_splits
from bulksift.mr.engines.runtime import Runtime
from bulksift.mr.engines.scratch import (
    compute_fingerprint,
    get_cache_directory,
    remove_orphaned_scratch,
    remove_output_scratch,
)
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.io.interface import Entry
from bulksift.mr.io.publishing import GENERATOR_META_TAG, REPORT_FILE, check_output_directory
from bulksift.mr.jobs.search import MatchType, Search, resolve_aliases
from bulksift.mr.settings import Settings
from bulksift.mr.store import ingestion, integrity
from bulksift.mr.store.labelling import hash_voter
from bulksift.mr.store.locking import lock_store
from bulksift.mr.store.reprocessing import update_stale_weeks
from bulksift.mr.store.state import Pack, Store
from bulksift.mr.store.verification import list_untracked_files
from bulksift.mr.weeks import WEEK_NAME, format_week, parse_week


class Erasure(NamedTuple):
    """The report of `forget`: the data that was or would be erased, and the data that was retained."""

    messages: list[dict[str, str]]  # the `id` and `source` of each erased message
    weeks: list[str]  # the published weeks that are reprocessed and whose archived versions are deleted
    named: int  # the number of other recipients' messages that have the address in To or Cc
    unsearched: list[str]  # each item that may contain the address, with the reason why it was not searched
    rollbacks_ended: list[str]  # the rolled-back weeks among `weeks`, whose pinned version is deleted


def _resolve_address_and_settings(
    store: Store, address: str, settings_override: Settings | None
) -> tuple[str, Settings]:
    """Return the normalized `address` and the settings of `store`.

    Only the `execution` and `hadoop` sections are taken from `settings_override`. Raise `InputError` if `address` is
    invalid.
    """
    settings = store.resolve_settings(None)
    if settings_override:  # execution settings only: an erasure must not change the settings that determine results
        settings = replace(settings, execution=settings_override.execution, hadoop=settings_override.hadoop)

    address = parse_address(address) or (address.strip().lower() if settings.records.descriptors else "")
    if not address:
        raise InputError("forget requires a complete email address")
    return address, settings


def _search_packs(store: Store, address: str, settings: Settings, runtime: Runtime) -> ds.SearchMatches:
    """Run the `Search` job for `address` on all packs of `store`, and return one row per matching message.

    The job's scratch files contain `address`, so they are in a temporary directory that is deleted even after a
    failure.
    """
    if not store.state.packs:
        return ds.SearchMatches.empty()

    planner = ingestion.create_pack_planner(store, store.path, store.state.packs)
    with runtime.open_workspace(planner, None, settings, "search") as (workspace, plan):
        workspace.update_context(address=address, boundary=learn_site_boundary(plan, settings))
        stage, read_count = workspace.run_mail_job(Search, plan)
        if read_count != sum(pack["messages"] for pack in store.state.packs):
            integrity.raise_count_mismatch(store)
        return resolve_aliases(drop_duplicates(stage.read_table(ds.SEARCH_MATCHES), "message_key"))


def _list_weeks(store: Store, subdirectory_name: str) -> set[int]:
    """Return the week numbers of the entries in the directory `subdirectory_name` of `store`."""
    return {
        parse_week(name)
        for name in store.files.list_names(f"{store.path}/{subdirectory_name}") or ()
        if WEEK_NAME.fullmatch(name)
    }


def _list_weeks_with_scratch(store: Store) -> list[int]:
    """Return the weeks of `store` that have a scratch directory.

    Uses a single directory listing, since each HDFS call takes a second.
    """
    hidden_names = {
        name.split(".")[1] for name in store.files.list_names(f"{store.path}/weeks") or () if name[0] == "."
    }
    cached_weeks = (
        week for week in store.group_packs_by_week() if os.path.exists(get_cache_directory(store.get_week_path(week)))
    )
    return sorted({*map(parse_week, filter(WEEK_NAME.fullmatch, hidden_names)), *cached_weeks})


class _ErasurePlan(NamedTuple):
    """The messages, packs and weeks that an erasure affects, and its report."""

    messages_to_erase: ds.SearchMatches
    packs: list[Pack]  # the packs that contain any of `messages_to_erase`
    retained_count: int  # the number of other messages in those packs
    weeks: list[int]  # the weeks whose results depend on that mail; each week depends on the earlier ones
    report: Erasure


def _plan_erasure(
    store: Store, inventory: integrity.Inventory, matches: ds.SearchMatches, erase_unreadable: bool
) -> _ErasurePlan:
    """Return a plan of the messages, packs and weeks of `store` that erasing the search `matches` affects.

    With `erase_unreadable`, unparseable files that contain the address are included. The report lists the untracked
    files of `inventory` as not searched.
    """
    erased_types = [MatchType.OWNED, MatchType.MENTIONED] if erase_unreadable else [MatchType.OWNED]
    messages_to_erase = matches.take(np.isin(matches.match_type, erased_types))

    packs = []
    retained_keys = [np.empty(0, np.uint64)]
    for pack, message_keys in integrity.read_indexes(store, store.state.packs if messages_to_erase.row_count else []):
        is_erased = np.isin(message_keys, messages_to_erase.message_key)
        if is_erased.any():
            packs.append(pack)
            retained_keys.append(message_keys[~is_erased])

    first_week = min((pack["week"] for pack in packs if pack["week"]), default=np.inf)
    # Release 0.2.0 scored these weeks with a later week's model, which may have been trained on the address's mail.
    fallback_weeks = store.state.fallback_weeks if first_week < np.inf else []
    existing_weeks = _list_weeks(store, "weeks") | _list_weeks(store, "versions")
    weeks = sorted(week for week in existing_weeks if week >= first_week or week in fallback_weeks)

    def list_sources(match_type: MatchType) -> list[str]:
        """Return the sorted source paths of the messages whose search result is `match_type`."""
        return sorted(map(decode_utf8_lossy, matches.take(matches.match_type == match_type).source))

    unsearched = [
        *(
            f"{source}: not readable as mail, and contains the address; --unreadable erases all of it"
            for source in ([] if erase_unreadable else list_sources(MatchType.MENTIONED))
        ),
        *(f"{source}: not readable as mail" for source in list_sources(MatchType.UNREADABLE)),
        *(f"{path}: not the store's own" for path in list_untracked_files(store, inventory)),
        *(f"{format_week(week)}: its results may describe mail that was lost" for week in store.state.gaps),
    ]

    ids_and_sources = zip(messages_to_erase.id, messages_to_erase.source, strict=True)
    messages = [
        {"id": message_id.tobytes().hex(), "source": decode_utf8_lossy(source)}
        for message_id, source in ids_and_sources
    ]
    rolled_back_weeks = [format_week(week) for week in weeks if week in store.state.pinned_weeks]
    report = Erasure(
        messages, list(map(format_week, weeks)), len(list_sources(MatchType.NAMED)), unsearched, rolled_back_weeks
    )
    return _ErasurePlan(messages_to_erase, packs, len(np.unique(np.concatenate(retained_keys))), weeks, report)


def _check_erasure_preconditions(
    store: Store, inventory: integrity.Inventory, packs: Sequence[Pack], weeks: Sequence[int]
) -> None:
    """Raise `InputError` if one of `packs` is under a symlink or the directory of one of `weeks` is not replaceable.

    Either condition would abort the erasure after it has modified `store`.
    """
    for path in (store.get_pack_path(pack["name"]) for pack in packs):
        if inventory.is_under_symlink(path):
            raise InputError(
                f"{path}: is behind a symbolic link, where bulksift deletes nothing; move it into the store"
            )
    for week in weeks:
        check_output_directory(store.get_week_path(week))


def _replace_packs(store: Store, erasure_plan: _ErasurePlan, settings: Settings, runtime: Runtime) -> None:
    """Rewrite the packs of `erasure_plan` in `store` without the erased messages.

    `store.state.discarded` lists the new packs until they are registered, and the old packs afterwards. After a crash
    at any point, the next writer therefore deletes the correct packs.
    """
    state = store.state
    fingerprint = compute_fingerprint(ingestion.compute_batch_fingerprint(store), erasure_plan.report.messages)
    planner = ingestion.create_pack_planner(store, store.path, erasure_plan.packs)
    output = ingestion.get_ingest_output_path(store)

    with runtime.open_workspace(planner, output, settings, fingerprint, ingestion.SHARD_BYTES) as (workspace, plan):
        ids_path = f"{workspace.local_directory}/erased"
        encoded_ids = encode_frames(Ids.from_tables(erasure_plan.messages_to_erase))
        LocalFileSystem().write(ids_path, encoded_ids)

        excluded_id_files = [Entry(ids_path, len(encoded_ids), 0)]
        batch = ingestion.write_batch(
            workspace, add_table_splits(plan, ds.EXISTING_IDS, excluded_id_files), fingerprint
        )
        if batch.counters["new"] != erasure_plan.retained_count:
            raise JobError(
                f"the new packs account for {batch.counters['new']} of {erasure_plan.retained_count} messages"
            )

        state.discarded = [pack["name"] for pack in batch.packs]
        store.commit()
        ingestion.install_batch(store, workspace, batch)

    state.discarded = [pack["name"] for pack in erasure_plan.packs]
    replaced_names = set(state.discarded)
    state.packs = [pack for pack in state.packs if pack["name"] not in replaced_names] + batch.packs
    state.pending_erasure_weeks = sorted({*state.pending_erasure_weeks, *erasure_plan.weeks})
    store.commit()


def _remove_generated_report(store: Store) -> None:
    """Delete the generated top-level report of `store`, which may contain the erased address."""
    path = f"{store.path}/{REPORT_FILE}"
    if GENERATOR_META_TAG in (store.files.read(path) or b"")[:300]:
        store.files.remove(path)


def preview_erasure(
    store_path: str, address: str, settings_override: Settings | None, runtime: Runtime, erase_unreadable: bool
) -> Erasure:
    """Return the report of `erase_address` for `address`, without modifying the store at `store_path`."""
    store = Store(store_path)
    address, settings = _resolve_address_and_settings(store, address, settings_override)

    inventory = integrity.read_consistent_inventory(store)
    inventory.require_intact_packs()
    for fault in inventory.invalid_indexes.values():
        raise InputError(f"{fault.text}; the next ingest or reprocess repairs it")

    return _plan_erasure(store, inventory, _search_packs(store, address, settings, runtime), erase_unreadable).report


def erase_address(
    store_path: str, address: str, settings_override: Settings | None, runtime: Runtime, erase_unreadable: bool
) -> Erasure:
    """Erase the mail of `address` from the store at `store_path`, reprocess the affected weeks, and return a report.

    With `erase_unreadable`, also erase each unparseable stored file that contains `address`, in its entirety. Only the
    execution settings of `settings_override` apply.
    """
    store = Store(store_path)
    with lock_store(store) as inventory:
        address, settings = _resolve_address_and_settings(store, address, settings_override)
        inventory.require_intact_packs()
        load_label_model(settings.label_model)  # reprocessing needs it, so fail before anything is erased

        # Scratch files of killed commands may contain the address's mail, even if the store does not.
        remove_orphaned_scratch()
        for output in (
            ingestion.get_ingest_output_path(store),
            *map(store.get_week_path, _list_weeks_with_scratch(store)),
        ):
            remove_output_scratch(output)

        erasure_plan = _plan_erasure(
            store, inventory, _search_packs(store, address, settings, runtime), erase_unreadable
        )
        _check_erasure_preconditions(store, inventory, erasure_plan.packs, erasure_plan.weeks)

        sender_labels = store.state.labels.get("sender", {})
        removed_labels = [sender_labels.pop(name) for name in list(sender_labels) if contains_account([name], address)]
        _remove_generated_report(store)
        removed_votes = store.state.votes.pop(hash_voter(address), None)

        if erasure_plan.packs:
            _replace_packs(store, erasure_plan, settings, runtime)
            integrity.remove_discarded_packs(store, inventory)
        elif removed_labels or removed_votes:
            store.commit()

        if pending_weeks := store.state.pending_erasure_weeks:
            update_stale_weeks(store, range(pending_weeks[0], pending_weeks[-1] + 1), settings, runtime)
    return erasure_plan.report
