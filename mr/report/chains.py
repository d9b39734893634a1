"""The shortest chain of near texts, templates and shared indicators between two members of a cluster."""

from itertools import pairwise
from typing import Any

import numpy as np

from bulksift.features.core.groups import drop_duplicates, search_sorted, sort_unique
from bulksift.features.core.hashing import decode_utf8_lossy, hash_keys
from bulksift.features.core.rows import Bytes
from bulksift.features.core.table import Array
from bulksift.features.mail.contacts import normalize_contact
from bulksift.features.mail.domains import get_registered_domain
from bulksift.features.mail.observables import REPLY_TO
from bulksift.features.tables import Ids, SharedIndicators, Texts, Vectors
from bulksift.features.text.indicators import INDICATOR_KIND, IndicatorKind
from bulksift.features.text.shared_indicators import list_message_indicators
from bulksift.models.campaigns.operations import describe_item
from bulksift.models.campaigns.sender_profiles import identify_by_history
from bulksift.models.cluster.density import build_indicator_edges
from bulksift.models.cluster.distance import TOLERANCE, build_compact_matrix
from bulksift.models.cluster.vectors import build_template_vectors
from bulksift.models.tables import Clustered, NearPairs, SenderProfiles
from bulksift.mr import datasets as ds
from bulksift.mr.io.runs import Run

_MAX_MEMBERS = 2000  # all pairs of these are compared; the lowest keys are the pivots that connect a large cluster


class _Members(Texts, Ids):
    hosts: Bytes
    observables: Bytes


def _load_members(run: Run, cluster_id: int, endpoint_keys: Array) -> _Members:
    """Return the messages `endpoint_keys` of `run` and up to `_MAX_MEMBERS` others of `cluster_id`, sorted by key."""
    keys = np.empty(0, np.uint64)
    for block in run.read_blocks(ds.RESULTS.project_columns(Clustered)):
        keys = sort_unique(np.append(keys, block.message_key[block.cluster == cluster_id]))[:_MAX_MEMBERS]
    keys = np.union1d(keys, endpoint_keys)

    blocks = run.read_blocks(ds.FEATURES.project_columns(_Members))
    return drop_duplicates(
        _Members.concat(block.take(search_sorted(keys, block.message_key)[0]) for block in blocks), "message_key"
    )


def _compute_distance_matrix(vectors: Vectors) -> Array:
    """Return the cosine distances between all rows of `vectors`."""
    matrix = build_compact_matrix(vectors)
    return np.maximum(1 - (matrix @ matrix.T).toarray(), 0)


def _find_indicator_nodes(run: Run, members: _Members) -> tuple[Array, Array, Array]:
    """Return the member index, virtual node index and key of each indicator that connected `members` in `run`."""
    indicators = list_message_indicators(members)
    shared = run.read_table(ds.SHARED_INDICATORS) if run.has_dataset(ds.SHARED_INDICATORS) else SharedIndicators.empty()
    indicators = indicators.take(np.isin(indicators.key, shared.key))

    profile_blocks = run.read_blocks(ds.SENDER_PROFILES) if indicators.row_count else ()
    profiles = SenderProfiles.concat(block.take(np.isin(block.key, indicators.sender_hash)) for block in profile_blocks)
    indicators = identify_by_history(indicators, profiles.sort_by_columns("key"))

    edges, _ = build_indicator_edges(indicators, shared, NearPairs.empty())
    return members.message_key.searchsorted(edges.high), np.unique(edges.low, return_inverse=True)[1], indicators.key


def _describe_indicator(key: Array, pair: _Members) -> str:
    """Return what the two messages in `pair` share, given the indicator in the one-element array `key`."""
    if INDICATOR_KIND.has_kind(key, IndicatorKind.PASSAGE)[0]:
        return "the same letters, with spaces at other offsets"

    if INDICATOR_KIND.has_kind(key, IndicatorKind.LINK)[0]:
        first_sites, second_sites = (
            list(map(get_registered_domain, decode_utf8_lossy(hosts).split())) for hosts in pair.hosts
        )
        common_sites = [site for site in dict.fromkeys(first_sites) if site in second_sites]
        return f"the same main link, to {' or '.join(common_sites[:3])}"

    items = decode_utf8_lossy(pair.observables[0]).split()
    item_keys = hash_keys([normalize_contact(item).removeprefix(REPLY_TO) for item in items])
    matches = np.flatnonzero(INDICATOR_KIND.set_kind(item_keys, IndicatorKind.CONTACT) == key[0])
    return f"the same {describe_item(items[matches[0]]) if len(matches) else 'contact'}"


def find_chain(run: Run, cluster_id: int, endpoint_keys: Array) -> list[dict[str, Any]]:
    """Return the steps between the two messages `endpoint_keys` of the cluster `cluster_id` in `run`.

    A step has the ids `from` and `to`, and the `reason` that joins them. The list is empty if no chain is found.
    """
    from scipy.sparse import block_array, csr_array
    from scipy.sparse.csgraph import breadth_first_order

    members = _load_members(run, cluster_id, endpoint_keys)
    text_distances = _compute_distance_matrix(run.build_vectors(members))
    template_distances = _compute_distance_matrix(build_template_vectors(members))
    is_near_text = text_distances <= run.settings.eps + TOLERANCE
    is_near_template = (template_distances <= run.settings.series_eps + TOLERANCE) & (run.settings.series_eps > 0)

    member_indices, node_indices, indicator_keys = _find_indicator_nodes(run, members)
    shape = (members.row_count, node_indices.max(initial=0) + 1)
    incidence = csr_array((np.ones(len(node_indices), bool), (member_indices, node_indices)), shape)
    graph = block_array([[csr_array(is_near_text | is_near_template), incidence], [incidence.T, None]], format="csr")

    start, end = members.message_key.searchsorted(endpoint_keys).tolist()
    predecessors = breadth_first_order(graph, end)[1]
    path = [start]
    while predecessors[path[-1]] >= 0:
        path.append(int(predecessors[path[-1]]))

    def describe_step(source: int, target: int, following: int) -> str:
        """Return why the members `source` and `target` are joined. `following` is the node after `source`."""
        if following >= members.row_count:
            key = indicator_keys[node_indices == following - members.row_count][:1]
            return _describe_indicator(key, members.take(np.array([source, target])))
        if is_near_text[source, target]:
            return f"near texts, at distance {text_distances[source, target]:.2f}"
        return f"one sender's template, at distance {template_distances[source, target]:.2f}"

    member_positions = [position for position, node in enumerate(path) if node < members.row_count]
    return [
        {
            "from": members.id[path[source]].tobytes().hex(),
            "to": members.id[path[target]].tobytes().hex(),
            "reason": describe_step(path[source], path[target], path[source + 1]),
        }
        for source, target in pairwise(member_positions)
    ]
