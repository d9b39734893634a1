"""DBSCAN (Ester, Kriegel, Sander and Xu) as operations on edge lists, so that it can be sharded.

An edge connects two neighbours `low < high` and is found once, in the shard of `high`. A point is core if it and its
neighbours number at least `min_points`. Clusters are the components of core-to-core edges, and a border point is
attached to its lowest core neighbour.
"""

import numpy as np

from bulksift.features.core.groups import (
    aggregate_by_key,
    drop_duplicates,
    find_group_bounds,
    look_up_values,
    mark_group_starts,
    search_sorted,
    sort_unique,
)
from bulksift.features.core.hashing import mix64
from bulksift.features.core.key_kinds import NODE_KIND, NodeKind
from bulksift.features.core.table import Array, Table
from bulksift.features.tables import MessageIndicators, SharedIndicators
from bulksift.features.text.shared_indicators import mark_in_scope
from bulksift.models.cluster import canopy
from bulksift.models.cluster.components import build_symmetric_arcs, find_components
from bulksift.models.cluster.distance import TOLERANCE, build_sparse_matrix, compute_similarities
from bulksift.models.cluster.points import POINT_KIND, PointKind, get_point_message_keys
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import (
    Arcs,
    CanopyPoints,
    Clustered,
    CoreArcs,
    Edges,
    NearPairs,
    NodeDistances,
    Pivots,
    Points,
    Proxies,
)

INDICATOR_ONLY_DISTANCE = 1000  # thousandths: the distance that is reported for a node without a neighbour
_POINT_BATCH_SIZE = 8192


def find_near_pairs(
    points: CanopyPoints, pivots: Pivots, pivot_vectors: Points, settings: AlgorithmSettings, message_count: int
) -> NearPairs:
    """Return the edges from one shard's `points` to the `pivots` of their canopies.

    Two messages are neighbours if their texts are within `settings.eps` or their templates within
    `settings.series_eps`. `pivot_vectors` has the pivots' vectors, and `message_count` determines the search budget.
    """
    if not pivots.row_count or not pivot_vectors.row_count:
        return NearPairs.empty()

    pivot_keys, vector_rows = np.unique(pivot_vectors.point, return_index=True)
    pivots = pivots.sort_by_columns("key", "point")
    pivot_numbers = np.unique(np.concatenate([pivot_keys, pivots.point]), return_inverse=True)[1][len(pivot_keys) :]
    pivot_matrix = build_sparse_matrix(pivot_vectors)
    max_comparisons = canopy.choose_search_budget(settings.min_points, message_count).comparisons

    pair_batches = []
    # Texts come first, so that a pair which is near in both ways keeps the distance of its texts.
    is_template = POINT_KIND.has_kind(points.point, PointKind.TEMPLATE)
    for batch in points.take(np.argsort(is_template, kind="stable")).split_rows(_POINT_BATCH_SIZE):
        rows, pair_pivots = canopy.list_candidate_pairs(batch, pivots, pivot_numbers, max_comparisons)
        low = pivot_keys[pair_pivots]
        high = batch.point[rows]
        distance = 1 - compute_similarities(build_sparse_matrix(batch), rows, pivot_matrix, vector_rows[pair_pivots])

        max_distance = np.where(POINT_KIND.has_kind(high, PointKind.TEMPLATE), settings.series_eps, settings.eps)
        is_near = distance <= max_distance + TOLERANCE
        pair_batches.append(
            NearPairs(
                low=get_point_message_keys(low[is_near]),
                high=get_point_message_keys(high[is_near]),
                distance=distance[is_near],
            )
        )
    return drop_duplicates(NearPairs.concat(pair_batches), "high", "low")


def compute_mean_distances(edges: NearPairs) -> NodeDistances:
    """Return the mean `distance` of `edges` for each `high` endpoint, in thousandths."""
    starts, counts = find_group_bounds(edges.high)
    distance_sums = np.add.reduceat(np.rint(1000 * edges.distance).astype(np.int64), starts)
    return NodeDistances(
        message_key=edges.high[starts], distance=distance_sums // counts, is_only_tied=np.zeros(len(starts), bool)
    )


def build_indicator_edges(
    message_indicators: MessageIndicators, shared_indicators: SharedIndicators, near_pairs: NearPairs
) -> tuple[Edges, NodeDistances]:
    """Return an edge from each message in `message_indicators` to a virtual node for each of its `shared_indicators`.

    A message outside the indicator's `Scope` gets a node for its own sender, which is core only by its degree. Also
    returns, with `is_only_tied` set, the messages that have no edge in `near_pairs` and that only an unconfirmed
    indicator connects to other messages.
    """
    shared_indicators = shared_indicators.sort_by_columns("key")
    is_shared, indices = search_sorted(shared_indicators.key, message_indicators.key)
    message_indicators = message_indicators.take(is_shared)
    is_in_scope = mark_in_scope(message_indicators, shared_indicators.scope[indices])
    is_confirmed = (shared_indicators.is_confirmed[indices] & is_in_scope) | message_indicators.marked
    indicator_only_keys = np.setdiff1d(
        message_indicators.message_key, np.append(message_indicators.message_key[is_confirmed], near_pairs.high)
    )

    # A person who mentions a newsletter's link is connected to another virtual node than its issues are.
    keys = np.where(is_in_scope, message_indicators.key, mix64(message_indicators.key ^ message_indicators.owner))
    edges = Edges(
        low=NODE_KIND.set_kind(np.where(is_confirmed, keys, ~keys), NodeKind.VIRTUAL),
        high=message_indicators.message_key,
        is_low_core=is_in_scope,
        is_high_core=is_in_scope,
    )

    distances = np.full(len(indicator_only_keys), INDICATOR_ONLY_DISTANCE)
    return edges, NodeDistances(
        message_key=indicator_only_keys, distance=distances, is_only_tied=np.ones(len(indicator_only_keys), bool)
    )


def contract_edges(edges: NearPairs, shared_nodes: Array, min_points: int) -> tuple[Edges, Proxies]:
    """Contract one shard's `edges` before the global merge, without changing the clusters.

    `shared_nodes` are this shard's nodes that other shards may have edges to. Returns the edges to emit, with the
    endpoints flagged that are core under `min_points`, and the nodes that need no shuffle, each with a `proxy` node in
    the same cluster. Most nodes of a large campaign are therefore not shuffled.
    """
    low = edges.low
    high = edges.high
    nodes, endpoints, degree = np.unique(np.concatenate([low, high]), return_inverse=True, return_counts=True)
    is_core = (degree + 1 >= min_points)[endpoints].reshape(2, -1)
    is_core_edge = is_core[0] & is_core[1]
    unresolved_edges = Edges(low=low, high=high, is_low_core=is_core[0], is_high_core=is_core[1]).take(~is_core_edge)

    components = find_components(low[is_core_edge], high[is_core_edge])
    core_nodes = components.message_key
    roots = components.cluster

    is_internal = (
        np.isin(core_nodes, high)
        & ~np.isin(core_nodes, np.concatenate([shared_nodes, unresolved_edges.low, unresolved_edges.high]))
        & (core_nodes != roots)
    )
    proxies = aggregate_by_key(
        Table(root=roots[is_internal], message_key=core_nodes[is_internal]), "root", message_key=np.minimum
    )
    proxy_nodes = look_up_values(proxies["root"], proxies["message_key"], roots, core_nodes)

    has_proxy = is_internal & (core_nodes != proxy_nodes)
    is_emitted = ~has_proxy & (core_nodes != roots)

    all_core = np.ones(is_emitted.sum(), bool)
    star_edges = Edges(low=roots[is_emitted], high=core_nodes[is_emitted], is_low_core=all_core, is_high_core=all_core)
    return Edges.concat([unresolved_edges, star_edges]), Proxies(
        message_key=core_nodes[has_proxy], proxy=proxy_nodes[has_proxy]
    )


def build_arcs(edges: Edges) -> CoreArcs:
    """Return both arcs of each of `edges`, with `is_confirmed` set if `message_key` is known to be core."""
    return CoreArcs.from_tables(
        build_symmetric_arcs(edges.low, edges.high),
        is_confirmed=np.concatenate([edges.is_low_core, edges.is_high_core]),
    )


def list_core_neighbours(arcs: CoreArcs, min_points: int) -> Arcs:
    """Return an arc from each node to each of its core neighbours, and a self-loop for each core node.

    `arcs` must contain all arcs of their nodes. A node is core if one of its arcs has `is_confirmed` set, or if its
    degree plus 1 is at least `min_points`.
    """
    nodes = aggregate_by_key(
        Table(arcs, degree=np.ones(arcs.row_count, np.int64)), "message_key", degree=np.add, is_confirmed=np.maximum
    )
    core_nodes = nodes["message_key"][(nodes["is_confirmed"] > 0) | (nodes["degree"] + 1 >= min_points)]

    is_from_core, _ = search_sorted(core_nodes, arcs.message_key)
    return Arcs(
        message_key=np.concatenate([arcs.other[is_from_core], core_nodes]),
        other=np.concatenate([arcs.message_key[is_from_core], core_nodes]),
    )


def build_cluster_edges(core_neighbours: Arcs) -> Arcs:
    """Return the edges whose connected components are the clusters.

    `core_neighbours` must contain all core neighbours of its nodes. A border point retains one edge, so it joins one
    cluster and never connects two.
    """
    core_neighbours = core_neighbours.sort_by_columns("message_key", "other")
    sources = core_neighbours.message_key
    targets = core_neighbours.other
    is_core, _ = search_sorted(sort_unique(sources[sources == targets]), sources)
    return core_neighbours.take(np.where(is_core, targets <= sources, mark_group_starts(sources)))


def look_up_clusters(message_keys: Array, clustered: Clustered, proxies: Proxies) -> Array:
    """Return the cluster id of each of `message_keys` in `clustered`, or 0 if it has none.

    A key in `proxies`, which come from `contract_edges`, is resolved to its proxy first.
    """
    clustered = clustered.sort_by_columns("message_key")
    proxies = proxies.sort_by_columns("message_key")
    lookup_keys = look_up_values(proxies.message_key, proxies.proxy, message_keys, message_keys)
    return look_up_values(clustered.message_key, clustered.cluster, lookup_keys, np.zeros_like(message_keys))


def find_clusters(edges: Edges, min_points: int) -> Clustered:
    """Run DBSCAN with `min_points` on `edges` that fit in one process.

    Returns each clustered node with its `cluster` id, which is the cluster's lowest node.
    """
    cluster_edges = build_cluster_edges(list_core_neighbours(build_arcs(edges), min_points))
    return find_components(cluster_edges.message_key, cluster_edges.other)
