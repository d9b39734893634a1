"""Text visibility, with Chromium as the oracle: a word is visible if hiding it changes the rendered pixels."""

import io
import shutil
from itertools import count
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageChops
from playwright.sync_api import sync_playwright

from tests.helpers import build_raw_message, parse_message

DECLARATIONS = [
    *("display:none", "display:block", "visibility:hidden", "visibility:visible", "opacity:0", "opacity:.8"),
    *("font-size:0", "font-size:1px", "font-size:15px", "font-size:120%", "font:0/0 serif", "font:bold 14px serif"),
    *("color:#fff", "color:#fdfdfd", "color:#000", "color:transparent", "color:rgb(200,0,0)", "color:black !important"),
    *("background:#000", "background-color:white", "display:/* x */none", "DISPLAY:NONE !important", "display:nothing"),
    *("position:absolute;left:-9999px", "position:absolute;clip:rect(0,0,0,0)", "clip-path:inset(50%)"),
    *("display:block;height:0;overflow:hidden", "display:block;transform:scale(0)", "padding:2px", "font-weight:bold"),
]
SELECTORS = [
    ".a",
    ".b",
    "#i1",
    "div .a",
    "div > span",
    "span.b",
    ".a .b",
    "div.a + div",
    "[title]",
    ".a, #i2",
    "div:not(.a) > .b",
]
MEDIA = [
    "{}",
    "{}",
    "@media screen {{ {} }}",
    "@media print {{ {} }}",
    "@media (max-width: 400px) {{ {} }}",
    "/* {} */",
]


def generate_page(random):
    numbers = count()

    def generate_element(depth, tags):
        number, tag = next(numbers), random.choice(tags)
        attributes = f'id="i{number}" class="{random.choice("abc")}"' + " title" * (random.random() < 0.2)
        attributes += f' style="{random.choice(DECLARATIONS)}"' * (random.random() < 0.35)
        inner = "".join(
            generate_element(depth - 1, ["span"] if tag == "span" else tags) for _ in range(2 * bool(depth))
        )
        return f"<{tag} {attributes}>WORD{number}W {inner}</{tag}>"

    rules = (
        random.choice(MEDIA).format(f"{random.choice(SELECTORS)} {{ {random.choice(DECLARATIONS)} }}") for _ in range(4)
    )
    return f"<!doctype html><style>{' '.join(rules)}</style><body>{generate_element(2, ['div', 'div', 'span'])}", next(
        numbers
    )


# Each word is measured alone: its box must be on the page and legible in size, and its glyphs must change pixels.
MEASURE_WORD_SCRIPT = """word => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode() && !walker.currentNode.data.includes(word));
  const range = new Range(); range.selectNode(walker.currentNode);
  CSS.highlights.set("gone", new Highlight(range));
  return range.getBoundingClientRect().height;
}"""


@pytest.mark.slow
def test_generated_pages_against_chromium():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    random, results = Random(0), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1024, "height": 200})

        def take_screenshot():
            return Image.open(io.BytesIO(page.screenshot())).convert("RGB")

        for html, word_count in (generate_page(random) for _ in range(16)):
            page.set_content(html + "<style>::highlight(gone) { color: transparent }</style>")
            baseline_image, text = take_screenshot(), parse_message(build_raw_message(html, kind="text/html")).text
            for word in (f"WORD{number}W" for number in range(word_count)):
                is_legible = page.evaluate(MEASURE_WORD_SCRIPT, word) >= 4
                is_visible = (
                    is_legible and np.asarray(ImageChops.difference(baseline_image, take_screenshot())).max() > 24
                )
                results.append((is_visible, word in text, word, html))
    assert 0.2 < np.mean([is_visible for is_visible, *_ in results]) < 0.8
    assert [case for case in results if case[0] != case[1]] == []


def test_hidden_text_stays_hidden_in_a_long_page():
    html = f"<p>shown</p><div style='display:none'>{'<p><b>secret</b></p>' * 4000}</div><p>end</p>"
    assert parse_message(build_raw_message(html, kind="text/html")).text.split() == ["shown", "end"]
