"""Parses a `Received` field: which host received a message from which client."""

import re
from functools import lru_cache
from ipaddress import IPv6Address, IPv6Network

import msgspec

MAX_FIELD_CHARS = 2000
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}", re.A)
# Loopback, RFC 1918, link-local, and the shared address space of RFC 6598.
_PRIVATE_IPV4 = re.compile(
    r"(?:127|10|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))\."
)
_PRIVATE_IPV6 = IPv6Network("fc00::/7")

# The client chooses its HELO name and parts of the comments, so keywords count only outside those.
_COMMENT = r"\((?>(?:[^()]++|\([^()]*+\))*)\)"
_CLAUSES = re.compile(
    rf"(?:(?i:from)\s++(?P<helo>\S++)(?P<details>(?>(?:\s*+(?:{_COMMENT}|(?![bB][yY]\s)[^\s()]++))*))\s*+)?"
    rf"[bB][yY]\s++(?P<receiver>[^\s;()]++)(?>(?:\s++(?:{_COMMENT}|(?!(?i:with|for|id)\s)[^\s;()]++))*)"
    r"(?:\s++(?i:with)\s++(?P<protocol>\w++))?"
)
_CLIENT_TEXT = re.compile(r"[( \"](?:helo|ehlo|ident)[= ][^\s)]*+", re.I)
_COMMON_DETAILS = re.compile(r" \(([\w-]++(?:\.[\w-]++)++) \[([\d.]{7,15}+)\]\)")
_CLIENT_DETAIL = re.compile(rf"{_COMMENT}|\[[^]]*+\]")
_ADDRESS = re.compile(r"[\[(](?:ipv6:|[\w.-]*+@)?([\da-f]{0,4}+[.:][\da-f.:]{1,44}+)[\])]", re.I)
_REVERSE_NAME = re.compile(r"[(@]([\w-]++\.[\w.-]++)\s++\Z")
_RECIPIENT = re.compile(r"\sfor\s++<?([^\s<>;]++)")
# Protocols that no outside client can use to deliver: final delivery, and retrieval from a mailbox.
_MAILBOX_PROTOCOLS = ("lmtp", "utf8lmtp", "pop", "imap")
_SUBMISSION_PROTOCOLS = frozenset(["esmtpa", "esmtpsa", "utf8smtpa", "utf8smtpsa", "asmtp"])


class Client(msgspec.Struct, frozen=True):
    """The host that a receiver accepted a message from."""

    address: str = ""  # in its canonical form; empty for a transfer within one machine
    is_private: bool = True
    verified_name: str = ""  # the reverse DNS name that the receiver confirmed


class Hop(msgspec.Struct, frozen=True):
    """One `Received` field."""

    field_index: int
    receiver: str  # the host that wrote the field, in lower case
    client: Client
    helo: str
    protocol: str
    is_internal: bool  # whether the field itself shows that the client is not an external host

    @property
    def client_name(self) -> str:
        """The verified reverse DNS name of the client, or else its HELO name."""
        return self.client.verified_name or self.helo.lower().rstrip(".")

    @property
    def is_submission(self) -> bool:
        """Whether the client authenticated with SMTP AUTH, as the receiver's own users do."""
        return self.protocol in _SUBMISSION_PROTOCOLS


@lru_cache(maxsize=2**14)
def _classify_address(address_text: str) -> tuple[str, bool] | None:
    """Return the IP address `address_text` in canonical form, and whether it is private.

    A loopback address becomes an empty string. Return None if `address_text` is not an IP address.
    """
    if _IPV4.fullmatch(address_text):  # `ipaddress` takes ten times as long
        return "" if address_text.startswith("127.") else address_text, _PRIVATE_IPV4.match(address_text) is not None

    try:
        address = IPv6Address(address_text)
    except ValueError:
        return None
    if address.ipv4_mapped:
        return _classify_address(str(address.ipv4_mapped))
    if address.is_loopback:
        return "", True
    return str(address), address.is_link_local or address in _PRIVATE_IPV6


def _parse_client(from_clause: str) -> Client | None:
    """Return the `Client` of the first comment or bracket in `from_clause` that has an IP address, or None."""
    common_match = _COMMON_DETAILS.match(from_clause)
    if common_match and (classified := _classify_address(common_match[2])):
        return Client(*classified, common_match[1].lower())

    for detail in _CLIENT_DETAIL.findall(_CLIENT_TEXT.sub("", from_clause)):
        matches = list(_ADDRESS.finditer(detail))
        if matches and (classified := _classify_address(matches[-1][1])):
            name = None if "forged" in detail else _REVERSE_NAME.search(detail, 0, matches[-1].start())
            return Client(*classified, name[1].lower().rstrip(".") if name else "")
    return None


def parse_hop(field_index: int, field_value: str) -> Hop:
    """Parse the `Received` `field_value`, at `field_index` in its header, into a `Hop`.

    A malformed `from` clause without an IP address is treated as an external client.
    """
    clauses = _CLAUSES.match(field_value, 0, MAX_FIELD_CHARS)
    if clauses is None:
        has_client = field_value[:4].lower() == "from"
        client = (_parse_client(field_value[:MAX_FIELD_CHARS]) or Client(is_private=False)) if has_client else Client()
        return Hop(field_index, "", client, "", "", client.is_private)

    helo, details, receiver, protocol = clauses.groups("")
    protocol = protocol.lower()
    # Exim writes the address in place of a name that it could not verify.
    client = _parse_client(details) or _parse_client(helo) or Client()
    is_internal = client.is_private or protocol.startswith(_MAILBOX_PROTOCOLS)
    return Hop(field_index, receiver.lower().rstrip("."), client, helo, protocol, is_internal)


def parse_hop_recipient(field_value: str) -> str:
    """Return the address in the `for` clause of the `Received` `field_value`, or an empty string."""
    recipients = _RECIPIENT.findall(field_value[-MAX_FIELD_CHARS:])
    return recipients[-1] if recipients and "@" in recipients[-1] else ""
