"""Accuracy on provider-like mail: one-to-one, with incomplete threads, subsampled, and processed week by week.

`--released PYTHON` adds a column for another installation of bulksift, such as the last release.
"""

import csv
import json
import re
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from functools import cache
from random import Random

import bulksift
from benchmarks.measure import (
    DATA,
    SCRATCH,
    build_script_command,
    measure_command,
    print_machine_info,
    print_table,
    unpack_corpus,
)
from benchmarks.truth import SEPTEMBER, compute_metrics, is_reply, load_labels

OFFICE_LABELS = DATA / "office-labels.csv"
_MESSAGE_ID = re.compile(rb"^(message-id:\s*<)", re.I | re.M)


class BulksiftRunner:
    """An adapter for the CLI of one bulksift installation."""

    def __init__(self, python_path=sys.executable):
        self._command = [python_path, "-m", "bulksift.mr.cli"]

    def _run_cli(self, *arguments):
        """Run the CLI with `arguments`, and return its standard output. Exit if it fails."""
        process = subprocess.run([*self._command, *map(str, arguments)], capture_output=True, cwd=SCRATCH)
        if process.returncode:
            sys.exit(process.stderr.decode())
        return process.stdout

    def _read_rows(self, *arguments):
        """Run the CLI with `arguments`, and return the JSON lines that it prints, parsed."""
        return list(map(json.loads, self._run_cli(*arguments).splitlines()))

    def classify_mail(self, mail_path):
        """Execute `bulksift run` on `mail_path`, and return the exported rows."""
        shutil.rmtree(SCRATCH / "run", ignore_errors=True)
        self._run_cli("run", mail_path, "-o", SCRATCH / "run")
        return self._read_rows("export", SCRATCH / "run")

    def score_mail(self, mail_path):
        """Return the rows of `mail_path`, scored with the model from the last `classify_mail` call."""
        return self._read_rows("score", mail_path, "--model", SCRATCH / "run")

    def classify_by_week(self, mail_path):
        """Ingest `mail_path` into a new store, process it week by week, and return the rows of all weeks."""
        store = SCRATCH / "store"
        shutil.rmtree(store, ignore_errors=True)
        self._run_cli("ingest", mail_path, "--store", store)
        self._run_cli("reprocess", "--store", store, "-r", "local")
        return [row for week in sorted((store / "weeks").iterdir()) for row in bulksift.Run(week).rows()]


class PeerRunner:
    """An adapter for the baseline script `peer.py`."""

    def classify_mail(self, mail_path):
        """Run the peer script on `mail_path`, and return its rows."""
        measure_command(build_script_command("peer", mail_path, SCRATCH / "rows.jsonl"))
        return list(map(json.loads, (SCRATCH / "rows.jsonl").read_text().splitlines()))


def get_modified_spamassassin(directory_name, predicate=lambda source: True, transform=lambda raw: raw):
    """Return `directory_name`, a cached copy of the messages that satisfy `predicate`, with `transform` applied."""
    corpus = unpack_corpus("spamassassin")
    directory = SCRATCH / directory_name
    if not directory.exists():
        for path in sorted(corpus.glob("*/*")):
            if predicate(source := f"{path.parent.name}/{path.name}"):
                (SCRATCH / "draft" / source).parent.mkdir(parents=True, exist_ok=True)
                (SCRATCH / "draft" / source).write_bytes(transform(path.read_bytes()))
        (SCRATCH / "draft").rename(directory)
    return directory


def get_corpus_without_replies():
    """Return the directory of a cached copy of the SpamAssassin corpus that excludes replies."""
    return get_modified_spamassassin("no-replies", lambda source: not is_reply(unpack_corpus("spamassassin") / source))


def format_result(rows, labels):
    """Format the recall and the false positive rate of `rows` against `labels`."""
    metrics = compute_metrics(rows, labels)
    return f"{metrics['recall']:.1%} at {metrics['flagged']:.2%}"


@cache
def read_office_labels(labelling_methods=("rule", "read")):
    """Return the office corpus's labels by source, restricted to those assigned by one of `labelling_methods`."""
    with OFFICE_LABELS.open() as labels_file:
        return {row["source"]: row["label"] for row in csv.DictReader(labels_file) if row["how"] in labelling_methods}


def evaluate_office_corpus(tool):
    """Yield the names and values of the metrics of `tool` on the office corpus, and on each of its mailboxes."""
    rows = tool.classify_mail(unpack_corpus("office"))
    yield "Office", format_result(rows, read_office_labels())
    yield "Office, `read` labels", format_result(rows, read_office_labels(("read",)))
    yield "Office: personal in campaigns", compute_metrics(rows, read_office_labels())["personal_in_campaigns"]

    for mailbox in sorted(unpack_corpus("office").iterdir()):
        yield f"Office, {mailbox.name} alone", format_result(tool.classify_mail(mailbox), read_office_labels())


def evaluate_site_corpus(tool):
    """Yield the names and values of the metrics of `tool` on the inboxes of the site corpus."""
    if not isinstance(tool, BulksiftRunner):  # the peer parses each mbox in a directory as one message
        return
    rows = [row for row in tool.classify_mail(unpack_corpus("site")) if "/inbox.mbox" in row["source"]]
    # A label names a Message-ID, so one copy of each counts.
    rows = [{**row, "source": row["message_id"]} for row in {row["message_id"]: row for row in rows}.values()]
    yield "Site", format_result(rows, load_labels(DATA / "site-labels.csv", "message_id"))
    false_positive_rate = compute_metrics(rows, load_labels(DATA / "site-sent-labels.csv", "message_id"))["flagged"]
    yield "Site: mail in someone's sent folder called bulk", f"{false_positive_rate:.2%}"


def evaluate_mix_corpus(tool):
    """Yield the name and value of the metric of `tool` on the mix corpus."""
    labels = {source.rpartition("/")[2]: label for source, label in load_labels(DATA / "mix-labels.csv").items()}
    yield "Mix", format_result(tool.classify_mail(unpack_corpus("mix")), labels)


def evaluate_spamassassin(tool):
    """Yield the names and values of the metrics of `tool` on the full SpamAssassin corpus, and on a temporal split."""
    rows = tool.classify_mail(unpack_corpus("spamassassin"))
    labels = load_labels()
    yield "SpamAssassin", format_result(rows, labels)
    metrics = compute_metrics(rows, labels)
    yield "SpamAssassin: F1", f"{metrics['f1']:.3f}"
    yield (
        "SpamAssassin: bulk and personal in campaigns",
        f"{metrics['bulk_in_campaigns']:.1%}, {metrics['personal_in_campaigns']}",
    )
    if isinstance(tool, BulksiftRunner):
        training_sources = {"/".join(row["source"].split("/")[-2:]) for row in rows if row["received"] < SEPTEMBER}
        tool.classify_mail(get_modified_spamassassin("early", training_sources.__contains__))
        yield (
            "Later mail",
            format_result(
                tool.score_mail(get_modified_spamassassin("late", lambda source: source not in training_sources)),
                labels,
            ),
        )


def evaluate_spamassassin_variants(tool):
    """Yield the names and values of the metrics of `tool` on SpamAssassin with broken threads or subsampled mail."""
    labels = load_labels()
    broken_thread_corpus = get_modified_spamassassin(
        "unresolved", transform=lambda raw: _MESSAGE_ID.sub(rb"\1x", raw, count=1)
    )
    yield "No reply resolves", format_result(tool.classify_mail(broken_thread_corpus), labels)
    yield "Without replies", format_result(tool.classify_mail(get_corpus_without_replies()), labels)
    sample_directories = (
        get_modified_spamassassin(f"tenth-{n}", lambda source, n=n: Random(source).randrange(10) == n) for n in range(5)
    )
    yield (
        "Five random tenths",
        format_result(
            [row for sample_directory in sample_directories for row in tool.classify_mail(sample_directory)], labels
        ),
    )
    sampled_bulk = set(Random(0).sample(sorted(source for source, label in labels.items() if label == "bulk"), 300))
    imbalanced_corpus = get_modified_spamassassin(
        "scarce", lambda source: source in sampled_bulk or labels.get(source) == "personal"
    )
    yield "300 bulk among all the personal", format_result(tool.classify_mail(imbalanced_corpus), labels)


def evaluate_weekly_spamassassin(tool):
    """Yield the name and value of the metric of `tool` on the SpamAssassin corpus, processed week by week."""
    if isinstance(tool, BulksiftRunner):
        rows = tool.classify_by_week(unpack_corpus("spamassassin"))
        yield "SpamAssassin, week by week", format_result(rows, load_labels())


def evaluate_weekly_lists(tool):
    """Yield, for each mailing list archive, how the bulk verdicts of `tool` agree between weekly and single runs."""
    for archive in sorted(unpack_corpus("lists").iterdir()) if isinstance(tool, BulksiftRunner) else ():
        bulk_ids = {row["id"] for row in tool.classify_mail(archive) if row["verdict"] == "bulk"}
        weekly_bulk_ids = {row["id"] for row in tool.classify_by_week(archive) if row["verdict"] == "bulk"}
        share = f"{len(weekly_bulk_ids & bulk_ids) / len(bulk_ids):.1%}" if bulk_ids else "none"
        yield (
            f"{archive.name}, week by week: of one run's bulk",
            f"{share} of {len(bulk_ids)}, and {len(weekly_bulk_ids - bulk_ids)} more",
        )


BENCHMARKS = {
    "site": evaluate_site_corpus,
    "mix": evaluate_mix_corpus,
    "office": evaluate_office_corpus,
    "whole": evaluate_spamassassin,
    "thinned": evaluate_spamassassin_variants,
    "weekly": evaluate_weekly_spamassassin,
    "weekly_lists": evaluate_weekly_lists,
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--released", metavar="PYTHON")
    parser.add_argument("--alone", action="store_true", help="without the peer script")
    options = parser.parse_args()
    tools = {"bulksift": BulksiftRunner()}
    tools |= {"Released": BulksiftRunner(options.released)} if options.released else {}
    tools |= {} if options.alone else {"Peer script": PeerRunner()}
    print_machine_info()
    results = {
        name: dict(
            result for benchmark_name in options.parts or BENCHMARKS for result in BENCHMARKS[benchmark_name](tool)
        )
        for name, tool in tools.items()
    }
    rows = [
        (metric_name, *(column.get(metric_name, "") for column in results.values()))
        for metric_name in results["bulksift"]
    ]
    print_table("Bulk found, at personal mail called bulk", ("", *tools), rows)
