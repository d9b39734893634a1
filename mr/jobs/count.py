"""Aggregates the per-shard counts."""

from collections.abc import Iterator

from bulksift.features import thresholds
from bulksift.features.core.groups import drop_duplicates
from bulksift.features.text.boilerplate import find_boilerplate_candidates
from bulksift.features.text.shared_indicators import find_shared_indicators
from bulksift.features.text.tfidf import sum_frequencies, take_most_frequent
from bulksift.models.campaigns.sender_profiles import drop_default_profiles, merge_sender_samples
from bulksift.models.campaigns.senders import (
    build_correspondent_keys,
    compute_reputations,
    merge_sketches,
    select_requested_sketches,
)
from bulksift.models.campaigns.threads import resolve_threads
from bulksift.models.tables import AddressSketches, SenderProfiles, SenderSamples
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.base import Job, ShardTables
from bulksift.mr.jobs.protocol import Pair

SENDER_DATASETS = (ds.ADDRESS_SKETCHES, ds.SENDER_SAMPLES, ds.CORRESPONDENT_PAIRS, ds.SENDER_PROFILES)


class Count(Job):
    """Sums the document frequencies and finds the suffixes that may be boilerplate. It also sends each shard the
    Message-IDs among its mentions that were both written and replied to, the profiles of its senders, and its shared
    indicators.
    """

    stage = "count"
    inputs = (
        ds.FREQUENCIES,
        ds.MENTIONS,
        ds.ADDRESS_SKETCHES,
        ds.PRIOR_SKETCHES,
        ds.SENDER_SAMPLES,
        ds.PRIOR_SENDER_SAMPLES,
        ds.SENDER_REQUESTS,
        ds.AFFIX_SAMPLES,
        ds.INDICATOR_SAMPLES,
    )
    outputs = (ds.THREADS, ds.REPUTATIONS, ds.SHARED_INDICATORS)
    saves = (ds.FREQUENCIES, *SENDER_DATASETS, ds.BOILERPLATE_CANDIDATES, ds.SHARED_INDICATORS)

    def reduce_shard(self, shard: int, tables: ShardTables) -> Iterator[Pair]:
        """Aggregate the counts in the `tables` of `shard`, and save the totals.

        Send the shared indicators, resolved threads and sender reputations to the shards that requested them.
        """
        frequencies = sum_frequencies(tables.pop_table(ds.FREQUENCIES))
        self.save_table(
            ds.FREQUENCIES, shard, take_most_frequent(frequencies, self.compute_shard_quota(self.settings.vocabulary))
        )

        suffixes = find_boilerplate_candidates(tables[ds.AFFIX_SAMPLES])
        suffix_quota = self.compute_shard_quota(thresholds.Boilerplate.MAX_ENTRIES)
        self.save_table(ds.BOILERPLATE_CANDIDATES, shard, take_most_frequent(suffixes, suffix_quota, "suffix_hash"))

        indicators = find_shared_indicators(tables[ds.INDICATOR_SAMPLES], self.settings.min_points)
        yield from self.send_table(ds.SHARED_INDICATORS, indicators, target_shards=indicators.shard)
        self.save_table(ds.SHARED_INDICATORS, shard, drop_duplicates(indicators, "key"))

        threads = resolve_threads(tables[ds.MENTIONS])
        yield from self.send_table(ds.THREADS, threads, target_shards=threads.shard)

        sketches = merge_sketches(tables[ds.ADDRESS_SKETCHES])
        self.save_table(ds.ADDRESS_SKETCHES, shard, sketches)
        if tables[ds.PRIOR_SKETCHES].row_count:
            prior_sketches = select_requested_sketches(tables[ds.PRIOR_SKETCHES], tables[ds.SENDER_REQUESTS])
            sketches = merge_sketches(AddressSketches.concat([sketches, prior_sketches]))

        samples = merge_sender_samples(tables.pop_table(ds.SENDER_SAMPLES))
        self.save_table(ds.SENDER_SAMPLES, shard, samples)
        samples = SenderSamples.concat([samples, tables.pop_table(ds.PRIOR_SENDER_SAMPLES)])

        reputations = compute_reputations(sketches, samples, tables[ds.SENDER_REQUESTS])
        profiles = drop_duplicates(SenderProfiles.from_tables(reputations), "key")
        self.save_table(ds.SENDER_PROFILES, shard, drop_default_profiles(profiles))
        self.save_table(ds.CORRESPONDENT_PAIRS, shard, build_correspondent_keys(reputations))
        yield from self.send_table(ds.REPUTATIONS, reputations, target_shards=reputations.shard)
