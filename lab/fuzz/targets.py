"""Each parser, with good input to start from. It may raise a Problem, and nothing else."""

import json
from collections.abc import Callable
from typing import NamedTuple

from cni.claims import parameters as network_parameters
from cni.multus.controller import annotation, record, serving
from cni.multus.controller.config import MultusConfig
from dra.base import documents, quantity
from dra.claim import Config
from dra.kube.device_selectors import Selector
from dra.kube.label_selectors import label_selector
from dra.kube.objects import Metadata
from dra.nri import framing
from drayard.addons.idle.promql import ActivityQuery
from drayard.addons.idle.proxy import http
from gpu import parameters as gpu_parameters
from lvm.api import parameters as volume_parameters
from lvm.backend import report


class Target(NamedTuple):
    parse: Callable[[bytes], object]
    samples: list[bytes]


TARGETS: dict[str, Target] = {}


def target(*samples):
    """A sample that is neither bytes nor text stands for its JSON."""

    def encoded(sample):
        if isinstance(sample, bytes):
            return sample
        return (sample if isinstance(sample, str) else json.dumps(sample)).encode()

    def register(parse):
        TARGETS[parse.__name__.replace("_", "-")] = Target(parse, [*map(encoded, samples)])
        return parse

    return register


def text(data):
    return data.decode(errors="replace")


@target(
    framing.Frame(framing.PLUGIN_SERVICE, 1, framing.REQUEST, b"hello").encode()
    + framing.Frame(framing.RUNTIME_SERVICE, 3, framing.RESPONSE, b"").encode()
)
def nri_frames(data):
    whole, in_pieces = list(framing.Decoder().feed(data)), framing.Decoder()
    pieces = (data[start : start + 3] for start in range(0, len(data), 3))
    assert [frame for piece in pieces for frame in in_pieces.feed(piece)] == whole


IPAM = {"type": "host-local", "ranges": [[{"subnet": "10.1.0.0/24", "gateway": "10.1.0.1"}]]}


@target(
    {
        "apiVersion": "cni.networking.x-k8s.io/v1alpha1",
        "kind": "CNI",
        "ifName": "net1",
        "config": {"plugins": [{"type": "macvlan", "mtu": 9000, "ipam": IPAM}, {"type": "sbr"}]},
        "runtimeConfig": {"ips": ["10.1.0.9/24"], "mac": "02:00:00:00:00:09"},
    },
    {
        "apiVersion": "lvm.drayard.io/v1alpha1",
        "kind": "Volume",
        "fsType": "xfs",
        "mountPath": "/data",
        "mountOptions": ["noatime"],
        "encrypted": True,
    },
    {"apiVersion": "gpu.drayard.io/v1alpha1", "kind": "Gpu", "vfio": True},
)
def claim_parameters(data):
    given = documents.parse(data, source="the claim")
    if b'"Volume"' in data:
        volume_parameters.resolve([Config(False, (), given)], request="disk", size=1 << 30)
    elif b'"Gpu"' in data:
        gpu_parameters.validate(given)
    else:
        layer = network_parameters.parse(given, source="the claim")
        network_parameters.merge(layer, layer, source="the claim")


@target(
    "storage, other/backend@net7",
    [
        {"name": "a", "namespace": "b", "interface": "net7", "mac": "02:00:00:00:00:09"},
        {"name": "a", "ips": ["10.1.0.9/24", "fd00::9"], "default-route": ["10.1.0.1"]},
        {"name": "a", "bandwidth": {"ingressRate": 10**9, "egressRate": 10**9}},
        {"name": "a", "infiniband-guid": "02:00:00:00:00:00:00:09", "cni-args": {}},
    ],
)
def annotations(data):
    record.read({record.RECORD: text(data)})
    annotation.parse(text(data), "default")


WHEREABOUTS = {
    "type": "whereabouts",
    "range": "10.2.0.10-10.2.0.90/24",
    "exclude": ["10.2.0.16/30"],
    "ipRanges": [{"range": "fd00::/64", "range_start": "fd00::9", "range_end": "fd00::ff"}],
    "gateway": "10.2.0.1",
    "routes": [{"dst": "10.3.0.0/16", "gw": "10.2.0.1", "mtu": 1400, "table": 7}],
    "network_name": "shared",
}


@target(
    {"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1.20", "ipam": WHEREABOUTS},
    {"type": "host-device", "device": "eth2", "ipam": IPAM},
    {"type": "vlan", "master": "eth1", "vlanId": 20, "mtu": 1500, "ipam": {"type": "dhcp"}},
    {
        "name": "chained",
        "plugins": [
            {"type": "bridge", "bridge": "br0", "vlan": 3, "ipam": {"type": "static"}},
            {"type": "tuning", "capabilities": {"mac": True}, "sysctl": {}},
        ],
    },
)
def definitions(data):
    spec = type(serving.DefinitionObject(Metadata()).spec)(text(data))
    found = serving.DefinitionObject(Metadata("net", namespace="default"), spec)
    config = MultusConfig(namespaces=("*",), parents=("*", "br0"))
    serving.serve(found, config, {}, keep_whereabouts=False)


@target("1.5Gi", "100m", "12e6", "-3k")
def quantities(data):
    value = quantity.parse(text(data))
    assert quantity.parse(quantity.canonical(value)) == value
    assert quantity.parse(quantity.rounded(value, binary=True)) <= value


@target("app=db,tier in (a, b),!old,rank>3", "example.com/zone notin (x)")
def label_selectors(data):
    label_selector(text(data))({"app": "db", "rank": "4"})


@target(
    'device.attributes["gpu.drayard.io"].type == "gpu" && "rail" in device.attributes["a.b"]',
    'device.capacity["gpu.drayard.io"].memory.compareTo(quantity("40Gi")) >= 0',
)
def device_selectors(data):
    Selector(text(data))


GROUP = {"vg_name": "vg0", "vg_attr": "wz--n-", "vg_size": "8585740288", "vg_tags": ""}
GROUP |= {"vg_extent_size": "4194304", "vg_missing_pv_count": "0"}
DISK = {"pv_name": "/dev/sda", "pv_attr": "a--", "pv_free": "4194304"}
POOL = {"lv_name": "pool", "lv_attr": "twi-aotz--", "lv_size": "1073741824", "pool_lv": ""}
POOL |= {"lv_tags": "lvm.drayard.io/thin-pool=1", "origin": "", "lv_metadata_size": "4194304"}
POOL |= {"data_percent": "12.50", "metadata_percent": "3.00"}
THIN = POOL | {"lv_name": "pvc-a", "lv_attr": "Vwi-a-tz--", "pool_lv": "pool"}


@target({"report": [{"vg": [GROUP], "pv": [DISK], "lv": [POOL, THIN]}]})
def lvm_reports(data):
    report.parse(data)


@target('sum(increase(done{namespace="$namespace",model=~"${model}.*"}[$window])) # $replicas')
def promql_templates(data):
    ActivityQuery.parse(text(data)).about("web", 'a"b\\', window_ms=1000, replicas=1)


@target(
    b"POST /v1/completions HTTP/1.1\r\nContent-Length: 2\r\nConnection: keep-alive, te\r\n\r\n{}",
    b"GET /metrics?x HTTP/1.0\nUser-Agent: Prometheus/3\n\n",
)
def held_requests(data):
    if (request := http.Request.take(bytearray(data))) and request.is_http1:
        request.is_quiet(http.QUIET_PATHS)
        passed_on = http.Request.take(rest := bytearray(bytes(request.closing())))
        # What the model's server takes for the head must be what the proxy took for it.
        assert (passed_on.declared_bytes, rest) == (request.declared_bytes, b"")
