"""What the plugins are told of an interface, and whether they did what the pod asked."""

from ipaddress import ip_interface

from msgspec.structs import replace

from cni.attach import routes
from cni.chain import BUILT_IN, NO_VETH, Chain, Json
from cni.invoke import result as results
from cni.invoke.verbs import Target, Verbs
from cni.journal import Entry, Interface
from cni.links import HostLinks
from cni.plan import Attachment
from dra.base.errors import Problem
from dra.host import netlink
from dra.host.machine import Host


def as_run(chain: Chain, attachment: Attachment) -> Chain:
    """The chain as it is run. Like Multus, we add `args.cni` and a function's address to each."""
    selection, ports = attachment.selection, attachment.ports
    address = ports[0].taken.topology.pci_address if chain.kind == "sriov" else None

    def completed(plugin: Json) -> Json:
        if selection.cni_args:
            args = _mapping(plugin.get("args"))
            plugin = plugin | {
                "args": args | {"cni": _mapping(args.get("cni")) | selection.cni_args}
            }
        if selection.name and address and plugin["type"] not in BUILT_IN:
            plugin = plugin | {"deviceID": address}
        return plugin

    def is_stood_in_for(plugin: Json) -> bool:
        """It would fail on a link that is no veth, and the agent shapes that itself."""
        if plugin["type"] == "rdma":  # rdma-cni, which would find the device moved already
            return True
        has_own_rates = plugin.get("ingressRate") or plugin.get("egressRate")
        return plugin["type"] == "bandwidth" and chain.kind in NO_VETH and not has_own_rates

    plugins = (completed(plugin) for plugin in chain.plugins if not is_stood_in_for(plugin))
    return replace(chain, plugins=tuple(plugins))


def target_of(entry: Entry, interface: Interface) -> Target:
    sandbox, attachment = entry.sandbox, interface.attachment
    args = {
        "K8S_POD_NAMESPACE": sandbox.namespace,
        "K8S_POD_NAME": sandbox.name,
        "K8S_POD_UID": sandbox.pod_uid,
        "K8S_POD_INFRA_CONTAINER_ID": sandbox.id,
    }
    arguments = dict(attachment.runtime_config)
    if attachment.pool:  # which has put them in the config already
        arguments.pop("ips", None)
    # Multus passes these two here as well, and definitions rely on it to declare no capability.
    elif ips := _asked_addresses(attachment):
        args["IP"] = ",".join(ips)
    if attachment.mac:
        args["MAC"] = attachment.mac
    return Target(sandbox.id, sandbox.netns, attachment.if_name, args, arguments)


async def with_mac(host: Host, netns: str, attachment: Attachment, result: Json) -> Json:
    """Set the MAC address where no plugin has. Gives the result as it then is."""
    name, mac = attachment.if_name, attachment.mac
    if not mac or results.parse(result).mac(name).lower() == mac:
        return result

    def set_mac(session: netlink.Session) -> None:
        session.link("set", index=session.link("get", ifname=name)[0]["index"], address=mac)

    try:
        await netlink.change(host, "link-mac", set_mac, netns=netns)
    except netlink.Refused as error:
        raise Problem(
            f"{name}: this {attachment.chain.kind} link does not take the MAC address {mac} "
            f"({error}); leave `mac` out"
        ) from error
    return results.with_mac(result, name, mac)


def check_addresses(interface: Interface) -> None:
    attachment = interface.attachment
    for asked in _asked_addresses(attachment):
        if str(ip_interface(asked).ip) not in interface.addresses:
            raise Problem(
                f"{attachment.if_name}: the network's IPAM did not give it {asked}; "
                "leave `ips` out, or use a network that has a pool or the IPAM static"
            )


async def run_check(
    verbs: Verbs, entry: Entry, interface: Interface, host_links: HostLinks
) -> None:
    """CNI's CHECK. A plugin finds the parent by its name, which may have changed since ADD."""
    chain = interface.attachment.chain
    for port in interface.attachment.ports:
        if chain.main.get("master") == port.link.name and (now := host_links.find(port.link.id)):
            chain = chain.with_main(master=now.name)
    await verbs.check(chain, target_of(entry, interface), routes.for_check(interface))


def _asked_addresses(attachment: Attachment) -> list[str]:
    """Those of Multus's annotation. A claim's own reach only the plugins that declare a use."""
    asked = attachment.runtime_config.get("ips", ()) if attachment.selection.name else ()
    return [address.strip() for address in asked]


def _mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}
