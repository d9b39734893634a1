"""A user's labels on messages, campaigns and senders."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.core.rows import U64, Rows
from bulksift.features.core.table import Array
from bulksift.features.mail.message import strip_id_brackets
from bulksift.features.parser import MessageParser
from bulksift.features.tables import MessageKeys
from bulksift.features.thresholds import Feedback
from bulksift.models.learn.labels import BULK, PERSONAL
from bulksift.models.tables import CampaignIds, Results
from bulksift.mr import datasets as ds
from bulksift.mr.datasets import Dataset
from bulksift.mr.engines.planning import make_plan
from bulksift.mr.engines.scratch import compute_fingerprint
from bulksift.mr.io.id_prefixes import expand_campaign_id, expand_message_id
from bulksift.mr.io.label_files import LabelFile, LabelKeyMatcher, Vote
from bulksift.mr.io.runs import Run
from bulksift.mr.io.splits import read_split
from bulksift.mr.io.user_labels import build_vote_labels, hash_label_keys, normalize_labels, resolve_label_ids
from bulksift.mr.store.loader import StoreResults
from bulksift.mr.store.locking import lock_store
from bulksift.mr.store.state import Store
from bulksift.mr.weeks import format_week


class _Senders(Rows):
    sender_hash: U64
    domain: U64
    site: U64


# For each label target: the dataset and the columns that contain its keys.
_LABEL_TARGETS: dict[str, tuple[Dataset[Any], tuple[str, ...]]] = {
    "sender": (ds.FEATURES.project_columns(_Senders), ("sender_hash",)),
    "domain": (ds.FEATURES.project_columns(_Senders), ("domain", "site")),
    "campaign": (ds.CAMPAIGNS.project_columns(CampaignIds), ("campaign",)),
    "id": (ds.RESULTS.project_columns(MessageKeys), ("message_key",)),
}
_FULL_ID_LENGTHS = {"campaign": 17, "id": 32}


def hash_voter(voter_address: str) -> str:
    """Return a digest of `voter_address`, which the store records instead of the address."""
    return compute_fingerprint("voter", voter_address)[:12]


def _invalidate_weeks(
    store: Store, published_runs: dict[int, Run], target_type: str, label_keys: Collection[str], is_changed: Array
) -> Array:
    """Mark as stale each week of `published_runs` that contains one of the `label_keys` selected by `is_changed`.

    `target_type` is the type of the `label_keys`, a key of `_LABEL_TARGETS`. Return a boolean mask of the `label_keys`
    that occur in any week.
    """
    dataset, columns = _LABEL_TARGETS[target_type]
    key_hashes = hash_label_keys(target_type, label_keys)

    is_present = np.zeros(len(key_hashes), bool)
    for week, run in published_runs.items():
        rows = run.read_table(dataset)
        is_in_week = np.isin(key_hashes, np.concatenate([rows[column] for column in columns]))
        is_present |= is_in_week
        if (is_in_week & is_changed).any():
            store.state.relabelled[format_week(week)] = store.state.relabelled.get(format_week(week), 0) + 1
    return is_present


def _read_result_blocks(published_runs: dict[int, Run]) -> Iterator[Results]:
    """Yield the result blocks of every run in `published_runs`."""
    return (block for run in published_runs.values() for block in run.read_blocks(ds.RESULTS))


def _expand_id_prefixes(store: Store, label_file: LabelFile) -> LabelFile:
    """Return `label_file` with each id prefix expanded to the full id that it matches in `store`."""
    if all(len(name) >= _FULL_ID_LENGTHS.get(label_file.column, 0) for name in label_file.by_key):
        return label_file

    results = StoreResults(store)
    expand_id = expand_campaign_id if label_file.column == "campaign" else expand_message_id
    full_length = _FULL_ID_LENGTHS[label_file.column]
    by_key = {
        name if len(name) >= full_length else expand_id(results, name): label
        for name, label in label_file.by_key.items()
    }
    return label_file._replace(by_key=by_key)


def _set_labels(store: Store, published_runs: dict[int, Run], label_file: LabelFile) -> Iterator[str]:
    """Write the labels of `label_file` to the state of `store`, and yield its keys absent from `published_runs`."""
    if label_file.column not in _LABEL_TARGETS:
        label_file, unmatched_keys = resolve_label_ids(label_file, _read_result_blocks(published_runs))
        yield from unmatched_keys

    target_type, new_labels = normalize_labels(_expand_id_prefixes(store, label_file))
    stored_labels = store.state.labels.setdefault(target_type, {})
    is_changed = np.array(
        [stored_labels.get(label_key, "none") != label for label_key, label in new_labels.items()], bool
    )
    is_present = _invalidate_weeks(store, published_runs, target_type, new_labels, is_changed)

    for label_key, label in new_labels.items():
        if label == "none":
            stored_labels.pop(label_key, None)
        else:
            stored_labels[label_key] = label
    yield from (
        label_key for label_key, is_matched in zip(new_labels, is_present.tolist(), strict=True) if not is_matched
    )


def _record_votes(
    store: Store, published_runs: dict[int, Run], key_column_name: str, votes: Sequence[Vote]
) -> list[str]:
    """Write `votes` to the state of `store`, and return the vote keys that match no message in `published_runs`.

    `key_column_name` names the result column that contains the keys. Votes without a voter are reduced to one majority
    vote per key, which is attributed to the recipient of the message.
    """
    matcher = LabelKeyMatcher(LabelFile(key_column_name, {vote.key: vote.key for vote in votes}))
    deliveries_by_key = defaultdict(list)
    for block in _read_result_blocks(published_runs):
        for row_index, key in matcher.match_rows(block):
            deliveries_by_key[key].append(
                (block.id[row_index].tobytes().hex(), decode_utf8_lossy(block.recipient[row_index]))
            )

    votes_by_voter = store.state.votes
    old_labels = build_vote_labels(votes_by_voter)

    anonymous_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for vote in (vote for vote in votes if not vote.voter):
        anonymous_counts[vote.key][vote.label] += 1
    majority_votes = (
        Vote(key, "", max(label_counts, key=label_counts.__getitem__))
        for key, label_counts in anonymous_counts.items()
        if label_counts["bulk"] != label_counts["personal"]
    )

    for vote in (
        vote for vote in chain((vote for vote in votes if vote.voter), majority_votes) if vote.key in deliveries_by_key
    ):
        message_id, recipient = next(
            (delivery for delivery in deliveries_by_key[vote.key] if delivery[1] == vote.voter),
            deliveries_by_key[vote.key][0],
        )
        voter_votes = votes_by_voter.setdefault(hash_voter(vote.voter or recipient), {})
        voter_votes.pop(message_id, None)
        voter_votes[message_id] = vote.label
        if len(voter_votes) > Feedback.MAX_VOTES_PER_USER:
            del voter_votes[next(iter(voter_votes))]

    new_labels = build_vote_labels(votes_by_voter)
    changed_keys = np.union1d(
        np.setxor1d(old_labels.key[old_labels.label == BULK], new_labels.key[new_labels.label == BULK]),
        np.setxor1d(old_labels.key[old_labels.label == PERSONAL], new_labels.key[new_labels.label == PERSONAL]),
    )
    label_keys = [f"{message_key:016x}{0:016x}" for message_key in changed_keys.tolist()]
    _invalidate_weeks(store, published_runs, "id", label_keys, np.ones(len(label_keys), bool))
    return matcher.unmatched_keys


def read_votes(input_paths: Sequence[str], label: str | None, parser: MessageParser) -> list[Vote]:
    """Parse each message in `input_paths` with `parser`, and return one vote per message, keyed by Message-ID.

    Each vote has the label `label`. If `label` is None, each message must be an abuse report, whose feedback type
    determines the label.
    """
    votes = []
    for split in make_plan(input_paths, parser, 1).splits:
        for delivery in read_split(split, parser):
            message = parser.parse_delivery(delivery)
            if message.problem:
                raise InputError(f"{message.source}: {message.problem}; no vote was recorded")

            vote_label = label or message.feedback
            if not vote_label:
                raise InputError(f"{message.source}: is not an abuse report; specify the label bulk or personal")
            votes.append(Vote(strip_id_brackets(message.message_id) or message.source, message.mailbox, vote_label))
    return votes


def apply_labels(
    store_path: str, label_files: Iterable[LabelFile], votes_by_column: Mapping[str, Sequence[Vote]]
) -> list[str]:
    """Save `label_files` and `votes_by_column` in the store at `store_path`, and return the unmatched keys.

    A key is unmatched if no message or campaign of a published week has it. `votes_by_column` is keyed by the name of
    the result column that identifies the messages. Unmatched labels on ids, senders and domains are retained for future
    mail.
    """
    store = Store(store_path)
    with lock_store(store):
        published_runs = store.load_published_weeks()
        unmatched_keys = [
            label_key
            for label_file in label_files
            if label_file.by_key
            for label_key in _set_labels(store, published_runs, label_file)
        ]
        for column_name, column_votes in votes_by_column.items():
            if column_votes:
                unmatched_keys += _record_votes(store, published_runs, column_name, column_votes)
        store.commit()
    return unmatched_keys


def list_labels(store_path: str) -> Iterator[dict[str, Any]]:
    """Yield a row for each label in the store at `store_path`, and one for each message that has votes."""
    state = Store(store_path).state
    for target, labels in sorted(state.labels.items()):
        yield from (
            {"on": "message" if target == "id" else target, "name": name, "label": label}
            for name, label in sorted(labels.items())
        )

    vote_counts = Counter(vote for votes in state.votes.values() for vote in votes.items())
    for name in sorted({name for name, _ in vote_counts}):
        yield {
            "on": "message",
            "name": name,
            "label": f"votes: {vote_counts[name, 'bulk']} bulk, {vote_counts[name, 'personal']} personal",
        }
