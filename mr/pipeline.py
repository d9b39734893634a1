"""The whole algorithm in one module.

Each job declares its input and output tables, so only the job order is defined here. docs/dataflow.md has a diagram.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.errors import InputError, JobError
from bulksift.features.core.groups import search_sorted, sort_unique, take_by_key
from bulksift.features.core.table import Array
from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.selection.gain import compute_correlation_sign, rank_signals, select_by_gain_ratio
from bulksift.features.signals.binning import BINS
from bulksift.features.tables import Boilerplate, Deliveries, Frequencies
from bulksift.features.text.boilerplate import confirm_boilerplate
from bulksift.features.text.tfidf import take_most_frequent
from bulksift.models.campaigns.matching import calibrate_signatures
from bulksift.models.campaigns.operations import sum_uses
from bulksift.models.learn.label_model import LabelModel
from bulksift.models.learn.labels import VOTED
from bulksift.models.learn.model import Model, TrainingResult
from bulksift.models.learn.sampling import build_training_sample, merge_samples
from bulksift.models.learn.training_facts import TrainingFacts
from bulksift.models.learn.verdicts import merge_volume_counts
from bulksift.models.tables import CampaignSizes, Keys, Sample, UserLabels
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.engines.planning import Plan
from bulksift.mr.engines.workspace import Stage, Workspace
from bulksift.mr.io.manifest import WeekRecord
from bulksift.mr.io.paths import read_blocks
from bulksift.mr.jobs.campaigns import ClassifyClusters, DescribeCampaigns
from bulksift.mr.jobs.canopies import Canopies, SelectGlobalPivots, SelectLocalPivots
from bulksift.mr.jobs.count import SENDER_DATASETS, Count
from bulksift.mr.jobs.evidence import Evidence
from bulksift.mr.jobs.merge import Borders, Cores, LargeStar, MergeAtOnce, SmallStar
from bulksift.mr.jobs.neighbours import Neighbours
from bulksift.mr.jobs.pivots import SendPivots
from bulksift.mr.jobs.rare_terms import RareTerms
from bulksift.mr.jobs.read import ParsingJob, Read
from bulksift.mr.jobs.score import ReadAndScore, Score
from bulksift.mr.settings import Settings

LabelMatcher = Callable[[Iterable[Deliveries]], UserLabels]  # for labels that identify messages by their deliveries


class Clusters(NamedTuple):
    """The result of `cluster_messages`."""

    summary: dict[str, Any]
    frequencies: Frequencies
    boilerplate: Boilerplate
    labels: UserLabels
    read_stage: Stage
    count_stage: Stage


class Candidates(NamedTuple):
    """The result of `find_candidates`."""

    lineages: Array  # of the clusters that may be campaigns
    label_model: bytes
    evidence_stage: Stage
    classification_stage: Stage


class PriorModel(NamedTuple):
    """The model and training sample of prior runs."""

    sample: Callable[[], Sample] = Sample.empty  # read only if a model is trained
    model: bytes = b""
    training_row_count: int = 0  # messages in that model's sample
    new_message_count: int = 0  # messages received since it was trained


@dataclass
class Outcome:
    """The contents of the run directory."""

    summary: dict[str, Any]
    model: bytes
    directories: dict[Dataset[Any], str]  # of tables that jobs saved
    tables: dict[Dataset[Any], Any] = field(default_factory=dict)  # computed in the driver

    # The `Manifest` fields of the same names.
    training: TrainingFacts | None = None
    signals: list[dict[str, Any]] | None = None
    best_signals: list[int] | None = None
    generation: int | None = None
    packs: list[str] | None = None
    week: WeekRecord | None = None

    def store_labels(self, labels: UserLabels) -> None:
        """Add `labels`, except votes, to `self.tables`, so that scoring with this run applies them.

        Campaign labels must be keyed by published campaign id.
        """
        labels = labels.take(labels.column != VOTED)
        if labels.row_count:
            self.tables[ds.LABELS] = labels


def cluster_messages(
    workspace: Workspace,
    plan: Plan,
    settings: Settings,
    boundary: TrustBoundary,
    labels: UserLabels | LabelMatcher,
    generation: int = 0,
    allow_unreadable: bool = False,
    idle_callback: Callable[[], object] | None = None,
) -> Clusters:
    """Parse the mail in `plan`, count its terms and senders, and cluster it.

    The jobs run in `workspace` with `settings` and the trust `boundary`. `labels` are the user labels, or a callback
    that resolves them after the mail is read. If `generation` is nonzero, `plan` may contain the representatives of
    prior campaigns. Input without a readable message raises `InputError` unless `allow_unreadable` is true. The driver
    calls `idle_callback` if it would otherwise be idle while the mail is read.
    """
    workspace.update_context(boundary=boundary, generation=generation, labelling=callable(labels))
    read_stage, summary = _read_mail(workspace, Read, plan, allow_unreadable, idle_callback)
    if callable(labels):
        labels = labels(read_blocks(read_stage.get_saved_directory(ds.DELIVERIES), Deliveries))

    count_stage = workspace.run_job(Count)
    frequencies = take_most_frequent(count_stage.read_table(ds.FREQUENCIES), settings.vocabulary)
    suffixes = take_most_frequent(
        count_stage.read_table(ds.BOILERPLATE_CANDIDATES), thresholds.Boilerplate.MAX_ENTRIES, "suffix_hash"
    )
    workspace.share_table(ds.VOCABULARY, frequencies)

    is_table_full = frequencies.row_count == settings.vocabulary
    rare_frequencies = _count_rare_terms(workspace, suffixes.own_pairs.values) if is_table_full else Frequencies.empty()
    boilerplate = confirm_boilerplate(
        suffixes, Frequencies.concat([frequencies, rare_frequencies]).sort_by_columns("term")
    )
    workspace.share_table(ds.BOILERPLATE, boilerplate)

    best_signals = select_by_gain_ratio(_sum_contingency(read_stage), settings.signals)
    workspace.update_context(messages=summary["messages"], best_signals=best_signals)

    if is_table_full:
        workspace.run_job(SelectLocalPivots)
    canopy_stage = workspace.run_job(SelectGlobalPivots if is_table_full else Canopies)
    canopy_stage.record["largest_canopy"] = int(canopy_stage.read_table(ds.COUNTERS).count.max(initial=0))
    workspace.run_job(SendPivots)
    neighbour_stage = workspace.run_job(Neighbours, excluded_datasets=() if generation else [ds.PRIOR_REPRESENTATIVES])
    _merge_edges(workspace, neighbour_stage.sum_counters()["edges"], settings)
    return Clusters(summary, frequencies, boilerplate, labels, read_stage, count_stage)


def find_candidates(workspace: Workspace, clusters: Clusters, label_model: LabelModel) -> Candidates:
    """Total the `clusters` in `workspace`, label their mail with `label_model`, and return the campaign candidates."""
    workspace.share_table(ds.USER_LABELS, clusters.labels)
    workspace.share_file(ds.LABEL_MODEL, label_model.data)
    evidence_stage = workspace.run_job(Evidence)
    classification_stage = workspace.run_job(ClassifyClusters)

    lineages = classification_stage.read_table(ds.CANDIDATES).campaign
    return Candidates(lineages, label_model.data, evidence_stage, classification_stage)


def train_and_score_messages(
    workspace: Workspace,
    clusters: Clusters,
    candidates: Candidates,
    settings: Settings,
    labels: UserLabels,
    prior_model: PriorModel,
) -> Outcome:
    """Train a model or reuse `prior_model`, decide on the `candidates`, score the mail of `clusters`, and return all.

    The jobs run in `workspace` with `settings`. Campaign labels in `labels` must be keyed by lineage id, not by
    published campaign id.
    """
    with workspace.time_stage("train"):
        sample_candidates = Sample.concat(
            stage.read_table(ds.SAMPLE_CANDIDATES)
            for stage in (candidates.evidence_stage, candidates.classification_stage)
        )
        sample_size = settings.compute_sample_size(clusters.summary["messages"])
        sample = build_training_sample(sample_candidates, labels, sample_size)
        training = _train_or_reuse_model(
            sample, prior_model, sample_size, candidates, settings, workspace.context.boundary
        )

    infrastructure = candidates.classification_stage.read_table(ds.INFRASTRUCTURE.project_columns(Keys))
    workspace.share_file(ds.MODEL, training.model)
    workspace.share_table(ds.USER_LABELS, labels)
    workspace.share_table(ds.INFRASTRUCTURE_KEYS, Keys(key=sort_unique(infrastructure.key)))

    describe_stage = workspace.run_job(DescribeCampaigns)
    signatures = describe_stage.read_table(ds.SIGNATURES).sort_by_columns("campaign")
    workspace.share_table(ds.UNCHECKED_SIGNATURES, signatures)
    score_stage = workspace.run_job(Score)

    summary = dict(clusters.summary)
    sizes = describe_stage.read_table(ds.CAMPAIGNS.project_columns(CampaignSizes))
    summary.update(
        _summarize_verdicts(score_stage, summary, training.model),
        kept_model=training.facts.reuse_reason,
        campaigns=sizes.row_count,
        no_model=None,
        not_adapted=training.facts.skip_reason,
        left_out=training.facts.leaking_fields or [],
    )

    saved_datasets: list[tuple[Dataset[Any], Stage]] = [(ds.RESULTS, score_stage), (ds.FEATURES, clusters.read_stage)]
    if summary["unreadable"]:
        saved_datasets += [(ds.UNREADABLE, clusters.read_stage)]
    if clusters.count_stage.has_saved_dataset(ds.FREQUENCIES):  # a reducer saves all its datasets or none
        saved_datasets += [(dataset, clusters.count_stage) for dataset in (*SENDER_DATASETS, ds.SHARED_INDICATORS)]
    if summary["messages"]:
        saved_datasets += [(ds.BORDERLINE, score_stage)]
    if summary["campaigns"]:
        saved_datasets += [(dataset, describe_stage) for dataset in (ds.CAMPAIGNS, ds.OUTLIERS, ds.REPRESENTATIVES)]
        saved_datasets += [(ds.INFRASTRUCTURE, candidates.classification_stage)]

    tables: dict[Dataset[Any], Any] = {
        ds.FREQUENCIES: clusters.frequencies,
        ds.STORED_BOILERPLATE: clusters.boilerplate,
        ds.SAMPLE: sample,
        ds.VOLUME: score_stage.aggregate_saved_table(ds.VOLUME, merge_volume_counts),
        ds.USES: score_stage.aggregate_saved_table(ds.USES, sum_uses),
        ds.ANSWERED: score_stage.read_table(ds.ANSWERED),
        ds.NON_MEMBERS: score_stage.read_table(ds.NON_MEMBERS),
    }
    campaign_sizes = take_by_key(sizes, "campaign", signatures.campaign).size
    tables[ds.SIGNATURES] = calibrate_signatures(signatures, score_stage.read_table(ds.FALSE_MATCHES), campaign_sizes)

    contingency = _sum_contingency(score_stage)
    feature_names = settings.records.create_parser().feature_names
    signals = [
        {**row, "lean": compute_correlation_sign(contingency[feature_names.index(row["signal"])])}
        for row in rank_signals(contingency, feature_names)
    ]

    directories = {dataset: stage.get_saved_directory(dataset) for dataset, stage in saved_datasets}
    return Outcome(
        summary,
        training.model,
        directories,
        tables,
        training=training.facts,
        signals=signals,
        best_signals=list(workspace.context.best_signals),
    )


def share_model(workspace: Workspace, model: Model, settings: Settings) -> None:
    """Distribute `model`, its scoring index and its trust boundary to the tasks of `workspace`.

    The overrides in `settings` are applied to the boundary.
    """
    workspace.update_context(boundary=settings.override_boundary(model.boundary))
    workspace.share_file(ds.MODEL, model.data)
    workspace.share_file(ds.SCORING_INDEX, model.scoring_index.to_bytes() if model.scoring_index else b"")


def apply_model(workspace: Workspace, plan: Plan, model: Model, settings: Settings) -> Outcome:
    """Score the mail in `plan` with `model`, without clustering or training, and return the run's `Outcome`.

    The job runs in `workspace` with `settings`.
    """
    share_model(workspace, model, settings)
    score_stage, summary = _read_mail(workspace, ReadAndScore, plan)
    summary.update(_summarize_verdicts(score_stage, summary, model.data), campaigns=0, no_model=None, left_out=[])

    saved_datasets: list[Dataset[Any]] = [ds.RESULTS, ds.BORDERLINE, ds.FEATURES, ds.SENDER_PROFILES]
    directories = {dataset: score_stage.get_saved_directory(dataset) for dataset in saved_datasets}
    return Outcome(
        summary, model.data, directories, {ds.VOLUME: score_stage.aggregate_saved_table(ds.VOLUME, merge_volume_counts)}
    )


def build_no_mail_error(plan: Plan, problem_counts: dict[str, int]) -> InputError:
    """Return the error for a `plan` without readable mail. `problem_counts` maps parse errors to message counts."""
    causes = " / ".join(list(problem_counts)[:3])
    detail = (
        f": {sum(problem_counts.values()):,} found, but none is a readable message ({causes})" if problem_counts else ""
    )
    return InputError(f"no mail in {', '.join(plan.inputs)}{detail}")


def _read_mail(
    workspace: Workspace,
    job_class: type[ParsingJob],
    plan: Plan,
    allow_unreadable: bool = False,
    idle_callback: Callable[[], object] | None = None,
) -> tuple[Stage, dict[str, Any]]:
    """Run `job_class` on `plan` in `workspace`, and return the stage and a summary of its message counts.

    Raises `JobError` if the job's count differs from the input's. `allow_unreadable` and `idle_callback` are as in
    `cluster_messages`.
    """
    stage, input_count = workspace.run_mail_job(job_class, plan, idle_callback)
    summary: dict[str, Any] = {"read": 0, "duplicates": 0, "unreadable": 0, **stage.sum_counters()}
    summary["messages"] = summary["read"] - summary["duplicates"] - summary["unreadable"]
    if summary["read"] != input_count:
        raise JobError(f"the records account for {summary['read']} of {input_count} messages")

    summary["problems"] = stage.count_parse_errors() if summary["unreadable"] else {}
    summary["site"] = workspace.context.boundary.build_summary()
    if not summary["messages"] and not allow_unreadable:
        raise build_no_mail_error(plan, summary["problems"])
    return stage, summary


def _count_rare_terms(workspace: Workspace, query_terms: Array) -> Frequencies:
    """Count the terms that are missing from the shared vocabulary, with a job in `workspace`.

    Returns only the frequencies of `query_terms`, because the full table would not fit in memory.
    """
    blocks = read_blocks(workspace.run_job(RareTerms).get_side_directory(ds.FREQUENCIES.name), Frequencies)
    query_terms = sort_unique(query_terms)
    return Frequencies.concat(block.take(search_sorted(query_terms, block.term)[0]) for block in blocks)


def _merge_edges(workspace: Workspace, edge_count: int, settings: Settings) -> None:
    """Run the jobs in `workspace` that merge the neighbour graph's edges into clusters.

    One job suffices if `edge_count` is at most `settings.execution.merge_edges`. Otherwise `LargeStar` and `SmallStar`
    rounds alternate until they converge.
    """
    if edge_count <= settings.execution.merge_edges:
        workspace.run_job(MergeAtOnce, reducers=1)
        return

    workspace.run_job(Cores)
    sent_count = workspace.run_job(Borders).sum_counters()["sent"]
    for round_number in itertools.count(1):
        counters = workspace.run_job(
            LargeStar if round_number % 2 else SmallStar, iteration=round_number
        ).sum_counters()
        if counters["received"] != sent_count:  # so that lost counters are not mistaken for convergence
            raise JobError(f"merge round {round_number} accounts for {counters['received']} of {sent_count} arcs")
        if not counters["unsettled"]:
            return
        sent_count = counters["sent"]


def _train_or_reuse_model(
    sample: Sample,
    prior_model: PriorModel,
    sample_size: int,
    candidates: Candidates,
    settings: Settings,
    boundary: TrustBoundary,
) -> TrainingResult:
    """Return a model trained on up to `sample_size` rows of `sample` and `prior_model.sample()`, or the prior model.

    `prior_model` is reused if it is adapted and the new model is not. It is also reused if it has no other label model,
    `sample` has no user label, and the new messages number less than `History.MIN_NEW_SHARE` of the prior training
    rows. `candidates`, `settings` and `boundary` provide the other arguments of `train_model`.
    """
    from bulksift.models.learn.training import Fit, fit_forest, train_model

    new_message_count = prior_model.new_message_count + sample.row_count
    if (
        prior_model.model
        and new_message_count < thresholds.History.MIN_NEW_SHARE * prior_model.training_row_count
        and not (sample.is_user_label.any() or sample.category_label.any())
        and Model(prior_model.model).metadata.label_model in (b"", candidates.label_model)
    ):
        return TrainingResult(
            prior_model.model, TrainingFacts(uses_prior_model=True, reuse_reason="too little new mail")
        )

    fit_classifier: Fit = partial(fit_forest, threads=settings.execution.usable_cores)
    if settings.classifier != "forest":
        from bulksift.models.alternatives.classifiers import fit_alternative_classifier

        fit_classifier = fit_alternative_classifier

    sample = merge_samples([sample, prior_model.sample()], sample_size)
    contingency = _sum_contingency(candidates.evidence_stage)
    training = train_model(sample, settings, candidates.label_model, fit_classifier, contingency, boundary.relays)

    skip_reason = training.facts.skip_reason
    if skip_reason and prior_model.model and Model(prior_model.model).is_adapted:
        return TrainingResult(prior_model.model, TrainingFacts(uses_prior_model=True, reuse_reason=skip_reason))
    return training


def _summarize_verdicts(score_stage: Stage, summary: dict[str, Any], model_bytes: bytes) -> dict[str, Any]:
    """Return the verdict counters of `score_stage`, and the drift of the serialized model `model_bytes`.

    Raises `JobError` if the number of result rows differs from `summary["read"]`.
    """
    counts: dict[str, Any] = dict(score_stage.sum_counters(ds.VERDICT_COUNTERS))
    if counts.pop("rows") != summary["read"]:
        raise JobError("the results do not account for every message read")

    known_header_percent_sum = counts.pop("familiar")
    return {**counts, "drift": Model(model_bytes).measure_drift(known_header_percent_sum, summary["messages"])}


def _sum_contingency(stage: Stage) -> Array:
    """Return the contingency table of `stage`, summed over shards, with shape (signals, bins, labels)."""
    return stage.aggregate_saved_table(ds.CONTINGENCY, ds.sum_counts).counts.astype(np.int64).reshape(-1, BINS, 2)
