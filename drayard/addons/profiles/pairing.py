"""Pairing the GPUs of a claim that exists with its NICs or volumes, and undoing that."""

import re
from collections.abc import Iterator

from dra.base.errors import Invalid
from dra.slices import PCIE_ROOT, RAIL
from drayard.addons.profiles.claim_editor import ClaimEditor, Unit, named
from drayard.addons.profiles.profile import Document, at
from drayard.scheduling.validation import MOST_FREE_PAIRS

_RAIL = 'device.attributes["drayard.io"].rail'
_PIN = re.compile(re.escape(f"has({_RAIL}) && {_RAIL}") + r" % \d+ == \d+")


def nothing_to_pair() -> Invalid:
    return Invalid("pairing needs a GPU, and a NIC or a volume; add what is missing, or untick it")


def gpu_count(claim: ClaimEditor) -> int:
    demands = (claim.demands(unit[0])[0] for unit in claim.of_kind("gpu"))
    return sum(int(demand.get("count") or 1) for demand in demands)


def _pairings(claim: ClaimEditor) -> Iterator[tuple[Document, str]]:
    """The constraints that `--aligned` writes, each with the kind that it ties to a GPU."""
    kinds = {name: claim.kind(unit) for unit in claim.units() for name in unit}
    for constraint in claim.constraints:
        kind = {RAIL: "nic", PCIE_ROOT: "volume"}.get(constraint.get("matchAttribute", ""))
        if kind and {kinds.get(name) for name in named(constraint)} == {"gpu", kind}:
            yield constraint, kind


def partners(claim: ClaimEditor) -> dict[str, set[str]]:
    """By kind, the requests in pairs."""
    found: dict[str, set[str]] = {}
    for constraint, kind in _pairings(claim):
        found.setdefault(kind, set()).update(named(constraint))
    return found


def unpair(claim: ClaimEditor) -> None:
    pairings = [constraint for constraint, _ in _pairings(claim)]
    claim.constraints = [entry for entry in claim.constraints if entry not in pairings]
    paired = {name for constraint in pairings for name in named(constraint)}
    for demand in (demand for name in paired for demand in claim.demands(name)):
        selectors = demand.pop("selectors", None) or ()
        if rest := [s for s in selectors if not _PIN.fullmatch(at(s, "cel", "expression") or "")]:
            demand["selectors"] = rest


def pair(claim: ClaimEditor, before: dict[str, set[str]], *, had: int) -> None:
    """As `--aligned` does. `before` were in pairs until this edit, with `had` GPUs."""
    gpus = [name for unit in claim.of_kind("gpu") for name in _singly(claim, unit)]
    nics, volumes = _in_pairs(claim, "nic", before), _in_pairs(claim, "volume", before)
    if nics and "volume" not in before:
        volumes = []
    if not gpus or not (nics or volumes):
        raise nothing_to_pair()
    nics, volumes = (_deal(claim, units, len(gpus), had) for units in (nics, volumes))
    pinned = len(gpus) > 1 and bool(nics or len(gpus) > MOST_FREE_PAIRS)
    for number, gpu in enumerate(gpus):
        links = _links(claim, nics[number]) if nics else []
        disks = [name for (name,) in volumes[number :: len(gpus)]]
        for names, attribute in ((links, RAIL), (disks, PCIE_ROOT)):
            if names:
                claim.constraints.append({"requests": [gpu, *names], "matchAttribute": attribute})
        pin = {"cel": {"expression": f"has({_RAIL}) && {_RAIL} % {len(gpus)} == {number}"}}
        for demand in (demand for name in (gpu, *links) for demand in claim.demands(name)):
            if pinned:
                demand["selectors"] = [pin, *(demand.get("selectors") or ())]


def _singly(claim: ClaimEditor, unit: Unit) -> list[str]:
    """One request for each GPU."""
    demands = claim.demands(unit[0])
    counts = {int(demand.pop("count", None) or 1) for demand in demands}
    if len(counts) > 1 or any(demand.get("allocationMode") == "All" for demand in demands):
        raise Invalid(f"request {unit[0]} has no fixed number of GPUs, so they cannot be paired")
    return [name for (name,) in claim.resize([unit], counts.pop())]


def _in_pairs(claim: ClaimEditor, kind: str, before: dict[str, set[str]]) -> list[Unit]:
    units = claim.of_kind(kind)
    paired = [unit for unit in units if before.get(kind, set()) & {*unit}]
    return paired or (claim.first(kind) if kind == "nic" else units)


def _deal(claim: ClaimEditor, units: list[Unit], gpus: int, had: int) -> list[Unit]:
    """Enough for each GPU to have one. Only copies that were made for GPUs are ever removed."""
    alike = all(claim.are_alike(unit, units[0]) for unit in units)
    if units and alike and (len(units) < gpus or len(units) == had):
        return claim.resize(units, gpus)
    if 0 < len(units) < gpus:
        names = " and ".join(unit[0] for unit in units)
        raise Invalid(f"{names} differ, and cannot be dealt out to {gpus} GPUs; edit the claim")
    return units


def _links(claim: ClaimEditor, unit: Unit) -> list[str]:
    """An interface's NICs or VFs. Its network and its VLAN id are on no rail."""
    placeless = ("network.drayard.io", "vlan.drayard.io", "vxlan.drayard.io")
    links = [name for name in unit if claim.demands(name)[0]["deviceClassName"] not in placeless]
    if not links:
        raise Invalid(f"request {unit[0]} has a network and no NIC to pair; give it a bandwidth")
    return links
