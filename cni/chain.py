"""A network config as the CNI specification defines it, and what each plugin is told of it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from dra.base import documents
from dra.base.errors import Invalid, Problem
from dra.base.schema import convert

Json = dict[str, Any]

VERSIONS = ("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")
BUILT_IN = frozenset({"bond", "ipoib", "rdma-device", "sriov", "vfio", "vxlan"})
"""The reference plugins lack these, so the agent makes such links itself."""
MOVERS = ("host-device", "rdma-device", "sriov", "vfio", "bond")
"""These take what the pod has claimed away from the host."""
NO_VETH = BUILT_IN | {"macvlan", "ipvlan", "vlan", "host-device"}
MAX_PLUGINS = 16
LIST_KEYS = ("cniVersion", "cniVersions", "name", "disableCheck", "disableGC")
PLUGIN_NAME = re.compile(r"[A-Za-z0-9][-\w.]{0,63}", re.ASCII)
_NETWORK_NAME = re.compile(r"[A-Za-z0-9][-\w.]{0,199}", re.ASCII)


class _List(msgspec.Struct, rename="camel"):
    plugins: tuple[Json, ...] = ()
    name: str = ""
    cni_version: str = ""
    cni_versions: tuple[str, ...] = ()
    disable_check: bool = False
    disable_gc: bool = msgspec.field(default=False, name="disableGC")


class Chain(msgspec.Struct, frozen=True):
    name: str
    versions: tuple[str, ...]
    """Lowest first. Only one is left once the plugins have been asked."""
    plugins: tuple[Json, ...]
    disable_check: bool = False
    disable_gc: bool = False

    @property
    def main(self) -> Json:
        """The plugin that makes the interface."""
        return self.plugins[0]

    @property
    def kind(self) -> str:
        return str(self.main["type"])

    @property
    def stacking(self) -> str:
        """A parent hands its packets to one kind of child, and all ipvlans share one mode."""
        kinds = {"macvlan": "macvlan", "ipvlan": f"ipvlan ({self.main.get('mode') or 'l2'})"}
        return kinds.get(self.kind, "")

    @property
    def reroutes(self) -> bool:
        """Whether a later plugin moves the interface's routes to another table."""
        return any(plugin["type"] in ("sbr", "vrf") for plugin in self.plugins)

    @property
    def programs(self) -> list[str]:
        """Every plugin that must be installed, IPAM plugins included."""
        names = (name for plugin in self.plugins for name in (plugin["type"], ipam_of(plugin)))
        return [name for name in dict.fromkeys(names) if name and name not in BUILT_IN]

    @property
    def shapes(self) -> bool:
        """Whether a plugin acts on `runtimeConfig.bandwidth`. The reference one needs a veth."""
        capabilities = (plugin.get("capabilities") or {} for plugin in self.plugins)
        declared = any(capability.get("bandwidth") for capability in capabilities)
        return declared and self.kind not in NO_VETH

    def since(self, version: str) -> bool:
        return VERSIONS.index(self.versions[-1]) >= VERSIONS.index(version)

    def with_main(self, **keys: object) -> "Chain":
        return msgspec.structs.replace(self, plugins=(self.main | keys, *self.plugins[1:]))

    def negotiated(self, supported: Mapping[str, Iterable[str]]) -> "Chain":
        """With the highest version that all of its programs support."""
        left = list(self.versions)
        for program in self.programs:
            if not (left := [version for version in left if version in supported[program]]):
                raise Problem(
                    f"the CNI plugin {program} supports the versions "
                    f"{', '.join(supported[program])} and the config asks for "
                    f"{', '.join(self.versions)}; change cniVersion, or upgrade the plugin"
                )
        return msgspec.structs.replace(self, versions=(left[-1],))

    def request(self, plugin: Json, arguments: Mapping[str, Any], previous: Json | None) -> Json:
        """A plugin's standard input. It sees only the arguments that it declares a use for."""
        declared = plugin.get("capabilities") or {}
        runtime = {key: value for key, value in arguments.items() if declared.get(key)}
        reserved = ("capabilities", "runtimeConfig", "prevResult")
        return (
            {key: value for key, value in plugin.items() if key not in reserved}
            | {"name": self.name, "cniVersion": self.versions[-1]}
            | ({"runtimeConfig": runtime} if runtime else {})
            | ({"prevResult": previous} if previous else {})
        )


def ipam_of(plugin: Json) -> str:
    return str((plugin.get("ipam") or {}).get("type") or "")


def as_list(config: object, *, source: str) -> Json:
    """A list or a single config, as a mapping or as JSON text, in the form of a list."""
    if isinstance(config, str):
        config = documents.parse(config.encode(errors="replace"), source=source)
    whole = convert(config, Json, source=source)
    if "plugins" not in whole and "type" in whole:
        plugin = {key: value for key, value in whole.items() if key not in LIST_KEYS}
        whole = {key: whole[key] for key in LIST_KEYS if key in whole} | {"plugins": [plugin]}
    plugins = convert(whole, _List, source=source).plugins
    if len(plugins) > MAX_PLUGINS:
        raise Invalid(f"{source}: plugins: there are more than the limit of {MAX_PLUGINS}")
    for number, plugin in enumerate(plugins):
        _check_plugin(plugin, f"{source}: plugins[{number}]")
    return whole


def parse(config: object, *, source: str, default_name: str) -> Chain:
    fields = convert(as_list(config, source=source), _List, source=source)
    if not fields.plugins:
        raise Invalid(f"{source}: names no plugin; give `plugins`, or the `type` of a single one")
    name = fields.name or default_name
    if not _NETWORK_NAME.fullmatch(name):
        raise Invalid(f"{source}: name: use at most 200 letters, digits, `_`, `.` and `-`")
    asked = {fields.cni_version, *fields.cni_versions} - {""}
    versions = tuple(version for version in VERSIONS if version in asked or not asked)
    if not versions:
        raise Invalid(f"{source}: cniVersion: expected one of {', '.join(VERSIONS)}")
    if late := next((plugin for plugin in fields.plugins[1:] if plugin["type"] in BUILT_IN), None):
        raise Invalid(f"{source}: plugins: {late['type']} makes the interface, so put it first")
    return Chain(name, versions, fields.plugins, fields.disable_check, fields.disable_gc)


def _check_plugin(plugin: Json, where: str) -> None:
    for key in ("ipam", "capabilities"):
        if not isinstance(plugin.get(key, {}), dict):
            raise Invalid(f"{where}.{key}: expected a mapping")
    names = {"type": plugin.get("type")}
    if plugin.get("ipam"):
        names["ipam.type"] = plugin["ipam"].get("type")
    for key, name in names.items():
        if not isinstance(name, str) or not PLUGIN_NAME.fullmatch(name):
            raise Invalid(f"{where}.{key}: expected a plugin's name, such as macvlan, and no path")
