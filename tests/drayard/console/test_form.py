"""The profile form never loses or changes what a person typed, or what they left alone."""

import json
import re

import pytest
from playwright.sync_api import expect

from drayard.addons.profiles.profile import plain
from drayard.scheduling.claim_builder import claim_spec
from tests.drayard.addons.profiles.shapes import config_map, request

LARGE = 2**53 + 1


@pytest.fixture
def edit(page, module_ns):
    """Makes a profile by hand, and opens its form."""

    def opened(name, **fields):
        data = {key: json.dumps(value) for key, value in fields.items()}
        module_ns.apply(config_map(name, cpu="1", **data))
        page.goto(f"/#/profiles/{module_ns.name}/{name}/edit")

    return opened


@pytest.fixture
def saved(page, module_ns):
    def stored(name):
        expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
        data = module_ns.get("configmap", name)["data"]
        return {key: json.loads(text) for key, text in data.items()}

    return stored


def field(page, label):
    return page.get_by_label(label, exact=True)


def refused(control, words):
    expect(control).to_be_focused()
    expect(control).to_have_accessible_description(re.compile(words))


def test_each_mistake_is_refused_beside_its_field_and_enter_saves_it_whole(page, module_ns, saved):
    module_ns.apply(config_map("taken", cpu="1"))
    page.goto("/#/profiles/new")
    name, gpus, nic = (field(page, label) for label in ("Name", "GPUs", "NIC"))
    pair, claim = page.get_by_label("Pair each GPU"), page.get_by_label("spec.devices")
    name.fill("taken")
    for control, text, words in (
        (gpus, "two", "expected a whole number"),
        (nic, "bandwith=1G", "did you mean 'bandwidth'"),
        (claim, '{"requests": [', "not valid JSON: line"),
        (claim, json.dumps(request("gpu.drayard.io", count="many")), "count: expected a whole"),
        (claim, json.dumps(request("gpu.drayard.io", cuont=2)), "cuont: the API server drops"),
    ):
        control.fill(text)
        name.press("Enter")
        refused(control, words)
        control.fill("")
    pair.check()
    name.press("Enter")
    refused(pair, "pairing needs a GPU")
    pair.uncheck()
    name.press("Enter")
    refused(name, "exists already")

    name.fill("whole")
    nic.fill("100M")
    gpus.press_sequentially("2\n")
    assert saved("whole")["devices"] == plain(claim_spec(gpu=["2"], nic=["100M"]).devices)


def test_an_edit_leaves_other_devices_and_large_integers_alone(page, edit, saved):
    devices = plain(claim_spec(gpu=["1,model=H100"], nic=["sriov,1G"], volume=["1Gi"]).devices)
    devices["requests"] += request("fpga.example.com")["requests"]
    tuning = {"driver": "fpga.example.com", "parameters": {"seed": LARGE}}
    devices["config"].append({"requests": ["it"], "opaque": tuning})
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LARGE}
    edit("several", devices=devices, tolerations=[toleration])
    expect(field(page, "Seconds")).to_have_value(str(LARGE))
    field(page, "GPUs").press_sequentially("2\n")
    devices["requests"][2]["exactly"]["count"] = 2
    assert saved("several") == {"cpu": "1", "devices": devices, "tolerations": [toleration]}
    expect(page.locator(".json")).to_contain_text(f'"seed": {LARGE}')

    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Pair each GPU").check()
    field(page, "Seconds").fill("30")
    field(page, "Seconds").press("Enter")
    after = saved("several")
    names = [each["name"] for each in after["devices"]["requests"]]
    assert names == ["disk", "net", "gpu", "it", "gpu1", "net1"]
    assert [each["requests"] for each in after["devices"]["constraints"]] == [
        ["gpu", "net"],
        ["gpu1", "net1"],
    ]
    assert devices["config"][-1] in after["devices"]["config"]
    assert after["tolerations"] == [toleration | {"tolerationSeconds": 30}]


def test_after_someone_elses_save_the_edits_stay_and_theirs_are_shown(page, module_ns, edit, saved):
    ours, other = (plain(claim_spec(gpu=[count]).devices) for count in "24")
    edit("raced", memory="1Gi", devices=ours)
    field(page, "GPUs").fill("3")
    field(page, "CPU").fill("2")
    field(page, "Description").fill("mine")
    module_ns.apply(config_map("raced", cpu="3", memory="4Gi", devices=json.dumps(other)))
    page.get_by_role("button", name="Save profile").click()
    theirs = page.get_by_role("alert").locator("tbody tr")
    devices = re.compile('Devices….*"count": 2.*"count": 4.*Theirs, with your edits', re.S)
    expect(theirs).to_have_text(["CPU13YoursUse theirs", "Memory1Gi4GiTheirs", devices])
    expect(field(page, "CPU")).to_have_value("2")
    theirs.last.get_by_role("button").click()

    module_ns.delete("configmap", "raced")
    page.get_by_role("button", name="Save profile").click()
    page.get_by_role("button", name="Create it again").click()
    assert saved("raced") == {"cpu": "2", "memory": "4Gi", "devices": other}
    expect(page.get_by_role("main")).to_contain_text("mine")


def test_a_missing_template_is_told_and_leaving_a_changed_form_asks_first(page, edit, saved):
    edit("bare", devices=request("gpu.drayard.io"))
    page.get_by_role("link", name="Cancel").click()
    warning = page.get_by_text("its template is missing")
    expect(warning).to_be_visible()
    page.get_by_role("link", name="Edit").click()
    field(page, "Memory").fill("2Gi")
    form = page.url
    for leave in ("history.back()", "location.hash = '#/'", "location.reload()"):
        with page.expect_event("dialog") as asked:
            page.evaluate(f"setTimeout(() => {leave})")
        asked.value.dismiss()
        page.wait_for_function("form => location.href === form", arg=form)
        expect(field(page, "Memory")).to_have_value("2Gi")
    field(page, "Memory").press("Enter")
    assert saved("bare")["memory"] == "2Gi"
    expect(warning).to_be_hidden()
