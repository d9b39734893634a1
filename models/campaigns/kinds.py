"""The kind of a campaign: the category that most of its representatives have."""

from collections.abc import Iterator

import numpy as np

from bulksift.features.core.table import Array
from bulksift.models.campaigns.classification import mark_broadcasts
from bulksift.models.categories import CATEGORIES, NEWSLETTER, NO_CATEGORY, NOTIFICATION, SPAM
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import ClusterTotals

SUSPECTED_SPAM = "suspected spam"
DISCUSSION = "discussion list"
UNCLASSIFIED = "unclassified"
LABELLED_PERSONAL = "personal"
KINDS_BY_CATEGORY = {
    NEWSLETTER: "newsletter",
    NOTIFICATION: "notification",
    SPAM: SUSPECTED_SPAM,
    NO_CATEGORY: UNCLASSIFIED,
}
KINDS = ("newsletter", "notification", DISCUSSION, SUSPECTED_SPAM, UNCLASSIFIED, LABELLED_PERSONAL)
BENIGN = ("newsletter", "notification", DISCUSSION, LABELLED_PERSONAL)


def count_categories(campaign_indices: Array, categories: Array, campaign_count: int) -> Array:
    """Return the number of messages by campaign and category, from their `campaign_indices` and `categories`."""
    counts = np.zeros((campaign_count, len(CATEGORIES)), np.int64)
    np.add.at(counts, (campaign_indices, categories), 1)
    return counts


def find_majority_categories(category_counts: Array) -> Array:
    """Return the category of each row of `category_counts`, a result of `count_categories`.

    That is `SPAM` for a majority of spam, the more frequent wanted category for a majority of wanted mail, and
    otherwise `NO_CATEGORY`.
    """
    totals = category_counts.sum(axis=1)
    _, newsletter_counts, notification_counts, spam_counts = category_counts.T
    wanted_categories = np.where(notification_counts > newsletter_counts, NOTIFICATION, NEWSLETTER)

    conditions = [2 * spam_counts > totals, 2 * (newsletter_counts + notification_counts) > totals]
    return np.select(conditions, [SPAM, wanted_categories], NO_CATEGORY).astype(np.uint8)


def _describe_counts(category_counts: list[int]) -> str:
    """Return a description of one campaign's `category_counts`, with the most frequent category first."""
    ranked = sorted(zip(category_counts, CATEGORIES, strict=True), key=lambda pair: -pair[0])
    parts = ", ".join(f"{count} {category or 'uncertain'}" for count, category in ranked if count)
    return f"of {sum(category_counts)} sampled members, {parts}"


def classify_kinds(
    campaigns: ClusterTotals, category_counts: Array, settings: AlgorithmSettings
) -> Iterator[tuple[str, str]]:
    """Yield one of `KINDS` and a reason text for each of `campaigns`, from its row of `category_counts`.

    `settings` is passed to `mark_broadcasts`.
    """
    is_list_broadcast = (2 * campaigns.list_post > campaigns.size) & mark_broadcasts(campaigns, settings)
    is_forged = 2 * campaigns.forged > campaigns.size

    for index, category in enumerate(find_majority_categories(category_counts).tolist()):
        if is_list_broadcast[index] and category != SPAM:
            yield DISCUSSION, "a list's post that reached many mailboxes"
            continue

        forgery_note = "; it fails the authentication of the domain that it claims" if is_forged[index] else ""
        yield KINDS_BY_CATEGORY[category], _describe_counts(category_counts[index].tolist()) + forgery_note
