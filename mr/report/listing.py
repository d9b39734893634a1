"""The campaign sections of the report: the campaign table, trends and operations."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.core.table import Table
from bulksift.models.campaigns.audience import Audience
from bulksift.models.campaigns.kinds import LABELLED_PERSONAL
from bulksift.models.campaigns.redaction import PLACEHOLDER
from bulksift.models.learn.output import (
    build_campaign_table,
    format_campaign_id,
    format_campaign_rows,
    parse_campaign_id,
)
from bulksift.models.tables import Campaigns, CampaignSummaries, IdChanges, Results
from bulksift.mr import datasets as ds
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.io.runs import Run
from bulksift.mr.report import charts
from bulksift.mr.report.campaigns import (
    PRIVACY_NOTES,
    CampaignSample,
    format_evidence,
    format_timestamp,
    list_campaign_weeks,
    load_campaign_samples,
)
from bulksift.mr.report.templating import get_template
from bulksift.mr.report.volume import (
    DAY,
    ENDED,
    HOUR,
    NEW,
    TRENDS,
    Trends,
    VolumeSummary,
    compute_timelines,
    compute_trends,
)

# These two limits bound the page's load time and keep it small enough for an email attachment.
_MAX_CAMPAIGNS = 1000
_MAX_TABLE_BYTES = 4_000_000

_PRIVATE_COLUMNS = ("terms", "contacts")
_PERSONAL_COLUMNS = ("sender", "reply_to", "link_domains", "client_ips", "operation_reason")
_MAX_CAMPAIGNS_PER_TREND = 5
_MAX_OPERATIONS = 50


def _format_trend_notes(result_set: ResultSet, volume: VolumeSummary) -> tuple[str, str, str]:
    """Return the captions for the new, growing and ended campaigns of `result_set`.

    The period in the captions is one week for a store or one of its weeks, and `volume.period` otherwise.
    """
    if result_set.get_week_run():
        return (
            "Not seen in the earlier weeks.",
            "Up by half or more on the week before.",
            "Seen the week before, and not in this one.",
        )

    if result_set.runs[0] is not result_set:
        period = "week"
    elif volume.period >= 2 * DAY:
        period = f"{volume.period / DAY:.0f} days"
    else:
        period = f"{max(volume.period / HOUR, 1):.0f} hours"
    return (
        f"First seen in the last {period}.",
        f"Up by half or more in the last {period}.",
        f"Not seen in the last {period}.",
    )


def _load_ended_campaigns(week_run: Run, campaigns: Table) -> tuple[Table, dict[str, CampaignSample]]:
    """Return the table and the samples of the campaigns that ended in the week before `week_run`.

    A campaign of that week has ended if it is neither in `campaigns` nor merged into one of `campaigns`.
    """
    previous_campaigns = Campaigns.concat(week_run.read_stored_blocks(ds.PREVIOUS, redacted=True))
    merged_ids = [parse_campaign_id(name) for name in decode_utf8_lossy(b" ".join(campaigns["merged"])).split()]
    active_ids = np.append(campaigns["campaign"], np.array(merged_ids, np.uint64))
    ended = previous_campaigns.take(~np.isin(previous_campaigns.campaign, active_ids))

    samples = {
        format_campaign_id(campaign_id): CampaignSample(
            decode_utf8_lossy(text), [], set(decode_utf8_lossy(names).split())
        )
        for campaign_id, text, names in zip(ended.campaign.tolist(), ended.text, ended.names, strict=True)
    }

    table = build_campaign_table(CampaignSummaries.from_tables(ended), IdChanges.empty(), {})
    row_count = table.row_count
    table = Table(table, trend=np.full(row_count, ENDED), before=table["size"], after=np.zeros(row_count, np.int64))
    return table, samples


def _mask_private_columns(campaigns: Table) -> Table:
    """Return `campaigns` with the text of non-public campaigns and the identifiers of personal senders masked."""
    is_private = campaigns["audience"] != Audience.PUBLIC
    has_private_subject = is_private & (campaigns["audience"] != Audience.FEW_SUBSCRIBERS)
    is_personal = campaigns["audience"] == Audience.CONTACTS

    masked_columns = {}
    for names, row_mask in (
        (("subject",), has_private_subject),
        (_PRIVATE_COLUMNS, is_private),
        (_PERSONAL_COLUMNS, is_personal),
    ):
        for name in names:
            masked_columns[name] = campaigns[name].copy()
            masked_columns[name][row_mask] = PLACEHOLDER.encode() if name in ("subject", "sender") else b""
    return campaigns.with_columns(**masked_columns)


def _render_table_rows(
    result_set: ResultSet, campaigns: Table, ended_samples: dict[str, CampaignSample], show_personal: bool
) -> Iterator[str]:
    """Yield the HTML of each of the `campaigns` of `result_set`, stopping before the total exceeds `_MAX_TABLE_BYTES`.

    `ended_samples` has the samples of ended campaigns. Private content is masked unless `show_personal` is set.
    """
    rows = list(format_campaign_rows(campaigns))
    hidden_members = Results.empty() if show_personal else result_set.members_labelled_personal
    private_senders = set(map(decode_utf8_lossy, hidden_members.sender))

    samples = load_campaign_samples(result_set, {row["campaign"] for row in rows}, hidden_members) | ended_samples
    for row, audience in zip(rows, campaigns["audience"].tolist(), strict=True):
        if audience != Audience.PUBLIC and not show_personal:
            names = samples[row["campaign"]].names if audience != Audience.CONTACTS else set()
            samples[row["campaign"]] = CampaignSample("", [], names, PRIVACY_NOTES[audience])

    weeks = list_campaign_weeks(result_set, [row["campaign"] for row in rows])
    timelines = compute_timelines(result_set, campaigns).tolist()
    trend_columns = (campaigns[name].tolist() for name in Trends.columns)
    total_bytes = 0
    for row, arrivals, trend, previous_count, current_count in zip(rows, timelines, *trend_columns, strict=True):
        if row["sender"] in private_senders:
            row["sender"] = PLACEHOLDER

        first_seen = row["first_seen"]
        last_seen = row["last_seen"]
        timeline = ""
        if first_seen != last_seen and any(arrivals):
            timeline = charts.draw_timeline(
                "Arrivals", arrivals, format_timestamp(first_seen), format_timestamp(last_seen)
            )

        sample = samples[row["campaign"]]
        context = {
            "row": row,
            "evidence": format_evidence(row),
            "exhibit": sample,
            "timeline": timeline,
            "weeks": weeks[row["campaign"]],
        }
        row_html = get_template("campaign.html").render(
            context, trend=TRENDS[trend], before=previous_count, after=current_count, placeholder=PLACEHOLDER
        )

        total_bytes += len(row_html.encode())
        if total_bytes > _MAX_TABLE_BYTES:
            return
        yield row_html


def _summarize_operations(campaigns: Table) -> list[dict[str, Any]]:
    """Return a summary of each of the `_MAX_OPERATIONS` operations in `campaigns` with the most messages.

    A summary has the operation id, the campaign and message counts, and the shared infrastructure.
    """
    operations: dict[str, dict[str, Any]] = {}
    for row in format_campaign_rows(campaigns.take(campaigns["operation"] != 0)):
        operation = operations.setdefault(
            str(row["operation"]), {"id": row["operation"], "campaigns": 0, "size": 0, "shared": Counter()}
        )
        operation["campaigns"] += 1
        operation["size"] += row["size"]
        operation["shared"].update(row["operation_reason"])

    return sorted(operations.values(), key=lambda operation: -operation["size"])[:_MAX_OPERATIONS]


def build_campaign_context(result_set: ResultSet, volume: VolumeSummary, show_personal: bool) -> dict[str, Any]:
    """Return the template variables for the campaign sections of the report on `result_set`.

    `volume` determines the trend periods. Private content is masked unless `show_personal` is true.
    """
    table = result_set.build_campaign_table(redacted=True)
    table.update(compute_trends(result_set, table, volume))

    ended_samples: dict[str, CampaignSample] = {}
    week_run = result_set.get_week_run()
    if week_run:
        ended, ended_samples = _load_ended_campaigns(week_run, table)
        table = Table.concat([table, ended]) if ended.row_count else table
    if not show_personal:
        table = _mask_private_columns(table.take(table["kind"] != np.array(LABELLED_PERSONAL.encode(), object)))

    top_campaigns = table.take(np.argsort(-table["size"], kind="stable")[:_MAX_CAMPAIGNS])
    rows = list(_render_table_rows(result_set, top_campaigns, ended_samples, show_personal))
    top_campaigns = top_campaigns.take(slice(0, len(rows)))

    trends = []
    if table.row_count or week_run:
        for trend, note in enumerate(_format_trend_notes(result_set, volume), NEW):
            largest_campaigns = top_campaigns.take(
                np.flatnonzero(top_campaigns["trend"] == trend)[:_MAX_CAMPAIGNS_PER_TREND]
            )
            entries = zip(
                format_campaign_rows(largest_campaigns),
                largest_campaigns["before"].tolist(),
                largest_campaigns["after"].tolist(),
                strict=True,
            )
            trends.append((TRENDS[trend], note, int((table["trend"] == trend).sum()), list(entries)))

    is_sampled = (top_campaigns["size"] > thresholds.Evidence.MEMBER_SAMPLE).any()
    return {
        "campaigns": rows,
        "total": table.row_count,
        "trends": trends,
        "operations": _summarize_operations(top_campaigns),
        "sampled": is_sampled,
    }
