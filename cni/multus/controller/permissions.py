"""What a definition may use. Its author is not root, and its plugins run as root on the nodes."""

import re
from collections.abc import Collection

from cni.chain import Json
from cni.claims import allowlist
from cni.claims.parameters import Layer
from cni.config import Network
from cni.multus.controller.config import MultusConfig
from dra.base.errors import Invalid

_OF_A_FUNCTION = (
    *("vlanQoS", "vlanProto", "spoofchk", "trust"),
    *("link_state", "min_tx_rate", "max_tx_rate"),
)
_BEYOND_A_CLAIM = {
    "sriov": _OF_A_FUNCTION,
    "vfio": _OF_A_FUNCTION,
    "tuning": ("promisc", "allmulti"),
    "vrf": ("vrfname", "table"),
    "bandwidth": ("capabilities", "ingressRate", "ingressBurst", "egressRate", "egressBurst"),
    "whereabouts": (
        *("range", "range_start", "range_end", "ipRanges", "exclude", "gateway", "routes", "dns"),
        *("addresses", "network_name", "enable_overlapping_ranges", "node_slice_size"),
        *("datastore", "log_level"),
        *("leader_lease_duration", "leader_renew_deadline", "leader_retry_period"),
    ),
}
"""None of these names a file, a socket or a link of the host."""
_BRIDGE = (
    *("bridge", "ipam", "dns", "capabilities", "mtu", "vlan", "preserveDefaultVlan"),
    *("hairpinMode", "macspoofchk", "portIsolation", "enabledad", "disableContainerInterface"),
)
"""These set up the pod's own port, and give the host no address, route or NAT on the bridge."""
_BRIDGE_SWITCHES = ("isGateway", "isDefaultGateway", "forceAddress", "ipMasq", "promiscMode")
"""These change the host, unless they are off."""
_USUAL_WHEREABOUTS_KEYS = {
    "configuration_path": "/etc/cni/net.d/whereabouts.d/whereabouts.conf",
    "kubernetes": {"kubeconfig": "/etc/cni/net.d/whereabouts.d/whereabouts.kubeconfig"},
    "log_file": "/tmp/whereabouts.log",
}
"""Keys that name a file pass with the value that Whereabouts' own manual gives them."""
_LAX_FUNCTION = {"trust": ("on", "true", "1"), "spoofchk": ("off", "false", "0")}
_CURE = "an operator can allow it under multus.allow in the controller's config"


def check(network: Network, config: MultusConfig, *, source: str) -> None:
    plugins = [_without_usual_keys(plugin) for plugin in network.chain.plugins]
    extra: dict[str, Collection[str]] = {
        name: (*_BEYOND_A_CLAIM.get(name, ()), *config.allow.get(name, ()))
        for name in (*_BEYOND_A_CLAIM, *config.allow)
    }
    main = network.chain.main
    if main["type"] == "bridge":
        _check_bridge(main.get("bridge") or "cni0", config, source=f"{source}: bridge")
        switched_off = (key for key in _BRIDGE_SWITCHES if main.get(key) is False)
        extra["bridge"] = (*_BRIDGE, *switched_off, *extra.get("bridge", ()))
    # Only the first plugin's NIC, bridge and VLAN are held against the operator's lists.
    for kind in (plugin["type"] for plugin in plugins[1:]):
        if kind in (*allowlist.MAIN_PLUGINS, "bridge"):
            raise Invalid(f"{source}: {kind} makes an interface, so it must be the first plugin")
    layer = Layer(config={"plugins": plugins})
    allowlist.check(layer, extra, source=source, author=allowlist.Author("a definition", _CURE))
    if main.get("mode") == "passthru" and "mode" not in config.allow.get("macvlan", ()):
        raise Invalid(f"{source}: mode: passthru takes the whole parent; {_CURE}")
    for key, lax in _LAX_FUNCTION.items():
        if str(main.get(key)).lower() in lax and key not in config.allow.get("sriov", ()):
            raise Invalid(f"{source}: {key}: {lax[0]} lets a pod pose as others; {_CURE}")
    if isinstance(network.parent, str) and network.parent != config.default_parent:
        check_parent(network.parent, config, source=f"{source}: master")
    for vlan in filter(None, (network.vlan, main.get("vlan"))):
        if not config.allows_vlan(vlan):
            raise Invalid(
                f"{source}: a definition may not use the VLAN {str(vlan)[:16]}; "
                "an operator can list it under multus.vlans in the controller's config"
            )


def check_parent(name: object, config: MultusConfig, *, source: str) -> None:
    # A network's parent is a glob, and `eth*` must not pass for one of the names that it fits.
    if not isinstance(name, str) or not re.fullmatch(r"[-\w.]{1,15}", name, re.ASCII):
        raise Invalid(f"{source}: {str(name)[:64]!r} is not an interface's name")
    if not config.allows_parent(name):
        raise Invalid(
            f"{source}: a definition may not use the interface {name}; "
            "an operator can list it under multus.parents in the controller's config"
        )


def _check_bridge(name: object, config: MultusConfig, *, source: str) -> None:
    """The plugin makes a bridge that is missing, so a glob would let an author make any number."""
    check_parent(name, config, source=source)
    if name not in config.parents and "bridge" not in config.allow:
        raise Invalid(
            f"{source}: a definition may not use the bridge {name}; an operator can list it under "
            "multus.parents in the controller's config by its whole name"
        )


def _without_usual_keys(plugin: Json) -> Json:
    ipam = plugin.get("ipam") or {}
    if ipam.get("type") != "whereabouts":
        return plugin
    usual = _USUAL_WHEREABOUTS_KEYS.items()
    return plugin | {"ipam": dict(item for item in ipam.items() if item not in usual)}
