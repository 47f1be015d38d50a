import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from drayard.doctor.smoke import kinds, manifests, runner
from lab.images import BUSYBOX
from lab.programs import attempt, wait_for
from tests.drayard.scheduling.running import PROGRAM, drayard, failure

pytestmark = pytest.mark.exclusive("node1")


def start(ns, *flags):
    command = [*PROGRAM, "doctor", "--smoke", "--node=node1", "-ojson", "-n", ns.name, *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process, code):
    stdout, stderr = process.communicate()
    assert process.returncode == code, stdout + stderr
    document = json.loads(stdout)
    assert document["ok"] == (code == 0)
    return {row["check"]: row for row in document["items"] if row["status"] != "skipped"}


def leftovers(ns):
    return [each for kind in ("jobs", "pods", "resourceclaims") for each in ns.list(kind)]


def forbid_pods(ns):
    spec = {"hard": {"count/pods": "0"}}
    ns.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec})
    wait_for("the quota to count", lambda: ns.get("resourcequota", "q").get("status"))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--image x", "--image goes with --smoke"),
        ("--smoke --audit", "--audit does not go with --smoke"),
        ("--smoke --node-name a", "use --node"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(line, said):
    assert said in drayard(f"doctor {line}", code=2)


def test_it_passes_in_a_restricted_namespace_and_leaves_nothing(kube, ns, node1):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.patch("namespace", ns.name, {"metadata": {"labels": labels}})
    rows = finish(start(ns), 0)
    assert [rows[kind]["status"] for kind in ("NIC share", "whole NIC")] == ["ok", "ok"]
    assert node1.exists(f"/sys/class/net/{rows['whole NIC']['device']}")
    assert not leftovers(ns)


def test_a_pod_that_is_refused_fails_with_the_words_of_why(ns):
    forbid_pods(ns)
    row = finish(start(ns), 1)["NIC share"]
    assert "exceeded quota" in row["detail"]
    assert "kubectl describe resourcequota" in row["cure"]
    assert "no node 'absent'" in failure(f"doctor --smoke --node absent -n {ns.name}")
    assert not leftovers(ns)


@pytest.mark.parametrize("flags", [(), ("--image=any",)])
def test_in_an_agents_pod_it_says_where_to_run_it(kube, flags):
    inside = ("kubectl", "-n", "drayard", "exec", "daemonset/drayard-agent", "--")
    result = attempt(*inside, "drayard", "doctor", "--smoke", "--node=node1", *flags)
    assert "with an administrator's kubeconfig, and not in an agent's pod" in result.stderr


def disturbed(ns, monkeypatch, disturb, timeout):
    """The output for one kind, whose pod cannot be scheduled and so waits for `disturb`."""
    build, kinds_of = manifests.job, runner.kinds

    def gated(*arguments):
        job = build(*arguments)
        job["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "lab.drayard.io/test"}]
        return job

    def once_it_waits():
        wait_for("its pod and its claim", lambda: ns.list("pods") and ns.list("resourceclaims"))
        disturb()

    monkeypatch.setattr(manifests, "job", gated)
    monkeypatch.setattr(runner, "kinds", lambda devices: list(kinds_of(devices))[:1])
    with ThreadPoolExecutor() as threads:
        done = threads.submit(once_it_waits)
        said = drayard(f"doctor --smoke --node node1 -n {ns.name} --timeout {timeout}", code=1)
        done.result()
    assert not leftovers(ns)
    return said


@pytest.mark.parametrize(("kind", "word"), [("pod", "pod"), ("resourceclaim", "claim")])
def test_an_object_that_is_deleted_under_it_is_named(ns, monkeypatch, kind, word):
    def delete():
        ns.delete(kind, ns.list(f"{kind}s")[0]["metadata"]["name"])

    assert f"something else deleted the {word} " in disturbed(ns, monkeypatch, delete, "3m")


@pytest.mark.slow
def test_a_nic_that_fails_before_its_pod_gets_it_is_called_unhealthy(
    ns, monkeypatch, node1, hardware
):
    def unplug():
        hardware.enter_context(hardware.unplugged(node1, "eth1"))

    assert "did not get it, and it is unhealthy" in disturbed(ns, monkeypatch, unplug, "15s")


def test_an_interrupt_cleans_up(ns):
    process = start(ns)
    wait_for("a claim", lambda: ns.list("resourceclaims"))
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert not leftovers(ns)


@pytest.mark.slow
def test_a_pod_that_gets_something_else_fails_from_inside(ns, monkeypatch):
    build = kinds.claim_spec
    monkeypatch.setattr(kinds, "claim_spec", lambda nic: build(nic=[nic[0].replace("smoke0", "x")]))
    said = drayard(f"doctor --smoke --node node1 -n {ns.name}", code=1)
    assert said.count("in the pod: there is no interface smoke0") == 2


@pytest.mark.slow
def test_what_a_kill_leaves_ends_by_itself_even_if_it_never_started(ns):
    process = start(ns, "--image=localhost/absent:0", "--timeout=5s")
    wait_for("a claim", lambda: ns.list("resourceclaims"))
    with process:
        process.kill()
    assert leftovers(ns)
    wait_for("Kubernetes to clean up", lambda: not leftovers(ns), 240)


@pytest.mark.slow
@pytest.mark.parametrize("image", [BUSYBOX, "localhost/absent:0"])
def test_an_image_that_cannot_serve_fails_with_a_cure(ns, image):
    row = finish(start(ns, f"--image={image}"), 1)["NIC share"]
    assert (row["status"], row["cure"][:12]) == ("failed", "give --image")
