import json
import re
import subprocess
import tomllib

import pytest
import yaml

from tests.deploy.rendering import DEPLOY, helm_template, rendered


def of_kind(objects, *kinds):
    return {name: one for (kind, name), one in objects.items() if kind in kinds}


def rules(objects, prefix="drayard-"):
    return [
        rule
        for (kind, name), role in objects.items()
        if kind in ("Role", "ClusterRole") and name.startswith(prefix)
        for rule in role["rules"]
    ]


def test_the_rendered_manifest_is_in_step_with_the_chart():
    fresh = subprocess.run([DEPLOY / "render"], capture_output=True, text=True, check=True).stdout
    same = fresh == (DEPLOY / "drayard.yaml").read_text()
    assert same, "run: deploy/render > deploy/drayard.yaml"


def test_no_role_holds_a_wildcard_or_a_way_to_gain_rights():
    for rule in rules(rendered()):
        assert "*" not in json.dumps(rule)
        assert not {"bind", "escalate", "impersonate"} & set(rule["verbs"])
        assert not {"pods/exec", "nodes/proxy", "serviceaccounts/token"} & set(rule["resources"])


def test_the_only_secret_that_can_be_read_is_the_controllers_own():
    assert not [r for r in rules(rendered(), "drayard-agent") if "secrets" in r["resources"]]
    reading = [
        rule.get("resourceNames")
        for rule in rules(rendered())
        if "secrets" in rule["resources"] and rule["verbs"] != ["create"]
    ]
    assert reading == [["drayard-controller-tls"]]


def test_a_policy_confines_every_write_of_an_agent_but_its_events():
    written = {
        resource
        for rule in rules(rendered(), "drayard-agent")
        if {"create", "update", "patch", "delete"} & set(rule["verbs"])
        for resource in rule["resources"]
    }
    confined = {
        resource
        for name, policy in of_kind(rendered(), "ValidatingAdmissionPolicy").items()
        if name.startswith("drayard-agent")
        for rule in policy["spec"]["matchConstraints"]["resourceRules"]
        for resource in rule["resources"]
    }
    assert written - confined == {"events"}


def test_a_policy_confines_every_write_of_the_controller_and_the_proxy_to_objects_of_others():
    everything = {"multus": {"namespaces": ["a"]}, "datasets": {"namespaces": ["a"]}}
    objects = rendered(
        "--set=hold.enabled=true", f"--set-json=controller.config={json.dumps(everything)}"
    )
    policies = of_kind(objects, "ValidatingAdmissionPolicy").values()

    def unconfined(account):
        written = {
            resource
            for rule in rules(objects, account)
            if {"create", "update", "patch", "delete"} & set(rule["verbs"])
            and "resourceNames" not in rule
            for resource in rule["resources"]
        }
        return written - {
            resource
            for policy in policies
            if f':{account}"' in str(policy["spec"])
            for rule in policy["spec"]["matchConstraints"]["resourceRules"]
            for resource in rule["resources"]
        }

    statuses = {
        f"{kind}/status"
        for kind in ("datasets", "devicequotas", "networks", "persistentvolumeclaims")
    }
    its_own = {"events", "leases", "logicalvolumes", "csistoragecapacities"}
    assert unconfined("drayard-controller") == statuses | its_own
    assert unconfined("drayard-hold") == {"events"}


def test_a_policy_that_reads_objects_of_kubernetes_own_outlasts_an_uninstall():
    """Once their last binding has gone, the API server never watches that kind again."""
    objects = rendered("--set=hold.enabled=true")
    policies = {
        name: policy
        for name, policy in of_kind(objects, "ValidatingAdmissionPolicy").items()
        if policy["spec"].get("paramKind", {}).get("apiVersion") in ("v1", "apps/v1")
    }
    bindings = of_kind(objects, "ValidatingAdmissionPolicyBinding").values()
    assert "drayard-controller-services" in policies
    for one in (*policies.values(), *(b for b in bindings if b["spec"]["policyName"] in policies)):
        assert one["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


def test_the_chart_and_the_manual_name_the_packages_version():
    version = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((DEPLOY / "chart/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version
    for page in ("README.md", "docs/guides/install.md", "deploy/Containerfile"):
        text = (DEPLOY.parent / page).read_text()
        assert set(re.findall(r"REGISTRY/drayard:([\d.]+)", text)) == {version}


def test_the_scheduler_guard_is_for_1_34_alone():
    guard = ("ValidatingAdmissionPolicy", "drayard-scheduler-guard")
    assert guard in rendered()
    assert guard not in rendered("--kube-version=1.35.1-gke.7")


def test_what_is_off_leaves_no_class_no_pod_and_no_right():
    objects = rendered("--set=drivers.network=false,drivers.storage=false,controller.enabled=false")
    assert all("gpu" in name for name in of_kind(objects, "DeviceClass"))
    assert not [name for _, name in objects if "controller" in name]
    assert not of_kind(objects, "MutatingWebhookConfiguration", "CSIDriver")
    granted = {resource for rule in rules(objects) for resource in rule["resources"]}
    assert not granted & {
        "ipaddresses",
        "logicalvolumes",
        "persistentvolumes",
        "networks",
        "namespaces",
    }


def test_the_hosts_folders_are_mounted_where_the_values_say():
    objects = rendered(
        "--set=host.kubeletDir=/snap/kubelet,host.cdiDir=/snap/cdi",
        "--set=config.cni.nri-socket=/snap/nri/nri.sock",
    )
    pod = objects["DaemonSet", "drayard-agent"]["spec"]["template"]["spec"]
    paths = {v["name"]: v["hostPath"]["path"] for v in pod["volumes"] if "hostPath" in v}
    mounts = {m["name"]: m["mountPath"] for m in pod["containers"][0]["volumeMounts"]}
    assert {"/snap/kubelet", "/snap/cdi", "/snap/nri"} <= set(paths.values())
    assert paths.items() <= mounts.items()


def test_the_monitoring_objects_carry_the_shipped_files():
    objects = rendered("--set=monitoring.prometheusRule=true,monitoring.dashboard=true")
    shipped = DEPLOY / "chart/monitoring"
    alerts = yaml.safe_load((shipped / "alerts.yaml").read_text())
    assert objects["PrometheusRule", "drayard"]["spec"] == alerts
    gpus = yaml.safe_load((shipped / "gpus.yaml").read_text())
    assert objects["PrometheusRule", "drayard-gpus"]["spec"] == gpus
    dashboard = objects["ConfigMap", "drayard-dashboard"]["data"]["drayard.json"]
    assert dashboard == (shipped / "dashboard.json").read_text()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("drivers.gpus=false", "gpus"),
        ("host.kubeletDir=var/lib/kubelet", "kubeletDir"),
        ("drivers.network=false,drivers.storage=false,drivers.gpu=false", "every driver is off"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, cause):
    result = helm_template("--set", setting)
    assert result.returncode
    assert cause in result.stderr


@pytest.mark.parametrize("file", ["alerts.yaml", "gpus.yaml"])
def test_the_alerts_fire_when_they_should_and_only_then(file):
    cases = DEPLOY.parent / "tests/deploy" / file
    result = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    groups = yaml.safe_load((DEPLOY / "chart/monitoring" / file).read_text())["groups"]
    names = [rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule]
    assert [name for name in names if name not in cases.read_text()] == []


def test_every_example_is_applied_by_a_test_or_the_demo():
    users = [*DEPLOY.parent.glob("tests/**/*.py"), *DEPLOY.parent.glob("lab/demo*.py")]
    text = "".join(path.read_text() for path in users)
    examples = [path.name for path in (DEPLOY / "examples").rglob("*") if path.is_file()]
    assert examples
    assert [name for name in examples if name not in text] == []
