"""Computes each message's weighted vectors and selects the pivots of its canopies."""

from collections.abc import Iterator

from bulksift.features.core.groups import drop_duplicates
from bulksift.features.tables import Texts
from bulksift.features.text.tfidf import Vocabulary
from bulksift.models.cluster.canopy import (
    SearchBudget,
    choose_search_budget,
    compute_canopy_keys,
    select_global_pivots,
    select_local_pivots,
)
from bulksift.models.cluster.vectors import build_points
from bulksift.models.tables import CanopyPoints, PivotRequests
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import BLOCK_BYTES, VOCABULARY_FILES, Job, ShardTables, build_counters
from bulksift.mr.jobs.protocol import Pair


class _CanopyJob(Job):
    """The base class of the jobs that select pivots."""

    @property
    def _search_budget(self) -> SearchBudget:
        """The limits on canopy keys and pivots for `settings.min_points` and the run's message count."""
        return choose_search_budget(self.settings.min_points, self.context.messages)

    def _send_points_and_candidates(self, shard: int, texts: Texts, vocabulary: Vocabulary) -> Iterator[Pair]:
        """Vectorize `texts` with `vocabulary`, and send the points and the pivot candidates of `shard`."""
        vectors = build_points(texts, vocabulary, self.context.best_signals, self.settings)
        if vectors.row_count:
            keys = compute_canopy_keys(vectors, self.settings.canopy_keys, self._search_budget.narrow_keys)
            points = CanopyPoints.from_tables(vectors, canopies=keys)
            yield from self.send_table(ds.POINTS, points)
            yield from self.send_table(
                ds.PIVOT_CANDIDATES, select_local_pivots(points, self._search_budget.pivots, shard)
            )

    def _send_global_pivots(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Select and send the pivots among the candidates in the `tables` of `shard`, and request their vectors."""
        pivots, shards, max_canopy_size = select_global_pivots(tables[ds.PIVOT_CANDIDATES], self._search_budget)
        self.save_table(ds.COUNTERS, shard, build_counters({"largest": max_canopy_size}))
        yield from self.send_table(ds.PIVOTS, pivots, target_shards=shards)

        requests = drop_duplicates(PivotRequests(point=pivots.point, shard=shards), "point", "shard")
        yield from self.send_table(ds.PIVOT_REQUESTS, requests)


class Canopies(_CanopyJob):
    """The mapper builds each message's vectors and selects a few pivot candidates for each canopy. The reducer selects
    the canopy's pivots, sends them to the shards of its members, and requests their vectors from the pivots' shards.
    """

    stage = "canopies"
    inputs = (ds.TEXTS,)
    shuffles = (ds.POINTS, ds.PIVOT_CANDIDATES)
    outputs = (ds.POINTS, ds.PIVOTS, ds.PIVOT_REQUESTS)
    saves = (ds.COUNTERS,)
    needs = VOCABULARY_FILES

    def map_block(self, shard: int, table: Texts) -> Iterator[Pair]:
        """Send the points and pivot candidates of `table`, one block of the texts of `shard`."""
        return self._send_points_and_candidates(shard, table, self.vocabulary)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Select and send the pivots of the canopies in the `tables` of `shard`."""
        return self._send_global_pivots(shard, tables)


class SelectLocalPivots(_CanopyJob):
    """The first half of `canopies`, run after `rare terms`. Only a reducer receives both a shard's texts and its rare
    terms.
    """

    stage = "nominate"
    inputs = (ds.TEXTS, ds.RARE_FREQUENCIES)
    outputs = (ds.POINTS, ds.PIVOT_CANDIDATES)
    needs = VOCABULARY_FILES

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Vectorize the texts in the `tables` of `shard`, and send their points and pivot candidates.

        The vocabulary is extended with the shard's `RARE_FREQUENCIES` first.
        """
        vocabulary = self.vocabulary.with_terms(tables.pop_table(ds.RARE_FREQUENCIES))
        for texts in tables.pop_table(ds.TEXTS).sort_by_columns("message_key").split_by_byte_size(BLOCK_BYTES):
            yield from self._send_points_and_candidates(shard, texts, vocabulary)


class SelectGlobalPivots(_CanopyJob):
    """The second half of `canopies`, run after `nominate`."""

    stage = "elect"
    inputs = (ds.PIVOT_CANDIDATES,)
    outputs = (ds.PIVOTS, ds.PIVOT_REQUESTS)
    saves = (ds.COUNTERS,)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Select and send the pivots of the canopies in the `tables` of `shard`."""
        return self._send_global_pivots(shard, tables)
