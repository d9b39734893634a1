"""Matches single messages against known campaigns.

A campaign's *signature* is the rarest few of the terms that its representatives share. A message that has most of them
is a copy. Matching needs neither the run's frequencies nor whole vectors, so a campaign takes about 200 bytes.
"""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from itertools import chain

import numpy as np

from bulksift.features.core.groups import (
    find_equal_ranges,
    find_group_slices,
    mark_group_starts,
    rank_within_group,
    search_sorted,
    sort_unique,
)
from bulksift.features.core.hashing import TERM_BITS
from bulksift.features.core.table import Array, Ragged, Table, concatenate_ranges
from bulksift.features.tables import MatchTerms, SenderKeys, Texts, Vectors
from bulksift.features.text.indicators import INDICATOR_KIND, IndicatorKind
from bulksift.features.text.tfidf import Vocabulary
from bulksift.features.thresholds import Matching
from bulksift.models.campaigns.membership import mark_non_members
from bulksift.models.tables import CampaignSenders, FalseMatches, Signatures


class Family(IntEnum):
    """The feature family that a signature is built from."""

    TEXT = 0
    TEMPLATE = 1
    INDICATOR = 2


def _split_indicator_terms(indicators: Ragged) -> Ragged:
    """Split each 64-bit hash in `indicators` into two 31-bit terms, because one 31-bit term has too many collisions."""
    return Ragged(np.ascontiguousarray(indicators.values).view("<u4") >> np.uint32(1), 2 * indicators.offsets)


def _iterate_variant_signatures(representative_terms: Ragged, frequencies: Array) -> Iterator[tuple[int, list[int]]]:
    """Yield the term count and the signature terms of each variant in one campaign's `representative_terms`.

    A variant is a group of rows that contain at least a quarter of one row's terms. `frequencies` has a value for each
    term, and terms with lower values are preferred.
    """
    term_sets = [set(representative_terms.get_row(row).tolist()) for row in range(len(representative_terms))]
    frequency_by_term = dict(zip(representative_terms.values.tolist(), frequencies.tolist(), strict=True))
    unmatched = [seed_terms for seed_terms in term_sets if seed_terms]

    for _ in range(Matching.SIGNATURES):
        if not unmatched:
            return

        seed_terms = unmatched.pop(0)
        similar_sets = [term_set for term_set in term_sets if 4 * len(seed_terms & term_set) >= len(seed_terms)]
        counts = Counter(chain.from_iterable(similar_sets))

        # Prefer terms that nearly all variants have: a term that only half have would be missing from half of the later
        # copies.
        shared_terms = sorted(term for term, count in counts.items() if 2 * count > len(similar_sets))
        shared_terms = sorted(
            shared_terms[: Matching.CANDIDATE_TERMS],
            key=lambda term: (
                4 * counts[term] < 3 * len(similar_sets),
                frequency_by_term[term] == 1,
                frequency_by_term[term],
            ),
        )

        signature = shared_terms[: Matching.TERMS]
        if signature and 4 * len(shared_terms) >= min(len(seed_terms), Matching.CANDIDATE_TERMS):
            yield len(seed_terms), signature
            min_overlap = Matching.SHARE * len(signature)
            unmatched = [term_set for term_set in unmatched if len(term_set.intersection(signature)) < min_overlap]


def _iterate_indicator_signatures(indicators: Ragged, contexts: Ragged) -> Iterator[tuple[int, list[int]]]:
    """Yield the term count and the signature of each frequent value in `indicators`.

    A value is frequent if it occurs in at least half of the rows, and at least twice. A passage counts once for each of
    its `contexts`, since boilerplate always has the same spacing.
    """
    is_passage = INDICATOR_KIND.has_kind(indicators.values, IndicatorKind.PASSAGE)
    passages = set(zip(indicators.values[is_passage].tolist(), contexts.values[is_passage].tolist(), strict=True))
    counts = Counter([*indicators.values[~is_passage].tolist(), *(key for key, _ in passages)])

    for indicator, count in sorted(counts.items()):
        if count >= max(len(indicators) / 2, 2):
            yield 2, _split_indicator_terms(Ragged.from_lists([[indicator]], np.uint64)).values.tolist()


def build_signatures(
    representatives: Texts, campaign_ids: Array, senders: CampaignSenders, vectors: Vectors, vocabulary: Vocabulary
) -> Signatures:
    """Return the text, template and indicator signatures of the campaigns of `representatives`.

    `representatives` must be grouped by campaign, and `campaign_ids`, `senders` and `vectors` must be aligned with
    them. `vocabulary` supplies the document frequencies by which text terms are ranked.
    """
    entries = []
    frequencies = vectors.terms.with_values(vocabulary.get_frequencies(vectors.terms.values))
    for rows in find_group_slices(campaign_ids):
        texts = vectors.terms[rows]
        templates = representatives.template[rows]
        families = {
            Family.TEXT: list(_iterate_variant_signatures(texts, frequencies[rows].values)),
            Family.TEMPLATE: list(_iterate_variant_signatures(templates, templates.values)),
        }
        if len(families[Family.TEXT]) != 1:  # its texts differ
            families[Family.INDICATOR] = list(
                _iterate_indicator_signatures(
                    representatives.indicators[rows], representatives.indicator_contexts[rows]
                )
            )
        entries += [
            (rows.start, family, *signature) for family, signatures in families.items() for signature in signatures
        ]

    if not entries:
        return Signatures.empty()

    representative_rows, family_ids, sizes, terms = zip(*entries, strict=True)
    term_lists = Ragged.from_lists(terms, np.uint32)
    return Signatures.from_tables(
        senders.take(np.array(representative_rows)),
        campaign=campaign_ids[np.array(representative_rows)],
        personal_share=np.zeros(len(entries), np.float32),
        family=np.array(family_ids, np.uint8),
        size=np.array(sizes, np.uint16),
        anchors=np.array(
            [(signature_terms + [0] * Matching.ANCHORS)[: Matching.ANCHORS] for signature_terms in terms], np.uint32
        ),
        terms=term_lists.with_values(term_lists.values.astype(np.uint16)),
    )


class CampaignIndex:
    """An inverted index from anchor terms to signatures. Among equal matches, the first is selected."""

    def __init__(self, signatures: Signatures) -> None:
        """Build the sorted anchor index and the prefilter bitmap for `signatures`."""
        anchor_indices = np.flatnonzero(signatures.anchors.ravel())
        entries = np.sort(
            signatures.anchors.ravel()[anchor_indices].astype(np.int64) << 32 | anchor_indices // Matching.ANCHORS
        )
        self._anchors = (entries >> 32).astype(np.uint32)
        self._rows = entries.astype(np.uint32)

        self._signatures = Table(signatures.select_columns("campaign", "family", "size", "terms", "personal_share"))
        self._senders = CampaignSenders.from_tables(signatures)

        # Few of a message's terms are anchors, and this bitmap rejects most of the others without a search.
        self._shift = np.uint32(TERM_BITS - min(len(entries).bit_length() + 5, TERM_BITS - 4))
        self._may_be_anchor = np.zeros(2**TERM_BITS >> int(self._shift), bool)
        self._may_be_anchor[self._anchors >> self._shift] = True

    def _match_family(self, terms: Ragged, family: Family) -> Table:
        """Match each row of `terms` against the signatures of `family`.

        Returns a row per match, with the `message` index, the `signature` index and the `share` of the signature's
        terms that the message contains.
        """
        hits = self._may_be_anchor.take(terms.values >> self._shift).nonzero()[0]
        if not len(hits):
            return Table()
        starts, lengths = find_equal_ranges(self._anchors, terms.values[hits])
        lengths = np.minimum(lengths, Matching.CANDIDATES)
        if not lengths.any():
            return Table()

        hit_rows = terms.offsets.searchsorted(hits, "right") - 1
        pairs = sort_unique(hit_rows.repeat(lengths) << 32 | self._rows[concatenate_ranges(starts, lengths)])
        message = pairs >> 32
        signature = pairs & 0xFFFFFFFF
        is_candidate = self._signatures["family"][signature] == family
        if family != Family.INDICATOR:
            max_lengths = Matching.MAX_LENGTH_RATIO * self._signatures["size"][signature].astype(np.int64)
            is_candidate &= terms.lengths[message] <= max_lengths
        if not is_candidate.any():
            return Table()

        message = message[is_candidate]
        signature = signature[is_candidate]
        expected = self._signatures["terms"][signature]
        actual = np.sort(terms.row_indices << 16 | terms.values & 0xFFFF)
        is_present = search_sorted(actual, message.repeat(expected.lengths) << 16 | expected.values)[0]
        share = (np.add.reduceat(is_present, expected.offsets[:-1], dtype=np.int64) / expected.lengths).astype(
            np.float32
        )

        is_match = (share >= Matching.SHARE) & (share > self._signatures["personal_share"][signature])
        return Table(message=message, signature=signature, share=share).take(is_match)

    def match_signatures(self, messages: MatchTerms, relation_flags: Array, is_bulk_candidate: Array) -> Table:
        """Return a row per signature match of `messages`, with the columns of `_match_family`.

        `relation_flags` are the messages' `RelationFlag` bits, for `mark_non_members`. Indicator signatures are matched
        only where `is_bulk_candidate` is True, because personal mail also contains URLs and phone numbers.
        """
        matches_by_family = [self._match_family(messages.terms, Family.TEXT)]
        if len(messages.template.values):
            matches_by_family.append(self._match_family(messages.template, Family.TEMPLATE))
        if len(messages.indicators.values):
            indicators = messages.indicators.filter_values(is_bulk_candidate.repeat(messages.indicators.lengths))
            matches_by_family.append(self._match_family(_split_indicator_terms(indicators), Family.INDICATOR))

        pairs = Table.concat(matches_by_family)
        if not pairs.row_count:
            return pairs
        senders = self._senders.take(pairs["signature"])
        matched_messages = SenderKeys.from_tables(messages).take(pairs["message"])
        is_non_member = mark_non_members(matched_messages, relation_flags[pairs["message"]], senders)

        # A link or a contact may be a service's, so it adds no other sender to one sender's campaign.
        is_other_sender = (senders.main_sender_hash != 0) & (senders.main_sender_hash != matched_messages.sender_hash)
        is_indicator = self._signatures["family"][pairs["signature"]] == Family.INDICATOR
        return pairs.take(~(is_non_member | (is_indicator & is_other_sender)))

    def find_campaigns(self, messages: MatchTerms, relation_flags: Array, is_bulk_candidate: Array) -> Array:
        """Return the campaign id of the best match of each of `messages`, or 0 if there is none.

        A text match takes precedence over a template match. `relation_flags` and `is_bulk_candidate` are passed to
        `match_signatures`.
        """
        campaigns = np.zeros(messages.row_count, np.uint64)
        pairs = self.match_signatures(messages, relation_flags, is_bulk_candidate)
        if pairs.row_count:
            order = np.lexsort([-pairs["share"], self._signatures["family"][pairs["signature"]], pairs["message"]])
            best_matches = order[mark_group_starts(pairs["message"][order])]
            campaigns[pairs["message"][best_matches]] = self._signatures["campaign"][pairs["signature"][best_matches]]
        return campaigns


def calibrate_signatures(signatures: Signatures, false_matches: FalseMatches, campaign_sizes: Array) -> Signatures:
    """Return `signatures` with `personal_share` set to the threshold that rejects their `false_matches`.

    `campaign_sizes` has an entry for each signature, and one false match is tolerated per
    `Matching.MEMBERS_PER_FALSE_MATCH` members. A signature whose threshold reaches `Matching.MAX_SHARE` is removed.
    """
    tolerated_counts = campaign_sizes // Matching.MEMBERS_PER_FALSE_MATCH
    sorted_matches = false_matches.take(np.lexsort([-false_matches.share, false_matches.signature]))
    limiting_matches = sorted_matches.take(
        rank_within_group(sorted_matches.signature) == tolerated_counts[sorted_matches.signature]
    )

    personal_share = np.zeros(signatures.row_count, np.float32)
    personal_share[limiting_matches.signature] = limiting_matches.share
    return signatures.with_columns(personal_share=personal_share).take(personal_share < Matching.MAX_SHARE)
