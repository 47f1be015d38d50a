"""Changing some requests of a claim's `spec.devices`, and nothing else in it.

The claim may be written by hand, so it stays plain JSON, of which no field is lost.
"""

import copy
import re
from collections.abc import Collection, Iterator
from itertools import count

from cni import DRIVER as NETWORK_DRIVER
from drayard.addons.profiles.profile import Document, at
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api.dataset import DEVICE_CLASS as DATASET_CLASS

_NIC_CLASSES = {
    "cni.networking.x-k8s.io",
    *(f"{kind}.drayard.io" for kind in ("movable-nic", "sriov", "vfio-nic", "network")),
}

Unit = tuple[str, ...]
"""The names of the requests that make one GPU, one interface or one volume."""


class ClaimEditor:
    def __init__(self, devices: Document) -> None:
        """`devices` must have passed `Profile.claim`."""
        devices = copy.deepcopy(devices)
        self.requests: list[Document] = devices.get("requests") or []
        self.constraints: list[Document] = devices.get("constraints") or []
        self.config: list[Document] = devices.get("config") or []

    @property
    def devices(self) -> Document:
        parts = {"requests": self.requests, "constraints": self.constraints, "config": self.config}
        return {key: entries for key, entries in parts.items() if entries}

    def request(self, name: str) -> Document:
        return next(request for request in self.requests if request["name"] == name)

    def demands(self, name: str) -> list[Document]:
        """Its `exactly`, or its alternatives."""
        request = self.request(name)
        return request.get("firstAvailable") or list(filter(None, [request.get("exactly")]))

    def units(self) -> list[Unit]:
        """Requests that one entry of the network driver's config names are one interface."""
        names = [request["name"] for request in self.requests]
        joined = [
            named(entry) for entry in self.config if at(entry, "opaque", "driver") == NETWORK_DRIVER
        ]
        units = (next((unit for unit in joined if name in unit), {name}) for name in names)
        return list(dict.fromkeys(tuple(filter(unit.__contains__, names)) for unit in units))

    def kind(self, unit: Unit) -> str:
        """The flag of `drayard claim` that asks for such a thing, if there is one."""
        classes = {demand["deviceClassName"] for name in unit for demand in self.demands(name)}
        drivers = {at(entry, "opaque", "driver") for entry in self.config if named(entry) & {*unit}}
        if NETWORK_DRIVER in drivers or classes & _NIC_CLASSES:
            return "nic"
        if DATASET_CLASS in classes:
            return "dataset"
        if STORAGE_DRIVER in classes:
            return "volume"
        return "gpu" if any("gpu" in device_class for device_class in classes) else ""

    def of_kind(self, kind: str) -> list[Unit]:
        return [unit for unit in self.units() if self.kind(unit) == kind]

    def first(self, kind: str) -> list[Unit]:
        """The first unit of a kind, with its copies."""
        units = self.of_kind(kind)
        return [unit for unit in units if self.are_alike(unit, units[0])]

    def are_alike(self, first: Unit, second: Unit) -> bool:
        def shape(unit: Unit) -> object:
            config = [entry.get("opaque") for entry in self.config if named(entry) & {*unit}]
            return [self.demands(name) for name in unit], config

        return shape(first) == shape(second)

    def remove(self, names: Collection[str]) -> None:
        """With the config and the constraints that are left with nothing to apply to."""
        self.requests = [request for request in self.requests if request["name"] not in names]
        self.config = list(_without(self.config, names, least=1))
        self.constraints = list(_without(self.constraints, names, least=2))

    def resize(self, copies: list[Unit], number: int) -> list[Unit]:
        self.remove([name for unit in copies[number:] for name in unit])
        return copies[:number] + [self._duplicate(copies[0]) for _ in range(number - len(copies))]

    def _duplicate(self, unit: Unit) -> Unit:
        """The copy gets its own config, and joins the constraints that tie the unit to others."""
        renamed: dict[str, str] = {}
        for name in unit:
            renamed[name] = self._unused(name)
            self.requests.append(copy.deepcopy(self.request(name)) | {"name": renamed[name]})
        for entries in (self.config, self.constraints):
            for entry in [entry for entry in entries if named(entry) & {*unit}]:
                if named(entry) <= {*unit}:
                    entries.append(_renamed(copy.deepcopy(entry), renamed))
                else:
                    both = entry["requests"] + _renamed(entry, renamed)["requests"]
                    entry["requests"] = list(dict.fromkeys(both))
        return tuple(renamed.values())

    def replace(self, names: Collection[str], other: "ClaimEditor") -> None:
        """The new requests take the place of the old, and their part in constraints with the rest.

        One that replaces one keeps its name too, which a volume's default path is made of.
        """
        old, new = list(names), [request["name"] for request in other.requests]
        renamed: dict[str, str] = {}
        for name in new:
            kept = len(old) == len(new) == 1
            renamed[name] = old[0] if kept else self._unused(name, old, renamed.values())
        shared = [
            constraint | {"requests": [*constraint["requests"], *renamed.values()]}
            for entry in self.constraints
            if named(entry) & {*old}
            for constraint in _without([entry], old, least=1)
        ]
        self.constraints = [entry for entry in self.constraints if named(entry).isdisjoint(old)]
        places = (n for n, request in enumerate(self.requests) if request["name"] in old)
        place = next(places, len(self.requests))
        self.remove(old)
        self.requests[place:place] = [
            request | {"name": renamed[request["name"]]} for request in other.requests
        ]
        self.config += [_renamed(entry, renamed) for entry in other.config]
        self.constraints += shared + [_renamed(entry, renamed) for entry in other.constraints]

    def _unused(self, name: str, freed: Collection[str] = (), more: Collection[str] = ()) -> str:
        taken = {request["name"] for request in self.requests} - {*freed} | {*more}
        stem = re.sub(r"[0-9]+$", "", name)
        numbered = (f"{stem}{number}" for number in count(1))
        return next(free for free in numbered if free not in taken) if name in taken else name


def named(entry: Document) -> set[str]:
    """The requests that a constraint or an entry of the config names. None means all."""
    return {_request_of(name) for name in entry.get("requests") or ()}


def _request_of(name: str) -> str:
    """`gpu/large` is an alternative of the request `gpu`."""
    return name.partition("/")[0]


def _renamed(entry: Document, names: dict[str, str]) -> Document:
    parts = (name.partition("/") for name in entry["requests"])
    return entry | {"requests": [names.get(name, name) + slash + sub for name, slash, sub in parts]}


def _without(entries: list[Document], names: Collection[str], *, least: int) -> Iterator[Document]:
    for entry in entries:
        if named(entry).isdisjoint(names):
            yield entry
            continue
        rest = [name for name in entry["requests"] if _request_of(name) not in names]
        if len(rest) >= least:
            yield entry | {"requests": rest}
