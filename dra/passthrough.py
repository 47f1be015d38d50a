"""Lending PCI functions to a claim through vfio-pci, and getting them back after any kill.

The kernel does not say who bound a function, or what drove it before. So a note says it, written
before the first change and removed after the last. Like the binding, it counts for one boot. It is
kept in the state folder and beside the CDI specs, so that either may be lost.
"""

import asyncio
import logging
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dra import device_info
from dra.base.errors import Problem
from dra.base.tasks import side_by_side
from dra.cdi import DeviceNode, Mount
from dra.claim import Claim
from dra.driver import Finding, Folders
from dra.host import holders, threads, vfio
from dra.host.machine import Host
from dra.host.pci import DEVICES, VFIO_DRIVER
from dra.ledger import Versioned

log = logging.getLogger(__name__)

VERSION = 1
CLOSING_SECONDS = 5.0
"""How long a process that is ending has to close a device."""
_PAUSE_SECONDS = 0.25


class Loan(Struct, frozen=True):
    """A function as it was found."""

    address: str
    driver: str | None
    override: str = ""


class Note(Struct, frozen=True):
    claim: str
    boot: str
    loans: tuple[Loan, ...]
    bound: bool = False
    version: int = VERSION

    @property
    def addresses(self) -> list[str]:
        return [loan.address for loan in self.loans]


class Passthrough:
    """A claim goes through `reserve`, `bind`, `unbind` and `forget`. Each can be repeated."""

    def __init__(self, host: Host, folders: Folders, driver: str) -> None:
        self._host = host
        self._cdi_folder = folders.cdi
        self._copies = folders.vfio_notes(driver)
        self._boot = host.boot_id()
        self.notes: dict[str, Note] = {}
        """Those of this boot, by the claim's UID."""
        self._newer: set[str] = set()
        for folder in self._copies:
            for path in folder.glob("*.json"):
                self._load(path)

    def is_bound(self, uid: str) -> bool:
        """If so, a pod may be using the functions."""
        note = self.notes.get(uid)
        return note is not None and note.bound and not self._strays(note)

    def taken_from(self, uid: str) -> list[str]:
        """The functions that were bound for the claim, and have left vfio-pci or the bus since."""
        note = self.notes.get(uid)
        return self._strays(note) if note and note.bound else []

    async def reserve(self, claim: Claim, wanted: Mapping[str, Collection[str]]) -> None:
        """Refuse functions that cannot be lent now, and note how the others are found.

        `wanted` has for each address the device nodes that its driver does not list in sysfs.
        """
        host = self._host
        addresses = {each: wanted.get(each, ()) for each in vfio.with_companions(host, wanted)}
        self._refuse_newer(claim.uid)
        for address in wanted:
            if not vfio.is_present(host, address):
                raise Problem(f"{address}: is gone from the PCI bus; see `dmesg` on the node")
            if obstacle := vfio.group_of(host, address).obstacle(addresses):
                raise Problem(f"{address} cannot be bound to {VFIO_DRIVER}: {obstacle}")
        await self._until_closed(addresses)
        for uid, other in self.notes.items():
            if uid != claim.uid and (both := sorted(addresses.keys() & other.addresses)):
                raise Problem(
                    f"{both[0]}: claim {other.claim} still has it through {VFIO_DRIVER}; "
                    f"claim {claim} gets it once that claim's pods are gone"
                )
        earlier = self.notes.get(claim.uid) or Note(str(claim), self._boot, ())
        new = (
            Loan(address, vfio.driver_of(host, address), vfio.override_of(host, address))
            for address in addresses
            if address not in earlier.addresses
        )
        await self._put(claim.uid, replace(earlier, loans=(*earlier.loans, *new), bound=False))

    async def bind(self, uid: str) -> None:
        note = self.notes[uid]
        if not vfio.is_loaded(self._host):
            await self._host.run(["modprobe", VFIO_DRIVER])
        await side_by_side(vfio.bind(self._host, address) for address in note.addresses)
        await self._put(uid, replace(note, bound=True))
        log.info("bound %s to %s", ", ".join(note.addresses), VFIO_DRIVER)

    async def unbind(self, uid: str) -> None:
        """Each function returns to the driver that it had."""
        self._refuse_newer(uid)
        if not (note := self.notes.get(uid)):
            return
        bound = set(note.addresses) - set(self._strays(note))
        await self._until_closed(dict.fromkeys(bound, ()))
        if note.bound:
            self.notes[uid] = replace(note, bound=False)
        # A GPU's driver looks for the card's audio function, so that one returns first.
        for loan in reversed(note.loans):
            await vfio.restore(self._host, loan.address, driver=loan.driver, override=loan.override)

    async def forget(self, uid: str) -> None:
        for address in self.notes[uid].addresses if uid in self.notes else ():
            await self._host.remove("vfio-forget", _info(self._cdi_folder, address), durable=False)
        for folder in self._copies:
            await self._host.remove("vfio-forget", folder / f"{uid}.json", durable=False)
        self.notes.pop(uid, None)

    async def rewrite(self, uid: str) -> None:
        """Write again whichever of the claim's files were deleted."""
        if note := self.notes.get(uid):
            files = [folder / f"{uid}.json" for folder in self._copies]
            files += (_info(self._cdi_folder, address) for address in note.addresses)
            if not all(path.exists() for path in files):
                await self._put(uid, note)

    def faults(self, held: Collection[str]) -> Iterator[str]:
        """For the audit. `held` are the UIDs of the claims that the ledger has with vfio."""
        for uid, note in sorted(self.notes.items()):
            if uid not in held:
                functions = ", ".join(note.addresses)
                yield f"claim {note.claim} has {functions} through {VFIO_DRIVER}, but no record"
            for address in self.taken_from(uid):
                yield f"claim {note.claim}: {stray_fault(self._host, address)}"
            for address in note.addresses if note.bound else ():
                group = vfio.group_of(self._host, address)
                if vfio.is_present(self._host, address) and (why := group.obstacle(note.addresses)):
                    yield f"claim {note.claim}: {address} is not isolated: {why}"

    def _strays(self, note: Note) -> list[str]:
        drivers = {address: vfio.driver_of(self._host, address) for address in note.addresses}
        return [address for address, driver in drivers.items() if driver != VFIO_DRIVER]

    async def _until_closed(self, functions: Mapping[str, Collection[str]]) -> None:
        """An unbind would hang in the kernel, past any timeout, until the device is closed."""
        deadline = asyncio.get_running_loop().time() + CLOSING_SECONDS
        while in_use := await threads.call(partial(_in_use, self._host, functions)):
            if asyncio.get_running_loop().time() > deadline:
                address, users = min(in_use.items())
                raise Problem(
                    f"{address}: is in use by {', '.join(users[:4])} on the node, and cannot "
                    "change hands until that has closed it; stop it"
                )
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _put(self, uid: str, note: Note) -> None:
        self.notes[uid] = note  # at once, so that no other claim passes `reserve` meanwhile
        for folder in self._copies:
            path = folder / f"{uid}.json"
            await self._host.write("vfio-note", path, msgspec.json.encode(note), durable=False)
        for address in note.addresses if note.bound else ():
            path, data = (
                _info(self._cdi_folder, address),
                msgspec.json.encode(device_info.of(address)),
            )
            await self._host.write("vfio-device-info", path, data, durable=False, mode=0o644)

    def _load(self, path: Path) -> None:
        try:
            data = path.read_bytes()
            if msgspec.json.decode(data, type=Versioned).version > VERSION:
                self._newer.add(path.stem)
            elif (note := msgspec.json.decode(data, type=Note)).boot == self._boot:
                self.notes.setdefault(path.stem, note)
        except (OSError, msgspec.DecodeError) as error:  # as a loss of power leaves it
            log.warning("the note %s cannot be read: %s", path, error)

    def _refuse_newer(self, uid: str) -> None:
        if uid in self._newer:
            raise Problem(
                f"a newer version of the agent bound this claim's devices to {VFIO_DRIVER}; "
                "run that version until the claim has ended"
            )


def stray_fault(host: Host, address: str) -> str:
    """What has become of a function that should be bound to vfio-pci."""
    if not vfio.is_present(host, address):
        return f"{address} is gone from the PCI bus"
    driver = vfio.driver_of(host, address) or "no driver"
    return f"{address} is bound to {driver}, not to {VFIO_DRIVER}"


def device_nodes(host: Host, address: str) -> tuple[DeviceNode, ...]:
    """The container gets its own copy of each, so any user there may open it."""
    if vfio.driver_of(host, address) != VFIO_DRIVER:
        raise Problem(f"{address}: is not bound to {VFIO_DRIVER}; delete the pod to bind it again")
    paths = (vfio.CONTAINER_NODE, vfio.group_of(host, address).node)
    return tuple(DeviceNode(path, permissions="rw", file_mode=0o666) for path in paths)


def info_mount(cdi_folder: Path, resource: str, address: str) -> Mount:
    """The function's device-info, where a device plugin leaves it on a node."""
    target = device_info.path(resource, address)
    return Mount(str(_info(cdi_folder, address)), target, ("bind", "ro"))


def findings(host: Host, what: str, obstacles: Mapping[str, str]) -> Iterator[Finding]:
    """For `drayard doctor`. `obstacles` has each device that is allowed vfio, by its label."""
    check = f"vfio for {what}"
    if usable := [label for label, obstacle in obstacles.items() if not obstacle]:
        yield Finding(check, "ok", f"{', '.join(usable)} can be bound to {VFIO_DRIVER}")
    for label, obstacle in obstacles.items():
        detail, _, cure = obstacle.partition("; ")
        if obstacle:
            yield Finding(check, "warning", f"{label}: {detail}", cure)
    if usable and not vfio.is_loaded(host):
        detail = f"the module {VFIO_DRIVER} is not loaded, so the first claim has to load it"
        yield Finding(check, "warning", detail, f"check that `modprobe {VFIO_DRIVER}` works")


def _in_use(host: Host, functions: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
    """By address, the processes that have a function open. It blocks."""
    numbers, open_groups = {}, set()
    for address, nodes in functions.items():
        if vfio.driver_of(host, address) == VFIO_DRIVER:
            if not vfio.is_open(host, group := vfio.group_of(host, address)):
                continue
            nodes = [group.node]
            open_groups.add(address)
        own = holders.numbers_under(host, f"{DEVICES}/{address}")
        numbers[address] = own | holders.numbers_of(host, nodes)
    found = holders.of(host, set[int]().union(*numbers.values()))
    users = {
        address: [process for process, opened in found.items() if opened & own]
        for address, own in numbers.items()
    }
    return {
        address: processes or ["a process"]
        for address, processes in users.items()
        if processes or address in open_groups
    }


def _info(cdi_folder: Path, address: str) -> Path:
    return cdi_folder / "drayard-vfio" / "device-info" / f"{address}.json"
