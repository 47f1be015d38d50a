"""A real Prometheus with the shipped rules, and the queries of the shipped dashboard."""

import contextlib
import json
import subprocess
import urllib.parse
import urllib.request

import yaml

from lab.programs import free_port, wait_for
from tests.deploy.rendering import DEPLOY

SHIPPED = DEPLOY / "chart/monitoring"
PANELS = json.loads((SHIPPED / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def filled(query):
    return (
        query.replace("$node", ".*").replace("$namespace", ".*").replace("$__rate_interval", "5m")
    )


@contextlib.contextmanager
def running(folder, scrape_configs, *, every):
    """Gives a function that asks its HTTP API."""
    config = {
        "global": {"scrape_interval": every, "evaluation_interval": every},
        "rule_files": [str(SHIPPED / file) for file in ("alerts.yaml", "gpus.yaml")],
        "scrape_configs": scrape_configs,
    }
    (folder / "prometheus.yml").write_text(yaml.dump(config))
    address = f"127.0.0.1:{free_port()}"

    def ask(path, **query):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url, timeout=60) as answer:
            return json.load(answer)["data"]

    def answers():
        with contextlib.suppress(OSError):
            return ask("query", query="1")

    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}"]
    with subprocess.Popen(["prometheus", *flags, f"--web.listen-address={address}"]) as process:
        try:
            wait_for("Prometheus", answers)
            yield ask
        finally:
            process.kill()
