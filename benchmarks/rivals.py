"""Baseline bulk mail detectors, each of which writes a JSON line for each message.

python -m benchmarks.rivals NAME INPUT... OUTPUT.jsonl
"""

import email
import json
import os
import pickle
import re
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from benchmarks.inputs import read_raw_messages, split_input


def read_messages(input_paths):
    """Return an iterator over the source name and the bytes of each message in `input_paths`."""
    return (message for split in split_input(input_paths) for message in read_raw_messages(split))


def classify_with_pyzor(input_paths):
    """Yield (source, campaign, is bulk) for each message in `input_paths`, using Pyzor's digest without a server.

    Three or more messages with the same digest are a campaign.
    """
    from pyzor.digest import DataDigester

    digests = {source: DataDigester(email.message_from_bytes(raw)).value for source, raw in read_messages(input_paths)}
    digest_counts = Counter(digests.values())

    for source, digest in digests.items():
        yield source, digest if digest_counts[digest] >= 3 else None, digest_counts[digest] >= 3


def classify_with_dbscan(input_paths):
    """Yield (source, campaign, is bulk) for each message in `input_paths`, using tf-idf and exact DBSCAN.

    A random forest, trained with all unclustered mail labelled personal, classifies the unclustered messages.
    """
    from sklearn.cluster import DBSCAN
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer

    from benchmarks.peer import parse_message

    sources, texts = zip(*((source, parse_message(raw)[0]) for source, raw in read_messages(input_paths)), strict=True)
    clusters = DBSCAN(eps=0.3, min_samples=3, metric="cosine", n_jobs=-1).fit_predict(
        TfidfVectorizer().fit_transform(texts)
    )
    matrix = TfidfVectorizer(max_features=2000).fit_transform(texts)
    predictions = RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(matrix, clusters >= 0).predict(matrix)

    for source, cluster, predicted in zip(sources, clusters.tolist(), predictions.tolist(), strict=True):
        yield source, cluster + 1 or None, cluster >= 0 or predicted


def classify_with_datatrove(input_paths):
    """Return (source, None, is duplicate) for each message in `input_paths`, using datatrove's four MinHash stages.

    The stages run on the parsed text, with one task per core.
    """
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.word_tokenizers import WordTokenizer

    from benchmarks.peer import WORD, parse_message

    class RegexTokenizer(WordTokenizer):  # replaces spaCy's tokenizer, which is slower
        word_tokenize = sent_tokenize = span_tokenize = staticmethod(WORD.findall)

    core_count = os.cpu_count()
    config = minhash.MinhashConfig()
    sources = []

    with tempfile.TemporaryDirectory() as work_directory, ExitStack() as stack:
        os.mkdir(f"{work_directory}/text")
        files = [
            stack.enter_context(open(f"{work_directory}/text/{part}.jsonl", "w", buffering=1))
            for part in range(core_count)
        ]
        for source, raw in read_messages(input_paths):
            print(json.dumps({"id": source, "text": parse_message(raw)[0]}), file=files[len(sources) % core_count])
            sources.append(source)
        stages = (
            (
                [
                    JsonlReader(f"{work_directory}/text"),
                    minhash.MinhashDedupSignature(f"{work_directory}/1", config, RegexTokenizer()),
                ],
                core_count,
            ),
            (
                [minhash.MinhashDedupBuckets(f"{work_directory}/1", f"{work_directory}/2", config=config)],
                config.num_buckets,
            ),
            ([minhash.MinhashDedupCluster(f"{work_directory}/2", f"{work_directory}/3", config)], 1),
            (
                [
                    JsonlReader(f"{work_directory}/text"),
                    minhash.MinhashDedupFilter(f"{work_directory}/3"),
                    JsonlWriter(f"{work_directory}/4", compression=None),
                ],
                core_count,
            ),
        )
        for stage_index, (steps, task_count) in enumerate(stages):
            LocalPipelineExecutor(
                steps,
                tasks=task_count,
                workers=core_count,
                logging_dir=f"{work_directory}/log{stage_index}",
                start_method="fork",
            ).run()
        retained_ids = {
            json.loads(line)["id"]
            for path in Path(work_directory, "4").iterdir()
            for line in path.read_text().split("\n")
            if line
        }

    return ((source, None, source not in retained_ids) for source in sources)


def _extract_standard_text(raw_message):
    """Return the text parts of `raw_message` without HTML tags, parsed with the standard library's `email`."""
    parts = (part for part in email.message_from_bytes(raw_message).walk() if part.get_content_maintype() == "text")
    return " ".join(re.sub("<[^>]*>", " ", part.get_payload(decode=True).decode("latin-1")) for part in parts)


def train_standard_model(paths):
    """Train the model for `score_with_standard_model` on the mail at `paths[0]`, and write it to `paths[1]`."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    raw_messages = [raw for _, raw in read_messages(paths[:1])]
    model = make_pipeline(TfidfVectorizer(max_features=2000), RandomForestClassifier(100, n_jobs=-1, random_state=0))
    Path(paths[1]).write_bytes(
        pickle.dumps(
            model.fit(map(_extract_standard_text, raw_messages), [b"In-Reply-To" not in raw for raw in raw_messages])
        )
    )
    return ()


def score_with_standard_model(paths):
    """Yield (source, None, is bulk) for each message in `paths[1:]`, using the pickled model at `paths[0]`.

    Messages are scored in batches with the standard library's `email`, TfidfVectorizer and scikit-learn's forest.
    """
    model = pickle.loads(Path(paths[0]).read_bytes())
    messages = read_messages(paths[1:])
    while batch := list(islice(messages, 5000)):
        predictions = model.predict([_extract_standard_text(raw) for _, raw in batch])
        yield from ((source, None, is_bulk) for (source, _), is_bulk in zip(batch, predictions, strict=True))


BASELINES = {
    "pyzor": classify_with_pyzor,
    "tfidf_dbscan": classify_with_dbscan,
    "datatrove": classify_with_datatrove,
    "standard_train": train_standard_model,
    "standard_score": score_with_standard_model,
}

if __name__ == "__main__":
    name, *inputs, output = sys.argv[1:]
    with open(output, "w") as rows:
        for source, campaign, bulk in BASELINES[name](inputs):
            print(
                json.dumps({"source": source, "campaign": campaign, "verdict": "bulk" if bulk else "personal"}),
                file=rows,
            )
