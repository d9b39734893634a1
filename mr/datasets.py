"""Every table that passes between jobs or to the driver, and every file that all tasks share.

A dataset has a name, a class of rows that declares its columns and their types, and a key that assigns each row
to a shard. A *shard* is a range of 64-bit keys. The row classes that `features/` and `models/` compute with are
in their `tables.py`. docs/dataflow.md is generated from this file and from the jobs' declarations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bulksift.features import tables as messages
from bulksift.features.core.errors import SchemaError
from bulksift.features.core.hashing import TERM_BITS, mix64
from bulksift.features.core.rows import I64, U8, U64, Bool, Bytes, Rows, U32Matrix, U64Lists
from bulksift.features.core.table import Array
from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.mail.deliveries import Mail
from bulksift.models import tables as clusters
from bulksift.models.learn.model import MODEL_FILE


class Key(NamedTuple):
    """The column that determines the shard of a row."""

    column: str
    normalize_keys: Callable[[Array], Array] = lambda keys: keys  # makes the column's values uniform in 64 bits


BY_MESSAGE = Key("message_key")
BY_POINT = Key("point")
BY_HASH = Key("key")
BY_TERM = Key("term", lambda terms: terms.astype(np.uint64) << np.uint64(64 - TERM_BITS))
BY_CLUSTER = Key("cluster", mix64)  # a cluster id is its minimum node, so ids are skewed to the first shards
EXPLICIT_SHARD = Key("")  # the sender specifies the shard: its own, the requesting one, or the first


@dataclass(frozen=True, eq=False)
class Dataset[AnyRows: Rows]:
    """A table that jobs send to each other's shards. One without a key is only saved, for the driver or the user."""

    name: str
    rows: type[AnyRows]
    key: Key | None = None

    def project_columns[OtherRows: Rows](self, row_type: type[OtherRows]) -> Dataset[OtherRows]:
        """Return this dataset restricted to the columns of `row_type`, so that fewer columns are read.

        Raises `SchemaError` if `row_type` has a column that the dataset lacks.
        """
        missing_columns = row_type.columns.items() - self.rows.columns.items()
        if missing_columns:
            raise SchemaError(f"{self.name} has no column {min(name for name, _ in missing_columns)}")
        return Dataset(self.name, row_type, self.key)


@dataclass(frozen=True, eq=False)
class SharedFile:
    """A file that the driver distributes to every task of the jobs that declare it."""

    name: str


@dataclass(frozen=True, eq=False)
class SharedTable[AnyRows: Rows](SharedFile):
    rows: type[AnyRows]


class Context(msgspec.Struct):
    """The parameters of every task. The driver updates them as the pipeline proceeds."""

    settings: dict[str, Any]
    shards: int
    runner: str
    boundary: TrustBoundary = TrustBoundary()
    labelling: bool = False  # whether the driver needs all deliveries, to match a user's labels
    generation: int = 0  # orders this run among those whose campaigns it continues
    messages: int = 0
    best_signals: list[int] = []  # columns of `compute_signal_terms`
    batch: str = ""  # the directory for new packs
    address: str = ""  # to search for
    failures: str = ""  # on Hadoop, the directory for tasks' tracebacks


# Rows that only the jobs and the driver use.


class Splits(Rows):
    """One task's share of the input: many small files, one large one, or ranges of an mbox."""

    path: Bytes
    source: Bytes  # the path as the user specified it
    start: I64
    end: I64  # of a range, or the file's size
    first: I64  # the position of a range's first message; 0 for a whole file
    checksum: U64  # of a range
    dataset_name: Bytes  # the name of the dataset that the file is a part of; empty for mail
    needs_repartition: Bool  # whether it is too large for one task to parse


class RawMail(messages.MessageKeys, Mail):
    pass


class IngestedMail(messages.Ids, Mail):
    received: I64
    cause: Bytes  # the parse error, or empty


class Counts(Rows):
    counts: U32Matrix  # a row for each shard: by signal, bin and label


def sum_counts(shard_counts: Counts) -> Counts:
    """Return a one-row table with the element-wise sum of the rows of `shard_counts`."""
    return Counts(counts=shard_counts.counts.sum(axis=0, dtype=np.uint32)[None])


class Counters(Rows):
    """Counts that the driver sums and verifies, since no decision may depend on a Hadoop counter."""

    name: Bytes
    count: I64


class Errors(Rows):
    error: Bytes  # the message of a non-retryable input error
    error_type: U8  # an index into `TASK_ERROR_TYPES`


class Packs(Rows):
    name: Bytes
    week: I64
    messages: I64
    bytes: I64
    size: I64
    index_size: I64
    digest: U64  # the sum of its message keys, which is independent of how the mail was batched


class Weeks(Rows):
    week: I64


class SearchMatches(messages.Ids):
    source: Bytes
    match_type: U8
    mailboxes: U64Lists  # keys of the addresses that it was delivered to or through


# Shared with every task

CONTEXT = SharedFile("context.json")
MODEL = SharedFile(MODEL_FILE)
LABEL_MODEL = SharedFile("label_model.onnx")
SCORING_INDEX = SharedFile("known")  # the index from the model's run; empty for a bare model
INFRASTRUCTURE_KEYS = SharedTable("watched", clusters.Keys)  # the campaigns' infrastructure
UNCHECKED_SIGNATURES = SharedTable("signatures", clusters.Signatures)
VOCABULARY = SharedTable("frequencies", messages.Frequencies)
BOILERPLATE = SharedTable("endings", messages.Boilerplate)
USER_LABELS = SharedTable("given", clusters.UserLabels)

# From the input. A split contains mail or one of the stored tables.

SPLITS = Dataset("splits", Splits, EXPLICIT_SHARD)
PRIOR_TEXTS = Dataset("earlier_leaders", clusters.PriorTexts, BY_MESSAGE)
PRIOR_RESULTS = Dataset("earlier_results", clusters.InCampaign, BY_MESSAGE)  # of the same mail, as now published
PRIOR_SKETCHES = Dataset("earlier_facts", clusters.AddressSketches, BY_HASH)
PRIOR_SENDER_SAMPLES = Dataset("prior_sender_samples", clusters.SenderSamples, BY_HASH)
EXISTING_IDS = Dataset("known_ids", messages.Ids, BY_MESSAGE)
RAW_MAIL = Dataset("raw_mail", RawMail, BY_MESSAGE)
RECORDS = Dataset("records", messages.Features, BY_MESSAGE)
SPLIT_COUNTS = Dataset("receipts", Counters, EXPLICIT_SHARD)  # a row for each split
ERRORS = Dataset("errors", Errors, EXPLICIT_SHARD)

# Per-message tables, in the message's shard

DELIVERIES = Dataset("deliveries", messages.Deliveries, BY_MESSAGE)
TRAINING_FEATURES = Dataset("traits", messages.TrainingFeatures, BY_MESSAGE)
TEXTS = Dataset("texts", messages.Texts, BY_MESSAGE)
METADATA = Dataset("envelopes", messages.MessageMetadata, BY_MESSAGE)
PRIOR_REPRESENTATIVES = Dataset("ancestors", clusters.PriorRepresentatives, BY_MESSAGE)
MESSAGE_INDICATORS = Dataset("tied_nodes", messages.MessageIndicators, BY_MESSAGE)
PUBLISHED = Dataset("published", clusters.InCampaign, BY_MESSAGE)

# Counting

FREQUENCIES = Dataset("frequencies", messages.Frequencies, BY_TERM)
MENTIONS = Dataset("mentions", clusters.Mentions, BY_HASH)
THREADS = Dataset("threads", clusters.Threads, EXPLICIT_SHARD)
ADDRESS_SKETCHES = Dataset("addresses", clusters.AddressSketches, BY_HASH)
SENDER_SAMPLES = Dataset("sender_samples", clusters.SenderSamples, BY_HASH)
SENDER_REQUESTS = Dataset("sender_requests", clusters.SenderRequests, BY_HASH)
REPUTATIONS = Dataset("standings", clusters.SenderReputations, EXPLICIT_SHARD)
AFFIX_SAMPLES = Dataset("ending_samples", messages.AffixSamples, Key("suffix_hash"))
INDICATOR_SAMPLES = Dataset("tie_samples", messages.IndicatorSamples, BY_HASH)
SHARED_INDICATORS = Dataset("holding_ties", messages.SharedIndicators, EXPLICIT_SHARD)
RARE_COUNTS = Dataset("rare_counts", messages.ShardFrequencies, BY_TERM)
RARE_FREQUENCIES = Dataset("rare_frequencies", messages.Frequencies, EXPLICIT_SHARD)
CONTINGENCY = Dataset("contingency", Counts)

# Canopies and density

POINTS = Dataset("points", clusters.CanopyPoints, BY_POINT)
PIVOT_CANDIDATES = Dataset("nominees", clusters.PivotCandidates, BY_HASH)
PIVOTS = Dataset("pivots", clusters.Pivots, EXPLICIT_SHARD)
PIVOT_REQUESTS = Dataset("pivot_requests", clusters.PivotRequests, BY_POINT)
PIVOT_VECTORS = Dataset("pivot_vectors", clusters.Points, EXPLICIT_SHARD)
SHARED_NODES = Dataset("shared_nodes", messages.MessageKeys, BY_MESSAGE)  # that other shards may have edges to
MEAN_DISTANCES = Dataset("looseness", clusters.NodeDistances, BY_MESSAGE)
PROXIES = Dataset("proxies", clusters.Proxies, BY_MESSAGE)
EDGES = Dataset("edges", clusters.Edges, EXPLICIT_SHARD)
CORE_ARCS = Dataset("core_arcs", clusters.CoreArcs, BY_MESSAGE)
CORE_NEIGHBOURS = Dataset("offers", clusters.Arcs, BY_MESSAGE)
ARCS = Dataset("arcs", clusters.Arcs, BY_MESSAGE)
CLUSTERS = Dataset("clusters", clusters.Clustered, BY_MESSAGE)

# Evidence and cluster classification

RELATIONS = Dataset("links", clusters.Relations, BY_MESSAGE)
SUMS = Dataset("sums", clusters.ShardSums, BY_CLUSTER)
SENDERS = Dataset("senders", clusters.Sketches, BY_CLUSTER)
RECIPIENTS = Dataset("recipients", clusters.Sketches, BY_CLUSTER)
MESSAGE_IDS = Dataset("letters", clusters.Sketches, BY_CLUSTER)
SITES = Dataset("sites", clusters.Sketches, BY_CLUSTER)
MEMBER_SAMPLE = Dataset("member_sample", clusters.MemberSample, BY_CLUSTER)
CLUSTER_OUTLIERS = Dataset("cluster_outliers", clusters.Outliers, BY_CLUSTER)
CLUSTER_REPRESENTATIVES = Dataset("cluster_leaders", clusters.Representatives, BY_CLUSTER)
CLUSTER_PRIORS = Dataset("cluster_ancestors", clusters.ClusteredPriors, BY_CLUSTER)
CLUSTER_OVERLAPS = Dataset("votes", clusters.ClusterOverlaps, BY_CLUSTER)
CLUSTER_CLASSES = Dataset("rulings", clusters.ClusterClasses, EXPLICIT_SHARD)

# A store's mail

INGESTED_MAIL = Dataset("filed_mail", IngestedMail, BY_MESSAGE)
PACKS = Dataset("packs", Packs)
DUPLICATE_WEEKS = Dataset("repeats", Weeks)  # the weeks that already contained some of the mail
SEARCH_MATCHES = Dataset("findings", SearchMatches)

# Saved for the driver

COUNTERS = Dataset("tally", Counters)
VERDICT_COUNTERS = Dataset("verdict_tally", Counters)
PROBLEMS = Dataset("problems", Counters)  # unreadable messages by cause
BOILERPLATE_CANDIDATES = Dataset("boilerplate_candidates", messages.BoilerplateCandidates)
SAMPLE_CANDIDATES = Dataset("sample_offers", clusters.Sample)
CANDIDATES = Dataset("candidates", clusters.CampaignIds)  # the clusters that may be campaigns
CAMPAIGN_OVERLAPS = Dataset("descent", clusters.CampaignOverlaps)
FALSE_MATCHES = Dataset("false_matches", clusters.FalseMatches)
VERDICT_ROWS = Dataset("verdicts", clusters.Verdicts)

# Stored in the run, with `FREQUENCIES`, `ADDRESS_SKETCHES`, `SENDER_SAMPLES` and `SHARED_INDICATORS`

STORED_BOILERPLATE = Dataset("endings", messages.Boilerplate)
RESULTS = Dataset("results", clusters.Results)
OUTCOMES = RESULTS.project_columns(clusters.Outcomes)
FEATURES = Dataset("features", messages.Features)
CAMPAIGNS = Dataset("campaigns", clusters.Campaigns)
OUTLIERS = Dataset("outliers", clusters.CampaignOutliers)
REPRESENTATIVES = Dataset("leaders", clusters.PriorTexts)
BORDERLINE = Dataset("borderline", clusters.Borderline)
SAMPLE = Dataset("sample", clusters.Sample)
SIGNATURES = Dataset("signatures", clusters.Signatures)
SENDER_PROFILES = Dataset("sender_profiles", clusters.SenderProfiles)
CORRESPONDENT_PAIRS = Dataset("acquaintances", clusters.Keys)
ANSWERED = Dataset("answered", messages.MessageKeys)  # messages that only a stored reply shows to be personal
NON_MEMBERS = Dataset("outsiders", clusters.NonMemberCounts)
LABELS = Dataset("labels", clusters.UserLabels)
INFRASTRUCTURE = Dataset("infrastructure", clusters.Infrastructure)
USES = Dataset("uses", clusters.Uses)
VOLUME = Dataset("volume", clusters.Volume)
UNREADABLE = Dataset("unreadable", messages.Features)
ALIASES = Dataset("aliases", clusters.Aliases)
ID_CHANGES = Dataset("changes", clusters.IdChanges)
PREVIOUS = Dataset("previous", clusters.Campaigns)  # the previous week's campaigns

# Saved datasets that grow with the mail. They stay where the tasks wrote them, and the driver copies all others.
LARGE_SAVED_DATASETS = frozenset(
    dataset.name
    for dataset in (
        *(FEATURES, UNREADABLE, DELIVERIES, RESULTS, VERDICT_ROWS, SEARCH_MATCHES, REPRESENTATIVES),
        *(ADDRESS_SKETCHES, SENDER_SAMPLES, CORRESPONDENT_PAIRS, SENDER_PROFILES, SHARED_INDICATORS),
    )
)
