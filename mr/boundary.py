"""Samples the input in the driver, so that all tasks parse it with the same trust boundary."""

from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from random import Random
from typing import Any

import numpy as np

from bulksift.features.core.errors import InputError, JobError, MessageParseError
from bulksift.features.mail.boundary import HeaderSplitter, TrustBoundary
from bulksift.features.mail.boundary_learning import learn_boundary
from bulksift.features.mail.deliveries import Delivery
from bulksift.features.mail.mime import HeaderBlock
from bulksift.features.mail.report_messages import join_journal_headers, unwrap_message
from bulksift.features.parser import MessageParser
from bulksift.features.thresholds import Boundary
from bulksift.mr.datasets import Splits
from bulksift.mr.engines.planning import Plan
from bulksift.mr.io.live import SMALL_FILE_BYTES
from bulksift.mr.io.paths import is_remote_path
from bulksift.mr.io.splits import read_split
from bulksift.mr.settings import Settings

_MAX_SAMPLE_BYTES = 32 * 2**20
_MIN_MESSAGES_PER_FILE = 50  # opening a large file or a range costs as much as reading this many
_MAX_REMOTE_CALLS = 2  # each starts a JVM


def _read_messages(splits: Splits, max_messages: int) -> list[Delivery]:
    """Return up to `max_messages` messages from the start of `splits`, stopping at their share of `_MAX_SAMPLE_BYTES`.

    Read errors are suppressed, because the task that parses the file reports them.
    """
    deliveries: list[Delivery] = []
    byte_count = 0
    stream: Any = read_split(splits, MessageParser())
    with suppress(InputError, JobError, OSError), closing(stream):
        for delivery in islice(stream, max_messages):
            deliveries.append(delivery)
            byte_count += len(delivery.raw)
            if byte_count * Boundary.SAMPLE_MESSAGES > _MAX_SAMPLE_BYTES * max(max_messages, _MIN_MESSAGES_PER_FILE):
                break
    return deliveries


def _sample_files(plan: Plan) -> list[Splits]:
    """Return a seeded random sample of the files and ranges of `plan`, in groups that are each read in one call."""
    files = Splits.concat(split for split in plan.splits if not split.dataset_name[0])
    row_indices = Random(0).sample(range(files.row_count), min(files.row_count, Boundary.SAMPLE_MESSAGES))
    files = files.take(np.array(row_indices, np.int64))

    is_on_cluster = np.array([is_remote_path(path[:20].decode("latin-1")) for path in files.path], bool)
    is_small = (files.end < SMALL_FILE_BYTES) & (files.first == 0)
    remote_groups = [files.take(is_on_cluster & is_small), *files.take(is_on_cluster & ~is_small).split_rows(1)]
    return [
        *[group for group in remote_groups if group.row_count][:_MAX_REMOTE_CALLS],
        *files.take(~is_on_cluster).split_rows(1),
    ]


def _sample_deliveries(plan: Plan) -> Iterator[Delivery]:
    """Yield a sample of the messages in `plan`, limited by `Boundary.SAMPLE_MESSAGES` and `_MAX_SAMPLE_BYTES`."""
    groups = _sample_files(plan)
    remaining_messages = Boundary.SAMPLE_MESSAGES
    remaining_bytes = _MAX_SAMPLE_BYTES
    for index, group in enumerate(groups):
        deliveries = _read_messages(group, max(remaining_messages // (len(groups) - index), _MIN_MESSAGES_PER_FILE))
        yield from deliveries

        remaining_messages -= len(deliveries)
        remaining_bytes -= sum(len(delivery.raw) for delivery in deliveries)
        if remaining_messages <= 0 or remaining_bytes <= 0:
            return


def learn_site_boundary(plan: Plan, settings: Settings, prior_boundary: TrustBoundary | None = None) -> TrustBoundary:
    """Return the trust boundary learned from a sample of `plan`, with the overrides in `settings` applied.

    `prior_boundary` supplies the values that the sample is too small to determine.
    """
    if settings.records.descriptors:
        return TrustBoundary()

    initial_boundary = settings.override_boundary(
        prior_boundary.copy_without_settings() if prior_boundary else TrustBoundary()
    )
    splitter = HeaderSplitter(initial_boundary)

    header_blocks: list[HeaderBlock] = []
    for delivery in _sample_deliveries(plan):
        with suppress(MessageParseError):
            header_blocks.append(join_journal_headers(*unwrap_message(delivery.raw, splitter)[1:]))
    return learn_boundary(header_blocks, initial_boundary, settings.learn_relays)
