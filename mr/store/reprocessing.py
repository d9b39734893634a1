"""Detection and reprocessing of stale weeks.

A week's result is a function of its input fingerprint: its mail, the settings, the labels, the features and the
previous week's input fingerprint. A published week records its fingerprint, and is stale when the store's differs.
"""

import hashlib
import logging
from enum import Enum
from typing import NamedTuple

from bulksift.features.core.errors import InputError
from bulksift.features.extract import FEATURE_VERSION
from bulksift.features.signals.catalogue import FIELDS, SIGNALS
from bulksift.models.learn.label_model import read_label_model
from bulksift.mr.engines.runtime import Runtime
from bulksift.mr.engines.scratch import compute_fingerprint
from bulksift.mr.io.manifest import InputFingerprint
from bulksift.mr.io.publishing import remove_run
from bulksift.mr.io.runs import Run
from bulksift.mr.settings import Settings
from bulksift.mr.store.integrity import build_inventory
from bulksift.mr.store.locking import lock_store
from bulksift.mr.store.state import Store
from bulksift.mr.store.week import process_week
from bulksift.mr.weeks import format_week, parse_weeks

log = logging.getLogger(__name__)


class StaleReason(Enum):
    """The reason why a week must be reprocessed. The values are user-facing messages."""

    UNPROCESSED = "not yet processed"
    MAIL = "its mail changed"
    SETTINGS = "the settings changed"
    LABELS = "labels changed"
    FEATURES = "the feature version or the label model changed"
    PREVIOUS_WEEK = "an earlier week changed"
    PENDING_ERASURE = "it holds forgotten mail"


class WeekStatus(NamedTuple):
    """A week's current input fingerprint, and the reasons why its published run is stale."""

    number: int
    input_fingerprint: InputFingerprint
    reasons: list[StaleReason]  # empty if the week is up to date
    is_scheduled: bool  # whether `update_stale_weeks` would reprocess the week

    @property
    def reason_texts(self) -> list[str]:
        """The user-facing message of each item of `reasons`."""
        return [reason.value for reason in self.reasons]


def _compare_fingerprints(
    published_fingerprint: InputFingerprint | None, current_fingerprint: InputFingerprint
) -> list[StaleReason]:
    """Return a reason for each field in which `current_fingerprint` differs from `published_fingerprint`."""
    if published_fingerprint is None:
        return [StaleReason.UNPROCESSED]

    differences = {
        StaleReason.MAIL: published_fingerprint.mail != current_fingerprint.mail,
        StaleReason.SETTINGS: published_fingerprint.settings != current_fingerprint.settings,
        StaleReason.LABELS: published_fingerprint.label_revision != current_fingerprint.label_revision,
        StaleReason.FEATURES: published_fingerprint.features != current_fingerprint.features,
        StaleReason.PREVIOUS_WEEK: published_fingerprint.previous_week != current_fingerprint.previous_week,
    }
    return [reason for reason, differs in differences.items() if differs]


def compute_week_statuses(
    store: Store, settings: Settings, published_runs: dict[int, Run], requested_weeks: range
) -> list[WeekStatus]:
    """Return the status of every dated week of `store`, comparing `published_runs` with the packs and `settings`.

    `is_scheduled` is set for every stale week up to the last of `requested_weeks`, because each week depends on the
    earlier weeks. Pinned (rolled-back) weeks are not scheduled unless they are pending erasure.
    """
    state = store.state
    packs_by_week = {number: packs for number, packs in store.group_packs_by_week().items() if number}
    last_week = max([number for number in packs_by_week if number in requested_weeks], default=0)

    label_model_digest = hashlib.sha256(read_label_model(settings.label_model)).hexdigest()
    feature_fingerprint = compute_fingerprint(FEATURE_VERSION, SIGNALS, FIELDS, label_model_digest)

    weeks = []
    previous_fingerprint = ""
    for number, packs in packs_by_week.items():
        fingerprint = InputFingerprint(
            mail=f"{sum(pack['messages'] for pack in packs)}:{sum(pack['digest'] for pack in packs) % 2**64:x}",
            settings=compute_fingerprint(settings.get_result_settings()),
            label_revision=state.relabelled.get(format_week(number), 0),
            features=feature_fingerprint,
            previous_week=previous_fingerprint,
        )
        published_fingerprint = published_runs[number].week.input_fingerprint if number in published_runs else None
        reasons = _compare_fingerprints(published_fingerprint, fingerprint)
        if number in state.pending_erasure_weeks:
            reasons.append(StaleReason.PENDING_ERASURE)

        is_pinned = (
            published_fingerprint is not None
            and number in state.pinned_weeks
            and number not in state.pending_erasure_weeks
        )
        weeks.append(WeekStatus(number, fingerprint, reasons, bool(reasons) and number <= last_week and not is_pinned))
        previous_fingerprint = compute_fingerprint(
            (published_fingerprint if published_fingerprint and is_pinned else fingerprint).to_mapping()
        )
    return weeks


def _delete_erased_runs(store: Store, published_runs: dict[int, Run]) -> None:
    """Delete the archived versions of the weeks of `store` that are pending erasure.

    If such a week has no remaining mail, also delete its published run and remove it from `published_runs`.
    """
    for week in store.state.pending_erasure_weeks:
        for version in store.list_versions(week):
            remove_run(store.get_version_path(week, version))
        store.files.remove_empty_directories(store.get_version_path(week))
        if week not in store.group_packs_by_week():
            remove_run(store.get_week_path(week))
            published_runs.pop(week, None)


def update_stale_weeks(store: Store, requested_weeks: range, settings: Settings, runtime: Runtime) -> list[Run]:
    """Reprocess the stale weeks up to the last of `requested_weeks`, and return the new runs. Requires `lock_store`.

    An incomplete erasure is completed too, regardless of `requested_weeks`.
    """
    published_runs = store.load_published_weeks()
    state = store.state
    new_runs = []

    if state.pending_erasure_weeks:
        _delete_erased_runs(store, published_runs)
        requested_weeks = range(
            min(requested_weeks.start, *state.pending_erasure_weeks),
            max(requested_weeks.stop, max(state.pending_erasure_weeks) + 1),
        )

    for week in compute_week_statuses(store, settings, published_runs, requested_weeks):
        if not week.is_scheduled:
            continue

        runtime.progress(f"{format_week(week.number)}: {', '.join(week.reason_texts)}")
        run = process_week(store, week.number, week.input_fingerprint, settings, published_runs, runtime)
        published_runs[week.number] = run
        new_runs.append(run)

        if week.number in state.pinned_weeks:
            state.pinned_weeks.remove(week.number)
            store.commit()

    if state.pending_erasure_weeks:
        _delete_erased_runs(store, published_runs)
        state.pending_erasure_weeks = []
        store.commit()
    return new_runs


def _parse_requested_weeks(store: Store, week_range: str) -> range:
    """Return the week numbers in the string `week_range`.

    Raise `InputError` if `store` has no mail in those weeks and no erasure is pending.
    """
    requested_weeks = parse_weeks(week_range)
    dated_weeks = [number for number in store.group_packs_by_week() if number]
    if not any(number in requested_weeks for number in dated_weeks) and not store.state.pending_erasure_weeks:
        hint = (
            f"its mail ranges from {format_week(dated_weeks[0])} to {format_week(dated_weeks[-1])}"
            if dated_weeks
            else "it has no dated mail"
        )
        raise InputError(f"{store.path}: no mail in {week_range}; {hint}")
    return requested_weeks


def _release_pinned_weeks(store: Store, requested_weeks: range, should_unpin: bool) -> None:
    """Unpin the rolled-back weeks in `requested_weeks` if `should_unpin`, and otherwise log a warning for each.

    A week stays pinned until the user passes `--release`, since a periodic `reprocess` would otherwise undo the
    rollback within minutes.
    """
    for week in [week for week in store.state.pinned_weeks if week in requested_weeks]:
        if should_unpin:
            store.state.pinned_weeks.remove(week)
        else:
            log.warning("%s was rolled back and is skipped; reprocess --release runs it again", format_week(week))


def preview_reprocessing(
    store_path: str, week_range: str, settings_override: Settings | None, release_pinned: bool = False
) -> list[WeekStatus]:
    """Return the status of each week that `reprocess_weeks` would process for `week_range`.

    The store at `store_path` is not modified. With `release_pinned`, rolled-back weeks in `week_range` are included.
    """
    store = Store(store_path)
    build_inventory(store).require_intact_packs()
    _release_pinned_weeks(store, _parse_requested_weeks(store, week_range), release_pinned)

    settings = store.resolve_settings(settings_override)
    all_weeks = compute_week_statuses(
        store, settings, store.load_published_weeks(), _parse_requested_weeks(store, week_range)
    )
    return [week for week in all_weeks if week.is_scheduled]


def reprocess_weeks(
    store_path: str, week_range: str, settings_override: Settings | None, runtime: Runtime, release_pinned: bool = False
) -> list[Run]:
    """Reprocess the stale weeks of the store at `store_path` up to the end of `week_range`, and return the new runs.

    `settings_override`, if not None, replaces the stored settings. With `release_pinned`, the rolled-back weeks in
    `week_range` are unpinned.
    """
    store = Store(store_path)
    with lock_store(store) as inventory:
        inventory.require_intact_packs()
        settings = store.resolve_settings(settings_override)
        requested_weeks = _parse_requested_weeks(store, week_range)
        settings.check_classifier_serializable()

        _release_pinned_weeks(store, requested_weeks, release_pinned)
        if release_pinned or settings.to_mapping() != store.state.settings:
            store.state.settings = settings.to_mapping()
            store.commit()
        return update_stale_weeks(store, requested_weeks, settings, runtime)
