"""Datasets in a namespace that a test has made."""

from collections.abc import Sequence
from typing import Any

from lab import release
from lab.agents import NAMESPACE
from lab.config import Overlay
from lab.images import BUSYBOX
from lab.kube import Object, documents
from lab.namespace import PATIENCE, Namespace
from lab.programs import run, wait_for
from lvm.api import dataset


def allow(ns: Namespace, config: Overlay) -> None:
    """List the namespace, and give it the chart's Role without an upgrade of the release."""
    rendered = run(
        *("helm", "template", release.CHART, "-n", NAMESPACE, "--kube-version=1.34.0"),
        *("--show-only", "templates/datasets.yaml"),
        f"--set=controller.config.datasets.namespaces={{{ns.name}}}",
    )
    # Under another name, since an upgrade that comes meanwhile makes the chart's own.
    granted = documents(rendered.replace("drayard-controller-fill-pods", "lab-fill-pods"))
    ns.apply(*(found for found in granted if found["metadata"].get("namespace") == ns.name))
    config.controller({"datasets": {"namespaces": [ns.name]}})


def manifest(name: str, script: str, *, size: str = "32Mi", **spec: Any) -> Object:
    """One whose fill is a shell script."""
    container = {"name": "fill", "image": BUSYBOX, "command": ["sh", "-ec", script]}
    fill = {"containers": [container], "terminationGracePeriodSeconds": 1} | spec.pop("fill", {})
    return {
        "apiVersion": dataset.DATASETS.api_version,
        "kind": dataset.DATASETS.kind,
        "metadata": {"name": name},
        "spec": {"size": size, "fill": fill, **spec},
    }


def request(namespace: str, name: str) -> Object:
    """A claim's request `data`, which its containers find at /volumes/data."""
    selectors = [{"cel": {"expression": dataset.selector(namespace, name)}}]
    return {
        "name": "data",
        "exactly": {"deviceClassName": dataset.DEVICE_CLASS, "selectors": selectors},
    }


def wait_for_phases(ns: Namespace, name: str, *phases: str) -> Sequence[Object]:
    """Its nodes' statuses, once they answer the present spec with these phases."""

    def reached() -> Sequence[Object]:
        found = ns.get("dataset", name) or {}
        status = found.get("status", {})
        nodes: Sequence[Object] = status.get("nodes", [])
        assert status.get("observedGeneration") == found["metadata"]["generation"], status
        assert tuple(node["phase"] for node in nodes) == phases, status
        return nodes

    return wait_for(f"Dataset {name} to be {', '.join(phases)}", reached, PATIENCE)
