"""Conversion of the string keys of user labels to the 64-bit keys that the jobs match."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.hashing import hash_keys
from bulksift.features.core.table import Array
from bulksift.features.extract import derive_message_keys
from bulksift.features.mail.addresses import parse_address
from bulksift.features.mail.domains import get_registered_domain
from bulksift.features.tables import Deliveries
from bulksift.models.categories import CATEGORY_LABELS, NO_CATEGORY
from bulksift.models.learn.labels import LABELLED_BY, VOTED
from bulksift.models.learn.output import parse_campaign_id
from bulksift.models.learn.verdicts import VERDICTS
from bulksift.models.tables import UserLabels
from bulksift.mr.io.label_files import MESSAGE_KEYS, LabelFile, LabelKeyMatcher, get_label_verdict

LABEL_KEYS = (*MESSAGE_KEYS, "campaign", "sender", "domain")
# The table column that each type of label key is matched against.
KEY_COLUMNS = {"sender": "sender_hash", "domain": "domain", "campaign": "campaign", "id": "message_key"}
_KEY_DESCRIPTIONS = {
    "sender": "an address",
    "domain": "a domain",
    "campaign": "the id of a campaign",
    "id": "the id of a message",
}
_KEY_PATTERNS = {
    "sender": r".+",
    "domain": r"[^\s@./]+(?:\.[^\s@./]+)+",
    "campaign": r"c[0-9a-f]{16}",
    "id": r"[0-9a-f]{32}",
}


def resolve_label_ids(label_file: LabelFile, result_blocks: Iterable[Deliveries]) -> tuple[LabelFile, list[str]]:
    """Convert `label_file`, keyed by source or Message-ID, to a `LabelFile` keyed by the `id` column.

    Returns the converted labels, and the keys that match no message in `result_blocks`.
    """
    matcher = LabelKeyMatcher(label_file)
    labels_by_id = {
        block.id[row_index].tobytes().hex(): label
        for block in result_blocks
        for row_index, label in matcher.match_rows(block)
    }
    return LabelFile("id", labels_by_id), matcher.unmatched_keys


def normalize_labels(label_file: LabelFile) -> LabelFile:
    """Return `label_file` with each sender, domain, campaign or id in canonical form.

    Raises `InputError` for a malformed key.
    """
    normalize_key = (
        (lambda key: key.lower().lstrip("@"))
        if label_file.column == "domain"
        else lambda key: parse_address(key) or key.lower()
    )
    labels_by_key = {normalize_key(key): label for key, label in label_file.by_key.items()}

    invalid_keys = [key for key in labels_by_key if not re.fullmatch(_KEY_PATTERNS[label_file.column], key)]
    if invalid_keys:
        raise InputError(f"{invalid_keys[0]}: not {_KEY_DESCRIPTIONS[label_file.column]}")
    return LabelFile(label_file.column, labels_by_key)


def hash_label_keys(key_type: str, label_keys: Iterable[str]) -> Array:
    """Return the 64-bit key for each string in `label_keys`.

    `key_type` is "id", "campaign", "sender" or "domain".
    """
    if key_type == "id":
        return derive_message_keys(list(map(bytes.fromhex, label_keys)))
    return (
        hash_keys(label_keys)
        if key_type != "campaign"
        else np.array(list(map(parse_campaign_id, label_keys)), np.uint64)
    )


def build_user_labels(label_file: LabelFile) -> UserLabels:
    """Return the `UserLabels` table for `label_file`, which must be normalized by `normalize_labels`."""
    key_type, labels_by_key = label_file
    # A label on a registered domain also applies to its subdomains.
    columns = [
        "site" if key_type == "domain" and get_registered_domain(label_key) == label_key else KEY_COLUMNS[key_type]
        for label_key in labels_by_key
    ]
    return UserLabels(
        key=hash_label_keys(key_type, labels_by_key),
        label=np.array([VERDICTS.index(get_label_verdict(label)) for label in labels_by_key.values()], np.uint8),
        category=np.array([CATEGORY_LABELS.get(label, NO_CATEGORY) for label in labels_by_key.values()], np.uint8),
        column=np.array(list(map(LABELLED_BY.index, columns)), np.uint8),
    )


VotesByVoter = dict[str, dict[str, str]]  # voter -> message id -> vote, in chronological order


def build_vote_labels(votes_by_voter: VotesByVoter) -> UserLabels:
    """Return `UserLabels` with the majority vote on each message in `votes_by_voter`. A tie produces no label."""
    vote_margins: Counter[str] = Counter()
    for votes in votes_by_voter.values():
        vote_margins.update({message_id: 1 if vote == "bulk" else -1 for message_id, vote in votes.items()})

    majority_labels = build_user_labels(
        LabelFile(
            "id",
            {message_id: "bulk" if margin > 0 else "personal" for message_id, margin in vote_margins.items() if margin},
        )
    )
    return majority_labels.with_columns(column=np.full(majority_labels.row_count, VOTED, np.uint8))
