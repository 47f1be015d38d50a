"""Whether the cluster's Networks are ready, and Multus's definitions and annotations are served."""

from collections.abc import Iterator, Sequence

from cni.api.network import ACCEPTED, NETWORKS, READY, NetworkObject
from cni.multus.controller import serving
from cni.multus.controller.config import MultusConfig
from cni.multus.controller.feature import Multus
from cni.multus.controller.serving import DEFINITIONS, DefinitionObject
from dra.base import documents
from dra.base.errors import Invalid
from dra.driver import Finding
from dra.kube.client import Kube
from dra.kube.errors import Forbidden, NotServed
from dra.kube.objects import CONFIG_MAPS, PODS, Object
from drayard.controller import config as controller_config
from drayard.doctor.checks import capped, together
from drayard.doctor.installation import DAEMON_SETS, Workload
from drayard.scheduling import multus
from drayard.scheduling.formatting import counted, short_list
from drayard.scheduling.networks import Networks, agents_config

_CONFIG_MAPS = ("drayard-agent", "drayard-controller")


async def examine(kube: Kube) -> list[Finding]:
    return await together({"networks": _networks(kube), "multus": _multus(kube)})


async def _objects(kube: Kube) -> dict[str, NetworkObject]:
    try:
        return {found.metadata.name: found for found in await kube.list(NETWORKS)}
    except NotServed:
        return {}


async def _networks(kube: Kube) -> list[Finding]:
    return check_networks(Networks(None, await _objects(kube)))


def check_networks(networks: Networks) -> list[Finding]:
    if not networks.objects:
        return []
    troubles = dict(_troubles(networks))
    fine = Finding("networks", "ok", f"{counted(len(networks.objects), 'Network')}, all ready")
    return _capped("networks", troubles, "Networks") or [fine]


def _troubles(networks: Networks) -> Iterator[tuple[str, tuple[str, str]]]:
    for name, found in sorted(networks.objects.items()):
        title, ready = networks.title(name), found.status.condition(READY)
        describe = f"drayard describe network {name}"
        if refusal := networks.failing(name, ACCEPTED):
            yield (
                name,
                (
                    f"{title} is refused: {refusal.message}",
                    f"kubectl edit networks.network.drayard.io {name}",
                ),
            )
        elif failing := networks.failing(name):
            yield name, (f"{title} is not ready: {failing.message}", describe)
        elif not ready:
            yield name, (f"{title} has no status", "check that the controller runs")
        elif ready.reason == "PoolIsFull":
            yield name, (f"{title} has no free address", "add a range to its pool")


async def _multus(kube: Kube) -> list[Finding]:
    try:
        daemon_sets = await kube.list(DAEMON_SETS)
    except Forbidden:
        return []  # so it is in an agent's pod, and the check `rollout` says so
    homes = (each.metadata for each in daemon_sets if each.metadata.name == "drayard-agent")
    if not (namespace := next((home.namespace for home in homes), "")):
        return []
    try:
        definitions = list(await kube.list(DEFINITIONS))
    except NotServed:
        definitions = []
    agents, controller = [
        await kube.find(CONFIG_MAPS, name, namespace=namespace) for name in _CONFIG_MAPS
    ]
    source = f"ConfigMap {namespace}/{_CONFIG_MAPS[1]}"
    text = controller.data.get("config.yaml", "") if controller else ""
    document = documents.parse(text.encode(), source=source)
    config = controller_config.parse({"multus": Multus}, document, source)["multus"]
    assert isinstance(config, MultusConfig)
    networks = Networks(agents_config([agents] if agents else []), await _objects(kube))
    pods = await kube.list(PODS.read_as(Object), fields="status.phase=Running")
    return [
        *check_definitions(definitions, config, networks),
        *check_pods(pods, daemon_sets),
    ]


def check_definitions(
    definitions: Sequence[DefinitionObject], config: MultusConfig, networks: Networks
) -> list[Finding]:
    """The controller's own decision, made again, since its events expire."""
    listed = [each for each in definitions if config.serves_definitions(each.metadata.namespace)]
    troubles = {}
    for definition in listed:
        key = definition.metadata.key
        name = serving.network_name(key)
        keep = serving.whereabouts_mode(config, networks.objects.get(name)) == "keep"
        try:
            serving.serve(definition, config, networks.config.resources, keep_whereabouts=keep)
        except Invalid as error:
            troubles[key] = (str(error), "until that is fixed, each pod that names it is refused")
        else:
            if networks.definition(name) != key:
                cure = "check that the controller runs, and read the definition's events"
                troubles[key] = (f"{DEFINITIONS.kind} {key} has no Network", cure)
    fine = Finding("definitions", "ok", f"{counted(len(listed), 'definition')}, all served")
    return _capped("definitions", troubles, "definitions") or [fine] * bool(listed)


def check_pods(running: Sequence[Object], daemon_sets: Sequence[Workload]) -> list[Finding]:
    if not (left := [pod.metadata for pod in running if multus.is_left_to_multus(pod.metadata)]):
        return []
    if bare := [pod.key for pod in left if multus.lacks_networks(pod)]:
        detail = f"nothing has served Multus's annotation on {short_list(bare)}"
        return [Finding("annotated pods", "warning", detail, multus.SERVE_IT)]
    names = short_list(pod.key for pod in left)
    if any(
        "multus" in found.metadata.name and found.status.desired_number_scheduled
        for found in daemon_sets
    ):
        return [Finding("annotated pods", "ok", f"Multus runs, and still serves {names}")]
    detail = f"no DaemonSet of Multus runs, and it served {names}, which a restart leaves bare"
    return [Finding("annotated pods", "warning", detail, multus.SERVE_IT)]


def _capped(check: str, troubles: dict[str, tuple[str, str]], things: str) -> list[Finding]:
    """`troubles` has a detail and a cure for each name."""
    findings = {name: Finding(check, "warning", *trouble) for name, trouble in troubles.items()}
    return capped(findings, things)
