"""One definition as the Network that serves it, and the devices that a pod claims beside that."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from cni import DRIVER, chain
from cni.api import network as api
from cni.api.network import NetworkObject
from cni.chain import Json
from cni.config import Match, Network
from cni.multus import translation
from cni.multus.controller import permissions
from cni.multus.controller.config import MultusConfig
from cni.multus.main_plugin import RESOURCE_NAME
from cni.multus.remarks import Remarks
from cni.multus.translation import STICKY, Definition
from cni.namespace_selector import NAME_LABEL
from cni.sriov_resources import Resource as PluginResource
from dra.base.errors import Invalid
from dra.device import device_name
from dra.kube.objects import Metadata, Object, Resource, Struct

NAMESPACE = "multus.drayard.io/namespace"
"""The label of a Network that names its definition's namespace."""
WHEREABOUTS = "multus.drayard.io/whereabouts"
"""The annotation, `keep` or `take-over`, of a Network whose definition has a Whereabouts range."""
MAX_CONFIG_BYTES = 64 << 10

_NAME = f'device.attributes["{DRIVER}"].name'
_MAC = f'device.attributes["{DRIVER}"].?mac.orValue("")'
_PCI_ADDRESS = 'device.attributes["resource.kubernetes.io"].?pciBusID.orValue("")'


class _Spec(Struct, frozen=True):
    config: Any = ""


class DefinitionObject(Object, frozen=True):
    spec: _Spec = _Spec()


DEFINITIONS = Resource(
    "k8s.cni.cncf.io/v1",
    translation.KIND,
    "network-attachment-definitions",
    DefinitionObject,
)


class Served(msgspec.Struct, frozen=True):
    object: NetworkObject
    network: Network
    nic: str
    """The CEL that selects the whole NIC that moves into the pod, if one does."""
    notes: tuple[str, ...]


def network_name(definition: str) -> str:
    """`definition` is `NAMESPACE/NAME`."""
    return device_name(definition)


def whereabouts_mode(config: MultusConfig, network: NetworkObject | None) -> str:
    """`keep` or `take-over`; or empty, where neither the operator nor the past has settled it."""
    if config.whereabouts != "auto":
        return config.whereabouts
    return network.metadata.annotations.get(WHEREABOUTS, "") if network else ""


def serve(
    found: DefinitionObject,
    config: MultusConfig,
    resources: Mapping[str, PluginResource],
    *,
    keep_whereabouts: bool,
) -> Served:
    """Raises Invalid, which names the definition and the key, unless all of it can be honoured."""
    key, namespace = found.metadata.key, found.metadata.namespace
    source = f"{DEFINITIONS.kind} {key}"
    annotations = {name: value.strip() for name, value in found.metadata.annotations.items()}
    definition = Definition(namespace, found.metadata.name, found.spec.config, annotations)
    main = _main_plugin(definition, source)
    ipam = chain.ipam_of(main)
    if (
        main["type"] in ("sriov", "ib-sriov", "vfio", "host-device")
        and RESOURCE_NAME in annotations
    ):
        check_resource(annotations[RESOURCE_NAME], resources, source=source)
    elif annotations.get(RESOURCE_NAME) not in resources:
        annotations.pop(RESOURCE_NAME, None)  # another device plugin's, which goes on serving it
    translated = translation.translate(
        definition,
        name=network_name(key),
        parent=_default_parent(main, config, source),
        # host-local's leases are on the nodes, where Multus's pods take theirs too.
        keep_ipam=keep_whereabouts or ipam != "whereabouts",
    )
    if translated.losses:
        raise Invalid(f"{source}: {'; '.join(map(str, translated.losses[:4]))}")
    spec = api.spec_of(translated.network)
    if "pool" in spec and config.sticky and STICKY not in annotations:
        spec["pool"] |= {"sticky": not spec["pool"].get("nodePrefix")}
    if not config.is_global(namespace):
        spec["namespaceSelector"] = {"matchLabels": {NAME_LABEL: namespace}}
    marks = {api.DEFINITION: key}
    if ipam == "whereabouts":
        marks[WHEREABOUTS] = "keep" if keep_whereabouts else "take-over"
    metadata = Metadata(network_name(key), labels={NAMESPACE: namespace}, annotations=marks)
    wanted = NetworkObject(metadata, msgspec.json.decode(msgspec.json.encode(spec)))
    try:
        network = api.parse(wanted)
    except Invalid as error:
        raise Invalid(f"{source}: {error}") from error
    permissions.check(network, config, source=source)
    nic = ""
    if network.chain.kind == "host-device":
        nic = _nic_selector(translated.nic, config, source)
    elif network.chain.kind in ("sriov", "vfio", "bond") and not network.resource_name:
        raise Invalid(f"{source}: names no functions; give it the annotation {RESOURCE_NAME}")
    return Served(wanted, network, nic, tuple(str(note) for note in translated.notes if note.key))


def check_resource(name: str, resources: Mapping[str, PluginResource], *, source: str) -> None:
    if name not in resources:
        raise Invalid(
            f"{source}: the resource {name[:128]} is unknown; an operator can give the agents "
            "the device plugin's config, under sriov-device-plugin"
        )
    if obstacle := resources[name].obstacle:
        raise Invalid(f"{source}: the resource {name} cannot be served: {obstacle}")


def _main_plugin(definition: Definition, source: str) -> Json:
    if len(str(definition.config)) > MAX_CONFIG_BYTES:
        raise Invalid(f"{source}: spec.config is larger than the limit of {MAX_CONFIG_BYTES} bytes")
    try:
        return dict(translation.read_config(definition, Remarks())["plugins"][0])
    except Invalid as error:
        raise Invalid(f"{source}: {error}") from error


def _default_parent(main: Json, config: MultusConfig, source: str) -> str | None:
    if main["type"] not in ("macvlan", "ipvlan") or main.get("master"):
        return None
    if not config.default_parent:
        raise Invalid(
            f"{source}: has no master, and so would use the uplink; name one, or an operator "
            "can set multus.default-parent in the controller's config"
        )
    return config.default_parent


def _nic_selector(nic: Match | None, config: MultusConfig, source: str) -> str:
    """Only the node knows which interface has an address, so the selector holds it to `parents`."""
    if not nic:
        raise Invalid(f"{source}: names no NIC; give it `device`, `hwaddr` or `pciBusID`")
    if nic.name:
        permissions.check_parent(nic.name, config, source=f"{source}: device")
    elif not config.parents:
        raise Invalid(
            f"{source}: a definition may use no interface yet; "
            "an operator can list some under multus.parents in the controller's config"
        )
    parents = "|".join(config.parents)
    for wildcard, regex in {".": "[.]", "*": ".*", "?": ".", "[!": "[^"}.items():
        parents = parents.replace(wildcard, regex)
    wanted = {_NAME: nic.name, _MAC: nic.mac.lower(), _PCI_ADDRESS: nic.pci_address.lower()}
    tests = [f"{attribute} == {json.dumps(value)}" for attribute, value in wanted.items() if value]
    return " && ".join(tests if nic.name else [*tests, f'{_NAME}.matches("^({parents})$")'])
