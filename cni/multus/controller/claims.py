"""The one claim that stands for a pod's annotation, and for the functions under its limits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cni import DRIVER
from cni.chain import Json, ipam_of
from cni.claims import parameters, validation
from cni.claims.settings import GUID_ARGUMENT
from cni.config import Config
from cni.multus.controller.annotation import NETWORKS, Element
from cni.multus.controller.serving import Served
from cni.selection import Selection
from cni.sriov_resources import capacity_name
from dra import claim as allocated
from dra.base.errors import Invalid
from dra.kube import resources as api

MAX_REQUESTS = 32
"""The API's limit for one claim."""
_CLASSES = {
    "network": "network.drayard.io",
    "sriov": "sriov.drayard.io",
    "nic": "movable-nic.drayard.io",
}

Limits = Mapping[str, Mapping[str, int]]
"""How many functions a container asks for, by its name and then the resource's."""


class Containers(NamedTuple):
    lasting: Sequence[str]
    """The first is the pod's main one."""
    initial: Sequence[str]
    """These have ended before the main one starts, and so can use its functions."""


class _Function(NamedTuple):
    resource: str
    containers: list[str]
    """Its owner, and then the init containers that use it before."""


class PodClaim:
    def __init__(
        self,
        interfaces: Sequence[tuple[Element, Served]],
        limits: Limits,
        containers: Containers,
    ) -> None:
        self._interfaces = interfaces
        self._requests: list[api.Request] = []
        self._config: list[api.DeviceConfig] = []
        self._allocations: list[allocated.Allocation] = []
        self._everyone = [*containers.lasting, *containers.initial]
        self.requests_of: dict[str, list[str]] = {name: [] for name in self._everyone}
        """What each container names. Naming a network gates it, and a function gives it that."""
        spare = _functions(limits, containers)
        for position, (element, served) in enumerate(interfaces, start=1):
            function = None
            if resource := served.network.resource_name:
                function = _take(spare, resource) or _Function(resource, [containers.lasting[0]])
            self._add_interface(position, element, served, function)
        for position, function in enumerate(spare, start=len(interfaces) + 1):
            request = self._add_function(f"function{position}", function)
            self._configure([request], _selection(position, function, attach=False))
        if len(self._requests) > MAX_REQUESTS:
            raise Invalid(
                f"the pod's networks, functions and NICs are more than the limit of {MAX_REQUESTS}"
            )

    @property
    def devices(self) -> api.ClaimDevices:
        return api.ClaimDevices(tuple(self._requests), config=tuple(self._config))

    def check(self, namespace: str, agents: Config) -> None:
        """Refuse now what the agent would refuse once the pod is on its node."""
        for number, (element, served) in enumerate(self._interfaces):
            _check_ips(element, served, f"{NETWORKS}[{number}].ips")
        own = {served.network.name: served.network for _, served in self._interfaces}
        try:
            config = replace(agents, networks=(*agents.networks, *own.values()))
        except ValueError as error:
            raise Invalid(str(error)) from error
        configs = tuple(
            allocated.Config(False, entry.requests, entry.opaque.parameters)
            for entry in self._config
            if entry.opaque
        )
        claim = allocated.Claim("", namespace, "multus", tuple(self._allocations), configs)
        try:
            validation.validate(claim, config)
        except Invalid as error:
            raise Invalid(self._in_the_pods_words(str(error), claim)) from error

    def _add_interface(
        self, position: int, element: Element, served: Served, function: _Function | None
    ) -> None:
        name, network = f"if{position}", served.network.name
        is_network = f'device.attributes["{DRIVER}"].name == "{network}"'
        requests = [self._add(name, "network", self._everyone, cel=is_network, device=network)]
        if function:
            requests.append(self._add_function(f"{name}-function", function))
        if served.nic:
            requests.append(self._add(f"{name}-nic", "nic", self._everyone, cel=served.nic))
        selection = replace(
            _selection(position, function),
            name=element.definition,
            default_route=element.default_route,
            cni_args=element.cni_args,
        )
        asked = {"ips": element.ips, "mac": element.mac, "bandwidth": element.bandwidth}
        asked[GUID_ARGUMENT] = element.infiniband_guid
        runtime = {key: value for key, value in asked.items() if value}
        self._configure(requests, selection, ifName=element.interface, runtimeConfig=runtime)

    def _add_function(self, name: str, function: _Function) -> str:
        return self._add(name, "sriov", function.containers, takes=capacity_name(function.resource))

    def _add(
        self,
        name: str,
        type: str,
        containers: Sequence[str],
        *,
        cel: str = "",
        takes: str = "",
        device: str = "",
    ) -> str:
        demand = api.Demand(
            _CLASSES[type],
            selectors=(api.Selector(api.Cel(cel)),) if cel else (),
            capacity=api.CapacityRequirements({takes: "1"}) if takes else None,
        )
        self._requests.append(api.Request(name, demand))
        consumed = {takes: 1} if takes else {}
        self._allocations.append(
            allocated.Allocation(name, f"any/{type}", device or name, consumed=consumed)
        )
        for container in containers:
            self.requests_of[container].append(name)
        return name

    def _configure(self, requests: list[str], selection: Selection, **keys: object) -> None:
        given: Json = {"apiVersion": parameters.API_VERSION, "kind": "CNI", "selection": selection}
        given |= {key: value for key, value in keys.items() if value}
        # The API server sorts these keys at each apply to a claim's status, and then refuses the
        # write if that has changed a byte of them.
        opaque = api.Opaque(DRIVER, msgspec.json.decode(msgspec.json.encode(given, order="sorted")))
        self._config.append(api.DeviceConfig(opaque, tuple(requests)))

    def _in_the_pods_words(self, message: str, claim: allocated.Claim) -> str:
        """Its author has written no claim, and knows no request."""
        for number, (entry, (element, _)) in enumerate(
            zip(self._config, self._interfaces, strict=False)
        ):
            source = f"claim {claim}, request {'+'.join(entry.requests)}: "
            message = message.replace(source, f"{NETWORKS}[{number}] ({element.definition}): ")
        return message


def _selection(position: int, function: _Function | None, *, attach: bool = True) -> Selection:
    if not function:
        return Selection(position=position)
    owner = function.containers[0]
    return Selection(
        position=position, resource_name=function.resource, container=owner, attach=attach
    )


def _functions(limits: Limits, containers: Containers) -> list[_Function]:
    """One for each that is asked for, shared among the containers as the kubelet would do it."""

    def asked(names: Sequence[str]) -> Iterator[tuple[str, str, int]]:
        for container in names:
            for resource, count in limits.get(container, {}).items():
                yield container, resource, min(count, MAX_REQUESTS + 1)

    functions = [
        _Function(resource, [container])
        for container, resource, count in asked(containers.lasting)
        for _ in range(count)
    ]
    for container, resource, count in asked(containers.initial):
        reused = [function for function in functions if function.resource == resource][:count]
        for function in reused:
            function.containers.append(container)
        functions += (_Function(resource, [container]) for _ in range(count - len(reused)))
    return functions


def _take(spare: list[_Function], resource: str) -> _Function | None:
    function = next((function for function in spare if function.resource == resource), None)
    if function:
        spare.remove(function)
    return function


def _check_ips(element: Element, served: Served, where: str) -> None:
    chain = served.network.chain
    ipam = ipam_of(chain.main)
    if not element.ips:
        is_given = served.network.pool or element.cni_args or chain.main.get("args")
        if ipam == "static" and not (is_given or chain.main["ipam"].get("addresses")):
            raise Invalid(
                f"{where}: {element.definition} has static IPAM and no address; give one, as in "
                f'[{{"name": "{element.name}", "ips": ["10.0.0.5/24"]}}]'
            )
        return
    is_declared = any(plugin.get("capabilities", {}).get("ips") for plugin in chain.plugins)
    if pool := served.network.pool:
        pool.pins(element.ips, source=where)
    elif ipam == "dhcp" or not (ipam or is_declared):
        raise Invalid(
            f"{where}: {element.definition} has {'DHCP' if ipam else 'no IPAM'}, and so cannot be "
            "asked for an address; drop the key, or use a definition with static IPAM"
        )
    elif ipam == "static" and (bare := next((ip for ip in element.ips if "/" not in ip), None)):
        raise Invalid(f"{where}: static IPAM needs a prefix length; write it as in {bare}/24")
