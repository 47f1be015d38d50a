"""Each state of a cluster, as Chromium shows it. It takes root to install Chromium."""

import re
import threading

import pytest
from playwright.sync_api import expect

from gpu import DRIVER as GPU_DRIVER
from tests.drayard.console import fleet
from tests.drayard.scheduling import objects as api

pytestmark = pytest.mark.root

LONG = "ip-10-120-33-207.eu-central-1.compute.internal.a-rather-long-domain.example.com"


def partitioned():
    """A GPU that can be one whole or two halves, and a node where one half is held."""

    def part(name, memory):
        counters = [{"counterSet": "card", "counters": {"memory": {"value": memory}}}]
        return api.device(name, {"type": "partition"}, consumesCounters=counters)

    devices = [part("whole", "80Gi"), part("left", "40Gi"), part("right", "40Gi")]
    card = [{"name": "card", "counters": {"memory": {"value": "80Gi"}}}]
    idle, busy = (
        api.resource_slice(name, devices, driver=GPU_DRIVER, sharedCounters=card)
        for name in ("mig-idle", "mig-busy")
    )
    held = api.holder("half", api.share(busy, "left"))
    return [api.node("mig-idle"), api.node("mig-busy"), idle, busy, held]


def scheduled(name, waiting, since=None):
    pod = api.pod(name, nodeName="edge-1")
    pod["metadata"]["creationTimestamp"] = since
    statuses = [{"name": "main", "state": {"waiting": {"reason": waiting}}}]
    return pod | {"status": {"containerStatuses": statuses}}


@pytest.fixture(scope="module")
def console():
    pods = [
        scheduled("fresh", "ContainerCreating"),
        scheduled("slow", "ContainerCreating", fleet.SINCE),
        scheduled("broken", "ImagePullBackOff"),
    ]
    untainted, *rest = fleet.machine("no-taints")
    fleet.cordon(untainted, GPU_DRIVER, "gpu", "gpu-9", "ECC errors")
    long_named = fleet.machine(LONG, model="A10")
    more = [*partitioned(), *pods, untainted, *rest, *long_named]
    with fleet.console_of(fleet.everything() + more) as running:
        yield running


def card(page, name):
    return page.get_by_role("article").filter(has=page.get_by_role("link", name=name, exact=True))


def tile(page, node, name):
    page.goto(f"/#/nodes/{node}")
    return page.get_by_role("article", name=name, exact=True)


def gauge(within, title):
    return within.locator(".gauge", has_text=title)


def test_a_vanished_device_and_a_driver_that_is_down_show_as_trouble(page, console):
    expect(card(page, "gpu-a2")).to_contain_text("1 missing")
    expect(card(page, "gpu-a3")).to_contain_text("driver down")
    expect(gauge(card(page, "gpu-a3"), "GPUs")).to_contain_text("0 free")
    expect(tile(page, "gpu-a2", "gpu-3")).to_contain_text(re.compile("Missing.*serving/infer-3"))
    idle = tile(page, "gpu-a3", "gpu-0")
    expect(idle).to_contain_text("Unavailable")
    expect(page.get_by_role("main")).to_contain_text("exited with code 137")
    try:
        console.call(lambda memory: fleet.put(memory, fleet.agent("gpu-a3")))
        expect(idle).to_contain_text("Free")
    finally:
        console.call(lambda memory: fleet.put(memory, fleet.agent("gpu-a3", crashed=True)))
    expect(idle).to_contain_text("Unavailable")


def test_only_what_can_be_had_is_free_and_no_amount_is_rounded_up(page):
    for node, title, words in (
        ("gpu-a2", "GPUs", "2 free1 of 4 in use1 unavailable"),
        ("mig-idle", "GPU partitions", "2 free0 of 3 in use"),
        ("mig-busy", "GPU partitions", "1 free1 of 3 in use1 unavailable"),
    ):
        expect(gauge(card(page, node), title)).to_have_text(title + words)
    expect(tile(page, "mig-busy", "whole")).to_contain_text("Blocked")
    expect(tile(page, "edge-1", "gpu-0").locator("summary")).to_contain_text("7.99Gi")


def test_a_cordon_has_its_reason_with_and_without_device_taints(page):
    expect(card(page, "gpu-a1")).to_contain_text("gpu-3 is cordoned (fan failed)")
    expect(tile(page, "gpu-a1", "gpu-3")).to_contain_text(re.compile("Cordoned.*fan failed"))
    expect(page.get_by_role("main")).to_contain_text("drayard uncordon gpu-a1/gpu-3")
    expect(tile(page, "no-taints", "gpu-9")).to_contain_text(re.compile("Cordoned.*ECC errors"))


def test_networks_datasets_snapshots_and_quotas_are_shown(page):
    page.get_by_role("link", name="Networks").click()
    storage = page.get_by_role("article", name="storage")
    expect(storage).to_contain_text(re.compile("10.20.0.0/24.*251 free.*db/pg-0 net1 10.20.0.7"))
    expect(page.get_by_role("article", name="backup")).to_contain_text("Not ready")
    page.get_by_label("Filter networks").fill("10.20.0.8")
    expect(page.get_by_role("main").get_by_role("listitem")).to_have_text([re.compile("db/pg-1")])

    page.get_by_role("link", name="Storage").click()
    llama = page.get_by_role("article", name="ml/llama")
    expect(llama).to_contain_text(re.compile("1 of 3 nodes.*llama-m4q9z.*61.2Gi.*ml/train-0"))
    expect(page.get_by_role("region", name="Snapshots")).to_contain_text("of db/data-pg-0")
    expect(page.get_by_role("row", name="db/data-pg-1")).to_contain_text("Unknown")
    expect(tile(page, "gpu-a1", "ssd")).to_contain_text("db/data-pg-0 snapshot200Gi")

    page.get_by_role("link", name="Quotas").click()
    team = page.get_by_role("article", name="ml")
    expect(gauge(team, "Bandwidth")).to_contain_text("200G of 400G in use")
    expect(team).to_contain_text("GPUs: used up")


def test_a_filter_finds_pods_devices_and_models_and_is_kept_in_the_address(page):
    search, found = page.get_by_label("Filter nodes"), page.locator(".node h2")
    for text, node in (("ml/train-0", "gpu-a1"), ("gpu-9", "no-taints"), ("nvidia l4", "edge-1")):
        search.fill(text)
        expect(found).to_have_text([node])
    page.get_by_role("link", name="edge-1").click()
    expect(page.get_by_role("heading", name="NUMA node 0")).to_be_visible()
    page.go_back()
    expect(search).to_have_value("nvidia l4")
    expect(found).to_have_text(["edge-1"])

    page.goto("/#/pending?filter=gpu.drayard.io")
    expect(page.get_by_role("article").locator("h2")).to_have_text(["ml/sweep-7"])


def test_only_a_pod_that_is_on_its_way_is_said_to_be_starting(page):
    page.goto("/#/pending")
    for name, state in (("fresh", "Starting"), ("slow", "Not started"), ("broken", "Stuck")):
        expect(page.get_by_role("article", name=f"web/{name}").locator(".chip")).to_have_text(state)


BROKEN_WORDS = """() => [...document.querySelectorAll("h1, h2, .title")].flatMap((title) => {
  const texts = document.createTreeWalker(title, NodeFilter.SHOW_TEXT), broken = [];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[A-Za-z0-9]+/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
})"""


def test_on_a_phone_no_page_scrolls_sideways_or_breaks_a_word_of_a_title(page):
    page.set_viewport_size({"width": 320, "height": 720})
    for address in (f"nodes/{LONG}", "", "networks", "storage", "quotas", "pending"):
        page.goto(f"/#/{address}")
        expect(page.get_by_role("article").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, address
        assert page.evaluate(BROKEN_WORDS) == [], address


def test_an_old_address_in_a_second_tab_leaves_the_first_at_work(page):
    expect(page.locator("#pulse")).to_have_text("Live")
    second = page.context.new_page()
    second.goto("/#token=0123456789abcdef")
    expect(second.locator("#pulse")).to_have_text("Locked")
    page.bring_to_front()
    expect(tile(page, "edge-1", "gpu-0")).to_be_visible()
    page.reload()
    expect(page.get_by_role("article").first).to_be_visible()
    second.close()


def test_a_console_that_hangs_is_stale_within_15_s_of_the_pages_clock(page, console):
    page.clock.install()
    page.reload()
    pulse, hung, released = page.locator("#pulse"), threading.Event(), threading.Event()
    expect(pulse).to_have_text("Live")
    try:
        console.call(lambda _: (hung.set(), released.wait()))
        hung.wait()
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 15)
        expect(pulse).to_have_text("Stale")
        expect(page.locator("#notices")).to_contain_text("has stopped answering")
    finally:
        released.set()
    page.clock.resume()
    expect(pulse).to_have_text("Live")
