"""Locating and loading a model file."""

import os

from bulksift.features.core.errors import InputError
from bulksift.models.learn.model import MODEL_FILE, Model
from bulksift.models.learn.scoring_index import ScoringIndex
from bulksift.mr.io.manifest import read_manifest
from bulksift.mr.io.paths import get_filesystem
from bulksift.mr.io.publishing import find_run, get_sibling_path


def load_forest(path: str | os.PathLike[str], scoring_index: ScoringIndex | None = None) -> Model:
    """Return the random forest at `path`, a run directory or an `.onnx` file, as a `Model` with `scoring_index`."""
    path = os.fspath(path)
    filesystem = get_filesystem(path)
    onnx_bytes = filesystem.read(f"{path}/{MODEL_FILE}") or filesystem.read(path)
    if onnx_bytes is None:
        if filesystem.list_names(path) is None and read_manifest(get_sibling_path(path, "old")) is None:
            raise InputError(f"{path}: no such run or model file")

        directory, manifest = find_run(path)
        onnx_bytes = filesystem.read(f"{directory}/{MODEL_FILE}")
        if onnx_bytes is None:
            raise InputError(
                f"{path}: this run has no model ({manifest.summary.no_model_reason or 'the file is missing'})"
            )

    return Model(onnx_bytes, path, scoring_index)
