"""`drayard why`"""

import asyncio
import gc
from collections.abc import Iterator

import click

from dra.kube.client import connect
from drayard.cli import options, verdicts
from drayard.cli import output as show
from drayard.explain import subjects
from drayard.scheduling import timeline
from drayard.scheduling.explanation import Explanation
from drayard.scheduling.formatting import counted, short_list


@click.command("why")
@click.argument("words", nargs=-1, metavar="[POD | KIND/NAME]")
@options.namespace
@options.all_namespaces
@options.output("wide", "json", "yaml")
@options.cluster
def command(
    *,
    words: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Explain what a pod, a workload or a PVC waits for, and what would fix that.

    KIND is pvc, deployment, statefulset, job, daemonset or replicaset. With no name, it explains
    every Pending pod of the namespace. Nodes with the same reason share a line; -o wide gives each
    its own. For a pod that has started, it gives the time that each stage took.
    """
    if words and all_namespaces:
        raise click.UsageError("an object is in one namespace; give -n, or leave out its name")
    if len(words) > 2:
        raise click.UsageError("name one object, as POD or as KIND/NAME")

    gc.set_threshold(200_000)  # a large cluster is many objects and no garbage

    async def run() -> list[Explanation]:
        async with connect(kubeconfig, context) as kube:
            home = namespace or kube.namespace
            if words:
                return await subjects.explain(kube, "/".join(words), home)
            return await subjects.explain_pending(kube, home, all_namespaces=all_namespaces)

    answers = asyncio.run(run())
    if output in ("json", "yaml"):
        head = {"apiVersion": "cli.drayard.io/v1alpha1", "kind": "ExplanationList"}
        show.document({**head, "items": answers}, output)
    elif not answers:
        show.remark("No pod is Pending.")
    else:
        click.echo("\n\n".join(_text(answer, wide=output == "wide") for answer in answers))


def _text(answer: Explanation, *, wide: bool) -> str:
    lines = [show.plain(answer.summary)]
    if names := [key.partition("/")[2] for key in answer.alike]:
        listed = short_list(names, len(names) if wide else 4)
        lines.append(f"the same goes for {counted(len(names), 'more pod')}: {listed}")
    lines += verdicts.of_reasons(answer.reasons)
    lines += map(show.plain, _stages(answer))
    lines += verdicts.of_nodes(answer.nodes, wide=wide)
    lines += map(show.plain, answer.remarks)
    if answer.scheduler and (wide or answer.state != "blocked"):
        lines.append(show.plain(f"the scheduler last said: {answer.scheduler}"))
    return "\n".join(lines)


def _stages(answer: Explanation) -> Iterator[str]:
    spelt = ", ".join(f"{stage.name} {timeline.spell(stage.seconds)}" for stage in answer.stages)
    if len(answer.stages) > 1:
        total = timeline.spell(sum(stage.seconds for stage in answer.stages))
        yield f"it took {total} to start: {spelt}"
    elif spelt:
        yield f"of its start, only one time is known: {spelt}"
    yield from (f"  {stage.name}: {stage.delay}" for stage in answer.stages if stage.delay)
