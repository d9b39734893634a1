"""The base class of all jobs, which exchange declared tables that are addressed to shards.

In the wire format a key is a shard number and a value is a dataset name and one protobuf block, so a reducer receives a
few large blocks and processes them in numpy. The declarations are enforced here, and therefore identically under every
engine.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np
from mrjob.job import MRJob
from mrjob.step import MRStep

from bulksift.features.core.codec import decode_table, encode_frames, encode_table, read_frames
from bulksift.features.core.errors import SchemaError
from bulksift.features.core.groups import find_group_slices, take_by_key
from bulksift.features.core.hashing import assign_shards, encode_utf8_all
from bulksift.features.core.rows import Rows
from bulksift.features.core.table import Array, Table, build_string_column
from bulksift.features.parser import MessageParser
from bulksift.features.selection.gain import count_contingency
from bulksift.features.signals.binning import BINS, bin_signals
from bulksift.features.tables import Signals, TrainingFeatures
from bulksift.features.text.tfidf import Vocabulary
from bulksift.models.learn.label_model import LabelModel
from bulksift.models.learn.labels import BULK, UNKNOWN
from bulksift.models.tables import Labels
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset, SharedFile, SharedTable
from bulksift.mr.io.disk import LocalFileSystem
from bulksift.mr.jobs.protocol import Block, BlockProtocol, Pair
from bulksift.mr.settings import Settings

OUTPUT_DIRECTORY_VARIABLE = "mapreduce_task_output_dir"  # the name of an environment variable
VOCABULARY_FILES = (ds.VOCABULARY, ds.BOILERPLATE)
BLOCK_BYTES = 4 * 2**20

Datasets = tuple[Dataset[Any], ...]


def build_counters(counts: Mapping[str, Any]) -> ds.Counters:
    """Return `counts` as a table with one row per counter name."""
    return ds.Counters(
        name=build_string_column(encode_utf8_all(counts)), count=np.array(list(counts.values()), np.int64)
    )


def count_signal_bins(messages: Signals, is_bulk: Array) -> ds.Counts:
    """Return a one-row table with the contingency counts of the signal bins of `messages` against `is_bulk`."""
    return ds.Counts(counts=count_contingency(bin_signals(messages), is_bulk, BINS).reshape(1, -1).astype(np.uint32))


def validate_declaration(
    job_class: type[Job], resource: Dataset[Any] | SharedFile | str, declarations: Collection[Any], attribute_name: str
) -> None:
    """Raise `SchemaError` unless `resource` is in `declarations`, the attribute `attribute_name` of `job_class`."""
    if resource not in declarations:
        raise SchemaError(
            f"{job_class.__name__} uses {getattr(resource, 'name', resource)}, which is not among its {attribute_name}"
        )


class ShardTables:
    """The tables that one shard received. A dataset that delivered no rows is an empty table with all its columns."""

    def __init__(self, job_class: type[Job], blocks_by_dataset: Mapping[Dataset[Any], list[Any]]) -> None:
        self._job = job_class
        self._blocks = blocks_by_dataset

    def __getitem__[AnyRows: Rows](self, dataset: Dataset[AnyRows]) -> AnyRows:
        """Return the concatenated blocks of `dataset`, which the job must declare."""
        validate_declaration(self._job, dataset, self._blocks, "inputs")
        blocks = self._blocks[dataset]
        blocks[:] = [dataset.rows.concat(blocks)]
        return blocks[0]

    def pop_table[AnyRows: Rows](self, dataset: Dataset[AnyRows]) -> AnyRows:
        """Remove and return the table of `dataset`, so that it is freed when the caller drops its reference."""
        table = self[dataset]
        self._blocks[dataset].clear()
        return table


class Job(MRJob):
    """One map/reduce step. A subclass declares what it uses, and defines `map_block`, `reduce_shard` or both.

    Without `map_block`, each input goes to the shard that it was addressed to. With both, the mapper sends its
    `shuffles` to the reducer; any of those that is also in `outputs` is forwarded without being decoded.
    """

    INPUT_PROTOCOL = INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = BlockProtocol
    stage: ClassVar[str]  # the name in the progress output and in the run's manifest
    inputs: ClassVar[Datasets]
    shuffles: ClassVar[Datasets] = ()
    outputs: ClassVar[Datasets] = ()  # for later jobs
    saves: ClassVar[Datasets] = ()  # for the driver or the user
    needs: ClassVar[tuple[SharedFile, ...]] = ()  # in addition to the context
    reads_summaries: ClassVar[bool] = False  # reads no per-message data, so in most runs its input is small

    def __init_subclass__(cls) -> None:
        """Raise `SchemaError` if the subclass declares a non-`SharedFile` in `needs`, or a non-`Dataset` elsewhere."""
        for attribute_name in ("inputs", "shuffles", "outputs", "saves", "needs"):
            for declaration in getattr(cls, attribute_name, ()):
                if not isinstance(declaration, SharedFile if attribute_name == "needs" else Dataset):
                    raise SchemaError(
                        f"{cls.__name__}.{attribute_name}: {declaration!r} is not declared in datasets.py"
                    )

    def configure_args(self) -> None:
        """Override of `MRJob.configure_args`: add the `--shared` option."""
        super().configure_args()
        self.add_passthru_arg("--shared", default=".", help="the directory of files that every task reads")

    @classmethod
    def has_method_override(cls, method_name: str) -> bool:
        """Return whether this class overrides the `Job` method named `method_name`."""
        return getattr(cls, method_name) is not getattr(Job, method_name)

    def steps(self) -> list[MRStep]:
        """Override of `MRJob.steps`: return one step, with a reducer only if the job defines `reduce_shard`."""
        return [MRStep(mapper=self.mapper, reducer=self.reducer if self.has_method_override("reduce_shard") else None)]

    def mapper(self, shard: int, block: Block) -> Iterator[Pair]:
        """Override of `MRJob.mapper`: decode `block` of `shard`, and yield the pairs from `map_block`.

        If the job does not override `map_block`, yield `block` unchanged. Ignore a dataset that is not in `inputs`.
        """
        dataset_name, payload = block
        for dataset in (dataset for dataset in self.inputs if dataset.name == dataset_name):
            if not self.has_method_override("map_block"):
                yield shard, block
                return

            self._send_declarations = (
                ("shuffles", self.shuffles) if self.has_method_override("reduce_shard") else ("outputs", self.outputs)
            )
            yield from self.map_block(shard, dataset.rows.validate_schema(decode_table(payload)))

    def reducer(self, shard: int, blocks: Iterable[Block]) -> Iterator[Pair]:
        """Override of `MRJob.reducer`: decode the `blocks` of `shard`, and yield the pairs from `reduce_shard`."""
        input_datasets = self.shuffles if self.has_method_override("map_block") else self.inputs
        datasets_by_name = {dataset.name: dataset for dataset in input_datasets}
        tables_by_dataset: dict[Dataset[Any], list[Any]] = {dataset: [] for dataset in datasets_by_name.values()}

        for dataset_name, payload in blocks:
            dataset = datasets_by_name[dataset_name]
            if dataset in self.shuffles and dataset in self.outputs:
                yield shard, (dataset_name, payload)
            else:
                dataset, table = self.preprocess_table(dataset, dataset.rows.validate_schema(decode_table(payload)))
                tables_by_dataset[dataset].append(table)

        self._send_declarations = "outputs", self.outputs
        yield from self.reduce_shard(shard, ShardTables(type(self), tables_by_dataset))

    def map_block(self, shard: int, table: Any) -> Iterable[Pair]:
        """Return the output pairs for `table`, one block of the job's only input dataset, addressed to `shard`."""
        raise NotImplementedError

    def preprocess_table(self, dataset: Dataset[Any], table: Any) -> tuple[Dataset[Any], Any]:
        """Return the dataset and table that the reducer buffers for `table`, one block of `dataset`.

        Override this to reduce the size of `table` before the next block is read.
        """
        return dataset, table

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterable[Pair]:
        """Return the output pairs for the input `tables` of `shard`.

        The order of the input blocks is undefined, so order-dependent code must sort the rows first.
        """
        raise NotImplementedError

    def send_table[AnyRows: Rows](
        self, dataset: Dataset[AnyRows], table: AnyRows, target_shards: Array | int | None = None
    ) -> Iterator[Pair]:
        """Yield `table` as (shard, block) pairs of `dataset`, with each row addressed to the shard of its key.

        An `EXPLICIT_SHARD` dataset requires `target_shards`: one shard number, or one for each row.
        """
        attribute_name, declarations = self._send_declarations
        validate_declaration(type(self), dataset, declarations, attribute_name)
        if dataset.key is None or (target_shards is None) == (dataset.key is ds.EXPLICIT_SHARD):
            raise SchemaError(f"{dataset.name} is sent against its key")
        table = dataset.rows.validate_schema(table)

        if target_shards is None:
            target_shards = assign_shards(dataset.key.normalize_keys(table[dataset.key.column]), self.context.shards)
        shards = np.broadcast_to(target_shards, table.row_count)
        if not (shards[1:] >= shards[:-1]).all():
            order = np.argsort(shards.astype(np.uint16), kind="stable")
            table, shards = table.take(order), shards[order]

        for shard_slice in find_group_slices(shards):
            for block_table in table.take(shard_slice).split_by_byte_size(BLOCK_BYTES):
                yield int(shards[shard_slice.start]), (dataset.name, encode_table(block_table))

    def save_table[AnyRows: Rows](self, dataset: Dataset[AnyRows], part_number: int, table: AnyRows) -> None:
        """Write `table` to the part file `part_number` of `dataset`, which the job must declare in `saves`."""
        validate_declaration(type(self), dataset, self.saves, "saves")
        self.save_file(f"{dataset.name}/part-{part_number:05d}", encode_frames(dataset.rows.validate_schema(table)))

    def save_contingency_table(self, shard: int, features: TrainingFeatures, labels: Labels) -> None:
        """Save the contingency table of the signal bins in `features` against `labels`, as the part file of `shard`.

        Messages with the label `UNKNOWN` are excluded.
        """
        known_labels = labels.take(labels.label != UNKNOWN)
        if not known_labels.row_count:
            return

        signal_columns = Table(features.select_columns("message_key", *Signals.columns))
        signals = Signals.from_tables(take_by_key(signal_columns, "message_key", known_labels.message_key))
        self.save_table(ds.CONTINGENCY, shard, count_signal_bins(signals, known_labels.label == BULK))

    def save_file(self, relative_path: str, content: bytes) -> None:
        """Write `content` to `relative_path` in the side output directory of this task attempt.

        Hadoop commits or discards that directory together with the attempt.
        """
        LocalFileSystem().write(f"{os.environ[OUTPUT_DIRECTORY_VARIABLE]}/side/{relative_path}", content)

    def get_shared_path(self, shared_file: SharedFile) -> Path:
        """Return the local path of `shared_file`, which the job must declare in `needs`."""
        validate_declaration(type(self), shared_file, (ds.CONTEXT, *self.needs), "needs")
        return Path(self.options.shared, shared_file.name)

    def read_shared_table[AnyRows: Rows](self, shared_file: SharedTable[AnyRows]) -> AnyRows:
        """Read `shared_file`, and return its table after validating the schema."""
        with self.get_shared_path(shared_file).open("rb") as stream:
            return shared_file.rows.concat(map(shared_file.rows.validate_schema, read_frames(stream, shared_file.name)))

    @cached_property
    def context(self) -> ds.Context:
        """The run's context, read from the shared directory."""
        return msgspec.json.decode(self.get_shared_path(ds.CONTEXT).read_bytes(), type=ds.Context)

    @cached_property
    def settings(self) -> Settings:
        """The settings in the run's context."""
        return Settings.from_mapping(self.context.settings)

    @cached_property
    def parser(self) -> MessageParser:
        """The message parser for the run's settings."""
        return self.settings.records.create_parser().with_boundary(self.context.boundary)

    @cached_property
    def label_model(self) -> LabelModel:
        """The label model in the shared file `LABEL_MODEL`."""
        return LabelModel(self.get_shared_path(ds.LABEL_MODEL).read_bytes())

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The vocabulary built from the shared frequency and boilerplate tables."""
        return Vocabulary(
            self.read_shared_table(ds.VOCABULARY), self.read_shared_table(ds.BOILERPLATE), self.context.messages
        )

    def compute_shard_quota(self, total_count: int) -> int:
        """Return the number of rows that each shard must save for the driver to select the top `total_count` overall.

        Keys are uniformly distributed, so the probability that one shard contains more than twice the mean,
        `total_count / context.shards`, is negligible.
        """
        return min(total_count, 2 * total_count // self.context.shards + 64)
