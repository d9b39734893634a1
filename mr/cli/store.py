"""The commands of the weekly store."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from bulksift.features.core.errors import InputError
from bulksift.mr import api
from bulksift.mr.cli.mail import get_job_options
from bulksift.mr.cli.output import (
    print_json_lines,
    print_result,
    print_stderr,
    print_table,
    print_unmatched_labels,
    print_unreadable_counts,
)
from bulksift.mr.io.settings_file import load_settings
from bulksift.mr.store import reprocessing, verification, versions
from bulksift.mr.weeks import UNDATED, format_week

_MAX_PRINTED_LINES = 50
_MODEL_HEALTH_COLUMNS = {
    "held_out_found": "held_out_bulk_found",
    "flagged": "held_out_personal_flagged",
    "drift": "drift",
}


def _print_ingest_result(result: dict[str, Any]) -> None:
    """Print the message counts in `result`, the return value of `api.ingest`."""
    print_stderr("messages read  {read:,} ({unreadable:,} unreadable), of which {new:,} are new".format(**result))
    print_unreadable_counts(result["problems"])
    for week, count in result["weeks"].items():
        note = ", kept but in no week" if week == UNDATED else ""
        print_stderr(f"{week:14} {count:,}" + note)


def handle_ingest(options: Namespace) -> None:
    """Handle `bulksift ingest`: add the mail in `options.inputs` to `options.store`."""
    result = api.ingest(options.inputs, options.store, accept_loss=options.accept_loss, **get_job_options(options))
    print_result(options, result, _print_ingest_result)


def _print_reprocess_result(week_results: list[dict[str, Any]]) -> None:
    """Print a line for each of `week_results`: the reasons why the week is stale (dry run), or its counts."""
    for week in week_results:
        if "reasons" in week:
            print(f"{week['week']}: {', '.join(week['reasons'])}")
            continue

        line_format = "{path}: {messages:,} messages, {campaigns:,} campaigns, {bulk:,} bulk, {unknown:,} unknown"
        note = f"; left out as nearly the label: {', '.join(week['left_out'])}" if week["left_out"] else ""
        print_stderr(line_format.format(**week) + note)

    if not week_results:
        print_stderr("nothing is stale")


def handle_reprocess(options: Namespace) -> None:
    """Handle `bulksift reprocess`: rerun the stale weeks of `options.store`, or list them in a dry run."""
    if options.dry_run:
        stale_weeks = reprocessing.preview_reprocessing(
            options.store, options.weeks, get_job_options(options)["settings"], options.release
        )
        weeks = [{"week": format_week(week.number), "reasons": week.reason_texts} for week in stale_weeks]
    else:
        runs = api.reprocess(options.store, options.weeks, release=options.release, **get_job_options(options))
        weeks = [{"week": run.week.name, "path": run.path, **run.summary} for run in runs]
    print_result(options, weeks, _print_reprocess_result)


def _print_truncated_list(line_prefix: str, lines: Sequence[str]) -> None:
    """Print up to `_MAX_PRINTED_LINES` of `lines` on standard error, and then the number of omitted lines.

    Each output line starts with `line_prefix`.
    """
    for line in lines[:_MAX_PRINTED_LINES]:
        print_stderr(f"{line_prefix} {line}")
    if len(lines) > _MAX_PRINTED_LINES:
        print_stderr(f"{line_prefix} {len(lines) - _MAX_PRINTED_LINES:,} more")


def _verify_store(store_path: str) -> None:
    """Verify the files of the store at `store_path`, and print the paths of untracked files.

    If there are errors, the last one is raised as `InputError` and the others are printed.
    """
    errors, untracked_files = verification.check_store(store_path)
    _print_truncated_list("not the store's own:", untracked_files)
    for error in errors[:-1]:
        print_stderr(f"bulksift: {error}")
    if errors:
        raise InputError(errors[-1])
    print_stderr("every stored file is whole")


def handle_status(options: Namespace) -> None:
    """Handle `bulksift status`: print the state and the model metrics of each week of `options.store`."""
    if options.check:
        _verify_store(options.store)

    rows = versions.get_status(options.store, load_settings(options.config) if options.config else None)
    if options.json:
        print_json_lines(rows)
        return

    for row in rows:
        stale_reasons = row.pop("stale")
        is_rolled_back = row.pop("rolled_back")
        if stale_reasons:
            state = f"stale: {', '.join(stale_reasons)}"
        else:
            state = "kept, in no week" if row["week"] == UNDATED else "up to date"

        model = row.pop("model") or {}
        row["model"] = "{trained_in} ({age_weeks} w)".format(**model) if model else None
        row["learnt_from"] = "{bulk_examples} bulk, {personal_examples} personal".format(**model) if model else None
        row |= {name: model.get(key) for name, key in _MODEL_HEALTH_COLUMNS.items()}
        row["state"] = "rolled back; " + state if is_rolled_back else state
    print_table(rows)


def handle_diff(options: Namespace) -> None:
    """Handle `bulksift diff`: print the differences between two versions of `options.week`."""
    if len(options.versions) > 2:
        raise InputError("diff takes at most two versions")
    print_json_lines(versions.diff_versions(options.store, options.week, *options.versions))


def handle_rollback(options: Namespace) -> None:
    """Handle `bulksift rollback`: republish an earlier version of `options.week`."""
    week = versions.roll_back_week(options.store, options.week, options.version).week
    result = {"week": week.name, "version": week.version}
    message = "{week} is version {version} again, until reprocess --release"
    print_result(options, result, lambda _: print_stderr(message.format(**result)))


def handle_label(options: Namespace) -> None:
    """Handle `bulksift label`: save labels and votes in `options.store`, or print them if `options.list` is set."""
    if options.list:
        (print_json_lines if options.json else print_table)(api.labels(options.store))
        return

    targets = {f"{name}s": getattr(options, name) for name in ("message", "campaign", "sender", "domain")}
    result = api.label(options.store, options.label, csv=options.csv, mail=options.mail, **targets)
    print_unmatched_labels(result["unmatched"])

    message = "{labels:,} labels and {votes:,} votes are saved; reprocess applies them"
    print_result(options, result, lambda _: print_stderr(message.format(**result)))


def handle_forget(options: Namespace) -> None:
    """Handle `bulksift forget`: erase the mail of `options.address` from `options.store`."""
    forget_options = {"dry_run": options.dry_run, "unreadable": options.unreadable, **get_job_options(options)}
    erasure = api.forget(options.store, options.address, **forget_options)

    def print_erasure(_: object) -> None:
        """Print the erased message count, the reprocessed weeks and the retained message count of `erasure`.

        In a dry run, also print the messages that would be erased. The argument from `print_result` is ignored.
        """
        if options.dry_run:
            print_json_lines(erasure.messages)
        print_stderr(f"{len(erasure.messages):,} messages {'would be erased' if options.dry_run else 'erased'}")
        if erasure.weeks:
            print_stderr(
                f"{'would run' if options.dry_run else 'ran'} again, without old versions: {', '.join(erasure.weeks)}"
            )
        if erasure.named:
            print_stderr(f"kept: {erasure.named:,} messages of other mailboxes that have the address in To or Cc")

    print_result(options, erasure._asdict(), print_erasure)
    if erasure.rollbacks_ended:
        print_stderr(
            f"the rollback of {', '.join(erasure.rollbacks_ended)} {'would end' if options.dry_run else 'has ended'}"
        )
    _print_truncated_list("could not search", erasure.unsearched)
