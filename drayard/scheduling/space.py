"""Whether a node has the bytes for some PVCs, by the account that the controller goes by."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import convert

from dra.base.schema import suggest
from dra.cordons import Cordon
from dra.kube import resources as api
from dra.kube.objects import Node, WatchedNode
from drayard.scheduling import agents, classes
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.formatting import apart, short_list
from drayard.scheduling.reasons import Reason
from drayard.scheduling.requests import Subrequest, parse_requests
from lvm import DRIVER
from lvm.api import sizes
from lvm.api.accounting import Account
from lvm.api.names import DEVICE_TYPE
from lvm.api.objects import StorageClass
from lvm.controller import informers, parameters
from lvm.controller.accounting import Accounting, SpaceRequest
from lvm.controller.requests import VolumeRequest

_FREE_SOME = "`drayard get volumes` shows who holds the rest"


class Need(NamedTuple):
    what: str
    request: VolumeRequest
    storage_class: StorageClass


class Space:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._scratch: list[Subrequest] = []

    @cached_property
    def _accounting(self) -> Accounting:
        accounting = Accounting()
        for name, node in self._cluster.nodes.items():
            accounting.node_changed(name, None, WatchedNode(node.metadata))
        for name, volume in self._cluster.volumes.items():
            accounting.volume_changed(name, None, volume)
        for key, claim in self._cluster.claims.items():
            if claim.status.allocation:
                theirs = convert(claim, informers.ResourceClaim, from_attributes=True)
                accounting.claim_changed(key, None, theirs)
        return accounting

    @property
    def is_served(self) -> bool:
        """Otherwise the provisioner's name may be TopoLVM's own."""
        return any(not account.off for account in self._accounting.accounts.values())

    def add_claims(self, claims: Mapping[str, api.ClaimSpec]) -> None:
        """The scheduler counts a pod's scratch volumes apart, and the controller does not."""
        known = self._cluster.classes
        for name, spec in claims.items():
            exact = [request for request in spec.devices.requests if request.exactly]
            ours = tuple(
                request
                for request in exact
                if request.exactly and request.exactly.device_class_name in known
                if classes.driver_and_type(request.exactly.device_class_name, known)[0] == DRIVER
            )
            parsed = parse_requests({name: api.ClaimSpec(api.ClaimDevices(ours))}, known, 34)
            self._scratch += [subrequest for (subrequest,) in parsed]

    def misspelling(self, need: Need) -> Reason | None:
        """Of a device class that no node has."""
        name, accounts = need.request.device_class, self._accounting.accounts.values()
        if any(account.class_named(name) for account in accounts):
            return None
        known = {account.class_of(group) for account in accounts for group in account.classes}
        wanted = f"the device class {name}" if name else "the default device class"
        text = (
            f"the {need.what} has the StorageClass {need.storage_class.metadata.name}, which asks "
            f"for {wanted}, and no node has that"
        )
        fix = "correct the StorageClass's device-class parameter, or the agents' config"
        return Reason("storage-class", text, f"{fix}; {suggest(name, known)}" if known else fix)

    def nowhere(self, need: Need) -> Reason | None:
        """Why no node has room, with the figures of the one that has the most."""
        name = need.request.device_class
        nodes = [node for node in self._cluster.nodes if self._accounting.class_on(node, name)]
        found = {node: self.obstacles(self._cluster.node(node), [need]) for node in nodes}
        if not all(found.values()):
            return None
        best = max(nodes, key=lambda node: self._accounting.largest(node, name))
        reason = found[best][0]
        return Reason(reason.kind, f"on {best}, the best choice, {reason.text}", reason.fix)

    def obstacles(self, node: Node, needs: Sequence[Need]) -> list[Reason]:
        name = node.metadata.name
        if not (account := self._accounting.accounts.get(name)):
            fix = "check that its agent runs, with the storage driver on"
            lack = Reason("no-device", "the node serves no PVCs", fix)
            return [agents.absence(self._cluster, name, DRIVER) or lack]
        if reasons := [reason for need in needs for reason in _unserved(account, need, node)]:
            return list(dict.fromkeys(reasons))
        wanted = [
            SpaceRequest(need.what, account.groups(need.request.device_class), need.request.size)
            for need in needs
        ]
        too_big = [each for each in wanted if self._accounting.place(name, [each]) is None]
        if too_big:
            return [self._shortfall(name, request) for request in too_big]
        wanted += self._scratch_on(name)
        return [] if self._accounting.place(name, wanted) else [self._crowded(name, wanted)]

    def _scratch_on(self, node: str) -> Iterator[SpaceRequest]:
        reach = self._cluster.within_reach(self._cluster.node(node)) if self._scratch else []
        for subrequest in self._scratch:
            devices = (candidate.device for candidate in subrequest.select(reach).candidates)
            groups = tuple(device.label for device in devices if device.type == DEVICE_TYPE)
            size = int(subrequest.capacity.get("size", sizes.DEFAULT)) * subrequest.demand.count
            if groups:
                yield SpaceRequest(f"claim {subrequest.claim}", groups, size)

    def _shortfall(self, node: str, request: SpaceRequest) -> Reason:
        account = self._accounting.accounts[node]
        entries = [account.classes[group] for group in request.classes]
        could_hold = any(request.size <= entry.size for entry in entries)
        if could_hold and all(entry.cordoned for entry in entries):
            first = max(request.classes, key=lambda group: account.classes[group].size)
            cordon = self._cluster.cordon_of_group(node, first) or Cordon(first)
            text = f"the {request.what} cannot go here: {account.cordons(request.classes)}"
            gist = f"the {request.what} needs a group that is cordoned"
            return Reason("cordon", text, cordon.cure(node), gist)
        group = max(request.classes, key=lambda group: self._accounting.free(node, group))
        free, total = self._accounting.free(node, group), account.classes[group].size
        size = (
            request.size
            if request.size > free
            else self._accounting.rounded(node, group, request.size)
        )
        left, asked = apart(free, size, binary=True)
        text = (
            f"the {request.what} needs {asked}, and {group} has {left} of {sizes.spell(total)} left"
        )
        if cordons := account.cordons(request.classes):
            text += f"; {cordons}"
        fixes = [f"create the PVC again with {left} or less"] if free else []
        fixes.append(f"make room; {_FREE_SOME}" if size <= total else f"add a disk to {group}")
        return Reason("capacity", text, ", or ".join(fixes), f"no room for the {request.what}")

    def _crowded(self, node: str, requests: Sequence[SpaceRequest]) -> Reason:
        groups = {group for request in requests for group in request.classes}
        known = sorted(groups & self._accounting.accounts[node].classes.keys())
        left = (f"{name} has {sizes.spell(self._accounting.free(node, name))}" for name in known)
        asked = (f"{each.what} ({sizes.spell(each.size, up=True)})" for each in requests)
        gist = f"{short_list(asked)} fit one by one, but not together"
        fix = f"ask for less, or make room; {_FREE_SOME}"
        return Reason("capacity", f"{gist}: {short_list(left)} left", fix, gist)


def _unserved(account: Account, need: Need, node: Node) -> Iterator[Reason]:
    name, storage_class = need.request.device_class, need.storage_class.metadata.name
    if account.off:
        yield Reason("no-device", f"the node serves no PVCs: {account.off}")
    elif not account.class_named(name):
        wanted = f"device class {name}" if name else "default device class"
        fix = "`drayard inspect` in that node's agent shows its classes"
        yield Reason("no-device", f"the node has no {wanted}, which the {need.what} needs", fix)
    elif not need.storage_class.allows(node.metadata):
        text = f"the allowedTopologies of the StorageClass {storage_class} leave the node out"
        yield Reason("storage-class", text, "use another StorageClass")
    elif lacking := need.request.features.difference(account.features):
        yield Reason("agent", f"the node {parameters.too_old_for(lacking)}")
