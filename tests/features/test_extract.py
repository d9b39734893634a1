import io
import random
import re

import numpy as np
import pytest
from scipy.stats import entropy as scipy_entropy
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import mutual_info_score

from bulksift.features.core.codec import decode_table, encode_frame, encode_table, read_frames
from bulksift.features.core.errors import InputError
from bulksift.features.core.hashing import TermIndex
from bulksift.features.core.table import Ragged, Table
from bulksift.features.extract import extract_features
from bulksift.features.selection.gain import (
    compute_entropy,
    compute_gain_ratio,
    compute_information_gain,
    count_contingency,
)
from bulksift.features.tables import Frequencies
from bulksift.features.text.terms import build_term_bag, hash_pairs, split_words
from bulksift.features.text.tfidf import compute_classic_weights, count_document_frequencies, sum_frequencies
from fixtures.generator import prose
from fixtures.weather import WEATHER
from tests.helpers import build_raw_message, extract_raw_features, parse_message


def are_equal(left, right):
    if isinstance(left, Ragged):
        return are_equal(left.values, right.values) and are_equal(left.offsets, right.offsets)
    return left.dtype == right.dtype and np.array_equal(left, right)


@pytest.mark.parametrize(
    "obfuscated_text",
    [
        "CHEAP Watches, 99 today!",
        "che\u200bap wat\u00adches 7x today",
        "сhеар wаtсhеs 1 tоdау",
        "ｃｈｅａｐ wátçhes ２ 𝐭𝐨𝐝𝐚𝐲",
    ],
)
def test_obfuscation_does_not_change_the_tokens(obfuscated_text):
    words = split_words(["cheap watches 10 today", obfuscated_text, "cheap watchers 10 today"]).hashes
    assert words.get_row(0).tolist() == words.get_row(1).tolist() != words.get_row(2).tolist()


def test_tfidf_agrees_with_direct_calculation():
    rng = random.Random(0)
    texts = [re.sub("[^a-z]+", " ", prose.generate_chat(rng, rng.randint(0, 9)).lower()) for _ in range(200)]
    counts = CountVectorizer(ngram_range=(2, 2), token_pattern="[a-z]+").fit_transform(texts).toarray()
    expected = (
        counts / np.maximum(counts.max(axis=1, keepdims=True), 1) * np.log2(len(texts) / (counts > 0).sum(axis=0))
    )

    terms, term_counts, _ = build_term_bag(hash_pairs(split_words(texts).hashes), 10_000)
    partial = Frequencies.concat(
        count_document_frequencies(terms[part].values) for part in (slice(0, 70), slice(70, 200))
    )
    total = sum_frequencies(partial, min_df=1)
    weights = terms.with_values(
        compute_classic_weights(
            terms.with_values(term_counts),
            total["df"][TermIndex(total["term"]).find_positions(terms.values)],
            len(texts),
        )
    )
    for row in range(len(texts)):
        assert np.sort(weights.get_row(row)) == pytest.approx(np.sort(expected[row][counts[row] > 0]))


def test_gains_match_the_weather_table():
    codes = np.stack([np.unique(column, return_inverse=True)[1] for column in zip(*WEATHER, strict=True)], axis=1)
    counts = count_contingency(codes[:, [0, 3]], codes[:, 4], 3)
    assert compute_entropy(counts[0].sum(axis=0)) == pytest.approx(0.9403, abs=5e-5)
    assert compute_information_gain(counts) == pytest.approx([0.2467, 0.0481], abs=5e-5)
    assert compute_gain_ratio(counts) == pytest.approx([0.1564, 0.0488], abs=5e-5)


def test_gains_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=500)
    bins = (rng.integers(5, size=(500, 6)) + labels[:, None] * np.arange(6)) % 8
    gains = [mutual_info_score(labels, column) / np.log(2) for column in bins.T]
    splits = [scipy_entropy(np.bincount(column), base=2) for column in bins.T]
    assert compute_information_gain(count_contingency(bins, labels, 8)) == pytest.approx(gains)
    assert compute_gain_ratio(count_contingency(bins, labels, 8)) == pytest.approx(np.divide(gains, splits))


def test_term_index_agrees_with_a_dictionary():
    rng = np.random.default_rng(1)
    for size in (0, 1, 1000):
        terms = np.unique(
            rng.integers(2**31, size=size, dtype=np.uint32) >> rng.integers(20, size=size, dtype=np.uint32)
        )
        query_terms = np.concatenate([terms, terms + 1, rng.integers(2**31, size=99)]).astype(np.uint32)
        index_by_term = {term: index for index, term in enumerate(terms.tolist())}
        assert TermIndex(terms).find_positions(query_terms).tolist() == [
            index_by_term.get(term, len(terms)) for term in query_terms.tolist()
        ]


def test_a_record_does_not_depend_on_its_batch(mails):
    messages = [parse_message(mail.raw) for mail in mails[::6]] + [parse_message(b"")]
    batched, unbatched = extract_features(messages), Table.concat(extract_features([message]) for message in messages)
    assert [name for name in batched if not are_equal(batched[name], unbatched[name])] == []


def test_collector_headers_and_reply_flags_are_not_model_features():
    extra_headers = (
        "X-Spam-Status: Yes\nX-Keywords: junk\nDelivered-To: trap@y.example\nReturn-Path: <b@y.example>\n"
        "Received: from a by b\nAuthentication-Results: mx; dmarc=pass\nIn-Reply-To: <1@y.example>\n"
    )
    table = extract_raw_features(
        build_raw_message("Some words."),
        build_raw_message("Some words.\n> quoted", extra_headers).replace("Subject: ", "Subject: Re: "),
    )
    assert table["words"].get_row(0).tolist() == table["words"].get_row(1).tolist()
    assert (table["signals"][0] == table["signals"][1]).all() and (table["fields"][0] == table["fields"][1]).all()


def test_records_round_trip_through_protobuf_and_corruption_is_detected(mails):
    records = extract_raw_features(*(mail.raw for mail in mails[:30]))
    for table in (records, Table(records, other=np.arange(30))):
        decoded = decode_table(encode_table(table))
        assert decoded.keys() == table.keys() and all(are_equal(table[name], decoded[name]) for name in table)
    with pytest.raises(InputError, match="part: truncated"):
        list(read_frames(io.BytesIO(encode_frame(records)[:-1]), "part"))
