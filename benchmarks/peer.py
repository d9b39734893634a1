"""The same job as a competent user's script: parse, MinHash LSH on word triples, then a forest on tf-idf.

    python -m benchmarks.peer INPUT... OUTPUT.jsonl

It uses every core for parsing, hashing and the forest. Clusters are bulk unless people reply in them,
unclustered replies are personal, and the forest decides the rest.
"""

import json
import os
import re
import sys
from multiprocessing import get_context

import numpy as np
from fast_mail_parser import ParseError, parse_email
from rensa import RMinHash
from selectolax.lexbor import LexborHTMLParser

from benchmarks.inputs import read_raw_messages, split_input

PERMUTATIONS = 64
BANDS = 16
MIN_COPIES = 3
TRAINING_ROWS = 12_000
QUOTE = re.compile(r"^>.*\n?", re.M)
WORD = re.compile(r"\w+")


def parse_message(raw):
    try:
        mail = parse_email(raw)
    except ParseError:
        return "", False

    if mail.text_html:
        tree = LexborHTMLParser(mail.text_html[0])
        tree.strip_tags(["style", "script"])
        text = tree.text(separator=" ")
    else:
        text = "\n".join(mail.text_plain)
    is_reply = "In-Reply-To" in mail.headers or mail.subject.lower().startswith("re:")
    return QUOTE.sub("", text)[:16_000].lower(), is_reply


def compute_signatures(split):
    rows = []
    for source, raw in read_raw_messages(split):
        text, is_reply = parse_message(raw)
        words = WORD.findall(text)
        signature = None
        if len(words) >= 8:
            sketch = RMinHash(PERMUTATIONS, 1)
            sketch.update(list(map(" ".join, zip(words, words[1:], words[2:], strict=False))))
            signature = np.array(sketch.digest(), np.uint32).tobytes()
        rows.append((source, text, is_reply, signature))
    return rows


def cluster_signatures(signatures):
    """Return a cluster label for each of `signatures`.

    Each is compared only with the first member of each of its LSH buckets, so time is linear in campaign size.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = np.array([row for row, signature in enumerate(signatures) if signature])
    matrix = np.frombuffer(b"".join(filter(None, signatures)), np.uint32).reshape(len(rows), -1)
    hash_multipliers = np.random.default_rng(0).integers(2**63, size=PERMUTATIONS, dtype=np.uint64)
    keys = (matrix * hash_multipliers).reshape(len(rows), BANDS, -1).sum(axis=2)
    edges = []

    for band in keys.T:
        _, first, bucket = np.unique(band, return_index=True, return_inverse=True)
        members = np.flatnonzero(first[bucket] != np.arange(len(rows)))
        representatives = first[bucket[members]]
        is_similar = (matrix[members] == matrix[representatives]).mean(axis=1) >= 0.5
        edges.append(rows[np.stack([members[is_similar], representatives[is_similar]])])

    pairs = np.hstack(edges)
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(signatures),) * 2)
    return connected_components(graph, directed=False)[1]


def score_range(bounds):
    return FOREST.predict_proba(VECTORIZER.transform(TEXTS[slice(*bounds)]))[:, 1]


def main(inputs, output):
    global TEXTS, VECTORIZER, FOREST
    with get_context("fork").Pool() as pool:
        pending = pool.map_async(compute_signatures, split_input(inputs), 1)
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.feature_extraction.text import TfidfVectorizer

        sources, TEXTS, replies, signatures = zip(*(row for rows in pending.get() for row in rows), strict=True)

    groups, replies = cluster_signatures(signatures), np.array(replies)
    sizes = np.bincount(groups)
    in_campaign = ((sizes >= MIN_COPIES) & (np.bincount(groups, replies) < sizes / 4))[groups]
    training_rows = np.flatnonzero(in_campaign | replies)
    training_rows = np.random.default_rng(0).permutation(training_rows)[:TRAINING_ROWS]

    VECTORIZER = TfidfVectorizer(max_features=2000, lowercase=False, sublinear_tf=True, dtype=np.float32)
    FOREST = RandomForestClassifier(100, n_jobs=-1, random_state=0)
    FOREST.fit(VECTORIZER.fit_transform([TEXTS[row] for row in training_rows]), in_campaign[training_rows])
    FOREST.n_jobs = 1
    step = -(-len(TEXTS) // (4 * os.cpu_count()))

    with get_context("fork").Pool() as pool:
        scores = np.concatenate(
            pool.map(score_range, [(start, start + step) for start in range(0, len(TEXTS), step)], 1)
        )

    with open(output, "w") as rows:
        for source, group, is_member, score in zip(
            sources, groups.tolist(), in_campaign.tolist(), scores.tolist(), strict=True
        ):
            verdict = "bulk" if is_member or score > 0.5 else "personal"
            print(
                json.dumps(
                    {"source": source, "campaign": group + 1 if is_member else None, "score": score, "verdict": verdict}
                ),
                file=rows,
            )


if __name__ == "__main__":
    main(sys.argv[1:-1], sys.argv[-1])
