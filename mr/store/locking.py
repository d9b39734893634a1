"""The store's exclusive write lock, and recovery after a writer crashed."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from bulksift.features.core.errors import InputError, JobError
from bulksift.mr.engines.scratch import get_cache_directory
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.io.manifest import read_manifest
from bulksift.mr.io.paths import is_remote_path
from bulksift.mr.io.publishing import MANAGED_DIRECTORY, get_sibling_path, remove_run
from bulksift.mr.store import integrity
from bulksift.mr.store.state import Store
from bulksift.mr.weeks import WEEK_NAME, parse_week

_LEASE_RENEWAL_INTERVAL_SECONDS = 60
_LEASE_TIMEOUT_SECONDS = 600


@contextmanager
def _acquire_local_lock(store: Store) -> Iterator[None]:
    """Acquire an exclusive `flock` for `store` on this host. The kernel releases it when the process exits."""
    directory = get_cache_directory(store.path) if is_remote_path(store.path) else store.path
    LocalFileSystem().create_private_directory(directory)

    with open(f"{directory}/lock", "a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise InputError(f"{store.path}: another bulksift is writing to it") from error
        yield


@contextmanager
def _acquire_lease(store: Store) -> Iterator[None]:
    """Acquire a write lease on `store` for the duration of the context, since HDFS has no locks.

    Each writer periodically creates a lease file. Raise `InputError` if the `lock` directory then contains an unexpired
    lease of another writer. Of two writers that start concurrently, at least one detects the other. A crashed writer's
    lease expires after `_LEASE_TIMEOUT_SECONDS`.
    """
    directory = f"{store.path}/lock"
    writer_id = f"{os.uname().nodename}-{os.getuid()}"
    stop_event = threading.Event()

    def renew_lease() -> str:
        """Create a lease file with the current timestamp, and return its name."""
        # Use a new file name each time, since replacing a file is not atomic.
        name = f"{writer_id}@{time.time_ns()}"
        store.files.write(f"{directory}/{name}", b"")
        return name

    def renew_lease_periodically() -> None:
        """Renew the lease every `_LEASE_RENEWAL_INTERVAL_SECONDS` until `stop_event` is set."""
        while not stop_event.wait(_LEASE_RENEWAL_INTERVAL_SECONDS):
            with suppress(JobError):
                renew_lease()

    store.files.create_private_directory(directory)
    renewal_thread = threading.Thread(target=renew_lease_periodically, daemon=True)
    try:
        renew_lease()
        for owner_id, _, timestamp_ns in (name.partition("@") for name in store.files.list_names(directory) or ()):
            if (
                owner_id != writer_id
                and timestamp_ns.isdecimal()
                and time.time() - int(timestamp_ns) / 1e9 < _LEASE_TIMEOUT_SECONDS
            ):
                raise InputError(
                    f"{store.path}: bulksift on {owner_id} is writing to it, or crashed in the last 10 minutes"
                )

        renewal_thread.start()
        yield
    finally:
        stop_event.set()
        if renewal_thread.is_alive():
            renewal_thread.join()
        store.files.remove(
            *(
                f"{directory}/{name}"
                for name in store.files.list_names(directory) or ()
                if name.startswith(f"{writer_id}@")
            )
        )


def archive_version(store: Store, week: int) -> None:
    """Move the previously published run of `week` from its `old` sibling directory to `versions` in `store`.

    If `week` has no published run because publishing was interrupted, restore the previous run instead.
    """
    path = store.get_week_path(week)
    old_path = get_sibling_path(path, "old")
    manifest = read_manifest(old_path)

    if manifest is None:
        remove_run(old_path)
    elif store.files.list_names(path) is None:
        store.files.rename(old_path, path)
    else:
        store.files.create_private_directory(store.get_version_path(week))
        store.files.rename(old_path, store.get_version_path(week, manifest.require_week(old_path).version))


@contextmanager
def lock_store(store: Store) -> Iterator[integrity.Inventory]:
    """Lock `store` for writing, recover from any crashed writer, and yield the inventory of the remaining faults."""
    with _acquire_local_lock(store), _acquire_lease(store) if is_remote_path(store.path) else nullcontext():
        store.reload_state()
        if store.is_new:
            store.files.create_private_directory(f"{store.path}/state")  # labels contain personal data
            store.commit()

        for name in store.files.list_names(f"{store.path}/weeks") or ():
            if name.endswith(f".old{MANAGED_DIRECTORY}") and WEEK_NAME.fullmatch(week := name.split(".")[1]):
                archive_version(store, parse_week(week))

        inventory = integrity.build_inventory(store)
        integrity.rebuild_indexes(store, inventory)
        integrity.remove_discarded_packs(store, inventory)
        integrity.register_packs(store, inventory)
        yield inventory
