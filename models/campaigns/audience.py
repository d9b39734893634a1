"""Whether a campaign's text is public. Bulk mail can be private: a family circular has many recipients too."""

from enum import IntEnum

import numpy as np

from bulksift.features.core.groups import drop_duplicates, find_group_bounds
from bulksift.features.core.table import Array, Table
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.thresholds import Privacy
from bulksift.models.categories import NEWSLETTER, SPAM
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import ClusterTotals, Representatives

_RECIPIENT_COUNTS = [SIGNALS.index("to_count"), SIGNALS.index("cc_count")]


class Audience(IntEnum):
    """The recipients of a campaign. Only the text of a `PUBLIC` campaign is displayed."""

    PUBLIC = 0
    FEW_RECIPIENTS = 1
    CONTACTS = 2  # of a person
    FEW_SUBSCRIBERS = 3  # of a newsletter: its subject is public, but its text may name the subscriber


def _mark_personal_campaigns(
    campaigns: ClusterTotals, representatives: Representatives, settings: AlgorithmSettings
) -> Array:
    """Return a mask of the `campaigns` that may be one person's mail to their own contacts.

    A campaign qualifies if it is not mostly automated, and comes from correspondents, has fewer than
    `settings.min_points` Message-IDs, or has one sender and mostly multi-recipient messages. `representatives` must be
    in the order of `campaigns`.
    """
    size = campaigns.size
    is_machine_sent = 2 * np.maximum.reduce([campaigns.unsubscribe, campaigns.automated, campaigns.forged]) > size
    is_correspondent = (2 * campaigns.from_people >= size) | (campaigns.reciprocated >= Privacy.CONTACT_SHARE * size)

    # A mail client sends one Message-ID to all recipients, and recipients listed together know each other.
    starts, representative_counts = find_group_bounds(representatives.cluster)
    has_many_addressees = representatives.signals[:, _RECIPIENT_COUNTS].sum(axis=1) >= Privacy.MIN_RECIPIENTS
    is_group_mail = 2 * np.add.reduceat(has_many_addressees, starts, dtype=np.int64) > representative_counts
    is_circular = (campaigns.message_id_count < settings.min_points) | (is_group_mail & (campaigns.senders == 1))
    return ~is_machine_sent & (is_correspondent | is_circular)


def _count_distinct_values(representatives: Representatives, column_name: str) -> Array:
    """Return the number of distinct values of `column_name` among the `representatives` of each cluster."""
    values = drop_duplicates(Table(representatives.select_columns("cluster", column_name)), "cluster", column_name)
    return find_group_bounds(values["cluster"])[1]


def classify_audiences(
    campaigns: ClusterTotals, representatives: Representatives, categories: Array, settings: AlgorithmSettings
) -> Array:
    """Return the `Audience` value of each of `campaigns`, which determines whether its text may be displayed.

    `representatives` and `categories` must be in the order of `campaigns`. `settings` is passed to
    `_mark_personal_campaigns`.
    """
    # Only the mailbox that the site delivered to counts, since a sender writes any address into To.
    has_many_recipients = _count_distinct_values(representatives, "recipient_hash") >= Privacy.MIN_RECIPIENTS
    is_public_spam = (categories == SPAM) & (_count_distinct_values(representatives, "site") >= Privacy.MIN_SPAM_SITES)
    is_subscription = (categories == NEWSLETTER) & (2 * campaigns.unsubscribe > campaigns.size)

    conditions = [
        _mark_personal_campaigns(campaigns, representatives, settings),
        has_many_recipients | is_public_spam,
        is_subscription,
    ]
    choices = [Audience.CONTACTS, Audience.PUBLIC, Audience.FEW_SUBSCRIBERS]
    return np.select(conditions, choices, Audience.FEW_RECIPIENTS).astype(np.uint8)
