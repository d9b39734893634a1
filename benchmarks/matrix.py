"""The accuracy matrix: each corpus in each condition, scored by label models that were not trained on that mail.

Under the protocol "senders", a third of the labelled senders is held out of training at a time. Under "kind", all
corpora of one kind are. A cell has the bulk mail found at the personal mail called bulk, as the mean over the seeds,
and then the worst of each. A third figure is for the site's personal labels by rule.
"""

import json
import shutil
import subprocess
from argparse import ArgumentParser
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import mean

import numpy as np

import bulksift
from benchmarks.conditions import CONDITIONS, select_labelled_rows
from benchmarks.corpora import KINDS, TRAINING_CORPORA, get_examples
from benchmarks.measure import SCRATCH, print_table
from bulksift.features.core.hashing import hash_keys, mix64
from bulksift.features.extract import derive_message_keys
from bulksift.models.learn.label_model import load_label_model
from bulksift.models.learn.label_training import fit_label_model
from bulksift.models.learn.output import format_rows
from bulksift.models.tables import Results, UserLabels
from bulksift.mr import datasets as ds
from bulksift.mr import pipeline
from bulksift.mr.boundary import learn_site_boundary
from bulksift.mr.engines.planning import make_plan
from bulksift.mr.engines.runtime import Runtime
from bulksift.mr.io.paths import read_blocks

PROTOCOLS = ("senders", "kind")
_FOLD_COUNT = 3
_FALSE_POSITIVE_COST = 5
_MODEL_DEPENDENT_STAGES = ("evidence", "rulings", "campaigns", "score")


def assign_sender_folds(sender_keys, seed):
    return mix64(mix64(sender_keys) ^ np.uint64(seed)) % np.uint64(_FOLD_COUNT)


def get_row_fold(row, seed):
    """Return the fold of the sender of the output `row`, as `assign_sender_folds` gives it to a training example."""
    sender_keys = hash_keys([row["sender"]]) if row["sender"] else derive_message_keys([bytes.fromhex(row["id"])])
    return int(assign_sender_folds(sender_keys, seed)[0])


@cache
def train_held_out_model(held_out, seed):
    """Return the path of a label model trained without `held_out`, which is a fold index or a kind of corpus."""
    corpora = [get_examples(name) for name in TRAINING_CORPORA if KINDS.get(name) != held_out]
    if isinstance(held_out, int):
        corpora = [examples.take(assign_sender_folds(examples.sender, seed) != held_out) for examples in corpora]

    path = SCRATCH / "corpora" / f"without-{held_out}-{seed}.onnx"
    path.write_bytes(fit_label_model(corpora, seed))
    return str(path)


def run_with_each(inputs, all_settings):
    """Yield the rows that `bulksift.run` gives `inputs` with each of `all_settings`, clustering the mail only once."""
    defaults = bulksift.Settings()
    planner = partial(make_plan, list(map(str, inputs)), defaults.records.create_parser())

    with Runtime() as runtime, runtime.open_workspace(planner, None, defaults, "matrix") as (workspace, plan):
        boundary = learn_site_boundary(plan, defaults, None)
        clusters = pipeline.cluster_messages(workspace, plan, defaults, boundary, UserLabels.empty())

        for settings in all_settings:
            candidates = pipeline.find_candidates(workspace, clusters, load_label_model(settings.label_model))
            outcome = pipeline.train_and_score_messages(
                workspace, clusters, candidates, settings, clusters.labels, pipeline.PriorModel()
            )
            yield (row for block in read_blocks(outcome.directories[ds.RESULTS], Results) for row in format_rows(block))

            for stage_name in _MODEL_DEPENDENT_STAGES:
                shutil.rmtree(Path(clusters.read_stage.directory).with_name(stage_name))


def reprocess_with_each(inputs, all_settings):
    """Yield the rows of a store of `inputs`, after it is processed week by week with each of `all_settings`."""
    store = SCRATCH / "store"
    for settings in all_settings:
        shutil.rmtree(store, ignore_errors=True)
        bulksift.ingest(inputs, store)
        bulksift.reprocess(store, settings=settings)
        yield bulksift.open_results(store).rows()


def count_verdicts(corpus_name, labelled_rows):
    """Count `labelled_rows` by class and by whether their verdict is bulk, and the bulk mail by its two categories."""
    counts = Counter()
    for row, label in labelled_rows:
        counts["sent" if corpus_name == "site" and label.is_by_rule else label.label, row["verdict"] == "bulk"] += 1
        if label.category and row["verdict"] == "bulk":
            counts["category", label.category, row.get("category")] += 1
    return counts


def measure_cell(corpus_name, condition_name, protocols, seed_count):
    """Return the `count_verdicts` of `corpus_name` in `condition_name`, for each of `protocols` and each seed."""
    trials = [
        (protocol, seed, held_out)
        for protocol in protocols
        for seed in range(seed_count)
        for held_out in (range(_FOLD_COUNT) if protocol == "senders" else [KINDS[corpus_name]])
    ]
    all_settings = [
        replace(bulksift.Settings(), seed=seed, label_model=train_held_out_model(held_out, seed))
        for _, seed, held_out in trials
    ]
    classify_inputs = reprocess_with_each if condition_name == "weekly" else run_with_each

    counts = {protocol: [Counter() for _ in range(seed_count)] for protocol in protocols}
    for inputs in CONDITIONS[condition_name](corpus_name):
        for rows, (protocol, seed, held_out) in zip(classify_inputs(inputs, all_settings), trials, strict=True):
            labelled_rows = select_labelled_rows(corpus_name, rows)
            if protocol == "senders":
                labelled_rows = [(row, label) for row, label in labelled_rows if get_row_fold(row, seed) == held_out]
            counts[protocol][seed] += count_verdicts(corpus_name, labelled_rows)
    return counts


def measure_released_cell(corpus_name, condition_name, python_path):
    """Return the verdict counts of `corpus_name` in `condition_name`, from the installation of `python_path`."""
    output = SCRATCH / "released"

    def run_cli(*arguments):
        command = [python_path, "-m", "bulksift.mr.cli", *map(str, arguments), "-q"]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=SCRATCH).stdout

    counts = Counter()
    for inputs in CONDITIONS[condition_name](corpus_name):
        shutil.rmtree(output, ignore_errors=True)
        if condition_name == "weekly":
            run_cli("ingest", *inputs, "--store", output)
            run_cli("reprocess", "--store", output)
        else:
            run_cli("run", *inputs, "-o", output)
        rows = map(json.loads, run_cli("export", output).splitlines())
        counts += count_verdicts(corpus_name, select_labelled_rows(corpus_name, rows))
    return counts


def compute_bulk_percent(counts, class_name):
    """Return the percentage of the class `class_name` that has the verdict bulk in `counts`."""
    return 100 * counts[class_name, True] / max(counts[class_name, True] + counts[class_name, False], 1)


def format_cell(seed_counts):
    recalls, flagged, sent_flagged = (
        [compute_bulk_percent(counts, class_name) for counts in seed_counts]
        for class_name in ("bulk", "personal", "sent")
    )
    text = f"{mean(recalls):.1f}% at {mean(flagged):.2f}%"
    if seed_counts[0]["sent", False]:
        text += f", {mean(sent_flagged):.2f}%"
    return text + (f" ({min(recalls):.1f}, {max(flagged):.2f})" if len(seed_counts) > 1 else "")


def format_category_cell(seed_counts):
    """Format the percentages of the bulk mail found that has its right category, and of wanted mail called spam."""
    percentages = []
    for counts in seed_counts:
        pairs = Counter({key[1:]: count for key, count in counts.items() if key[0] == "category"})
        right_count = sum(
            count
            for (expected, actual), count in pairs.items()
            if expected == actual or (expected == "wanted" and actual in ("newsletter", "notification"))
        )
        wanted_counts = Counter(actual for expected, actual in pairs.elements() if expected != "spam")
        percentages.append(
            (100 * right_count / max(pairs.total(), 1), 100 * wanted_counts["spam"] / max(wanted_counts.total(), 1))
        )

    right, called_spam = zip(*percentages, strict=True)
    return f"{mean(right):.1f}% at {mean(called_spam):.2f}% ({min(right):.1f}, {max(called_spam):.2f})"


def compute_error(counts):
    return 100 - compute_bulk_percent(counts, "bulk") + _FALSE_POSITIVE_COST * compute_bulk_percent(counts, "personal")


def parse_options():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    parser.add_argument("--protocols", nargs="*", choices=PROTOCOLS, default=PROTOCOLS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--released", metavar="PYTHON", help="of another installation, which gets a column too")
    return parser.parse_args()


if __name__ == "__main__":
    options = parse_options()
    for condition_name in options.conditions:
        cells = {}
        for corpus_name in options.corpora:
            cell = (
                measure_cell(corpus_name, condition_name, options.protocols, options.seeds) if options.protocols else {}
            )
            if options.released:
                cell["released"] = [measure_released_cell(corpus_name, condition_name, options.released)]
            if any(seed_counts[0] for seed_counts in cell.values()):
                cells[corpus_name] = cell

        if cells:
            columns = list(next(iter(cells.values())))
            errors = [
                mean(compute_error(counts) for cell in cells.values() for counts in cell[name]) for name in columns
            ]
            rows = [(corpus_name, *map(format_cell, cell.values())) for corpus_name, cell in cells.items()]
            print_table(condition_name, ("", *columns), [*rows, ("Mean error", *(f"{error:.1f}" for error in errors))])
            rows = [(corpus_name, *map(format_category_cell, cell.values())) for corpus_name, cell in cells.items()]
            print_table(f"{condition_name}: right category, at wanted mail called spam", ("", *columns), rows)
