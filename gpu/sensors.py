"""Readings of AMD's and Intel's GPUs from sysfs. They block, for ever if the GPU has hung."""

import re
import time
from collections.abc import Iterator
from pathlib import PurePosixPath

from dra.host.tree import Tree
from gpu.reading import Memory, Reading

_SAMPLE_SECONDS = 0.25
_MILLI, _MICRO = 1e3, 1e6


def amd(tree: Tree, card: PurePosixPath) -> Reading | None:
    if _is_suspended(tree, card):
        return Reading(utilization=0)
    ras = dict(re.findall(r"(?m)^(\w+): (\d+)$", tree.read(card / "ras/umc_err_count") or ""))
    reading = Reading(
        utilization=_scaled(tree.read_int(card / "gpu_busy_percent"), 100),
        memory=Memory(
            tree.read_int(card / "mem_info_vram_used"), tree.read_int(card / "mem_info_vram_total")
        ),
        power=_scaled(_sensor(tree, card, "power1_input", "power1_average"), _MICRO),
        power_limit=_scaled(_sensor(tree, card, "power1_cap"), _MICRO),
        # The MI300 has no sensor at the edge of the die, only the one at its hottest spot.
        temperature=_scaled(_sensor(tree, card, "temp1_input", "temp2_input"), _MILLI),
        errors={
            "ecc_corrected": int(ras["ce"]) if "ce" in ras else None,
            "ecc_uncorrected": int(ras["ue"]) if "ue" in ras else None,
            "pcie_replay": tree.read_int(card / "pcie_replay_count"),
        },
    )
    return reading if (reading.utilization, reading.memory.used) != (None, None) else None


def intel(tree: Tree, card: PurePosixPath) -> Reading | None:
    """Its drivers only count up energy and time asleep, so both are read twice.

    A GPU counts as busy while it is awake.
    """
    if _is_suspended(tree, card):
        return Reading(utilization=0)
    files = list(_sleep_counters(tree, card))

    def counters() -> tuple[float, list[int | None]]:
        energy = _sensor(tree, card, "energy1_input", "energy2_input")
        return time.monotonic(), [energy, *map(tree.read_int, files)]

    started, before = counters()
    time.sleep(_SAMPLE_SECONDS)
    ended, after = counters()
    power, *asleep = (
        None if old is None or new is None or new < old else (new - old) / (ended - started)
        for old, new in zip(before, after, strict=True)
    )
    awake = [max(1 - rate / _MILLI, 0) for rate in asleep if rate is not None]
    return Reading(
        utilization=max(awake, default=None),
        power=_scaled(power, _MICRO),
        power_limit=_scaled(_sensor(tree, card, "power1_max", "power1_cap") or None, _MICRO),
        temperature=_scaled(_sensor(tree, card, "temp1_input", "temp2_input"), _MILLI),
    )


def _sleep_counters(tree: Tree, card: PurePosixPath) -> Iterator[PurePosixPath]:
    """One for each graphics tile, in milliseconds."""
    for node in _numbered(tree, card / "drm", "card"):  # i915
        for tile in _numbered(tree, node / "gt", "gt"):
            if tree.read(tile / "rc6_enable") != "0":
                yield tile / "rc6_residency_ms"
    for tile in _numbered(tree, card, "tile"):  # xe
        yield from (part / "gtidle/idle_residency_ms" for part in _numbered(tree, tile, "gt"))


def _is_suspended(tree: Tree, card: PurePosixPath) -> bool:
    """Then a read fails, or wakes it."""
    return tree.read(card / "power/runtime_status") == "suspended"


def _sensor(tree: Tree, card: PurePosixPath, *names: str) -> int | None:
    """The first of these hwmon files that has a value."""
    monitors = _numbered(tree, card / "hwmon", "hwmon")
    values = (tree.read_int(monitor / name) for name in names for monitor in monitors)
    return next((value for value in values if value is not None), None)


def _numbered(tree: Tree, folder: PurePosixPath, stem: str) -> list[PurePosixPath]:
    return [folder / name for name in tree.list(folder) if re.fullmatch(rf"{stem}\d+", name)]


def _scaled(value: float | None, divisor: float) -> float | None:
    return None if value is None else value / divisor
