"""A StatefulSet whose pods are replaced and moved, and must keep their addresses."""

import random
import re
import time

from lab import layout
from lab.images import BUSYBOX
from lab.kube import Object
from lab.programs import LabError, wait_for
from lab.soak.churn import PATIENCE, Churn
from lab.soak.workload import Kind, named, request

_NAME, _REPLICAS = "sticky", 2
_SCRIPT = "echo net1 has $(ip address show net1) .; exec sleep 86400"
_PAUSE_SECONDS = 5


class StickySet:
    features = ("sticky addresses kept",)

    def __init__(self, churn: Churn, parent: str, *, seed: int) -> None:
        self._churn, self._ns = churn, churn.ns
        self._random = random.Random(seed)
        self._first: dict[str, tuple[str, ...]] = {}
        """Each pod's MAC address, its address, and the UID of its reservation."""
        network = self._ns.name
        pool = {"ranges": [{"subnet": "198.19.244.0/28"}], "sticky": True}
        self._ns.apply(
            {
                "apiVersion": "network.drayard.io/v1alpha1",
                "kind": "Network",
                "metadata": {"name": network},
                "spec": {"config": {"type": "macvlan"}, "parent": parent, "pool": pool},
            }
        )
        Kind(_NAME, (), "", [request("net", "network.drayard.io", named(network))]).install(
            self._ns
        )
        self._ns.apply(_manifest(), node=layout.NAMESPACE_NODES[0])

    def replace_a_pod(self) -> None:
        name = f"{_NAME}-{self._random.randrange(_REPLICAS)}"
        if name not in self._first:
            self._first[name] = self._identity(name)
        self._ns.apply(_manifest(), node=self._random.choice(layout.NAMESPACE_NODES))
        self._ns.kube.delete("pod", name, self._ns.name)
        if (now := self._identity(name)) != self._first[name]:
            raise LabError(f"pod {name} had {self._first.pop(name)}, and now has {now}")
        node = (self._ns.get("pod", name) or {})["spec"]["nodeName"]
        self._churn.tally.count(*self.features, pod_on=node)
        time.sleep(_PAUSE_SECONDS)

    def _identity(self, name: str) -> tuple[str, ...]:
        """From what its container saw as it started."""

        def seen() -> str:
            self._ns.wait_running(name)
            output = self._churn.output(name)
            return output if " ." in output else ""

        output = wait_for(f"pod {name} to show its address", seen, PATIENCE)
        found = re.search(r"link/ether (\S+) .* inet ([\d.]+)", output)
        if not found:
            self._churn.tally.bare.append(name)
            raise LabError(f"pod {name} has started without its address: {output}")
        reservation = self._ns.kube.get("ipaddress", found[2])
        if not reservation:
            raise LabError(f"pod {name} has {found[2]} without its IPAddress")
        return found[1], found[2], reservation["metadata"]["uid"]


def _manifest() -> Object:
    container = {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", _SCRIPT]}
    pod = {
        "containers": [container | {"resources": {"claims": [{"name": "net"}]}}],
        "resourceClaims": [{"name": "net", "resourceClaimTemplateName": _NAME}],
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": _NAME},
        "spec": {
            "replicas": _REPLICAS,
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": {"app": _NAME}},
            "template": {"metadata": {"labels": {"app": _NAME}}, "spec": pod},
        },
    }
