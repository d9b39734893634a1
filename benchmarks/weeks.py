"""Benchmark of a store on the SpamAssassin corpus: scores each week's mail with the previous week's model."""

import shutil

import bulksift
from benchmarks.measure import SCRATCH, print_machine_info, print_table, unpack_corpus
from benchmarks.truth import compute_metrics, load_labels

if __name__ == "__main__":
    print_machine_info()
    store = SCRATCH / "store"
    labels = load_labels()
    shutil.rmtree(store, ignore_errors=True)
    bulksift.ingest(unpack_corpus("spamassassin"), store)
    weeks = bulksift.reprocess(store)
    table = []
    all_rows = []
    pairs = []

    for previous, week in zip(weeks, weeks[1:], strict=False):
        if previous.summary["not_adapted"]:
            continue
        rows = list(bulksift.score([row["source"] for row in week.rows()], previous.path))
        all_rows += rows
        table.append((week.week.name, rows))
        campaign_by_id = {row["id"]: row["campaign"] for row in week.rows() if row["campaign"]}
        previous_campaigns = {row["campaign"] for row in previous.campaigns()}
        pairs += [
            (campaign_by_id[row["id"]], row["campaign"], campaign_by_id[row["id"]] in previous_campaigns)
            for row in rows
            if row["id"] in campaign_by_id
        ]

    table += [("All of these", all_rows)]
    lines = []

    for name, rows in table:
        metrics = compute_metrics(rows, labels)
        percentages = [
            f"{metrics[key]:.1%}" if metrics[key] == metrics[key] else "" for key in ("precision", "recall", "flagged")
        ]
        lines.append((name, metrics["bulk"], metrics["personal"], *percentages))

    print_table(
        "Under the week before's model",
        ("Week", "Bulk", "Personal", "Precision", "Recall", "Personal called bulk"),
        lines,
    )
    continuing = [(expected, matched) for expected, matched, is_continuing in pairs if is_continuing]
    shares = [
        ("All campaign mail", len(pairs), f"{sum(bool(matched) for _, matched, _ in pairs) / len(pairs):.1%}"),
        (
            "Of campaigns that the week before had, with their id",
            len(continuing),
            f"{sum(expected == matched for expected, matched in continuing) / len(continuing):.1%}",
        ),
    ]
    print_table("Matched by the week before", ("", "Messages", "Share"), shares)
