"""Turns input paths into a published run: the implementation of `run` and `score`."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse

import msgspec

from bulksift.features.core.codec import encode_frames
from bulksift.features.core.errors import InputError
from bulksift.features.tables import Deliveries
from bulksift.models.learn.label_model import load_label_model
from bulksift.models.learn.model import MODEL_FILE, Model, log_drift_warning
from bulksift.models.learn.output import Row
from bulksift.models.tables import UserLabels, Verdicts
from bulksift.mr import datasets as ds
from bulksift.mr import pipeline
from bulksift.mr.boundary import learn_site_boundary
from bulksift.mr.engines.planning import Plan, Planner, make_plan
from bulksift.mr.engines.runtime import Runtime
from bulksift.mr.engines.scratch import compute_fingerprint
from bulksift.mr.engines.workspace import Workspace
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.io.label_files import MESSAGE_KEYS, read_labels
from bulksift.mr.io.manifest import (
    RUN_FILE,
    Manifest,
    RunKind,
    StageRecord,
    create_manifest,
    read_manifest,
    write_manifest,
)
from bulksift.mr.io.model_files import load_forest
from bulksift.mr.io.paths import get_filesystem, is_remote_path, read_blocks, resolve_output_path, transfer_to_directory
from bulksift.mr.io.publishing import (
    REPORT_FILE,
    check_output_directory,
    get_sibling_path,
    publish_directory,
    remove_run,
)
from bulksift.mr.io.runs import Run
from bulksift.mr.io.user_labels import LABEL_KEYS, build_user_labels, normalize_labels, resolve_label_ids
from bulksift.mr.jobs.score import ScoreMail
from bulksift.mr.prior_runs import PriorRunState, load_prior_state
from bulksift.mr.settings import Settings


def _create_planner(input_paths: Sequence[str], settings: Settings) -> Planner:
    """Return a function that takes a split count and divides `input_paths` with the parser from `settings`."""
    return partial(make_plan, input_paths, settings.records.create_parser())


def _apply_model_settings(settings: Settings, model: Model) -> Settings:
    """Return `settings` with the parsing settings that `model` was trained with.

    Raises `InputError` if `settings.records` defines other features than those of `model`.
    """
    if settings.records.descriptors and settings.records.create_parser().feature_names != model.parser.feature_names:
        raise InputError("the model was trained on other fields than those of the settings' [records]")

    records = settings.records if settings.records.descriptors else model.records
    return replace(
        settings, suspect_words=model.suspect_words, relays=settings.relays or model.metadata.relays, records=records
    )


def _check_replaceable_output(output_directory: str) -> Manifest | None:
    """Return the manifest of the run in `output_directory`, or None if there is no run.

    Raises `InputError` if the directory must not be replaced, for example because it is a week of a store.
    """
    existing_manifest = check_output_directory(output_directory)
    if existing_manifest and existing_manifest.kind is RunKind.WEEK:
        raise InputError(f"{output_directory}: is a week of a store, which only `reprocess` replaces")
    return existing_manifest


def preload_libraries() -> None:
    """Preload the training modules and the report templates.

    This takes about a second, so a full run calls it while the mail is read, and the scoring-only commands never do.
    """
    import bulksift.models.learn.inference
    import bulksift.models.learn.training  # noqa: F401
    from bulksift.mr.report.templating import get_template

    for template_name in ("report.html", "page.html", "campaign.html"):
        get_template(template_name)


def _upload_staged_run(staging_directory: str, output_directory: str) -> str:
    """Copy the files in `staging_directory` to a new sibling of the remote `output_directory`, and return its path."""
    remote_directory = get_sibling_path(output_directory, "new")
    remove_run(remote_directory)
    get_filesystem(remote_directory).create_private_directory(remote_directory)
    transfer_to_directory([f"{staging_directory}/{name}" for name in os.listdir(staging_directory)], remote_directory)
    return remote_directory


def publish_run(
    workspace: Workspace,
    plan: Plan,
    outcome: pipeline.Outcome,
    settings: Settings,
    output_directory: str,
    keep_old_run: bool = False,
) -> None:
    """Write the pipeline's `outcome` and its report as a run, and publish the run at `output_directory`.

    The manifest records the inputs of `plan`, the stages of `workspace`, and `settings`. If `keep_old_run` is true, the
    run that is replaced is not deleted.
    """
    from bulksift.mr.report.page import render_report  # deferred: `score_rows` does not need it

    tables = {dataset.name: dataset.rows.validate_schema(table) for dataset, table in outcome.tables.items()}
    manifest = create_manifest(
        contents=sorted([RUN_FILE, MODEL_FILE, *(dataset.name for dataset in outcome.directories), *tables]),
        inputs=plan.inputs,
        runner=workspace.context.runner,
        shards=workspace.context.shards,
        summary_mapping=outcome.summary,
        settings=settings.get_result_settings(),
        stages=msgspec.convert(workspace.stages, list[StageRecord]),
        boundary=workspace.context.boundary,
        training=outcome.training,
        signals=outcome.signals,
        best_signals=outcome.best_signals,
        generation=outcome.generation,
        packs=outcome.packs,
        week=outcome.week,
    )

    staging_directory = f"{workspace.local_directory}/staged"
    workspace.invalidate_checkpoints()
    LocalFileSystem().remove(staging_directory)
    LocalFileSystem().create_private_directory(staging_directory)

    file_contents = {
        MODEL_FILE: outcome.model,
        **{f"{name}/part-00000": encode_frames(table) for name, table in tables.items()},
    }
    for name, content in file_contents.items():
        if content:
            LocalFileSystem().write(f"{staging_directory}/{name}", content)
    del file_contents  # free the encoded tables before the report is rendered
    write_manifest(staging_directory, manifest)

    remote_datasets = list(filter(is_remote_path, outcome.directories.values()))
    transfer_to_directory(list(filterfalse(is_remote_path, outcome.directories.values())), staging_directory)
    is_remote = is_remote_path(output_directory)
    run_directory = _upload_staged_run(staging_directory, output_directory) if is_remote else staging_directory
    transfer_to_directory(remote_datasets, run_directory)

    run = Run(run_directory, read_manifest(staging_directory))
    run.local_copy = staging_directory
    get_filesystem(run.path).write(f"{run.path}/{REPORT_FILE}", render_report(run))
    publish_directory(run.path, output_directory, keep_old_run)


def _load_prior_run(model_path: str, output_directory: str, settings: Settings) -> tuple[PriorRunState, int]:
    """Return the state of the run or model file at `model_path`, and the next generation number.

    Raises `InputError` if `model_path` is `output_directory`, or if the model's features differ from those of
    `settings`.
    """
    model = load_forest(model_path)
    if settings.records.create_parser().feature_names != model.parser.feature_names:
        raise InputError(f"{model_path}: was trained on other fields than those of the settings' [records]")
    if model_path.endswith(".onnx") or os.path.isfile(model_path):
        return PriorRunState(pipeline.PriorModel(model=model.data)), 0

    prior_run = Run(resolve_output_path(model_path))
    if prior_run.path == output_directory:
        raise InputError(f"{model_path}: is the run to start from; choose another output directory")

    generation = (prior_run.week.number if prior_run.get_week_run() else prior_run.manifest.generation or 0) + 1
    sample_size = settings.compute_sample_size(prior_run.manifest.summary.messages)
    prior_state = load_prior_state([prior_run], [prior_run], [prior_run], sample_size)
    return prior_state._replace(prior_model=prior_state.prior_model._replace(model=model.data)), generation


def _load_user_labels(labels_path: str, unmatched_ids: list[str]) -> UserLabels | pipeline.LabelMatcher:
    """Return the labels in the CSV file `labels_path`, or a callback that resolves them after the mail is read.

    The callback stores the message identifiers that match no message in the list `unmatched_ids`.
    """
    labels = read_labels(labels_path, LABEL_KEYS)
    if labels.column not in MESSAGE_KEYS:
        return build_user_labels(normalize_labels(labels))

    def match_labels(deliveries: Iterable[Deliveries]) -> UserLabels:
        """Return `labels` resolved against `deliveries`. Raise `InputError` if no label matches a message."""
        resolved_labels, unmatched_ids[:] = resolve_label_ids(labels, deliveries)
        if not resolved_labels.by_key:
            raise InputError(f"{labels_path}: none of its labels names a message of this mail")
        return build_user_labels(resolved_labels)

    return match_labels


def run_pipeline(
    input_paths: Sequence[str],
    output_directory: str,
    settings: Settings,
    runtime: Runtime,
    labels_path: str | None = None,
    model_path: str | None = None,
) -> Run:
    """Run the pipeline on `input_paths` with `settings` and `runtime`; return the run at `output_directory`.

    `labels_path` is an optional CSV file of user labels. `model_path` is an optional prior run or model file whose
    state the new run inherits.
    """
    resolved_directory = resolve_output_path(output_directory)
    settings.check_classifier_serializable()
    _check_replaceable_output(resolved_directory)

    unmatched_ids: list[str] = []
    user_labels = _load_user_labels(labels_path, unmatched_ids) if labels_path else UserLabels.empty()
    prior_state, generation = (
        _load_prior_run(model_path, resolved_directory, settings) if model_path else (PriorRunState(), 0)
    )
    label_model = load_label_model(settings.label_model)
    sources = [
        label_model.data,
        prior_state.prior_model.model,
        LocalFileSystem().read(labels_path) or b"" if labels_path else b"",
    ]
    fingerprint = compute_fingerprint("run", [hashlib.sha256(source).hexdigest() for source in sources])

    def create_plan(split_count: int) -> Plan:
        """Return a plan with `split_count` splits of `input_paths`, plus splits for the prior run's tables."""
        return prior_state.extend_plan(_create_planner(input_paths, settings)(split_count))

    with runtime.open_workspace(create_plan, resolved_directory, settings, fingerprint) as (workspace, plan):
        boundary = learn_site_boundary(plan, settings, prior_state.boundary)
        clusters = pipeline.cluster_messages(
            workspace, plan, settings, boundary, user_labels, generation, idle_callback=preload_libraries
        )

        candidates = pipeline.find_candidates(workspace, clusters, label_model)
        outcome = pipeline.train_and_score_messages(
            workspace, clusters, candidates, settings, clusters.labels, prior_state.prior_model
        )
        outcome.generation = generation
        outcome.store_labels(clusters.labels)
        if labels_path:
            outcome.summary["unmatched_labels"] = len(unmatched_ids)

        publish_run(workspace, plan, outcome, settings, resolved_directory)
    return Run(output_directory)


def score_to_directory(
    input_paths: Sequence[str], model: Model, output_directory: str, settings: Settings, runtime: Runtime
) -> Run:
    """Score `input_paths` with the existing `model`, and return the run published at `output_directory`.

    The jobs run on `runtime` with `settings`.
    """
    resolved_directory = resolve_output_path(output_directory)
    settings = _apply_model_settings(settings, model)
    existing_manifest = _check_replaceable_output(resolved_directory)
    if (
        existing_manifest
        and existing_manifest.is_clustered
        and get_filesystem(resolved_directory).read(f"{resolved_directory}/{MODEL_FILE}") == model.data
    ):
        raise InputError(f"{output_directory}: is the run that made this model; choose another output directory")

    fingerprint = hashlib.sha256(
        model.data
        + (model.scoring_index.to_bytes() if model.scoring_index else b"")
        + msgspec.json.encode(model.boundary)
    ).hexdigest()
    with runtime.open_workspace(_create_planner(input_paths, settings), resolved_directory, settings, fingerprint) as (
        workspace,
        plan,
    ):
        outcome = pipeline.apply_model(workspace, plan, model, settings)
        publish_run(workspace, plan, outcome, settings, resolved_directory)

    log_drift_warning(outcome.summary["drift"], outcome.summary["messages"])
    return Run(output_directory)


def score_rows(input_paths: Sequence[str], model: Model, settings: Settings, runtime: Runtime) -> Iterator[Row]:
    """Yield a row for each message in `input_paths`, scored by `model`, without publishing a run.

    The jobs run on `runtime` with `settings`.
    """
    settings = _apply_model_settings(settings, model)
    with (
        runtime,
        runtime.open_workspace(_create_planner(input_paths, settings), None, settings, "score") as (workspace, plan),
    ):
        if plan.needs_repartition:
            directory = pipeline.apply_model(workspace, plan, model, settings).directories[ds.RESULTS]
        else:
            pipeline.share_model(workspace, model, settings)
            score_stage, _ = workspace.run_mail_job(ScoreMail, plan)
            directory = score_stage.get_saved_directory(ds.VERDICT_ROWS)
            if not score_stage.sum_counters()["readable"]:
                raise pipeline.build_no_mail_error(plan, score_stage.count_parse_errors())

        yield from model.iterate_rows(read_blocks(directory, Verdicts))
