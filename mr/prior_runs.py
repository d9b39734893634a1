"""The state that prior runs pass to a new one: to a store's next week, or to `run --model`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.thresholds import History
from bulksift.models.learn.model import MODEL_FILE
from bulksift.models.learn.sampling import merge_samples
from bulksift.models.tables import Sample
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.engines.planning import Plan, add_table_splits
from bulksift.mr.io.interface import Entry
from bulksift.mr.io.paths import get_filesystem
from bulksift.mr.io.runs import Run
from bulksift.mr.pipeline import PriorModel


class PriorRunState(NamedTuple):
    """The model, campaign representatives, address sketches and trust boundary that a run inherits."""

    prior_model: PriorModel = PriorModel()
    representatives: Sequence[Entry] = ()  # the files of prior campaigns' representatives
    addresses: Sequence[Entry] = ()  # the files of address sketches
    sender_samples: Sequence[Entry] = ()  # the files of senders' sampled messages
    boundary: TrustBoundary | None = None

    def extend_plan(self, plan: Plan) -> Plan:
        """Return `plan` with additional splits for the `representatives`, `addresses` and `sender_samples` files."""
        plan = add_table_splits(plan, ds.PRIOR_TEXTS, self.representatives)
        plan = add_table_splits(plan, ds.PRIOR_SENDER_SAMPLES, self.sender_samples)
        return add_table_splits(plan, ds.PRIOR_SKETCHES, self.addresses)


def list_dataset_files(runs: Iterable[Run], dataset: Dataset[Any]) -> list[Entry]:
    """Return the file entries of `dataset` in each of `runs`, skipping runs that lack the dataset."""
    directories = (f"{run.path}/{dataset.name}" for run in runs if run.has_dataset(dataset))
    return [entry for directory in directories for entry in get_filesystem(directory).walk_files(directory)]


def load_prior_state(
    runs_newest_first: Sequence[Run], training_runs: Sequence[Run], campaign_runs: Sequence[Run], sample_size: int
) -> PriorRunState:
    """Return the `PriorRunState` that a new run inherits.

    The latest model and trust boundary come from `runs_newest_first`, the address sketches and a sample of up to
    `sample_size` rows from `training_runs`, and the campaign representatives from `campaign_runs`.
    """

    def load_sample() -> Sample:
        """Return up to `sample_size` rows from the stored samples of `training_runs`."""
        return merge_samples(
            [block for run in training_runs for block in run.read_stored_blocks(ds.SAMPLE)], sample_size
        )

    model_run = next((run for run in runs_newest_first if run.manifest.has_model), None)
    model_data = (model_run and get_filesystem(model_run.path).read(f"{model_run.path}/{MODEL_FILE}")) or b""

    training_row_count = 0
    new_message_count = 0
    for run in runs_newest_first:
        training_row_count = run.manifest.training_sample_size
        if training_row_count:
            break
        new_message_count += run.manifest.summary.messages

    return PriorRunState(
        PriorModel(load_sample, model_data, training_row_count, new_message_count),
        list_dataset_files((run for run in campaign_runs if run.has_current_features), ds.REPRESENTATIVES),
        list_dataset_files(training_runs[: History.SENDER_WEEKS], ds.ADDRESS_SKETCHES),
        list_dataset_files(
            (run for run in training_runs[: History.SENDER_WEEKS] if run.has_current_features), ds.SENDER_SAMPLES
        ),
        runs_newest_first[0].boundary if runs_newest_first else None,
    )
