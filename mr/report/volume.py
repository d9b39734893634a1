"""Arrival times of a run's mail, and campaign trends: new, growing or ended."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from bulksift.features.core.groups import look_up_values, mark_group_starts, search_sorted
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.core.rows import I64, Rows
from bulksift.features.core.table import Array, Table
from bulksift.models.learn.verdicts import count_message_volume, merge_volume_counts
from bulksift.models.tables import Arrivals, Campaigns, Outcomes, SampledArrivals, Volume
from bulksift.mr import datasets as ds
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.io.runs import Run
from bulksift.mr.weeks import compute_week_numbers, get_week_start

HOUR, DAY = 3600, 86_400
TIMELINE_BINS = 46
NEW, GROWING, ENDED = 1, 2, 3
TRENDS = ("", "new", "growing", "ended")
_MAX_OUTLIER_FRACTION = 0.005  # of the messages at each end of the time range, which may have wrong timestamps
_OUTLIER_GAP_SECONDS = 90 * DAY  # they are outliers if a longer gap separates them from the other messages
_MIN_GROWTH_FACTOR = 1.5


def iterate_distinct_results(result_set: ResultSet) -> Iterator[Outcomes]:
    """Yield the results of the readable messages in `result_set`, without duplicates."""
    previous_key = None
    for block in result_set.read_blocks(ds.OUTCOMES):
        is_first = mark_group_starts(block.message_key)
        is_first[0] = block.message_key[0] != previous_key
        previous_key = block.message_key[-1]
        yield block.take(is_first & (block.problem == b""))


class VolumeSummary(NamedTuple):
    """A run's message counts and its arrival time ranges, in epoch seconds."""

    cells: Volume
    full_range: tuple[int, int]  # the first and the last arrival; (0, 0) for undated mail
    inlier_range: tuple[int, int]  # without outlier timestamps
    trimmed_range: tuple[int, int]  # without `_MAX_OUTLIER_FRACTION` of the messages at each end

    @property
    def period(self) -> int:
        """The length in seconds of the recent period, which is the last quarter of `trimmed_range`."""
        return max((self.trimmed_range[1] - self.trimmed_range[0]) // 4, 1)


def _read_volume_blocks(run: Run) -> Iterator[Volume]:
    """Return the blocks of the volume table of `run`, computed from the results if `run` is in format version 1."""
    if run.has_dataset(ds.VOLUME):
        return run.read_blocks(ds.VOLUME)
    return map(count_message_volume, iterate_distinct_results(run))


def summarize_volume(result_set: ResultSet) -> VolumeSummary:
    """Return the message counts and arrival time ranges of `result_set`."""
    cells = merge_volume_counts(Volume.concat(chain.from_iterable(map(_read_volume_blocks, result_set.runs))))
    dated_cells = cells.take(cells.hour > 0)
    if not dated_cells.row_count:
        return VolumeSummary(cells, (0, 0), (0, 0), (0, 0))

    cumulative_fractions = np.cumsum(dated_cells.messages) / dated_cells.messages.sum()
    quantile_indices = cumulative_fractions.searchsorted([_MAX_OUTLIER_FRACTION, 1 - _MAX_OUTLIER_FRACTION])
    first_hour, last_hour = dated_cells.hour[quantile_indices].tolist()

    gap_indices = np.flatnonzero(np.diff(dated_cells.hour) * HOUR > _OUTLIER_GAP_SECONDS)
    gap_fractions = cumulative_fractions[gap_indices]
    start = max(gap_indices[gap_fractions <= _MAX_OUTLIER_FRACTION] + 1, default=0)
    end = min(gap_indices[gap_fractions >= 1 - _MAX_OUTLIER_FRACTION] + 1, default=dated_cells.row_count)

    return VolumeSummary(
        cells,
        full_range=(int(dated_cells.first.min()), int(dated_cells.last.max())),
        inlier_range=(int(dated_cells.first[start:].min()), int(dated_cells.last[:end].max())),
        trimmed_range=(first_hour * HOUR, (last_hour + 1) * HOUR),
    )


def count_parse_errors(result_set: ResultSet) -> Counter[str]:
    """Return the number of unreadable messages in `result_set` for each parse error."""
    counts: Counter[str] = Counter()
    for member_run in result_set.runs:
        if not member_run.manifest.summary.unreadable:
            continue

        scanned_problems = (
            decode_utf8_lossy(problem)
            for block in member_run.read_blocks(ds.OUTCOMES)
            for problem in block.problem
            if problem
        )
        counts.update(member_run.manifest.summary.problems or scanned_problems)
    return counts


def _iterate_arrivals(result_set: ResultSet) -> Iterator[Arrivals]:
    """Yield blocks of the weighted arrival times of the campaigns in `result_set`.

    A large campaign stores the times of a member sample, each weighted by campaign size / sample size. Format version 1
    stores no times per campaign, so they are read from the result rows with weight 1.
    """
    for member_run in result_set.runs:
        if not member_run.reader.has_arrivals:
            yield from (
                Arrivals.from_tables(block, weight=np.ones(block.row_count))
                for block in iterate_distinct_results(member_run)
            )
            continue

        for block in member_run.read_blocks(ds.CAMPAIGNS.project_columns(SampledArrivals)):
            times = block.arrivals
            row_indices = times.row_indices
            yield Arrivals(
                campaign=block.campaign[row_indices],
                received=times.values.astype(np.int64),
                weight=(block.size / times.lengths)[row_indices],
            )


def _bin_arrivals(
    result_set: ResultSet, campaign_ids: Array, start_times: Array, bin_widths: Array, bin_count: int
) -> Array:
    """Return a histogram of the arrival times in `result_set` for each of `campaign_ids`.

    Histogram `i` has `bin_count` bins of `bin_widths[i]` seconds, starting at `start_times[i]`. The first and last bins
    are unbounded.
    """
    counts = np.zeros(len(campaign_ids) * bin_count)
    order = np.argsort(campaign_ids)

    for block in _iterate_arrivals(result_set):
        arrivals = block.take(block.received > 0)
        is_requested, sorted_indices = search_sorted(campaign_ids[order], arrivals.campaign)
        campaign_indices = order[sorted_indices]

        time_offsets = arrivals.received[is_requested] - start_times[campaign_indices]
        bin_indices = np.clip(time_offsets // bin_widths[campaign_indices], 0, bin_count - 1).astype(np.int64)
        np.add.at(counts, campaign_indices * bin_count + bin_indices, arrivals.weight[is_requested])

    return np.rint(counts).astype(np.int64).reshape(-1, bin_count)


def compute_timelines(result_set: ResultSet, campaigns: Table) -> Array:
    """Return a histogram of the arrival times in `result_set` for each of `campaigns`.

    Each histogram has `TIMELINE_BINS` bins from the campaign's `first_seen` to its `last_seen`.
    """
    first_seen = campaigns["first_seen"]
    bin_widths = (campaigns["last_seen"] - first_seen + 1) / TIMELINE_BINS
    return _bin_arrivals(result_set, campaigns["campaign"], first_seen, bin_widths, TIMELINE_BINS)


class Trends(Rows):
    trend: I64  # an index into `TRENDS`
    before: I64  # message count in the previous period
    after: I64  # message count in the last period


def compute_trends(result_set: ResultSet, campaigns: Table, volume: VolumeSummary) -> Trends:
    """Return the trend of each of `campaigns`, from its message counts in the last two periods of `result_set`.

    A period is one week if `result_set` is a store or one of its weeks, and `volume.period` seconds otherwise.
    """
    campaign_ids = campaigns["campaign"]
    campaign_count = len(campaign_ids)

    if week_run := result_set.get_week_run():
        previous_campaigns = Campaigns.concat(week_run.read_stored_blocks(ds.PREVIOUS)).sort_by_columns("campaign")
        previous_counts = look_up_values(
            previous_campaigns.campaign, previous_campaigns.size, campaign_ids, np.zeros(campaign_count, np.int64)
        )
        current_counts = campaigns["size"]
        is_new = ~campaigns["inherited"]
        is_growing = (previous_counts > 0) & (current_counts >= _MIN_GROWTH_FACTOR * previous_counts)
    else:
        period, end_time = (
            (volume.period, volume.trimmed_range[1])
            if result_set.runs[0] is result_set
            else (7 * DAY, get_week_start(compute_week_numbers(volume.full_range[1]) + 1))
        )
        start_times = np.full(campaign_count, end_time - 3 * period)
        _, previous_counts, current_counts = _bin_arrivals(
            result_set, campaign_ids, start_times, np.full(campaign_count, period), 3
        ).T
        current_counts = np.maximum(current_counts, campaigns["last_seen"] >= end_time - period)
        is_new = campaigns["first_seen"] >= end_time - period
        is_growing = current_counts >= np.maximum(_MIN_GROWTH_FACTOR * previous_counts, 2)

    has_ended = (current_counts == 0) & (campaigns["last_seen"] > 0)
    return Trends(
        trend=np.select([is_new, is_growing, has_ended], [NEW, GROWING, ENDED]),
        before=previous_counts,
        after=current_counts,
    )
