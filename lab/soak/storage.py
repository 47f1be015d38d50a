"""Data that outlives its pods, on the VM: PVCs with their copies, and a Dataset."""

import contextlib
import itertools
import time
from collections.abc import Iterator

from lab import datasets, layout
from lab.kube import ApiError, Object
from lab.machines import machine
from lab.programs import wait_for
from lab.snapshots import SNAPSHOT, Snapshots, clone_of, source
from lab.soak.churn import PATIENCE, Churn
from lab.soak.workload import WRONG_DATA, Data, Kind, is_mounted

_GROUP, _POOL = "vg1", "soak"
THIN_CLASS = {
    "name": _POOL,
    "volume-group": _GROUP,
    "type": "thin",
    "thin-pool": {"name": _POOL, "overprovision-ratio": 20},
}
_numbers = itertools.count(1)


@contextlib.contextmanager
def thin_pool() -> Iterator[None]:
    vm, pool = machine(layout.VM), f"{_GROUP}/{_POOL}"
    vm.run("lvcreate", "--type=thin-pool", "--size=256m", "--poolmetadataspare=n", pool)
    try:
        yield
    finally:
        vm.attempt("lvremove", "--force", "--yes", pool)


class Volume:
    """A PVC that stays for the whole run. Each pod checks what the last one wrote."""

    def __init__(self, churn: Churn, snapshots: Snapshots, *, encrypted: bool) -> None:
        self._churn, self._ns = churn, churn.ns
        self._snapshots = snapshots
        self._encrypted = encrypted
        self._name = "encrypted-pvc" if encrypted else "pvc"
        self._adjective = "encrypted " if encrypted else ""
        self._data: Data | None = None
        self._class = f"{self._ns.name}-{self._name}"
        self._add_class()
        self._add_pvc(self._name, "32Mi")

    @property
    def features(self) -> list[str]:
        return [self._adjective + noun for noun in ("PVCs", "snapshots", "restores", "clones")]

    def write(self) -> Data:
        """A pod that is killed halfway spoils no file that the next one checks."""
        old, new = self._data, Data(next(_numbers))
        steps = [new.write(f"/mnt/data/{new.number}")]
        if old:
            tidy = f"find /mnt/data -type f ! -name {old.number} -exec rm {{}} +"
            steps = [old.check(f"/mnt/data/{old.number}"), tidy, *steps]
        self._run("writer", self.features[:1], {"data": self._name}, steps)
        self._data = new
        return new

    def copy(self) -> None:
        """A restore must have the data from before a write, and a clone that from after it."""
        old = self._data or self.write()
        snapshot, restore, clone = (
            f"{noun}-{old.number}-{next(_numbers)}" for noun in ("snapshot", "restore", "clone")
        )
        try:
            self._snapshots.take(snapshot, self._name)
            self._snapshots.ready(snapshot, PATIENCE)
            new = self.write()
            self._add_pvc(restore, "48Mi", dataSource=source(snapshot))
            self._add_pvc(clone, "32Mi", dataSource=clone_of(self._name))
            steps = [
                old.check(f"/mnt/restore/{old.number}"),
                f"{{ [ ! -e /mnt/restore/{new.number} ] || exit {WRONG_DATA}; }}",
                new.check(f"/mnt/clone/{new.number}"),
                # The origin's next pod would notice if this reached it.
                Data(0).write(f"/mnt/clone/{new.number}"),
            ]
            self._run("copies", self.features[1:], {"restore": restore, "clone": clone}, steps)
        finally:
            self._ns.delete("pvc", restore, clone, wait=False)
            self._ns.delete(SNAPSHOT, snapshot, wait=False)

    def _run(self, role: str, features: list[str], pvcs: dict[str, str], steps: list[str]) -> None:
        check = " && ".join(is_mounted(f"/mnt/{at}", encrypted=self._encrypted) for at in pvcs)
        kind = Kind(f"{self._name}-{role}", features, check, pvcs=pvcs, work=" && ".join(steps))
        self._churn.run(kind, layout.VM)

    def _add_class(self) -> None:
        parameters = {"topolvm.io/device-class": _POOL}
        if self._encrypted:
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
            self._ns.apply(secret | {"stringData": {"passphrase": "for the soak"}})
            parameters |= {
                "drayard.io/encrypted": "true",
                "csi.storage.k8s.io/node-publish-secret-name": "key",
                "csi.storage.k8s.io/node-publish-secret-namespace": self._ns.name,
            }
        self._ns.apply(
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": self._class},
                "provisioner": "topolvm.io",
                "parameters": parameters,
                "volumeBindingMode": "WaitForFirstConsumer",
            }
        )

    def _add_pvc(self, name: str, size: str, **spec: object) -> None:
        spec |= {
            "storageClassName": self._class,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
        }
        head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
        self._ns.apply(head | {"spec": spec})


class Dataset:
    """It is filled again and again, and a pod must then find the newest data."""

    features = ("fills of a Dataset", "readers of a Dataset")
    _NAME = "weights"

    def __init__(self, churn: Churn) -> None:
        self._churn, self._ns = churn, churn.ns
        self._reader = Kind(
            "reader",
            self.features[1:],
            "grep -q ' /volumes/data ext4 ro' /proc/mounts",
            [datasets.request(self._ns.name, self._NAME)],
        )
        self._reader.install(self._ns)
        self._data: Data | None = None

    def fill(self) -> None:
        data, began = Data(next(_numbers)), time.monotonic()
        self._data = None
        on_the_vm = {"kubernetes.io/hostname": layout.VM}
        self._ns.apply(
            datasets.manifest(self._NAME, data.write("/data/file"), nodeSelector=on_the_vm)
        )
        failed: dict[str, str] = {}

        def is_ready() -> bool:
            found: Object = self._ns.get("dataset", self._NAME) or {}
            status = found.get("status", {})
            assert status.get("observedGeneration") == found["metadata"]["generation"], status
            for node in status.get("nodes", ()):
                if node.get("failedPod"):
                    failed.setdefault(node["failedPod"], node.get("message", ""))
                elif node.get("pod"):
                    with contextlib.suppress(ApiError):  # it may have just gone
                        self._ns.nudge(node["pod"], every=6)
            assert [node["phase"] for node in status.get("nodes", ())] == ["Ready"], status
            return True

        wait_for("the Dataset to be filled", is_ready, PATIENCE)
        tally = self._churn.tally
        is_excused = self._churn.is_excused(layout.VM, began)
        for pod, message in failed.items():
            (tally.interrupted.append if is_excused else tally.fail)(f"{pod}: {message}")
        tally.count(self.features[0], pod_on=layout.VM)
        self._data = data

    def read(self) -> None:
        if self._data:
            work = self._data.check("/volumes/data/file")
            self._churn.run(self._reader._replace(work=work), layout.VM)
