"""How CPU time and memory grow from 100,000 to 1,000,000 messages, and the bytes that each message costs."""

from argparse import ArgumentParser
from random import Random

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
from fixtures.generator import prose
from fixtures.generator.corpus import START, generate_campaign
from fixtures.generator.envelope import PROVIDER, MailFactory, generate_person


def generate_shared_footer_mail(message_count):
    """Yield `message_count` notes from different senders and domains, all with the same webmail advert as footer."""
    random = Random(2027)
    factory = MailFactory(random, START)
    footer = prose.generate_advert_text(random, 2, "Postbird")

    for _ in range(message_count):
        text = f"{prose.wrap_text(prose.generate_chat(random, random.randint(4, 9)))}\n{footer}"
        yield factory.create_message(
            generate_person(random),
            generate_person(random, PROVIDER),
            prose.fill_template(random, "{Quality} {thing}"),
            text,
            max_delay_seconds=1,
        )


INPUTS = {
    "Mixed mail": get_generated_mix,
    "One spun campaign": lambda message_count: get_generated_mbox(
        f"spun-{message_count}", generate_campaign("spun", message_count, 2027)
    ),
    "One footer": lambda message_count: get_generated_mbox(
        f"footer-{message_count}", generate_shared_footer_mail(message_count)
    ),
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--only", choices=INPUTS)
    options = parser.parse_args()
    print_machine_info()
    rows = []
    shuffled = {}
    message_count = options.messages

    for name in [options.only] if options.only else INPUTS:
        small_cost, large_cost = (
            measure_command([*BULKSIFT, "run", INPUTS[name](size), "-o", SCRATCH / "run", "-r", "local"])
            for size in (message_count // 10, message_count)
        )
        run = bulksift.Run(SCRATCH / "run")
        sizes = [row["size"] for row in run.campaigns()]
        costs = (
            f"{large_cost.wall:.0f}",
            f"{small_cost.cpu:.1f}",
            f"{large_cost.cpu:.0f}",
            f"{large_cost.cpu / small_cost.cpu:.1f}",
            f"{large_cost.megabytes:.0f}",
        )
        report = (SCRATCH / "run" / "report.html").stat().st_size
        rows.append((name, *costs, f"{len(sizes):,}", f"{max(sizes, default=0):,}", f"{report / 1e6:.1f}"))
        stages = {stage.name: stage.shuffled_bytes or 0 for stage in run.manifest.stages}
        stored = sum(path.stat().st_size for path in (SCRATCH / "run").rglob("*"))
        shuffled[name] = {**stages, "all stages": sum(stages.values()), "stored in the run": stored}

    header = (
        "Wall s",
        "CPU s at a tenth",
        "CPU s",
        "Growth",
        "Largest process MB",
        "Campaigns",
        "Largest",
        "Report MB",
    )
    print_table(f"{message_count:,} messages", ("", *header), rows)
    names = dict.fromkeys(stage for stages in shuffled.values() for stage, size in stages.items() if size)
    rows = [
        (stage, *(f"{stages.get(stage, 0) / message_count:,.0f}" for stages in shuffled.values())) for stage in names
    ]
    print_table("Bytes shuffled for each message", ("", *shuffled), rows)
