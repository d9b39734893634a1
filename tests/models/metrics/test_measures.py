import csv

import numpy as np
import pytest
from sklearn import metrics

from bulksift.features.core.errors import InputError
from bulksift.models.metrics.classification import (
    compute_classification_metrics,
    compute_confusion_metrics,
    count_top_positives,
)
from bulksift.models.metrics.clustering import compute_partition_metrics
from bulksift.mr.io.label_files import read_labels
from tests.helpers import read_printed_rows, read_refusal, run_cli


def test_the_reference_confusion_matrix():
    actual = compute_confusion_metrics(np.array([[1500, 50], [150, 300]]))
    assert [actual["error_rate"], actual["global_accuracy"], actual["average_accuracy"]] == pytest.approx(
        [0.1, 0.9, 0.8172], abs=5e-5
    )
    assert count_top_positives(np.arange(2000) < 1550, np.zeros(2000), np.array([200, 400])).tolist() == [155, 310]
    assert actual["intervals"]["error_rate"] == pytest.approx([0.0876, 0.1139], abs=1e-4)


def test_classification_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    bulk = rng.random(1000) < 0.3
    scores = rng.normal(bulk * 1.5)
    predicted_bulk, ranking = scores > 0.6, np.argsort(-scores)
    actual = compute_classification_metrics(bulk, predicted_bulk, scores, alpha=4)
    assert actual["confusion"] == metrics.confusion_matrix(bulk, predicted_bulk, labels=[True, False]).tolist()
    expected = {
        "precision": metrics.precision_score(bulk, predicted_bulk),
        "recall": metrics.recall_score(bulk, predicted_bulk),
        "f1": metrics.f1_score(bulk, predicted_bulk),
        "f_alpha": metrics.fbeta_score(bulk, predicted_bulk, beta=2),
        "e": 1 - metrics.f1_score(bulk, predicted_bulk),
        "average_accuracy": metrics.balanced_accuracy_score(bulk, predicted_bulk),
        "break_even": bulk[ranking[: bulk.sum()]].mean(),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert actual["lift"][1] == pytest.approx(bulk[ranking[:200]].mean() / bulk.mean()) and actual["gain"][-1] == 1
    assert all(low < actual[name] < high for name, (low, high) in actual["intervals"].items())


def test_cluster_measures_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=200)
    points = rng.normal(size=(200, 6)) + 3 * np.eye(6)[labels]
    actual = compute_partition_metrics(points, labels)
    assert actual["cohesion"] + actual["separation"] == pytest.approx(((points - points.mean(axis=0)) ** 2).sum())
    assert actual["separation"] / actual["cohesion"] * 196 / 3 == pytest.approx(
        metrics.calinski_harabasz_score(points, labels)
    )
    assert actual["silhouette"] > 0.3 > 0 > actual["random"]["silhouette"]


def test_evaluate_measures_the_run(example_run, mbox):
    with open(mbox.with_name("labels.csv")) as table:
        truth = {row["source"]: row["label"] == "bulk" for row in csv.DictReader(table)}
    rows = list(example_run.rows())
    bulk = [truth[row["source"].rpartition("/")[2]] for row in rows]
    (actual,) = read_printed_rows("evaluate", example_run.path, "--labels", mbox.with_name("labels.csv"), "--json")
    assert actual["f1"] == pytest.approx(metrics.f1_score(bulk, [row["verdict"] == "bulk" for row in rows]))
    assert (
        actual["campaign_members"]["messages"]
        == example_run.summary["in_campaigns"]
        == 900 - actual["other_mail"]["messages"]
    )
    assert actual["clusters"]["silhouette"] > 0.5 and actual["unmatched_labels"] == []


@pytest.mark.parametrize(
    "text",
    [
        "source,label\nin/a.eml,bulk\nb.eml,personal\n",
        '\ufeffMy labels;;\r\n;;\r\nNote;LABEL; Source \r\n"x;y";Bulk;in\\a.eml\r\n;;\r\n;;c.eml\r\n;Personal ;./b.eml\r\n',
        "label\tsource\rbulk\tin/a.eml\rham\tb.eml",
    ],
)
def test_label_file_format_variants_are_equivalent(tmp_path, text):
    (tmp_path / "l.csv").write_bytes(text.encode())
    assert read_labels(tmp_path / "l.csv") == ("source", {"in/a.eml": "bulk", "b.eml": "personal"})


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        (b"source,label\na,maybe", "line 2: the label 'maybe'"),
        (b"source,label\na,bulk\na,personal", "line 3: a already has another label"),
        (b"file,class\na,bulk", "no header row"),
        ("source,label".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_invalid_label_file_is_rejected_with_the_cause(tmp_path, data, expected_error):
    (tmp_path / "l.csv").write_bytes(data)
    with pytest.raises(InputError, match=expected_error):
        read_labels(tmp_path / "l.csv")


def test_labels_that_match_nothing_are_reported(example_run, tmp_path):
    (tmp_path / "l.csv").write_text("source,label\nmail.mbox#1,bulk\nail.mbox#2,bulk\n")
    assert (
        b"1 labels match no message: ail.mbox#2"
        in run_cli("evaluate", example_run.path, "--labels", tmp_path / "l.csv").stderr
    )
    (tmp_path / "l.csv").write_text("source,label\nother.eml,bulk\n")
    assert "no label matches" in read_refusal("evaluate", example_run.path, "--labels", tmp_path / "l.csv")
