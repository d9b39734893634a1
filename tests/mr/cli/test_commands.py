import csv
import gzip
import io
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest

import bulksift
from bulksift.mr.cli.output import print_table
from bulksift.mr.io.label_files import read_labels
from tests.helpers import COMMAND, ROOT, read_printed_rows, read_refusal, run_cli


def test_export_has_the_documented_fields_in_both_formats(example_run):
    rows = read_printed_rows("export", example_run.path)
    assert list(rows[0]) == [
        "id",
        "source",
        "message_id",
        "received",
        "campaign",
        "score",
        "verdict",
        "basis",
        *("problem", "sender", "recipient", "subject", "client_ip", "category"),
    ]
    table = list(csv.DictReader(io.StringIO(run_cli("export", example_run.path, "--format", "csv").stdout.decode())))
    assert table == [{name: "" if value is None else str(value) for name, value in row.items()} for row in rows]
    for campaign in read_printed_rows("export", example_run.path, "--campaigns"):
        times = sorted(row["received"] for row in rows if row["campaign"] == campaign["campaign"])
        assert (campaign["size"], campaign["first_seen"], campaign["last_seen"]) == (len(times), times[0], times[-1])
        assert campaign["subject"] and campaign["sender"]


@pytest.mark.slow
def test_invalid_input_exits_with_a_one_line_error(mbox, tmp_path):
    output_directory = tmp_path / "out"
    (tmp_path / "cut.gz").write_bytes(gzip.compress(mbox.read_bytes())[:-99])
    (tmp_path / "none").mkdir()
    (tmp_path / "notes.txt").write_text("no mail here")
    assert "missing: No such file" in read_refusal("run", mbox, tmp_path / "missing", "-o", output_directory)
    assert "cut.gz: truncated" in read_refusal("run", mbox, tmp_path / "cut.gz", "-o", output_directory)
    assert "no mail in" in read_refusal("run", tmp_path / "none", "-o", output_directory)
    assert "none is a readable message" in read_refusal("run", tmp_path / "notes.txt", "-o", output_directory)
    assert "required" in read_refusal("run", mbox)
    assert "not a finished bulksift run" in read_refusal("export", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.gz", "none", "notes.txt"]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("min_point = 4", "did you mean min_points"),
        ("eps = 7", "eps must be a number from 0.0 to 0.9"),
        ("trees = true", "trees must be a whole number"),
        ("[execution]\nshard = 1", "unknown setting execution.shard"),
        ("eps = 0,3", "line 1"),
    ],
)
def test_the_error_names_an_invalid_setting(mbox, tmp_path, text, expected_error):
    (tmp_path / "my.toml").write_text(text)
    line = read_refusal("run", mbox, "-o", tmp_path / "out", "--config", tmp_path / "my.toml")
    assert "my.toml" in line and expected_error in line


def test_settings_file_format_variants_are_equivalent(tmp_path):
    (tmp_path / "my.toml").write_bytes(b"\xef\xbb\xbf\r\nEPS = 0.2\r\nMin-Points = 4\r\nweighting = 'Classic'\r\n")
    assert bulksift.load_settings(tmp_path / "my.toml") == bulksift.Settings(eps=0.2, min_points=4, weighting="classic")


def test_output_never_replaces_a_path_that_is_not_a_run(example_run, mbox, tmp_path):
    shutil.copytree(example_run.path, tmp_path / "run")
    (tmp_path / "run" / "notes.txt").write_text("mine")
    assert "contains notes.txt" in read_refusal("run", mbox, "-o", tmp_path / "run")
    assert "not a bulksift run" in read_refusal("run", mbox, "-o", tmp_path)
    assert "not a bulksift run" in read_refusal("run", mbox, "-o", tmp_path / "run" / "notes.txt")
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"


def test_scoring_one_message_loads_neither_mrjob_nor_scikit_learn(example_run):
    script = (
        f"import bulksift, sys; bulksift.load_model({example_run.path!r}).score(b'Subject: s'); print(*sys.modules)"
    )
    loaded_modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "onnxruntime" in loaded_modules and not {"mrjob", "sklearn", "scipy", "onnx"} & set(loaded_modules)


@pytest.mark.slow
def test_the_wheel_contains_every_file_and_runs_outside_the_checkout(mbox, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    for path in (path for directory in ("features", "models", "mr") for path in (source / directory).rglob("*.*")):
        assert (tmp_path / "site" / "bulksift" / str(path.relative_to(source)).removeprefix("mr/toplevel/")).exists()
    script = (
        f"import bulksift.models as m, bulksift; print(m.__file__, bulksift.run({str(mbox)!r}, 'run').summary['read'])"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path / "site", capture_output=True, text=True, check=True
    )
    assert process.stdout.split() == [str(tmp_path / "site/bulksift/models/__init__.py"), "900"]


@pytest.mark.parametrize(
    "rows", ['"a,bulk\nb,bulk\n', 'a,"bulk\nb,bulk\n', 'a,bulk,"a note\nb,personal,\nc,bulk,"another"\n', '"a,bulk']
)
def test_an_unclosed_quote_drops_no_label(tmp_path, rows):
    (tmp_path / "labels.csv").write_text(f'source,label,note\nz,bulk,"two\nlines"\n{rows}')
    with pytest.raises(bulksift.InputError, match="labels.csv, line 4: a quote is not closed"):
        read_labels(str(tmp_path / "labels.csv"))


def test_a_table_aligns_wide_characters(capsys):
    print_table(
        [{"subject": "特价优惠", "size": 1200}, {"subject": "特价" * 9, "size": 7}, {"subject": "Sale", "size": 35}], 11
    )
    assert capsys.readouterr().out.splitlines() == [
        "subject       size",
        "特价优惠     1,200",
        "特价特价特…      7",
        "Sale            35",
    ]


def test_a_terminal_shows_one_stage_at_a_time(mbox, tmp_path):
    master_fd, slave_fd = os.openpty()
    with subprocess.Popen(
        [*COMMAND, "run", mbox, "-o", tmp_path / "run"], stderr=slave_fd, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(slave_fd)
        output = b""
        with suppress(OSError):  # raised once the slave end of the pty is closed
            while chunk := os.read(master_fd, 4096):
                output += chunk
    assert b"canopies" in output.partition(b"\n")[0] and output.count(b"\n") == 10
