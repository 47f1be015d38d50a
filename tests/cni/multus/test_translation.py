import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cni.config import Match, Network
from cni.multus.translation import RESOURCE_NAME, STICKY, Definition, translate
from dra.base.errors import Invalid
from dra.base.schema import convert

MACVLAN = {"type": "macvlan", "master": "eth1"}
WHEREABOUTS = {"type": "whereabouts", "range": "10.1.0.0/24"}
FAST = {RESOURCE_NAME: "intel.com/fast"}


def translated(config, annotations=None, **options):
    definition = Definition("web", "lan", json.dumps(config), annotations or {})
    return translate(definition, **{"name": "lan"} | options)


def pool_of(ipam, **options):
    return translated(MACVLAN | {"ipam": ipam}, **options).network["pool"]


def test_sriov_keeps_its_settings_and_its_resource():
    kept = {"type": "sriov", "vlanQoS": 3, "vlanProto": "802.1AD", "link_state": "enable"}
    kept |= {"min_tx_rate": 100, "max_tx_rate": 200}
    result = translated(kept | {"vlan": 7, "spoofChk": "off", "trust": "", "ipam": {}}, FAST)
    assert result.losses == ()
    assert result.network == {
        "name": "lan",
        "vlan": 7,
        "resource-name": "intel.com/fast",
        "config": {"plugins": [kept | {"spoofchk": "off", "ipam": {}}]},
    }


def test_host_device_names_its_nic_or_takes_a_function_of_its_resource():
    assert translated({"type": "host-device", "hwaddr": "02:01"}).nic == Match(mac="02:01")
    network = translated({"type": "host-device"}, FAST).network
    assert network["config"]["plugins"] == [{"type": "sriov"}]


@pytest.mark.parametrize(
    ("ipam", "count"),
    [
        (WHEREABOUTS | {"ipRanges": [{"range": "10.2.0.0/24"}, {"range": "fd00::/64"}]}, 3),
        ({"type": "host-local", "ranges": [[{"subnet": f"10.{n}.0.0/24"}] for n in (1, 2)]}, 2),
        ({"type": "host-local", "ranges": [[{"subnet": f"10.{n}.0.0/24"} for n in (1, 2)]]}, 1),
    ],
)
def test_a_pod_gets_as_many_addresses_as_the_ipam_gave_it(ipam, count):
    network = convert(translated(MACVLAN | {"ipam": ipam}).network, Network, source="")
    assert len(network.pool.groups("node")) == count


def test_a_pool_keeps_whole_routes_and_the_size_of_node_slices():
    route = {"dst": "10.2.0.0/16", "gw": "10.1.0.1", "table": 100, "mtu": 1400}
    pool = pool_of(
        WHEREABOUTS | {"routes": [route | {"dst": "10.2.0.9/16"}], "node_slice_size": "/28"}
    )
    assert (pool["routes"], pool["node-prefix"]) == ([route], 28)


def test_an_annotation_makes_the_pool_sticky():
    assert pool_of(WHEREABOUTS, annotations={STICKY: "true"})["sticky"] is True


def test_a_kept_ipam_finds_its_leases_under_the_name_that_multus_gave():
    config = MACVLAN | {"ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}
    assert translated(config, name="web-lan", keep_ipam=True).network["config"]["name"] == "lan"


def test_keys_are_read_in_any_letter_case_as_the_plugins_read_them():
    shouted = {"TYPE": "macvlan", "Master": "eth1", "mtu": None, "IPAM": {"Type": "whereabouts"}}
    shouted["IPAM"]["Range"] = "10.1.0.0/24"
    assert translated(shouted) == translated(MACVLAN | {"ipam": WHEREABOUTS})


@pytest.mark.parametrize(
    ("config", "annotations", "key"),
    [
        (MACVLAN | {"linkInContainer": True}, {}, "linkInContainer"),
        (MACVLAN | {"runtimeConfig": {"mac": "02:00:00:00:00:01"}}, {}, "runtimeConfig"),
        (MACVLAN | {"ipam": WHEREABOUTS | {"addresses": [{}]}}, {}, "ipam.addresses"),
        (MACVLAN | {"ipam": WHEREABOUTS | {"routes": [{"dst": "::/0"}]}}, {}, "ipam.routes[0]"),
        ({"type": "bond", "links": [{"name": "net1"}]}, {}, "links"),
        ({"type": "bond", "allSlavesActive": 1}, {}, "allSlavesActive"),
        ({"type": "sriov", "deviceID": "0000:03:02.0"}, {}, "deviceID"),
        ({"type": "host-device", "kernelpath": "/sys/devices/x"}, {}, "kernelpath"),
        ({"type": "tuning"}, {}, "type"),
        ({"type": "userspace"}, FAST, RESOURCE_NAME),
    ],
)
def test_what_a_pod_would_miss_is_a_loss(config, annotations, key):
    assert [loss.key for loss in translated(config, annotations).losses] == [key]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (MACVLAN | {"Master": "eth0"}, "master: is given twice"),
        ({"type": "sriov", "vlanQoS": 8}, "vlanQoS: expected a whole number <= 7"),
        ({"type": "sriov", "min_tx_rate": 2, "max_tx_rate": 1}, "min_tx_rate: is more than"),
        (MACVLAN | {"ipam": {"type": "whereabouts"}}, "ipam: names no range"),
        (MACVLAN | {"ipam": WHEREABOUTS | {"routes": [{}]}}, r"ipam.routes\[0\].dst: expected"),
        ({"master": "eth1"}, "spec.config: names no plugin"),
    ],
)
def test_a_refusal_names_the_definition_and_the_key(config, message):
    with pytest.raises(Invalid, match=f"^NetworkAttachmentDefinition web/lan: .*{message}"):
        translated(config)


@given(
    key=st.from_regex(r"x[a-z_]{3,9}", fullmatch=True),
    kind=st.sampled_from(["macvlan", "vlan", "sriov", "bond", "host-device", "other"]),
    place=st.integers(0, 4),
)
def test_a_key_is_kept_or_named_wherever_it_stands(key, kind, place):
    ip_range, route = {"range": "10.2.0.0/24"}, {"dst": "10.3.0.0/16"}
    ipam = WHEREABOUTS | {"ipRanges": [ip_range], "routes": [route]}
    plugin = {"type": kind, "master": "eth1", "ipam": ipam}
    whole = {"plugins": [plugin]}
    (whole, plugin, ipam, ip_range, route)[place][key] = "value"
    assert key in str(translated(whole))


_KEYS = st.sampled_from(
    [
        *("type", "name", "cniVersion", "plugins", "master", "vlan", "vlanId", "capabilities"),
        *("ipam", "range", "ranges", "ipRanges", "subnet", "range_start", "gateway", "exclude"),
        *("routes", "dst", "dns", "node_slice_size"),
    ]
)
_WORDS = ["", "macvlan", "vlan", "sriov", "whereabouts", "host-local", "10.1.0.0/24", "::1"]
_VALUES = st.recursive(
    st.sampled_from([None, True, 7, *_WORDS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(_KEYS, _VALUES, max_size=2), st.dictionaries(_KEYS, _VALUES, max_size=2))
def test_any_config_gives_a_valid_network_or_a_refusal(plugin, ipam):
    try:
        network = translated(MACVLAN | {"ipam": WHEREABOUTS | ipam} | plugin).network
    except Invalid as error:
        message = str(error)
    else:
        message = f"NetworkAttachmentDefinition web/{convert(network, Network, source='').name}"
    assert message.startswith("NetworkAttachmentDefinition web/lan")
