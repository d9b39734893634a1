"""Connected components: in one process for a small graph, and in rounds for a sharded graph.

The rounds are the large-star and small-star operations of Kiveris, Lattanzi, Mirrokni, Rastogi and Vassilvitskii.
Applied alternately, they converge with every node connected to the lowest node of its component, after a number of
rounds that is logarithmic in the longest path.
"""

import numpy as np

from bulksift.features.core.groups import drop_duplicates, find_group_bounds, mark_group_starts
from bulksift.features.core.table import Array
from bulksift.models.tables import Arcs, Clustered


def find_component_roots(sources: Array, targets: Array, node_count: int) -> Array:
    """Return the lowest node in the component of each node of `range(node_count)`.

    Edge `i` joins `sources[i]` and `targets[i]`. The number of iterations is logarithmic in `node_count`. SciPy is not
    used, because importing it would dominate the run time of the commands that only read results.
    """
    roots = np.arange(node_count)

    while len(sources):
        # 1. Attach each root to the lowest root that it has an edge to.
        np.minimum.at(roots, np.maximum(sources, targets), np.minimum(sources, targets))

        # 2. Compress the paths until each node points at a root.
        while not np.array_equal(grandparents := roots[roots], roots):
            roots = grandparents

        # 3. Move the edges to the roots, and drop those within one tree.
        sources = roots[sources]
        targets = roots[targets]
        joins_trees = sources != targets
        sources = sources[joins_trees]
        targets = targets[joins_trees]

    return roots


def find_components(sources: Array, targets: Array) -> Clustered:
    """Return the sorted nodes of `sources` and `targets`, each with its component's lowest node as `cluster`."""
    nodes, endpoints = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    roots = find_component_roots(endpoints[: len(sources)], endpoints[len(sources) :], len(nodes))
    return Clustered(message_key=nodes, cluster=nodes[roots])


def build_symmetric_arcs(sources: Array, targets: Array) -> Arcs:
    """Return an arc in each direction for each edge between `sources[i]` and `targets[i]`."""
    return Arcs(message_key=np.concatenate([sources, targets]), other=np.concatenate([targets, sources]))


def run_star_round(arcs: Arcs, is_large_star: bool) -> tuple[Arcs, int]:
    """Run one large-star or small-star round over `arcs`, which must contain all arcs of their nodes.

    Each node's higher neighbours (if `is_large_star`) or lower neighbours (otherwise) are connected to the minimum of
    the node and its neighbours. Returns the new edges, and the number of nodes that violate the convergence condition
    (the graph is a set of stars).
    """
    arcs = drop_duplicates(arcs, "message_key", "other")
    sources = arcs.message_key
    targets = arcs.other
    starts, degrees = find_group_bounds(sources)
    min_neighbour = np.repeat(np.minimum(sources, targets)[starts], degrees)

    # In a set of stars, a node with a lower neighbour has no other.
    unconverged_count = int(((targets[starts] < sources[starts]) & (degrees > 1)).sum())

    if is_large_star:
        is_moved = targets >= sources  # a self-loop retains an isolated node
        return Arcs(message_key=targets[is_moved], other=min_neighbour[is_moved]), unconverged_count

    is_moved = (targets < sources) & (targets != min_neighbour)
    is_first_arc = mark_group_starts(sources) & (targets <= sources)
    edges = Arcs(
        message_key=np.concatenate([targets[is_moved], sources[is_first_arc]]),
        other=np.concatenate([min_neighbour[is_moved], min_neighbour[is_first_arc]]),
    )
    return edges, unconverged_count


def find_star_centres(arcs: Arcs) -> Clustered:
    """Return each node of `arcs` with its star's centre as `cluster`. The graph must be a set of stars."""
    first_arcs = drop_duplicates(arcs.sort_by_columns("message_key", "other"), "message_key")
    return Clustered(message_key=first_arcs.message_key, cluster=np.minimum(first_arcs.message_key, first_arcs.other))
