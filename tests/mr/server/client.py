"""A test server launcher and a minimal spamd client."""

import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.helpers import COMMAND


@contextmanager
def run_server(model, *options):
    """Start `bulksift serve` with `model` and `options`, and yield the process and its address."""
    with subprocess.Popen(
        [*COMMAND, "serve", "--model", model, *map(str, options or ("--port", 0))], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            endpoint = process.stderr.readline().removeprefix("listening on ").strip()
            yield process, endpoint if "/" in endpoint else ("127.0.0.1", int(endpoint.rpartition(":")[2]))
        finally:
            process.terminate()


def connect_client(address):
    client = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    client.settimeout(20)
    client.connect(address)
    return client


def exchange_bytes(address, request):
    with connect_client(address) as client:
        client.sendall(request)
        client.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: client.recv(2**20), b""))


def send_request(address, command, message):
    """Send `command` with `message` to `address` and return the response header and body."""
    return exchange_bytes(
        address, b"%s SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (command.encode(), len(message), message)
    ).split(b"\r\n\r\n", 1)


def list_workers(process):
    return list(map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()))
