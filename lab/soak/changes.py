"""The world changes under pods that stay: their config, their objects, their NICs and their node.

After each change a new pod must start, and every pod must still have an address of its own.
"""

import contextlib
import itertools
import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from lab import layout
from lab.agents import NAMESPACE, BareAgent
from lab.config import Overlay
from lab.hardware import Hardware
from lab.kube import Object
from lab.machines import machine
from lab.namespace import Namespace
from lab.programs import run, wait_for
from lab.soak import workload
from lab.soak.tally import Tally

_NODES, _RESIDENTS = ("node1", "node2"), 4
_PARENT, _RENAMED, _RULED = "sk1", "sk2", "ruled"
_NAMES, _SUBNETS = ("edited", "renamed"), ("198.19.241", "198.19.242")
_HALVES = (range(1, 7), range(7, 13))
_DRIVER, _API_VERSION = "cni.dra.networking.x-k8s.io", "cni.networking.x-k8s.io/v1alpha1"
_SCRIPT = "ip link show net1 || touch /seen/bare; until [ -e /tmp/end ]; do sleep 1; done"


class Changes:
    features = ("config edits", "cordons")

    def __init__(
        self,
        ns: Namespace,
        config: Overlay,
        agent: BareAgent,
        hardware: Hardware,
        tally: Tally,
        *,
        seed: int,
    ) -> None:
        self._tally = tally
        self._ns = ns
        self._config = config
        self._agent = agent
        self._node = agent.node
        self._hardware = hardware
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self._name, self._subnet = _NAMES[0], _SUBNETS[0]
        self._owners: tuple[str, ...] = ()
        """The node of each half of the range, or none while the pool is the cluster's."""
        self._residents: dict[str, tuple[str, str]] = {}
        """Each pod's node and address."""

    def all(self) -> list[Callable[[], None]]:
        return [
            self.pool_changes_its_scope,
            self.pool_renumbered,
            self.pool_renamed,
            self.pool_removed_and_put_back,
            self.ip_address_deleted,
            self.parent_renamed,
            self.state_folder_lost,
            self.guaranteed_nic_becomes_a_parent,
            self.claim_asks_for_six_addresses,
            self.parent_deleted_and_added_again,
            self.sandbox_replaced_while_the_agent_is_away,
            self.namespace_gone_before_del,
            self.shared_claim_named_like_a_generated_one,
            self.nic_cordoned_through_a_kill,
            self.parent_drained,
            self.volume_group_cordoned,
        ]

    def move_in(self) -> None:
        for name in _NODES:
            self._hardware.nic(machine(name), _PARENT)
        self._hardware.nic(self._node, _RULED)
        self._configure()
        for name in _NODES * (_RESIDENTS // len(_NODES)):
            self._start(name)

    def start_afresh(self) -> None:
        """After a change that failed halfway, so that it does not fail the next ones too."""
        if not self._agent.running():
            self._agent.start()
        self._ns.empty()
        self._residents.clear()
        self.move_in()

    def check(self) -> None:
        """One more pod comes to each node, and the oldest goes."""
        for node in _NODES:
            self._start(node)
        for pod, (_, address) in self._residents.items():
            assert self._address_of(pod) == address, f"{pod} no longer has {address}"
            assert not self._ns.exec(pod, "ls", "/seen"), f"{pod} has started without net1"
        addresses = [address for _, address in self._residents.values()]
        assert len(set(addresses)) == len(addresses), self._residents
        wait_for("the pool to offer what is free", self._offers_what_is_free, 120)
        while len(self._residents) > _RESIDENTS:
            self._end(next(iter(self._residents)))

    def pool_changes_its_scope(self) -> None:
        choices = [owners for owners in ((), _NODES, _NODES[::-1]) if owners != self._owners]
        self._owners = self._random.choice(choices)
        self._configure()

    def pool_renumbered(self) -> None:
        (self._subnet,) = set(_SUBNETS) - {self._subnet}
        self._configure()

    def pool_renamed(self) -> None:
        (self._name,) = set(_NAMES) - {self._name}
        self._configure()

    def pool_removed_and_put_back(self) -> None:
        self._put_in_force({})
        wait_for("the network to go", lambda: not self._published())
        self._configure()

    def ip_address_deleted(self) -> None:
        kube = self._ns.kube
        _, address = self._random.choice(list(self._residents.values()))
        deleted = kube.get("ipaddress", address)
        kube.delete("ipaddress", address, wait=False)
        wait_for("it to be back", lambda: kube.get("ipaddress", address) not in (None, deleted))

    def parent_renamed(self) -> None:
        def is_one_device(name: str) -> bool:
            devices = self._devices(f"{self._node.name}/nic")
            names = (device["attributes"]["name"]["string"] for device in devices)
            return [found for found in names if found in (_PARENT, _RENAMED)] == [name]

        nic = workload.request("nic", "cni.networking.x-k8s.io", workload.named(_PARENT))
        macvlan = {"apiVersion": _API_VERSION, "kind": "CNI", "config": {"type": "macvlan"}}
        self._ns.claim("parent", [nic], [{"opaque": {"driver": _DRIVER, "parameters": macvlan}}])
        self._ns.pod("parent", self._node.name, claims=["parent"])
        self._ns.wait_running("parent")
        for old, new in ((_PARENT, _RENAMED), (_RENAMED, _PARENT)):
            self._node.run("ip", "link", "set", old, "down", "name", new)
            self._node.run("ip", "link", "set", new, "up")
            wait_for(f"one device, called {new}", partial(is_one_device, new))
        self._end("parent")

    def state_folder_lost(self) -> None:
        with self._agent_away():
            self._node.run("rm", "-r", "/var/lib/drayard")

    def guaranteed_nic_becomes_a_parent(self) -> None:
        name = f"stacked-{next(self._numbers)}"
        self._configure({"name": name, "parent": _RULED, "config": {"type": "macvlan"}})

        def is_told() -> bool:
            events = self._ns.kube.list("events", "default", fields="reason=BandwidthNotGuaranteed")
            return any(f"the network {name}," in event["message"] for event in events)

        wait_for("an event that tells of the lost guarantee", is_told)
        self._configure()

    def claim_asks_for_six_addresses(self) -> None:
        self._ns.claim("six", [self._request(addresses="6")])
        self._ns.pod("six", self._node.name, claims=["six"])
        self._ns.wait_unschedulable("six")
        self._end("six")

    def parent_deleted_and_added_again(self) -> None:
        pods = self._on_the_node()
        self._node.run("ip", "link", "delete", _PARENT)
        wait_for("no claim to be ready", lambda: not any(map(self._is_ready, pods)))
        self._ns.attempt(pods[0], "touch", "/tmp/end")
        self._ns.wait_event(pods[0], "unresolvable CDI devices")
        self._hardware.nic(self._node, _PARENT)
        wait_for("every claim to be ready", lambda: all(map(self._is_ready, pods)))

    def sandbox_replaced_while_the_agent_is_away(self) -> None:
        pod = self._random.choice(self._on_the_node())
        pid = self._sandbox(pod)["pid"]
        with self._agent_away():
            self._node.run("kill", "-KILL", pid)
            self._ns.wait_event(pod, f"CDI device.*/proc/{pid}/")

    def namespace_gone_before_del(self) -> None:
        pod = self._random.choice(self._on_the_node())
        self._node.run("umount", "--lazy", self._sandbox(pod)["netns"])
        self._end(pod)

    def shared_claim_named_like_a_generated_one(self) -> None:
        ns, claim = self._ns, "first-net-x7k2p"
        ns.claim(claim, [self._request()])
        ns.pod("first", self._node.name, claims=[claim])
        address = self._address_of("first")
        ns.pod("second", self._node.name, claims=[claim])
        ns.wait_event("second", "serves one pod at a time")
        ns.delete("pod", "first")
        assert self._address_of("second") == address
        ns.delete("pod", "second")
        ns.delete("resourceclaim", claim)

    def nic_cordoned_through_a_kill(self) -> None:
        """The short-lived pods use it too, so some are allocated just before."""
        with self._withdrawn("cordon", self._node.name, "eth2"):
            self._agent.kill()
            self._agent.start()
            self._agent.wait_ready()
            self._start_one_that_waits(self._node.name, workload.NIC.requests)
        self._see_it_start()

    def parent_drained(self) -> None:
        pods = self._on_the_node()
        with self._withdrawn("drain", self._node.name, _PARENT, "--yes", "--timeout=3m"):
            assert not any(self._ns.get("pod", pod) for pod in pods), f"one of {pods} is left"
            for pod in pods:
                self._end(pod)

    def volume_group_cordoned(self) -> None:
        selector = 'device.attributes["lvm.drayard.io"].class == "ssd"'
        disk = workload.request("disk", "lvm.drayard.io", selector, size="32Mi")
        with self._withdrawn("cordon", layout.VM, "ssd"):
            self._start_one_that_waits(layout.VM, [disk])
        self._see_it_start()

    @contextlib.contextmanager
    def _withdrawn(self, verb: str, node: str, name: str, *flags: str) -> Iterator[None]:
        def is_offered() -> bool:
            devices = self._ns.kube.devices(node)
            return any(found["name"] == name and not found.get("taints") for found in devices)

        drayard = (sys.executable, "-m", "drayard")
        wait_for(f"{node}/{name} to be offered", is_offered)
        try:
            run(*drayard, verb, f"{node}/{name}", *flags)
            wait_for(f"{node}/{name} to be withdrawn", lambda: not is_offered())
            yield
        finally:
            run(*drayard, "uncordon", f"{node}/{name}")
        self._tally.count("cordons")

    def _start_one_that_waits(self, node: str, requests: Sequence[Object]) -> None:
        self._ns.claim("waiting", list(requests))
        self._ns.pod("waiting", node, claims=["waiting"])
        self._ns.wait_unschedulable("waiting")

    def _see_it_start(self) -> None:
        self._ns.wait_running("waiting")
        self._end("waiting")

    def _configure(self, *more: Object) -> None:
        def spanning(hosts: range) -> Object:
            first, last = (f"{self._subnet}.{host}" for host in (hosts[0], hosts[-1]))
            return {"subnet": f"{self._subnet}.0/24", "include": [f"{first}-{last}"]}

        ranges = list(map(spanning, _HALVES))
        for address_range, owner in zip(ranges, self._owners, strict=False):
            address_range["node"] = owner
        chain = {"plugins": [{"type": "macvlan"}, {"type": "sbr"}]}
        network = {"name": self._name, "parent": "sk?", "config": chain, "pool": {"ranges": ranges}}
        ruled = {"match": {"name": _RULED}, "bandwidth": "1G", "reserve": "100M"}
        rules = [{"match": {"name": "sk?"}}, ruled]
        self._put_in_force({"nics": rules, "networks": [network, *more]})
        wait_for("the pool to offer what is free", self._offers_what_is_free, 120)

    def _put_in_force(self, keys: Object) -> None:
        self._config.agents(keys)
        shared = self._ns.kube.get("configmap", "drayard-agent", NAMESPACE) or {}
        self._node.write(self._agent.config_path, shared["data"]["config.yaml"])
        self._tally.count("config edits")

    def _offers_what_is_free(self) -> bool:
        held = {address for _, address in self._residents.values()}
        halves = [{f"{self._subnet}.{host}" for host in hosts} - held for hosts in _HALVES]
        free = {
            f"{owner}/network": len(half) for owner, half in zip(self._owners, halves, strict=False)
        } or {f"cluster/{self._name}/network": sum(map(len, halves))}
        counted = [
            (result["pool"], result["device"])
            for claim in self._ns.list("resourceclaims")
            if "allocation" in claim["status"]
            for result in claim["status"]["allocation"]["devices"]["results"]
        ]
        offered = {
            pool: total - counted.count((pool, self._name))
            for pool, total in self._published().items()
        }
        assert offered == free, f"{offered} are offered, and {free} are free"
        return True

    def _published(self) -> dict[str, int]:
        pools = (f"cluster/{self._name}/network", *(f"{node}/network" for node in _NODES))
        return {
            pool: int(device["capacity"]["addresses"]["value"])
            for pool in pools
            for device in self._devices(pool)
            if device["name"] == self._name
        }

    def _devices(self, pool: str) -> list[Object]:
        specs = (found["spec"] for found in self._ns.kube.slices(driver=_DRIVER))
        return [
            device for spec in specs if spec["pool"]["name"] == pool for device in spec["devices"]
        ]

    def _request(self, **amounts: str) -> Object:
        return workload.request("net", "network.drayard.io", workload.named(self._name), **amounts)

    def _start(self, node: str) -> None:
        name = f"resident-{next(self._numbers)}"
        self._ns.claim(name, [self._request()])
        self._ns.pod(
            name,
            node,
            claims=[name],
            command=["sh", "-c", _SCRIPT],
            container={"volumeMounts": [{"name": "seen", "mountPath": "/seen"}]},
            volumes=[{"name": "seen", "emptyDir": {}}],
        )
        self._residents[name] = node, self._address_of(name)

    def _end(self, pod: str) -> None:
        self._ns.delete("pod", pod)
        self._ns.delete("resourceclaim", pod)
        self._residents.pop(pod, None)

    def _address_of(self, pod: str) -> str:
        def shown() -> str:
            self._ns.wait_running(pod)
            return self._ns.attempt(pod, "ip", "-4", "-o", "address", "show", "net1").stdout

        return wait_for(f"{pod} to show its address", shown, 300).split()[3].partition("/")[0]

    def _on_the_node(self) -> list[str]:
        return [pod for pod, (node, _) in self._residents.items() if node == self._node.name]

    def _is_ready(self, pod: str) -> bool:
        (claim,) = self._ns.claims_of(pod)
        return bool(claim["status"]["devices"][0]["conditions"][0]["status"] == "True")

    def _sandbox(self, pod: str) -> Object:
        (claim,) = self._ns.claims_of(pod)
        entry = self._node.read(f"/var/lib/drayard/attachments/{claim['metadata']['uid']}.json")
        return dict(json.loads(entry)["sandbox"])

    @contextlib.contextmanager
    def _agent_away(self) -> Iterator[None]:
        self._agent.kill()
        yield
        self._agent.start()
        self._agent.wait_ready()
