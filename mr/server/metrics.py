"""Request counters and a latency histogram in shared memory, exported to Prometheus."""

import mmap
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

OUTCOMES = ("bulk", "personal", "unknown", "temporary_failure", "bad_request", "timeout")
SLOT_COUNT = 1024  # each live worker writes to a separate slot, so no lock is needed
_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_SLOT_WIDTH = len(OUTCOMES) + len(_LATENCY_BUCKETS) + 2  # the last two are the +Inf bucket and the latency sum
_SCRAPE_TIMEOUT_SECONDS = 1  # a scrape blocks the supervisor


class Metrics:
    """The server's counters, with one shared-memory slot per worker process."""

    def __init__(self) -> None:
        self._counters = memoryview(mmap.mmap(-1, 8 * SLOT_COUNT * _SLOT_WIDTH)).cast("d")
        self.model_count = 0
        self.restart_count = 0

    def count_request(self, slot_index: int, outcome: str, latency_seconds: float) -> None:
        """Add one request with `outcome` and `latency_seconds` to the counters of the worker slot `slot_index`."""
        offset = slot_index * _SLOT_WIDTH
        self._counters[offset + OUTCOMES.index(outcome)] += 1
        self._counters[offset + len(OUTCOMES) + bisect_left(_LATENCY_BUCKETS, latency_seconds)] += 1
        self._counters[offset + _SLOT_WIDTH - 1] += latency_seconds

    def collect(self) -> Iterator[Any]:
        """Yield the metric families, summed over all slots. Implements the Prometheus collector interface."""
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        totals = np.asarray(self._counters).reshape(SLOT_COUNT, _SLOT_WIDTH).sum(axis=0).tolist()
        requests = CounterMetricFamily("bulksift_requests", "Requests by outcome", labels=["outcome"])
        for outcome, total in zip(OUTCOMES, totals, strict=False):
            requests.add_metric([outcome], total)
        yield requests

        upper_bounds = [*map(str, _LATENCY_BUCKETS), "+Inf"]
        buckets = list(zip(upper_bounds, accumulate(totals[len(OUTCOMES) : -1]), strict=True))
        yield HistogramMetricFamily(
            "bulksift_request_seconds", "From a whole request to its answer", buckets, totals[-1]
        )
        yield CounterMetricFamily("bulksift_models", "Models that were taken up", self.model_count)
        yield CounterMetricFamily("bulksift_worker_restarts", "Workers that died and were replaced", self.restart_count)

    def create_server(self, host: str, port: int) -> Any:
        """Return an HTTP server bound to `host` and `port`, whose `handle_request` serves one scrape."""
        from wsgiref.simple_server import WSGIRequestHandler, make_server

        from prometheus_client import CollectorRegistry, make_wsgi_app

        class ScrapeHandler(WSGIRequestHandler):
            timeout = _SCRAPE_TIMEOUT_SECONDS

            def log_message(self, *_: Any) -> None:
                """Override of `BaseHTTPRequestHandler.log_message`: disable the access log."""

        registry = CollectorRegistry()
        registry.register(self)
        return make_server(host, port, make_wsgi_app(registry), handler_class=ScrapeHandler)
