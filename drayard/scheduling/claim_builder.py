"""From flags to a claim that is right, and that the scheduler refuses quickly where it must.

The scheduler serves requests in order, and when one fails it tries every other choice for those
before it. So the requests with few choices come first, and private ids, with thousands, last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cni import DRIVER as NETWORK_DRIVER
from cni.claims import parameters as cni_parameters
from dra.base.errors import Invalid
from dra.kube import resources as api
from dra.slices import PCIE_ROOT, RAIL
from drayard.scheduling import claim_parts as parts
from drayard.scheduling import flags
from drayard.scheduling.claim_parts import given
from drayard.scheduling.fit import MOST_DEVICES
from drayard.scheduling.flags import Dataset, Gpu, Nic, Volume
from drayard.scheduling.validation import MOST_FREE_PAIRS, claim_errors
from gpu import DRIVER as GPU_DRIVER
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import dataset as lvm_dataset
from lvm.api import parameters as lvm_parameters

_VOLUME = {"apiVersion": lvm_parameters.API_VERSION, "kind": lvm_parameters.KIND}
_VFIO_GPU = {"apiVersion": f"{GPU_DRIVER}/v1alpha1", "kind": "Gpu", "vfio": True}


def claim_spec(
    *,
    gpu: Sequence[str] = (),
    nic: Sequence[str] = (),
    volume: Sequence[str] = (),
    dataset: Sequence[str] = (),
    aligned: bool = False,
    nccl: bool = False,
    namespace: str = "default",
) -> api.ClaimSpec:
    """With `aligned`, each GPU is paired with a copy of the first NIC, with volumes, or both.

    `namespace` is the claim's, where its datasets are.
    """
    if not (gpu or nic or volume or dataset):
        raise Invalid("the claim asks for nothing; give --gpu, --nic, --volume or --dataset")
    if max(map(len, (gpu, nic, volume, dataset))) > MOST_DEVICES:
        raise Invalid(f"a claim holds {MOST_DEVICES} devices at most; split it into several claims")
    gpus, nics = list(map(flags.gpu, gpu)), list(map(flags.nic, nic))
    volumes = list(map(flags.volume, volume))
    _check_mix(gpus, nics, volumes, aligned=aligned, nccl=nccl)
    loose, paired = _split(volumes, gpus[0].count, bool(nics)) if aligned else (volumes, [])
    disks = list(zip(_names("disk", len(loose + paired)), loose + paired, strict=True))
    builder = _Builder(nccl)
    for name, text in zip(_names("data", len(dataset)), dataset, strict=True):
        builder.add_dataset(name, flags.dataset(text), namespace)
    for disk in disks[: len(loose)]:
        builder.add_volume(*disk)
    counts = [wanted.count or 1 for wanted in nics]
    if aligned and nics:
        counts[0] = gpus[0].count
    names = iter(_names("net", sum(counts)))
    groups = [
        (wanted, [next(names) for _ in range(n)]) for wanted, n in zip(nics, counts, strict=True)
    ]
    for wanted_nic, nic_names in groups[aligned:]:
        builder.add_nics(nic_names, wanted_nic)
    if aligned:
        builder.add_pairs(gpus[0], next(iter(groups), None), disks[len(loose) :])
    else:
        for name, wanted in zip(_names("gpu", len(gpus)), gpus, strict=True):
            builder.add_gpus(name, wanted)
    spec = builder.finish()
    if found := claim_errors(spec):
        raise Invalid(found[0])
    return spec


def _check_mix(
    gpus: list[Gpu], nics: list[Nic], volumes: list[Volume], *, aligned: bool, nccl: bool
) -> None:
    if nccl and all(wanted.vfio for wanted in nics):
        raise Invalid(
            "--nccl names the claim's interfaces to NCCL, and it has none; "
            "add a --nic without vfio, or give --nccl to the pod's claim that has one"
        )
    if aligned and (len(gpus) != 1 or not (nics or volumes)):
        raise Invalid(
            "--aligned pairs GPUs with NICs and volumes; give --gpu once, and --nic or --volume"
        )
    if not aligned and any(wanted.rails for wanted in gpus):
        raise Invalid("--gpu: rails goes with --aligned; add --aligned, or drop rails")
    if not aligned and any(wanted.aligned for wanted in volumes):
        raise Invalid("--volume: aligned goes with --aligned; add --aligned, or drop the key")


def _split(volumes: list[Volume], gpus: int, has_nics: bool) -> tuple[list[Volume], list[Volume]]:
    """Those that may be on any root, and those that go to the GPUs in turn."""
    paired = [volume for volume in volumes if volume.aligned]
    loose = [volume for volume in volumes if not volume.aligned]
    if not paired and not has_nics:
        loose, paired = [], volumes
    if len(paired) == 1 and gpus > 1:
        if key := next(iter(given(mount=paired[0].mount, device=paired[0].device)), ""):
            raise Invalid(
                f"--volume: each of {gpus} GPUs gets a copy, and they cannot all have one {key}; "
                "drop it, or give each GPU its own --volume"
            )
        paired *= gpus
    if len(paired) % gpus:
        raise Invalid(
            f"--volume: {len(paired)} aligned volumes cannot be dealt out to {gpus} GPUs; "
            "give one, which each GPU gets a copy of, or as many for each"
        )
    return loose, paired


@dataclass
class _Builder:
    nccl: bool
    requests: list[api.Request] = field(default_factory=list)
    ids: list[api.Request] = field(default_factory=list)
    constraints: list[api.Constraint] = field(default_factory=list)
    config: list[api.DeviceConfig] = field(default_factory=list)

    def finish(self) -> api.ClaimSpec:
        requests = (*self.requests, *self.ids)
        total = sum(request.exactly.count for request in requests if request.exactly)
        if total > MOST_DEVICES:
            raise Invalid(
                f"the flags ask for {total} devices, and a claim holds {MOST_DEVICES} at most; "
                "split it into several claims"
            )
        return api.ClaimSpec(api.ClaimDevices(requests, (*self.constraints,), (*self.config,)))

    def add_volume(self, name: str, volume: Volume) -> None:
        tests = parts.equals(STORAGE_DRIVER, "class", volume.volume_class)
        asked = parts.amounts(size=volume.size, throughput=volume.throughput, iops=volume.iops)
        self.requests.append(
            parts.request(name, volume.device_class or STORAGE_DRIVER, tests, asked)
        )
        parameters = given(
            volumeMode="Block" if volume.block or volume.device else None,
            fsType=volume.fs,
            mountPath=volume.mount,
            mountOptions=volume.options and volume.options.split("+"),
            devicePath=volume.device,
            owner=volume.owner,
            group=volume.group,
            mode=volume.mode,
            encrypted=volume.encrypted or None,
        )
        if parameters:
            self._configure(STORAGE_DRIVER, [name], _VOLUME | parameters)

    def add_dataset(self, name: str, dataset: Dataset, namespace: str) -> None:
        device_class = dataset.device_class or lvm_dataset.DEVICE_CLASS
        test = lvm_dataset.selector(namespace, dataset.name)
        self.requests.append(parts.request(name, device_class, [test]))
        if dataset.mount:
            self._configure(STORAGE_DRIVER, [name], _VOLUME | {"mountPath": dataset.mount})

    def add_gpus(self, name: str, gpu: Gpu) -> None:
        if not gpu.shares:
            self._add_gpu(name, gpu, count=gpu.count)
            return
        names = _names(f"{name}-", gpu.count) if gpu.count > 1 else [name]
        self.requests += [parts.gpu_request(request_name, gpu) for request_name in names]
        self._keep_apart(names, "resource.kubernetes.io/pciBusID")

    def add_nics(self, names: list[str], nic: Nic) -> None:
        links = [link for name in names for link in self._interface(name, nic, len(names))]
        if nic.plugin in ("macvlan", "ipvlan"):
            self._keep_apart(links, f"{NETWORK_DRIVER}/name")

    def add_pairs(
        self, gpu: Gpu, nics: tuple[Nic, list[str]] | None, disks: list[tuple[str, Volume]]
    ) -> None:
        """Each pair has rails of its own, so the scheduler has no orders of pairs to try.

        Pair 1 of 2 may take rail 1, 3, 5 or 7, which lets small jobs fill a large node. A few GPUs
        with only volumes are left free, since their rails depend on NICs that they do not use.
        """
        if nics and nics[0].count not in (None, gpu.count):
            raise Invalid(f"--aligned gives each of {gpu.count} GPUs one NIC; drop the NIC's count")
        pinned = nics or gpu.count > MOST_FREE_PAIRS
        rails = min(gpu.rails or (gpu.count if pinned else 1), gpu.count)
        for number, name in enumerate(_names("gpu", gpu.count)):
            rail = parts.attribute("drayard.io", "rail")
            pin = [f"has({rail}) && {rail} % {rails} == {number % rails}"] if rails > 1 else []
            self._add_gpu(name, gpu, pin)
            if nics:
                nic, names = nics
                links = self._interface(names[number], nic, gpu.count, pin, aligned=True)
                self.constraints.append(api.Constraint((name, *links), match_attribute=RAIL))
            if own := dict(disks[number :: gpu.count]):
                for disk in own.items():
                    self.add_volume(*disk)
                self.constraints.append(api.Constraint((name, *own), match_attribute=PCIE_ROOT))

    def _add_gpu(self, name: str, gpu: Gpu, pin: Sequence[str] = (), *, count: int = 1) -> None:
        self.requests.append(parts.gpu_request(name, gpu, pin, count=count))
        if gpu.vfio:
            self._configure(GPU_DRIVER, [name], _VFIO_GPU)

    def _interface(
        self, name: str, nic: Nic, copies: int, pin: Sequence[str] = (), *, aligned: bool = False
    ) -> list[str]:
        """Gives the requests for its NICs or VFs."""
        unique = given(ifname=nic.ifname, mac=nic.mac, ip="" if nic.ip == "dhcp" else nic.ip)
        unique |= {key: text for key, text in parts.private_ids(nic).items() if text != "any"}
        if copies > 1 and unique:
            key = next(iter(unique))
            hint = "use subnet" if key == "ip" and not nic.network else "give each its own --nic"
            raise Invalid(f"--nic: {copies} interfaces cannot all have one {key}; {hint}")
        others, links = [], []
        if nic.network:
            tests = parts.equals(NETWORK_DRIVER, "name", nic.network)
            self.requests.append(parts.request(name, "network.drayard.io", tests))
            others.append(name)
        of_the_nic = (nic.type, nic.bond, nic.name, nic.bandwidth, nic.rdma, nic.protocol)
        if not nic.network or aligned or any(of_the_nic):
            links = [f"{name}-{letter}" for letter in "abcdefgh"[: nic.bond or 0]]
            links = links or [f"{name}-nic" if nic.network else name]
            self.requests += [parts.link_request(link, nic, pin) for link in links]
            if nic.type == "sriov":
                self._keep_apart(links, f"{NETWORK_DRIVER}/name")
        for kind, wanted in parts.private_ids(nic).items():
            tests = [] if wanted == "any" else parts.equals(NETWORK_DRIVER, "id", int(wanted))
            self.ids.append(parts.request(f"{name}-{kind}", f"{kind}.drayard.io", tests))
            others.append(f"{name}-{kind}")
        parameters = {"apiVersion": cni_parameters.API_VERSION, "kind": "CNI"}
        parameters |= given(
            ifName=nic.ifname, config=None if nic.network else parts.cni_config(nic)
        )
        if nic.network and nic.ip:
            parameters |= given(runtimeConfig={"ips": parts.pinned_addresses(nic.ip)})
        if self.nccl and not nic.vfio:
            parameters |= given(nccl=True)
        self._configure(NETWORK_DRIVER, [*links, *others], parameters)
        return links

    def _configure(self, driver: str, requests: list[str], parameters: object) -> None:
        self.config.append(api.DeviceConfig(api.Opaque(driver, parameters), tuple(requests)))

    def _keep_apart(self, requests: list[str], attribute: str) -> None:
        if len(requests) > 1:
            self.constraints.append(api.Constraint(tuple(requests), distinct_attribute=attribute))


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{number}" for number in range(count)]
