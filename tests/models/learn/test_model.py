import json

import numpy as np
import onnx
import pytest

import bulksift
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.thresholds import Verdict
from bulksift.models.learn.forest import convert_forest_to_onnx, train_forest
from bulksift.models.learn.inference import create_session
from bulksift.models.learn.term_score import assign_folds
from bulksift.models.learn.training import choose_threshold
from bulksift.mr import datasets as ds
from tests.helpers import read_printed_rows, read_refusal


def test_the_onnx_forest_gives_scikit_learns_probabilities():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(900, 9)).astype(np.float32)
    forest = train_forest(matrix[:600], matrix[:600, 0] + rng.normal(size=600) > 0, np.arange(600), 30, 0, 2)
    model = convert_forest_to_onnx(forest.trees)
    onnx.checker.check_model(onnx.load_from_string(model.SerializeToString()), full_check=True)
    (probabilities,) = create_session(model.SerializeToString()).run(None, {"features": matrix})
    assert probabilities[:, 0] == pytest.approx(
        np.mean([tree.predict(matrix) for tree in forest.trees], axis=0), abs=5e-5
    )


def test_held_out_scores_exclude_the_campaign_from_training():
    """Labels are random by campaign, so only a leak between copies could beat chance."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(200, dtype=np.uint64), 10)
    matrix, bulk = rng.random((200, 5))[groups], (rng.random(200) < 0.5)[groups]
    assert ((train_forest(matrix, bulk, groups, 40, 0, 1).out_of_bag > 0.5) == bulk).mean() < 0.65
    assert np.ptp(assign_folds(groups, bulk.astype(int)).reshape(200, 10), axis=1).max() == 0


def test_the_threshold_meets_the_false_positive_rate_within_two_standard_deviations():
    scores = np.random.default_rng(0).beta(2, 3, size=10_000)
    threshold = choose_threshold(scores, 0.01)
    assert (scores > threshold).sum() == pytest.approx(100 + 2 * 10, abs=1)  # the threshold is rounded
    assert choose_threshold(np.append(scores, np.full(5000, np.nan)), 0.01) == threshold


@pytest.mark.parametrize(
    ("scores", "false_positive_rate", "expected"),
    [
        ([], 0.01, Verdict.MIN_THRESHOLD),
        ([0.1] * 100, 0.01, Verdict.MIN_THRESHOLD),
        ([1.0] * 100, 0.01, Verdict.MAX_THRESHOLD),
        ([0.1] * 99 + [0.9], 0.001, Verdict.MIN_THRESHOLD),
        ([0.1] * 99 + [0.9], 0, 0.9),
    ],
    ids=["empty", "lower_bound", "upper_bound", "one_outlier", "zero_rate"],
)
def test_the_threshold_is_bounded_and_tolerates_one_outlier(scores, false_positive_rate, expected):
    assert choose_threshold(np.array(scores), false_positive_rate) == expected


def test_every_scoring_interface_matches_the_run(example_run, mbox, mails, tmp_path):
    expected = {row["id"]: row["score"] for row in example_run.rows()}
    model = bulksift.load_model(example_run.path)
    results_by_interface = [
        read_printed_rows("score", mbox, "--model", example_run.path, "-r", "local"),
        bulksift.score(mbox, model, runner="inline"),
        bulksift.score_into(mbox, model, tmp_path / "scored").rows(),
        model.score_many(mail.raw for mail in mails),
        [model.score(mail.raw) for mail in mails],
    ]
    for rows in results_by_interface:
        assert {row["id"]: row["score"] for row in rows} == expected
    (row,) = read_printed_rows("score", "-", "--model", example_run.path, stdin=mails[0].raw)
    assert row["score"] == expected[row["id"]] and row["basis"] == "model"


def test_a_model_file_without_its_run_scores_a_message_independently_of_its_batch(example_run, mails):
    model = bulksift.load_model(f"{example_run.path}/model.onnx")
    raw_messages = [mail.raw for mail in mails[::20]]
    scores = [row["score"] for row in model.score_many(raw_messages)]
    assert scores == [model.score(raw)["score"] for raw in raw_messages] and len(set(scores)) > 1


def test_an_unreadable_message_gets_a_row_and_no_score(example_run):
    row = bulksift.load_model(example_run.path).score(b"\0\1\2")
    assert (row["verdict"], row["score"], row["basis"]) == ("unknown", None, None) and row["problem"]


def replace_metadata(run, mutate_metadata):
    model = onnx.load(f"{run.path}/model.onnx")
    metadata = json.loads(model.metadata_props[0].value)
    mutate_metadata(metadata)
    model.metadata_props[0].value = json.dumps(metadata)
    return bulksift.Model(model.SerializeToString())


def test_a_removed_signal_uses_its_default_and_a_new_one_is_ignored(example_run):
    """Renaming `text_chars` in the model metadata simulates one removed signal and one new signal."""

    def select_signal(metadata):
        metadata["design"]["selected"][0] = SIGNALS.index("text_chars")

    def rename_signal(metadata):
        signals = metadata["design"]["signals"]
        metadata["design"]["signals"] = {
            name.replace("text_chars", "retired"): default for name, default in signals.items()
        }
        select_signal(metadata)

    encoder, records = replace_metadata(example_run, rename_signal).encoder, example_run.read_table(ds.FEATURES)
    changed = records.with_columns(signals=records.signals * np.where(np.array(SIGNALS) == "text_chars", 50, 1))
    assert (
        encoder.get_feature_names()[0] == "retired"
        and (encoder.build_matrix(records)[:, 1] == encoder.signals["retired"]).all()
    )
    assert (encoder.build_matrix(records) == encoder.build_matrix(changed)).all()
    original = replace_metadata(example_run, select_signal).encoder
    assert (original.build_matrix(records) != original.build_matrix(changed)).any()


def test_a_newer_or_corrupt_model_is_rejected(example_run, mbox, tmp_path):
    with pytest.raises(bulksift.InputError, match="model format 99"):
        replace_metadata(example_run, lambda metadata: metadata.update(format=99))
    with pytest.raises(bulksift.InputError, match="corrupt"):
        replace_metadata(example_run, lambda metadata: metadata.pop("threshold"))
    model = onnx.load(f"{example_run.path}/model.onnx")
    (tmp_path / "cut.onnx").write_bytes(model.SerializeToString()[:999])
    assert "cut.onnx: not a bulksift model" in read_refusal("score", mbox, "--model", tmp_path / "cut.onnx")
