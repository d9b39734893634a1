import math
from itertools import permutations
from statistics import mean, stdev

import numpy as np
import pytest

from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Ragged
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.tables import SenderActivity
from bulksift.features.thresholds import Senders
from bulksift.models.campaigns.sender_profiles import (
    NEW_SENDER_PROFILE,
    PROFILE_COLUMNS,
    UNDEFINED,
    look_up_profiles,
    merge_sender_samples,
    sample_sender_messages,
)
from bulksift.models.campaigns.senders import (
    build_address_sketches,
    build_sender_requests,
    compute_reputations,
    merge_sketches,
)
from bulksift.models.tables import AddressSketches, SenderSamples
from tests.models.learn.builders import build_table

ADDRESSES = mix64(np.arange(1, 41, dtype=np.uint64))
PERCENT_FLAGS = {
    "reply_percent": MessageFlag.CLAIMS_REPLY,
    "quote_percent": MessageFlag.QUOTES,
    "unsubscribe_percent": MessageFlag.UNSUBSCRIBE,
    "automated_percent": MessageFlag.AUTOMATED,
    "html_only_percent": MessageFlag.HTML_ONLY,
}
FORGERY_FLAGS = {
    "forged": MessageFlag.FORGED | MessageFlag.DISTRUSTED | MessageFlag.UNVERIFIED,
    "unverified": MessageFlag.UNVERIFIED,
}
# These come from the address sketches, and the other columns from the sample.
SKETCH_COLUMNS = (
    *("message_count", "writer_count", "correspondent_count"),
    *("recipient_count", "correspondent_percent", "writers_per_100_messages"),
)


def generate_messages(seed, message_counts, extra_flags=0, recipient_count=8, subject_count=20):
    """Return `message_counts[i]` random messages from `ADDRESSES[i]`, each with `extra_flags` set."""
    rng = np.random.default_rng(seed)
    accounts = np.repeat(ADDRESSES[: len(message_counts)], message_counts)
    row_count = len(accounts)
    recipients = rng.choice(ADDRESSES[:recipient_count], (row_count, 2))
    flags = sum(int(flag) * (rng.random(row_count) < 0.3) for flag in (*PERCENT_FLAGS.values(), MessageFlag.CODE))

    def generate_terms():
        rows = [np.unique(rng.integers(1, 60, rng.integers(15))) for _ in range(row_count)]
        return Ragged.from_lists(rows, np.uint32)

    return build_table(
        SenderActivity,
        row_count,
        message_key=rng.integers(1, 2**63, row_count),
        thread=rng.integers(1, 2**63, row_count) * (rng.random(row_count) < 0.9),
        account=accounts,
        message_flags=flags | int(extra_flags),
        received=86_400 * rng.integers(20_000, 20_010, row_count) + rng.integers(12 * 3600, size=row_count),
        recipient_hash=recipients[:, 0],
        recipient_hashes=Ragged.from_lists(recipients.tolist(), np.uint64),
        subject_hash=rng.integers(1, subject_count + 1, row_count),
        subject_prefix=rng.integers(1, 5, row_count),
        signals=rng.integers(200, size=(row_count, len(SIGNALS))),
        terms=generate_terms(),
        words=generate_terms(),
    )


def compute_partitioned_reputations(*partitions):
    """Return the reputations, sorted by key, from the separately computed sketches and samples of `partitions`."""
    return compute_reputations(
        merge_sketches(AddressSketches.concat(map(build_address_sketches, partitions))),
        SenderSamples.concat(map(sample_sender_messages, partitions)),
        build_sender_requests(SenderActivity.concat(partitions).account, 0),
    )


def compute_profile(messages, account):
    """Return the profile of `account` in `messages`, by column name."""
    reputations = compute_partitioned_reputations(messages)
    (profile,) = reputations.sender_profile[reputations.key == account].tolist()
    return dict(zip(PROFILE_COLUMNS, profile, strict=True))


def convert_to_records(table):
    """Return a dictionary of Python values for each row of `table`."""
    return [
        {
            name: (column.get_row(row) if isinstance(column, Ragged) else column[row]).tolist()
            for name, column in table.items()
        }
        for row in range(table.row_count)
    ]


def compute_expected_profile(records, account):
    """Return the unrounded profile of `account`, computed from the definitions of its columns over `records`."""
    automated_flags = MessageFlag.AUTOMATED | MessageFlag.UNSUBSCRIBE
    edges = {
        (record["account"], recipient)
        for record in records
        for recipient in record["recipient_hashes"]
        if recipient != record["account"] and not record["message_flags"] & automated_flags
    }
    recipients = {recipient for sender, recipient in edges if sender == account}
    writers = {sender for sender, recipient in edges if recipient == account}
    sent = [record for record in records if record["account"] == account]
    counts = {
        "message_count": len(sent),
        "writer_count": len(writers),
        "correspondent_count": len(writers & recipients),
    }
    if len(sent) == 1:
        return dict.fromkeys(PROFILE_COLUMNS, UNDEFINED) | counts

    def hash_message_id(record):
        return mix64(np.array([record["thread"] or record["message_key"]], np.uint64)).item()

    sample = sorted(sent, key=hash_message_id)[: Senders.SAMPLE]

    def compute_bins(*signal_names):
        totals = [sum(record["signals"][SIGNALS.index(name)] for name in signal_names) for record in sample]
        return [(int(total + 1) ** 2).bit_length() - 1 for total in totals]

    def is_quoting_reply(flags):
        has_quote = flags & MessageFlag.CLAIMS_REPLY and flags & MessageFlag.QUOTES
        return (has_quote or flags & MessageFlag.CODE) and not flags & automated_flags

    def compute_overlap(term_sets):
        pairs = list(permutations(term_sets, 2))
        return (
            1000 * sum(len(first & second) for first, second in pairs) / max(sum(len(first) for first, _ in pairs), 1)
        )

    replies = [record for record in sample if is_quoting_reply(record["message_flags"])]
    word_pairs = [set(record["terms"][: Senders.TERMS]) for record in sample]
    occurrences = [term for terms in word_pairs for term in terms]
    angles = [math.tau * (record["received"] // 3600) / 24 for record in sample]
    signal_names = [name[5:] for name in PROFILE_COLUMNS if name.startswith("mean_") and name != "mean_addressees"]
    return counts | {
        "recipient_count": len(recipients),
        "mailbox_count": len({record["recipient_hash"] for record in sample}),
        "correspondent_percent": 100 * len(writers & recipients) / max(len(recipients), 1),
        "writers_per_100_messages": 100 * len(writers) / len(sent),
        **{
            name: 100 * mean(bool(record["message_flags"] & flag) for record in sample)
            for name, flag in PERCENT_FLAGS.items()
        },
        "quoting_reply_percent": 100 * len(replies) / len(sample),
        "reply_day_count": len({record["received"] // 86_400 for record in replies}),
        "distinct_subject_percent": 100 * len({record["subject_hash"] for record in sample}) / len(sample),
        "schedule_percent": 100 * max(mean(math.cos(first - second) for first, second in permutations(angles, 2)), 0),
        "pair_overlap_permille": compute_overlap(word_pairs),
        "word_overlap_permille": compute_overlap([set(record["words"][: Senders.TERMS]) for record in sample]),
        "subject_overlap_permille": compute_overlap([{record["subject_prefix"]} for record in sample]),
        "repeated_pair_percent": 100
        * sum(occurrences.count(term) > 1 for term in occurrences)
        / max(len(occurrences), 1),
        **{f"mean_{name}": 10 * mean(compute_bins(name)) for name in signal_names},
        "mean_addressees": 10 * mean(compute_bins("to_count", "cc_count")),
        "length_deviation": 10 * stdev(compute_bins("text_chars")),
    }


@pytest.mark.parametrize("seed", range(3))
def test_profiles_equal_a_plain_python_computation(seed):
    message_counts = [1, 2, 7, Senders.SAMPLE, 2 * Senders.SAMPLE]
    messages = generate_messages(seed, message_counts)
    records = convert_to_records(messages)
    for account in ADDRESSES[: len(message_counts)].tolist():
        # The tolerance covers rounding to integers, and the fixed-point vectors of `schedule_percent`.
        assert compute_profile(messages, account) == pytest.approx(compute_expected_profile(records, account), abs=0.6)


@pytest.mark.parametrize("seed", range(3))
def test_profiles_do_not_depend_on_shards_weeks_order_or_duplicates(seed):
    rng = np.random.default_rng(seed)
    messages = generate_messages(seed, [1, 5, 60, 2 * Senders.SKETCH])
    messages.thread[10:40] = messages.thread[10:40].max()  # different messages with one Message-ID
    expected = compute_partitioned_reputations(messages).sender_profile

    rows = rng.permutation(np.append(np.arange(messages.row_count), rng.integers(messages.row_count, size=200)))
    shards = [messages.take(shard_rows) for shard_rows in np.array_split(rows, 5)]
    week_numbers = messages.received // (7 * 86_400)
    weeks = [messages.take(week_numbers == week_number) for week_number in np.unique(week_numbers)]
    for partitions in ([messages.take(rows)], shards, weeks, [*weeks[::-1], *shards]):
        np.testing.assert_array_equal(compute_partitioned_reputations(*partitions).sender_profile, expected)

    merged = merge_sender_samples(SenderSamples.concat(map(sample_sender_messages, shards)))
    np.testing.assert_equal(dict(merged), dict(sample_sender_messages(messages)))


def compute_profiles_around_forgery(forgery_type, column_names, genuine_count=20, subject_count=5):
    """Return `column_names` of an authenticating sender's profile without and with 100 messages of `forgery_type`."""
    genuine = generate_messages(0, [genuine_count, 10, 10], MessageFlag.AUTHENTICATED)
    forgeries = generate_messages(1, [100], FORGERY_FLAGS[forgery_type], len(ADDRESSES), subject_count)
    profiles = (
        compute_profile(messages, ADDRESSES[0]) for messages in (genuine, SenderActivity.concat([genuine, forgeries]))
    )
    return [{name: profile[name] for name in column_names} for profile in profiles]


@pytest.mark.parametrize("genuine_count", [20, 2 * Senders.SAMPLE])
@pytest.mark.parametrize("forgery_type", FORGERY_FLAGS)
def test_forgeries_do_not_alter_the_sampled_columns_of_an_authenticating_sender(forgery_type, genuine_count):
    column_names = [name for name in PROFILE_COLUMNS if name not in SKETCH_COLUMNS]
    expected, actual = compute_profiles_around_forgery(forgery_type, column_names, genuine_count)
    assert actual == expected and UNDEFINED not in expected.values()


@pytest.mark.parametrize(("genuine_count", "max_count"), [(5, 5), (20, 20), (Senders.SAMPLE, 3 * Senders.SAMPLE)])
def test_unverified_forgeries_do_not_inflate_the_message_count_of_an_authenticating_sender(genuine_count, max_count):
    expected, actual = compute_profiles_around_forgery("unverified", ["message_count"], genuine_count, 1)
    assert expected["message_count"] == genuine_count <= actual["message_count"] <= max_count


def test_messages_that_fail_authentication_do_not_alter_a_profile():
    expected, actual = compute_profiles_around_forgery("forged", PROFILE_COLUMNS, subject_count=1000)
    assert actual == expected


def test_a_sender_who_never_authenticates_is_profiled_from_unverified_messages():
    expected = compute_profile(generate_messages(0, [20]), ADDRESSES[0])
    assert compute_profile(generate_messages(0, [20], MessageFlag.UNVERIFIED), ADDRESSES[0]) == expected


def test_a_forged_message_and_an_unknown_sender_get_the_new_sender_profile():
    reputations = compute_partitioned_reputations(generate_messages(0, [20]))
    profiles = look_up_profiles(reputations, ADDRESSES[[0, 0, 1]], np.array([0, MessageFlag.FORGED, 0], np.uint32))
    np.testing.assert_array_equal(profiles, [reputations.sender_profile[0], NEW_SENDER_PROFILE, NEW_SENDER_PROFILE])
