"""`serve` compared with Rspamd on real mail, and under swapped models, killed workers and stalled clients.

    ./run.sh isolated python -m benchmarks.serve

Both are queried over the spamd protocol by the same client, which shares the machine's cores with them.
"""

import itertools
import math
import os
import re
import selectors
import signal
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

import bulksift
from benchmarks.measure import BULKSIFT, SCRATCH, measure_command, print_machine_info, print_table, unpack_corpus
from tests.delivery import servers
from tests.mr.server.client import connect_client, list_workers, run_server

CONCURRENT_REQUESTS = 32
RSPAMD_ADDRESS = ("127.0.0.1", 11333)
MODEL_SYMLINK = SCRATCH / "served"
# Rspamd's built-in rules, and the modules that need no network, no Redis and no training.
_OFFLINE_MODULES = ("mime_types", "phishing", "forged_recipients", "maillist", "once_received")
RSPAMD_CONFIGURATION = 'lua = "$RULESDIR/rspamd.lua";\n' + servers.build_module_configuration(
    **dict.fromkeys(_OFFLINE_MODULES, "enabled = true;\n")
).replace('filters = ""', 'filters = "chartable,regexp"')


def apply_load(address, raw_messages, requests_per_second=math.inf):
    """Request a verdict on each of `raw_messages` from the server at `address`, at `requests_per_second`.

    At the default, unlimited rate, `CONCURRENT_REQUESTS` requests are in flight. Return the latencies in milliseconds
    from each scheduled send time, and the verdicts: True for bulk, None for no response. The client is
    single-threaded, so that it takes little CPU from the server.
    """
    start_time = time.perf_counter()
    selector = selectors.SelectSelector()
    sent_count = 0
    results = [None] * len(raw_messages)

    while sent_count < len(raw_messages) or selector.get_map():
        can_send = sent_count < len(raw_messages) and (
            requests_per_second < math.inf or len(selector.get_map()) < CONCURRENT_REQUESTS
        )
        delay_seconds = start_time + sent_count / requests_per_second - time.perf_counter() if can_send else 1
        if delay_seconds <= 0:
            client = socket.socket()
            client.connect(address)
            client.sendall(
                b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s"
                % (len(raw_messages[sent_count]), raw_messages[sent_count])
            )
            selector.register(client, selectors.EVENT_READ, sent_count)
            sent_count += 1
        for (client, _, _, request_index), _ in selector.select(max(delay_seconds, 0)):
            verdict = None
            with suppress(OSError):
                verdict = re.search(rb"Spam: (True|False)", client.recv(4096))
            results[request_index] = (
                1000 * (time.perf_counter() - start_time - request_index / requests_per_second),
                verdict and verdict[1] == b"True",
            )
            selector.unregister(client)
            client.close()

    return zip(*results, strict=True)


def measure_peak_rate(address, raw_messages):
    """Return the maximum throughput of the server at `address` on `raw_messages`, in messages per second."""
    latencies, verdicts = apply_load(address, raw_messages)
    assert None not in verdicts
    return 1000 * len(raw_messages) / max(latencies)


def measure_memory_megabytes(server):
    """Return the total proportional set size of the process `server` and its workers, in MB."""
    memory_reports = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in (server.pid, *list_workers(server)))
    return sum(int(re.search(r"Pss: +(\d+)", text)[1]) for text in memory_reports) / 1024


def format_latencies(latencies):
    """Format the median and the 99th percentile of `latencies`."""
    return f"{statistics.median(latencies):.1f}", f"{statistics.quantiles(latencies, n=100)[-1]:.1f}"


def publish_run(run_path):
    """Atomically point `MODEL_SYMLINK` at `run_path`, as when one run replaces another."""
    temporary_link = MODEL_SYMLINK.with_suffix(".draft")
    temporary_link.symlink_to(run_path)
    temporary_link.replace(MODEL_SYMLINK)


def measure_under_faults(server, address, raw_messages, requests_per_second, run_paths):
    """Yield a table row for each of three rounds of sending `raw_messages` to `address` at `requests_per_second`.

    During each round, 100 clients stall, the model alternates between `run_paths` every 2 s, and a worker of `server`
    is killed every 4 s.
    """
    expected_verdicts = list(
        zip(
            *(
                [row["verdict"] == "bulk" for row in bulksift.load_model(run).score_many(raw_messages)]
                for run in run_paths
            ),
            strict=True,
        )
    )
    for round_number in range(1, 4):
        with ExitStack() as stalled_clients, ThreadPoolExecutor(1) as pool:
            for _ in range(100):
                stalled_clients.enter_context(connect_client(address)).sendall(
                    b"CHECK SPAMC/1.5\r\nContent-length: 9999\r\n\r\nFrom"
                )
            load_future = pool.submit(apply_load, address, raw_messages, requests_per_second)
            for iteration in itertools.takewhile(
                lambda _, load_future=load_future: not load_future.done(), itertools.count()
            ):
                publish_run(run_paths[iteration % 2])
                if iteration % 2:
                    os.kill(list_workers(server)[0], signal.SIGKILL)
                time.sleep(2)
        latencies, verdicts = load_future.result()
        time.sleep(2)  # for the workers that are being replaced
        mismatch_count = sum(
            verdict is not None and verdict not in accepted
            for verdict, accepted in zip(verdicts, expected_verdicts, strict=True)
        )
        yield (
            round_number,
            len(raw_messages),
            mismatch_count,
            verdicts.count(None),
            *format_latencies(latencies),
            f"{measure_memory_megabytes(server):.0f}",
        )


if __name__ == "__main__":
    print_machine_info()
    directories = [unpack_corpus(name) for name in ("spamassassin", "lists", "office", "modern")]
    mail = [path.read_bytes() for directory in directories for path in sorted(directory.rglob("*")) if path.is_file()]
    Random(0).shuffle(mail)
    runs = [SCRATCH / "served-all", SCRATCH / "served-some"]
    (
        measure_command([*BULKSIFT, "run", *directories, "-o", runs[0]]),
        measure_command([*BULKSIFT, "run", directories[0], "-o", runs[1]]),
    )
    publish_run(runs[0])

    with servers.create_home() as home, servers.run_rspamd(home, RSPAMD_CONFIGURATION):
        time.sleep(45)  # it compiles its patterns for Hyperscan first, and is slower until then
        rspamd_rate = measure_peak_rate(RSPAMD_ADDRESS, mail)

    with run_server(MODEL_SYMLINK) as (server, address):
        measure_peak_rate(address, mail[:200])
        bulksift_rate = measure_peak_rate(address, mail)
        rows = [
            ("bulksift", f"{bulksift_rate:.0f}", *format_latencies(next(apply_load(address, mail, bulksift_rate / 2)))),
            ("Rspamd", f"{rspamd_rate:.0f}", "", ""),
        ]
        print_table("Real mail", ("", "Messages a second", "Median ms at half of that", "99th percentile"), rows)
        header = ("Round", "Requests", "Wrong", "Unanswered", "Median ms", "99th percentile", "MB")
        print_table("In trouble", header, list(measure_under_faults(server, address, mail, bulksift_rate / 2, runs)))
