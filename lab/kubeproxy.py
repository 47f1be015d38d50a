"""The real kube-proxy, on one node and for one block, since nothing else in the lab needs it."""

import contextlib
import json
from collections.abc import Iterator

from lab import layout
from lab.kube import Kube
from lab.machines import NamespaceNode
from lab.programs import attempt, background, run, wait_for

_NODE = NamespaceNode("node1")
_CONFIG = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "clientConnection": {"kubeconfig": str(layout.KUBECONFIG)},
    "hostnameOverride": _NODE.name,
    "mode": "iptables",
    # Masquerading brings the answers of other nodes' pods back through this one.
    "iptables": {"masqueradeAll": True, "localhostNodePorts": False},
    # Zero leaves a setting alone. The size of the conntrack table is the whole machine's.
    "conntrack": {
        "maxPerCore": 0,
        "min": 0,
        "tcpEstablishedTimeout": "0s",
        "tcpCloseWaitTimeout": "0s",
    },
    "oomScoreAdj": 0,
}


@contextlib.contextmanager
def running(kube: Kube) -> Iterator[None]:
    """Cluster IPs work in the node's pods, and for the caller, who holds the lock "idle"."""
    # The API server's address works without it, and open connections would not survive its NAT.
    not_ours = {"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "none"}}}
    kube.patch("service", "kubernetes", not_ours, "default")
    config, log = _NODE.folder / "kube-proxy.json", layout.LOGS / "node1-kube-proxy.log"
    config.write_text(json.dumps(_CONFIG))
    in_its_network = ("nsenter", "--net", f"--target={(_NODE.folder / 'pid').read_text()}")
    route = (layout.SERVICE_RANGE, "via", _NODE.address)
    health = ("busybox", "wget", "-qO-", f"http://{_NODE.address}:10256/livez")
    run("ip", "route", "replace", *route)
    try:
        with background(*in_its_network, "kube-proxy", f"--config={config}", log=log):
            wait_for(f"kube-proxy (see {log})", lambda: attempt(*health).returncode == 0)
            yield
    finally:
        run("ip", "route", "delete", *route)
        attempt(*in_its_network, "kube-proxy", "--cleanup")
