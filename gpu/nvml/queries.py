"""The calls into NVML about one GPU. Only the probe imports this."""

from collections.abc import Callable
from typing import Any, TypeVar

import pynvml as nvml

from gpu.nvml.report import Board, Mig
from gpu.reading import Memory, Reading

T = TypeVar("T")
Handle = Any

_FATAL = (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)
_ABSENT = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_ARCHITECTURES = {
    value: name.removeprefix("NVML_DEVICE_ARCH_").title().replace("Ada", "Ada Lovelace")
    for name, value in vars(nvml).items()
    if name.startswith("NVML_DEVICE_ARCH_") and not name.endswith("UNKNOWN")
}
_RECOVERIES: dict[int, str] = {
    value: name.removeprefix("NVML_GPU_RECOVERY_ACTION_")
    for name, value in vars(nvml).items()
    if name.startswith("NVML_GPU_RECOVERY_ACTION_")
}


def optional(query: Callable[..., T], *arguments: object) -> T | None:
    """A query that fails costs one value, unless its error says that the GPU itself has failed."""
    try:
        return query(*arguments)
    except nvml.NVMLError as error:
        if error.value in _FATAL:
            raise
        return None
    except UnicodeDecodeError:
        return None


def board(handle: Handle, linked: tuple[str, ...]) -> Board:
    rows = optional(nvml.nvmlDeviceGetRemappedRows, handle)
    return Board(
        uuid=nvml.nvmlDeviceGetUUID(handle),
        name=optional(nvml.nvmlDeviceGetName, handle),
        minor=optional(nvml.nvmlDeviceGetMinorNumber, handle),
        memory=_memory(handle),
        architecture=_ARCHITECTURES.get(optional(nvml.nvmlDeviceGetArchitecture, handle)),
        capability=optional(nvml.nvmlDeviceGetCudaComputeCapability, handle),
        linked=linked,
        migs=_migs(handle),
        recovery=_recovery(handle),
        remapping=bool(rows and (rows[2] or rows[3])),
    )


def reading(handle: Handle, xids: int) -> Reading:
    rates = optional(nvml.nvmlDeviceGetUtilizationRates, handle)
    power = optional(nvml.nvmlDeviceGetPowerUsage, handle)
    limit = optional(nvml.nvmlDeviceGetEnforcedPowerLimit, handle)

    def ecc(kind: int) -> int | None:
        return optional(nvml.nvmlDeviceGetTotalEccErrors, handle, kind, nvml.NVML_VOLATILE_ECC)

    return Reading(
        utilization=rates.gpu / 100 if rates else None,
        memory=_memory_use(handle),
        power=None if power is None else power / 1000,
        power_limit=None if limit is None else limit / 1000,
        temperature=optional(nvml.nvmlDeviceGetTemperature, handle, nvml.NVML_TEMPERATURE_GPU),
        errors={
            "ecc_corrected": ecc(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
            "ecc_uncorrected": ecc(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
            "pcie_replay": optional(nvml.nvmlDeviceGetPcieReplayCounter, handle),
            "xid": xids,
        },
        partitions={
            nvml.nvmlDeviceGetUUID(mig): _memory_use(mig) for mig in _mig_handles(handle) or ()
        },
    )


def nvlink(handle: Handle, other: Handle) -> bool:
    try:
        status = nvml.nvmlDeviceGetP2PStatus(handle, other, nvml.NVML_P2P_CAPS_INDEX_NVLINK)
    except nvml.NVMLError:
        return False  # it may be the other one that is lost
    return bool(status == nvml.NVML_P2P_STATUS_OK)


def _memory(handle: Handle) -> int | None:
    info = optional(nvml.nvmlDeviceGetMemoryInfo, handle)
    return (info.total or None) if info else None


def _memory_use(handle: Handle) -> Memory:
    """As nvidia-smi has it. The first version of the call counts the driver's reserve as used."""
    info = optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
    info = info or optional(nvml.nvmlDeviceGetMemoryInfo, handle)
    return Memory(info.used, info.total) if info and info.total else Memory()


def _recovery(handle: Handle) -> str:
    field = nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
    values = optional(nvml.nvmlDeviceGetFieldValues, handle, [field])
    if not values or values[0].nvmlReturn or not (action := values[0].value.uiVal):
        return ""
    return _RECOVERIES.get(action, f"action {action}")


def _migs(handle: Handle) -> tuple[Mig, ...] | None:
    handles = _mig_handles(handle)
    return None if handles is None else tuple(map(_mig, handles))


def _mig_handles(handle: Handle) -> list[Handle] | None:
    """Errors count here: a GPU whose mode is in doubt must not be offered whole."""
    if not (_unless(_ABSENT, nvml.nvmlDeviceGetMigMode, handle) or [False])[0]:
        return None
    empty = (nvml.NVML_ERROR_NOT_FOUND,)
    slots = (
        _unless(empty, nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index)
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    )
    return [slot for slot in slots if slot]


def _mig(handle: Handle) -> Mig:
    attributes = optional(nvml.nvmlDeviceGetAttributes, handle)
    return Mig(
        uuid=nvml.nvmlDeviceGetUUID(handle),
        name=optional(nvml.nvmlDeviceGetName, handle),
        gpu_instance=optional(nvml.nvmlDeviceGetGpuInstanceId, handle),
        memory=_memory(handle),
        multiprocessors=attributes.multiprocessorCount if attributes else None,
        compute_instance=optional(nvml.nvmlDeviceGetComputeInstanceId, handle),
    )


def _unless(codes: tuple[int, ...], query: Callable[..., T], *arguments: object) -> T | None:
    try:
        return query(*arguments)
    except nvml.NVMLError as error:
        if error.value in codes:
            return None
        raise
