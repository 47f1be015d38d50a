"""The console's list of nodes at 1,000 nodes, against the same at 100.

The cluster is in memory, so that only the console's own work is counted. It changes before each
request, as a busy one does, so nothing that was worked out for the last answer is of any use.
"""

import shutil
import time
import urllib.request
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from playwright.sync_api import Browser, sync_playwright

from lab.bench._figures import compare
from tests.drayard.console import fleet
from tests.drayard.console.conftest import OFFLINE
from tests.drayard.scheduling.objects import share

SMALL, LARGE = 100, 1000
JOBS_A_NODE = 5
RUNS = 15
QUESTIONS = {"the list": "nodes", "the list, filtered by a pod": "nodes?filter=node-0042-job-3"}


def busy_node(name: str) -> list[Any]:
    """It has 8 GPUs, two NICs and a volume group. Each job holds a part of all three."""
    made = fleet.machine(name, gpus=8)
    _, _, gpus, nic, _, disk = made
    for number in range(JOBS_A_NODE):
        shares = (
            share(gpus, f"gpu-{number}"),
            share(nic, "eth0", bandwidth="10G"),
            share(disk, "ssd", size="100Gi"),
        )
        made += fleet.job(f"{name}-job-{number}", name, *shares)
    return list(made)


def change(console: SimpleNamespace) -> None:
    console.call(lambda memory: fleet.put(memory, fleet.agent("node-0000")))
    time.sleep(0.05)


def answer(console: SimpleNamespace, question: str) -> float:
    """In seconds of the processor, the console's and this client's."""
    change(console)
    headers = {"Authorization": f"Bearer {console.token}"}
    started = time.process_time()
    request = urllib.request.Request(f"{console.http}/api/page/{question}", headers=headers)
    with urllib.request.urlopen(request) as response:
        assert b"node-0042" in response.read()
    return time.process_time() - started


def opening(console: SimpleNamespace, browser: Browser) -> list[float]:
    """From the click on Nodes to the cards."""
    page, seconds = browser.new_page(), []
    page.goto(console.page)
    for _ in range(RUNS):
        page.get_by_role("link", name="Profiles").click()
        page.get_by_text("No profiles").wait_for()
        change(console)
        seconds.append(page.evaluate(_TIME_TO_CARDS) / 1000)
    page.close()
    return seconds


_TIME_TO_CARDS = """async () => {
  const started = performance.now();
  document.querySelector("nav a").click();
  do await new Promise(requestAnimationFrame); while (!document.querySelector(".node"));
  await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""


def main() -> None:
    seconds: dict[str, dict[int, list[float]]] = defaultdict(dict)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        for size in (SMALL, LARGE):
            objects = (body for number in range(size) for body in busy_node(f"node-{number:04}"))
            with fleet.console_of(objects) as console:
                for what, question in QUESTIONS.items():
                    seconds[what][size] = [answer(console, question) for _ in range(RUNS)]
                seconds["opening it in Chromium"][size] = opening(console, browser)
    for what, by_size in seconds.items():
        title = f"{what}, at {LARGE} nodes against {SMALL}"
        compare(title, by_size[LARGE], by_size[SMALL], target=LARGE / SMALL)


if __name__ == "__main__":
    main()
