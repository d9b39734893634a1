"""Each cache stays within its byte limit, as `tracemalloc` counts what it retains."""

import gc
import tracemalloc

import pytest

from bulksift.features.core.caching import TextCache
from bulksift.features.mail.html import appearance, cascade, prefilter, sheets, values
from bulksift.features.mail.html.page import Page, append_rendered_html

MAX_BYTES = 2**17
HTML_CACHES = [
    appearance.declared_styles,
    appearance.computed_styles,
    appearance._merged_styles,
    appearance._legacy_colours,
    cascade._selector_cache,
    prefilter.may_hide_text,
    sheets.media_query_results,
    sheets.parsed_sheets,
    values.parsed_declarations,
]
PAGES = {
    "repeated selectors": lambda seed: f"<style>{'p,' * 30}p{{{'color:red;' * 200}width:{seed}px}}</style><p>x",
    "selector list": lambda seed: f"<style>{'a,' * 60}b{seed}{{color:red}}</style><p>x",
    "colours": lambda seed: "".join(
        f"<p style='color:#{10 * seed + index:06x};margin:{seed}px'>x" for index in range(10)
    ),
    "long tag": lambda seed: f"<t{seed}{'a' * 20_000} style='top:0'>x",
    "long direction": lambda seed: f"<p dir={seed}{'a' * 20_000}>x",
    "long keyword": lambda seed: f"<p style='display:inline{seed}{'a' * 20_000}'>x",
}


@pytest.fixture
def get_traced_bytes():
    def get_traced_bytes():
        gc.collect(1)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    yield get_traced_bytes
    tracemalloc.stop()


@pytest.mark.parametrize(
    "compute_value",
    [
        lambda key: key * 5000,
        lambda key: [f"{key}{index}" for index in range(200)],
        lambda key: {index: (frozenset([key * 100]), index / 3) for index in range(20)},
    ],
)
def test_values_count_towards_the_limit(compute_value, get_traced_bytes):
    cache = TextCache(compute_value, max_bytes=MAX_BYTES)

    for index in range(60):
        assert cache[str(index)] == compute_value(str(index))
        assert str(index) in cache and get_traced_bytes() < 1.1 * MAX_BYTES


def test_an_oversized_entry_is_not_stored_and_evicts_nothing():
    cache = TextCache(lambda key: "x" * int(key), max_bytes=MAX_BYTES)

    assert cache["1"] == "x" and len(cache[str(MAX_BYTES)]) == MAX_BYTES
    assert list(cache) == ["1"]


@pytest.mark.parametrize("build_page", PAGES.values(), ids=PAGES)
def test_each_html_cache_counts_all_that_it_retains(build_page, get_traced_bytes):
    for cache in HTML_CACHES:
        cache.clear()
        cache._byte_count = 0

    for index in range(8):
        append_rendered_html(f"<body bgcolor=black>{build_page(index)}", Page())  # so that every style is computed

    # An object that several caches share is freed with the last of them.
    for cache in HTML_CACHES:
        traced_bytes = get_traced_bytes()
        cache.clear()
        assert traced_bytes - get_traced_bytes() <= cache._byte_count + 1000
