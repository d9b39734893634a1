"""Helpers that measure a command's time and memory, and prepare benchmark inputs."""

import os
import platform
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from fixtures.generator.corpus import generate_mixed_mail, write_mbox

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
SCRATCH = ROOT / "build" / "benchmarks"
BULKSIFT = [sys.executable, "-m", "bulksift.mr.cli"]

# A child's peak memory starts at its parent's, so the command is started by a small process of its own.
_LAUNCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # of the largest process


def build_script_command(module_name, *arguments):
    """Return a command that runs the benchmark module `module_name` with `arguments`."""
    return [sys.executable, "-m", f"benchmarks.{module_name}", *arguments]


def measure_command(command, stdin=b""):
    """Run `command` with the bytes `stdin` as its input, and return its time and peak memory. Exit if it fails."""
    # These two slow every Python program down, and no user sets them.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    }
    launcher_command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    process = subprocess.run(launcher_command, input=stdin, capture_output=True, env=environment, cwd=ROOT)
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr.decode()}")
    return Cost(*map(float, process.stdout.split()))


def compute_median_costs(rounds):
    """Return the median of each field of each named cost in `rounds`, a list of dicts with the same keys."""
    return {
        name: Cost(*map(statistics.median, zip(*(costs[name] for costs in rounds), strict=True))) for name in rounds[0]
    }


def compare_commands(commands, round_count):
    """Return the median cost of each of `commands` over `round_count` rounds.

    The commands are interleaved, so that machine load affects all of them equally.
    """
    return compute_median_costs(
        [{name: measure_command(command) for name, command in commands.items()} for _ in range(round_count)]
    )


def unpack_corpus(corpus_name):
    """Return the directory of the corpus `corpus_name`, extracting its archive on first use."""
    if not (SCRATCH / corpus_name).exists():
        (SCRATCH / "unpacking").mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xf", DATA / f"{corpus_name}.tar.xz", "-C", SCRATCH / "unpacking"], check=True)
        (extracted_directory,) = (SCRATCH / "unpacking").glob(f"{corpus_name}*")
        extracted_directory.rename(SCRATCH / corpus_name)
    return SCRATCH / corpus_name


def get_generated_mbox(name, mails):
    """Return the path of the cached mbox `name`, writing `mails` and a CSV of labels if it does not exist."""
    path = SCRATCH / f"{name}.mbox"
    if not path.exists():
        write_mbox(mails, path.with_suffix(".draft"), path.with_suffix(".csv")).rename(path)
    return path


def get_generated_mix(message_count):
    """Return the path of a cached mbox of `message_count` generated bulk and personal messages."""
    return get_generated_mbox(f"mixed-{message_count}", generate_mixed_mail(message_count, seed=2027))


def print_table(title, header, rows):
    """Print `title`, and a Markdown table of `header` and `rows`."""
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_machine_info():
    """Print the date, the Python version, the core count and the CPU architecture."""
    print(
        f"{time.strftime('%Y-%m-%d')}, Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}"
    )
