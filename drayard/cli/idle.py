"""`drayard idle`"""

import asyncio
import os
from typing import TYPE_CHECKING

import click

from drayard.addons.idle.duration import format_duration
from drayard.cli import options
from drayard.cli import output as show

if TYPE_CHECKING:
    from drayard.addons.idle.status import ModelStatus

_HEADERS = ("namespace", "model", "enabled", "retention", "state", "idle", "gpus-freed")

_scope = options.together(
    click.argument("models", nargs=-1, metavar="[MODEL]..."),
    click.option(
        "-n", "--namespace", default="", metavar="NAME", help="Look only in this namespace."
    ),
    options.all_namespaces,
    options.cluster,
)


@click.group("idle")
def command() -> None:
    """Show and wake models that scale to zero. With no -n, it looks in all namespaces."""


@command.command()
@_scope
@click.option(
    "--config-namespace",
    metavar="NAME",
    envvar="DRAYARD_CONFIG_NAMESPACE",
    show_envvar=True,
    help="The namespace of the scale-to-zero ConfigMaps. The default is the controller's.",
)
@options.output()
def status(
    *,
    models: tuple[str, ...],
    namespace: str,
    all_namespaces: bool,
    kubeconfig: str | None,
    context: str | None,
    config_namespace: str | None,
    output: str | None,
) -> None:
    """Show each model's settings, where they come from, its idle time and the GPUs it freed."""
    from dra.kube.client import connect
    from drayard.addons.idle import commands

    async def read_statuses() -> tuple[list["ModelStatus"], list[str]]:
        async with connect(kubeconfig, context) as kube:
            return await commands.read_statuses(
                kube,
                models,
                namespace="" if all_namespaces else namespace,
                config_namespace=config_namespace or await commands.find_config_namespace(kube),
                environment=os.environ,
            )

    items, remarks = asyncio.run(read_statuses())
    for remark in remarks:
        show.remark(f"warning: {remark}")
    if output in ("json", "yaml"):
        show.document({"items": items}, output)
    elif not items:
        show.remark("No models found. A workload opts in with the annotation drayard.io/model-id.")
    elif output == "name":
        click.echo("\n".join(dict.fromkeys(show.plain(item.model) for item in items)))
    else:
        wide = output == "wide"
        headers = (*_HEADERS, *(("min", "workloads") if wide else ()), "reason")
        show.table(headers, (_row(item, wide=wide) for item in items))


@command.command()
@_scope
@click.option("--all", "every", is_flag=True, help="Wake every sleeping model.")
@options.dry_run
def wake(
    *,
    models: tuple[str, ...],
    namespace: str,
    all_namespaces: bool,
    kubeconfig: str | None,
    context: str | None,
    every: bool,
    dry_run: bool,
) -> None:
    """Scale sleeping models back to their earlier size, and restart their retention period."""
    if every == bool(models):
        raise click.UsageError("name a model, or else pass --all")
    from dra.kube.client import connect
    from drayard.addons.idle import commands

    async def run() -> None:
        async with connect(kubeconfig, context) as kube:
            where = "" if all_namespaces else namespace
            if every and not dry_run:
                await commands.keep_awake(kube, where)
            chosen = await commands.find_to_wake(kube, models, where, several=all_namespaces)
            if not chosen:
                show.remark("No model sleeps.")
            async for workload, outcome in commands.wake(kube, chosen, dry_run=dry_run):
                click.echo(f"{workload} in {workload.metadata.namespace} {outcome}")

    asyncio.run(run())


def _row(item: "ModelStatus", *, wide: bool) -> tuple[object, ...]:
    variants = ",".join(
        f"{workload.kind.lower()}/{workload.name}="
        f"{workload.ready_replicas}/{workload.wakes_to or workload.replicas}"
        for workload in item.workloads
    )
    return (
        item.namespace,
        item.model,
        f"{str(item.enabled).lower()} ({item.enabled_from})",
        f"{format_duration(item.retention_seconds)} ({item.retention_from})",
        item.state,
        None if item.idle_seconds is None else format_duration(int(item.idle_seconds)),
        item.gpus_freed,
        *((item.min_replicas, variants) if wide else ()),
        item.reason,
    )
