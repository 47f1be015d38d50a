"""`drayard describe`"""

import asyncio
from collections.abc import Iterator

import click

from dra.kube.client import connect
from drayard.cli import get, options
from drayard.cli import output as show
from drayard.scheduling import descriptions
from drayard.scheduling.tables import Page


@click.command("describe")
@get.what
@options.namespace
@options.cluster
def command(
    *, words: tuple[str, ...], namespace: str | None, kubeconfig: str | None, context: str | None
) -> None:
    """Show a device, node, claim, volume group, network or dataset in full.

    Name a device as NODE/NAME, such as node1/eth1; NAME alone shows it on every node.
    """
    kind, names = get.kind_and_names(words)
    if not names:
        raise click.UsageError(f"name a {kind}; `drayard get {kind}s` lists them")

    async def run() -> tuple[list[Page], list[str]]:
        async with connect(kubeconfig, context) as kube:
            return await descriptions.describe(kube, kind, names, namespace or kube.namespace)

    pages, remarks = asyncio.run(run())
    click.echo("\n\n".join("\n".join(_lines(page)) for page in pages))
    for remark in remarks:
        show.remark(remark)


def _lines(page: Page) -> Iterator[str]:
    width = max(map(len, page)) + 2
    for title, content in page.items():
        if isinstance(content, str) or not content.rows:
            text = content if isinstance(content, str) else ""
            yield f"{title + ':':<{width}} {show.plain(text) or '<none>'}"
        else:
            yield f"{title}:"
            yield from (f"  {line}" for line in show.table_lines(*content))
