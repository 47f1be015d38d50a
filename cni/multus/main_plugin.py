"""The plugin that makes a definition's interface, less the keys that name the host's things."""

from typing import NamedTuple

from cni.chain import BUILT_IN, Json
from cni.claims.allowlist import CHAINED_PLUGINS
from cni.config import Match
from cni.multus.remarks import Remarks
from dra.base.errors import Invalid

RESOURCE_NAME = "k8s.v1.cni.cncf.io/resourceName"

_COMMON = ("type", "name", "cniVersion", "ipam", "dns", "capabilities", "args", "mtu")
_OF_A_FUNCTION = (
    *("mac", "vlanQoS", "vlanProto", "spoofchk", "trust"),
    *("link_state", "min_tx_rate", "max_tx_rate"),
)
_SERVED = {
    "sriov": (*_OF_A_FUNCTION, "rdmaIsolation"),
    "vfio": _OF_A_FUNCTION,
    "bond": ("mode", "miimon", "failOverMac", "xmitHashPolicy"),
}
"""The keys of sriov-cni and bond-cni that the agent, which stands in for them, acts on."""
_MATCHED = {"device": "name", "master": "name", "hwaddr": "mac", "pciBusID": "pci_address"}
_BOND_MEMBERS = "a bond is made of NICs that the pod claims for it, not of its other interfaces"
_LOST = {
    "host-device": {"kernelpath": "a claim cannot select a NIC by its path; use pciBusID"},
    "sriov": {"deviceID": "the agent chooses the virtual function"},
    "vfio": {"deviceID": "the agent chooses the virtual function"},
    "bond": {
        "links": _BOND_MEMBERS,
        "linksInContainer": _BOND_MEMBERS,
        "allSlavesActive": "the agent's bonds do not have this option",
        "tlbDynamicLb": "the agent's bonds do not have this option",
    },
}
_CLAIMED = {
    "host-device": "a whole NIC",
    "sriov": "an SR-IOV device",
    "vfio": "an SR-IOV device, or a whole NIC",
    "bond": "two NICs, or two SR-IOV devices",
}
_TAKE_NO_DEVICE = ("macvlan", "ipvlan", "ipoib", "bridge", "cnv-bridge", "ptp")
_OVS_BRIDGES = "ovs-cni.network.kubevirt.io/"

KEYS = (
    *(*_COMMON, *_MATCHED, "runtimeConfig", "vlan", "vlanId", "linkInContainer", "bridge"),
    *(key for table in (_SERVED, _LOST) for keys in table.values() for key in keys),
)
"""All that the translation reads of a plugin."""


class Placed(NamedTuple):
    plugin: Json
    keys: Json
    """Those of the network: its parent, its VLAN and its resource."""
    nic: Match | None = None
    """What a pod is to claim beside the network, where the definition names it."""


def place(plugin: Json, *, parent: str | None, resource: str, remarks: Remarks) -> Placed:
    main, keys, nic = dict(plugin), dict[str, object](), None
    if main["type"] == "vlan":
        main["type"], keys["vlan"] = "macvlan", main.pop("vlanId", None)
        remarks.note("", "its pods share the VLAN through macvlan")
    if main["type"] == "host-device" and resource:
        main["type"] = "sriov"
        remarks.note("type", f"becomes sriov, which moves a function of {resource} into the pod")
    kind = main["type"]
    if kind in _CLAIMED:
        remarks.note("", f"beside the network, each pod must claim {_CLAIMED[kind]}")
        keys["vlan"], nic = main.pop("vlan", None), _take_nic(main, remarks)
        main = _as_served(main, remarks)
    elif kind in BUILT_IN and kind != "ipoib":
        remarks.lose("type", f"the agent makes {kind} links itself, from an id that a pod claims")
    elif kind in CHAINED_PLUGINS:
        remarks.lose("type", f"{kind} makes no interface; chain it after the plugin that does")
    elif "master" in main or kind in ("macvlan", "ipvlan", "ipoib"):
        master = main.pop("master", None)
        if not (parent or master):
            raise Invalid("has no master, and so uses the uplink; set one, or give --parent")
        if main.pop("linkInContainer", False):
            remarks.lose("linkInContainer", "a network's parent is on the host, not in the pod")
        keys["parent"] = parent or master
    if resource and kind in _SERVED:
        keys["resource-name"] = resource
    elif resource and (kind in _TAKE_NO_DEVICE or resource.startswith(_OVS_BRIDGES)):
        remarks.note(RESOURCE_NAME, f"{kind} takes no device; pods still ask for {resource} itself")
    elif resource:
        remarks.lose(RESOURCE_NAME, f"{kind} is not told which device of {resource} the pod has")
    return Placed(main, {key: value for key, value in keys.items() if value}, nic)


def _take_nic(main: Json, remarks: Remarks) -> Match | None:
    named = {key: str(value) for key in _MATCHED if (value := main.pop(key, None))}
    for key, value in named.items():
        remarks.note(key, f"is left out, since it is the pod's claim that selects {value[:64]}")
    return Match(**{_MATCHED[key]: value for key, value in named.items()}) if named else None


def _as_served(main: Json, remarks: Remarks) -> Json:
    kind = main["type"]
    for key, reason in _LOST[kind].items():
        if main.pop(key, None) not in (None, ""):
            remarks.lose(key, reason)
    if kind not in _SERVED:
        return main
    given = {key: value for key, value in main.items() if value != ""}
    known = (*_COMMON, *_SERVED[kind])
    served = remarks.drop_others(given, known, "", "it changes nothing about the interface")
    # bond-cni's default is the kernel's, and ours is not.
    return served | {"failOverMac": served.get("failOverMac", 0)} if kind == "bond" else served
