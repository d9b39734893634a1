"""A bounded sample of a run, and its matrix representations."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import search_sorted, take_bottom_k
from bulksift.features.core.hashing import mix64
from bulksift.features.core.rows import U64
from bulksift.features.signals.binning import compute_log_bins
from bulksift.features.tables import Texts, TrainingFeatures
from bulksift.models.cluster.distance import build_compact_matrix
from bulksift.models.cluster.vectors import build_text_vectors
from bulksift.models.learn.labels import derive_labels
from bulksift.models.tables import ClusterClasses, LabelledFeatures, Outcomes, Relations
from bulksift.mr import datasets as ds
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.report.volume import iterate_distinct_results
from bulksift.mr.store.loader import open_results

REPRESENTATIONS = ("tfidf", "tfidf-classic", "boolean", "lsi", "pca")
DENSE_REPRESENTATIONS = ("lsi", "pca")
DISTANCES = ("cosine", "euclidean", "manhattan", "mahalanobis")
_MAX_CLUSTER_MEMBERS = 100
_LSI_DIMENSIONS = 100
_PCA_DIMENSIONS = 15


class SampledMessages(LabelledFeatures, Texts):
    """Messages of a run, with their clustering and training features and their derived labels."""


class _SampleCandidates(Outcomes):
    """Clustering outcomes with a pseudo-random priority. The lowest priorities are sampled."""

    sample_priority: U64


class _SampleFeatures(Texts, TrainingFeatures):
    pass


def open_run(results: ResultSet | str) -> ResultSet:
    """Return `results` as a `ResultSet`, opening it if it is a path. Raise `InputError` if it is not clustered."""
    results = results if isinstance(results, ResultSet) else open_results(results)
    if not results.is_clustered:
        raise InputError(f"{results.path}: the workbench needs a run that was clustered, not only scored")
    return results


def sample_messages(result_set: ResultSet, sample_size: int, seed: int) -> SampledMessages:
    """Return a sample of at most `sample_size` messages of `result_set`, determined by `seed`.

    Clusters are sampled as units, up to `_MAX_CLUSTER_MEMBERS` messages each, since subsampling them would distort the
    density that the experiments measure.
    """
    if sample_size < 50:
        raise InputError(f"the sample must be at least 50 messages, not {sample_size}")

    candidates = _SampleCandidates.empty()
    for block in iterate_distinct_results(result_set):
        priorities = mix64(np.where(block.cluster != 0, block.cluster, block.message_key) + np.uint64(seed % 2**32))
        candidates = take_bottom_k(
            _SampleCandidates.concat([candidates, _SampleCandidates.from_tables(block, sample_priority=priorities)]),
            "sample_priority",
            "message_key",
            _MAX_CLUSTER_MEMBERS,
        ).take(slice(0, sample_size))
    candidates = candidates.sort_by_columns("message_key")

    messages = _SampleFeatures.concat(
        block.take(search_sorted(candidates.message_key, block.message_key)[0])
        for block in result_set.read_blocks(ds.FEATURES.project_columns(_SampleFeatures))
    ).sort_by_columns("message_key")
    if messages.row_count < 50:
        raise InputError(f"{result_set.path}: {messages.row_count} messages are too few for the workbench")

    # The stored cluster classes already exclude unrelated senders, so the campaigns' senders are not needed.
    members = Relations.from_tables(
        messages, candidates, message_key=messages.message_key, cluster=candidates.message_key
    )
    zero_keys = np.zeros(candidates.row_count, np.uint64)
    cluster_classes = ClusterClasses.from_tables(
        candidates,
        cluster=candidates.message_key,
        main_sender_hash=messages.sender_hash,
        forged_site=zero_keys,
        category=np.zeros(candidates.row_count, np.uint8),
    )
    labels = derive_labels(members, cluster_classes).with_columns(cluster=candidates.cluster)
    return SampledMessages.from_tables(messages, labels)


def build_term_matrix(result_set: ResultSet, messages: SampledMessages, **setting_overrides: Any) -> Any:
    """Return the sparse matrix of the clustering vectors of `messages`.

    The vectors use the vocabulary and settings of `result_set`, with `setting_overrides` applied.
    """
    settings = replace(result_set.settings, **setting_overrides)
    feature_names = settings.records.create_parser().feature_names
    ranked_indices = [
        feature_names.index(row["signal"]) for row in result_set.ranked_signals if row["signal"] in feature_names
    ]
    signals = sorted(ranked_indices[: settings.signals]) if "signals" in setting_overrides else result_set.best_signals
    return build_compact_matrix(build_text_vectors(messages, result_set.vocabulary, signals, settings))


def build_representation(
    result_set: ResultSet, messages: SampledMessages, representation: str, distance: str, seed: int
) -> tuple[Any, str]:
    """Return the `representation` matrix of `messages` from `result_set`, and the metric name for `distance`.

    `seed` seeds the dimensionality reduction. Mahalanobis distance is Euclidean distance after whitening.
    """
    if representation not in REPRESENTATIONS or distance not in DISTANCES:
        raise InputError(f"the representations are {', '.join(REPRESENTATIONS)}; the distances {', '.join(DISTANCES)}")
    if distance == "mahalanobis" and representation not in DENSE_REPRESENTATIONS:
        raise InputError(
            f"mahalanobis needs lsi or pca: {representation} has more terms than messages, so no inverse covariance"
        )

    if representation == "pca":
        matrix = make_pipeline(StandardScaler(), PCA(_PCA_DIMENSIONS, random_state=seed)).fit_transform(
            compute_log_bins(messages.signals).astype(float)
        )
    else:
        matrix = build_term_matrix(
            result_set,
            messages,
            weighting="classic" if representation == "tfidf-classic" else result_set.settings.weighting,
        )
    if representation == "boolean":
        matrix.data[:] = 1
    if representation == "lsi":
        matrix = (
            TruncatedSVD(min(_LSI_DIMENSIONS, min(matrix.shape) - 1), random_state=seed)
            .fit_transform(matrix)
            .astype(float)
        )

    if distance == "mahalanobis":
        return PCA(0.9999, whiten=True).fit_transform(matrix), "euclidean"
    return normalize(matrix) if distance == "cosine" else matrix, distance
