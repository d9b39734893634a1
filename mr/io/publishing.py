"""Atomic publication of a run directory, and removal of only the files that bulksift wrote."""

import re
from contextlib import suppress

from bulksift.features.core.errors import InputError
from bulksift.models.learn.model import MODEL_FILE
from bulksift.mr.io.manifest import Manifest, read_manifest
from bulksift.mr.io.paths import get_filesystem

REPORT_FILE = "report.html"
EVALUATION_FILE = "evaluation.html"
WORKBENCH_DIRECTORY = "workbench"
GENERATOR_META_TAG = b'<meta name="generator" content="bulksift">'  # near the top of a report
MANAGED_DIRECTORY = ".bulksift"  # the name suffix of every sibling directory that bulksift keeps for a result
# Every file that bulksift writes into a run, by relative path. A killed writer leaves a temporary `.draft` file.
RUN_FILES = re.compile(
    r"[a-z_]+/part-\d{5}"
    r"|run\.json|model\.onnx|report\.html|evaluation\.html"
    r"|(?:\w+/)?(?:\.[\w.-]+\.\d+\.draft|[\w.-]+\._COPYING_|\.DS_Store)"
    r"|workbench/(?:(?:\w+-linkage|som|som-hex|clustering-time|scoring-time|eps|features|gain-ratio|k-distance|trees"
    r"|vector-size)\.svg|tree(?:-entropy)?\.txt)"
)


def get_sibling_path(output_path: str, suffix: str) -> str:
    """Return the path `.<name>.<suffix>.bulksift` in the parent directory of `output_path`.

    `<name>` is the last component of `output_path`. `suffix`, such as "old", identifies the use of the directory.
    """
    directory, slash, name = output_path.rstrip("/").rpartition("/")
    return f"{directory}{slash}.{name}.{suffix}{MANAGED_DIRECTORY}"


def find_run(run_path: str) -> tuple[str, Manifest]:
    """Return the directory and the manifest of the run at `run_path`. Raise `InputError` if there is no run.

    If `publish_directory` was interrupted, the directory may be `get_sibling_path(run_path, "old")`.
    """
    for directory in (run_path, get_sibling_path(run_path, "old")):
        manifest = read_manifest(directory)
        if manifest:
            return directory, manifest

    is_missing = get_filesystem(run_path).list_names(run_path) is None
    raise InputError(f"{run_path}: {'no such directory' if is_missing else 'not a finished bulksift run'}")


def partition_run_files(run_path: str) -> tuple[list[str], list[str]]:
    """Return the paths of the files below `run_path` as two lists: those that bulksift wrote, and all others.

    Symbolic links are not followed.
    """
    entries = get_filesystem(run_path).list_entries(run_path)
    table_names = None
    with suppress(InputError):  # without a manifest, as in a partially written run, a table may have any name
        manifest = read_manifest(run_path) if entries else None
        table_names = manifest.contents if manifest else None

    managed_files: list[str] = []
    untracked_files: list[str] = []
    for entry in entries:
        relative_path = entry.path[len(run_path) + 1 :]
        matches_manifest = (
            table_names is None or "/part-" not in relative_path or relative_path.partition("/")[0] in table_names
        )
        if matches_manifest and RUN_FILES.fullmatch(relative_path) and not entry.is_link:
            managed_files.append(entry.path)
        else:
            untracked_files.append(entry.path)
    return managed_files, untracked_files


def remove_run(run_path: str) -> None:
    """Remove the complete or partial run at `run_path`, but keep any files that bulksift did not write."""
    managed_files, untracked_files = partition_run_files(run_path)
    get_filesystem(run_path).remove(*managed_files if untracked_files else [run_path])


def check_output_directory(output_path: str) -> Manifest | None:
    """Verify that a run may be written to `output_path`, and return the existing run's manifest, or None.

    Raises `InputError` unless `output_path` is missing, an empty directory, or a run with only files that bulksift
    wrote.
    """
    managed_files, untracked_files = partition_run_files(output_path)
    if not managed_files and not untracked_files:
        return None

    manifest = read_manifest(output_path)
    if manifest is None:
        raise InputError(f"{output_path}: exists and is not a bulksift run; choose another output directory")

    if not manifest.has_model and f"{output_path}/{MODEL_FILE}" in managed_files:
        untracked_files.append(f"{output_path}/{MODEL_FILE}")
    if untracked_files:
        relative_path = untracked_files[0][len(output_path) + 1 :] or "a link"
        raise InputError(
            f"{output_path}: contains {relative_path}, which replacing this run would delete; move it first"
        )
    return manifest


def swap_directory(staged_directory: str, target_path: str, path_exists: bool) -> None:
    """Move `staged_directory` to `target_path`, atomically if the file system can exchange two paths.

    If `path_exists`, the previous directory moves to `get_sibling_path(target_path, "old")`, which must not exist.
    """
    filesystem = get_filesystem(target_path)
    if not path_exists:
        filesystem.rename(staged_directory, target_path)
        return

    old_path = get_sibling_path(target_path, "old")
    filesystem.rename(staged_directory, old_path)
    if not filesystem.exchange_paths(old_path, target_path):
        filesystem.rename(old_path, staged_directory)
        filesystem.rename(target_path, old_path)
        filesystem.rename(staged_directory, target_path)


def publish_directory(staged_directory: str, output_path: str, keep_old_run: bool = False) -> None:
    """Move the completed run in `staged_directory` to `output_path`, replacing any existing run.

    After an interruption at any point, `Run(output_path)` opens either the old run or the new run. With `keep_old_run`,
    the old run remains at `get_sibling_path(output_path, "old")`.
    """
    filesystem = get_filesystem(output_path)
    old_path = get_sibling_path(output_path, "old")
    check_output_directory(output_path)

    path_exists = filesystem.list_names(output_path) is not None
    if path_exists:
        remove_run(old_path)
        if filesystem.list_names(old_path) is not None:
            raise InputError(f"{old_path}: contains files that bulksift did not write; move them first")

    swap_directory(staged_directory, output_path, path_exists)
    if not keep_old_run:
        remove_run(old_path)
