"""What a person asks of scale to zero. None of it needs a running controller."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, datetime

from dra.base import schema
from dra.base.errors import Invalid, Problem
from dra.kube.client import Kube
from dra.kube.errors import Conflict, Forbidden, NotFound
from dra.kube.events import Events
from dra.kube.objects import CONFIG_MAPS
from drayard.addons.idle import decision, report, settings, status, workloads
from drayard.addons.idle.autoscalers import list_autoscalers
from drayard.addons.idle.hold import withdrawal
from drayard.addons.idle.status import ModelStatus
from drayard.addons.idle.workloads import KINDS, MODEL_ID, Model, Workload, list_workloads

_ATTEMPTS = 5


async def find_config_namespace(kube: Kube) -> str:
    """That of the chart's controller, or else the one that a controller run from here takes."""
    with contextlib.suppress(Forbidden):
        found = await kube.list(KINDS["Deployment"], fields="metadata.name=drayard-controller")
        if len(found) > 1:
            names = ", ".join(deployment.metadata.namespace for deployment in found)
            raise Invalid(f"there is a controller in each of {names}; pass --config-namespace")
        if found:
            return found[0].metadata.namespace
    return kube.namespace


async def read_statuses(
    kube: Kube,
    models: Sequence[str],
    *,
    namespace: str,
    config_namespace: str,
    environment: Mapping[str, str],
) -> tuple[list[ModelStatus], list[str]]:
    """The status of `models`, or of all, and what the reader should know besides."""
    found, autoscalers, latest = await asyncio.gather(
        list_workloads(kube, namespace),
        list_autoscalers(kube, namespace),
        report.read(kube, config_namespace),
    )
    config_maps = [
        config_map
        for name in settings.CONFIG_MAP_NAMES
        if (config_map := await kube.find(CONFIG_MAPS, name, namespace=config_namespace))
    ]
    now = datetime.now(UTC)
    reporting = latest is not None and now < latest.expires
    switch = settings.read_switch(environment)
    if latest and (reporting or switch is None):
        switch = latest.switch
    known = settings.read(config_maps, switch=switch)

    remarks = [f"{entry.config_map.key}: {entry.message}" for entry in known.skipped]
    if not reporting:
        remarks.append(
            f"no controller reports in the namespace {config_namespace}, so nothing sleeps or "
            "wakes by itself; if its settings are elsewhere, pass --config-namespace"
        )
    items = [
        item
        for item in status.statuses(found, known, autoscalers, latest, now=now, named=models)
        if not models or not {item.model, *item.aliases}.isdisjoint(models)
        if not namespace or item.namespace in ("", namespace)
    ]
    return items, remarks


async def keep_awake(kube: Kube, namespace: str) -> None:
    """See to it that an uninstall which follows finds no held model on its way to sleep."""
    for workload in await list_workloads(kube, namespace):
        if workload.held_services:
            with contextlib.suppress(NotFound):
                await _restart_period(kube, workload)
    # A running controller does this too, so it is no loss if the caller may not.
    with contextlib.suppress(Forbidden):
        for found in await withdrawal.list_withdrawn(kube, namespace):
            with contextlib.suppress(NotFound):
                await withdrawal.put_back(kube, found)


async def _restart_period(kube: Kube, workload: Workload) -> None:
    name, namespace = workload.metadata.name, workload.metadata.namespace
    for _ in range(_ATTEMPTS):
        if not (workload.model and workload.spec.replicas):
            return
        try:
            await workloads.restart_period(kube, workload)
            return
        except Conflict:
            workload = await kube.get(workload.resource, name, namespace=namespace)


async def find_to_wake(
    kube: Kube, models: Sequence[str], namespace: str, *, several: bool
) -> list[Workload]:
    """The workloads of `models` or, where none is named, all that sleep."""
    found = await list_workloads(kube, namespace)
    if not models:
        return [workload for workload in found if workload.asleep]
    return choose(found, models, several=several)


def choose(found: Sequence[Workload], models: Sequence[str], *, several: bool) -> list[Workload]:
    """The variants of `models`, which are ids or aliases.

    Only with `several` may a model be in several namespaces.
    """
    known = decision.by_model(found)
    chosen: set[Model] = set()
    for name in models:
        called = [model for model in known if model.id == name] or [
            model for model in known if name in decision.aliases(known[model])
        ]
        chosen.update(called)
        namespaces = sorted({model.namespace for model in called})
        if not namespaces:
            cure = f"; {schema.suggest(name, (model.id for model in known))}" if known else ""
            raise Invalid(f"no workload has the annotation {MODEL_ID}: {name!r}{cure}")
        if len(namespaces) > 1 and not several:
            raise Invalid(f"{name!r} is in {', '.join(namespaces)}; choose with -n, or pass -A")
    return [workload for model in sorted(chosen) for workload in known[model]]


async def wake(
    kube: Kube, chosen: Sequence[Workload], *, dry_run: bool
) -> AsyncIterator[tuple[Workload, str]]:
    """What became of each. One that cannot be woken fails the whole, after the rest are done."""
    problems = []
    for workload in chosen:
        try:
            yield workload, await _wake(kube, workload, dry_run=dry_run)
        except Problem as problem:
            problems.append(problem)
    if problems:
        raise ExceptionGroup("not woken", problems)


async def _wake(kube: Kube, workload: Workload, *, dry_run: bool) -> str:
    name, namespace = workload.metadata.name, workload.metadata.namespace
    for _ in range(_ATTEMPTS):
        if workload.spec.replicas:
            return "is awake already"
        if not (record := workload.asleep):
            return f"is left alone: {decision.why_left_alone(workload, {})}"
        try:
            await workloads.scale(kube, workload, record.replicas, None, dry_run=dry_run)
        except Conflict:
            workload = await kube.get(workload.resource, name, namespace=namespace)
            continue
        change = f"scaled from 0 to {record.replicas}"
        if dry_run:
            return f"{change} (dry run)"
        await Events(kube, component="drayard").send(
            workload.resource, workload.metadata, "Woken", f"{change}: on request", warning=False
        )
        return change
    raise Problem(f"{workload} in {namespace} keeps changing; try again")
