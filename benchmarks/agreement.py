"""Whether `score`, with a run as its model, agrees with that run, and how it does on mail that the run did not see."""

from argparse import ArgumentParser
from collections import Counter

import bulksift
from benchmarks.measure import SCRATCH, get_generated_mbox, print_machine_info, print_table, unpack_corpus
from fixtures.generator.corpus import generate_all_kinds, generate_mixed_mail, write_mbox

SEEDS = (11, 12, 13)


def format_share(count, total):
    """Format `count` as a number and as a percentage of `total`."""
    return f"{count:,} of {total:,} ({count / max(total, 1):.3%})"


def compare_with_run(name, mail_path):
    """Return the table row `name`: how scoring `mail_path` with its own run as the model agrees with that run."""
    run = bulksift.run(mail_path, SCRATCH / "run")
    run_rows = {row["id"]: row for row in run.rows()}

    counts = Counter()

    for row in bulksift.score(mail_path, run.path):
        run_row = run_rows[row["id"]]
        counts["personal"] += run_row["verdict"] == "personal"
        counts["flagged"] += run_row["verdict"] == "personal" and row["verdict"] == "bulk"
        counts["members"] += bool(run_row["campaign"])
        counts["matched"] += bool(run_row["campaign"] and row["campaign"])

    return name, format_share(counts["flagged"], counts["personal"]), format_share(counts["matched"], counts["members"])


def score_later_mail(seed):
    """Return a table row for the mail generated from `seed`: run on every other message, and score the rest."""
    mails = [*generate_all_kinds(seed, sizes=(12, 40, 120)), *generate_mixed_mail(6000, seed)]
    run = bulksift.run(write_mbox(mails[::2], SCRATCH / "earlier.mbox"), SCRATCH / "run")
    in_campaign = {row["message_id"] for row in run.rows() if row["campaign"]}
    detected_groups = {mail.group for mail in mails[::2] if mail.group and mail.message_id in in_campaign}

    held_out_mails = mails[1::2]
    rows = list(bulksift.load_model(run.path).score_many(mail.raw for mail in held_out_mails))
    personal_matches = [bool(row["campaign"]) for mail, row in zip(held_out_mails, rows, strict=True) if not mail.bulk]
    copy_matches = [
        bool(row["campaign"]) for mail, row in zip(held_out_mails, rows, strict=True) if mail.group in detected_groups
    ]
    return (
        seed,
        format_share(sum(personal_matches), len(personal_matches)),
        format_share(sum(copy_matches), len(copy_matches)),
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", default=["example", "spamassassin", "office", "mix", "site"])
    names = parser.parse_args().corpora

    print_machine_info()
    inputs = {
        name: get_generated_mbox(name, generate_mixed_mail(3000, seed=0)) if name == "example" else unpack_corpus(name)
        for name in names
    }
    print_table(
        "A run's own mail",
        ("", "Personal mail that `score` calls bulk", "Campaign members that it matches"),
        [compare_with_run(name, mail) for name, mail in inputs.items()],
    )
    print_table(
        "Later generated mail",
        ("Seed", "Personal mail matched to a campaign", "Copies of known campaigns matched"),
        list(map(score_later_mail, SEEDS)),
    )
