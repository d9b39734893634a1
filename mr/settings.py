"""All settings: of the algorithm, the store and the execution. docs/settings.md documents each."""

import os
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from bulksift.features.core.config_validation import Section, Text, require_range
from bulksift.models.settings import AlgorithmSettings

MAX_SHARDS = 50_000  # a shard's number has 16 bits


@dataclass(frozen=True)
class Execution(Section):
    """Parallelism settings. None of them affects a result."""

    cores: Annotated[int, require_range(0)] = 0
    shards: Annotated[int, require_range(0, MAX_SHARDS)] = 0
    merge_edges: Annotated[int, require_range(0)] = 2_000_000

    @property
    def usable_cores(self) -> int:
        """The `cores` setting or, if that is 0, the number of CPUs available to this process."""
        return self.cores or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@dataclass(frozen=True)
class Hadoop(Section):
    """Hadoop settings. An empty string or 0 selects the value in mrjob.conf, or else bulksift's default."""

    queue: Text = ""
    memory_mb: Annotated[int, require_range(0)] = 0
    reducers: Annotated[int, require_range(0)] = 0
    local_mb: Annotated[int, require_range(0)] = 512
    python: Text = ""
    streaming_jar: Text = ""
    jobconf: Annotated[dict[str, Any], msgspec.Meta(description="a table")] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings(AlgorithmSettings):
    """All settings, as keyword arguments. An invalid value raises `InputError`."""

    window: Annotated[int, require_range(0, 52)] = 4  # weeks
    execution: Execution = field(default_factory=Execution)
    hadoop: Hadoop = field(default_factory=Hadoop)

    def get_result_settings(self) -> dict[str, Any]:
        """Return the settings that affect results, which are all but `execution` and `hadoop`, as a dict."""
        return {name: value for name, value in self.to_mapping().items() if name not in ("execution", "hadoop")}
