import json
import subprocess
import sys
from pathlib import Path

from bulksift.features.extract import extract_features
from bulksift.features.mail.boundary import DEFAULT_SPLITTER
from bulksift.features.mail.mailboxes import build_delivery
from bulksift.features.mail.parsing import read_message

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "bulksift.mr.cli"]


def run_cli(*arguments, stdin=b"", status=0, **options):
    """Run bulksift with `arguments` in a subprocess and assert that it exits with `status`."""
    process = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, **options)
    assert process.returncode == status, process.stderr.decode()
    return process


def read_printed_rows(*arguments, **options):
    return [json.loads(line) for line in run_cli(*arguments, **options).stdout.splitlines()]


def read_refusal(*arguments):
    """Run bulksift with `arguments`, assert exit status 2, and return its one-line error message."""
    process = run_cli(*arguments, status=2)
    lines = [line for line in process.stderr.decode().splitlines() if not line.startswith("[")]
    assert len(lines) == 1 and lines[0].startswith("bulksift: "), lines
    assert not process.stdout
    return lines[0]


def get_outcome(run):
    """Return the rows and campaigns of `run`, which must not depend on the input format or the partitioning."""
    rows = [{**row, "source": None} for row in run.rows()]
    return rows, run.campaigns()


def parse_message(raw, splitter=DEFAULT_SPLITTER):
    return read_message(build_delivery("-", raw.encode() if isinstance(raw, str) else raw), splitter)


def build_raw_message(body, headers="", kind="text/plain"):
    return f"From: a@x.example\nSubject: s\n{headers}Content-Type: {kind}; charset=utf-8\n\n{body}"


def extract_raw_features(*raw_messages):
    return extract_features([parse_message(raw) for raw in raw_messages])


def remove_authentication(mails):
    """Return `mails` as a site that checks no authentication stores them."""
    return [mail._replace(raw=mail.raw.replace(b"Authentication-Results:", b"X-Unchecked:", 1)) for mail in mails]
