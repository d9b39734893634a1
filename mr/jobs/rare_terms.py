"""Counts the document frequencies of the terms that do not fit in the shared table."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bulksift.features.tables import Boilerplate, ShardFrequencies, Texts
from bulksift.features.text.tfidf import Vocabulary, count_document_frequencies, route_totals_to_shards, sum_frequencies
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import Job, ShardTables
from bulksift.mr.jobs.protocol import Pair


class RareTerms(Job):
    """Runs only if the shared frequency table is full. Counts the terms that it lacks, including those of the smallest
    campaigns, and sends each shard the frequencies of its terms.
    """

    stage = "rare terms"
    inputs = (ds.TEXTS,)
    shuffles = (ds.RARE_COUNTS,)
    outputs = (ds.RARE_FREQUENCIES,)
    saves = (ds.FREQUENCIES,)
    needs = (ds.VOCABULARY,)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The shared vocabulary with an empty boilerplate table, because that table is built from this job's output."""
        return Vocabulary(self.read_shared_table(ds.VOCABULARY), Boilerplate.empty(), self.context.messages)

    def map_block(self, shard: int, table: Texts) -> Iterator[Pair]:
        """Send the document frequencies of the terms in `table` that are not in the shared vocabulary.

        `table` is one block of the texts of `shard`.
        """
        terms = table.terms.values
        counts = count_document_frequencies(terms[self.vocabulary.get_frequencies(terms) == 1])
        yield from self.send_table(
            ds.RARE_COUNTS, ShardFrequencies.from_tables(counts, shard=np.full(counts.row_count, shard, np.uint16))
        )

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Sum and save the document frequencies in the `tables` of `shard`.

        Send each term's total to the shards in which the term occurs.
        """
        counts = tables.pop_table(ds.RARE_COUNTS)
        totals = sum_frequencies(counts)
        self.save_table(ds.FREQUENCIES, shard, totals)

        shard_totals = route_totals_to_shards(totals, counts)
        yield from self.send_table(ds.RARE_FREQUENCIES, shard_totals, target_shards=shard_totals.shard)
