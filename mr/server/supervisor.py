"""The supervisor process: opens the listener, restarts dead workers, and replaces them all for a new model.

It loads each model once and then forks the workers, so they share the model's memory.
"""

import errno
import logging
import os
import select
import signal
import socket as sockets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bulksift.features.core.errors import InputError
from bulksift.mr.io.paths import is_remote_path
from bulksift.mr.server.metrics import SLOT_COUNT, Metrics
from bulksift.mr.server.reloading import ModelReloader
from bulksift.mr.server.worker import DRAIN_SIGNAL, Worker
from bulksift.mr.settings import Execution

_BACKLOG = 1024
_POLL_INTERVAL_SECONDS = 0.5
_HDFS_POLL_INTERVAL_SECONDS = 30
log = logging.getLogger(__name__)


@contextmanager
def _open_listener(socket_path: str | None, host: str, port: int | None) -> Iterator[sockets.socket]:
    """Yield a non-blocking listener on the Unix socket `socket_path`, or on `host` and `port` if that is None."""
    try:
        if socket_path is None:
            family = sockets.AF_INET6 if ":" in host else sockets.AF_INET
            listener = sockets.create_server((host, port or 0), family=family, backlog=_BACKLOG)
        else:
            with sockets.socket(sockets.AF_UNIX) as probe:  # a killed server leaves a stale socket file
                if Path(socket_path).is_socket() and probe.connect_ex(socket_path) == errno.ECONNREFUSED:
                    os.unlink(socket_path)
            listener = sockets.socket(sockets.AF_UNIX)
            listener.bind(socket_path)
            os.chmod(socket_path, 0o660)
            listener.listen(_BACKLOG)
    except (OSError, OverflowError) as error:
        raise InputError(f"{socket_path or f'{host}:{port}'}: cannot listen there ({error})") from error

    with listener:
        listener.setblocking(False)
        try:
            yield listener
        finally:
            if socket_path:
                Path(socket_path).unlink(missing_ok=True)


class _Supervisor:
    """Runs `worker_count` worker processes with the latest model at `model_path`."""

    def __init__(self, model_path: str, worker_count: int) -> None:
        self._worker_count = worker_count
        self.metrics = Metrics()
        self._reloader = ModelReloader(model_path)
        self._slots_by_pid: dict[int, int] = {}  # the metrics slot of every live worker
        self._current_pids: set[int] = set()  # the workers that have the latest model
        self.metrics.model_count = 1

    def _start_worker(self, listener: sockets.socket, metrics_server: Any) -> None:
        """Fork a worker that accepts connections on `listener`. The child closes its copy of `metrics_server`."""
        slot = min(set(range(SLOT_COUNT)) - set(self._slots_by_pid.values()))
        supervisor_pid = os.getpid()

        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT, DRAIN_SIGNAL))
        pid = os.fork()
        if pid == 0:
            exit_status = 1
            try:
                if metrics_server:
                    metrics_server.server_close()
                Worker(listener, self._reloader.model, partial(self.metrics.count_request, slot)).run(supervisor_pid)
                exit_status = 0
            finally:
                os._exit(exit_status)

        self._slots_by_pid[pid] = slot
        self._current_pids.add(pid)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def maintain_workers(self, listener: sockets.socket, metrics_server: Any) -> None:
        """Reap exited workers, and fork new workers until `_worker_count` of them run the latest model.

        `listener` and `metrics_server` are passed to `_start_worker`.
        """
        exited_pids = [pid for pid in self._slots_by_pid if os.waitpid(pid, os.WNOHANG)[0]]
        for pid in exited_pids:
            del self._slots_by_pid[pid]
            if pid in self._current_pids:
                self._current_pids.remove(pid)
                self.metrics.restart_count += 1
                log.warning("a worker exited unexpectedly; starting a replacement")

        while len(self._current_pids) < self._worker_count and len(self._slots_by_pid) < SLOT_COUNT:
            self._start_worker(listener, metrics_server)

    def reload_model(self) -> bool:
        """Reload the model if it has changed, and return whether it was replaced.

        The old workers finish their requests. New connections wait in the listen backlog until new workers start.
        """
        if not self._reloader.reload_model_if_changed():
            return False

        for pid in self._current_pids:
            os.kill(pid, DRAIN_SIGNAL)
        self._current_pids = set()
        self.metrics.model_count += 1
        return True

    def stop_workers(self) -> None:
        """Send SIGTERM to every worker, and wait for all of them to exit."""
        for pid in self._slots_by_pid:
            os.kill(pid, signal.SIGTERM)
        for pid in self._slots_by_pid:
            os.waitpid(pid, 0)


def serve(
    model: str | os.PathLike[str],
    *,
    socket: str | os.PathLike[str] | None = None,
    port: int | None = None,
    host: str = "127.0.0.1",
    workers: int = 0,
    metrics_port: int | None = None,
    announce: Callable[[str], None] = log.info,
) -> None:
    """Serve spamd clients with `model` until SIGTERM or SIGINT.

    Listens on the Unix socket `socket`, or on `host` and `port`, with `workers` processes (0 for one per usable core).
    Exports Prometheus metrics on `metrics_port`, and passes status messages to `announce`. Call this in the main
    thread, with no other thread running.
    """
    if (socket is None) == (port is None) or not 0 <= workers <= SLOT_COUNT // 4:
        raise InputError(f"specify either a socket or a port, and at most {SLOT_COUNT // 4} workers")

    model_path = os.fspath(model)
    supervisor = _Supervisor(model_path, workers or Execution().usable_cores)
    try:
        metrics_server = None if metrics_port is None else supervisor.metrics.create_server(host, metrics_port)
    except (OSError, OverflowError) as error:
        raise InputError(f"{host}:{metrics_port}: cannot listen there ({error})") from error

    socket_path = None if socket is None else os.fspath(socket)
    stop_signals: list[int] = []
    with _open_listener(socket_path, host, port) as listener, ExitStack() as cleanup:
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            previous_handler = signal.signal(signal_number, lambda number, _: stop_signals.append(number))
            cleanup.callback(signal.signal, signal_number, previous_handler)
        cleanup.callback(supervisor.stop_workers)

        supervisor.maintain_workers(listener, metrics_server)
        announce(f"listening on {os.fspath(socket) if socket else '{}:{}'.format(*listener.getsockname())}")

        poll_interval = _HDFS_POLL_INTERVAL_SECONDS if is_remote_path(model_path) else _POLL_INTERVAL_SECONDS
        last_poll_time = time.monotonic()
        while not stop_signals:
            if select.select([metrics_server] if metrics_server else [], [], [], 0.1)[0] and metrics_server:
                metrics_server.handle_request()
            if time.monotonic() - last_poll_time >= poll_interval:
                if supervisor.reload_model():
                    announce("loaded a new model")
                last_poll_time = time.monotonic()
            supervisor.maintain_workers(listener, metrics_server)
