"""Which pods use a node's cordoned devices, and what each would lose with its eviction."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dra.cordons import Cordon, DeviceKey
from dra.kube import objects
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import NotServed
from dra.kube.objects import Struct
from drayard.maintenance.targets import NodeDevices, volume_group
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import accounting, dataset
from lvm.api.logicalvolume import LOGICAL_VOLUMES, LogicalVolume
from lvm.api.names import DEVICE_TYPE, DOMAINS, FILL_ATTRIBUTE
from lvm.api.objects import CsiSource


class _Named(Struct, frozen=True):
    claim_name: str = ""


class _Volume(Struct, frozen=True):
    name: str
    persistent_volume_claim: _Named = _Named()
    ephemeral: Any = None
    empty_dir: Any = None
    csi: CsiSource | None = None


class _PodSpec(objects.PodSpec, frozen=True):
    volumes: tuple[_Volume, ...] = ()


class Pod(objects.Pod, frozen=True):
    spec: _PodSpec = _PodSpec()


_PODS = objects.PODS.read_as(Pod)


@dataclass(frozen=True)
class Holder:
    pod: Pod
    devices: tuple[str, ...]
    """What it has of the devices through its claims and inline volumes, for people."""
    claims: frozenset[str]
    """The UIDs of those claims."""
    pvcs: tuple[str, ...]
    """Its PVCs on the devices. They keep their data, and so tie it to the node."""
    scratch: tuple[str, ...]
    """Its volumes that end with it, wherever they are."""

    def __str__(self) -> str:
        return self.pod.metadata.key


async def find(kube: Kube, node: str, wanted: Sequence[Cordon]) -> list[Holder]:
    running = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
    pods = (await kube.list(_PODS, fields=running)).whole()
    claims = (await kube.list(api.CLAIMS)).whole()
    try:
        volumes = (await kube.list(LOGICAL_VOLUMES, fields=f"spec.nodeName={node}")).whole()
    except NotServed:
        volumes = []
    return among(pods, claims, volumes, await NodeDevices.read(kube, node, claims), wanted)


def among(
    pods: Sequence[Pod],
    claims: Sequence[api.ResourceClaim],
    volumes: Sequence[LogicalVolume],
    devices: NodeDevices,
    wanted: Sequence[Cordon],
) -> list[Holder]:
    covered = set(devices.covered_by(wanted))
    on_covered = [volume for volume in volumes if volume_group(volume.device_class).key in covered]
    covered |= {
        (STORAGE_DRIVER, dataset.DEVICE_TYPE, dataset.device_name(copy.namespace, copy.name))
        for volume in on_covered
        if (copy := volume.spec.dataset)
    }
    specs = (volume.spec for volume in on_covered if not volume.spec.snapshot)
    scope = _Scope(
        {device.key: str(device) for device in devices.known if device.key in covered},
        covered,
        {(spec.claim.namespace, spec.claim.name) for spec in specs if spec.claim},
        {volume.metadata.name: volume.device_class for volume in volumes},
        accounting.read(devices.node.metadata),
        {claim.metadata.key: claim for claim in claims},
    )
    holders = (scope.holder(pod) for pod in sorted(pods, key=lambda pod: pod.metadata.key))
    return [holder for holder in holders if holder.devices or holder.pvcs]


@dataclass(frozen=True)
class _Scope:
    labels: Mapping[DeviceKey, str]
    covered: Collection[DeviceKey]
    pvcs: Collection[tuple[str, str]]
    groups: Mapping[str, str]
    """By the name of a LogicalVolume."""
    account: accounting.Account | None
    claims: Mapping[str, api.ResourceClaim]

    def holder(self, pod: Pod) -> Holder:
        devices, claims, pvcs, scratch = [], set(), [], []
        for claim, result in self._allocations(pod):
            key = (result.driver, result.pool.rpartition("/")[2], result.device)
            if key in self.covered:
                devices.append(self.labels.get(key, result.device))
                claims.add(claim.metadata.uid)
            if key[:2] == (STORAGE_DRIVER, DEVICE_TYPE):
                scratch.append(f"claim {claim.metadata.name}")
        for volume in pod.spec.volumes:
            is_ephemeral = volume.ephemeral is not None
            pvc = volume.persistent_volume_claim.claim_name
            pvc = f"{pod.metadata.name}-{volume.name}" if is_ephemeral else pvc
            is_covered = (pod.metadata.namespace, pvc) in self.pvcs
            groups = self._groups_of_inline(volume)
            if is_ephemeral or groups or volume.empty_dir is not None:
                scratch.append(f"volume {volume.name}")
                if is_covered or any(volume_group(group).key in self.covered for group in groups):
                    devices.append(f"volume {volume.name}")
            elif is_covered:
                pvcs.append(pvc)
        return Holder(pod, _unique(devices), frozenset(claims), _unique(pvcs), _unique(scratch))

    def _allocations(self, pod: Pod) -> Iterator[tuple[api.ResourceClaim, api.Result]]:
        """A claim with admin access only looks at a device."""
        for name in sorted(pod.claim_names):
            claim = self.claims.get(f"{pod.metadata.namespace}/{name}")
            if claim and claim.status.allocation and claim.is_reserved_for(pod):
                results = claim.status.allocation.devices.results
                yield from ((claim, result) for result in results if not result.admin_access)

    def _groups_of_inline(self, volume: _Volume) -> tuple[str, ...]:
        """Only the agent knows which group of its class has an inline volume, so all count."""
        if not volume.csi or not (domain := DOMAINS.get(volume.csi.driver)):
            return ()
        if (copy := volume.csi.volume_attributes.get(FILL_ATTRIBUTE)) is not None:
            return (self.groups.get(copy, ""),)
        device_class = volume.csi.volume_attributes.get(domain.class_key, "")
        return (self.account and self.account.groups(device_class)) or (device_class,)


def _unique(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
