"""What a maintainer needs to understand a bug report, as one archive. It reads no Secret."""

import asyncio
import io
import platform
import tarfile
import time
from collections.abc import Awaitable, Mapping
from importlib.metadata import version
from typing import Any

import msgspec
import yaml

from agent import config as agent_config
from cni.api.network import NETWORKS
from dra.base import documents
from dra.base.errors import Invalid, Problem
from dra.kube import resources as api
from dra.kube.client import Kube, connect
from dra.kube.errors import NotServed
from dra.kube.objects import CONFIG_MAPS, NODES, PODS, Resource
from drayard.api.devicequota import DEVICE_QUOTAS
from drayard.doctor import rollout
from drayard.doctor.installation import DAEMON_SETS, DEPLOYMENTS
from drayard.doctor.redaction import Redactor
from drayard.explain.facts import gather
from drayard.explain.grouping import grouped
from drayard.scheduling import pods, taint_rules
from drayard.scheduling.components import Component, genuine
from drayard.scheduling.reasons import fold
from lvm.api.dataset import DATASETS
from lvm.api.logicalvolume import LOGICAL_VOLUMES
from lvm.api.objects import STORAGE_CLASSES, VOLUME_CLAIMS

_FOLDER = "drayard-bundle"
_OURS = "app.kubernetes.io/name=drayard"
_MOST_OBJECTS = 5000
_MOST_LOGS = _MOST_PODS = 20
_LOG_LINES, _LOG_BYTES = 2000, 2**20
_KEPT_METADATA = (
    *("name", "namespace", "uid", "generation", "labels", "finalizers", "ownerReferences"),
    *("creationTimestamp", "deletionTimestamp"),
)
_EVENT_QUERIES = (
    *(f"source=drayard-{component}" for component in ("agent", "controller")),
    *(f"reason={why}" for why in ("FailedPrepareDynamicResources", "FailedResourceClaimCreation")),
)

Json = dict[str, Any]


async def collect(findings: object, kubeconfig: str | None, context: str | None) -> bytes:
    """A gzipped tar. What cannot be read is named in its `about.yaml`, and is no error."""
    bundle = _Bundle()
    bundle.files["doctor.yaml"] = msgspec.to_builtins(findings)
    try:
        async with connect(kubeconfig, context) as kube:
            await bundle.read(kube)
    except Problem as error:
        bundle.missing.append(f"the cluster: {error}")
    return bundle.archive()


class _Bundle:
    def __init__(self) -> None:
        self.missing: list[str] = []
        self._about: Json = {
            "version": 1,
            "drayard": version("drayard"),
            "python": platform.python_version(),
            "missing": self.missing,
        }
        self.files: Json = {"about.yaml": self._about}
        self._redactor = Redactor()

    async def read(self, kube: Kube) -> None:
        server = await kube.read("/version", Json)
        self._about["kubernetes"] = server.get("gitVersion")
        rules = taint_rules.resource(int(server["minor"].rstrip("+")))
        whole: list[Resource[Any]] = [NODES, api.SLICES, api.DEVICE_CLASSES, rules, api.CLAIMS]
        whole += [
            NETWORKS,
            STORAGE_CLASSES,
            VOLUME_CLAIMS,
            LOGICAL_VOLUMES,
            DATASETS,
            DEVICE_QUOTAS,
        ]
        parts = {
            **{kind.plural: self._objects(kube, kind) for kind in whole},
            **{
                kind.plural: self._objects(kube, kind, labels=_OURS)
                for kind in (DAEMON_SETS, DEPLOYMENTS, PODS)
            },
            **{query: self._objects(kube, pods.EVENTS, fields=query) for query in _EVENT_QUERIES},
            "configs": self._configs(kube),
            "logs": self._logs(kube),
            "why": self._pending(kube),
        }
        await asyncio.gather(*(self._attempt(name, part) for name, part in parts.items()))

    def archive(self) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for name, content in sorted(self.files.items()):
                clean = self._redactor.scrub(content)
                if not isinstance(clean, str):
                    clean = yaml.dump(clean, Dumper=yaml.CSafeDumper, sort_keys=False, width=200)
                entry, data = tarfile.TarInfo(f"{_FOLDER}/{name}"), clean.encode(errors="replace")
                entry.size, entry.mtime = len(data), int(time.time())
                archive.addfile(entry, io.BytesIO(data))
        return packed.getvalue()

    async def _attempt(self, name: str, part: Awaitable[None]) -> None:
        try:
            await part
        except NotServed:
            pass
        except Problem as error:
            self.missing.append(f"{name}: {error}")

    async def _objects(
        self, kube: Kube, kind: Resource[Any], *, labels: str = "", fields: str = ""
    ) -> None:
        """Those past the limit are read too, since a log may quote their secrets."""
        count = 0
        async for page in kube.pages(kind.read_as(Json), labels=labels, fields=fields):
            kept = self.files.setdefault(f"objects/{kind.plural}.yaml", [])
            for item in page.items:
                redacted = self._redactor.redact(_without_extras(item, kind))
                kept += [redacted] if (count := count + 1) <= _MOST_OBJECTS else []
        if count > _MOST_OBJECTS:
            self.missing.append(f"{kind.plural}: all but the first {_MOST_OBJECTS} of {count}")

    async def _configs(self, kube: Kube) -> None:
        for name in ("drayard-agent", "drayard-controller"):
            for found in await kube.list(CONFIG_MAPS, fields=f"metadata.name={name}"):
                text = found.data.get("config.yaml", "")
                self.files[f"configs/{found.metadata.key}.yaml"] = self._config(name, text)

    def _config(self, name: str, text: str) -> object:
        """Without its comments. Of a file with a mistake, no key is known to be harmless."""
        document = None
        try:
            document = documents.parse(text.encode(), source=name)
            if name == "drayard-agent":
                agent_config.parse(document, name)
            else:
                rollout.parse_controller_config(document, name)
        except Invalid as error:
            redacted = self._redactor.redact(text if document is None else document, free_form=True)
            return {"refused": str(error), "config": redacted}
        return self._redactor.redact(document)

    async def _logs(self, kube: Kube) -> None:
        """Of the pods in trouble first, then the controller's, then this many agents'."""
        found = genuine(await kube.list(PODS.read_as(Component), labels=_OURS))
        found.sort(
            key=lambda pod: (
                pod.is_ready,
                not pod.container.restart_count,
                "agent" in pod.metadata.name,
            )
        )
        if len(found) > _MOST_LOGS:
            self.missing.append(f"logs: all but those of {_MOST_LOGS} of {len(found)} pods")
        await asyncio.gather(
            *(
                self._attempt(f"the log of {pod.metadata.key}", self._log(kube, pod, previous))
                for pod in found[:_MOST_LOGS]
                for previous in {False, bool(pod.container.restart_count)}
            )
        )

    async def _log(self, kube: Kube, pod: Component, previous: bool) -> None:
        query = {"tailLines": _LOG_LINES, "limitBytes": _LOG_BYTES, "previous": previous}
        log = await kube.log(
            pod.metadata, {key: str(value).lower() for key, value in query.items()}
        )
        name = f"{pod.node}_{pod.metadata.name}{'_previous' if previous else ''}"
        self.files[f"logs/{name}.log"] = log.decode(errors="replace")

    async def _pending(self, kube: Kube) -> None:
        pending = await kube.list(pods.PODS, fields="status.phase=Pending")
        waiting = [pod for pod in pending if pod.spec.resource_claims or pod.pvcs][:_MOST_PODS]
        answers = grouped(await gather(kube, kube.namespace, waiting), waiting) if waiting else []
        self.files["why.yaml"] = msgspec.json.decode(
            msgspec.json.encode(
                [msgspec.structs.asdict(each) | {"nodes": fold(each.nodes)} for each in answers]
            )
        )


def _without_extras(item: Json, kind: Resource[Any]) -> Json:
    """An annotation may hold anything, such as the whole object as it was last applied."""
    metadata: Mapping[str, Any] = item["metadata"]
    item["metadata"] = {key: metadata[key] for key in _KEPT_METADATA if key in metadata}
    item.get("spec", {}).get("template", {}).pop("metadata", None)
    if kind is NODES:
        item.get("status", {}).pop("images", None)
        item["metadata"]["annotations"] = {
            key: text
            for key, text in metadata.get("annotations", {}).items()
            if key.partition("/")[0].endswith(("drayard.io", "topolvm.io"))
        }
    return item
