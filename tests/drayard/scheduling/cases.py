"""Seeded inventories and claims. Each case has nodes of its own and one pod."""

import random
import re
from dataclasses import dataclass, field

from drayard.scheduling.extended import IMPLICIT
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.objects import ROOT

CASE = "lab.drayard.io/case"
WORN = {"key": "example.com/worn", "value": "fan", "effect": "NoSchedule"}
TOLERATIONS = (
    {"key": WORN["key"], "operator": "Exists"},
    {"key": WORN["key"], "value": "fan"},
    {"key": WORN["key"], "value": "disk"},
    {"key": WORN["key"], "operator": "Exists", "effect": "NoExecute"},
)
POLICIES = (
    None,
    {"default": "100M", "validRange": {"min": "1"}},
    {"default": "200M", "validRange": {"min": "200M", "step": "200M"}},
    {"default": "100M", "validRange": {"min": "100M", "max": "600M"}},
    {"default": "250M", "validValues": ["250M", "500M"]},
)
GPU_SELECTORS = (
    'A.model == "a100"',
    'A.model != "a100"',
    'A.model in ["t4", "l4"] || A.cores > 6',
    'A.model.startsWith("a") || A.model.matches("^l[0-9]$")',
    "A.cores >= 4",
    "has(A.ecc) && A.ecc",
    "A.?ecc.orValue(true)",
    '"ecc" in A',
    "A.ecc",
    'A.cores == "4" || A.cores < 8',
    'A.firmware.isGreaterThan(semver("1.9.0"))',
    'A.firmware.compareTo(semver("2.0.0")) < 0',
    "A.firmware.major() == 1",
    'C.memory.compareTo(quantity("40Gi")) >= 0',
    'C.memory.isLessThan(quantity("80G"))',
    'C.memory == quantity("16384Mi") || sign(C.memory.sub(quantity("50Gi"))) > 0',
    'cel.bind(it, A, it.cores > 2 && it.model.upperAscii() != "T4")',
    'device.attributes["resource.kubernetes.io"].?pcieRoot.orValue("") == "pci0000:00"',
    '!has(device.attributes["other.example.com"].model)',
    '"other.example.com" in device.attributes || A.cores != 2',
)
REQUIREMENTS = (
    {"key": "zone", "operator": "In", "values": ["a", "b"]},
    {"key": "zone", "operator": "NotIn", "values": ["a"]},
    {"key": "rack", "operator": "Exists"},
    {"key": "rack", "operator": "DoesNotExist"},
    {"key": "rack", "operator": "Gt", "values": ["3"]},
    {"key": "rack", "operator": "Lt", "values": ["10"]},
)


@dataclass
class Case:
    name: str
    inventory: list = field(default_factory=list)
    """All that exists before the pod does."""
    pod: dict = field(default_factory=dict)


def classes(run):
    gpus = f"gpu.{run}.example.com"
    return [
        objects.device_class(f"{run}-gpu", gpus, extendedResourceName=f"{run}.example.com/gpu"),
        objects.device_class(f"{run}-big", gpus, f'device.attributes["{gpus}"].cores >= 4'),
        objects.device_class(f"{run}-nic", f"nic.{run}.example.com"),
    ]


def generate(run, seed):
    """`run` is a namespace, whose name also keeps the cluster-scoped objects apart."""
    return _Generator(run, seed).generate()


def could_crash(case, run):
    """Whether a request might take more devices than some slice of its driver holds.

    That crashes the scheduler of Kubernetes 1.34. This looks at the objects alone, and trusts
    neither the generator nor the code under test.
    """
    slices = [obj["spec"] for obj in case.inventory if obj["kind"] == "ResourceSlice"]
    containers = [*case.pod["spec"]["containers"], *case.pod["spec"].get("initContainers", ())]
    counts = (each["resources"]["requests"].get(f"{run}.example.com/gpu", 0) for each in containers)
    demands = [objects.demand(f"{run}-gpu", count=int(count)) for count in counts]
    for obj in case.inventory:
        for request in obj["spec"]["devices"]["requests"] if obj["kind"] == "ResourceClaim" else ():
            if any(
                "allocationMode" in alternative for alternative in request.get("firstAvailable", ())
            ):
                return True
            demands += request.get("firstAvailable") or [request["exactly"]]
    for demand in demands:
        kind = "nic." if demand["deviceClassName"].endswith("-nic") else "gpu."
        of_driver = [spec for spec in slices if spec["driver"].startswith(kind)]
        places = [spec.get("nodeName") for spec in of_driver]
        if "allocationMode" in demand and (None in places or len(set(places)) < len(places)):
            return True
        if any(len(spec["devices"]) < demand.get("count", 1) for spec in of_driver):
            return True
    return False


class _Generator:
    def __init__(self, run, seed):
        self.run, self.random = run, random.Random(seed)
        self.case = Case(f"case-{seed}")
        self.label = {CASE: f"{run}-{seed}"}
        self.gpus, self.nics = f"gpu.{run}.example.com", f"nic.{run}.example.com"
        self.slices = {self.gpus: [], self.nics: []}
        self.held = []

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def generate(self):
        for number in range(self.pick(1, 1, 1, 2)):
            self.node(f"{self.label[CASE]}-{number}")
        if self.chance(0.15):
            self.cluster_wide_nic()
        self.case.inventory += [*self.slices[self.gpus], *self.slices[self.nics]]
        if self.held:
            name = f"{self.case.name}-held"
            self.case.inventory.append(objects.holder(name, *self.held, namespace=self.run))
        self.case.pod = self.pod()
        if self.chance(0.2):
            self.taint_rule()
        return self.case

    def taint_rule(self):
        """It names a pool, or it would reach the other cases."""
        spec = self.pick(*self.slices[self.gpus], *self.slices[self.nics])["spec"]
        narrowings = (
            {"driver": self.pick(self.gpus, self.nics)},
            {"device": self.pick(*spec["devices"])["name"]},
            {"deviceClassName": f"{self.run}-{self.pick('big', 'nic', 'missing')}"},
            {"selectors": objects.selectors(self.selector())},
        )
        selector = {"pool": spec["pool"]["name"]}
        for narrowing in self.random.sample(narrowings, self.pick(0, 1, 1, 2)):
            selector |= narrowing
        self.case.inventory.append(objects.taint_rule(self.label[CASE], WORN, selector))

    def node(self, name):
        labels = self.label | {"zone": self.pick("a", "b", "c")}
        labels |= {"rack": self.pick("2", "7", "12")} if self.chance(0.7) else {}
        taints = [WORN | {"effect": self.pick("NoSchedule", "PreferNoSchedule")}]
        self.case.inventory.append(
            objects.node(
                name,
                labels=labels,
                taints=taints if self.chance(0.08) else (),
                unschedulable=self.chance(0.01),
                **{f"{self.run}.example.com/gpu": self.pick("0", "2")} if self.chance(0.15) else {},
            )
        )
        if self.chance(0.15):
            load = {"cpu": self.pick("1500m", "3"), "memory": self.pick("1Gi", "6Gi")}
            tenant = objects.pod(f"on-{name}", namespace=self.run, resources=load, nodeName=name)
            self.case.inventory.append(tenant)
        self.gpu_pool(name)
        self.nic_pool(name)

    def common(self):
        attributes = {ROOT: self.pick("pci0000:00", "pci0000:40")} if self.chance(0.95) else {}
        return attributes, {"taints": [WORN]} if self.chance(0.08) else {}

    def gpu_pool(self, node):
        parts, counters = self.pick(1, 1, 2), self.chance(0.1)
        of = parts + self.chance(0.08)
        for part in range(parts):
            names = [f"gpu-{part}-{number}" for number in range(self.random.randint(2, 6))]
            if part and self.chance(0.04):
                names[0] = "gpu-0-0"
            spec = {"driver": self.gpus, "part": part, "of": of, "generation": 2}
            if counters:
                spec["sharedCounters"] = [{"name": "chip", "counters": {"slots": {"value": "4"}}}]
            made = objects.resource_slice(
                node, [self.gpu(name, counters) for name in names], **spec
            )
            self.slices[self.gpus].append(made)
            self.held += [objects.share(made, name) for name in names if self.chance(0.2)]
        if self.chance(0.08):
            stale = [self.gpu(f"old-{number}", False) for number in range(6)]
            self.slices[self.gpus].append(objects.resource_slice(node, stale, driver=self.gpus))

    def gpu(self, name, counters):
        attributes, rest = self.common()
        attributes |= {
            self.pick("model", f"{self.gpus}/model"): self.pick("a100", "t4", "l4"),
            "cores": self.pick(2, 4, 8),
            "firmware": {"version": self.pick("1.2.0", "1.10.0", "2.0.0-rc.1", "2.0.0+7")},
        }
        attributes |= {"ecc": self.chance(0.7)} if self.chance(0.8) else {}
        if counters:
            slots = {"slots": {"value": self.pick("1", "2", "4")}}
            rest["consumesCounters"] = [{"counterSet": "chip", "counters": slots}]
        memory = {"memory": self.pick("16Gi", "40Gi", "80Gi")}
        return objects.device(name, attributes, capacity=memory, **rest)

    def nic_pool(self, node):
        nics = [self.nic(f"nic-{number}") for number in range(self.pick(0, 1, 2, 2, 2, 3))]
        groups = [nics] if nics and self.chance(0.06) else [[nic] for nic in nics]
        for part, group in enumerate(groups):
            spec = {"driver": self.nics, "part": part, "of": len(groups)}
            self.offer_nics(objects.resource_slice(node, group, **spec))

    def cluster_wide_nic(self):
        ours = {"key": CASE, "operator": "In", "values": [self.label[CASE]]}
        terms = [{"matchExpressions": [ours, self.pick(*REQUIREMENTS)]}]
        spec = {"pool": self.label[CASE], "nodeSelector": {"nodeSelectorTerms": terms}}
        self.offer_nics(objects.resource_slice(None, [self.nic("far")], driver=self.nics, **spec))

    def offer_nics(self, made):
        self.slices[self.nics].append(made)
        for nic in made["spec"]["devices"]:
            for _ in range(self.pick(0, 0, 1, 2)):
                used = {"bandwidth": self.pick("100M", "250M", "500M")}
                used |= {"vfs": "1"} if "vfs" in nic["capacity"] else {}
                self.held.append(objects.share(made, nic["name"], **used))

    def nic(self, name):
        attributes, rest = self.common()
        policy = self.pick(*POLICIES)
        capacity = {"bandwidth": {"value": "1G"} | ({"requestPolicy": policy} if policy else {})}
        if self.chance(0.3):
            one_at_a_time = {"default": "1", "validRange": {"min": "1"}}
            capacity["vfs"] = {"value": "2", "requestPolicy": one_at_a_time}
        return objects.device(name, attributes, capacity=capacity, shared=True, **rest)

    def most(self, driver):
        return min((len(obj["spec"]["devices"]) for obj in self.slices[driver]), default=1)

    def demand(self, *, alternative):
        rest = {"tolerations": [self.pick(*TOLERATIONS)]} if self.chance(0.2) else {}
        if not alternative and self.chance(0.04):
            rest["adminAccess"] = True
        if self.chance(0.01):
            return objects.demand(f"{self.run}-missing")
        if self.chance(0.4):
            asked = {"bandwidth": self.pick("0", "100M", "250M", "400M", "500M", "0.7G")}
            asked |= {"vfs": "1"} if self.chance(0.1) else {}
            asked = asked if self.chance(0.85) else None
            return objects.demand(f"{self.run}-nic", capacity=asked, **rest)
        places = [obj["spec"]["nodeName"] for obj in self.slices[self.gpus]]
        if not alternative and len(set(places)) == len(places) and self.chance(0.1):
            rest["allocationMode"] = "All"
        else:
            rest["count"] = min(self.pick(1, 1, 1, 2, 2, 3), self.most(self.gpus))
        chosen = [self.selector() for _ in range(self.pick(0, 0, 1, 1, 1, 2))]
        asked = {"memory": "32Gi"} if self.chance(0.04) else None
        name = f"{self.run}-{self.pick('gpu', 'gpu', 'gpu', 'big')}"
        return objects.demand(name, *chosen, capacity=asked, **rest)

    def selector(self):
        maps = {"A": "attributes", "C": "capacity"}
        short = self.pick(*GPU_SELECTORS)
        return re.sub(r"\b[AC]\b", lambda match: f'device.{maps[match[0]]}["{self.gpus}"]', short)

    def claim(self, name):
        requests = {
            f"r{number}": [self.demand(alternative=True) for _ in range(self.pick(2, 3))]
            if self.chance(0.2)
            else self.demand(alternative=False)
            for number in range(self.pick(1, 1, 2, 2, 3))
        }
        constraints = []
        for _ in range(self.pick(0, 0, 1, 1, 2) if len(requests) > 1 else self.pick(0, 0, 1)):
            covered = [
                f"{key}/a0" if isinstance(value, list) and self.chance(0.3) else key
                for key, value in requests.items()
                if self.chance(0.7)
            ]
            kind = self.pick("matchAttribute", "matchAttribute", "distinctAttribute")
            attribute = self.pick(ROOT, ROOT, ROOT, f"{self.gpus}/model")
            constraints.append({"requests": covered, kind: attribute})
        self.case.inventory.append(objects.claim(name, requests, constraints, namespace=self.run))
        return name

    def extended_resources(self):
        named, most = f"{self.run}.example.com/gpu", str(self.most(self.gpus))
        implicit = f"{IMPLICIT}{self.run}-{self.pick('gpu', 'big', 'big', 'missing')}"
        asked = self.pick(
            {named: most}, {named: most}, {implicit: "1"}, {named: "1", implicit: "1"}
        )
        early = {"requests": {named: "1"}, "limits": {named: "1"}}
        inits = [{"name": "i", "image": "i", "resources": early}] * self.chance(0.4)
        return {"resources": asked, "initContainers": inits}

    def pod(self):
        spec = {"nodeSelector": self.label, "namespace": self.run}
        if self.chance(0.12):
            terms = [
                {"matchExpressions": [requirement]}
                for requirement in self.random.sample(REQUIREMENTS, 2)
            ]
            required = {"nodeSelectorTerms": terms[: self.pick(1, 2)]}
            affinity = {"requiredDuringSchedulingIgnoredDuringExecution": required}
            spec["affinity"] = {"nodeAffinity": affinity}
        if self.chance(0.4):
            spec["tolerations"] = [self.pick(*TOLERATIONS)]
        if self.chance(0.3):
            spec["resources"] = {"cpu": self.pick("1", "2500m"), "memory": self.pick("2Gi", "3G")}
            early = {"requests": {"cpu": self.pick("500m", "2")}}
            sidecar = {"restartPolicy": "Always"} if self.chance(0.5) else {}
            spec["initContainers"] = [{"name": "i", "image": "i", "resources": early, **sidecar}]
        if self.chance(0.12):
            return objects.pod(self.case.name, **spec | self.extended_resources())
        claims = [self.claim(f"{self.case.name}-{n}") for n in range(self.pick(1, 1, 1, 2))]
        return objects.pod(self.case.name, *claims, *["absent"] * self.chance(0.01), **spec)
