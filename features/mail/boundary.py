"""The trust boundary: which header fields the site's own hosts wrote, and which came with the message.

Each host prepends its fields. The *ingress* is the first `Received` field whose client is an external host, and
the *border host* is the host that wrote it. The sender can forge all fields below the ingress, except the
`Authentication-Results` that some servers insert directly beneath it.
"""

from collections.abc import Container, Iterator
from functools import lru_cache
from ipaddress import ip_address, ip_network
from itertools import islice

import msgspec

from bulksift.features.mail.addresses import parse_address, parse_addresses
from bulksift.features.mail.authentication import RESULT_FIELDS, ResultField, evaluate_results, parse_result_field
from bulksift.features.mail.domains import get_registered_domain, is_same_site
from bulksift.features.mail.hops import Hop, parse_hop, parse_hop_recipient
from bulksift.features.mail.mime import HeaderBlock
from bulksift.features.mail.relays import NamedRelays

MAX_HOPS = 30
ENVELOPE_FIELDS = ("x-original-to", "delivered-to", "envelope-to", "x-envelope-to")  # in order of precedence
_DELIVERY_FIELDS = frozenset(["return-path", *ENVELOPE_FIELDS])
_SENDER_FIELDS = frozenset(["received", "from", "to", "subject", "date", "message-id"])
_MAX_HOST_CHARS = 255
_MAX_LOCAL_PART_CHARS = 200


class Receiver(msgspec.Struct, frozen=True, order=True):
    """How the hosts of one domain record authentication when they accept mail from outside."""

    domain: str  # empty for mail without a `Received` field
    checks_authentication: bool
    results_below: int  # how many `Authentication-Results` they insert beneath their `Received`


class Relay(msgspec.Struct, frozen=True, order=True):
    """An inner host or a gateway of the site. A client must match both its name and its network."""

    receiver_domain: str
    client_domain: str
    network: str
    is_name_verified: bool  # if so, a client must not merely claim the name


class TrustBoundary(msgspec.Struct, frozen=True, omit_defaults=True):
    """A site's trusted hosts, as learned from its mail and as configured in its settings."""

    hosts: tuple[str, ...] = ()  # the registered domains of its mail servers
    authserv_ids: tuple[str, ...] = ()
    receivers: tuple[Receiver, ...] = ()
    relays: tuple[Relay, ...] = ()
    named_relays: tuple[str, ...] = ()
    named_authserv_ids: tuple[str, ...] = ()

    def copy_without_settings(self) -> TrustBoundary:
        """Return a copy in which the user-configured `named_relays` and `named_authserv_ids` are empty."""
        return msgspec.structs.replace(self, named_relays=(), named_authserv_ids=())

    def build_summary(self) -> dict[str, list[str]]:
        """Return the `hosts`, `relays` and `authserv_ids` that are trusted, for a run's summary."""
        relays = {relay.client_domain for relay in self.relays}
        return {
            "hosts": list(self.hosts),
            "relays": sorted(relays.union(self.named_relays)),
            "authserv_ids": list(self.named_authserv_ids or self.authserv_ids),
        }


class Route(msgspec.Struct, frozen=True):
    """The `Received` fields of a message that the site wrote."""

    hops: list[Hop]  # from the top
    ingress: Hop | None  # the last of `hops`; None if the message never left the site


class SiteRecord(msgspec.Struct, frozen=True):
    """The delivery metadata of a message, from the header fields that the site's hosts wrote."""

    client_ip: str = ""
    recipient: str = ""
    authenticated: bool | None = None
    is_unverified: bool = False  # it came from outside, the site checks such mail, and it did not pass


def iterate_hops(header: HeaderBlock) -> Iterator[Hop]:
    """Yield a `Hop` for each of the first `MAX_HOPS` `Received` fields of `header`, in header order."""
    index = -1
    for _ in range(min(header.names.count("received"), MAX_HOPS)):
        index = header.names.index("received", index + 1)
        yield parse_hop(index, header.values[index])


def iterate_results_below(header: HeaderBlock, ingress_hop: Hop | None) -> Iterator[ResultField]:
    """Yield the parsed `Authentication-Results` of `header` from `ingress_hop` to the next of `_SENDER_FIELDS`.

    If `ingress_hop` is None, start at the first field.
    """
    for index in range(ingress_hop.field_index + 1 if ingress_hop else 0, len(header.names)):
        if header.names[index] in _SENDER_FIELDS:
            return
        if header.names[index] in RESULT_FIELDS:
            yield parse_result_field(header.values[index])


def _parse_results(header: HeaderBlock, start_index: int, end_index: int) -> list[ResultField]:
    """Parse the `Authentication-Results` fields of `header` with an index in `[start_index, end_index)`."""
    if RESULT_FIELDS.isdisjoint(header.names[start_index:end_index]):
        return []
    return [
        parse_result_field(header.values[index])
        for index in range(start_index, end_index)
        if header.names[index] in RESULT_FIELDS
    ]


def _find_parent_domain(host: str, domains: Container[str]) -> str:
    """Return the entry of `domains` that is `host` or a parent domain of it, or an empty string."""
    host = host[-_MAX_HOST_CHARS:]
    while host and host not in domains:
        host = host.partition(".")[2]
    return host


class HeaderSplitter:
    """Separates the trusted fields of a header from the sender's, according to `boundary`.

    If `at_delivery` is set, the site may not have written its authentication results yet.
    """

    def __init__(self, boundary: TrustBoundary, at_delivery: bool = False) -> None:
        self.boundary = boundary
        self._at_delivery = at_delivery
        self._named_relays = NamedRelays(boundary.named_relays)
        self._named_ids = frozenset(map(str.lower, boundary.named_authserv_ids))
        self._hosts = frozenset(boundary.hosts)
        self._receivers = {receiver.domain: receiver for receiver in boundary.receivers}
        self._relay_receivers = frozenset(relay.receiver_domain for relay in boundary.relays)
        self._relay_clients = frozenset(relay.client_domain for relay in boundary.relays)
        self._is_relay = lru_cache(maxsize=4096)(self._is_learned_relay)

    def is_trusted_client(self, hop: Hop) -> bool:
        """Return whether the client of `hop` is a host of the site or one of its relays."""
        if hop.is_internal:
            return True
        if not hop.client.address:
            return False
        if is_same_site(hop.client.verified_name, hop.receiver):
            return True
        if self.boundary.named_relays and hop.client in self._named_relays:
            return True
        if not self._relay_receivers or not (
            receiver_domain := _find_parent_domain(hop.receiver, self._relay_receivers)
        ):
            return False
        client_domain = _find_parent_domain(hop.client_name, self._relay_clients)
        is_verified = hop.client.verified_name != ""
        return client_domain != "" and self._is_relay(receiver_domain, client_domain, is_verified, hop.client.address)

    def _is_learned_relay(
        self, receiver_domain: str, client_domain: str, is_name_verified: bool, client_ip: str
    ) -> bool:
        """Return whether a learned relay from `client_domain` to `receiver_domain` has `client_ip` in its network.

        A relay that was learned with a verified host name also requires `is_name_verified`.
        """
        return any(
            (relay.receiver_domain, relay.client_domain) == (receiver_domain, client_domain)
            and is_name_verified >= relay.is_name_verified
            and ip_address(client_ip) in ip_network(relay.network)
            for relay in self.boundary.relays
        )

    def _find_receiver(self, host: str) -> Receiver | None:
        """Return the `Receiver` whose domain is `host` or a parent domain of `host`, or None.

        An empty `host` selects the `Receiver` for mail without `Received` fields.
        """
        domain = _find_parent_domain(host, self._receivers)
        return self._receivers.get(domain) if domain or not host else None

    def trace_route(self, header: HeaderBlock) -> Route:
        """Return the hops of `header` from the first `Received` field through the first with an untrusted client."""
        hops = []
        for hop in iterate_hops(header) if "received" in header.first_values else ():
            hops.append(hop)
            if not self.is_trusted_client(hop):
                return Route(hops, hop)
        return Route(hops, None)

    def split_header(self, header: HeaderBlock, sender_domain: str) -> SiteRecord:
        """Return the `SiteRecord` of `header`: the client IP, the recipient, and the result for `sender_domain`.

        Only trusted fields are read, which are those that the site's own hosts wrote.
        """
        route = self.trace_route(header)
        ingress = route.ingress
        client_ip = ingress.client.address if ingress else ""
        recipient = _find_recipient(header, route)

        if not self._has_site_fields(header, route):
            route = Route([], None)
        authenticated, has_results = self._evaluate_authentication(header, route, sender_domain)

        is_unverified = False
        if not authenticated and route.ingress and not route.ingress.is_submission:
            receiver = self._find_receiver(route.ingress.receiver)
            is_result_expected = not self._at_delivery and receiver is not None and receiver.checks_authentication
            is_unverified = has_results or is_result_expected
        return SiteRecord(client_ip, recipient, authenticated, is_unverified)

    def find_delivery_addresses(self, header: HeaderBlock) -> set[str]:
        """Return every recipient mailbox and alias in the trusted fields of `header`."""
        route = self.trace_route(header)
        end = route.ingress.field_index + 1 if route.ingress else len(header.names)

        recipients = {_find_recipient(header, route)}
        for name, value in zip(header.names[:end], header.values, strict=False):
            if name in ENVELOPE_FIELDS or name == "received":
                recipients.update(parse_addresses(parse_hop_recipient(value) if name == "received" else value))
        return recipients - {""}

    def _has_site_fields(self, header: HeaderBlock, route: Route) -> bool:
        """Return whether the site's hosts, rather than the sender, wrote the `Received` fields of `route`.

        Return False only if the site's hosts are known, none is a receiver in the non-empty `route`, and `header` has
        none of `_DELIVERY_FIELDS` above the first hop. That is the case before the site has added any field.
        """
        if (
            not route.hops
            or not self._hosts
            or not _DELIVERY_FIELDS.isdisjoint(header.names[: route.hops[0].field_index])
        ):
            return True
        return any(_find_parent_domain(hop.receiver, self._hosts) for hop in route.hops)

    def _evaluate_authentication(
        self, header: HeaderBlock, route: Route, sender_domain: str
    ) -> tuple[bool | None, bool]:
        """Return whether `sender_domain` authenticated, and whether `header` has any trusted result field.

        The first value is None if the results are inconclusive. `route` determines which fields are trusted.
        """
        if header.first_values.keys().isdisjoint(RESULT_FIELDS):
            return None, False

        if self._named_ids:
            fields = _parse_results(header, 0, len(header.names))
            border_fields = [field for field in fields if field.authserv_id in self._named_ids]
            return evaluate_results(border_fields, sender_domain), bool(border_fields)

        border_fields, inner_fields = find_results_above(header, route)
        border_fields += self._find_results_below(header, route, border_fields)
        if border_fields:
            return evaluate_results(border_fields, sender_domain), True

        # A gateway changes the client and may rewrite the body, so a failure behind it is inconclusive.
        authenticated = evaluate_results(inner_fields, sender_domain)
        inner_hop = _find_inner_hop(route)
        if not authenticated and inner_hop and not is_same_site(inner_hop.receiver, route.hops[-1].receiver):
            return None, False
        return authenticated, bool(inner_fields)

    def _find_results_below(
        self, header: HeaderBlock, route: Route, results_above: list[ResultField]
    ) -> list[ResultField]:
        """Return the result fields of `header` that the border host inserted below the last hop of `route`.

        Return an empty list if `results_above` already contains a DMARC result.
        """
        if results_above and any(field.has_dmarc for field in results_above):
            return []

        border_hop = route.hops[-1] if route.hops else None
        border_host = border_hop.receiver if border_hop else ""
        receiver = self._find_receiver(border_host)
        # For an unknown host, assume what RFC 8601 requires: it removes any field that forges its authserv-id.
        max_fields = receiver.results_below if receiver else int(not results_above)

        fields: list[ResultField] = []
        for field in islice(iterate_results_below(header, border_hop), max_fields):
            if field.authserv_id not in self.boundary.authserv_ids and not is_same_site(field.authserv_id, border_host):
                break
            fields.append(field)
        return fields


def find_results_above(header: HeaderBlock, route: Route) -> tuple[list[ResultField], list[ResultField]]:
    """Return the `Authentication-Results` of `header` above the last hop of `route`, as two lists.

    The first list has the fields of the border host, and the second those of internal hosts.
    """
    if not route.hops:
        return [], []

    border_hop = route.hops[-1]
    inner_hop = _find_inner_hop(route)
    if inner_hop is None:
        return _parse_results(header, 0, border_hop.field_index), []

    border_fields: list[ResultField] = []
    inner_fields = _parse_results(header, 0, inner_hop.field_index)
    for field in _parse_results(header, inner_hop.field_index, border_hop.field_index):
        # The inner host may have inserted its own results beneath its `Received`.
        is_inner = field.authserv_id == inner_hop.receiver or (
            is_same_site(field.authserv_id, inner_hop.receiver)
            and not is_same_site(field.authserv_id, border_hop.receiver)
        )
        (inner_fields if is_inner and inner_hop.receiver != border_hop.receiver else border_fields).append(field)
    return border_fields, inner_fields


def _find_inner_hop(route: Route) -> Hop | None:
    """Return the hop of `route` in which the border host forwarded the message to another machine, or None."""
    for hop in route.hops[-2::-1]:
        if hop.client.address:
            return hop
    return None


def _find_recipient(header: HeaderBlock, route: Route) -> str:
    """Return the envelope recipient from the fields of `header` that `route` marks as trusted, or an empty string."""
    if route.hops:
        # Below a relay's hop, these fields name the relay's own recipient, such as a list.
        for hop in route.hops:
            if not hop.is_internal:
                break
        site_names = header.names[: hop.field_index]
        values = [header.first_values[name] for name in ENVELOPE_FIELDS if name in site_names]
    else:
        indices = [header.names.index(name) for name in ENVELOPE_FIELDS if name in header.first_values]
        values = [header.values[min(indices)]] if indices else []

    for value in values:
        if recipient := parse_address(value):
            return recipient
    for hop in route.hops:
        if recipient := parse_address(parse_hop_recipient(header.values[hop.field_index])):
            return recipient

    # A local delivery agent may write only the user name.
    user_name = values[0].strip(" \t\n<>").lower()[:_MAX_LOCAL_PART_CHARS] if values else ""
    domain = get_registered_domain(route.hops[0].receiver) if route.hops else ""
    return (parse_address(f"{user_name}@{domain}") or user_name) if user_name and "." in domain else user_name


DEFAULT_SPLITTER = HeaderSplitter(TrustBoundary())  # for a site without a learned or configured boundary
