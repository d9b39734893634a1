"""Real campaigns: their kinds, whether their senders are related, and the hosts in their spam maps.

`campaigns-sample.csv` lists one member each of 200 campaigns, which a model labelled `spam` or `benign` from sender,
subject and first words. `senders-sample.csv` lists the lowest id of 100 random campaigns of the site and the mix, which
a model labelled from their senders and subjects, without their categories.
"""

import csv
from collections import Counter, defaultdict
from pathlib import Path

import bulksift
from benchmarks.conditions import select_labelled_rows
from benchmarks.corpora import KINDS
from benchmarks.measure import SCRATCH, print_machine_info, print_table, unpack_corpus
from benchmarks.truth import load_labels
from bulksift.mr import datasets as ds


def count_kinds(run):
    """Count the campaigns of `campaigns-sample.csv` in `run` by their kind and their label."""
    labels = load_labels(Path(__file__).with_name("campaigns-sample.csv"))
    kinds = {row["campaign"]: row["kind"] for row in run.campaigns()}
    return Counter(
        (kinds.get(row["campaign"], "in no campaign"), label)
        for row in run.rows()
        if (label := labels.get(row["source"].removeprefix(f"{SCRATCH}/")))
    )


def count_sender_labels(corpus_name, run):
    """Count the labels in `senders-sample.csv` of `corpus_name`. A campaign that differs in `run` counts as changed."""
    members = defaultdict(list)
    for row in run.rows():
        members[row["campaign"]].append(row["id"])
    sizes = {min(ids): len(ids) for campaign, ids in members.items() if campaign}

    with Path(__file__).with_name("senders-sample.csv").open() as sample_file:
        rows = [row for row in csv.DictReader(sample_file) if row["corpus"] == corpus_name]
    return Counter(row["label"] if sizes.get(row["id"]) == int(row["size"]) else "changed" for row in rows)


def list_wanted_hosts(corpus_name, run):
    """Return the link hosts of the messages in `run` that `corpus_name` labels as personal or wanted."""
    if corpus_name == "modern":
        ids = {row["id"] for row in run.rows() if "/wanted/" in row["source"]}
    else:
        ids = {row["id"] for row, label in select_labelled_rows(corpus_name, run.rows()) if label.category != "spam"}

    return {
        host
        for block in run.read_blocks(ds.FEATURES)
        for message_id, hosts in zip(block.id, block.hosts, strict=True)
        if message_id.tobytes().hex() in ids
        for host in hosts.decode(errors="replace").split()
    }


if __name__ == "__main__":
    print_machine_info()
    kind_counts = Counter()
    sender_counts = Counter()
    map_rows = []

    for name in (*KINDS, "modern"):
        run = bulksift.run(unpack_corpus(name), SCRATCH / "run")
        kind_counts += count_kinds(run)
        sender_counts += count_sender_labels(name, run)
        hosts = set(bulksift.rspamd_map(run, "spam"))
        map_rows.append((name, len(hosts), len(hosts & list_wanted_hosts(name, run))))

    kinds = sorted({kind for kind, _ in kind_counts})
    kind_rows = [(kind, kind_counts[kind, "spam"], kind_counts[kind, "benign"]) for kind in kinds]
    print_table("Campaigns by their kind and their label", ("", "Spam", "Benign"), kind_rows)
    print_table("Sampled campaigns by their senders", ("", "Campaigns"), sorted(sender_counts.items()))
    print_table("Spam maps", ("", "Hosts", "Also in wanted or personal mail"), map_rows)
