"""The classes of clusters. In most cases, the model's scores of a cluster's representatives decide on it."""

import numpy as np

from bulksift.features.core.table import Array
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import ClusterClasses, Clustered, ClusterLineages, ClusterTotals

CLUSTER_CLASS_DESCRIPTIONS = (
    "in no cluster",
    "a campaign",
    "copies of one letter to a few mailboxes",
    "people answering each other",
    "similar messages that the model does not classify as bulk mail",
    "a campaign's text, but from its recipient's correspondent or from the domain that the campaign forges",
)
CAMPAIGN, COPIES, CONVERSATION, CANDIDATE, NON_MEMBER = range(1, 6)


def mark_broadcasts(clusters: ClusterTotals, settings: AlgorithmSettings) -> Array:
    """Return a mask of the `clusters` whose typical Message-ID has at least `settings.many_mailboxes` deliveries."""
    min_recipients = settings.many_mailboxes
    return (clusters.recipients >= min_recipients) & (clusters.size >= min_recipients * clusters.message_id_count)


def _mark_unsolicited(clusters: ClusterTotals, settings: AlgorithmSettings) -> Array:
    """Return a mask of the `clusters` of one text to recipients who have not written to its sender.

    The text must fail authentication, come from `settings.min_points` senders who reply to nobody, or reach
    `settings.many_mailboxes` recipients with at most half as many senders. One member is exempt, since it may be the
    genuine message that was copied. The model cannot decide these cases: a spammer can make a text look personal,
    answer it from a second account, or send it from a correspondent's account. The model does decide on clusters of
    replies, and on those that only an indicator connects.
    """
    person_counts = np.maximum.reduce([clusters.from_people, clusters.from_repliers, clusters.conversing])
    is_from_strangers = np.minimum(clusters.senders, clusters.recipients) - person_counts >= settings.min_points
    is_from_strangers &= (person_counts <= 1) & (clusters.list_post == 0)
    is_from_strangers |= (2 * clusters.forged > clusters.size) & (clusters.recipients >= settings.min_points)

    has_wide_audience = clusters.recipients >= np.maximum(settings.many_mailboxes, 2 * clusters.senders)
    has_wide_audience &= 2 * clusters.list_post <= clusters.size

    has_no_contact = np.maximum(clusters.reciprocated, clusters.exchanged) <= 1
    is_original_text = 2 * np.maximum(clusters.tied, clusters.claims_reply) < clusters.size
    return has_no_contact & is_original_text & (is_from_strangers | has_wide_audience)


def classify_clusters(clusters: ClusterLineages, settings: AlgorithmSettings) -> Array:
    """Return the class of each of `clusters` before the model's vote, which decides on each `CANDIDATE`.

    A cluster that continues an earlier campaign is a campaign, and so is a broadcast unless it is a list's post. Any
    other campaign needs `settings.min_points` Message-IDs or `settings.many_mailboxes` recipients.
    """
    is_broadcast = mark_broadcasts(clusters, settings) & (2 * clusters.list_post <= clusters.size)
    is_small = (clusters.message_id_count < settings.min_points) & (clusters.recipients < settings.many_mailboxes)
    is_correspondence = 2 * (clusters.reciprocated - clusters.automated - clusters.unsubscribe) > clusters.size

    conditions = [clusters.inherited | is_broadcast, is_small, is_correspondence, _mark_unsolicited(clusters, settings)]
    return np.select(conditions, [CAMPAIGN, COPIES, CONVERSATION, CAMPAIGN], CANDIDATE).astype(np.uint8)


def apply_model_vote(
    classes: ClusterClasses, clusters: ClusterTotals, voters: Clustered, is_bulk_vote: Array
) -> ClusterClasses:
    """Return `classes` with each `CANDIDATE` as a campaign if most of its `voters` have `is_bulk_vote` set.

    `clusters` has the totals of `classes`, in the same order. A rejected candidate whose members are mostly in threads
    becomes a `CONVERSATION`.
    """
    voter_indices = classes.cluster.searchsorted(voters.cluster)
    vote_totals = np.bincount(voter_indices, np.where(is_bulk_vote, 1, -1), classes.row_count)

    is_candidate = classes.cluster_class == CANDIDATE
    class_codes = classes.cluster_class.copy()
    class_codes[is_candidate & (2 * clusters.conversing > clusters.size)] = CONVERSATION
    class_codes[is_candidate & (vote_totals > 0)] = CAMPAIGN
    return classes.with_columns(cluster_class=class_codes, campaign=classes.campaign * (class_codes == CAMPAIGN))
