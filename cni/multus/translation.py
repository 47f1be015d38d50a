"""One NetworkAttachmentDefinition as a network, with a name for all that cannot be kept.

The controller serves definitions through it, and `drayard network convert` prints its result.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from cni import chain
from cni.addresses.spans import Span
from cni.chain import BUILT_IN, LIST_KEYS, Json
from cni.claims import settings
from cni.config import Match, Network
from cni.multus import infiniband, ipam, main_plugin
from cni.multus.main_plugin import RESOURCE_NAME
from cni.multus.remarks import Remark, Remarks, as_go_reads
from dra.base import documents
from dra.base.errors import Invalid
from dra.base.schema import convert

KIND = "NetworkAttachmentDefinition"
STICKY = "drayard.io/sticky"
_OLD_VERSIONS = ("0.1.0", "0.2.0")
_NOT_PASSED = ("portMappings", "ipRanges", "aliases", "CNIDeviceInfoFile")
"""The capabilities for which no pod can give a value."""


class NoConfig(Invalid):
    """The definition only names a file on the nodes, as Istio's does."""


class Definition(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    config: Any
    """Its `spec.config`, which is JSON text."""
    annotations: dict[str, str] = {}

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}".removeprefix("/")


class Translation(msgspec.Struct, frozen=True):
    network: Json
    """An entry of the config's `networks`."""
    losses: tuple[Remark, ...] = ()
    """What a pod would miss that it has under Multus."""
    notes: tuple[Remark, ...] = ()
    """What works in another way than under Multus, and loses nothing."""
    nic: Match | None = None
    """The NIC that a pod must claim beside the network, where the definition names one."""


def translate(
    definition: Definition,
    *,
    name: str,
    parent: str | None = None,
    keep_ipam: bool = False,
    leases: Sequence[Span] = (),
) -> Translation:
    """Raises Invalid, which names the definition and the key, where no network can be made.

    `leases` are a result of `spans.union`, and are excluded from the pool.
    """
    remarks = Remarks()
    try:
        whole = read_config(definition, remarks)
        resource = definition.annotations.get(RESOURCE_NAME, "").strip()
        first, *rest = infiniband.as_built_in(whole["plugins"], remarks)
        main, keys, nic = main_plugin.place(
            first, parent=parent, resource=resource, remarks=remarks
        )
        network: Json = {"name": name} | keys
        if not keep_ipam and _can_be_pooled(main):
            network["pool"] = _take_pool(main, leases, remarks)
        elif plugin := chain.ipam_of(main):
            remarks.note("", f"{plugin} stays its IPAM, so its addresses are not counted")
            # Multus's pods have their leases under this name too, and GC would free them.
            if name != definition.name and not whole.get("name"):
                whole["name"] = definition.name
            whole["disableGC"] = True
        _make_sticky(network, definition, remarks)
        network["config"] = whole | {"plugins": [main, *rest]}
        _check(network)
    except Invalid as error:
        raise type(error)(f"{KIND} {definition}: {error}") from error
    return Translation(network, tuple(remarks.losses), tuple(remarks.notes), nic)


def read_config(definition: Definition, remarks: Remarks) -> Json:
    """In the form of a list, and with each key that we act on in its usual letter case."""
    config, source = definition.config, "spec.config"
    if isinstance(config, str):
        config = documents.parse(config.encode(errors="replace"), source=source)
    if not config:
        raise NoConfig(f"has no {source}; copy it in from the nodes' file")
    whole = as_go_reads(convert(config, Json, source=source), (*LIST_KEYS, "plugins", "type"), "")
    if whole.get("cniVersion") in _OLD_VERSIONS:
        remarks.note("cniVersion", f"{whole['cniVersion']} becomes 0.3.1, which names interfaces")
        whole["cniVersion"] = "0.3.1"
    if "plugins" in whole:
        plugins = convert(whole.pop("plugins"), list[Json], source=f"{source}: plugins")
        whole = remarks.drop_others(whole, LIST_KEYS, "", "no plugin of a list is given it")
        plugins = [
            _read_plugin(plugin, f"plugins[{number}].", remarks)
            for number, plugin in enumerate(plugins)
        ]
    else:
        plugin = {key: whole.pop(key) for key in list(whole) if key not in LIST_KEYS}
        plugins = [_read_plugin(plugin, "", remarks)] if "type" in plugin else []
    whole["plugins"] = plugins
    chain.parse(whole, source=source, default_name="any")
    return whole


def _read_plugin(given: Json, where: str, remarks: Remarks) -> Json:
    plugin = as_go_reads(given, (*main_plugin.KEYS, *infiniband.KEYS), where)
    if isinstance(plugin.get("ipam"), dict):
        keys = convert(plugin["ipam"], Json, source=f"{where}ipam")
        plugin["ipam"] = keys = as_go_reads(keys, ("type", "dns"), f"{where}ipam.")
        if not keys.get("type"):
            plugin["ipam"] = {}
            remarks.drop_others(keys, ("type",), f"{where}ipam.", "the ipam has no type")
    for key in ("name", "cniVersion"):
        if plugin.pop(key, None):
            remarks.note(f"{where}{key}", "is left out, since each plugin is given the list's")
    if plugin.get("type") in ("macvlan", "ipvlan") and plugin.get("mode") == "":
        del plugin["mode"]
    if plugin.pop("runtimeConfig", None):
        remarks.lose(f"{where}runtimeConfig", "only a pod's claim or annotation sets that")
    if isinstance(declared := plugin.get("capabilities"), dict):
        for capability in filter(declared.get, _NOT_PASSED):
            remarks.note(f"{where}capabilities.{capability}", "no pod can give it a value")
        plugin["capabilities"] = {
            key: on for key, on in declared.items() if on is not False and key not in _NOT_PASSED
        }
    return plugin


def _can_be_pooled(main: Json) -> bool:
    """Under bridge and ptp, each node has a segment of its own, and so all of the range."""
    is_local = chain.ipam_of(main) == "host-local" and main["type"] in ("bridge", "ptp")
    return chain.ipam_of(main) in ipam.POOLED and not is_local


def _take_pool(main: Json, leases: Sequence[Span], remarks: Remarks) -> Json:
    config = dict(main.pop("ipam"))
    if (dns := config.pop("dns", None)) and main.setdefault("dns", dns) != dns:
        remarks.note("ipam.dns", "is left out, since the plugin's own dns overrides it")
    return ipam.as_pool(config, leases, remarks)


def _make_sticky(network: Json, definition: Definition, remarks: Remarks) -> None:
    if not convert(definition.annotations.get(STICKY, False), bool, source=STICKY):
        return
    if "pool" in network:
        network["pool"]["sticky"] = True
    else:
        remarks.note(STICKY, "has no effect while the network has no pool")


def _check(network: Json) -> None:
    parsed = convert(network, Network, source="as a network").chain
    if parsed.kind in BUILT_IN:
        settings.of(parsed.with_main(vlan=network.get("vlan", 0)), {}, source="spec.config")
