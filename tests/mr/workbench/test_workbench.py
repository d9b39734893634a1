import sys
import xml.dom.minidom
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis
from scipy.stats import chi2_contingency
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import bulksift
from bulksift.features.selection.gain import compute_chi_squared, count_contingency
from bulksift.features.selection.relief import compute_relief_weights
from bulksift.models.alternatives.canopies import Canopies
from bulksift.models.alternatives.classifiers import convert_classifier_to_onnx
from bulksift.models.alternatives.clusterers import CLUSTERERS
from bulksift.models.learn.inference import create_session
from bulksift.models.learn.selection import score_features
from bulksift.models.settings import CLASSIFIERS, SELECTIONS
from bulksift.mr.workbench.samples import build_representation, build_term_matrix, sample_messages
from fixtures.weather import WEATHER
from tests.helpers import read_printed_rows, read_refusal, run_cli

ONNX_CLASSIFIERS = [name for name in CLASSIFIERS[1:] if not name.startswith("naive-bayes-")]


def test_chi_squared_matches_the_weather_table_and_scipy():
    outlook, play = (np.unique([row[index] for row in WEATHER], return_inverse=True)[1] for index in (0, 4))
    (statistic,), (degrees,) = compute_chi_squared(count_contingency(outlook[:, None], play, 9))
    assert (statistic, degrees) == (pytest.approx(3.5467, abs=5e-5), 2)
    counts = np.random.default_rng(0).integers(1, 50, size=(5, 3))
    assert compute_chi_squared(counts)[0] == pytest.approx(chi2_contingency(counts).statistic)


@pytest.mark.parametrize("method", SELECTIONS)
def test_each_selection_finds_the_planted_features(method):
    rng = np.random.default_rng(0)
    bulk, bins = rng.random(600) < 0.4, rng.integers(3, size=(600, 10))
    bins[:, [2, 7]] += 2 * bulk[:, None]
    scores = score_features(method, bins, bulk, np.arange(600, dtype=np.uint64), np.zeros(10, bool), 0)
    assert set(np.argsort(-scores)[:2]) == {2, 7}


def test_relief_detects_feature_interactions():
    bits = np.random.default_rng(0).integers(2, size=(400, 5))
    weights = compute_relief_weights(bits, bits[:, 0] ^ bits[:, 1], np.ones(5, bool))
    assert weights[:2].min() > 0.3 > weights[2:].max()


@pytest.mark.parametrize("name", CLUSTERERS[1:])
def test_each_clusterer_finds_separate_blobs(name):
    points, truth = make_blobs(200, centers=[(0, 0), (0, 9), (9, 0), (9, 9)], cluster_std=0.3, random_state=0)
    predicted_labels = clone(bulksift.clusterer(name, 4, "euclidean", eps=2.5, min_points=25)).fit_predict(points)
    assert adjusted_rand_score(truth, predicted_labels) > 0.95


def test_canopies_overlap_and_their_centres_are_separated():
    line = np.arange(30.0)[:, None]
    fitted = Canopies(loose=5, tight=2, metric="euclidean").fit(line)
    assert np.diff(np.sort(fitted.centres_)).min() > 2 and sum(map(len, fitted.canopies_)) > 30
    assert np.abs(fitted.centres_[fitted.labels_] - line[:, 0]).max() <= 2


def test_the_estimator_agrees_with_exact_dbscan(example_run):
    matrix = build_term_matrix(example_run, sample_messages(example_run, 900, 0))
    actual_labels, expected_labels = (
        clone(bulksift.CanopyDBSCAN()).fit_predict(matrix),
        DBSCAN(0.4, min_samples=3, metric="cosine").fit_predict(matrix),
    )
    assert expected_labels.max() > 10 and adjusted_rand_score(expected_labels, actual_labels) > 0.99


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_each_classifier_fits_and_round_trips_through_onnx(name):
    points, truth = make_moons(600, noise=0.1, random_state=0)
    points = points.astype(np.float32)
    fitted = clone(bulksift.classifier(name)).fit(points[:400], truth[:400])
    assert (fitted.predict(points[400:]) == truth[400:]).mean() > 0.75
    if name in ONNX_CLASSIFIERS:
        (onnx_probabilities,) = create_session(convert_classifier_to_onnx(fitted, 2).SerializeToString()).run(
            None, {"features": points[400:]}
        )
        # float32 may break a tie between neighbours the other way.
        assert (np.abs(onnx_probabilities[:, 0] - fitted.predict_proba(points[400:])[:, 1]) > 2e-3).sum() <= 1


def test_priors_and_the_trees_limits_apply():
    points, truth = make_moons(300, noise=0.4, random_state=0)
    for name in ("naive-bayes", "naive-bayes-histogram", "naive-bayes-kernel", "gaussian-bayes"):
        positive_counts = [
            bulksift.classifier(name, bulksift.Settings(bulk_prior=prior)).fit(points, truth).predict(points).sum()
            for prior in (0.05, 0.5, 0.95)
        ]
        assert positive_counts[0] < positive_counts[1] < positive_counts[2]
    points[::7, 0] = np.nan
    full, *limited = (
        bulksift.classifier("tree", bulksift.Settings(**limit)).fit(points, truth).get_n_leaves()
        for limit in ({}, {"max_depth": 2}, {"min_leaf": 40}, {"pruning": 0.02})
    )
    assert max(limited) < full / 3


def test_representations_match_their_definitions(example_run):
    records = sample_messages(example_run, 300, 0)
    assert set(build_representation(example_run, records, "boolean", "manhattan", 0)[0].data) == {1}
    terms, latent = (build_representation(example_run, records, name, "euclidean", 0)[0] for name in ("tfidf", "lsi"))
    assert np.linalg.norm(latent[:, :5], axis=0) == pytest.approx(
        np.linalg.svd(terms.toarray(), compute_uv=False)[:5], rel=1e-3
    )
    plain, whitened = (
        build_representation(example_run, records, "pca", distance, 0)[0] for distance in ("euclidean", "mahalanobis")
    )
    assert np.linalg.norm(whitened[0] - whitened[1]) == pytest.approx(
        mahalanobis(plain[0], plain[1], np.linalg.inv(np.cov(plain.T))), rel=1e-3
    )


@pytest.mark.slow
def test_select_tune_and_compare_produce_valid_settings(example_run, mbox, tmp_path):
    assert {"gain", "gain_ratio", "chi2", "relieff", "wrapper", "importance"} < set(
        read_printed_rows("select", example_run.path, "--json")[0]
    )
    table = run_cli("compare", example_run.path, "--sample", 400, "--plots", tmp_path).stdout.decode()
    assert {*CLUSTERERS, *CLASSIFIERS, "random"} <= {
        line.split()[0] for line in table.splitlines() if line
    } and "own campaigns" in table
    settings = run_cli("tune", example_run.path, "--plots", tmp_path).stdout
    (tmp_path / "tuned.toml").write_bytes(settings + b'classifier = "svm-rbf"\nselection = "relieff"\n')
    run_cli("run", mbox, "-o", tmp_path / "run", "--config", tmp_path / "tuned.toml")
    assert bulksift.load_model(tmp_path / "run").metadata.classifier == "svm-rbf"
    assert (
        read_printed_rows("evaluate", tmp_path / "run", "--labels", mbox.with_name("labels.csv"), "--json")[0]["f1"]
        > 0.97
    )
    assert len([xml.dom.minidom.parse(str(path)) for path in tmp_path.glob("*.svg")]) == 13
    assert "weights: [" in Path(tmp_path, "tree.txt").read_text()


@pytest.mark.parametrize(
    ("representation", "distance"), [("boolean", "manhattan"), ("pca", "mahalanobis"), ("tfidf-classic", "euclidean")]
)
@pytest.mark.slow
def test_other_representations_and_distances_run(example_run, mbox, representation, distance):
    study = bulksift.compare(
        example_run, labels=mbox.with_name("labels.csv"), representation=representation, distance=distance, sample=200
    )
    clusterers, learners = study.tables.values()
    assert len(clusterers) + len(learners) + len(study.notes) == len(CLUSTERERS) + len(CLASSIFIERS) + 3
    assert max(row["roc_area"] for row in learners) > learners[-1]["roc_area"]


@pytest.mark.slow
def test_invalid_workbench_options_are_rejected_with_the_reason(example_run, mbox, tmp_path):
    assert "kmedoids does" in read_refusal(
        "compare", example_run.path, "--methods", "kmeans", "--distance", "manhattan"
    )
    assert "no inverse covariance" in read_refusal(
        "compare", example_run.path, "--representation", "boolean", "--distance", "mahalanobis"
    )
    (tmp_path / "my.toml").write_text('classifier = "naive-bayes-kernel"')
    process = run_cli("run", mbox, "-o", tmp_path / "run", "--config", tmp_path / "my.toml", status=2)
    assert process.stderr.startswith(b"bulksift: naive-bayes-kernel has no ONNX form")


def test_a_method_with_a_missing_package_is_skipped_and_reported(example_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "minisom", None)
    study = bulksift.compare(example_run, sample=100)
    assert "som" not in [row["clusterer"] for row in study.tables["Clusterers"]]
    assert any(note.startswith("Left out: som needs minisom") for note in study.notes)
