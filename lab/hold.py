"""The chart's proxy for held requests, a model to put behind it, and a client."""

import hashlib
import http.client
import time
from dataclasses import dataclass

from lab import images, layout
from lab.agents import NAMESPACE, Probed
from lab.kube import Kube, Object, Objects
from lab.namespace import Namespace
from lab.programs import run

NAME = "drayard-hold"
SLICES = "endpointslice.kubernetes.io/managed-by=hold.drayard.io"


class Proxy:
    def pods(self) -> Objects:
        pods = Kube().list("pods", NAMESPACE, "app.kubernetes.io/component=hold")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum over the replicas."""
        replicas = (Probed(pod["status"]["podIP"], 9472) for pod in self.pods())
        return sum(replica.metric(name, **labels) for replica in replicas)

    def wait_ready(self) -> None:
        run("kubectl", "rollout", "status", "-n", NAMESPACE, "--timeout=600s", f"deployment/{NAME}")

    def restart(self) -> None:
        for pod in self.pods():
            Kube().delete("pod", pod["metadata"]["name"], NAMESPACE, wait=False)


def model(name: str, *, replicas: int = 1) -> Objects:
    """A Service, and a held Deployment behind it, both with the name that is also the model id."""
    labels = {"app": name}
    server = {
        "name": "server",
        "image": images.DRAYARD,
        "imagePullPolicy": "Never",
        "command": ["python3", "-c", (layout.SCRIPTS / "model-server").read_text()],
        "env": [
            {"name": "NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
        ],
        "ports": [{"name": "api", "containerPort": 8000}],
        "readinessProbe": {"tcpSocket": {"port": "api"}, "periodSeconds": 1, "timeoutSeconds": 30},
    }
    annotations = {"drayard.io/model-id": name, "drayard.io/hold": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [server]}}
    service: Object = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": "api"}]},
    }
    deployment: Object = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }
    return [service, deployment]


@dataclass(frozen=True)
class Answer:
    status: int
    is_whole: bool
    """Whether this namespace's model got the whole request, and the client its whole answer."""
    was_held: bool
    first_byte_at: float


class Client:
    """Asks a Service at its cluster IP, so kube-proxy must be running."""

    def __init__(self, ns: Namespace, service: str) -> None:
        self._namespace = ns.name
        self.address = (ns.get("service", service) or {})["spec"]["clusterIP"]

    def ask(self, prompt: bytes = b"hello") -> Answer:
        connection = http.client.HTTPConnection(self.address, timeout=180)
        try:
            connection.request("POST", "/v1/completions", prompt)
            response = connection.getresponse()
            first_byte_at = time.time()
            expected = f"{self._namespace} {hashlib.sha256(prompt).hexdigest()} done"
            is_whole = response.read().decode() == expected
            return Answer(response.status, is_whole, response.will_close, first_byte_at)
        finally:
            connection.close()

    def get(self, path: str, *, timeout: float = 2) -> int | None:
        """The status, or None while the Service leads nowhere."""
        connection = http.client.HTTPConnection(self.address, timeout=timeout)
        try:
            connection.request("GET", path)
            return connection.getresponse().status
        except OSError:
            return None
        finally:
            connection.close()
