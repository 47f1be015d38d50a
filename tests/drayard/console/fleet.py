"""A made-up cluster with one of each thing and each trouble, and a console that serves it.

The states are set by hand, so the objects live in memory, where no controller would mend them.
"""

import asyncio
import contextlib
import json
import threading
from concurrent.futures import Future
from types import SimpleNamespace

from cni import DRIVER as NETWORK_DRIVER
from dra import cordons
from drayard.console.server import serve
from gpu import DRIVER as GPU_DRIVER
from lab.bench._memory_api import MemoryApi
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import dataset
from tests.drayard.scheduling import objects as api

NUMA = "resource.kubernetes.io/numaNode"
SINCE = "2026-01-01T00:00:00Z"


@contextlib.contextmanager
def console_of(objects):
    """Gives `page` and `http`, and `call`, which hands the API server to a function."""
    memory, started = MemoryApi(), Future()
    for obj in objects:
        put(memory, obj)

    async def run():
        stop = asyncio.Event()
        async with serve(memory) as address:
            started.set_result((address, asyncio.get_running_loop(), stop))
            await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
    thread.start()
    address, loop, stop = started.result(timeout=120)
    try:
        yield SimpleNamespace(
            page=address.page,
            http=address.http,
            token=address.token,
            call=lambda change: loop.call_soon_threadsafe(change, memory),
        )
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def put(memory, obj):
    kind = obj["kind"].lower()
    memory.put(f"{kind}es" if kind.endswith("s") else f"{kind}s", obj)


def made(kind, name, namespace="", **rest):
    metadata = {"name": name, "namespace": namespace, "generation": 1, "creationTimestamp": SINCE}
    return {"kind": kind, "metadata": metadata, **rest}


def machine(name, *, model="H100", memory="80Gi", gpus=4, taints=None):
    """Its Node, its agent's pod, and its slices: of GPUs, then of two NICs, then of a disk."""
    places = [{api.ROOT: f"pci0000:{4 * (n + 1)}0", NUMA: n} for n in range(2)]
    about = {"type": "gpu", "model": model, "productName": f"NVIDIA {model}"}
    cards = [
        api.device(f"gpu-{n}", about | places[2 * n // gpus], capacity={"memory": memory})
        for n in range(gpus)
    ]
    for number, key in (taints or {}).items():
        cards[number]["taints"] = [{"key": key, "effect": "NoSchedule"}]
    nics = [
        api.device(
            f"eth{n}", {"type": "nic", "name": f"eth{n}"} | place, capacity={"bandwidth": "200G"}
        )
        for n, place in enumerate(places)
    ]
    group = {"type": "volume-group", "class": "ssd", "volumeGroup": "vg0"} | places[0]
    disk = api.device("ssd", group, capacity={"size": "3Ti"})
    node = api.node(name, cpu="96", memory="768Gi", labels={"kubernetes.io/hostname": name})
    node["spec"]["taints"] = []
    return [
        node,
        agent(name),
        api.resource_slice(name, cards, driver=GPU_DRIVER, pool=f"{name}/gpu"),
        *shared(name, "nic", NETWORK_DRIVER, *nics),
        *shared(name, "volume-group", STORAGE_DRIVER, disk),
    ]


def shared(node, kind, driver, *devices, **spec):
    pool = f"{node or 'cluster/' + devices[0]['name']}/{kind}"
    spec |= {"driver": driver, "pool": pool, "of": len(devices)}
    return [
        api.resource_slice(node, [device | {"allowMultipleAllocations": True}], part=n, **spec)
        for n, device in enumerate(devices)
    ]


def agent(node, *, crashed=False):
    pod = made("Pod", f"drayard-agent-{node}", "drayard", spec={"nodeName": node})
    ended = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    state = ended if crashed else {"running": {"startedAt": SINCE}}
    pod["status"] = {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": str(not crashed)}],
        "containerStatuses": [{"name": "agent", "state": state}],
    }
    return pod


def job(name, node, *shares, namespace="ml", cpu="8", memory="64Gi"):
    """A running pod, and its claim."""
    amounts = {"cpu": cpu, "memory": memory}
    pod = api.pod(name, name, namespace=namespace, resources=amounts, nodeName=node)
    claim = api.holder(name, *shares, namespace=namespace, pod=name, on=node)
    return [claim, pod | {"status": {"phase": "Running"}}]


def cordon(node, driver, kind, name, reason, root=""):
    """As `drayard cordon` and then the agent write it."""
    record = cordons.Cordon(name, driver, reason=reason)
    device = {"driver": driver, "type": kind, "name": name, "pcieRoot": root}
    node["metadata"]["annotations"] = {
        cordons.ANNOTATION: cordons.encode([record]),
        cordons.REPORT_PREFIX + driver: json.dumps({"version": 1, "devices": [device]}),
    }


def volume(name, node, size, *, phase="Ready", message="", **spec):
    spec |= {"nodeName": node, "volumeID": name, "intent": "Keep", "size": size}
    status = {"phase": phase, "message": message, "size": size, "deviceClass": "ssd"}
    return made("LogicalVolume", name, spec=spec, status=status | {"observedGeneration": 1})


def network(name, subnet, total, **pool):
    spec = {"config": {"type": "macvlan"}, "parent": "eth0"}
    spec["pool"] = {"ranges": [{"subnet": subnet}], **pool}
    device = api.device(name, {"type": "network", "name": name}, capacity={"addresses": total})
    (published,) = shared("", "network", NETWORK_DRIVER, device, allNodes=True)
    return made("Network", name, spec=spec, status={"nodes": 4}), published


def everything():
    first, _, gpus, eth0, eth1, ssd = busy = machine("gpu-a1", taints={3: "drayard.io/cordoned"})
    cordon(first, GPU_DRIVER, "gpu", "gpu-3", "fan failed")
    hurt = machine("gpu-a2", taints={1: "drayard.io/unhealthy"})
    gone = api.share(hurt[2], "gpu-3")
    del hurt[2]["spec"]["devices"][3]
    down = machine("gpu-a3")
    down[1] = agent("gpu-a3", crashed=True)
    storage, addresses = network("storage", "10.20.0.0/24", "253")
    typo = made("Network", "backup", spec={"parent": "eth1"})

    def joined(name, address):
        share = api.share(addresses, "storage", addresses="1")
        claim = api.holder(f"{name}-net", share, namespace="db", pod=name)
        data = {"interfaceName": "net1", "ips": [address]}
        claim["status"]["devices"] = [share | {"networkData": data}]
        return claim

    about = {"type": "dataset", "name": "llama", "namespace": "ml", api.ROOT: "pci0000:40", NUMA: 0}
    sealed = api.device(dataset.device_name("ml", "llama"), about)
    (llama,) = shared("gpu-a1", "dataset", STORAGE_DRIVER, sealed)
    copy = {"namespace": "ml", "name": "llama", "uid": "1", "revision": "a", "generation": 1}
    pvc = {"namespace": "db", "name": "data-pg-0"}
    waiting = api.pod("sweep-7", "sweep-7", namespace="ml")
    waiting["metadata"]["creationTimestamp"] = SINCE
    return [
        *busy,
        *hurt,
        *down,
        *machine("edge-1", model="L4", memory="8188Mi", gpus=2),
        *job(
            "train-0",
            "gpu-a1",
            *(api.share(gpus, f"gpu-{n}") for n in (0, 2)),
            api.share(eth0, "eth0", bandwidth="100G"),
            api.share(eth1, "eth1", bandwidth="100G"),
            api.share(ssd, "ssd", size="500Gi"),
            api.share(llama, sealed["name"]) | {"shareID": "a"},
            cpu="32",
            memory="256Gi",
        ),
        *job("infer-3", "gpu-a2", gone, namespace="serving"),
        storage,
        addresses,
        typo,
        joined("pg-0", "10.20.0.7/24"),
        joined("pg-1", "10.20.0.8/24"),
        llama,
        _dataset(),
        volume("llama-copy", "gpu-a1", "150Gi", dataset=copy),
        volume("pvc-7f3a", "gpu-a1", "204804Mi", claim=pvc, encrypted=True),
        volume("pvc-91c2", "gpu-a3", "200Gi", claim=pvc | {"name": "data-pg-1"}),
        volume("snapshot-5be0", "gpu-a1", "200Gi", claim=pvc, snapshot=True),
        _quota(),
        api.device_class("gpu.drayard.io", GPU_DRIVER),
        api.claim("sweep-7", {"gpu": api.demand("gpu.drayard.io", count=4)}, namespace="ml"),
        waiting,
    ]


def _dataset():
    nodes = [
        {"name": "gpu-a1", "phase": "Ready"},
        {"name": "gpu-a2", "phase": "Filling", "pod": "llama-x7k2p", "used": "61.2Gi"},
        {"name": "gpu-a3", "phase": "Failed", "pod": "llama-m4q9z", "message": "exit code 1"},
    ]
    status = {"observedGeneration": 1, "desiredNodes": 3, "readyNodes": 1, "nodes": nodes}
    spec = {"size": "150Gi", "deviceClass": "ssd", "fill": {}}
    return made("Dataset", "llama", "ml", spec=spec, status=status)


def _quota():
    hard = {"gpus": "6", "bandwidth": "400G", "size": "2Ti"}
    status = {"hard": hard, "used": {"gpus": "6", "bandwidth": "200G", "size": "950Gi"}}
    return made("DeviceQuota", "team", "ml", spec={"hard": hard}, status=status)
