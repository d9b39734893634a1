import numpy as np
import onnx
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

import bulksift
from bulksift.features.thresholds import Learning, Senders
from bulksift.models.learn import boosting, label_training
from bulksift.models.learn.behaviour import BEHAVIOUR_FEATURES
from bulksift.models.learn.label_examples import Examples, compute_corpus_behaviour, partition_corpus
from bulksift.models.learn.label_model import SHIPPED_LABEL_MODEL, LabelModel, load_label_model
from bulksift.models.learn.label_training import fit_label_model
from bulksift.models.learn.labels import BULK
from bulksift.models.learn.onnx_graphs import build_logistic_function
from bulksift.models.settings import AlgorithmSettings
from bulksift.mr.cli.main import dispatch_command
from bulksift.mr.workbench.label_model import load_labelled_corpus
from fixtures.generator.corpus import write_mbox
from tests.models.learn.builders import build_stump_label_model, build_table

TREE_COUNT = 15
STUMP_MODEL = build_stump_label_model("links", -1, 2)


@pytest.fixture(autouse=True)
def reduce_training_size(monkeypatch):
    monkeypatch.setattr(label_training, "_ROW_COUNT", 1000)
    options = label_training._BOOSTING_OPTIONS | {"max_iter": TREE_COUNT, "max_bins": 16}
    monkeypatch.setattr(label_training, "_BOOSTING_OPTIONS", options)
    with threadpool_limits(1):
        yield


@pytest.fixture
def labels_path(mbox):
    return mbox.parent / "labels.csv"


def generate_examples(seed, row_count=1000):
    """Return examples with 10% NaN, whose class is not monotone in `links`, `sender.writer_count` and `questions`."""
    rng = np.random.default_rng(seed)
    matrix = rng.integers(12, size=(row_count, len(BEHAVIOUR_FEATURES))).astype(np.float32)
    links, writers, questions = (
        matrix[:, BEHAVIOUR_FEATURES.index(name)] for name in ("links", "sender.writer_count", "questions")
    )
    is_bulk = (
        1 * ((links > 3) & (links < 10)) + ((writers > 1) & (writers < 8)) + ((questions > 2) & (questions < 9)) > 1
    )
    matrix[rng.random(matrix.shape) < 0.1] = np.nan
    return build_table(Examples, row_count, behaviour=matrix, is_bulk=is_bulk, weight=np.ones(row_count))


def test_the_onnx_model_equals_scikit_learns_decision_function(monkeypatch):
    classifiers = []

    def create_classifier(**options):
        classifiers.append(HistGradientBoostingClassifier(**options))
        return classifiers[-1]

    monkeypatch.setattr(boosting, "HistGradientBoostingClassifier", create_classifier)
    examples = generate_examples(0)
    examples.behaviour[:, 0] = np.where(examples.is_bulk & (np.arange(1000) % 2 == 0), np.nan, 1)  # a split on NaN only
    model_bytes = fit_label_model([examples])
    onnx.checker.check_model(onnx.load_from_string(model_bytes), full_check=True)

    matrix = generate_examples(1).behaviour
    matrix = np.concatenate([matrix, matrix + 0.5, matrix[:1] * np.nan])  # thresholds are multiples of 0.5
    expected = classifiers[0].decision_function(matrix)
    assert np.ptp(expected) > 1
    np.testing.assert_allclose(
        LabelModel(model_bytes).compute_log_odds(matrix), expected, rtol=0, atol=TREE_COUNT * 2**-16
    )


def test_the_log_odds_are_monotone_in_constrained_features_only():
    model = LabelModel(fit_label_model([generate_examples(0)]))

    def compute_step_signs(feature_name):
        matrix = np.repeat(generate_examples(1, 100).behaviour, 12, axis=0)
        matrix[:, BEHAVIOUR_FEATURES.index(feature_name)] = np.tile(np.arange(12), 100)
        return set(np.sign(np.diff(model.compute_log_odds(matrix).reshape(100, 12))).flat) - {0}

    assert compute_step_signs("links") == {1}
    assert compute_step_signs("sender.writer_count") == {-1}
    assert compute_step_signs("questions") == {-1, 1}


def test_training_is_determined_by_the_seed():
    corpora = [generate_examples(0), generate_examples(1)]
    assert fit_label_model(corpora, 3) == fit_label_model(corpora, 3) != fit_label_model(corpora, 4)


@pytest.mark.parametrize(
    "content",
    [b"", b"label,source\n", STUMP_MODEL[:200], build_logistic_function(np.ones(3)).SerializeToString()],
    ids=["empty", "text", "truncated", "foreign_onnx"],
)
def test_a_corrupt_or_foreign_file_is_refused_with_its_name(content, tmp_path):
    (tmp_path / "invalid.onnx").write_bytes(content)
    with pytest.raises(bulksift.InputError, match=r"invalid\.onnx: not a bulksift label model"):
        load_label_model(str(tmp_path / "invalid.onnx"))


def test_features_are_found_by_name_and_an_unknown_one_is_nan():
    matrix = np.zeros((2, len(BEHAVIOUR_FEATURES)), np.float32)
    matrix[1, BEHAVIOUR_FEATURES.index("links")] = 1
    assert LabelModel(STUMP_MODEL).compute_log_odds(matrix).tolist() == [-1, 2]
    assert LabelModel(build_stump_label_model("removed", -1, 2)).compute_log_odds(matrix).tolist() == [2, 2]


def test_the_shipped_model_names_only_behaviour_features():
    feature_names = set(load_label_model("").metadata.medians)
    assert feature_names and feature_names <= set(BEHAVIOUR_FEATURES)


@pytest.mark.parametrize("seed", range(2))
def test_the_behaviour_of_a_partition_equals_that_of_the_partition_alone(seed, example_run, labels_path):
    corpus = load_labelled_corpus(example_run.path, labels_path)

    # Salting changes the Message-ID hashes, and therefore the sample of a sender with more than `Senders.SAMPLE`.
    _, sender_indices, message_counts = np.unique(corpus.account, return_inverse=True, return_counts=True)
    corpus = corpus.take(message_counts[sender_indices] <= Senders.SAMPLE)
    partition_ids = np.random.default_rng(seed).integers(3, size=corpus.row_count)
    behaviour = compute_corpus_behaviour(partition_corpus(corpus, partition_ids))
    assert not np.array_equal(behaviour, compute_corpus_behaviour(corpus), equal_nan=True)

    for partition_id in range(3):
        partition = corpus.take(partition_ids == partition_id)
        _, cluster_indices, sizes = np.unique(partition.cluster, return_inverse=True, return_counts=True)
        clusters = partition.cluster * (sizes[cluster_indices] >= AlgorithmSettings.min_points)
        expected = compute_corpus_behaviour(partition.with_columns(cluster=clusters))
        np.testing.assert_array_equal(behaviour[partition_ids == partition_id], expected)


def run_training_command(run, labels_path, output_path):
    """Run `bulksift train-label-model` in this process, where the patched options apply, and return its exit status."""
    return dispatch_command(["train-label-model", "--corpus", str(run.path), str(labels_path), "-o", str(output_path)])


def test_a_trained_label_model_replaces_an_earlier_one_and_is_used_by_a_run(
    example_run, labels_path, mails, tmp_path, capsys
):
    model_path = tmp_path / "site.onnx"
    model_path.write_bytes(STUMP_MODEL)
    assert run_training_command(example_run, labels_path, model_path) == 0
    assert str(sum(mail.bulk for mail in mails)) in capsys.readouterr().out.split()

    corpus = load_labelled_corpus(example_run.path, labels_path)
    label_model = load_label_model(str(model_path))
    log_odds = label_model.compute_log_odds(compute_corpus_behaviour(corpus))
    assert tuple(label_model.metadata.medians) == BEHAVIOUR_FEATURES
    assert ((log_odds > 0) == (corpus.label == BULK)).mean() > 0.9

    settings = bulksift.Settings(label_model=str(model_path))
    run = bulksift.run(write_mbox(mails[::10], tmp_path / "box"), tmp_path / "run", settings=settings, runner="inline")
    assert bulksift.load_model(run.path).label_model.data == label_model.data


def test_training_refuses_too_few_labels(example_run, labels_path, tmp_path, capsys):
    header, *lines = labels_path.read_text().splitlines()
    bulk_lines = [line for line in lines if ",bulk," in line][: Learning.MIN_EXAMPLES - 1]
    personal_lines = [line for line in lines if ",personal," in line]
    (tmp_path / "few.csv").write_text("\n".join([header, *bulk_lines, *personal_lines]))

    assert run_training_command(example_run, tmp_path / "few.csv", tmp_path / "site.onnx") == 2
    assert f"few.csv: labels {len(bulk_lines)} messages of {example_run.path} as bulk" in capsys.readouterr().err
    assert not (tmp_path / "site.onnx").exists()


def test_training_does_not_overwrite_a_file_that_is_not_a_label_model(example_run, labels_path, tmp_path, capsys):
    content = bulksift.load_model(example_run.path).data
    (tmp_path / "model.onnx").write_bytes(content)

    assert run_training_command(example_run, labels_path, tmp_path / "model.onnx") == 2
    assert "model.onnx (not replaced): not a bulksift label model" in capsys.readouterr().err
    assert (tmp_path / "model.onnx").read_bytes() == content


def test_a_run_refuses_a_missing_label_model_file(mbox, tmp_path):
    settings = bulksift.Settings(label_model=str(tmp_path / "missing.onnx"))
    with pytest.raises(bulksift.InputError, match=r"label_model: .*missing\.onnx: No such file"):
        bulksift.run(mbox, tmp_path / "run", settings=settings, runner="inline")
    assert not (tmp_path / "run").exists()


def test_a_store_resolves_its_label_model_and_erases_nothing_without_it(mails, tmp_path, monkeypatch):
    model_path = tmp_path / "own.onnx"
    model_path.write_bytes(SHIPPED_LABEL_MODEL.read_bytes())
    store = tmp_path / "store"
    monkeypatch.chdir(tmp_path)
    bulksift.ingest(write_mbox(mails[:5], tmp_path / "box"), store, settings=bulksift.Settings(label_model="own.onnx"))

    monkeypatch.chdir(store)
    row = next(bulksift.reprocess(store)[0].rows())
    packs = sorted(path for path in store.rglob("*") if path.is_file())

    model_path.unlink()
    with pytest.raises(bulksift.InputError, match="own.onnx"):
        bulksift.forget(store, row["sender"])
    assert sorted(path for path in store.rglob("*") if path.is_file()) == packs
