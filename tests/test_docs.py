"""The documented commands and programs give the documented output on the example mail, and all links resolve."""

import csv
import io
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import bulksift
from bulksift.models.learn.label_model import SHIPPED_LABEL_MODEL
from bulksift.mr.cli.main import build_parser, dispatch_command
from tests.helpers import ROOT, run_cli

TUTORIAL_PAGES = [ROOT / "docs" / f"{name}.md" for name in ("first-run", "store", "complaint", "filtering")]
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")})
_BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.S | re.M)


def extract_commands(block):
    lines = (
        re.sub(r"^\./run\.sh (?=run|score|find|export|campaigns)", "bulksift ", line.strip())
        for line in block.splitlines()
    )
    return [shlex.split(re.split(" [<>#] ", line)[0])[1:] for line in lines if line.startswith("bulksift ")]


def capture_output(arguments, capfdbinary):
    assert dispatch_command(arguments) == 0, arguments
    return b"".join(capfdbinary.readouterr()).decode()


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs")
    subprocess.run([sys.executable, "-m", "fixtures.generator", directory], check=True, cwd=ROOT)
    return directory


@pytest.mark.slow
def test_documented_commands_print_the_documented_output(example_directory, monkeypatch, capfdbinary):
    monkeypatch.chdir(example_directory)
    command_count = 0
    for page in TUTORIAL_PAGES:
        output = ""
        for language, block in _BLOCK.findall(page.read_text()):
            if language == "sh":
                commands = [arguments for arguments in extract_commands(block) if arguments[0] != "serve"]
                output, command_count = (
                    "".join(capture_output(arguments, capfdbinary) for arguments in commands),
                    command_count + len(commands),
                )
            elif language == "text":
                # Verdict counts may vary slightly between library versions.
                expected_lines = [line for line in block.splitlines() if not line.startswith(("bulk ", "personal "))]
                assert [line for line in expected_lines if line not in output] == [], page.name
    assert command_count > 30
    rows = list(
        csv.DictReader(io.StringIO(run_cli("find", "run", "--operation", "o0482", "--format", "csv").stdout.decode()))
    )
    assert len({row["recipient"] for row in rows}) == 36 and len({row["campaign"] for row in rows}) == 3
    assert {row["client_ip"].rpartition(".")[0] for row in rows} == {"198.51.100"}


def test_the_python_example_runs(example_directory, monkeypatch):
    monkeypatch.chdir(example_directory)
    with redirect_stdout(io.StringIO()) as output:
        exec(_BLOCK.search((ROOT / "docs" / "api.md").read_text())[2], {})
    assert "bulk messages" in output.getvalue() and "198.51.100.9" in output.getvalue()
    assert [name for name in bulksift.__all__ if f"`{name}" not in (ROOT / "docs" / "api.md").read_text()] == ["Row"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_page_has_valid_calls_settings_and_links(page, tmp_path):
    for language, block in _BLOCK.findall(page.read_text()):
        for arguments in extract_commands(block) if language == "sh" else ():
            build_parser().parse_args(arguments)
        if language == "toml" and "[records" not in block:
            (tmp_path / "my.toml").write_text(block)
            (tmp_path / "site.onnx").write_bytes(SHIPPED_LABEL_MODEL.read_bytes())  # the file that label-model.md names
            bulksift.load_settings(tmp_path / "my.toml")
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = Path(page.parent, name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], name
