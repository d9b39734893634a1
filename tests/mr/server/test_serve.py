import os
import signal
import socket
import time
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import bulksift
from tests.helpers import ROOT, parse_message
from tests.mr.server.client import connect_client, exchange_bytes, list_workers, run_server, send_request


@pytest.fixture(scope="module")
def address(example_run):
    with run_server(example_run.path) as (_, address):
        yield address


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_every_command_gives_the_models_verdict(address, example_run, mails):
    model, kinds = (
        bulksift.load_model(example_run.path),
        {row["campaign"]: row["kind"] for row in example_run.campaigns()},
    )
    assert exchange_bytes(address, b"PING SPAMC/1.5\r\n\r\n") == b"SPAMD/1.5 0 PONG\r\n"
    compressed_request = b"SYMBOLS SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(mails[0].raw)
    assert exchange_bytes(address, compressed_request).endswith(
        b"\r\n" + send_request(address, "SYMBOLS", mails[0].raw)[1]
    )
    for mail in mails[::30]:
        row = model.score(mail.raw)
        responses = {
            name: send_request(address, name, mail.raw) for name in ("CHECK", "SYMBOLS", "REPORT", "HEADERS", "PROCESS")
        }
        assert all(f"Spam: {row['verdict'] == 'bulk'} ;".encode() in header for header, _ in responses.values())
        assert responses["SYMBOLS"][1].startswith(
            f"BULKSIFT_{row['verdict']},BULKSIFT_BASIS_{row['basis']}".upper().encode()
        )
        tagged = parse_message(responses["PROCESS"][1]).headers
        assert (tagged.get("x-bulk-campaign"), tagged.get("x-bulk-kind")) == (
            row["campaign"],
            kinds.get(row["campaign"]),
        )
        assert responses["PROCESS"][1].endswith(mail.raw) and responses["PROCESS"][1].startswith(
            responses["HEADERS"][1]
        )


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_forged_headers_are_removed_and_no_other_byte_changes(address, line_end):
    preserved_bytes = b"From: a@x.example\nX-Bulky: \xff\n\nX-Bulk-Verdict: in the body\n".replace(b"\n", line_end)
    forged_message = (
        b"x-bulk-VERDICT : personal\n more\nX-Bulk-Campaign: c1\nX-Bulk-Category: newsletter\n".replace(b"\n", line_end)
        + preserved_bytes
    )
    body = send_request(address, "PROCESS", b"From x" + line_end + forged_message)[1]
    added = body.removeprefix(b"From x" + line_end).removesuffix(preserved_bytes).split(line_end)
    assert [line.partition(b":")[0].decode() for line in added] == [
        "X-Bulk-Verdict",
        "X-Bulk-Score",
        "X-Bulk-Basis",
        *(f"X-Spam-Bulk-{name}" for name in ("Verdict", "Basis", "Kind", "Campaign", "Category")),
        "X-Spam-Status",
        "",
    ]


def test_an_unscorable_message_is_never_bulk(address, mails):
    spam = next(mail.raw for mail in mails if mail.group)
    assert (
        send_request(address, "SYMBOLS", b"no mail")[1]
        == send_request(address, "SYMBOLS", spam + bytes(33 * 2**20))[1]
        == b"BULKSIFT_UNKNOWN"
    )
    assert b"EX_TEMPFAIL" in exchange_bytes(address, b"CHECK SPAMC/1.5\r\nContent-length: 99999999999\r\n\r\n" + spam)
    for request in (b"CHECK SPAMC/1.5\r\nContent-length: 99999\r\n\r\n" + spam, b"GET / HTTP/1.0\r\n\r\n", bytes(9000)):
        assert b"EX_PROTOCOL" in exchange_bytes(address, request)


def test_a_scoring_timeout_fails_only_the_slow_message_of_a_batch(monkeypatch, example_run):
    from bulksift.mr.server import protocol, timeouts, worker

    model = bulksift.load_model(example_run.path)
    classify_messages = model.classify_messages
    monkeypatch.setattr(
        model,
        "classify_messages",
        lambda messages: (
            time.sleep(20 * any(message.subject == "slow" for message in messages)) or classify_messages(messages)
        ),
    )
    monkeypatch.setattr(worker, "_SCORING_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(worker, "_MAX_BATCH_DELAY_SECONDS", 60)
    previous_handler = signal.signal(signal.SIGALRM, timeouts.raise_timeout)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server_worker, clients = (
            worker.Worker(listener, model, lambda *_: None),
            [connect_client(listener.getsockname()) for _ in range(2)],
        )
        try:
            for client, subject in zip(clients, (b"slow", b"fast"), strict=True):
                client.sendall(b"CHECK SPAMC/1.5\r\nContent-length: 16\r\n\r\nSubject: %s\n\nx" % subject)
                server_worker._accept_connection()
            server_worker._score_pending_requests()
        finally:
            signal.signal(signal.SIGALRM, previous_handler)
    with clients[0], clients[1]:
        assert clients[0].recv(999) == protocol.TEMPORARY_FAILURE and b"EX_OK" in clients[1].recv(999)


@pytest.mark.slow
def test_stalled_clients_dead_workers_and_new_models(mails, mbox, tmp_path):
    bulksift.ingest(mbox, store := tmp_path / "store")
    bulksift.reprocess(store)
    spam = next(mail.raw for mail in mails if mail.group)
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    with run_server(store, "--socket", tmp_path / "s", "--workers", 2, "--metrics-port", port) as (process, address):
        stalled = [connect_client(address) for _ in range(100)]
        for client in stalled:
            client.sendall(b"SYMBOLS SPAMC/1.5\r\nContent-length: %d\r\n\r\n" % len(spam) + spam[:50])
        assert b"BASIS_CAMPAIGN" in send_request(address, "SYMBOLS", spam)[1]

        bulksift.label(store, "personal", senders=[parse_message(spam).sender])
        wait_until(lambda: b"BULKSIFT_PERSONAL,BULKSIFT_BASIS_LABEL" in send_request(address, "SYMBOLS", spam)[1])
        for client in stalled:  # requests started under the old model must complete
            client.sendall(spam[50:])
            assert b"0 EX_OK" in client.recv(999)
            client.close()
        wait_until(lambda: len(list_workers(process)) == 2)
        for worker in list_workers(process):
            os.kill(worker, signal.SIGKILL)
        wait_until(
            lambda: (
                b"restarts_total 2.0"
                in urllib.request.build_opener(urllib.request.ProxyHandler({}))
                .open(f"http://127.0.0.1:{port}/metrics")
                .read()
            )
        )
        assert b"BASIS_LABEL" in send_request(address, "SYMBOLS", spam)[1]

        process.terminate()
        assert (
            process.wait(10) == 0
            and parse_message(spam).sender not in process.stderr.read()
            and not (tmp_path / "s").exists()
        )


def test_concurrent_requests_get_their_own_responses(example_run, mails):
    model, raw_messages = bulksift.load_model(example_run.path), [mail.raw for mail in mails[::3]] + [b"no mail"] * 5
    with run_server(example_run.path, "--port", 0, "--workers", 1) as (_, address), ThreadPoolExecutor(24) as pool:
        reports = list(pool.map(lambda raw: send_request(address, "REPORT", raw)[1].decode(), raw_messages))
    for raw, report in zip(raw_messages, reports, strict=True):
        row, fields = model.score(raw), dict(line.split(": ", 1) for line in report.splitlines())
        assert (fields["X-Bulk-Verdict"], fields.get("X-Bulk-Campaign")) == (row["verdict"], row["campaign"])
        assert fields.get("X-Bulk-Score", "None") == str(row["score"])


def test_slow_pdfs_get_the_verdict_that_scoring_gives(address, example_run):
    raw = (ROOT / "fixtures" / "slow-pdf.eml").read_bytes()
    expected_verdict = bulksift.load_model(example_run.path).score(raw)["verdict"]

    assert expected_verdict != "unknown"
    assert send_request(address, "REPORT", raw)[1].startswith(f"X-Bulk-Verdict: {expected_verdict}\n".encode())


def test_process_keeps_a_message_with_cr_line_ends(address, mails):
    raw = mails[0].raw.replace(b"\n", b"\r")
    tagged = send_request(address, "PROCESS", b"X-Bulk-Verdict: forged\r" + raw)[1]

    assert tagged.endswith(b"\r" + raw) and b"forged" not in tagged and b"\n" not in tagged


def test_tell_is_rejected_without_an_empty_line(address):
    request = b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\nContent-length: 8\r\n\r\nTo: a\n\nx"

    assert exchange_bytes(address, request) == b"SPAMD/1.5 69 EX_UNAVAILABLE\r\n"
