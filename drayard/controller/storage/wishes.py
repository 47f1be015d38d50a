"""What a PVC asks of this driver, and which volumes a pod has. No I/O."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from dra.errors import Invalid
from dra.kube.objects import Object, Resource, Struct
from dra.schema import unknown_key
from lvm import sizes
from lvm.csi import inline
from lvm.names import Domain
from lvm.persistent import ClaimSpec, CsiSource, StorageClass

_FS_TYPE = "csi.storage.k8s.io/fstype"


@dataclass(frozen=True)
class Wish:
    device_class: str
    """Empty for the default class."""
    size: int
    content: sizes.Content = "ext4"
    option_class: str = ""


def wish(claim: ClaimSpec, storage_class: StorageClass, domain: Domain) -> Wish:
    if claim.data_source or claim.data_source_ref:
        raise Invalid(
            "snapshots and clones are not supported, and an empty volume is no answer to a "
            "dataSource; make the PVC without one, and copy the data in"
        )
    if claim.selector or claim.volume_attributes_class_name:
        raise Invalid("selector and volumeAttributesClassName are not supported; drop them")
    if not set(claim.access_modes) <= {"ReadWriteOnce", "ReadWriteOncePod"}:
        raise Invalid("a volume is on one node; use ReadWriteOnce or ReadWriteOncePod")
    parameters, known = storage_class.parameters, (domain.class_key, domain.option_class_key)
    for key in parameters:
        if "topolvm" in key and key not in known:
            name = storage_class.metadata.name
            raise Invalid(f"StorageClass {name}: parameters: {unknown_key(key, known)}")
    content: sizes.Content = "block"
    if claim.volume_mode != "Block":
        content = sizes.filesystem(parameters.get(_FS_TYPE, ""))
    return Wish(
        device_class=parameters.get(domain.class_key, ""),
        size=max(claim.request or sizes.DEFAULT, sizes.MINIMUM[content]),
        content=content,
        option_class=parameters.get(domain.option_class_key, ""),
    )


def wish_if_ours(
    claim: ClaimSpec, storage_class: StorageClass | None, domain: Domain
) -> Wish | None:
    """None too for a PVC that will be refused, since that one takes no space."""
    if storage_class and storage_class.provisioner == domain.name:
        with contextlib.suppress(Invalid):
            return wish(claim, storage_class, domain)
    return None


class _Named(Struct, frozen=True):
    claim_name: str


class _Template(Struct, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class _Ephemeral(Struct, frozen=True):
    volume_claim_template: _Template = _Template()


class _Volume(Struct, frozen=True):
    name: str = ""
    persistent_volume_claim: _Named | None = None
    ephemeral: _Ephemeral | None = None
    csi: CsiSource | None = None


class _PodClaim(Struct, frozen=True):
    resource_claim_name: str = ""


class _PodSpec(Struct, frozen=True):
    volumes: tuple[_Volume, ...] = ()
    resource_claims: tuple[_PodClaim, ...] = ()


class _PodStatus(Struct, frozen=True):
    resource_claim_statuses: tuple[_PodClaim, ...] = ()


class Pod(Object, frozen=True):
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()

    @property
    def pvcs(self) -> dict[str, ClaimSpec | None]:
        """By name. An ephemeral volume comes with its template, as its PVC may not exist yet."""
        found: dict[str, ClaimSpec | None] = {}
        for one in self.spec.volumes:
            if one.persistent_volume_claim:
                found[one.persistent_volume_claim.claim_name] = None
            elif one.ephemeral:
                found[f"{self.metadata.name}-{one.name}"] = one.ephemeral.volume_claim_template.spec
        return found

    @property
    def resource_claims(self) -> list[str]:
        entries = (*self.spec.resource_claims, *self.status.resource_claim_statuses)
        return sorted({one.resource_claim_name for one in entries} - {""})

    def inline_wishes(self, domain: Domain) -> Iterator[Wish]:
        for one in self.spec.volumes:
            if one.csi and one.csi.driver == domain.name:
                attributes = one.csi.volume_attributes
                with contextlib.suppress(Invalid):  # the kubelet will report it
                    size = inline.size(attributes, one.csi.fs_type, domain)
                    yield Wish(attributes.get(domain.class_key, ""), size)


PODS = Resource("v1", "Pod", "pods", Pod)
