"""The queries, as a real Prometheus reads them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drayard.idle.config import GATEWAY_QUEUE, VLLM_ACTIVITY, Server
from drayard.idle.prometheus import NoAnswer, Prometheus
from drayard.idle.promql import Query
from lab import inference

pytestmark = pytest.mark.cluster

ODD_IDS = ['a"} or vector(0) #', "a'b", "a\\", ".*", "a|b", "a.b", "axb", "$namespace", "é\n😀"]


@pytest.fixture(scope="module")
def real(prometheus):
    servers = prometheus.traffic.servers
    for name in ("quiet", "running", "waiting", "finishing", "first-request", *ODD_IDS):
        servers[name] = inference.Server("ns", name)
    servers["elsewhere"] = inference.Server("other", "quiet", running=1)
    servers["running"].running = servers["waiting"].waiting = 1
    servers["first-request"].finished = 1
    prometheus.traffic.queues.update({"m3": 0, "m7": 2, "m110": 1})
    servers["finishing"].finished_a_scrape = 1
    prometheus.wait_for('vllm:request_success_total{model_name="finishing"} > 3')
    return prometheus


@pytest.fixture
def client(real, session):
    return Prometheus(session, Server(real.url))


def activity(model, replicas=1):
    return VLLM_ACTIVITY.about("ns", model, window_ms=600_000, replicas=replicas)


@given(st.text(min_size=1) | st.text("\"'`\\$#{}\n\ufffdmodel", min_size=1), st.sampled_from("\"'"))
def test_any_model_id_and_namespace_reach_prometheus_as_the_same_text(real, text, quote):
    template = 'absent(none{a="$model", # $model\n b="<${namespace}>"})'.replace('"', quote)
    [series] = real.query(Query.parse(template).fill(model=text, namespace=text))
    assert series["metric"] == {"a": text, "b": f"<{text}>"}


@pytest.mark.parametrize("operator", ["=", "=~"])
def test_a_model_id_matches_its_own_series_alone_even_in_a_regular_expression(real, operator):
    query = Query.parse(f'vllm:num_requests_running{{model_name {operator} "$model"}}')
    for model in ODD_IDS:
        found = real.query(query.fill(model=model, namespace="ns"))
        assert [series["metric"]["model_name"] for series in found] == [model]


@pytest.mark.parametrize("model", ["running", "waiting", "finishing", "first-request"])
async def test_every_sign_of_a_request_is_activity(client, model):
    assert await client.is_active(activity(model))


async def test_a_model_is_idle_whatever_its_namesake_in_another_namespace_does(client):
    assert not await client.is_active(activity("quiet"))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (activity("unscraped"), "gives nothing"),
        (activity("quiet", replicas=2), "gives nothing"),
        ("vector(0) / 0", "gives NaN"),
        ("0 / 0", "gives NaN"),
        ("sum(", "HTTP 400: .*parse error"),
        ("up[1m]", "not an instant vector"),
    ],
    ids=["no series", "a replica is not scraped", "NaN", "scalar NaN", "bad syntax", "a range"],
)
async def test_less_than_a_clear_zero_is_no_answer(client, query, cause):
    with pytest.raises(NoAnswer, match=cause):
        await client.is_active(query)


async def test_many_wake_queries_asked_together_each_get_their_own_answer(client):
    queries = [GATEWAY_QUEUE.fill(model=f"m{number}", namespace="ns") for number in range(120)]
    answers = await client.above_zero([*queries, "vector(0) / 0"])
    assert [number for number, waits in enumerate(answers) if waits] == [7, 110]
