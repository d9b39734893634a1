"""Formatting of campaigns for display: their evidence and their shared text."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from bulksift.features import thresholds
from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import drop_duplicates
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.models.campaigns.audience import Audience
from bulksift.models.campaigns.kinds import KINDS
from bulksift.models.campaigns.redaction import PLACEHOLDER
from bulksift.models.learn.output import CampaignRow, format_campaign_id, parse_campaign_id
from bulksift.models.tables import Campaigns, Results
from bulksift.mr import datasets as ds
from bulksift.mr.io.result_set import ResultSet

_MAX_TITLE_TERMS = 3  # the number that fits in a table cell
_MIN_PHRASE_LETTERS = 12  # about three words
_MAX_SERIES_COHESION = 0.5  # above this, the varying words are the recipients' own, such as a name or a code
_MIN_TERM_CHARS = 11  # a shorter word pair is mostly function words
PRIVACY_NOTES = {
    Audience.FEW_SUBSCRIBERS: "Not shown: few mailboxes got this newsletter, and its text may name them.",
    Audience.FEW_RECIPIENTS: "Not shown: too few mailboxes got it for its text to be public.",
    Audience.CONTACTS: "Not shown: a person may have written it to their contacts.",
}


class CampaignSample(NamedTuple):
    """The content of a campaign that may be displayed."""

    text: str
    outliers: list[dict[str, Any]]
    names: set[str]  # senders and link hosts, for the report's search
    privacy_note: str = ""  # why there is no text


def has_informative_subject(campaign_row: CampaignRow) -> bool:
    """Return whether the subject of `campaign_row` is whole, or retains a phrase rather than scattered words."""
    fragments = campaign_row["subject"].split(PLACEHOLDER)
    min_letters = 1 if len(fragments) == 1 else _MIN_PHRASE_LETTERS
    return any(sum(map(str.isalnum, fragment)) >= min_letters for fragment in fragments)


def is_untitled_series(campaign_row: CampaignRow) -> bool:
    """Return whether the members in `campaign_row` differ so much that they share no informative subject."""
    return (campaign_row["cohesion"] or 0) < _MAX_SERIES_COHESION and not has_informative_subject(campaign_row)


def format_title(campaign_row: CampaignRow) -> str:
    """Return the subject of `campaign_row` or, if that says little, its sender and its terms or link domains."""
    if has_informative_subject(campaign_row):
        return campaign_row["subject"]

    terms = [term for term in campaign_row["terms"] if len(term) >= _MIN_TERM_CHARS or not term.isascii()]
    description = " · ".join((terms or campaign_row["link_domains"])[:_MAX_TITLE_TERMS])
    sender = campaign_row["sender"].rpartition("@")[2] if campaign_row["senders"] > 1 else campaign_row["sender"]
    if sender in ("", PLACEHOLDER):
        return description or campaign_row["subject"] or "(no subject)"
    return f"From {sender}: {description}" if description else f"From {sender}"


def find_example_subjects(result_set: ResultSet, campaign_ids: Collection[str]) -> dict[str, str]:
    """Return the unredacted subject of one member of each of `campaign_ids` in `result_set`, for the terminal."""
    missing_ids = np.array(list(map(parse_campaign_id, campaign_ids)), np.uint64)
    subjects: dict[str, str] = {}
    blocks = result_set.filter_results(lambda block: np.isin(block["campaign"], missing_ids))
    while len(missing_ids) and (block := next(blocks, None)) is not None:
        examples = drop_duplicates(block.take(block.subject != b""), "campaign")
        subjects.update(
            zip(
                map(format_campaign_id, examples.campaign.tolist()),
                map(decode_utf8_lossy, examples.subject),
                strict=True,
            )
        )
        missing_ids = np.setdiff1d(missing_ids, examples.campaign)
    return subjects


def parse_kind(kind_name: str) -> str:
    """Return the first of `KINDS` that equals `kind_name` or contains it as a word. Raise `InputError` if none does."""
    query = kind_name.lower().replace("-", " ").replace("_", " ")
    for kind in KINDS:
        if query in (kind, *kind.split()):
            return kind
    raise InputError(f"{kind_name}: not a kind of campaign; the kinds are {', '.join(KINDS)}")


def load_campaign_samples(
    result_set: ResultSet, campaign_ids: Collection[str], hidden_members: Results | None = None
) -> dict[str, CampaignSample]:
    """Return a `CampaignSample` for each of `campaign_ids` in `result_set`, keyed by campaign id.

    The messages and senders in `hidden_members` are omitted. In a store, the text comes from the week in which the
    campaign had the most messages.
    """
    numeric_ids = np.array(list(map(parse_campaign_id, campaign_ids)), np.uint64)
    hidden_members = Results.empty() if hidden_members is None else hidden_members
    private_senders = set(map(decode_utf8_lossy, hidden_members.sender))

    campaigns = Campaigns.concat(
        block.take(np.isin(block.campaign, numeric_ids)) for block in result_set.read_blocks(ds.CAMPAIGNS)
    )
    campaigns = campaigns.take(np.argsort(-campaigns.size, kind="stable"))

    samples: dict[str, CampaignSample] = {}
    for campaign_id, text, names in zip(campaigns.campaign.tolist(), campaigns.text, campaigns.names, strict=True):
        sample = samples.setdefault(format_campaign_id(campaign_id), CampaignSample(decode_utf8_lossy(text), [], set()))
        sample.names.update(set(decode_utf8_lossy(names).split()) - private_senders)

    for block in result_set.read_blocks(ds.OUTLIERS):
        # The last hex digit of a message key is not part of the message's id.
        is_hidden = np.isin(block.message_key >> np.uint64(4), hidden_members.message_key >> np.uint64(4))
        outliers = block.take(np.isin(block.campaign, numeric_ids) & ~is_hidden)

        keys = zip(outliers.campaign.tolist(), outliers.message_key.tolist(), strict=True)
        for index, (campaign_id, message_key) in enumerate(keys):
            texts = {name: decode_utf8_lossy(outliers[name][index]) for name in ("sender", "subject", "text")}
            distance = int(outliers.distance[index]) / 1000

            members = samples[format_campaign_id(campaign_id)].outliers
            members.append({"id": f"{message_key:016x}"[:15], "distance": distance, **texts})
            members.sort(key=lambda member: -member["distance"])
            del members[thresholds.Evidence.OUTLIERS :]
    return samples


def list_campaign_weeks(result_set: ResultSet, campaign_ids: Collection[str]) -> dict[str, list[dict[str, Any]]]:
    """Return, for each of `campaign_ids`, a row with its counts and kind for each week of the store `result_set`."""
    numeric_ids = np.array(list(map(parse_campaign_id, campaign_ids)), np.uint64)
    weeks: dict[str, list[dict[str, Any]]] = {campaign_id: [] for campaign_id in campaign_ids}
    for week_run in result_set.runs:
        if week_run is result_set:
            continue

        summaries = week_run.read_summaries()
        for row in np.flatnonzero(np.isin(summaries.campaign, numeric_ids)).tolist():
            counts = {column: int(summaries[column][row]) for column in ("size", "senders", "recipients")}
            weeks[format_campaign_id(int(summaries.campaign[row]))].append(
                {"week": week_run.week.name, **counts, "kind": decode_utf8_lossy(summaries.kind[row])}
            )
    return weeks


def format_timestamp(iso_timestamp: str | None) -> str:
    """Format `iso_timestamp` as "YYYY-MM-DD HH:MM", or return "unknown" if it is None."""
    return iso_timestamp[:16].replace("T", " ") if iso_timestamp else "unknown"


def format_evidence(campaign_row: CampaignRow) -> dict[str, str]:
    """Return the non-empty evidence fields of `campaign_row` as strings, keyed by display label."""
    evidence = {
        "Id": campaign_row["campaign"],
        "Kind": ": ".join(filter(None, [campaign_row["kind"], campaign_row["kind_reason"]])),
        "Operation": f"{campaign_row['operation']}: {'; '.join(campaign_row['operation_reason'])}"
        if campaign_row["operation"]
        else "",
        "Subject": campaign_row["subject"],
        "Sender": campaign_row["sender"],
        "Messages": (
            f"{campaign_row['size']:,}; distinct senders {campaign_row['senders']:,}, "
            f"recipients {campaign_row['recipients']:,}"
        ),
        "Seen": f"{format_timestamp(campaign_row['first_seen'])} to {format_timestamp(campaign_row['last_seen'])} UTC",
        "Burstiness": ""
        if campaign_row["burstiness"] is None
        else f"{campaign_row['burstiness']:.0%} in its busiest hour",
        "Cohesion": f"{campaign_row['cohesion']:.2f}",
        "Telling terms": " · ".join(campaign_row["terms"]),
        "Link domains": ", ".join(campaign_row["link_domains"]),
        "Sent by": ", ".join(campaign_row["client_ips"]),
        "Reply-To": ", ".join(campaign_row["reply_to"]),
        "Contacts": ", ".join(campaign_row["contacts"]),
        "DKIM domains": ", ".join(campaign_row["dkim_domains"]),
        "Attachments": ", ".join(campaign_row["attachment_digests"][:3]),
        "Absorbed": ", ".join(campaign_row["merged"][:20]),
        "Split from": campaign_row["split_from"] or "",
    }
    return {name: value for name, value in evidence.items() if value}
