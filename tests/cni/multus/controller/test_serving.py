import contextlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cni.config import Config
from cni.multus.controller import serving
from cni.multus.controller.config import MultusConfig
from dra.base import schema
from dra.base.errors import Invalid
from tests.cni.multus.manifests import RESOURCE_NAME, definition, macvlan, whereabouts
from tests.mangling import mangled

RESOURCES = [
    {"resourceName": "fast", "selectors": {"pfNames": ["eth1"]}},
    {"resourceName": "dpdk", "selectors": {"drivers": ["vfio-pci"]}},
]
AGENTS = schema.convert(
    {"sriov-device-plugin": {"config": {"resourceList": RESOURCES}}}, Config, source="agents"
)
RANGE = whereabouts("10.1.0.0/24")


def serve(config, annotations=None, *, keep=False, **keys):
    found = definition("net", config, annotations)
    found["metadata"]["namespace"] = "shop"
    keys = {"namespaces": ["shop"], "parents": ["eth[12]"]} | keys
    return serving.serve(
        msgspec.convert(found, serving.DefinitionObject),
        schema.convert(keys, MultusConfig, source="multus"),
        AGENTS.resources,
        keep_whereabouts=keep,
    )


def test_a_definition_serves_its_own_namespace_unless_that_is_a_global_one():
    assert str(serve(macvlan("eth1", RANGE)).network.namespace_selector).endswith("name=shop")
    assert not serve(macvlan("eth1", RANGE), **{"global-namespaces": ["sh*"]}).network.closed


def test_whereabouts_stays_or_becomes_a_sticky_pool_and_host_local_always_stays():
    kept = serve(macvlan("eth1", RANGE), keep=True).network
    assert (kept.pool, kept.chain.main["ipam"]["type"]) == (None, "whereabouts")
    assert serve(macvlan("eth1", RANGE)).network.pool.sticky
    assert not serve(macvlan("eth1", RANGE), sticky=False).network.pool.sticky
    assert not serve(macvlan("eth1", RANGE), {serving.STICKY: "false"}).network.pool.sticky
    local = serve(macvlan("eth1", {"type": "host-local", "subnet": "10.1.0.0/24"})).network
    assert (local.pool, local.chain.name) == (None, "net")  # the name under which Multus leases


def test_a_resource_of_another_device_plugin_is_left_to_it():
    served = serve(macvlan("eth1", RANGE), {RESOURCE_NAME: "rdma/shared"})
    assert served.network.resource_name is None


def test_a_nic_that_is_named_by_its_address_must_be_one_of_the_parents_too():
    selector = serve({"type": "host-device", "pciBusID": "0000:3B:00.0"}).nic
    assert '== "0000:3b:00.0"' in selector
    assert '.matches("^(eth[12])$")' in selector


def test_a_listed_bridge_is_served_unless_the_definition_changes_the_host():
    bridge = {"type": "bridge", "bridge": "br1", "vlan": 7, "macspoofchk": True, "ipam": RANGE}
    assert serve(bridge | {"ipMasq": False}, parents=["br1"]).network.pool
    with pytest.raises(Invalid, match="ipMasq: a definition may not set"):
        serve(bridge | {"ipMasq": True}, parents=["br1"])
    serve(bridge | {"ipMasq": True}, parents=["br1"], allow={"bridge": ["ipMasq"]})


@pytest.mark.parametrize(
    "keys",
    [
        {"name": "net", "cniVersion": "0.3.1"},
        {"mode": ""},
        {"capabilities": {"portMappings": True, "dns": False}},
    ],
)
def test_a_key_that_changes_nothing_under_multus_needs_no_permission(keys):
    serve({"plugins": [macvlan("eth1", RANGE) | keys]})


TUNING = {"type": "tuning", "sysctl": {"net.core.somaxconn": "500"}}


@pytest.mark.parametrize(
    ("config", "cause", "keys"),
    [
        (macvlan("eth0", RANGE), "may not use the interface eth0", {"parents": ["eth*"]}),
        (macvlan("", RANGE), "would use the uplink", {"default-parent": "eth1"}),
        ({"type": "host-device", "device": "eth0"}, "interface eth0", {"parents": ["eth0"]}),
        (macvlan("eth1", {}, mode="passthru"), "passthru", {"allow": {"macvlan": ["mode"]}}),
        ({"type": "bridge", "bridge": "eth1"}, "by its whole name", {"parents": ["eth1"]}),
        ({"type": "bridge", "bridge": "eth1"}, "by its whole name", {"allow": {"bridge": []}}),
        (
            {"plugins": [macvlan("eth1", RANGE), TUNING]},
            "net.core.somaxconn",
            {"allow": {"tuning": ["sysctl"]}},
        ),
        (
            macvlan("eth1", {"type": "host-local", "subnet": "10.1.0.0/24", "dataDir": "/etc"}),
            "dataDir",
            {"allow": {"host-local": ["dataDir"]}},
        ),
        (
            macvlan("eth1", RANGE | {"log_file": "/etc/passwd"}),
            "log_file",
            {"allow": {"whereabouts": ["log_file"]}},
        ),
    ],
)
def test_what_reaches_the_host_is_refused_until_the_operator_allows_it(config, cause, keys):
    with pytest.raises(Invalid, match=f"NetworkAttachmentDefinition shop/net: .*{cause}"):
        serve(config, keep=True)
    serve(config, keep=True, **keys)


@pytest.mark.parametrize(
    ("config", "resource", "cause"),
    [
        (macvlan("eth*", RANGE), None, "not an interface's name"),
        (macvlan("eth1", RANGE, Master="eth0"), None, "(?i)master"),
        ({"type": "bridge"}, None, "interface cni0"),
        ({"plugins": [macvlan("eth1", {}), {"type": "bridge"}]}, None, "must be the first"),
        (
            {"plugins": [macvlan("eth1", {}), {"type": "host-device", "device": "up0"}]},
            None,
            "must be the first",
        ),
        ({"type": "vlan", "master": "eth1", "vlanId": 7, "ipam": RANGE}, None, "VLAN 7"),
        ({"type": "sriov", "vlan": 7}, "intel.com/fast", "VLAN 7"),
        ({"type": "sriov", "trust": "on"}, "intel.com/fast", "pose as others"),
        ({"type": "sriov", "SpoofChk": "off"}, "intel.com/fast", "pose as others"),
        ({"type": "sriov"}, None, "resourceName"),
        ({"type": "sriov"}, "intel.com/slow", "intel.com/slow is unknown"),
        ({"type": "sriov"}, "intel.com/dpdk", "no rule has `vfio: true`"),
        (
            {"type": "bond", "linksInContainer": True, "links": [{"name": "net1"}]},
            None,
            "linksInContainer",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_cause(config, resource, cause):
    annotations = {RESOURCE_NAME: resource} if resource else None
    with pytest.raises(Invalid, match=cause):
        serve(config, annotations, parents=["eth*"], vlans=["100-199"], allow={"bridge": []})


SAMPLES = [
    {"plugins": [macvlan("eth1", RANGE | {"routes": [{"dst": "10.2.0.0/24"}]}), TUNING]},
    {"type": "sriov", "vlan": 100, "trust": "off", "capabilities": {"ips": True}, "ipam": RANGE},
    {"type": "host-device", "device": "eth1", "hwaddr": "02:00:00:00:00:01"},
    {"type": "bridge", "bridge": "eth1", "vlan": 100},
]


@settings(max_examples=400)
@given(st.one_of(*map(mangled, SAMPLES)), st.booleans(), st.booleans())
def test_any_definition_is_served_or_refused(config, keep, has_resource):
    allowed = {"bridge": ["bridge", "vlan"], "tuning": ["sysctl"]}
    annotations = {RESOURCE_NAME: "intel.com/fast"} if has_resource else None
    if isinstance(config, dict):
        with contextlib.suppress(Invalid):
            serve(config, annotations, keep=keep, allow=allowed, vlans=["100-199"])
