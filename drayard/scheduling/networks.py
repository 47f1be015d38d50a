"""The networks that a cluster defines, whether or not any node offers them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from msgspec.structs import fields

from cni import DRIVER
from cni.addresses.space import AddressSpace
from cni.api.merge import Merged, merge
from cni.api.network import ACCEPTED, DEFINITION, READY, NetworkObject
from cni.config import Config
from cni.discovery import devices as published
from dra import device, slices
from dra.base import documents, schema
from dra.base.errors import Invalid
from dra.features import Features
from dra.kube.objects import Condition, ConfigMap
from drayard.scheduling.components import USUAL_NAMESPACE
from drayard.scheduling.devices import Device
from drayard.scheduling.pools import device_groups


@dataclass(frozen=True)
class Networks:
    file: Config | None
    """The agents' config, where it could be read."""
    objects: Mapping[str, NetworkObject]

    @cached_property
    def merged(self) -> Merged:
        return merge(self.file or Config(), self.objects.values())

    @property
    def config(self) -> Config:
        return self.merged.config

    def title(self, name: str) -> str:
        """A definition's Network has a name that the pod's author has never seen."""
        definition = self.definition(name)
        return f"the network {name}" + (f" (for {definition})" if definition else "")

    def definition(self, name: str) -> str:
        found = self.objects.get(name)
        return found.metadata.annotations.get(DEFINITION, "") if found else ""

    def failing(self, name: str, type: str = READY) -> Condition | None:
        """The object's condition if it is False, also where no controller has written a status."""
        if not (found := self.objects.get(name)):
            return None
        if refusal := self.merged.refused.get(name):
            return Condition(type, "False", *refusal)
        condition = found.status.condition(type)
        is_current = condition and condition.observed_generation == found.metadata.generation
        return condition if condition and is_current and condition.status == "False" else None

    @cached_property
    def unready(self) -> dict[str, Condition]:
        """The objects that no new pod can join. An entry of the config is not its namesake."""
        failing = {name: self.failing(name) for name in self.objects}
        return {name: why for name, why in failing.items() if why and why.reason != "NameInConfig"}

    def is_object(self, name: str) -> bool:
        """Whether the network in force under this name is an object."""
        return name in self.merged.objects and not self.failing(name, ACCEPTED)

    def sharers(self, name: str) -> list[str]:
        """The other networks that draw on the same addresses."""
        return [other for other in self._sharing.get(name, ()) if other != name]

    @cached_property
    def stand_ins(self) -> list[Device]:
        """The device that each would be, to tell which one a request's selectors mean."""
        specs = [published.of_network(network, 1) for network in self.config.networks]
        specs += (
            device.Device(name, "network", attributes={"name": name})
            for name in self.merged.refused
            if not self.config.network(name)
        )
        pool = slices.layout(DRIVER, slices.Pool("any/network", tuple(specs)), Features())
        return [found for group in device_groups(pool, ()) for found in group.devices]

    @property
    def in_force(self) -> list[Device]:
        """The stand-ins of those that are not refused."""
        return [found for found in self.stand_ins if self.config.network(found.name)]

    @cached_property
    def _sharing(self) -> dict[str, list[str]]:
        pools = ((network.name, network.pool) for network in self.config.networks)
        space = AddressSpace((name, pool) for name, pool in pools if pool and pool.cluster_wide)
        return {name: names for names in space.sharers() for name in names}


def agents_config(config_maps: Collection[ConfigMap]) -> Config | None:
    """Of the ConfigMaps that have the chart's name for it. Anybody can make one, so several that
    cannot be told apart are none."""
    usual = [found for found in config_maps if found.metadata.namespace == USUAL_NAMESPACE]
    match usual or list(config_maps):
        case [only]:
            return _parse(only.data.get("config.yaml", ""))
    return None


@lru_cache(maxsize=1)
def _parse(text: str) -> Config | None:
    """Only this driver's keys, which spares a command the import of every driver."""
    ours = {field.encode_name for field in fields(Config)}
    try:
        document = documents.parse(text.encode(), source="the agents' config") or {}
        if not isinstance(document, dict):
            return None
        section = {key: value for key, value in document.items() if str(key).lower() in ours}
        return schema.convert(section, Config, source="the agents' config")
    except Invalid:
        return None  # the agents keep their last good one, which only they know
