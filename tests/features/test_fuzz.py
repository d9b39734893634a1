"""Seeded mutations of valid input. The parsers may raise `InputError` and no other exception.

BULKSIFT_FUZZ_ROUNDS=100000 increases the iteration count.
"""

import gzip
import io
import os
import random
import struct
import zlib
from compression import zstd
from contextlib import suppress

import cramjam

import bulksift
from bulksift.features.core.codec import decode_table, encode_table
from bulksift.features.extract import batch_messages, extract_features
from bulksift.features.mail.deliveries import Delivery, encode_pack
from bulksift.features.parser import MessageParser
from fixtures.generator.corpus import format_mbox_entry
from fixtures.generator.records import generate_records
from tests.features.mail.test_containers import CONTAINERS
from tests.features.mail.test_mailboxes import build_tar
from tests.features.mail.test_report_messages import build_complaint, build_journal
from tests.features.provider.test_records import CONFIG
from tests.helpers import ROOT

ROUNDS = int(os.environ.get("BULKSIFT_FUZZ_ROUNDS", 1500))
MUTATION_FRAGMENTS = (
    *(
        b"\n",
        b"\n\n",
        b"\r",
        b"\0",
        b"\xff",
        b"\xff\xfe",
        b"\xed\xa0\x80",
        b"\xc4\xb0",
        b"\x7f\xff\xff\xff",
        b"<",
        b">",
        b"=",
        b"\n> ",
        b"\n-- \n",
    ),
    *(
        b"\nFrom a@b Mon Sep  2 12:29:05 2002\n",
        b"=?utf-16?b?2AA=?=",
        b"=?utf-7?q?+2AA-?=",
        b"; charset=utf-16",
        b"; charset=iso-2022-jp",
    ),
    *(
        b"\nContent-Type: text/html\n",
        b"\nContent-Type: message/rfc822\n",
        b"\nContent-Transfer-Encoding: base64\n",
        b"&#xD800;",
        b"&#983168;",
    ),
    *(
        b"<style>.a\\{display:none}p.b{display:none}</style>",
        b"<body style='display:none'>",
        b"<frameset>",
        b"<svg><style>",
        b"<template>",
        b"<a href>",
    ),
    *(b" 99:99:99 +99999999999999999999", b"\nDate: 1 Jan 99999 \xc2\xb2:00\n", b"http://", b"\nSubject: Re:"),
)


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 2, 8])):
        offset, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 4, 60])
        source_offset = rng.randrange(len(data) + 1)
        data[offset : offset + length] = rng.choice(
            [rng.choice(MUTATION_FRAGMENTS), rng.randbytes(length), data[source_offset : source_offset + 40], b""]
        )
    return bytes(data)


def compress_hadoop_lz4(data):
    block = bytes(cramjam.lz4.compress_block(data, store_size=False))
    return struct.pack(">I", len(data)) + (struct.pack(">I", len(block)) + block) * bool(data)


CODECS = {b"DefaultCodec": zlib.compress, b"ZStandardCodec": zstd.compress, b"Lz4Codec": compress_hadoop_lz4}


def build_sequence_file(raw_records, is_block_compressed, codec=b"DefaultCodec"):
    def encode_text(data):
        return (bytes([len(data)]) if len(data) < 128 else b"\x8e" + struct.pack(">H", len(data))) + data

    values, sync = [struct.pack(">I", len(raw)) + raw for raw in raw_records], b"s" * 16
    header = (
        b"SEQ\x06"
        + encode_text(b"NullWritable")
        + encode_text(b"BytesWritable")
        + bytes([is_block_compressed, is_block_compressed])
        + encode_text(codec) * is_block_compressed
        + bytes(4)
        + sync
    )
    if not is_block_compressed:
        return header + b"".join(struct.pack(">II", len(value), 0) + value for value in values)
    buffers = (
        bytes(len(values)),
        b"",
        b"".join(encode_text(value)[: -len(value)] for value in values),
        b"".join(values),
    )
    return (
        header
        + b"\xff" * 4
        + sync
        + bytes([len(values)])
        + b"".join(encode_text(CODECS[codec](buffer)) for buffer in buffers)
    )


def fuzz_parser(parser, seeds):
    assert all(
        any(not parser.parse_delivery(delivery).problem for delivery in parser.split_stream(io.BytesIO(seed), "x"))
        for seed in seeds
    )
    for number in range(ROUNDS):
        rng = random.Random(number)
        data = mutate_bytes(rng, rng.choice(seeds))
        with suppress(bulksift.InputError):
            for batch in batch_messages(map(parser.parse_delivery, parser.split_stream(io.BytesIO(data), "x"))):
                assert decode_table(encode_table(extract_features(batch))).row_count == len(batch)


def test_mutated_mail_raises_no_unexpected_error(mails):
    mail_per_kind = list({mail.kind: mail for mail in mails}.values())
    cases = [path.read_bytes() for path in sorted(ROOT.glob("fixtures/cases/*.eml"))]
    mbox_data = b"".join(map(format_mbox_entry, mail_per_kind[:3]))
    containers = [
        mbox_data,
        gzip.compress(mbox_data),
        build_tar({"a": mbox_data}),
        encode_pack([Delivery("a", mail_per_kind[0].raw)]),
    ]
    reports = [build_complaint(mail_per_kind[0].raw), build_journal(mail_per_kind[1].raw)]
    fuzz_parser(
        MessageParser(),
        [*(mail.raw for mail in mail_per_kind), *cases, *containers * 4, *CONTAINERS.values(), *reports],
    )


def test_mutated_records_raise_no_unexpected_error():
    raw_records = [mail.raw for mail in generate_records(3)]
    delimited = b"".join(bytes([len(raw) & 0x7F | 0x80, len(raw) >> 7]) + raw for raw in raw_records)
    parser = bulksift.load_settings(CONFIG).records.create_parser()
    files = [
        delimited,
        build_sequence_file(raw_records, 0),
        *(build_sequence_file(raw_records, 1, codec) for codec in CODECS),
    ]
    assert [[delivery.raw for delivery in parser.split_stream(io.BytesIO(data), "x")] for data in files] == [
        raw_records
    ] * len(files)
    fuzz_parser(parser, files)
