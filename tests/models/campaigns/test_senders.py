from random import Random

import numpy as np
import pytest

from bulksift.models.campaigns.sender_profiles import sample_sender_messages
from bulksift.models.campaigns.senders import (
    build_address_sketches,
    build_sender_requests,
    compute_reputations,
    compute_sender_flags,
    merge_sketches,
)
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import AddressSketches
from tests.helpers import extract_raw_features

RECEIVED = "Received: from out.x.example (out.x.example [192.0.2.1]) by mx.p.example\n"
PASSED, UNCHECKED, FAILED = (
    f"Authentication-Results: mx.p.example; dmarc={outcome} header.from=x.example\n{RECEIVED}"
    for outcome in ("pass", "none", "fail")
)


def build_mail(sender, to, subject="s", day=1, headers="", reply=False):
    return (
        f"{headers}From: {sender}@x.example\nTo: {', '.join(f'{name}@x.example' for name in to)}\n"
        f"Subject: {'Re: ' * reply}{subject}\nDate: {day} Mar 2026 10:00 +0000\n\nMy own words.\n" + "> yours\n" * reply
    )


def compute_flags(*raw_messages):
    messages = extract_raw_features(*raw_messages)
    return compute_sender_flags(
        messages,
        compute_reputations(
            build_address_sketches(messages),
            sample_sender_messages(messages),
            build_sender_requests(messages.account, 0),
        ),
    )[0].tolist()


def test_any_recipient_who_writes_back_makes_a_correspondent():
    assert compute_flags(build_mail("a", "bc"), build_mail("c", "a"), build_mail("d", "a")) == [
        RelationFlag.CORRESPONDENT,
        RelationFlag.CORRESPONDENT | RelationFlag.RECIPROCATED,
        0,
    ]


def test_an_automatic_reply_is_not_correspondence():
    assert compute_flags(build_mail("a", "b"), build_mail("b", "a", headers="Auto-Submitted: auto-replied\n")) == [0, 0]


@pytest.mark.parametrize(
    ("day", "expected"), [(1, RelationFlag.REPLIER), (2, RelationFlag.REPLIER | RelationFlag.CORRESPONDENT)]
)
def test_replies_make_a_correspondent_only_over_several_days(day, expected):
    assert (
        compute_flags(build_mail("a", "b", "one", reply=True), build_mail("a", "b", "two", day, reply=True))[0]
        == expected
    )


def test_a_forgery_of_an_authenticating_sender_inherits_no_reputation():
    genuine_messages = [build_mail("a", "b", subject, headers=PASSED) for subject in ("one", "two")]
    *genuine_flags, forged_flags = compute_flags(
        *genuine_messages, build_mail("b", "a"), build_mail("a", "b", "offer", headers=UNCHECKED)
    )
    assert genuine_flags[0] & RelationFlag.RECIPROCATED and forged_flags == 0


@pytest.mark.parametrize(("headers", "is_exchange"), [("", True), (PASSED, True), (UNCHECKED, False), (FAILED, False)])
def test_only_trusted_mail_counts_as_a_reply_from_a_recipient(headers, is_exchange):
    advert, _ = compute_flags(build_mail("seller", "b"), build_mail("b", ["seller"], headers=headers))
    assert bool(advert & RelationFlag.RECIPROCATED) == is_exchange


def test_a_subaddress_is_its_account():
    assert compute_flags(build_mail("a+work", ["b+home"]), build_mail("b", "a"))[0] & RelationFlag.RECIPROCATED


def test_address_sketches_do_not_depend_on_partitioning():
    random = Random(0)
    raw_messages = [
        build_mail(random.choice("ab"), [f"r{random.randrange(900)}"], f"t{index}") for index in range(1000)
    ]
    unpartitioned = build_address_sketches(extract_raw_features(*raw_messages))
    merged = merge_sketches(
        AddressSketches.concat(
            build_address_sketches(extract_raw_features(*raw_messages[start::3])) for start in (0, 1, 2, 0)
        )
    )
    assert np.array_equal(unpartitioned.key, merged.key) and np.array_equal(unpartitioned.value, merged.value)
    assert np.unique(unpartitioned.key, return_counts=True)[1].max() == 256


def test_the_sample_grows_with_the_mail_within_bounds():
    assert [AlgorithmSettings().compute_sample_size(message_count) for message_count in (100, 10**6, 10**8)] == [
        12_000,
        24_000,
        120_000,
    ]
