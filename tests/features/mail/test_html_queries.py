"""The queries that render HTML: the prefilter of hiding candidates, line breaks, and the limits on the tree."""

from random import Random

import pytest

from bulksift.features.mail import limits
from bulksift.features.mail.html import page as page_module
from bulksift.features.mail.html.dom import parse_document
from bulksift.features.mail.html.page import Page, append_rendered_html

LENGTHS = ("0", "1px", "3.9px", "4px", "12pt", "999px", "2500px", "-950px", ".2em", ".6em", "1em", "99em", "150em")
LENGTHS += ("20%", "100%", "300%", "smaller", "inherit", "0 0 0 -9999px", "00003px", "auto")
KEYWORDS = {
    "display": ("none", "block"),
    "visibility": ("hidden", "visible", "collapse"),
    "opacity": ("0", ".3", "1"),
    "overflow": ("hidden", "visible"),
    "position": ("absolute", "relative", "static"),
    "unicode-bidi": ("bidi-override", "normal"),
    "direction": ("rtl",),
    "font": ("0/0 a", "12px a"),
    "transform": ("scale(0)", "scale(1)"),
}


def render_page(html):
    page = Page()
    append_rendered_html(html, page)
    return page


def generate_colour(random):
    grey = random.choice(("00", "10", "9f", "a8", "bf", "c0", "d0", "ff"))
    level = int(grey, 16)
    spellings = (f"#{grey * 3}", f"#{grey[0] * 3}", f"#{grey * 3}11", f"#{grey[0] * 3}1", f"#{grey[0] * 3};1a")
    spellings += (f"rgb({level}, {level}, {level})", f"rgba({level},{level},{level},.5)")
    return random.choice((*spellings, "black", "white", "transparent", "inherit", "var(--x)"))


def generate_declaration(random):
    name = random.choice((*KEYWORDS, *["color", "background", "background-color", "font-size"] * 3, "margin", "left"))
    name = random.choice((name, name, name, "text-indent", "height", "-webkit-text-fill-color"))
    if name in KEYWORDS:
        value = random.choice(KEYWORDS[name])
    else:
        value = generate_colour(random) if "color" in name or "background" in name else random.choice(LENGTHS)

    name = random.choice((name, name, name.upper(), f" {name} ", f"/**/{name}", f"\\{ord(name[0]):x} {name[1:]}"))
    return f"{name}:{value}{random.choice(('', '', ' !important'))}"


def generate_page(random):
    def generate_style():
        return ";".join(generate_declaration(random) for _ in range(random.randrange(3)))

    def generate_element(depth):
        tag = random.choice(("div", "span", "font", "a", "marquee", "bdo"))
        hint = random.choice(("", "", "", "", "hidden", "href=//x.example", "color=#fff", "bgcolor=#000", "dir=rtl"))
        children = "".join(generate_element(depth - 1) for _ in range(2 * bool(depth)))
        attributes = f'class={random.choice("abcdef")} {hint} style="{generate_style()}"'
        return f"<{tag} {attributes}>w{random.randrange(999)} {children}</{tag}>"

    return f"<style>.a{{{generate_style()}}} .b span{{{generate_style()}}}</style>{generate_element(3)}"


def test_the_prefilter_gives_the_result_of_computing_every_style(monkeypatch):
    random = Random(0)
    pages = [generate_page(random) for _ in range(600)]
    results = list(map(render_page, pages))
    assert 0.2 < sum(result.text.count("w") for result in results) / (15 * len(results)) < 0.8

    monkeypatch.setattr(page_module, "select_candidates", lambda document, _: document.select("*"))
    for html, result in zip(pages, results, strict=True):
        expected = render_page(html)
        assert (result.text, result.links) == (expected.text, expected.links), html


@pytest.mark.parametrize(
    ("html", "expected_lines"),
    [
        ("<table><tr><td>a<br>b<td>c<br>d</table>", ["a", "b", "c", "d"]),
        ("V<b></b>ia<i>gra</i>\n  now<center>x</center>y", ["Viagra now", "x", "y"]),
        ("<pre>a\n> b<br>c<div>d</div></pre>", ["a", "> b", "c", "d"]),
        ('<span style="white-space: pre-wrap">a\nb</span>c', ["a", "bc"]),
        ("<ul><li>a<ol><li>b</ol></ul><blockquote>c</blockquote>", ["a", "b", "c"]),
        ("a<blockquote type=cite>q</blockquote>b", ["a", "b"]),
        ("<template><style>p{display:none}</style>t</template><p>a", ["a"]),
        (
            "<style>@import 'x;y'; p{a:b; i{color:red} display:none} @media print{b{display:none}}</style><p>a</p><b>b",
            ["b"],
        ),
    ],
)
def test_line_breaks_and_text(html, expected_lines):
    assert list(filter(None, render_page(html).text.split("\n"))) == expected_lines


@pytest.mark.parametrize(
    ("selector", "is_applied"),
    [
        *((text, True) for text in ("i, .Zé", r".\5a é", "p:not(.x, .y)", "[title='a, .b']", "p:nth-child(2n + 1)")),
        *((text, True) for text in ("::before, body/**/ > p", "p:is(:not(.x))")),
        *(
            (text, False)
            for text in (".x", "p:is(body p)", "body:has(p) p", "p:nth-child(1 of p)", "p" + ":is(" * 9999)
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_selectors(selector, is_applied):
    page = render_page(f"<style>{selector} {{display:none}}</style><p class=Zé title='a, .b'>a")
    assert page.text == ("" if is_applied else "a")


def test_random_markup_has_one_offset_for_each_link():
    tag_names = """a area audio base basefont bdo blockquote br button canvas caption col colgroup datalist desc details
    dialog embed form frame frameset head hr iframe img input link map marquee math meta meter noembed noframes noscript
    object optgroup option p param plaintext pre progress rp rt ruby script select slot source style svg table td
    template textarea title tr track video xmp"""
    fragments = [f"<{name}{attribute}>" for name in tag_names.split() for attribute in ("", " hidden")]
    fragments += ["<a href=//x.example>", "<form action=//y.example>", "w", "</a>"] * 20
    random = Random(0)
    for _ in range(10_000):
        html = "".join(random.choices(fragments, k=random.randint(2, 8)))
        page = render_page(html)
        assert len(page.links) == len(page.link_offsets) and "\0" not in page.text, html


def test_each_link_has_its_offset_in_the_text():
    page = render_page("one&#0;\0 <a href=//a.example>two</a><a href=''>x</a><form action=//b.example>three</form>")
    assert page.links == ["//a.example", "//b.example"]
    assert [page.text[offset:].split()[0] for offset in page.link_offsets] == ["twox", "three"]


@pytest.mark.parametrize(
    ("start_tags", "max_elements"),
    [
        ("".join(f"<b id={index}>" for index in range(20)), limits.MAX_ELEMENTS),
        (f"<b style='{'x' * 2**16}'>", 3 * limits.MAX_CLONED_CHARS // 2**16),
    ],
    ids=["many elements", "a long attribute"],
)
def test_cloned_formatting_elements_are_limited(start_tags, max_elements):
    document, element_count = parse_document(f"<p>{start_tags}{'<p>x' * 20_000}")
    assert element_count <= max_elements and document.text.startswith("xxx")


def test_a_page_that_could_exceed_the_parsed_element_limit_is_truncated_before_parsing():
    padding = "</p>" * (limits.MAX_PARSED_ELEMENTS // 15)
    assert parse_document(f"a{padding}b")[0].text == "ab"
    assert parse_document(f"a{'<b></b>' * 16}{padding}b")[0].text == "a"


def test_text_is_hidden_below_the_maximum_depth():
    html = f"{'<div>' * 600}a <p hidden>x &amp; y\r\n</p>b <i hidden></i>c <img hidden>d"
    assert render_page(html).text.split() == ["a", "b", "c", "d"]
