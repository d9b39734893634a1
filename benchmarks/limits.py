"""Worst-case cost of one message: the worst known inputs just below the size limit, and archives far above it.

A separate process reads each input from a file and extracts its feature record.
"""

import base64
import bz2
import gzip
import struct
import sys
import tarfile
import zlib
from collections import Counter

from benchmarks.measure import SCRATCH, build_script_command, measure_command, print_machine_info, print_table
from benchmarks.odd import HEADERS, HTML_PREFIX, MULTIPART_PREFIX, PLAIN_PREFIX
from bulksift.features.core.errors import InputError
from bulksift.features.extract import batch_messages, extract_features
from bulksift.features.mail import limits
from bulksift.features.mail.attached.isolation import extract_content_in_subprocess
from bulksift.features.mail.mailboxes import read_stream
from bulksift.features.mail.parsing import read_message
from fixtures.generator import files

INPUT_PATH = SCRATCH / "limit"
OUTCOME_PATH = SCRATCH / "limit.txt"
NEAR_LIMIT_BYTES = limits.MAX_MESSAGE_BYTES - 2**16
MIB = 2**20
MBOX_SEPARATOR = b"\nFrom a@x.example Mon Sep  2 12:29:05 2002\n"
BASE64_HEADER = b"Content-Transfer-Encoding: base64\n"
QUOTED_PRINTABLE_HEADER = b"Content-Transfer-Encoding: quoted-printable\n"
IMAGE_HEADERS = HEADERS + b"Content-Type: image/png\n"
RFC822_HEADER = b"Content-Type: message/rfc822\n"


def pad_to_size(prefix, pattern, padding_bytes=NEAR_LIMIT_BYTES):
    """Return `prefix` followed by as many repetitions of `pattern` as fit in `padding_bytes`."""
    return prefix + pattern * (padding_bytes // len(pattern))


def compress_zeros(compress, mebibytes):
    """Return `mebibytes` MiB of zeros as concatenated streams of 16 MiB, each compressed with `compress`."""
    return compress(bytes(16 * MIB)) * (mebibytes // 16)


def build_tar_header(member_bytes, member_type=tarfile.REGTYPE):
    """Return a GNU tar header for a member of `member_type` that declares `member_bytes` bytes."""
    member = tarfile.TarInfo("m")
    member.size, member.type = member_bytes, member_type
    return member.tobuf(tarfile.GNU_FORMAT)


def build_attachment_message(file_bytes):
    """Return a message whose body is `file_bytes` in base64, declared as a PNG."""
    return IMAGE_HEADERS + BASE64_HEADER + b"\n" + base64.encodebytes(file_bytes)


def build_blank_png(side_pixels):
    """Return a transparent square PNG that is `side_pixels` wide, compressed row by row to limit memory use."""

    def build_chunk(chunk_type, payload):
        """Return a PNG chunk of `chunk_type` with `payload`, its length and its CRC."""
        return (
            struct.pack(">I", len(payload)) + chunk_type + payload + struct.pack(">I", zlib.crc32(chunk_type + payload))
        )

    compressor = zlib.compressobj()
    rows = b"".join(compressor.compress(bytes(4 * side_pixels + 1)) for _ in range(side_pixels)) + compressor.flush()
    header = struct.pack(">IIBBBBB", side_pixels, side_pixels, 8, 6, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + build_chunk(b"IHDR", header) + build_chunk(b"IDAT", rows) + build_chunk(b"IEND", b"")


def build_repeated_pdf(pattern, mebibytes):
    """Return a PDF whose content stream decompresses to about `mebibytes` MiB of repeated `pattern`."""
    compressor = zlib.compressobj()
    block = pad_to_size(b"", pattern, MIB)
    return files.build_pdf(
        [], content=b"".join(compressor.compress(block) for _ in range(mebibytes)) + compressor.flush()
    )


INPUT_BUILDERS = {
    "A PNG of 64 million pixels": lambda: build_attachment_message(build_blank_png(8000)),
    "A PNG that unpacks to 1.6 GB": lambda: build_attachment_message(build_blank_png(20_000)),
    "A JPEG that claims 4 billion pixels": lambda: build_attachment_message(
        files.encode_image(files.draw_text_page([], (16, 16)), "JPEG").replace(
            b"\x08\x00\x10\x00\x10", b"\x08\xff\x00\xff\x00"
        )
    ),
    "A PDF that unpacks to 2 GiB": lambda: build_attachment_message(build_repeated_pdf(b" ", 2048)),
    "A PDF of ten million lines": lambda: build_attachment_message(build_repeated_pdf(b"0 0 m 595 842 l S ", 180)),
    "An invitation of 20 MiB, nested": lambda: build_attachment_message(
        pad_to_size(b"BEGIN:VCALENDAR\n", b"BEGIN:VEVENT\n", 20 * MIB - 99)
    ),
    "An attached page of 20 MiB": lambda: build_attachment_message(pad_to_size(b"<html>", b"<p><b>x", 20 * MIB - 99)),
    "Style rules against elements, 1 MiB": lambda: (
        pad_to_size(HTML_PREFIX + b"<style>", b"div div:nth-child(2) ~ p {color:red}", MIB // 2)
        + pad_to_size(b"</style>", b"<div><p>x", MIB // 2)
    ),
    "A style sheet of 1 MiB that never repeats": lambda: (
        HTML_PREFIX
        + b"<style>"
        + b"".join(b".a%d{color:#%06x}" % (n, n) for n in range(45_000))
        + b"</style><p class=a1>x"
    ),
    "160 MiB: one line": lambda: pad_to_size(PLAIN_PREFIX, b"word "),
    "160 MiB: four-byte characters, CRLF": lambda: pad_to_size(PLAIN_PREFIX, "𝐚 b\r\n".encode()),
    "160 MiB: bad Shift JIS": lambda: pad_to_size(
        HEADERS + b"Content-Type: text/plain; charset=shift_jis\n\n", b"\x81 "
    ),
    "160 MiB: nested hidden elements": lambda: pad_to_size(HTML_PREFIX, b'<b style="color:#fff">x'),
    "160 MiB: an attachment": lambda: (
        IMAGE_HEADERS + BASE64_HEADER + b"\n" + base64.encodebytes(bytes(NEAR_LIMIT_BYTES * 57 // 77))
    ),
    "160 MiB: base64 padded on each line": lambda: pad_to_size(IMAGE_HEADERS + BASE64_HEADER + b"\n", b"QUJDRA==\n"),
    "160 MiB: the same in 160 parts": lambda: pad_to_size(
        MULTIPART_PREFIX, pad_to_size(b"--b\n" + IMAGE_HEADERS + BASE64_HEADER + b"\n", b"QUJDRA==\n", MIB - 999)
    ),
    "160 MiB: loose soft line breaks": lambda: pad_to_size(IMAGE_HEADERS + QUOTED_PRINTABLE_HEADER + b"\n", b"= \n"),
    "160 MiB: false boundaries": lambda: pad_to_size(MULTIPART_PREFIX, b"--bx\n"),
    "160 MiB: headers of parts": lambda: pad_to_size(MULTIPART_PREFIX, b"--b\n" + b"a:\n" * 600_000 + b"\n"),
    "160 MiB: 199 levels": lambda: pad_to_size(
        HEADERS + b"".join(b"Content-Type: multipart/mixed; boundary=%03d\n\n--%03d\n" % (n, n) for n in range(199)),
        b"\n--",
    ),
    "160 MiB: 9 encoded levels": lambda: pad_to_size(
        HEADERS + (RFC822_HEADER + QUOTED_PRINTABLE_HEADER + b"\n") * 9 + PLAIN_PREFIX, b"word\n"
    ),
    "160 MiB: quoted From lines in an mbox": lambda: pad_to_size(MBOX_SEPARATOR + PLAIN_PREFIX, b">From \n"),
    "160 MiB: false separators in an mbox": lambda: pad_to_size(MBOX_SEPARATOR + PLAIN_PREFIX, b"From \n"),
    "500 MiB amid an mbox": lambda: (
        pad_to_size(MBOX_SEPARATOR + PLAIN_PREFIX + MBOX_SEPARATOR + PLAIN_PREFIX, b"x", 500 * MIB)
        + b"\n"
        + MBOX_SEPARATOR
        + PLAIN_PREFIX
    ),
    "A gz of 64 GiB": lambda: gzip.compress(PLAIN_PREFIX) + compress_zeros(gzip.compress, 2**16),
    "A tar.bz2 with a member of 1 TiB": lambda: (
        bz2.compress(build_tar_header(2**40) + PLAIN_PREFIX) + compress_zeros(bz2.compress, 2**20)
    ),
    "A tar with a name of 4 GiB": lambda: (
        gzip.compress(build_tar_header(2**32, tarfile.GNUTYPE_LONGNAME)) + compress_zeros(gzip.compress, 2**12)
    ),
    "160 MiB: header fields": lambda: pad_to_size(HEADERS, b"a:\n"),
    "160 MiB: parts": lambda: pad_to_size(MULTIPART_PREFIX, b"--b\n\nx\n"),
    "160 MiB: attached messages, one in another": lambda: pad_to_size(HEADERS, RFC822_HEADER + b"\n"),
}


def describe_outcome():
    """Extract features from `INPUT_PATH`, and return a summary of its messages' problems or of the `InputError`."""
    problems = Counter()
    try:
        with INPUT_PATH.open("rb") as stream:
            for batch in batch_messages(map(read_message, read_stream(stream, "file"))):
                problems.update(problem.decode() or "read" for problem in extract_features(batch)["problem"])
    except InputError as error:
        return f"refused: {str(error).partition(': ')[2]}"

    extract_content_in_subprocess.stop()  # so that its time and memory count
    return "; ".join(problem + f" ({count})" * (count > 1) for problem, count in problems.items())


if __name__ == "__main__" and sys.argv[1:] == ["child"]:
    OUTCOME_PATH.write_text(describe_outcome())
elif __name__ == "__main__":
    print_machine_info()
    SCRATCH.mkdir(parents=True, exist_ok=True)
    rows = []

    for name, build_input in INPUT_BUILDERS.items():
        INPUT_PATH.write_bytes(build_input())
        cost = measure_command(build_script_command("limits", "child"))
        rows.append((name, f"{cost.cpu:.1f}", f"{cost.megabytes:.0f}", OUTCOME_PATH.read_text()))

    INPUT_PATH.unlink()
    print_table("At and past the limits", ("", "CPU s", "MB", "Outcome"), rows)
