"""The test cluster's HADOOP_HOME: launchers, site files, and a minimal Python for the nodes."""

import shutil
import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import escape

LOOPBACK, NODE_COUNT, DAEMON_USER, REALM = "127.0.0.1", 3, "nobody", "CLUSTER.EXAMPLE"
_OPENED_PACKAGES = ("java.lang", "java.lang.reflect", "java.io", "java.net", "java.util", "java.util.concurrent")
# Every JVM here is short-lived or idle, so start-up time dominates.
_JAVA_OPTIONS = " ".join(
    [
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
        "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Djava.net.preferIPv4Stack=true",
        "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
        "-Djdk.lang.Process.launchMechanism=VFORK",
    ]
)
_LOGGING = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
"""


def _build_site_properties(hadoop_home):
    """Return the properties of each site file, by file name, for a cluster installed in `hadoop_home`."""
    java_options = f"@{hadoop_home}/conf/java-options -cp {hadoop_home}/share/*:{hadoop_home}/conf"
    classpath = f"{hadoop_home}/conf,{hadoop_home}/share/*"
    queues = {
        f"yarn.scheduler.capacity.root.{queue}.{key}": value
        for queue in ("default", "mail")
        for key, value in (("capacity", 50), ("user-limit-factor", 2))
    }
    return {
        "core-site": {
            "fs.defaultFS": f"hdfs://{LOOPBACK}:8020",
            "hadoop.tmp.dir": f"{hadoop_home}/data/${{node}}",
            **{
                f"fs.viewfs.mounttable.all.link./{name}": f"hdfs://{LOOPBACK}:8020/{name}"
                for name in ("user", "tmp", "tests")
            },
        },
        "hdfs-site": {
            "dfs.replication": 2,
            "dfs.permissions.enabled": "true",
            "dfs.namenode.http-address": f"{LOOPBACK}:9870",
            "dfs.datanode.address": f"{LOOPBACK}:1986${{node}}",
            "dfs.datanode.http.address": f"{LOOPBACK}:1984${{node}}",
            "dfs.datanode.ipc.address": f"{LOOPBACK}:1987${{node}}",
            "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 20,
        },
        "yarn-site": {
            "yarn.resourcemanager.hostname": LOOPBACK,
            "yarn.nodemanager.hostname": LOOPBACK,
            "yarn.nodemanager.bind-host": LOOPBACK,
            "yarn.nodemanager.aux-services": "mapreduce_shuffle",
            "yarn.nodemanager.resource.memory-mb": 3072,
            "yarn.nodemanager.address": f"{LOOPBACK}:1804${{node}}",
            "yarn.nodemanager.localizer.address": f"{LOOPBACK}:1805${{node}}",
            "yarn.nodemanager.webapp.address": f"{LOOPBACK}:1806${{node}}",
            "yarn.scheduler.include-port-in-node-name": "true",
            "yarn.nm.liveness-monitor.expiry-interval-ms": 15_000,
            "yarn.client.nodemanager-connect.max-wait-ms": 2000,
            "yarn.client.nodemanager-connect.retry-interval-ms": 500,
            "yarn.nodemanager.log-dirs": f"{hadoop_home}/data/${{node}}/containers",
            "yarn.nodemanager.vmem-check-enabled": "false",
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
            "yarn.nodemanager.env-whitelist": "JAVA_HOME,PATH,HADOOP_HOME",
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
            "yarn.log-aggregation-enable": "true",
            "yarn.scheduler.minimum-allocation-mb": 256,
            "yarn.application.classpath": classpath,
        },
        "mapred-site": {
            "mapreduce.shuffle.port": "1356${node}",
            "mapreduce.admin.user.env": f"PATH={hadoop_home}/node:{hadoop_home}/bin:/usr/bin:/bin",
            "mapreduce.framework.name": "yarn",
            "mapreduce.application.classpath": classpath,
            "mapreduce.admin.map.child.java.opts": java_options,
            "mapreduce.admin.reduce.child.java.opts": java_options,
            "yarn.app.mapreduce.am.admin-command-opts": java_options,
            "yarn.app.mapreduce.am.command-opts": "-Xmx400m",
            "yarn.app.mapreduce.am.resource.mb": 768,
            "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
            "mapreduce.client.progressmonitor.pollinterval": 200,
            "mapreduce.reduce.shuffle.fetch.retry.timeout-ms": 2000,
            "mapreduce.reduce.shuffle.connect.timeout": 5000,
        },
        "capacity-scheduler": {
            "yarn.scheduler.capacity.root.queues": "default,mail",
            "yarn.scheduler.capacity.maximum-am-resource-percent": 0.8,
            **queues,
        },
    }


def _build_kerberos_properties(hadoop_home):
    """Return the additional properties of each site file that enable Kerberos, with the keytab in `hadoop_home`."""
    service = {"keytab": f"{hadoop_home}/conf/service.keytab", "principal": f"{DAEMON_USER}/localhost@{REALM}"}
    return {
        "core-site": {"hadoop.security.authentication": "kerberos"},
        "hdfs-site": {
            **{f"dfs.{daemon}.keytab.file": service["keytab"] for daemon in ("namenode", "datanode")},
            **{f"dfs.{daemon}.kerberos.principal": service["principal"] for daemon in ("namenode", "datanode")},
            "dfs.web.authentication.kerberos.principal": f"HTTP/localhost@{REALM}",
            "dfs.block.access.token.enable": "true",
            "ignore.secure.ports.for.testing": "true",
        },
        "yarn-site": {
            f"yarn.{daemon}.{name}": value
            for daemon in ("resourcemanager", "nodemanager")
            for name, value in service.items()
        },
    }


def _install_node_python(hadoop_home):
    """Install a Python launcher for the nodes in `hadoop_home`, without pip, numpy or bulksift.

    The interpreter is bind-mounted, because the daemons' account may not have access to its original directory.
    """
    (hadoop_home / "python").mkdir()
    subprocess.run(["mount", "--bind", "-o", "ro", sys.base_prefix, hadoop_home / "python"], check=True)
    name = "python{}.{}".format(*sys.version_info)
    (hadoop_home / "node").mkdir()
    (hadoop_home / "node" / name).write_text(
        f'#!/bin/sh\nLD_LIBRARY_PATH={hadoop_home}/python/lib exec {hadoop_home}/python/bin/{name} -S "$@"\n'
    )
    (hadoop_home / "node" / name).chmod(0o755)


def install_hadoop(hadoop_home, jar_directory, java_path, use_kerberos):
    """Populate `hadoop_home` with the jars in `jar_directory`, site files, and launchers that use `java_path`.

    If `use_kerberos` is true, configure Kerberos authentication.
    """
    # The HDFS daemons require directories for their web pages, which Maven's jars lack.
    for directory in (
        "bin",
        "data",
        "logs",
        "share",
        "conf/webapps/hdfs",
        "conf/webapps/datanode",
        "conf/webapps/static",
    ):
        (hadoop_home / directory).mkdir(parents=True)
    for jar in jar_directory.iterdir():
        if not jar.name.endswith("-tests.jar"):  # those contain conflicting site files
            shutil.copyfile(jar, hadoop_home / "share" / jar.name)
    for name in ("hadoop", "yarn"):
        shutil.copy(Path(__file__).with_name("launcher.sh"), hadoop_home / "bin" / name)
    for site, values in _build_site_properties(hadoop_home).items():
        values |= _build_kerberos_properties(hadoop_home).get(site, {}) if use_kerberos else {}
        properties = "".join(
            f"<property><name>{name}</name><value>{escape(str(value))}</value></property>\n"
            for name, value in values.items()
        )
        (hadoop_home / "conf" / f"{site}.xml").write_text(f"<configuration>\n{properties}</configuration>\n")
    (hadoop_home / "conf" / "log4j.properties").write_text(_LOGGING)
    (hadoop_home / "conf" / "java").write_text(str(java_path))
    (hadoop_home / "conf" / "java-options").write_text(f"{_JAVA_OPTIONS} -Xmx768m -Djava.io.tmpdir={hadoop_home}/logs")
    _install_node_python(hadoop_home)
    hadoop_home.chmod(0o755)
    (hadoop_home / "logs").chmod(0o1777)
    shutil.chown(hadoop_home / "data", DAEMON_USER)
    if use_kerberos:
        source, classes = Path(__file__).with_name("SecureIOUtils.java"), hadoop_home / "classes"
        subprocess.run(
            ["javac", "-nowarn", "-proc:none", "-cp", f"{hadoop_home}/share/*", "-d", classes, source], check=True
        )
        subprocess.run(
            ["jar", "-uf", next(hadoop_home.glob("share/hadoop-common-*.jar")), "-C", classes, "."], check=True
        )
