"""The conditions of the accuracy matrix. Each derives the inputs of one or more runs from a labelled corpus."""

import random
import re
import shutil
from collections import Counter
from functools import cache
from pathlib import Path
from zlib import crc32

import bulksift
from benchmarks.corpora import load_corpus_labels, prepare_training_corpus
from benchmarks.measure import SCRATCH, unpack_corpus

_MAILBOX_COUNT = 8
_WINDOW_COUNT = 4
_SUBJECT = re.compile(rb"^subject:[ \t]*", re.I | re.M)
_HTML_END = re.compile(rb"</body>", re.I)
_QUOTE = b"\n\nOn Monday, you wrote:\n> Could you send me the details?\n> Thanks\n"
_HTML_QUOTE = b"<div>On Monday, you wrote:</div><blockquote>Could you send me the details?</blockquote></body>"


@cache
def _get_labels_by_key(corpus_name):
    return {label.key: label for label in reversed(load_corpus_labels(corpus_name))}


def select_labelled_rows(corpus_name, rows):
    """Return (row, label) for the `rows` that are labelled in `corpus_name`, with one copy of each message."""
    labels = _get_labels_by_key(corpus_name)
    rows_by_key = {}
    for row in rows:
        if corpus_name == "site":
            key = row["message_id"] if "/inbox.mbox" in row["source"] else None
        else:
            components = row["source"].split("/")
            suffixes = ("/".join(components[-depth:]) for depth in range(2, 6))
            key = next(filter(labels.__contains__, suffixes), None)
        if key in labels:
            rows_by_key[key] = row
    return [(row, labels[key]) for key, row in rows_by_key.items()]


@cache
def _get_labelled_rows(corpus_name):
    """Return the labelled rows of the whole corpus in time order, without the site's labels by rule."""
    run_path, _ = prepare_training_corpus(corpus_name)
    pairs = select_labelled_rows(corpus_name, bulksift.Run(run_path).rows())
    pairs = [(row, label) for row, label in pairs if corpus_name != "site" or not label.is_by_rule]
    return sorted(pairs, key=lambda pair: (pair[0]["received"] or "", pair[0]["id"]))


def _split_mbox(path):
    return re.split(rb"(?<=\n)(?=From )", Path(path).read_bytes())


def _write_subset(corpus_name, subset_name, rows):
    """Return the inputs that contain exactly the messages of `rows`. Those from mbox files are copied to one mbox."""
    if corpus_name != "site":
        return [row["source"] for row in rows]

    positions_by_path = {}
    for row in rows:
        path, _, position = row["source"].rpartition("#")
        positions_by_path.setdefault(path, []).append(int(position) - 1)

    subset_path = SCRATCH / "conditions" / subset_name / "inbox.mbox"
    subset_path.parent.mkdir(parents=True, exist_ok=True)
    with open(subset_path, "wb") as subset_file:
        for path, positions in positions_by_path.items():
            entries = _split_mbox(path)
            subset_file.writelines(entries[position] for position in positions)
    return [subset_path]


def list_whole_corpus(corpus_name):
    return [[unpack_corpus(corpus_name)]]


def list_inbound_mail(corpus_name):
    """The site's inboxes. The other corpora have no separate sent mail."""
    return [sorted(unpack_corpus("site").glob("*/inbox.mbox"))] if corpus_name == "site" else []


def list_single_mailboxes(corpus_name):
    """Each of the mailboxes or mailing lists with the most labels, by itself."""
    if corpus_name in ("mix", "spamassassin"):
        return []
    root = unpack_corpus(corpus_name)
    counts = Counter(Path(row["source"]).relative_to(root).parts[0] for row, _ in _get_labelled_rows(corpus_name))
    return [[root / name] for name, _ in counts.most_common(_MAILBOX_COUNT)]


def list_small_runs(corpus_name):
    """Runs of 500 consecutive labelled messages, spread evenly over the corpus's period."""
    rows = [row for row, _ in _get_labelled_rows(corpus_name)]
    starts = range(0, len(rows), max(len(rows) // _WINDOW_COUNT + 1, 500))
    return [_write_subset(corpus_name, f"window-{start}", rows[start : start + 500]) for start in starts]


def list_single_classes(corpus_name):
    """A run of 300 random bulk messages, and one of 300 random personal messages."""
    inputs = []
    for class_name in ("bulk", "personal"):
        rows = [row for row, label in _get_labelled_rows(corpus_name) if label.label == class_name]
        inputs.append(_write_subset(corpus_name, class_name, random.Random(0).sample(rows, min(300, len(rows)))))
    return inputs


def _forge_reply(raw):
    """Return the message `raw` with "Re:" in its subject, an In-Reply-To field, and a quote below its text."""
    raw = _SUBJECT.sub(b"In-Reply-To: <%d@forged.example>\nSubject: Re: " % crc32(raw), raw, count=1)
    return _HTML_END.sub(_HTML_QUOTE, raw) + _QUOTE + b"\n"


def list_forged_corpus(corpus_name):
    """The whole corpus, in which a tenth of the labelled bulk messages forge a reply."""
    root = unpack_corpus(corpus_name)
    forged_root = SCRATCH / "conditions" / "forged" / corpus_name
    shutil.rmtree(forged_root, ignore_errors=True)
    shutil.copytree(root, forged_root)

    for row, label in _get_labelled_rows(corpus_name):
        if label.label == "bulk" and crc32(label.key.encode()) % 10 == 0:
            path, _, position = row["source"].partition("#")
            entries = _split_mbox(forged_root / Path(path).relative_to(root)) if position else [Path(path).read_bytes()]
            index = int(position or 1) - 1
            entries[index] = _forge_reply(entries[index])
            (forged_root / Path(path).relative_to(root)).write_bytes(b"".join(entries))
    return [[forged_root]]


CONDITIONS = {
    "whole": list_whole_corpus,
    "inbound": list_inbound_mail,
    "mailbox": list_single_mailboxes,
    "500": list_small_runs,
    "weekly": list_whole_corpus,
    "one-class": list_single_classes,
    "forged": list_forged_corpus,
}
