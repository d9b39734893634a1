"""Runs a command against a Hadoop cluster of three nodes, each a DataNode and a NodeManager with separate directories.

The daemons and containers run as `nobody`, who is HDFS's superuser, and the command as an ordinary user of HDFS.
With `--kerberos`, all of them authenticate against a KDC.

YARN without authentication runs commands for anyone who reaches it, and its shuffle service listens on every
interface. So the cluster and the command run in a network namespace that has only a loopback. They share a
process namespace too, which ends every daemon and container when the command ends, however it does.
"""

import fcntl
import hashlib
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from configuration import DAEMON_USER, NODE_COUNT, install_hadoop
from kdc import start_kdc

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49
_STARTUP_TIMEOUT_SECONDS = 180
# Hadoop needs Java 17 here. On 25, a job creates its output directory as the daemons' user, and its tasks are refused.
_JDK_DIRECTORY = Path("/usr/lib/jvm")


def resolve_jars():
    """Return the directory of Hadoop's jars, downloading them with Maven once for each version of `pom.xml`."""
    pom = SCRIPT_DIRECTORY / "pom.xml"
    jar_directory = SCRIPT_DIRECTORY.parents[1] / "build" / "hadoop" / hashlib.sha256(pom.read_bytes()).hexdigest()[:12]
    if not jar_directory.exists():
        print("cluster: resolving Hadoop's jars", file=sys.stderr)
        temporary_directory = jar_directory.with_suffix(".draft")
        command = [
            "mvn",
            "-q",
            "-B",
            "-f",
            pom,
            "dependency:copy-dependencies",
            f"-DoutputDirectory={temporary_directory}",
        ]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            sys.exit("cluster: Maven could not resolve the jars")
        temporary_directory.rename(jar_directory)
    return jar_directory


def wait_until_ready(command, is_ready, daemons, hadoop_home, environment=None):
    """Run `command` in `environment` repeatedly, until it succeeds and `is_ready` accepts its output.

    On timeout, or if one of `daemons` exits, print the logs under `hadoop_home` and exit.
    """
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline and all(daemon.poll() is None for daemon in daemons):
        process = subprocess.run(command, capture_output=True, text=True, input="ready", env=environment)
        if process.returncode == 0 and is_ready(process.stdout):
            return
        time.sleep(1)
    for log in sorted((hadoop_home / "logs").glob("*.log")):
        print(f"--- {log.name}\n{log.read_text()[-2000:]}", file=sys.stderr)
    sys.exit("cluster: did not start")


def create_class_archive(hadoop_home):
    """Create a class data sharing archive in `hadoop_home` of the classes that a client loads.

    This shortens JVM start-up, which accounts for most of a test's time.
    """
    class_list, archive = hadoop_home / "logs" / "classes.txt", hadoop_home / "classes.jsa"
    environment = {**os.environ, "HADOOP_CLIENT_OPTS": f"-XX:DumpLoadedClassList={class_list}"}
    streaming_jar = next(hadoop_home.glob("share/hadoop-streaming*.jar"))
    job_options = ["-input", "ready", "-output", "ready-out", "-mapper", "cat", "-reducer", "cat"]
    subprocess.run(["hadoop", "jar", streaming_jar, *job_options], env=environment, check=True, capture_output=True)
    dump_options = ["-Xshare:dump", f"-XX:SharedClassListFile={class_list}", f"-XX:SharedArchiveFile={archive}"]
    subprocess.run(["java", *dump_options, "-cp", f"{hadoop_home}/share/*"], check=True, capture_output=True)
    with (hadoop_home / "conf" / "java-options").open("a") as options:
        options.write(f" -XX:SharedArchiveFile={archive}")


def run_in_namespace(hadoop_home, command):
    """Install the cluster in `hadoop_home`, start it, run `command`, and return its exit status.

    This runs inside the private namespaces. A leading `--kerberos` in `command` enables authentication.
    """
    socket.sethostname("localhost")
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
    java, use_kerberos = Path(shutil.which("java")).resolve(), command[0] == "--kerberos"
    install_hadoop(hadoop_home, resolve_jars(), java, use_kerberos)
    node_environment = {
        "PATH": f"{hadoop_home}/node:{hadoop_home}/bin:/usr/bin:/bin",
        "JAVA_HOME": java.parents[1],
        "HADOOP_HOME": hadoop_home,
    }
    os.environ.update(
        PATH=f"{hadoop_home}/bin:{os.environ['PATH']}:/usr/sbin",
        HADOOP_HOME=str(hadoop_home),
        HADOOP_CONF_DIR=f"{hadoop_home}/conf",
    )
    os.environ.update(USER="root", LOGNAME="root", XDG_CACHE_HOME=f"{hadoop_home}/cache")
    os.environ["BULKSIFT_TEST_CLUSTER"] = "kerberos" if use_kerberos else "simple"
    superuser_environment = start_kdc(hadoop_home) if use_kerberos else {"HADOOP_USER_NAME": DAEMON_USER}

    def start_daemon(node_number, *arguments):
        """Start the command `arguments` as `DAEMON_USER` for node `node_number`, and return its process."""
        environment = {**node_environment, "HADOOP_CLIENT_OPTS": f"-Dnode={node_number}"}
        with (hadoop_home / "logs" / f"{arguments[1]}-{node_number}.log").open("a") as log:
            account = {"user": DAEMON_USER, "group": "nogroup", "extra_groups": []}
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(
                arguments, env=environment, cwd=hadoop_home, start_new_session=True, **account, **streams
            )

    start_daemon(0, "hadoop", "namenode", "-format").wait()
    daemons = [start_daemon(0, "hadoop", "namenode"), start_daemon(0, "yarn", "resourcemanager")]
    mkdir_command = ["hadoop", "fs", "-D", "fs.permissions.umask-mode=000", "-mkdir", "-p", "/tmp", "/user", "/tests"]
    wait_until_ready(mkdir_command, lambda _: True, daemons, hadoop_home, {**os.environ, **superuser_environment})
    for node_number in range(1, NODE_COUNT + 1):
        daemons += start_daemon(node_number, "hadoop", "datanode"), start_daemon(node_number, "yarn", "nodemanager")
    wait_until_ready(
        ["yarn", "node", "-list"], lambda output: output.count("RUNNING") == NODE_COUNT, daemons, hadoop_home
    )
    wait_until_ready(["hadoop", "fs", "-put", "-f", "-", "/user/root/ready"], lambda _: True, daemons, hadoop_home)
    create_class_archive(hadoop_home)
    print("cluster: ready", file=sys.stderr)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command, which may need YARN to clean up
    return subprocess.run(command[use_kerberos:]).returncode


def launch_namespace(command):
    """Check the prerequisites, rerun this script with `command` in private namespaces, and return its exit status."""
    if not (jdk := next(_JDK_DIRECTORY.glob("*-17-*/bin/javac"), None)):
        sys.exit(f"cluster: needs a JDK 17 in {_JDK_DIRECTORY}")
    os.environ["PATH"] = f"{jdk.parent}:{os.environ['PATH']}"
    if missing_tools := [tool for tool in ("mvn", "unshare") if not shutil.which(tool)]:
        sys.exit(f"cluster: needs {', '.join(missing_tools)}")
    if not command or os.geteuid():
        sys.exit("usage, as root: ./run.sh hadoop [--kerberos] COMMAND...")
    with tempfile.TemporaryDirectory(prefix="hadoop-") as hadoop_home:
        resolve_jars()
        unshare_command = ["unshare", "--net", "--uts", "--pid", "--mount-proc"]
        # The shell is the namespace's first process, and reaps what the containers orphan.
        reaper = ["--kill-child", "bash", "-c", 'trap : INT; "$@"; exit $?', "-"]
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        signal.signal(signal.SIGHUP, lambda *_: sys.exit(1))
        return subprocess.run(
            [*unshare_command, *reaper, sys.executable, __file__, "--inside", hadoop_home, *command]
        ).returncode


if __name__ == "__main__":
    sys.exit(
        run_in_namespace(Path(sys.argv[2]), sys.argv[3:])
        if sys.argv[1:2] == ["--inside"]
        else launch_namespace(sys.argv[1:])
    )
