"""Extracts the infrastructure that a message references, as tokens of the form `kind:value`.

Mail is searched by these observables, and campaigns that share a rare one are linked into an operation.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from bulksift.features.mail.links import WebLink
from bulksift.features.mail.message import Message
from bulksift.features.mail.services import is_shared_service

LINK, INTERMEDIATE_HOST, REPLY_TO, BOUNCE, CLIENT, SIGNED = "link:", "passes:", "reply-to:", "bounce:", "ip:", "signed:"
_MAX_HOSTS = 20
_SHORT_CODE = re.compile(r"/(?=[a-z]*[A-Z\d])[A-Za-z\d]{4,10}")


def _iterate_link_observables(links: Sequence[WebLink]) -> Iterator[str]:
    """Yield an observable for each destination host and redirect host of `links`.

    A destination host has the prefix `LINK` unless the path matches `_SHORT_CODE` (a short link, which redirects) or a
    redirect host is not a shared service (it may embed a false destination). All other hosts have the prefix
    `INTERMEDIATE_HOST`.
    """
    for link in links:
        is_destination = (not link.via or all(map(is_shared_service, link.via))) and not _SHORT_CODE.fullmatch(
            link.path
        )
        yield (LINK if is_destination else INTERMEDIATE_HOST) + link.host
        for host in link.via:
            yield INTERMEDIATE_HOST + host


def extract_observables(message: Message) -> str:
    """Return the observables of `message`, separated by spaces."""
    observables = list(dict.fromkeys(_iterate_link_observables(message.links)))[:_MAX_HOSTS] if message.links else []
    observables += [contact.name for contact in message.contacts]

    if "reply-to" in message.headers and (reply_to := message.external_reply_to) and " " not in reply_to:
        observables.append(REPLY_TO + reply_to)

    bounce_address = message.envelope_sender
    if bounce_address and " " not in bounce_address:
        observables.append(BOUNCE + bounce_address)
    if message.authenticated:
        observables.append(SIGNED + message.sender_domain)
    return " ".join(observables)


def get_observable_values(observables: Iterable[bytes], type_prefix: str) -> list[bytes]:
    """Return the values of the observables that start with `type_prefix`, such as `LINK`, without that prefix.

    `observables` has one space-separated string per message.
    """
    encoded_prefix = type_prefix.encode()
    return [
        observable[len(encoded_prefix) :]
        for observable in b" ".join(observables).split()
        if observable.startswith(encoded_prefix)
    ]
