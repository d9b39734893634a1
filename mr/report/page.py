"""Rendering of the report as one self-contained HTML file."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from bulksift.features.core.table import Array
from bulksift.features.signals.catalogue import DESCRIPTIONS, SIGNALS
from bulksift.models.learn.verdicts import SCORE_BINS, VERDICTS
from bulksift.models.tables import Volume
from bulksift.mr.io.result_set import ResultSet, load_latest_forest
from bulksift.mr.io.runs import Run
from bulksift.mr.report import charts
from bulksift.mr.report.borderline import build_borderline_cards
from bulksift.mr.report.cards import Card, build_chart_card
from bulksift.mr.report.listing import build_campaign_context
from bulksift.mr.report.measures import build_evaluation_cards
from bulksift.mr.report.templating import get_template
from bulksift.mr.report.volume import DAY, HOUR, VolumeSummary, count_parse_errors, summarize_volume

_MAX_BARS = 120
_MAX_WEEKS = 1560
_MAX_SIGNALS = 14
_TIME_UNITS = (("hour", HOUR, "%d %b %Hh"), ("day", DAY, "%d %b"), ("week", 7 * DAY, "%G-W%V"))


def _format_date(timestamp: int) -> str:
    """Format the epoch seconds `timestamp` as "YYYY-MM-DD" in UTC."""
    return time.strftime("%Y-%m-%d", time.gmtime(timestamp))


def _format_summary_statistics(result_set: ResultSet) -> dict[str, str]:
    """Return the summary statistics of `result_set`, keyed by caption."""
    summary = result_set.summary_record
    message_count = max(summary.messages, 1)
    return {
        f"of the mail is bulk ({summary.bulk:,})": f"{summary.bulk / message_count:.1%}",
        f"is personal ({summary.personal:,})": f"{summary.personal / message_count:.1%}",
        **({f"is unknown ({summary.unknown:,})": f"{summary.unknown / message_count:.1%}"} if summary.unknown else {}),
        f"campaigns, holding {summary.in_campaigns:,} messages": f"{summary.campaigns:,}",
        f"messages read; {summary.duplicates:,} duplicates, {summary.unreadable:,} unreadable": f"{summary.read:,}",
    }


def _build_category_cards(result_set: ResultSet) -> Iterator[Card]:
    """Yield the card of the bulk mail in `result_set` by category, unless no message has one."""
    summary = result_set.summary_record
    counts = {"newsletter": summary.newsletter, "notification": summary.notification, "spam": summary.spam}
    if not any(counts.values()):
        return

    counts["uncertain"] = summary.bulk - sum(counts.values())
    rows = [
        {"Category": category, "Messages": f"{count:,}", "Of the bulk mail": f"{count / summary.bulk:.1%}"}
        for category, count in counts.items()
    ]
    yield Card("Categories", "Newsletters include announcements.", rows=rows, numeric=list(rows[0])[1:])


def _split_counts_by_verdict(verdict_counts: Array) -> dict[str, list[int]]:
    """Return a dict that maps each of `VERDICTS` to the corresponding row of `verdict_counts`."""
    return dict(zip(VERDICTS, verdict_counts.tolist(), strict=True))


def _build_volume_card(volume: VolumeSummary) -> Card:
    """Return a card with a chart of the message counts in `volume` over time.

    The bin width is the smallest of `_TIME_UNITS` that yields at most `_MAX_BARS` bars, or else one week.
    """
    duration = volume.inlier_range[1] - volume.inlier_range[0]
    eligible_units = (unit for unit in _TIME_UNITS if duration < _MAX_BARS * unit[1])
    unit, unit_seconds, label_format = next(eligible_units, _TIME_UNITS[-1])
    offset = 3 * DAY if unit == "week" else 0  # aligns the bins to Monday
    first_bin, last_bin = ((timestamp + offset) // unit_seconds for timestamp in volume.inlier_range)
    first_bin = max(first_bin, last_bin + 1 - _MAX_WEEKS)

    cells = volume.cells.take(volume.cells.hour > 0)
    bin_indices = (cells.hour * HOUR + offset) // unit_seconds - first_bin
    in_range = (bin_indices >= 0) & (bin_indices <= last_bin - first_bin)
    counts = np.zeros((len(VERDICTS), last_bin - first_bin + 1), np.int64)
    np.add.at(counts, (cells.verdict[in_range], bin_indices[in_range]), cells.messages[in_range])

    labels = [
        time.strftime(label_format, time.gmtime(bin_number * unit_seconds - offset))
        for bin_number in range(first_bin, last_bin + 1)
    ]
    svg = charts.draw_column_chart(
        f"Mail by {unit}", labels, _split_counts_by_verdict(counts), f"{unit} of arrival, in UTC"
    )
    omitted_count = int(cells.messages[~in_range].sum())
    note = f"{omitted_count:,} messages with far-off times are not drawn." if omitted_count else ""
    return build_chart_card(f"Mail by {unit}", svg, note)


def _build_time_of_day_card(volume: VolumeSummary) -> Card:
    """Return a card with a chart of the message counts in `volume` by hour of the day and verdict."""
    cells = volume.cells.take(volume.cells.hour > 0)
    counts = np.zeros((len(VERDICTS), 24), np.int64)
    np.add.at(counts, (cells.verdict, cells.hour % 24), cells.messages)

    labels = [f"{hour:02d}h" for hour in range(24)]
    svg = charts.draw_column_chart("Time of day", labels, _split_counts_by_verdict(counts), "hour of arrival, in UTC")
    return build_chart_card("Time of day", svg)


def _build_score_card(result_set: ResultSet, scored_volume: Volume) -> Card:
    """Return a card with the score histogram of `scored_volume` and the threshold of the model of `result_set`."""
    counts = np.zeros((len(VERDICTS), SCORE_BINS), np.int64)
    np.add.at(counts, (scored_volume.verdict, scored_volume.bin), scored_volume.messages)

    threshold = load_latest_forest(result_set).threshold
    marker = (threshold, f"threshold {threshold:.2f}")
    labels = [f"{index / SCORE_BINS:.2f}" for index in range(SCORE_BINS)]
    svg = charts.draw_column_chart(
        "Scores", labels, _split_counts_by_verdict(counts), "the forest's probability of bulk", marker
    )
    return build_chart_card("Scores", svg, "Messages by score and verdict.")


def _build_signal_cards(result_set: ResultSet) -> Iterator[Card]:
    """Yield the card of the top-ranked signals in `result_set`, unless none has a positive gain ratio."""
    rows = [
        {
            "Signal": DESCRIPTIONS.get(row["signal"], row["signal"]).replace("`", ""),
            "In bulk mail": ("", "more", "less")[row.get("lean", 0)] if row["signal"] in SIGNALS else "other values",
            "Gain ratio": f"{row['gain_ratio']:.2f}",
        }
        for row in result_set.ranked_signals[:_MAX_SIGNALS]
        if row["gain_ratio"]
    ]

    leaking_fields = result_set.summary_record.leaking_fields
    leakage_note = f" Left out as nearly the label: {', '.join(leaking_fields)}." if leaking_fields else ""
    if rows:
        note = f"Campaign mail against conversations.{leakage_note}"
        yield Card("What tells bulk from personal", note, rows=rows, numeric=["Gain ratio"])


def _build_stage_card(run: Run) -> Card:
    """Return a card with a table of the duration, shuffle size and largest canopy of each stage of `run`."""
    rows = [
        {
            "Stage": stage.name,
            "Seconds": f"{stage.seconds:,.2f}",
            "MiB shuffled": f"{stage.shuffled_bytes / 2**20:,.1f}" if stage.shuffled_bytes else "",
            "Largest canopy": f"{stage.largest_canopy:,}" if stage.largest_canopy is not None else "",
        }
        for stage in run.manifest.stages
    ]
    return Card("Stages", f"Under the {run.manifest.runner} runner.", rows=rows, numeric=list(rows[0])[1:])


def _build_cards(result_set: ResultSet, volume: VolumeSummary, show_personal: bool) -> Iterator[Card]:
    """Yield the cards of `result_set` and its `volume` in page order, with subjects only if `show_personal` is set."""
    if volume.full_range[1]:
        yield _build_volume_card(volume)
        yield _build_time_of_day_card(volume)

    scored_cells = volume.cells.take(volume.cells.bin >= 0)
    if scored_cells.row_count:
        yield _build_score_card(result_set, scored_cells)
    yield from _build_category_cards(result_set)
    yield from _build_signal_cards(result_set)
    yield from build_borderline_cards(result_set, show_personal)

    causes = [
        {"Cause": cause, "Messages": f"{count:,}"} for cause, count in count_parse_errors(result_set).most_common(12)
    ]
    yield Card("Unreadable mail", "" if causes else "Every message could be read.", rows=causes, numeric=["Messages"])
    yield _build_stage_card(result_set.latest_trained_run)


def render_report(result_set: ResultSet, metrics: dict[str, Any] | None = None, show_personal: bool = False) -> bytes:
    """Return the HTML report of `result_set` in UTF-8, including the evaluation `metrics` unless they are None.

    Private content is masked unless `show_personal` is true.
    """
    volume = summarize_volume(result_set)
    week_run = result_set.get_week_run()
    is_dated = bool(volume.full_range[1])

    page = get_template("report.html").render(
        build_campaign_context(result_set, volume, show_personal),
        title="Bulk mail" + (f" in {week_run.week.name}" if week_run else " report"),
        subtitle="Mail from {} to {}".format(*map(_format_date, volume.full_range)) if is_dated else "Undated mail",
        summary=result_set.summary,
        figures=_format_summary_statistics(result_set),
        cards=[*_build_cards(result_set, volume, show_personal), *(build_evaluation_cards(metrics) if metrics else ())],
    )
    return page.encode()


def render_evaluation(metrics: dict[str, Any]) -> bytes:
    """Return an HTML page of the evaluation `metrics` in UTF-8."""
    cards = build_evaluation_cards(metrics)
    template = get_template("page.html")
    return template.render(title="Evaluation", subtitle="Verdicts and scores against labels", cards=cards).encode()
