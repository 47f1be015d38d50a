"""`drayard profile`, against the real API server."""

import json
from collections import Counter

import pytest
import yaml
from click.testing import CliRunner

from dra.base.errors import Problem
from drayard.cli.profile import command
from lab.programs import attempt, wait_for
from lvm.api import dataset
from tests.drayard.addons.profiles.shapes import config_map, pod, request
from tests.drayard.scheduling import objects as api


@pytest.fixture
def profile(module_ns):
    def run(*words, stdin=None):
        words = [*words, "-n", module_ns.name]
        return CliRunner().invoke(command, words, input=stdin, catch_exceptions=False)

    return run


def test_a_profile_names_a_dataset_of_its_own_namespace(profile, module_ns):
    profile("create", "weights", "--dataset", "llama,mount=/model")
    devices = module_ns.get("resourceclaimtemplate", "profile-weights")["spec"]["spec"]["devices"]
    (selector,) = devices["requests"][0]["exactly"]["selectors"]
    assert selector["cel"]["expression"] == dataset.selector(module_ns.name, "llama")
    assert devices["config"][0]["opaque"]["parameters"]["mountPath"] == "/model"
    profile("delete", "weights")


def test_a_profile_is_created_changed_listed_and_deleted(profile, module_ns):
    flags = ["--cpu", "1", "--memory", "1Gi", "--node-selector", "gpu=true", "--require", "a>1"]
    assert profile("create", "life", *flags).stdout == "profile/life created\n"
    with pytest.raises(Problem, match="exists already"):
        profile("create", "life")
    module_ns.patch("configmap", "life", {"metadata": {"labels": {"team": "ml"}}})

    profile("update", "life", "--cpu", "2", "--node-selector", "")
    assert [line.split() for line in profile("list", "-l", "team=ml").stdout.splitlines()] == [
        ["NAME", "CPU", "MEMORY", "DEVICES", "NODES"],
        ["life", "2", "1Gi", "<none>", "a>1"],
    ]
    assert module_ns.get("configmap", "life")["data"].keys() == {"cpu", "memory", "node_affinity"}

    read = profile("get", "life", "-o", "yaml").stdout
    profile("update", "-f", "-", stdin=read.replace("1Gi", "2Gi"))
    with pytest.raises(Problem, match="has changed since it was read"):
        profile("update", "-f", "-", stdin=read)
    assert json.loads(profile("get", "life", "-o", "json").stdout)["memory"] == "2Gi"

    assert profile("delete", "life", "--dry-run").stdout == "profile/life deleted (dry run)\n"
    profile("delete", "life")
    with pytest.raises(Problem, match="there is no profile life"):
        profile("get", "life")


def test_the_claim_template_follows_the_profile(profile, module_ns):
    def count():
        template = module_ns.get("resourceclaimtemplate", "profile-gpus")
        return template and template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["count"]

    profile("create", "gpus", "--gpu", "1", "--dry-run")
    assert (count(), module_ns.get("configmap", "gpus")) == (None, None)
    for words, expected in [
        (["create", "gpus", "--gpu", "1"], 1),
        (["update", "gpus", "--gpu", "2"], 2),
        (["update", "gpus", "--gpu", ""], None),
        (["update", "gpus", "--gpu", "3"], 3),
        (["delete", "gpus"], None),
        (["create", "gpus", "--gpu", "4"], 4),
    ]:
        profile(*words)
        assert count() == expected
    module_ns.delete("configmap", "gpus")
    wait_for("the garbage collector to take the template", lambda: count() is None)


def test_objects_that_are_not_a_profiles_are_left_alone(profile, module_ns):
    template = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
    template |= {
        "metadata": {"name": "profile-theirs"},
        "spec": {"spec": {"devices": request("gpu.drayard.io")}},
    }
    module_ns.apply(config_map("settings", cpu="1", url="x"), template)
    for words in (["delete", "settings"], ["update", "settings", "--cpu", "2"]):
        with pytest.raises(Problem, match="there is such a ConfigMap, but"):
            profile(*words)
    with pytest.raises(Problem, match="is not this profile's"):
        profile("create", "theirs", "--gpu", "1")
    assert "settings" not in profile("list", "-o", "name").stdout
    assert module_ns.get("configmap", "settings")["data"]["cpu"] == "1"
    assert module_ns.get("configmap", "theirs") is None


def test_every_error_gets_a_line_and_there_is_no_traceback(module_ns):
    flags = ["--cpu", "x", "--node-selector", "a b=c", "--prefer", "0:gpu", "-n", module_ns.name]
    result = attempt("drayard", "profile", "create", "bad", *flags)
    assert result.returncode == 1
    assert [line.split(": ")[0] for line in result.stderr.splitlines()] == [
        "error",
        "  cpu",
        "  nodeSelector[a b].key",
        "  nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[0].weight",
    ]


NO_FILESYSTEM = {
    "driver": "lvm.drayard.io",
    "parameters": {"apiVersion": "lvm.drayard.io/v1alpha1", "kind": "Volume", "fsType": "fat"},
}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"devices": request("gpu.drayard.io", selectors=[{"cel": {"expression": "1 +"}}])},
            r"devices.requests\[0\].exactly.selectors\[0\].cel.expression: .*compilation failed",
        ),
        (
            {"devices": request("gpu.drayard.io", cuont=2)},
            r"devices.requests\[0\].exactly.cuont: the API server drops this field",
        ),
        ({"devices": request("gpu.drayard.io", count="two")}, "devices: .*count"),
        ({"volumes": {"a": {"size": "0"}}}, r"volumes\[a\]: .*greater than zero"),
        (
            {"devices": request("lvm.drayard.io") | {"config": [{"opaque": NO_FILESYSTEM}]}},
            "devices: .*fsType",
        ),
    ],
)
def test_later_checks_find_the_rest_and_nothing_is_stored(profile, module_ns, fields, expected):
    with pytest.raises(Problem, match=expected):
        profile("create", "late", "-f", "-", stdin=json.dumps(fields))
    assert module_ns.get("configmap", "late") is None


def test_a_broken_profile_is_listed_with_a_warning_and_can_be_mended(profile, module_ns):
    module_ns.apply(config_map("broken", cpu="1", node_selector="{"))
    assert "broken cannot be used: nodeSelector: is not valid JSON" in profile("list").stderr
    with pytest.raises(Problem, match="nodeSelector"):
        profile("update", "broken", "--cpu", "2")
    profile("update", "broken", "--node-selector", "a=b")
    assert profile("get", "broken").stderr == ""


def test_manifests_make_the_same_profile_as_create(profile, module_ns):
    printed = profile("create", "gitops", "--gpu", "1", "--dry-run", "-o", "manifests").stdout
    module_ns.apply(printed)
    rendered = yaml.safe_load(
        profile("render", "gitops", "-f", "-", stdin=json.dumps(pod())).stdout
    )
    assert rendered["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] == "profile-gitops"
    with pytest.raises(Problem, match="holds no pod labelled"):
        profile("render", "-f", "-", stdin=json.dumps(pod()))


def test_kubectl_reads_what_render_passes_through_as_it_read_the_original(profile, module_ns):
    module_ns.apply(config_map("empty", {"drayard.io/profile-format": "v1"}))
    text = """
        apiVersion: v1
        kind: Pod
        metadata:
          name: web
          annotations: {a: "y", b: "1e3", c: "09", d: "0o7", e: 22:33, f: "on", g: é}
        spec:
          containers: [{name: main, image: busybox}]
          volumes:
            - {name: a, secret: {secretName: a, defaultMode: 0440}}
            - {name: b, secret: {secretName: b, defaultMode: 0o440}}
    """

    def read(manifest):
        return module_ns.kube.kubectl("create", "--dry-run=client", "-ojson", "-f-", stdin=manifest)

    assert read(profile("render", "empty", "-f-", stdin=text).stdout) == read(text)


def test_fit_counts_what_the_scheduler_then_places(profile, module_ns):
    name, driver = module_ns.name, f"{module_ns.name}.example.com"
    nodes = {"few-cores": ("2", 4), "few-devices": ("8", 3), "too-small": ("500m", 1)}
    module_ns.apply(api.device_class(name, driver))
    for node, (cpu, count) in nodes.items():
        devices = [api.device(f"d{number}") for number in range(count)]
        module_ns.apply(
            api.node(f"{name}-{node}", labels={"rack": name}, cpu=cpu),
            api.resource_slice(f"{name}-{node}", devices, driver=driver),
        )
    flags = ["--cpu=1", f"--node-selector=rack={name}", f"--tolerate={api.SYNTHETIC}"]
    flags += ["--tolerate=node.kubernetes.io/not-ready"]
    profile("create", "fit", "-f-", *flags, stdin=json.dumps({"devices": request(name)}))

    before = profile("fit", "fit")
    assert [line.split() for line in before.stdout.splitlines()[1:3]] == [
        [f"{name}-few-devices", "3", "<none>"],
        [f"{name}-few-cores", "2", "<none>"],
    ]
    assert "cpu has 500m of 500m left, 1 asked" in before.stdout
    assert "room for 5 pods, on 2 of" in before.stderr

    def placed():
        return Counter(pod["spec"].get("nodeName") for pod in module_ns.list("pods"))

    try:
        module_ns.apply(*(pod(f"p{n}", "fit", terminationGracePeriodSeconds=0) for n in range(6)))
        expected = {f"{name}-few-devices": 3, f"{name}-few-cores": 2, None: 1}
        wait_for("five of the six pods to be placed", lambda: placed() == expected)
        assert json.loads(profile("fit", "fit", "-o", "json").stdout)["copies"] == 0
    finally:
        module_ns.delete("pod", *(f"p{number}" for number in range(6)))
