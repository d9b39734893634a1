import bz2
import gzip
import io
import lzma
import mailbox
import random
import tarfile

import pytest

from bulksift.features.core.errors import InputError
from bulksift.features.mail import archives, limits, mailboxes
from bulksift.features.mail import mbox as mbox_format
from bulksift.features.mail.mailboxes import read_stream
from bulksift.features.parser import MessageParser
from bulksift.mr.engines import planning
from bulksift.mr.io.splits import read_split
from fixtures.generator.corpus import format_mbox_entry

FROM_LINE = b"From a@x.example Mon Sep  2 12:29:05 2002\n"
COMPRESSORS = {"plain": bytes, "gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


def read_raw_messages(data, name="box"):
    return [delivery.raw for delivery in read_stream(io.BytesIO(data), name)]


def build_tar(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def read_planned_mail(*paths):
    return [
        delivery
        for split in planning.make_plan(list(map(str, paths)), MessageParser(), 12).splits
        for delivery in read_split(split, MessageParser())
    ]


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_every_container_gives_the_same_messages(mails, compression, line_end):
    sample_mails, compress = mails[:40], COMPRESSORS[compression]
    expected = [mail.raw.rstrip(b"\n") for mail in sample_mails]
    entries = [format_mbox_entry(mail).replace(b"\n", line_end) for mail in sample_mails]
    assert read_raw_messages(compress(b"".join(entries))) == expected
    assert read_raw_messages(compress(b"".join(entries[:7])) + compress(b"".join(entries[7:]))) == expected
    members = {f"é {index}:2,S": mail.raw.replace(b"\n", line_end) for index, mail in enumerate(sample_mails[:30])}
    assert (
        read_raw_messages(compress(build_tar({**members, "rest.gz": gzip.compress(b"".join(entries[30:]))})))
        == expected
    )


def test_sources_name_the_position_or_the_member():
    two_message_mbox = FROM_LINE + b"Subject: 1\n\nx\n\n" + FROM_LINE + b"Subject: 2\n\ny\n"
    data = build_tar({"d/one.eml": FROM_LINE + b"Subject: 0\n\nw\n", "d/box": two_message_mbox})
    assert [delivery.source for delivery in read_stream(io.BytesIO(data), "t")] == [
        "t#d/one.eml",
        "t#d/box#1",
        "t#d/box#2",
    ]


def test_body_lines_that_start_with_from_stay_in_the_body():
    body = b"Subject: a\n\n\nFrom here on it is text.\nNote: so is this\n\nFrom me\nTo you\n>From quoted\n>>From twice"
    unquoted = body.replace(b"\n>", b"\n")
    assert read_raw_messages(FROM_LINE + body + b"\n\n" + FROM_LINE + b"Subject: b\n\nx\n") == [
        unquoted,
        b"Subject: b\n\nx",
    ]


@pytest.mark.parametrize(
    "line",
    [
        b"From - Tue Jan 10 09:00:00 2023",
        b"From 17@xxx Mon Jan 01 00:00:00 +0000 2020",
        b"From a at b.org  Mon Jan  1 00:00:00 2001",
        b"From a@b",
        b"From ",
    ],
)
def test_separators_of_common_writers(line):
    assert len(read_raw_messages((line + b"\nSubject: s\n\nx\n\n") * 3)) == 3


def test_splitting_agrees_with_the_standard_library_at_any_chunk_size(mails, tmp_path, monkeypatch):
    stdlib_mbox = mailbox.mbox(tmp_path / "box")
    for mail in mails[:120]:
        stdlib_mbox.add(mail.raw)
    stdlib_mbox.flush()
    expected = [stdlib_mbox.get_bytes(key).rstrip(b"\n") for key in stdlib_mbox.iterkeys()]
    stdlib_mbox.close()
    for size in random.Random(0).sample(range(1, 5000), 6):
        monkeypatch.setattr(mbox_format, "_CHUNK_BYTES", size)
        assert read_raw_messages((tmp_path / "box").read_bytes()) == expected


def test_ranges_of_a_large_mbox_equal_one_pass(mbox, monkeypatch):
    monkeypatch.setattr(planning, "_MIN_SPLIT_BYTES", 50_000)
    assert len(planning.make_plan([str(mbox)], MessageParser(), 12).splits) > 5
    with mbox.open("rb") as stream:
        assert read_planned_mail(mbox) == list(read_stream(stream, str(mbox)))


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_truncated_archive_is_rejected_at_any_offset(mails, compression):
    tar_data = build_tar({str(index): mail.raw for index, mail in enumerate(mails[:20])})
    data = COMPRESSORS[compression](tar_data)
    end_offset = len(tar_data.rstrip(b"\0")) if compression == "plain" else len(data)
    for end in [*range(512, end_offset, 512), end_offset - 1]:
        with pytest.raises(InputError, match="t.tar.*truncated or corrupt"):
            read_raw_messages(data[:end], "t.tar")


def test_an_oversized_message_does_not_affect_adjacent_messages(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 100_000)
    for module in (archives, mailboxes, mbox_format):
        monkeypatch.setattr(module, "_CHUNK_BYTES", 9000)
    data = b"".join(FROM_LINE + b"Subject: s\n\n" + b"x" * size + b"\n\n" for size in (5, 900_000, 5))
    assert [bool(delivery.problem) for delivery in read_stream(io.BytesIO(data), "b")] == [False, True, False]


def test_tar_extraction_is_bounded(monkeypatch):
    for name, size in {
        "MAX_MESSAGE_BYTES": 100_000,
        "MAX_SKIPPED_BYTES": 1_000_000,
        "MAX_TAR_HEADER_BYTES": 200_000,
    }.items():
        monkeypatch.setattr(limits, name, size)
    for module in (archives, mailboxes, mbox_format):
        monkeypatch.setattr(module, "_CHUNK_BYTES", 9000)
    small_message = b"Subject: s\n\nx"
    deliveries = read_stream(io.BytesIO(build_tar({"large": bytes(900_000), "next": small_message})), "t")
    assert [bool(delivery.problem) for delivery in deliveries] == [True, False]
    for data, expected_error in (
        (build_tar({"huge": bytes(2_000_000)}), "t#huge: over"),
        (build_tar({"n" * 400_000: small_message}), "exceeds the size limit"),
        (build_tar({"one": small_message}) + bytes(2_000_000), "exceeds the size limit"),
    ):
        with pytest.raises(InputError, match=expected_error):
            read_raw_messages(gzip.compress(data), "t")


def test_a_maildir_yields_messages_and_skips_metadata_files(tmp_path):
    for name in (
        "cur/1700000000.M1.h,S=9:2,S",
        "new/1700000001.M2.h",
        ".Sent/cur/1700000002.M3.h:2,",
        "tmp/half",
        "dovecot-uidlist",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("Subject: s\n\nx")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert sorted(delivery.stored for delivery in read_planned_mail(tmp_path)) == [1700000000, 1700000001, 1700000002]


def test_small_files_share_tasks(tmp_path):
    for index in range(3000):
        (tmp_path / f"{index}.eml").write_text("Subject: s\n\nx")
    splits = planning.make_plan([str(tmp_path)], MessageParser(), 12).splits
    assert len(splits) <= 13 and sum(split.row_count for split in splits) == 3000
