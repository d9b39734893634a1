"""A store's status, and comparison and rollback of a week's versions."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, UnsetType

from bulksift.features.core.errors import InputError
from bulksift.models.learn.training_facts import TrainingFacts
from bulksift.mr.io.publishing import publish_directory
from bulksift.mr.io.runs import Run
from bulksift.mr.settings import Settings
from bulksift.mr.store.integrity import read_consistent_inventory
from bulksift.mr.store.locking import archive_version, lock_store
from bulksift.mr.store.reprocessing import compute_week_statuses
from bulksift.mr.store.state import Store
from bulksift.mr.weeks import format_week, parse_week


def _convert_unset_to_none(rate: float | None | UnsetType) -> float | None:
    """Return `rate`, or None if `rate` is `UNSET`."""
    return None if rate is UNSET else rate


def _get_model_metrics(week: int, published_runs: dict[int, Run]) -> dict[str, Any] | None:
    """Return the training week, sample sizes, held-out metrics and drift of the model that scored `week`.

    Return None if `published_runs` has no run with a model for `week`.
    """
    if week not in published_runs or not published_runs[week].manifest.has_model:
        return None

    trained_weeks = [number for number, run in published_runs.items() if run.manifest.training_sample_size]
    # Release 0.2.0 scored the weeks before the first trained one with that week's model.
    first_training_week = week if published_runs[week].summary.get("not_adapted") else min(trained_weeks, default=week)
    training_week = max((number for number in trained_weeks if number <= week), default=first_training_week)
    training_stats = published_runs[training_week].manifest.training or TrainingFacts()
    return {
        "trained_in": format_week(training_week),
        "age_weeks": max(week - training_week, 0),
        "sample": training_stats.sample_size,
        "bulk_examples": training_stats.bulk_examples,
        "personal_examples": training_stats.personal_examples,
        "held_out_bulk_found": _convert_unset_to_none(training_stats.held_out_recall),
        "held_out_personal_flagged": _convert_unset_to_none(training_stats.held_out_false_positive_rate),
        "drift": published_runs[week].manifest.summary.drift,
    }


def get_status(store_path: str, settings_override: Settings | None) -> list[dict[str, Any]]:
    """Return a status row for each week of the store at `store_path`, followed by a row for any undated mail.

    Staleness is evaluated against `settings_override`, or against the stored settings if it is None.
    """
    store = Store(store_path)
    inventory = read_consistent_inventory(store)
    inventory.require_intact_packs()
    inventory.warn_about_untracked_files()

    published_runs = store.load_published_weeks()
    packs = store.group_packs_by_week()
    stale_reasons = {
        week.number: week.reason_texts
        for week in compute_week_statuses(store, store.resolve_settings(settings_override), published_runs, range(0))
    }

    rows = []
    for number in sorted(packs, key=lambda number: (not number, number)):
        run = published_runs.get(number)
        rows.append(
            {
                "week": format_week(number),
                "messages": sum(pack["messages"] for pack in packs[number]),
                "version": run.week.version if run else None,
                "campaigns": run.manifest.summary.campaigns if run else None,
                "bulk": run.manifest.summary.bulk if run else None,
                "stale": stale_reasons.get(number, []),
                "rolled_back": number in store.state.pinned_weeks,
                "model": _get_model_metrics(number, published_runs),
            }
        )
    return rows


def _open_version(store: Store, week: int, version: int | None) -> Run:
    """Return the run of `version` of `week` in `store`.

    If `version` is None, return the version before the published one. Raise `InputError` if there is no such version.
    """
    current_run = Run(store.get_week_path(week))
    archived_versions = store.list_versions(week)
    current_version = current_run.week.version
    if version == current_version:
        return current_run

    earlier_versions = [number for number in archived_versions if number < current_version]
    if version in archived_versions or (version is None and earlier_versions):
        return Run(store.get_version_path(week, version or earlier_versions[-1]))

    version_list = ", ".join(map(str, sorted([*archived_versions, current_version])))
    raise InputError(
        f"{format_week(week)} has no {f'version {version}' if version else 'earlier version'}; it has {version_list}"
    )


def diff_versions(
    store_path: str, week_name: str, old_version: int | None = None, new_version: int | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the differences between `old_version` and `new_version` of `week_name` in the store at `store_path`.

    Yields a row per message whose verdict or campaign differs, and then a row per campaign whose size differs.
    """
    store = Store(store_path)
    week_number = parse_week(week_name)
    old_run = _open_version(store, week_number, old_version)
    new_run = _open_version(store, week_number, new_version) if new_version else Run(store.get_week_path(week_number))
    runs = old_run, new_run

    # Both runs are sorted by id, so a streaming merge join suffices.
    old_rows, new_rows = (run.rows() for run in runs)
    next_old_row = next(old_rows, None)
    next_new_row = next(new_rows, None)
    while next_old_row or next_new_row:
        min_id = min(row["id"] for row in (next_old_row, next_new_row) if row)
        old_row, new_row = (row if row and row["id"] == min_id else None for row in (next_old_row, next_new_row))
        change = {
            f"{name}_{suffix}": row and row[name]
            for name in ("verdict", "campaign")
            for suffix, row in (("before", old_row), ("after", new_row))
        }
        if (change["verdict_before"], change["campaign_before"]) != (change["verdict_after"], change["campaign_after"]):
            yield {"id": min_id, **change}

        if old_row:
            next_old_row = next(old_rows, None)
        if new_row:
            next_new_row = next(new_rows, None)

    sizes = [Counter({row["campaign"]: row["size"] for row in run.campaigns()}) for run in runs]
    for campaign in sorted(sizes[0] | sizes[1]):
        if sizes[0][campaign] != sizes[1][campaign]:
            yield {"campaign": campaign, "size_before": sizes[0][campaign], "size_after": sizes[1][campaign]}


def roll_back_week(store_path: str, week_name: str, version: int | None = None) -> Run:
    """Publish `version` of the week `week_name` in the store at `store_path`, and return the published run.

    `version` defaults to the previous version. If the published version changes, the week is added to `pinned_weeks`,
    so that `reprocess` skips it.
    """
    store = Store(store_path)
    week_number = parse_week(week_name)
    with lock_store(store):
        if week_number in store.state.pending_erasure_weeks:
            raise InputError(f"{format_week(week_number)} contains mail pending erasure; run reprocess first")

        target_run = _open_version(store, week_number, version)
        if target_run.path != store.get_week_path(week_number):
            store.state.pinned_weeks = sorted({*store.state.pinned_weeks, week_number})
            store.commit()
            publish_directory(target_run.path, store.get_week_path(week_number), keep_old_run=True)
            archive_version(store, week_number)
    return Run(store.get_week_path(week_number))
