"""`drayard doctor`"""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource
from msgspec.structs import asdict

from dra.base.errors import Invalid, Problem
from dra.host.machine import Host
from drayard.cli import node_options, options
from drayard.cli import output as out
from drayard.cli import smoke as smoke_test

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "planned": None, "skipped": None}
_NODE_FLAGS = ("node_name", "config_file", "kubelet_dir", "enter_host")
_OF_THIS_MACHINE = (*_NODE_FLAGS, "audit", "drivers", "state_dir", "cdi_dir", "listen")
_COUNTERPARTS = {"node_name": "; use --node", "nodes": "; this machine's name is --node-name"}


@click.command("doctor")
@click.option(
    "--audit",
    is_flag=True,
    help="In place of the checks, list what this node has leaked or handed out twice.",
)
@click.option(
    "--bundle",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Also write a .tar.gz for a bug report: the findings, objects and logs, with no secret.",
)
@smoke_test.flags
@node_options.node
@node_options.listen("Where this node's agent serves /readyz.")
@options.cluster
@options.output("json", "yaml")
def command(
    *,
    audit: bool,
    bundle: str | None,
    smoke: bool,
    nodes: tuple[str, ...],
    image: str,
    namespace: str | None,
    timeout: float,
    dry_run: bool,
    config_file: Path | None,
    node_name: str,
    drivers: str | None,
    kubelet_dir: Path,
    state_dir: Path,
    cdi_dir: Path,
    enter_host: bool,
    listen: str,
    kubeconfig: str | None,
    context: str | None,
    output: str | None,
) -> None:
    """Check that this cluster, and this machine if it is a node, are ready.

    It changes nothing, except that --smoke runs short-lived pods. The exit status is 1 if a check
    failed. A warning does not count.

    \b
      drayard doctor --smoke --dry-run
      drayard doctor --smoke --node node1 -o json
    """
    if bundle == "-" and sys.stdout.isatty():
        raise click.UsageError("--bundle - writes an archive; redirect it to a file")
    _refuse_strays(smoke=smoke)

    if smoke:
        test = smoke_test.run(
            nodes,
            image=image,
            namespace=namespace,
            timeout=timeout,
            dry_run=dry_run,
            kubeconfig=kubeconfig,
            context=context,
        )
        rows, trouble, code = asyncio.run(test)
        items = [{"scope": "smoke", **asdict(row)} for row in rows]
    else:
        from agent import registry
        from drayard.doctor import node, report

        subject = node.Subject(
            name=node_name,
            host=Host(enter=enter_host),
            drivers=registry.chosen(drivers),
            folders=node_options.folders(kubelet_dir, state_dir, cdi_dir),
            config_file=config_file,
            listen=listen,
            is_described=any(map(_is_given, _NODE_FLAGS)),
        )
        if not subject.drivers:
            raise Invalid("--drivers: name at least one of network, storage and gpu")
        examine = report.audit_node if audit else report.examine
        scopes = asyncio.run(examine(subject, kubeconfig, context))
        items = [{"scope": scope, **asdict(each)} for scope in scopes for each in scopes[scope]]
        trouble, code = "", 1
    counts = Counter(item["status"] for item in items)
    document = {"ok": not counts["failed"] and not trouble, "items": items}
    if bundle != "-" and output:
        out.document(document, output)
    elif bundle != "-" and items:
        _print(items, ("check", "node", "device") if smoke else ("scope", "check"))
        out.remark(", ".join(f"{counts[status]} {status}" for status in _COLOURS if counts[status]))
    if trouble:
        out.remark(f"error: {trouble}")
    if bundle:
        from drayard.doctor.bundle import collect

        _write(bundle, asyncio.run(collect(document, kubeconfig, context)))
    sys.exit(0 if document["ok"] else code)


def _refuse_strays(*, smoke: bool) -> None:
    """The flags that would have no effect. A variable may be meant for another command."""
    context = click.get_current_context()
    strays = _OF_THIS_MACHINE if smoke else smoke_test.FLAGS
    for option in (option for option in context.command.params if option.name in strays):
        if context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE:
            fault = "does not go with --smoke" if smoke else "goes with --smoke"
            hint = _COUNTERPARTS.get(option.name or "", "")
            raise click.UsageError(f"{option.opts[-1]} {fault}{hint}")


def _is_given(flag: str) -> bool:
    return click.get_current_context().get_parameter_source(flag) is not ParameterSource.DEFAULT


def _write(name: str, archive: bytes) -> None:
    if name == "-":
        sys.stdout.buffer.write(archive)
        return
    try:
        with open(name, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(archive)
    except OSError as error:
        raise Problem(f"cannot write the bundle to {name}: {error.strerror}") from error
    out.remark(f"wrote {name}; it has names and addresses, so look through it before you share it")


def _print(items: Sequence[Mapping[str, str]], columns: Sequence[str]) -> None:
    headers = ("status", *columns, "detail")
    header, *lines = out.table_lines(headers, ([item[key] for key in headers] for item in items))
    colour = False if os.environ.get("NO_COLOR") else None
    click.echo(header)
    for line, item in zip(lines, items, strict=True):
        status = click.style(item["status"], fg=_COLOURS[item["status"]])
        click.echo(status + line.removeprefix(item["status"]), color=colour)
        if item["cure"] and item["status"] != "ok":
            click.echo(f"{'':{header.index('DETAIL')}}cure: {out.plain(item['cure'])}")
