"""The engines that run jobs: in this process, on all cores, or on Hadoop."""

# The engine class of each runner. It is imported lazily, because the help text and `score -` need no engine.
ENGINES = {
    "inline": "bulksift.mr.engines.inline:InlineEngine",
    "local": "bulksift.mr.engines.local:LocalEngine",
    "hadoop": "bulksift.mr.engines.hadoop.engine:HadoopEngine",
}
