"""`drayard console`"""

import asyncio

import click

from dra.base.tasks import stop_signal
from drayard.cli import options
from drayard.cli.output import document, remark

_PORT = click.IntRange(0, 65535)


@click.command("console")
@click.option(
    "--port",
    type=_PORT,
    default=0,
    help="The port of the page and the HTTP API. The default is any free port.",
)
@click.option(
    "--grpc-port",
    type=_PORT,
    default=0,
    help="The port of the gRPC API. The default is any free port.",
)
@options.together(options.namespace, options.output("json"), options.cluster)
def command(
    *,
    port: int,
    grpc_port: int,
    namespace: str | None,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Serve a web page of the cluster's devices, and the profile APIs, on 127.0.0.1.

    It acts with your kubeconfig's rights, for whoever has the token that it prints.
    """
    from dra.kube.client import connect
    from dra.kube.compaction import Compactor
    from drayard.console.server import serve

    async def run() -> None:
        async with connect(kubeconfig, context) as kube:
            kube.namespace = namespace or kube.namespace
            kube.compactor = Compactor()
            async with serve(kube, port=port, grpc_port=grpc_port) as address:
                stop = stop_signal()
                if output:
                    document(address, output)
                else:
                    click.echo(f"Console: {address.page}\ngRPC:    {address.grpc}")
                    remark("The token in that address works until you stop this with Ctrl-C.")
                await stop.wait()

    asyncio.run(run())
