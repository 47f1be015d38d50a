"""Each model's settings and state, as `drayard idle status` and the metrics show them."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from drayard.addons.idle import decision
from drayard.addons.idle.autoscalers import Autoscalers
from drayard.addons.idle.decision import State, Verdict
from drayard.addons.idle.report import Report
from drayard.addons.idle.settings import Settings, Tier
from drayard.addons.idle.workloads import Model, Workload


class WorkloadStatus(msgspec.Struct, frozen=True, rename="camel"):
    kind: str
    name: str
    replicas: int
    ready_replicas: int
    wakes_to: int | None
    left_alone: str | None
    held_services: tuple[str, ...]


class ModelStatus(msgspec.Struct, frozen=True, rename="camel"):
    model: str
    namespace: str
    enabled: bool
    enabled_from: Tier
    retention_seconds: int | float
    retention_from: Tier
    min_replicas: int
    state: State
    reason: str
    idle_seconds: float | None
    gpus_freed: int
    workloads: tuple[WorkloadStatus, ...]
    aliases: tuple[str, ...]


def statuses(
    workloads: Iterable[Workload],
    settings: Settings,
    autoscalers: Autoscalers,
    report: Report | None,
    *,
    now: datetime,
    named: Sequence[str] = (),
) -> list[ModelStatus]:
    """Every model that has a workload or an entry, or that is `named`."""
    models = decision.by_model(workloads)
    served = {(namespace, model.id) for model in models for namespace in ("", model.namespace)}
    unknown = set(named).difference(*map(decision.aliases, models.values()))
    for namespace, name in {*settings.entries, *(("", name) for name in unknown)} - served:
        if name:
            models[Model(namespace, name)] = []
    report = report if report and now < report.expires else None
    seen = {
        Model(observation.namespace, observation.model): Verdict(
            observation.state, observation.reason, observation.idle_seconds
        )
        for observation in (report.models if report else ())
    }
    unseen = Verdict(State.UNKNOWN, "not looked at yet" if report else "no controller reports")
    items = []
    for model, variants in sorted(models.items()):
        verdict = decision.state_without_metrics(variants, autoscalers) or seen.get(model, unseen)
        is_held = any(workload.held_services for workload in variants)
        if verdict.state is State.ASLEEP and not is_held:
            verdict = Verdict(State.ASLEEP, report.wake_trouble if report else unseen.reason)
        items.append(_status(model, variants, settings, autoscalers, verdict, now))
    return items


def _status(
    model: Model,
    variants: Sequence[Workload],
    settings: Settings,
    autoscalers: Autoscalers,
    verdict: Verdict,
    now: datetime,
) -> ModelStatus:
    setting = settings.of(model.namespace, model.id)
    seconds = setting.retention.seconds
    records = [record for workload in variants if (record := workload.asleep)]
    idle = verdict.idle_seconds
    if verdict.state is State.ASLEEP:
        idle = max(
            0.0, round((now - max(record.idle_since for record in records)).total_seconds(), 3)
        )
    return ModelStatus(
        model=model.id,
        namespace=model.namespace,
        enabled=setting.enabled,
        enabled_from=setting.enabled_from,
        retention_seconds=int(seconds) if seconds.is_integer() else seconds,
        retention_from=setting.retention_from,
        min_replicas=setting.min_replicas,
        state=verdict.state,
        reason=verdict.reason,
        idle_seconds=idle,
        gpus_freed=sum(record.gpus for record in records),
        workloads=tuple(
            WorkloadStatus(
                kind=workload.kind,
                name=workload.metadata.name,
                replicas=workload.spec.replicas,
                ready_replicas=workload.status.ready_replicas,
                wakes_to=workload.asleep.replicas if workload.asleep else None,
                left_alone=decision.why_left_alone(workload, autoscalers) or None,
                held_services=workload.held_services,
            )
            for workload in sorted(variants, key=str)
        ),
        aliases=decision.aliases(variants),
    )
