"""Run and batch scoring times, including start-up, compared with baseline scripts; and single-message latency."""

import shutil
import statistics
import subprocess
import sys
from argparse import ArgumentParser

from benchmarks.measure import (
    BULKSIFT,
    SCRATCH,
    build_script_command,
    compare_commands,
    compute_median_costs,
    get_generated_mbox,
    get_generated_mix,
    measure_command,
    print_machine_info,
    print_table,
    unpack_corpus,
)
from fixtures.generator.provider import generate_provider_mix

RUN = SCRATCH / "run"
STORE = SCRATCH / "store"
ROWS = SCRATCH / "rows.jsonl"
PICKLE = SCRATCH / "standard.pickle"


def print_comparison(title, costs):
    """Print a table with `title` of each tool's entry in `costs`, and its ratio to that of bulksift."""
    bulksift_cost = costs["bulksift"]
    rows = [
        (
            name,
            f"{cost.wall:.1f}",
            f"{cost.cpu:.1f}",
            f"{cost.megabytes:.0f}",
            f"{cost.wall / bulksift_cost.wall:.2f}",
            f"{cost.cpu / bulksift_cost.cpu:.2f}",
        )
        for name, cost in costs.items()
    ]
    print_table(title, ("", "Wall s", "CPU s", "Largest process MB", "Wall ratio", "CPU ratio"), rows)


def measure_whole_job(input_paths, round_count):
    """Return the median costs of `run`, the peer and the floor on `input_paths` over `round_count` rounds."""
    return compare_commands(
        {
            "bulksift": [*BULKSIFT, "run", *input_paths, "-o", RUN],
            "Peer script": build_script_command("peer", *input_paths, ROWS),
            "Libraries alone": build_script_command("floor", *input_paths),
        },
        round_count,
    )


def measure_reprocessing(input_path, round_count):
    """Return the median costs of reprocessing all weeks of `input_path`, and of one run, over `round_count` rounds."""
    rounds = []
    for _ in range(round_count):
        shutil.rmtree(STORE, ignore_errors=True)
        measure_command([*BULKSIFT, "ingest", input_path, "--store", STORE])
        commands = {
            "bulksift": [*BULKSIFT, "run", input_path, "-o", RUN],
            "`reprocess`": [*BULKSIFT, "reprocess", "--store", STORE],
        }
        rounds.append({name: measure_command(command) for name, command in commands.items()})
    return compute_median_costs(rounds)


def measure_scoring(input_paths, round_count):
    """Return the median costs of `bulksift score` and the baseline on `input_paths` over `round_count` rounds."""
    baseline_command = build_script_command("rivals", "standard_score", PICKLE, *input_paths, ROWS)
    return compare_commands(
        {
            "bulksift": [*BULKSIFT, "score", *input_paths, "--model", RUN],
            "email + TfidfVectorizer + forest": baseline_command,
        },
        round_count,
    )


_ONE_MESSAGE = """
import bulksift, pathlib, statistics, sys, time
model, times = bulksift.load_model(sys.argv[1]), []
raws = [path.read_bytes() for directory in sys.argv[2:] for path in sorted(pathlib.Path(directory).glob("*/*"))[::10]]
for raw in raws:
    started = time.perf_counter()
    model.score(raw)
    times.append(1000 * (time.perf_counter() - started))
started = time.perf_counter()
list(model.score_many(raws))
batched = 1000 * (time.perf_counter() - started) / len(raws)
print(statistics.median(times), statistics.quantiles(times, n=100)[-1], batched)
"""


def measure_one_message(directories, released_python):
    """Print the latency of scoring one message. Each installation trains its own model on `directories`.

    `released_python`, if set, is the interpreter of a second installation to compare with.
    """
    rows = []
    for name, python in {
        "bulksift": sys.executable,
        **({"Released": released_python} if released_python else {}),
    }.items():
        run = SCRATCH / f"run-{name}"
        measure_command([python, *BULKSIFT[1:], "run", *directories, "-o", run])
        raw = next(directories[0].glob("*/*")).read_bytes()
        cold_start_seconds = statistics.median(
            measure_command([python, *BULKSIFT[1:], "score", "-", "--model", run], raw).wall for _ in range(5)
        )
        for title, model in ((name, run), (f"{name}, the forest alone", run / "model.onnx"))[
            : 1 + (name == "bulksift")
        ]:
            latencies = subprocess.check_output([python, "-c", _ONE_MESSAGE, model, *directories], cwd=SCRATCH).split()
            rows.append(
                (title, *(f"{float(ms):.2f}" for ms in latencies), f"{1000 * cold_start_seconds:.0f}" * (model == run))
            )

    header = ("", "`score`, median", "99th percentile", "`score_many`, mean", "`score -` from a cold start")
    print_table("Milliseconds for one real message", header, rows)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--released", metavar="PYTHON", help="of another installation, for the time of one message")
    parser.add_argument("--slow-rivals", action="store_true", help="also datatrove, and tf-idf with DBSCAN, once")
    options = parser.parse_args()
    print_machine_info()
    real_corpora = [unpack_corpus(name) for name in ("spamassassin", "lists", "office", "modern")]
    slow_commands = {
        name: build_script_command("rivals", name, *real_corpora, ROWS)
        for name in ("datatrove", "tfidf_dbscan")
        if options.slow_rivals
    }

    for title, inputs in {
        "the site": [unpack_corpus("site")],
        "the modern mix": [unpack_corpus("mix")],
        "a provider's mix of 50,000": [get_generated_mbox("provider-50000", generate_provider_mix(50_000, 2027))],
        "that mix without repetition, 10,000": [
            get_generated_mbox("unrepeated-10000", generate_provider_mix(10_000, 2027, False))
        ],
        "200,000 short messages": [get_generated_mix(200_000)],
    }.items():
        print_comparison(f"The whole job on {title}", measure_whole_job(inputs, options.repeats))

    print_comparison(
        "The whole job on the real corpora",
        measure_whole_job(real_corpora, options.repeats) | compare_commands(slow_commands, 1),
    )
    measure_command(build_script_command("rivals", "standard_train", real_corpora[0], PICKLE, ROWS))
    print_comparison("Scoring the real corpora", measure_scoring(real_corpora, options.repeats))
    measure_one_message(real_corpora[:2], options.released)
    print_comparison("The site's weeks", measure_reprocessing(unpack_corpus("site"), options.repeats))
