"""Checking a file's claims: their errors and, with a cluster, the nodes on which they fit now."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from cni import DRIVER as NETWORK_DRIVER
from cni.config import Config
from dra.base.errors import Invalid
from dra.kube import errors
from dra.kube.client import Kube, connect
from dra.kube.objects import Toleration
from drayard.input_files import read_documents
from drayard.scheduling import datasets, manifests, network_access, vfio_access
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.fit import fit, impossible
from drayard.scheduling.loading import EVERYTHING, NETWORK_PARTS, load
from drayard.scheduling.manifests import Manifest
from drayard.scheduling.pods import PodSpec
from drayard.scheduling.reasons import Fit, Reason
from drayard.scheduling.requests import demands
from drayard.scheduling.validation import claim_errors, claim_warnings

# A claim has no say in a node's taints, so those are left to the pod.
_ANY_POD = PodSpec(tolerations=(Toleration(operator="Exists"),))


class Result(NamedTuple):
    manifest: Manifest
    errors: Sequence[str]
    warnings: Sequence[str] = ()
    fits: Sequence[Fit] | None = None
    """Each node's verdict. None offline, and for a claim with errors."""


class Check:
    def __init__(self, filename: str, config_file: Path | None) -> None:
        documents = read_documents(filename)
        self._manifests = list(manifests.claims_in(documents))
        self._networks = {found.metadata.name: found for found in manifests.networks_in(documents)}
        if not self._manifests:
            raise Invalid(f"{filename}: holds no ResourceClaim and no ResourceClaimTemplate")
        self._network_config = _network_config(config_file) if config_file else None

    def offline(self) -> list[Result]:
        return [self._check(manifest, Cluster(), []) for manifest in self._manifests]

    async def online(
        self,
        kubeconfig: str | None,
        context: str | None,
        namespace: str | None,
        remark: Callable[[str], None],
    ) -> tuple[list[Result], list[str]]:
        """The results, and what could not be seen of the cluster."""
        async with connect(kubeconfig, context) as kube:
            home = namespace or kube.namespace
            cluster = await load(kube, namespace=home, parts=(*EVERYTHING, "datasets"), required=())
            refusals = [await _dry_run(kube, claim, home, remark) for claim in self._manifests]
        cluster = replace(
            cluster,
            agents_file=self._network_config,
            networks={**self._networks, **cluster.networks},
            uncreated=frozenset(
                () if "networks" in cluster.unseen else self._networks.keys() - cluster.networks
            ),
        )
        results = [
            self._check(manifest, cluster, refused, manifest.namespace or home)
            for manifest, refused in zip(self._manifests, refusals, strict=True)
        ]
        remarks = cluster.remarks
        if cluster.unseen & {*NETWORK_PARTS} and any(map(_joins_a_network, results)):
            remarks.append(
                "partial answer: you may not list both Networks and the agents' ConfigMap, so a "
                "closed network or a wrong pin may go unnoticed"
            )
        return results, remarks

    def _check(
        self, manifest: Manifest, cluster: Cluster, refused: list[str], namespace: str = ""
    ) -> Result:
        """Offline, there is no `namespace`."""
        online = bool(namespace)
        try:
            spec = manifest.spec()
            claims = {str(manifest): spec}
            # What the API server refuses, such as a selector that costs too much, is not run.
            known = Cluster() if refused else cluster
            devices = [*known.devices, *known.known_networks.in_force]
            found = claim_errors(spec, known.classes, devices, self._config_in(known))
            found, reasons = found or refused, []
            if online and not found:
                reasons = [
                    *impossible(cluster, claims),
                    *datasets.obstacles(cluster, namespace, spec),
                    *vfio_access.obstacles(cluster, spec),
                    *network_access.obstacles(cluster, namespace, spec),
                ]
                found = [_sentence(reason) for reason in reasons if not reason.doubt]
            if found:
                return Result(manifest, found)
            warnings = list(claim_warnings(spec, cluster.classes, cluster.devices))
            warnings += map(_sentence, reasons)
        except Invalid as error:
            return Result(manifest, [str(error)])
        return Result(manifest, [], warnings, fit(cluster, _ANY_POD, claims) if online else None)

    def _config_in(self, cluster: Cluster) -> Config | None:
        """A part of the networks would make the rest look like mistakes."""
        networks = cluster.known_networks
        return (
            networks.config
            if networks.file and "networks" not in cluster.unseen
            else self._network_config
        )


def _joins_a_network(result: Result) -> bool:
    requests = () if result.errors else result.manifest.spec().devices.requests
    classes = (each.device_class_name for request in requests for each in demands(request).values())
    return "network.drayard.io" in classes


def _sentence(reason: Reason) -> str:
    return f"{reason.text}; {reason.fix}".removesuffix("; ")


async def _dry_run(
    kube: Kube, manifest: Manifest, namespace: str, remark: Callable[[str], None]
) -> list[str]:
    """What the API server and its admission policies say."""
    metadata = {**manifest.metadata, "resourceVersion": None}
    metadata["namespace"] = manifest.namespace or namespace
    try:
        await kube.create(
            manifest.resource, manifest.document | {"metadata": metadata}, dry_run=True
        )
    except errors.Conflict:
        pass  # it has passed validation, and exists already
    except (errors.Forbidden, errors.NotFound) as error:
        remark(f"the API server has not checked {manifest}: {error}")
    except errors.Unavailable:
        raise
    except errors.ApiError as error:
        causes = [f"{cause.field}: {cause.message}".removeprefix(": ") for cause in error.causes]
        return [" ".join(text.split()) for text in causes or [str(error)]]
    return []


def _network_config(path: Path) -> Config:
    from agent import config  # it imports every driver

    return cast(Config, config.load(path)[NETWORK_DRIVER])
