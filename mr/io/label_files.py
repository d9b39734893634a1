"""Parsing of CSV label files as spreadsheets save them, and matching of their keys to messages."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from bulksift.features.core.errors import InputError
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.mail.message import strip_id_brackets
from bulksift.features.tables import Deliveries
from bulksift.models.categories import CATEGORY_LABELS

MESSAGE_KEYS = ("id", "source", "message_id")
_CATEGORY_ALIASES = {name: name for name in CATEGORY_LABELS} | {"announcement": "newsletter", "junk": "spam"}
_LABEL_ALIASES = {"bulk": "bulk", **_CATEGORY_ALIASES} | dict.fromkeys(
    ("personal", "ham", "not spam", "not-spam", "not_spam", "notspam", "not junk"), "personal"
)
_VOTER_COLUMNS = ("user", "voter", "reporter")
_MAX_HEADER_SEARCH_ROWS = 20
_SOURCE_SEPARATOR = re.compile("[/#]")


class LabelFile(NamedTuple):
    """The labels of one file, by the value of its key column."""

    column: str  # the name of the key column
    by_key: dict[str, str]


class Vote(NamedTuple):
    """A user's report of a message as spam or not spam."""

    key: str  # identifies the message
    voter: str  # empty if the file names no voter
    label: str


class _LabelRow(NamedTuple):
    """One labelled row of a file."""

    key: str
    voter: str
    label: str
    location: str  # the file, the line and the key as written, for error messages


def _normalize_key(key_column_name: str, raw_key: str) -> str:
    """Return the canonical form of `raw_key`, a cell of the column named `key_column_name`."""
    if key_column_name == "source":
        return raw_key.replace("\\", "/").removeprefix("./")
    return strip_id_brackets(raw_key) if key_column_name == "message_id" else raw_key.lower()


def _find_header(csv_text: str, key_columns: Sequence[str]) -> tuple[Any, list[str]] | None:
    """Return a CSV reader positioned after the header row of `csv_text`, and the normalized column names.

    The header is the first of the first `_MAX_HEADER_SEARCH_ROWS` rows that has `label` and one of `key_columns`. The
    delimiters comma, semicolon, tab and pipe are tried in that order. Returns None if there is no header.
    """
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(csv_text, newline=""), delimiter=separator, skipinitialspace=True)
        for _, row in zip(range(_MAX_HEADER_SEARCH_ROWS), rows, strict=False):
            column_names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in row]
            if "label" in column_names and set(key_columns) & set(column_names):
                return rows, column_names
    return None


def _has_unclosed_quote(row: list[str], column_names: list[str], key_column_name: str, delimiter: str) -> bool:
    """Return whether a cell of the CSV `row` has an unclosed quote, and so contains the following rows.

    `column_names` is the header row. The `label` and `key_column_name` cells must be single-line. Any other cell may be
    multi-line, unless a continuation line split at `delimiter` has several fields, one of which is a label.
    """
    for name, cell in zip_longest(column_names, row, fillvalue=""):
        _, *continuation_lines = cell.strip(" ").split("\n")
        if continuation_lines and name in (key_column_name, "label"):
            return True

        embedded_rows = (line.split(delimiter) for line in continuation_lines)
        if any(
            len(cells) > 1 and word.strip(' "').lower() in (*_LABEL_ALIASES, "none")
            for cells in embedded_rows
            for word in cells
        ):
            return True
    return False


def get_label_verdict(label: str) -> str:
    """Return "bulk" if `label` is a category, and otherwise `label`."""
    return "bulk" if label in CATEGORY_LABELS else label


def _parse_rows(
    csv_path: str, rows: Any, column_names: list[str], key_column_name: str, allow_none: bool
) -> Iterator[_LabelRow]:
    """Yield the labelled rows from the CSV reader `rows` of the file `csv_path`, whose header is `column_names`.

    Keys are in the column `key_column_name`. `allow_none` also accepts the label "none". A `category` column refines
    the label "bulk", unless a `verdict` column shows that it is bulksift's own output.
    """
    aliases = {**_LABEL_ALIASES, **({"none": "none"} if allow_none else {})}
    voter_column = next(filter(column_names.__contains__, _VOTER_COLUMNS), None)
    category_column = None if "verdict" in column_names else "category"

    for row in rows:
        if _has_unclosed_quote(row, column_names, key_column_name, rows.dialect.delimiter):
            line_number = rows.line_num - sum(cell.count("\n") for cell in row) + row[-1].endswith("\n")
            raise InputError(f"{csv_path}, line {line_number}: a quote is not closed")

        cells: dict[str | None, str] = dict(reversed(list(zip(column_names, row, strict=False))))
        key_text, label_text, voter, category_text = (
            cells.get(name, "").strip() for name in (key_column_name, "label", voter_column, category_column)
        )
        if label_text.lower() in ("", "label"):
            continue

        location = f"{csv_path}, line {rows.line_num}"
        key = _normalize_key(key_column_name, key_text)
        label = aliases.get(label_text.lower())
        if not key:
            raise InputError(f"{location}: no {key_column_name}")
        if not label:
            raise InputError(
                f"{location}: the label {label_text!r} is not bulk or personal, nor newsletter, notification or spam"
            )

        if label == "bulk":
            label = _CATEGORY_ALIASES.get(category_text.lower(), label)
        yield _LabelRow(key, voter.lower(), label, f"{location}: {key_text}")


def _read_rows(csv_path: str, key_columns: Sequence[str], allow_none: bool) -> tuple[str, bool, list[_LabelRow]]:
    """Return the key column of the file `csv_path`, whether it has a voter column, and its labelled rows.

    The key column is the first of `key_columns` that is in the header. `allow_none` is passed to `_parse_rows`.
    """
    try:
        header = _find_header(Path(csv_path).read_text("utf-8-sig") + "\n", key_columns)
        if header is None:
            raise InputError(f"{csv_path}: no header row with a label column and one of {', '.join(key_columns)}")

        reader, column_names = header
        key_column_name = next(key for key in key_columns if key in column_names)
        rows = list(_parse_rows(csv_path, reader, column_names, key_column_name, allow_none))
    except OSError as error:
        raise InputError(f"{csv_path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{csv_path}: not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        hint = "; a quote is probably not closed" if "field limit" in str(error) else ""
        raise InputError(f"{csv_path}: {error}{hint}") from error
    return key_column_name, not set(_VOTER_COLUMNS).isdisjoint(column_names), rows


def _merge_labels(rows: Sequence[_LabelRow]) -> tuple[dict[str, str], list[_LabelRow]]:
    """Return the label of each key in `rows`, and the rows that conflict with it. A category refines "bulk"."""
    labels: dict[str, str] = {}
    conflicting_rows = []
    for row in rows:
        earlier_label = labels.setdefault(row.key, row.label)
        if earlier_label == get_label_verdict(row.label):
            labels[row.key] = row.label
        elif row.label not in (earlier_label, get_label_verdict(earlier_label)):
            conflicting_rows.append(row)
    return labels, conflicting_rows


def convert_label_to_vote(label: str, location: str) -> str:
    """Return `label` as a vote: "bulk" or "personal". Raise `InputError`, citing `location`, for a wanted category."""
    if label in CATEGORY_LABELS and label != "spam":
        raise InputError(f"{location}: a vote is spam or not spam, and cannot be {label}")
    return get_label_verdict(label)


def read_labels(
    csv_path: str, key_columns: Sequence[str] = MESSAGE_KEYS, allow_none: bool = False, votes: list[Vote] | None = None
) -> LabelFile:
    """Return the labels in the CSV file `csv_path`, keyed by the first of `key_columns` that is in the header.

    A row without a label is skipped. `allow_none` also accepts the label "none". `votes` is an optional output list for
    files keyed by one of `MESSAGE_KEYS`. Rows are appended to `votes` instead of being returned if the file has a voter
    column, or if the rows of one key have conflicting labels.
    """
    key_column_name, has_voters, rows = _read_rows(csv_path, key_columns, allow_none)
    if not rows:
        raise InputError(f"{csv_path}: contains no labels")
    labels, conflicting_rows = _merge_labels(rows)

    if votes is None or key_column_name not in MESSAGE_KEYS:
        if conflicting_rows:
            raise InputError(f"{conflicting_rows[0].location} already has another label")
        return LabelFile(key_column_name, labels)

    vote_keys = {row.key for row in (rows if has_voters else conflicting_rows)}
    votes += [
        Vote(row.key, row.voter, convert_label_to_vote(row.label, row.location))
        for row in rows
        if row.key in vote_keys and row.label != "none"
    ]
    return LabelFile(key_column_name, {key: label for key, label in labels.items() if key not in vote_keys})


class LabelKeyMatcher:
    """Finds the labelled rows in a run's results, one block at a time."""

    def __init__(self, label_file: LabelFile) -> None:
        """Create a matcher for the keys of `label_file`."""
        self._labels = label_file
        self._matched_messages: dict[str, set[int]] = defaultdict(set)

    def _extract_keys(self, results: Deliveries) -> Iterator[str | None]:
        """Yield the label key of each row of `results`: the hexadecimal id, the Message-ID or a source suffix.

        The source suffix is the longest suffix of the row's `source` path that has a label, or None if none has.
        """
        column, labels_by_key = self._labels
        if column == "id":
            return (row.tobytes().hex() for row in results.id)

        values = map(decode_utf8_lossy, results[column])
        if column == "message_id":
            return map(strip_id_brackets, values)

        path_suffixes = (
            [value, *(value[match.end() :] for match in _SOURCE_SEPARATOR.finditer(value))] for value in values
        )
        return (next(filter(labels_by_key.__contains__, candidates), None) for candidates in path_suffixes)

    def match_rows(self, results: Deliveries) -> Iterator[tuple[int, str]]:
        """Yield the row index and the label of each labelled row of `results`.

        Raises `InputError` if a `source` key matches more than one message.
        """
        for row_index, key in enumerate(self._extract_keys(results)):
            if key is not None and key in self._labels.by_key:
                self._matched_messages[key].add(int(results.message_key[row_index]))
                if self._labels.column == "source" and len(self._matched_messages[key]) > 1:
                    raise InputError(f"the source {key} fits several messages; give more of its path")
                yield row_index, self._labels.by_key[key]

    @property
    def unmatched_keys(self) -> list[str]:
        """The keys of the label file that no call of `match_rows` has matched to a result row."""
        return [key for key in self._labels.by_key if key not in self._matched_messages]
