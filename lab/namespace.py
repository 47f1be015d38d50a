"""A Kubernetes namespace to try things in, which takes all that was applied with it."""

import contextlib
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote

from lab import layout
from lab.images import BUSYBOX
from lab.kube import ApiError, Kube, Object, Objects, documents
from lab.machines import Result
from lab.programs import CommandFailed, LabError, T, Word, attempt, wait_for

EXAMPLES = layout.CHECKOUT / "deploy" / "examples"
PATIENCE = 300
_NUDGE_SECONDS = 15
# The scheduler also refuses a pod for a moment while its claims are being made.
_TOO_EARLY = re.compile("not created yet|could not find ResourceClaim|resourceclaim.* not found")


def _pin(document: Object, node: str) -> Object:
    def pinned(spec: Object) -> Object:
        selector = spec.get("nodeSelector", {}) | {"kubernetes.io/hostname": node}
        return spec | {"nodeSelector": selector}

    spec = document.get("spec", {})
    if document["kind"] == "Pod":
        return document | {"spec": pinned(spec)}
    if "containers" in spec.get("template", {}).get("spec", {}):
        template = spec["template"] | {"spec": pinned(spec["template"]["spec"])}
        return document | {"spec": spec | {"template": template}}
    return document


class Namespace:
    def __init__(self, kube: Kube, name: str) -> None:
        self.kube = kube
        self.name = name
        self._applied: dict[tuple[str, str], None] = {}

    @classmethod
    @contextlib.contextmanager
    def temporary(cls, kube: Kube, stem: str) -> Iterator[Self]:
        stem = re.sub("[^a-z0-9]+", "-", stem.lower())[:24].strip("-")
        namespace = cls(kube, f"{stem}-{secrets.token_hex(2)}")
        kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace.name}})
        try:
            wait_for("its service account", lambda: namespace.get("serviceaccount", "default"))
            yield namespace
        finally:
            namespace.empty()
            kube.delete("namespace", namespace.name, wait=False)

    def empty(self) -> None:
        """Delete what was applied, and wait until the pods have given their devices back."""
        owned = [key for key in self._applied if self.kube.resource(key[0]).namespaced]
        for kind, name in reversed(owned):
            self.delete(kind, name, wait=False)
        pods = self.kube.resource("pods").path(self.name)
        on_no_real_node = ",".join(f"spec.nodeName!={node}" for node in layout.NODES)

        def no_pod_is_left() -> bool:
            names = [pod["metadata"]["name"] for pod in self.list("pods")]
            if names:
                # With no grace a pod is gone before its claims are unprepared. With any, it waits
                # for a kubelet, which a Node that a test made up does not have.
                self.kube.request("DELETE", pods, {"gracePeriodSeconds": 1})
                path = f"{pods}?fieldSelector={quote(on_no_real_node)}"
                self.kube.request("DELETE", path, {"gracePeriodSeconds": 0})
            assert not names, names
            return True

        try:
            wait_for(f"the pods in {self.name} to end", no_pod_is_left, PATIENCE)
        finally:
            for kind, name in reversed([key for key in self._applied if key not in owned]):
                self.delete(kind, name, wait=False)
            self._applied.clear()

    def apply(self, *sources: Object | str, node: str | None = None) -> Objects:
        applied = []
        for document in documents(*sources):
            self._applied[document["kind"], document["metadata"]["name"]] = None
            placed = _pin(document, node) if node else document
            applied += self.kube.apply(placed, namespace=self.name)
        return applied

    def example(
        self, file: str, node: str | None = None, replace: Mapping[str, str] | None = None
    ) -> Objects:
        text = (EXAMPLES / file).read_text()
        for old, new in (replace or {}).items():
            assert old in text, f"{file} does not contain {old!r}"
            text = text.replace(old, new)
        return self.apply(text, node=node)

    def pod(
        self,
        name: str,
        node: str | None = None,
        claims: Sequence[str] = (),
        templates: Sequence[str] = (),
        image: str = BUSYBOX,
        command: Sequence[str] | None = None,
        container: Object | None = None,
        annotations: Mapping[str, str] | None = None,
        **spec: Any,
    ) -> Object:
        """A pod of one container, which sleeps unless told otherwise and names all the claims."""
        references = [{"name": claim, "resourceClaimName": claim} for claim in claims]
        references += [
            {"name": template, "resourceClaimTemplateName": template} for template in templates
        ]
        main: Object = {"name": "main", "image": image, **({"command": command} if command else {})}
        main |= container or {}
        named = [{"name": reference["name"]} for reference in references]
        main["resources"] = {"claims": named} | main.get("resources", {})
        defaults = {
            "containers": [main],
            "resourceClaims": references,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
        }
        metadata = {"name": name} | ({"annotations": annotations} if annotations else {})
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        return self.apply(pod | {"spec": defaults | spec}, node=node)[0]

    def claim(
        self,
        name: str,
        requests: Objects,
        config: Sequence[Object] = (),
        constraints: Sequence[Object] = (),
    ) -> Object:
        devices = {"requests": requests, "config": config, "constraints": constraints}
        claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
        return self.apply(claim | {"metadata": {"name": name}, "spec": {"devices": devices}})[0]

    def get(self, kind: str, name: str) -> Object | None:
        return self.kube.get(kind, name, self.name)

    def list(self, kind: str, labels: str = "") -> Objects:
        return self.kube.list(kind, self.name, labels)

    def patch(self, kind: str, name: str, patch: Object, subresource: str = "") -> Object:
        return self.kube.patch(kind, name, patch, self.name, subresource)

    def delete(self, kind: str, *names: str, wait: bool = True) -> None:
        for name in names:
            self.kube.delete(kind, name, self.name, wait=False)
        if wait:
            what = f"{kind} {', '.join(names)} to go"
            wait_for(what, lambda: not any(self.get(kind, name) for name in names), PATIENCE)

    def _wait_for_pod(self, name: str, what: str, found: Callable[[Object], T | None]) -> T:
        def check() -> T | None:
            pod = self.get("pod", name)
            return found(pod) if pod else None

        try:
            return wait_for(f"pod {name} {what}", check, PATIENCE)
        except LabError as error:
            raise LabError("\n  ".join([str(error), *self.events(name)[-6:]])) from None

    def nudge(self, pod: str, *, every: int) -> None:
        """The kubelet retries a prepare, or grows a volume, in a minute or when the pod changes.

        The scheduler can refuse a pod that fits, by counting a share twice while it binds it. It
        then tries again in five minutes, or when any DeviceClass changes.
        """
        beat = {"lab.drayard.io/nudged": str(int(time.time()) // every)}
        patch = {"metadata": {"annotations": beat}}
        conditions = self.patch("pod", pod, patch)["status"].get("conditions", ())
        if any("cannot allocate all claims" in each.get("message", "") for each in conditions):
            with contextlib.suppress(ApiError):  # a test may have turned that driver off
                self.kube.patch("deviceclass", "cni.networking.x-k8s.io", patch)

    def wait_running(self, *pods: str) -> Object:
        impatient = time.monotonic() + _NUDGE_SECONDS

        def running(pod: Object) -> Object | None:
            status = pod["status"]
            if time.monotonic() > impatient and status["phase"] == "Pending":
                self.nudge(pod["metadata"]["name"], every=_NUDGE_SECONDS)
            if status["phase"] in ("Succeeded", "Failed"):
                raise LabError(f"pod {pod['metadata']['name']} has ended: {status['phase']}")
            states = [container["state"] for container in status.get("containerStatuses", ())]
            return pod if states and all("running" in state for state in states) else None

        return [self._wait_for_pod(name, "to run", running) for name in pods][-1]

    def wait_finished(self, pod: str) -> Object:
        def ended(found: Object) -> Object | None:
            return found if found["status"]["phase"] in ("Succeeded", "Failed") else None

        return self._wait_for_pod(pod, "to end", ended)

    def wait_unschedulable(self, pod: str) -> str:
        def refusal(found: Object) -> str | None:
            if node := found["spec"].get("nodeName"):
                raise LabError(f"pod {pod} was to stay Pending, and went to {node}")
            for condition in found["status"].get("conditions", ()):
                message: str = condition.get("message", "")
                if condition.get("reason") == "Unschedulable" and not _TOO_EARLY.search(message):
                    return message
            return None

        return self._wait_for_pod(pod, "to be refused", refusal)

    def events(self, name: str) -> Sequence[str]:
        found = self.kube.list("events", self.name, fields=f"involvedObject.name={name}")
        return [event.get("message", "") for event in found]

    def wait_event(self, name: str, pattern: str) -> str:
        impatient = time.monotonic() + _NUDGE_SECONDS

        def matching() -> str:
            if time.monotonic() > impatient and self.get("pod", name):
                self.nudge(name, every=_NUDGE_SECONDS)
            messages = self.events(name)
            found = [message for message in messages if re.search(pattern, message)]
            assert found, f"it has {messages}"
            return found[-1]

        return wait_for(f"an event of {name} that matches {pattern!r}", matching, PATIENCE)

    def attempt(self, pod: str, *command: Word, container: str | None = None) -> Result:
        choice = ["-c", container] if container else []
        return attempt("kubectl", "exec", "-n", self.name, pod, *choice, "--", *command)

    def exec(self, pod: str, *command: Word, container: str | None = None) -> str:
        result = self.attempt(pod, *command, container=container)
        if result.returncode:
            raise CommandFailed([f"{pod}:", *command], result)
        return result.stdout

    def sh(self, pod: str, script: str, container: str | None = None) -> str:
        return self.exec(pod, "sh", "-ec", script, container=container)

    def logs(self, pod: str) -> str:
        return self.kube.kubectl("logs", "-n", self.name, pod, "--all-containers")

    def claims_of(self, pod: str) -> Objects:
        found = self.get("pod", pod) or {}
        references = found["spec"].get("resourceClaims", [])
        references += found["status"].get("resourceClaimStatuses", [])
        names = (reference.get("resourceClaimName") for reference in references)
        return [claim for name in names if name and (claim := self.get("resourceclaim", name))]

    def describe(self) -> str:
        """What someone would look at after a failure."""
        state = attempt("kubectl", "get", "pods,resourceclaims,pvc", "-owide", "-n", self.name)
        events = self.list("events")[-40:]
        lines = (
            f"{e['involvedObject']['name']}: {e['reason']}: {e.get('message')}" for e in events
        )
        return "\n".join([state.stdout, *lines])
