"""Computes the exact distances from each point to its pivots."""

from collections.abc import Iterator

import numpy as np

from bulksift.models.campaigns.lineage import build_prior_edges
from bulksift.models.campaigns.sender_profiles import identify_by_history
from bulksift.models.cluster.density import (
    build_indicator_edges,
    compute_mean_distances,
    contract_edges,
    find_near_pairs,
)
from bulksift.models.tables import Edges, SenderProfiles
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import Job, ShardTables, build_counters
from bulksift.mr.jobs.protocol import Pair


class Neighbours(Job):
    """Finds each shard's edges, and outputs only those that the merge needs. The other nodes get a proxy."""

    stage = "neighbours"
    inputs = (
        ds.POINTS,
        ds.PIVOTS,
        ds.PIVOT_VECTORS,
        ds.SHARED_NODES,
        ds.PRIOR_REPRESENTATIVES,
        ds.MESSAGE_INDICATORS,
        ds.SHARED_INDICATORS,
        ds.REPUTATIONS,
    )
    outputs = (ds.EDGES, ds.PROXIES, ds.MEAN_DISTANCES)
    saves = (ds.COUNTERS,)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Compute and send the edges, proxies and mean distances of the points in the `tables` of `shard`."""
        points = tables[ds.POINTS]
        pivots = tables[ds.PIVOTS]
        priors = tables[ds.PRIOR_REPRESENTATIVES]

        near_pairs = find_near_pairs(points, pivots, tables[ds.PIVOT_VECTORS], self.settings, self.context.messages)
        profiles = SenderProfiles.from_tables(tables[ds.REPUTATIONS]).sort_by_columns("key")
        indicator_edges, indicator_only_distances = build_indicator_edges(
            identify_by_history(tables[ds.MESSAGE_INDICATORS], profiles), tables[ds.SHARED_INDICATORS], near_pairs
        )
        edges = Edges.concat([build_prior_edges(priors), indicator_edges])
        yield from self.send_table(ds.MEAN_DISTANCES, indicator_only_distances)

        if near_pairs.row_count:
            shared_nodes = np.append(tables[ds.SHARED_NODES].message_key, edges.high)
            contracted_edges, proxies = contract_edges(near_pairs, shared_nodes, self.settings.min_points)
            edges = Edges.concat([contracted_edges, edges])
            yield from self.send_table(ds.MEAN_DISTANCES, compute_mean_distances(near_pairs))
            yield from self.send_table(ds.PROXIES, proxies)

        self.save_table(ds.COUNTERS, shard, build_counters({"edges": edges.row_count}))
        yield from self.send_table(ds.EDGES, edges, target_shards=shard)
