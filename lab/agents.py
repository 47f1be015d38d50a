"""Drayard's processes in the lab: the DaemonSet's agents, bare agents and the controller."""

import contextlib
import json
import os
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from prometheus_client.parser import text_string_to_metric_families

from lab import layout
from lab.kube import Kube, Object, Objects
from lab.machines import Machine, Result, machine
from lab.programs import LabError, Word, attempt, quoted, wait_for

NAMESPACE = "drayard"
NO_AGENT = "lab.drayard.io/no-agent"
AGENT_PORT = 9470
CONTROLLER_PORT = 9471
PATIENCE = 400


@cache
def _kube() -> Kube:
    return Kube()


def _pods(component: str, fields: str = "") -> Objects:
    return _kube().list("pods", NAMESPACE, f"app.kubernetes.io/component={component}", fields)


def _ending(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)


def _logs(pod: Object) -> str:
    result = attempt("kubectl", "logs", "-n", NAMESPACE, pod["metadata"]["name"])
    return result.stdout + result.stderr


class Probed:
    """A process that serves /metrics and /readyz."""

    def __init__(self, address: str, port: int) -> None:
        self.url = f"http://{address}:{port}"

    def _fetch(self, path: str) -> str:
        with urllib.request.urlopen(self.url + path, timeout=60) as response:
            return str(response.read().decode())

    def metrics(self) -> str:
        return self._fetch("/metrics")

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        lines = "".join(line for line in self.metrics().splitlines(True) if line.startswith(name))
        return sum(
            sample.value
            for family in text_string_to_metric_families(lines)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def trouble(self) -> str:
        """Why it is not ready, or nothing."""
        try:
            self._fetch("/readyz")
        except urllib.error.HTTPError as error:
            return error.read().decode()
        except OSError as error:
            return str(error)
        return ""


class Agent(Probed):
    """The DaemonSet's pod on one node."""

    def __init__(self, node: str | Machine) -> None:
        self.node = machine(node) if isinstance(node, str) else node
        super().__init__(self.node.address, AGENT_PORT)

    def pods(self) -> Objects:
        return _pods("agent", f"spec.nodeName={self.node.name}")

    def pod(self) -> Object:
        def current() -> Object | None:
            return next((pod for pod in self.pods() if not _ending(pod)), None)

        return wait_for(f"an agent's pod on {self.node.name}", current, PATIENCE)

    def pid(self) -> int | None:
        """Its process, in the node's numbering."""
        found = self.node.attempt("pgrep", "-of", "/opt/drayard/bin/drayard agent$").stdout
        return int(found) if found else None

    def logs(self) -> str:
        return "".join(map(_logs, self.pods()))

    def exec(self, *command: Word) -> Result:
        name = self.pod()["metadata"]["name"]
        return attempt("kubectl", "exec", "-n", NAMESPACE, name, "--", *command)

    def wait_ready(self) -> None:
        def ready() -> bool:
            assert any(not _ending(pod) for pod in self.pods()), "it has no pod"
            trouble = self.trouble()
            assert not trouble, trouble
            return True

        try:
            wait_for(f"the agent on {self.node.name}", ready, PATIENCE)
        except LabError as error:
            raise LabError(f"{error}\n{self.logs()[-3000:]}") from None

    def kill(self) -> None:
        """SIGKILL it, and wait until the kubelet has started it again."""
        pid = wait_for(f"the agent on {self.node.name} to run", self.pid)
        self.node.run("kill", "-KILL", pid)
        wait_for("the agent to die", lambda: self.pid() != pid)
        self.wait_ready()

    def restart(self) -> None:
        _kube().delete("pod", self.pod()["metadata"]["name"], NAMESPACE)
        self.wait_ready()

    def is_stopped(self) -> bool:
        return NO_AGENT in (_kube().get("node", self.node.name) or {})["metadata"]["labels"]

    def stop(self, *, kill: bool = False) -> None:
        # Frozen first, so that it neither sees the kubelet's SIGTERM nor is started again.
        pid = self.pid() if kill else None
        if pid:
            self.node.run("kill", "-STOP", pid)
        self._label("true")
        if pid:
            wait_for("the agent's pod to be deleted", lambda: all(map(_ending, self.pods())))
            self.node.attempt("kill", "-KILL", pid)
        wait_for(f"the agent on {self.node.name} to stop", lambda: not self.pods(), PATIENCE)

    def start(self) -> None:
        self._label(None)
        self.wait_ready()

    def _label(self, value: str | None) -> None:
        _kube().patch("node", self.node.name, {"metadata": {"labels": {NO_AGENT: value}}})

    @contextlib.contextmanager
    def stopped(self, *, kill: bool = False) -> Iterator[None]:
        try:
            self.stop(kill=kill)
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def bare(
        self,
        config: Object | None = None,
        args: Sequence[Word] = (),
        env: Mapping[str, str] | None = None,
        program: Sequence[Word] = (sys.executable, "-m", "drayard"),
    ) -> Iterator["BareAgent"]:
        """Run the checkout's agent in the pod's place, by default with the pod's config."""
        shared = (_kube().get("configmap", "drayard-agent", NAMESPACE) or {})["data"]["config.yaml"]
        with self.stopped():
            bare = BareAgent(self.node, [*program, "agent", *args], env or {})
            self.node.write(bare.config_path, shared if config is None else json.dumps(config))
            bare.start()
            try:
                yield bare
            finally:
                bare.kill()


class BareAgent(Probed):
    """An agent outside any pod, with an administrator's rights. Nothing restarts it."""

    config_path = "/run/bare-agent/config.yaml"

    def __init__(self, node: Machine, command: Sequence[Word], env: Mapping[str, str]) -> None:
        super().__init__(node.address, AGENT_PORT)
        self.node = node
        self._command = command
        self._environment = {
            "KUBECONFIG": str(layout.KUBECONFIG),
            "NODE_NAME": node.name,
            "DRAYARD_CONFIG": self.config_path,
            "DRAYARD_LISTEN": f":{AGENT_PORT}",
            **env,
        }
        self._log = layout.LOGS / f"{node.name}-bare-agent-{os.urandom(3).hex()}.log"
        self._pid = 0

    def start(self) -> None:
        variables = (f"{name}={value}" for name, value in self._environment.items())
        line = quoted(["setsid", "env", *variables, *self._command])
        self._pid = int(self.node.sh(f"{line} </dev/null >>{quoted([self._log])} 2>&1 & echo $!"))

    def running(self) -> bool:
        state = self.node.attempt("ps", "-ostat=", self._pid).stdout.strip()
        return bool(state) and not state.startswith("Z")

    def pid(self) -> int | None:
        return self._pid if self.running() else None

    def kill(self, signal: str = "KILL") -> None:
        self.node.attempt("kill", f"-{signal}", self._pid)
        wait_for("the bare agent to end", lambda: not self.running())

    def logs(self) -> str:
        return self._log.read_text()

    def wait_ready(self) -> None:
        def ready() -> bool:
            if not self.running():
                raise LabError(f"the bare agent has ended:\n{self.logs()[-3000:]}")
            trouble = self.trouble()
            assert not trouble, f"{trouble}\n{self.logs()[-3000:]}"
            return True

        wait_for(f"the bare agent on {self.node.name}", ready, PATIENCE)


class Controller:
    NAME = "drayard-controller"

    def pods(self) -> Objects:
        return [pod for pod in _pods("controller") if not _ending(pod)]

    def addresses(self) -> list[str]:
        return [pod["status"]["podIP"] for pod in self.pods() if "podIP" in pod["status"]]

    def replicas(self) -> list[Probed]:
        return [Probed(address, CONTROLLER_PORT) for address in self.addresses()]

    def logs(self) -> str:
        return "".join(map(_logs, self.pods()))

    def _wanted(self) -> int:
        deployment = _kube().get("deployment", self.NAME, NAMESPACE)
        return deployment["spec"]["replicas"] if deployment else 0

    def wait_ready(self) -> None:
        def ready() -> bool:
            pods = _pods("controller")
            return len(pods) == self._wanted() and all(_ready(p) and not _ending(p) for p in pods)

        try:
            wait_for("the controller", ready, PATIENCE)
        except LabError as error:
            raise LabError(f"{error}\n{self.logs()[-3000:]}") from None

    def restart(self) -> None:
        """One replica at a time, so that the webhooks go on answering."""
        for pod in self.pods():
            _kube().delete("pod", pod["metadata"]["name"], NAMESPACE)
            if _ready(pod):
                self.wait_ready()
        self.wait_ready()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        def scale(replicas: int) -> None:
            _kube().patch("deployment", self.NAME, {"spec": {"replicas": replicas}}, NAMESPACE)
            self.wait_ready()

        before = self._wanted()
        try:
            scale(0)
            yield
        finally:
            scale(before)
