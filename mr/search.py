"""Searches the results of a run or a store for messages."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from ipaddress import ip_address, ip_network
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import sort_unique
from bulksift.features.core.hashing import decode_utf8_lossy, encode_utf8
from bulksift.features.core.table import Array
from bulksift.features.extract import derive_message_keys, extract_match_features
from bulksift.features.mail.addresses import parse_address
from bulksift.features.mail.complaints import extract_reported_messages
from bulksift.features.mail.links import parse_link
from bulksift.features.mail.message import Message, strip_id_brackets
from bulksift.models.campaigns.matching import CampaignIndex
from bulksift.models.learn.output import parse_campaign_id
from bulksift.models.tables import Results, Signatures
from bulksift.mr.io.id_prefixes import expand_campaign_id, find_message_by_prefix, resolve_id_prefix
from bulksift.mr.io.paths import get_filesystem, is_remote_path
from bulksift.mr.io.result_set import ResultSet

BlockPredicate = Callable[[Mapping[str, Any]], Array]


class _Filter(NamedTuple):
    """A predicate that returns a row mask for a block of results, with an optional substring prefilter."""

    predicate: BlockPredicate
    required_bytes: bytes = b""  # a substring that a block of results must contain to have any match


def _build_column_predicate(column_name: str, is_match: Callable[[bytes], object]) -> BlockPredicate:
    """Return a block predicate that calls `is_match` once for each distinct value in the column `column_name`."""

    def compute_match_mask(block: Mapping[str, Any]) -> Array:
        """Return a mask of the rows of `block` whose value in `column_name` satisfies `is_match`."""
        values = block[column_name].tolist()
        matching_values = set(filter(is_match, set(values)))
        return np.fromiter(map(matching_values.__contains__, values), bool, len(values))

    return compute_match_mask


def _build_message_id_filter(message_id: str) -> _Filter:
    """Return a filter for the rows whose Message-ID equals `message_id`, ignoring angle brackets."""
    query_bytes = encode_utf8(strip_id_brackets(message_id))

    def is_match(stored_message_id: bytes) -> bool:
        """Return whether `stored_message_id` equals `message_id`, ignoring angle brackets."""
        return (
            query_bytes in stored_message_id
            and encode_utf8(strip_id_brackets(decode_utf8_lossy(stored_message_id))) == query_bytes
        )

    return _Filter(_build_column_predicate("message_id", is_match), query_bytes)


def _build_address_filter(column_name: str, address: str) -> _Filter:
    """Return a filter for the rows whose value in `column_name` equals `address` after normalization."""
    query_bytes = encode_utf8(parse_address(address.removeprefix("mailto:")) or address.strip().lower())
    return _Filter(lambda block: block[column_name] == np.array(query_bytes, object), query_bytes)


def _build_domain_filter(domain: str) -> _Filter:
    """Return a filter for the rows with `domain` or a subdomain in the sender, Reply-To, envelope sender or a link."""
    link = parse_link(domain if "://" in domain else f"http://{domain.strip().lstrip('@')}")
    if link is None:
        raise InputError(f"{domain}: not a domain")

    host = encode_utf8(link.host)
    search_host = re.compile(rb"[:@.]" + re.escape(host) + rb"(?: |\Z)").search
    predicates = [
        _build_column_predicate(column_name, lambda value: host in value and search_host(value))
        for column_name in ("sender", "observables")
    ]
    return _Filter(lambda block: predicates[0](block) | predicates[1](block), host)


def _build_ip_filter(ip_range: str) -> _Filter:
    """Return a filter for the rows whose client IP is in `ip_range`, a single address or a CIDR network."""
    try:
        network = ip_network(ip_range.strip().strip("[]"), strict=False)
    except ValueError:
        raise InputError(f"{ip_range}: not an IP address or a network") from None

    fixed_octets = str(network.network_address).split(".")[: network.prefixlen // 8] if network.version == 4 else []
    prefix = ".".join(fixed_octets).encode()
    return _Filter(
        _build_column_predicate(
            "client_ip", lambda value: value and value.startswith(prefix) and ip_address(value.decode()) in network
        ),
        prefix,
    )


def _build_campaign_ids_filter(campaign_ids: Any) -> _Filter:
    """Return a filter for the members of the campaigns `campaign_ids`."""
    return _Filter(lambda block: np.isin(block["campaign"], np.array(campaign_ids, np.uint64)))


def _build_campaign_filter(result_set: ResultSet, id_prefix: str) -> _Filter:
    """Return a filter for the members of the campaign of `result_set` whose id starts with `id_prefix`.

    A scoring-only run has campaign members but no campaign table, so a full id is used without a lookup.
    """
    campaign_id = (
        id_prefix.lower()
        if len(id_prefix) == 17 and not result_set.is_clustered
        else expand_campaign_id(result_set, id_prefix)
    )
    return _build_campaign_ids_filter([parse_campaign_id(campaign_id)])


def _build_operation_filter(result_set: ResultSet, id_prefix: str) -> _Filter:
    """Return a filter for the members of the operation of `result_set` whose id starts with `id_prefix`."""
    table = result_set.build_campaign_table()
    operation_id = resolve_id_prefix(table["operation"], id_prefix, "operation", result_set.path)
    return _build_campaign_ids_filter(table["campaign"][table["operation"] == operation_id])


def _apply_filters(result_set: ResultSet, *filters: _Filter) -> Iterator[Results]:
    """Return the result blocks of `result_set`, restricted to the rows that match all `filters`."""

    def compute_match_mask(block: Mapping[str, Any]) -> Array:
        """Return a mask of the rows of `block` that match all `filters`."""
        return np.logical_and.reduce([row_filter.predicate(block) for row_filter in filters])

    return result_set.filter_results(
        compute_match_mask, [row_filter.required_bytes for row_filter in filters if row_filter.required_bytes]
    )


def read_complaint(result_set: ResultSet, message_path: str) -> list[Message]:
    """Return the messages that the complaint in the file `message_path` may refer to, the most likely first.

    The file is parsed with the settings and the trust boundary of `result_set` (see `extract_reported_messages`).
    Raises `InputError` unless the file contains exactly one readable message.
    """
    parser = result_set.settings.records.create_parser().with_boundary(result_set.boundary)
    content = sys.stdin.buffer.read() if message_path == "-" else get_filesystem(message_path).read(message_path)
    if content is None:
        raise InputError(f"{message_path}: no such file")

    deliveries = list(islice(parser.split_stream(io.BytesIO(content), message_path), 2))
    if len(deliveries) != 1:
        raise InputError(
            f"{message_path}: contains {'several messages' if deliveries else 'no message'}; give a file with one"
        )

    messages = (
        [parser.parse_delivery(deliveries[0])]
        if parser.schema
        else extract_reported_messages(deliveries[0], parser.splitter)
    )
    if messages[0].problem:
        raise InputError(f"{message_path}: {messages[0].problem}")
    return messages


def find_copies(result_set: ResultSet, message: Message) -> Results:
    """Return the rows of `result_set` that have the sender and the Message-ID of `message`.

    The row of `message` comes first, followed by the rows with the same recipient. If `message` has no Message-ID, only
    the rows with its message key are returned.
    """
    message_key = derive_message_keys([message.id])[0]
    if not strip_id_brackets(message.message_id):
        is_inline = not message.headers and not message.record
        if is_inline:
            return Results.empty()
        return Results.concat(_apply_filters(result_set, _Filter(lambda block: block["message_key"] == message_key)))

    copies = Results.concat(_apply_filters(result_set, _build_message_id_filter(message.message_id)))
    copies = copies.take(copies.sender == np.array(encode_utf8(message.sender), object))

    is_other_recipient = copies.recipient != np.array(encode_utf8(message.mailbox), object)
    return copies.take(np.lexsort([is_other_recipient, copies.message_key != message_key]))


def find_matching_campaign(result_set: ResultSet, messages: Sequence[Message]) -> int:
    """Return the id of the first campaign of `result_set` that one of `messages` matches, or 0 if there is none.

    `messages` are tried in order.
    """
    index = CampaignIndex(Signatures.concat(member_run.read_signatures() for member_run in reversed(result_set.runs)))
    features = extract_match_features(messages)

    relation_flags = np.zeros(len(messages), np.uint8)
    is_bulk_candidate = np.ones(len(messages), bool)  # a reported message does not have to be scored as bulk
    campaign_ids = index.find_campaigns(features, relation_flags, is_bulk_candidate)
    return next(filter(None, campaign_ids.tolist()), 0)


def _build_file_filter(result_set: ResultSet, message_path: str) -> _Filter:
    """Return a filter for the campaign in `result_set` that the message at `message_path` belongs to or would join.

    If there is no such campaign, the filter selects the copies of the message.
    """
    messages = read_complaint(result_set, message_path)
    copies_by_message = (find_copies(result_set, message) for message in messages)
    copies = next((rows for rows in copies_by_message if rows.row_count), Results.empty())

    campaign_id = next(filter(None, copies.campaign.tolist()), 0) or find_matching_campaign(result_set, messages)
    if campaign_id:
        return _build_campaign_ids_filter([campaign_id])
    return _Filter(lambda block: np.isin(block["message_key"], copies.message_key))


def find_results(result_set: ResultSet, **criteria: str | None) -> Iterator[Results]:
    """Return the blocks of `result_set`, restricted to the rows that match every value in `criteria` that is not None.

    `criteria` is keyed by filter name. Raises `InputError` if all values are None or one is empty.
    """
    filter_builders: dict[str, Callable[[str], _Filter]] = {
        "file": partial(_build_file_filter, result_set),
        "message_id": _build_message_id_filter,
        "sender": partial(_build_address_filter, "sender"),
        "recipient": partial(_build_address_filter, "recipient"),
        "domain": _build_domain_filter,
        "ip": _build_ip_filter,
        "campaign": partial(_build_campaign_filter, result_set),
        "operation": partial(_build_operation_filter, result_set),
    }

    active_criteria = {name: value for name, value in criteria.items() if value is not None}
    if not active_criteria or not all(active_criteria.values()):
        raise InputError(f"give a file, or a value for one of {', '.join(list(filter_builders)[1:])}")
    return _apply_filters(result_set, *(filter_builders[name](value) for name, value in active_criteria.items()))


def find_campaigns_by_sender(result_set: ResultSet, substring: str) -> Array:
    """Return the ids of the campaigns of `result_set` with a sender address that contains `substring`."""
    query_bytes = encode_utf8(substring.lower())
    sender_filter = _Filter(_build_column_predicate("sender", lambda sender: query_bytes in sender), query_bytes)
    member_filter = _Filter(lambda block: block["campaign"] != 0)

    blocks = _apply_filters(result_set, sender_filter, member_filter)
    return np.concatenate([np.empty(0, np.uint64), *(sort_unique(block.campaign) for block in blocks)])


def resolve_message(result_set: ResultSet, identifier: str) -> Results | Message:
    """Return the row of `result_set` for `identifier`, which is an id or id prefix, a Message-ID or a file path.

    For a file whose message is not in `result_set`, the parsed `Message` is returned instead.
    """
    if identifier == "-" or os.path.isfile(identifier) or is_remote_path(identifier):
        messages = read_complaint(result_set, identifier)
        for message in messages:
            copies = find_copies(result_set, message)
            if copies.row_count:
                return copies.take(slice(0, 1))
        return messages[0]

    if re.fullmatch("[0-9a-fA-F]+", identifier):
        return find_message_by_prefix(result_set, identifier)

    matches = Results.concat(_apply_filters(result_set, _build_message_id_filter(identifier)))
    if not matches.row_count:
        raise InputError(f"{identifier}: no such file, and no message has this id or Message-ID in {result_set.path}")
    return matches.take(slice(0, 1))
