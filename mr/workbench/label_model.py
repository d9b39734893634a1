"""Training of a label model from runs and their label files."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import drop_duplicates, take_by_key
from bulksift.features.tables import SenderActivity
from bulksift.features.thresholds import Learning
from bulksift.models.learn.label_examples import LabelledCorpus, build_examples
from bulksift.models.learn.label_model import LabelModel
from bulksift.models.learn.label_training import fit_label_model
from bulksift.models.learn.labels import BULK, PERSONAL, look_up_user_labels
from bulksift.models.tables import InClusterAndCampaign
from bulksift.mr import datasets as ds
from bulksift.mr.engines.engine import ignore_progress
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.io.label_files import MESSAGE_KEYS, read_labels
from bulksift.mr.io.user_labels import LABEL_KEYS, build_user_labels, normalize_labels, resolve_label_ids
from bulksift.mr.workbench.samples import open_run

type PathArgument = str | os.PathLike[str]
MAX_CORPUS_MESSAGES = 5_000_000  # a corpus is held in memory, at about 3 kB a message


def load_labelled_corpus(run_path: PathArgument, labels_path: PathArgument) -> LabelledCorpus:
    """Return the messages of the run or store at `run_path`, with the labels in the CSV file `labels_path`.

    Raises `InputError` if the run is too large or has an earlier feature version, or if a class has too few labels.
    """
    results = open_run(os.fspath(run_path))
    if not all(run.has_current_features for run in results.runs):
        raise InputError(f"{results.path}: was written by an earlier release; run it again")
    if results.summary_record.messages > MAX_CORPUS_MESSAGES:
        raise InputError(f"{results.path}: has more than {MAX_CORPUS_MESSAGES:,} messages; run a part of its mail")

    label_file = read_labels(os.fspath(labels_path), LABEL_KEYS)
    if label_file.column in MESSAGE_KEYS:
        label_file, _ = resolve_label_ids(label_file, results.read_blocks(ds.RESULTS))
    user_labels = build_user_labels(normalize_labels(label_file)).sort_by_columns("column", "key")

    messages = drop_duplicates(results.read_table(ds.FEATURES.project_columns(SenderActivity)), "message_key")
    memberships = results.read_table(ds.RESULTS.project_columns(InClusterAndCampaign))
    memberships = take_by_key(memberships, "message_key", messages.message_key)
    labels, categories = look_up_user_labels(messages, memberships.campaign, user_labels)

    for label, class_name in ((BULK, "bulk"), (PERSONAL, "personal")):
        label_count = np.count_nonzero(labels == label)
        if label_count < Learning.MIN_EXAMPLES:
            raise InputError(
                f"{os.fspath(labels_path)}: labels {label_count} messages of {results.path} as {class_name}, "
                f"and at least {Learning.MIN_EXAMPLES} are needed"
            )
    return LabelledCorpus.from_tables(messages, cluster=memberships.cluster, label=labels, category=categories)


def _check_output_file(output_path: str) -> None:
    """Raise `InputError` if `output_path` exists and is not a label model, which may be replaced."""
    if os.path.isdir(output_path):
        raise InputError(f"{output_path}: is a directory; give the path of the model file")

    existing_content = LocalFileSystem().read(output_path)
    if existing_content:
        LabelModel(existing_content, f"{output_path} (not replaced)")


def train_label_model(
    corpora: Iterable[tuple[PathArgument, PathArgument]],
    output: PathArgument,
    *,
    seed: int = 0,
    progress: Callable[[str], None] = ignore_progress,
) -> list[dict[str, Any]]:
    """Train a label model on `corpora`, pairs of a run and its label file, and write it to the file `output`.

    Returns each corpus's message and label counts. The same `corpora` and `seed` give the same file. `progress` is
    called with the name of each step.
    """
    output_path = os.path.abspath(output)
    _check_output_file(output_path)
    if not 0 <= seed < 2**31:
        raise InputError(f"seed must be from 0 to {2**31 - 1}, not {seed}")

    examples = []
    rows = []
    for run_path, labels_path in corpora:
        progress(os.fspath(run_path))
        corpus = load_labelled_corpus(run_path, labels_path)
        examples.append(build_examples(corpus))

        personal_count, bulk_count = np.bincount(corpus.label)[[PERSONAL, BULK]].tolist()
        rows.append(
            {"run": os.fspath(run_path), "messages": corpus.row_count, "bulk": bulk_count, "personal": personal_count}
        )
    if not examples:
        raise InputError("corpora is empty; give at least one run and its label file")

    progress("fitting")
    LocalFileSystem().write(output_path, fit_label_model(examples, seed))
    return rows
