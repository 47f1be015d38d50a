"""A claim's opaque parameters for this driver. None is ignored in silence."""

from typing import Literal

from dra.base import schema
from dra.base.errors import Invalid
from dra.claim import Allocation, Claim
from gpu import DRIVER

API_VERSION = "gpu.drayard.io/v1alpha1"
KIND = "Gpu"


class Parameters(schema.Parameters, frozen=True):
    api_version: Literal["gpu.drayard.io/v1alpha1"]
    kind: Literal["Gpu"]
    vfio: bool | None = None
    """Bind the GPU to vfio-pci for the claim, as a virtual machine needs."""


def validate(parameters: object) -> Parameters | None:
    """The `opaque.parameters` of one config entry; None where they are empty."""
    if not parameters:
        return None
    if not isinstance(parameters, dict) or parameters.get("kind", KIND) != KIND:
        raise Invalid(
            f"{DRIVER} takes no parameters but those of the kind {KIND}; remove this config entry. "
            "Choose a GPU with a selector, and share one with gpus.share in the agent's config"
        )
    return schema.convert(parameters, Parameters, source="parameters")


def wants_vfio(claim: Claim, allocation: Allocation) -> bool:
    parsed = (validate(config.parameters) for config in claim.configs_for(allocation))
    said = {entry.vfio for entry in parsed if entry and entry.vfio is not None}
    if len(said) > 1:
        raise Invalid(
            f"claim {claim}, request {allocation.request}: vfio is both true and false, in its "
            "config entries and its DeviceClass; keep one"
        )
    return True in said
