"""A large cluster, made of copies of one node.

That node's objects go through the API server, each part under the name of its usual writer. So they
have the defaults and the managedFields of real ones. Each copy has its own names and UIDs.
"""

import re
import uuid
import zlib
from collections.abc import Iterator

import yaml

from cni import DRIVER as NETWORK_DRIVER
from cni.api import reports
from cni.ipam import objects as addresses
from lab import layout
from lab.bench._control_plane import ControlPlane, Stored
from lab.bench.explain import CLAIMS_A_NODE, busy_node, job
from lab.kube import Object
from lab.programs import wait_for
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api.objects import FINALIZER, PROVISIONED_BY, SELECTED_NODE
from tests.drayard.scheduling import objects

SITE = "web"
"""The nodes' label `site`, and the namespace of the pods that have no node yet."""
TEAMS = [f"team-{number:02}" for number in range(50)]
PVCS_A_NODE = 10
_NODE, _TEAM, _SUBNET = "node-0000", TEAMS[0], "10.100.100."
_CSI = "topolvm.io"
_UID = re.compile(rb"[0-9a-f]{8}(?=(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_FROM_THE_CHART = ("CustomResourceDefinition", "CSIDriver", "DeviceClass")
_THEN = "2026-01-01T00:00:00Z"


def write(plane: ControlPlane, body: Object, by: str = "kubectl", status_by: str = "") -> Object:
    """Create it and then, as its status's own writer would, give it its status."""
    about, kind, version = body["metadata"], body["kind"].lower(), body["apiVersion"]
    path = f"/apis/{version}" if "/" in version else "/api/v1"
    path += f"/namespaces/{about['namespace']}" if "namespace" in about else ""
    path += f"/{kind}es" if kind.endswith("s") else f"/{kind}s"
    made = plane.request("POST", f"{path}?fieldManager={by}", body)
    if status_by:
        path += f"/{about['name']}/status?fieldManager={status_by}"
        return plane.request("PATCH", path, {"status": body["status"]})
    return made


def from_the_chart(*kinds: str) -> list[Object]:
    documents = yaml.load_all(
        (layout.CHECKOUT / "deploy/drayard.yaml").read_text(), yaml.CSafeLoader
    )
    return [body for body in documents if body and body["kind"] in kinds]


def fill(plane: ControlPlane, *, nodes: int, pods: int) -> None:
    """etcd must be running, and the API server must not."""
    with plane.api_server():
        _install(plane)
        before = dict(plane.stored())
        _first_node(plane, pods)
        first = [
            (key, value)
            for key, value in plane.stored()
            if key not in before and (_NODE.encode() in key + value)
        ]
    plane.store(pair for number in range(1, nodes) for pair in _copy(first, number))


def _copy(first: list[Stored], number: int) -> Iterator[Stored]:
    """Each new text is as long as the old, so that the protobuf around it stays valid."""
    texts = {
        _NODE: f"node-{number:04}",
        _TEAM: TEAMS[number % len(TEAMS)],
        _SUBNET: f"10.{100 + number // 100}.{100 + number % 100}.",
    }

    def changed(data: bytes) -> bytes:
        for old, new in texts.items():
            data = data.replace(old.encode(), new.encode())
        return _UID.sub(lambda start: b"%08x" % zlib.crc32(start[0], number), data)

    return ((changed(key), changed(value)) for key, value in first)


def _install(plane: ControlPlane) -> None:
    for body in from_the_chart(*_FROM_THE_CHART):
        write(plane, body)
    for name in (SITE, "drayard", *TEAMS):
        write(plane, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for name in (SITE, _TEAM, "drayard"):
        about = {"name": "default", "namespace": name}
        write(plane, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": about})
    write(plane, objects.storage_class("ssd", "ssd"))
    write(plane, _component("controller", "control"), status_by="kubelet")
    write(plane, objects.pvc("new", "1Gi", "ssd"))
    # Each asks for four aligned pairs, where three are free.
    plain, stateful = (job(SITE, name, 4, schedulerName="none") for name in ("job", "stateful"))
    stateful[1]["spec"]["volumes"] = objects.mounting("new")
    for body in (*plain, *stateful):
        write(plane, body)
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    wait_for(
        "the CRDs",
        lambda: all(crd["status"]["conditions"] for crd in plane.request("GET", crds)["items"]),
    )


def _first_node(plane: ControlPlane, pods: int) -> None:
    node = write(plane, _node(), "kubelet")
    made = busy_node(_TEAM, _NODE)[1:]
    group = objects.device("ssd", {"class": "ssd"}, capacity={"size": "900Gi"}, shared=True)
    storage = objects.resource_slice(_NODE, [group], driver=STORAGE_DRIVER)
    for number, body in enumerate((*made[:-CLAIMS_A_NODE], storage)):
        body["metadata"] = {"name": f"{_NODE}-slice-{number}", "ownerReferences": [_owner(node)]}
        write(plane, body, "drayard")
    write(plane, _component("agent", _NODE), "kube-controller-manager", "kubelet")
    claims = made[-CLAIMS_A_NODE:]
    for number in range(pods):
        name = f"{_NODE}-{number}"
        pod = _pod(name, _TEAM, _NODE, {"app": "shop", "statefulset.kubernetes.io/pod-name": name})
        if number < PVCS_A_NODE:
            pod["spec"]["volumes"] = objects.mounting(f"data-{name}")
            _volume(plane, f"data-{name}")
        if number < len(claims):
            pod["spec"]["resourceClaims"] = [{"name": "devices", "resourceClaimName": name}]
        pod = write(plane, pod, "kube-controller-manager", "kubelet")
        if number < len(claims):
            _claim(plane, claims[number], pod, node, f"{_SUBNET}{number + 10}")


def _node() -> Object:
    labels = {"site": SITE, "kubernetes.io/hostname": _NODE, "kubernetes.io/os": "linux"}
    labels |= {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(25)}
    node: Object = objects.storage_node(_NODE, labels, ssd=1000)
    node["metadata"]["annotations"] |= {
        reports.ANNOTATION: reports.encode({"storage": ""}),
        "csi.volume.kubernetes.io/nodeid": f'{{"{_CSI}":"{_NODE}"}}',
        f"capacity.{_CSI}/ssd": str(990 << 30),
    }
    room = {"cpu": "64", "memory": "512Gi", "pods": "110", "ephemeral-storage": "900Gi"}
    images = [f"registry.example.com/shop/image-{number}" for number in range(25)]
    pressures = _conditions("False", "MemoryPressure", "DiskPressure", "PIDPressure")
    node["status"] = {
        "capacity": room,
        "allocatable": room,
        "conditions": pressures + _conditions("True", "Ready"),
        "addresses": [{"type": "InternalIP", "address": f"{_SUBNET}1"}],
        "images": [
            {"names": [f"{image}@sha256:{'5' * 64}", f"{image}:1.0"], "sizeBytes": 1 << 28}
            for image in images
        ],
    }
    return node


def _pod(name: str, namespace: str, node: str, labels: dict[str, str]) -> Object:
    needs = {"cpu": "100m", "memory": "256Mi"}
    pod: Object = objects.pod(name, namespace=namespace, nodeName=node, resources=needs)
    del pod["spec"]["automountServiceAccountToken"]
    owner = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": node, "uid": node},
    }
    pod["metadata"] |= {"labels": labels, "ownerReferences": [_owner(owner)]}
    pod["spec"]["containers"][0] |= {
        "env": [{"name": f"SETTING_{n}", "value": f"the value of setting {n}"} for n in range(10)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    }
    container = {"name": "main", "ready": True, "started": True, "restartCount": 0}
    container |= {"image": "busybox:1.37", "imageID": f"busybox@sha256:{'5' * 64}"}
    container |= {"containerID": f"containerd://{uuid.uuid4()}"}
    stages = (
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    )
    pod["status"] = {
        "phase": "Running",
        "startTime": _THEN,
        "hostIP": f"{_SUBNET}1",
        "podIP": f"{_SUBNET}2",
        "conditions": _conditions("True", *stages),
        "containerStatuses": [container | {"state": {"running": {"startedAt": _THEN}}}],
    }
    return pod


def _component(component: str, node: str) -> Object:
    labels = {"app.kubernetes.io/name": "drayard", "app.kubernetes.io/component": component}
    return _pod(f"drayard-{component}-{node}", "drayard", node, labels)


def _volume(plane: ControlPlane, name: str) -> None:
    size = {"storage": "1Gi"}
    pvc = objects.pvc(name, "1Gi", "ssd", namespace=_TEAM)
    pvc["metadata"]["labels"] = {"app": "shop"}
    pvc["metadata"]["annotations"] = {
        SELECTED_NODE[0]: _NODE,
        "pv.kubernetes.io/bind-completed": "yes",
        "pv.kubernetes.io/bound-by-controller": "yes",
        "volume.beta.kubernetes.io/storage-provisioner": _CSI,
        "volume.kubernetes.io/storage-provisioner": _CSI,
    }
    pvc["status"] = {"phase": "Bound", "capacity": size, "accessModes": ["ReadWriteOnce"]}
    uid = write(plane, pvc, *["kube-controller-manager"] * 2)["metadata"]["uid"]
    volume, claim = f"pvc-{uid}", {"namespace": _TEAM, "name": name, "uid": uid}
    path = f"/api/v1/namespaces/{_TEAM}/persistentvolumeclaims/{name}"
    plane.request("PATCH", path, {"spec": {"volumeName": volume}})
    on_node = {"key": f"topology.{_CSI}/node", "operator": "In", "values": [_NODE]}
    spec = {
        "capacity": size,
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "ssd",
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": claim,
        "csi": {"driver": _CSI, "volumeHandle": volume, "fsType": "ext4"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    }
    about = {"name": volume, "annotations": {PROVISIONED_BY: _CSI}, "finalizers": [FINALIZER]}
    pv = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": about, "spec": spec}
    write(plane, pv | {"status": {"phase": "Bound"}}, "drayard", "kube-controller-manager")
    both = {"size": "1Gi", "deviceClass": "ssd"}
    spec = {"nodeName": _NODE, "volumeID": volume, "intent": "Keep", "claim": claim, **both}
    logical = {
        "apiVersion": "lvm.drayard.io/v1alpha1",
        "kind": "LogicalVolume",
        "metadata": {"name": volume},
        "spec": spec | {"content": "ext4"},
        "status": {"phase": "Ready", "volumeGroup": "vg0", "observedGeneration": 1, **both},
    }
    write(plane, logical, "drayard", "drayard")


def _claim(plane: ControlPlane, claim: Object, pod: Object, node: Object, address: str) -> None:
    """A GPU, and a virtual function that has an address from a pool."""
    name, status = claim["metadata"]["name"], claim["status"]
    claim["spec"] = job(_TEAM, name, 1)[0]["spec"]
    claim["metadata"]["ownerReferences"] = [_owner(pod)]
    results = status["allocation"]["devices"]["results"]
    for result, request in zip(results, claim["spec"]["devices"]["requests"], strict=True):
        result["request"] = request["name"]
    status["reservedFor"] = [{"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}]
    (nic,) = (result for result in results if result["driver"] == NETWORK_DRIVER)
    report = {key: nic[key] for key in ("driver", "pool", "device", "shareID")}
    report["networkData"] = {"interfaceName": "net1", "ips": [f"{address}/24"]}
    status["devices"] = [report | {"conditions": _conditions("True", "Ready")}]
    uid = write(plane, claim, "kube-controller-manager", "kube-scheduler")["metadata"]["uid"]
    labels = {addresses.NETWORK: "storage", addresses.CLAIM: uid}
    labels |= addresses.MANAGED | {addresses.NODE: node["metadata"]["uid"]}
    parent = {"group": "resource.k8s.io", "resource": "resourceclaims", "namespace": _TEAM}
    held = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IPAddress",
        "metadata": {"name": address, "labels": labels, "ownerReferences": [_owner(node)]},
        "spec": {"parentRef": parent | {"name": name}},
    }
    write(plane, held, "drayard")


def _conditions(status: str, *types: str) -> list[Object]:
    about = {"status": status, "lastTransitionTime": _THEN, "reason": "AsUsual", "message": ""}
    return [{"type": kind, **about} for kind in types]


def _owner(body: Object) -> Object:
    about = {key: body["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], "controller": True, **about}
