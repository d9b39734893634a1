"""A worker process that serves spamd requests.

It multiplexes its connections, so a slow client costs only its buffer. It accepts a connection only between two
messages, so a busy worker leaves new connections to an idle one. Requests that are ready together are classified as a
batch, at a third of the cost per message; no request waits for another to arrive.
"""

import logging
import math
import os
import selectors
import signal
import socket
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from bulksift.features.mail.message import Message
from bulksift.models.categories import CATEGORIES
from bulksift.models.learn.model import Model
from bulksift.models.learn.output import format_campaign_id
from bulksift.models.learn.verdicts import BASES, VERDICTS
from bulksift.mr.server import protocol
from bulksift.mr.server.timeouts import Timeout, limit_time, parse_with_timeout, raise_timeout

MAX_SCORED_BYTES = 32 * 2**20  # a larger message is `unknown` without parsing; few mail servers accept more
MAX_RECEIVED_BYTES = 64 * 2**20  # a larger message gets a temporary failure
_MAX_BUFFERED_BYTES = 256 * 2**20  # total of all incomplete requests and unsent responses
_SCORING_TIMEOUT_SECONDS = 5  # timeout for classifying a parsed batch; far below any mail server's timeout
CONNECTION_TIMEOUT_SECONDS = 30
SHUTDOWN_TIMEOUT_SECONDS = 3  # grace period for in-flight requests after SIGTERM
DRAIN_SIGNAL = signal.SIGUSR1  # asks a worker to drain and exit, because one with a newer model replaces it
_MAX_BATCH_DELAY_SECONDS = 0.01  # maximum wait of a parsed message while others are parsed; enough for about fifty
_MAX_CONNECTIONS = 900  # the usual limit is 1,024 file descriptors per process
log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Connection:
    """The socket, deadline and buffers of one client connection."""

    client: socket.socket
    deadline: float
    request_buffer: bytearray = field(default_factory=bytearray)
    request: protocol.Request | None = None
    response_buffer: memoryview | None = None  # the unsent bytes of the response; None until there is a response
    may_have_unread_input: bool = False  # closing with unread input would reset the connection and discard the response


class _PendingRequest(NamedTuple):
    """A request whose message is parsed but not yet classified."""

    connection: _Connection
    request: protocol.Request
    raw_message: bytes
    message: Message
    start_time: float


class Worker:
    """Serves requests until it is signalled or its supervisor exits, and then finishes the in-flight requests."""

    def __init__(self, listener: socket.socket, model: Model, count_request: Callable[[str, float], None]) -> None:
        self._listener = listener
        self._model = model
        self._count_request = count_request

        self._selector = selectors.DefaultSelector()
        self._connections: dict[int, _Connection] = {}  # by file descriptor, oldest first
        self._pending_requests: list[_PendingRequest] = []
        self._buffered_bytes = 0
        self._shutdown_deadline = math.inf

    def _classify_messages(self, messages: list[Message]) -> list[protocol.MessageVerdict]:
        """Return the classification of each of `messages`. Raise `Timeout` after `_SCORING_TIMEOUT_SECONDS`."""
        with limit_time(_SCORING_TIMEOUT_SECONDS):
            predictions = self._model.classify_messages(messages)
            scoring_index = self._model.scoring_index

        columns = (predictions[name].tolist() for name in ("verdict", "score", "basis", "campaign", "category"))
        return [
            protocol.MessageVerdict(
                VERDICTS[verdict],
                None if math.isnan(score) else round(score, 4),
                BASES[basis],
                scoring_index.get_kind(campaign) if scoring_index and campaign else None,
                format_campaign_id(campaign) if campaign else None,
                CATEGORIES[category],
            )
            for verdict, score, basis, campaign, category in zip(*columns, strict=True)
        ]

    def _send_failure_response(self, connection: _Connection, error: BaseException, start_time: float) -> None:
        """Send a temporary failure response on `connection`, and record the latency since `start_time`.

        Only the type of `error` is logged, because the exception message may contain text from the mail.
        """
        log.warning("a message of %d bytes was not scored: %s", len(connection.request_buffer), type(error).__name__)
        self._send_response(connection, protocol.TEMPORARY_FAILURE, "temporary_failure", start_time)

    def _enqueue_request(self, connection: _Connection, request: protocol.Request, start_time: float) -> None:
        """Parse the message of `request`, fully received on `connection` at `start_time`, and add it to the batch.

        Classify the batch if its oldest request has waited longer than `_MAX_BATCH_DELAY_SECONDS`. Respond immediately
        if parsing fails or the message exceeds `MAX_SCORED_BYTES`.
        """
        raw_message = bytes(memoryview(connection.request_buffer)[request.message_offset :][: request.length])
        try:
            if request.is_compressed:
                decompressor = zlib.decompressobj()
                raw_message = decompressor.decompress(raw_message, MAX_RECEIVED_BYTES)
                if not decompressor.eof:
                    raise EOFError
            is_scorable = len(raw_message) <= MAX_SCORED_BYTES
            message = parse_with_timeout(self._model.parser, raw_message) if is_scorable else None
        except (Exception, Timeout) as error:
            self._send_failure_response(connection, error, start_time)
            return

        if message is None:
            response = protocol.build_response(request, raw_message, protocol.MessageVerdict())
            self._send_response(connection, response, "unknown", start_time)
            return

        self._pending_requests.append(_PendingRequest(connection, request, raw_message, message, start_time))
        if time.monotonic() - self._pending_requests[0].start_time > _MAX_BATCH_DELAY_SECONDS:
            self._score_pending_requests()

    def _process_batch(self, batch: list[_PendingRequest]) -> None:
        """Classify `batch` and send the responses.

        After an error, each request is retried individually, so that only the faulty one fails.
        """
        try:
            classifications = self._classify_messages([pending.message for pending in batch])
        except (Exception, Timeout) as error:
            if len(batch) == 1:
                self._send_failure_response(batch[0].connection, error, batch[0].start_time)
            else:
                for pending in batch:
                    self._process_batch([pending])
            return

        for pending, classification in zip(batch, classifications, strict=True):
            response = protocol.build_response(pending.request, pending.raw_message, classification)
            self._send_response(pending.connection, response, classification.verdict, pending.start_time)

    def _score_pending_requests(self) -> None:
        """Classify and respond to the pending requests whose connections are still open, and clear the queue."""
        batch = [pending for pending in self._pending_requests if pending.connection.client.fileno() >= 0]
        self._pending_requests = []
        if batch:
            self._process_batch(batch)

    def _close_connection(self, connection: _Connection) -> None:
        """Unregister and close `connection`, and subtract the size of its buffers from `_buffered_bytes`."""
        self._buffered_bytes -= len(connection.request_buffer) + len(connection.response_buffer or b"")
        del self._connections[connection.client.fileno()]
        self._selector.unregister(connection.client)
        connection.client.close()

    def _flush_response(self, connection: _Connection) -> None:
        """Send as much of `connection.response_buffer` as possible without blocking.

        Once the buffer is empty, close `connection`, or half-close it if `may_have_unread_input` is set.
        """
        assert connection.response_buffer is not None
        with suppress(BlockingIOError):
            sent_bytes = connection.client.send(connection.response_buffer)
            connection.response_buffer = connection.response_buffer[sent_bytes:]
            self._buffered_bytes -= sent_bytes

        if connection.response_buffer:
            self._selector.modify(connection.client, selectors.EVENT_WRITE)
        elif connection.may_have_unread_input:
            connection.client.shutdown(socket.SHUT_WR)
            self._selector.modify(connection.client, selectors.EVENT_READ)
        else:
            self._close_connection(connection)

    def _send_response(
        self, connection: _Connection, response: bytes, outcome: str = "", start_time: float = 0
    ) -> None:
        """Release the request buffer of `connection` and start sending `response`.

        A non-empty `outcome` is recorded in the metrics, with the latency since `start_time`.
        """
        if outcome:
            self._count_request(outcome, time.monotonic() - start_time)

        self._buffered_bytes += len(response) - len(connection.request_buffer)
        connection.request_buffer = bytearray()
        connection.response_buffer = memoryview(response)
        self._handle_io(connection, self._flush_response)

    def _receive_chunk(self, connection: _Connection) -> None:
        """Read one chunk from `connection`, then enqueue a complete request or respond to an invalid request.

        If `_buffered_bytes` exceeds `_MAX_BUFFERED_BYTES`, drop the connection with the largest buffers.
        """
        chunk = connection.client.recv(2**20)
        now = time.monotonic()
        if connection.response_buffer is not None or not (chunk or connection.request_buffer):
            return None if chunk else self._close_connection(connection)

        connection.request_buffer += chunk
        self._buffered_bytes += len(chunk)
        connection.may_have_unread_input = bool(chunk)

        try:
            request = connection.request = connection.request or protocol.parse_request(connection.request_buffer)
        except protocol.BadRequest:
            return self._send_response(connection, protocol.PROTOCOL_ERROR, "bad_request", now)
        if request and request.command == b"TELL":
            return self._send_response(connection, protocol.UNAVAILABLE, "bad_request", now)
        if request and request.command in (b"PING", b"SKIP"):
            return self._send_response(connection, protocol.PONG if request.command == b"PING" else b"")

        received_bytes = len(connection.request_buffer) - request.message_offset if request else 0
        if request and (not chunk if request.length is None else received_bytes >= request.length):
            connection.may_have_unread_input = request.length is not None and received_bytes > request.length
            return self._enqueue_request(connection, request, now)

        if not chunk:  # a truncated message gets no verdict
            return self._send_response(connection, protocol.PROTOCOL_ERROR, "bad_request", now)
        if max(received_bytes, (request and request.length) or 0) > MAX_RECEIVED_BYTES:
            return self._send_response(connection, protocol.TEMPORARY_FAILURE, "temporary_failure", now)
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            largest_connection = max(
                self._connections.values(),
                key=lambda candidate: len(candidate.request_buffer) + len(candidate.response_buffer or b""),
            )
            self._drop_connection(largest_connection)
        return None

    def _drop_connection(self, connection: _Connection) -> None:
        """Close `connection`. If it has no response yet, count a timeout and try to send a temporary failure."""
        if connection.response_buffer is None:
            self._count_request("timeout", 0)
            with suppress(OSError):
                connection.client.send(protocol.TEMPORARY_FAILURE)
        self._close_connection(connection)

    def _handle_io(self, connection: _Connection, handler: Callable[[_Connection], None] | None = None) -> None:
        """Call `handler` on `connection`, and close `connection` if the client has disconnected.

        `handler` defaults to `_flush_response` if the response buffer is not empty, and to `_receive_chunk` otherwise.
        """
        handler = handler or (self._flush_response if connection.response_buffer else self._receive_chunk)
        try:
            handler(connection)
        except BlockingIOError:
            pass
        except OSError:  # the client disconnected
            self._close_connection(connection)

    def _accept_connection(self) -> bool:
        """Accept one connection from the listener, and return whether a connection was accepted."""
        try:
            client, _ = self._listener.accept()
        except OSError:  # the backlog is empty, or another worker accepted first
            return False

        if len(self._connections) >= _MAX_CONNECTIONS:
            self._drop_connection(next(iter(self._connections.values())))  # the oldest

        client.setblocking(False)
        connection = _Connection(client, time.monotonic() + CONNECTION_TIMEOUT_SECONDS)
        self._connections[client.fileno()] = connection
        self._selector.register(client, selectors.EVENT_READ)
        self._handle_io(connection)
        return True

    def run(self, supervisor_pid: int) -> None:
        """Run the event loop until SIGTERM, `DRAIN_SIGNAL` or the exit of `supervisor_pid`, then drain connections."""

        def begin_shutdown(signal_number: int, _: object) -> None:
            """Handle `signal_number` by setting the shutdown deadline.

            The timeout is `SHUTDOWN_TIMEOUT_SECONDS` for SIGTERM, and `CONNECTION_TIMEOUT_SECONDS` for `DRAIN_SIGNAL`.
            """
            timeout = SHUTDOWN_TIMEOUT_SECONDS if signal_number == signal.SIGTERM else CONNECTION_TIMEOUT_SECONDS
            self._shutdown_deadline = time.monotonic() + timeout

        signal.signal(signal.SIGALRM, raise_timeout)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for signal_number in (signal.SIGTERM, DRAIN_SIGNAL):
            signal.signal(signal_number, begin_shutdown)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

        self._selector.register(self._listener, selectors.EVENT_READ)
        while self._listener.fileno() >= 0 or self._connections:
            for key, _ in self._selector.select(0.2):
                if key.fileobj is self._listener:
                    while self._accept_connection() and self._pending_requests:
                        pass
                elif key.fd in self._connections:
                    self._handle_io(self._connections[key.fd])
            self._score_pending_requests()

            now = time.monotonic()
            while self._connections:
                oldest_connection = next(iter(self._connections.values()))
                if min(oldest_connection.deadline, self._shutdown_deadline) >= now:
                    break
                self._drop_connection(oldest_connection)

            if self._listener.fileno() >= 0 and (self._shutdown_deadline < math.inf or os.getppid() != supervisor_pid):
                self._selector.unregister(self._listener)
                self._listener.close()
