"""What expensive messages cost one worker of `serve`: the time to a verdict, and the memory that it retains."""

import time
import zlib
from collections import Counter

import bulksift
from benchmarks.limits import build_blank_png
from benchmarks.measure import SCRATCH, print_machine_info, print_table
from benchmarks.serve import measure_memory_megabytes
from fixtures.generator import files
from fixtures.generator.corpus import generate_mixed_mail, write_mbox
from fixtures.generator.envelope import encode_file_part, encode_multipart, encode_text_part
from tests.helpers import ROOT
from tests.mr.server.client import run_server, send_request

HEADER = b"From: a@x.example\nSubject: s\n"


def build_html_message(markup):
    """Return a message whose HTML body is `markup`."""
    return HEADER + b"Content-Type: text/html\n\n" + markup.encode()


def build_attachment_message(build_file):
    """Return a message with three attachments, each the result of calling `build_file` with its index."""
    parts = [encode_file_part(build_file(index), "application/octet-stream", "file") for index in range(3)]
    return HEADER + encode_multipart("mixed", [encode_text_part("Buy now"), *parts])


def build_inline_styles(seed):
    """Return HTML with 40,000 paragraphs of distinct inline styles, which also differ for each `seed`."""
    return "<html>" + "".join(f"<p style='color:#{seed * 40_000 + index:06x}'>x" for index in range(40_000))


# For each kind: how many messages are sent, and a function from a message's index to its bytes.
MESSAGES = {
    "17 kB: 100 selectors, 1,650 declarations": (
        150,
        lambda n: build_html_message(
            f"<style>{'p,' * 99}p{{{'color:red;' * 1650}width:{n}px}}</style>"
            + "".join(f"<p style='top:{index}px'>x" for index in range(6))
        ),
    ),
    "16 kB: a long link that is never closed": (
        150,
        lambda n: build_html_message(f"<p><a href='http://x.example/{'a' * 14_000}'>{'<p>x' * 500}{';' * n}"),
    ),
    "Three PDFs of 20,000 filled paths": (1, lambda _: (ROOT / "fixtures" / "slow-pdf.eml").read_bytes()),
    "Three PDFs that are slow to parse": (
        1,
        lambda _: build_attachment_message(lambda n: files.build_pdf([], str(n), zlib.compress(b"q Q " * 2**25))),
    ),
    "Three PNGs of 64 million pixels": (1, lambda _: build_attachment_message(lambda n: build_blank_png(8000 - n))),
    "Three PNGs of 16 million pixels": (1, lambda _: build_attachment_message(lambda n: build_blank_png(4000 - n))),
    "A style sheet of 1 MiB": (1, lambda _: build_html_message(f"<style>{'a,' * 500_000}b{{color:red}}</style><p>x")),
    "Three attached pages of distinct styles": (
        1,
        lambda _: build_attachment_message(lambda n: build_inline_styles(n).encode()),
    ),
}


def measure_messages(model_path, raw_messages):
    """Send `raw_messages` to a one-worker server that uses the model at `model_path`.

    Return the maximum latency in seconds, the server's memory growth in MB, and the count of each response status.
    """
    latencies = []
    status_counts = Counter()

    with run_server(model_path, "--port", 0, "--workers", 1) as (server, address):
        send_request(address, "CHECK", HEADER)
        initial_megabytes = measure_memory_megabytes(server)

        for raw in raw_messages:
            start_time = time.perf_counter()
            header, _ = send_request(address, "CHECK", raw)
            latencies.append(time.perf_counter() - start_time)
            status_counts[header.split()[2].decode()] += 1

        return (
            f"{max(latencies):.2f}",
            f"{measure_memory_megabytes(server) - initial_megabytes:.0f}",
            str(dict(status_counts)),
        )


if __name__ == "__main__":
    print_machine_info()
    SCRATCH.mkdir(parents=True, exist_ok=True)
    mbox = write_mbox(generate_mixed_mail(900, seed=7), SCRATCH / "served.mbox", SCRATCH / "served.csv")
    run = bulksift.run(mbox, SCRATCH / "served-example", runner="inline")

    rows = [
        (name, *measure_messages(run.path, map(build_message, range(message_count))))
        for name, (message_count, build_message) in MESSAGES.items()
    ]
    print_table("Expensive messages", ("", "Longest s", "MB retained", "Answers"), rows)
