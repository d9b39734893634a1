"""Run time on the three-node test cluster, compared with the local runner, another installation and empty jobs.

./run.sh hadoop python -m benchmarks.cluster [--released PYTHON]
"""

import os
import re
import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path

import bulksift
from benchmarks.measure import (
    BULKSIFT,
    SCRATCH,
    get_generated_mix,
    measure_command,
    print_machine_info,
    print_table,
    unpack_corpus,
)


def run_on_cluster(python_path, mail_path, run_name):
    """Run bulksift on `mail_path` with the interpreter `python_path`, writing the run `run_name` to HDFS.

    Return the elapsed seconds, the YARN job count and the run.
    """
    start_time = time.perf_counter()
    output = f"hdfs:///tests/{run_name}"
    # Release 0.1.0 does not pass the HDFS user name to containers.
    environment = {**os.environ, "MRJOB_CONF": str(SCRATCH / "mrjob.conf")}
    (SCRATCH / "mrjob.conf").write_text("runners: {hadoop: {cmdenv: {HADOOP_USER_NAME: root}}}")
    process = subprocess.run(
        [python_path, "-m", "bulksift.mr.cli", "run", mail_path, "-r", "hadoop", "-o", output],
        capture_output=True,
        text=True,
        env=environment,
        cwd=SCRATCH,
    )
    if process.returncode:
        sys.exit(process.stderr)
    return (
        time.perf_counter() - start_time,
        len(set(re.findall(r"application_\d+_\d+", process.stderr))),
        bulksift.Run(output),
    )


def measure_empty_job():
    """Return the wall-clock seconds of a Hadoop streaming job with empty input."""
    jar = next(Path(os.environ["HADOOP_HOME"]).rglob("hadoop-streaming*.jar"))
    subprocess.run(["hadoop", "fs", "-touchz", "/tests/nothing"], check=True, capture_output=True)
    options = ["-input", "/tests/nothing", "-output", "/tests/empty", "-mapper", "cat", "-reducer", "cat"]
    return measure_command(["hadoop", "jar", jar, *options]).wall


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=200_000)
    parser.add_argument("--corpus", help="a real corpus, instead of generated messages")
    parser.add_argument("--released", metavar="PYTHON")
    options = parser.parse_args()
    print_machine_info()
    mail = unpack_corpus(options.corpus) if options.corpus else get_generated_mix(options.messages)
    subprocess.run(["hadoop", "fs", "-put", mail, "/tests"], check=True)
    local = measure_command([*BULKSIFT, "run", mail, "-o", SCRATCH / "run", "-r", "local"])
    rows = [("Local runner", f"{local.wall:.0f}", "", "", "")]

    for name, python in {
        "bulksift": sys.executable,
        **({"Released": options.released} if options.released else {}),
    }.items():
        # The first run of an installation uploads it, and the nodes unpack it.
        subprocess.run(
            [
                python,
                "-m",
                "bulksift.mr.cli",
                "ingest",
                get_generated_mix(100),
                "--store",
                SCRATCH / f"warm-{time.time_ns()}",
                "-r",
                "hadoop",
            ],
            capture_output=True,
            cwd=SCRATCH,
        )
        seconds, jobs, run = run_on_cluster(python, f"hdfs:///tests/{mail.name}", name)
        shuffled_bytes = sum(stage.shuffled_bytes or 0 for stage in run.manifest.stages) / run.summary["read"]
        pairs = zip(run.rows(), bulksift.Run(SCRATCH / "run").rows(), strict=True)
        mismatch_count = (
            sum({**cluster_row, "source": ""} != {**local_row, "source": ""} for cluster_row, local_row in pairs)
            if name == "bulksift"
            else ""
        )
        rows.append((name, f"{seconds:.0f}", jobs, f"{shuffled_bytes:,.0f}", mismatch_count))
        print(f"{name}: {sum(stage.seconds for stage in run.manifest.stages):.0f} s of {seconds:.0f} s are in stages")

    rows.append(("As many empty jobs", f"{rows[1][2] * measure_empty_job():.0f}", rows[1][2], "", ""))
    print_table(
        f"{run.summary['read']:,} messages",
        ("", "Seconds", "YARN jobs", "Bytes shuffled a message", "Rows unlike the local runner's"),
        rows,
    )
