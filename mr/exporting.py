"""Publishes a directory of Parquet files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.models.learn.output import CampaignRow
from bulksift.mr import datasets as ds
from bulksift.mr.engines.planning import plan_part_files
from bulksift.mr.engines.runtime import Runtime
from bulksift.mr.io.parquet import encode_parquet
from bulksift.mr.io.paths import get_filesystem, resolve_output_path, transfer_to_directory
from bulksift.mr.io.publishing import get_sibling_path, swap_directory
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.io.runs import Run
from bulksift.mr.jobs.export import PARQUET_DIRECTORY, ExportParquet, get_partition_directory
from bulksift.mr.prior_runs import list_dataset_files
from bulksift.mr.settings import Settings
from bulksift.mr.weeks import WEEK_NAME

_MARKER_FILE = "_bulksift"  # Parquet readers ignore names that start with an underscore
_MARKER_CONTENT = b"bulksift export\n"
_EXPORT_FILE_PATTERN = re.compile(rf"{_MARKER_FILE}|(?:week={WEEK_NAME.pattern}/)?part-\d{{5}}\.parquet")


def _check_export_directory(directory: str) -> bool:
    """Return whether `directory` exists. Raise `InputError` if it contains anything but a previous export."""
    filesystem = get_filesystem(directory)
    entries = filesystem.list_entries(directory)
    has_only_export_files = all(
        _EXPORT_FILE_PATTERN.fullmatch(entry.path[len(directory) + 1 :]) and not entry.is_link for entry in entries
    )
    if entries and not (has_only_export_files and filesystem.read(f"{directory}/{_MARKER_FILE}") == _MARKER_CONTENT):
        raise InputError(f"{directory}: exists and is not an earlier export; choose another directory")
    return filesystem.list_names(directory) is not None


@contextmanager
def _replace_directory(output_directory: str) -> Iterator[str]:
    """Yield a private staging directory, which replaces `output_directory` when the `with` block completes."""
    filesystem = get_filesystem(output_directory)
    staging_directory = get_sibling_path(output_directory, "new")
    backup_directory = get_sibling_path(output_directory, "old")

    filesystem.remove(*filter(_check_export_directory, (staging_directory, backup_directory)))
    filesystem.create_private_directory(staging_directory)
    filesystem.write(f"{staging_directory}/{_MARKER_FILE}", _MARKER_CONTENT)
    yield staging_directory

    swap_directory(staging_directory, output_directory, path_exists=_check_export_directory(output_directory))
    filesystem.remove(backup_directory)


def export_parquet(
    result_set: ResultSet,
    output_directory: str,
    export_campaigns: bool,
    campaign_kind: str | None,
    settings: Settings,
    runtime: Runtime,
) -> None:
    """Export the messages of `result_set`, or its campaigns if `export_campaigns` is true, to `output_directory`.

    `campaign_kind`, if not None, filters the campaign rows. Tasks of `runtime`, configured by `settings`, write the
    message rows. The driver writes the campaign rows, which are already in its memory.
    """
    resolved_directory = resolve_output_path(output_directory)
    _check_export_directory(resolved_directory)
    partitions = [
        (member_run, "" if member_run is result_set else get_partition_directory(member_run))
        for member_run in result_set.runs
    ]

    if export_campaigns:
        all_campaigns = result_set.build_campaign_table().sort_by_columns("campaign")  # operations span a store's weeks
        with _replace_directory(resolved_directory) as staging_directory:
            for member_run, partition in partitions:
                table = member_run.build_campaign_table()
                indices = all_campaigns["campaign"].searchsorted(table["campaign"])
                table.update(all_campaigns.select_columns("operation", "operation_reason").take(indices))
                if campaign_kind:
                    table = table.take(table["kind"] == np.array(campaign_kind.encode(), object))

                path = f"{staging_directory}/{partition}part-00000.parquet"
                get_filesystem(staging_directory).write(path, encode_parquet(table, CampaignRow))
        return

    parts = [
        (file, partition)
        for member_run, partition in partitions
        for file in list_dataset_files([Run(resolve_output_path(member_run.path), member_run.manifest)], ds.RESULTS)
    ]
    with runtime.open_workspace(
        partial(plan_part_files, result_set.path, parts), resolved_directory, settings, "export"
    ) as (workspace, plan):
        stage, row_count = workspace.run_mail_job(ExportParquet, plan)
        expected_row_count = sum(member_run.manifest.summary.read for member_run in result_set.runs)
        if row_count != expected_row_count:
            raise InputError(f"{result_set.path}: corrupt, with {row_count:,} of its {expected_row_count:,} rows")

        workspace.invalidate_checkpoints()
        parquet_directory = stage.get_side_directory(PARQUET_DIRECTORY)
        with _replace_directory(resolved_directory) as staging_directory:
            names = get_filesystem(parquet_directory).list_names(parquet_directory) or ()
            transfer_to_directory([f"{parquet_directory}/{name}" for name in names], staging_directory)
