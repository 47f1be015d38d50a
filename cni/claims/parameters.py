"""The opaque parameters of a claim or a DeviceClass, and how trusted ones meet a claim's."""

import re
from ipaddress import ip_address, ip_interface
from typing import Any, Literal

import msgspec

from cni import chain
from cni.chain import Json
from cni.claims.settings import MAC_ADDRESS
from cni.selection import Bandwidth, Selection
from dra.base import schema
from dra.base.errors import Invalid

API_VERSION = "cni.networking.x-k8s.io/v1alpha1"
MAX_BYTES = 16 << 10
MAX_DEPTH = 16
_SET_BY_SEVERAL = ("mac", "mtu")


class Parameters(schema.Parameters, frozen=True):
    api_version: Literal["cni.networking.x-k8s.io/v1alpha1"]
    kind: Literal["CNI"]
    if_name: str = ""
    config: Any = None
    runtime_config: Json = {}
    selection: Selection = Selection()
    nccl: bool = False


class Layer(msgspec.Struct, frozen=True):
    """What one source says about an interface. `config` has the form of a list."""

    if_name: str = ""
    config: Json = {}
    runtime_config: Json = {}
    selection: Selection = Selection()
    nccl: bool = False

    @property
    def plugins(self) -> list[Json]:
        return list(self.config.get("plugins", ()))


def parse(raw: object, *, source: str) -> Layer:
    _check_size(raw, source)
    parameters = schema.convert(raw, Parameters, source=source)
    if parameters.if_name:
        check_if_name(parameters.if_name, source)
    config: Json = {}
    if parameters.config is not None:
        config = chain.as_list(parameters.config, source=f"{source}: config")
        _check_size(config, source)  # as text, it may have held aliases
    if "bandwidth" in parameters.runtime_config:
        where = f"{source}: runtimeConfig.bandwidth"
        schema.convert(parameters.runtime_config["bandwidth"], Bandwidth, source=where)
    if parameters.selection.name:
        _check_identity(parameters.runtime_config, source)
    _check_gateways(parameters.selection.default_route or (), source)
    if not parameters.selection.attach:
        if parameters.if_name or config or parameters.runtime_config or parameters.selection.name:
            raise Invalid(
                f"{source}: selection.attach: false makes no interface; "
                "drop ifName, config, runtimeConfig and selection.name"
            )
        if not parameters.selection.resource_name:
            raise Invalid(
                f"{source}: selection.attach: with false, the pod finds its function only through "
                "PCIDEVICE_*; add selection.resourceName"
            )
        config = {"plugins": [{"type": "sriov"}]}
    return Layer(
        parameters.if_name, config, parameters.runtime_config, parameters.selection, parameters.nccl
    )


def merge(below: Layer, above: Layer, *, source: str) -> Layer:
    """`above` may add keys and plugins to `below`, and may repeat a value, but change none."""
    plugins = below.plugins
    fixed = {key: plugin[key] for plugin in plugins for key in _SET_BY_SEVERAL if key in plugin}
    _add(fixed | below.runtime_config, above.runtime_config, f"{source}: runtimeConfig.")
    unmatched = dict(enumerate(plugins))
    for number, plugin in enumerate(above.plugins):
        where = f"{source}: config.plugins[{number}]."
        _add(fixed, plugin, where)
        same = next(
            (at for at, trusted in unmatched.items() if trusted["type"] == plugin["type"]), None
        )
        if same is None:
            plugins.append(plugin)
        else:
            plugins[same] = _add(unmatched.pop(same), plugin, where)
    rest = [
        {k: value for k, value in layer.config.items() if k != "plugins"}
        for layer in (below, above)
    ]
    selections = [msgspec.to_builtins(layer.selection) for layer in (below, above)]
    if below.if_name and above.if_name:
        _add({"ifName": below.if_name}, {"ifName": above.if_name}, f"{source}: ")
    return Layer(
        below.if_name or above.if_name,
        _add(rest[0], rest[1], f"{source}: config.") | ({"plugins": plugins} if plugins else {}),
        below.runtime_config | above.runtime_config,
        msgspec.convert(_add(selections[0], selections[1], f"{source}: selection."), Selection),
        below.nccl or above.nccl,
    )


def _add(below: Json, above: Json, where: str) -> Json:
    # Plugins are written in Go, whose JSON decoder takes `MTU` for `mtu`.
    folded = {key.casefold(): value for key, value in below.items()}
    for key, value in above.items():
        if folded.get(key.casefold(), value) != value:
            raise Invalid(f"{where}{key}: the network or the DeviceClass sets it; leave it out")
    return above | below


def _check_identity(runtime_config: Json, source: str) -> None:
    """These go into CNI_ARGS, where any other text could add a variable."""
    where = f"{source}: runtimeConfig"
    if "mac" in runtime_config and not MAC_ADDRESS.fullmatch(str(runtime_config["mac"])):
        raise Invalid(f"{where}.mac: expected a unicast address such as 02:00:00:00:00:01")
    for text in schema.convert(runtime_config.get("ips", ()), list[str], source=f"{where}.ips"):
        try:
            ip_interface(text.strip().replace("%", "?"))  # an IPv6 zone may be any text
        except ValueError:
            raise Invalid(
                f"{where}.ips: {text[:64]!r} is not an address such as 10.0.0.5/24"
            ) from None


def _check_gateways(gateways: tuple[str, ...], source: str) -> None:
    where = f"{source}: selection.defaultRoute"
    try:
        versions = {ip_address(gateway).version for gateway in gateways}
    except ValueError:
        raise Invalid(f"{where}: expected gateways' addresses, such as 10.0.0.1") from None
    if len(versions) < len(gateways):
        raise Invalid(f"{where}: has two gateways of one IP family; keep one")


def check_if_name(name: str, source: str) -> None:
    if len(name.encode(errors="replace")) > 15:
        raise Invalid(f"{source}: ifName: {name[:64]!r} is longer than the kernel's 15 bytes")
    if name in ("eth0", "lo"):
        raise Invalid(f"{source}: ifName: {name} is the pod's own interface; use one such as net1")
    if not re.fullmatch(r"\w[-\w.]*", name, re.ASCII) or name in ("all", "default"):
        raise Invalid(
            f"{source}: ifName: {name!r} is not a valid interface name; use one such as net1"
        )


def _check_size(value: object, source: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list | tuple)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
        if len(level) > MAX_BYTES:
            break
    else:
        if level:
            raise Invalid(
                f"{source}: is nested deeper than the limit of {MAX_DEPTH} levels; flatten it"
            )
    if level or len(repr(value)) > MAX_BYTES:
        raise Invalid(f"{source}: is larger than the limit of {MAX_BYTES} bytes; shorten it")
