"""Loading of the results and the model of a run, or of all published weeks of a store."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import aggregate_by_key, mark_group_starts, sort_unique
from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Array
from bulksift.features.tables import Features, MessageKeys
from bulksift.features.thresholds import History
from bulksift.models.campaigns.evidence import estimate_union_sizes
from bulksift.models.learn.model import MODEL_FILE, Model
from bulksift.models.learn.scoring_index import ScoringIndex
from bulksift.models.tables import (
    CampaignIds,
    CampaignKinds,
    CampaignSummaries,
    Keys,
    Results,
    SenderProfiles,
    Signatures,
    SketchedSummaries,
    UserLabels,
)
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.io.manifest import RUN_FILE
from bulksift.mr.io.model_files import load_forest
from bulksift.mr.io.paths import get_filesystem
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.io.runs import Run
from bulksift.mr.store.state import Store
from bulksift.mr.weeks import compute_week_numbers

_MODEL_DATASETS = (ds.FREQUENCIES, ds.STORED_BOILERPLATE, ds.SAMPLE)
_SUMMED_COUNTERS = (
    "read",
    "duplicates",
    "unreadable",
    "messages",
    "in_campaigns",
    "bulk",
    "personal",
    "unknown",
    "newsletter",
    "notification",
    "spam",
)


class StoreResults(ResultSet):
    """A store's published weeks as one result set, with all their messages and the latest usable model."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._week_runs = [run for _, run in sorted(store.load_published_weeks().items())]
        if not self._week_runs:
            raise InputError(f"{store.path}: no week is published yet; run reprocess")
        self.path = store.path

    @cached_property
    def latest_trained_run(self) -> Run:
        """The run of the latest week that has a model, or of the latest week if no week has a model."""
        return next((run for run in reversed(self._week_runs) if run.manifest.has_model), self._week_runs[-1])

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The summary of `latest_trained_run`, with the message and campaign counts of all weeks."""
        totals = {
            name: sum(getattr(run.manifest.summary, name) for run in self._week_runs) for name in _SUMMED_COUNTERS
        }
        campaign_ids = self.read_table(ds.CAMPAIGNS.project_columns(CampaignIds)).campaign
        return {**self.latest_trained_run.summary, **totals, "campaigns": len(sort_unique(campaign_ids))}

    def get_week_run(self) -> None:
        """Override of `ResultSet.get_week_run`: return None, since a store is not a single week."""

    @property
    def runs(self) -> Sequence[Run]:
        """The published run of each week, oldest first."""
        return self._week_runs

    def read_blocks[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], redacted: bool = False, filename_prefix: str = "part-"
    ) -> Iterator[AnyRows]:
        """Yield the blocks of `dataset` from every week, or only from `latest_trained_run` for `_MODEL_DATASETS`.

        The arguments are passed to `Run.read_blocks`.
        """
        runs = [self.latest_trained_run] if dataset in _MODEL_DATASETS else self._week_runs
        return chain.from_iterable(run.read_blocks(dataset, redacted, filename_prefix) for run in runs)

    def filter_results(
        self, predicate: Callable[[Mapping[str, Any]], Array], required_substrings: Sequence[bytes] = ()
    ) -> Iterator[Results]:
        """Yield every week's results that match `predicate`, skipping blocks without all `required_substrings`."""
        return chain.from_iterable(run.filter_results(predicate, required_substrings) for run in self._week_runs)

    def read_features(self, message_key: int) -> Features:
        """Return the feature record of `message_key` from the latest week that has it, or an empty table."""
        for run in reversed(self._week_runs):
            features = run.read_features(message_key)
            if features.row_count:
                return features
        return Features.empty()

    @cached_property
    def members_labelled_personal(self) -> Results:
        """The campaign members that a user labelled personal, from all weeks."""
        return Results.concat(run.members_labelled_personal for run in self._week_runs)

    def _read_campaign_summaries(self, redacted: bool) -> CampaignSummaries:
        """Return one summary per campaign, with its counts and timestamps aggregated over all weeks.

        The other columns are from the week in which the campaign has the most messages. `redacted` is passed to
        `Run._read_campaign_summaries`.
        """
        weekly_summaries = SketchedSummaries.concat(run._read_campaign_summaries(redacted) for run in self._week_runs)
        if not weekly_summaries.row_count:
            return weekly_summaries

        weekly_summaries = weekly_summaries.take(np.lexsort([-weekly_summaries.size, weekly_summaries.campaign]))
        reducers = {"size": np.add, "first_seen": np.minimum, "last_seen": np.maximum}
        totals = aggregate_by_key(weekly_summaries, "campaign", senders=np.maximum, recipients=np.maximum, **reducers)
        for count_name, sketch_name in (("senders", "sender_sketch"), ("recipients", "recipient_sketch")):
            union_sizes = estimate_union_sizes(weekly_summaries[sketch_name], weekly_summaries.campaign)
            totals[count_name] = union_sizes.clip(totals[count_name], totals["size"])  # an old week has no sketch

        return CampaignSummaries.from_tables(
            weekly_summaries.take(mark_group_starts(weekly_summaries.campaign)), **totals
        )

    def list_active_weeks(self) -> list[Run]:
        """Return the runs from `History.CAMPAIGN_WINDOWS` windows before `current_week_run` onward, latest first.

        New mail can be assigned to the campaigns of these runs.
        """
        oldest_week = self.current_week_run.week.number - History.CAMPAIGN_WINDOWS * self.settings.window
        return [run for run in reversed(self._week_runs) if run.week.number >= oldest_week]

    @cached_property
    def current_week_run(self) -> Run:
        """The run of the latest non-future week that reaches a minimum message count.

        The week and all later non-future weeks must total at least `History.LIVE_SHARE` of the typical weekly message
        count, so that a few misdated messages cannot make the other weeks inactive.
        """
        current_week_number = compute_week_numbers(int(time.time()))
        weeks = [run for run in self._week_runs if run.week.number <= current_week_number] or self._week_runs
        counts = np.array([run.manifest.summary.messages for run in weeks])

        # The expected size of a random message's week, which is robust to misdated messages.
        typical_count = (counts**2).sum() / max(int(counts.sum()), 1)
        suffix_sums = counts[::-1].cumsum()[::-1]
        return weeks[np.flatnonzero(suffix_sums >= History.LIVE_SHARE * typical_count)[-1]]


def _is_store(path: str) -> bool:
    """Return whether `path` has a `state` directory and no run manifest."""
    names = get_filesystem(path).list_names(path) or ()
    return "state" in names and RUN_FILE not in names


def open_results(path: str | os.PathLike[str]) -> ResultSet:
    """Open `path` as a run, or as the combined published weeks of a store."""
    return StoreResults(Store(path)) if _is_store(os.fspath(path)) else Run(path)


def build_scoring_index(runs: Sequence[Run], labels: UserLabels) -> ScoringIndex:
    """Return the scoring index of `runs` and `labels`. For a duplicate key, the first of `runs` takes precedence."""
    kinds = CampaignKinds.concat(
        CampaignKinds.from_tables(run.read_summaries())
        if run.has_dataset(ds.LABELS)
        else run.read_table(ds.CAMPAIGNS.project_columns(CampaignKinds))
        for run in runs
    )
    correspondent_pairs = Keys.concat(run.read_table(ds.CORRESPONDENT_PAIRS) for run in runs)
    answered = MessageKeys.concat(run.read_table(ds.ANSWERED) for run in runs if run.has_dataset(ds.ANSWERED))
    profiles = SenderProfiles.concat(run.read_table(ds.SENDER_PROFILES) for run in runs)
    return ScoringIndex(
        Signatures.concat(run.read_signatures() for run in runs), kinds, correspondent_pairs, answered, labels, profiles
    )


def load_model(path: str | os.PathLike[str]) -> Model:
    """Load and return the model of the run, store or `.onnx` file at `path`.

    The model of a run or store includes a scoring index of its campaigns, senders and labels.
    """
    path = os.fspath(path)
    if _is_store(path):
        results = StoreResults(Store(path))
        scoring_index = build_scoring_index(results.list_active_weeks(), results.store.get_user_labels())
        model = load_forest(results.latest_trained_run.path, scoring_index)
        model.set_boundary(results.current_week_run.boundary)
        return model

    if path.endswith(".onnx") or os.path.isfile(path):
        return load_forest(path)

    while True:  # retry if the run was replaced during the read
        model = load_forest(path)
        run = Run(path)
        model.scoring_index = build_scoring_index([run], run.read_table(ds.LABELS))
        model.set_boundary(run.boundary)
        if Run(path).manifest == run.manifest and get_filesystem(path).read(f"{run.path}/{MODEL_FILE}") == model.data:
            return model
