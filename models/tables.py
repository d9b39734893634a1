"""The tables of clustering, classification and learning. A `cluster` id is its lowest node, and 0 means none."""

from bulksift.features.core.rows import (
    F32,
    F64,
    I64,
    U8,
    U16,
    U32,
    U64,
    Bool,
    Bytes,
    Rows,
    U8Matrix,
    U16Lists,
    U16Matrix,
    U32Lists,
    U32Matrix,
    U64Lists,
    U64Matrix,
)
from bulksift.features.tables import (
    Deliveries,
    Ids,
    MessageKeys,
    MessageMetadata,
    SenderKeys,
    Texts,
    TrainingFeatures,
    Vectors,
)

# Canopies and density


class Points(Vectors):
    """The vectors that are clustered: a message's text, and its template."""

    point: U64  # the message key, with a `PointKind` in its lowest bit


class CanopyPoints(Points):
    canopies: U64Matrix  # the keys of the canopies that contain the point


class Pivots(Rows):
    key: U64  # of a canopy
    point: U64  # one of its lowest members


class PivotCandidates(Pivots):
    """One shard's lowest members of each canopy."""

    size: U32  # in a canopy's first row, its members in that shard; 0 in the others
    shard: U16


class PivotRequests(Rows):
    point: U64
    shard: U16  # the shard that requests the point's vector


class NearPairs(Rows):
    low: U64
    high: U64
    distance: F32


class Edges(Rows):
    """Pairs of neighbouring nodes, each endpoint marked if it is already known to be core."""

    low: U64
    high: U64
    is_low_core: Bool
    is_high_core: Bool


class Arcs(MessageKeys):
    """A directed edge from `message_key` to `other`."""

    other: U64


class CoreArcs(Arcs):
    is_confirmed: Bool  # whether `message_key` is known to be core


class Proxies(MessageKeys):
    proxy: U64  # the node whose cluster this one will share


class MeanDistances(MessageKeys):
    distance: I64  # the mean distance to its near pivots, in thousandths


class NodeDistances(MeanDistances):
    is_only_tied: Bool  # whether only an unconfirmed indicator connects it to other nodes


class Clustered(MessageKeys):
    cluster: U64


# Threads


class Threads(Rows):
    """The authors of a Message-ID and its repliers.

    The lowest and the highest sender key suffice to test whether there is any sender other than a specific one.
    """

    key: U64
    writer_low: U64
    writer_high: U64
    replier_low: U64
    replier_high: U64
    is_referenced: Bool  # by any message, also by one that does not count as a reply


class Mentions(Threads):
    shard: U16


# Senders


class AddressSketches(Rows):
    """Elements of the sets that are stored for each address."""

    key: U64  # of the address, with a `SketchType` in its lowest bits
    value: U64


class SenderRequests(Rows):
    key: U64  # of a sender
    shard: U16  # that contains mail from this sender


class SenderSamples(MessageKeys):
    """Summaries of a sender's sampled messages. A term here is the low 16 bits of a hash."""

    key: U64  # of the sender
    priority: U64  # a hash of the Message-ID; the lowest are sampled
    message_flags: U32
    received: I64
    mailbox_term: U16
    subject_term: U16
    subject_prefix: U16
    signal_bins: U8Matrix  # of the signals that a profile averages
    lowest_pairs: U16Matrix  # its lowest word pairs
    lowest_words: U16Matrix


class SenderProfiles(Rows):
    key: U64  # of a sender
    sender_profile: U16Matrix  # `PROFILE_COLUMNS`


class SenderContext(Rows):
    """The evidence about each message's sender that is available at delivery."""

    sender_profile: U16Matrix
    is_reciprocated: Bool  # whether the message's recipient has written to its sender


class SenderReputations(SenderRequests, SenderProfiles):
    relation_flags: U8  # the `RelationFlag` bits that this sender's mail inherits
    authenticates: Bool
    partners: U64Lists  # the addresses that both received mail from this sender and wrote to it


class ClusteredSenders(Clustered, SenderKeys):
    pass


class Relations(ClusteredSenders):
    relation_flags: U8  # bits of `RelationFlag`


class ClusterActivity(Relations):
    """Clustered messages, with the columns from which a cluster's totals are computed."""

    thread: U64
    mailbox: U64
    received: I64


class Members(ClusterActivity, MessageMetadata):
    """Clustered messages, with the columns that describe a campaign too."""


# Evidence and cluster classes


class ClusterSums(Rows):
    """A cluster's size, its time span, and its member count per message flag and relation flag."""

    cluster: U64
    size: I64
    first_seen: I64
    last_seen: I64
    claims_reply: I64
    list_post: I64
    unsubscribe: I64
    automated: I64
    authenticated: I64
    answered: I64
    conversing: I64
    reciprocated: I64
    exchanged: I64  # in a thread with its own recipient
    from_people: I64
    from_repliers: I64
    tied: I64  # connected to it only by an indicator
    forged: I64


class ShardSums(ClusterSums):
    shard: U16


class Sketches(Rows):
    """The lowest hashes of an attribute of a cluster's members, from which its distinct count is estimated."""

    cluster: U64
    value: U64


class ClusterTotals(ClusterSums):
    senders: I64
    recipients: I64
    sites: I64  # registered domains of its senders
    message_id_count: I64  # distinct Message-IDs of one sender, each in any number of copies


class ClusterLineages(ClusterTotals):
    campaign: U64  # its lineage
    first_generation: I64  # the generation in which the lineage started
    inherited: Bool  # whether it continues an earlier campaign


class MemberSample(Relations):
    received: I64
    recipient_hash: U64
    subject: Bytes
    sender: Bytes
    hosts: Bytes
    dkim: Bytes
    attachments: Bytes
    client_ip: Bytes
    observables: Bytes


class Outliers(Relations, MeanDistances):
    """The members furthest from their neighbours."""

    subject: Bytes
    sender: Bytes
    text: Bytes


class SampleCandidates(Relations, TrainingFeatures, SenderContext):
    """Messages with all columns that the label model and training need."""


class Representatives(SampleCandidates, Texts):
    """A cluster's members with the lowest keys."""

    recipient_hash: U64
    text: Bytes


class CampaignSenders(Rows):
    """The majority sender of a campaign."""

    main_sender_hash: U64  # key of the sender of most members; 0 if there is none
    forged_site: U64  # if most members are forged, key of the domain that they claim most often; otherwise 0


class ClusterClasses(CampaignSenders):
    cluster: U64
    cluster_class: U8  # an index into `CLUSTER_CLASS_DESCRIPTIONS`
    campaign: U64  # 0 unless the cluster is a campaign
    category: U8  # of most of the campaign's representatives


class CampaignIds(Rows):
    campaign: U64


class CampaignSizes(CampaignIds):
    size: I64


class CampaignSummaries(CampaignIds):
    """The profile of each campaign. docs/commands.md explains the fields. A list has one item per line."""

    size: I64
    kind: Bytes
    subject: Bytes
    sender: Bytes
    first_seen: I64
    last_seen: I64
    senders: I64
    recipients: I64
    burstiness: F64  # NaN for undated mail
    cohesion: F64
    terms: Bytes
    link_domains: Bytes
    dkim_domains: Bytes
    attachment_digests: Bytes
    inherited: Bool
    kind_reason: Bytes
    client_ips: Bytes
    reply_to: Bytes
    contacts: Bytes
    audience: U8  # an `Audience`


class CampaignSketches(Rows):
    """The lowest hashes of each campaign's senders and recipients, which merge across a store's weeks."""

    sender_sketch: U64Lists
    recipient_sketch: U64Lists


class SketchedSummaries(CampaignSummaries, CampaignSketches):
    pass


class Campaigns(SketchedSummaries):
    text: Bytes  # the text that most members share
    names: Bytes  # all senders and link hosts of its sampled members, to search by
    arrivals: U32Lists  # the arrival times of the sampled members


class SampledArrivals(CampaignIds):
    size: I64
    arrivals: U32Lists


class Arrivals(CampaignIds):
    received: I64
    weight: F64  # the number of members that it represents


class CampaignKinds(CampaignIds):
    kind: Bytes


class Infrastructure(CampaignIds):
    """Observables that many of a campaign's members have, and that its senders may own."""

    key: U64
    name: Bytes  # an observable, with the host replaced by its site


class Uses(Rows):
    """The number of uses of an infrastructure item outside the campaigns."""

    key: U64
    personal: I64
    unclustered: I64  # in other mail


class Keys(Rows):
    key: U64


class NonMemberCounts(CampaignIds):
    """The number of messages in a campaign's cluster that are not members of the campaign."""

    outsiders: I64


class FalseMatches(Rows):
    """Personal messages of a run that match a large share of a signature."""

    signature: I64  # the row index of the signature
    share: F32  # the fraction of the signature's terms that the message contains


class Signatures(CampaignIds, CampaignSenders):
    """A few terms by which a campaign's later copies are recognised."""

    family: U8  # a `Family`
    size: U16  # how many terms of that family a copy has
    anchors: U32Matrix  # the terms that it is looked up by; 0 where there are fewer
    terms: U16Lists  # the low 16 bits of all terms
    personal_share: F32  # a match must exceed this share of the terms, which personal mail reaches


class CampaignOutliers(MeanDistances):
    """The `Outliers` for display, with their unique words redacted."""

    campaign: U64
    subject: Bytes
    sender: Bytes
    text: Bytes


# Campaigns that continue earlier ones


class InCampaign(MessageKeys):
    campaign: U64


class PriorRepresentatives(InCampaign, SenderKeys):
    """Representatives of earlier campaigns."""

    first_generation: I64


class PriorTexts(PriorRepresentatives, Texts):
    pass


class ClusteredPriors(PriorRepresentatives, ClusteredSenders):
    pass


class ClusterOverlaps(Rows):
    cluster: U64
    other: U64  # a lineage that some of its members were published under
    votes: I64  # the number of those members


class CampaignOverlaps(Rows):
    campaign: U64
    other: U64  # a lineage that its members were published under or, with no votes, that merged into it
    votes: I64


class Aliases(Rows):
    lineage: U64
    id: U64  # the published id of the lineage


class IdChanges(Rows):
    campaign: U64
    other: U64  # the id that it absorbed or split from
    split: Bool


# Learning and results


class UserLabels(Rows):
    """A user's labels."""

    key: U64
    label: U8
    category: U8  # a code of `categories.py`
    column: U8  # the index in `LABELLED_BY` of the column that the key is found in


class Labels(Relations):
    campaign: U64
    label: U8  # `PERSONAL`, `BULK` or `UNKNOWN`
    is_user_label: Bool  # whether `label` comes from the user
    category_label: U8  # the category from a user's label or votes


class ClassifiedLabels(Labels):
    cluster_class: U8


class LabelledFeatures(Labels, TrainingFeatures):
    pass


class SampleLabels(Labels):
    log_odds: F32  # from the label model
    sender_size: U16  # the sender's number of Message-IDs


class Sample(SampleLabels, LabelledFeatures):
    """The training sample."""

    delivery_log_odds: F32  # from the label model, without the message's thread and cluster
    spam_log_odds: F32  # from the category model
    notification_log_odds: F32


class Predictions(Rows):
    campaign: U64
    score: F32  # NaN if the message was not scored
    verdict: U8  # an index into `VERDICTS`
    basis: U8  # an index into `BASES`
    category: U8  # an index into `CATEGORIES`
    known_header_percent: U8  # the percentage of its header shapes that the model knows


class KeyedPredictions(MessageKeys, Predictions):
    pass


class Verdicts(Deliveries, Predictions):
    pass


class Results(Verdicts, Clustered):
    cluster_class: U8
    relation_flags: U8


class InClusterAndCampaign(Clustered, InCampaign):
    pass


class Outcomes(InClusterAndCampaign):
    """The results without the columns that identify their messages to a user."""

    received: I64
    problem: Bytes
    score: F32
    verdict: U8
    cluster_class: U8
    relation_flags: U8


class Volume(Rows):
    """Distinct readable messages, counted by the hour of their arrival and the bin of their score."""

    hour: I64  # 0 for undated mail
    bin: I64  # -1 without a score
    verdict: U8
    messages: I64
    first: I64  # the earliest arrival among them, and the latest
    last: I64


class Decisions(Ids):
    score: F32
    verdict: U8
    basis: U8


class Borderline(Decisions, TrainingFeatures, SenderContext):
    """The model's decisions nearest to the threshold."""
