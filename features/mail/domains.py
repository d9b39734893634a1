"""Groups hosts by registered domain, using the Public Suffix List."""

from functools import cache
from pathlib import Path
from typing import Any

from ada_url import idna_to_ascii

from bulksift.features.core.caching import TextCache


@cache
def _load_public_suffixes() -> Any:
    """Load and cache the Public Suffix List.

    It is loaded lazily, because loading takes as long as scoring 100 messages and many messages never need it.
    """
    from publicsuffixlist import PSLFILE, PublicSuffixList

    # The library would pass every rule through Python's IDNA codec, which takes most of the loading time.
    rules = [line for line in Path(PSLFILE).read_text("utf-8").splitlines() if line and not line.startswith("//")]
    encoded_rules = [_encode_idna(rule) for rule in rules if not rule.isascii()]
    return PublicSuffixList([*rules, *encoded_rules], accept_encoded_idn=False)


def _find_registered_domain(host: str) -> str:
    """Return the registered domain of `host`: `shop.co.uk` for `mail.shop.co.uk`. An IP address is unchanged."""
    if host.count(".") < 2 or host.rpartition(".")[2].rstrip("]").isdecimal():
        return host
    return _load_public_suffixes().privatesuffix(host) or host


get_registered_domain = TextCache(_find_registered_domain).__getitem__


def _encode_idna(host: str) -> str:
    """Return `host` in the IDNA (`xn--`) form that links and DKIM signatures use, or unchanged if encoding fails."""
    try:
        return idna_to_ascii(host).decode() or host
    except ValueError:
        return host


def is_same_site(host: str, other_host: str) -> bool:
    """Return whether the lower-case `host` and `other_host` are non-empty and have the same registered domain."""
    if host == other_host:
        return host != ""

    if not (host.isascii() and other_host.isascii()):
        host = _encode_idna(host)
        other_host = _encode_idna(other_host)

    has_same_suffix = host.rsplit(".", 2)[-2:] == other_host.rsplit(".", 2)[-2:]
    return has_same_suffix and get_registered_domain(host) == get_registered_domain(other_host)
