"""Runs a single job in-process on input tables."""

import os
import tempfile
from operator import itemgetter
from pathlib import Path

import msgspec
import numpy as np

from bulksift.features.core.codec import decode_table, encode_frames, encode_table
from bulksift.mr import datasets as ds
from bulksift.mr.io.paths import read_blocks
from bulksift.mr.jobs.base import OUTPUT_DIRECTORY_VARIABLE
from tests.models.learn.builders import build_stump_label_model

# Unlike the shipped model, this one does not change with retraining. It labels exactly the non-replies as bulk.
LABEL_MODEL = build_stump_label_model("claims_reply", 10, -10)


def build_message_keys(*numbers):
    return np.array(numbers, np.uint64)


class JobResult:
    def __init__(self, pairs, directory):
        self._pairs, self._directory = pairs, directory

    def get_sent(self, dataset, to=None):
        blocks = (data for shard, (name, data) in self._pairs if name == dataset.name and to in (None, shard))
        return dataset.rows.concat(dataset.rows.validate_schema(decode_table(data)) for data in blocks)

    def get_saved(self, dataset):
        return dataset.rows.concat(read_blocks(f"{self._directory}/side/{dataset.name}", dataset.rows))

    def get_counters(self, dataset=ds.COUNTERS):
        counters = self.get_saved(dataset)
        return dict(zip(map(bytes.decode, counters.name), counters.count.tolist(), strict=True))


class Harness:
    def __init__(self, directory):
        self._directory = directory

    def __call__(self, job, inputs, shard=0, shared=None, shards=1, **context):
        """Run `job` on `inputs`, a mapping from dataset to table, all addressed to `shard`."""
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        (directory / ds.CONTEXT.name).write_bytes(msgspec.json.encode(ds.Context({}, shards, "test", **context)))
        shared = {ds.LABEL_MODEL: LABEL_MODEL} | (shared or {})
        for file in job.needs:
            content = shared.get(file, b"")
            (directory / file.name).write_bytes(content if isinstance(content, bytes) else encode_frames(content))
        os.environ[OUTPUT_DIRECTORY_VARIABLE] = str(directory)
        instance = job(["--shared", str(directory)])
        pairs = list(
            instance.map_pairs(
                (shard, (dataset.name, encode_table(table))) for dataset, table in inputs.items() if table.row_count
            )
        )
        if job.has_method_override("reduce_shard"):
            pairs = list(instance.reduce_pairs(sorted(pairs, key=itemgetter(0))))
        return JobResult(pairs, directory)
