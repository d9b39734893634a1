"""Processing of one week: load the earlier weeks' state, run the pipeline, and assign the published ids."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import drop_duplicates
from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.thresholds import History
from bulksift.models.campaigns.kinds import LABELLED_PERSONAL
from bulksift.models.learn.label_model import load_label_model
from bulksift.models.tables import Aliases, Campaigns
from bulksift.mr import datasets as ds
from bulksift.mr import pipeline
from bulksift.mr.boundary import learn_site_boundary
from bulksift.mr.driver import preload_libraries, publish_run
from bulksift.mr.engines.planning import Plan, add_table_splits
from bulksift.mr.engines.runtime import Runtime
from bulksift.mr.engines.scratch import compute_fingerprint
from bulksift.mr.io.manifest import InputFingerprint, WeekRecord, read_manifest
from bulksift.mr.io.publishing import check_output_directory, remove_run
from bulksift.mr.io.runs import Run
from bulksift.mr.prior_runs import PriorRunState, list_dataset_files, load_prior_state
from bulksift.mr.settings import Settings
from bulksift.mr.store.campaign_ids import assign_published_ids, convert_labels_to_lineages
from bulksift.mr.store.ingestion import create_pack_planner
from bulksift.mr.store.integrity import raise_count_mismatch
from bulksift.mr.store.locking import archive_version
from bulksift.mr.store.state import Pack, Store
from bulksift.mr.weeks import format_week

_RETAINED_VERSION_COUNT = 5  # per week, since a week may be reprocessed every few minutes
_MAX_PREVIOUS_CAMPAIGNS = 20_000  # from the previous week, so that the report can show which grew and which ended


def _load_prior_weeks(week: int, settings: Settings, published_runs: dict[int, Run]) -> tuple[PriorRunState, Aliases]:
    """Return the state and the aliases that `week` inherits from the earlier weeks in `published_runs`.

    Training uses the previous `settings.window` weeks, and then earlier weeks until the total message count reaches
    `settings.sample`.
    """
    # A rolled-back week may have an outdated feature version.
    earlier_runs = {
        number: run
        for number, run in sorted(published_runs.items(), reverse=True)
        if number < week and run.has_current_features and run.settings.records == settings.records
    }

    training_runs = []
    message_count = 0
    for number, run in islice(earlier_runs.items(), History.MAX_WEEKS if settings.window else 0):
        if number >= week - settings.window or message_count < settings.sample:
            training_runs.append(run)
            message_count += run.manifest.summary.messages

    oldest_week = week - History.CAMPAIGN_WINDOWS * settings.window
    campaign_runs = [run for number, run in earlier_runs.items() if number >= oldest_week]
    # For each lineage, the alias of the latest week takes precedence.
    aliases = drop_duplicates(Aliases.concat(run.aliases for run in campaign_runs), "lineage")
    sample_size = settings.compute_sample_size(message_count)
    return load_prior_state(list(earlier_runs.values()), training_runs, campaign_runs, sample_size), aliases


def _read_largest_campaigns(run: Run) -> Campaigns:
    """Return the `_MAX_PREVIOUS_CAMPAIGNS` largest campaigns of `run`.

    Campaigns labelled personal are excluded, because reports must not show them.
    """
    campaigns = run.read_table(ds.CAMPAIGNS, redacted=True)
    summaries = run.read_summaries()

    personal_ids = summaries.campaign[summaries.kind == LABELLED_PERSONAL.encode()]
    campaigns = campaigns.take(~np.isin(campaigns.campaign, personal_ids))
    return campaigns.take(np.argsort(-campaigns.size, kind="stable")[:_MAX_PREVIOUS_CAMPAIGNS])


def _find_reusable_packs(
    current_run: Run | None, packs: Sequence[Pack], settings: Settings, boundary: TrustBoundary
) -> set[str]:
    """Return the names of the `packs` whose features can be reused from `current_run`.

    The set is empty unless `current_run` has the current feature version, the same `boundary`, the same `suspect_words`
    and `records` as `settings`, and no pack outside `packs`.
    """
    if current_run is None or not current_run.has_current_features:
        return set()

    parsed_names = set(current_run.manifest.packs or ())
    has_same_settings = current_run.boundary == boundary and all(
        getattr(current_run.settings, name) == getattr(settings, name) for name in ("suspect_words", "records")
    )
    return parsed_names if has_same_settings and parsed_names <= {pack["name"] for pack in packs} else set()


def _prune_versions(store: Store, week: int) -> None:
    """Delete the archived versions of `week` in `store`, except the latest `_RETAINED_VERSION_COUNT`.

    The last version before each settings or feature change is also retained.
    """
    versions = store.list_versions(week)
    if len(versions) <= _RETAINED_VERSION_COUNT:
        return

    paths = [store.get_version_path(week, version) for version in versions]
    configurations = []
    for path in paths:
        with suppress(InputError):  # `status --check` reports corrupt versions
            if manifest := read_manifest(path):
                fingerprint = manifest.require_week(path).input_fingerprint
                configurations.append((path, (fingerprint.settings, fingerprint.features)))

    excess_count = max(len(configurations) - _RETAINED_VERSION_COUNT, 0)
    for (path, configuration), (_, next_configuration) in islice(pairwise(configurations), excess_count):
        if configuration == next_configuration:
            remove_run(path)


def process_week(
    store: Store,
    week: int,
    input_fingerprint: InputFingerprint,
    settings: Settings,
    published_runs: dict[int, Run],
    runtime: Runtime,
) -> Run:
    """Run the pipeline on the mail of `week`, publish the result in `store` as a new version, and return its run.

    The previous version is archived. Earlier weeks are read from `published_runs`, and `input_fingerprint` is recorded
    in the manifest. Requires `lock_store`.
    """
    name = format_week(week)
    path = store.get_week_path(week)
    current_run = published_runs.get(week)
    check_output_directory(path)

    prior_state, earlier_aliases = _load_prior_weeks(week, settings, published_runs)
    labels = store.get_user_labels()
    packs = store.group_packs_by_week()[week]
    result_files = (
        store.files.walk_files(f"{current_run.path}/{ds.RESULTS.name}")
        if current_run and current_run.manifest.summary.campaigns
        else []
    )
    version = 1 + max([0, *store.list_versions(week), *([current_run.week.version] if current_run else [])])
    boundary = learn_site_boundary(create_pack_planner(store, name, packs)(1), settings, prior_state.boundary)
    reusable_packs = (
        _find_reusable_packs(current_run, packs, settings, boundary)
        if week not in store.state.pending_erasure_weeks
        else set()
    )

    def build_plan(split_count: int) -> Plan:
        """Return a plan of about `split_count` splits of unparsed packs, plus reusable features and prior results."""
        unparsed_packs = [pack for pack in packs if pack["name"] not in reusable_packs]
        plan = prior_state.extend_plan(create_pack_planner(store, name, unparsed_packs)(split_count))
        if current_run and reusable_packs:
            plan = add_table_splits(
                plan,
                ds.RECORDS,
                [*list_dataset_files([current_run], ds.FEATURES), *list_dataset_files([current_run], ds.UNREADABLE)],
            )
            plan = replace(
                plan,
                messages=plan.messages + current_run.manifest.summary.read,
                cost=sum(pack["bytes"] for pack in packs),
            )
        return add_table_splits(plan, ds.PRIOR_RESULTS, result_files)

    store.files.create_private_directory(f"{store.path}/weeks")
    label_model = load_label_model(settings.label_model)

    with runtime.open_workspace(
        build_plan,
        path,
        settings,
        compute_fingerprint(input_fingerprint.to_mapping(), store.state.labels, store.state.votes),
        allow_local_fallback=True,
    ) as (workspace, plan):
        clusters = pipeline.cluster_messages(
            workspace,
            plan,
            settings,
            boundary,
            labels,
            generation=week,
            allow_unreadable=True,
            idle_callback=preload_libraries,
        )
        if clusters.summary["read"] != sum(pack["messages"] for pack in packs):
            raise_count_mismatch(store, [week])

        candidates = pipeline.find_candidates(workspace, clusters, label_model)
        replaced_aliases = current_run.aliases if current_run else Aliases.empty()
        aliases, changes = assign_published_ids(
            candidates.lineages,
            candidates.classification_stage.read_table(ds.CAMPAIGN_OVERLAPS),
            earlier_aliases,
            replaced_aliases,
        )

        outcome = pipeline.train_and_score_messages(
            workspace,
            clusters,
            candidates,
            settings,
            convert_labels_to_lineages(labels, candidates.lineages, aliases),
            prior_state.prior_model,
        )
        outcome.store_labels(labels)
        outcome.packs = [pack["name"] for pack in packs]
        outcome.tables |= {ds.ALIASES: aliases, ds.ID_CHANGES: changes}
        if previous_run := published_runs.get(week - 1):
            outcome.tables[ds.PREVIOUS] = _read_largest_campaigns(previous_run)

        outcome.week = WeekRecord(name=name, number=week, version=version, input_fingerprint=input_fingerprint)
        publish_run(workspace, plan, outcome, settings, path, keep_old_run=True)

    archive_version(store, week)
    _prune_versions(store, week)
    return Run(path)
