"""Matches clients against the relays configured in the setting `relays`."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from bulksift.features.core.errors import InputError
from bulksift.features.mail.hops import Client

_HOST_NAME = re.compile(r"[a-z\d-]+(?:\.[a-z\d-]+)*\.[a-z][a-z\d-]*")


class NamedRelays:
    """The user-configured relays: a set of domains, IP addresses and networks."""

    def __init__(self, relay_specs: Sequence[str]) -> None:
        """Parse `relay_specs`. Raise `InputError` for an entry that is not a domain, an IP address or a network."""
        self._networks: list[IPv4Network | IPv6Network] = []
        self._domain_suffixes: tuple[str, ...] = ()
        for relay_spec in map(str.lower, relay_specs):
            try:
                self._networks.append(ip_network(relay_spec, strict=False))
            except ValueError:
                if not _HOST_NAME.fullmatch(relay_spec):
                    raise InputError(f"relays: {relay_spec} is not a host name, address or network") from None
                self._domain_suffixes += (f".{relay_spec}",)

    def __contains__(self, client: Client) -> bool:
        """Return whether the verified name or the IP address of `client` matches a configured relay."""
        if f".{client.verified_name}".endswith(self._domain_suffixes):
            return True
        return bool(self._networks) and any(ip_address(client.address) in network for network in self._networks)
