"""The proxy's metrics."""

from prometheus_client import Counter, Gauge, Histogram

WAITING = Gauge(
    "drayard_hold_waiting_requests", "Requests that wait for a pod.", ["model_namespace", "model"]
)
REQUESTS = Counter("drayard_hold_requests", "Requests, by what became of them.", ["outcome"])
WAIT_SECONDS = Histogram(
    "drayard_hold_wait_seconds",
    "How long a request that was passed on had waited.",
    buckets=(0.1, 1, 5, 15, 30, 60, 120, 300, 600),
)
# A series that is born above zero hides its first rise from increase().
for _outcome in ("forwarded", "quiet", "abandoned", "400", "408", "431", "502", "503"):
    REQUESTS.labels(_outcome)
