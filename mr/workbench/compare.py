"""Comparison of all clusterers and classifiers on one sample."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.tree import export_text

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import look_up_values
from bulksift.features.core.table import Array
from bulksift.models.alternatives import classifiers
from bulksift.models.alternatives import clusterers as catalogue
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN, get_validation_groups
from bulksift.models.learn.term_score import TermDocumentMatrix, assign_folds
from bulksift.models.learn.training import build_encoder, check_sample_size
from bulksift.models.metrics.classification import compute_classification_metrics
from bulksift.models.metrics.clustering import compute_silhouettes
from bulksift.models.settings import CLASSIFIERS, describe_missing_extra
from bulksift.mr.engines.engine import ignore_progress
from bulksift.mr.io.label_files import read_labels
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.report.evaluation import match_labelled_results
from bulksift.mr.settings import Settings
from bulksift.mr.workbench.plots import draw_dendrogram, draw_self_organising_map
from bulksift.mr.workbench.samples import (
    DENSE_REPRESENTATIONS,
    SampledMessages,
    build_representation,
    open_run,
    sample_messages,
)
from bulksift.mr.workbench.tune import ExperimentResults

MAX_SAMPLE_SIZE = 10_000  # several methods keep the full distance matrix in memory
_OPTIONAL_MODULES = {"kmedoids": "kmedoids", "som": "minisom", "som-hex": "minisom"}
_DENSE_ONLY_METHODS = catalogue.DENSE_INPUT_CLUSTERERS + classifiers.DENSE_INPUT_CLASSIFIERS


def _find_incompatibility(method_name: str, representation: str | None, distance_name: str) -> str | None:
    """Return the reason why `method_name` cannot run, or None if it can.

    The reason is an unsupported `representation` or `distance_name`, or a missing optional package.
    """
    if method_name in _DENSE_ONLY_METHODS and representation not in (None, *DENSE_REPRESENTATIONS):
        return f"{method_name} fits every dimension, so it needs lsi or pca and not {representation}"
    if method_name in catalogue.CENTROID_METHODS and distance_name == "manhattan":
        return f"{method_name} takes means, which do not minimise manhattan distance; kmedoids does"
    if method_name == "canopy-dbscan" and (representation in DENSE_REPRESENTATIONS or distance_name != "cosine"):
        return f"{method_name} hashes terms, so it needs a term representation and cosine"
    return (
        describe_missing_extra(_OPTIONAL_MODULES[method_name], method_name)
        if method_name in _OPTIONAL_MODULES
        else None
    )


def _compute_purity(cluster_ids: Array, labels: Array) -> float | None:
    """Return the fraction of labelled, clustered messages whose label is the majority label of their cluster.

    `cluster_ids` and `labels` have one element per message. Returns None if no message is both labelled and clustered.
    """
    is_counted = (cluster_ids >= 0) & (labels != UNKNOWN)
    contingency = np.bincount(
        2 * cluster_ids[is_counted] + labels[is_counted], minlength=2 * cluster_ids.max() + 2
    ).reshape(-1, 2)
    return float(contingency.max(axis=1).sum() / is_counted.sum()) if is_counted.any() else None


def _relabel_noise_as_singletons(cluster_ids: Array, is_noise: Array) -> Array:
    """Return `cluster_ids` renumbered from 0, with a unique negative id wherever `is_noise` is true."""
    return np.where(is_noise, -1 - np.arange(len(cluster_ids)), np.unique(cluster_ids, return_inverse=True)[1])


class _Comparison:
    """Evaluates clusterers and classifiers on one sample of messages, and collects their `results`."""

    def __init__(
        self,
        result_set: ResultSet,
        messages: SampledMessages,
        settings: Settings,
        representation: str | None,
        distance: str,
    ) -> None:
        """Prepare to compare methods on the sample `messages` of `result_set` with `settings`.

        `representation` names the feature matrix, or is None for each method's default. `distance` names the metric.
        """
        self.result_set = result_set
        self.messages = messages
        self.settings = settings
        self.results = ExperimentResults()
        self.representation = representation
        self.distance = distance
        self.bulk_labels = np.where(messages.label == UNKNOWN, np.nan, messages.label == BULK)
        self._representations: dict[str, tuple[Any, str, Array]] = {}

    def get_representation(self, representation: str) -> tuple[Any, str, Array]:
        """Return the feature matrix, the metric and the pairwise distances for `representation`, cached."""
        if representation not in self._representations:
            matrix, metric = build_representation(
                self.result_set, self.messages, representation, self.distance, self.settings.seed
            )
            self._representations[representation] = matrix, metric, pairwise_distances(matrix, metric=metric)
        return self._representations[representation]

    def evaluate_clusterer(self, method_name: str, cluster_count: int) -> dict[str, Any]:
        """Fit the clusterer `method_name` with `cluster_count` clusters, and return a row of quality metrics.

        For self-organising maps and linkage methods, a plot is added to `self.results`.
        """
        messages = self.messages
        settings = self.settings
        representation = self.representation or (
            "lsi" if method_name in _DENSE_ONLY_METHODS or self.distance == "mahalanobis" else "tfidf"
        )
        matrix, metric, distances = self.get_representation(representation)

        eps = settings.eps
        is_in_campaign = messages.campaign != 0
        if (representation, metric) != ("tfidf", "cosine"):
            # Choose the radius at which the number of core points equals the number of campaign messages.
            k_distances = np.partition(distances, settings.min_points - 1, axis=1)[:, settings.min_points - 1]
            eps = max(float(np.quantile(k_distances, max(is_in_campaign.mean(), 0.05))), 1e-6)

        start_time = time.perf_counter()
        if method_name == "random":
            cluster_ids = np.random.default_rng(settings.seed).integers(cluster_count, size=messages.row_count)
        else:
            estimator = catalogue.build_clusterer(
                method_name,
                cluster_count,
                metric,
                min(eps, 0.9) if method_name == "canopy-dbscan" else eps,
                settings.min_points,
                settings.seed,
            )
            cluster_ids = estimator.fit_predict(matrix).astype(np.int64)
        seconds = time.perf_counter() - start_time
        member_indices = np.flatnonzero(cluster_ids >= 0)

        if method_name.startswith("som"):
            self.results.plots[method_name] = draw_self_organising_map(estimator, self.bulk_labels)
        if method_name.endswith("-linkage"):
            self.results.plots[method_name] = draw_dendrogram(
                matrix, metric, method_name.removesuffix("-linkage"), self.bulk_labels, get_validation_groups(messages)
            )

        silhouettes = compute_silhouettes(
            distances[np.ix_(member_indices, member_indices)], cluster_ids[member_indices], "precomputed"
        )
        return {
            "clusterer": method_name,
            "on": representation,
            "clusters": len(np.unique(cluster_ids[member_indices])),
            "noise": float((cluster_ids < 0).mean()),
            "silhouette": None if silhouettes is None else float(silhouettes.mean()),
            "purity": _compute_purity(cluster_ids, messages.label),
            "rand_index": adjusted_rand_score(
                _relabel_noise_as_singletons(messages.campaign, ~is_in_campaign),
                _relabel_noise_as_singletons(cluster_ids, cluster_ids < 0),
            ),
            "seconds": seconds,
        }

    def evaluate_classifiers(
        self, method_names: Sequence[str], progress: Callable[[str], None]
    ) -> list[dict[str, Any]]:
        """Cross-validate each of `method_names` and a random baseline, and return a row of metrics for each.

        `progress` is called with the name of each method.
        """
        settings = self.settings
        labelled_indices = np.flatnonzero(self.messages.label != UNKNOWN)
        sample = self.messages.take(labelled_indices)
        labels = sample.label
        metric = "manhattan" if self.distance == "manhattan" else "euclidean"
        feature_names = None
        folds = assign_folds(get_validation_groups(sample), labels)

        if self.representation:
            full_matrix, metric, _ = self.get_representation(self.representation)
            matrix = full_matrix[labelled_indices]
        else:
            term_matrix = TermDocumentMatrix(sample)
            encoder, matrix = build_encoder(
                sample, term_matrix, labels, term_matrix.fit_term_score(labels, folds, settings.seed), settings
            )
            feature_names = [
                "term score",
                *(
                    f"{name} (bin)" if isinstance(name, str) else f"term {name:08x}"
                    for name in encoder.get_feature_names()
                ),
            ]

        rows = []
        for method in (*method_names, "random"):
            progress(method)
            estimator = (
                DummyClassifier(strategy="stratified", random_state=settings.seed)
                if method == "random"
                else classifiers.build_classifier(method, settings, metric)
            )

            start_time = time.perf_counter()
            scores = cross_val_predict(
                estimator, matrix, labels == BULK, cv=PredefinedSplit(folds), method="predict_proba"
            )[:, 1]
            seconds = time.perf_counter() - start_time

            metrics = compute_classification_metrics(labels == BULK, scores > 0.5, scores)
            rows.append(
                {
                    "classifier": method,
                    **{name: metrics[name] for name in ("precision", "recall", "f1", "personal_flagged", "roc_area")},
                    "seconds": seconds,
                }
            )
            if method.startswith("tree"):
                fitted_tree = estimator.fit(matrix, labels == BULK)
                self.results.rules[method] = export_text(
                    fitted_tree,
                    feature_names=feature_names,
                    class_names=["personal", "bulk"],
                    max_depth=50,
                    show_weights=True,
                )
        return rows


def compare(
    run: ResultSet | str,
    *,
    labels: str | None = None,
    methods: Sequence[str] = (),
    representation: str | None = None,
    distance: str = "cosine",
    sample: int = 2000,
    clusters: int | None = None,
    settings: Settings | None = None,
    progress: Callable[[str], None] = ignore_progress,
) -> ExperimentResults:
    """Evaluate the clusterers and classifiers `methods` (by default all) on `run`, and return the results.

    `sample` is the maximum message count, `clusters` the cluster count, and `labels` the path of a CSV file of true
    labels. `settings` replaces the settings of `run`, and `progress` is called with the name of each step.

    A method that is incompatible with `representation` and `distance`, or whose package is missing, raises `InputError`
    if it is in `methods`, and is otherwise skipped with a note.
    """
    run = open_run(run)
    all_methods = catalogue.CLUSTERERS + CLASSIFIERS
    if unknown_methods := [method for method in methods if method not in all_methods]:
        raise InputError(f"{unknown_methods[0]}: not a method; they are {', '.join(all_methods)}")

    incompatibilities = {
        method: reason
        for method in methods or all_methods
        if (reason := _find_incompatibility(method, representation, distance))
    }
    if methods and incompatibilities:
        raise InputError(next(iter(incompatibilities.values())))
    if sample > MAX_SAMPLE_SIZE:
        raise InputError(
            f"the sample may be at most {MAX_SAMPLE_SIZE:,} messages, since some methods store all their distances"
        )
    selected_methods = [method for method in methods or all_methods if method not in incompatibilities]

    progress("drawing the sample")
    settings = settings or run.settings
    messages = sample_messages(run, sample, settings.seed)
    ground_truth = "the run's own campaigns and conversations, which favours methods like its own"
    if labels:
        user_labels, unmatched = match_labelled_results(run, read_labels(labels))
        true_labels = np.where(user_labels.bulk, BULK, PERSONAL)
        messages = messages.with_columns(
            label=look_up_values(
                user_labels.message_key, true_labels, messages.message_key, np.full(messages.row_count, UNKNOWN)
            )
        )
        ground_truth = f"the labels, of which {len(unmatched):,} match no message"

    comparison = _Comparison(run, messages, settings, representation, distance)
    results = comparison.results
    clusters = clusters or max(len(np.unique(messages.campaign)), 2)
    if not 2 <= clusters < messages.row_count:
        raise InputError(f"the number of clusters must be from 2 to {messages.row_count - 1}")
    results.notes += [
        f"A sample of {messages.row_count:,} messages, judged by {ground_truth}.",
        *(f"Left out: {reason}." for reason in incompatibilities.values()),
    ]

    with warnings.catch_warnings(action="ignore"):  # duplicate messages are identical points, which cause warnings
        if clusterer_names := [method for method in selected_methods if method in catalogue.CLUSTERERS]:
            for method in (*clusterer_names, "random"):
                progress(method)
                results.tables.setdefault("Clusterers", []).append(comparison.evaluate_clusterer(method, clusters))
        if classifier_names := [method for method in selected_methods if method in CLASSIFIERS]:
            if skip_reason := check_sample_size(messages.label):
                results.notes.append(f"No classifier is compared: {skip_reason}.")
            else:
                results.tables["Classifiers, by three folds that split no cluster"] = comparison.evaluate_classifiers(
                    classifier_names, progress
                )
    return results
