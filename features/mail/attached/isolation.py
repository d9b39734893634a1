"""Opens PDFs and images in a subprocess.

Their decoders are large C libraries, and the files are untrusted. A file that crashes a decoder, or exceeds the time or
memory limit, terminates only the subprocess, and is then identified by its digest alone.
"""

import atexit
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from bulksift.features.core.caching import measure_bytes
from bulksift.features.core.errors import JobError
from bulksift.features.core.length_prefix import FrameFormat, TruncatedFrameError
from bulksift.features.mail import limits

READY = b"\0"  # the process writes this once it has imported its libraries
REQUEST_FORMAT = FrameFormat("little", metadata_format="d")  # a file, with its timeout in CPU seconds
RESPONSE_FORMAT = FrameFormat("little")  # a `Content` as MessagePack
_CACHE_BYTES = 16 * 2**20  # messages of one campaign often have the same attachment


class Content(msgspec.Struct, array_like=True):
    """The content extracted from a file."""

    text: str = ""
    links: list[str] = []
    qr_texts: list[str] = []  # the decoded text of its QR codes
    perceptual_hash: list[int] = []  # the terms of an image's perceptual hash
    min_side_pixels: int = 0  # the shorter side of an image


class _Result(NamedTuple):
    """The cached outcome of one request to the subprocess."""

    content: Content
    valid_up_to_seconds: float = math.inf  # the timeout that expired, if one did; a longer one needs a new attempt


@dataclass(slots=True)
class _Budget:
    """The CPU timeout for each remaining file of the current message."""

    file_seconds: float


_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def set_attachment_timeout(file_seconds: float) -> Iterator[None]:
    """Set the CPU timeout per attachment to `file_seconds`, instead of `limits.MAX_FILE_SECONDS`, in this context.

    The context covers the parsing of one message. After one file times out, or if `file_seconds` is 0,
    `extract_content_in_subprocess` returns only cached contents.
    """
    token = _budget.set(_Budget(file_seconds))
    try:
        yield
    finally:
        _budget.reset(token)


class _DecoderClient:
    """A caching client of the subprocess, which starts on first use and exits when its stdin is closed."""

    def __init__(self) -> None:
        self._results: dict[str, _Result] = {}
        self._byte_count = 0
        self.reset_process_state()

    def reset_process_state(self) -> None:
        """Replace the lock and drop the process handle, which a forked child must not share with its parent."""
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_ready = False

    def _read_response(self) -> bytes | None:
        """Read one response payload from the subprocess. Return None at EOF."""
        assert self._process and self._process.stdout
        return next(RESPONSE_FORMAT.read_payloads(self._process.stdout), None)

    def _get_or_start_process(self) -> subprocess.Popen[bytes]:
        """Start the subprocess if it is not running, wait until it writes `READY`, and return its `Popen` handle.

        If a signal interrupts the wait, the next call waits again. Raise `JobError` if the subprocess fails to start.
        """
        command = [sys.executable, "-P", "-m", f"{__package__}.opener"]

        if self._process is None or self._process.poll() is not None:
            search_path = os.pathsep.join(filter(None, sys.path))
            environment = {**os.environ, "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self._is_ready = False
            self._process = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)

        assert self._process.stdout
        if not self._is_ready and self._process.stdout.read(len(READY)) != READY:
            self.stop()
            raise JobError(f"PDFs and images cannot be opened; to see why, run {' '.join(command)}")

        self._is_ready = True
        return self._process

    def stop(self) -> None:
        """Kill and reap the subprocess, if there is one."""
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()

    def _request_content(self, file_bytes: bytes, timeout_seconds: float) -> _Result:
        """Send `file_bytes` to the subprocess with a CPU timeout of `timeout_seconds`, and return the `_Result`.

        Its `content` is empty if the subprocess crashes or times out.
        """
        process = self._get_or_start_process()
        assert process.stdin

        try:
            process.stdin.write(REQUEST_FORMAT.encode_frame(file_bytes, timeout_seconds))
            process.stdin.flush()
            return _Result(msgspec.msgpack.decode(self._read_response() or b"", type=Content))
        except BaseException as error:
            self.stop()
            if not isinstance(error, BrokenPipeError | TruncatedFrameError | msgspec.DecodeError):
                raise

        has_timed_out = process.returncode == -signal.SIGPROF
        return _Result(Content(), timeout_seconds if has_timed_out else math.inf)

    def _store_result(self, digest: str, result: _Result) -> None:
        """Cache `result` under `digest`. If the cache size would then exceed `_CACHE_BYTES`, clear the cache first."""
        entry_bytes = measure_bytes((digest, result, msgspec.structs.astuple(result.content)))
        if self._byte_count + entry_bytes > _CACHE_BYTES:
            self._results.clear()
            self._byte_count = 0

        self._byte_count += entry_bytes
        self._results[digest] = result

    def __call__(self, file_bytes: bytes, digest: str) -> Content:
        """Return the `Content` of the PDF or image `file_bytes`, cached under `digest`.

        After a timeout, set `file_seconds` of the current `_Budget` to 0, so that no later file of the message is sent
        to the subprocess.
        """
        budget = _budget.get() or _Budget(limits.MAX_FILE_SECONDS)

        with self._lock:
            result = self._results.get(digest, _Result(Content(), valid_up_to_seconds=0))
            if result.valid_up_to_seconds < budget.file_seconds:
                result = self._request_content(file_bytes, budget.file_seconds)
                self._store_result(digest, result)

        if result.valid_up_to_seconds < math.inf:
            budget.file_seconds = 0
        return result.content


extract_content_in_subprocess = _DecoderClient()
atexit.register(extract_content_in_subprocess.stop)
os.register_at_fork(after_in_child=extract_content_in_subprocess.reset_process_state)
