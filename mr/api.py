"""The functions that `import bulksift` exports, and that the commands call."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bulksift.features.core.errors import InputError
from bulksift.models.categories import CATEGORIES
from bulksift.models.learn.model import Model
from bulksift.models.learn.output import Row
from bulksift.mr import driver, exporting
from bulksift.mr.engines.engine import ignore_progress
from bulksift.mr.engines.planning import StandardInput
from bulksift.mr.engines.runtime import Runtime
from bulksift.mr.io.label_files import LabelFile, Vote, convert_label_to_vote, read_labels
from bulksift.mr.io.paths import is_remote_path
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.io.runs import Run
from bulksift.mr.io.settings_file import compile_settings
from bulksift.mr.io.user_labels import LABEL_KEYS
from bulksift.mr.report.campaigns import parse_kind
from bulksift.mr.settings import Settings
from bulksift.mr.store import erasure, ingestion, labelling, reprocessing, versions
from bulksift.mr.store.loader import StoreResults, load_model, open_results
from bulksift.mr.store.state import Store

PathLike = str | os.PathLike[str]
Inputs = PathLike | Iterable[PathLike]


def _normalize_input_paths(inputs: Inputs) -> list[str]:
    """Return `inputs`, one path or several, as a list of strings. The path `-` becomes `StandardInput`."""
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return [StandardInput() if path == "-" else os.fspath(path) for path in paths]


def _resolve_model(model: Model | PathLike) -> Model:
    """Return `model` if it is a `Model`, or else the model loaded from the path `model`."""
    return model if isinstance(model, Model) else load_model(model)


def run(
    inputs: Inputs,
    output: PathLike,
    *,
    settings: Settings | None = None,
    runner: str | None = None,
    progress: Callable[[str], None] = ignore_progress,
    labels: PathLike | None = None,
    model: PathLike | None = None,
) -> Run:
    """Find the campaigns in `inputs`, train a model, write the verdicts to the directory `output`, and return the run.

    `settings` overrides the defaults. If `runner` is None, small input runs inline and larger input on all cores, in
    forked workers. `progress` is called with the name of each stage when the stage starts. Unusable input raises
    `InputError` and leaves an existing `output` unchanged.

    `labels` is the path of a CSV file of user labels. `model` is the path of a prior run, whose campaigns, senders and
    training sample the new run inherits.
    """
    if model is not None and not os.path.isfile(model) and not os.fspath(model).endswith(".onnx"):
        prior_results = open_results(model)
        if isinstance(prior_results, StoreResults):
            model = prior_results.latest_trained_run.path

    labels_path = None if labels is None else os.fspath(labels)
    model_path = None if model is None else os.fspath(model)
    with Runtime(runner, progress) as runtime:
        return driver.run_pipeline(
            _normalize_input_paths(inputs),
            os.fspath(output),
            compile_settings(settings or Settings()),
            runtime,
            labels_path,
            model_path,
        )


def score(
    inputs: Inputs,
    model: Model | PathLike,
    *,
    settings: Settings | None = None,
    runner: str | None = None,
    progress: Callable[[str], None] = ignore_progress,
) -> Iterator[Row]:
    """Return an iterator with one row, scored by `model`, for each message in the files and directories `inputs`.

    `settings`, `runner` and `progress` are as in `run`.
    """
    return driver.score_rows(
        _normalize_input_paths(inputs),
        _resolve_model(model),
        compile_settings(settings or Settings()),
        Runtime(runner, progress),
    )


def score_into(
    inputs: Inputs,
    model: Model | PathLike,
    output: PathLike,
    *,
    settings: Settings | None = None,
    runner: str | None = None,
    progress: Callable[[str], None] = ignore_progress,
) -> Run:
    """Score `inputs` with `model`, write the results to the directory `output`, and return the new run.

    `settings`, `runner` and `progress` are as in `run`.
    """
    settings = compile_settings(settings or Settings())
    with Runtime(runner, progress) as runtime:
        return driver.score_to_directory(
            _normalize_input_paths(inputs), _resolve_model(model), os.fspath(output), settings, runtime
        )


def ingest(
    inputs: Inputs,
    store: PathLike,
    *,
    settings: Settings | None = None,
    runner: str | None = None,
    progress: Callable[[str], None] = ignore_progress,
    accept_loss: bool = False,
) -> dict[str, Any]:
    """Add the mail in `inputs` to the weekly store at the path `store`, creating the store if necessary.

    Returns the message counts `read`, `new` and `unreadable`, the parse errors as `problems`, and the number of new
    messages per week as `weeks`.

    Messages in `inputs` that are missing from the store's files are restored. If `accept_loss` is true, messages that
    are still missing afterwards are accepted as lost. `settings`, `runner` and `progress` are as in `run`.
    """
    settings = settings and compile_settings(settings)
    with Runtime(runner, progress) as runtime:
        return ingestion.ingest_mail(_normalize_input_paths(inputs), os.fspath(store), settings, runtime, accept_loss)


def reprocess(
    store: PathLike,
    weeks: str = "all",
    *,
    settings: Settings | None = None,
    runner: str | None = None,
    progress: Callable[[str], None] = ignore_progress,
    release: bool = False,
) -> list[Run]:
    """Reprocess the outdated weeks of `store` in the range `weeks`, and return their new runs.

    If `settings` is None, the store's most recent settings apply. A week that was rolled back is reprocessed only if
    `release` is true. `runner` and `progress` are as in `run`.
    """
    with Runtime(runner, progress) as runtime:
        return reprocessing.reprocess_weeks(
            os.fspath(store), weeks, settings and compile_settings(settings), runtime, release
        )


def export_parquet(
    results: ResultSet | PathLike,
    folder: PathLike,
    *,
    campaigns: bool = False,
    kind: str | None = None,
    settings: Settings | None = None,
    runner: str | None = None,
    progress: Callable[[str], None] = ignore_progress,
) -> None:
    """Write Parquet files to the directory `folder`, with one row for each message of `results`.

    If `campaigns` is true, there is one row for each campaign instead, optionally filtered by `kind`. For results on
    HDFS, the cluster's tasks write the files. `settings`, `runner` and `progress` are as in `run`.
    """
    result_set = results if isinstance(results, ResultSet) else open_results(results)
    if runner == "hadoop" and not is_remote_path(result_set.path):
        raise InputError(f"{result_set.path}: the cluster's tasks cannot read a local run")

    with Runtime(runner or ("hadoop" if is_remote_path(result_set.path) else "local"), progress) as runtime:
        exporting.export_parquet(
            result_set, os.fspath(folder), campaigns, kind and parse_kind(kind), settings or Settings(), runtime
        )


def status(store: PathLike, *, settings: Settings | None = None) -> list[dict[str, Any]]:
    """Return a status row for each week of `store`, including the health of the week's model.

    Staleness is evaluated against `settings`, or against the stored settings if `settings` is None.
    """
    return versions.get_status(os.fspath(store), settings and compile_settings(settings))


def diff(store: PathLike, week: str, old: int | None = None, new: int | None = None) -> Iterator[dict[str, Any]]:
    """Return an iterator over the differences between the version numbers `old` and `new` of `week` in `store`."""
    return versions.diff_versions(os.fspath(store), week, old, new)


def rollback(store: PathLike, week: str, version: int | None = None) -> Run:
    """Republish the earlier `version` of `week` in `store`, and return the republished run."""
    return versions.roll_back_week(os.fspath(store), week, version)


def label(
    store: PathLike,
    label: str | None = None,
    *,
    messages: Sequence[str] = (),
    campaigns: Sequence[str] = (),
    senders: Sequence[str] = (),
    domains: Sequence[str] = (),
    csv: PathLike | None = None,
    mail: Inputs = (),
) -> dict[str, Any]:
    """Set `label` on `messages`, `campaigns`, `senders` or `domains` in `store`.

    It is `bulk`, `personal`, `none`, or a category: `newsletter`, `notification` or `spam`.

    Alternatively, import labels or votes from the file `csv`, or votes from the messages at the paths `mail`. Returns
    the counts `labels` and `votes`, and as `unmatched` the identifiers that match no stored message or campaign.
    """
    arguments_by_column = {"id": messages, "campaign": campaigns, "sender": senders, "domain": domains}
    names_by_column = {
        column: [names] if isinstance(names, str) else names for column, names in arguments_by_column.items() if names
    }
    mail_paths = _normalize_input_paths(mail)

    if label not in ("bulk", "personal", "none", *CATEGORIES) or (mail_paths and label == "none"):
        raise InputError(
            f"{label}: a label is bulk, personal, newsletter, notification, spam or none, and a vote bulk or personal"
        )
    if (names_by_column and not label) or not (names_by_column or mail_paths or (csv and not label)):
        raise InputError("give a label with --message, --campaign, --sender or --domain; or give --csv or --mail")

    label_files = [LabelFile(column, dict.fromkeys(names, str(label))) for column, names in names_by_column.items()]
    votes: dict[str, list[Vote]] = defaultdict(list)
    if csv:
        csv_votes: list[Vote] = []
        label_files.append(read_labels(os.fspath(csv), LABEL_KEYS, allow_none=True, votes=csv_votes))
        votes[label_files[-1].column] += csv_votes
    if mail_paths:
        parser = Store(store).resolve_settings(None).records.create_parser()
        vote = label and convert_label_to_vote(label, mail_paths[0])
        votes["message_id"] += labelling.read_votes(mail_paths, vote, parser)

    unmatched = labelling.apply_labels(os.fspath(store), label_files, votes)
    return {
        "labels": sum(len(label_file.by_key) for label_file in label_files),
        "votes": sum(map(len, votes.values())),
        "unmatched": unmatched,
    }


def labels(store: PathLike) -> list[dict[str, Any]]:
    """Return a row for each user label and vote in `store`."""
    return list(labelling.list_labels(os.fspath(store)))


def forget(
    store: PathLike,
    address: str,
    *,
    dry_run: bool = False,
    unreadable: bool = False,
    settings: Settings | None = None,
    runner: str | None = None,
    progress: Callable[[str], None] = ignore_progress,
) -> erasure.Erasure:
    """Erase the mail of `address` and all data derived from that mail from `store`, and return the `Erasure` summary.

    If `dry_run` is true, the summary is computed without modifying the store. If `unreadable` is true, unparseable
    files that contain `address` are erased too.

    `runner` and `progress` are as in `run`. Only the execution settings of `settings` apply.
    """
    with Runtime(runner, progress) as runtime:
        action = erasure.preview_erasure if dry_run else erasure.erase_address
        return action(os.fspath(store), address, settings, runtime, unreadable)
