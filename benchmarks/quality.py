"""Recall and false positive rate, compared with the peer script, Pyzor's digest and plain tf-idf with DBSCAN."""

import json
from argparse import ArgumentParser

import bulksift
from benchmarks.measure import (
    SCRATCH,
    build_script_command,
    measure_command,
    print_machine_info,
    print_table,
    unpack_corpus,
)
from benchmarks.provider import get_corpus_without_replies
from benchmarks.truth import LISTS_SAMPLE, SEPTEMBER, compute_metrics, load_labels
from fixtures.generator.corpus import generate_all_kinds, write_mbox
from fixtures.generator.recovery import measure_recovery

TOOLS = {
    "bulksift": None,
    "Peer script": ["peer"],
    "Pyzor digest": ["rivals", "pyzor"],
    "tf-idf + DBSCAN": ["rivals", "tfidf_dbscan"],
}


def run_tool(tool_name, mail_path):
    """Run the tool `tool_name` from `TOOLS` on `mail_path`, and return its rows."""
    if not TOOLS[tool_name]:
        return list(bulksift.run(mail_path, SCRATCH / "run").rows())
    measure_command(build_script_command(*TOOLS[tool_name], mail_path, SCRATCH / "rows.jsonl"))
    return list(map(json.loads, (SCRATCH / "rows.jsonl").read_text().splitlines()))


def measure_real_mail():
    """Print the classification metrics of each of `TOOLS` on the real corpora."""
    spamassassin = unpack_corpus("spamassassin")
    labels = load_labels()
    corpus_without_replies = get_corpus_without_replies()
    results = {}

    for tool in TOOLS:
        rows = run_tool(tool, spamassassin)
        full_metrics = compute_metrics(rows, labels)
        no_reply_metrics = compute_metrics(run_tool(tool, corpus_without_replies), labels)
        list_metrics = compute_metrics(
            run_tool(tool, unpack_corpus("lists")), load_labels(LISTS_SAMPLE), "spam", "person"
        )
        later_metrics = None
        if not TOOLS[tool]:
            bulksift.run([row["source"] for row in rows if row["received"] < SEPTEMBER], SCRATCH / "run")
            later_metrics = compute_metrics(
                bulksift.score([row["source"] for row in rows if row["received"] >= SEPTEMBER], SCRATCH / "run"), labels
            )
        results[tool] = {
            "SpamAssassin: F1": f"{full_metrics['f1']:.3f}",
            "SpamAssassin: bulk found": f"{full_metrics['recall']:.1%}",
            "SpamAssassin: personal called bulk": f"{full_metrics['flagged']:.2%}",
            "SpamAssassin: bulk in campaigns": f"{full_metrics['bulk_in_campaigns']:.1%}",
            "SpamAssassin: personal in campaigns": full_metrics["personal_in_campaigns"],
            "Without replies: F1": f"{no_reply_metrics['f1']:.3f}",
            "Without replies: personal called bulk": f"{no_reply_metrics['flagged']:.1%}",
            "Later mail: bulk found": f"{later_metrics['recall']:.1%}" if later_metrics else "",
            "Later mail: personal called bulk": f"{later_metrics['flagged']:.2%}" if later_metrics else "",
            "Lists: spam found": f"{list_metrics['recall']:.1%}",
            "Lists: people called bulk": f"{list_metrics['flagged']:.2%}",
        }

    print_table(
        "Real mail", ("", *TOOLS), [(name, *(results[tool][name] for tool in TOOLS)) for name in results["bulksift"]]
    )


def measure_campaign_recovery(tool_name, seed, strength, use_modern_kinds):
    """Return the `Recovery` of `tool_name` on `generate_all_kinds` with `seed`, `strength` and `use_modern_kinds`."""
    mails = list(generate_all_kinds(seed, strength, today=use_modern_kinds))
    rows = run_tool(tool_name, write_mbox(mails, SCRATCH / "kinds.mbox"))
    return measure_recovery(
        mails, [row["campaign"] for row in sorted(rows, key=lambda row: int(row["source"].rpartition("#")[2]))]
    )


def measure_generated_mail(seed, use_modern_kinds):
    """Print each tool's campaign recovery and false positives on mail generated with `seed` and `use_modern_kinds`."""
    columns = {tool: measure_campaign_recovery(tool, seed, 1, use_modern_kinds) for tool in TOOLS}
    columns |= {
        f"bulksift at strength {strength}": measure_campaign_recovery("bulksift", seed, strength, use_modern_kinds)
        for strength in (0.5, 1.5, 2)
    }
    bulksift_recovery = columns["bulksift"]
    rows = [
        (
            kind,
            *(
                f"{100 * recovery.recovered[kind]:.0f} / {100 * recovery.purity[kind]:.0f}"
                for recovery in columns.values()
            ),
        )
        for kind in bulksift_recovery.recovered
    ]
    print_table("Generated campaigns: % recovered / % pure", ("", *columns), rows)
    rows = [
        (kind, *(f"{100 * recovery.grouped[kind]:.1f}" for recovery in columns.values()))
        for kind in bulksift_recovery.grouped
    ]
    print_table("Generated personal mail: % in a campaign", ("", *columns), rows)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    print_machine_info()
    measure_real_mail()

    for use_modern_kinds in (False, True):
        measure_generated_mail(parser.parse_args().seed, use_modern_kinds)
