"""Signals for a message's links."""

from itertools import repeat

from bulksift.features.mail.domains import is_same_site
from bulksift.features.mail.message import Message
from bulksift.features.signals.registry import Group

group = Group()


@group.register_numeric_signal(name="links", description="Links")
def count_links(message: Message) -> int:
    """Return the number of links in `message`."""
    return len(message.links)


@group.register_numeric_signal(name="link_hosts", description="Distinct hosts that it links to")
def count_link_hosts(message: Message) -> int:
    """Return the number of distinct link hosts in `message`."""
    return len(message.hosts)


@group.register_numeric_signal(name="links_to_sender", description="Link hosts that belong to the sender's site")
def count_sender_link_hosts(message: Message) -> int:
    """Return the number of link hosts in `message` that have the same registered domain as the sender."""
    return sum(map(is_same_site, message.hosts, repeat(message.sender_domain))) if message.hosts else 0


@group.register_numeric_signal(name="links_to_address", description="Link hosts that are IP addresses")
def count_ip_address_link_hosts(message: Message) -> int:
    """Return the number of link hosts in `message` that are IP addresses."""
    return sum([host[-1:].isdigit() for host in message.hosts]) if message.hosts else 0


@group.register_numeric_signal(name="longest_link", description="Characters in the longest link's path")
def measure_max_link_path_length(message: Message) -> int:
    """Return the length, in characters, of the longest link path in `message`."""
    return max([len(link.path) for link in message.links]) if message.links else 0
