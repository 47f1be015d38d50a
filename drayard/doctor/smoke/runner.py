"""The trials in turn, so that the test never holds more than one device."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from dra.base.errors import Invalid, Problem
from dra.base.schema import suggest
from dra.kube.client import Kube
from dra.kube.errors import Forbidden
from dra.kube.objects import PODS, Object, Struct
from drayard.doctor.smoke.choice import Choice, first_free, in_use
from drayard.doctor.smoke.kinds import Kind, kinds
from drayard.doctor.smoke.manifests import Image
from drayard.doctor.smoke.trial import Trial
from drayard.scheduling import agents
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device
from drayard.scheduling.loading import EVERYTHING, Loader, Narrowing

_HARDWARE = ("productName", "driver", "kernelDriver", "driverVersion", "pciId", "pciID")
_AS_ADMINISTRATOR = "run it with an administrator's kubeconfig, and not in an agent's pod"


class Row(msgspec.Struct, frozen=True):
    check: str
    status: Literal["ok", "failed", "skipped", "planned"]
    detail: str
    cure: str = ""
    node: str = ""
    device: str = ""
    hardware: str = ""
    """Its model and its driver, for whoever reads a report."""


class _Named(Struct, frozen=True):
    name: str
    image: str = ""


class _AgentSpec(Struct, frozen=True):
    containers: tuple[_Named, ...]
    image_pull_secrets: tuple[_Named, ...] = ()
    host_pid: bool = msgspec.field(default=False, name="hostPID")


class _Agent(Object, frozen=True):
    spec: _AgentSpec


@dataclass(frozen=True)
class SmokeTest:
    kube: Kube
    nodes: Sequence[str]
    """Each kind is tried on each of these. With none it is tried once, wherever it is free."""
    namespace: str
    image: str
    timeout: float
    dry_run: bool
    say: Callable[[str], None]

    async def rows(self) -> AsyncIterator[Row]:
        cluster = await self._load(self.nodes[0] if len(self.nodes) == 1 else "")
        for node in self.nodes:
            if node not in cluster.nodes:
                raise Invalid(f"there is no node {node!r}; {suggest(node, cluster.nodes)}")
        for node in self.nodes or [""]:
            if node and (trouble := agents.trouble(cluster, node)):
                yield Row("agent", "failed", trouble.text, trouble.fix, node)
                continue
            for kind in kinds(cluster.devices_on(node) if node else cluster.devices):
                choice = self._choose(cluster, kind, [node] if node else cluster.node_names)
                if isinstance(choice, str):
                    yield Row(kind.name, "skipped", choice, node=node)
                else:
                    yield await self._try(kind, choice.device.node, cluster)

    async def _try(self, kind: Kind, node: str, cluster: Cluster) -> Row:
        """Earlier trials have taken a while, so it looks at the node again."""
        if not self.dry_run:
            cluster = await self._load(node)
        if isinstance(choice := self._choose(cluster, kind, [node]), str):
            return Row(kind.name, "skipped", choice, node=node)
        image = Image(self.image) if self.image else await self._agents_image(cluster, node)
        trial = Trial(self.kube, choice, image, self.namespace, self.timeout)
        try:
            await trial.rehearse()
        except Forbidden as error:
            if "cannot create resource" not in str(error):
                raise
            raise Problem(f"{error}; {_AS_ADMINISTRATOR}") from error
        about = (node, choice.device.label, _hardware(choice.device))
        if self.dry_run:
            return Row(kind.name, "planned", f"a pod of {image.name} would try it", "", *about)
        self.say(f"trying {kind.name} on {node}/{choice.device.label}")
        outcome = await trial.run(self.say)
        if not outcome.allocated and (loss := await self._loss(kind, choice.device)):
            return Row(kind.name, "skipped", f"its pod did not get it, and it {loss}", "", *about)
        status: Literal["ok", "failed"] = "ok" if outcome.passed else "failed"
        return Row(kind.name, status, outcome.detail, outcome.cure, *about)

    async def _loss(self, kind: Kind, device: Device) -> str:
        """What has become of a device that was free, if it no longer is."""
        cluster = await self._load(device.node)
        choice = self._choose(cluster, kind, [device.node])
        if not isinstance(choice, str) and choice.device.id == device.id:
            return ""
        now = next((each for each in cluster.devices_on(device.node) if each.id == device.id), None)
        return (in_use(cluster, now) or "is no longer free") if now else "is no longer offered"

    def _choose(self, cluster: Cluster, kind: Kind, nodes: Sequence[str]) -> Choice | str:
        return first_free(cluster, kind, self.namespace, nodes, is_named=bool(self.nodes))

    async def _load(self, node: str) -> Cluster:
        """With `node`, the other nodes' devices and pods are left out."""
        parts = dict.fromkeys(EVERYTHING, Narrowing())
        on_it = Narrowing(fields=f"spec.nodeName={node}" if node else "")
        parts |= dict.fromkeys(("slices", "pods"), on_it)
        loader = Loader(self.kube, self.namespace, required=("slices", "classes", "nodes"))
        cluster = await loader.add(**parts)
        if "claims" in cluster.hidden or cluster.unreadable.get("claims"):
            raise Problem(
                "cannot tell which devices are free without reading the resourceclaims of every "
                f"namespace; {_AS_ADMINISTRATOR}"
            )
        return cluster

    async def _agents_image(self, cluster: Cluster, node: str) -> Image:
        """The node has it already, so no registry is asked.

        A tenant can give a pod the agents' labels, but not the host's PID namespace.
        """
        if known := cluster.agents_by_node.get(node):
            name, namespace = known.metadata.name, known.metadata.namespace
            spec = (await self.kube.get(PODS.read_as(_Agent), name, namespace=namespace)).spec
            secrets = spec.image_pull_secrets if namespace == self.namespace else ()
            for container in spec.containers:
                if container.name == "agent" and spec.host_pid:
                    return Image(container.image, tuple(secret.name for secret in secrets))
        if "pods" in cluster.hidden:
            raise Problem(f"cannot list the agents' pods, whose image it uses; {_AS_ADMINISTRATOR}")
        raise Problem(
            f"found no agent's pod on {node} to take the image from; give --image, with one that "
            "has python3"
        )


def _hardware(device: Device) -> str:
    return " ".join(filter(None, map(device.text, _HARDWARE)))
