"""Whether campaigns of five padded copies are found as well among millions of messages as among 100,000."""

import csv
from argparse import ArgumentParser
from collections import Counter
from unittest.mock import patch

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
    unpack_corpus,
)
from bulksift.features.text.tfidf import Vocabulary
from bulksift.mr import datasets as ds
from bulksift.mr.jobs import read
from fixtures.generator.corpus import generate_campaign, generate_mixed_mail

CAMPAIGN_COUNT = 200
COPY_COUNT = 5
RUN = SCRATCH / "run"


def generate_small_campaigns():
    """Return the messages of `CAMPAIGN_COUNT` campaigns of `COPY_COUNT` copies each."""
    kinds = ("padded", "padded_between", "spun", "personalised")
    return [
        mail
        for seed in range(CAMPAIGN_COUNT)
        for mail in generate_campaign(kinds[seed % len(kinds)], COPY_COUNT, f"small {seed}")
    ]


def compute_recovered_share(run):
    """Return the share of the small campaigns' messages that `run` assigns to their campaign's largest cluster."""
    groups = {mail.message_id: mail.group for mail in generate_small_campaigns()}
    overlap_counts = Counter(
        (groups[row["message_id"]], row["campaign"])
        for row in run.rows()
        if row["campaign"] and row["message_id"] in groups
    )
    return sum({group: count for (group, _), count in reversed(overlap_counts.most_common())}.values()) / len(groups)


def compute_flagged_share(run, mbox_paths):
    """Return the share of the personal messages in the generated `mbox_paths` that `run` calls bulk."""
    is_personal_by_path = {}
    for path in mbox_paths:
        with open(path.with_suffix(".csv")) as labels_file:
            is_personal_by_path[str(path)] = np.array(
                [row["label"] == "personal" for row in csv.DictReader(labels_file)]
            )

    verdict_counts = Counter()
    for row in run.rows():
        path, _, position = row["source"].rpartition("#")
        if path in is_personal_by_path and is_personal_by_path[path][int(position) - 1]:
            verdict_counts[row["verdict"]] += 1
    return verdict_counts["bulk"] / verdict_counts.total()


def measure_row(other_inputs, *options):
    """Return a table row for a run on the small campaigns and `other_inputs`, with the command-line `options`."""
    cost = measure_command(
        [
            *BULKSIFT,
            "run",
            get_generated_mbox("planted", generate_small_campaigns()),
            *other_inputs,
            "-o",
            RUN,
            *options,
        ]
    )
    run = bulksift.Run(RUN)
    term_count = sum(block.row_count for block in run.read_stored_blocks(ds.FREQUENCIES))
    return (
        f"{run.summary['messages']:,}",
        f"{term_count:,}",
        f"{compute_recovered_share(run):.1%}",
        f"{compute_flagged_share(run, other_inputs):.3%}",
        f"{cost.wall:.0f}",
        f"{1e6 * cost.cpu / run.summary['messages']:.0f}",
        f"{cost.megabytes:.0f}",
    )


def measure_row_with_collisions(masked_bits):
    """Return a table row for real mail, with the low `masked_bits` bits of each term zeroed in document frequencies.

    Terms then collide as in a corpus with `2**masked_bits` times the messages and distinct terms.
    """
    mask = np.uint32(2**32 - 2**masked_bits)
    count_frequencies = read.count_document_frequencies
    get_frequencies = Vocabulary.get_frequencies
    inputs = [
        get_generated_mbox("planted", generate_small_campaigns()),
        *map(unpack_corpus, ("spamassassin", "lists", "office")),
    ]

    with (
        patch.object(read, "count_document_frequencies", lambda terms: count_frequencies(terms & mask)),
        patch.object(
            Vocabulary, "get_frequencies", lambda vocabulary, terms: get_frequencies(vocabulary, terms & mask)
        ),
    ):
        run = bulksift.run(inputs, RUN, runner="inline")

    return f"{run.summary['messages'] << masked_bits:,}", f"{compute_recovered_share(run):.1%}"


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=5)
    print_machine_info()
    print_table("With colliding terms", ("As among", "Recovered"), list(map(measure_row_with_collisions, (0, 12, 14))))
    (SCRATCH / "few-terms.toml").write_text("vocabulary = 2000")
    rows = [
        measure_row([get_generated_mix(100_000)]),
        measure_row([get_generated_mix(100_000)], "--config", SCRATCH / "few-terms.toml"),
    ]
    millions = [
        get_generated_mbox(f"million-{seed}", generate_mixed_mail(1_000_000, seed))
        for seed in range(1, parser.parse_args().millions)
    ]
    rows.append(measure_row([get_generated_mix(1_000_000), *millions]))
    header = (
        "Messages",
        "Terms in the shared table",
        "Recovered",
        "Personal called bulk",
        "Wall s",
        "CPU µs a message",
        "Largest process MB",
    )
    print_table(f"{CAMPAIGN_COUNT} campaigns of {COPY_COUNT} copies", header, rows)
