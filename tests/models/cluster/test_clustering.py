import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

import bulksift
from bulksift.features import thresholds
from bulksift.features.core.groups import estimate_distinct_counts, take_bottom_k
from bulksift.features.core.hashing import mix64
from bulksift.models.alternatives.canopies import CanopyDBSCAN
from bulksift.models.cluster import density
from bulksift.models.cluster.components import build_symmetric_arcs, find_components, find_star_centres, run_star_round
from bulksift.models.cluster.distance import build_compact_matrix
from bulksift.models.tables import Arcs, Edges, NearPairs, Proxies, Sketches
from bulksift.mr import datasets as ds
from fixtures.generator.corpus import generate_campaign, write_mbox


def assign_singleton_labels(labels, noise):
    numbers = np.unique(labels, return_inverse=True)[1]
    return np.where(labels == noise, -1 - np.arange(len(labels)), numbers)


def merge_in_rounds(sources, targets, shards):
    arcs = build_symmetric_arcs(sources, targets)
    for rounds in range(1, 200):
        steps = [
            run_star_round(arcs.take(arcs["message_key"] % shards == shard), rounds % 2 == 1) for shard in range(shards)
        ]
        if not any(unsettled for _, unsettled in steps):
            return find_star_centres(arcs), rounds
        edges = Arcs.concat(edges for edges, _ in steps)
        arcs = build_symmetric_arcs(edges["message_key"], edges["other"])
    raise AssertionError("no convergence")


@pytest.mark.parametrize("seed", range(12))
def test_rounds_agree_with_scipy_on_random_graphs(seed):
    rng = np.random.default_rng(seed)
    sources, targets = rng.integers(400, size=(2, rng.integers(1, 600)))
    labels = connected_components(coo_array((np.ones(len(sources)), (sources, targets)), (400, 400)), directed=False)[1]
    components, _ = merge_in_rounds(sources, targets, 1 + seed % 4)
    assert components["message_key"].tolist() == sorted({*sources, *targets})
    assert components["cluster"].tolist() == [
        np.flatnonzero(labels == labels[node])[0] for node in components["message_key"]
    ]
    assert find_components(sources, targets).cluster.tolist() == components["cluster"].tolist()


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_long_chain_merges_in_logarithmic_rounds(shuffled):
    chain = np.random.default_rng(0).permutation(2**14) if shuffled else np.arange(2**14)
    components, rounds = merge_in_rounds(chain[:-1], chain[1:], 3)
    assert components.row_count == 2**14 and not components["cluster"].any()
    assert rounds <= 2 * 14 + 2
    assert not find_components(chain[:-1], chain[1:]).cluster.any()


@pytest.mark.parametrize("min_points", [2, 3, 4, 7])
@pytest.mark.parametrize("seed", range(4))
def test_sharded_density_agrees_with_scikit_learn(seed, min_points):
    points = np.random.default_rng(seed).random((500, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    oracle = DBSCAN(eps=0.05, min_samples=min_points, metric="precomputed").fit(distances)
    low, high = np.nonzero(np.triu(distances <= 0.05, 1))
    edges, nodes, results = NearPairs(low=low + 1, high=high + 1, distance=distances[low, high]), np.arange(1, 501), []
    for shards in (1, 5):
        shared = edges["low"][edges["low"] % shards != edges["high"] % shards]
        parts = [
            density.contract_edges(edges.take(edges["high"] % shards == shard), shared, min_points)
            for shard in range(shards)
        ]
        clusters = density.find_clusters(Edges.concat(part[0] for part in parts), min_points)
        results.append(density.look_up_clusters(nodes, clusters, Proxies.concat(part[1] for part in parts)))
    actual_labels, core = results[0], oracle.core_sample_indices_
    assert (actual_labels == results[1]).all()
    assert ((actual_labels == 0) == (oracle.labels_ == -1)).all()
    assert adjusted_rand_score(actual_labels[core], oracle.labels_[core]) == 1


@pytest.mark.slow
def test_canopies_approximate_exact_dbscan(corpus, tmp_path, monkeypatch):
    settings = bulksift.Settings(series_eps=0)
    monkeypatch.setattr(thresholds.Indicators, "VARIED", 2)  # disables shared indicators
    small = bulksift.run(corpus("spamassassin"), tmp_path / "small", settings=settings)
    monkeypatch.setattr(thresholds.Canopy, "SMALL_RUN", 0)
    large = bulksift.run(corpus("spamassassin"), tmp_path / "large", settings=settings)
    records = small.read_table(ds.FEATURES)
    matrix = build_compact_matrix(small.build_vectors(records))
    exact = DBSCAN(eps=settings.eps, min_samples=settings.min_points, metric="cosine").fit_predict(matrix)
    for run, min_agreement in ((small, 0.98), (large, 0.97)):
        results = run.read_table(ds.RESULTS)
        actual_labels = results["cluster"][results["message_key"].searchsorted(records["message_key"])]
        agreement = adjusted_rand_score(assign_singleton_labels(exact, -1), assign_singleton_labels(actual_labels, 0))
        print("adjusted Rand index", agreement)
        assert agreement >= min_agreement
    changed_count = sum(
        small_row["verdict"] != large_row["verdict"]
        for small_row, large_row in zip(small.rows(), large.rows(), strict=True)
    )
    print("verdicts changed by a large run's fewer comparisons", changed_count)
    assert changed_count <= 0.002 * records.row_count


def test_a_small_campaign_is_clustered_inside_large_canopies():
    random = np.random.default_rng(0)
    texts = random.random((40_000, 300)) < 0.1  # all of the same stock phrases
    copies = random.choice(len(texts), (200, 5), replace=False)
    texts[copies] = texts[copies[:, :1]]
    labels = CanopyDBSCAN().fit(texts.astype(np.float32)).labels_[copies]
    assert ((labels == labels[:, :1]) & (labels >= 0)).mean() >= 0.98


def test_input_with_a_single_campaign_gives_a_single_cluster(tmp_path):
    run = bulksift.run(write_mbox(generate_campaign("spun", 4000, 1), tmp_path / "box"), tmp_path / "run")
    (campaign,) = run.campaigns()
    assert campaign["size"] >= 3990
    assert campaign["recipients"] == pytest.approx(4000, rel=0.1)


def test_distinct_counts_are_exact_when_small_and_close_when_large():
    sizes = [1, 1023, 50_000]
    values = mix64(np.concatenate([np.arange(1, size + 1, dtype=np.uint64) for size in sizes]))
    sketch = Sketches(cluster=np.tile(np.repeat([1, 2, 3], sizes), 2), value=np.tile(values, 2))
    sketch = take_bottom_k(sketch, "cluster", "value", thresholds.Evidence.SKETCH)
    counts = estimate_distinct_counts(sketch.cluster, sketch.value, np.array([1, 2, 3]), thresholds.Evidence.SKETCH)
    assert counts.tolist() == [1, 1023, pytest.approx(50_000, rel=0.1)]
