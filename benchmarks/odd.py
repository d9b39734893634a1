"""CPU time of pathological messages at two sizes, 1x and 4x. A ratio near 4 or below is linear."""

import time

from benchmarks.measure import print_machine_info, print_table
from bulksift.features.extract import extract_features
from bulksift.features.mail.mailboxes import build_delivery
from bulksift.features.mail.parsing import read_message

HEADERS = b"From: a@x.example\nList-Post: <mailto:l@x.example>\n"
PLAIN_PREFIX = HEADERS + b"\n"
HTML_PREFIX = HEADERS + b"Content-Type: text/html\n\n"
MULTIPART_PREFIX = HEADERS + b"Content-Type: multipart/mixed; boundary=b\n\n"
# Each value builds a message from a scale factor. Its key describes the message at scale 4.
MESSAGE_BUILDERS = {
    "One line of 25 MB": lambda scale: PLAIN_PREFIX + b"word " * (1_250_000 * scale),
    "One word of 25 MB": lambda scale: PLAIN_PREFIX + b"w" * (6_250_000 * scale),
    "100,000 links in text": lambda scale: (
        PLAIN_PREFIX + b"".join(b"http://h%d.example/p " % i for i in range(25_000 * scale))
    ),
    "100,000 links in HTML": lambda scale: (
        HTML_PREFIX + b"".join(b'<a href="http://h%d.example">x</a>' % i for i in range(25_000 * scale))
    ),
    "HTML nested 200,000 deep": lambda scale: HTML_PREFIX + b"<div>" * (50_000 * scale) + b"x",
    "40,000 nested hidden elements": lambda scale: HTML_PREFIX + b'<b style="color:#fff">x' * (10_000 * scale),
    "40,000 nested tiny elements": lambda scale: HTML_PREFIX + b'<i style="font-size:0">x' * (10_000 * scale),
    "40,000 misnested elements": lambda scale: (
        HTML_PREFIX + b"".join(b"<p><b id=%d>x" % i for i in range(10_000 * scale))
    ),
    "One tag with 100,000 attributes": lambda scale: (
        HTML_PREFIX + b"<a " + b"".join(b"a%d=1 " % i for i in range(25_000 * scale)) + b">"
    ),
    "10,000 recipients": lambda scale: (
        b"To: " + b",\n ".join(b"User <u%d@x.example>" % i for i in range(2_500 * scale)) + b"\n" + PLAIN_PREFIX
    ),
    "100,000 header fields": lambda scale: b"X-Y: z\n" * (25_000 * scale) + PLAIN_PREFIX,
    "200,000 quotes": lambda scale: PLAIN_PREFIX + b"a:\n>\n" * (50_000 * scale),
    "1,000,000 empty lines": lambda scale: PLAIN_PREFIX + b"From: x" + b"\n" * (250_000 * scale) + b"y",
    "100,000 history openings": lambda scale: PLAIN_PREFIX + b"On a day x\n" * (25_000 * scale),
    "4,000 HTML parts": lambda scale: MULTIPART_PREFIX + b"--b\nContent-Type: text/html\n\n<p>x\n" * (1_000 * scale),
    "1,000,000 false boundaries": lambda scale: MULTIPART_PREFIX + b"--bx\n" * (250_000 * scale),
    "25 MB of corrupt base64": lambda scale: (
        HEADERS + b"Content-Transfer-Encoding: base64\n\n" + b"QUJDRA==!\n" * (625_000 * scale)
    ),
    "8 MB of bad Shift JIS": lambda scale: (
        HEADERS + b"Content-Type: text/plain; charset=shift_jis\n\n" + b"\x81 " * (1_000_000 * scale)
    ),
}


def measure_extraction_seconds(raw_message):
    """Return the CPU seconds needed to parse `raw_message` and extract its features."""
    start_time = time.process_time()
    extract_features([read_message(build_delivery("-", raw_message))])
    return time.process_time() - start_time


if __name__ == "__main__":
    print_machine_info()
    costs = {
        name: (measure_extraction_seconds(build_message(1)), measure_extraction_seconds(build_message(4)))
        for name, build_message in MESSAGE_BUILDERS.items()
    }
    rows = [(name, f"{large:.2f}", f"{large / small:.1f}") for name, (small, large) in costs.items()]
    print_table("Odd messages", ("", "CPU s", "Ratio to a quarter of it"), rows)
