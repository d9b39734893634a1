"""Setup and cleanup of a pipeline of jobs: its engine, its plan and its scratch space."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Self

from bulksift.features.core.errors import InputError
from bulksift.mr.datasets import Context
from bulksift.mr.engines import ENGINES
from bulksift.mr.engines.engine import Engine, Progress, ignore_progress
from bulksift.mr.engines.planning import Plan, Planner
from bulksift.mr.engines.scratch import compute_fingerprint, open_local_scratch, remove_attempts
from bulksift.mr.engines.sources import compute_code_digest
from bulksift.mr.engines.workspace import Workspace
from bulksift.mr.settings import MAX_SHARDS, Settings

_SERIAL_ENGINE = "bulksift.mr.engines.local:SerialEngine"
_MAX_SERIAL_BYTES = 2**20  # for less mail, starting workers takes longer than they save
log = logging.getLogger(__name__)


class Runtime:
    """A context manager that owns the engines of one command, shares them among its pipelines, and then stops them.

    Without a `runner`, each pipeline runs locally: in this process if its input is small, and otherwise on all cores.
    """

    def __init__(self, runner: str | None = None, progress: Progress = ignore_progress) -> None:
        if runner not in (None, *ENGINES):
            raise InputError(f"unknown runner {runner}; the runners are {', '.join(ENGINES)}")

        self._runner = runner
        self.progress = progress
        self._engines: dict[str, Engine] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for engine in self._engines.values():
            engine.close()

    def _get_engine(self, class_path: str, settings: Settings) -> Engine:
        """Return the engine of the class at `class_path`, creating the engine from `settings` on first use."""
        if class_path not in self._engines:
            self._engines[class_path] = resolve_name(class_path)(settings, self.progress)
        return self._engines[class_path]

    @contextmanager
    def open_workspace(
        self,
        planner: Planner,
        output_path: str | None,
        settings: Settings,
        task_id: str,
        shard_bytes: int = 2**40,
        allow_local_fallback: bool = False,
    ) -> Iterator[tuple[Workspace, Plan]]:
        """Yield a `Workspace` and the `Plan` that `planner` returns.

        The scratch directory is a sibling of `output_path`, so that a rerun can resume from it. `task_id` identifies
        all dependencies of the stages' output other than the input files and `settings`. The default shard count limits
        each shard to about `shard_bytes` of raw mail. If `allow_local_fallback` is true, an input below
        `hadoop.local_mb` runs locally instead of on the cluster.
        """
        runner = self._runner or "local"
        plan = planner(self._get_engine(ENGINES[runner], settings).target_split_count)
        if runner == "hadoop" and allow_local_fallback and plan.cost < settings.hadoop.local_mb * 2**20:
            runner = "local"
            plan = planner(self._get_engine(ENGINES[runner], settings).target_split_count)

        is_serial = not self._runner and plan.cost <= _MAX_SERIAL_BYTES
        engine = self._get_engine(_SERIAL_ENGINE if is_serial else ENGINES[runner], settings)
        shard_count = settings.execution.shards or min(
            max(engine.choose_shard_count(plan.messages), -(-plan.cost // shard_bytes)), MAX_SHARDS
        )

        with open_local_scratch(output_path) as scratch_directory:
            attempt_id = compute_fingerprint(
                task_id,
                scratch_directory,
                plan.fingerprint,
                runner,
                shard_count,
                settings.get_result_settings(),
                compute_code_digest(),
            )
            remove_attempts(scratch_directory, excluded_name=attempt_id)
            directory = engine.open_scratch(f"{scratch_directory}/{attempt_id}", output_path)
            log.info("%s runner: %d splits, %d shards, scratch in %s", runner, len(plan.splits), shard_count, directory)

            context = Context(settings.get_result_settings(), shard_count, runner)
            try:
                yield (
                    Workspace(engine, directory, f"{scratch_directory}/{attempt_id}", context, self.progress, plan),
                    plan,
                )
            except BaseException:
                engine.close()  # before the scratch directory is removed
                raise
