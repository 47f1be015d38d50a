"""What a claim's author, who is not root, may write. Whatever is not listed here is refused.

Keys that name a NIC or an id pass here, and are held against the allocation in `planner`.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from cni.chain import LIST_KEYS, Json
from cni.claims.parameters import Layer
from cni.claims.settings import GUID_ARGUMENT
from dra.base.errors import Invalid
from dra.base.schema import suggest

Extra = Mapping[str, Collection[str]]

_LINK = ("ipam", "dns", "capabilities")
MAIN_PLUGINS = {
    "macvlan": (*_LINK, "master", "mode", "mtu", "mac"),
    "ipvlan": (*_LINK, "master", "mode", "mtu"),
    "vlan": (*_LINK, "master", "vlanId", "mtu"),
    "host-device": (*_LINK, "master", "device"),
    "vxlan": (*_LINK, "master", "id", "mtu"),
    "sriov": (*_LINK, "master", "vlan", "mtu", "mac", "max_tx_rate", "rdmaIsolation"),
    "vfio": ("ipam", "dns", "capabilities", "master", "vlan", "mac", "max_tx_rate"),
    "ipoib": (*_LINK, "master", "mtu"),
    "rdma-device": ("rdmaIsolation",),
    "bond": (*_LINK, "vlan", "mtu", "mode", "miimon", "xmitHashPolicy", "failOverMac"),
}
CHAINED_PLUGINS = {"tuning": ("capabilities", "mac", "mtu", "txQLen", "sysctl"), "sbr": ()}
IPAM_PLUGINS = {
    "static": ("addresses", "routes", "dns"),
    "host-local": ("ranges", "subnet", "rangeStart", "rangeEnd", "gateway", "routes"),
    "dhcp": (),
}
_CAPABILITIES = ("mac", "ips", "bandwidth", GUID_ARGUMENT)
CNI_ARGS = "cni-args"
"""The entry of `cni.allow` that lists the keys of `selection.cniArgs`."""
# In ipvlan's other modes the host routes the pod's packets, onto any of its interfaces.
_MODES = {"macvlan": ("bridge", "private", "vepa", "passthru"), "ipvlan": ("l2",)}
_OWN_SYSCTL = re.compile(r"net\.ipv[46]\.(conf|neigh)\.IFNAME\.[a-z0-9_]+")


class Author(NamedTuple):
    """The words in which a refusal is put."""

    name: str = "a claim"
    cure: str = "an operator can set it in a DeviceClass or a network, or allow it under cni.allow"


_CLAIM = Author()


def check(layer: Layer, extra: Extra, *, source: str, author: Author = _CLAIM) -> None:
    _check_keys(layer.config, (*LIST_KEYS, "plugins"), f"{source}: config.", author)
    _check_keys(layer.runtime_config, _CAPABILITIES, f"{source}: runtimeConfig.", author)
    if GUID_ARGUMENT in layer.runtime_config and "guid" not in extra.get("sriov", ()):
        raise Invalid(
            f"{source}: runtimeConfig.{GUID_ARGUMENT}: {author.name} may not choose a GUID, which "
            "decides the partitions that it is in; an operator can list guid under cni.allow.sriov"
        )
    for key in map(str, layer.selection.cni_args):
        if key not in extra.get(CNI_ARGS, ()):
            raise Invalid(
                f"{source}: selection.cniArgs.{key[:64]}: {author.name} may not set this key; "
                f"an operator can list it under cni.allow.{CNI_ARGS}"
            )
    for number, plugin in enumerate(layer.plugins):
        where = f"{source}: config.plugins[{number}]."
        # A second one would run after the one that holds the trusted keys, and undo them.
        if any(earlier["type"] == plugin["type"] for earlier in layer.plugins[:number]):
            raise Invalid(f"{where}type: {author.name} may list {plugin['type']} only once")
        _check_plugin(plugin, MAIN_PLUGINS | CHAINED_PLUGINS, extra, where, author)
        if plugin.get("ipam"):
            _check_plugin(plugin["ipam"], IPAM_PLUGINS, extra, f"{where}ipam.", author)
        _check_values(plugin, extra.get(plugin["type"], ()), where, author)


def _check_plugin(plugin: Json, known: Extra, extra: Extra, where: str, author: Author) -> None:
    name = plugin["type"]
    if name not in known and name not in extra:
        raise Invalid(
            f"{where}type: {author.name} may not use {name}; {suggest(name, known)}"
            f" (for another, {author.cure})"
        )
    _check_keys(plugin, ("type", *known.get(name, ()), *extra.get(name, ())), where, author)


def _check_keys(mapping: Json, allowed: Collection[str], where: str, author: Author) -> None:
    for key in map(str, mapping):
        if key not in allowed:
            raise Invalid(
                f"{where}{key[:64]}: {author.name} may not set this key; {suggest(key, allowed)}"
                f" (for another, {author.cure})"
            )


def _check_values(plugin: Json, unchecked: Collection[str], where: str, author: Author) -> None:
    if "capabilities" not in unchecked:
        _check_keys(plugin.get("capabilities", {}), _CAPABILITIES, f"{where}capabilities.", author)
    modes = _MODES.get(plugin["type"])
    if modes and "mode" not in unchecked and plugin.get("mode", modes[0]) not in modes:
        raise Invalid(f"{where}mode: {author.name} may use only {', '.join(modes)}; {author.cure}")
    if "sysctl" in plugin and "sysctl" not in unchecked:
        if not isinstance(plugin["sysctl"], dict):
            raise Invalid(f"{where}sysctl: expected a mapping")
        for key in map(str, plugin["sysctl"]):
            if not _OWN_SYSCTL.fullmatch(key):
                raise Invalid(
                    f"{where}sysctl: {author.name} may not set {key[:100]}, only its own "
                    "interface's settings, written as in net.ipv4.conf.IFNAME.arp_notify"
                )
