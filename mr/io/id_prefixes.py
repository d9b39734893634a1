"""Resolution of an id prefix to the full id of a message or a campaign."""

import re

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.groups import sort_unique
from bulksift.features.core.table import Array
from bulksift.models.learn.output import format_campaign_id
from bulksift.models.tables import CampaignIds, Results
from bulksift.mr import datasets as ds
from bulksift.mr.io.result_set import ResultSet


def find_message_by_prefix(run: ResultSet, id_prefix: str) -> Results:
    """Return the row of the message in `run` whose id starts with `id_prefix`.

    Raises `InputError` unless exactly one id matches.
    """
    id_prefix = id_prefix.lower()
    if not re.fullmatch(r"[0-9a-f]{6,32}", id_prefix):
        raise InputError(f"{id_prefix}: not the id of a message; export lists them")

    min_key = int(id_prefix[:16].ljust(16, "0"), 16) & ~1
    max_key = int(id_prefix[:16].ljust(16, "f"), 16)
    candidates = Results.concat(
        run.filter_results(lambda block: (block["message_key"] >= min_key) & (block["message_key"] <= max_key))
    )

    ids = [row.tobytes().hex() for row in candidates.id]
    matching_ids = {hex_id for hex_id in ids if hex_id.startswith(id_prefix)}
    if len(matching_ids) != 1:
        raise InputError(
            f"{id_prefix}: {'several messages have' if matching_ids else 'no message has'} this id in {run.path}"
        )
    return candidates.take(np.array([ids.index(matching_ids.pop())]))


def expand_message_id(run: ResultSet, id_prefix: str) -> str:
    """Return the full id of the only message in `run` whose id starts with `id_prefix`."""
    return find_message_by_prefix(run, id_prefix).id.tobytes().hex()


def resolve_id_prefix(ids: Array, id_prefix: str, id_type: str, run_path: str) -> int:
    """Return the only id in `ids` that starts with `id_prefix`, or raise an `InputError` that names `run_path`.

    `id_type` is "campaign" or "operation". The leading "c" or "o" of a formatted id is optional in `id_prefix`.
    """
    match = re.fullmatch(rf"{id_type[0]}?([0-9a-f]{{1,16}})", id_prefix.lower())
    if match is None:
        raise InputError(f"{id_prefix}: not the id of {'an' if id_type == 'operation' else 'a'} {id_type}")

    hex_digits = match[1]
    suffix_bits = np.uint64(64 - 4 * len(hex_digits))
    matching_ids = sort_unique(ids[(ids != 0) & (ids >> suffix_bits == int(hex_digits, 16))])
    if len(matching_ids) != 1:
        problem = f"several {id_type}s have" if len(matching_ids) else f"no {id_type} has"
        raise InputError(f"{id_prefix}: {problem} this id in {run_path}")
    return int(matching_ids[0])


def expand_campaign_id(run: ResultSet, id_prefix: str) -> str:
    """Return the full id of the only campaign in `run` whose id starts with `id_prefix`."""
    campaign_ids = run.read_table(ds.CAMPAIGNS.project_columns(CampaignIds)).campaign
    return format_campaign_id(resolve_id_prefix(campaign_ids, id_prefix, "campaign", run.path))
