"""Maps an address to its account by removing the subaddress."""

from collections.abc import Iterable


def strip_subaddress(address: str) -> str:
    """Return `address` without its `+tag` (RFC 5233), since `user+tag@host` reaches the mailbox of `user@host`."""
    if "+" not in address:
        return address

    local_part, separator, domain = address.rpartition("@")
    user = local_part.partition("+")[0]
    return f"{user}@{domain}" if separator and user and user[0] != '"' else address


def contains_account(addresses: Iterable[str], account: str) -> bool:
    """Return whether an entry of `addresses` equals `account`, either unchanged or after removal of its `+tag`."""
    return any(account in (address, strip_subaddress(address)) for address in addresses)
