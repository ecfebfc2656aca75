"""What /metrics tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict = {"namespace": "official_bert", "registry": self.registry}
        self._requests = Counter("requests", "Requests answered.", ["route", "status"], **own)
        self._seconds = Histogram(
            "request_seconds", "From a request to its answer.", ["route"], buckets=_SECONDS, **own
        )
        self._rows = Histogram(
            "batch_rows", "Rows in a batch.", buckets=[2**n for n in range(10)], **own
        )
        self._tokens = Histogram(
            "batch_tokens", "Tokens in a batch.", buckets=[2**n for n in range(4, 14)], **own
        )
        self.queued_rows = Gauge("queued_rows", "Rows that wait or are being answered.", **own)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_batch(self, rows: int, tokens: int) -> None:
        self._rows.observe(rows)
        self._tokens.observe(tokens)
