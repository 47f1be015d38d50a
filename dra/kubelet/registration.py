"""Registering a plugin with the kubelet, which watches a folder for sockets."""

import logging
from collections.abc import Sequence
from pathlib import Path

import grpc

from dra import rpc
from dra.errors import Problem
from dra.kubelet import registration_pb2 as pb
from dra.tasks import Changes, Latest

log = logging.getLogger(__name__)


class Registration:
    """One socket serves both the introduction and the plugin's own services."""

    def __init__(self, kubelet_dir: Path, *, type: str, name: str, versions: Sequence[str]) -> None:
        self.socket = kubelet_dir / "plugins_registry" / f"{name}-drayard.sock"
        self.confirmed: Latest[bool] = Latest()
        """Known, and true, from the kubelet's first confirmation on."""
        self.trouble: str | None = "the kubelet has not registered it yet"
        self._info = pb.PluginInfo(
            type=type, name=name, endpoint=str(self.socket), supported_versions=versions
        )

    async def serve(self, handlers: Sequence[grpc.GenericRpcHandler]) -> None:
        """Serve until cancelled. Raises if the socket is removed, so that it is made again."""
        introduction = rpc.handler(pb.DESCRIPTOR.services_by_name["Registration"], self)
        async with rpc.serve(self.socket, [introduction, *handlers]):
            async for _ in Changes(every=10):
                if not self.socket.exists():
                    self.trouble = f"its socket {self.socket} was removed"
                    raise Problem(self.trouble)

    async def get_info(self, request: pb.InfoRequest, context: object) -> pb.PluginInfo:
        return self._info

    async def notify_registration_status(
        self, status: pb.RegistrationStatus, context: object
    ) -> pb.RegistrationStatusResponse:
        if status.plugin_registered:
            log.info("the kubelet has registered %s", self._info.name)
            self.trouble = None
            self.confirmed.set(True)
        else:
            self.trouble = f"the kubelet refused to register it: {status.error}"
            log.error("%s: %s", self._info.name, self.trouble)
        return pb.RegistrationStatusResponse()
