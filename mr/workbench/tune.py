"""The thesis's six experiments on a sample of a run, and the settings that they recommend."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.neighbors import NearestNeighbors

from bulksift.features.core.groups import rank_within_group
from bulksift.features.signals.flags import MessageFlag
from bulksift.models.alternatives.canopies import CanopyDBSCAN
from bulksift.models.learn.forest import get_tree_options, train_forest
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN, get_validation_groups
from bulksift.models.learn.term_score import TermDocumentMatrix, assign_folds
from bulksift.models.learn.training import build_encoder, check_sample_size
from bulksift.models.metrics.classification import compute_classification_metrics
from bulksift.models.metrics.clustering import compute_silhouettes
from bulksift.mr import datasets as ds
from bulksift.mr.engines.engine import ignore_progress
from bulksift.mr.io.result_set import ResultSet, load_latest_forest
from bulksift.mr.report import charts
from bulksift.mr.settings import Execution, Settings
from bulksift.mr.workbench.samples import SampledMessages, build_term_matrix, open_run, sample_messages

Rows = list[dict[str, Any]]
_EPS_VALUES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_MIN_POINTS_VALUES = (2, 3, 5, 10)
_MAX_THREADS = 4  # each keeps a sample's distances in memory
_MAX_PERSONAL_CLUSTERED = 0.01
_MIN_SILHOUETTE = 0.8


@dataclass
class ExperimentResults:
    """The tables, plots and notes that `tune` or `compare` produces."""

    tables: dict[str, Rows] = field(default_factory=dict)
    plots: dict[str, str] = field(default_factory=dict)  # SVG documents, by name
    rules: dict[str, str] = field(default_factory=dict)  # each decision tree as text, by method
    notes: list[str] = field(default_factory=list)
    settings: Settings | None = None  # the settings that `tune` recommends

    def add_plot(self, plot_name: str, rows: Rows, x_column: str, *y_columns: str, include_zero: bool = True) -> None:
        """Add the line chart `plot_name`, which plots `y_columns` of `rows` against `x_column`.

        The y axis includes 0 if `include_zero` is true.
        """
        series = {
            y_column.replace("_", " "): [(row[x_column], row[y_column]) for row in rows if row[y_column] is not None]
            for y_column in y_columns
        }
        self.plots[plot_name] = charts.draw_line_chart(plot_name, series, x_column.replace("_", " "), include_zero)


def _evaluate_clustering(term_matrix: Any, true_labels: np.ndarray, eps: float, min_points: int) -> dict[str, Any]:
    """Cluster `term_matrix` with `eps` and `min_points`, and return quality metrics against `true_labels`."""
    cluster_ids = CanopyDBSCAN(eps, min_points).fit_predict(term_matrix)
    member_indices = np.flatnonzero(cluster_ids >= 0)
    silhouettes = (
        compute_silhouettes(term_matrix[member_indices], cluster_ids[member_indices]) if len(member_indices) else None
    )
    is_personal = true_labels == PERSONAL

    return {
        "clusters": int(cluster_ids.max()) + 1,
        "noise": float((cluster_ids < 0).mean()),
        "silhouette": None if silhouettes is None else float(silhouettes.mean()),
        "conversations_clustered": float((cluster_ids >= 0)[is_personal].mean()) if is_personal.any() else 0.0,
    }


def _run_experiments_in_parallel(
    run_experiment: Callable[[Any], dict[str, Any]], parameter_values: Iterable[Any]
) -> Rows:
    """Call `run_experiment` on each of `parameter_values` in a thread pool, and return the result rows in order."""
    with ThreadPoolExecutor(min(Execution().usable_cores, _MAX_THREADS)) as pool:
        return list(pool.map(run_experiment, parameter_values))


def _truncate_terms(messages: SampledMessages, max_terms: int) -> SampledMessages:
    """Return `messages` with only the first `max_terms` terms of each message."""
    is_retained = rank_within_group(messages.terms.row_indices) < max_terms
    return messages.with_columns(
        **{name: messages[name].filter_values(is_retained) for name in ("terms", "counts", "term_positions")}
    )


def _evaluate_vector_sizes(results: ExperimentResults, result_set: ResultSet, messages: SampledMessages) -> None:
    """Cluster `messages` from `result_set` with varying term and signal counts, and add the metrics to `results`."""
    settings = result_set.settings
    has_textless_records = bool((messages.message_flags & MessageFlag.TEXTLESS_RECORD > 0).any())

    def evaluate_messages(messages: SampledMessages, **overrides: Any) -> dict[str, Any]:
        """Return the clustering metrics of `messages`, vectorized with the setting `overrides`."""
        return _evaluate_clustering(
            build_term_matrix(result_set, messages, **overrides), messages.label, settings.eps, settings.min_points
        )

    term_count_rows = _run_experiments_in_parallel(
        lambda max_terms: {"terms": max_terms, **evaluate_messages(_truncate_terms(messages, max_terms))},
        (4, 8, 16, 32, 64, 128, 256),
    )

    signal_shares = (0.0,) if has_textless_records else (0.1, 0.3)
    signal_count_rows = _run_experiments_in_parallel(
        lambda case: {**case, **evaluate_messages(messages, **case)},
        [{"signals": count, "signal_share": share} for share in signal_shares for count in (5, 20, 50, 200)],
    )

    results.tables |= {
        "2. Clusters by the terms kept of each message": term_count_rows,
        "2. Clusters by the signals in the vector": signal_count_rows,
    }
    results.add_plot("vector-size", term_count_rows, "terms", "clusters")


def _tune_dbscan_parameters(
    results: ExperimentResults, result_set: ResultSet, messages: SampledMessages
) -> dict[str, Any]:
    """Grid-search `eps` and `min_points` on `messages` from `result_set`, and return the recommended setting overrides.

    The tables and plots are added to `results`.
    """
    matrix = build_term_matrix(result_set, messages)
    settings = result_set.settings

    grid = [(eps, settings.min_points) for eps in _EPS_VALUES] + [
        (settings.eps, count) for count in _MIN_POINTS_VALUES if count != settings.min_points
    ]
    rows = _run_experiments_in_parallel(
        lambda case: {**case, **_evaluate_clustering(matrix, messages.label, **case)},
        [{"eps": eps, "min_points": count} for eps, count in grid],
    )
    results.tables["3. eps and min_points"] = rows
    results.add_plot("eps", rows[: len(_EPS_VALUES)], "eps", "noise", "silhouette", "conversations_clustered")

    with config_context(working_memory=64):
        k_distances = np.sort(
            NearestNeighbors(n_neighbors=min(settings.min_points, messages.row_count) - 1, metric="cosine")
            .fit(matrix)
            .kneighbors()[0][:, -1]
        )
    curve = [
        {"share_of_messages": share, "k_distance": float(np.quantile(k_distances, share))}
        for share in np.linspace(0, 1, 101)
    ]
    results.add_plot("k-distance", curve, "share_of_messages", "k_distance")

    acceptable_rows = [
        row
        for row in rows[: len(_EPS_VALUES)]
        if row["conversations_clustered"] <= _MAX_PERSONAL_CLUSTERED and (row["silhouette"] or 0) >= _MIN_SILHOUETTE
    ]
    criterion = (
        f"the largest with at most {_MAX_PERSONAL_CLUSTERED:.0%} of conversation mail clustered "
        f"and a silhouette of {_MIN_SILHOUETTE}"
    )
    results.notes.append(
        f"eps is {criterion}."
        if acceptable_rows
        else f"eps is unchanged, since there is none that would be {criterion}."
    )
    return {"eps": acceptable_rows[-1]["eps"]} if acceptable_rows else {}


def _measure_durations(process_messages: Callable[[int], object], max_message_count: int) -> Rows:
    """Return rows with the duration of `process_messages` at 1/8, 1/4, 1/2 and all of `max_message_count`."""
    rows = []
    for message_count in (max_message_count // 8, max_message_count // 4, max_message_count // 2, max_message_count):
        start_time = time.perf_counter()
        process_messages(message_count)
        rows.append({"messages": message_count, "milliseconds": round(1000 * (time.perf_counter() - start_time))})
    return rows


def _tune_forest(results: ExperimentResults, result_set: ResultSet) -> dict[str, Any]:
    """Evaluate values of the settings `features` and `trees`, and return the recommended setting overrides.

    The forests are fitted to the training sample of `result_set`. The tables and plots are added to `results`.
    """
    sample = result_set.read_table(ds.SAMPLE)
    current_settings = result_set.settings
    sample = sample.take(sample.label != UNKNOWN)
    if skip_reason := check_sample_size(sample.label):
        results.notes.append(f"The forest is not tuned: {skip_reason}.")
        return {}

    term_matrix = TermDocumentMatrix(sample)
    labels = sample.label
    groups = get_validation_groups(sample)
    overrides = {}
    term_score = term_matrix.fit_term_score(labels, assign_folds(groups, labels), current_settings.seed)

    for name, values in (("features", (5, 10, 20, 40, 60, 100, 200)), ("trees", (5, 10, 25, 50, 100, 200))):
        rows: Rows = []
        for value in values:
            settings = Settings(**{**vars(current_settings), name: value})
            matrix = build_encoder(sample, term_matrix, labels, term_score, settings)[1]
            oob_scores = train_forest(
                matrix,
                labels == BULK,
                groups,
                settings.trees,
                settings.seed,
                settings.execution.usable_cores,
                **get_tree_options(settings),
            ).out_of_bag

            has_score = ~np.isnan(oob_scores)
            metrics = compute_classification_metrics(
                labels[has_score] == BULK, oob_scores[has_score] > 0.5, oob_scores[has_score]
            )
            rows.append(
                {
                    name: value,
                    "precision": metrics["precision"],
                    "recall": metrics["recall"],
                    "out_of_bag_error": metrics["error_rate"],
                    "error_at_most": metrics["intervals"]["error_rate"][1],
                }
            )

        results.tables[f"5. The forest by its {name}"] = rows
        results.add_plot(name, rows, name, "precision", "recall", include_zero=False)

        best_row = min(rows, key=lambda row: row["out_of_bag_error"])
        current_row = min(rows, key=lambda row: abs(row[name] - getattr(current_settings, name)))
        if current_row["out_of_bag_error"] > best_row["error_at_most"]:
            overrides[name] = best_row[name]
    results.notes.append(
        "features and trees change only if the run's own are worse than the best beyond its 95% interval."
    )
    return overrides


def tune(
    run: ResultSet | str, *, sample: int = 8000, seed: int = 0, progress: Callable[[str], None] = ignore_progress
) -> ExperimentResults:
    """Run the six tuning experiments on `run`, and return their results and the recommended settings.

    `sample` is the maximum message count, `seed` seeds the sampling, and `progress` is called with the name of each
    step.
    """
    run = open_run(run)
    results = ExperimentResults()

    progress("drawing the sample")
    messages = sample_messages(run, sample, seed)
    results.notes.append(
        f"A sample of {messages.row_count:,} messages, judged by the run's own campaigns and conversations."
    )

    top_signals = [{name: row[name] for name in ("signal", "gain_ratio")} for row in run.ranked_signals[:12]]
    results.tables["1. Features by gain ratio"] = top_signals
    results.plots["gain-ratio"] = charts.draw_bar_chart(
        "Gain ratio", {row["signal"]: row["gain_ratio"] for row in top_signals}
    )

    progress("the size of the vector")
    _evaluate_vector_sizes(results, run, messages)

    progress("eps and min_points")
    overrides = _tune_dbscan_parameters(results, run, messages)

    progress("clustering time")
    matrix = build_term_matrix(run, messages)
    estimator = CanopyDBSCAN(run.settings.eps, run.settings.min_points)
    rows = results.tables["4. Clustering time"] = _measure_durations(
        lambda size: estimator.fit(matrix[:size]), messages.row_count
    )
    results.add_plot("clustering-time", rows, "messages", "milliseconds")

    progress("features and trees")
    overrides |= _tune_forest(results, run)

    if run.latest_trained_run.manifest.has_model:
        progress("scoring time")
        model = load_latest_forest(run)
        rows = results.tables["6. Scoring time"] = _measure_durations(
            lambda size: model.classify_features(messages.take(slice(0, size))), messages.row_count
        )
        results.add_plot("scoring-time", rows, "messages", "milliseconds")

    results.settings = replace(run.settings, **overrides)
    return results
