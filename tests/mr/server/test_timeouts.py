import signal
from types import SimpleNamespace

import pytest

from bulksift.features.parser import MessageParser
from bulksift.mr.server import timeouts

MESSAGE = b"From: a@x.example\nSubject: s\n\n" + b"word " * 20_000


@pytest.fixture(autouse=True)
def alarm_handler():
    previous_handler = signal.signal(signal.SIGALRM, timeouts.raise_timeout)
    yield
    signal.signal(signal.SIGALRM, previous_handler)


def build_parser(max_bytes):
    """Return a parser whose timer expires on any input of more than `max_bytes`."""

    def read_bytes(source, raw):
        assert signal.getitimer(signal.ITIMER_REAL)[0] > 0
        if len(raw) > max_bytes:
            signal.raise_signal(signal.SIGALRM)
        return MessageParser().parse_bytes(source, raw)

    return SimpleNamespace(parse_bytes=read_bytes)


@pytest.mark.parametrize("max_bytes", [len(MESSAGE), 2**16, 2**12])
def test_the_longest_prefix_that_does_not_time_out_is_read(max_bytes, caplog):
    message = timeouts.parse_with_timeout(build_parser(max_bytes), MESSAGE)

    assert (message.sender, message.size, message.problem) == ("a@x.example", max_bytes, "")
    assert len(caplog.records) == (max_bytes < len(MESSAGE))


def test_a_timeout_of_every_attempt_is_raised():
    with pytest.raises(timeouts.Timeout):
        timeouts.parse_with_timeout(build_parser(0), MESSAGE)

    assert signal.getitimer(signal.ITIMER_REAL)[0] == 0
