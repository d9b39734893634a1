import gzip
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import duckdb

import bulksift
from fixtures.generator.corpus import write_mbox
from tests.helpers import COMMAND, get_outcome, read_printed_rows, read_refusal, run_cli


def run_command(*arguments):
    """Run the command `arguments` in a UTF-8 locale, and return its standard output."""
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    return subprocess.run(arguments, check=True, capture_output=True, text=True, env=environment).stdout


def list_applications():
    """Return the name, type, user, queue, state and final status of every YARN application, keyed by its id."""
    rows = (
        [cell.strip() for cell in line.split("\t")]
        for line in run_command("yarn", "application", "-list", "-appStates", "ALL").splitlines()
    )
    return {
        row[0]: dict(zip(("name", "type", "user", "queue", "state", "final"), row[1:], strict=False))
        for row in rows
        if row[0].startswith("application_")
    }


def read_stderr_until(process, pattern):
    """Read the standard error of `process` until a line matches `pattern`, and return the matched text."""
    for line in process.stderr:
        if match := re.search(pattern, line):
            return match[0]
    raise AssertionError(f"the driver ended before {pattern}")


def kill_task(*expected_arguments):
    """Wait for a Python process whose command line contains all `expected_arguments`, and send it SIGKILL."""
    deadline = time.monotonic() + 600  # the bundle and the probe job come first, and take minutes under load
    while time.monotonic() < deadline:
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                arguments = path.read_text().split("\0")
                if "python" in arguments[0] and set(expected_arguments) <= set(arguments):
                    os.kill(int(path.parent.name), signal.SIGKILL)
                    return
        time.sleep(0.02)
    raise AssertionError(f"timed out waiting for a task with {expected_arguments}")


def test_the_cluster_is_isolated_with_an_unprivileged_user_and_no_python_packages(hdfs):
    assert b"Permission denied" in subprocess.run(["hadoop", "fs", "-mkdir", "/mine"], capture_output=True).stderr
    assert [name for _, name in socket.if_nameindex() if not re.match("tunl|sit|ip6|gre|erspan|ip_vti", name)] == ["lo"]
    for module in ("numpy", "bulksift"):
        python = next(Path(os.environ["HADOOP_HOME"], "node").iterdir())
        assert subprocess.run([python, "-I", "-c", f"import {module}"], capture_output=True).returncode


def test_the_cluster_result_on_spamassassin_matches_the_inline_result(hdfs, corpus, tmp_path):
    inline_run = bulksift.run(corpus("spamassassin"), tmp_path / "inline", runner="inline")
    (tmp_path / "my.toml").write_text('[hadoop]\nqueue = "mail"\nreducers = 3\njobconf.mapreduce.job.name = "mine"')
    previous_applications = list_applications()
    stderr = run_cli(
        "run", corpus("spamassassin"), "-r", "hadoop", "-o", tmp_path / "run", "--config", tmp_path / "my.toml"
    ).stderr
    run = bulksift.Run(tmp_path / "run")
    assert list(run.rows()) == list(inline_run.rows()) and run.campaigns() == inline_run.campaigns()
    assert run.manifest.stages[0].splits > 1 and len(os.listdir(tmp_path / "run" / "results")) == 3
    jobs = [job for name, job in list_applications().items() if name not in previous_applications]
    assert len(jobs) == 7 + (b"checking a node" in stderr) and {(job["name"], job["queue"]) for job in jobs} == {
        ("mine", "root.mail")
    }
    assert all(".tar.gz" in name for name in run_command("hadoop", "fs", "-ls", "-C", "tmp/mrjob/bulksift").split())


def test_an_hdfs_run_recovers_from_a_killed_task_and_a_killed_driver(hdfs, example_run, mails, tmp_path):
    write_mbox(mails[:600], tmp_path / "in" / "2026-W10" / "00" / "large.mbox")
    hour_directory = write_mbox(mails[600:700], tmp_path / "in" / "2026-W10" / "01" / "box").parent
    (hour_directory / "box.gz").write_bytes(gzip.compress((hour_directory / "box").read_bytes()))
    (hour_directory / "box").rename(hour_directory / "_SUCCESS")
    for index, mail in enumerate(mails[700:]):
        (hour_directory / f"zpráva [{index}] *.eml").write_bytes(mail.raw)
    run_command("hadoop", "fs", "-put", tmp_path / "in", hdfs)
    # With this low limit, the mbox is repartitioned and the reducers parse it.
    driver_script = (
        "from bulksift.mr.engines import planning; planning._REPARTITION_BYTES = 2**20; import bulksift.mr.cli.__main__"
    )
    driver_command = [sys.executable, "-c", driver_script, "run", f"{hdfs}/in", "-r", "hadoop", "-o", f"{hdfs}/out"]

    with subprocess.Popen(driver_command, stderr=subprocess.PIPE, text=True) as process:
        kill_task("bulksift.mr.jobs.read.Read", "--reducer")
        read_stderr_until(process, "canopies")
        orphaned_application = read_stderr_until(process, r"application_\S+")
        process.kill()
    assert "no such directory" in read_refusal("export", f"{hdfs}/out")
    assert run_command("hadoop", "fs", "-ls", "-d", f"{hdfs}/.out.work.bulksift").startswith("drwx------")

    resumed = subprocess.run(driver_command, capture_output=True, text=True)
    assert resumed.returncode == 0 and "count (finished earlier)" in resumed.stderr, resumed.stderr
    assert list_applications()[orphaned_application]["state"] in ("KILLED", "FINISHED")
    assert get_outcome(bulksift.Run(f"{hdfs}/out")) == get_outcome(example_run)
    assert run_command("hadoop", "fs", "-ls", "-C", hdfs).split() == [f"{hdfs}/in", f"{hdfs}/out"]

    run_cli("export", f"{hdfs}/out", "--format", "parquet", "-o", f"{hdfs}/rows")
    run_command("hadoop", "fs", "-get", f"{hdfs}/rows", tmp_path)
    assert duckdb.sql(f"select count(distinct id) from '{tmp_path}/rows/*.parquet'").fetchall() == [(900,)]

    (tmp_path / "one.eml").write_bytes(mails[0].raw)
    rows = read_printed_rows(
        "score", f"{hdfs}/in/2026-W10/01", tmp_path / "one.eml", "--model", f"{hdfs}/out", "-r", "hadoop"
    )
    scores = {row["id"]: row["score"] for row in read_printed_rows("export", f"{hdfs}/out")}
    assert len(rows) == 301 and all(scores[row["id"]] == row["score"] for row in rows)


def test_a_result_on_hdfs_is_replaced_and_other_directories_are_not(hdfs, mails, tmp_path):
    for size in (40, 60):
        run = bulksift.run(write_mbox(mails[:size], tmp_path / "box"), f"{hdfs}/out [1]", runner="local")
        assert len(list(run.rows())) == size
    assert "not a bulksift run" in read_refusal("run", tmp_path / "box", "-o", hdfs)
    assert "No such file" in read_refusal("run", f"{hdfs}/missing", "-o", tmp_path / "out", "-r", "hadoop")


def test_a_failure_shows_the_traceback_and_mrjob_conf_is_honoured(hdfs, example_run, mbox, tmp_path):
    conf = "runners:\n  hadoop:\n    setup: [rm -f model.onnx]\n    jobconf: {mapreduce.map.maxattempts: 1}\n"
    (tmp_path / "mrjob.conf").write_text(conf)
    environment = {**os.environ, "MRJOB_CONF": str(tmp_path / "mrjob.conf")}
    errors = run_cli(
        "score", mbox, "--model", example_run.path, "-r", "hadoop", status=1, env=environment
    ).stderr.decode()
    assert "Traceback" in errors and "FileNotFoundError" in errors and "yarn logs -applicationId application_" in errors


def test_a_missing_node_interpreter_is_reported_before_the_upload(hdfs, mbox, tmp_path):
    (tmp_path / "my.toml").write_text('[hadoop]\npython = "python9"')
    errors = run_cli(
        "run", mbox, "-r", "hadoop", "-o", tmp_path / "out", "--config", tmp_path / "my.toml", status=2
    ).stderr
    assert b"python9 is not there" in errors and b"] input" not in errors


def test_ctrl_c_kills_the_yarn_job(hdfs, mbox):
    with subprocess.Popen(
        [*COMMAND, "run", mbox, "-r", "hadoop", "-o", f"{hdfs}/out"], stderr=subprocess.PIPE, text=True
    ) as process:
        application = read_stderr_until(process, r"application_\S+")
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stderr.read()
    assert list_applications()[application]["final"] == "KILLED"


def kill_node(node_number):
    """Send SIGKILL to the NodeManager of node `node_number` and to all its containers."""
    node_patterns = (f"-Dnode={node_number}\0", f"/data/{node_number}/")
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            arguments = (path / "cmdline").read_text()
            if (node_patterns[0] in arguments and "NodeManager" in arguments) or node_patterns[1] in os.readlink(
                path / "cwd"
            ):
                os.kill(int(path.name), signal.SIGKILL)


def test_a_run_succeeds_with_viewfs_custom_site_settings_rare_terms_merge_rounds_and_a_node_failure(
    hdfs, mails, tmp_path
):
    """Keep this test last, because the killed node is not restarted."""
    shutil.copytree(os.environ["HADOOP_CONF_DIR"], conf := tmp_path / "conf", ignore=shutil.ignore_patterns("*.keytab"))
    core, mapred = conf / "core-site.xml", conf / "mapred-site.xml"
    core.write_text(core.read_text().replace("<value>hdfs://127.0.0.1:8020</value>", "<value>viewfs://all</value>"))
    site_settings = {"mapreduce.task.io.sort.mb": 358, "mapreduce.input.linerecordreader.line.maxlength": 100}
    extra_properties = "".join(
        f"<property><name>{name}</name><value>{value}</value></property>" for name, value in site_settings.items()
    )
    mapred.write_text(mapred.read_text().replace("</configuration>", f"{extra_properties}</configuration>"))
    run_command("hadoop", "fs", "-put", mbox_path := write_mbox(mails[:300], tmp_path / "box"), hdfs)
    (tmp_path / "my.toml").write_text("vocabulary = 1000\n[execution]\nmerge_edges = 0\n[hadoop]\nlocal_mb = 0")
    arguments = [
        "run",
        f"{hdfs.replace('hdfs://', 'viewfs://all')}/box",
        "-r",
        "hadoop",
        "-o",
        tmp_path / "run",
        "--config",
        tmp_path / "my.toml",
    ]
    environment = {**os.environ, "HADOOP_CONF_DIR": str(conf)}
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, env=environment) as process:
        read_stderr_until(process, "nominate")
        read_stderr_until(process, r"application_\S+")
        time.sleep(5)
        kill_node(3)
        stderr = process.stderr.read()
    assert process.returncode == 0 and "merge round 1" in stderr, stderr
    assert "LOST" in run_command("yarn", "node", "-list", "-all")
    local_run = bulksift.run(mbox_path, tmp_path / "local", settings=bulksift.Settings(vocabulary=1000))
    assert get_outcome(bulksift.Run(tmp_path / "run")) == get_outcome(local_run)
