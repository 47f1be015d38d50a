"""Multus's thin plugin and Whereabouts on one node, from a folder of their programs."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

from lab import layout
from lab.kube import Object
from lab.machines import Machine
from lab.namespace import Namespace
from lab.programs import LabError

PROGRAMS = ("multus", "whereabouts")
_GROUP = "whereabouts.cni.cncf.io"
_FOLDER = "/etc/cni/net.d"
_KUBECONFIG = f"{_FOLDER}/whereabouts.d/kubeconfig"
_RELOAD_SECONDS = 1
"""containerd watches its CNI folder, and tells nobody when it has read a change."""


@contextlib.contextmanager
def installed(folder: Path, node: Machine, ns: Namespace) -> Iterator[None]:
    """They get an administrator's rights and CRDs with no schema, which only makes them faster."""
    if missing := [name for name in PROGRAMS if not (folder / name).is_file()]:
        raise LabError(f"{folder} has no program called {' or '.join(missing)}")
    ns.apply(_definition("IPPool"), _definition("OverlappingRangeIPReservation"))
    kubeconfig = json.loads(layout.KUBECONFIG.read_text())
    kubeconfig["contexts"][0]["context"]["namespace"] = ns.name
    settings = {"datastore": "kubernetes", "kubernetes": {"kubeconfig": _KUBECONFIG}}
    try:
        for name in PROGRAMS:
            # A node cannot see every folder of this machine, but it sees its own.
            (copy := node.folder / name).write_bytes((folder / name).read_bytes())
            node.run("install", copy, "/opt/cni/bin")
            copy.unlink()
        node.write(_KUBECONFIG, json.dumps(kubeconfig), mode=0o600)
        node.write(f"{_FOLDER}/whereabouts.d/whereabouts.conf", json.dumps(settings))
        yield
    finally:
        programs = (f"/opt/cni/bin/{name}" for name in PROGRAMS)
        node.run("rm", "-rf", f"{_FOLDER}/whereabouts.d", *programs)


@contextlib.contextmanager
def in_charge(node: Machine) -> Iterator[None]:
    """Every new sandbox goes through Multus. End its pods inside, or it never sees their DEL."""
    pods = json.loads(node.read(f"{_FOLDER}/10-pods.conflist"))
    multus = {"cniVersion": "1.0.0", "name": "multus", "type": "multus"}
    multus |= {"kubeconfig": _KUBECONFIG, "delegates": [pods]}
    node.write(path := f"{_FOLDER}/00-multus.conf", json.dumps(multus))
    try:
        time.sleep(_RELOAD_SECONDS)
        yield
    finally:
        node.run("rm", path)
        time.sleep(_RELOAD_SECONDS)


def leases(ns: Namespace) -> int:
    return sum(len(pool["spec"]["allocations"]) for pool in ns.list("ippools"))


def _definition(kind: str) -> Object:
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{_GROUP}"},
        "spec": {
            "group": _GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }
