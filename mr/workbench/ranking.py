"""Feature rankings by every selection method, in one table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.errors import InputError
from bulksift.features.signals.binning import bin_signals
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN, get_validation_groups
from bulksift.models.learn.selection import score_features
from bulksift.mr import datasets as ds
from bulksift.mr.engines.engine import ignore_progress
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.workbench.samples import open_run


def select(
    run: ResultSet | str,
    *,
    search: str = "forward",
    neighbours: bool = True,
    progress: Callable[[str], None] = ignore_progress,
) -> list[dict[str, Any]]:
    """Return a row for each signal and field of `run`, sorted by gain ratio.

    Gain, gain ratio and χ² are computed from the jobs' counts over all mail, and the other scores from the training
    sample. The `wrapper` column is a rank from the wrapper method with the strategy `search`. If `neighbours` is false,
    Relief replaces ReliefF. `progress` is called with the name of each method.
    """
    run = open_run(run)
    sample = run.read_table(ds.SAMPLE)
    feature_names = run.settings.records.create_parser().feature_names
    sample = sample.take(sample.label != UNKNOWN)
    if min((sample.label == label).sum() for label in (BULK, PERSONAL)) < thresholds.Learning.MIN_EXAMPLES:
        raise InputError(
            f"{run.path}: ranking needs {thresholds.Learning.MIN_EXAMPLES} confident examples of each class"
        )

    is_nominal = np.arange(len(feature_names)) >= len(SIGNALS)
    columns = {}
    for method in ("relieff" if neighbours else "relief", f"wrapper-{search}", "importance"):
        progress(method)
        scores = score_features(
            method,
            bin_signals(sample),
            sample.label == BULK,
            get_validation_groups(sample),
            is_nominal,
            run.settings.seed,
        )
        columns[method.partition("-")[0]] = (
            1 + np.argsort(np.argsort(-scores)) if "wrapper" in method else scores
        ).tolist()

    return [
        {**row, **{name: column[feature_names.index(row["signal"])] for name, column in columns.items()}}
        for row in run.ranked_signals
        if row["signal"] in feature_names
    ]
