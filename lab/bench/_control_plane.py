"""An etcd and an API server of a benchmark's own. Use it in a network namespace of its own."""

import base64
import contextlib
import itertools
import json
import secrets
import ssl
import subprocess
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from lab import layout
from lab.controlplane import FEATURE_GATES
from lab.kube import Object
from lab.programs import LabError, Word, background, run, wait_for

_SERVER = "https://127.0.0.1:6443"
_ETCD = "http://127.0.0.1:2379"
_PUTS_AT_ONCE = 128
Stored = tuple[bytes, bytes]
"""A key of etcd's, and its value."""


class ControlPlane:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self._certificate, self._key = folder / "certificate.pem", folder / "key.pem"
        self._token = secrets.token_hex(16)
        run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/CN=bench", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", self._key, "-out", self._certificate),
        )
        self._tls = ssl.create_default_context(cafile=self._certificate)
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {"server": _SERVER, "certificate-authority": str(self._certificate)}
        config = {
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "clusters": [{"name": "bench", "cluster": cluster}],
            "users": [{"name": "bench", "user": {"token": self._token}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    @contextlib.contextmanager
    def etcd(self) -> Iterator[None]:
        flags = (f"--data-dir={self.folder}/etcd", f"--quota-backend-bytes={8 << 30}")
        with self._running("etcd", *flags, "--unsafe-no-fsync", "--snapshot-count=100"):
            wait_for("etcd", lambda: self._answers(f"{_ETCD}/health"))
            yield

    @contextlib.contextmanager
    def api_server(self) -> Iterator[None]:
        with self._running(
            "kube-apiserver",
            FEATURE_GATES,
            "--runtime-config=resource.k8s.io/v1alpha3=true",
            f"--etcd-servers={_ETCD}",
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--bind-address=127.0.0.1",
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--disable-admission-plugins=TaintNodesByCondition",
            f"--service-account-key-file={self._certificate}",
            f"--service-account-signing-key-file={self._key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-cluster-ip-range={layout.SERVICE_RANGE}",
        ) as process:

            def is_ready() -> bool:
                if process.poll() is not None:  # as it does if it cannot fill its caches in time
                    said = (self.folder / "kube-apiserver.log").read_text().splitlines()
                    raise LabError(f"the API server has ended: {said[-1]}")
                return self._answers(f"{_SERVER}/readyz")

            wait_for("the API server", is_ready, 900)
            yield

    def scheduler(self) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
        flags = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        return self._running("kube-scheduler", FEATURE_GATES, *flags)

    def request(self, method: str, path: str, body: object = None) -> Object:
        """A PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": kind, "Authorization": f"Bearer {self._token}"}
        request = urllib.request.Request(_SERVER + path, data, headers, method=method)
        try:
            with urllib.request.urlopen(request, context=self._tls) as response:
                return dict(json.load(response))
        except urllib.error.HTTPError as error:
            raise LabError(f"{method} {path}: {error.read().decode()}") from error

    def stored(self) -> list[Stored]:
        found = self._ask_etcd("range", {"key": b"/registry/", "range_end": b"/registry0"})["kvs"]
        return [(base64.b64decode(pair["key"]), base64.b64decode(pair["value"])) for pair in found]

    def store(self, pairs: Iterable[Stored]) -> None:
        """Straight into etcd, which takes a small part of the time that the API server would."""
        puts = ({"request_put": {"key": key, "value": value}} for key, value in pairs)
        while batch := list(itertools.islice(puts, _PUTS_AT_ONCE)):
            self._ask_etcd("txn", {"success": batch})

    def _ask_etcd(self, verb: str, body: object) -> Any:
        with urllib.request.urlopen(f"{_ETCD}/v3/kv/{verb}", msgspec.json.encode(body)) as answer:
            return json.load(answer)

    def _answers(self, url: str) -> bool:
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {self._token}"})
        with contextlib.suppress(OSError), urllib.request.urlopen(request, context=self._tls):
            return True
        return False

    @contextlib.contextmanager
    def _running(self, program: str, *flags: Word) -> Iterator[subprocess.Popen[bytes]]:
        # The API server would otherwise let its heap grow to twice what it holds.
        tuning = ("env", "GOMEMLIMIT=5500MiB") if program == "kube-apiserver" else ()
        log = self.folder / f"{program}.log"
        with background(*tuning, layout.BIN / program, *flags, log=log) as process:
            try:
                yield process
            finally:
                process.kill()
