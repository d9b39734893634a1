"""Text under direction overrides, compared with the order in which Chromium draws its characters."""

import shutil
from random import Random

import pytest
from playwright.sync_api import sync_playwright

from bulksift.features.mail.bidi import apply_bidi_overrides
from tests.helpers import parse_message

READ_DISPLAY_ORDER = """texts => texts.map((text) => {
    document.body.style.whiteSpace = "pre";
    document.body.textContent = text;
    const range = document.createRange();
    const letters = [...text.matchAll(/[a-z]/g)].map((match) => {
        range.setStart(document.body.firstChild, match.index);
        range.setEnd(document.body.firstChild, match.index + 1);
        return [range.getBoundingClientRect().left, match[0]];
    });
    return letters.sort((a, b) => a[0] - b[0]).map(([, letter]) => letter).join("");
})"""


def test_reversed_words_in_isolates_are_read_as_chromium_draws_them():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on PATH")

    random = Random(0)
    forms = ["{}", "\u2067\u202e{}\u2069", "\u2066\u202e{}\u202c\u2069", "\u2068\u202e{}\u2069\u202c", "\u2067{}\u2069"]
    texts = [" ".join(random.choice(forms).format(word) for word in ("ab", "cde", "fg", "hij")) for _ in range(50)]
    with sync_playwright() as playwright:
        expected = playwright.chromium.launch(executable_path=chromium).new_page().evaluate(READ_DISPLAY_ORDER, texts)
    assert ["".join(filter(str.isalpha, apply_bidi_overrides(text))) for text in texts] == expected


def test_adjacent_reversed_words_are_shown_swapped_and_clustered_in_both_orders():
    message = parse_message("From: a@b.example\n\nbuy \u202epaehc\u202c \u202esllip\u202c now".encode())
    assert message.text.strip() == "buy pills cheap now"
    assert "buy pills cheap now" in message.prose and "buy cheap pills now" in message.prose
