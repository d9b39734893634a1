"""Whether personal mail starts to form campaigns by chance as it grows. Only its inbound side is stored."""

import time
from argparse import ArgumentParser
from itertools import islice

import bulksift
from benchmarks.measure import SCRATCH, get_generated_mbox, print_machine_info, print_table
from fixtures.generator.community import Community

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000, 1_000_000])
    print_machine_info()
    rows = []

    for size in parser.parse_args().sizes:
        mbox = get_generated_mbox(
            f"community-{size}", islice(Community(size // 50, 0).generate_mail(outbound=False), size)
        )
        started = time.perf_counter()
        summary = bulksift.run(mbox, SCRATCH / "chance").summary
        rows.append(
            (f"{size:,}", summary["campaigns"], summary["in_campaigns"], f"{time.perf_counter() - started:.0f}")
        )

    print_table("Personal mail alone", ("Messages", "Campaigns", "Messages in them", "Seconds"), rows)
