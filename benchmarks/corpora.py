"""The labelled corpora: their messages, their labels, and their examples for the label model."""

import csv
from functools import cache
from typing import NamedTuple
from zlib import crc32

import bulksift
from benchmarks.measure import DATA, SCRATCH, unpack_corpus
from benchmarks.truth import LISTS_SAMPLE
from bulksift.models.learn.label_examples import build_examples
from bulksift.mr.workbench.label_model import load_labelled_corpus
from fixtures.generator.corpus import generate_all_kinds, generate_mixed_mail, write_mbox
from fixtures.generator.misleading import generate_misleading_mail

# The corpora of one kind share mail or its source, so they are held out together.
KINDS = {"site": "site", "office": "site", "mix": "mix", "spamassassin": "spamassassin", "lists": "lists"}
TRAINING_CORPORA = (*KINDS, "generated")
_GENERATOR_SEED = 25_000  # no test or benchmark uses it
_GENERATED_MESSAGE_COUNT = 20_000
_MISLEADING_EPISODE_COUNT = 80
_LIST_CATEGORIES = {"person": "", "spam": "spam", "robot": "notification"}
_EASY_LABEL_PERCENT = 30  # of the personal labels that a rule gave, which would outnumber the others in training


class Label(NamedTuple):
    key: str  # a Message-ID in the site's corpus, and the end of a source path in the others
    label: str
    is_by_rule: bool  # and so easier than a label from reading the message
    category: str = ""  # of bulk mail; "wanted" is a newsletter or a notification


def _read_rows(path):
    with open(path) as labels_file:
        return list(csv.DictReader(labels_file))


def _parse_category(row):
    return row["category"].replace("announcement", "newsletter") if row["label"] == "bulk" else ""


def load_corpus_labels(corpus_name):
    """Return the labels of the corpus `corpus_name`."""
    if corpus_name == "site":
        return [
            Label(row["message_id"], row["label"], is_by_rule, _parse_category(row))
            for file_name, is_by_rule in (("site-labels.csv", False), ("site-sent-labels.csv", True))
            for row in _read_rows(DATA / file_name)
        ]
    if corpus_name == "lists":
        return [
            Label(row["source"], "bulk" if category else "personal", False, category)
            for row in _read_rows(LISTS_SAMPLE)
            if (category := _LIST_CATEGORIES.get(row["label"])) is not None
        ]

    labels = []
    for row in _read_rows(DATA / f"{corpus_name}-labels.csv"):
        # The office's mail and SpamAssassin's `hard-ham` are what their collectors filed as not spam.
        is_spam = corpus_name == "spamassassin" and row["source"].startswith("spam")
        category = _parse_category({"category": "spam" if is_spam else "wanted", **row})
        labels.append(Label(row["source"].replace("mix-a/", "mix/"), row["label"], row.get("how") == "rule", category))
    return labels


def _write_labels(labels_path, key_column, labels):
    with open(labels_path, "w", newline="") as labels_file:
        csv.writer(labels_file).writerows([(key_column, "label"), *labels.items()])


def _generate_training_mail():
    """Yield generated mail: disguised campaigns and near-duplicate personal mail, which the real corpora lack."""
    yield from generate_mixed_mail(_GENERATED_MESSAGE_COUNT, _GENERATOR_SEED)
    yield from generate_misleading_mail(_MISLEADING_EPISODE_COUNT, _GENERATOR_SEED)
    for today in (False, True):
        yield from generate_all_kinds(_GENERATOR_SEED + today, sizes=(4, 8, 25, 80), today=today)


@cache
def prepare_training_corpus(corpus_name):
    """Run the corpus `corpus_name`, write its training labels, and return the paths of the run and the label file."""
    run_path = SCRATCH / "corpora" / corpus_name
    labels_path = run_path.with_suffix(".csv")
    if corpus_name == "generated":
        bulksift.run(write_mbox(_generate_training_mail(), run_path.with_suffix(".mbox"), labels_path), run_path)
        return run_path, labels_path

    mail_directory = unpack_corpus(corpus_name)
    bulksift.run(mail_directory, run_path)

    labels = {}
    for key, label, is_by_rule, category in load_corpus_labels(corpus_name):
        if label == "bulk" or not is_by_rule or crc32(key.encode()) % 100 < _EASY_LABEL_PERCENT:
            labels.setdefault(key, category or label)
    if corpus_name == "spamassassin":  # its label file omits exactly the feeds and robots
        labels = {f"{path.parent.name}/{path.name}": "wanted" for path in sorted(mail_directory.glob("*/*"))} | labels

    _write_labels(labels_path, "message_id" if corpus_name == "site" else "source", labels)
    return run_path, labels_path


@cache
def get_examples(corpus_name):
    """Return the label model's training examples from the corpus `corpus_name`."""
    return build_examples(load_labelled_corpus(*prepare_training_corpus(corpus_name)))
