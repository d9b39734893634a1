"""Stored data must stay readable in every later release. `fixtures/formats` is append-only, never regenerated."""

import json
import shutil

import pytest

import bulksift
from bulksift.features.extract import extract_features
from bulksift.features.mail.parsing import read_message
from bulksift.features.signals.catalogue import FIELDS, SIGNALS
from bulksift.mr import datasets as ds
from bulksift.mr.report.page import render_report
from tests.features.mail.test_mailboxes import read_planned_mail
from tests.helpers import ROOT, read_printed_rows, read_refusal, run_cli

FORMATS = sorted((ROOT / "fixtures" / "formats").iterdir())
pytestmark = pytest.mark.parametrize("fixture", FORMATS, ids=lambda path: path.name)


def read_expected_rows(fixture):
    return list(map(json.loads, (fixture / "rows.jsonl").read_text().splitlines()))


def select_released_fields(rows, expected_rows):
    """Return `rows` restricted to the fields of `expected_rows`, dropping fields added in later releases."""
    return [{name: row[name] for name in expected_rows[0]} for row in rows]


def test_a_released_store_opens_completely_and_can_be_reprocessed(fixture, tmp_path):
    store, rows = shutil.copytree(fixture / "store", tmp_path / "store"), read_expected_rows(fixture)
    assert select_released_fields(list(bulksift.Run(store / "weeks" / "2026-W10").rows()), rows) == rows
    assert [row["messages"] for row in read_printed_rows("status", "--store", store, "--json")] == [len(rows)]
    (run,) = bulksift.reprocess(store, settings=bulksift.Settings(trees=7))
    projections = [
        [(row["id"], row["campaign"], row["basis"] == "label") for row in row_set] for row_set in (run.rows(), rows)
    ]
    assert projections[0] == projections[1] and any(labelled for *_, labelled in projections[0])


def test_a_released_model_reproduces_its_verdicts(fixture):
    model = bulksift.load_model(fixture / "store" / "weeks" / "2026-W10" / "model.onnx")
    packs = sorted((fixture / "store" / "mail").rglob("*.pack"))
    scores = {row["id"]: row["score"] for row in bulksift.score(packs, model)}
    assert scores == pytest.approx({row["id"]: row["score"] for row in read_expected_rows(fixture)}, abs=0.1)


@pytest.mark.slow
def test_every_command_reads_a_stored_run(fixture, tmp_path):
    week = shutil.copytree(fixture / "store" / "weeks" / "2026-W10", tmp_path / "week")
    rows = read_expected_rows(fixture)
    (tmp_path / "labels.csv").write_text("id,label\n" + "".join(f"{row['id']},{row['verdict']}\n" for row in rows))
    campaigns = read_printed_rows("export", week, "--campaigns")
    expected_rows = list(map(json.loads, (fixture / "campaigns.jsonl").read_text().splitlines()))
    assert select_released_fields(campaigns, expected_rows) == expected_rows
    matching_rows = read_printed_rows("find", fixture / "store", "--sender", expected_rows[0]["sender"])
    assert {row["campaign"] for row in matching_rows} == {expected_rows[0]["campaign"]} and all(
        row["subject"] for row in matching_rows
    )
    run_cli("export", week, "--format", "parquet", "-o", tmp_path / "rows")
    scored = read_printed_rows("score", *fixture.glob("store/mail/*/*.pack"), "--model", week)
    assert {row["id"]: row["campaign"] for row in scored} == {row["id"]: row["campaign"] for row in rows}
    assert b"Least typical" in run_cli("campaigns", week, campaigns[0]["campaign"]).stdout
    assert b"What moved the score" in run_cli("explain", week, rows[0]["id"]).stdout
    assert read_printed_rows("evaluate", week, "--labels", tmp_path / "labels.csv", "--json")[0]["f1"] == 1
    run_cli("status", "--check", "--store", fixture / "store")


def test_a_stored_runs_signals_are_found_by_name(fixture):
    stored = bulksift.Run(fixture / "store" / "weeks" / "2026-W10").read_table(ds.FEATURES)
    messages = [read_message(delivery) for delivery in read_planned_mail(*fixture.glob("store/mail/*/*.pack"))]
    fresh = extract_features(messages).sort_by_columns("message_key")
    for column, names, name in (
        ("signals", SIGNALS, "subject_chars"),
        ("fields", FIELDS, "to_shape"),
        ("fields", FIELDS, "mailer"),
    ):
        assert (stored[column][:, names.index(name)] == fresh[column][:, names.index(name)]).all()


def test_a_later_format_is_rejected(fixture, tmp_path):
    store = shutil.copytree(fixture / "store", tmp_path / "store")
    for path in (*store.glob("state/*.json"), store / "weeks" / "2026-W10" / "run.json"):
        path.write_text(json.dumps({**json.loads(path.read_text()), "version": 99}))
    assert "store format 99" in read_refusal("status", "--store", store)
    assert "run format 99" in read_refusal("export", store / "weeks" / "2026-W10")


def test_a_stored_runs_report_shows_only_what_members_share(fixture):
    run = bulksift.Run(fixture / "store" / "weeks" / "2026-W10")
    page, features, results = render_report(run).decode(), run.read_table(ds.FEATURES), run.read_table(ds.RESULTS)
    for campaign in set(results["campaign"].tolist()) - {0}:
        subjects = features["subject"][results["campaign"] == campaign].tolist()
        assert not [subject for subject in subjects if subjects.count(subject) == 1 and subject.decode() in page]
    assert "Shared text" in page
