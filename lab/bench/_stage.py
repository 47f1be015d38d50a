"""A real agent on a node that has no kubelet and no runtime: the benchmark makes their calls."""

import asyncio
import contextlib
import json
import secrets
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import grpc

from cni import DRIVER
from dra.base import rpc
from dra.kube import resources as api
from dra.kube.client import Kube, connect
from dra.kube.objects import NODES, PODS
from dra.kubelet import plugin_pb2, registration_pb2
from dra.nri import api_pb2 as nri
from lab import layout, tools
from lab.agents import Probed
from lab.bench._runtime import RUN_SANDBOX, Runtime
from lab.images import BUSYBOX
from lab.programs import background, free_port, run, wait_for

CHAIN = {
    "type": "macvlan",
    "ipam": {"type": "static", "addresses": [{"address": "198.19.241.1/24"}]},
}
_PARAMETERS = {"apiVersion": "cni.networking.x-k8s.io/v1alpha1", "kind": "CNI", "config": CHAIN}
GATED = {
    "containers": [{"name": "main", "image": BUSYBOX}],
    "schedulingGates": [{"name": "lab.drayard.io/bench"}],
}
"""A pod that never starts. The cluster would take a claim back from one that does not exist."""


class Pod(NamedTuple):
    name: str
    """Also that of its claim and of its network namespace."""
    claim_uid: str
    sandbox: nri.PodSandbox


class Stage(contextlib.AsyncExitStack):
    def __init__(self, kube: Kube, namespace: str) -> None:
        super().__init__()
        self.kube = kube
        self.namespace = namespace
        self.node = self.nic = f"bench-{secrets.token_hex(3)}"
        self._runtime = Runtime()

    async def start(self) -> None:
        # On disk and not in /run, so that the ledger's syncs cost what they do on a real node.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=layout.RUN)))
        (self.folder / "plugins_registry").mkdir()
        self.cdi = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/run")))
        run("ip", "link", "add", self.nic, "up", "type", "veth", "peer", f"{self.nic}p")
        self.callback(run, "ip", "link", "delete", self.nic)
        run("ip", "link", "set", f"{self.nic}p", "up")
        taint = {"key": "lab.drayard.io/synthetic", "effect": "NoSchedule"}
        await self.kube.create(
            NODES, {"metadata": {"name": self.node}, "spec": {"taints": [taint]}}
        )
        self.push_async_callback(self.kube.delete, NODES, self.node)
        server = await asyncio.start_unix_server(self._runtime.serve, self.cdi / "nri.sock")
        self.callback(server.close)
        self._start_agent()
        await self._runtime.greet()
        await self._register()
        self.slice = await self._published()
        path = self.folder / "plugins_registry" / f"{DRIVER}-drayard.sock"
        channel = await self.enter_async_context(grpc.aio.insecure_channel(f"unix:{path}"))
        self._prepare = channel.unary_unary(
            "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources"
        )

    async def pod(self) -> Pod:
        """A network namespace, and a share of the NIC in a claim such as a template makes."""
        name = f"bench-{secrets.token_hex(4)}"
        run("ip", "netns", "add", name)
        self.callback(run, "ip", "netns", "delete", name)
        request = {"name": "net", "exactly": {"deviceClassName": "cni.networking.x-k8s.io"}}
        metadata = {"name": name, "namespace": self.namespace}
        spec = {"devices": {"requests": [request]}}
        pod = await self.kube.create(PODS, {"metadata": metadata, "spec": GATED})
        pod_uid = pod.metadata.uid
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod_uid}
        metadata |= {"ownerReferences": [owner | {"controller": True}]}
        await self.kube.create(api.CLAIMS, {"metadata": metadata, "spec": spec})
        pool, device = self.slice.spec.pool.name, self.slice.spec.devices[0].name
        result = api.Result("net", DRIVER, pool, device, str(uuid.uuid4()), {"bandwidth": "1M"})
        config = api.DeviceConfig(api.Opaque(DRIVER, _PARAMETERS), ("net",), "FromClaim")
        holder = {"resource": "pods", "name": name, "uid": pod_uid}
        devices = api.AllocatedDevices((result,), (config,))
        status = {"status": {"allocation": {"devices": devices}, "reservedFor": [holder]}}
        where = {"namespace": self.namespace, "subresource": "status"}
        claim = await self.kube.patch(api.CLAIMS, name, status, **where)
        sandbox = nri.PodSandbox(id=name, name=name, uid=pod_uid, namespace=self.namespace)
        sandbox.linux.namespaces.add(type="network", path=f"/run/netns/{name}")
        return Pod(name, claim.metadata.uid, sandbox)

    async def prepare_and_attach(self, pod: Pod) -> tuple[float, float]:
        """The seconds that each took."""
        claim = plugin_pb2.Claim(uid=pod.claim_uid, namespace=self.namespace, name=pod.name)
        started = time.perf_counter()
        answer = await self._prepare(plugin_pb2.Claims(claims=[claim]).SerializeToString())
        prepared = time.perf_counter()
        await self._runtime.tell(RUN_SANDBOX, pod.sandbox)
        attached = time.perf_counter()
        assert not plugin_pb2.PrepareResponse.FromString(answer).claims[claim.uid].error, answer
        assert (self.cdi / f"{DRIVER}-claim_{claim.uid}.json").exists(), "the gate is shut"
        return prepared - started, attached - prepared

    def mebibytes(self) -> float:
        return self.agent.metric("process_resident_memory_bytes") / 2**20

    def _start_agent(self) -> None:
        (self.folder / "lvm.conf").write_text('devices { global_filter = ["r|.*|"] }')
        config = {
            "nics": [{"match": {"name": self.nic}, "bandwidth": "10G"}],
            "cni": {"bin-dirs": [str(tools.CNI_PLUGINS)], "nri-socket": f"{self.cdi}/nri.sock"},
            "lvm-command-prefix": ["env", f"LVM_SYSTEM_DIR={self.folder}", "lvm"],
        }
        (self.folder / "config.json").write_text(json.dumps(config))
        port = free_port()
        self.agent = Probed("127.0.0.1", port)
        command = (
            *(sys.executable, "-m", "drayard", "agent", f"--node-name={self.node}"),
            *(f"--config={self.folder}/config.json", f"--listen=127.0.0.1:{port}"),
            *(
                f"--kubelet-dir={self.folder}",
                f"--state-dir={self.folder}",
                f"--cdi-dir={self.cdi}",
            ),
        )
        self.enter_context(background(*command, log=layout.LOGS / f"{self.node}.log"))

    async def _register(self) -> None:
        def sockets() -> list[Path]:
            found = list(self.folder.glob("plugins_registry/*"))
            return found if len(found) >= 3 else []

        method = registration_pb2.DESCRIPTOR.services_by_name["Registration"].methods[1]
        for path in wait_for("the agent's sockets", sockets):
            status = registration_pb2.RegistrationStatus(plugin_registered=True)
            await rpc.call(path, method, status, timeout=60)

    async def _published(self) -> api.ResourceSlice:
        fields = f"spec.nodeName={self.node},spec.driver={DRIVER}"
        async with asyncio.timeout(120):
            while True:
                if found := await self.kube.list(api.SLICES, fields=fields):
                    return found[0]
                await asyncio.sleep(0.2)


@contextlib.asynccontextmanager
async def stage(namespace: str) -> AsyncIterator[Stage]:
    async with connect() as kube, Stage(kube, namespace) as made:
        await made.start()
        yield made
