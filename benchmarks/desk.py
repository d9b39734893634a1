"""Latency of abuse desk tasks: `find`, Parquet export, daily reprocessing, and matching among many campaigns."""

import shutil
import statistics
import time
from argparse import ArgumentParser
from itertools import islice

import numpy as np

import bulksift
from benchmarks.measure import (
    BULKSIFT,
    SCRATCH,
    get_generated_mbox,
    get_generated_mix,
    measure_command,
    print_machine_info,
    print_table,
)
from bulksift.features.core.table import Ragged
from bulksift.features.thresholds import Matching
from bulksift.models.campaigns.matching import CampaignIndex
from bulksift.models.tables import Signatures
from fixtures.generator.corpus import generate_mixed_mail

RUN = SCRATCH / "desk"
STORE = SCRATCH / "store"
COMPLAINT = SCRATCH / "complaint.eml"


def measure_search_criteria(results_path, mails):
    """Return the seconds that `find` takes on `results_path` for each search criterion, for one campaign member.

    The search by file uses the first bulk message in `mails`.
    """
    row = next(row for row in bulksift.open_results(results_path).rows() if row["campaign"] and row["client_ip"])
    COMPLAINT.write_bytes(next(message.raw for message in mails if message.bulk))
    criteria = {"a file": [COMPLAINT], "--domain": ["--domain", row["sender"].partition("@")[2]]}
    criteria |= {
        f"--{name}": [f"--{name}", row[name.replace("-", "_")]]
        for name in ("message-id", "sender", "recipient", "campaign")
    }
    criteria["--ip"] = ["--ip", row["client_ip"]]
    return {
        name: measure_command([*BULKSIFT, "find", results_path, *arguments]).wall
        for name, arguments in criteria.items()
    }


def measure_search(message_count):
    """Print the times of `find` and Parquet export on a run of `message_count` messages and on a 52-week store."""
    measure_command([*BULKSIFT, "run", get_generated_mix(message_count), "-o", RUN])
    shutil.rmtree(STORE, ignore_errors=True)
    measure_command(
        [
            *BULKSIFT,
            "ingest",
            get_generated_mbox("year", generate_mixed_mail(52_000, seed=5, weeks=52)),
            "--store",
            STORE,
        ]
    )
    reprocess_cost = measure_command([*BULKSIFT, "reprocess", "--store", STORE])
    columns = (
        measure_search_criteria(RUN, generate_mixed_mail(message_count, seed=2027)),
        measure_search_criteria(STORE, generate_mixed_mail(52_000, seed=5, weeks=52)),
    )
    rows = [(f"`find` by {criterion}", *(f"{column[criterion]:.2f}" for column in columns)) for criterion in columns[0]]
    exports = [
        measure_command([*BULKSIFT, "export", path, "--format", "parquet", "-o", f"{path}-rows"])
        for path in (RUN, STORE)
    ]
    rows += [
        ("Parquet export", *(f"{cost.wall:.1f}" for cost in exports)),
        ("`reprocess` of all", "", f"{reprocess_cost.wall:.0f}"),
    ]
    print_table("Seconds", ("", f"A run of {message_count:,}", "A store of 52 weeks of 1,000"), rows)


def measure_daily_updates():
    """Print the cost of processing a week in one batch, and of adding its last 1% incrementally."""
    week_mbox = get_generated_mix(200_000)
    extra_mbox = get_generated_mbox("more", generate_mixed_mail(2000, seed=6))
    costs = []
    outcomes = []

    for batches in ([[week_mbox, extra_mbox]], [[week_mbox], [extra_mbox]]):
        shutil.rmtree(STORE, ignore_errors=True)
        for inputs in batches:
            steps = [
                measure_command([*BULKSIFT, *step, "--store", STORE]) for step in (["ingest", *inputs], ["reprocess"])
            ]
        costs.append([f"{sum(column):.1f}" for column in islice(zip(*steps, strict=True), 2)])
        rows = bulksift.open_results(STORE).rows()
        outcomes.append({row["id"]: (row["verdict"], row["score"], bool(row["campaign"])) for row in rows})

    rows = [("All at once", *costs[0], ""), ("The last 1%", *costs[1], outcomes[0] == outcomes[1])]
    print_table("`ingest` and `reprocess` of a week of 202,000", ("", "Wall s", "CPU s", "The same results"), rows)


def measure_many_campaigns():
    """Print the indexing time, index size and scoring latency for 1,000 and 1,000,000 random campaign signatures."""
    model = bulksift.load_model(RUN)
    random = np.random.default_rng(0)
    rows = []
    raw_messages = [message.raw for message in generate_mixed_mail(2000, seed=7)]

    for campaign_count in (1000, 1_000_000):
        terms = random.integers(2**31, size=(campaign_count, Matching.TERMS), dtype=np.uint32)
        signatures = Signatures(
            campaign=np.arange(1, campaign_count + 1, dtype=np.uint64),
            main_sender_hash=np.zeros(campaign_count, np.uint64),
            forged_site=np.zeros(campaign_count, np.uint64),
            personal_share=np.zeros(campaign_count, np.float32),
            family=np.zeros(campaign_count, np.uint8),
            size=np.full(campaign_count, 100, np.uint16),
            anchors=terms[:, : Matching.ANCHORS].copy(),
            terms=Ragged(terms.ravel().astype(np.uint16), np.arange(campaign_count + 1) * Matching.TERMS),
        )
        start_time = time.perf_counter()
        index = model.scoring_index.index = CampaignIndex(signatures)
        indexing_seconds = time.perf_counter() - start_time
        latencies = []
        for raw in raw_messages:
            start_time = time.perf_counter()
            model.score(raw)
            latencies.append(time.perf_counter() - start_time)
        arrays = [*(array for array in vars(index).values() if isinstance(array, np.ndarray)), signatures.terms.values]
        rows.append(
            (
                f"{campaign_count:,}",
                f"{indexing_seconds:.2f}",
                sum(array.nbytes for array in arrays) >> 20,
                f"{1000 * statistics.median(latencies):.2f}",
            )
        )

    print_table(
        "Matching, among random signatures", ("Campaigns", "Indexing s", "Index MB", "One message, median ms"), rows
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    print_machine_info()
    measure_search(parser.parse_args().messages)
    measure_many_campaigns()
    measure_daily_updates()
