"""Detect undelimited banners, disclaimers and footers: a shared prefix or suffix around differing text.

An advertisement with random padding has the same structure. The differing text must therefore be natural language, and
appear under different subjects.
"""

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import (
    aggregate_by_key,
    drop_duplicates,
    find_group_bounds,
    look_up_values,
    mark_group_starts,
    take_bottom_k,
)
from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array, Ragged, Table, compute_offsets
from bulksift.features.signals.flags import AUTOMATED_FLAGS, MessageFlag
from bulksift.features.tables import AffixSamples, Boilerplate, BoilerplateCandidates, Features, Frequencies, Texts
from bulksift.features.text.terms import NUMBER_TERM, hash_pairs

_LINE_WORDS = thresholds.Boilerplate.LINE_WORDS


def hash_affixes_and_excerpts(words: Ragged, is_usable: Array) -> tuple[Array, Array, Array]:
    """Return the prefix hash, the suffix hash and the excerpts of each text in `words`.

    The hashes cover the first and the last `_LINE_WORDS` words. The excerpts are the hashes of the first, middle and
    last `_LINE_WORDS` words, concatenated. All results are 0 for a text with fewer than `_LINE_WORDS` words, or where
    `is_usable` is false.
    """
    rows = np.flatnonzero(is_usable & (words.lengths >= _LINE_WORDS))
    first_starts = words.offsets[rows]
    last_starts = words.offsets[rows + 1] - _LINE_WORDS
    starts = np.stack([first_starts, (first_starts + last_starts) // 2, last_starts], axis=1)

    excerpts = np.zeros((len(words), 3, _LINE_WORDS), np.uint32)
    excerpts[rows] = words.values[starts[:, :, None] + np.arange(_LINE_WORDS)]

    keys = np.zeros((len(words), 2), np.uint64)
    # Each word is hashed with its position, so a prefix hash never equals a suffix hash.
    position_salts = np.arange(2 * _LINE_WORDS, dtype=np.uint64).reshape(2, _LINE_WORDS) << np.uint64(32)
    keys[rows] = mix64(excerpts[rows, ::2] | position_salts).sum(axis=2)
    return keys[:, 0].copy(), keys[:, 1].copy(), excerpts.reshape(len(words), -1)


def compute_suffix_keys(texts: Texts) -> list[Array]:
    """Return three suffix keys for each of `texts`: global, scoped to the sender domain, and scoped to the sender.

    A text can end in several boilerplate blocks: a personal signature, a company disclaimer, a gateway footer. Only the
    last block determines `suffix_hash`. The scoped keys group the messages of one domain or sender, so that the
    preceding block is detected as text that the group shares.
    """
    is_from_person = (texts.suffix_hash != 0) & (texts.sender_hash != 0) & (texts.message_flags & AUTOMATED_FLAGS == 0)
    is_from_company = is_from_person & (texts.message_flags & MessageFlag.FREE_MAILBOX == 0)
    return [
        texts.suffix_hash,
        mix64(texts.suffix_hash ^ texts.domain) * is_from_company,
        mix64(texts.suffix_hash ^ texts.sender_hash) * is_from_person,
    ]


def sample_affixes(messages: Features) -> AffixSamples:
    """Return up to `thresholds.Boilerplate.SAMPLE` samples of `messages` for each prefix hash and suffix key.

    The `message_count` of an affix's first sample is the total number of messages with that affix.
    """
    ones = np.ones(messages.row_count, np.int64)
    excerpts_after_prefix = messages.excerpts[:, _LINE_WORDS:]
    excerpts_before_suffix = messages.excerpts[:, :-_LINE_WORDS]

    samples = AffixSamples.concat(
        AffixSamples.from_tables(messages, suffix_hash=key, excerpts=np.ascontiguousarray(excerpts), message_count=ones)
        for key, excerpts in (
            (messages.prefix_hash, excerpts_after_prefix),
            *((key, excerpts_before_suffix) for key in compute_suffix_keys(messages)),
        )
    )
    return _subsample_by_subject(samples.take(samples.suffix_hash != 0))


def _subsample_by_subject(samples: AffixSamples) -> AffixSamples:
    """Return one row of `samples` per affix and subject, so that duplicates and threads count once.

    Each affix retains at most `thresholds.Boilerplate.SAMPLE` rows.
    """
    retained = take_bottom_k(
        drop_duplicates(samples, "suffix_hash", "subject_hash", "message_key"),
        "suffix_hash",
        "subject_hash",
        thresholds.Boilerplate.SAMPLE,
    )

    totals = aggregate_by_key(samples, "suffix_hash", message_count=np.add)
    message_counts = np.zeros(retained.row_count, np.int64)
    message_counts[mark_group_starts(retained.suffix_hash)] = totals["message_count"]
    return retained.with_columns(message_count=message_counts)


def _count_samples_with_term(affix_hashes: Array, terms: Array) -> Array:
    """Return, for each element of the matrix `terms`, the number of rows with that term and the same affix hash.

    `affix_hashes` has one entry per row of `terms`.
    """
    keys = affix_hashes[:, None] ^ terms
    sorted_keys = np.sort(keys, axis=1)
    distinct_per_row = sorted_keys[
        np.hstack([np.ones((len(keys), 1), bool), sorted_keys[:, 1:] != sorted_keys[:, :-1]])
    ]
    unique_keys, counts = np.unique(distinct_per_row, return_counts=True)
    return counts[unique_keys.searchsorted(keys)]


def find_boilerplate_candidates(samples: AffixSamples) -> BoilerplateCandidates:
    """Return the affixes whose `samples` differ in their remaining text, which suggests boilerplate.

    The column `df` is the number of messages with the affix.
    """
    samples = _subsample_by_subject(samples)
    _, sizes = find_group_bounds(samples.suffix_hash)
    samples = samples.take(np.repeat(sizes >= thresholds.Boilerplate.MIN_MESSAGES, sizes))
    if not samples.row_count:
        return BoilerplateCandidates.empty()

    affix_hashes = samples.suffix_hash
    starts, sizes = find_group_bounds(samples.suffix_hash)

    def sum_by_affix(values: Array) -> Array:
        """Sum the per-sample `values` over all samples of each affix."""
        return np.add.reduceat(values.reshape(samples.row_count, -1).sum(axis=1), starts)

    words = samples.excerpts.reshape(samples.row_count, 2, _LINE_WORDS)
    lines = Ragged(words.ravel(), np.arange(2 * samples.row_count + 1) * _LINE_WORDS)
    word_pairs = hash_pairs(lines).values.reshape(samples.row_count, -1)
    is_unique_pair = (_count_samples_with_term(affix_hashes, word_pairs) == 1).reshape(samples.row_count, 2, -1)
    # Noise between the words of one text breaks its pairs, but most copies still have the words.
    is_majority_word = 2 * _count_samples_with_term(affix_hashes, samples.excerpts) > np.repeat(sizes, sizes)[:, None]
    is_unique_line = (is_unique_pair.mean(axis=2) > 0.5) & (is_majority_word.reshape(words.shape).mean(axis=2) < 0.5)
    unique_line_share = sum_by_affix(is_unique_line.any(axis=1)) / sizes

    # In any natural language, different texts share function words. Random words share none.
    is_unique_pair &= is_unique_line[:, :, None]
    inner_words = words[:, :, 1:-1]
    is_authored_word = (is_unique_pair[:, :, :-1] & is_unique_pair[:, :, 1:] & (inner_words != NUMBER_TERM)).reshape(
        samples.row_count, -1
    )
    is_recurring = is_authored_word & (
        _count_samples_with_term(affix_hashes, inner_words.reshape(samples.row_count, -1) * is_authored_word) > 1
    )
    is_language = sum_by_affix(is_recurring) >= thresholds.Boilerplate.MIN_RECURRING_WORD_SHARE * np.maximum(
        sum_by_affix(is_authored_word), 1
    )

    affix_senders = drop_duplicates(
        Table(samples.select_columns("suffix_hash", "sender_hash")), "suffix_hash", "sender_hash"
    )
    sender_counts = find_group_bounds(affix_senders["suffix_hash"])[1]
    has_related_senders = (sender_counts < sizes) | (
        sum_by_affix(samples.message_flags & MessageFlag.LIST_POST > 0) == sizes
    )
    is_varied = unique_line_share >= np.where(
        has_related_senders, thresholds.Boilerplate.UNIQUE_LINES, thresholds.Boilerplate.UNRELATED_SENDERS_UNIQUE_LINES
    )
    has_automated_sample = sum_by_affix(samples.message_flags & AUTOMATED_FLAGS > 0) > 0

    unique_pairs = Ragged(word_pairs.ravel(), compute_offsets(sizes * word_pairs.shape[1])).filter_values(
        is_unique_pair.ravel()
    )
    candidates = BoilerplateCandidates(
        suffix_hash=affix_hashes[starts],
        df=samples.message_count[starts],
        own_pairs=unique_pairs,
        is_language=is_language,
        in_circle=has_related_senders,
    )
    return candidates.take(is_varied & ((sender_counts > 1) | ~has_automated_sample))


def confirm_boilerplate(candidates: BoilerplateCandidates, frequencies: Frequencies) -> Boilerplate:
    """Return the `candidates` whose `own_pairs` (the word pairs that differ between samples) are natural language.

    A small sample may share no word by chance, so `own_pairs` also qualify if enough of them have `df > 1` in the
    corpus-wide `frequencies`. Unless `in_circle` is set, enough of them must also be less frequent than the affix.
    """
    unique_pairs = candidates.own_pairs
    df = look_up_values(
        frequencies.term, frequencies.df, unique_pairs.values, np.ones(len(unique_pairs.values), np.uint32)
    )

    def compute_pair_fraction(mask: Array) -> Array:
        """Return the fraction of each candidate's unique pairs for which `mask` is true."""
        return unique_pairs.with_values(mask.astype(np.int32)).reduce_rows(np.add) / np.maximum(unique_pairs.lengths, 1)

    is_language = candidates.is_language | (compute_pair_fraction(df > 1) >= thresholds.Boilerplate.LANGUAGE)
    has_rare_pairs = (
        compute_pair_fraction(df < np.repeat(candidates.df, unique_pairs.lengths)) >= thresholds.Boilerplate.RARE_PAIRS
    )
    return Boilerplate.from_tables(candidates).take(is_language & (has_rare_pairs | candidates.in_circle))
