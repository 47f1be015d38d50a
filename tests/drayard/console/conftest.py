"""A running `drayard console`, and Chromium pointed at it."""

import contextlib
import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from lab.programs import wait_for

WIDE = {"width": 1280, "height": 720}
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def running_console(tmp_path_factory):
    """Gives `page`, `http`, `grpc` and `token`. It must end cleanly, and log no traceback."""

    @contextlib.contextmanager
    def running(*flags):
        folder = tmp_path_factory.mktemp("console")
        output, log = folder / "output", folder / "log"
        with output.open("w") as stdout, log.open("w") as stderr:
            command = ["drayard", "console", "-o", "json", *flags]
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        try:
            wait_for("the console", lambda: output.read_text().endswith("}\n") or process.poll())
            assert process.poll() is None, log.read_text()
            yield SimpleNamespace(**json.loads(output.read_text()))
        finally:
            process.terminate()
            process.wait()
        assert "Traceback" not in log.read_text()
        assert process.returncode == 0

    return running


@pytest.fixture(scope="module")
def console(running_console, module_ns):
    with running_console("-n", module_ns.name) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH; run `python -m lab setup`"
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def tab(browser, console):
    """A module's tests share one, since a new one costs more than most of them."""
    with browser.new_context(base_url=console.http, viewport=WIDE) as context:
        context.set_default_timeout(120_000)
        page, faults = context.new_page(), []
        ours = f"{console.http}/"
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(ours) or faults.append(sent.url))
        yield page, faults


@pytest.fixture
def page(tab, console):
    """The first page. A script's error fails the test, and so does a request to anywhere else."""
    from playwright.sync_api import expect

    page, faults = tab
    faults.clear()
    page.goto(console.page if page.url == "about:blank" else "/#/")
    expect(page.get_by_label("Filter nodes")).to_have_value("")
    yield page
    page.set_viewport_size(WIDE)
    if page.locator("main form").count():  # it would ask before it let the next test leave
        page.goto("about:blank")
    assert not faults
