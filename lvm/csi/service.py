"""The RPCs of CSI's Identity and Node services."""

import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import grpc

from dra.base import logs, metrics, rpc
from dra.base.errors import Invalid, Problem, explain
from dra.base.jobs import Jobs
from lvm import DRIVER
from lvm.api import encryption, sizes
from lvm.api.names import FILL_ATTRIBUTE
from lvm.backend.capacity import NoSpace
from lvm.backend.report import Volume
from lvm.backend.volumes import Volumes
from lvm.config import StorageConfig
from lvm.csi import csi_pb2 as pb
from lvm.csi import errors, inline, requests
from lvm.csi.targets import Targets

log = logging.getLogger(__name__)
Q = TypeVar("Q")
R = TypeVar("R")

_CODES: dict[type[Exception], grpc.StatusCode] = {
    Invalid: grpc.StatusCode.INVALID_ARGUMENT,
    NoSpace: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.AlreadyExists: grpc.StatusCode.ALREADY_EXISTS,
    errors.FailedPrecondition: grpc.StatusCode.FAILED_PRECONDITION,
    errors.OutOfRange: grpc.StatusCode.OUT_OF_RANGE,
}


def _with_codes(
    method: Callable[["Service", Q], Awaitable[R]],
) -> Callable[["Service", Q, Any], Awaitable[R]]:
    @functools.wraps(method)
    async def handle(self: "Service", request: Q, context: Any) -> R:
        try:
            return await method(self, request)
        except Exception as error:
            await context.abort(_CODES.get(type(error), grpc.StatusCode.INTERNAL), explain(error))
            raise

    return handle


class Service:
    def __init__(
        self,
        node: str,
        config: Callable[[], StorageConfig],
        volumes: Volumes,
        targets: Targets,
        *,
        why_left_alone: Callable[[str], Awaitable[str]] | None = None,
        is_fill_pod: Callable[[str, str], Awaitable[bool]] | None = None,
    ) -> None:
        self._is_fill_pod = is_fill_pod
        self._why_left_alone = why_left_alone
        self._node = node
        self._config = config
        self._volumes = volumes
        self._targets = targets
        self.jobs = Jobs()
        """By volume. The kubelet's deadline must not end a mkfs or a mount halfway."""

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        return [rpc.handler(service, self) for service in pb.DESCRIPTOR.services_by_name.values()]

    async def get_plugin_info(self, request: pb.Empty, context: object) -> pb.GetPluginInfoResponse:
        name = self._config().domain.name
        return pb.GetPluginInfoResponse(name=name, vendor_version=version("drayard"))

    async def get_plugin_capabilities(
        self, request: pb.Empty, context: object
    ) -> pb.GetPluginCapabilitiesResponse:
        capability = pb.PluginCapability
        return pb.GetPluginCapabilitiesResponse(
            capabilities=[
                capability(
                    service=capability.Service(
                        type=capability.Service.VOLUME_ACCESSIBILITY_CONSTRAINTS
                    )
                ),
                capability(
                    volume_expansion=capability.VolumeExpansion(
                        type=capability.VolumeExpansion.ONLINE
                    )
                ),
            ]
        )

    async def probe(self, request: pb.Empty, context: object) -> pb.Empty:
        return pb.Empty()

    async def node_get_info(self, request: pb.Empty, context: object) -> pb.NodeGetInfoResponse:
        topology = pb.Topology(segments={self._config().domain.topology_key: self._node})
        return pb.NodeGetInfoResponse(node_id=self._node, accessible_topology=topology)

    async def node_get_capabilities(
        self, request: pb.Empty, context: object
    ) -> pb.NodeGetCapabilitiesResponse:
        capability = pb.NodeServiceCapability
        return pb.NodeGetCapabilitiesResponse(
            capabilities=[
                capability(rpc=capability.RPC(type=kind))
                for kind in capability.RPC.Type.values()
                if kind
            ]
        )

    @_with_codes
    async def node_publish_volume(self, request: pb.NodePublishVolumeRequest) -> pb.Empty:
        name = requests.volume_name(request.volume_id)
        target = requests.path("target_path", request.target_path)
        access = requests.access(request)

        async def work() -> None:
            if not inline.is_inline(request.volume_context):
                volume = await self._persistent(name)
                _check_encryption(volume, request)
                passphrase = requests.passphrase(request)
                return await self._targets.publish(volume, target, access, passphrase)
            if access.block:
                raise Invalid("an inline volume is a filesystem; use a PVC for a block volume")
            if copy := request.volume_context.get(FILL_ATTRIBUTE):
                return await self._lend(copy, inline.pod_uid(request.volume_context), target)
            create_request = inline.create_request(
                name, request.volume_context, access.fs_type, self._config().domain
            )
            volume, _ = await self._volumes.ensure(create_request)
            confined = replace(access, options=("nosuid", "nodev"))
            return await self._targets.publish(volume, target, confined)

        await self._job("publish", name, f"{target} {access}", work)
        return pb.Empty()

    @_with_codes
    async def node_unpublish_volume(self, request: pb.NodeUnpublishVolumeRequest) -> pb.Empty:
        """It succeeds for a volume that is gone, as it must for the pod to end."""
        name = requests.volume_name(request.volume_id)
        target = requests.path("target_path", request.target_path)

        async def work() -> None:
            await self._targets.unpublish(name, target)
            await self._remove_inline(name)

        self.jobs.interrupt(name, f"publish {target} ")
        await self._job("unpublish", name, str(target), work)
        return pb.Empty()

    @_with_codes
    async def node_get_volume_stats(
        self, request: pb.NodeGetVolumeStatsRequest
    ) -> pb.NodeGetVolumeStatsResponse:
        """Asked every minute for every volume, so it runs no program."""
        name = requests.volume_name(request.volume_id)
        path = requests.volume_path(request.volume_path)
        report = self._volumes.report_cache.report
        if not (found := report.named(name) or self._targets.lent_at(path)):
            raise errors.NotFound(f"there is no volume {name} on this node")
        volume = found[0]
        mount = self._targets.find(volume, path)
        usage = [pb.VolumeUsage(unit=pb.VolumeUsage.BYTES, total=_usable_size(volume))]
        health_problem = report.health_problem(volume)
        try:
            usage = requests.usage(await self._targets.usage(path)) if mount else usage
        except OSError as error:
            health_problem = f"the filesystem of {volume} does not answer: {error.strerror}"
        if mount and mount.filesystem_read_only and not mount.read_only:
            health_problem = (
                health_problem or f"the filesystem of {volume} has turned read-only; see dmesg"
            )
        condition = pb.VolumeCondition(
            abnormal=bool(health_problem), message=health_problem or "healthy"
        )
        return pb.NodeGetVolumeStatsResponse(usage=usage, volume_condition=condition)

    @_with_codes
    async def node_expand_volume(
        self, request: pb.NodeExpandVolumeRequest
    ) -> pb.NodeExpandVolumeResponse:
        name = requests.volume_name(request.volume_id)
        path = requests.volume_path(request.volume_path)
        least, most = request.capacity_range.required_bytes, request.capacity_range.limit_bytes

        async def work() -> int:
            volume = await self._persistent(name, fresh=True)
            size = _usable_size(volume)
            if not least <= size <= (most or size):
                raise errors.OutOfRange(
                    f"{volume} has {size} bytes, which is outside the range asked for; "
                    "its size follows that of its PVC"
                )
            await self._targets.expand(volume, path)
            return size

        size = await self._job("expand", name, f"{path} {least} {most}", work)
        return pb.NodeExpandVolumeResponse(capacity_bytes=size)

    async def sweep(self, kubelet_dir: Path) -> None:
        """Remove inline volumes, and close encrypted ones, for which no unpublish will come."""
        for volume in list(self._volumes.report_cache.report.volumes()):
            pod = volume.own_tags.owner if volume.own_tags and volume.kind == "inline" else None
            if pod and not volume.unknown_tags and inline.pod_is_gone(kubelet_dir, pod):
                work = functools.partial(self._remove_inline, volume.name)
            elif volume.is_luks and self._targets.is_open_in_vain(volume.name):
                work = functools.partial(self._targets.close_if_unused, volume.name)
            else:
                continue
            with contextlib.suppress(Problem):  # it was logged, and is tried again
                await self._job("sweep", volume.name, "", work)

    async def _persistent(self, name: str, *, fresh: bool = False) -> Volume:
        volume = await self._volumes.find(name, fresh=fresh)
        volume = volume or await self._volumes.find(name, fresh=True)
        if not volume:
            raise errors.NotFound(f"there is no volume {name} on this node; see `lvs` there")
        if self._why_left_alone and (reason := await self._why_left_alone(name)):
            raise errors.FailedPrecondition(reason)
        if volume.unknown_tags and not volume.own_tags:
            raise errors.FailedPrecondition(volume.why_left_alone)
        if reason := self._volumes.why_not_persistent(volume):
            raise errors.NotFound(reason)
        if self._volumes.initializer.is_unfinished(volume):
            raise errors.FailedPrecondition(
                f"{volume} has not been wiped or formatted yet; "
                "wait, or see its LogicalVolume's status"
            )
        return volume

    async def _lend(self, name: str, pod: str, target: Path) -> None:
        """Any pod's author can write the attribute, but only the kubelet writes the pod's UID."""
        from lvm.datasets.copies import Copy  # most nodes never need it

        may_fill = self._is_fill_pod and await self._is_fill_pod(name, pod)
        volume = await self._volumes.find(name) if may_fill else None
        if not volume or not volume.dataset:
            raise errors.FailedPrecondition(
                f"this pod is not the one that fills {name[:128]!r}; the controller makes that pod "
                "from a Dataset, and other pods claim the Dataset by a ResourceClaim"
            )
        await Copy(self._volumes, volume).lend(target)

    async def _remove_inline(self, name: str) -> None:
        volume = await self._volumes.find(name)
        if volume and volume.kind == "inline":
            volume = await self._volumes.find(name, fresh=True)
        if volume and volume.unknown_tags:  # the pod must end all the same
            log.warning("%s", volume.why_left_alone)
        elif volume and volume.kind == "inline":
            await self._volumes.remove(volume)
        elif not volume:
            await self._volumes.init_markers.drop(name)

    async def _job(
        self, operation: str, name: str, detail: str, work: Callable[[], Awaitable[R]]
    ) -> R:
        async def logged() -> R:
            with logs.about(volume=name), metrics.operation(DRIVER, f"csi-{operation}"):
                try:
                    result = await work()
                except Exception as error:
                    logs.failure(log, f"cannot {operation}", error)
                    raise
                log.info("%s is done", operation)
                return result

        return await self.jobs.start(name, f"{operation} {detail}", logged)


def _usable_size(volume: Volume) -> int:
    return volume.size - (sizes.LUKS_HEADER if volume.is_luks else 0)


def _check_encryption(volume: Volume, request: pb.NodePublishVolumeRequest) -> None:
    if requests.asks_for_encryption(request) and not volume.encryption:
        raise errors.FailedPrecondition(
            f"{volume} is not encrypted, though its PersistentVolume says so, and is not handed "
            "out; correct the PersistentVolume, or copy the data to an encrypted PVC"
        )
    if volume.encryption and not encryption.is_encrypted(request.volume_id):
        raise errors.FailedPrecondition(
            f"{volume} is encrypted; give its PersistentVolume the volumeHandle "
            f"{encryption.handle(volume.name)} and a nodePublishSecretRef"
        )
