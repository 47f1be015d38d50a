"""API objects as plain values, for a cluster in memory and for a real one alike."""

import uuid
from collections import defaultdict

import msgspec

from dra.kube import resources as api
from dra.kube.objects import NODES
from drayard.scheduling import taint_rules
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.components import Component
from drayard.scheduling.pods import PODS
from lvm.api import accounting
from lvm.api.objects import STORAGE_CLASSES, VOLUME_CLAIMS, VOLUMES

DRIVER = "gpu.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"
SYNTHETIC = "lab.drayard.io/synthetic"
KINDS = {
    "Node": ("nodes", NODES),
    "DeviceClass": ("classes", api.DEVICE_CLASSES),
    "DeviceTaintRule": ("rules", taint_rules.resource(34)),
    "StorageClass": ("storage_classes", STORAGE_CLASSES),
    "PersistentVolume": ("pvs", VOLUMES),
    "PersistentVolumeClaim": ("pvcs", VOLUME_CLAIMS),
    "ResourceSlice": ("slices", api.SLICES),
    "ResourceClaim": ("claims", api.CLAIMS),
    "Pod": ("pods", PODS),
}


def _object(kind, name, namespace=None, labels=None, **rest):
    metadata = {"name": name, "labels": labels or {}}
    metadata |= {"namespace": namespace} if namespace else {}
    return {"apiVersion": KINDS[kind][1].api_version, "kind": kind, "metadata": metadata, **rest}


def node(name, *, labels=None, taints=(), unschedulable=False, **allocatable):
    """Tainted, so that in a real cluster only the pods made here come to it."""
    taints = [{"key": SYNTHETIC, "effect": "NoSchedule"}, *taints]
    amounts = {"cpu": "4", "memory": "8Gi", "pods": "110"} | allocatable
    spec = {"taints": taints, "unschedulable": unschedulable}
    status = {"capacity": amounts, "allocatable": amounts}
    return _object("Node", name, labels=labels, spec=spec, status=status)


def annotated(obj, annotations):
    """Values that are not text are written as JSON."""
    for key, value in annotations.items():
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        obj["metadata"].setdefault("annotations", {})[key] = text
    return obj


def storage_node(name, labels=None, **gibibytes):
    """With the account that an agent would write for these device classes."""
    classes = {key: {"size": size << 30, "step": 4 << 20} for key, size in gibibytes.items()}
    made = node(name, labels={"topology.topolvm.io/node": name} | (labels or {}))
    return annotated(made, {accounting.ANNOTATION: {"version": 1, "classes": classes}})


def storage_class(name, device_class, mode="WaitForFirstConsumer", provisioner="topolvm.io"):
    rest = {"provisioner": provisioner, "volumeBindingMode": mode}
    return _object(
        "StorageClass", name, parameters={"topolvm.io/device-class": device_class}, **rest
    )


def pvc(name, size, class_name, *, namespace="web", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": class_name, **spec}
    spec["resources"] = {"requests": {"storage": size}}
    return _object("PersistentVolumeClaim", name, namespace, spec=spec)


def mounting(*names):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]


def agents(**statuses):
    """Their pods by node, each from the status of its container. `ready` is taken from that."""
    made = {}
    for on, status in statuses.items():
        conditions = [{"type": "Ready", "status": str(status.get("ready", False))}]
        body = {
            "metadata": {"name": f"agent-{on}", "namespace": "drayard"},
            "spec": {"nodeName": on},
            "status": {"conditions": conditions, "containerStatuses": [status]},
        }
        made[f"drayard/agent-{on}"] = msgspec.convert(body, Component)
    return made


def taint_rule(name, taint, selector=None):
    spec = {"taint": taint} | ({} if selector is None else {"deviceSelector": selector})
    return _object("DeviceTaintRule", name, spec=spec)


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name, driver=DRIVER, *expressions, **spec):
    chosen = selectors(f'device.driver == "{driver}"', *expressions)
    return _object("DeviceClass", name, spec={"selectors": chosen, **spec})


def device(name, attributes=None, *, capacity=None, shared=False, **rest):
    kinds = {str: "string", int: "int", bool: "bool"}
    return {
        "name": name,
        "attributes": {
            key: value if isinstance(value, dict) else {kinds[type(value)]: value}
            for key, value in (attributes or {}).items()
        },
        "capacity": {
            key: value if isinstance(value, dict) else {"value": value}
            for key, value in (capacity or {}).items()
        },
        **({"allowMultipleAllocations": True} if shared else {}),
        **rest,
    }


def resource_slice(on, devices, *, driver=DRIVER, pool=None, part=0, of=1, generation=1, **spec):
    pool = pool or on
    spec |= {"nodeName": on} if on else {}
    spec |= {"driver": driver, "devices": list(devices)}
    spec["pool"] = {"name": pool, "generation": generation, "resourceSliceCount": of}
    name = f"{pool.replace('/', '-')}-{driver.partition('.')[0]}-{generation}-{part}"
    return _object("ResourceSlice", name, spec=spec)


def demand(device_class="gpu", *expressions, capacity=None, **rest):
    rest |= {"capacity": {"requests": capacity}} if capacity else {}
    return {"deviceClassName": device_class, "selectors": selectors(*expressions), **rest}


def claim(name, requests, constraints=(), *, namespace="web"):
    """`requests` maps each name to a demand, or to a list of alternatives."""
    spelt = [
        {"name": key, "firstAvailable": [{"name": f"a{n}", **item} for n, item in enumerate(value)]}
        if isinstance(value, list)
        else {"name": key, "exactly": value}
        for key, value in requests.items()
    ]
    spec = {"devices": {"requests": spelt, "constraints": list(constraints)}}
    return _object("ResourceClaim", name, namespace, spec=spec)


def share(source, name, **consumed):
    """An allocation's result: a device of the slice `source`, whole or in part."""
    spec = source["spec"]
    result = {
        "request": "r",
        "driver": spec["driver"],
        "pool": spec["pool"]["name"],
        "device": name,
    }
    shared = {"shareID": str(uuid.uuid4()), "consumedCapacity": consumed}
    return result | (shared if consumed else {})


def holder(name, *results, namespace="web", pod=None, on=None):
    """An allocated claim."""
    allocation = {"devices": {"results": list(results)}}
    if on:
        field = {"key": "metadata.name", "operator": "In", "values": [on]}
        allocation["nodeSelector"] = {"nodeSelectorTerms": [{"matchFields": [field]}]}
    users = [{"resource": "pods", "name": pod, "uid": pod}] if pod else []
    status = {"allocation": allocation, "reservedFor": users}
    return claim(name, {"r": demand()}, namespace=namespace) | {"status": status}


def pod(name, *claims, namespace="web", resources=None, tolerations=(), **spec):
    amounts = {"requests": resources or {}, "limits": resources or {}}
    ours = (SYNTHETIC, "node.kubernetes.io/not-ready")
    spec = {
        "containers": [{"name": "main", "image": "busybox:1.37", "resources": amounts}],
        "resourceClaims": [
            {"name": claim_name, "resourceClaimName": claim_name} for claim_name in claims
        ],
        "tolerations": [*({"key": key, "operator": "Exists"} for key in ours), *tolerations],
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        **spec,
    }
    return _object("Pod", name, namespace, spec=spec)


def cluster(*objects, **rest):
    parts = defaultdict(dict)
    for obj in objects:
        part, resource = KINDS[obj["kind"]]
        typed = msgspec.convert(obj, resource.model)
        parts[part][typed.metadata.key] = typed
    return Cluster(**parts, **rest)
