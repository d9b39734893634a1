"""Computes clusters from edges: `MergeAtOnce` for a small graph, the other jobs in sequence for a large one."""

from collections.abc import Iterator

from bulksift.models.cluster import density
from bulksift.models.cluster.components import build_symmetric_arcs, find_star_centres, run_star_round
from bulksift.models.tables import Edges
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import Job, ShardTables, build_counters
from bulksift.mr.jobs.protocol import Pair


class MergeAtOnce(Job):
    """Runs DBSCAN on all edges in one reducer."""

    stage = "merge"
    reads_summaries = True
    inputs = shuffles = (ds.EDGES,)
    outputs = (ds.CLUSTERS,)

    def map_block(self, shard: int, table: Edges) -> Iterator[Pair]:
        """Send all edges in `table` to shard 0, regardless of the input `shard`."""
        return self.send_table(ds.EDGES, table, target_shards=0)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Run DBSCAN on the edges in the `tables` of `shard`, and send each node's cluster ID to the node's shard."""
        return self.send_table(ds.CLUSTERS, density.find_clusters(tables[ds.EDGES], self.settings.min_points))


class Cores(Job):
    """Finds the core nodes, and sends an arc from each to its neighbours."""

    stage = "cores"
    inputs = (ds.EDGES,)
    shuffles = (ds.CORE_ARCS,)
    outputs = (ds.CORE_NEIGHBOURS,)

    def map_block(self, shard: int, table: Edges) -> Iterator[Pair]:
        """Send the directed arcs of the edges in `table`, one block of `shard`, to the shards of their nodes."""
        return self.send_table(ds.CORE_ARCS, density.build_arcs(table))

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Find the core nodes of the arcs in the `tables` of `shard`, and send them to their neighbours' shards."""
        return self.send_table(
            ds.CORE_NEIGHBOURS, density.list_core_neighbours(tables[ds.CORE_ARCS], self.settings.min_points)
        )


class Borders(Job):
    """Keeps all core neighbours of a core node and one of a border node. The connected components of the resulting
    graph are the clusters.
    """

    stage = "borders"
    inputs = (ds.CORE_NEIGHBOURS,)
    outputs = (ds.ARCS,)
    saves = (ds.COUNTERS,)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Build the cluster edges from the `tables` of `shard`, and send them as symmetric arcs."""
        edges = density.build_cluster_edges(tables[ds.CORE_NEIGHBOURS])
        self.save_table(ds.COUNTERS, shard, build_counters({"sent": 2 * edges.row_count}))
        return self.send_table(ds.ARCS, build_symmetric_arcs(edges.message_key, edges.other))


class LargeStar(Job):
    """Runs one round of the connected components algorithm. Its clusters are final if every shard has converged."""

    stage = "merge round"
    inputs = (ds.ARCS,)
    outputs = (ds.ARCS, ds.CLUSTERS)
    saves = (ds.COUNTERS,)
    is_large_star = True

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Run one large-star or small-star round on the arcs in the `tables` of `shard`, and send the new arcs.

        If all nodes of `shard` have converged, also send their cluster IDs.
        """
        arcs = tables[ds.ARCS]
        edges, unconverged = run_star_round(arcs, self.is_large_star)
        counts = {"received": arcs.row_count, "sent": 2 * edges.row_count, "unsettled": unconverged}
        self.save_table(ds.COUNTERS, shard, build_counters(counts))

        yield from self.send_table(ds.ARCS, build_symmetric_arcs(edges.message_key, edges.other))
        if not unconverged:
            yield from self.send_table(ds.CLUSTERS, find_star_centres(arcs))


class SmallStar(LargeStar):
    """Runs a small-star round. These alternate with the `LargeStar` rounds."""

    is_large_star = False
