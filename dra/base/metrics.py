"""The kit's Prometheus metrics. No label of these holds the name of a claim or a pod."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from prometheus_client import Counter, Histogram

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 45)

OPERATION_SECONDS = Histogram(
    "drayard_operation_seconds",
    "Time taken by an operation such as prepare.",
    ["driver", "operation"],
    buckets=_BUCKETS,
)
OPERATION_ERRORS = Counter(
    "drayard_operation_errors", "Operations that failed.", ["driver", "operation"]
)
HOST_SECONDS = Histogram(
    "drayard_host_step_seconds",
    "Time taken by one program or change on the host.",
    ["step"],
    buckets=_BUCKETS,
)
HOST_ERRORS = Counter("drayard_host_step_errors", "Steps on the host that failed.", ["step"])
API_REQUESTS = Counter(
    "drayard_api_requests",
    "Requests to the API server. The code is 0 where no answer came.",
    ["method", "resource", "code"],
)


@contextmanager
def _measure(seconds: Histogram, errors: Counter) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    except Exception:
        errors.inc()
        raise
    finally:
        seconds.observe(time.perf_counter() - started)


def operation(driver: str, name: str) -> AbstractContextManager[None]:
    return _measure(OPERATION_SECONDS.labels(driver, name), OPERATION_ERRORS.labels(driver, name))


def host_step(step: str) -> AbstractContextManager[None]:
    return _measure(HOST_SECONDS.labels(step), HOST_ERRORS.labels(step))
