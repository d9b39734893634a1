"""Sends the pivots' vectors to the shards that need them."""

from collections.abc import Iterator

import numpy as np

from bulksift.features.core.groups import drop_duplicates, find_group_slices, sort_unique
from bulksift.features.tables import MessageKeys
from bulksift.models.cluster.points import get_point_message_keys
from bulksift.models.tables import Points
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import Job, ShardTables
from bulksift.mr.jobs.protocol import Pair


class SendPivots(Job):
    """Sends each pivot's vector to the shards that compare points with it. Other vectors stay in their shard."""

    stage = "pivots"
    inputs = (ds.POINTS, ds.PIVOT_REQUESTS)
    outputs = (ds.PIVOT_VECTORS, ds.SHARED_NODES)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Send the pivot vectors that `PIVOT_REQUESTS` lists in the `tables` of `shard`.

        Also send, as `SHARED_NODES`, the message keys of the pivots that other shards requested.
        """
        vectors = Points.from_tables(tables[ds.POINTS])
        requests = drop_duplicates(tables[ds.PIVOT_REQUESTS], "shard", "point")

        order = np.argsort(vectors.point)
        vector_indices = order[vectors.point.searchsorted(requests.point, sorter=order)]
        for shard_slice in find_group_slices(requests.shard):
            yield from self.send_table(
                ds.PIVOT_VECTORS, vectors.take(vector_indices[shard_slice]), target_shards=requests.shard[shard_slice]
            )

        exported_points = requests.point[requests.shard != shard]
        shared_nodes = MessageKeys(message_key=sort_unique(get_point_message_keys(exported_points)))
        yield from self.send_table(ds.SHARED_NODES, shared_nodes)
