"""The category of each bulk message, from the model, labels and votes."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import bulksift
from bulksift.features.core.errors import InputError
from bulksift.models.categories import NEWSLETTER, NO_CATEGORY, NOTIFICATION, SPAM, WANTED
from bulksift.models.learn.category_scores import decide_categories
from bulksift.mr.io.label_files import read_labels
from fixtures.generator.corpus import generate_campaign, get_category, write_mbox
from tests.helpers import ROOT, parse_message, run_cli


@pytest.fixture(scope="module")
def category_mails(mails):
    return [*mails, *(mail for kind in ("newsletter", "notification") for mail in generate_campaign(kind, 12, "own"))]


@pytest.fixture(name="run", scope="module")
def create_category_run(category_mails, tmp_path_factory):
    directory = tmp_path_factory.mktemp("categories")
    return bulksift.run(write_mbox(category_mails, directory / "box", directory / "labels.csv"), directory / "run")


def test_only_bulk_mail_has_a_category_and_score_agrees(run, category_mails):
    rows = {row["message_id"]: row for row in run.rows()}
    assert {row["category"] for row in rows.values() if row["verdict"] != "bulk"} == {None}
    assert Counter(row["category"] for row in rows.values() if row["category"]) == {
        name: run.summary[name] for name in ("newsletter", "notification", "spam")
    }

    bulk_mails = [mail for mail in category_mails if mail.bulk]
    scored_rows = bulksift.load_model(run.path).score_many(mail.raw for mail in bulk_mails)
    for categories in (
        [rows[mail.message_id]["category"] for mail in bulk_mails],
        [row["category"] for row in scored_rows],
    ):
        errors = Counter(
            get_category(mail)
            for mail, category in zip(bulk_mails, categories, strict=True)
            if category != get_category(mail)
        )
        assert errors.keys() <= {"spam"} and errors.total() < 0.03 * len(bulk_mails)


def test_a_kind_is_the_category_of_most_members(run):
    for campaign in run.campaigns():
        categories = Counter(row["category"] for row in bulksift.find(run, campaign=campaign["campaign"]))
        assert campaign["kind"].removeprefix("suspected ") == (categories.most_common(1)[0][0] or "unclassified")


def test_evaluate_the_report_and_explain_show_categories(run):
    labels_path = Path(run.path).with_name("labels.csv")
    metrics = bulksift.evaluate(run, labels_path)["categories"]
    assert metrics["wanted_called_spam"] == 0 and 0.97 < metrics["accuracy"] <= 1
    assert metrics["confusion"]["notification"]["notification"] == run.summary["notification"]
    assert b"have their labelled category" in run_cli("evaluate", run.path, "--labels", labels_path).stdout
    assert f'<td>spam</td><td class="n">{run.summary["spam"]}<' in Path(run.path, "report.html").read_text()

    row = next(row for row in run.rows() if row["category"] == "notification")
    assert b"category  notification; its own log odds of spam are -" in run_cli("explain", run.path, row["id"]).stdout


def test_authentication_counts_and_an_offer_to_unsubscribe_does_not(run, category_mails, tmp_path):
    raw = next(mail.raw for mail in category_mails if mail.kind == "exact")

    def explain_log_odds(message):
        (tmp_path / "m.eml").write_bytes(message.replace(b"Message-ID: <", b"Message-ID: <new"))
        return bulksift.explain(run, tmp_path / "m.eml")["category_log_odds"]

    original = explain_log_odds(raw)
    forged_headers = b"List-Unsubscribe: <mailto:a@b.example>\nPrecedence: bulk\nIn-Reply-To: <a@b>\nSubject:"
    assert explain_log_odds(raw.replace(b"Subject:", forged_headers, 1))["spam"] == original["spam"]
    assert explain_log_odds(raw.replace(b"dkim=pass", b"dmarc=fail"))["spam"] > original["spam"] + 1.5


@pytest.mark.parametrize(
    ("spam_log_odds", "campaign_category", "label", "expected"),
    [
        (0, NO_CATEGORY, NO_CATEGORY, NOTIFICATION),
        (2, NO_CATEGORY, NO_CATEGORY, NO_CATEGORY),
        (5, NO_CATEGORY, NO_CATEGORY, SPAM),
        (0, SPAM, NO_CATEGORY, SPAM),
        (-3, SPAM, NO_CATEGORY, NO_CATEGORY),
        (0, NEWSLETTER, NO_CATEGORY, NEWSLETTER),
        (5, NEWSLETTER, NO_CATEGORY, SPAM),
        (5, SPAM, WANTED, NOTIFICATION),
        (np.nan, SPAM, NO_CATEGORY, NO_CATEGORY),
        (np.nan, NO_CATEGORY, NEWSLETTER, NEWSLETTER),
    ],
)
def test_the_precedence_of_labels_campaigns_and_log_odds(spam_log_odds, campaign_category, label, expected):
    categories = decide_categories(
        np.array([[spam_log_odds, 1]]), np.zeros(1, np.uint32), np.array([campaign_category]), np.array([label])
    )
    assert categories.tolist() == [expected]


def test_a_forged_copy_of_wanted_mail_has_no_wanted_category(run, category_mails):
    raw = next(mail.raw for mail in category_mails if mail.kind == "newsletter")
    authentic, forged = bulksift.load_model(run.path).score_many([raw, raw.replace(b"dkim=pass", b"dmarc=fail")])
    assert authentic["category"] == "newsletter" and forged["category"] in ("spam", None)


def test_a_label_corrects_the_category_and_the_kind_but_not_for_a_forger(mails, tmp_path):
    store = tmp_path / "store"
    bulksift.ingest(write_mbox(mails[:300], tmp_path / "box"), store)
    bulksift.reprocess(store)
    campaign = next(row for row in bulksift.open_results(store).campaigns() if row["kind"] == "suspected spam")
    member = next(bulksift.find(store, campaign=campaign["campaign"]))
    raw = next(mail.raw for mail in mails if mail.message_id == member["message_id"])

    run_cli("label", "Notification", "--campaign", campaign["campaign"], "--store", store)
    rows = bulksift.load_model(store).score_many([raw, raw.replace(b"dkim=pass", b"dmarc=fail")])
    assert [row["category"] for row in rows] == ["notification", "spam"]

    bulksift.reprocess(store)
    assert {row["category"] for row in bulksift.find(store, campaign=campaign["campaign"])} == {"notification"}
    kinds = {row["campaign"]: row["kind"] for row in bulksift.open_results(store).campaigns()}
    assert kinds[campaign["campaign"]] == "notification"


@pytest.mark.slow
def test_spam_votes_teach_the_words_of_other_senders_mail(mails, tmp_path):
    def add_words(mail):
        return mail._replace(raw=mail.raw.replace(b">News<", b">Casino jackpot roulette bonus<"))

    series = [list(generate_campaign("newsletter", 3, seed)) for seed in range(81)]
    disliked = [list(map(add_words, issues)) for issues in series[:41]]
    (tmp_path / "new.eml").write_bytes(disliked.pop()[0].raw)
    store = tmp_path / "store"
    bulksift.ingest(
        write_mbox([*mails, *(mail for issues in disliked + series[41:] for mail in issues)], tmp_path / "box"), store
    )
    bulksift.reprocess(store)
    before = bulksift.explain(store, tmp_path / "new.eml")["category_log_odds"]["words"]

    votes = [(mail.message_id, "spam", parse_message(mail.raw).mailbox) for issues in disliked for mail in issues]
    with open(tmp_path / "votes.csv", "w") as votes_file:
        csv.writer(votes_file).writerows([("message_id", "label", "user"), *votes])
    bulksift.label(store, csv=tmp_path / "votes.csv")
    bulksift.reprocess(store)
    assert bulksift.explain(store, tmp_path / "new.eml")["category_log_odds"]["words"] > before + 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,label\na,Junk\nb,NEWSLETTER\na,bulk", {"a": "spam", "b": "newsletter"}),
        (
            "id,label,category\na,bulk,Announcement\nb,bulk,sales\nc,ham,spam",
            {"a": "newsletter", "b": "bulk", "c": "personal"},
        ),
        ("id,verdict,category,label\na,bulk,spam,bulk", {"a": "bulk"}),
    ],
)
def test_a_label_file_gives_categories_except_from_an_export(tmp_path, text, expected):
    (tmp_path / "labels.csv").write_text(text)
    assert read_labels(tmp_path / "labels.csv").by_key == expected


def test_a_vote_cannot_name_a_wanted_category(tmp_path):
    (tmp_path / "votes.csv").write_text("id,label,user\na,newsletter,ann")
    with pytest.raises(InputError, match="line 2: a: a vote is spam or not spam"):
        read_labels(tmp_path / "votes.csv", votes=[])


def test_a_released_model_gives_no_category(mails):
    model_path = min((ROOT / "fixtures" / "formats").rglob("*.onnx"))
    rows = list(bulksift.load_model(model_path).score_many(mail.raw for mail in mails[:200]))
    assert "bulk" in {row["verdict"] for row in rows} and {row["category"] for row in rows} == {None}
