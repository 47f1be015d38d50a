"""The least of the snapshot API that a driver needs: its three kinds, and a controller that binds.

If the cluster has the real CRDs, the tests leave the binding to its real controller.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lab.kube import ApiError, Object, Objects
from lab.namespace import Namespace
from lab.programs import wait_for
from lvm.api.snapshots import BEING_DELETED, CONTENT_FINALIZER, GROUP

SNAPSHOT, CONTENT = "volumesnapshots", "volumesnapshotcontents"
API = {"apiVersion": f"{GROUP}/v1"}
_APPROVAL, _NONE = "api-approved.kubernetes.io", "unapproved, for tests"
_BOUND = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"


def _crd(kind: str, plural: str, scope: str) -> Object:
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}", "annotations": {_APPROVAL: _NONE}},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        },
    }


def source(name: str) -> Object:
    return {"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": name}


def clone_of(name: str) -> Object:
    return {"kind": "PersistentVolumeClaim", "name": name}


class Snapshots(contextlib.ExitStack):
    """Those of one namespace, with the classes `Delete` and `Retain`."""

    def __init__(self, ns: Namespace) -> None:
        super().__init__()
        self.ns, self.kube = ns, ns.kube
        present = self.kube.get("customresourcedefinitions", f"{SNAPSHOT}.{GROUP}")
        if not present or present["metadata"]["annotations"][_APPROVAL] == _NONE:
            self.kube.apply(
                _crd("VolumeSnapshotClass", "volumesnapshotclasses", "Cluster"),
                _crd("VolumeSnapshotContent", CONTENT, "Cluster"),
                _crd("VolumeSnapshot", SNAPSHOT, "Namespaced"),
            )
            wait_for("the CRDs", self._is_served)
            stop = threading.Event()
            binder = self.enter_context(ThreadPoolExecutor()).submit(self._bind_until, stop)
            self.callback(binder.result)
            self.callback(stop.set)
        self.callback(self._empty)
        for policy in ("Delete", "Retain"):
            head = {"kind": "VolumeSnapshotClass", "metadata": {"name": self._class(policy)}}
            ns.apply(API | head | {"driver": "topolvm.io", "deletionPolicy": policy})

    def take(self, name: str, pvc: str, policy: str = "Delete") -> None:
        spec = {"volumeSnapshotClassName": self._class(policy)}
        self._snapshot(name, spec | {"source": {"persistentVolumeClaimName": pvc}})

    def of_handle(self, name: str, handle: str, policy: str = "Delete", **spec: Any) -> None:
        """A pre-provisioned content, and its snapshot."""
        content = f"{self.ns.name}-{name}"
        reference = {"namespace": self.ns.name, "name": name}
        spec |= {"driver": "topolvm.io", "deletionPolicy": policy, "volumeSnapshotRef": reference}
        head = {"kind": "VolumeSnapshotContent", "metadata": {"name": content}}
        self.kube.apply(API | head | {"spec": spec | {"source": {"snapshotHandle": handle}}})
        self._snapshot(name, {"source": {"volumeSnapshotContentName": content}})

    def status(self, name: str) -> Object:
        return self.ns.get(SNAPSHOT, name).get("status", {})

    def ready(self, name: str, timeout: float = 180) -> Object | None:
        """Its content."""

        def is_ready() -> bool:
            assert self.status(name).get("readyToUse"), self.status(name)
            return True

        wait_for(f"snapshot {name}", is_ready, timeout)
        return self.kube.get(CONTENT, self.status(name)["boundVolumeSnapshotContentName"])

    def _class(self, policy: str) -> str:
        return f"{self.ns.name}-{policy.lower()}"

    def _snapshot(self, name: str, spec: Object) -> None:
        self.ns.apply(API | {"kind": "VolumeSnapshot", "metadata": {"name": name}, "spec": spec})

    def _is_served(self) -> bool:
        with contextlib.suppress(ApiError):  # a new kind's storage takes a moment
            return self.ns.list(SNAPSHOT) == self._contents() == []
        return False

    def _contents(self) -> Objects:
        contents = self.kube.list(CONTENT)
        return [c for c in contents if c["spec"]["volumeSnapshotRef"]["namespace"] == self.ns.name]

    def _empty(self) -> None:
        """While the nodes and the binder are still there."""
        for pvc in self.ns.list("pvc"):
            if not pvc["spec"].get("volumeName"):
                self.ns.delete("pvc", pvc["metadata"]["name"])
        self.ns.delete(SNAPSHOT, *(found["metadata"]["name"] for found in self.ns.list(SNAPSHOT)))
        for name in (content["metadata"]["name"] for content in self._contents()):
            # A snapshot that is deleted amid its binding leaves its content without this.
            self.kube.patch(CONTENT, name, {"metadata": {"annotations": {BEING_DELETED: "yes"}}})
            self.kube.delete(CONTENT, name)

    def _bind_until(self, stop: threading.Event) -> None:
        while not stop.wait(0.2):
            for snapshot in self.ns.list(SNAPSHOT):
                with contextlib.suppress(ApiError):
                    self._bind(snapshot)

    def _bind(self, snapshot: Object) -> None:
        about, wanted = snapshot["metadata"], snapshot["spec"]["source"]
        name = wanted.get("volumeSnapshotContentName", f"snapcontent-{about['uid']}")
        content = self.kube.get(CONTENT, name)
        if about.get("deletionTimestamp"):
            return self._unbind(about, content)
        if _BOUND not in about.get("finalizers", []):
            self._set_finalizers(about, [*about.get("finalizers", []), _BOUND])
        if not content:
            return self._create_content(name, snapshot)
        if not content["spec"]["volumeSnapshotRef"].get("uid"):
            bound = {"volumeSnapshotRef": {"uid": about["uid"]}}
            patch = {"metadata": {"finalizers": [CONTENT_FINALIZER]}, "spec": bound}
            self.kube.patch(CONTENT, name, patch)
        theirs = content.get("status", {})
        status = {key: theirs.get(key) for key in ("readyToUse", "error")}
        status["boundVolumeSnapshotContentName"] = name
        if any(snapshot.get("status", {}).get(key) != value for key, value in status.items()):
            self.ns.patch(SNAPSHOT, about["name"], {"status": status}, subresource="status")
        return None

    def _create_content(self, name: str, snapshot: Object) -> None:
        about, spec = snapshot["metadata"], snapshot["spec"]
        pvc = self.ns.get("pvc", spec["source"].get("persistentVolumeClaimName", "none"))
        if pvc and pvc["status"]["phase"] == "Bound":
            pv = self.kube.get("pv", pvc["spec"]["volumeName"])["spec"]
            spec = {
                "driver": pv["csi"]["driver"],
                "deletionPolicy": spec["volumeSnapshotClassName"].rpartition("-")[2].title(),
                "source": {"volumeHandle": pv["csi"]["volumeHandle"]},
                "sourceVolumeMode": pv["volumeMode"],
                "volumeSnapshotClassName": spec["volumeSnapshotClassName"],
                "volumeSnapshotRef": {key: about[key] for key in ("namespace", "name", "uid")},
            }
            metadata = {"name": name, "finalizers": [CONTENT_FINALIZER]}
            self.kube.apply(
                API | {"kind": "VolumeSnapshotContent", "metadata": metadata, "spec": spec}
            )

    def _unbind(self, about: Object, content: Object | None) -> None:
        if set(about.get("finalizers", [])) != {_BOUND}:
            return  # a PVC waits for it
        if content:
            name = content["metadata"]["name"]
            self.kube.patch(CONTENT, name, {"metadata": {"annotations": {BEING_DELETED: "yes"}}})
            if content["spec"]["deletionPolicy"] == "Delete":
                self.kube.delete(CONTENT, name, wait=False)
                return
        self._set_finalizers(about, [])

    def _set_finalizers(self, about: Object, finalizers: list[str]) -> None:
        metadata = {"resourceVersion": about["resourceVersion"], "finalizers": finalizers}
        self.ns.patch(SNAPSHOT, about["name"], {"metadata": metadata})
