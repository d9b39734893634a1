import gzip
import shutil
from pathlib import Path

import pytest
from google.protobuf import json_format, text_format

import bulksift
from fixtures.generator.records import SCHEMA, generate_records, load_record_class, write_records
from fixtures.generator.recovery import measure_recovery
from tests.helpers import get_outcome, read_printed_rows, read_refusal, run_cli

CONFIG = SCHEMA.with_suffix(".toml")


@pytest.fixture(scope="module")
def generated_records():
    return list(generate_records(3000, seed=11))


@pytest.fixture(scope="module")
def directory(generated_records, tmp_path_factory):
    return write_records(generated_records, tmp_path_factory.mktemp("records") / "in")


@pytest.fixture(scope="module")
def run(directory):
    return bulksift.run(directory, directory.parent / "run", settings=bulksift.load_settings(CONFIG))


def test_records_without_text_cluster_by_their_fields(run, generated_records):
    rows_by_message_id = {row["message_id"]: row for row in run.rows()}
    recovered, purity, grouped = measure_recovery(
        generated_records, [rows_by_message_id[mail.message_id]["campaign"] for mail in generated_records]
    )
    print(recovered, purity, grouped)
    assert recovered["fields"] >= 0.95 and purity["fields"] >= 0.95 and grouped["personal"] <= 0.01


def test_a_field_with_label_leakage_is_excluded_and_reported(run, directory, tmp_path):
    assert run.summary["left_out"] == ["old_filter_verdict"]
    ranked = [row["signal"] for row in run.ranked_signals]
    assert ranked[0] == "old_filter_verdict" and "client_country" in ranked and "receiving_server" not in ranked
    model, unseen = bulksift.load_model(run.path), list(generate_records(600, seed=12))
    flipped = [load_record_class().FromString(mail.raw) for mail in unseen]
    for record in flipped:
        record.old_filter_verdict = not record.old_filter_verdict
    rows = list(model.score_many(mail.raw for mail in unseen))
    assert [row["score"] for row in rows] == [
        row["score"] for row in model.score_many(record.SerializeToString() for record in flipped)
    ]
    assert sum((row["verdict"] == "bulk") == mail.bulk for row, mail in zip(rows, unseen, strict=True)) > 0.7 * 600


@pytest.mark.slow
def test_score_and_the_store_reuse_the_stored_record_settings(run, directory, tmp_path):
    scores = {row["id"]: row["score"] for row in run.rows()}
    assert {row["id"]: row["score"] for row in read_printed_rows("score", directory, "--model", run.path)} == scores
    run_cli("ingest", directory, "--store", tmp_path / "store", "--config", CONFIG)
    assert bulksift.ingest(directory, tmp_path / "store")["new"] == 0
    (week,) = bulksift.reprocess(tmp_path / "store")
    assert get_outcome(week) == get_outcome(run)


def test_nested_fields_timestamps_text_and_text_hashes(tmp_path):
    (tmp_path / "s.proto").write_text(
        'syntax = "proto3"; import "google/protobuf/timestamp.proto";\n'
        "message Head { string subject = 1; repeated string to = 2; }\n"
        "message R { Head head = 1; google.protobuf.Timestamp at = 2; string body = 3; fixed64 hash = 4; map<string, int32> more = 5; float load = 6; }"
    )
    (tmp_path / "s.toml").write_text(
        '[records]\nschema="s.proto"\nsubject="head.subject"\nrecipient="head.to"\ntime="at"\ntext="body"\ntext_hash="hash"'
    )
    settings = bulksift.load_settings(tmp_path / "s.toml")
    record_class = settings.records.create_parser().schema._class
    common = {"at": "2020-12-31T23:00:00Z", "more": {"a": 1}}
    record_fields = [
        {
            "body": "the very same offer goes out to every one of these readers",
            "head": {"subject": "Offer", "to": [f"{index}@x.example"]},
        }
        for index in range(4)
    ]
    record_fields += [{"hash": 77 if index < 3 else index, "load": 3.0**index} for index in range(9)]
    raw_records = [
        json_format.ParseDict({**common, **fields}, record_class()).SerializeToString() for fields in record_fields
    ]
    (tmp_path / "in.gz").write_bytes(
        gzip.compress(b"".join(bytes([len(raw)]) + raw for raw in raw_records) + b"\x02\xff\xff")
    )
    run = bulksift.run(tmp_path / "in.gz", tmp_path / "run", settings=settings)
    assert [(row["size"], row["subject"], row["first_seen"]) for row in run.campaigns()] == [
        (4, "Offer", common["at"]),
        (3, "", common["at"]),
    ]
    assert [row["source"][-3:] for row in run.rows() if row["problem"]] == ["#14"]


@pytest.mark.parametrize(
    ("line", "invalid_line", "expected_error"),
    [
        ('sender = "sender"', 'sender = "sendr"', "has no field sendr; did you mean sender?"),
        ('time = "stored_at"', 'time = "used_tls"', "cannot hold a time"),
        ('time = "stored_at"', 'time = "links"', "no record has a time in links"),
        ('schema = "provider.proto"', 'schema = "provider.toml"', "not a whole descriptor set"),
        ('schema = "provider.proto"', "", "needs a schema"),
    ],
)
def test_a_wrong_field_map_ingests_nothing(directory, tmp_path, line, invalid_line, expected_error):
    shutil.copy(SCHEMA, tmp_path)
    (tmp_path / CONFIG.name).write_text(CONFIG.read_text().replace(line, invalid_line))
    assert expected_error in read_refusal(
        "ingest", directory, "--store", tmp_path / "store", "--config", tmp_path / CONFIG.name
    )
    assert not list(tmp_path.rglob("*.pack"))


def test_a_truncated_file_ingests_nothing(directory, tmp_path):
    (tmp_path / "cut.pb").write_bytes(next(Path(directory).rglob("*.pb")).read_bytes()[:-5])
    assert "cut.pb: truncated" in read_refusal(
        "ingest", directory, tmp_path / "cut.pb", "--store", tmp_path / "store", "--config", CONFIG
    )
    assert read_printed_rows("status", "--store", tmp_path / "store", "--json") == []


PROTO2 = """
syntax = "proto2";
package p;
enum Feedback { SPAM = 1; NOT_SPAM = 2; USER_MARKED_JUNK = 3; REMOVED_FROM_SPAM = 4; FEEDBACK_BULK = 5; }
enum Kind { MS_NOT_ANSWERED = 0; MS_ANSWERED = 1; MS_AWAITING_REPLY = 2; }
message Flags { optional Kind kind = 1 [default = MS_ANSWERED]; }
message R {
  optional string id = 1; optional Feedback feedback = 2; optional Flags flags = 3; map<string, int32> scores = 4;
  oneof origin { int32 relay = 5; string user = 6; }
  extensions 100 to 199;
}
extend R { optional string country = 100; }
"""


@pytest.fixture(scope="module")
def read_record(tmp_path_factory):
    directory = tmp_path_factory.mktemp("proto2")
    (directory / "s.proto").write_text(PROTO2)
    (directory / "s.toml").write_text('[records]\nschema="s.proto"\nid="id"\nfeedback="feedback"\nstate="flags.kind"')
    parser = bulksift.load_settings(directory / "s.toml").records.create_parser()
    return lambda text: (
        parser.parse_bytes("-", text_format.Parse(f"id: 'x' {text}", parser.schema._class()).SerializeToString()).record
    )


def test_a_negated_or_unset_enum_is_no_label(read_record):
    values = ("SPAM", "NOT_SPAM", "USER_MARKED_JUNK", "REMOVED_FROM_SPAM", "FEEDBACK_BULK")
    assert [read_record(f"feedback: {value}").reported for value in values] == [True, False, True, False, True]
    values = ("MS_NOT_ANSWERED", "MS_ANSWERED", "MS_AWAITING_REPLY")
    assert [read_record(f"flags {{ kind: {value} }}").conversing for value in values] == [False, True, False]
    assert [(record.reported, record.conversing) for record in map(read_record, ("", "flags {}"))] == [
        (False, False)
    ] * 2


def test_extensions_map_values_and_oneof_members_are_features(read_record):
    texts = (
        "",
        "relay: 0",
        "user: 'u'",
        "[p.country]: 'cz'",
        "[p.country]: 'de'",
        *(f"scores {{ key: 'a' value: {index} }}" for index in (1, 2)),
    )
    terms = [tuple(read_record(text).terms) for text in texts]
    assert len(set(terms)) == len(texts) and not any(terms[0])
