"""The `idle` section of the controller's config file."""

from urllib.parse import urlsplit

from dra.base.errors import Invalid
from dra.base.schema import Section
from drayard.addons.idle.duration import MILLISECOND, SECOND, Duration
from drayard.addons.idle.promql import ActivityQuery, Query

_OURS = '{namespace="$namespace", model_name="$model"}'
_FINISHED = f"vllm:request_success_total{_OURS}"
_RUNNING = f"vllm:num_requests_running{_OURS}"

# The counter has the requests that fell between two scrapes, and the gauges those that have not
# ended. increase() misses the first value of a new series. A server that is not scraped may be
# the busy one, so there is no answer unless all of them report.
VLLM_ACTIVITY = ActivityQuery(f"""\
(
    sum(increase({_FINISHED}[$window]))
  + (sum({_FINISHED} unless {_FINISHED} offset $window) or vector(0))
  + sum(max_over_time({_RUNNING}[$window]))
  + sum(max_over_time(vllm:num_requests_waiting{_OURS}[$window]))
)
and count(count by (instance) ({_RUNNING})) >= $replicas
""")

# The second is the name that llm-d's later endpoint pickers give to the first.
GATEWAY_QUEUE = Query("""\
inference_extension_flow_control_queue_size{target_model_name="$model"} > 0
or llm_d_epp_flow_control_queue_size{target_model_name="$model"} > 0
""")

_SHORTEST_INTERVAL = 100 * MILLISECOND


class Server(Section, frozen=True):
    url: str
    """Such as `http://prometheus.monitoring:9090`."""
    token_file: str | None = None
    """A file with a bearer token, read for each request. Mount it with `controller.volumes`."""
    ca_file: str | None = None
    """A PEM file of authorities to trust; by default the system's."""
    headers: dict[str, str] = {}
    """More HTTP headers, such as `X-Scope-OrgID`."""

    def __post_init__(self) -> None:
        url = urlsplit(self.url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise Invalid("prometheus.url must be like http://prometheus.monitoring:9090")
        if url.username is not None or url.query or url.fragment:
            raise Invalid(
                "prometheus.url is shown in logs and in the status, and takes no credentials or "
                "parameters; use token-file or headers"
            )
        if not all(text.isprintable() for pair in self.headers.items() for text in pair):
            raise Invalid("prometheus.headers must hold no line break or control character")


class IdleConfig(Section, frozen=True):
    prometheus: Server | None = None
    """The Prometheus to ask. Without one, no model sleeps."""
    activity_query: ActivityQuery = VLLM_ACTIVITY
    """PromQL that gives zero for an idle model, and anything else for a busy one. The default reads
    vLLM's metrics."""
    wake_query: Query = GATEWAY_QUEUE
    """PromQL for an instant vector that is above zero while requests wait. It may be empty. The
    default reads the endpoint picker's queue."""
    interval: Duration = Duration(15 * SECOND)
    """The time between activity polls. Each is one request for each model that is awake."""
    wake_interval: Duration = Duration(500 * MILLISECOND)
    """The time between wake polls. Each is one request for each 50 models that sleep."""
    drain_period: Duration = Duration(5 * SECOND)
    """How long a held model's Service must lead to the proxy before its pods are stopped. Let it
    cover kube-proxy's delay and a scrape. It is rounded up to a whole `interval`."""

    def __post_init__(self) -> None:
        if min(self.interval, self.wake_interval) < _SHORTEST_INTERVAL:
            raise Invalid("interval and wake-interval must be 100ms or more")
        if self.drain_period < SECOND:
            raise Invalid("drain-period must be 1s or more")
