"""Learns a site's trust boundary from a sample of its mail.

The first `Received` field of stored mail is always the site's. If nearly all mail reached its receiver from the
hosts of one domain, those are inner hosts or a gateway, and the next field is the site's too. Each inference needs a
majority both of the messages and of the sender domains, so a sender cannot forge one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from ipaddress import ip_network
from itertools import count
from typing import NamedTuple

import msgspec

from bulksift.features.mail.addresses import get_domain, parse_address
from bulksift.features.mail.authentication import RESULT_FIELDS, parse_result_field
from bulksift.features.mail.boundary import (
    HeaderSplitter,
    Receiver,
    Relay,
    Route,
    TrustBoundary,
    find_results_above,
    iterate_hops,
    iterate_results_below,
)
from bulksift.features.mail.domains import get_registered_domain, is_same_site
from bulksift.features.mail.hops import Hop
from bulksift.features.mail.mime import HeaderBlock
from bulksift.features.thresholds import Boundary


class _Observation(NamedTuple):
    """One sampled message, and its route under the boundary learned so far."""

    header: HeaderBlock
    sender_domain: str
    route: Route

    @property
    def border_hop(self) -> Hop:
        """The last hop of the route, which is the ingress if the message came from an external host."""
        return self.route.hops[-1]


def _group_observations[Key: Hashable](
    observations: Iterable[_Observation], get_key: Callable[[_Observation], Key]
) -> dict[Key, list[_Observation]]:
    """Group `observations` by the key that `get_key` returns for each."""
    groups = defaultdict(list)
    for observation in observations:
        groups[get_key(observation)].append(observation)
    return groups


def _has_min_fraction(
    subset: Sequence[_Observation], observations: Sequence[_Observation], min_fraction: float
) -> bool:
    """Return whether `subset` exceeds `min_fraction` of `observations`, both in messages and in sender domains."""
    subset_domains = {observation.sender_domain for observation in subset}
    group_domains = {observation.sender_domain for observation in observations}
    return len(subset) > min_fraction * len(observations) and len(subset_domains) > min_fraction * len(group_domains)


def _is_gateway(observations: Sequence[_Observation], client_domain: str) -> bool:
    """Return whether `client_domain` is a gateway that relays other domains' mail from external hosts.

    More than half of `observations` must be such mail. In addition, that mail must come from at least
    `Boundary.MIN_GATEWAY_CLIENTS` IP addresses, or `client_domain` must have written `Authentication-Results` in more
    than half of `observations`.
    """
    origins = []
    checked_count = 0
    for header, sender_domain, route in observations:
        upstream = list(iterate_hops(header))[len(route.hops) :]
        origin = next(
            (hop for hop in upstream if not (hop.is_internal or is_same_site(hop.client_name, client_domain))), None
        )
        if origin is None or sender_domain == client_domain:
            continue
        origins.append(origin.client.address)
        fields = (
            parse_result_field(value)
            for name, value in zip(header.names, header.values, strict=True)
            if name in RESULT_FIELDS
        )
        checked_count += any(is_same_site(field.authserv_id, client_domain) for field in fields)

    is_mail_exchanger = len(set(origins)) >= Boundary.MIN_GATEWAY_CLIENTS or 2 * checked_count > len(observations)
    return 2 * len(origins) > len(observations) and is_mail_exchanger


def _find_relay_networks(client_addresses: Sequence[str]) -> Iterator[str]:
    """Yield the networks that cover a relay's `client_addresses`, which has one IP address per message.

    A subnet with at least `Boundary.MIN_POOL_ADDRESSES` distinct addresses is yielded whole, and any other address
    individually. Subnets with fewer than 2 messages, or less than `Boundary.MIN_SHARE` of all, are skipped.
    """
    pools: dict[str, Counter[str]] = defaultdict(Counter)
    for client_address, message_count in Counter(client_addresses).items():
        prefix_bits = Boundary.IPV6_POOL_BITS if ":" in client_address else Boundary.IPV4_POOL_BITS
        pools[str(ip_network((client_address, prefix_bits), strict=False))][client_address] = message_count

    min_messages = max(2, Boundary.MIN_SHARE * len(client_addresses))
    for network, members in pools.items():
        if members.total() >= min_messages:
            yield from [network] if len(members) >= Boundary.MIN_POOL_ADDRESSES else members


def _find_relays(
    receiver_observations: Sequence[_Observation], inbound_observations: Sequence[_Observation]
) -> Iterator[Relay]:
    """Yield a `Relay` per network of the client domain that exceeds `Boundary.RELAY_SHARE` of a receiver's mail.

    That domain must be the receiver's own or a gateway. `receiver_observations` is all mail that passed through the
    receiver. `inbound_observations` is the subset whose current ingress is that receiver.
    """

    def get_client_key(observation: _Observation) -> tuple[str, bool]:
        """Return the registered domain of the ingress client of `observation`, and whether its name is verified."""
        border_hop = observation.border_hop
        return get_registered_domain(border_hop.client_name), bool(border_hop.client.verified_name)

    observations_by_client = _group_observations(inbound_observations, get_client_key)
    (client_domain, is_name_verified), relayed_observations = max(
        observations_by_client.items(), key=lambda item: len(item[1])
    )
    if not client_domain or not _has_min_fraction(relayed_observations, receiver_observations, Boundary.RELAY_SHARE):
        return

    receiver_domain = get_registered_domain(inbound_observations[0].border_hop.receiver)
    if client_domain == receiver_domain or _is_gateway(relayed_observations, client_domain):
        for network in _find_relay_networks(
            [observation.border_hop.client.address for observation in relayed_observations]
        ):
            yield Relay(receiver_domain, client_domain, network, is_name_verified)


def _find_outer_relays(observations: Sequence[_Observation]) -> Iterator[Relay]:
    """Yield the relays at the current ingress of `observations`, grouping by receiver host and by receiver domain."""
    inbound_observations = [
        observation
        for observation in observations
        if observation.route.ingress and observation.border_hop.client.address
    ]
    for get_name in (str, get_registered_domain):
        observations_by_receiver = defaultdict(list)
        for observation in observations:
            for name in {get_name(hop.receiver) for hop in observation.route.hops if not hop.is_internal}:
                observations_by_receiver[name].append(observation)

        groups = _group_observations(
            inbound_observations,
            lambda observation: get_name(observation.border_hop.receiver),  # noqa: B023
        )
        for name, group in groups.items():
            if len(group) >= Boundary.MIN_MESSAGES:
                yield from _find_relays(observations_by_receiver[name], group)


def _trace_routes(observations: Iterable[_Observation], boundary: TrustBoundary) -> list[_Observation]:
    """Return `observations` with their routes recomputed under `boundary`."""
    splitter = HeaderSplitter(boundary)
    return [observation._replace(route=splitter.trace_route(observation.header)) for observation in observations]


def _find_frequent_values(values: Iterable[str], message_count: int) -> set[str]:
    """Return the non-empty `values` that occur at least `Boundary.MIN_SHARE * message_count` times."""
    return {
        value
        for value, frequency in Counter(values).items()
        if value and frequency >= Boundary.MIN_SHARE * message_count
    }


def _learn_receiver(
    domain: str, observations: Sequence[_Observation], site_domains: set[str]
) -> tuple[Receiver, list[str]]:
    """Return the `Receiver` for `domain`, learned from `observations`, and each trusted result field's authserv-id.

    `site_domains` contains the registered domains of the site's mail servers.
    """
    checked_observations = []
    authserv_ids = []
    site_ids_below = []
    for observation in observations:
        results_above = find_results_above(observation.header, observation.route)[0]
        if results_above:
            checked_observations.append(observation)
        authserv_ids += [field.authserv_id for field in results_above]

        results_below_ingress = iterate_results_below(observation.header, observation.route.ingress)
        # Without a `Received` field, there is not a host name to compare an authserv-id with.
        site_ids_below.append(
            [
                field.authserv_id
                for field in results_below_ingress
                if not domain or get_registered_domain(field.authserv_id) in site_domains
            ]
        )

    for results_below in count():
        subset = [
            observation
            for observation, ids in zip(observations, site_ids_below, strict=True)
            if len(ids) > results_below
        ]
        if not _has_min_fraction(subset, observations, Boundary.RESULT_SHARE):
            break
    authserv_ids += [authserv_id for ids in site_ids_below for authserv_id in ids[:results_below]]

    checks_authentication = results_below > 0 or _has_min_fraction(
        checked_observations, observations, Boundary.RESULT_SHARE
    )
    return Receiver(domain, checks_authentication, results_below), authserv_ids


def learn_boundary(
    header_blocks: Sequence[HeaderBlock], initial_boundary: TrustBoundary, learn_relays: bool = True
) -> TrustBoundary:
    """Learn a trust boundary from the sampled `header_blocks`. Relays are learned only if `learn_relays` is set.

    The user-configured entries of `initial_boundary` are always retained. Its learned entries are retained only if
    fewer than `Boundary.SUFFICIENT_MESSAGES` of `header_blocks` have a `Received` field.
    """
    if sum("received" in header.first_values for header in header_blocks) >= Boundary.SUFFICIENT_MESSAGES:
        initial_boundary = TrustBoundary(
            named_relays=initial_boundary.named_relays, named_authserv_ids=initial_boundary.named_authserv_ids
        )
    boundary = initial_boundary if learn_relays else msgspec.structs.replace(initial_boundary, relays=())

    sender_domains = (
        get_registered_domain(get_domain(parse_address(header.first_values.get("from", ""))))
        for header in header_blocks
    )
    untraced_observations = (
        _Observation(header, domain, Route([], None))
        for header, domain in zip(header_blocks, sender_domains, strict=True)
    )
    observations = _trace_routes(untraced_observations, boundary)

    # Each round learns the relays one hop further out.
    while learn_relays and (relays := set(_find_outer_relays(observations)).difference(boundary.relays)):
        boundary = msgspec.structs.replace(boundary, relays=tuple(sorted(relays.union(boundary.relays))))
        observations = _trace_routes(observations, boundary)

    receiver_domains = (
        domain
        for observation in observations
        for domain in {get_registered_domain(hop.receiver) for hop in observation.route.hops}
    )
    hosts = {
        domain for domain in _find_frequent_values(receiver_domains, len(header_blocks)) if _is_domain_name(domain)
    }

    inbound_by_domain = _group_observations(
        (observation for observation in observations if observation.route.ingress),
        lambda observation: get_registered_domain(observation.border_hop.receiver),
    )
    inbound_by_domain.pop("", None)
    if not inbound_by_domain:
        inbound_by_domain[""] = [observation for observation in observations if not observation.route.hops]

    receivers = {}
    authserv_ids: list[str] = []
    for domain, group in inbound_by_domain.items():
        if len(group) >= Boundary.MIN_MESSAGES:
            receivers[domain], ids = _learn_receiver(domain, group, hosts | {domain})
            authserv_ids += ids
    receivers |= {receiver.domain: receiver for receiver in initial_boundary.receivers}
    if "" in receivers and not receivers[""].checks_authentication:
        del receivers[""]

    return msgspec.structs.replace(
        boundary,
        hosts=tuple(sorted(hosts.union(initial_boundary.hosts))),
        authserv_ids=tuple(
            sorted(_find_frequent_values(authserv_ids, len(header_blocks)).union(initial_boundary.authserv_ids))
        ),
        receivers=tuple(sorted(receivers.values())),
    )


def _is_domain_name(host_name: str) -> bool:
    """Return whether `host_name` is a dotted domain name rather than an IP address or a bare host name."""
    return "." in host_name and host_name[-1].isalpha()
