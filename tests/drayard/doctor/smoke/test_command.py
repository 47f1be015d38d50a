import json
import signal
import subprocess

import pytest

from drayard.doctor.smoke import kinds
from lab.images import BUSYBOX
from lab.programs import wait_for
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
