"""One shard's tasks, as they would be in a run of a million messages of 50 kB and in one of a hundred million.

A shard has 50,000 messages at either size. What grows is the number of shards that it exchanges blocks with, and the
table of frequencies that its tasks load. So this runs the pipeline on one shard, splits its output into that many
blocks, routes those back to the same shard, and pads the table. It does not model Hadoop, the merge rounds or the
driver.
"""

import sys

import numpy as np

import bulksift
from benchmarks.measure import (
    SCRATCH,
    build_script_command,
    get_generated_mbox,
    measure_command,
    print_machine_info,
    print_table,
)
from bulksift.features.core.hashing import assign_shards
from bulksift.features.tables import Frequencies
from bulksift.mr import datasets as ds
from bulksift.mr.engines.workspace import Workspace
from bulksift.mr.jobs.base import Job
from fixtures.generator.provider import generate_provider_mix

MESSAGE_COUNT = 50_000
RUN = SCRATCH / "run"
# (shard count, messages per mapper output block, vocabulary size)
SIZES = {"A million": (20, 50, 1_000_000), "A hundred million": (2000, 20, 4_000_000)}


def run_simulated_shard(shard_count, block_rows, term_count, mbox_path):
    """Run the pipeline on `mbox_path` as one shard of `shard_count`, with a vocabulary padded to `term_count` terms.

    The feature records are sent in blocks of `block_rows` rows.
    """
    send = Job.send_table
    share_table = Workspace.share_table

    def send_in_blocks(job, dataset, table, target_shards=None):
        """Replace `Job.send_table`: split `table` into blocks as for all shards, but address each to shard 0.

        `dataset` and `target_shards` have the same meaning as in `Job.send_table`.
        """
        if dataset is ds.RECORDS:
            destination_shards = np.arange(table.row_count) // block_rows
        elif target_shards is not None:
            destination_shards = (
                np.arange(table.row_count) * shard_count // max(table.row_count, 1) * np.ndim(target_shards)
            )
        elif dataset.key in (ds.BY_MESSAGE, ds.BY_POINT) and dataset not in (ds.PIVOT_REQUESTS, ds.CLUSTERS):
            destination_shards = np.zeros(table.row_count, int)  # it stays in its shard
        else:
            destination_shards = assign_shards(dataset.key.normalize_keys(table[dataset.key.column]), shard_count)
        job.context.shards = shard_count
        addressed = ds.Dataset(dataset.name, dataset.rows, ds.EXPLICIT_SHARD)
        declared_datasets, job._send_declarations = job._send_declarations, ("outputs", [addressed])
        blocks = [(0, block) for _, block in send(job, addressed, table, destination_shards)]
        job.context.shards, job._send_declarations = 1, declared_datasets
        return blocks

    def share_padded_table(workspace, file, table):
        """Share `table` as `file` in `workspace`, first padding it with random terms if it is the vocabulary."""
        if file is ds.VOCABULARY:
            extra_terms = np.setdiff1d(
                np.random.default_rng(0).integers(2**31, size=max(term_count - table.row_count, 0)), table.term
            )
            padding = Frequencies(term=extra_terms.astype(np.uint32), df=np.full(len(extra_terms), 3, table.df.dtype))
            table = Frequencies.concat([table, padding]).sort_by_columns("term")
        share_table(workspace, file, table)

    Job.send_table, Workspace.share_table = send_in_blocks, share_padded_table
    settings = {"execution": {"cores": 1, "shards": 1}}
    if term_count == bulksift.Settings().vocabulary:
        settings["vocabulary"] = 1000  # so that nearly all of the shard's own terms are rare ones
    bulksift.run(mbox_path, RUN, settings=bulksift.Settings.from_mapping(settings))


if __name__ == "__main__":
    mail = get_generated_mbox(f"provider-{MESSAGE_COUNT}", generate_provider_mix(MESSAGE_COUNT, 2027))
    if sys.argv[1:]:
        sys.exit(run_simulated_shard(*SIZES[sys.argv[1]], mail))
    print_machine_info()
    columns = []

    for size in SIZES:
        cost = measure_command(build_script_command("tasks", size))
        stages = {stage.name: stage.seconds for stage in bulksift.Run(RUN).manifest.stages}
        tasks = {
            name: 1e6 * seconds / MESSAGE_COUNT for name, seconds in stages.items() if name not in ("input", "train")
        }
        columns.append({**tasks, "All jobs": sum(tasks.values()), "Largest process MB": cost.megabytes})

    rows = [(name, *(f"{column.get(name, 0):,.0f}" for column in columns)) for name in columns[0] | columns[1]]
    print_table("Microseconds a message, on one core", ("", *SIZES), rows)
