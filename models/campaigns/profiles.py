"""The user-facing profile of each campaign."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.groups import aggregate_by_key, drop_duplicates, find_group_bounds, find_group_slices
from bulksift.features.core.hashing import decode_utf8_lossy, encode_utf8_all
from bulksift.features.core.table import Array, Ragged, Table, build_string_column, compute_offsets
from bulksift.features.mail.contacts import PHONE, WALLET
from bulksift.features.mail.links import URL
from bulksift.features.mail.observables import REPLY_TO, get_observable_values
from bulksift.features.tables import Vectors
from bulksift.features.text.terms import ROW_AND_TERM, hash_pairs, split_words
from bulksift.features.text.tfidf import Vocabulary
from bulksift.models.campaigns.audience import Audience, classify_audiences
from bulksift.models.campaigns.kinds import classify_kinds, find_majority_categories
from bulksift.models.campaigns.redaction import PLACEHOLDER, Redactor
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import (
    CampaignOutliers,
    Campaigns,
    CampaignSketches,
    ClusterLineages,
    MemberSample,
    Outliers,
    Representatives,
)

_MAX_LIST_ITEMS = 10  # link domains, DKIM domains and attachments
_MAX_DISTINCTIVE_TERMS = 6
_LONG_WORD_CHARS = 6
_CAMPAIGN_BATCH_SIZE = 400
_OUTLIER_CHARS = 160
_GAP_TOKEN = "xxgapxx"  # replaces redacted text, so that no word pair spans it


def _join_most_frequent_values(values: Iterable[bytes], max_count: int) -> bytes:
    """Join the `max_count` most frequent non-empty `values` with newlines."""
    return b"\n".join([value for value, _ in Counter(filter(None, values)).most_common(max_count)])


def _compute_burstiness(arrival_times: Array) -> float:
    """Return the largest fraction of `arrival_times` within one `BURST_SECONDS` window, or NaN if all are 0."""
    arrival_times = np.sort(arrival_times[arrival_times > 0])
    if not len(arrival_times):
        return np.nan

    window_counts = arrival_times.searchsorted(arrival_times + thresholds.Profiles.BURST_SECONDS, "right") - np.arange(
        len(arrival_times)
    )
    return round(int(window_counts.max()) / len(arrival_times), 3)


def _compute_cohesion(vectors: Vectors, campaign_indices: Array) -> Array:
    """Return each campaign's mean pairwise cosine similarity of `vectors`, computed from the norm of their sum.

    `campaign_indices` has the campaign index of each vector.
    """
    terms = vectors.terms
    vector_counts = np.bincount(campaign_indices)
    cells = Table(
        key=ROW_AND_TERM.pack_fields(np.repeat(campaign_indices, terms.lengths), terms.values),
        weight=vectors.weights.values.astype(np.float64),
    )

    weight_sums = aggregate_by_key(cells, "key", weight=np.add)
    squared_norms = np.bincount(
        ROW_AND_TERM.get_field(weight_sums["key"], 0), weight_sums["weight"] ** 2, len(vector_counts)
    )
    self_similarities = np.bincount(campaign_indices, terms.lengths > 0)
    return np.clip((squared_norms - self_similarities) / np.maximum(vector_counts * (vector_counts - 1), 1), 0, 1)


def _find_distinctive_terms(texts: Sequence[str], vocabulary: Vocabulary) -> Iterator[list[str]]:
    """Yield, for each of the redacted campaign `texts`, the adjacent word pairs that are rarest in `vocabulary`."""
    words = split_words([URL.sub(" ", text).replace(PLACEHOLDER, f" {_GAP_TOKEN} ") for text in texts])
    terms = hash_pairs(words.hashes)
    gap_hash = split_words([_GAP_TOKEN]).hashes.values[0]
    first_word = np.arange(len(terms.values)) + np.repeat(words.hashes.offsets[:-1] - terms.offsets[:-1], terms.lengths)
    frequencies = vocabulary.get_frequencies(terms.values)
    word_lengths = words.ends - words.starts

    candidates = Table(
        campaign=terms.row_indices,
        term=terms.values,
        unlisted=frequencies == 1,  # each word is common, but the pair is rare
        commonness=np.log2(frequencies).astype(np.int64),
        shortness=-np.minimum(np.minimum(word_lengths[first_word], word_lengths[first_word + 1]), _LONG_WORD_CHARS),
        word=first_word,
    ).take((words.hashes.values[first_word] != gap_hash) & (words.hashes.values[first_word + 1] != gap_hash))

    ranked = drop_duplicates(candidates, "campaign", "term").sort_by_columns(
        "campaign", "unlisted", "commonness", "shortness", "word"
    )
    ranked_words = Ragged.from_row_indices(ranked["word"], ranked["campaign"], len(texts))

    for index in range(len(ranked_words)):
        selected_words: list[int] = []
        for word in ranked_words.get_row(index)[: 4 * _MAX_DISTINCTIVE_TERMS].tolist():
            if (
                len(selected_words) < _MAX_DISTINCTIVE_TERMS
                and word - 1 not in selected_words
                and word + 1 not in selected_words
            ):
                selected_words.append(word)

        encoded_pairs = (
            words.code_points[words.starts[word] : words.ends[word + 1]].tobytes() for word in selected_words
        )
        yield [" ".join(codes.decode("utf-32-le", "replace").lower().split())[:60] for codes in encoded_pairs]


def _find_distinctive_terms_in_batches(texts: Sequence[str], vocabulary: Vocabulary) -> Iterator[list[str]]:
    """Yield the results of `_find_distinctive_terms` for `texts` and `vocabulary`, one batch of texts at a time."""
    for start in range(0, len(texts), _CAMPAIGN_BATCH_SIZE):
        yield from _find_distinctive_terms(texts[start : start + _CAMPAIGN_BATCH_SIZE], vocabulary)


def _redact_campaigns(
    members: MemberSample, representatives: Representatives, outliers: Outliers, audiences: Array
) -> tuple[list[str], list[str], Outliers]:
    """Return each campaign's redacted subject, each campaign's redacted text, and the redacted `outliers`.

    The subject is derived from `members` and the text from `representatives`. If a campaign's entry in `audiences` is
    not `PUBLIC`, its text and outliers are replaced by `PLACEHOLDER`; its subject is retained for the run's owner.
    """
    shared_subjects = []
    shared_texts = []
    outlier_subjects: list[str] = []
    outlier_texts: list[str] = []

    row_ranges = (find_group_slices(table.cluster) for table in (members, representatives, outliers))
    for audience, member_rows, representative_rows, outlier_rows in zip(audiences.tolist(), *row_ranges, strict=True):
        subject_redactor = Redactor(
            map(decode_utf8_lossy, members.subject[member_rows]), members.recipient_hash[member_rows].tolist()
        )
        shared_subjects.append(subject_redactor.get_representative_text())
        if audience != Audience.PUBLIC:
            shared_texts.append(PLACEHOLDER)
            outlier_subjects += [PLACEHOLDER] * (outlier_rows.stop - outlier_rows.start)
            outlier_texts += [PLACEHOLDER] * (outlier_rows.stop - outlier_rows.start)
            continue

        text_redactor = Redactor(
            map(decode_utf8_lossy, representatives.text[representative_rows]),
            representatives.recipient_hash[representative_rows].tolist(),
        )
        shared_texts.append(text_redactor.get_representative_text())
        outlier_subjects += map(subject_redactor.redact_text, map(decode_utf8_lossy, outliers.subject[outlier_rows]))
        outlier_texts += (
            text_redactor.redact_text(decode_utf8_lossy(outlier_text)[:_OUTLIER_CHARS])
            for outlier_text in outliers.text[outlier_rows]
        )

    redacted_outliers = outliers.with_columns(
        subject=build_string_column(encode_utf8_all(outlier_subjects)),
        text=build_string_column(encode_utf8_all(outlier_texts)),
    )
    return shared_subjects, shared_texts, redacted_outliers


def build_campaign_profiles(
    campaigns: ClusterLineages,
    sketches: CampaignSketches,
    members: MemberSample,
    representatives: Representatives,
    outliers: Outliers,
    category_counts: Array,
    vectors: Vectors,
    vocabulary: Vocabulary,
    settings: AlgorithmSettings,
) -> tuple[Campaigns, CampaignOutliers]:
    """Return a `Campaigns` row of display fields for each of `campaigns`, and the redacted `outliers`.

    `sketches`, `members`, `representatives`, `outliers` and `category_counts` must be in the order of `campaigns`.
    `vectors` has a row for each of `representatives`. `vocabulary` ranks the distinctive terms, and `settings`
    configures the classification of audience and kind.
    """
    audiences = classify_audiences(campaigns, representatives, find_majority_categories(category_counts), settings)
    subjects, texts, outliers = _redact_campaigns(members, representatives, outliers, audiences)
    cohesion = _compute_cohesion(vectors, campaigns.cluster.searchsorted(representatives.cluster))
    member_slices = find_group_slices(members.cluster)

    def list_most_frequent_tokens(member_values: Array) -> Array:
        """Return each campaign's most frequent whitespace-separated tokens in `member_values`, newline-joined."""
        return build_string_column(
            [
                _join_most_frequent_values(b" ".join(member_values[rows]).split(), _MAX_LIST_ITEMS)
                for rows in member_slices
            ]
        )

    def list_most_frequent_observables(*observable_prefixes: str) -> Array:
        """Return each campaign's most frequent observable values with one of `observable_prefixes`, newline-joined."""
        values_by_campaign = (
            chain.from_iterable(get_observable_values(members.observables[rows], kind) for kind in observable_prefixes)
            for rows in member_slices
        )
        return build_string_column(
            [_join_most_frequent_values(values, _MAX_LIST_ITEMS) for values in values_by_campaign]
        )

    kinds, reasons = zip(*classify_kinds(campaigns, category_counts, settings), strict=True)
    names = (sorted({*members.sender[rows], *b" ".join(members.hosts[rows]).split()} - {b""}) for rows in member_slices)

    profiles = Campaigns.from_tables(
        campaigns,
        sketches,
        audience=audiences,
        kind=build_string_column(encode_utf8_all(kinds)),
        kind_reason=build_string_column(encode_utf8_all(reasons)),
        client_ips=build_string_column(
            [_join_most_frequent_values(members.client_ip[rows], _MAX_LIST_ITEMS) for rows in member_slices]
        ),
        reply_to=list_most_frequent_observables(REPLY_TO),
        contacts=list_most_frequent_observables(PHONE, WALLET),
        names=build_string_column(list(map(b"\n".join, names))),
        arrivals=Ragged(members.received.astype(np.uint32), compute_offsets(find_group_bounds(members.cluster)[1])),
        subject=build_string_column(encode_utf8_all(subjects)),
        sender=build_string_column([_join_most_frequent_values(members.sender[rows], 1) for rows in member_slices]),
        burstiness=np.array([_compute_burstiness(members.received[rows]) for rows in member_slices]),
        cohesion=np.array([round(value, 3) for value in cohesion.tolist()]),
        terms=build_string_column(
            encode_utf8_all(map("\n".join, _find_distinctive_terms_in_batches(texts, vocabulary)))
        ),
        link_domains=list_most_frequent_tokens(members.hosts),
        dkim_domains=list_most_frequent_tokens(members.dkim),
        attachment_digests=list_most_frequent_tokens(members.attachments),
        text=build_string_column(encode_utf8_all(texts)),
    )

    campaign_ids = campaigns.campaign[campaigns.cluster.searchsorted(outliers.cluster)]
    return profiles, CampaignOutliers.from_tables(outliers, campaign=campaign_ids)
