"""Groups campaigns that use the same rare infrastructure into operations.

A Reply-To, a phone number or a wallet is chosen by whoever receives the responses. A host may belong to a mailing
service, a relay, a free mail provider or an impersonated brand, so it connects campaigns only if they are most of its
mail. Nothing connects senders that have identities of their own.
"""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from bulksift.features.core.caching import TextCache
from bulksift.features.core.groups import (
    aggregate_by_key,
    drop_duplicates,
    find_group_bounds,
    find_group_slices,
    look_up_values,
    search_sorted,
)
from bulksift.features.core.hashing import decode_utf8_lossy, encode_utf8_all, hash_keys
from bulksift.features.core.table import Array, Table, build_string_column
from bulksift.features.mail.addresses import get_domain
from bulksift.features.mail.contacts import PHONE, WALLET, normalize_contact
from bulksift.features.mail.domains import get_registered_domain
from bulksift.features.mail.observables import BOUNCE, CLIENT, LINK, REPLY_TO, SIGNED
from bulksift.features.mail.services import is_shared_service
from bulksift.features.thresholds import Operations
from bulksift.models.campaigns.kinds import BENIGN
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.cluster.components import find_component_roots
from bulksift.models.tables import CampaignSummaries, Infrastructure, MemberSample, Results, Uses

_CONTACT_PREFIXES = (REPLY_TO, PHONE, WALLET)
_DESCRIPTIONS_BY_PREFIX = {
    REPLY_TO: "Reply-To",
    PHONE: "phone number",
    WALLET: "wallet",
    LINK: "links to",
    CLIENT: "sent by",
}
_DESCRIPTIONS_BY_PREFIX |= {BOUNCE: "bounces to", SIGNED: "authenticated as"}
_NAME_SEPARATOR = re.compile(r"[\W_]+")


class Operation(NamedTuple):
    id: int  # the id of its oldest campaign
    shared: list[str]  # descriptions of the infrastructure that one campaign shares with others


def describe_item(item: str) -> str:
    """Return the infrastructure `item` in words, such as "Reply-To a@b.example"."""
    prefix, _, value = item.partition(":")
    return f"{_DESCRIPTIONS_BY_PREFIX[prefix + ':']} {value}"


def _normalize_observable(observable: str) -> str:
    """Return `observable` as an infrastructure item: its prefix plus a contact, an address or a registered domain.

    Returns "" if the prefix is not in `_DESCRIPTIONS_BY_PREFIX` or the host belongs to a shared service.
    """
    prefix = observable[: observable.find(":") + 1]
    value = observable.partition(":")[2]
    if prefix in (*_CONTACT_PREFIXES, CLIENT):
        return normalize_contact(observable)

    if prefix == BOUNCE:  # its domain may be a free mail provider's, and anyone can claim it
        return observable

    host = value.rpartition("@")[2]
    return (
        "" if prefix not in _DESCRIPTIONS_BY_PREFIX or is_shared_service(host) else prefix + get_registered_domain(host)
    )


_item_cache = TextCache(_normalize_observable)


def extract_infrastructure_items(observables: bytes, client_ip: bytes) -> set[str]:
    """Return the non-empty `_normalize_observable` results for one message's `observables` and `client_ip`."""
    items = set(
        map(
            _item_cache.__getitem__,
            decode_utf8_lossy(observables + (b" ip:" + client_ip if client_ip else b"")).split(),
        )
    )
    items.discard("")
    return items


def _find_owned_site(
    linked_sites: list[str], infrastructure_items: Collection[str], members: MemberSample
) -> str | None:
    """Return the domain in `linked_sites` that the campaign's sender controls, or None if that is undetermined.

    A domain with a `SIGNED` entry in `infrastructure_items` is preferred. Otherwise the domains whose first label
    occurs in a sender or subject of `members` are excluded as impersonated. If several domains remain, the result is
    None, because any of them may be a legitimate third-party site.
    """
    signed_sites = [site for site in linked_sites if SIGNED + site in infrastructure_items]
    claimed_names = set(
        _NAME_SEPARATOR.split(decode_utf8_lossy(b" ".join({*members.sender, *members.subject})).lower())
    )
    unclaimed_sites = [
        site for site in linked_sites if _NAME_SEPARATOR.split(site)[0] not in claimed_names or site[-1].isdigit()
    ]

    if signed_sites:
        return signed_sites[0]
    return unclaimed_sites[0] if len(unclaimed_sites) == 1 else None


def _list_campaign_infrastructure(members: MemberSample) -> list[str]:
    """Return the frequent infrastructure items of one campaign's `members`, contacts first."""
    counts = Counter(
        item
        for message_fields in zip(members.observables, members.client_ip, strict=True)
        for item in extract_infrastructure_items(*message_fields)
    )
    min_count = Operations.SHARE * members.row_count
    ranked = sorted(counts, key=lambda item: (not item.startswith(_CONTACT_PREFIXES), -counts[item], item))
    items = [
        item
        for item in ranked
        if counts[item] >= (min(min_count, 2) if item.startswith(_CONTACT_PREFIXES) else min_count)
    ]

    owned_site = _find_owned_site([item.removeprefix(LINK) for item in items if item.startswith(LINK)], items, members)
    return [item for item in items if not item.startswith(LINK) or item == f"{LINK}{owned_site}"][
        : Operations.MAX_ITEMS
    ]


def find_infrastructure(campaign_ids: Array, members: MemberSample) -> Infrastructure:
    """Return a row per campaign in `campaign_ids` and infrastructure item that its `members` frequently use.

    `members` must be grouped by cluster, in the order of `campaign_ids`.
    """
    entries = [
        (campaign, item)
        for campaign, rows in zip(campaign_ids.tolist(), find_group_slices(members.cluster), strict=True)
        for item in _list_campaign_infrastructure(members.take(rows))
    ]
    if not entries:
        return Infrastructure.empty()

    item_campaign_ids, names = zip(*entries, strict=True)
    return Infrastructure(
        campaign=np.array(item_campaign_ids, np.uint64),
        key=hash_keys(names),
        name=build_string_column(encode_utf8_all(names)),
    )


def _count_items(results: Results, row_mask: Array) -> Counter[str]:
    """Count the infrastructure items of the `results` in `row_mask`. Rows with equal observables count once."""
    distinct_fields = set(zip(results.observables[row_mask], results.client_ip[row_mask], strict=True))
    return Counter(item for message_fields in distinct_fields for item in extract_infrastructure_items(*message_fields))


def count_outside_uses(results: Results, is_bulk: Array, query_keys: Array) -> Uses:
    """Count the uses of each infrastructure item in the sorted `query_keys` by the `results` in no campaign.

    `is_bulk` is a mask of the results with that verdict.
    """
    is_outside = results.campaign == 0
    in_thread = results.relation_flags & (RelationFlag.ANSWERS | RelationFlag.ANSWERED | RelationFlag.RECIPROCATED) > 0
    is_personal = is_outside & ~is_bulk & (in_thread | ~(results.score > Operations.CONFIDENT_PERSONAL))
    personal_counts = _count_items(results, is_personal)
    other_counts = _count_items(results, is_outside & ~is_personal)

    # A site that authenticates personal mail also owns the links to it.
    personal_counts.update(
        {LINK + item.removeprefix(SIGNED): count for item, count in personal_counts.items() if item.startswith(SIGNED)}
    )

    items = list(personal_counts.keys() | other_counts.keys())
    uses = Uses(
        key=hash_keys(items),
        personal=np.array([personal_counts[item] for item in items], np.int64),
        unclustered=np.array([other_counts[item] for item in items], np.int64),
    )
    return uses.take(search_sorted(query_keys, uses.key)[0]).sort_by_columns("key")


def sum_uses(partial_counts: Uses) -> Uses:
    """Sum the use counts in `partial_counts` by infrastructure key."""
    if not partial_counts.row_count:
        return partial_counts
    return Uses.from_tables(aggregate_by_key(partial_counts, "key", personal=np.add, unclustered=np.add))


def filter_exclusive_infrastructure(
    infrastructure: Infrastructure, outside_uses: Uses, campaigns: CampaignSummaries
) -> Infrastructure:
    """Return `infrastructure` without the items that occur in personal mail or belong to a mailing service.

    `outside_uses` counts each item outside the campaigns. A contact item is retained if its count in personal mail is
    at most `Operations.PERSONAL` times its campaigns' total size. `campaigns` must be sorted by id.
    """
    is_present, indices = search_sorted(campaigns.campaign, infrastructure.campaign)
    items = Table(infrastructure.take(is_present), row=indices)
    items = drop_duplicates(items, "key", "campaign")
    if not items.row_count:
        return Infrastructure.empty()

    campaign_rows = items["row"]
    starts, sizes = find_group_bounds(items["key"])
    names = list(map(decode_utf8_lossy, items["name"][starts]))
    total_uses = sum_uses(outside_uses)
    personal_counts, unclustered_counts = (
        look_up_values(total_uses.key, counts, items["key"][starts], np.zeros(len(starts), np.int64))
        for counts in (total_uses.personal, total_uses.unclustered)
    )
    member_counts = np.add.reduceat(campaigns.size[campaign_rows], starts)

    is_contact = np.array([name.startswith(_CONTACT_PREFIXES) for name in names])
    is_benign = np.isin(campaigns.kind[campaign_rows], [kind.encode() for kind in BENIGN])

    # Each customer of a mailing service consistently uses its own site, unlike a spammer's campaigns.
    sites = hash_keys(
        [get_registered_domain(get_domain(decode_utf8_lossy(sender))) for sender in campaigns.sender[campaign_rows]]
    )
    has_stable_sender = is_benign | (
        (campaigns.senders[campaign_rows] == 1) & (campaigns.dkim_domains[campaign_rows] != b"")
    )
    lowest_site = np.minimum.reduceat(sites, starts)
    highest_site = np.maximum.reduceat(sites, starts)
    is_service = (lowest_site != highest_site) & (
        np.logical_or.reduceat(is_benign, starts) | np.logical_and.reduceat(has_stable_sender, starts)
    )
    is_relay = (sizes > Operations.MAX_CAMPAIGNS) & np.array([not name.startswith((LINK, SIGNED)) for name in names])
    is_shared_host = ~is_contact & (is_relay | (unclustered_counts > member_counts))

    is_exclusive = personal_counts <= is_contact * Operations.PERSONAL * member_counts
    return Infrastructure.from_tables(items).take(np.repeat(is_exclusive & ~is_service & ~is_shared_host, sizes))


def find_operations(infrastructure: Infrastructure, campaigns: CampaignSummaries) -> dict[int, Operation]:
    """Group `campaigns` that share `infrastructure`, and return the `Operation` by campaign id.

    `infrastructure` is the output of `filter_exclusive_infrastructure`.
    """
    sizes = find_group_bounds(infrastructure.key)[1]
    shared_items = infrastructure.take(np.repeat(sizes > 1, sizes))
    if not shared_items.row_count:
        return {}

    age_order = np.lexsort([campaigns.campaign, campaigns.first_seen])
    age_ranks = np.argsort(age_order)[campaigns.campaign.searchsorted(shared_items.campaign)]
    starts, sizes = find_group_bounds(shared_items.key)

    # Nodes are ranks by age, so the root of a component is its oldest campaign.
    roots = find_component_roots(age_ranks, age_ranks[starts].repeat(sizes), campaigns.row_count)

    operations: dict[int, Operation] = {}
    operation_ids = campaigns.campaign[age_order[roots[age_ranks]]].tolist()
    for campaign, name, operation_id in zip(
        shared_items.campaign.tolist(), map(decode_utf8_lossy, shared_items.name), operation_ids, strict=True
    ):
        operations.setdefault(campaign, Operation(operation_id, [])).shared.append(describe_item(name))
    return operations
