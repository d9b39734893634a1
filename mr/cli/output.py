"""Console output. Mail text is untrusted, so it is escaped against terminal control codes and CSV formulas."""

import csv
import io
import logging
import os
import re
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import orjson

from bulksift.mr.report.text import escape_control_characters

_UTF8_CONTROL_CHARACTER = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_TERMINAL_UPDATE_INTERVAL_SECONDS = 0.1
_LOG_UPDATE_INTERVAL_SECONDS = 5
_ERASE_LINE = "\r\x1b[K"
_FORMULA_START = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@＝＋－＠])")  # some locales split cells at semicolons


def clear_progress_line() -> None:
    """Erase a `StageReporter`'s progress line from the terminal. Call this before printing anything else."""
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)


def print_stderr(text: str) -> None:
    """Print `text` as one line on standard error, with control characters escaped."""
    clear_progress_line()
    print(escape_control_characters(text), file=sys.stderr, flush=True)


class StageReporter:
    """Prints each stage with its count of completed tasks and its estimated remaining time.

    On a terminal, each update overwrites the previous one. Otherwise each update is a new line, and task counts are
    printed at most every `_LOG_UPDATE_INTERVAL_SECONDS`.
    """

    def __init__(self) -> None:
        """Start the elapsed-time clock, and create a `rich` console if standard error is a terminal."""
        self._start_time = self._stage_start_time = self._last_print_time = time.perf_counter()
        self._stage = ""
        self._console = None
        if sys.stderr.isatty():
            from rich.console import Console

            self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)

    def _print_progress(self, text: str) -> None:
        """Print `text` as a progress line, prefixed with the elapsed time."""
        self._last_print_time = time.perf_counter()
        line = f"[{self._last_print_time - self._start_time:6.1f} s] {text}"
        if self._console is None or not self._console.is_interactive:
            print_stderr(line)
            return

        clear_progress_line()
        self._console.print(escape_control_characters(line), style="dim", no_wrap=True, overflow="ellipsis", end="\r")

    def __call__(self, stage_name: str) -> None:
        """Print `stage_name` as a progress line, and start timing that stage.

        A `stage_name` with a leading space is a note: the note is printed, but the current stage does not change.
        """
        if not stage_name.startswith(" "):
            self._stage = stage_name
            self._stage_start_time = time.perf_counter()
        self._print_progress(stage_name)

    def report_steps(self, completed_count: int, total_count: int, unit_name: str) -> None:
        """Print the progress of the current stage: `completed_count` of `total_count`, and the remaining time.

        `unit_name` is the plural noun for the counted items. Output is rate-limited. A `completed_count` of 0 prints
        nothing and restarts the time estimate.
        """
        now = time.perf_counter()
        interval = _LOG_UPDATE_INTERVAL_SECONDS if self._console is None else _TERMINAL_UPDATE_INTERVAL_SECONDS
        if not completed_count:
            self._stage_start_time = now
        elif now - self._last_print_time >= interval:
            remaining_seconds = (now - self._stage_start_time) * (total_count - completed_count) / completed_count
            self._print_progress(
                f"{self._stage}: {completed_count:,} of {total_count:,} {unit_name}, "
                f"about {remaining_seconds:,.0f} s left"
            )


def create_progress_reporter(options: Namespace) -> Callable[[str], None]:
    """Return a `StageReporter`, or a no-op callback if `options.quiet` is set."""
    return (lambda stage: None) if options.quiet else StageReporter()


def print_result(options: Namespace, result: Any, print_text: Callable[[Any], object]) -> None:
    """Print `result`, the return value of a command that writes files.

    The format is JSON Lines if `options.json` is set. Otherwise `print_text(result)` is called, unless `options.quiet`
    is set.
    """
    if options.json:
        print_json_lines(result if isinstance(result, list) else [result])
    elif not options.quiet:
        print_text(result)


def print_json_lines(rows: Iterable[Mapping[str, Any]]) -> None:
    """Print `rows` as JSON Lines, with control characters escaped."""
    rows = iter(rows)
    while lines := b"".join(
        [orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY) for row in islice(rows, 1000)]
    ):
        clear_progress_line()
        if not lines.isascii() or b"\x7f" in lines:
            lines = _UTF8_CONTROL_CHARACTER.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), lines)
        sys.stdout.buffer.write(lines)


def _format_csv_cell(value: Any) -> Any:
    """Return `value` as a CSV cell: join a list, and escape control characters and formula prefixes."""
    if isinstance(value, list):
        value = " | ".join(value)
    return _FORMULA_START.sub("'", escape_control_characters(value)) if isinstance(value, str) else value


def print_csv(rows: Iterable[Mapping[str, Any]], column_names: Sequence[str]) -> None:
    """Print `rows` as CSV with a header row. `column_names` selects and orders the columns."""
    rows = iter(rows)
    chunk: list[Any] = [column_names]
    while chunk := chunk + [[_format_csv_cell(row[name]) for name in column_names] for row in islice(rows, 1000)]:
        clear_progress_line()
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(chunk)
        sys.stdout.buffer.write(buffer.getvalue().encode())
        chunk = []


def print_rows(rows: Iterable[Mapping[str, Any]], column_names: Sequence[str], output_format: str) -> None:
    """Print `rows` as CSV with `column_names` if `output_format` is "csv", else as JSON Lines."""
    if output_format == "csv":
        print_csv(rows, column_names)
    else:
        print_json_lines(rows)


def _format_table_cell(value: Any) -> str:
    """Return `value` as the text of a table cell. None becomes "-"."""
    if value is None:
        return "-"
    if type(value) is int:
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.3f}"
    return escape_control_characters(str(value))


def _measure_display_width(text: str) -> int:
    """Return the width of `text` in terminal columns. A CJK character occupies two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _truncate_text(text: str, max_width: int) -> str:
    """Return `text` unchanged if it fits in `max_width` terminal columns, else truncated with an ellipsis."""
    if _measure_display_width(text) <= max_width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, max_width - 1) + "…"


def print_table(rows: Sequence[Mapping[str, Any]], max_cell_width: int = 100) -> None:
    """Print `rows` in aligned columns, with numbers right-aligned and cells truncated to `max_cell_width`."""
    clear_progress_line()
    columns = []
    for name in rows[0] if rows else ():
        cells = [
            name.replace("_", " "),
            *(_truncate_text(_format_table_cell(row[name]), max_cell_width) for row in rows),
        ]
        width = max(map(_measure_display_width, cells))
        is_numeric = any(isinstance(row[name], int | float) for row in rows)
        cells_with_padding = ((cell, " " * (width - _measure_display_width(cell))) for cell in cells)
        columns.append([padding + cell if is_numeric else cell + padding for cell, padding in cells_with_padding])

    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def print_unmatched_labels(unmatched_keys: Sequence[str]) -> None:
    """Print the count and the first five of `unmatched_keys`, the label keys that match no message."""
    if unmatched_keys:
        ellipsis = ", ..." if len(unmatched_keys) > 5 else ""
        print_stderr(f"{len(unmatched_keys):,} labels match no message: {', '.join(unmatched_keys[:5])}{ellipsis}")


def print_unreadable_counts(counts_by_cause: Mapping[str, int]) -> None:
    """Print `counts_by_cause`, the number of unreadable messages for each cause, on standard error."""
    for cause, count in counts_by_cause.items():
        print_stderr(f"  {count:>12,} {cause}")


class StderrLogHandler(logging.Handler):
    """Prints the package's log records, escaped because they contain untrusted file names."""

    def emit(self, record: logging.LogRecord) -> None:
        """Override of `logging.Handler.emit`: print `record` with its level on standard error."""
        print_stderr(f"[{record.levelname.lower()}] {record.getMessage()}")


def print_summary(summary: Mapping[str, Any], run_path: str) -> None:
    """Print the `summary` of the run at `run_path` on standard error."""
    message_count = max(summary["messages"], 1)
    print_stderr("messages read  {read:,} ({duplicates:,} duplicates, {unreadable:,} unreadable)".format(**summary))
    print_unreadable_counts(summary["problems"])

    site = summary.get("site", {})
    for label, name in (("site's hosts", "hosts"), ("its relays", "relays"), ("authserv-ids", "authserv_ids")):
        if site.get(name):
            print_stderr(f"{label:14} {', '.join(site[name])}")

    print_stderr(f"campaigns      {summary['campaigns']:,}, holding {summary['in_campaigns']:,} messages")
    print_stderr(f"bulk           {summary['bulk']:,} ({summary['bulk'] / message_count:.1%})")
    for category in ("newsletter", "notification", "spam"):
        print_stderr(f"  {category:12} {summary[category]:,}")
    print_stderr(f"personal       {summary['personal']:,} ({summary['personal'] / message_count:.1%})")

    if summary["unknown"]:
        print_stderr(f"unknown        {summary['unknown']:,}")
    if summary.get("not_adapted"):
        print_stderr(f"model          the label model alone, since there is {summary['not_adapted']}")
    if summary.get("kept_model"):
        print_stderr(f"model          another run's, since there is {summary['kept_model']}")
    if summary.get("unmatched_labels"):
        print_stderr(f"labels         {summary['unmatched_labels']:,} name no message of this mail")
    if summary["left_out"]:
        print_stderr(f"left out       {', '.join(summary['left_out'])}: alone, each nearly equals the label")
    print_stderr(f"results        {run_path}")
