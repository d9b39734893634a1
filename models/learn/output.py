"""The output rows. Each field is a table column, annotated with the function that formats it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, TypedDict

import numpy as np

from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.core.table import Table, build_string_column
from bulksift.features.mail.dates import format_iso_time
from bulksift.models.campaigns.operations import Operation
from bulksift.models.categories import CATEGORIES, Category
from bulksift.models.learn.verdicts import BASES, VERDICTS, Basis, Verdict
from bulksift.models.tables import CampaignSummaries, IdChanges, Verdicts


def format_campaign_id(campaign_id: int) -> str:
    """Return `campaign_id` as "c" followed by 16 hexadecimal digits."""
    return f"c{campaign_id:016x}"


def parse_campaign_id(formatted_id: str) -> int:
    """Return the integer campaign id in `formatted_id`; the inverse of `format_campaign_id`."""
    return int(formatted_id[1:], 16)


def _format_hex_digest(digest: list[int]) -> str:
    """Return the byte values in `digest` as a hexadecimal string."""
    return bytes(digest).hex()


def _decode_lines(encoded_text: bytes) -> list[str]:
    """Decode `encoded_text` as UTF-8 and return its lines, or an empty list if it is empty."""
    return decode_utf8_lossy(encoded_text).split("\n") if encoded_text else []


_Text = Annotated[str, decode_utf8_lossy]
_TextOrNone = Annotated[str | None, lambda data: decode_utf8_lossy(data) or None]
Time = Annotated[str | None, format_iso_time]
Count = Annotated[int, int]
Measure = Annotated[float | None, lambda value: round(value, 4) if value == value else None]
TextList = Annotated[list[str], _decode_lines]


class Row(TypedDict):
    """One message, as `bulksift export` prints it."""

    id: Annotated[str, _format_hex_digest]
    source: _Text
    message_id: _TextOrNone
    received: Time
    campaign: Annotated[str | None, lambda campaign: format_campaign_id(campaign) if campaign else None]
    score: Measure
    verdict: Annotated[Verdict, VERDICTS.__getitem__]
    basis: Annotated[Basis | None, BASES.__getitem__]
    problem: _TextOrNone
    sender: _TextOrNone
    recipient: _TextOrNone
    subject: _TextOrNone
    client_ip: _TextOrNone
    category: Annotated[Category | None, CATEGORIES.__getitem__]


class CampaignRow(TypedDict):
    """One campaign, as `bulksift export --campaigns` prints it."""

    campaign: Annotated[str, format_campaign_id]
    size: Count
    kind: _Text
    subject: _Text
    sender: _Text
    first_seen: Time
    last_seen: Time
    senders: Count
    recipients: Count
    burstiness: Measure
    cohesion: Measure
    terms: TextList
    link_domains: TextList
    dkim_domains: TextList
    attachment_digests: TextList
    merged: TextList
    split_from: _TextOrNone
    kind_reason: _TextOrNone
    client_ips: TextList
    reply_to: TextList
    contacts: TextList
    operation: Annotated[str | None, lambda operation: f"o{operation:016x}" if operation else None]
    operation_reason: TextList


def _build_row_formatter(row_type: type) -> Callable[[Table], Iterator[Any]]:
    """Return a function that converts a table to `row_type` dicts, using the formatter in each field's annotation."""
    formatters = {name: annotation.__metadata__[0] for name, annotation in row_type.__annotations__.items()}

    def format_table(table: Table) -> Iterator[Any]:
        """Return an iterator of one formatted dict per row of `table`."""
        columns = [map(formatter, table[name].tolist()) for name, formatter in formatters.items()]
        return (dict(zip(formatters, values, strict=True)) for values in zip(*columns, strict=True))

    return format_table


format_rows: Callable[[Verdicts], Iterator[Row]] = _build_row_formatter(Row)
format_campaign_rows: Callable[[Table], Iterator[CampaignRow]] = _build_row_formatter(CampaignRow)


def build_campaign_table(
    campaigns: CampaignSummaries, id_changes: IdChanges, operations: Mapping[int, Operation]
) -> Table:
    """Return the columns of `CampaignRow` for `campaigns`, in descending order of size.

    `id_changes` supplies the merge and split columns, and `operations` maps campaign ids to their operations.
    """
    related_ids: dict[tuple[int, bool], list[str]] = defaultdict(list)
    for campaign, related_campaign, is_split in zip(
        *(id_changes[name].tolist() for name in IdChanges.columns), strict=True
    ):
        related_ids[campaign, is_split].append(format_campaign_id(related_campaign))

    campaigns = campaigns.take(np.lexsort([campaigns.campaign, -campaigns.size]))
    campaign_ids = campaigns.campaign.tolist()
    campaign_operations = [operations.get(campaign, Operation(0, [])) for campaign in campaign_ids]
    return Table(
        campaigns,
        merged=build_string_column(
            ["\n".join(related_ids.get((campaign, False), ())).encode() for campaign in campaign_ids]
        ),
        split_from=build_string_column(
            ["".join(related_ids.get((campaign, True), [])[-1:]).encode() for campaign in campaign_ids]
        ),
        operation=np.array([operation.id for operation in campaign_operations], np.uint64),
        operation_reason=build_string_column(
            ["\n".join(sorted(operation.shared)).encode() for operation in campaign_operations]
        ),
    )
