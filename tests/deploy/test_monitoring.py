"""The shipped scrape config, rules and dashboard, in a real Prometheus that scrapes the lab."""

import json
import os
import re
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml

from lab.programs import free_port, wait_for
from tests.deploy.rendering import DEPLOY

SHIPPED = DEPLOY / "chart/monitoring"
PANELS = json.loads((SHIPPED / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, node1, node2, vm):
    folder = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load((SHIPPED / "scrape.yaml").read_text())
    discovery = config["scrape_configs"][0]["kubernetes_sd_configs"][0]
    discovery["kubeconfig_file"] = os.environ["KUBECONFIG"]
    config["global"] = {"scrape_interval": "3s", "evaluation_interval": "3s"}
    config["rule_files"] = [str(SHIPPED / "alerts.yaml")]
    (folder / "prometheus.yml").write_text(yaml.dump(config))
    address = f"127.0.0.1:{free_port()}"

    def ask(path, **query):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url, timeout=60) as answer:
            return json.load(answer)["data"]

    def all_scraped():
        try:
            up = ask(
                "query", query="count by (job) (count_over_time(drayard_config_broken[5m]) > 1)"
            )
        except OSError:
            return False
        counts = {one["metric"]["job"]: one["value"][1] for one in up["result"]}
        assert counts == {"drayard-agent": "3", "drayard-controller": "2"}
        return True

    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}"]
    with subprocess.Popen(["prometheus", *flags, f"--web.listen-address={address}"]) as process:
        try:
            wait_for("two scrapes of every pod", all_scraped)
            yield ask
        finally:
            process.kill()


def test_every_panel_of_the_dashboard_has_data(prometheus):
    def result(query):
        filled = query.replace("$node", ".*").replace("$__rate_interval", "5m")
        return prometheus("query", query=filled)["result"]

    # The lab's base config has no thin pool; the next test covers those names.
    assert [query for query in QUERIES if not result(query) and "thinpool" not in query] == []


def test_every_metric_in_a_rule_or_a_panel_is_one_that_is_served(prometheus):
    rules = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
    assert [rule["name"] for rule in rules if rule["health"] == "err"] == []
    text = " ".join([*QUERIES, *(rule["query"] for rule in rules)])
    used = set(re.findall(r"\b((?:drayard|topolvm)_\w+?)(?:_bucket|_sum)?\b", text))
    assert len(used) > 15
    assert used - set(prometheus("metadata")) == set()


def test_no_label_names_a_claim_or_a_pod(prometheus):
    assert not {"claim", "pod", "uid"} & set(prometheus("labels"))
