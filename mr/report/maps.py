"""Maps for Rspamd's multimap module, with one value per line."""

import logging
import re

import numpy as np

from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.core.table import Array
from bulksift.features.mail.domains import get_registered_domain
from bulksift.features.mail.observables import INTERMEDIATE_HOST, LINK, SIGNED, get_observable_values
from bulksift.features.mail.services import is_shared_service
from bulksift.models.campaigns.kinds import KINDS_BY_CATEGORY
from bulksift.models.categories import NO_CATEGORY
from bulksift.models.learn.labels import BULK
from bulksift.mr import datasets as ds
from bulksift.mr.io.result_set import ResultSet

# Rspamd could parse any other value as a comment, a pattern or a second column in a map.
_HOST_PATTERN = r"(?:[a-z0-9](?:[a-z0-9-]*[a-z0-9])?\.)+[a-z][a-z0-9-]*[a-z0-9]"
_VALUE_PATTERNS = {"hosts": re.compile(_HOST_PATTERN), "sender": re.compile(r"[a-z0-9][a-z0-9._+=-]*@" + _HOST_PATTERN)}


def _get_sites(observables: bytes, type_prefix: str) -> set[str]:
    """Return the registered domains of one message's `observables` that have `type_prefix`."""
    return {
        get_registered_domain(decode_utf8_lossy(host)) for host in get_observable_values([observables], type_prefix)
    }


def _collect_hosts(result_set: ResultSet, campaign_ids: Array, category: int) -> set[str]:
    """Return the link hosts that belong to the senders of the campaigns `campaign_ids` in `result_set`.

    Anyone can link to a site, so a member must have authenticated as it. The site is excluded if other mail
    authenticates as it or links to it, unless that mail has the campaigns' `category`.
    """
    hosts = set[str]()
    for block in result_set.filter_results(lambda block: np.isin(block["campaign"], campaign_ids), [SIGNED.encode()]):
        for observables in set(block.observables[block.verdict == BULK]):
            signed_sites = _get_sites(observables, SIGNED)
            link_hosts = map(decode_utf8_lossy, get_observable_values([observables], LINK))
            hosts.update(host for host in link_hosts if get_registered_domain(host) in signed_sites)

    excluded_sites = set[str]()
    sites = set(map(get_registered_domain, hosts))
    for block in result_set.read_blocks(ds.RESULTS) if hosts else ():
        is_member = np.isin(block.campaign, campaign_ids) & (block.verdict == BULK)
        has_category = (block.category == category) & (block.category != NO_CATEGORY)
        is_contrary = ~has_category & (~is_member | (block.category != NO_CATEGORY))
        other_observables = b" ".join(set(b" ".join(block.observables[is_contrary]).split()))
        for type_prefix in (LINK, INTERMEDIATE_HOST, SIGNED):
            excluded_sites |= sites & _get_sites(other_observables, type_prefix)
    return {host for host in hosts if get_registered_domain(host) not in excluded_sites and not is_shared_service(host)}


def _collect_senders(result_set: ResultSet, campaign_ids: Array) -> set[str]:
    """Return the authenticated sender addresses of the campaigns `campaign_ids` in `result_set`.

    A sender is excluded if it has a message whose verdict is not bulk or that belongs to another campaign.
    """
    signed_senders = set[bytes]()
    for block in result_set.read_blocks(ds.RESULTS):
        is_member = np.isin(block.campaign, campaign_ids) & (block.verdict == BULK)
        signed_senders.update(
            sender
            for sender, observables in zip(block.sender[is_member], block.observables[is_member], strict=True)
            if get_observable_values([observables], SIGNED)
        )

    excluded_senders = set[bytes]()
    for block in result_set.read_blocks(ds.RESULTS):
        in_other_campaign = (block.campaign != 0) & ~np.isin(block.campaign, campaign_ids)
        excluded_senders.update(signed_senders.intersection(block.sender[(block.verdict != BULK) | in_other_campaign]))

    return set(map(decode_utf8_lossy, signed_senders - excluded_senders))


def build_rspamd_map(result_set: ResultSet, campaign_kind: str, entry_type: str) -> list[str]:
    """Return the sorted Rspamd map entries for the campaigns of `campaign_kind` in `result_set`.

    `entry_type` is "hosts" for the campaigns' link hosts, or "sender" for their authenticated sender addresses.
    """
    if not all(member_run.reader.has_authentication for member_run in result_set.runs):
        logging.getLogger(__name__).warning(
            "%s: release 0.1.0 did not record authentication, so its mail adds nothing to a map; run it again",
            result_set.path,
        )

    campaigns = result_set.read_summaries()
    campaign_ids = campaigns.campaign[campaigns.kind == np.array(campaign_kind.encode(), object)]
    category = next((code for code, kind in KINDS_BY_CATEGORY.items() if kind == campaign_kind), NO_CATEGORY)
    values = (
        _collect_hosts(result_set, campaign_ids, category)
        if entry_type == "hosts"
        else _collect_senders(result_set, campaign_ids)
    )
    return sorted(filter(_VALUE_PATTERNS[entry_type].fullmatch, values))
