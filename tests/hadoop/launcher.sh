#!/usr/bin/env bash
# Installed as `hadoop` and `yarn`: the part of Apache's shell scripts that picks a main class.
home=$(cd "$(dirname "$0")/.." && pwd)
case $(basename "$0"):$1 in
hadoop:version) main=util.VersionInfo ;;
hadoop:fs) main=fs.FsShell ;;
hadoop:dfsadmin) main=hdfs.tools.DFSAdmin ;;
hadoop:jar) main=util.RunJar ;;
hadoop:namenode) main=hdfs.server.namenode.NameNode ;;
hadoop:datanode) main=hdfs.server.datanode.DataNode ;;
hadoop:classpath) echo "$home/conf:$home/share/*" && exit ;;
yarn:resourcemanager) main=yarn.server.resourcemanager.ResourceManager ;;
yarn:nodemanager) main=yarn.server.nodemanager.NodeManager ;;
yarn:application) main=yarn.client.cli.ApplicationCLI && set -- "$1" "$@" ;;
yarn:node) main=yarn.client.cli.NodeCLI ;;
yarn:logs) main=yarn.client.cli.LogsCLI ;;
*) echo "$0: $1 is not part of the test cluster" >&2 && exit 2 ;;
esac
# shellcheck disable=SC2086
exec "$(cat "$home/conf/java")" "@$home/conf/java-options" $HADOOP_CLIENT_OPTS -cp "$home/share/*:${HADOOP_CONF_DIR:-$home/conf}:$home/conf" "org.apache.hadoop.$main" "${@:2}"
