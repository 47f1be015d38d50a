"""Changes to the agents' and the controller's config, which several processes may make at once.

Each process keeps its change in a file that it holds locked. The ConfigMap is always the lab's
values with all the live changes laid over them, so a change ends with its process.
"""

import fcntl
import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any, Self

import yaml

from lab import layout, locks
from lab.agents import NAMESPACE, Agent, Controller, Probed
from lab.kube import ApiError, Kube, Object
from lab.programs import LabError, wait_for

VALUES = layout.CHECKOUT / "lab" / "values.yaml"
_CHANGES = layout.RUN / "config"


def merged(base: Any, change: Any) -> Any:
    """Maps are merged. A list goes in front, because the first rule that matches wins."""
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: merged(base.get(key), value) for key, value in change.items()}
    if isinstance(base, list) and isinstance(change, list):
        return change + [item for item in base if item not in change]
    return change


def _live_changes(component: str) -> Iterator[Object]:
    for path in sorted(_CHANGES.glob(f"{component}-*.json")):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield json.load(file)
            else:
                path.unlink()


def current(component: str) -> Object:
    """The config of "agent" or "controller". The caller holds the lock "config"."""
    values = yaml.safe_load(VALUES.read_text())
    config: Object = (values if component == "agent" else values["controller"]).get("config", {})
    for change in _live_changes(component):
        config = config | change["keys"] if change["replace"] else merged(config, change["keys"])
    return config


class Overlay:
    """One test's changes. Each call returns once the config is in force on `nodes`."""

    def __init__(self, nodes: Sequence[str] = layout.NODES) -> None:
        self._agents = [Agent(node) for node in nodes]
        self._kube = Kube()
        self._files: dict[str, IO[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def agents(self, keys: Object, *, replace: bool = False) -> None:
        self._change("agent", {"keys": keys, "replace": replace})
        self._wait("agent")

    def controller(self, keys: Object, *, replace: bool = False) -> None:
        self._change("controller", {"keys": keys, "replace": replace})
        self._wait("controller")

    def raw(self, text: str) -> None:
        """Write the agents' file as given, without waiting for them to accept it."""
        self._change("agent", {"keys": {}, "replace": False})
        self._write("agent", text)
        self._nudge("agent")

    def undo(self) -> None:
        components = [*self._files]
        for component in components:
            self._change(component, None)
        for component in components:
            self._wait(component)

    def _change(self, component: str, change: Object | None) -> None:
        with locks.lock("config"):
            if previous := self._files.pop(component, None):
                previous.close()
            if change:
                text = json.dumps(change)
                _CHANGES.mkdir(exist_ok=True)
                file = (_CHANGES / f"{component}-{time.time_ns()}.json").open("w")
                self._files[component] = file
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(text)
                file.flush()
            self._write(component, yaml.safe_dump(current(component)))

    def _write(self, component: str, text: str) -> None:
        patch = {"data": {"config.yaml": text}}
        self._kube.patch("configmap", f"drayard-{component}", patch, NAMESPACE)

    def _nudge(self, component: str) -> None:
        """A kubelet refreshes a ConfigMap's volume once a minute, or when the pod changes."""
        patch = {"metadata": {"annotations": {"lab.drayard.io/nudged": str(time.time())}}}
        pods = Controller().pods()  # it reads both files
        if component == "agent":
            pods += [pod for node in layout.NODES for pod in Agent(node).pods()]
        for pod in pods:
            try:
                self._kube.patch("pod", pod["metadata"]["name"], patch, NAMESPACE)
            except ApiError as error:
                if error.status != 404:
                    raise

    def _wait(self, component: str) -> None:
        nudged = 0.0

        def in_force() -> bool:
            nonlocal nudged
            if time.monotonic() > nudged + 5:
                self._nudge(component)
                nudged = time.monotonic()
            # Read each time: another process may have changed it again, with our change kept.
            found = self._kube.get("configmap", f"drayard-{component}", NAMESPACE) or {}
            digest = hashlib.sha256(found["data"]["config.yaml"].encode()).hexdigest()
            for reader in self._readers(component):
                assert _has(reader, digest), f"{reader.url} does not report {digest[:12]}"
            return True

        try:
            wait_for(f"the {component}'s config to take effect", in_force, 120)
        except LabError as error:
            source = self._agents[0] if component == "agent" else Controller()
            raise LabError(f"{error}\n{source.logs()[-1500:]}") from None

    def _readers(self, component: str) -> Sequence[Probed]:
        if component == "agent":
            return [agent for agent in self._agents if not agent.is_stopped()]
        return Controller().replicas()


def _has(reader: Probed, digest: str) -> bool:
    try:
        return reader.metric("drayard_config_info", sha256=digest) == 1
    except OSError:
        return False
