"""The report in Chromium."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import bulksift
from fixtures.generator.corpus import START, WEEK, generate_campaign, write_mbox
from tests.helpers import parse_message, run_cli
from tests.mr.test_investigation import generate_fraud_campaign

INJECTION_PAYLOAD = "<img src=//x.example/i onerror=alert(1)></td><script>alert(2)</script>"


@pytest.fixture(scope="module")
def week(mails, tmp_path_factory):
    directory, reply_to_header = tmp_path_factory.mktemp("browser"), "Reply-To: boss@gmail.com\n"
    later = [
        mail
        for seed in range(40)
        for mail in generate_fraud_campaign(seed, copies=4, start=START + WEEK + 3000 * (seed * 7 % 40))
    ]
    later += generate_fraud_campaign(
        "a", reply_to_header, f"{INJECTION_PAYLOAD} https://pills.example/x", start=START + WEEK, copies=30
    )
    later += generate_fraud_campaign("b", reply_to_header, start=START + WEEK + 2 * 86_400)
    earlier = [
        mail._replace(raw=mail.raw.replace(b"From: ", b"From: <%d@early.example>\nX-Was: " % index, 1))
        for index, mail in enumerate(generate_fraud_campaign("a", reply_to_header))
    ]
    bulksift.ingest(write_mbox([*mails, *earlier, *later], directory / "box"), directory / "store")
    return bulksift.reprocess(directory / "store")[1]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, week):
    """Yield the report page, then assert that it loaded no external resource and ran no script from the mail."""
    page, report_url, events = browser.new_page(), Path(week.path, "report.html").as_uri(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: events.append(str(payload)))
    page.on("request", lambda request: events.append(request.url.partition("#")[0]))
    page.goto(report_url)
    yield page
    assert set(events) == {report_url} and not page.locator("img, iframe, form, a:not([href^='#'])").count()
    page.close()


def get_visible_rows(page):
    page.evaluate("new Promise((done) => setTimeout(done, 20))")  # wait for the hashchange event
    return page.locator("#campaigns tbody:visible").evaluate_all("bodies => bodies.map((body) => body.id)")


def test_trends_and_operations_filter_the_table(page, week):
    largest, second, *rest = week.campaigns()
    all_rows = get_visible_rows(page)
    page.get_by_role("link", name="1 growing").click()
    assert get_visible_rows(page) == [largest["campaign"]] and "8 → 30" in page.locator(".row:visible").inner_text()
    page.locator("h2 a[href='#new']").click()
    assert {second["campaign"], *(row["campaign"] for row in rest if row["size"] == 4)} <= set(
        get_visible_rows(page)
    ) - {largest["campaign"]}
    page.locator("h2 a[href='#ended']").click()
    assert len(get_visible_rows(page)) > 5 and not set(get_visible_rows(page)) & {
        row["campaign"] for row in week.campaigns()
    }
    page.locator("#operations a").first.click()
    assert get_visible_rows(page) == [largest["campaign"], second["campaign"]]
    page.get_by_role("link", name="show all").click()
    assert get_visible_rows(page) == all_rows


def test_a_link_opens_its_campaign_and_the_last_row_scrolls_into_view(page, week):
    page.goto(f"{page.url}#{week.campaigns()[0]['campaign'][:9]}")
    assert get_visible_rows(page) and INJECTION_PAYLOAD in page.locator(".detail:visible").inner_text()
    page.locator(".row").last.click()
    box, frame = page.locator(".detail").last.bounding_box(), page.locator(".list").bounding_box()
    assert box["y"] + box["height"] <= min(frame["y"] + frame["height"], page.viewport_size["height"]) + 2


def test_search_finds_every_sender_and_pasted_forms_also_after_back(page, week):
    campaign = week.campaigns()[0]["campaign"]
    senders = [row["sender"] for row in week.rows() if row["campaign"] == campaign]
    for query in (senders[7], f"<{senders[-1].upper()}>", "http://pills.example/", "hxxps://pills[.]example/other"):
        page.get_by_role("searchbox").fill(query)
        assert get_visible_rows(page) == [campaign]
    page.goto("about:blank")
    page.go_back()
    assert (len(get_visible_rows(page)) == 1) == bool(page.get_by_role("searchbox").input_value())


def test_dates_agree_with_the_rows_and_sort_by_their_time(page, week):
    times = sorted(row["received"] for row in week.rows())
    assert page.locator("header p").inner_text() == f"Mail from {times[0][:10]} to {times[-1][:10]}"
    page.get_by_role("button", name="First seen").click()
    first_seen = {row["campaign"]: row["first_seen"] for row in week.campaigns()}
    ordered = [first_seen[name] for name in get_visible_rows(page) if name in first_seen]
    assert ordered == sorted(first_seen.values())


def test_charts_have_all_mail_their_values_and_the_threshold(page, week):
    tooltips = page.locator("svg[aria-label^='Mail by'] title").all_text_contents()
    assert (
        len(tooltips) > 5
        and sum(int(count) for bar in tooltips for count in re.findall(r"(\d+) (?:bulk|personal|unknown)", bar))
        == week.summary["messages"]
    )
    assert (
        f"threshold {bulksift.load_model(week.path).threshold:.2f}"
        in page.locator("svg[aria-label=Scores]").text_content()
    )


def test_print_dark_mode_and_a_phone(page):
    page.emulate_media(media="print")
    assert page.locator(".list").evaluate("list => list.scrollHeight <= list.clientHeight + 1")
    page.emulate_media(media="screen", color_scheme="dark")
    assert max(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor")))) < 60
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.get_by_role("button", name="Subject").focus()
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.className") == "row"


def test_sorting_by_subject_ignores_the_trend_mark(page):
    page.locator(".trend").evaluate_all(  # this week has no campaign without a trend
        "marks => marks.filter((_, index) => index % 2).forEach((mark) => { const cell = mark.parentNode; "
        "mark.remove(); cell.textContent = cell.textContent.trim(); })"
    )
    page.get_by_role("button", name="Subject").click()
    cells = page.locator(".row td:nth-child(2)").evaluate_all(
        "cells => cells.map((cell) => [cell.lastChild.textContent.trim(), cell.children.length])"
    )
    subjects = [subject for subject, _ in cells]
    assert {mark_count for _, mark_count in cells} == {0, 1}
    assert subjects == page.evaluate("subjects => subjects.sort((a, b) => a.localeCompare(b))", subjects)


@pytest.mark.parametrize(("media", "width"), [("screen", 830), ("screen", 1101), ("screen", 380), ("print", 700)])
def test_the_subject_is_the_widest_column(page, media, width):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 900})
    widths = page.locator(".row").first.locator("td").evaluate_all("cells => cells.map((cell) => cell.offsetWidth)")
    assert widths[1] == max(widths) >= 170


def test_a_link_or_show_all_clears_the_search(page, week):
    all_rows = get_visible_rows(page)
    for _ in range(2):  # the second click leaves the fragment unchanged
        page.get_by_role("searchbox").fill("nothing-has-this")
        assert get_visible_rows(page) == []
        page.locator("#operations a").first.click()
        assert get_visible_rows(page) == [row["campaign"] for row in week.campaigns()[:2]]

    for _ in range(2):
        page.get_by_role("searchbox").fill("nothing-has-this")
        page.get_by_role("link", name="show all").click()
        assert get_visible_rows(page) == all_rows


def test_a_second_click_reopens_a_campaign_and_an_unknown_id_is_reported(page):
    for _ in range(2):
        page.locator(".third li a").first.click()
        assert get_visible_rows(page) and page.locator(".detail:visible").count() == 1
        page.locator(".row[aria-expanded=true]").click()

    page.goto(f"{page.url.partition('#')[0]}#cffffffffffffffff")
    assert get_visible_rows(page) and "no campaign on this page has the id cffff" in page.locator("output").inner_text()


@pytest.mark.parametrize(
    ("query", "match_count"),
    [("gmail.com", 2), ("mail.com", 0), ("gmail.co", 0), ("gma", 2), ("link", 0), ("evidence", 0)],
)
def test_search_matches_whole_domains_and_no_headings(page, query, match_count):
    page.get_by_role("searchbox").fill(query)
    assert len(get_visible_rows(page)) == match_count


@pytest.fixture(scope="module")
def store_path(week):
    return Path(bulksift.report(Path(week.path).parents[1])["path"]).parent


def test_a_stores_report_follows_a_campaign_across_weeks(page, week, store_path):
    campaign = week.campaigns()[0]["campaign"]
    store_page = page.context.browser.new_page()
    store_page.goto(f"{(store_path / 'report.html').as_uri()}#{campaign}")

    rows = store_page.locator(".detail:visible .weeks tbody tr").all_inner_texts()
    assert [row.split()[:2] for row in rows] == [["2026-W10", "8"], ["2026-W11", "30"]]
    sender_count = len({row["sender"] for row in bulksift.find(store_path, campaign=campaign)})
    assert (
        sender_count > 30 and f"distinct senders {sender_count}," in store_page.locator(".detail:visible").inner_text()
    )
    store_page.close()


def test_a_stores_borderline_list_has_the_closest_calls_of_all_weeks(browser, store_path):
    margins = sorted(
        abs(row["score"] - threshold)
        for run in bulksift.open_results(store_path).runs
        for threshold in [bulksift.load_model(run.path).threshold]
        for row in run.rows()
        if row["basis"] == "model"
    )
    page = browser.new_page()
    page.goto((store_path / "report.html").as_uri())
    rows = [row.split("\t") for row in page.locator("section:has(h2:text('Borderline')) tbody tr").all_inner_texts()]
    page.close()

    assert "2026-W10" in {row[1] for row in rows}
    actual = [abs(float(row[2]) - float(row[3])) for row in rows]
    assert actual == pytest.approx([margin for margin in margins[:15] if margin <= 0.2], abs=0.011)


def test_a_series_is_named_by_its_sender_and_spam_to_one_mailbox_is_shown(browser, tmp_path):
    series = list(generate_campaign("notification", 12, 1))
    series = [mail._replace(raw=re.sub(rb"Subject: (\w+) .*", rb"Subject: \1 of the \1", mail.raw)) for mail in series]
    spam = list(generate_campaign("exact", 8, 1))
    mails = [mail._replace(raw=re.sub(rb"[\w.]+@provider", b"ann@provider", mail.raw)) for mail in series + spam]
    run = bulksift.run(write_mbox(mails, tmp_path / "box"), tmp_path / "run")
    notices, _ = run.campaigns()

    page = browser.new_page()
    page.goto(Path(run.path, "report.html").as_uri())
    titles = page.locator(".row td:nth-child(2)").evaluate_all("cells => cells.map((cell) => cell.dataset.key)")
    assert titles[0] == f"From {notices['sender']}: {notices['link_domains'][0]}"
    assert " ".join(parse_message(spam[0].raw).text.split()[:20]) in page.locator(".text").text_content()
    assert "ann@provider" not in page.content()
    page.close()
    assert re.search(r"(\w+) of the \1", run_cli("campaigns", run.path).stdout.decode())
