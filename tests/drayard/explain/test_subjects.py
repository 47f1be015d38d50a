"""Workloads and PVCs, with the real controllers of Kubernetes and a node that is made up."""

import json

import pytest

from dra.base.errors import Problem
from drayard.explain.subjects import Subject, parse
from lab.programs import wait_for
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.running import drayard


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("p", [("pod", "home", "p")]),
        ("pods/p", [("pod", "home", "p")]),
        ("web/p", [("pod", "web", "p")]),
        ("jobs/j", [("pod", "jobs", "j"), ("job", "home", "j")]),
        ("Deployment.apps/web/d", [("deployment", "web", "d")]),
        ("pvc:db/data", [("pvc", "db", "data")]),
    ],
)
def test_a_name_is_read_as_kubectl_and_get_print_it(text, readings):
    assert parse(text, "home") == [Subject(*reading) for reading in readings]


def workload(ns, kind, name, pod=None, **spec):
    pod = objects.pod(name, nodeSelector={"site": ns.name}, **pod or {})["spec"]
    if kind == "Job":
        pod["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    spec["template"] = {"metadata": {"labels": {"app": name}}, "spec": pod}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    ns.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})


def says(ns, subject, *words):
    def said():
        text = drayard(f"why {subject} -n {ns.name}")
        assert all(word in text for word in words), text
        return text

    return wait_for(f"the answer about {subject}", said)


@pytest.fixture(scope="module")
def site(module_ns):
    name = module_ns.name
    module_ns.apply(
        objects.storage_node(name, {"site": name}, **{name: 10}), objects.storage_class(name, name)
    )
    return module_ns


def test_a_deployments_like_pods_are_explained_once(site):
    workload(site, "Deployment", "api", {"resources": {"cpu": "3"}}, replicas=4)
    words = "has 0 of 4 pods ready", "the same goes for 2 more pods", "cpu has 1 of 4 left, 3 asked"
    says(site, "deployment/api", *words)
    items = json.loads(drayard(f"why deploy api -n {site.name} -o json"))["items"]
    assert items[0]["object"] == f"deployment/{site.name}/api"
    assert sorted((item["state"], len(item["alike"])) for item in items) == [
        ("blocked", 0),
        ("blocked", 2),
        ("starting", 0),
    ]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job"])
def test_pods_that_cannot_be_created_are_explained(site, kind):
    workload(site, kind, "lost", {"serviceAccountName": "nobody"})
    says(site, f"{kind.lower()}/lost", "its pods cannot be created", '"nobody" not found')


def test_a_statefulsets_pvc_that_is_too_big_holds_up_its_later_pods(site):
    template = objects.pvc("data", "11Gi", site.name, namespace=None)
    workload(site, "StatefulSet", "db", replicas=3, volumeClaimTemplates=[template])
    figures = f"the PVC {site.name}/data-db-0 needs 11Gi, and {site.name} has 10Gi of 10Gi left"
    says(site, "sts/db", "waits until db-0 is ready", figures)
    says(site, "pvc/data-db-0", "it fits on 0 of", figures)


def test_a_misspelt_storage_class_gets_a_suggestion(site):
    site.apply(objects.pvc("typo", "1Gi", f"{site.name}x", namespace=site.name))
    site.apply(objects.pod("typo", namespace=site.name, volumes=objects.mounting("typo")))
    for subject in ("typo", "pvc/typo"):
        says(site, subject, f"did you mean '{site.name}'?")


def test_a_workload_that_wants_no_pod_says_why(site):
    workload(site, "Job", "later", suspend=True)
    says(site, "job/later", "is suspended")
    workload(site, "Deployment", "model", replicas=0)
    says(site, "deployment/model", "is scaled to zero")


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        ("sts/x", "there is no statefulset 'x'"),
        ("deploymnet/x", "did you mean 'deployment'"),
        ("cronjob/x", "ask about one of its Jobs"),
        ("secret/x", "'secret' is neither a namespace nor a kind"),
        ("default/x", "there is no pod 'x' in the namespace default"),
    ],
)
def test_an_object_that_is_not_there_is_named(site, subject, words):
    with pytest.raises(Problem, match=words):
        drayard(f"why {subject} -n {site.name}")
