from collections import Counter

import numpy as np
import pytest

import bulksift
from bulksift.features.core.table import Ragged
from bulksift.features.parser import MessageParser
from bulksift.features.tables import Frequencies, Texts
from bulksift.features.text.tfidf import normalize_rows
from bulksift.models.campaigns.classification import CAMPAIGN, CANDIDATE
from bulksift.models.campaigns.sender_profiles import get_profile_column
from bulksift.models.learn.labels import BULK, PERSONAL, UNKNOWN
from bulksift.models.learn.training import train_model
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import CanopyPoints, Clustered, Edges, PivotRequests, Pivots
from bulksift.mr import datasets as ds
from bulksift.mr.engines.planning import make_plan
from bulksift.mr.jobs.campaigns import ClassifyClusters, DescribeCampaigns
from bulksift.mr.jobs.canopies import Canopies
from bulksift.mr.jobs.count import Count
from bulksift.mr.jobs.evidence import Evidence
from bulksift.mr.jobs.ingest import Ingest
from bulksift.mr.jobs.merge import Borders, Cores, LargeStar, MergeAtOnce, SmallStar
from bulksift.mr.jobs.neighbours import Neighbours
from bulksift.mr.jobs.pivots import SendPivots
from bulksift.mr.jobs.read import Read
from bulksift.mr.jobs.score import Score, ScoreMail
from bulksift.mr.jobs.search import MatchType, Search
from fixtures.generator.corpus import generate_campaign, generate_episode, write_mbox
from tests.helpers import extract_raw_features, parse_message
from tests.models.learn.builders import build_stump_label_model
from tests.mr.jobs.harness import LABEL_MODEL, Harness, build_message_keys

HIGH = 2**63  # the first key of the second of two shards
ALL_PERSONAL_LABEL_MODEL = build_stump_label_model("claims_reply", -10, -10)
COPIES, THREAD = list(generate_campaign("exact", 6, 1)), list(generate_episode("quoted_thread", 1))


@pytest.fixture
def run_job(tmp_path):
    return Harness(tmp_path)


@pytest.fixture
def splits(tmp_path):
    """Return the input split for six campaign copies, one duplicate, a thread and an empty file."""
    write_mbox([*COPIES, COPIES[0], *THREAD], tmp_path / "in" / "box")
    (tmp_path / "in" / "empty").touch()
    return {ds.SPLITS: make_plan([str(tmp_path / "in")], MessageParser(), 1).splits[0]}


@pytest.fixture
def after_read(run_job, splits):
    return run_job(Read, splits)


@pytest.fixture
def after_count(run_job, after_read):
    return run_job(Count, get_sent_tables(after_read, ds.ADDRESS_SKETCHES, ds.SENDER_SAMPLES, ds.SENDER_REQUESTS))


def build_shared_models(classified, label_model):
    """Return the shared files `LABEL_MODEL` and `MODEL`. The sample of `classified` is too small for adaptation."""
    model = train_model(classified.get_saved(ds.SAMPLE_CANDIDATES), AlgorithmSettings(), label_model).model
    return {ds.LABEL_MODEL: label_model, ds.MODEL: model}


def get_sent_tables(job_result, *datasets):
    return {dataset: job_result.get_sent(dataset) for dataset in datasets}


def build_edges(*pairs):
    low, high = (build_message_keys(*endpoints) for endpoints in zip(*pairs, strict=True))
    return Edges(low=low, high=high, is_low_core=low == 0, is_high_core=low == 0)


def convert_to_pairs(first_column, second_column):
    return sorted(zip(first_column.tolist(), second_column.tolist(), strict=True))


def build_points(vectors):
    terms = Ragged.from_lists(list(vectors.values()), np.uint32)
    weights = normalize_rows(terms.with_values(np.ones(len(terms.values))))
    return CanopyPoints(
        point=build_message_keys(*vectors), terms=terms, weights=weights, canopies=np.ones((len(vectors), 1), np.uint64)
    )


def test_read_keeps_each_message_once_and_accounts_for_all(after_read):
    assert after_read.get_counters() == {"read": 8 + len(THREAD), "duplicates": 1, "unreadable": 1}
    assert after_read.get_sent(ds.DELIVERIES).row_count == 8 + len(THREAD) and after_read.get_sent(
        ds.TEXTS
    ).row_count == 6 + len(THREAD)
    assert after_read.get_saved(ds.PROBLEMS).name.tolist() == [b"empty"]


def test_count_sums_terms_and_finds_threads(run_job, after_read):
    partial_counts = Frequencies(term=np.array([7, 8, 7, 9], np.uint32), df=np.array([2, 2, 1, 5], np.uint32))
    job_result = run_job(Count, {**get_sent_tables(after_read, ds.MENTIONS), ds.FREQUENCIES: partial_counts})
    assert convert_to_pairs(*job_result.get_saved(ds.FREQUENCIES).values()) == [(7, 3), (9, 5)]
    assert job_result.get_sent(ds.THREADS).row_count == len(THREAD) - 1


def test_count_sends_a_profile_for_each_sender(after_count):
    profiles = after_count.get_sent(ds.REPUTATIONS).sender_profile
    message_counts = Counter(parse_message(mail.raw).sender for mail in (*COPIES, *THREAD))
    assert sorted(get_profile_column(profiles, "message_count")) == sorted(message_counts.values())


def test_canopies_selects_the_lowest_key_as_a_pivot(run_job):
    texts = Texts.from_tables(extract_raw_features(*(mail.raw for mail in COPIES))).sort_by_columns("message_key")
    job_result = run_job(Canopies, {ds.TEXTS: texts}, messages=6)
    assert job_result.get_counters() == {"largest": 6} and job_result.get_sent(ds.POINTS).row_count == 6
    assert sorted(job_result.get_sent(ds.PIVOT_REQUESTS).point) == texts.message_key[:-1].tolist()


def test_send_pivots_responds_to_each_requesting_shard(run_job):
    requests = PivotRequests(point=build_message_keys(2, 4, 2), shard=np.array([0, 1, 1], np.uint16))
    job_result = run_job(
        SendPivots, {ds.POINTS: build_points({2: [1], 4: [2], 6: [3]}), ds.PIVOT_REQUESTS: requests}, shards=2
    )
    assert [job_result.get_sent(ds.PIVOT_VECTORS, to=shard).terms.values.tolist() for shard in (0, 1)] == [[1], [1, 2]]
    assert job_result.get_sent(ds.SHARED_NODES).message_key.tolist() == [2, 4]


def test_neighbours_joins_only_points_within_epsilon(run_job):
    points = build_points({2: [1, 2, 3], 4: [1, 2, 3, 4], 6: [1, 8, 9]})
    inputs = {
        ds.POINTS: points,
        ds.PIVOTS: Pivots(key=build_message_keys(1), point=build_message_keys(2)),
        ds.PIVOT_VECTORS: points,
    }
    job_result = run_job(Neighbours, inputs, messages=3)
    assert convert_to_pairs(job_result.get_sent(ds.EDGES).low, job_result.get_sent(ds.EDGES).high) == [(2, 4)]
    assert job_result.get_sent(ds.MEAN_DISTANCES).distance.tolist() == [round(1000 * (1 - 3 / 12**0.5))]


PATH_AND_PAIR = build_edges((2, 4), (4, 6), (6, HIGH), (10, 12))


def test_single_pass_merge_assigns_each_node_its_cluster(run_job):
    job_result = run_job(MergeAtOnce, {ds.EDGES: PATH_AND_PAIR}, shard=1, shards=2)
    assert [
        convert_to_pairs(*(job_result.get_sent(ds.CLUSTERS, to=shard)[name] for name in ("message_key", "cluster")))
        for shard in (0, 1)
    ] == [[(2, 2), (4, 2), (6, 2)], [(HIGH, 2)]]


def test_distributed_merge_matches_single_pass_merge(run_job):
    cores = run_job(Cores, {ds.EDGES: PATH_AND_PAIR})
    assert set(cores.get_sent(ds.CORE_NEIGHBOURS).other.tolist()) == {4, 6}
    job_result = run_job(Borders, get_sent_tables(cores, ds.CORE_NEIGHBOURS))
    for job in (LargeStar, SmallStar) * 2:
        job_result = run_job(job, get_sent_tables(job_result, ds.ARCS))
    assert job_result.get_counters()["unsettled"] == 0 and set(job_result.get_sent(ds.CLUSTERS).cluster.tolist()) == {2}


@pytest.fixture
def after_evidence(run_job, after_read, after_count):
    copies = np.sort(extract_raw_features(*(mail.raw for mail in COPIES)).message_key)
    inputs = get_sent_tables(after_read, ds.METADATA, ds.TEXTS, ds.TRAINING_FEATURES)
    inputs |= get_sent_tables(after_count, ds.REPUTATIONS)
    return run_job(Evidence, {**inputs, ds.CLUSTERS: Clustered(message_key=copies, cluster=copies[[0] * 6])})


def test_evidence_aggregates_clusters_and_samples_other_mail_for_training(after_evidence):
    assert after_evidence.get_sent(ds.SUMS).size.tolist() == [6] and after_evidence.get_sent(ds.SENDERS).row_count == 6
    assert after_evidence.get_saved(ds.SAMPLE_CANDIDATES).row_count == len(THREAD)


def test_cluster_classification_determines_verdicts(run_job, after_read, after_count, after_evidence):
    classified = run_job(ClassifyClusters, get_sent_tables(after_evidence, *ClassifyClusters.inputs), messages=9)
    assert (
        classified.get_saved(ds.CANDIDATES).row_count == 1
        and classified.get_saved(ds.SAMPLE_CANDIDATES).label.tolist() == [BULK] * 6
    )
    shared = build_shared_models(classified, LABEL_MODEL)
    described = run_job(
        DescribeCampaigns, get_sent_tables(after_evidence, *DescribeCampaigns.inputs), shared=shared, messages=9
    )
    assert described.get_sent(ds.CLUSTER_CLASSES).cluster_class.tolist() == [CAMPAIGN] and described.get_saved(
        ds.CAMPAIGNS
    ).recipients.tolist() == [6]
    inputs = (
        get_sent_tables(after_read, ds.DELIVERIES, ds.TRAINING_FEATURES, ds.TEXTS)
        | get_sent_tables(after_count, ds.REPUTATIONS)
        | get_sent_tables(after_evidence, ds.RELATIONS)
        | get_sent_tables(described, ds.CLUSTER_CLASSES)
    )
    shared = build_shared_models(classified, ALL_PERSONAL_LABEL_MODEL)  # only campaign members can then be bulk
    counters = run_job(Score, inputs, shared=shared).get_counters(ds.VERDICT_COUNTERS)
    assert (counters["bulk"], counters["in_campaigns"], counters["rows"]) == (6, 6, 8 + len(THREAD))


def test_a_cluster_that_the_models_score_as_personal_is_not_a_campaign(run_job, after_evidence):
    classified = run_job(ClassifyClusters, get_sent_tables(after_evidence, *ClassifyClusters.inputs), messages=9)
    shared = build_shared_models(classified, ALL_PERSONAL_LABEL_MODEL)
    inputs = get_sent_tables(after_evidence, *DescribeCampaigns.inputs)
    inputs[ds.SUMS] = inputs[ds.SUMS].with_columns(from_people=inputs[ds.SUMS].size)  # so that the model decides
    described = run_job(DescribeCampaigns, inputs, shared=shared, messages=9)
    classes = described.get_sent(ds.CLUSTER_CLASSES)
    assert (classes.cluster_class.tolist(), classes.campaign.tolist()) == ([CANDIDATE], [0])


def test_score_mail_scores_straight_from_the_input(run_job, splits, example_run):
    job_result = run_job(ScoreMail, splits, shared={ds.MODEL: bulksift.load_model(example_run.path).data})
    assert job_result.get_saved(ds.VERDICT_ROWS).verdict.tolist() == [BULK] * 7 + [PERSONAL] * len(THREAD) + [UNKNOWN]


def test_ingest_packs_each_message_once_by_week(run_job, splits):
    packs = run_job(Ingest, splits, batch="b").get_saved(ds.PACKS)
    assert convert_to_pairs(packs.name, packs.messages) == [(b"b/2026-W10-0-0", 6 + len(THREAD)), (b"b/undated-0-0", 1)]


def test_search_finds_mail_by_address(run_job, splits):
    matches = run_job(Search, splits, address=parse_message(COPIES[2].raw).mailbox).get_saved(ds.SEARCH_MATCHES)
    assert matches.match_type.tolist() == [MatchType.OWNED] and matches.source[0].endswith(b"#3")
