"""etcd, the API server, the scheduler and the controller manager."""

import contextlib
import json
import secrets
import ssl
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab import layout
from lab.machines import CONTROL
from lab.programs import LabError, attempt, background, free_port, run, wait_for

_GATES = (
    *("DRAAdminAccess", "DRAConsumableCapacity", "DRADeviceTaints", "DRAExtendedResource"),
    *("DRAPartitionableDevices", "DRAPrioritizedList", "DRAResourceClaimDeviceStatus"),
    "ResourceHealthStatus",
)
FEATURE_GATES = "--feature-gates=" + ",".join(f"{gate}=true" for gate in _GATES)
SERVER = f"https://{layout.CONTROL_ADDRESS}:443"
CERTIFICATE = CONTROL.folder / "certificate.pem"
_KEY = CONTROL.folder / "key.pem"
_TOKENS = CONTROL.folder / "tokens.csv"
_SCHEDULER_CONFIG = CONTROL.folder / "scheduler.json"


def write_kubeconfig(path: Path, token: str) -> Path:
    cluster = {"server": SERVER, "certificate-authority": str(CERTIFICATE)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text(json.dumps(config, indent=1))
    return path


def _add_user(name: str, group: str, kubeconfig: Path) -> None:
    token = secrets.token_hex(16)
    with _TOKENS.open("a") as tokens:
        tokens.write(f"{token},{name},{name},{group}\n")
    write_kubeconfig(kubeconfig, token)


def _make_credentials() -> None:
    names = f"subjectAltName=IP:{layout.CONTROL_ADDRESS},IP:{layout.API_SERVICE_ADDRESS}"
    run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-subj", "/CN=lab", "-addext", names, "-keyout", _KEY, "-out", CERTIFICATE),
    )
    _TOKENS.touch(0o600)
    _add_user("admin", "system:masters", layout.KUBECONFIG)
    for node in layout.NODES:
        _add_user(f"system:node:{node}", "system:nodes", layout.RUN / node / "kubeconfig")


def define() -> None:
    CONTROL.folder.mkdir()
    _make_credentials()
    _write_scheduler_config(_SCHEDULER_CONFIG, {})
    CONTROL.service("etcd").define(
        ["etcd", "--data-dir=/run/etcd", "--unsafe-no-fsync", "--log-level=warn"]
    )
    CONTROL.service("apiserver").define(
        [
            "kube-apiserver",
            FEATURE_GATES,
            "--runtime-config=resource.k8s.io/v1alpha3=true",  # device taints hang without it
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={layout.CONTROL_ADDRESS}",
            "--secure-port=443",
            f"--tls-cert-file={CERTIFICATE}",
            f"--tls-private-key-file={_KEY}",
            f"--token-auth-file={_TOKENS}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            # It taints new nodes, for the node lifecycle controller to untaint: see below.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--allow-privileged",
            f"--service-account-key-file={CERTIFICATE}",
            f"--service-account-signing-key-file={_KEY}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-cluster-ip-range={layout.SERVICE_RANGE}",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-aggregator-routing",  # there is no kube-proxy to reach a webhook through
        ]
    )
    CONTROL.service("scheduler").define(_scheduler(_SCHEDULER_CONFIG))
    CONTROL.service("controller-manager").define(
        [
            "kube-controller-manager",
            FEATURE_GATES,
            f"--kubeconfig={layout.KUBECONFIG}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            # Without it, a Node that has no kubelet stays Ready, and a slow VM keeps its pods.
            "--controllers=*,-node-lifecycle-controller",
            f"--service-account-private-key-file={_KEY}",
            f"--root-ca-file={CERTIFICATE}",
            f"--flex-volume-plugin-dir={CONTROL.folder}/volume-plugins",
        ]
    )


def _scheduler(config: Path) -> list[str]:
    return [
        "kube-scheduler",
        FEATURE_GATES,
        f"--config={config}",
        "--bind-address=127.0.0.1",
        "--authorization-always-allow-paths=/readyz,/metrics",
    ]


def wait_until_ready() -> None:
    wait_for("the API server", lambda: _answers(f"{SERVER}/readyz"), 240)
    wait_for("the scheduler", lambda: _answers("https://127.0.0.1:10259/readyz"))
    wait_for(
        "the controller manager",
        lambda: attempt("kubectl", "get", "serviceaccount", "default").returncode == 0,
    )


def _answers(url: str) -> bool:
    trusting = ssl.create_default_context()
    trusting.check_hostname = False
    trusting.verify_mode = ssl.CERT_NONE  # the scheduler makes up its own certificate
    try:
        with urllib.request.urlopen(url, timeout=10, context=trusting):
            return True
    except OSError:
        return False


def _write_scheduler_config(path: Path, settings: dict[str, Any]) -> None:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        **settings,
        "clientConnection": {"kubeconfig": str(layout.KUBECONFIG), "qps": 200, "burst": 400},
        "leaderElection": {"leaderElect": False},
    }
    path.write_text(json.dumps(config, indent=1))


@contextlib.contextmanager
def extra_scheduler(settings: dict[str, Any]) -> Iterator[str]:
    """Run one more scheduler, with these keys of a KubeSchedulerConfiguration. Gives its name."""
    name = f"scheduler-{secrets.token_hex(3)}"
    (profile,) = settings.get("profiles", [{}])
    config = CONTROL.folder / f"{name}.json"
    _write_scheduler_config(config, settings | {"profiles": [profile | {"schedulerName": name}]})
    port = free_port()
    log = layout.LOGS / f"{name}.log"
    with background(*_scheduler(config), f"--secure-port={port}", log=log) as process:

        def ready() -> bool:
            if process.poll() is not None:
                raise LabError(f"the scheduler refused its config: {log.read_text()[-1000:]}")
            return _answers(f"https://127.0.0.1:{port}/readyz")

        wait_for(f"{name} (see {log})", ready)
        yield name


@contextlib.contextmanager
def outage() -> Iterator[None]:
    """Run this block with no API server."""
    try:
        with CONTROL.service("apiserver").stopped():
            yield
    finally:
        wait_until_ready()


def let_nodes_read_claims() -> None:
    """On one busy machine, a kubelet often hears of a pod before the Node authorizer does.

    Its read of the pod's claim is then refused, and it waits a minute before it tries again.
    """
    name = "lab-nodes-read-claims"
    run("kubectl", "create", "clusterrole", name, "--verb=get", "--resource=resourceclaims")
    binding = ("clusterrolebinding", name, f"--clusterrole={name}", "--group=system:nodes")
    run("kubectl", "create", *binding)
