"""Mailbox and archive formats that mail clients, servers and exports produce."""

import gzip
import io
import zipfile
from compression import zstd

import cramjam
import pytest

import bulksift
from bulksift.features.mail import limits
from bulksift.features.mail.mailboxes import read_stream
from fixtures.generator.corpus import write_mbox
from tests.features.mail.test_mailboxes import FROM_LINE, build_tar, read_planned_mail, read_raw_messages
from tests.helpers import read_printed_rows, read_refusal, run_cli

MESSAGES = [b"From: a@x.example\nSubject: %d\n\nText %d\nof two lines" % (number, number) for number in range(8)]


def build_mbox(separator=FROM_LINE, messages=MESSAGES):
    return b"".join(separator + message + b"\n\n" for message in messages)


def build_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def compress_dovecot_lz4(data):
    blocks = [
        bytes(cramjam.lz4.compress_block(data[offset : offset + 64], store_size=False))
        for offset in range(0, len(data), 64)
    ]
    return b"Dovecot-LZ4\x0d\x2a\x9b\xc5\0\0\0\x40" + b"".join(len(block).to_bytes(4) + block for block in blocks)


def build_emlx(message):
    return b"%-10d\n%s<plist><dict><key>date-received</key>\n<integer>1700000000</integer>" % (len(message), message)


CONTAINERS = {
    "cr": build_mbox().replace(b"\n", b"\r"),
    "no first line": build_mbox()[len(FROM_LINE) :],
    "no first line, cr": build_mbox()[len(FROM_LINE) :].replace(b"\n", b"\r"),
    "nobody": build_mbox(b"From nobody\n"),
    "nobody, crlf": build_mbox(b"From nobody\n").replace(b"\n", b"\r\n"),
    "a name": build_mbox(b"From John Doe <j@b.example> Mon Sep  2 12:29:05 2002\n"),
    "german": build_mbox("From j@b.example Mo Mär  2 12:29:05 2026\n".encode()),
    "french": build_mbox("From j@b.example lun. 2 févr. 2026 12:29:05\n".encode()),
    "chinese": build_mbox("From - 2026年3月2日 12:29:05\n".encode()),
    "mmdf": b"".join(b"\1\1\1\1\n" + message + b"\n\1\1\1\1\n" for message in MESSAGES),
    "mmdf with envelopes": b"".join(b"\1\1\1\1\n" + FROM_LINE + message + b"\n\1\1\1\1\n" for message in MESSAGES),
    "takeout": build_zip({"Takeout/Mail/": "", "Takeout/Mail/All mail.mbox": build_mbox(), "__MACOSX/._x": "junk"}),
    "zip in gzip": gzip.compress(build_zip({f"{number}.eml": message for number, message in enumerate(MESSAGES)})),
    "zstd frames": zstd.compress(build_mbox()[:99]) + zstd.compress(build_mbox()[99:]),
    "emlx": build_tar({f"{number}.emlx": build_emlx(message) for number, message in enumerate(MESSAGES)}),
    "dovecot": build_tar(
        {
            f"cur/170000000{number}.M1.h:2,SZ": (gzip.compress, zstd.compress, compress_dovecot_lz4)[number % 3](
                message
            )
            for number, message in enumerate(MESSAGES)
        }
    ),
}


@pytest.mark.parametrize("container_name", CONTAINERS)
def test_each_container_yields_all_eight_messages(container_name, tmp_path):
    (tmp_path / "box").write_bytes(CONTAINERS[container_name])
    assert [delivery.raw for delivery in read_planned_mail(tmp_path)] == MESSAGES


@pytest.mark.parametrize("container_name", ["cr", "no first line", "nobody", "takeout"])
def test_a_large_mailbox_in_an_uncommon_format(container_name, tmp_path):
    large_messages = [message + b"\n" + bytes(range(33, 127)) * 2000 for message in MESSAGES]
    data = build_mbox(b"From nobody\n" if container_name == "nobody" else FROM_LINE, large_messages)
    variants = {
        "cr": data.replace(b"\n", b"\r"),
        "no first line": data[len(FROM_LINE) :],
        "takeout": build_zip({"m": data}),
    }
    (tmp_path / "box").write_bytes(variants.get(container_name, data))
    assert [delivery.raw for delivery in read_planned_mail(tmp_path)] == large_messages


def test_the_container_timestamp_is_used():
    times = [
        next(read_stream(io.BytesIO(CONTAINERS[container_name]), "x")).stored
        for container_name in ("a name", "emlx", "german")
    ]
    assert times == [1030969745, 1700000000, 0]


@pytest.mark.parametrize(
    "data",
    [CONTAINERS["takeout"], CONTAINERS["zstd frames"], compress_dovecot_lz4(MESSAGES[0]), build_emlx(MESSAGES[0])[:40]],
    ids=range(4),
)
def test_a_truncated_container_is_rejected(data):
    with pytest.raises(bulksift.InputError, match="box: truncated"):
        read_raw_messages(data[:-3])


def test_a_concatenated_tar_is_not_skipped():
    with pytest.raises(bulksift.InputError, match="ignore-zeros"):
        read_raw_messages(build_tar({"a": MESSAGES[0]}) * 2)


def test_a_single_message_is_not_split_at_separators_in_its_body():
    inner = b"\n\n" + FROM_LINE + MESSAGES[1]
    patch = b"\n\nFrom " + b"a" * 40 + b" Mon Sep 17 00:00:00 2001\n" + MESSAGES[1]
    attached = b"Content-Type: multipart/mixed; boundary=b\n\n--b" + inner + b"\n--b--"
    for name, data in (
        ("a.eml", MESSAGES[0] + inner),
        ("cur/1700000000.M1", MESSAGES[0] + inner),
        ("7", MESSAGES[0] + patch),
        ("7", attached),
    ):
        assert read_raw_messages(data, name) == [data]
    quoting_message = (
        MESSAGES[0] + b"\n\nFrom bo@x.example at 12:30:\n" + MESSAGES[1] + b"\n\nFrom the archive\n" + MESSAGES[2]
    )
    assert read_raw_messages(build_mbox(messages=[quoting_message, MESSAGES[3]])) == [quoting_message, MESSAGES[3]]


def add_content_length(body, length=None):
    return b"Subject: s\nContent-Length: %d\n\n%s" % (len(body) + 1 if length is None else length, body)


def test_mboxcl2_content_length_applies_unless_forged():
    messages_with_length = [
        add_content_length(body)
        for body in (b"a\n\n" + build_mbox()[:-2], b">From me", b"last\n\n" + FROM_LINE + MESSAGES[0])
    ]
    assert read_raw_messages(build_mbox(messages=messages_with_length)) == messages_with_length
    forged = add_content_length(b"x", len(b"x\n\n" + build_mbox(messages=MESSAGES[1:3])) - 1)
    for messages in (
        [MESSAGES[0], forged, *MESSAGES[1:3]],
        [forged, *MESSAGES[1:]],
        [add_content_length(b"x", 10**9), add_content_length(b"y", 0)],
    ):
        assert read_raw_messages(build_mbox(messages=messages)) == messages


def test_the_thunderbird_deleted_flag_applies_and_cannot_be_forged():
    flags = (
        b"X-Mozilla-Status: 0001\nX-Mozilla-Status2: 00000000\n",
        b"X-Account-Key: a\nX-UIDL: 1\nX-Mozilla-Status: 0009\n",
        b"X-Mozilla-Status: 0001\nX-Mozilla-Status2: 00200000\n",
        b"Received: by mx\nX-Mozilla-Status: 0008\n",
    )
    deliveries = read_stream(
        io.BytesIO(build_mbox(b"From - Mon Sep  2 12:29:05 2002\n", [header + MESSAGES[0] for header in flags])), "x"
    )
    assert [delivery.problem for delivery in deliveries] == ["", *["deleted in Thunderbird"] * 2, ""]


def test_mailbox_detection_does_not_depend_on_file_names(tmp_path):
    names = ("subscriptions", "dovecot-users.mbox", "courierimap-help", "state/box", "work/tmp/box", "work/new/box")
    files = {
        **dict.fromkeys(names, build_mbox()),
        "own/subscriptions": b"INBOX\n",
        "own/dovecot-keywords": b"0 Junk\n",
        "state/20240101.json": b"{}",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert len(read_planned_mail(tmp_path)) == len(read_raw_messages(build_tar(files))) == 8 * len(names) + 1


@pytest.mark.slow
def test_an_mbox_on_standard_input(example_run, mails, tmp_path):
    assert len(read_printed_rows("score", "-", "--model", example_run.path, stdin=build_mbox())) == 8
    assert len(read_printed_rows("score", "-", "--model", example_run.path, stdin=build_mbox()[len(FROM_LINE) :])) == 1
    run_cli(
        "run", "-", "-o", tmp_path / "run", "-r", "local", stdin=write_mbox(mails[:700], tmp_path / "box").read_bytes()
    )
    assert {row["source"] for row in bulksift.Run(tmp_path / "run").rows()} == {
        f"-#{index + 1}" for index in range(700)
    }
    assert (
        b"of which 8 are new"
        in run_cli("ingest", "-", "--store", tmp_path / "store", stdin=CONTAINERS["takeout"]).stderr
    )


UNSUPPORTED_FORMATS = {
    "readpst": b"!BDN\r\n\0",
    "msgconvert": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "7z x": b"7z\xbc\xaf\x27\x1c",
    "doveadm backup": b"2 M1e C5f0a1b2c\n\x01\x02N 1\n" + MESSAGES[0],
    "iconv": build_mbox().decode().encode("utf-16"),
}


@pytest.mark.slow
def test_unsupported_formats_report_a_conversion_hint_and_are_stored_unchanged(tmp_path):
    (tmp_path / "in").mkdir()
    for name, data in {**UNSUPPORTED_FORMATS, "box": build_mbox()}.items():
        (tmp_path / "in" / name).write_bytes(data)
    assert "readpst" in read_refusal("run", tmp_path / "in" / "readpst", "-o", tmp_path / "run")
    for arguments in (("run", "-o", tmp_path / "run"), ("ingest", "--store", tmp_path / "store")):
        lines = run_cli(*arguments, tmp_path / "in").stderr.decode().splitlines()
        assert [sum(hint in line and line.split()[0] == "1" for line in lines) for hint in UNSUPPORTED_FORMATS] == [
            1
        ] * 5
    assert {
        delivery.raw for delivery in read_planned_mail(tmp_path / "store" / "mail") if delivery.raw not in MESSAGES
    } >= set(UNSUPPORTED_FORMATS.values())


def test_a_store_rejects_input_that_it_would_truncate(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 100_000)
    (tmp_path / "box").write_bytes(build_mbox(messages=[*MESSAGES, MESSAGES[0] + b"x" * 200_000]))
    with pytest.raises(bulksift.InputError, match="box#9: larger than .* needs complete messages"):
        bulksift.ingest(tmp_path / "box", tmp_path / "store")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "link").symlink_to("nowhere")
    with pytest.raises(bulksift.InputError, match="link: cannot be opened"):
        bulksift.ingest(tmp_path / "in", tmp_path / "store")
    assert not list(tmp_path.rglob("*.pack"))
