"""Labels of the real corpora, and metrics computed against them."""

import csv
import re
from email.parser import BytesHeaderParser
from pathlib import Path

DATA = Path(__file__).parents[2] / "shared" / "data"
LISTS_SAMPLE = Path(__file__).with_name("lists-sample.csv")
SEPTEMBER = "2002-09-01"


def load_labels(path=DATA / "spamassassin-labels.csv", key_column="source"):
    """Return the `label` column of the CSV file at `path`, keyed by `key_column`."""
    with open(path) as labels_file:
        return {row[key_column]: row["label"] for row in csv.DictReader(labels_file)}


def is_reply(path):
    """Return whether the message at `path` has In-Reply-To, References or a "Re:" subject."""
    headers = BytesHeaderParser().parsebytes(path.read_bytes())
    return bool(
        headers["in-reply-to"]
        or headers["references"]
        or re.match(r"\s*(\[[^]]*\]\s*)?re:", str(headers["subject"]), re.I)
    )


def compute_metrics(rows, labels, positive_label="bulk", negative_label="personal"):
    """Return classification metrics over the `rows` that have `positive_label` or `negative_label` in `labels`."""
    rows = list(rows)
    depths = {source.count("/") + 1 for source in labels}
    path_suffixes = (("/".join(row["source"].split("/")[-depth:]) for depth in depths) for row in rows)
    labelled = [
        (next(filter(None, map(labels.get, sources)), None), row)
        for row, sources in zip(rows, path_suffixes, strict=True)
    ]
    positives, negatives = (
        [row for label, row in labelled if label == expected_label]
        for expected_label in (positive_label, negative_label)
    )
    true_positives, false_positives = (
        sum(row["verdict"] == "bulk" for row in class_rows) for class_rows in (positives, negatives)
    )

    def compute_ratio(numerator, denominator):
        return numerator / denominator if denominator else float("nan")

    return {
        "bulk": len(positives),
        "personal": len(negatives),
        "f1": compute_ratio(2 * true_positives, true_positives + false_positives + len(positives)),
        "precision": compute_ratio(true_positives, true_positives + false_positives),
        "recall": compute_ratio(true_positives, len(positives)),
        "flagged": compute_ratio(false_positives, len(negatives)),
        "bulk_in_campaigns": compute_ratio(sum(bool(row["campaign"]) for row in positives), len(positives)),
        "personal_in_campaigns": sum(bool(row["campaign"]) for row in negatives),
    }
