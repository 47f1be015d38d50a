"""The shipped scrape config, rules and dashboard, in a real Prometheus that scrapes the lab."""

import os
import re

import pytest
import yaml

from lab.programs import wait_for
from tests.deploy.prometheus import QUERIES, SHIPPED, filled, running


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, node1, node2, vm):
    (job,) = yaml.safe_load((SHIPPED / "scrape.yaml").read_text())["scrape_configs"]
    job["kubernetes_sd_configs"][0]["kubeconfig_file"] = os.environ["KUBECONFIG"]

    def all_scraped():
        up = ask("query", query="count by (job) (count_over_time(drayard_config_broken[5m]) > 1)")
        counts = {series["metric"]["job"]: series["value"][1] for series in up["result"]}
        assert counts == {"drayard-agent": "3", "drayard-controller": "2"}
        return True

    with running(tmp_path_factory.mktemp("prometheus"), [job], every="3s") as ask:
        wait_for("two scrapes of every pod", all_scraped)
        yield ask


def test_every_panel_of_the_dashboard_has_data(prometheus):
    empty = [query for query in QUERIES if not prometheus("query", query=filled(query))["result"]]
    # The lab's base config has no thin pool, and its GPUs give no readings. The next test covers
    # those names, and tests/gpu the panels of GPUs.
    assert [query for query in empty if not re.search("thinpool|gpu_", query)] == []


def test_every_metric_in_a_rule_or_a_panel_is_one_that_is_served(prometheus):
    rules = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
    assert [rule["name"] for rule in rules if rule["health"] == "err"] == []
    text = " ".join([*QUERIES, *(rule["query"] for rule in rules)])
    used = set(re.findall(r"\b((?:drayard|topolvm)_\w+?)(?:_bucket|_sum)?\b", text))
    assert len(used) > 15
    assert used - set(prometheus("metadata")) == {"drayard_device_holder"}  # off by default


def test_no_label_names_a_claim_or_a_pod(prometheus):
    assert not {"claim", "pod", "uid"} & set(prometheus("labels"))
