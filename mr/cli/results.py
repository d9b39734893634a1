"""The commands that read a run."""

import shutil
import textwrap
from argparse import Namespace
from collections.abc import Iterable
from itertools import chain, islice

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.models.learn.output import CampaignRow, Row, format_campaign_rows
from bulksift.mr import queries
from bulksift.mr.cli.output import (
    print_json_lines,
    print_result,
    print_rows,
    print_stderr,
    print_table,
    print_unmatched_labels,
)
from bulksift.mr.io.id_prefixes import resolve_id_prefix
from bulksift.mr.io.paths import get_filesystem
from bulksift.mr.io.publishing import EVALUATION_FILE
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.report.campaigns import (
    find_example_subjects,
    format_evidence,
    format_title,
    is_untitled_series,
    list_campaign_weeks,
    load_campaign_samples,
    parse_kind,
)
from bulksift.mr.report.explain import format_explanation, format_pair_explanation
from bulksift.mr.report.measures import (
    describe_category_metrics,
    format_category_rows,
    format_cluster_rows,
    format_metric_rows,
)
from bulksift.mr.report.text import escape_control_characters
from bulksift.mr.report.volume import NEW, compute_trends, summarize_volume
from bulksift.mr.search import find_campaigns_by_sender
from bulksift.mr.store.loader import open_results


def _print_escaped_texts(texts: Iterable[str]) -> None:
    """Print each of `texts`, with all control characters except newlines escaped."""
    for text in texts:
        print("\n".join(map(escape_control_characters, text.split("\n"))))


def handle_export(options: Namespace) -> None:
    """Handle `bulksift export`: output the messages or campaigns of `options.run` in `options.format`."""
    run = open_results(options.run)
    kind = options.kind and parse_kind(options.kind)
    if (options.format == "parquet") != bool(options.output):
        raise InputError("--format parquet and -o DIRECTORY go together; other formats are printed")

    if options.format.startswith("rspamd"):
        if not kind:
            raise InputError("an Rspamd map needs --kind, since not all bulk mail is unwanted")
        _print_escaped_texts(queries.rspamd_map(run, kind, options.format.removeprefix("rspamd-")))
    elif kind and not options.campaigns:
        raise InputError("--kind goes with --campaigns or an Rspamd format")
    elif options.output:
        from bulksift.mr import api
        from bulksift.mr.cli.mail import get_job_options

        api.export_parquet(run, options.output, campaigns=options.campaigns, kind=kind, **get_job_options(options))
        print_result(options, {"path": options.output}, lambda _: print_stderr(f"wrote {options.output}"))
    elif options.campaigns:
        rows = (row for row in format_campaign_rows(run.build_campaign_table()) if kind in (None, row["kind"]))
        print_rows(rows, list(CampaignRow.__annotations__), options.format)
    else:
        print_rows(run.rows(), list(Row.__annotations__), options.format)


def handle_find(options: Namespace) -> None:
    """Handle `bulksift find`: print the rows of `options.run` that match the filters in `options`."""
    filter_names = ("message_id", "sender", "recipient", "domain", "ip", "campaign", "operation")
    rows = queries.find(options.run, options.file, **{name: getattr(options, name) for name in filter_names})

    first_rows = list(islice(rows, 1))
    print_rows(chain(first_rows, rows), list(Row.__annotations__), options.format)
    if not first_rows and not options.quiet:
        print_stderr("no message matches")


def _print_campaign_details(run: ResultSet, id_prefix: str, as_json: bool) -> None:
    """Print the details of the campaign in `run` whose id starts with `id_prefix`, as JSON if `as_json`."""
    table = run.build_campaign_table(redacted=True)
    campaign_id = resolve_id_prefix(table["campaign"], id_prefix, "campaign", run.path)
    (row,) = format_campaign_rows(table.take(table["campaign"] == campaign_id))
    (sample,) = load_campaign_samples(run, [row["campaign"]]).values()
    weeks = list_campaign_weeks(run, [row["campaign"]])[row["campaign"]]
    if as_json:
        print_json_lines([{**row, "text": sample.text, "outliers": sample.outliers, "weeks": weeks}])
        return

    evidence = format_evidence(row)
    if is_untitled_series(row):
        evidence["One subject"] = find_example_subjects(run, [row["campaign"]]).get(row["campaign"], "")
    _print_escaped_texts(f"{name:14} {escape_control_characters(value)}" for name, value in evidence.items() if value)
    if weeks:
        print("\nWeek by week:")
        print_table(weeks)

    text_lines = textwrap.wrap(sample.text, 100, initial_indent="  | ", subsequent_indent="  | ")
    _print_escaped_texts(["\nShared text, without what varies:", *text_lines])

    print("\nLeast typical members:")
    column_names = ("id", "distance", "sender", "subject")
    print_table([{name: member[name] for name in column_names} for member in sample.outliers], 50)


def handle_campaigns(options: Namespace) -> None:
    """Handle `bulksift campaigns`: list the campaigns of `options.run`, or print `options.campaign` in detail."""
    run = open_results(options.run)
    kind = options.kind and parse_kind(options.kind)
    if options.campaign:
        _print_campaign_details(run, options.campaign, options.json)
        return

    table = run.build_campaign_table()
    is_match = table["size"] >= options.min_size
    if kind:
        is_match &= table["kind"] == np.array(kind.encode(), object)
    if options.sender:
        is_match &= np.isin(table["campaign"], find_campaigns_by_sender(run, options.sender))
    if options.new:
        is_match &= compute_trends(run, table, summarize_volume(run)).trend == NEW

    rows = list(format_campaign_rows(table.take(np.flatnonzero(is_match)[: max(options.limit, 0) or None])))
    if options.json:
        print_json_lines(rows)
        return

    subjects = find_example_subjects(run, [row["campaign"] for row in rows if is_untitled_series(row)])
    column_names = ("campaign", "size", "kind", "last_seen", "sender")
    table_rows = [
        {
            **{name: dict(row)[name] for name in column_names},
            "last_seen": (row["last_seen"] or "")[:10],
            "subject": subjects.get(row["campaign"]) or format_title(row),
        }
        for row in rows
    ]
    max_cell_width = max((shutil.get_terminal_size((160, 0)).columns - 58) // 2, 20)
    print_table(table_rows, max_cell_width)

    if not options.quiet:
        match_count = is_match.sum()
        hint = "; --limit 0 lists all" if len(rows) < match_count else ""
        print_stderr(f"{len(rows):,} of {match_count:,} campaigns" + hint)


def handle_explain(options: Namespace) -> None:
    """Handle `bulksift explain`: explain the verdict of the message `options.id`.

    If `options.other` identifies a second message, explain why the two are or are not in the same campaign instead.
    """
    explanation = queries.explain(options.run, options.id, options.other)
    if options.json:
        print_json_lines([explanation])
    else:
        _print_escaped_texts(
            list(format_pair_explanation(explanation) if options.other else format_explanation(explanation))
        )


def handle_evaluate(options: Namespace) -> None:
    """Handle `bulksift evaluate`: print the metrics of `options.run`.

    With `options.labels` and without `options.json`, also write the metrics to `EVALUATION_FILE` in the run directory.
    """
    run = open_results(options.run)
    metrics = queries.evaluate(run, options.labels, options.alpha)
    print_unmatched_labels(metrics.get("unmatched_labels", ()))
    if options.json:
        print_json_lines([metrics])
        return

    if options.labels:
        print_table(format_metric_rows(metrics))
        print()
    if metrics.get("categories"):
        print_table(format_category_rows(metrics["categories"]))
        print(describe_category_metrics(metrics["categories"]), end="\n\n")
    if metrics["clusters"]:
        print_table(format_cluster_rows(metrics["clusters"]))

    if options.labels:
        from bulksift.mr.report.page import render_evaluation

        path = f"{run.path}/{EVALUATION_FILE}"
        get_filesystem(run.path).write(path, render_evaluation(metrics))
        print_result(options, path, lambda _: print_stderr(f"wrote {path}"))
    elif not metrics["clusters"]:
        print_stderr("this run has no campaigns to measure; give --labels to measure its verdicts")


def handle_report(options: Namespace) -> None:
    """Handle `bulksift report`: write the HTML report of `options.run`."""
    result = queries.report(options.run, options.labels, show_personal=options.show_personal)
    print_unmatched_labels(result["unmatched_labels"])
    print_result(options, result, lambda _: print_stderr(f"wrote {result['path']}"))
