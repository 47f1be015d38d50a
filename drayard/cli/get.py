"""`drayard get`"""

import asyncio
import gc
import sys
from collections.abc import Sequence
from typing import Any

import click

from dra.base.schema import suggest
from dra.kube.client import Kube, connect
from dra.kube.label_selectors import label_selector
from drayard.cli import options
from drayard.cli import output as show
from drayard.scheduling import queries
from drayard.scheduling.queries import Query
from drayard.scheduling.tables import Row, Table

_KINDS = ("device", "node", "claim", "volume", "network", "dataset")


def kind_and_names(words: Sequence[str], *others: str) -> tuple[str, list[str]]:
    """From `devices a b`, or from `device/a device/b`, which is what `-o name` prints."""
    first, slash, _ = words[0].partition("/")
    kind = first.lower().removesuffix("s")
    if kind not in _KINDS:
        known = [*(f"{name}s" for name in _KINDS), *others]
        raise click.UsageError(f"there is no kind {first!r}; {suggest(first, known)}")
    return kind, [word.removeprefix(f"{first}/") for word in (words if slash else words[1:])]


def _complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    kinds = [f"{kind}s" for kind in _KINDS] + ["usage"] * (context.command.name == "get")
    return [kind for kind in kinds if kind.startswith(typed) and not context.params.get("words")]


what = click.argument(
    "words", nargs=-1, required=True, metavar="KIND [NAME]...", shell_complete=_complete
)


@click.command("get")
@what
@click.option("--node", metavar="NAME", help="Show only what is on this node.")
@options.namespace
@options.all_namespaces
@options.selector
@options.output()
@click.option("-w", "--watch", is_flag=True, help="Keep watching, and print each row that changes.")
@click.option("--no-headers", is_flag=True, help="Do not print the table's header.")
@options.cluster
def command(
    *,
    words: tuple[str, ...],
    node: str | None,
    namespace: str | None,
    all_namespaces: bool,
    selector: str,
    output: str | None,
    watch: bool,
    no_headers: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """List devices, nodes, claims, volumes, networks or datasets, and who holds what.

    It shows the devices of every DRA driver. -l selects claims and datasets by their own labels,
    and all else by the labels of its node. `get usage` shows what each namespace holds, beside its
    DeviceQuotas.
    """
    is_usage = words[0].lower() in ("usage", "usages")
    if is_usage and (words[1:] or node or selector or watch):
        raise click.UsageError("usage takes no name, --node, -l or -w; choose with -n or -A")
    kind, names = ("usage", []) if is_usage else kind_and_names(words, "usage")
    labels = label_selector(selector) if selector else None

    gc.set_threshold(200_000)  # a large cluster is many objects and no garbage

    async def run() -> None:
        async with connect(kubeconfig, context) as kube:
            home = namespace or kube.namespace
            query = Query(kind, names, home, all_namespaces, node, labels, output == "wide")
            printer = _Printer(kind, output, headers=not no_headers)
            if is_usage:
                await _usage(kube, query, printer)
            elif watch:
                await queries.watch(kube, query, printer.print, show.remark)
            else:
                await _list(kube, query, printer)

    try:
        asyncio.run(run())
    except* BrokenPipeError:
        sys.exit(1)  # as after `| head`


class _Printer:
    """Remembers its columns, so that a watch's later rows line up with the first."""

    def __init__(self, kind: str, style: str | None, *, headers: bool) -> None:
        self._kind, self._style, self._headers = kind, style, headers
        self._ruler: list[str] = []

    def print(self, table: Table, gone: Sequence[Row] = ()) -> None:
        if self._style in ("json", "yaml"):
            items = [row.record() for row in table.rows]
            items += [row.record() | {"deleted": True} for row in gone]
            self._document(items, self._style)
        elif self._style == "name":
            for name in dict.fromkeys(row.name for row in (*table.rows, *gone)):
                click.echo(show.plain(f"{self._kind}/{name}"))
        elif table.rows or gone:
            rows = [row.cells for row in table.rows]
            rows += [[*row.cells[:-1], "<deleted>"] for row in gone]
            ruler = self._ruler or table.headers
            header, _, *lines = show.table_lines(table.headers, [ruler, *rows])
            click.echo("\n".join([header] * self._headers + lines))
            self._ruler = [max(column, key=len) for column in zip(ruler, *rows, strict=True)]
            self._headers = False

    def _document(self, items: list[dict[str, Any]], style: str) -> None:
        if style == "yaml" and self._ruler:
            click.echo("---")
        self._ruler = [""]
        kind = f"{self._kind.title()}List"
        show.document(
            {"apiVersion": "cli.drayard.io/v1alpha1", "kind": kind, "items": items}, style
        )


async def _list(kube: Kube, query: Query, printer: _Printer) -> None:
    table, remarks = await queries.get(kube, query)
    printer.print(table)
    if not table.rows:
        in_one = query.kind in queries.NAMESPACED and query.namespace
        show.remark(f"No {query.kind}s found{f' in the namespace {query.home}' if in_one else ''}.")
    for remark in remarks:
        show.remark(remark)


async def _usage(kube: Kube, query: Query, printer: _Printer) -> None:
    from drayard.quota import report

    usages, remarks = await report.load(kube, query.namespace)
    printer.print(report.table(usages, wide=query.wide))
    if not usages:
        who = f"The namespace {query.home} holds nothing" if query.namespace else "Nothing is held"
        show.remark(f"{who}, and there is no DeviceQuota.")
    for remark in remarks:
        show.remark(remark)
