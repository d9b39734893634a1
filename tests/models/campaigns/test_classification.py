import numpy as np
import pytest

from bulksift.models.campaigns.classification import (
    CAMPAIGN,
    CANDIDATE,
    CONVERSATION,
    COPIES,
    apply_model_vote,
    classify_clusters,
)
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import ClusterClasses, Clustered, ClusterLineages

BROADCAST = {"message_id_count": 1, "size": 20, "recipients": 20}
MAILING = {"message_id_count": 20, "size": 20, "recipients": 20, "senders": 1, "from_people": 20, "conversing": 20}


def build_cluster(**overrides):
    """Return a cluster of 10 Message-IDs, senders and recipients, with `overrides` applied."""
    counts = dict.fromkeys(["size", "senders", "recipients", "message_id_count"], 10)
    return ClusterLineages.from_row(**dict.fromkeys(ClusterLineages.columns, 0) | counts | overrides)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, CAMPAIGN),
        ({"from_people": 1, "reciprocated": 1}, CAMPAIGN),
        ({"from_people": 2}, CANDIDATE),
        ({"conversing": 2}, CANDIDATE),
        ({"list_post": 1}, CANDIDATE),
        ({"tied": 5}, CANDIDATE),
        ({"claims_reply": 5}, CANDIDATE),
        ({"senders": 2}, CANDIDATE),
        ({"senders": 1, "forged": 5}, CANDIDATE),
        ({"senders": 1, "forged": 6}, CAMPAIGN),
        (MAILING, CAMPAIGN),
        (MAILING | {"recipients": 19}, CANDIDATE),
        (MAILING | {"exchanged": 2}, CANDIDATE),
        (MAILING | {"reciprocated": 10}, CANDIDATE),
        (MAILING | {"reciprocated": 11}, CONVERSATION),
        (MAILING | {"reciprocated": 20, "automated": 20}, CANDIDATE),
        ({"message_id_count": 2}, COPIES),
        ({"message_id_count": 3}, CAMPAIGN),
        ({"message_id_count": 1, "size": 19, "recipients": 19}, COPIES),
        (BROADCAST | {"conversing": 20, "answered": 20}, CAMPAIGN),
        (BROADCAST | {"recipients": 19}, COPIES),
        (BROADCAST | {"message_id_count": 2, "size": 39, "reciprocated": 2}, CANDIDATE),
        (BROADCAST | {"message_id_count": 2, "size": 40}, CAMPAIGN),
        (BROADCAST | {"list_post": 10}, CAMPAIGN),
        (BROADCAST | {"list_post": 11}, CANDIDATE),
        ({"size": 1, "message_id_count": 1, "inherited": True}, CAMPAIGN),
    ],
)
def test_each_cluster_class_at_its_threshold(overrides, expected):
    assert classify_clusters(build_cluster(**overrides), AlgorithmSettings()).tolist() == [expected]


@pytest.mark.parametrize(
    ("initial_class", "conversing_count", "votes", "expected_class"),
    [
        (CANDIDATE, 0, [True, True, False], CAMPAIGN),
        (CANDIDATE, 0, [False, False, True], CANDIDATE),
        (CANDIDATE, 0, [True, False], CANDIDATE),
        (CANDIDATE, 0, [], CANDIDATE),
        (CANDIDATE, 5, [False], CANDIDATE),
        (CANDIDATE, 6, [False], CONVERSATION),
        (CANDIDATE, 10, [True], CAMPAIGN),
        (CAMPAIGN, 10, [False], CAMPAIGN),
        (CAMPAIGN, 0, [], CAMPAIGN),
        (COPIES, 10, [True], COPIES),
    ],
)
def test_the_model_vote_uses_the_majority_of_representatives(initial_class, conversing_count, votes, expected_class):
    keys = np.full(len(votes), 2, np.uint64)
    voted_classes = apply_model_vote(
        ClusterClasses.from_row(
            cluster=2, cluster_class=initial_class, campaign=8, main_sender_hash=0, forged_site=0, category=0
        ),
        build_cluster(cluster=2, conversing=conversing_count),
        Clustered(message_key=keys, cluster=keys),
        np.array(votes, bool),
    )
    assert voted_classes.cluster_class.tolist() == [expected_class]
    assert voted_classes.campaign.tolist() == [8 * (expected_class == CAMPAIGN)]
